"""What users may pass as a table, and the checks that come before any row is read."""

from __future__ import annotations

import codecs
import os
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

import numpy as np
import pandas as pd

from sfv_gym.core.files import PathLike
from sfv_gym.tables.cells import as_text

Source: TypeAlias = PathLike | Sequence[PathLike] | pd.DataFrame
"""A table: a path, several paths, or a pandas data frame."""
Encoding: TypeAlias = str | Sequence[str] | None
"""Of text files: `"cp1252"` for those that are not UTF-8, or `"cards.csv=cp1252"` for one."""


def checked_paths(source: Source, role: str) -> list[Path]:
    names: Any = source if isinstance(source, list | tuple) else [source]
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        raise ValueError(
            f"The {role} must be a path, a list of paths or a pandas data frame, "
            f"got {type(source).__name__} {source!r:.80}"
        )
    paths = [Path(name) for name in names]
    for path in paths:
        if not path.is_file():
            problem = "is not a file: name the files in it" if path.is_dir() else "does not exist"
            raise ValueError(f"The {role} {path} {problem}")
        if path.suffix.lower() in (".xls", ".ods", ".zip"):
            raise ValueError(f"Cannot read the {role} {path}: save it as .csv, .xlsx or .parquet")
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError(f"The {role} names the same file twice: give each file once")
    return paths


def encodings_for(path: Path, encoding: Encoding) -> list[str]:
    """The encodings that `path` may have: the one that names it, or UTF-8 and then the general."""
    general, own = ["utf-8"], []
    for entry in [encoding] if isinstance(encoding, str) else encoding or ():
        file, _, name = entry.rpartition("=")
        try:
            name = codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"Unknown encoding {name!r}: name one such as cp1252") from None
        if not file:
            general = list(dict.fromkeys(["utf-8", name]))
        elif file == path.name or Path(file).resolve() == path.resolve():
            own = [name]
    return own or general


def partition_cells(path: Path) -> dict[str, str]:
    """The columns and cells that the folders around a file name, as Hive, Spark and pandas do."""
    folders = takewhile(lambda folder: "=" in folder.name, path.absolute().parents)
    pairs = (map(unquote, folder.name.split("=", 1)) for folder in folders)
    return {name: cell.removeprefix("__HIVE_DEFAULT_PARTITION__") for name, cell in pairs}


def with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """`frame`, with a named index as a column."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def plain_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """`frame` as unbroken NumPy arrays, named by position.

    Some versions of the engine refuse pandas' own types, or misread a slice such as `frame[::2]`.
    """
    columns = {}
    for position, (_, column) in enumerate(frame.items()):
        plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufM"
        cells = np.ascontiguousarray(column) if plain else as_text(column)
        columns[f"c{position}"] = pd.Series(cells, dtype=cells.dtype, copy=False)
    return pd.DataFrame(columns, copy=False)
