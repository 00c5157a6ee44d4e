"""From a file as people save it to plain UTF-8 lines, with a known header and sound quotes."""

from __future__ import annotations

import bz2
import csv
import gzip
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sfv_gym.tables.cells import tidy
from sfv_gym.tables.columns import fold, positions
from sfv_gym.tables.numbers import parse_numbers

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}
DELIMITERS = "\t,;|"
MAX_TITLE_LINES = 20
_DAMAGED = (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zstd.ZstdError, OSError)
_HEAD_LINES = 100  # these show which columns hold numbers
_NO_UNITS = frozenset(["", "?", "unknown", "missing", "none"])
_CHUNK = 1 << 20
_EXACT_BELOW = 1e15  # a spreadsheet keeps 15 digits of a number


@dataclass(frozen=True)
class Header:
    """The columns' `names`, on the line that follows `skip` others."""

    skip: int
    delimiter: str
    names: list[str]


def plain_text(path: Path, label: str, encodings: Sequence[str], copy: Path) -> Path:
    """`path`, or a `copy` of it, as uncompressed UTF-8 whose lines all end in a line feed."""
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _first_sheet(path, label, copy)
    opener = OPENERS.get(path.suffix.lower(), open)
    with suppress(UnicodeError):
        if opener is open and encodings[0] == "utf-8" and not _has(path, "\r\0\ufeff"):
            return path.absolute()
    for encoding in encodings:
        try:
            with (
                opener(path, "rt", encoding=encoding) as text,
                copy.open("w", encoding="utf-8", newline="") as out,
            ):
                # Files that were joined end to end each bring a byte-order mark.
                out.writelines(
                    x.replace("\ufeff", "") for x in iter(partial(text.read, _CHUNK), "")
                )
            if not _has(copy, "\0"):  # UTF-16 can pass for UTF-8, but for its zero bytes
                return copy
        except UnicodeError:
            continue
        except _DAMAGED as error:
            raise ValueError(f"Cannot read {label}: {error}") from None
    raise ValueError(
        f"Cannot read {label}: it has zero bytes, or is not {encodings[-1].upper()} text. Name its "
        f"encoding, as in --encoding cp1252, or --encoding {path.name}=utf-16 for this file alone"
    )


