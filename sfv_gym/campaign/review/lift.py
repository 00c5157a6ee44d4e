"""The one estimator: the difference in mean reward between two ways of choosing cards.

Each view is weighted by how much likelier a policy is to show its card than the campaign was. For
a policy that was chosen without these views' rewards, the weighted mean estimates its reward,
whatever the agent did. Two policies are compared within one period and position, and the
variance is taken over people. Weights average 1 if the views cover a policy, so what they lack is
the share of it that is not measured, such as new cards, and that widens the interval (compare
Bottou et al., 2013). The bounds rest on a normal approximation.
"""

from __future__ import annotations

import math
from typing import TypedDict

import numpy as np
from scipy import optimize, special

from sfv_gym.campaign.views import NO_CARD, Views
from sfv_gym.stats.arrays import Bools, Floats, Ints, thinned

ERRORS = 2.9  # standard errors on each side: Pocock's bound for 95% over a hundred looks
_PERIOD_VIEWS, _PERIOD_SHARE = 500, 1 / 3  # a period's least views, and share of all later ones
_PRIOR_VIEWS = 10  # a card's variance on fewer views than this is mostly the overall one
_VIEWS_A_FEATURE = 20  # with fewer, a regression on the users' features mostly adds noise
_SAMPLE = 50_000  # views that are enough for that regression
_FALSE_ALARM = 0.001  # the chance of doubting some card, if all lose their reports alike
_LOST_WEIGHT = 3  # reports that only some cards lose may be far from typical
_TINY = 1e-300  # stands in for a divisor of 0, where the dividend is 0 too


class Lift(TypedDict):
    """A gain in mean reward a view, in the reward's unit, with its 95% interval.

    Attributes:
        value: The estimate. It is 0 until there are rewards to judge by.
        low: The lower end, which is -inf until then.
        high: The upper end, which is inf until then.
    """

    value: float
    low: float
    high: float


def unknown_lift() -> Lift:
    return Lift(value=0.0, low=-math.inf, high=math.inf)


class Evidence:
    """Settled views with their `outcomes`, which are NaN where a report was lost."""

    def __init__(self, views: Views, outcomes: Floats) -> None:
        self.views, self.outcomes, self.known = views, outcomes, ~np.isnan(outcomes)
        records, values = views.records, outcomes[self.known]
        self.periods, self.range = _periods(records["batch"]), np.ptp(values) if len(values) else 0
        self.cells = self.periods * records["position"].max(initial=1) + records["position"] - 1
        self.residuals, self.variances = np.zeros((2, len(views)))
        self.variance = self.gap = 0.0
        self.doubts = self._doubts()
        if self.range:
            # How far what is not measured may differ from the rest: for rare clicks, their rate.
            self.gap = min(values.std(), values.mean() - values.min())
            values = values - _user_levels(views.users.features[self.known], values)
            cards = records["card"][self.known]
            counts, self.variance = np.bincount(cards), values.var()
            means = np.bincount(cards, values) / np.maximum(counts, 1)
            squares = np.bincount(cards, (values - means[cards]) ** 2)
            by_card = (squares + _PRIOR_VIEWS * self.variance) / (counts - 1 + _PRIOR_VIEWS)
            self.residuals[self.known], self.variances[self.known] = values, by_card[cards]

    def mean(self, weights: Floats) -> float:
        """The mean outcome of a policy, or NaN."""
        total = weights[self.known].sum()
        return float(np.nansum(weights * self.outcomes) / total) if total else math.nan

    def _doubts(self) -> Floats:
        """The share of reports that each card loses, if that is clearly more than others lose."""
        records, cells = self.views.records, self.cells
        usual = np.bincount(cells, ~self.known)[cells] / np.bincount(cells)[cells]
        # One person's reports may be lost together, so a pair counts once.
        _, once = np.unique(records["person"] + records["card"], return_index=True)
        cards = records["card"][once]
        shown, lost, due = (np.bincount(cards, x) for x in (None, ~self.known[once], usual[once]))
        chances = special.bdtrc(lost - 1, shown, due / np.maximum(shown, 1))
        return np.asarray((chances * len(shown) < _FALSE_ALARM) * lost / np.maximum(shown, 1))


