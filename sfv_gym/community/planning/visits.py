"""Reading a visitor log: one row for each time that a member came to a community."""

from __future__ import annotations

import numpy as np

from sfv_gym.community.planning.audience import Audience
from sfv_gym.stats.arrays import Ints
from sfv_gym.tables import Column, Encoding, Engine, Source, fold, open_engine


def read_visits(
    log: Source | Audience,
    *,
    community: str | None = None,
    member: str | None = None,
    visit: str | None = None,
    encoding: Encoding = None,
) -> Audience:
    """Count each member's visits to each community.

    Args:
        log: A path, several paths or a data frame. An `Audience` is returned as it is.
        community: The column of sites, stores or groups. Names that differ only in letter case
            are one community, under the commonest spelling.
        member: The column of visitor ids. Ids are text: `007` and `7` differ, but `7.0` is `7`.
        visit: A column whose rows together are one visit, such as a basket. Without it, or where
            it is empty, each row is a visit.
        encoding: That of text files that are not UTF-8, or `"FILE=NAME"` for one file.

    Returns:
        The counts, which `plan_reach` and the environments take in place of the log. Rows without
        a member or a community are counted in its `dropped`.

    Raises:
        ValueError: If a column is missing, a file cannot be read, or no row is usable.
    """
    if isinstance(log, Audience):
        return log
    if community is None or member is None:
        raise ValueError("Name the log's columns, as in community='store_id', member='user_id'")
    needs = [community, member] if visit is None else [community, member, visit]
    if len(set(map(fold, needs))) < len(needs):
        raise ValueError(f"community, member and visit must be different columns, got {needs}")
    with open_engine() as engine:
        table = engine.open(log, "visitor log", needs=needs, encoding=encoding)
        place, person, *basket = (table.column(name) for name in needs)
        # Ids are made canonical and numbered once each, and then the rows hold only numbers.
        cells = f"{place.raw}, {person.raw}, {basket[0].id if basket else 'NULL'} AS basket"
        lines = engine.store(f"SELECT {cells} FROM {table.view}")
        places, respelled = _places(engine, lines, place)
        distinct = f"(SELECT DISTINCT {person.raw} FROM {lines})"
        people = _numbered(engine, f"SELECT {person.raw}, {person.id} AS id FROM {distinct}")
        [(rows, no_member)] = engine.rows(
            f"SELECT count(*), count(*) - count(number) FROM {lines} LEFT JOIN {people} "
            f"USING ({person.raw})"
        )
        kept = (
            f"FROM {lines} JOIN {places} i USING ({place.raw}) JOIN {people} j USING ({person.raw})"
        )
        visits = "count(DISTINCT basket) + count(*) - count(basket)" if basket else "count(*)"
        pairs = engine.store(
            f"SELECT i.number AS i, j.number AS j, {visits} AS visits, count(*) AS lines {kept} "
            "GROUP BY 1, 2"
        )
        [(used,)] = engine.rows(f"SELECT sum(lines) FROM {pairs}")
        if not used:
            raise ValueError(f"No row of {table.label} has both a {community!r} and a {member!r}")
        visited = f"FROM {places} WHERE number IN (SELECT i FROM {pairs})"
        names = tuple(name for (name,) in engine.rows(f"SELECT DISTINCT id {visited} ORDER BY 1"))
        engine.rows(f"DROP TABLE {lines}")
        i, j, counts = engine.arrays(f"SELECT i, j, visits FROM {pairs} ORDER BY i, j")
    no_community = rows - no_member - used
    reasons = {"no member id": no_member, "no community": no_community}
    dropped = {reason: count for reason, count in reasons.items() if count}
    i, j, counts = _without_gaps(i), _without_gaps(j), np.asarray(counts, np.int64)
    return Audience(names, i, j, counts, rows, dropped, table.label, visit, respelled, community)


def _places(engine: Engine, lines: str, place: Column) -> tuple[str, tuple[str, ...]]:
    """The communities as `_numbered` gives them, and the spellings that were taken for another."""
    cells = engine.store(f"SELECT {place.raw}, count(*) AS lines FROM {lines} GROUP BY 1")
    # Among numbers NA is a gap. Among names it is one of them, such as North America.
    named = engine.rows(f"FROM {cells} WHERE regexp_matches({place.value}, '\\pL') LIMIT 1")
    name = f"if({place.text} = 'NA', 'NA', {place.id})" if named else place.id
    commonest = "first(name) OVER (PARTITION BY lower(name) ORDER BY lines DESC, name)"
    places = _numbered(
        engine, f"SELECT *, {commonest} AS id FROM (SELECT *, {name} AS name FROM {cells})"
    )
    others = engine.rows(f"SELECT DISTINCT name FROM {places} WHERE name <> id ORDER BY 1")
    return places, tuple(name for (name,) in others)


def _numbered(engine: Engine, query: str) -> str:
    """A table of the rows of `query` that hold an `id`, with that id's `number`."""
    ids = engine.store(query)
    return engine.store(
        f"SELECT *, dense_rank() OVER (ORDER BY id)::INTEGER AS number FROM {ids} WHERE id NOT NULL"
    )


def _without_gaps(numbers: Ints) -> Ints:
    """`numbers` renumbered from 0, in the same order."""
    return np.asarray((np.cumsum(np.bincount(numbers) > 0) - 1)[numbers])
