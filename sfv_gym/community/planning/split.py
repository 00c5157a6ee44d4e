"""The split of a budget that a log supports, judged on visits that did not choose it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from sfv_gym.community.knapsack import knapsack, slack
from sfv_gym.community.planning.forecast import Forecaster
from sfv_gym.community.planning.gains import Gains
from sfv_gym.community.planning.terms import Terms
from sfv_gym.stats.arrays import Floats, Ints

CONFIDENCE = 0.95
_ERRORS = special.ndtri(0.5 + CONFIDENCE / 2)  # standard errors on each side
_SWEEPS = 10  # at most; each community's gains depend on the others' visits
_SETTLED = 3e-4  # the share of the reach, roughly, that a last sweep adds
_DAMPING = 0.6  # over a half, so that communities that share an audience cannot swing to and fro
_LEAST_DAMPING = 0.01  # breaks ties toward the split by traffic
_NO_GAIN = 1e-9  # keeps the logarithm of a gain finite
_OPTIMISM_ERROR = 0.2  # the standard error of the optimism, as a share of it
_ROUNDINGS = 8  # at most; each spends what the last one left
_ROUNDED = 200  # whole visits on each side of the fractional split that are chosen one by one


@dataclass(frozen=True, eq=False)
class JudgedSplit:
    """The visits to each community for one `budget`, and what they should reach.

    Attributes:
        reach: The expected number of distinct people, with `optimism` already taken off.
        interval: A confidence interval for `reach`.
        optimism: How much the log flatters a split that was chosen on it.
        spread: The standard deviation of one campaign's reach, or somewhat more.
        headroom: The most that any other split could add, by the estimated gains.
        proportional_reach: The reach of the same budget, split in proportion to traffic over cost.
    """

    budget: float
    allocation: Ints
    spend: float
    reach: float
    interval: tuple[float, float]
    optimism: float
    spread: float
    headroom: float
    proportional_reach: float


def best_split(forecaster: Forecaster, terms: Terms, budget: float) -> JudgedSplit:
    """Visits within `terms`, such that one more would gain the same for its cost anywhere."""
    audience, terms = forecaster.audience, terms.affordable(budget)
    start = terms.in_proportion(audience.traffic, budget)
    search = _Search(Gains(audience, start, budget / terms.prices.min()), terms, budget, start)
    allocation = search.whole_visits()
    proportional = terms.whole_in_proportion(audience.traffic / terms.prices, budget)
    forecast, baseline = forecaster.forecast(allocation), forecaster.reach(proportional)

    by_fold, price = search.changes_without(forecaster.folds)
    held_out, made = forecaster.held_out(np.maximum(allocation + by_fold, 0))
    # By chance the folds together spend a little more or less than the plan.
    held_out -= price * float((made - allocation) @ terms.costs)
    # The correction is noisy, so it can cancel the gain that the log shows, and no more.
    gain = forecast.reach - baseline
    optimism = max(min(forecast.reach - held_out, gain), 0.0)
    if gain <= 0 and (allocation <= audience.horizons).all():
        allocation, forecast = proportional, forecaster.forecast(proportional)

    reach, counted = forecast.reach - optimism, np.minimum(allocation, audience.horizons)
    last = search.gain_after(counted - 1.0).clip(0, 1)
    # Few repeats understate their own variance, so the effect of one more in each is added.
    one_repeat = last * counted**2.0 / (audience.traffic**2.0 * last + counted + 1)
    variance = forecast.error**2 + one_repeat @ one_repeat + (_OPTIMISM_ERROR * optimism) ** 2
    low, high = reach + _ERRORS * np.sqrt(variance) * np.array([-1, 1])
    if uncounted := (allocation - counted).sum():
        # So far out, the visits within the log may promise more than the extrapolation does.
        within = forecaster.forecast(np.minimum(allocation, audience.traffic))
        low = max(low, within.reach - optimism - _ERRORS * within.error)
    high = min(high + uncounted, allocation.sum())  # each such visit may meet one more person
    return JudgedSplit(
        budget,
        allocation,
        min(round(float(allocation @ terms.costs), 9), float(budget)),
        reach,
        (float(min(max(low, 1), reach)), float(max(high, reach))),
        optimism,
        float(np.sqrt(counted @ (last * (1 - last)))),  # Efron and Stein's bound
        search.headroom(allocation, audience.horizons),
        baseline,
    )


class _Search:
    """The best fractional `visits`, by sweeps in which each community answers the others' last."""

    def __init__(self, gains: Gains, terms: Terms, budget: float, start: Floats) -> None:
        self._gains, self._terms, self._budget, self.visits = gains, terms, budget, start
        self._revise(gains.first_missed)
        self._sweeps, improvement = 0, np.inf
        while self._sweeps < _SWEEPS and improvement > _SETTLED * self.visits @ self._curves[:, 0]:
            visits = self._equalise(self._curves, self._pull, terms)[0]
            improvement = float(self.gain_after(self.visits - 0.5) @ (visits - self.visits))
            self.visits, self._sweeps = visits, self._sweeps + 1
            self._revise(gains.missed(visits))

    def gain_after(self, visits: Floats) -> Floats:
        """Each community's gain after its number of `visits`."""
        return self._gains.at(self._curves, np.maximum(visits, 0)[:, None])[:, 0]

    def changes_without(self, folds: Sequence[tuple[Ints, Ints]]) -> tuple[Floats, float]:
        """How `visits` would change without each of `folds`, and the last gain per cost."""
        pull = self._pull / self._sweeps  # the sweeps together follow noise further than one does
        centre, price = self._equalise(self._curves, pull, self._terms)
        curves = self._gains.curves_without(self._missed, folds)
        return np.array([self._equalise(x, pull, self._terms)[0] for x in curves]) - centre, price

    def whole_visits(self) -> Ints:
        """Round `visits` down, and spend the rest of the budget on the best of the next visits."""
        terms, visits, room = self._terms, self.visits, self._budget + slack(self._budget)
        width = max(_ROUNDED // len(visits), 1)
        tolerance = min(1e-4 * visits.sum(), 0.1)
        for _ in range(_ROUNDINGS):
            allocation = np.maximum(np.floor(visits) - width + 1, terms.least)
            made = allocation[:, None] + np.arange(2 * width)
            owner, nth = np.nonzero(made < terms.most[:, None])
            worth = self._gains.at(self._curves, made)[owner, nth] + _NO_GAIN / (nth + 1)
            chosen = knapsack(worth, terms.costs[owner], room - allocation @ terms.costs, tolerance)
            allocation += np.bincount(owner[chosen], minlength=len(visits))
            # What a dear visit leaves over can pay for many cheap ones.
            terms = replace(terms, least=allocation).affordable(self._budget)
            if (terms.most == allocation).all():
                break
            visits = self._equalise(self._curves, self._pull, terms)[0]
        return np.asarray(allocation, np.int64)

    def headroom(self, allocation: Ints, horizons: Ints) -> float:
        """Reach is concave, so no split lies above its tangent plane at `visits`."""
        terms, visits, slopes = self._terms, self.visits, self.gain_after(self.visits - 0.5)
        order = np.argsort(-slopes / terms.prices)
        spans = np.minimum(terms.most, np.maximum(horizons, visits)) - terms.least
        spent, gained = (np.append(0, (spans * x)[order].cumsum()) for x in (terms.costs, slopes))
        best = np.interp(self._budget - terms.least_spend, spent, gained)
        rounding = self.gain_after((visits + allocation - 1) / 2) @ (visits - allocation)
        return max(float(best - slopes @ (visits - terms.least) + rounding), 0.0)

    def _revise(self, missed: Floats) -> None:
        self._missed, self._curves = missed, self._gains.curves(missed)
        # Gains fall faster when the others grow too: the more so, the more of them they take.
        damping = _LEAST_DAMPING - _DAMPING * np.log(np.clip(self._curves[:, :1], 1e-3, 1))
        self._pull = damping * np.log((self._gains.visits + 1) / (self.visits[:, None] + 0.5))

    def _equalise(self, curves: Floats, pull: Floats, terms: Terms) -> tuple[Floats, float]:
        """The fractional visits that spend the budget at one gain per cost, and that ratio."""
        logs = np.log((curves + _NO_GAIN) / terms.prices[:, None]) - pull
        tops, drops = logs[:, :-1], np.maximum(-np.diff(logs), 1e-9)
        widths = np.diff(self._gains.visits)
        widths[:, 0] += 0.5  # the visit made after j others lies between j and j + 1

        def visits(level: float) -> Floats:
            passed = ((tops - level) / drops).clip(0, 1)
            return np.asarray(np.einsum("ij,ij->i", passed, widths).clip(terms.least, terms.most))

        def excess(level: float) -> float:
            return float(np.log((visits(level) @ terms.costs + 1e-9) / (self._budget + 1e-9)))

        level, top = logs.min() - 1, logs.max() + 1
        if excess(level) > 0:
            level = top if excess(top) >= 0 else optimize.brentq(excess, level, top, xtol=1e-6)
        return terms.in_proportion(visits(level) + 1e-12, self._budget), float(np.exp(level))