def find_header(text: Path, label: str, needs: Sequence[str]) -> Header:
    """The first line that names every column in `needs`, split by the delimiter that suits it."""
    with text.open(encoding="utf-8") as file:
        lines = [file.readline(csv.field_size_limit() // 2) for _ in range(MAX_TITLE_LINES + 1)]
    wanted = set(map(fold, needs))
    tried = [
        Header(skip, delimiter, next(csv.reader(lines[skip:], delimiter=delimiter)))
        for skip, line in enumerate(lines)
        for delimiter in DELIMITERS
        if line.strip(DELIMITERS + " \n")
    ]
    if not tried:
        raise ValueError(f"Cannot read {label}: it is empty")

    def found(header: Header) -> int:
        return len(wanted & set(map(fold, header.names)))

    def rank(header: Header) -> tuple[int, bool, int, int]:
        """A header is as wide as most lines, and has few gaps, unlike a title."""
        names = header.names
        widths = [len(h.names) for h in tried if h.delimiter == header.delimiter]
        filled = bool(names[-1]) or 2 * sum(map(bool, names)) > len(names)
        fits = filled and len(names) > 1 and 2 * widths.count(len(names)) > len(widths)
        return found(header), fits, -header.skip, len(names)

    complete = [header for header in tried if found(header) == len(wanted)]
    first = [header for header in complete if header.skip == complete[0].skip]
    best = max(first if wanted and first else tried, key=rank)
    try:
        positions(needs, best.names, label)
    except ValueError as error:
        if found(best):
            raise
        raise ValueError(
            f"{error}. If line {best.skip + 1}, {lines[best.skip].strip()[:80]!r}, is data, the "
            "file has no header: add a first line that names its columns"
        ) from None
    return best


def refuse_units(text: Path, label: str, header: Header, needs: Sequence[str]) -> None:
    """Refuse a first row with a word above a column of numbers, unless it looks like data.

    Data have a number, a value that recurs below, or a digit in their id, which is the first of
    `needs`. A row without an id is left to the caller, which drops or refuses it.
    """
    rows: list[list[str]] = []
    with text.open(encoding="utf-8") as file, suppress(csv.Error):  # a cell past the parser's limit
        for row in csv.reader(islice(file, header.skip, _HEAD_LINES), delimiter=header.delimiter):
            if len(row) == len(header.names) and any(row):
                rows.append([*map(tidy, row)])
    ids = positions(needs[:1], header.names, label)
    if len(rows) < 2 or not all(re.fullmatch(r"\D+", rows[1][place]) for place in ids):
        return
    found = []
    for name, first, *others in zip(*rows, strict=True):
        is_number = ~np.isnan(parse_numbers([first, *filter(None, others)], None))
        if is_number[0] or (first and first in others):
            return
        if fold(first) not in _NO_UNITS and is_number.mean() > 0.5:
            found.append(f"{first[:30]!r} above the numbers of {name!r}")
    if found:
        raise ValueError(
            f"The first row of {label} looks like a row of units: it has {found[-1]}. Remove it "
            "or, if it is data, move it down"
        )


def last_line(text: Path, blank: str = "") -> str:
    """The last line that has more than spaces and `blank` characters, without those at its end."""
    with text.open("rb") as file:
        file.seek(max(text.stat().st_size - (1 << 16), 0))
        return file.read().decode(errors="replace").rstrip(blank + " \t\n").rpartition("\n")[2]


def refuse_stray_quotes(text: Path, label: str, header: Header) -> None:
    """Refuse a quote that would take the rows after it into one cell."""
    with text.open("rb") as file:
        if not (_has(text, '"') and any(line.count(b'"') % 2 for line in file)):
            return
    with text.open(encoding="utf-8") as lines:
        rows = csv.reader(islice(lines, header.skip, None), delimiter=header.delimiter, strict=True)
        done = 0
        try:
            for row in rows:
                if rows.line_num > done + 1 and _holds_rows(row, header):
                    raise csv.Error
                done = rows.line_num
        except csv.Error:
            raise ValueError(
                f'Cannot read line {header.skip + done + 1} of {label}: it has a stray quote ("), '
                "which opens a cell that does not close where it ends. Remove the quote, or save "
                "the file again as standard CSV"
            ) from None


def _holds_rows(row: list[str], header: Header) -> bool:
    """Whether a row of several lines is really one row for each line."""
    lines = [line for line in header.delimiter.join(row).split("\n") if line]
    whole = sum(line.count(header.delimiter) == len(header.names) - 1 for line in lines)
    # Two lines of prose may well have just as many commas as a row has.
    return whole > 0.9 * len(lines) and whole > (2 if header.delimiter == "," else 1)


def _has(path: Path, characters: str) -> bool:
    with path.open(encoding="utf-8", newline="") as file:
        return any(c in part for part in iter(partial(file.read, _CHUNK), "") for c in characters)


def _first_sheet(path: Path, label: str, copy: Path) -> Path:
    """Write its filled columns. An error such as `#REF!` stays text, as it does in CSV."""
    try:
        rows = _cells(path, computed=False)
        formulas = [cell for row in rows for cell in row if cell.data_type == "f"]
        rows = _cells(path, computed=True) if formulas else rows
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise ValueError(f"Cannot read {label} as an Excel workbook: {error}") from None
    for formula in formulas:
        result = rows[formula.row - 1][formula.column - 1]
        if result.value is None and result.data_type != "str":  # which is a result of ""
            raise ValueError(
                f"Cannot read {label}: the formula in {formula.coordinate} has no saved value. "
                "Open the workbook in a spreadsheet, and save it again"
            )
    sheet = pd.DataFrame([map(_cell_text, row) for row in rows]).dropna(axis=1, how="all")
    # A text cell such as 1.200 may hold thousands, as it may beside semicolons.
    words = (str(cell.value) for row in rows for cell in row if cell.data_type == "s")
    delimiter = ";" if any(re.fullmatch(r"\d+(\.\d{3})+", word) for word in words) else ","
    sheet.to_csv(copy, sep=delimiter, header=False, index=False, lineterminator="\n")
    return copy


def _cells(path: Path, computed: bool) -> list[Any]:
    from openpyxl import load_workbook

    with closing(load_workbook(path, read_only=True, data_only=computed)) as book:
        book.worksheets[0].reset_dimensions()  # some programs save wrong ones
        return list(book.worksheets[0].rows)


def _cell_text(cell: Any) -> str | None:
    """A long number gets an exponent, with which it is still a number, but is refused as an id."""
    if isinstance(value := cell.value, int | float):
        return f"{value:.16E}" if abs(value) >= _EXACT_BELOW else str(value).removesuffix(".0")
    return None if value is None else re.sub("\r\n?", "\n", str(value))
