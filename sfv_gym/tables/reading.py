"""The one place that opens a user's table: CSV, Excel, JSON Lines, Parquet or a data frame.

    with open_engine() as engine:
        visits = engine.open(source, "visitor log", needs=[store, member])
        store_sql = visits.column(store).id
        rows = engine.rows(f"SELECT {store_sql}, count(*) FROM {visits.view} GROUP BY ALL")

Every cell is text, whatever the source, and no table is held in memory: each query streams it.
A query holds only names made here (`t0`, `c3`), never a file's or a column's own.
"""

from __future__ import annotations

import csv
import glob
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from sfv_gym.tables import text_files
from sfv_gym.tables.cells import as_text
from sfv_gym.tables.columns import Column, Table, fold, positions
from sfv_gym.tables.numbers import number_sql, parse_numbers
from sfv_gym.tables.sources import (
    Encoding,
    Source,
    checked_paths,
    encodings_for,
    partition_cells,
    plain_columns,
    with_index,
)

MEMORY_LIMIT = "2000MB"  # past this the engine spills to its scratch folder
MAX_THREADS = 4  # each needs a share of that memory which cannot spill
_CSV = """header = false, auto_detect = false, quote = '"', escape = '"', comment = '', """
_CSV += r"new_line = '\n', compression = 'none', hive_partitioning = false, store_rejects = true"
_TOTAL = re.compile(r"((grand )?totals?|sum)( \(.*\))?:?", re.IGNORECASE)


def read_table(
    source: Source,
    role: str = "table",
    *,
    needs: Sequence[str] = (),
    encoding: Encoding = None,
    allow_empty: bool = False,
) -> pd.DataFrame:
    """A table in memory.

    Args:
        source: A path, several paths or a data frame. A data frame keeps its rows and types.
        role: What messages call the table.
        needs: Columns that it must have, in any letter case and spacing. They get these names.
        encoding: That of text files that are not UTF-8, or `"FILE=NAME"` for one file.
        allow_empty: Whether a file may have a header and no rows.

    Returns:
        A data frame. The cells of a file are text as written, and None if empty.

    Raises:
        ValueError: If a column is missing, or a file cannot be read. It names the line.
    """
    if isinstance(source, pd.DataFrame):
        frame, label = with_index(source), f"the {role} data frame"
    else:
        with open_engine() as engine:
            table = engine.open(
                source, role, needs=needs, encoding=encoding, allow_empty=allow_empty
            )
            frame, label = engine.frame(table), table.label
    names = frame.columns.tolist()
    for place, name in zip(positions(needs, names, label), needs, strict=True):
        names[place] = name
    return frame if names == frame.columns.tolist() else frame.set_axis(names, axis=1)


