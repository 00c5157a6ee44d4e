"""Every guess about a log's columns. The guesses end here, in a `LogSchema`."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from sfv_gym.core.validation import one_of
from sfv_gym.logs.options import Options
from sfv_gym.logs.reading.schema import LogSchema
from sfv_gym.logs.reading.tables import ROLES, LogTables, by_name
from sfv_gym.tables import Column, fold, infer_schema
from sfv_gym.tables.inference import MAX_ROWS

MAX_LEVELS = {"user": 32, "card": 128}

_EVENT_NAME = re.compile(
    r".*(timestamp|datetime).*|(event_?|impress(ion)?_?|log_?|unix_?)?(time|ts|t)(_[mun]?s|_utc)?"
    r"|.*_(at|ts)|when|step|(event|impression|request|view|row)_?id"
)
# A date with a time of day, or a Unix time from 2001 to 2033 in seconds or finer.
_MOMENT = r"\d+[-/. ]\w+[-/. ]\d+[ T]\d+:\d\d.*|1\d{9}(\d{3}){0,3}([.,]\d+)?"
_DAY = r"(\d+[-/. ]\w+[-/. ]\d+|20\d{6})([ T]00:00(:00)?)?"
_MOSTLY = 0.9
_CELLS = 1_000  # these show how a column is written
_ROWS = 100_000  # and these whether it changes within a user and within a card


def infer(tables: LogTables, options: Options) -> LogSchema:
    assert options.card_id is not None
    assert options.reward is not None
    free = [column for column in by_name(tables.log.columns) if column not in tables.named]
    event = next((column for column in free if _is_event(tables, column)), None)
    asked = {"user": options.user_features, "card": options.card_features}
    names = _feature_columns(tables, asked, [column for column in free if column != event])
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
        event=event.name if event else None,
        decimal=options.decimal,
        users=schemas["user"],
        cards=schemas["card"],
    )


def _feature_columns(
    tables: LogTables, asked: dict[str, Sequence[str] | None], free: list[Column]
) -> dict[str, list[str]]:
    """The columns that may describe each role: those `asked` for, or else those of its table.

    Without a table they are the `free` columns of the log that never change within one of its ids.
    A column that suits both roles goes to the one with fewer ids.
    """
    log, found = tables.log, {}
    for role in ROLES:
        table, names = tables.tables.get(role), asked[role]
        if names is not None:
            found[role] = [(table or log).column(name) for name in names]
        elif table:
            found[role] = by_name(table.columns)
    in_log = {role: found[role] for role in found if role not in tables.tables}
    free = [column for column in free if not any(column in own for own in in_log.values())]
    tested = [*free * (len(found) < len(ROLES)), *(c for own in in_log.values() for c in own)]
    steady = {role: _steady_columns(tables, tables.keys[role], tested) for role in ROLES}
    for role in sorted(ROLES, key=lambda role: steady[role][0]):
        if changing := [c.name for c in in_log.get(role, ()) if c not in steady[role][1]]:
            raise ValueError(
                f"Column {changing[0]!r} of {log.label} changes between the rows of one {role}, so "
                f"it is no {role} feature. Leave it out, or pass a table with one row for each "
                f"{role} as --{role}s"
            )
        found.setdefault(role, [column for column in free if column in steady[role][1]])
        free = [column for column in free if column not in steady[role][1]]
    return {
        role: [c.name for c in found[role] if fold(c.name) != fold(tables.keys[role].name)]
        for role in ROLES
    }


def _steady_columns(
    tables: LogTables, key: Column, columns: Sequence[Column]
) -> tuple[int, list[Column]]:
    """How many ids there are, and the `columns` in which none has two values."""
    if not columns:
        return 0, []
    # Hashes have a fixed size, so that the groups can spill to disk.
    hashes = [f"if({c.value} IS NULL, NULL, hash({c.value}))" for c in columns]
    tests = ", ".join(f"min({cell}) = max({cell}) AS s{i}" for i, cell in enumerate(hashes))
    [(n_ids, *steady)] = tables.engine.rows(
        f"SELECT count(*), bool_and(COLUMNS(*)) FROM (SELECT {tests} FROM {tables.log.view} "
        f"WHERE {key.value} IS NOT NULL GROUP BY {key.id})"
    )
    return n_ids, [c for c, same in zip(columns, steady, strict=True) if same is not False]


def _is_event(tables: LogTables, column: Column) -> bool:
    """Whether two equal rows with this column cannot be two views.

    A day is too coarse for that, and the time of a sign-up or an upload is not that of a view.
    """
    rows, view = tables.engine.rows, tables.log.view
    name, share = fold(column.name), f"avg(regexp_full_match({column.value}, ?)::INTEGER)"
    [(moments, days)] = rows(
        f"SELECT coalesce({share}, 0), coalesce({share}, 0) FROM (FROM {view} LIMIT {_CELLS})",
        _MOMENT,
        _DAY,
    )
    timed = moments > _MOSTLY and not name.endswith("id")
    if days > _MOSTLY or not (timed or _EVENT_NAME.fullmatch(name)):
        return False
    user, card = (key.text for key in tables.keys.values())
    cells = (
        f"SELECT DISTINCT {user} AS person, {card} AS card, {column.value} AS cell "
        f"FROM (FROM {view} LIMIT {_ROWS}) WHERE person IS NOT NULL AND card IS NOT NULL"
    )
    # An id that has several rows and always the same cell is described by it.
    describes = " OR ".join(
        f"count(DISTINCT ({key}, cell)) = count(DISTINCT {key}) "
        f"AND count(DISTINCT {key}) < count(*)"
        for key in ("person", "card")
    )
    return not rows(f"SELECT {describes} FROM ({cells})")[0][0]
