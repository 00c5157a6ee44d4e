"""A cell as a number, with a decimal point or comma. Each rule serves both Python and SQL."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from sfv_gym.stats.arrays import Floats
from sfv_gym.tables.cells import NO_BREAK_SPACES, distinct_texts, tidy

DECIMALS = (".", ",")
# The last mark in a cell, as bits. A doubtful one could also group thousands: 1,234.
DOUBTFUL_POINT, DOUBTFUL_COMMA, POINT, COMMA = 1, 2, 4, 8
_MARKS = {  # the first that matches holds
    DOUBTFUL_POINT: r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+",
    DOUBTFUL_COMMA: r"[+-]?[1-9]\d{0,2}(?:,\d{3})+",
    POINT: r"[^.]*\.[^,]*",
    COMMA: r".*,.*",
}
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def as_numbers(
    values: Iterable[object],
    name: str,
    decimal: str | None = None,
    *,
    missing: Iterable[str] | None = (),
) -> Floats:
    """A column as numbers. True and yes are 1; false and no are 0.

    Args:
        values: A column of any type.
        name: What messages call the column.
        decimal: `"."` or `","`, for numbers such as 1,234 that could be read both ways.
        missing: Words for a missing number, in any case, besides `NA`. None takes all text for one.

    Returns:
        Floats, with NaN for a missing cell.

    Raises:
        ValueError: If a cell is no number, or no cell shows what a mark means.
    """
    if is_numeric(values):
        return np.array(values, float)
    which, texts = distinct_texts(values)
    distinct = parse_numbers(texts, decimal)
    typed = pd.api.types.infer_dtype(values) != "string"
    delimiters = getattr(values, "attrs", {}).get("delimiters", "," * typed)  # of its file
    refuse_doubtful(marks_in(texts, distinct), f"Column {name!r}", delimiters, decimal)
    known = {"", *map(str.casefold, missing or ())}
    words = [tidy(texts[i]) for i in np.flatnonzero(np.isnan(distinct))]
    if missing is not None and (faults := [word for word in words if word.casefold() not in known]):
        raise ValueError(
            f"Column {name!r} holds {faults[0][:60]!r}, which is not a finite number. "
            "Correct or empty such cells"
        )
    numbers: Floats = np.append(distinct, np.nan)[which]
    return numbers


def is_numeric(values: Any) -> bool:
    """Whether a column is a plain array of finite or missing numbers, which needs no parsing."""
    dtype = getattr(values, "dtype", None)
    plain = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    return plain and not np.isinf(np.asarray(values)).any()


def parse_numbers(texts: Sequence[str], decimal: str | None) -> Floats:
    """The finite number in each text, or NaN."""
    if decimal != "," and "_" not in "".join(texts):
        with suppress(ValueError):  # most columns are plain numbers, which NumPy reads at once
            numbers = np.array(texts, float)
            return np.where(np.isfinite(numbers), numbers + 0, np.nan)
    return np.array([_number(text.strip(), decimal) for text in texts], float)


def _number(text: str, decimal: str | None) -> float:
    text = text.replace("\uff0e", ".")  # the point of full-width digits, which `float` reads
    plain = text if decimal == "." else text.replace(",", ".")
    for pattern, separators in _grouped_forms(decimal):
        if pattern.fullmatch(text):
            plain = re.sub(f"[{separators}]", "", text).replace(",", ".")
    try:
        number = float(plain)
    except ValueError:
        return _TRUTHS.get(text.lower(), math.nan)
    return number + 0 if math.isfinite(number) and "_" not in text else math.nan  # 18_24 is a code


def number_sql(cell: str, decimal: str | None) -> str:
    """SQL for the finite number in the text `cell`, or NULL, by the rules of `as_numbers`."""
    forms = [(f"regexp_full_match({cell}, '{p.pattern}')", s) for p, s in _grouped_forms(decimal)]
    plain = cell if decimal == "." else f"replace({cell}, ',', '.')"
    if decimal == ",":  # a point must not pass for a decimal one in 1.234
        plain = f"if({forms[1][0]}, NULL, {plain})"
    number = f"try_cast({plain} AS DOUBLE)"
    # CASE is lazy, so that these slower readings cost an ordinary cell nothing.
    grouped = " ".join(
        f"WHEN {test} THEN replace(regexp_replace({cell}, '[{gaps}]', '', 'g'), ',', '.')::DOUBLE"
        for test, gaps in forms
    )
    truths = " ".join(f"WHEN '{word}' THEN {truth}" for word, truth in _TRUTHS.items())
    return (
        f"(CASE WHEN isfinite({number}) AND NOT contains({cell}, '_') THEN {number} + 0 "
        f"{grouped} ELSE CASE lower({cell}) {truths} END END)"
    )


@cache
def _grouped_forms(decimal: str | None) -> list[tuple[re.Pattern[str], str]]:
    """The ways to write thousands, each with its separators.

    Unless the `decimal` mark is named, they are read only where nothing else can be meant.
    """
    endings = {
        ",": r"(\.\d*)" + "?" * (decimal == "."),
        ".": r"(,\d*)" + "?" * (decimal == ","),
        f" {NO_BREAK_SPACES}": r"([.,]\d*)?",
    }
    return [
        (re.compile(rf"[+-]?[1-9]\d{{0,2}}([{gaps}]\d{{3}})+{ending}"), gaps)
        for gaps, ending in endings.items()
    ]


def marks_in(texts: Sequence[str], numbers: Floats) -> int:
    """The bits for the last marks of those `texts` that are `numbers`."""
    pattern = re.compile("|".join(f"({form})" for form in _MARKS.values()))
    found = (pattern.fullmatch(text.strip()) for text in compress(texts, ~np.isnan(numbers)))
    return sum(list(_MARKS)[place - 1] for place in {one.lastindex or 0 for one in found if one})


def marks_sql(cell: str) -> str:
    """The bit for the last mark in `cell`, or 0."""
    marks = (f"WHEN regexp_full_match({cell}, '{form}') THEN {bit}" for bit, form in _MARKS.items())
    plain = f"NOT (contains({cell}, '.') OR contains({cell}, ','))"
    return f"(CASE WHEN {plain} THEN 0 {' '.join(marks)} ELSE 0 END)::UTINYINT"


def refuse_doubtful(marks: int, column: str, delimiters: str, decimal: str | None) -> None:
    """Refuse a column, with these `marks` in all, in which 1.234 or 1,234 may be misread."""
    comma = marks & DOUBTFUL_COMMA and not marks & COMMA
    european = ";" in delimiters or marks & COMMA
    point = marks & DOUBTFUL_POINT and not marks & POINT and european
    if decimal is None and (comma or point):
        raise ValueError(
            f"{column} is ambiguous: a number such as 1{',' if comma else '.'}234 may have "
            "decimals or thousands. Name the decimal mark, with --decimal . or --decimal ,"
        )
    has_points = marks & POINT or ("," in delimiters and not marks & (COMMA | DOUBTFUL_COMMA))
    if decimal == "," and marks & DOUBTFUL_POINT and has_points:
        raise ValueError(
            f"{column} seems to have decimal points, but --decimal , would read 1.234 as 1234. "
            "Pass --decimal . for this file, or save it without points between thousands"
        )