@contextmanager
def open_engine() -> Iterator[Engine]:
    """An engine that never uses the network, and whose scratch files are removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="sfv-gym-") as scratch:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "disabled_optimizers": "in_clause",  # it makes a join of a list, which reorders rows
            "memory_limit": MEMORY_LIMIT,
            "temp_directory": scratch,
        }
        with duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            connection.execute(f"SET threads = least(current_setting('threads'), {MAX_THREADS})")
            yield Engine(connection, Path(scratch))


class Engine:
    """Opens tables and runs queries. Whatever is wrong with a file becomes a `ValueError`."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, scratch: Path) -> None:
        self._connection, self._scratch = connection, scratch
        self._names = (f"t{number}" for number in count())
        self._text_files: dict[str, Path] = {}  # the user's, by the name that the engine was given

    def open(
        self,
        source: Source,
        role: str,
        *,
        needs: Sequence[str],
        encoding: Encoding = None,
        allow_empty: bool = False,
    ) -> Table:
        """Open a table for queries. Rows of empty cells are passed over.

        Args:
            source: A path, a data frame, or several paths, which are matched by column name.
            role: What messages call the table.
            needs: Columns that it must have. A text file's header is the first line with them.
            encoding: As for `read_table`.
            allow_empty: Whether it may have no rows.

        Returns:
            The table, as pieces of SQL.

        Raises:
            ValueError: If a column is missing, a file cannot be read, or a row is units or totals.
        """
        if isinstance(source, pd.DataFrame):
            label = f"the {role} data frame"
            parts = [self._frame(with_index(source), label)]
        else:
            paths = checked_paths(source, role)
            label = f"the {role} {paths[0]}" + (" and the files after it" if paths[1:] else "")
            parts = [self._file(path, f"the {role} {path}", needs, encoding) for path in paths]
        for part in parts:
            positions(needs, [column.name for column in part.columns], part.label)
        table = self._union(parts, label)
        if not allow_empty and not self.rows(f"SELECT 1 FROM {table.view} LIMIT 1"):
            raise ValueError(f"There are no rows in {label}: it is empty below its header")
        return table

    def frame(self, table: Table, order: str = "") -> pd.DataFrame:
        """The cells of `table` as text in a data frame, sorted by the SQL `order` if given."""
        cells = "".join(f", {column.raw}" for column in table.columns)
        ordering = order and f"ORDER BY {order}"
        ones, *columns = self.arrays(f"SELECT 1 {cells} FROM {table.view} {ordering}")
        texts = np.empty((len(columns), len(ones)), object)
        for row, column in zip(texts, columns, strict=True):
            np.copyto(row, np.ma.getdata(column), where=~np.ma.getmaskarray(column))
        frame = pd.DataFrame(texts.T, None, [c.name for c in table.columns], object, copy=False)
        frame.attrs.update(label=table.label, delimiters=table.delimiters)
        return frame

    def rows(self, query: str, *parameters: Any, label: str = "") -> list[tuple[Any, ...]]:
        """Run `query`, with `parameters` for its question marks. An error names `label`."""
        with self._reading(label):
            return self._connection.execute(query, parameters).fetchall()

    def arrays(self, query: str, *parameters: Any) -> list[Any]:
        """As `rows`, but one NumPy array a column, masked where it holds a NULL."""
        with self._reading():
            return list(self._connection.execute(query, parameters).fetchnumpy().values())

    def store(self, query: str) -> str:
        """Keep the result of `query`, on disk if need be, and return its name."""
        name = next(self._names)
        self.rows(f"CREATE TABLE {name} AS {query}")
        return name

    def register(self, columns: Any, replacing: str = "") -> str:
        """The name in queries of a data frame, or of a dict of NumPy arrays."""
        name = replacing or next(self._names)
        with self._reading("the data frame"):
            self._connection.register(name, columns)
        return name

    def _frame(self, frame: pd.DataFrame, label: str) -> Table:
        table = self._typed(self.register(plain_columns(frame)), label, [*map(str, frame.columns)])
        return self._checked_end(table, as_text(frame[-1:].to_numpy(object).ravel()).tolist())

    def _file(self, path: Path, label: str, needs: Sequence[str], encoding: Encoding) -> Table:
        suffixes = [suffix.lower() for suffix in path.suffixes]
        if suffixes[-1:] in ([".parquet"], [".pq"]):
            return self._parquet(path, label)
        copy = self._scratch / next(self._names)
        text = text_files.plain_text(path, label, encodings_for(path, encoding), copy)
        self._text_files[str(text)] = path
        if {".jsonl", ".ndjson", ".json"} & set(suffixes[-2:]):
            return self._json(text, label, needs)
        header = text_files.find_header(text, label, needs)
        text_files.refuse_stray_quotes(text, label, header)
        text_files.refuse_units(text, label, header, needs)
        columns = tuple(Column(name, f"c{i}") for i, name in enumerate(header.names))
        lines = (
            f"read_csv({self._path(text)}, {_CSV}, skip = {header.skip}, "
            f"delim = '{header.delimiter}', columns = { {c.raw: 'VARCHAR' for c in columns} })"
        )
        # This also drops a header that is repeated where files were joined end to end.
        named = [column for column in columns if column.name]
        title, row = self._constant([c.name for c in named]), f"[{', '.join(c.raw for c in named)}]"
        refusal = f"the header of {label} is repeated in another order. Pass each part as a file"
        is_data = (
            f"CASE WHEN NOT list_contains({title}, {named[0].raw}) THEN true "
            f"WHEN list_sort({row}) IS DISTINCT FROM list_sort({title}) THEN true "
            f"WHEN {row} = {title} THEN false ELSE error({self._constant(refusal)}) END"
        )
        table = Table(f"(FROM {lines} WHERE {is_data})", label, columns, header.delimiter)
        last = text_files.last_line(text, text_files.DELIMITERS + '"')
        return self._checked_end(table, next(csv.reader([last], delimiter=header.delimiter)))

    def _parquet(self, path: Path, label: str) -> Table:
        """Part of a larger table may leave a column to its folder, such as `date=2024-05-31`."""
        scan = f"read_parquet({self._path(path)}, hive_partitioning = false)"
        names = [row[0] for row in self.rows(f"DESCRIBE FROM {scan}", label=label)]
        table = self._typed(scan, label, names)
        for name, cell in partition_cells(path).items():
            if fold(name) not in map(fold, names):
                table = replace(table, columns=(*table.columns, Column(name, self._constant(cell))))
        return table

    def _json(self, text: Path, label: str, needs: Sequence[str]) -> Table:
        """One object a row. No type is guessed from a sample, which could round a long id."""
        scan = f"read_json_objects({self._path(text)}, format = 'auto', hive_partitioning = false)"
        keys = "if(json_type(json) = 'OBJECT', json_keys(json), error(? || left(json, 80)))"
        query = f"SELECT DISTINCT unnest({keys}) FROM {scan} ORDER BY 1"
        found = self.rows(query, "each row must be an object, and one is ", label=label)
        if text_files.last_line(text).endswith(","):  # the engine takes the array for complete
            raise ValueError(f"Cannot read {label}: it is cut off after a comma")
        names = [key for (key,) in found] or list(needs)  # a file without rows has no keys
        pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in names]
        cells = [f"json_extract_string(json, {self._constant(one)})" for one in pointers]
        return Table(scan, label, tuple(map(Column, names, cells)), ",")

    def _checked_end(self, table: Table, last_row: Sequence[str | None]) -> Table:
        """Refuse a last row that alone says `Total` or `Sum`, beside a sum, a count or a gap."""
        row = zip(table.columns, last_row, strict=False)
        cells = {column: cell.strip() for column, cell in row if cell and cell.strip()}
        decimal = "," if ";" in table.delimiters else "."
        numbers = parse_numbers(list(cells.values()), decimal)
        words = [column for column, number in zip(cells, numbers, strict=True) if np.isnan(number)]
        if not words or not all(_TOTAL.fullmatch(cells[column]) for column in words):
            return table
        own = f"count(*) FILTER ({words[0].text} = {self._constant(cells[words[0]])})"
        sums = ", ".join(f"sum({number_sql(column.text, decimal)})" for column in cells)
        [(n_own, n_rows, *totals)] = self.rows(f"SELECT {own}, count(*), {sums} FROM {table.view}")
        summed = np.isclose(2 * numbers, np.array(totals, float), rtol=1e-3) & (numbers != 0)
        has_gap = len(cells) < sum(bool(column.name) for column in table.columns)
        if n_own == 1 and (has_gap or summed.any() or n_rows - 1 in numbers):
            raise ValueError(
                f"The last row of {table.label}, {cells[words[0]]!r}, looks like totals. Remove it "
                "or, if it is data, move it up"
            )
        return table

    def _path(self, path: Path) -> str:
        """The engine takes every name for a glob pattern, and some relative ones for addresses."""
        return self._constant(glob.escape(str(path.absolute())))

    def _typed(self, scan: str, label: str, names: list[str]) -> Table:
        """Typed cells as text. Beside a gap, pandas turns the id 7 into 7.0: this undoes it."""
        aliased = f"{scan} AS typed({', '.join(f'c{i}' for i in range(len(names)))})"
        cells = [
            f"regexp_replace({cell}::VARCHAR, '\\.0+$', '')"
            if kind.startswith(("FLOAT", "DOUBLE", "DECIMAL"))
            else f"'[' || array_to_string({cell}, ', ') || ']'"  # a cast would escape apostrophes
            if kind == "VARCHAR[]"
            else f"{cell}::VARCHAR"
            for cell, kind, *_ in self.rows(f"DESCRIBE FROM {aliased}")
        ]
        return Table(aliased, label, tuple(map(Column, names, cells)), ",")

    def _union(self, parts: list[Table], label: str) -> Table:
        """One view of `parts`. A column that a part lacks is empty there."""
        known: dict[tuple[str, int], Column] = {}
        selects = []
        for part in parts:
            folded = [fold(column.name) for column in part.columns]
            cells = []
            for i, column in enumerate(part.columns):
                key = (folded[i], folded[:i].count(folded[i]))
                shared = known.setdefault(key, Column(column.name.strip(), f"x{len(known)}"))
                cells.append(f"{column.raw} AS {shared.raw}")
            selects.append(f"SELECT {', '.join(cells)} FROM {part.view}")
        delimiters = "".join(part.delimiters for part in parts)
        table = Table(next(self._names), label, tuple(known.values()), delimiters)
        # CASE stops at the first filled cell, so an ordinary row costs one test.
        filled = " ".join(f"WHEN trim({column.raw}) <> '' THEN true" for column in table.columns)
        union = " UNION ALL BY NAME ".join(selects)
        self.rows(f"CREATE VIEW {table.view} AS FROM ({union}) WHERE CASE {filled} END")
        return table

    def _constant(self, value: str | list[str]) -> str:
        """SQL for `value`. A view cannot take parameters, but it can read variables."""
        name = next(self._names)
        self._connection.execute(f"SET VARIABLE {name} = ?", [value])
        return f"getvariable('{name}')"

    @contextmanager
    def _reading(self, label: str = "") -> Iterator[None]:
        try:
            yield
            self._refuse_rejected_lines()
        except duckdb.Error as error:
            at_fault = [path for name, path in self._text_files.items() if name in str(error)]
            where = at_fault[0] if at_fault else label or "the tables"
            raise ValueError(f"Cannot read {where}: {_cause(str(error))}") from None
        except RuntimeError as error:
            if "interrupted" in str(error):  # how the engine reports Ctrl-C
                raise KeyboardInterrupt from None
            raise

    def _refuse_rejected_lines(self) -> None:
        """The engine sets aside lines that it cannot parse. Only blank ones may be passed over."""
        run = self._connection.execute
        if not run("FROM duckdb_tables() WHERE table_name = 'reject_errors'").fetchall():
            return
        first = run(
            "SELECT file_path, line, csv_line, error_message "
            "FROM reject_errors JOIN reject_scans USING (scan_id, file_id) "
            "WHERE NOT regexp_full_match(csv_line, '[\\s,;|]*') ORDER BY line LIMIT 1"
        ).fetchone()
        if first:
            file, line, text, message = first
            remedy = "Correct that line. A cell with a line break or carriage return needs quotes."
            where = f"line {line} of {self._text_files[file]}, {text.strip()[:80]!r}"
            raise ValueError(f"Cannot read {where}: {_cause(message, remedy)}")


def _cause(message: str, remedy: str = "") -> str:
    """An engine's message on one line, without its advice on options that users do not have."""
    message = message.removeprefix("Invalid Input Error: ")
    cause = re.split(r"Possible (?:fix|Solution)|The search space|\n\s*\n", message)[0]
    return f"{' '.join(cause.split()).rstrip('.')}. {remedy}".strip()