class Contrast:
    """The policy with the weights `ours` against that with `theirs`, on the views `rows`.

    Where they do not `differ` they are known to choose alike. `stale` is the share of each period's
    comparison that no longer holds today. If `as_served`, every view has the same say.
    """

    def __init__(
        self,
        evidence: Evidence,
        rows: Ints,
        ours: Floats,
        theirs: Floats,
        *,
        differ: Bools | bool = True,
        stale: Floats | None = None,
        as_served: bool = False,
    ) -> None:
        self._evidence, self._as_served = evidence, as_served
        known = evidence.known[rows]
        rows, differ = rows[known], np.broadcast_to(differ, known.shape)[known]
        _, first, cells = np.unique(evidence.cells[rows], return_index=True, return_inverse=True)
        self.periods, self._cells = evidence.periods[rows[first]], cells
        self._persons = np.unique(evidence.views.records["person"][rows], return_inverse=True)[1]
        self._sizes, differing = np.bincount(cells), np.bincount(cells, differ)
        weights = np.array([ours, theirs])[:, known] * differ
        totals = np.array([np.bincount(cells, one) for one in weights])
        share, empty = differing / self._sizes, (totals == 0).any(axis=0)
        # Each view's part in its cell's two means, which are over the views that differ.
        self._parts = weights * (share * ~empty / np.maximum(totals, 1e-30))[:, cells]
        outcomes, (plus, minus) = evidence.residuals[rows], self._parts
        self._gains, self._shares = np.bincount(cells, (plus - minus) * outcomes), share * ~empty
        base = np.bincount(cells, minus * outcomes) / np.maximum(share, _TINY)
        self._influence = (plus - minus) * (outcomes - base[cells])
        self._slope = (differ - share[cells]) / self._sizes[cells] - plus  # by the gain
        noise = (plus - minus) ** 2 * evidence.variances[rows]
        # What was served includes the luck of the draw, even where the two policies are one.
        self._noise = np.bincount(cells, noise + as_served * plus * minus * evidence.variance)
        # A cell may lack a side, and its next person may be unlike the few that it has.
        people = np.bincount(np.unique(self._persons * len(first) + cells) % max(len(first), 1))
        self._noise = self._noise + evidence.variance * (2 * (share * empty) ** 2 + people**-2.0)
        by_chance = np.sqrt([np.bincount(cells, one**2) for one in weights])
        lacking = np.maximum(differing - totals - by_chance, 0).sum(axis=0) / self._sizes
        doubts = _LOST_WEIGHT * evidence.doubts[evidence.views.records["card"][rows]]
        lacking = lacking + np.bincount(cells, abs(plus - minus) * doubts)
        self._unmeasured = lacking + (0 if stale is None else stale[self.periods])

    def lift(self, periods: range = range(2**31)) -> Lift:
        """The gain in these periods."""
        chosen = (self.periods >= periods.start) & (self.periods < periods.stop)
        if not (self._evidence.range and chosen.any()):
            return unknown_lift()
        weights = self._sizes * chosen if self._as_served else self._best_weights(chosen)
        weights = weights / weights.sum()
        value, unmeasured = float(weights @ self._gains), weights @ self._unmeasured
        gain, by_view = value / max(weights @ self._shares, _TINY), weights[self._cells]
        influence = np.bincount(self._persons, by_view * (self._influence + gain * self._slope))
        parts = by_view * self._parts
        people = _effective(np.array([np.bincount(self._persons, one) for one in parts]))
        # Student's t allows for few people. Where each has one view, all views of their cards say
        # what the error is. It is never less, since a small sample may lack the large rewards.
        freedom = people - 1 + _PRIOR_VIEWS * (people / _effective(parts)) ** 2
        if unmeasured > 0.9 or freedom < 1:
            return unknown_lift()
        errors = -special.stdtrit(freedom, special.ndtr(-ERRORS))
        noise = max(
            errors * math.sqrt(influence @ influence * (1 + 1 / freedom)),
            ERRORS * math.sqrt(weights**2 @ self._noise),
        )
        margin = math.hypot(noise, ERRORS * unmeasured * max(self._evidence.gap, abs(gain)) / 2)
        if margin > 2 * self._evidence.range:
            return unknown_lift()
        return Lift(value=value, low=value - margin, high=value + margin)

    def _best_weights(self, chosen: Bools) -> Floats:
        """Those of the cells that give the least error. They depend on which cards were shown, and
        not on the gains."""
        weights, scale = np.zeros(len(chosen)), math.sqrt(self._evidence.variance) or 1
        noise, unmeasured = np.sqrt(self._noise[chosen]), self._unmeasured[chosen]
        terms = [*np.diag(noise), unmeasured * self._evidence.gap / 2, np.full_like(noise, scale)]
        weights[chosen] = optimize.nnls(np.array(terms) / scale, np.eye(len(terms))[-1])[0]
        return weights


