"""The log's rows as arrays. They are joined and sorted inside the table engine."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sfv_gym.logs.options import CONTEXTS, Options
from sfv_gym.logs.reading.context import MOST_UNREAD, context_sql
from sfv_gym.logs.reading.schema import LogSchema
from sfv_gym.logs.reading.tables import OWN_USER, Entities, LogTables
from sfv_gym.stats.arrays import Bools, Floats, Ints, blocks
from sfv_gym.tables import Column, id_sql
from sfv_gym.tables.numbers import marks_sql, number_sql, refuse_doubtful

PART_ROWS = 32_768  # worked on at a time, so that what is worked out stays in the cache
_FETCHED_ROWS = 4_000_000  # sorted at a time
_UNREAD = -(2.0**60)  # the code of a missing time, position or arm, which no real one has
_FETCHED = {  # each array's type and SQL
    "person": (np.int32, "person"),
    "card": (np.int32, "card"),
    "reward": (np.float64, "coalesce(reward, 0)"),
    "propensity": (np.float64, "1 / propensity"),
    **{role: (np.float32, f"if(isfinite({role}_of), {role}_of, {_UNREAD})") for role in CONTEXTS},
}
_NOT_A_NUMBER = 16  # a bit beside those of `marks_sql`


@dataclass(frozen=True, eq=False)
class LogRows:
    """Row i is one view. Rows are sorted by user, and then by card.

    `weights` undo unequal chances of being shown, where the log has propensities. `context` has
    the log's `time` in days, `position` and `arm`, if any. `offsets` are their effects.
    """

    users: Ints
    cards: Ints
    rewards: Floats
    weights: Floats | None = None
    context: Mapping[str, Floats] = field(default_factory=dict)
    offsets: Floats | None = None

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: slice | Bools | Ints) -> LogRows:
        weights, offsets = (None if x is None else x[rows] for x in (self.weights, self.offsets))
        own = self.users[rows], self.cards[rows], self.rewards[rows], weights
        return LogRows(*own, {role: x[rows] for role, x in self.context.items()}, offsets)

    def parts(self) -> Iterator[LogRows]:
        return (self[block] for block in blocks(len(self), 1, PART_ROWS))

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def shifted(self, effects: Floats) -> Floats:
        return effects if self.offsets is None else effects + self.offsets

    def mean(self, values: Floats) -> float:
        return float(np.average(values, weights=self.weights))


@dataclass
class Reading:
    """What became of a log's rows.

    Attributes:
        read: How many there are.
        dropped: How many were left out, by reason.
        joined: The share of those with both ids whose user, and whose card, is known.
        notes: Words on the doubtful cases.
        capped: How many wild rewards were capped.
    """

    read: int
    dropped: dict[str, int]
    joined: dict[str, float]
    notes: list[str] = field(default_factory=list)
    capped: int = 0

    @property
    def used(self) -> int:
        """How many rows the world is fitted to."""
        return self.read - sum(self.dropped.values())


def read_views(
    tables: LogTables, users: Entities, cards: Entities, schema: LogSchema, options: Options
) -> tuple[LogRows, Reading]:
    """The rows that can be used. Users and cards are numbered by their positions."""
    numbers = {"reward": tables.reward}
    if schema.propensity is not None:
        numbers["propensity"] = tables.log.column(schema.propensity)
    context = {role: tables.log.column(name) for role, name in schema.context.items()}
    if set(context.values()) & set(tables.named):
        raise ValueError("A time, position or arm must not be the column of an id or the reward")
    event = schema.event if options.duplicates == "auto" else None
    stored = _store_rows(tables, users, cards, numbers, context, event, schema.decimal)
    joined = "person IS NOT NULL AND card IS NOT NULL"
    tests = ["true", "named", "named AND person IS NOT NULL", "named AND card IS NOT NULL", joined]
    tests.append(f"{joined} AND reward IS NOT NULL")
    [(read, named, with_user, with_card, both, rewarded)] = tables.engine.rows(
        f"SELECT {', '.join(f'count(*) FILTER ({test})' for test in tests)} FROM {stored}"
    )
    if not both:
        role = "user" if with_user <= with_card else "card"
        raise ValueError(_why_no_join(tables, role, named))
    for name, column in numbers.items():
        _require_numbers(tables, f"{stored} WHERE {joined}", name, column, schema.decimal)

    as_zero = options.missing_reward == "zero"
    usable = both if as_zero else rewarded
    drop = options.duplicates == "drop" or bool(event)
    rows = f"{stored} WHERE {joined if as_zero else tests[-1]}"
    views, copies = _fetch(tables, rows, usable, users.count, [*numbers, *context], drop)
    for role, values in views.context.items():
        if (unread := np.sum(values == _UNREAD)) > MOST_UNREAD * len(views):
            raise ValueError(
                f"The {role} {context[role].name!r} in {tables.log.label} is empty, or no number "
                f"or date like 2024-05-31 18:30, in {unread:,} rows. Mend it or pass --{role} none"
            )
    tables.engine.rows(f"DROP TABLE {stored}")

    dropped = {
        "no user id or card id": read - named,
        "user not in the user table": named - with_user,
        "card not in the card table": with_user - both,
        "no reward": both - usable,
        "duplicate of another row": copies * drop,
    }
    notes = []
    if copies and not drop:
        why = "as asked" if options.duplicates == "keep" else "as no timestamp tells views apart"
        notes.append(f"{copies:,} duplicate rows were kept, {why}; see --duplicates.")
    elif copies and schema.event:
        notes.append(f"A duplicate equals another row in every column, {schema.event} included.")
    if usable > rewarded:
        notes.append(f"{usable - rewarded:,} missing rewards count as 0.")
    rates = {"user": with_user / named, "card": with_card / named}
    return views, Reading(read, dropped, rates, notes)


def _store_rows(
    tables: LogTables,
    users: Entities,
    cards: Entities,
    numbers: dict[str, Column],
    context: dict[str, Column],
    event: str | None,
    decimal: str | None,
) -> str:
    """The log as numbers, in one pass over it. `rest` is a hash of its other cells.

    A row that lacks its `event` is `honest`: it may equal another and still be a view of its own.
    """
    log, (user, card) = tables.log, tables.keys.values()
    # A saved row number would hide every duplicate.
    others = [c.text for c in tables.free]
    cells = "".join(f", {column.value} AS {name}_cell" for name, column in numbers.items())
    parsed = "".join(
        f", {number_sql(f'{name}_cell', decimal)} AS {name}, "
        f"if({name}_cell IS NOT NULL AND {name} IS NULL, {_NOT_A_NUMBER}, "
        f"{marks_sql(f'{name}_cell')})::UTINYINT AS {name}_marks"
        for name in numbers
    )
    cells += "".join(f", {context_sql(tables, x, own)} AS {x}_of" for x, own in context.items())
    parsed += "".join(f", {role}_of" for role in context)
    # The engine takes a text file for small, and would hold the whole log as a join's hash table.
    tables.engine.rows("SET disabled_optimizers = 'join_order,build_side_probe_side'")
    return tables.engine.store(
        f"""
        WITH cells AS (
            SELECT {id_sql(user.text)} AS user_id, {id_sql(card.text)} AS card_id,
                {user.value} AS user_value, {card.value} AS card_value,
                {"copy > 1" if user == OWN_USER else "false"} AS copied,
                {f"{log.column(event).value} IS NULL" if event else "false"} AS honest,
                hash({", ".join(others) or 0}) AS rest {cells}
            FROM {log.view}
        )
        SELECT coalesce(users.id, user_value) IS NOT NULL
                AND coalesce(cards.id, card_value) IS NOT NULL AS named,
            users.position AS person, cards.position AS card, copied, honest, rest {parsed}
        FROM cells
        LEFT JOIN {users.table.view} users ON user_id = users.id
        LEFT JOIN {cards.table.view} cards ON card_id = cards.id
        """
    )


def _fetch(
    tables: LogTables, rows: str, n_rows: int, n_users: int, names: list[str], drop: bool
) -> tuple[LogRows, int]:
    """The `rows`, and how many copy another. Sorted rows give the same sums on any threads."""
    kinds = {name: kind for name, kind in _FETCHED.items() if name in ("person", "card", *names)}
    arrays: dict[str, Any] = {name: np.empty(n_rows, kind) for name, (kind, _) in kinds.items()}
    cells, filled, copies = ", ".join(cell for _, cell in kinds.values()), 0, 0
    for block in blocks(n_users, 1, max(n_users * _FETCHED_ROWS // max(n_rows, 1), 1)):
        *columns, copied, honest = tables.engine.arrays(
            f"SELECT {cells}, rest, copied, honest FROM {rows} AND person >= {block.start} "
            f"AND person < {block.stop} ORDER BY ALL"
        )
        copied[1:] |= np.logical_and.reduce([column[1:] == column[:-1] for column in columns])
        copied &= ~honest
        copies += int(copied.sum())
        kept = np.flatnonzero(~(copied & drop))
        for array, column in zip(arrays.values(), columns, strict=False):
            array[filled : filled + len(kept)] = column[kept]
        filled += len(kept)
    users, cards, rewards = map(arrays.pop, ("person", "card", "reward"))
    return LogRows(users, cards, rewards, arrays.pop("propensity", None), arrays)[:filled], copies


def _require_numbers(
    tables: LogTables, rows: str, name: str, column: Column, decimal: str | None
) -> None:
    log, engine = tables.log, tables.engine
    outside = f"NOT coalesce({name} > 0 AND {name} <= 1 + 1e-9, false)"
    [(marks, n_outside, example)] = engine.rows(
        f"SELECT bit_or({name}_marks), count(*) FILTER ({outside}), "
        f"max({name}) FILTER ({outside}) FROM {rows}"
    )
    where = f"The {name} {column.name!r} in {log.label}"
    if marks & _NOT_A_NUMBER:
        [(count, example)] = engine.rows(
            f"SELECT count(*), min(cell) FROM (SELECT {column.value} AS cell FROM {log.view}) "
            f"WHERE cell IS NOT NULL AND {number_sql('cell', decimal)} IS NULL"
        )
        hint = "Give a duration in one unit, such as seconds. True and yes count as 1"
        if set(example) <= set("-0123456789.,"):
            hint = "A number such as 1,234,567 needs --decimal"
        raise ValueError(
            f"{where} is not a number in {count:,} of its rows, as in {example[:60]!r}. Correct or "
            f"empty those cells, or choose another --{name}. {hint}"
        )
    refuse_doubtful(marks, f"Column {column.name!r} of {log.label}", log.delimiters, decimal)
    if name == "propensity" and n_outside:
        raise ValueError(
            f"{where} must be a probability above 0 and at most 1. In {n_outside:,} rows it is "
            f"not, as in {'an empty cell' if example is None else f'{example:g}'}"
        )


def _why_no_join(tables: LogTables, role: str, named: int) -> str:
    log, key, known = tables.log, tables.keys[role], tables.entities(role, []).table
    if not named:
        return f"No row of {log.label} has both a user id and a card id"
    [(in_log,)] = tables.engine.rows(f"SELECT min({key.value}) FROM {log.view}")
    [(in_table,)] = tables.engine.rows(f"SELECT min(id) FROM {known.view}")
    return (
        f"The tables do not join: no row of {log.label} has both a known user and a known card. "
        f"Its {key.name!r} has ids such as {in_log!r}, and {known.label} such as "
        f"{in_table!r}. Ids are compared as text, so 007 and 7 differ"
    )
