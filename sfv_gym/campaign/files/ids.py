"""The ids of users and cards: how they are kept, and how they are looked up."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sfv_gym.stats.arrays import Ints
from sfv_gym.tables import as_text, canonical_ids

Ids = NDArray[Any]  # as they came: whole numbers, or objects that are text

_GROUPED_DIGITS = re.compile(r"\d{1,3}([,.' ]\d{3})+")


class KnownIds:
    """Distinct ids, in their `canonical` form."""

    def __init__(self, canonical: Ids) -> None:
        self.canonical = pd.Index(canonical, dtype=object)

    def __len__(self) -> int:
        return len(self.canonical)

    def meant_by(self, keys: Ids) -> Ints:
        """The place of each canonical id, or -1. One that is not known as it is written stands for
        the only known id that a spreadsheet could have turned into it, or the other way round."""
        places = np.fromiter(map(self._places.get, keys, repeat(-1)), np.intp, len(keys))
        others = keys[places < 0]
        found = {key: self._unformatted.get(_unformatted(key), -1) for key in set(others) if key}
        places[places < 0] = [found.get(key, -1) for key in others]
        return places

    @cached_property
    def _places(self) -> dict[str, int]:
        return {key: place for place, key in enumerate(self.canonical.to_numpy())}

    @cached_property
    def _unformatted(self) -> dict[str, int]:
        places: dict[str, int] = {}
        for place, key in enumerate(map(_unformatted, self._places)):
            places[key] = -1 if key in places else place
        return places


class CardIds(KnownIds):
    """The id of every card that there has been. A card's number in the ledger is its place here."""

    def __init__(self, written: Sequence[str | int]) -> None:
        self._written = np.array([*written, None], object)
        super().__init__(canonical_ids(self._written[:-1]))

    def numbers(self, ids: Any) -> Ints:
        """The number of each id, or `NO_CARD`."""
        return np.asarray(self.canonical.get_indexer(canonical_ids(ids)))

    def recognised(self, ids: Ids) -> Ints:
        """The same for distinct ids, where one that alone could be a reformatted number is that
        card. A spreadsheet changes no letters, so an id in another case is another card."""
        exact, keys = self.numbers(ids), canonical_ids(ids)
        meant = self.meant_by(keys)
        alone = ~pd.Index(meant).duplicated(keep=False)
        return np.where(alone & [not any(map(str.isalpha, key)) for key in keys], meant, exact)

    def listed(self, cells: Ids) -> Ints:
        """A row for each cell of text, with the numbers of the one or several cards that it names.
        A repeat, a name that is no card's, and the end of a short row, are `NO_CARD`."""
        which, texts = pd.factorize(cells)
        lists = [self._names(text.strip()) for text in texts]
        lengths = np.array([*map(len, lists), 0])
        numbers = np.full((len(lengths), max(lengths.max(), 1)), -1)
        keys = canonical_ids([name for names in lists for name in names])
        named = np.arange(numbers.shape[1]) < lengths[:, None]
        numbers[named] = self.meant_by(keys)
        for place in range(1, numbers.shape[1]):
            numbers[(numbers[:, :place] == numbers[:, place, None]).any(axis=1), place] = -1
        return np.asarray(numbers[which])

    def written(self, numbers: Ints) -> Ids:
        """The ids as they came, with None for `NO_CARD`."""
        return id_array(self._written[numbers])

    def _names(self, cell: str) -> list[str]:
        """The ids of a list such as `a,b`, `a|b`, `a b` or `["a", "b"]`."""
        bare = cell[1:-1] if cell[:1] + cell[-1:] in ("[]", "()") else cell
        if alone := [one for one in (cell, bare.strip(" \"'")) if one in self._places]:
            return alone[:1]
        names = re.split("[,;|]", bare) if re.search("[,;|]", bare) else bare.split()
        return [name.strip(" \"'") for name in names]


def as_written(column: pd.Series) -> Ids:
    """Ids in a type that SQLite keeps exactly."""
    whole = column.dtype.kind == "i" or (column.dtype.kind == "u" and column.max() < 2**63)
    return np.asarray(column, np.int64) if whole else as_text(column)


def id_array(ids: Sequence[str | int | None] | Ids) -> Ids:
    """Stored ids as a column: of whole numbers if all of them are."""
    column = np.asarray(ids, object)
    whole = pd.api.types.infer_dtype(column, skipna=False) == "integer"
    return column.astype(np.int64) if whole else column


def _unformatted(key: str) -> str:
    """Without case and special forms of letters, and a number without its zeros and grouping."""
    key = unicodedata.normalize("NFKC", key).casefold()
    if _GROUPED_DIGITS.fullmatch(key):
        key = re.sub(r"\D", "", key)
    return key.lstrip("0") if key.isdigit() else key
