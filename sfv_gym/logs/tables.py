"""The one place that opens a user's table: CSV in any dialect, Parquet or a data frame.

    with open_engine() as engine:
        visits = engine.open(source, "visitor log", needs=[store, member])
        store_sql = visits.column(store).value
        rows = engine.rows(f"SELECT {store_sql}, count(*) FROM {visits.view} GROUP BY ALL")

Every cell is text, whatever the source, and no table is held in memory: each query streams it.
A query holds only names made here (`t0`, `c3`), never a file's or a column's own.
"""

from __future__ import annotations

import codecs
import glob
import gzip
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import duckdb

from sfv_gym.validation import one_of

Source = Any  # a path, a sequence of paths, or a pandas data frame

MEMORY_LIMIT = "1500MB"  # past this the engine spills to its scratch folder
MAX_THREADS = 4  # each needs a share of that memory which cannot spill
MAX_TITLE_LINES = 20
_NOT_UTF8 = "it is not UTF-8 text. Name its encoding, as in --encoding cp1252 or utf-16"
_MISSING = "'', 'NA', 'N/A', 'n/a', '#N/A', 'NaN', 'nan', 'NULL', 'null', '<NA>', '\\N'"
# Left to the sniffer, an apostrophe could become a quote and `#` a comment, and swallow rows.
_CSV = """header = false, quote = '"', escape = '"', comment = '', hive_partitioning = false"""
# Only for finding the header. The rows are read strictly.
_LENIENT = "ignore_errors = true, strict_mode = false"


@dataclass(frozen=True)
class Column:
    """A column's own `name`, and SQL for its cells. `raw` is the cell as written."""

    name: str
    raw: str

    @property
    def text(self) -> str:
        """Without surrounding spaces; NULL if empty."""
        return f"nullif(trim({self.raw}), '')"

    @property
    def value(self) -> str:
        """As `text`, and also NULL for `NA`, `NaN`, `NULL` and their like."""
        # The engine would turn a long IN list into a join, which shuffles the rows.
        return f"if(list_contains([{_MISSING}], trim({self.raw})), NULL, trim({self.raw}))"


@dataclass(frozen=True)
class Table:
    """`view` is the table's name in a query and `label` its name in a message.

    `delimiters` holds those of its text files, which say how a comma in a cell may be meant.
    """

    view: str
    label: str
    columns: tuple[Column, ...]
    delimiters: str = ""

    def column(self, name: str) -> Column:
        """The column of that name, in any letter case and spacing."""
        return self.columns[_position(name, [column.name for column in self.columns], self.label)]

    def has(self, name: str) -> bool:
        return fold(name) in {fold(column.name) for column in self.columns}


def fold(name: str) -> str:
    """The form in which column names are compared: `User ID ` is `user_id`."""
    return "_".join(str(name).casefold().split())


