"""Every guess about a log's columns. The guesses end here, in a `LogSchema`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sfv_gym.core.validation import one_of
from sfv_gym.logs.options import CONTEXTS, NO_COLUMN, Options
from sfv_gym.logs.reading.context import find_context
from sfv_gym.logs.reading.outcomes import outcome_note
from sfv_gym.logs.reading.schema import LogSchema
from sfv_gym.logs.reading.tables import ROLES, LogTables, by_name
from sfv_gym.tables import Column, fold, infer_schema
from sfv_gym.tables.inference import MAX_ROWS

MAX_LEVELS = {"user": 32, "card": 128}


def infer(tables: LogTables, options: Options) -> LogSchema:
    assert options.card_id is not None
    assert options.reward is not None
    free, asked = tables.free, {"user": options.user_features, "card": options.card_features}
    features = {fold(name) for own in asked.values() for name in own or ()}
    context = find_context(tables, [column for column in free if fold(column.name) not in features])
    for role in CONTEXTS:
        if (name := getattr(options, role)) is not None:
            context[role] = None if name == NO_COLUMN else tables.log.column(name).name
    free = [column for column in free if column.name not in context.values()]
    names, outcomes = _feature_columns(tables, asked, free)
    for name in options.kinds or ():
        one_of("feature column", fold(name), [fold(n) for role in ROLES for n in names[role]])
    schemas = {}
    for role in ROLES:
        entities = tables.entities(role, names[role])
        spread = np.linspace(0, entities.count - 1, min(entities.count, MAX_ROWS)).astype(int)
        schemas[role] = infer_schema(
            entities.frame(spread),
            role,
            columns=None if asked[role] is None else names[role],
            kinds=options.kinds,
            max_levels=MAX_LEVELS[role],
            min_share=options.min_share,
            rescale=role == "card",
            constant=role == "card",
            decimal=options.decimal,
        )
    return LogSchema(
        user_id=options.user_id,
        card_id=options.card_id,
        reward=options.reward,
        propensity=options.propensity,
        **context,
        decimal=options.decimal,
        users=replace(schemas["user"], notes={**schemas["user"].notes, **outcomes}),
        cards=schemas["card"],
    )


def _feature_columns(
    tables: LogTables, asked: dict[str, Sequence[str] | None], free: list[Column]
) -> tuple[dict[str, list[str]], dict[str, str]]:
    """The columns that may describe each role: those `asked` for, or else those of its table.

    Without a table they are the `free` columns of the log that never change within one of its ids.
    A column that suits both roles goes to the one with fewer ids. That does not rule out an
    outcome, if it is seldom filled or the reward never changes either. Notes on those come second.
    """
    log, found, outcomes = tables.log, {}, {}
    for role in ROLES:
        table, names = tables.tables.get(role), asked[role]
        if names is not None:
            found[role] = [(table or log).column(name) for name in names]
        elif table:
            found[role] = by_name(table.columns)
    in_log = {role: found[role] for role in found if role not in tables.tables}
    free = [column for column in free if not any(column in own for own in in_log.values())]
    tested = [*free * (len(found) < len(ROLES)), *(c for own in in_log.values() for c in own)]
    tested += [tables.reward] if tested else []
    steady = {role: _steady_columns(tables, tables.keys[role], tested) for role in ROLES}
    for role in sorted(ROLES, key=lambda role: steady[role][0]):
        if changing := [c.name for c in in_log.get(role, ()) if c not in steady[role][1]]:
            raise ValueError(
                f"Column {changing[0]!r} of {log.label} changes between the rows of one {role}, so "
                f"it is no {role} feature. Leave it out, or pass a table with one row for each "
                f"{role} as --{role}s"
            )
        if role == "user" and role not in found:
            once = tables.reward in steady[role][1]
            notes = {c.name: outcome_note(tables, c, once) for c in free if c in steady[role][1]}
            outcomes = {name: note for name, note in notes.items() if note}
            free = [column for column in free if column.name not in outcomes]
        found.setdefault(role, [column for column in free if column in steady[role][1]])
        free = [column for column in free if column not in steady[role][1]]
    return {
        role: [c.name for c in found[role] if fold(c.name) != fold(tables.keys[role].name)]
        for role in ROLES
    }, outcomes


def _steady_columns(
    tables: LogTables, key: Column, columns: Sequence[Column]
) -> tuple[int, list[Column]]:
    """How many ids there are, and the `columns` in which none has two values."""
    for whole in (False, True):  # the sample often rules out all, and saves a pass over the log
        if not columns:
            return 0, []
        view = tables.log.view if whole else tables.sample
        # Hashes have a fixed size, so that the groups can spill to disk. 23 and 23.0 are one value.
        cells = [(c.value, f"try_cast({c.value} AS DOUBLE)") for c in columns]
        hashes = [
            f"if({cell} IS NULL, NULL, if({number} IS NULL, hash({cell}), hash({number})))"
            for cell, number in cells
        ]
        tests = ", ".join(f"min({cell}) = max({cell}) AS s{i}" for i, cell in enumerate(hashes))
        [(n_ids, *steady)] = tables.engine.rows(
            f"SELECT count(*), bool_and(COLUMNS(*)) FROM (SELECT {tests} FROM {view} "
            f"WHERE {key.value} IS NOT NULL GROUP BY {key.id})"
        )
        columns = [c for c, same in zip(columns, steady, strict=True) if same is not False]
    return n_ids, list(columns)
