"""Short names for agents, wrappers and settings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from sfv_gym.bench.experiment.sweeps import Table

_SELF_EXPLAINING = ("name", "env", "world", "scenario", "wrappers")


def short_name(value: object) -> str:
    """A function's or a class's name, which unlike its `repr` holds no address; else the value."""
    return str(getattr(getattr(value, "func", value), "__name__", value))


def with_options(name: object, options: Table) -> str:
    text = ", ".join(f"{key}={short_name(value)}" for key, value in options.items())
    return f"{name}({text})" if options else str(name)


def setting_labels(rows: Sequence[Table]) -> list[str]:
    """A name for each row, from each key that parts it from the rows that it has matched so far."""
    words: list[tuple[str, ...]] = [(str(row["name"]),) if row.get("name") else () for row in rows]
    for key in dict.fromkeys(key for row in rows for key in row):
        values = defaultdict(set)
        for row, so_far in zip(rows, words, strict=True):
            values[so_far].add(repr(row.get(key)))
        words = [
            so_far + _words(row, key) if len(values[so_far]) > 1 else so_far
            for row, so_far in zip(rows, words, strict=True)
        ]
    usual = [_words(row, "world") + _words(row, "scenario") or _words(row, "env") for row in rows]
    return [", ".join(dict.fromkeys(own or alone)) for own, alone in zip(words, usual, strict=True)]


def argument_name(key: str) -> str:
    """`dimension` for `world_options.dimension`."""
    return key.rpartition("_options.")[2]


def _words(row: Table, key: str) -> tuple[str, ...]:
    """`drift` may be one value in a row, and a table of `drift.kind` and more in another."""
    root = key.partition(".")[0]
    keys = [key] if key in row else [other for other in row if other.partition(".")[0] == root]
    return tuple(
        str(row[name]) if name in _SELF_EXPLAINING else f"{argument_name(name)}={row[name]}"
        for name in keys
        if row[name] is not None
    )
