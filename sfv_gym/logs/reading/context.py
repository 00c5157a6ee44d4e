"""A view's time, position and arm of an experiment: their columns, and how those are read."""

from __future__ import annotations

import re
from typing import Any

import pandas as pd

from sfv_gym.logs.options import CONTEXTS, Options
from sfv_gym.logs.reading.tables import OWN_USER, ROLES, LogTables
from sfv_gym.stats.arrays import Floats
from sfv_gym.tables import Column, Source, fold, open_engine
from sfv_gym.tables.numbers import number_sql

_VIEW = "(event|impress(ion)?|request|log|unix|shown|served|sent)_?"
# Names of a view's own time. They cannot be an outcome's, as `time` and `playback_position` can.
_STAMP_NAME = re.compile(
    rf"(({_VIEW})?(time_?stamp|date_?time|ts)|{_VIEW}(time|at))(_[mun]?s|_utc)?|when"
)
_ID_NAME = re.compile(r"step|(event|impression|request|view|row)_?id")
_CLOCK_NAME = re.compile(r"(?P<dated>timestamp|datetime|date)|day|week|hour|step")
_TIME = re.compile(r"(time|t)(_[mun]?s|_utc)?$")
_TIME_WORD = re.compile(r"time|date|epoch|(_|^)(at|ts|t)$")
_SERIAL_NAME = re.compile(r"date|(time(_?stamp)?|(_|^)(at|ts|t|when))(_utc)?$")
_OTHER_NAME = re.compile(r"id$|^last|sign(ed)?_?up|regist|join|birth|upload|publish")
_POSITION_NAME = re.compile(
    r"((feed|list|slate|page|display|impression|card|item)_?)?(position|pos|slot)(_index|_in_feed)?"
    r"|(feed|list|slate|display)_?rank"
)
_ARM_NAME = re.compile(
    r"((ab|ab_?test|test|exp|experiment)_?)(arm|group|bucket|variant)|arm|variant"
)
_MOST_ARMS = 20  # more are likelier to be versions of single cards
_OUTCOME = 0.3  # a rank correlation with the reward that no place in a feed reaches
_SHORT_DATE = r"^(\d\d?)[./-](\d\d?)(?:[./-](\d{4})|[./](\d\d)\b),?"  # the year is group 3 or 4
_DAYS = "%Y-%m-%d", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y"
_CLOCKS = "", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"
_DIGITS = "%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S"
_FORMATS = [*_DIGITS, *(day + clock for day in _DAYS for clock in _CLOCKS)]
_FIRST_DAY, _LAST_DAY = 7_305, 47_482  # 1990 and 2100. Other dates may stand for "never"
_SERIALS, _SERIAL_1970 = "36526 AND 54789", 25_569  # a spreadsheet's days from 2000 to 2050
MOST_UNREAD = 0.1  # the greatest share of gaps in a time, a position or an arm
_FILLED = 0.99  # with more gaps, a column of another name may be filled only on a response
_DATED_ROWS = 1_000  # of the sample, since reading a date of any form is slow


def find_context(tables: LogTables, free: list[Column]) -> dict[str, str | None]:
    """Which of the `free` columns hold a view's `event`, `time`, `position` and `arm`.

    With an event, two equal rows cannot be two views, and a day is too coarse for that. The time of
    a sign-up or an upload is not that of a view. Of several columns, the best named is taken.
    """
    found: dict[str, list[tuple[tuple[bool, ...], str]]] = {x: [] for x in ("event", *CONTEXTS)}
    positions = [column for column in free if _is_position(tables, column)]
    for column in free:
        name = fold(column.name)
        filled, numbers, dates, timed = _shares(tables, column)
        if filled < 1 - MOST_UNREAD:
            continue
        stamp, clock = _STAMP_NAME.fullmatch(name), _CLOCK_NAME.fullmatch(name)
        own = bool(stamp or (clock and clock["dated"]) or (dates >= _FILLED and _TIME.match(name)))
        dated = dates * (1 if own else filled) >= _FILLED and not _OTHER_NAME.search(name)
        event = bool(timed if dated else stamp or _ID_NAME.fullmatch(name))
        # The cards of one page share their stamp, and a user may have seen only one page.
        roles = ["card"] if own or not dated else ROLES
        if (event or dated) and any(_describes(tables, role, column) for role in roles):
            event = dated = False
        rank = not own, numbers > 0.5 and not (clock or _TIME_WORD.search(name)), not timed
        if event and (_ID_NAME.fullmatch(name) or not _is_coarse(tables, [column, *positions])):
            found["event"].append((rank, column.name))
        if dated or (clock and (own or numbers >= _FILLED)):
            found["time"].append((rank, column.name))
        if column in positions and (numbers or not _describes(tables, "user", column)):
            found["position"].append(((), column.name))
        if _is_arm(tables, column):
            found["arm"].append(((), column.name))
    return {role: min(own, key=lambda x: x[0])[1] if own else None for role, own in found.items()}


