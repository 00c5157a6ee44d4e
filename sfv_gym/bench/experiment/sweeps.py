"""Lists of values, as the combinations that they stand for."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

MAX_RUNS = 1_000_000  # their results are held in memory, at a few kB each
Table = dict[str, Any]


def as_list(value: Any) -> list[Any]:
    """The values of a sweep: those of a list, or the one that is given."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else [value]


def combinations(table: Mapping[str, Any], lists: Collection[str] = ()) -> list[Table]:
    """Every combination of the lists in `table` and in the tables inside it.

    One value of a key in `lists` is itself a list, so only a list of lists sweeps it.
    """
    choices = []
    for key, given in table.items():
        values = as_list(given)
        of_lists = values and isinstance(values[0], list | tuple | range | np.ndarray)
        if key in lists and not of_lists:
            values = [given]
        if not values:
            raise ValueError(f"{key} is an empty list: give it at least one value")
        nested = [combinations(one) if isinstance(one, Mapping) else [one] for one in values]
        choices.append([one for several in nested for one in several])
    if (count := math.prod(map(len, choices))) > MAX_RUNS:
        raise ValueError(f"The sweep has {count:,} settings; the limit is {MAX_RUNS:,}")
    return [dict(zip(table, values, strict=True)) for values in itertools.product(*choices)]


def flat(table: Mapping[str, Any]) -> Table:
    """`table`, with `delay = {mean = 5}` as `"delay.mean" = 5`."""
    row: Table = {}
    for key, value in table.items():
        if isinstance(value, Mapping):
            row |= {f"{key}.{inner}": item for inner, item in flat(value).items()}
        else:
            row[key] = value
    return row
