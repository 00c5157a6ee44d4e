"""An agent, an environment or a world, packed so that any worker can rebuild it."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from sfv_gym.bench.experiment.identity import Identity
from sfv_gym.core.sources import SourceFiles, digest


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
            pickled, key = cloudpickle.dumps(value), Identity(modules).key(value)
        except (pickle.PicklingError, TypeError, RecursionError) as error:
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
