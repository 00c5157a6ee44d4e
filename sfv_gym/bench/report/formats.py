"""A table of results, and its form as CSV."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sfv_gym.bench.running.store import csv_bytes


class Cell(NamedTuple):
    """`text` and the fainter `note` are shown. A CSV file has `numbers`, where there are any:
    the value, and perhaps the ends of its interval.
    """

    text: str = ""
    note: str = ""
    numbers: tuple[float, ...] = ()
    bold: bool = False

    def __str__(self) -> str:
        return f"{self.text} {self.note}".strip()


@dataclass(frozen=True)
class ResultTable:
    """`name` is its files' name. Each row starts with its own name. `prose` cells are sentences."""

    name: str
    title: str
    caption: str
    head: list[str]
    rows: list[list[Cell]]
    prose: bool = False

    def blocks(self, width: int) -> Iterator[tuple[list[str], list[list[Cell]]]]:
        """The head and rows in even parts of at most `width` columns, each with the rows' names."""
        count = len(self.head) - 1
        size = math.ceil(count / math.ceil(count / width))
        for start in range(1, count + 1, size):
            part = slice(start, start + size)
            yield [self.head[0], *self.head[part]], [[row[0], *row[part]] for row in self.rows]

    def csv(self) -> bytes:
        """The numbers in full, with a column for each end of an interval."""
        lines: list[list[object]] = [[] for _ in range(len(self.rows) + 1)]
        for title, *cells in zip(self.head, *self.rows, strict=True):
            width = max(1, *(len(cell.numbers) for cell in cells))
            name = title.rstrip("\xa0↑↓")
            lines[0] += [name, f"{name}, low", f"{name}, high"][:width]
            for line, cell in zip(lines[1:], cells, strict=True):
                values = ["" if math.isnan(x) else x for x in cell.numbers] or [str(cell)]
                line += [*values, "", ""][:width]
        return csv_bytes(lines)
