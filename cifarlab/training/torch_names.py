"""Finds torch's optimisers, losses and schedulers by name."""

from typing import Any

from cifarlab.errors import CifarlabError, did_you_mean


def torch_class(setting: str, name: str, home: Any, base: type, own: tuple[str, ...]) -> Any:
    """The subclass of `base` in the torch module `home` with this name, in any letter case."""
    classes = {
        key: found
        for key, found in vars(home).items()
        if isinstance(found, type) and issubclass(found, base) and found is not base and key[0] != "_"
    }
    for key, found in classes.items():
        if key.lower() == name.lower():
            return found
    raise CifarlabError(
        f"{setting} is {name!r}.{did_you_mean(name, [*own, *classes])} "
        f"Use {', '.join(own)}, or a class name from {home.__name__}."
    )