def context_sql(tables: LogTables, role: str, column: Column) -> str:
    """SQL for a time in days, or for a position or an arm, of which a word gets a negative code."""
    if role != "time":
        cell, number = column.value, _number_sql(column.value)
        code = f"-2 - hash(lower(nfc_normalize({cell}))) % 1e6"
        return f"try_cast(if({cell} IS NULL, NULL, coalesce({number}, {code})) AS FLOAT)"
    # Single precision tells seconds apart only near 0, so whole weeks are taken off.
    days = _days_sql(tables, column)
    some = f"SELECT {days} AS day FROM (FROM {tables.sample} LIMIT {_DATED_ROWS})"
    [(middle,)] = tables.engine.rows(f"SELECT median(day) FROM ({some}) WHERE isfinite(day)")
    return f"try_cast({days} - {7.0 * round((middle or 0) / 7)} AS FLOAT)"


def read_context(log: Source, options: Options) -> dict[str, Floats]:
    """Each row's `time` and `position`, where the log leaves no doubt of them. A gap is −∞.

    A time needs a plain name and a date, as an hour does not say which row came first. A position
    that never changes for a card cannot be told from the card.
    """
    if isinstance(log, pd.DataFrame):  # the engine may be unable to read its other columns
        named = [fold(name) for name in (options.user_id, options.card_id, options.reward)]
        log = log.loc[:, [fold(name) in named or _is_plain(name) for name in log.columns]]
    with open_engine() as engine:
        tables = LogTables(engine, log, None, None, options)
        found = find_context(tables, [column for column in tables.free if _is_plain(column.name)])
        columns = {role: tables.log.column(name) for role in CONTEXTS if (name := found[role])}
        if "time" in columns and _shares(tables, columns["time"])[2] < _FILLED:
            del columns["time"]
        if "position" in columns and _describes(tables, "card", columns["position"]):
            del columns["position"]
        cells = [f"coalesce({context_sql(tables, *pair)}, '-inf')" for pair in columns.items()]
        arrays = engine.arrays(f"SELECT {', '.join(cells)} FROM {tables.log.view}") if cells else []
    return dict(zip(columns, arrays, strict=True))


def _is_plain(name: object) -> bool:
    """Whether a column is named as a view's own time or position would be."""
    patterns = _STAMP_NAME, _CLOCK_NAME, _TIME, _POSITION_NAME
    return fold(name) == "rank" or any(pattern.fullmatch(fold(name)) for pattern in patterns)


def _days_sql(tables: LogTables, column: Column) -> str:
    cell = column.value
    _, numbers, dates, _ = _shares(tables, column)
    if numbers > 0.5 and dates < _FILLED * numbers:  # a count of days, steps or seconds
        return _number_sql(cell)
    # The day is the number that passes 12 or, if neither does, the one with more values.
    parts = (f"try_cast(regexp_extract({cell}, '{_SHORT_DATE}', {i}) AS INT)" for i in (1, 2))
    first, second = (f"(max({one}) > 12, count(DISTINCT {one}))" for one in parts)
    [(day_first,)] = tables.engine.rows(f"SELECT {first} >= {second} FROM {tables.sample}")
    return _date_sql(cell, column.name, day_first is not False)


def _shares(tables: LogTables, column: Column) -> tuple[Any, ...]:
    """The share of filled cells, of numbers and of dates among those, and if any has an hour."""
    cells = f"(SELECT {column.value} AS cell FROM {tables.sample})"
    return tables.engine.rows(
        f"SELECT (SELECT count(cell) / count(*) FROM {cells}), "
        "count(try_cast(cell AS DOUBLE)) / count(*), "
        f"count(*) FILTER (day BETWEEN {_FIRST_DAY} AND {_LAST_DAY}) / count(*), "
        f"bool_or(day % 1 > 0) FROM (SELECT cell, {_date_sql('cell', column.name, True)} AS day "
        f"FROM (FROM {cells} WHERE cell IS NOT NULL LIMIT {_DATED_ROWS}))"
    )[0]


