"""A log and its feature tables, opened: the rows, and one row for each user and each card."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from sfv_gym.logs.options import Options
from sfv_gym.stats.arrays import Floats, Ints, blocks
from sfv_gym.tables import Column, Engine, Schema, Source, Table, fold, id_sql, is_index

ROLES = ("user", "card")
OWN_USER = Column("(row)", "own_user")  # in a log without user ids
_BLOCK_CELLS = 8_000_000  # rows × features encoded at once
_SAMPLE_CELLS = 1_000_000  # rows × columns by which the columns are judged


@dataclass(frozen=True)
class Entities:
    """The users or the cards. `table` has their columns, an `id` and a `position` below `count`."""

    engine: Engine
    table: Table
    count: int

    def frame(self, positions: Ints, columns: Sequence[Column] | None = None) -> pd.DataFrame:
        """These rows, as text."""
        wanted = self.engine.register({"position": positions, "place": np.arange(len(positions))})
        view = f"(FROM {self.table.view} JOIN {wanted} USING (position))"
        chosen = self.table.columns if columns is None else tuple(columns)
        return self.engine.frame(replace(self.table, view=view, columns=chosen), "place")

    def encoded(self, schema: Schema, positions: Ints) -> Floats:
        columns = [self.table.column(name) for name in schema.columns]
        features = np.empty((len(positions), len(schema.names)), np.float32)
        for block in blocks(len(positions), max(len(schema.names), 16), _BLOCK_CELLS):
            features[block] = schema.encode(self.frame(positions[block], columns))
        return features

    def ids(self, positions: Ints) -> list[str]:
        return list(self.frame(positions, [Column("id", "id")]).id)


class LogTables:
    """`log`, and the `tables` of those roles that have one. `keys` are the log's id columns."""

    def __init__(
        self,
        engine: Engine,
        log: Source,
        users: Source | None,
        cards: Source | None,
        options: Options,
    ) -> None:
        if options.card_id is None or options.reward is None:
            raise ValueError("Name the columns --card-id and --reward, or pass a --schema")
        if options.user_id is None and users is not None:
            raise ValueError("--users needs --user-id, the column that joins it to the log")
        names = {"user": options.user_id, "card": options.card_id}
        needs = [n for n in (*names.values(), options.reward, options.propensity) if n is not None]
        if len(set(map(fold, needs))) < len(needs):
            raise ValueError(f"The ids, reward and propensity must be different columns: {needs}")
        self.engine, self._seed = engine, options.seed
        self._opened = engine.open(log, "log", needs=needs, encoding=options.encoding)
        self.reward = self._opened.column(options.reward)
        self.named = [self._opened.column(name) for name in needs]
        self.keys = {
            role: OWN_USER if name is None else self._opened.column(name)
            for role, name in names.items()
        }
        self.tables = {
            role: engine.open(source, f"{role} table", needs=[name], encoding=options.encoding)
            for (role, name), source in zip(names.items(), (users, cards), strict=True)
            if source is not None and name is not None
        }
        self._entities: dict[str, Entities] = {}

    @cached_property
    def log(self) -> Table:
        """Without user ids, each row gets one, and its number as a `copy` of equal rows."""
        log = self._opened
        if self.keys["user"] != OWN_USER:
            return log
        cells = ", ".join(column.text for column in by_name(log.columns))
        rows = (
            f"SELECT *, hash({cells}) || ' ' || copy AS {OWN_USER.raw} FROM "
            f"(SELECT *, row_number() OVER (PARTITION BY hash({cells})) AS copy FROM {log.view})"
        )
        return replace(log, view=self.engine.store(rows))

    @property
    def free(self) -> list[Column]:
        """The log's columns that are no id, reward or propensity."""
        return [column for column in by_name(self.log.columns) if column not in self.named]

    @cached_property
    def sample(self) -> str:
        """Rows of the log in a random order, which does not depend on the order that they had."""
        columns = [*by_name(self.log.columns), self.keys["user"]]
        cells, size = ", ".join(c.text for c in columns), _SAMPLE_CELLS // len(columns)
        rows = f"min_by(line, hash({cells}), {size})"  # ORDER BY would sort the whole log
        return self.engine.store(f"SELECT unnest({rows}, max_depth := 2) FROM {self.log.view} line")

    def entities(self, role: str, names: Sequence[str]) -> Entities:
        """The users or the cards with at least these columns. Users are in a random order."""
        known = self._entities.get(role)
        if known and set(map(fold, names)) <= {fold(c.name) for c in known.table.columns}:
            return known
        table = self.tables.get(role, self.log)
        columns = tuple(dict.fromkeys(map(table.column, names)))
        query = (self._listed if role in self.tables else self._logged)(role, columns)
        shuffled = f"md5_number(id || ' {self._seed}')"
        order = shuffled if role == "user" else "try_cast(id AS HUGEINT)"
        view = self.engine.store(
            f"SELECT (row_number() OVER (ORDER BY {order}, id) - 1)::INTEGER AS position, * "
            f"FROM ({query}) WHERE id IS NOT NULL"
        )
        [(count, distinct)] = self.engine.rows(f"SELECT count(*), count(DISTINCT id) FROM {view}")
        if distinct < count:
            [(example, times)] = self.engine.rows(
                f"SELECT id, count(*) FROM {view} GROUP BY id ORDER BY 2 DESC, id LIMIT 1"
            )
            raise ValueError(
                f"Column {self.keys[role].name!r} of {table.label} has repeated ids: {example!r} "
                f"has {times} rows. Keep one row for each {role}"
            )
        found = Entities(self.engine, replace(table, view=view, columns=columns), count)
        self._entities[role] = found
        return found

    def _listed(self, role: str, columns: Sequence[Column]) -> str:
        """The rows of a feature table. An id such as `NA` that has one row is a real one."""
        table = self.tables[role]
        key, cells = table.column(self.keys[role].name), "".join(f", {c.raw}" for c in columns)
        return (
            f"SELECT {id_sql(key.text)} AS id {cells} FROM {table.view} "
            f"WHERE {key.value} IS NOT NULL OR {key.text} IN (SELECT {key.text} FROM {table.view} "
            f"WHERE {key.value} IS NULL GROUP BY 1 HAVING count(*) = 1)"
        )

    def _logged(self, role: str, columns: Sequence[Column]) -> str:
        """Columns of the log itself, each of which has one value for an id."""
        cells = "".join(f", min({column.value}) AS {column.raw}" for column in columns)
        return f"SELECT {self.keys[role].id} AS id {cells} FROM {self.log.view} GROUP BY 1"


def by_name(columns: Sequence[Column]) -> list[Column]:
    """Sorted, so that the order of a file's columns does not matter. Row numbers are left out."""
    return sorted((c for c in columns if not is_index(c.name)), key=lambda c: fold(c.name))
