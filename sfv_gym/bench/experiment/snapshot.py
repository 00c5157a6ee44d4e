"""An agent, an environment or a world, packed so that any worker can rebuild it."""

from __future__ import annotations

import dataclasses
import hashlib
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

from sfv_gym.core.agent import Agent
from sfv_gym.core.sources import SourceFiles, digest, is_installed

# What a function does, apart from where it was written.
_CODE = "code consts names varnames freevars cellvars argcount kwonlyargcount flags exceptiontable"


@dataclass(frozen=True)
class Snapshot:
    """A pickle, and the user's modules that it refers to. It is sent to workers, and never stored.

    `key` is the same in every process, and changes with the value, and with any Python file in
    the folders of those modules.
    """

    key: str
    pickled: bytes
    modules: dict[str, SourceFiles]

    @classmethod
    def of(cls, what: str, value: object) -> Snapshot:
        modules: dict[str, SourceFiles] = {}
        try:
            pickled, key = cloudpickle.dumps(value), _Hasher(modules).key(value)
        except (pickle.PicklingError, TypeError) as error:
            raise ValueError(
                f"{what} cannot be sent to a worker ({error}). Put it in a file of its own, "
                "and name it as file.py:Name"
            ) from error
        key = digest(key, sorted(files.key for files in modules.values()))
        modules.pop("agents", None)  # every worker has them
        return cls(key, pickled, modules)

    @contextmanager
    def importable(self, scratch: Path) -> Iterator[None]:
        """Its modules can be imported, and so its value rebuilt, while the block lasts."""
        with ExitStack() as stack:
            for name, files in self.modules.items():
                folder = stack.enter_context(files.importable(scratch))
                if files.path.suffix and name != files.path.stem:  # imported by its path
                    files.import_file(folder, name)
            yield

    def mentions(self, word: bytes) -> bool:
        """Whether `word` is anywhere in the value or in its Python files."""
        texts = [text for files in self.modules.values() for text in files.files.values()]
        return any(word in text for text in (self.pickled, *texts))

    def rebuild(self) -> Any:
        """A new copy of the value."""
        return pickle.loads(self.pickled)


class _Hasher(cloudpickle.Pickler):  # type: ignore[misc]
    """Hashes a value's pickle, and gathers in `modules` the user's modules that it refers to.

    What differs from one process to the next is left out: the order of a set, caches, and the
    random id of a script's class. A script's code has no module that a worker could import, so it
    counts as part of the value.
    """

    def __init__(self, modules: dict[str, SourceFiles]) -> None:
        self._hash, self._modules = hashlib.sha256(), modules
        super().__init__(SimpleNamespace(write=self._hash.update))

    def key(self, value: object) -> str:
        self.dump(value)
        return self._hash.hexdigest()

    def persistent_id(self, item: Any) -> Any:
        if type(item) is str:
            return item.encode(errors="backslashreplace")  # whether or not equal strings are one
        if type(item) in (set, frozenset):
            return sorted(_Hasher(self._modules).key(member) for member in item)
        if isinstance(item, CodeType):
            return [getattr(item, f"co_{part}", None) for part in _CODE.split()]
        if type(item).__module__.startswith("sfv_gym.") and dataclasses.is_dataclass(item):
            return [type(item), *(getattr(item, field.name) for field in dataclasses.fields(item))]
        return None

    def reducer_override(self, item: Any) -> Any:
        reduced = super().reducer_override(item)
        if isinstance(item, type):
            if reduced is not NotImplemented and len(reduced) > 2:
                return str, reduced[1][:-2], reduced[2]  # its arguments end with that id
            for base in item.__mro__:
                self._note(base.__module__, is_agent=issubclass(base, Agent))
        elif isinstance(item, ModuleType):
            self._note(item.__name__)
        elif isinstance(item, FunctionType) and reduced is NotImplemented:
            self._note(item.__module__)
        return reduced

    def _note(self, name: str, *, is_agent: bool = False) -> None:
        """Libraries are not followed, but for those that hold the agent."""
        file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        top = name.partition(".")[0]
        if file.suffix != ".py" or top in ("sfv_gym", "__main__", *sys.stdlib_module_names):
            return
        if top not in self._modules and (is_agent or not is_installed(file)):
            home = file.parent if file.stem == "__init__" else file
            self._modules[top] = SourceFiles.read([home, *home.parents][name.count(".")])
