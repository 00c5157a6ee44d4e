"""`Schema`: how a table's raw columns become features. It is plain data, and can be edited."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from sfv_gym.core.validation import one_of, real_number
from sfv_gym.stats.arrays import MAX_FEATURES, Floats, Ints
from sfv_gym.tables.cells import canonical_ids, distinct_texts, refuse_formula_errors, tidy
from sfv_gym.tables.columns import fold
from sfv_gym.tables.editable import Editable
from sfv_gym.tables.numbers import DECIMALS, as_numbers, parse_numbers
from sfv_gym.tables.reading import read_table
from sfv_gym.tables.sources import Encoding, Source
from sfv_gym.tables.vectors import as_vectors

MISSING = ""  # the level of an empty cell, which no filled one has
RARE_SHARE = 0.005  # a level that fewer rows have is left out
MAX_NEW_LEVELS = 32  # added by one extension
FEW_CELLS = 20  # fewer may all have unknown levels by chance
# `digits` is a category in which 18_24 is the code 1824, as it is in worlds of format 1.
FEATURE_KINDS = ("number", "log", "category", "tags", "vector", "id", "digits")
_SEPARATOR = re.compile(r"[,;|]")


@dataclass(frozen=True)
class Feature:
    """How one raw column is encoded.

    Attributes:
        column: The column's name.
        kind: `number`, `log`, `category`, `tags`, `vector` or `id`.
        levels: Each adds an indicator, so that any other level is all zeros. The empty string
            stands for a missing cell, and is the only level that a number can have. A vector's
            levels name its entries.
        fill: The value of a missing number.
        knee: A `log` first turns x into ±ln(1 + |x| / `knee`).
        shift: A number x becomes (x − `shift`) / `scale`.
        scale: See `shift`.
        missing_words: Words such as `unknown` that stand for a missing number. Any other text is
            refused. None takes all text as missing.
        shares: How common each level was among the filled cells, when the levels were chosen. A
            table in which they are together over 50 points rarer, in any letter case, is refused.

    Raises:
        ValueError: If the kind is unknown, a number is invalid, or a quantity has levels.
    """

    column: str
    kind: str
    levels: Sequence[str] = ()
    fill: float = 0.0
    knee: float = 1.0
    shift: float = 0.0
    scale: float = 1.0
    missing_words: Sequence[str] | None = ()
    shares: Mapping[str, float] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        one_of(f"kind of {self.column!r}:", self.kind, FEATURE_KINDS)
        vars(self)["levels"] = tuple(map(str, self.levels))
        if self.missing_words is not None:
            vars(self)["missing_words"] = tuple(map(str, self.missing_words))
        for name in ("fill", "knee", "shift", "scale"):
            real_number(f"{name} of {self.column!r}", getattr(self, name), -math.inf)
        if self.knee <= 0 or self.scale <= 0:
            raise ValueError(f"knee and scale of {self.column!r} must be positive")
        if self.numeric and self.levels not in ((), (MISSING,)):
            raise ValueError(f"{self.column!r} is a {self.kind}, so it can have no levels")

    @property
    def numeric(self) -> bool:
        """Whether the column is a quantity."""
        return self.kind in ("number", "log")

    @property
    def names(self) -> list[str]:
        """Those of the features that the column gives."""
        if self.kind == "vector":
            return [f"{self.column}[{level}]" for level in self.levels]
        own = [f"log({self.column})" if self.kind == "log" else self.column] * self.numeric
        return own + [f"{self.column}={level or '(missing)'}" for level in self.levels]

    def encode(self, column: pd.Series, decimal: str | None) -> Floats:
        """The features of each cell, shape (cells, names)."""
        if self.numeric:
            numbers = as_numbers(column, self.column, decimal, missing=self.missing_words)
            missing = np.isnan(numbers)
            values = (self.tamed(np.where(missing, self.fill, numbers)) - self.shift) / self.scale
            return np.column_stack([values, *[missing] * len(self.levels)])
        if self.kind == "vector":
            return as_vectors(column, self.column, len(self.levels))
        which, distinct = self._levels_in(column, decimal)
        indicators = np.zeros((len(distinct), len(self.levels)), np.float32)
        for row, levels in enumerate(distinct):
            refuse_formula_errors(levels, self.column)
            indicators[row, [place for place in map(self.place, levels) if place >= 0]] = 1
        return indicators.take(which, axis=0)

    def refuse_unknown_levels(self, counts: Counter[str], cells: int) -> None:
        """Raise a `ValueError` if these `count_levels` of so many cells show a new coding."""
        if cells - counts[MISSING] < FEW_CELLS:
            return
        named = {level: n for level, n in counts.items() if level != MISSING}
        known = sum(n for level, n in named.items() if self.place(level) >= 0) / sum(named.values())
        if known < sum(self.shares.get(level, 0) for level in self.levels) - 0.5:
            raise ValueError(
                f"Column {self.column!r} has unknown levels in {1 - known:.0%} of its cells. "
                f"Write them as before, such as {self.levels[-1]!r}, or empty those cells"
            )

    def tamed(self, values: Floats) -> Floats:
        """`values` after the logarithm, if there is one."""
        if self.kind != "log":
            return values
        logs: Floats = np.sign(values) * np.log1p(np.abs(values) / self.knee)
        return logs

    def count_levels(self, column: pd.Series, decimal: str | None) -> Counter[str]:
        """How many cells have each level, under its commonest spelling."""
        which, distinct = self._levels_in(column, decimal)
        written: Counter[str] = Counter()
        for levels, count in zip(distinct, np.bincount(which % len(distinct)), strict=False):
            written.update(dict.fromkeys(levels, int(count)))
        counts, spellings = Counter[str](), dict[str, str]()
        for level in sorted(written, key=lambda level: (-written[level], level)):
            counts[spellings.setdefault(self._folded(level), level)] += written[level]
        return +counts

    def place(self, level: str) -> int:
        """That of `level` among the levels, or else of one that differs only in case, or -1."""
        return self._places.get(level, self._places.get(self._folded(level), -1))

    @cached_property
    def _places(self) -> dict[str, int]:
        exact = {tidy(level) or level: place for place, level in enumerate(self.levels)}
        return {self._folded(level): place for level, place in exact.items()} | exact

    def _folded(self, level: str) -> str:
        return level if self.kind == "id" else fold(level).removesuffix(".") or level

    def _levels_in(self, column: pd.Series, decimal: str | None) -> tuple[Ints, list[set[str]]]:
        """The levels of each distinct cell, the empty one last, and which each row has."""
        which, texts = distinct_texts(column)
        if self.kind == "id":
            return which, [*({name or MISSING} for name in canonical_ids(texts)), {MISSING}]
        texts = [*map(tidy, texts), MISSING]
        if self.kind == "tags":
            tags = [set(map(_tag, _SEPARATOR.split(text.strip("[]{}")))) for text in texts]
            return which, [own - {MISSING} or {MISSING} for own in tags]
        bare = [text.replace("_", "") for text in texts] if self.kind == "digits" else texts
        # The codes 9, 9.0 and 9,0 are one level. A long code would lose digits as a number.
        numbers = [*parse_numbers(bare[:-1], decimal).tolist(), math.nan]
        return which, [
            {str(number).removesuffix(".0") if abs(number) < 1e15 else text}
            for number, text in zip(numbers, texts, strict=True)
        ]


@dataclass(frozen=True)
class Schema(Editable):
    """How a table's rows become feature vectors. `infer_schema` makes one.

    Attributes:
        features: The encoded columns, side by side.
        constant: Whether a 1 comes before them.
        decimal: The decimal mark, for numbers such as 1,234 that could be read both ways.
        notes: What became of each raw column, in words.

    Raises:
        ValueError: If there is no feature, or a category lists no level.

    Examples:
        >>> import pandas as pd
        >>> from sfv_gym.tables import Feature, Schema
        >>> town = Feature("town", "category", ["Bonn", "Köln"])
        >>> schema = Schema([Feature("age", "number"), town])
        >>> schema.encode(pd.DataFrame({"town": ["Köln"], "age": [31]})).tolist()
        [[31.0, 0.0, 1.0]]
    """

    features: Sequence[Feature]
    constant: bool = False
    decimal: str | None = None
    notes: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        vars(self)["features"] = tuple(self.features)
        if self.decimal is not None:
            one_of("decimal", self.decimal, DECIMALS)
        for feature in self.features:
            if not feature.names:
                raise ValueError(f"List the levels of {feature.column!r} in the schema")
        if not self.names:
            raise ValueError("A schema needs a feature, or the constant")

    @cached_property
    def names(self) -> list[str]:
        """Those of the features."""
        return ["constant"] * self.constant + [n for f in self.features for n in f.names]

    @cached_property
    def columns(self) -> list[str]:
        """The raw columns that a table must have."""
        return list(dict.fromkeys(feature.column for feature in self.features))

    def encode(self, table: Source, role: str = "table", *, encoding: Encoding = None) -> Floats:
        """The features of each row. Columns are found by name, and an unknown level is zeros.

        Args:
            table: A data frame, or the path of a file.
            role: What messages call the table.
            encoding: That of a text file that is not UTF-8.

        Returns:
            Single-precision floats, shape (rows, names).

        Raises:
            ValueError: If a column is missing, a column of numbers holds unknown text, or most of
                a column's levels are unknown.
        """
        frame = read_table(table, role, needs=self.columns, encoding=encoding)
        encoded = np.ones((len(frame), len(self.names)), np.float32)
        start = int(self.constant)
        for feature in self.features:
            column = frame[feature.column]
            if feature.shares and len(frame) >= FEW_CELLS:
                counts = feature.count_levels(column, self.decimal)
                feature.refuse_unknown_levels(counts, len(frame))
            part = feature.encode(column, self.decimal)
            encoded[:, start : start + part.shape[1]] = part
            start += part.shape[1]
        return encoded

    def extended(self, table: Source, role: str = "table") -> Schema:
        """This schema, followed by features for the tags and levels that `table` brings.

        Args:
            table: A data frame, or the path of a file.
            role: What messages call the table.

        Returns:
            A schema in which the old features keep their places. It adds the 32 commonest new
            levels at most, each of which 0.5% of the rows have, and at least two.

        Raises:
            ValueError: If a column is missing.
        """
        frame = read_table(table, role, needs=self.columns)
        listed = {f.column: f for f in self.features if not f.numeric and f.kind != "vector"}
        ranked = sorted(
            (-count, name, level)
            for name, feature in listed.items()
            for level, count in feature.count_levels(frame[name], self.decimal).items()
            if count >= max(2, RARE_SHARE * len(frame))
            and all(f.place(level) < 0 for f in self.features if f.column == name)
        )[: max(min(MAX_NEW_LEVELS, MAX_FEATURES - len(self.names)), 0)]
        added = [
            replace(feature, levels=levels)
            for name, feature in listed.items()
            if (levels := sorted(level for _, owner, level in ranked if owner == name))
        ]
        # A catalogue's levels come and go, so none of its tables is refused for having new ones.
        return replace(self, features=[replace(f, shares={}) for f in (*self.features, *added)])

    @staticmethod
    def _nested(saved: Any) -> dict[str, object]:
        # An older schema says only in a note that a column had words, or kept all of its levels.
        features = []
        for one in saved["features"]:
            note = str(saved.get("notes", {}).get(one["column"]))
            words = None if "count as missing" in note else ()
            own = one.get("levels", ())
            shares = {level: 1 / len(own) for level in own if note.endswith(f": {len(own)} levels")}
            features.append(Feature(**{"missing_words": words, "shares": shares, **one}))
        return {"features": features}

    def __str__(self) -> str:
        notes = self.notes or {feature.column: feature.kind for feature in self.features}
        width = max(map(len, notes), default=0)
        return "\n".join(f"{name:{width}}  {note}" for name, note in notes.items()) or "no columns"


@lru_cache(maxsize=4096)
def _tag(text: str) -> str:
    return re.sub(r"^(\d+)\.0$", r"\1", text.strip(" '\""))
