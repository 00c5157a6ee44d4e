"""Array types, the size limits, and the check that tables of numbers pass where they enter."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

MAX_CARDS = 500_000
MAX_TARGETS = 100_000  # where pairs of targets are compared
MAX_FEATURES = 1_024
MAX_CELLS = 100_000_000  # cards × features: 800 MB
BLOCK_CELLS = 1 << 18  # temporaries of this size stay in the processor's cache


def as_matrix(
    name: str, values: Any, columns: int | None = None, dtype: Any = float, *, copy: bool = False
) -> Floats:
    """`values` as a finite 2-D array, with `columns` columns if given."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(dtype), np.nan)
    try:
        with np.errstate(over="ignore"):
            matrix: Floats = np.asarray(values)
            if matrix.dtype.kind in "mM":
                raise ValueError("convert its dates or durations to a unit, such as seconds")
            matrix = matrix.astype(dtype, order="C" if copy else "K", copy=copy)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a table of numbers: {error}") from None
    if matrix.ndim != 2 or columns not in (None, matrix.shape[1]):
        wanted = "features" if columns is None else columns
        raise ValueError(f"{name} must have shape (rows, {wanted}), got {matrix.shape}")
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise ValueError(f"{name} has NaN or an infinite value at row {row}, column {column}")
    return matrix


def as_cards(name: str, values: Any, columns: int | None = None, most: int = MAX_CARDS) -> Floats:
    """A read-only table of cards that nobody can change: a copy, unless it is one already.

    It is refused before it is read if past the limits.
    """
    shape = getattr(values, "shape", None) or as_matrix(name, values).shape
    if len(shape) == 2 and (
        shape[0] > most or shape[1] > MAX_FEATURES or shape[0] * shape[1] > MAX_CELLS
    ):
        raise ValueError(
            f"{name} has shape {shape}, past the limit of {most:,} cards, "
            f"{MAX_FEATURES:,} features and {MAX_CELLS:,} cells"
        )
    plain = type(values) is np.ndarray and values.flags.c_contiguous
    frozen = plain and values.flags.owndata and not values.flags.writeable
    cards = as_matrix(name, values, columns, copy=not frozen)
    if not cards.size:
        raise ValueError(f"{name} is empty: it has shape {cards.shape}")
    cards.flags.writeable = False
    return cards


def thinned(count: int, most: int) -> Ints:
    """At most `most` places, one at random in each step. A stride misses kinds that alternate."""
    edges = np.linspace(0, count, min(count, most) + 1).round().astype(np.intp)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def blocks(rows: int, width: int, cells: int = BLOCK_CELLS) -> Iterator[slice]:
    """Slices of `rows` rows, each small enough to work on `width` columns at once."""
    step = max(1, cells // max(1, width))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def user_blocks(users: int, cards: int) -> Iterator[slice]:
    """`blocks` for scoring: each reads all the cards, which only several users repay."""
    return blocks(users, cards, max(BLOCK_CELLS, 16 * cards))


def squared_norms(rows: Floats) -> Floats:
    norms: Floats = np.einsum("ij,ij->i", rows, rows)
    return norms


def squared_distances(left: Floats, right: Floats) -> Floats:
    """‖l − r‖² for every row l of `left` and r of `right`, without building the differences."""
    distances: Floats = (-2 * left) @ right.T
    distances += squared_norms(left)[:, None]
    distances += squared_norms(right)
    return np.maximum(distances, 0, out=distances)


def mid_ranks(values: Floats) -> Floats:
    """How many values are below each, counting half of those that equal it.

    `scipy.stats.rankdata` would serve, but takes longer to import than a small run takes.
    """
    _, rank, ties = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((ties.cumsum() - ties / 2)[rank])


def earlier_repeats(labels: Ints) -> Ints:
    """How many times each of the `labels`, which are small whole numbers, has come before."""
    order, counts = np.argsort(labels, kind="stable"), np.bincount(labels)
    repeats = np.empty(len(labels), np.intp)
    repeats[order] = np.arange(len(labels)) - np.repeat(counts.cumsum() - counts, counts)
    return repeats


def distinct_rows(table: NDArray[Any]) -> tuple[Ints, Ints]:
    """Where each distinct row first stands, and for every row which of those it equals."""
    table = np.ascontiguousarray(table + 0)  # adding zero turns -0.0 into 0.0
    keys = table.view(np.dtype((np.void, table.itemsize * table.shape[1]))).ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first, inverse
