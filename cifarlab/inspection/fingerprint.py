"""A digest of the user's code that changes whenever the code, or anything it refers to, does."""

import hashlib
import importlib
import os
import re
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from xxhash import xxh3_128

from cifarlab.inspection.file_use import instructions, lines_of, only_reads, writes
from cifarlab.moved import first_path

_LIBRARIES = {"cifarlab", "numpy", "timm", "torch", "torchvision"}
_KNOWN_BY_NAME = sys.stdlib_module_names - {"__main__"} | _LIBRARIES
_SCHEMA = re.compile("__pydantic_(?!fields__)")  # What pydantic derives from the fields holds addresses.
_CACHED = type(cache(len))
_OPAQUE = (TypeError, ValueError, RuntimeError, ImportError)
# What Python adds to a class by itself, sometimes only later.
_BOOKKEEPING = {
    *("__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"),
    *("__annotations__", "__annotate_func__", "__annotations_cache__", "__dataclass_fields__"),
}


def fingerprint(code: Any) -> str | None:
    """None when some part cannot be inspected, in which case sameness is never assumed."""
    return Walk(code).digest


def is_library(module: str) -> bool:
    return module.partition(".")[0] in _KNOWN_BY_NAME


def is_ours(value: Any) -> bool:
    """Whether this is data or a run, which has a fingerprint of its own."""
    return is_library(type(value).__module__) and hasattr(type(value), "fingerprint")


def _code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _code_objects(constant)


def _scripted_source(module: Any) -> str:
    """Without the numbers that tell apart the classes compiled in one process."""
    code = repr(module.code_with_constants[1].const_mapping) + module.code if hasattr(module, "code") else ""
    return re.sub(r"___torch_mangle_\d+\.", "", code)


