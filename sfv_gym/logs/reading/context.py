"""The time of a view and its position in the feed: their columns, and how those are read."""

from __future__ import annotations

import re
from typing import Any

from sfv_gym.logs.reading.tables import LogTables
from sfv_gym.tables import Column, fold

_EVENT_NAME = re.compile(
    r".*(timestamp|datetime).*|(event_?|impress(ion)?_?|log_?|unix_?)?(time|ts|t)(_[mun]?s|_utc)?"
    r"|.*_(at|ts)|when|step|(event|impression|request|view|row)_?id"
)
# Names that cannot be an outcome's, as `time` and `playback_position` can.
_CLOCK_NAME = re.compile(r"(?P<dated>timestamp|datetime|date)|day|week|hour|step")
_POSITION_NAME = re.compile(
    r"((feed|list|slate|page|display|impression|card|item)_?)?(position|pos|slot)(_index|_in_feed)?"
    r"|(feed|list|slate|display)_?rank"
)
_SHORT_DATE = r"^(\d\d?)[./-](\d\d?)(?:[./-](\d{4})|[./](\d\d)\b),?"  # the year is group 3 or 4
_DAYS = "%Y-%m-%d", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y"
_CLOCKS = "", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"
_DIGITS = "%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S"
_FORMATS = [*_DIGITS, *(day + clock for day in _DAYS for clock in _CLOCKS)]
_FIRST_DAY, _LAST_DAY = 7_305, 47_482  # 1990 and 2100. Other dates may stand for "never"
_FILLED = 0.99  # a column with more gaps may be filled only where the user responded
_ROWS = 100_000  # these show whether a column changes within a user and within a card


def find_context(tables: LogTables, free: list[Column]) -> dict[str, str | None]:
    """Which of the `free` columns hold a view's `event`, `time` and `position`, if any do.

    With an event, two equal rows cannot be two views, and a day is too coarse for that. The time of
    a sign-up or an upload is not that of a view.
    """
    found: dict[str, list[tuple[bool, str]]] = {"event": [], "time": [], "position": []}
    for column in free:
        name = fold(column.name)
        filled, numbers, dates, timed = _shares(tables, column)
        dated, clock = dates >= _FILLED and not name.endswith("id"), _CLOCK_NAME.fullmatch(name)
        event = bool(timed if dated else _EVENT_NAME.fullmatch(name))
        if (event or dated) and _describes_an_id(tables, column):
            event = dated = False
        if event:
            found["event"].append((False, column.name))
        if dated or (clock and (filled if clock["dated"] else numbers) >= _FILLED):
            found["time"].append((not timed, column.name))
        if _POSITION_NAME.fullmatch(name) and filled >= _FILLED:
            found["position"].append((False, column.name))
    return {role: min(own, key=lambda x: x[0])[1] if own else None for role, own in found.items()}


def context_sql(tables: LogTables, role: str, column: Column) -> str:
    """SQL for a position, of which a word gets a negative code, or for a time in days."""
    cell = column.value
    number = f"try_cast(replace({cell}, ',', '.') AS DOUBLE)"
    if role == "position":
        return f"if({cell} IS NULL, NULL, coalesce({number}, -2 - hash({cell}) % 1e6))::FLOAT"
    (_, numbers, dates, _), day_first = _shares(tables, column), True
    if numbers > 0.5 and dates < _FILLED * numbers:  # a count of days, steps or seconds
        return f"{number}::FLOAT"
    if tables.engine.rows(f"FROM {tables.head} WHERE regexp_matches({cell}, '{_SHORT_DATE}')"):
        # The day is the number that passes 12 or, if neither does, the one with more values.
        parts = (f"try_cast(regexp_extract({cell}, '{_SHORT_DATE}', {i}) AS INT)" for i in (1, 2))
        first, second = (f"(max({one}) > 12, count(DISTINCT {one}))" for one in parts)
        [(day_first,)] = tables.engine.rows(f"SELECT {first} >= {second} FROM {tables.log.view}")
    return f"({_date_sql(cell, day_first)})::FLOAT"


def _shares(tables: LogTables, column: Column) -> tuple[Any, ...]:
    """The shares of the first cells that are filled, numbers and dates, and if any has an hour."""
    return tables.engine.rows(
        "SELECT count(cell) / count(*), count(try_cast(cell AS DOUBLE)) / count(*), "
        f"count(*) FILTER (day BETWEEN {_FIRST_DAY} AND {_LAST_DAY}) / count(*), "
        "bool_or(day % 1 > 0) FROM "
        f"(SELECT {column.value} AS cell, {_date_sql('cell', True)} AS day FROM {tables.head})"
    )[0]


def _date_sql(cell: str, day_first: bool) -> str:
    """SQL for the days since 1970 of a date, or of a Unix time in seconds or a finer unit."""
    number = f"try_cast({cell} AS DOUBLE)"
    unix = f"{number} / 1000 ** floor((log10(greatest({number}, 1)) - 8) / 3)"
    orders = [r"\3\4-\2-\1", r"\3\4-\1-\2"][:: 1 if day_first else -1]
    texts = [f"regexp_replace({cell}, '{_SHORT_DATE}', '{order}')" for order in orders]
    texts = [rf"regexp_replace({x}, '^(\d\d-\d)', '20\1')" for x in texts]  # a year of two digits
    plain = f"NOT {cell} ILIKE '%m'"  # a cast would take PM for a time zone
    dates = [f"if({plain}, try_cast({x} AS TIMESTAMP), NULL)" for x in texts]
    dates += [f"try_strptime({x}, {_FORMATS})" for x in texts]
    is_unix = f"{number} >= 1e8 AND {unix} / 86400 BETWEEN {_FIRST_DAY} AND {_LAST_DAY}"
    return f"if({is_unix}, {unix}, epoch(coalesce({', '.join(dates)}))) / 86400"


def _describes_an_id(tables: LogTables, column: Column) -> bool:
    """Whether a user or a card has several rows, and each always has the same cell."""
    user, card = (key.text for key in tables.keys.values())
    cells = (
        f"SELECT DISTINCT {user} AS person, {card} AS card, {column.value} AS cell "
        f"FROM (FROM {tables.log.view} LIMIT {_ROWS}) WHERE person IS NOT NULL AND card IS NOT NULL"
    )
    describes = " OR ".join(
        f"count(DISTINCT ({key}, cell)) = count(DISTINCT {key}) "
        f"AND count(DISTINCT {key}) < count(*)"
        for key in ("person", "card")
    )
    return bool(tables.engine.rows(f"SELECT {describes} FROM ({cells})")[0][0])
