"""Cells that each hold a list of numbers, such as an embedding."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

import numpy as np
import pandas as pd

from sfv_gym.stats.arrays import Floats
from sfv_gym.tables.cells import tidy

_TELLING = 200  # cells, which show whether a column holds vectors
_HUGE = np.finfo(np.float32).max


def entries(cell: object) -> Floats | None:
    """The numbers of a list, of `"[0.1, 0.2]"` or of NumPy's `"[0.1 0.2]"`, and else None."""
    if not isinstance(cell, np.ndarray | list | tuple):
        cell = tidy(str(cell)).strip("[]{}").replace(",", " ").split()
    try:
        return np.asarray(cell, float)
    except (OverflowError, TypeError, ValueError):
        return None


def size_of(texts: Iterable[str]) -> int:
    """The one length of these lists in brackets, or else 0. Lists of whole numbers are tags."""
    filled = islice((text for text in texts if text.strip("[]{}")), _TELLING)
    lists = [entries(text) if text[0] in "[{" else None for text in filled]
    sizes = {0 if own is None else len(own) for own in lists}
    fractions = any(own is not None and (own != own.round()).any() for own in lists)
    return sizes.pop() if len(sizes) == 1 and fractions else 0


def as_vectors(column: pd.Series, name: str, size: int) -> Floats:
    """The cells' `size` numbers, in shape (cells, size). An empty cell gives zeros."""
    cells, vectors = np.asarray(column, object), np.zeros((len(column), size), np.float32)
    for row in np.flatnonzero(pd.notna(cells)):
        own = entries(cell := cells[row])
        if own is None or own.shape not in ((size,), (0,)) or not (abs(own) < _HUGE).all():
            raise ValueError(
                f"Column {name!r} must hold lists of {size} finite numbers, and one of its cells "
                f"begins {str(cell)[:40]!r}"
            )
        vectors[row, : len(own)] = own
    return vectors
