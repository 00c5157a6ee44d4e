"""What makes an agent, a world or an option the same as before, so that its runs may be reused."""

from __future__ import annotations

import dataclasses
import dis
import sys
import uuid
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from sfv_gym.core.agent import Agent
from sfv_gym.core.codec import is_flat
from sfv_gym.core.sources import SourceFiles, digest, is_installed

# What a function does, apart from where it was written.
_CODE = "code consts names varnames freevars cellvars argcount kwonlyargcount flags exceptiontable"
_BOOKKEEPING = ("__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl")


class Identity:
    """Data counts by its content. Code that can be imported counts by its name and its folder's
    Python files, which are gathered in `modules`. A script's code has no such file, and counts by
    what it does and the values that it uses. What cannot be looked into is never the same again.
    """

    def __init__(self, modules: dict[str, SourceFiles]) -> None:
        self._modules = modules
        self._met: dict[int, tuple[int, object]] = {}

    def key(self, value: Any) -> str:
        """The same in every process for the same value."""
        if value is None or type(value) in (bool, int, float, str, bytes):
            return digest(value)
        if type(value) in (list, tuple) and is_flat(value):
            return digest(value)
        if type(value) in (set, frozenset):
            return digest("set", sorted(Identity(self._modules).key(member) for member in value))
        if id(value) in self._met:  # it may hold itself
            return digest("met", self._met[id(value)][0])
        self._met[id(value)] = len(self._met), value
        return digest(type(value).__name__, *map(self.key, self._parts(value)))

    def _parts(self, value: Any) -> Iterable[Any]:
        if type(value) in (list, tuple):
            return list(value)
        if type(value) in (dict, MappingProxyType):
            return list(value.items())
        if isinstance(value, ModuleType):
            self._gather(value.__name__)
            return [value.__name__]
        if isinstance(value, CodeType):  # a function may import only when it is called
            for step in dis.get_instructions(value):
                if step.opname == "IMPORT_NAME" and (top := step.argval.partition(".")[0]):
                    self._gather(top)
        if _can_be_imported(value):
            for one in value.__mro__ if isinstance(value, type) else [value]:
                self._gather(one.__module__, is_agent=Agent in getattr(one, "__mro__", ()))
            return value.__module__, value.__qualname__
        return _contents(value)

    def _gather(self, name: str, *, is_agent: bool = False) -> None:
        """Libraries are not followed, but for those that hold the agent."""
        top = name.partition(".")[0]
        if top in (*self._modules, "sfv_gym", "__main__", *sys.stdlib_module_names):
            return
        module = sys.modules.get(name)
        spec = getattr(module, "__spec__", None) if name in sys.modules else find_spec(top)
        folders = list(getattr(spec, "submodule_search_locations", None) or ())
        home = Path(folders[0] if folders else getattr(spec, "origin", None) or "")
        if (folders or home.suffix == ".py") and (is_agent or not is_installed(home)):
            self._modules[top] = SourceFiles.read([home, *home.parents][name.count(".")])


def _can_be_imported(value: Any) -> bool:
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "")
    found = None if module == "__main__" else sys.modules.get(module or "")
    for part in str(name).split("."):
        found = getattr(found, part, None)
    return found is value


def _contents(value: Any) -> Iterable[Any]:
    """What a class, a function or an object consists of."""
    if isinstance(value, type):
        members = {name: one for name, one in vars(value).items() if name not in _BOOKKEEPING}
        return value.__name__, value.__bases__, type(value), members
    if isinstance(value, FunctionType):
        used = [(name, value.__globals__.get(name)) for name in _names(value.__code__)]
        held = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
        return value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), used, held
    if isinstance(value, CodeType):
        return [getattr(value, f"co_{part}", None) for part in _CODE.split()]
    if isinstance(value, property):
        return value.fget, value.fset, value.fdel
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if type(value).__module__.startswith("sfv_gym.") and dataclasses.is_dataclass(value):
        return type(value), *(getattr(value, x.name) for x in dataclasses.fields(value))  # no cache
    try:
        parts = value.__reduce_ex__(4)  # those from which `copy` would make another
    except TypeError:
        return [uuid.uuid4().hex]
    if isinstance(parts, str):  # a mere name, as that of a script's cached function
        return parts, getattr(value, "__wrapped__", None)
    return [list(part) if isinstance(part, Iterator) else part for part in parts]


def _names(code: CodeType) -> Iterator[str]:
    """Those that the code, or a function inside it, may look up in its module."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
