"""What a cell says as text and as an id. Each rule serves both Python and the table engine."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sfv_gym.stats.arrays import Ints

Texts = NDArray[np.object_]

MISSING_WORDS = frozenset(
    ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "\\N", "NaT"]
    + [sign + word for sign in ("", "-", "+") for word in ("NaN", "nan", "NAN", "nan(ind)")]
)
FORMULA_SIGN = "[=+@-]"  # a spreadsheet runs a cell that starts with one
NO_BREAK_SPACES = "\u00a0\u202f"  # inside an id or a level, each is a space
_AS_SPACES = str.maketrans(dict.fromkeys(NO_BREAK_SPACES, " "))
# Every kind of space, and the unseen characters that come with pasted text.
PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\ufeff"

_GUARD = f"^'[{PADDING}]*({FORMULA_SIGN})"  # as `csv_bytes` writes it
# The 7.0 that pandas writes beside a gap, or a DECIMAL's 7.00. Three zeros may be thousands.
_WHOLE = r"(-?\d+)[.,](?:00?|0000+)"
# An exponent comes of rounding, unless every digit is there or it is R's short form, as in 1e+05.
_IN_FULL = "|".join(rf"\d[.,]\d{{{digits},}}E\+{digits:02}" for digits in range(1, 11))
_EXACT = rf"{_IN_FULL}|\d(?:[.,]\d{{1,4}}|\.\d{{15,}})?e\+(?:0\d|10)"
_FORMULA_ERROR = re.compile("#[A-Z/0]{3,}[!?]")  # as #DIV/0!, #NAME? and the German #WERT!
_LOST = rf"\d(?:[.,]\d+)?[eE]\+\d+|{_FORMULA_ERROR.pattern}"
_LOST_ID = "an id lost digits as a number, or is a formula error. Export the ids again, as text: "
_SPECIAL = re.compile(f"{_WHOLE}|({_EXACT})|({_LOST})", re.ASCII)


def as_text(values: Iterable[object]) -> Texts:
    """Cells as the text that a file would hold.

    Args:
        values: A column of any type.

    Returns:
        An object array of strings, with None for an empty cell. The float 7.0 is `"7"`.
    """
    which, texts = distinct_texts(values)
    return np.array([*texts, None], object)[which]


def canonical_ids(values: Iterable[object]) -> Texts:
    """Ids in the form in which they are compared, whichever program saved them.

    Args:
        values: A column of any type.

    Returns:
        An object array of strings, with None for an empty cell.

    Raises:
        ValueError: If an id was rounded, as in `1.38001E+10`, or is an error such as `#REF!`.

    Examples:
        >>> from sfv_gym.tables import canonical_ids
        >>> canonical_ids([7, "7.0", " 7 ", "007", ""]).tolist()
        ['7', '7', '7', '007', None]
    """
    which, texts = distinct_texts(values)
    return np.array([*map(_canonical, texts), None], object)[which]


def id_sql(cell: str) -> str:
    """SQL that does to the trimmed text `cell` what `canonical_ids` does."""
    spaced = f"regexp_replace({cell}, '[{NO_BREAK_SPACES}]', ' ', 'g')"
    guard = _GUARD.replace("'", "''")
    bare = f"nullif(regexp_replace(trim({spaced}, '{PADDING}'), '{guard}', '\\1'), '')"
    # CASE is lazy, so that an ordinary id meets only the first test.
    return (
        f"nfc_normalize(CASE WHEN NOT regexp_matches({cell}, '[.,+#''{PADDING.replace(' ', '')}]') "
        f"THEN {cell} WHEN NOT contains({cell}, '+') AND NOT contains({cell}, '#') OR NOT "
        f"regexp_full_match({bare}, '{_LOST}') THEN regexp_replace({bare}, '^{_WHOLE}$', '\\1') "
        f"WHEN regexp_full_match({bare}, '{_EXACT}') THEN replace({bare}, ',', '.')::DOUBLE"
        f"::BIGINT::VARCHAR ELSE error('{_LOST_ID}' || {cell}) END)"
    )


def distinct_texts(values: Any) -> tuple[Ints, list[str]]:
    """For each cell its place among the distinct texts, or -1 if it is empty; and those texts."""
    if not hasattr(values, "dtype"):
        values = pd.Series(list(values), dtype=object)
    if values.dtype == object and pd.api.types.infer_dtype(values) != "string":
        values = pd.Series(values).map(_text, na_action="ignore")  # a list has no hash
    array = getattr(values, "array", values)
    plain = type(array) is pd.arrays.NumpyExtensionArray  # which pandas 2.2 will not factorize
    which, distinct = pd.factorize(np.asarray(array) if plain else array)
    # As a Python float, the single-precision 0.1 would be 0.10000000149.
    cells = np.asarray(distinct, None if distinct.dtype.kind == "f" else object)
    return which, [cell if type(cell) is str else _text(cell) for cell in cells]


def tidy(text: str) -> str:
    """Trimmed, with plain spaces and composed accents, and empty for `NA` and its like."""
    text = text.strip() if text.isascii() else text.strip().translate(_AS_SPACES)
    return "" if text in MISSING_WORDS else unicodedata.normalize("NFC", text)


def refuse_formula_errors(texts: Iterable[str], column: str) -> None:
    """A spreadsheet's error stands where a value was meant, so it is no gap and no level."""
    if error := next(filter(_FORMULA_ERROR.fullmatch, texts), None):
        raise ValueError(
            f"Column {column!r} holds {error!r}, which is a spreadsheet's formula error. "
            "Correct or empty such cells"
        )


def _canonical(text: str) -> str | None:
    if text.isalnum() and text.isascii():
        return text
    text = text.translate(_AS_SPACES).strip(PADDING)
    text = re.sub(_GUARD, r"\1", text) if text[:1] == "'" else text
    if special := _SPECIAL.fullmatch(text):
        whole, exact, lost = special.groups()
        if lost:
            raise ValueError(f"A{_LOST_ID[1:]}{text}")
        text = whole or str(round(float(exact.replace(",", "."))))
    return unicodedata.normalize("NFC", text) or None


def _text(cell: object) -> str:
    if isinstance(cell, np.ndarray | list | tuple | set):
        return f"[{', '.join(map(_text, cell))}]"
    if isinstance(cell, bytes):  # as the table engine writes them
        return re.sub(r"""[^ -~]|['"\\]""", lambda x: f"\\x{ord(x[0]):02X}", cell.decode("latin-1"))
    if isinstance(cell, Decimal):
        return re.sub(r"\.0*$", "", f"{cell:f}")
    return str(cell).removesuffix(".0") if isinstance(cell, float | np.floating) else str(cell)