@contextmanager
def open_engine() -> Iterator[Engine]:
    """An engine that never uses the network, and whose scratch files are removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="sfv-gym-") as scratch:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "memory_limit": MEMORY_LIMIT,
            "temp_directory": scratch,
        }
        with duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false")
            connection.execute(f"SET threads = least(current_setting('threads'), {MAX_THREADS})")
            yield Engine(connection, Path(scratch))


class Engine:
    """Opens tables and runs queries. Whatever is wrong with a file becomes a `ValueError`."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, scratch: Path) -> None:
        self._connection, self._scratch = connection, scratch
        self._names = (f"t{number}" for number in count())
        self._text_files: dict[str, Path] = {}  # by the name that the engine was given

    def open(
        self,
        source: Source,
        role: str,
        *,
        needs: Sequence[str],
        encoding: str = "utf-8",
        keep_blank_rows: bool = False,
    ) -> Table:
        """Open `source`, which messages call the `role`. It must have rows.

        The header of a text file is its first line that names the columns in `needs`. Several
        files are one table, matched by column name. Rows of empty cells are passed over.
        """
        if hasattr(source, "columns"):
            label = f"the {role} data frame"
            parts = [self._frame(source, label, needs)]
        else:
            paths = _paths(source, role)
            label = f"the {role} {paths[0]}" + (" and the files after it" if paths[1:] else "")
            parts = [self._file(path, f"the {role} {path}", needs, encoding) for path in paths]
        table = self._union(parts, label, keep_blank_rows)
        if not self.rows(f"SELECT 1 FROM {table.view} LIMIT 1"):
            raise ValueError(f"There are no rows in {label}: it is empty below its header")
        return table

    def rows(self, query: str, *parameters: Any) -> list[tuple[Any, ...]]:
        """Run `query`, with `parameters` for its question marks."""
        with self._reading():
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

    def register(self, columns: Any) -> str:
        """The name in queries of a data frame, or of a dict of NumPy arrays."""
        name = next(self._names)
        self._connection.register(name, columns)
        return name

    def _frame(self, frame: Any, label: str, needs: Sequence[str]) -> Table:
        if not hasattr(frame, "set_axis"):
            raise ValueError(f"Cannot read {label}: convert the {type(frame).__name__} to pandas")
        if any(name is not None and name not in frame.columns for name in frame.index.names):
            frame = frame.reset_index()
        names = [str(name) for name in frame.columns]
        _require(needs, names, label)
        plain = frame.set_axis([f"c{i}" for i in range(len(names))], axis=1)
        return self._typed(self.register(plain), label, names)

    def _file(self, path: Path, label: str, needs: Sequence[str], encoding: str) -> Table:
        if path.suffix.lower() in (".parquet", ".pq"):
            scan = f"read_parquet({self._constant(_pattern(path))}, hive_partitioning = false)"
            names = [row[0] for row in self._fetch(f"DESCRIBE FROM {scan}", label)]
            _require(needs, names, label)
            return self._typed(scan, label, names)
        readable = _as_utf8(path, label, encoding, self._scratch / f"{next(self._names)}.csv")
        self._text_files[str(readable)] = path
        lines, delimiter, names = self._from_header(
            self._constant(_pattern(readable)), label, needs
        )
        # This also drops a header that is repeated where files were joined end to end.
        header = " AND ".join(
            f"c{i} IS NOT DISTINCT FROM {self._constant(name)}"
            for i, name in enumerate(names)
            if name
        )
        scan = f"(FROM read_csv({lines}, store_rejects = true) WHERE NOT ({header}))"
        columns = tuple(Column(name, f"c{i}") for i, name in enumerate(names))
        return Table(scan, label, columns, delimiter)

    def _from_header(
        self, file: str, label: str, needs: Sequence[str]
    ) -> tuple[str, str, list[str]]:
        """The arguments of `read_csv` that read from the header on; the delimiter; the names."""
        wanted = set(map(fold, needs))
        tried = []
        for skip in range(MAX_TITLE_LINES + 1):
            start = f"{file}, {_CSV}, skip = {skip}"
            [(delimiter, width)] = self._fetch(
                f"SELECT Delimiter, len(Columns) FROM sniff_csv({start}, {_LENIENT}, "
                "all_varchar = true, force_match = false, sample_size = 2048)",
                label,
            )
            cells = {f"c{i}": "VARCHAR" for i in range(width)}
            layout = f"delim = {self._constant(delimiter)}, columns = {cells}"
            lines = f"{start}, auto_detect = false, {layout}"
            top = self._fetch(f"FROM read_csv({lines}, {_LENIENT}) LIMIT 1", label)
            names = [cell or "" for row in top for cell in row]
            if any(names) and wanted <= set(map(fold, names)):
                _require(needs, names, label)
                return lines, delimiter, names
            tried.append(names)
        nearest = max(tried, key=lambda row: (len(wanted & set(map(fold, row))), len(set(row))))
        if any(nearest) and "\0" not in "".join(nearest):
            _require(needs, nearest, label)
        raise ValueError(f"Cannot read {label}: it is empty, or {_NOT_UTF8}")

    def _fetch(self, query: str, label: str) -> list[tuple[Any, ...]]:
        with self._reading(label):
            return self._connection.execute(query).fetchall()

    def _typed(self, scan: str, label: str, names: list[str]) -> Table:
        """Typed cells as text. Beside a gap, pandas turns the id 7 into 7.0: this undoes it."""
        aliased = f"{scan} AS typed({', '.join(f'c{i}' for i in range(len(names)))})"
        cells = [
            f"regexp_replace({cell}::VARCHAR, '\\.0$', '')"
            if kind in ("FLOAT", "DOUBLE")
            else f"{cell}::VARCHAR"
            for cell, kind, *_ in self.rows(f"DESCRIBE FROM {aliased}")
        ]
        return Table(aliased, label, tuple(map(Column, names, cells)))

    def _union(self, parts: list[Table], label: str, keep_blank_rows: bool) -> Table:
        """One view of `parts`. A column that a part lacks is empty there."""
        positions: dict[tuple[str, int], Column] = {}
        selects = []
        for part in parts:
            folded = [fold(column.name) for column in part.columns]
            cells = []
            for i, column in enumerate(part.columns):
                key = (folded[i], folded[:i].count(folded[i]))
                shared = positions.setdefault(
                    key, Column(column.name.strip(), f"x{len(positions)}")
                )
                cells.append(f"{column.raw} AS {shared.raw}")
            selects.append(f"SELECT {', '.join(cells)} FROM {part.view}")
        delimiters = "".join(part.delimiters for part in parts)
        table = Table(next(self._names), label, tuple(positions.values()), delimiters)
        # CASE stops at the first filled cell, so an ordinary row costs one test.
        filled = " ".join(f"WHEN trim({column.raw}) <> '' THEN true" for column in table.columns)
        union = " UNION ALL BY NAME ".join(selects)
        kept = "true" if keep_blank_rows else f"CASE {filled} END"
        self.rows(f"CREATE VIEW {table.view} AS FROM ({union}) WHERE {kept}")
        return table

    def _constant(self, value: str) -> str:
        """SQL for `value`. A view cannot take parameters, but it can read variables."""
        name = next(self._names)
        self._connection.execute(f"SET VARIABLE {name} = ?", [value])
        return f"getvariable('{name}')"

    @contextmanager
    def _reading(self, label: str = "the tables") -> Iterator[None]:
        try:
            yield
            self._refuse_rejected_lines()
        except duckdb.Error as error:
            raise ValueError(f"Cannot read {label}: {_cause(str(error))}") from None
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
            raise ValueError(
                f"Cannot read line {line} of {self._text_files.get(file, file)}, "
                f"{text.strip()[:80]!r}: {_cause(message, 'Correct or remove that line.')}"
            )


