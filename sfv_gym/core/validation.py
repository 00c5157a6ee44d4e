"""Checks of arguments, each raising a `ValueError` that names the argument and its value."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray


def whole_number(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """`value` as an int in [low, high]. A float is accepted when it is whole, such as 1e6."""
    if type(value) is int and low <= value <= high:  # the usual case, without the slow checks
        return value
    whole = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    if isinstance(value, bool) or not whole or not low <= value <= high:
        limit = f"of at least {low:,}" if high == math.inf else f"from {low:,} to {high:,.0f}"
        raise ValueError(f"{name} must be a whole number {limit}, got {value!r}")
    return int(value)


def optional_seed(seed: Any) -> int | None:
    """`seed` as the Python int that Gymnasium insists on, or None."""
    return None if seed is None else whole_number("seed", seed, 0)


def real_number(name: str, value: Any, low: float = 0.0, high: float = math.inf) -> float:
    """`value` as a finite float in [low, high]."""
    real = isinstance(value, Real) and not isinstance(value, bool)
    if not (real and math.isfinite(value) and low <= value <= high):
        limit = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} must be a finite number {limit}, got {value!r}")
    return float(value)


def probability(name: str, value: Any) -> float:
    """`value` as a float strictly between 0 and 1."""
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must lie strictly between 0 and 1, got {value!r}")
    return float(value)


def one_of(what: str, name: Any, known: Iterable[str]) -> str:
    """`name` if it is among `known`; otherwise the error suggests the nearest."""
    choices = list(known)
    if isinstance(name, str) and name in choices:
        return name
    folded = {choice.casefold(): choice for choice in choices}
    typed = str(name).casefold()
    nearest = [x for x in difflib.get_close_matches(typed, folded, 5, 0.5) if _is_slip(typed, x)]
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    listed = ", ".join(choices[:40]) + (", ..." if len(choices) > 40 else "")
    raise ValueError(f"Unknown {what} {name!r}.{hint} Choose from: {listed}")


def _is_slip(typed: str, known: str) -> bool:
    """Whether `typed` is `known` shortened, lengthened or mistyped, and not another word."""
    changes = difflib.SequenceMatcher(None, typed, known).get_opcodes()
    edits = sum(max(b - a, d - c) for kind, a, b, c, d in changes if kind != "equal")
    same_letters = sorted(typed) == sorted(known)
    return same_letters or typed in known or known in typed or edits <= max(1, len(known) // 3)


def labels(name: str, values: Iterable[Any] | None, count: int) -> tuple[str, ...] | None:
    """`values` as `count` strings, or None."""
    if values is None:
        return None
    texts = tuple(map(str, values))
    if len(texts) != count:
        raise ValueError(f"{name} has {len(texts)} entries, but {count} are needed")
    return texts


def index(name: str, value: Any, count: int) -> int:
    """One index below `count`, from an int, a NumPy integer or a 0-d integer array."""
    if type(value) is not int and not isinstance(value, np.integer):
        array = np.asarray(value)
        if array.ndim or array.dtype.kind not in "iu":
            raise ValueError(f"{name} must be one integer from 0 to {count - 1}, got {value!r}")
    position = int(value)
    if not 0 <= position < count:
        raise ValueError(f"{name} {position} is out of range: it must be from 0 to {count - 1}")
    return position


def indices(name: str, values: Any, count: int, length: int) -> NDArray[np.intp]:
    """`length` indices below `count`, as a 1-D array."""
    array = np.asarray(values)
    if array.shape != (length,):
        raise ValueError(f"{name} must have shape ({length},), got {array.shape}")
    if length and array.dtype.kind not in "iu":
        raise ValueError(f"{name} must be integers from 0 to {count - 1}, got {array.dtype}")
    if length and (array.min() < 0 or array.max() >= count):
        index(name, array[(array < 0) | (array >= count)][0], count)
    return array.astype(np.intp, copy=False)
