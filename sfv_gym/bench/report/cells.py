"""Numbers as the cells of a table."""

from __future__ import annotations

import math

import pandas as pd

from sfv_gym.bench.report.formats import Cell
from sfv_gym.bench.report.statistics import ALPHA, standard_error
from sfv_gym.core.description import Metric

_ROUNDING = 1e-9
TEST = ("Gap is more than chance", "p-value")
INTERVALS = "Means over seeds ± one standard error."


def heading(metric: Metric) -> str:
    """Its label, with an arrow that points the better way."""
    return f"{metric.label}\N{NO-BREAK SPACE}{'↑' if metric.higher_is_better else '↓'}"


def in_sentence(label: str) -> str:
    """`label` without its first capital, unless that belongs to a name such as F1 or AUC."""
    return label[0].lower() + label[1:] if label[1:2].islower() else label


def estimate(
    mean: float, low: float = math.nan, high: float = math.nan, n: int = 1, sign: str = ""
) -> Cell:
    """A mean of `n` values ± its standard error, if it has an interval."""
    if math.isnan(low):
        return Cell(_number(mean, mean, sign), numbers=(mean,))
    error = standard_error(high - mean, n)
    size = max(abs(mean), error)
    return Cell(_number(mean, size, sign), f"±\xa0{_number(error, size)}", (mean, low, high))


def bracketed(value: float, low: float, high: float) -> Cell:
    """A value, and an interval that need not be even about it."""
    text, *ends = (_number(x, value) for x in (value, low, high))
    note = "" if math.isnan(low) else "({}\xa0to\xa0{})".format(*ends)
    return Cell(text, note, (value, low, high))


def rank(place: int, ranks: pd.Series) -> Cell:
    return Cell(f"{place}=" if (ranks == place).sum() > 1 else f"{place}", numbers=(place,))


def significance(p: float) -> list[Cell]:
    """A cell for each column of `TEST`."""
    if math.isnan(p):
        return [Cell("untested", "(one seed)"), Cell()]
    text = "<\xa00.001" if p < 0.001 else f"{p:.{3 if p < 0.1 else 2}f}"
    return [Cell("yes" if p < ALPHA else "not shown"), Cell(text, numbers=(p,))]


def needed(value: float, at_most: bool, form: str) -> Cell:
    """Views, or a share of them. An upper bound is exported as the interval from 0 to it."""
    if at_most:
        return Cell(f"≤\xa0{value:{form}}", numbers=(value, 0, value))
    return Cell("never" if math.isinf(value) else f"{value:{form}}", numbers=(value,))


def _number(value: float, size: float, sign: str = "") -> str:
    """`value`, with the decimals that suit a number of this `size`."""
    decimals = 0 if abs(size) >= 100 else 1 if abs(size) >= 10 else 3
    if _ROUNDING < abs(size) < 0.001:  # rewards in a small unit
        decimals = 1 - math.floor(math.log10(abs(size)))
    return f"{round(value, decimals) + 0.0:{sign},.{decimals}f}".replace("-", "−")
