"""Writing a table that is safe to open in a spreadsheet."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from sfv_gym.core.files import PathLike, atomic_write
from sfv_gym.tables.cells import FORMULA_SIGN, PADDING, distinct_texts

_FORMULA = re.compile(rf"(?![+-][\d.,]+([eE][+-]?\d+)?$)[{PADDING}]*{FORMULA_SIGN}")


def write_csv(frame: pd.DataFrame | Iterable[pd.DataFrame], path: PathLike) -> None:
    """Write `frame` as UTF-8 CSV, whole or not at all, without its index.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which
    `canonical_ids` takes off again. Every other cell is written as it is.

    Args:
        frame: The table, or its pieces one after another.
        path: Where to write it.

    Raises:
        ValueError: If `path` is not in a folder that exists.
    """
    with atomic_write(path) as file:
        for number, piece in enumerate([frame] if isinstance(frame, pd.DataFrame) else frame):
            file.write(csv_bytes(piece, header=not number))


def csv_bytes(frame: pd.DataFrame, *, header: bool = True) -> bytes:
    """What `write_csv` writes."""
    safe = frame.copy(deep=False)
    for position, (_, column) in enumerate(frame.items()):
        if column.dtype.kind not in "biufmM":
            which, texts = distinct_texts(column)
            safe.isetitem(position, np.array([*map(_guarded, texts), None], object)[which])
    names = header and [_guarded(str(name)) for name in frame.columns]
    return str(safe.to_csv(index=False, header=names, lineterminator="\n")).encode()


def _guarded(text: str) -> str:
    text = text.replace("\r", "\n")  # left unquoted, it would start a row of its own
    return f"'{text}" if _FORMULA.match(text) else text
