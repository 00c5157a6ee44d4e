"""What a visit to each community costs, and how many visits it must and may get."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import optimize

from sfv_gym.community.knapsack import slack
from sfv_gym.community.shares import round_within
from sfv_gym.stats.arrays import Bools, Floats, Ints
from sfv_gym.tables import Encoding, Source, as_numbers, canonical_ids, fold, is_index, read_table
from sfv_gym.tables.columns import positions

_NAMED = 5  # communities that a message names


@dataclass(frozen=True, eq=False)
class Terms:
    """Each community's cost of a visit, and its `least` and `most` visits (infinite for no cap).

    A free community always gets its cap, so its `least` is its `most`.
    """

    costs: Floats
    least: Floats
    most: Floats
    notes: tuple[str, ...] = ()

    @classmethod
    def unit(cls, communities: int) -> Terms:
        """Every visit costs 1, and there are no limits."""
        return cls(np.ones(communities), np.zeros(communities), np.full(communities, np.inf))

    @cached_property
    def prices(self) -> Floats:
        """The costs, as divisors. That of a free community plays no part, and reads 1."""
        return np.where(self.costs > 0, self.costs, 1.0)

    @property
    def least_spend(self) -> float:
        return float(self.least @ self.costs)

    @property
    def most_spend(self) -> float:
        return float(self.most @ self.costs)

    @property
    def least_budget(self) -> float:
        """What the minimums cost, and at least one visit."""
        cheapest = self.costs[self.most > 0].min()
        return self.least_spend if self.least.any() else float(cheapest)

    def affordable(self, budget: float) -> Terms:
        """The same terms, with no cap above what `budget` leaves after the minimums."""
        extra = np.floor(max(budget + slack(budget) - self.least_spend, 0) / self.prices)
        return replace(self, most=np.minimum(self.most, self.least + extra))

    def whole_in_proportion(self, weights: Floats | Ints, budget: float) -> Ints:
        """`in_proportion`, rounded."""
        return round_within(self.in_proportion(weights, budget), self.costs, budget)

    def in_proportion(self, weights: Floats | Ints, budget: float) -> Floats:
        """Fractional visits that spend `budget`, in proportion to `weights` but for the limits."""

        def visits(log_scale: float) -> Floats:
            return np.asarray((weights * np.exp(log_scale)).clip(self.least, self.most))

        def excess(log_scale: float) -> float:
            return float(visits(log_scale) @ self.costs - budget)

        if excess(-100) >= 0 or excess(100) <= 0:
            return self.least if excess(-100) >= 0 else self.most
        free = weights * float(budget) / (weights @ self.prices)
        if ((self.least <= free) & (free <= self.most) & (self.costs > 0)).all():
            return np.asarray(free)
        return visits(optimize.brentq(excess, -100, 100, xtol=1e-15, maxiter=500))


def read_terms(
    source: Source | Mapping[object, float],
    column: str,
    names: Sequence[str],
    encoding: Encoding,
    decimal: str | None = None,
) -> Terms:
    """The terms of `names`, from a table with `column`, `cost` and perhaps `min` and `max`."""
    if isinstance(source, Mapping | pd.Series):
        source = pd.DataFrame(list(source.items()), columns=[column, "cost"])
    table = read_table(source, "costs table", needs=["cost"], encoding=encoding)
    table = table.rename(columns=fold)
    column = "community" if fold(column) not in table and "community" in table else column
    positions([column], table.columns.tolist(), "the costs table")
    notes = _check_columns(table, [fold(column), "cost", "min", "max"])
    given = pd.DataFrame({"name": spelled_as(table[fold(column)], names)})
    for key, default in ("cost", np.nan), ("min", 0), ("max", np.inf):
        values = as_numbers(table[key], key, decimal) if key in table else np.nan
        if key in table and (
            words := [x for x in table[key][values >= 0] if str(x).strip().isalpha()]
        ):
            raise ValueError(
                f"The costs table has {words[0]!r} as a {key}: give a number, or empty it"
            )
        given[key] = np.where(np.isnan(values), default, values)
    given = given.drop_duplicates().set_index("name")

    def refuse(bad: Bools, problem: str) -> None:
        if bad.any():
            raise ValueError(f"The costs table {problem}: {listed(given.index[bad].unique())}")

    if (given.loc[given.index == "", "cost"].notna()).any():
        raise ValueError(f"The costs table has a cost in a row whose {column!r} is empty")
    given = given[given.index != ""]
    refuse(given.index.duplicated(), "has rows that disagree for")
    unknown = ~given.index.isin(names)
    refuse(unknown & (given["min"] > 0), "sets a min for communities that are not in the log")
    if unknown.any():
        notes.append(f"The log has no visits to {listed(given.index[unknown])}, so they get none.")
    given = given.reindex(names)
    costs, least, most = given.to_numpy(float).T
    costs = np.where(np.isnan(costs) & (most == 0), 0, costs)
    refuse(
        np.isnan(costs), "needs a cost for each community (a max of 0 leaves one out), and lacks"
    )
    refuse((costs < 0) | np.isinf(costs), "has a negative or infinite cost for")
    limits = np.stack([least, most])
    broken = ((limits < 0) | (limits != np.floor(limits))).any(axis=0) | np.isinf(least)
    refuse(broken, "has a min or max that is not a whole number of visits for")
    refuse(least > most, "has a min above the max for")
    refuse((costs == 0) & np.isinf(most), "needs a max for communities that cost nothing")
    if not most.any():
        raise ValueError("The costs table allows no visit at all: every max is 0")
    return Terms(costs, np.where(costs > 0, least, most), most, tuple(notes))


def _check_columns(table: pd.DataFrame, known: Sequence[str]) -> list[str]:
    """Refuse other columns of numbers, which may be limits. Returns a note on those of text."""
    if table.columns[table.columns != ""].has_duplicates:
        raise ValueError("Several columns of the costs table have one name: rename all but one")
    unused = []
    for place, (name, cells) in enumerate(table.items()):
        if name in known or cells.isna().all() or (place == 0 and is_index(name)):
            continue
        if not np.isnan(as_numbers(cells.astype(str), name, ".", missing=None)).all():
            raise ValueError(
                f"The costs table has a column of numbers, {name!r}, that is not understood. "
                "If it limits the visits, name it min or max. If not, remove it"
            )
        unused.append(name)
    return [f"These columns of the costs table were not used: {listed(unused)}."] if unused else []


def spelled_as(labels: Iterable[object], names: Sequence[str]) -> list[str]:
    """`labels` as canonical ids, in the letter case of those of `names` that they stand for."""
    spellings = {name.lower(): name for name in names}
    return [spellings.get(one.lower(), one) if one else "" for one in canonical_ids(labels)]


def listed(names: Sequence[object]) -> str:
    """The first few of `names`, for a message."""
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(map(repr, names[:_NAMED])) + more