def _date_sql(cell: str, name: str, day_first: bool) -> str:
    """SQL for the days since 1970 of a date, or of a Unix time in seconds or a finer unit.

    A spreadsheet's count of days could be any amount, so the column's `name` must speak of time.
    """
    number = f"try_cast({cell} AS DOUBLE)"
    unix = f"{number} / 1000 ** floor((log10(greatest({number}, 1)) - 8) / 3)"
    orders = [r"\3\4-\2-\1", r"\3\4-\1-\2"][:: 1 if day_first else -1]
    texts = [f"regexp_replace({cell}, '{_SHORT_DATE}', '{order}')" for order in orders]
    texts = [rf"regexp_replace({x}, '^(\d\d-\d)', '20\1')" for x in texts]  # a year of two digits
    plain = f"NOT {cell} ILIKE '%m'"  # a cast would take PM for a time zone
    dates = [f"if({plain}, try_cast({x} AS TIMESTAMP), NULL)" for x in texts]
    dates += [f"try_strptime({x}, {_FORMATS})" for x in texts]
    is_unix = f"{number} >= 1e8 AND {unix} / 86400 BETWEEN {_FIRST_DAY} AND {_LAST_DAY}"
    days = f"if({is_unix}, {unix}, epoch(coalesce({', '.join(dates)}))) / 86400"
    if not _SERIAL_NAME.search(fold(name)):
        return days
    serial = _number_sql(cell)
    return f"if({serial} BETWEEN {_SERIALS}, {serial} - {_SERIAL_1970}, {days})"


def _number_sql(cell: str) -> str:
    return f"try_cast(replace({cell}, ',', '.') AS DOUBLE)"


def _is_position(tables: LogTables, column: Column) -> bool:
    """A plain `rank` may also be a user's standing, or a card's place in a chart.

    A position that rises with the reward is an outcome, such as how far a video was played.
    """
    rank = fold(column.name) == "rank"
    if not (rank or _POSITION_NAME.fullmatch(fold(column.name))):
        return False
    cells = (number_sql(one.value, None) for one in (column, tables.reward))
    ranks = (f"rank() OVER (ORDER BY coalesce({cell}, 0))" for cell in cells)
    pairs = f"(SELECT {', '.join(ranks)} FROM {tables.sample}) pairs(place, reward)"
    [(rises,)] = tables.engine.rows(f"SELECT coalesce(corr(place, reward), 0) FROM {pairs}")
    return not (rises > _OUTCOME or (rank and any(_describes(tables, x, column) for x in ROLES)))


def _is_arm(tables: LogTables, column: Column) -> bool:
    """An arm that never changes for a user, or for a card, is their feature instead."""
    if not _ARM_NAME.fullmatch(fold(column.name)):
        return False
    [(arms,)] = tables.engine.rows(f"SELECT count(DISTINCT {column.value}) FROM {tables.sample}")
    return arms <= _MOST_ARMS and not any(_describes(tables, role, column) for role in ROLES)


def _is_coarse(tables: LogTables, marks: list[Column]) -> bool:
    """Whether rows with the same user, card and `marks` differ in reward, as two views would."""
    view = [column.text for column in (*tables.keys.values(), *marks) if column != OWN_USER]

    def pairs(*cells: str) -> float:
        rows = f"{tables.sample} WHERE {marks[0].value} IS NOT NULL"
        groups = f"SELECT count(*) AS n FROM {rows} GROUP BY {', '.join(cells) or '()'}"
        return float(tables.engine.rows(f"SELECT sum(n * (n - 1)) FROM ({groups})")[0][0] or 0)

    reward, tied = tables.reward.text, pairs(*view)
    return tied > 0 and 1 - pairs(*view, reward) / tied > (1 - pairs(reward) / pairs()) / 2


def _describes(tables: LogTables, role: str, column: Column) -> bool:
    """Whether a user, or a card, has several rows, and each always has the same cell."""
    user, card = (key.text for key in tables.keys.values())
    key = "person" if role == "user" else "card"
    [(describes,)] = tables.engine.rows(
        f"SELECT count(DISTINCT ({key}, cell)) = count(DISTINCT {key}) "
        f"AND count(DISTINCT {key}) < count(*) "
        f"FROM (SELECT DISTINCT {user} AS person, {card} AS card, {column.value} AS cell "
        f"FROM {tables.sample} WHERE person IS NOT NULL AND card IS NOT NULL)"
    )
    return bool(describes)
