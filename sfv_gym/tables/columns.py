"""An opened table and its columns, as pieces of SQL, and how columns are found by name."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from sfv_gym.core.validation import one_of
from sfv_gym.tables.cells import MISSING_WORDS, id_sql

_MISSING = ", ".join(f"'{word}'" for word in sorted(MISSING_WORDS))
# What pandas, R and Spark call the row numbers that they save.
_INDEX_NAME = re.compile(r"|unnamed:_\d+(\.\d+)*|__index_level_\d+__|index|level_0|\.\.\.1|_c0")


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

    @property
    def id(self) -> str:
        """As `value`, in the form of `canonical_ids`."""
        return id_sql(self.value)


@dataclass(frozen=True)
class Table:
    """`view` is the table's name in a query and `label` its name in a message.

    `delimiters` holds those of its files, which say how a mark in a number may be meant. A source
    with typed numbers counts as separated by commas, since both have decimal points.
    """

    view: str
    label: str
    columns: tuple[Column, ...]
    delimiters: str = ""

    def column(self, name: str) -> Column:
        """The column of that name, in any letter case and spacing."""
        return self.columns[positions([name], [c.name for c in self.columns], self.label)[0]]


@lru_cache(maxsize=4096, typed=True)
def fold(name: str) -> str:
    """The form in which names and levels are compared: `User ID ` is `user_id`."""
    return "_".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def is_index(name: str) -> bool:
    """Whether a column holds the row numbers of the program that saved the table."""
    return bool(_INDEX_NAME.fullmatch(fold(name)))


def positions(needs: Iterable[str], names: Sequence[str], label: str) -> list[int]:
    """Where each of `needs` stands among `names`, which must hold it exactly once."""
    places: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        places.setdefault(fold(name), []).append(place)
    found = []
    for name in needs:
        matches = places.get(fold(name), [])
        if len(matches) > 1:
            raise ValueError(f"Several columns of {label} are named {name!r}: rename all but one")
        if not matches:
            try:
                one_of("column", str(name), [" ".join(str(n).split())[:60] for n in names])
            except ValueError as error:
                raise ValueError(f"A column is missing from {label}. {error}") from None
        found.append(matches[0])
    return found
