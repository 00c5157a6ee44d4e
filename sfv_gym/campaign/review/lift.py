"""The lift of the recommendations, and an interval that rests on the logged probabilities.

The recommendations were chosen from the views that judge them, so there are two estimates:

- *Held out*: each view judges the card that was recommended before it was learned from. This has
  no winner's curse, and it lags while the recommendations improve. It gives the lower bound.
- *In sample*: each view judges the card that is recommended now. This errs upwards, and gives the
  upper bound. It also pulls the lower bound down, should the recommendations have got worse.

Each is a self-normalised inverse-propensity contrast within a period, and periods are pooled by
weights that do not depend on their rewards (Hadad et al., 2021). The bounds rest on a
normal approximation, and allow for any number of looks.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from sfv_gym.campaign.review.looks import ONE_LOOK, Look
from sfv_gym.campaign.views import NO_CARD, Views
from sfv_gym.stats.arrays import Bools, Floats, Ints, blocks

_PERIODS = 50  # small batches are merged into about this many periods,
_PERIOD_VIEWS = 100  # of at least this many views
_PRIOR_VIEWS = 10  # a variance seen on fewer views than this is mostly replaced by the overall one
_VIEWS_A_FEATURE = 20  # with fewer, a regression on the users' features mostly adds noise
_MOST_SKEWED = 3.5  # standard errors; the correction for skewness is a series, and overshoots
_USUAL_CRITICAL = 3.0  # standard errors, where a rough width will do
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


@dataclass(frozen=True)
class _Contrast:
    """A difference of mean rewards, and its standard error.

    The latest batch has the share `news` of its variance. `slack` allows for a changed catalogue.
    """

    value: float = 0.0
    error: float = math.inf
    news: float = 0.0
    slack: float = 0.0
    skew: float = 0.0

    def bound(self, errors: float) -> float:
        """So many `errors` above the value, or below it if they are negative."""
        # A sample that lacks its share of the long tail has both a low mean and a low error, so
        # the bound on that side reaches further (Johnson, 1978).
        side, count = math.copysign(1, errors), abs(errors)
        corrected = count + side * self.skew * (2 * count**2 + 1) / 6
        count = max(count, min(corrected, _MOST_SKEWED))
        return self.value + side * (count * self.error + self.slack)


class LiftEvidence:
    """Settled views with rewards, and what they say of the lift.

    Args:
        views: The views.
        now: The card that is recommended to each of their users now.
        live: Whether each card is in the catalogue now, and lastly False for `NO_CARD`.
        unoffered: For each view, the share of today's catalogue that was not yet there.
        settled: The campaign's settled views, of which `views` are the latest with rewards.
        planned: The views that it set out to explore with.
    """

    def __init__(
        self, views: Views, now: Ints, live: Bools, unoffered: Floats, settled: int, planned: int
    ) -> None:
        self._records = records = views.records
        self._look = Look(settled, int((records["batch"] == records["batch"][-1]).sum()), planned)
        self._now, self._live, self.unoffered = now, live, unoffered
        self._periods = _periods(records)
        self._ends = np.bincount(self._periods).cumsum()
        rewards = records["reward"]
        self._outcomes = rewards - _user_levels(views.users, rewards)
        self._deviation, self._range = float(rewards.std()), float(np.ptp(rewards))
        # The size of the rewards that make up the variance: 1 for clicks, however rare.
        squares = (rewards - rewards.mean()) ** 2
        self._jump = float(squares @ np.sqrt(squares) / max(squares.sum(), _TINY))
        self._skew = float(np.mean(((rewards - rewards.mean()) / (self._deviation or 1)) ** 3))
        # How far cards that came or went are taken to differ from the rest, at the least.
        self._card_gap = min(self._deviation, float(rewards.mean() - rewards.min()))
        self._even = 1 / (records["allowed"] * records["probability"])
        self._random = live[records["card"]] * self._even

    @property
    def random_reward(self) -> float:
        """The mean reward of a random allowed card."""
        weights = self._random if self._random.any() else self._even
        return float(np.average(self._records["reward"], weights=weights))

    def over_random(self) -> Lift:
        """The gain over a random allowed card."""
        return self._lift(self._now != NO_CARD, self._random, self.unoffered)

    def over_incumbent(self) -> Lift:
        """The gain over the incumbent's choice, among the views that had one that is still live."""
        incumbents = self._records["incumbent"]
        among = self._live[incumbents]
        return self._lift(among, self._weights(incumbents), np.zeros(len(among)))

    def curve(self) -> Floats:
        """Each period's last view, and its held-out lift with one look's bounds, as a row."""
        points, best = [], self._records["best"]
        weights = self._weights(best)
        for start, stop in zip([0, *self._ends], self._ends, strict=False):
            rows = start + np.flatnonzero(best[start:stop] != NO_CARD)
            one = self._contrast(
                rows, weights, self._even, np.zeros_like(rows), np.zeros(len(self._ends))
            )
            if 0 < one.error < math.inf and np.count_nonzero(weights[rows]) >= _PRIOR_VIEWS:
                bounds = one.bound(-ONE_LOOK), one.bound(ONE_LOOK)
                points.append([self._records["view"][stop - 1], one.value, *bounds])
        return np.reshape(points, (-1, 4))

    def _weights(self, cards: Ints) -> Floats:
        return np.asarray((self._records["card"] == cards) / self._records["probability"])

    def _lift(self, among: Bools, baseline: Floats, stale: Floats) -> Lift:
        """Over the policy whose weights are `baseline`, which misses a share `stale` of its aim."""
        best = self._records["best"]
        usable = self._live[best]
        rows = np.flatnonzero(among & usable)
        changed = self._by_period(np.where(usable, stale, 1), among & (best != NO_CARD))
        held_out = self._contrast(rows, self._weights(best), baseline, np.zeros_like(rows), changed)
        # A card that is newly recommended was seldom shown. Taking each card's users apart keeps
        # its large weights from swamping the rest.
        rows, changed = np.flatnonzero(among), self._by_period(stale, among)
        strata = np.unique(self._now[rows], return_inverse=True)[1]
        in_sample = self._contrast(rows, self._weights(self._now), baseline, strata, changed)
        # Equal rewards, such as no click so far, give no scale.
        if not self._range or in_sample.error == math.inf:
            return unknown_lift()
        least, most = in_sample.bound(-ONE_LOOK), in_sample.bound(ONE_LOOK)
        critical = self._look.critical_value
        low = max(min(held_out.bound(-critical(held_out.news)), least), -self._range)
        high = min(in_sample.bound(critical(in_sample.news)), self._range)
        return Lift(value=min(max(held_out.value, least, low), most, high), low=low, high=high)

    def _by_period(self, values: Floats, among: Bools) -> Floats:
        counts = np.bincount(self._periods, among)
        return np.asarray(np.bincount(self._periods, values * among) / np.maximum(counts, 1))

    def _contrast(
        self, rows: Ints, target: Floats, baseline: Floats, strata: Ints, stale: Floats
    ) -> _Contrast:
        """The mean outcome under the weights `target`, less that under `baseline`, in `rows`.

        `stale` is the share of each period's comparison that today's catalogue has changed.
        """
        periods, outcomes, ends = self._periods[rows], self._outcomes[rows], self._ends
        shares = np.bincount(strata, minlength=1) / max(len(rows), 1)
        cells = periods * len(shares) + strata
        ours = _CellMeans(cells, (len(ends), len(shares)), target[rows], outcomes)
        theirs = _CellMeans(periods, (len(ends), 1), baseline[rows], outcomes)
        sizes = ours.sizes * (shares * theirs.sizes)
        sizes /= np.maximum(ours.sizes + shares * theirs.sizes, _TINY)

        # Later periods count for more, because they are more like the present.
        weights = ends[:, None] * sizes
        weights[: self._first_period(sizes.sum(axis=1), stale)] = 0
        seen = weights.any(axis=0)
        if not seen.any():
            return _Contrast()
        weights /= np.where(seen, weights.sum(axis=0), 1)
        gains = (weights * (ours.means - theirs.means)).sum(axis=0)
        weights *= shares / shares[seen].sum()
        value = float(weights.sum(axis=0) @ gains)

        residuals = outcomes - theirs.means[periods, 0]
        plus, minus = (
            weights.ravel()[cells] * ours.parts,
            weights.sum(axis=1)[periods] * theirs.parts,
        )
        gained, forgone = plus * (residuals - gains[strata]), minus * residuals
        influence = gained - forgone
        # The overall variance stands in where a stratum has few views of its card, or none.
        few = _PRIOR_VIEWS / (_PRIOR_VIEWS + (ours.sizes * (weights > 0)).sum(axis=0))
        unseen = few @ (weights**2 / np.maximum(ours.sizes, 1)).sum(axis=0)
        unseen += (shares[~seen] ** 2).sum()
        # Where rewards are rare, either side may lack one by chance, and so look steady.
        missed = self._jump**2 * ((plus @ plus) ** 2 + (minus @ minus) ** 2)
        error = math.sqrt(influence @ influence + unseen * self._deviation**2 + missed)
        slack = float(weights.sum(axis=1) @ stale) * max(abs(value), self._card_gap)
        variances = (weights**2 / np.maximum(sizes, _TINY)).sum(axis=1)
        in_latest_batch = self._look.latest / np.diff(ends, prepend=0)[-1]
        news = variances[-1] / variances.sum() * in_latest_batch
        skew = self._skew * (_skew_kept(plus, gained, error) - _skew_kept(minus, forgone, error))
        return _Contrast(value, error, news, slack, skew)

    def _first_period(self, sizes: Floats, stale: Floats) -> int:
        """Where to begin so that the interval is narrowest: earlier catalogues widen it."""

        def onwards(values: Floats) -> Floats:
            return values[::-1].cumsum()[::-1]

        weights = self._ends * sizes
        noise = _USUAL_CRITICAL * self._deviation * np.sqrt(onwards(weights * self._ends))
        margins, totals = noise + self._card_gap * onwards(weights * stale), onwards(weights)
        return int(np.argmin(margins[totals > 0] / totals[totals > 0])) if totals[0] else 0


