"""The migrations by name and version, and how they are chained."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from sfv_gym.core.migrations.format_1 import ATTRIBUTES

Record = dict[str, Any]
Migration = Callable[[Record], Record]

_MIGRATIONS: dict[tuple[str, int], Migration] = {}


def migration(*names: str, to: int = 1) -> Callable[[Migration], Migration]:
    """Register a function that gives version `to` of these classes' records from the one before.

    Before version 1 came format 1: the object's attributes by name. An object among them is a
    dict of its own attributes, with its class's name as `.name`.
    """

    def register(function: Migration) -> Migration:
        _MIGRATIONS.update({(name, to): function for name in names})
        return function

    return register


def public(old: Record, names: str) -> Record:
    """Those of format 1's private attributes that it has, without their underscores."""
    return {name: old[f"_{name}"] for name in names.split() if f"_{name}" in old}


def upgrade(name: str, record: Record, version: int, wanted: int) -> Record:
    """`record`, which has `version`, as version `wanted`."""
    if version > wanted:
        raise ValueError(
            f"its {name} has version {version} and this release reads up to version {wanted}; "
            "upgrade sfv-gym"
        )
    for step in range(version + 1, wanted + 1):
        if (name, step) not in _MIGRATIONS:
            raise ValueError(f"there is no migration to version {step} of {name}")
        record = _MIGRATIONS[name, step](record)
    return record


def from_attributes(names: Sequence[str], old: Record) -> tuple[Record, list[str]]:
    """Version 1 of the record of a format-1 agent, and the attributes that it leaves.

    `names` are its class and bases that declare records, nearest first. Each adds its part.
    """
    record: Record = {}
    for name in reversed(names):
        if name == names[0] or (name, 1) in _MIGRATIONS:
            record |= upgrade(name, old, 0, 1)
    ours = {attribute for name in names for attribute in ATTRIBUTES.get(name, "").split()}
    return record, [attribute for attribute in old if attribute not in ours]
