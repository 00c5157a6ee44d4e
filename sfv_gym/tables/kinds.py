"""What a raw column holds, judged by its cells and its name."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sfv_gym.stats.arrays import Floats
from sfv_gym.tables.cells import distinct_texts, tidy
from sfv_gym.tables.columns import fold
from sfv_gym.tables.numbers import COMMA, DOUBTFUL_COMMA, is_numeric, marks_in, parse_numbers
from sfv_gym.tables.vectors import size_of

MAX_CODES = 20  # whole numbers with more values than this are quantities, unless named as codes
HEAVY_TAIL = 2.6  # E|z|³ of a standardised column: 1.6 if Gaussian, 2.4 if exponential
MOSTLY = 0.9  # a column is what this share of its filled cells is
TENTHS = 0.75  # nine in ten numbers with one decimal show it; lists of two are rarer

# Names are matched in lower case: `contentId` ends in id, and so would "paid", "valid" and "bid".
_CODE_NAME = re.compile(
    r"onehot|(type|kind|code|class|category|categories|genre|gender|region|country|city|province"
    r"|zip|tag|topic|group|channel|language|device|(?<!pa)(?<!val)(?<!b)id)s?_?\d*$"
)
_QUANTITY_NAME = re.compile(
    r"num|cnt|count|^n_|age$|level|days|month|year|duration|length|width|height|score|rating"
    r"|follow|fans|price|_ms$|_s$|sec"
)
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|(\d\d?[-/. ](\d\d?|[A-Za-z]+)|[A-Za-z]+ \d\d?,)[-/. ]\d{4})"
    r"([ T].*)?"
)
_NO_LIST = re.compile(r"\(.*,.*\]|\[.*,.*\)|.*[$€£¥]\d+,\d{3}.*")  # an interval, or money
_DIGITS = re.compile(r"\d+(,\d+)*")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
_LIST = re.compile(r"\[.*\]|.*[,;|].*", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Cells:
    """A column's distinct filled `texts`, each as a number or NaN, and their `counts`.

    `marks` are those of the numbers. A column that is typed as numbers needs no `texts`.
    """

    name: str
    texts: Any
    numbers: Floats
    counts: Floats
    marks: int

    @classmethod
    def of(cls, name: str, column: pd.Series, decimal: str | None) -> Cells:
        if is_numeric(column):
            values = column.to_numpy(float)
            numbers, counts = np.unique(values[np.isfinite(values)], return_counts=True)
            return cls(name, np.full(len(numbers), ""), numbers, counts.astype(float), 0)
        which, written = distinct_texts(column)
        texts = np.array([tidy(text) for text in written], object)
        counts = np.bincount(which[which >= 0], minlength=len(texts))[texts != ""]
        filled = texts[texts != ""].tolist()
        numbers = parse_numbers(filled, decimal)
        marks = marks_in(filled, numbers)
        return cls(name, np.array(filled, object), numbers, counts.astype(float), marks)

    @property
    def values(self) -> Floats:
        """Every cell that is a number, in order."""
        known = ~np.isnan(self.numbers)
        return np.sort(np.repeat(self.numbers[known], self.counts[known].astype(int)))

    def share(self, marked: Any) -> float:
        return float(self.counts @ np.asarray(marked, bool) / self.counts.sum())


def judge(cells: Cells, delimiters: str, named: bool) -> tuple[str, str]:
    """The column's kind and, if that is "skip", why. A `named` column is used if it can be."""
    if not len(cells.texts):
        return "skip", "empty"
    words = cells.texts[np.isnan(cells.numbers)]
    if not len(words) and not cells.marks & (COMMA | DOUBTFUL_COMMA):
        return _judge_numbers(cells, named)
    if size_of(cells.texts):
        return "vector", ""
    is_date = cells.share([_DATE.fullmatch(text) for text in cells.texts]) >= MOSTLY
    if not is_date and _are_tags(cells, words, delimiters):
        return "tags", ""
    numeric = cells.share(~np.isnan(cells.numbers))
    if numeric >= MOSTLY or (numeric and len(words) == 1):
        return _judge_numbers(cells, named)
    return ("skip", "a date") if is_date and not named else ("category", "")


def _are_tags(cells: Cells, words: Any, delimiters: str) -> bool:
    """Whether the cells are lists. Among numbers, a remark or one odd cell does not show that."""
    digits = np.array([bool(_DIGITS.fullmatch(text)) for text in cells.texts])
    lists = [word for word in words if _LIST.fullmatch(word)]
    if cells.share(digits | ~np.isnan(cells.numbers)) < MOSTLY:
        return bool(lists) and not any(map(_NO_LIST.fullmatch, words))
    if sum(not (_DIGITS.fullmatch(x) or any(map(str.isalpha, x))) for x in lists) > 1:
        return True
    plain = (digits | np.isnan(cells.numbers)).all()
    return bool(plain) and _digits_are_tags(cells.name, cells.texts[digits], delimiters)


def _judge_numbers(cells: Cells, named: bool) -> tuple[str, str]:
    name, values = fold(cells.name), cells.values
    distinct = np.unique(values)
    if len(distinct) <= 2:
        return ("number" if set(distinct) == {0, 1} else "category"), ""
    if (distinct == distinct.round()).all():
        if _CODE_NAME.search(name):
            return "category", ""
        if not _QUANTITY_NAME.search(name):
            if len(distinct) <= min(MAX_CODES, len(values) / 3):
                return "category", ""
            serial = distinct[-1] - distinct[0] < 2 * len(distinct) or distinct[0] >= 1e6
            if not named and serial and len(distinct) > max(0.95 * len(values), MAX_CODES):
                return "skip", "an identifier"
    scaled = values / np.abs(distinct).max()
    centred = scaled - scaled.mean()
    heavy = np.mean(np.abs(centred) ** 3) > HEAVY_TAIL * centred.std() ** 3
    return ("log" if heavy else "number"), ""


def _digits_are_tags(column: str, texts: Any, delimiters: str) -> bool:
    """Whether cells such as 20,43 are lists, and not numbers with a decimal or thousands comma."""
    parts = [text.split(",") for text in texts]
    lists = [part for part in parts if len(part) > 1]
    later = {tag for part in lists for tag in part[1:]}
    thousands = all(_THOUSANDS.fullmatch(",".join(part)) for part in lists)
    if not thousands and any(len(part) > 2 for part in lists):
        return True
    if later <= {"0", "5"}:  # no commas at all, or whole numbers and halves
        return False
    name = fold(column)
    if _CODE_NAME.search(name):
        return True
    if any(tag[0] == "0" and tag != "0" for tag in later):
        return False
    recurring = len(later & {part[0] for part in parts}) >= len(later) / 2
    # Decimal commas usually come with another delimiter, but some spreadsheets quote them.
    tenths = all(len(tag) == 1 for tag in later) and len(lists) >= TENTHS * len(parts)
    if not (delimiters.strip(",") or tenths or _QUANTITY_NAME.search(name)):
        return recurring or not thousands
    if recurring and all(part[0] != part[1] for part in lists):
        raise ValueError(
            f"Column {column!r} is ambiguous: {','.join(lists[0])} may be two tags or one "
            f"number. Say which, with --kind {column}=tags or --kind {column}=number"
        )
    return False