class Served(Evidence):
    """The views as they were shown, against what the same people would have got otherwise."""

    def __init__(self, views: Views, outcomes: Floats) -> None:
        super().__init__(views, outcomes)
        records, self._all = views.records, np.arange(len(views))
        self._compared = np.flatnonzero(records["incumbent"] != NO_CARD)
        usual = records["card"] == records["incumbent"]
        self.departures = len(self._compared) - int(usual.sum())
        self.compared = int(self.known[self._compared].sum())
        self._random = 1 / (records["allowed"] * records["probability"])
        self._usual = usual / records["probability"]
        for position in range(2, records["position"].max(initial=1) + 1):
            rows = np.flatnonzero(records["position"] == position)  # weigh the feed down to there
            self._random[rows] *= self._random[rows - 1]
            self._usual[rows] *= self._usual[rows - 1]
        self.random_reward, self.incumbent_reward = map(self.mean, (self._random, self._usual))

    def over_random(self) -> Contrast:
        return Contrast(self, self._all, np.ones(len(self._all)), self._random, as_served=True)

    def over_incumbent(self) -> Contrast:
        rows = self._compared
        return Contrast(self, rows, np.ones(len(rows)), self._usual[rows], as_served=True)

    def random_over_incumbent(self) -> Contrast:
        rows = self._compared
        return Contrast(self, rows, self._random[rows], self._usual[rows])


def _effective(parts: Floats) -> float:
    """How many equal columns would make as steady a variance as these do (Satterthwaite)."""
    squares = (parts**2).sum(axis=0)
    return float(squares.sum() ** 2 / (squares @ squares)) if squares.any() else 1.0


def _periods(batches: Ints) -> Ints:
    """Each view's period, from 0. A period is whole batches, and older periods are longer."""
    firsts, stop = np.flatnonzero(np.diff(batches, prepend=-1)), len(batches)
    starts = np.zeros(len(batches), np.intp)
    while (start := stop - max(_PERIOD_VIEWS, _PERIOD_SHARE * (len(batches) - stop))) > 0:
        stop = firsts[firsts.searchsorted(start, side="right") - 1]
        starts[stop] = stop >= _PERIOD_VIEWS
    return np.asarray(starts.cumsum())


def _user_levels(users: Floats, rewards: Floats) -> Floats:
    """The part of each reward that its user's features predict, whatever the card.

    It cancels in a contrast, so a wrong model costs width and not coverage.
    """
    if len(users) < _VIEWS_A_FEATURE * users.shape[1]:
        return np.zeros(len(users))
    some = thinned(len(users), _SAMPLE)
    centred = users[some] - users[some].mean(axis=0, dtype=float)
    scale = np.ptp(centred, axis=0) + 1e-30
    slopes = np.linalg.lstsq(centred / scale, rewards[some] - rewards[0], rcond=1e-6)[0] / scale
    return np.asarray(np.einsum("ij,j", users, slopes * (scale > 1e-30)))
