"""Data frames and series go by their labels, or are refused: never by position against a label.

Nothing here imports pandas. Any table with named columns will do.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np


def only_numbers(labels: Any, ids: Sequence[str] | None = None) -> bool:
    """Whether `labels` only count 0, 1, 2, …, and so name nothing.

    They do name `ids` that are all among them, unless they are pandas' default, an unnamed range.
    """
    if any(str(label) != str(i) for i, label in enumerate(labels)):
        return False
    default = hasattr(labels, "step") and labels.name is None
    return default or ids is None or not set(map(str, ids)) <= set(map(str, labels))


def _labels(table: Any, ids: Sequence[str] | None) -> list[Any] | None:
    """A frame's columns or a series' index, if they name anything."""
    if type(table) is np.ndarray:
        return None
    # PyArrow's `columns` are its data, so its `column_names` come first.
    names = [name for name in ("column_names", "columns") if hasattr(type(table), name)]
    found = getattr(table, names[0]) if names else _index(table)
    return None if found is None or only_numbers(found, ids) else list(found)


def _index(table: Any) -> Any:
    index = getattr(table, "index", None)
    return None if callable(index) else index


def column_names(table: Any, ids: Sequence[str] | None = None) -> tuple[str, ...] | None:
    """The names of a frame's columns or of a series' entries; None for anything unlabelled."""
    labels = _labels(table, ids)
    return None if labels is None else tuple(map(str, labels))


def by_name(name: str, table: Any, names: Sequence[str] | None) -> Any:
    """A frame's columns, or a series' entries, in the order of `names`, as an array.

    Other columns are left out. Anything unlabelled, or with no `names` to go by, is returned as is.

    Raises:
        ValueError: One of `names` is missing, or is there twice. The message calls it `name`.
    """
    if names is None:
        return table
    if isinstance(table, list | tuple) and table and _labels(table[0], names):
        return [by_name(name, row, names) for row in table]
    labels = _labels(table, names)
    if labels is None:
        return table
    texts = list(map(str, labels))
    if texts == list(names):
        return np.asarray(table)
    counts = Counter(texts)
    for fault, wrong in (
        ("lacks", [x for x in names if not counts[x]]),
        ("repeats", [x for x, wanted in Counter(names).items() if max(wanted, counts[x]) > 1]),
    ):
        if wrong:
            raise ValueError(
                f"{name} is read by its labels, and {fault} {_some(wrong)}. It has {_some(texts)}. "
                "Rename them, or pass a plain array in the declared order"
            )
    position = {text: i for i, text in enumerate(texts)}
    chosen = [position[x] for x in names]
    if len(table.shape) == 1:
        return np.asarray(table)[chosen]
    if hasattr(table, "iloc"):
        return np.asarray(table.iloc[:, chosen])
    return np.column_stack([np.asarray(table[labels[i]]) for i in chosen])


def same_rows(**tables: Any) -> None:
    """Refuse frames and series that have the same row labels in different orders."""
    found = [(name, index) for name, x in tables.items() if (index := _index(x)) is not None]
    for i, (name, index) in enumerate(found):
        for other, earlier in found[:i]:
            if not index.equals(earlier) and Counter(index) == Counter(earlier):
                raise ValueError(
                    f"{other} and {name} have the same row labels in different orders. Align them "
                    "with .loc, or pass plain arrays to pair the rows by position"
                )


def rows_by_id(name: str, table: Any, ids: Sequence[str] | None) -> Any:
    """A frame that is indexed by `ids`, with its rows in their order; anything else as it is."""
    index = _index(table)
    if ids is None or index is None or only_numbers(index, ids):
        return table
    texts, ids = list(map(str, index)), list(map(str, ids))
    if texts == ids or Counter(texts) != Counter(ids):
        return table
    position = {text: i for i, text in enumerate(texts)}
    if len(position) < len(texts):
        raise ValueError(f"{name} is indexed by ids that repeat, in another order than declared")
    if index.name is None and index.dtype.kind in "iu" and only_numbers(sorted(index)):
        raise ValueError(
            f"The index of {name} may be ids or only row numbers. Name it with .rename_axis "
            "if it is ids, or pass a plain array in the declared order"
        )
    return table.iloc[[position[x] for x in ids]]


def _some(texts: Sequence[str]) -> str:
    return ", ".join(map(repr, texts[:8])) + (", ..." if len(texts) > 8 else "")
