"""Plans for many budgets: the reach curve, and the least budget for a target."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import optimize

from sfv_gym.community.knapsack import slack
from sfv_gym.community.optimum import MAX_BUDGET
from sfv_gym.community.planning.audience import Audience
from sfv_gym.community.planning.forecast import Forecaster
from sfv_gym.community.planning.split import JudgedSplit, best_split
from sfv_gym.community.planning.terms import Terms, listed
from sfv_gym.core.validation import real_number, whole_number

_MULTIPLES = (0.2, 0.6, 1, 1.2, 1.5, 2)  # of a plan's budget, at which its curve is worked out
_PRECISION = 1e-3  # of the least budget for a target, unless one visit costs more


class Planner:
    """Splits any budget over `audience`, and remembers the splits. Without `terms`, of visits."""

    def __init__(self, audience: Audience, terms: Terms | None) -> None:
        self.audience, self.forecaster = audience, Forecaster(audience)
        self.has_costs = terms is not None
        self.terms = terms or Terms.unit(len(audience.names))
        self._splits: dict[float, JudgedSplit] = {}

    def split(self, budget: float) -> JudgedSplit:
        """The best split of `budget`, which must pay for the minimums."""
        terms = self.terms
        if self.has_costs:
            budget = real_number("budget", budget, high=MAX_BUDGET * terms.prices.min())
        else:
            budget = whole_number("budget", budget, high=MAX_BUDGET)
        if budget + slack(budget) < terms.least_budget:
            dearest = np.argsort(-terms.least * terms.costs)[: np.count_nonzero(terms.least)]
            names = listed([self.audience.names[i] for i in dearest])
            need = f"the minimum visits to {names} cost" if names else "the cheapest visit costs"
            raise ValueError(f"The budget is {budget:,.12g}, but {need} {terms.least_budget:,.12g}")
        if budget not in self._splits:
            self._splits[budget] = best_split(self.forecaster, terms, budget)
        return self._splits[budget]

    def least_for(self, target: float) -> JudgedSplit:
        """The cheapest split that is expected to reach `target` people."""
        terms, audience = self.terms, self.audience
        ceiling = float(audience.horizons.clip(terms.least, terms.most) @ terms.costs)

        def shortfall(budget: float) -> float:
            # Just short of the target must not pass for a root.
            return target - 1e-9 - self.split(self._valid(budget)).reach

        # Each person takes at least one visit. A price is never 0, which doubling could not leave.
        low = high = min(max(terms.least_budget, target * terms.prices.min()), ceiling)
        low = terms.least_budget if terms.least.any() else low
        while (short := shortfall(high)) > 0:
            if high >= ceiling:
                raise ValueError(self._out_of_reach(target))
            low, high = high, min(high * max(2, 1.2 * target / (target - short)), ceiling)
        if shortfall(low) > 0:
            optimize.brentq(shortfall, low, high, xtol=terms.prices.min() / 2, rtol=_PRECISION)
        enough = [split for split in self._splits.values() if split.reach >= target - 1e-9]
        return min(enough, key=lambda split: split.spend)

    def curve(self, own: JudgedSplit, budgets: Iterable[float] | None) -> pd.DataFrame:
        """See `ReachPlan.curve`."""
        if budgets is None:
            top = min(max(self.terms.most_spend, own.budget), MAX_BUDGET * self.terms.prices.min())
            around = np.clip(own.budget * np.array(_MULTIPLES), self.terms.least_budget, top)
            budgets = map(self._valid, around)
        splits = sorted({self.split(budget) for budget in budgets}, key=lambda x: x.budget)
        if not splits:
            raise ValueError("budgets must hold at least one budget")
        rows = [(x.budget, x.spend, x.reach, *x.interval) for x in splits]
        curve = pd.DataFrame(rows, columns=["budget", "spend", "reach", "low", "high"])
        # More money never reaches fewer, so a dip is noise. The plan's own point stays as it is.
        figures, below = ["reach", "low", "high"], curve["budget"] <= own.budget
        curve.loc[below, figures] = curve.loc[below, figures][::-1].cummin()
        above = curve["budget"] >= own.budget
        curve.loc[above, figures] = curve.loc[above, figures].cummax()
        edges = np.append(0, curve["budget"])
        widths = np.maximum(np.diff(edges), 1e-300)
        rises = np.diff(curve["reach"], prepend=0)
        slopes = optimize.isotonic_regression(rises / widths, weights=widths, increasing=False).x
        with np.errstate(divide="ignore"):
            costs = 1 / np.where(slopes * widths > 1e-6, slopes, 0)
        # Each slope holds midway between two budgets, and the last goes on rising as it did.
        marginal = np.interp(edges[1:], edges[1:] - widths / 2, costs)
        if len(costs) > 1 and np.isfinite(costs[-1]):
            marginal[-1] += (costs[-1] - costs[-2]) * widths[-1] / widths[-2:].sum()
        return curve.assign(marginal_cost=marginal)

    def _valid(self, budget: float) -> float:
        return float(budget) if self.has_costs else math.floor(budget + 0.5)

    def _out_of_reach(self, target: float) -> str:
        best = max(split.reach for split in self._splits.values())
        capped = np.flatnonzero(self.terms.most < self.audience.horizons)
        names = listed([self.audience.names[i] for i in capped])
        cause = f"the caps on {names} allow" if names else "this log can vouch for"
        return f"The target is {target:,.12g} people, but {cause} only about {best:,.0f}"
