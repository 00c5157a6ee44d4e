"""What the schemas share: they are plain data, in a JSON file that people may edit."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from sfv_gym.core.files import PathLike, atomic_write

Self = TypeVar("Self", bound="Editable")


class Editable(ABC):
    """The base of a dataclass whose fields JSON can hold."""

    def to_dict(self) -> dict[str, object]:
        """The schema as plain data.

        Returns:
            A dict in types that JSON has.
        """
        return dict(json.loads(json.dumps(asdict(self))))  # type: ignore[call-overload]

    @classmethod
    def from_dict(cls: type[Self], saved: Mapping[str, object]) -> Self:
        """Build the schema again.

        Args:
            saved: What `to_dict` gave, perhaps edited.

        Returns:
            The schema.

        Raises:
            ValueError: If a part is missing, unknown or invalid.
        """
        try:
            return cls(**{**saved, **cls._nested(saved)})
        except (TypeError, KeyError) as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"This is not a {cls.__name__}: {fault}") from None

    def save(self, path: PathLike) -> None:
        """Write the schema as JSON, which can be edited by hand.

        Args:
            path: Where to write it.

        Raises:
            ValueError: If `path` is not in a folder that exists.
        """
        with atomic_write(path) as file:
            file.write(json.dumps(self.to_dict(), indent=2, ensure_ascii=False).encode() + b"\n")

    @classmethod
    def load(cls: type[Self], path: PathLike) -> Self:
        """Read a schema.

        Args:
            path: A file that `save` wrote, perhaps edited.

        Returns:
            The schema.

        Raises:
            ValueError: If the file is missing, or holds no schema.
        """
        try:
            saved = json.loads(Path(path).read_bytes())
        except (OSError, ValueError) as error:
            raise ValueError(f"Cannot read the schema {path}: {error}") from None
        return cls.from_dict(saved)

    @staticmethod
    @abstractmethod
    def _nested(saved: Any) -> dict[str, object]:
        """Those fields that are objects of their own, built from their plain data."""