class Walk:
    """Visits all that some code refers to. Stored runs hold its `digest`, so what that covers is fixed.

    Without `contents`, the numbers in tensors and arrays are left out. What is `apart` is not visited.
    """

    def __init__(self, code: Any, contents: bool = True, apart: tuple[Any, ...] = ()) -> None:
        self._hash, self._contents, self._is_whole = xxh3_128(), contents, True
        self.seen: dict[int, tuple[int, Any]] = {}  # Holding each object keeps its id from being reused.
        self.seen |= {id(thing): (-1, None) for thing in apart}
        self._apart = len(self.seen)
        self.variables: list[tuple[Any, str]] = []  # Namespaces, each with a name that is read from it.
        self.assigned: set[str] = set()  # The names that the code itself gives values.
        self._words: set[str] = set()
        self._texts: list[str] = []  # Any of these may name a file.
        self.add(code)

    @property
    def digest(self) -> str | None:
        return self._hash.hexdigest() if self._is_whole else None

    def further(self) -> "Walk":
        """Go on to what code reaches in roundabout ways: through caches, modules, files and the environment."""
        count = 0
        while count < len(self.seen):
            count = len(self.seen)
            for _, thing in list(self.seen.values()):
                if isinstance(thing, types.FunctionType | _CACHED):
                    self.add(*(item for item in vars(thing).items() if item[0] not in _BOOKKEEPING))
                elif isinstance(thing, types.ModuleType) and not self._add_library(thing.__name__):
                    self._add_variables(vars(thing), sorted(self._words & vars(thing).keys() - _BOOKKEEPING))
        if not self._words.isdisjoint(("environ", "getenv")):
            self._add_variables(os.environ, sorted(word for word in self._words if word.isidentifier()))
        for name in filter(os.path.isfile, sorted(self._files_read() if self._contents else ())):
            with suppress(OSError), Path(name).open("rb") as file:
                self.add(hashlib.file_digest(file, "sha1").hexdigest())
        return self

    @property
    def writes_files(self) -> bool:
        return any(map(writes, lines_of(thing for _, thing in self.seen.values())))

    def _files_read(self) -> set[str]:
        things = [thing for _, thing in self.seen.values()]
        words = {word for line in filter(only_reads, lines_of(things)) for word in line}
        if words and not self.writes_files:
            return {*self._texts, *(str(thing) for thing in things if isinstance(thing, Path))}
        # A file that the code writes changes with every run, so only the lines that read count.
        holders = [place for place, _ in self.variables] + [each for each in things if type(each) is dict]
        values = [holder.get(word) for holder in holders for word in words]
        return words | {str(value) for value in values if isinstance(value, str | Path)}

    def add(self, *values: Any) -> None:
        for value in values:
            if value is None or value is ... or type(value) in (bool, int, float, complex, str, bytes):
                self._texts += [value] if type(value) is str and "." in value else []
                self._hash.update(f"{value!r};".encode(errors="backslashreplace"))
            elif type(value) is tuple:
                self.add("tuple", len(value), *value)
            elif id(value) in self.seen:
                self.add("seen", self.seen[id(value)][0])
            else:
                self.seen[id(value)] = (len(self.seen) - self._apart, value)
                try:
                    self._add_object(value)
                except _OPAQUE:
                    self._is_whole = False

    def _add_variables(self, namespace: Any, names: list[str]) -> None:
        self.variables += [(namespace, name) for name in names]
        self.add(*(namespace.get(name) for name in names))

    def _add_object(self, value: Any) -> None:
        match value:
            case torch.Tensor():
                self._add_tensor(value)
            case np.ndarray() if value.dtype != object:
                self.add(str(value.dtype), value.shape)
                self._hash.update(np.ascontiguousarray(value).data if self._contents else b"")
            case _ if is_ours(value):
                self.add(value.fingerprint)
            case types.CodeType():
                self._words |= {*value.co_names, *(each for each in value.co_consts if isinstance(each, str))}
                self.add(value.co_code, value.co_names, value.co_varnames, value.co_consts)
            case types.ModuleType():
                self.add(value.__name__)
            case type() | types.FunctionType() | types.BuiltinFunctionType():
                self._add_definition(value)
            case staticmethod() | classmethod():
                self.add(value.__func__)
            case types.MethodType():
                self.add(value.__func__, value.__self__)
            case property():
                self.add(value.fget, value.fset)
            case cached_property():
                self.add(value.func)
            case partial():  # Looking at its attributes turns them from None into an empty dict.
                make, arguments, state = cast(Any, value.__reduce__())
                self.add(make, arguments, (*state[:3], state[3] or None))
            case set() | frozenset():
                self.add(*sorted(map(repr, value)))
            case torch.jit.ScriptModule():
                weights = *value.parameters(), *value.buffers()
                self.add(_scripted_source(value), *weights, *value.named_children())
            case torch.nn.Module():
                self.add(type(value), tuple(item for item in vars(value).items() if item[0] != "training"))
            case Mapping() if not hasattr(value, "__dict__") or not vars(value):
                self.add("mapping", tuple(value.items()))
            case _:
                # What pickle would store, without storing it.
                parts = value.__reduce_ex__(4)
                self.add(*(tuple(part) if isinstance(part, Iterator) else part for part in parts))

    def _add_tensor(self, tensor: torch.Tensor) -> None:
        if torch.nn.parameter.is_lazy(tensor):
            self.add("lazy")
            return
        self.add(str(tensor.dtype), tuple(tensor.shape), tensor.requires_grad)
        if self._contents:
            self._hash.update(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)

    def _add_definition(self, definition: Any) -> None:
        home = definition.__module__ or "builtins"
        self.add(definition.__qualname__)
        is_function = isinstance(definition, types.FunctionType)
        if is_function:
            # Decorated functions carry the wrapped one's name and module, and hold it in a cell.
            home = definition.__globals__.get("__name__", home)
            self.add(*(cell.cell_contents for cell in definition.__closure__ or ()))
        home = first_path(f"{home}:{definition.__qualname__}").partition(":")[0]
        if self._add_library(home) or isinstance(definition, types.BuiltinFunctionType):
            return
        if is_function:
            self.add(definition.__code__, definition.__defaults__, definition.__kwdefaults__)
            self._add_references(definition)
        else:
            members = (item for item in vars(definition).items() if item[0] not in _BOOKKEEPING)
            self.add(definition.__bases__, tuple(item for item in members if not _SCHEMA.match(item[0])))

    def _add_library(self, module: str) -> bool:
        """Whether this is a library, known by its name or else by the text of its file."""
        if is_library(module):
            self.add(module)
            return True
        file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
        installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts) and module != "__main__"
        if installed:
            self._hash.update(file.read_bytes())
        return installed

    def _add_references(self, function: types.FunctionType) -> None:
        """The globals that a function reads, and what it takes from the user's own modules."""
        codes = list(_code_objects(function.__code__))
        names = sorted({name for code in codes for name in code.co_names})
        found = [cell.cell_contents for cell in function.__closure__ or ()]
        for instruction in (instruction for code in codes for instruction in instructions(code)):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                found.append(function.__globals__.get(instruction.argval))
                self.variables.append((function.__globals__, instruction.argval))
            elif instruction.opname in ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF"):
                self.assigned.add(instruction.argval)
            elif instruction.opname == "IMPORT_NAME":
                found.append(importlib.import_module(instruction.argval))
        opened = set()
        for value in found:  # The list grows as modules are opened.
            self.add(value)
            if isinstance(value, types.ModuleType) and value not in opened:
                opened.add(value)
                if not self._add_library(value.__name__):
                    found += [vars(value)[name] for name in names if name in vars(value)]
