"""Values that cannot be edited, so that a fingerprint, once taken, stays true."""

import copy
from typing import Any, NoReturn, Self

import numpy as np

from cifarlab.errors import CifarlabError


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise CifarlabError(
        "Loaded data cannot be edited. Change your arrays, files or options, and load it anew with load_data."
    )


class FrozenList(list):
    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # A copy is a plain list again.


class FrozenDict(dict):
    update = setdefault = pop = popitem = clear = __setitem__ = __delitem__ = __ior__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def freeze(value: Any) -> Any:
    """Lists and dicts are copied. An array is not, so pass a view or a copy of one that is someone else's."""
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    elif isinstance(value, dict):
        return FrozenDict({key: freeze(item) for key, item in value.items()})
    return FrozenList(map(freeze, value)) if isinstance(value, list) else value


class Frozen:
    """An object whose attributes are fixed by `_seal`, and again when it is unpickled."""

    def _seal(self, **values: Any) -> None:
        vars(self).update(freeze(vars(self) | values), _sealed=True)

    def _with(self, **values: Any) -> Self:
        other = copy.copy(self)
        other._seal(**values)
        return other

    def __setstate__(self, values: dict[str, Any]) -> None:
        self._seal(**values)

    def __setattr__(self, name: str, value: Any) -> None:
        _refuse() if "_sealed" in vars(self) else super().__setattr__(name, value)

    __delattr__ = _refuse