def _paths(source: Source, role: str) -> list[Path]:
    names = source if isinstance(source, list | tuple) else [source]
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        raise ValueError(
            f"The {role} must be a path, a list of paths or a data frame, got {source!r:.80}"
        )
    paths = [Path(name) for name in names]
    for path in paths:
        if not path.is_file():
            problem = "is not a file: name the files in it" if path.is_dir() else "does not exist"
            raise ValueError(f"The {role} {path} {problem}")
        if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".zip", ".bz2", ".xz"):
            raise ValueError(f"Cannot read the {role} {path}: save it as .csv, .csv.gz or .parquet")
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError(f"The {role} names the same file twice: give each file once")
    return paths


def _as_utf8(path: Path, label: str, encoding: str, copy: Path) -> Path:
    """The engine knows few encodings without downloading more, and Python knows them all."""
    try:
        if codecs.lookup(encoding).name == "utf-8":
            return path.absolute()
        opener: Any = gzip.open if path.suffix == ".gz" else open
        with opener(path, "rt", encoding=encoding) as text, copy.open("w", encoding="utf-8") as out:
            shutil.copyfileobj(text, out)
    except (LookupError, UnicodeError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"Cannot read {label} with encoding {encoding!r}: {error}") from None
    return copy


def _pattern(path: Path) -> str:
    """The engine takes every name for a glob pattern, and some relative ones for addresses."""
    return glob.escape(str(path.absolute()))


def _position(name: str, names: Sequence[str], label: str) -> int:
    matches = [i for i, known in enumerate(names) if fold(known) == fold(name)]
    if len(matches) > 1:
        raise ValueError(f"Several columns of {label} are named {name!r}: rename all but one")
    if not matches:
        try:
            one_of("column", str(name), [" ".join(known.split())[:60] for known in names])
        except ValueError as error:
            raise ValueError(f"A column is missing from {label}. {error}") from None
    return matches[0]


def _require(needs: Sequence[str], names: Sequence[str], label: str) -> None:
    for name in needs:
        _position(name, names, label)


def _cause(message: str, remedy: str = "") -> str:
    """An engine's message on one line, without its advice on options that users do not have."""
    if "unicode" in message.lower():
        return _NOT_UTF8
    if "invalid state" in message or "parsing dialect" in message:
        return "a quote is left open, or the line ends are mixed. Save it again as standard CSV"
    cause = re.split(r"Possible (?:fix|Solution)|The search space|\n\s*\n", message)[0]
    return f"{' '.join(cause.split()).rstrip('.')}. {remedy}".strip()
