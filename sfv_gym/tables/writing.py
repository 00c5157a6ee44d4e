"""Writing a table that is safe to open in a spreadsheet."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from sfv_gym.tables.cells import FORMULA_SIGN, PADDING, distinct_texts

_FORMULA = re.compile(rf"(?![+-][\d.,]+([eE][+-]?\d+)?$)[{PADDING}]*{FORMULA_SIGN}")


def csv_bytes(frame: pd.DataFrame, *, header: bool = True) -> bytes:
    """`frame` as UTF-8 CSV, without its index, and with its text `guarded`."""
    safe = frame.copy(deep=False)
    for position, (_, column) in enumerate(frame.items()):
        if column.dtype.kind not in "biufmM":
            which, texts = distinct_texts(column)
            safe.isetitem(position, np.array([*map(guarded, texts), None], object)[which])
    names = header and [guarded(str(name)) for name in frame.columns]
    return str(safe.to_csv(index=False, header=names, lineterminator="\n")).encode()


def guarded(text: str) -> str:
    """A formula gets a leading apostrophe, which `canonical_ids` takes off again."""
    text = text.replace("\r", "\n")  # left unquoted, it would start a row of its own
    return f"'{text}" if _FORMULA.match(text) else text