class _CellMeans:
    """Weighted mean outcomes by cell, their effective numbers of views, and each view's part."""

    def __init__(
        self, cells: Ints, shape: tuple[int, int], weights: Floats, outcomes: Floats
    ) -> None:
        def total(values: Floats) -> Floats:
            return np.bincount(cells, values, math.prod(shape)).reshape(shape).astype(float)

        self.parts = weights / np.maximum(total(weights).ravel()[cells], _TINY)
        self.means = total(self.parts * outcomes)
        self.sizes = total(self.parts) / np.maximum(total(self.parts**2), _TINY)


def _skew_kept(parts: Floats, influence: Floats, error: float) -> float:
    """How much of one reward's skewness a mean by `parts` passes to an estimate with `error`."""
    share = influence @ influence / max(error**2, _TINY)
    return float((parts**3).sum() * (share / (parts @ parts)) ** 1.5)


def _periods(records: NDArray[np.void]) -> Ints:
    """Each view's period: whole batches under one catalogue, all with a `best` card or none."""
    least = max(_PERIOD_VIEWS, len(records) // _PERIODS)
    batches = np.append(1 + np.flatnonzero(np.diff(records["batch"])), len(records))
    advised = np.add.reduceat(records["best"] != NO_CARD, np.append(0, batches[:-1])) > 0
    kinds = 2 * records["catalogue"][batches - 1] + advised
    starts, start = np.zeros(len(records), np.intp), 0
    for stop in np.append(batches[:-1][np.diff(kinds) != 0], len(records)):
        while start < stop:
            starts[start] = 1
            start = batches[np.searchsorted(batches, min(start + least, stop))]
    return np.asarray(starts.cumsum() - 1)


def _user_levels(users: Floats, rewards: Floats) -> Floats:
    """The part of each reward that its user's features predict, whatever the card.

    It cancels in a contrast, so a wrong model costs width and not coverage.
    """
    if len(users) < _VIEWS_A_FEATURE * users.shape[1]:
        return np.zeros(len(users))
    centre, scale = users.mean(axis=0, dtype=float), np.ptp(users, axis=0) + 1e-30
    pieces = list(blocks(len(users), users.shape[1]))
    gram, moments = np.zeros((len(centre), len(centre))), np.zeros(len(centre))
    for piece in pieces:
        scaled = (users[piece] - centre) / scale
        gram += scaled.T @ scaled
        moments += (rewards[piece] - rewards[0]) @ scaled
    slopes = np.linalg.solve(gram + _PRIOR_VIEWS * np.eye(len(centre)), moments) / scale
    return np.concatenate([(users[piece] - centre) @ slopes for piece in pieces])
