"""The chance that one more visit to a community meets someone new, as the log shows it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from sfv_gym.community.planning.audience import Audience
from sfv_gym.community.planning.unseen import RARE, Saturation
from sfv_gym.stats.arrays import Floats, Ints

# People are tabled by their visits: exactly up to 16, and then in steps of about a fifth.
_COUNTS = np.concatenate([np.arange(1, 16), np.geomspace(16, 2**32, 106).round()])
_STEP = 1.35  # the ratio between neighbouring points of a curve
_PEERS = 2  # bands of traffic in each doubling; a community is compared with those in its band
_OUTLIER = 3.0  # standard errors from its peers, past which a community is shrunk less and less
_PAST_HORIZON = 0.01  # the weight of a gain that the log cannot vouch for
_CAUTION = 6.0  # with so many people seen once, a log's worth of visits beyond it counts 2/3
_MOST_UNEVEN = 0.8  # flatter curves would let noise swing the plan too far


class Gains:
    """A falling curve for each community: its gain after each of `visits`, (communities, points).

    A logged visit stands for a fresh one, and the rest of the log for the visits before it. A small
    log is noisy, so each curve is shrunk toward the mean of communities with similar traffic, as
    far as their differences look like noise (the James–Stein rule).
    """

    def __init__(self, audience: Audience, start: Floats, most: float) -> None:
        """`start` is a split in proportion to traffic, and nothing gets over `most` visits."""
        self._audience, traffic = audience, audience.traffic
        self._others = np.maximum(traffic - 1, 1)
        lowest = min(max(start.sum() / traffic.sum() / 100, 1 / traffic.max()), 0.2)
        self._within = np.concatenate([[0], _steps(lowest, 0.3)[:-1], np.linspace(0.3, 1, 8)])
        multiples = np.unique(audience.horizon_multiples)
        beyond = [_steps(1, multiples[-1])[1:], multiples, multiples * (1 + 1e-6)]
        beyond.append(np.geomspace(multiples[-1], max(most, 2 * multiples[-1]), 6))
        self._points = np.unique(np.concatenate([self._within, *beyond]))
        self.visits: Floats = self._others[:, None] * self._points
        self._columns = max(int(_COUNTS.searchsorted(audience.visits.max())) + 1, RARE)
        self._cells = self._cell(audience.community, audience.visits)
        self._band = np.unique(np.floor(np.log2(traffic) * _PEERS), return_inverse=True)[1]
        self.first_missed = self.missed(start)
        self._prior_visits = self._shrinkage(start)
        self._lean = np.maximum(self.visits / np.maximum(start, traffic)[:, None] - 1, 0)
        trusted = self._points <= audience.horizon_multiples[:, None]
        self._discount = np.where(trusted, 1, _PAST_HORIZON)

    def missed(self, allocation: Floats) -> Floats:
        """For each pair of the audience, the chance that the other communities miss the person."""
        audience = self._audience
        stretch = allocation / audience.traffic
        whole = stretch >= 1  # such a community meets everyone in its log
        missed = np.exp(audience.elsewhere(np.log1p(-np.where(whole, 0, stretch))))
        if whole.any():
            missed *= audience.elsewhere(whole) == 0
        return np.asarray(missed)

    def curves(self, missed: Floats) -> Floats:
        """The gains after each of `visits`, among the people whom the others have `missed`."""
        return self._curves(self._table(missed), self._audience.traffic)

    def curves_without(
        self, missed: Floats, folds: Iterable[tuple[Ints, Ints]]
    ) -> Iterator[Floats]:
        """The same without each of `folds` in turn: some pairs, and how many of their visits."""
        audience, whole = self._audience, self._table(missed)
        for pair, size in folds:
            community, visits = audience.community[pair], audience.visits[pair]
            left = visits - size
            table = whole - self._sum(self._cells[pair], missed[pair] * visits)
            table += self._sum(self._cell(community, left), missed[pair] * left)
            logged = audience.traffic - np.bincount(community, size, len(whole))
            yield self._curves(np.maximum(table, 0), logged)

    def at(self, curves: Floats, visits: Floats) -> Floats:
        """`curves` after other numbers of `visits`, of shape (communities, any)."""
        points = self._points
        places = np.interp(visits / self._others[:, None], points, np.arange(len(points)))
        return _interpolate(curves, places)

    def _table(self, missed: Floats) -> Floats:
        """The visits by people who are `missed`, by community and by the person's visits there."""
        return self._sum(self._cells, missed * self._audience.matrix.data)

    def _cell(self, community: Ints, visits: Ints) -> Ints:
        return community * self._columns + _COUNTS.searchsorted(visits)

    def _sum(self, cells: Ints, weights: Floats) -> Floats:
        shape = len(self._band), self._columns
        return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape).astype(float)

    def _curves(self, table: Floats, logged: Floats | Ints) -> Floats:
        # A lone visit shows no repeats, and an empty log shows nothing: both get the usual rates.
        table[logged == 0, 0] = table.sum() / logged.sum() if logged.any() else 1
        repeats = table[:, 0] * (logged <= 1) * self._audience.usual_repeat_rate
        table[:, :2] += repeats[:, None] * [-1, 1]
        shares = table / np.maximum(logged, 1)[:, None]
        stretch = self.visits / np.maximum(logged - 1, 1)[:, None]
        # Each of a person's x logged visits is new to a draw that missed the other x − 1.
        within = shares @ (1 - self._within) ** (_COUNTS[: self._columns, None] - 1)
        gains = _interpolate(within, np.interp(stretch, self._within, np.arange(within.shape[1])))
        people = table[:, :RARE] / _COUNTS[:RARE] / (shares.sum(axis=1, keepdims=True) + 1e-12)
        usual = (2 * self._among_peers(people[:, 1]) + 1) / (self._among_peers(people[:, 0]) + 1)
        saturation = Saturation.fit(people, usual)
        cautious = replace(saturation, unevenness=saturation.unevenness.clip(max=_MOST_UNEVEN))
        gains *= cautious.flow(np.maximum(stretch - 1, 0))
        weights = logged.astype(float)[:, None] + 1e-9
        peers = self._among_peers(gains * weights) / self._among_peers(weights)
        gains += (peers - gains) * (1 - weights / (weights + self._prior_visits[:, None]))
        # A plan that leans far on a few people seen once is a gamble.
        once = gains[:, len(self._within) - 1] * self._audience.traffic
        gains /= 1 + self._lean / (1 + once[:, None] / _CAUTION)
        return np.asarray(gains * self._discount)

    def _among_peers(self, values: Floats) -> Floats:
        """For each community, the sum of `values` over its band."""
        members = self._band == np.arange(self._band.max() + 1)[:, None]
        return np.asarray((members @ values)[self._band])

    def _shrinkage(self, start: Floats) -> Floats:
        """The visits that its peers' mean is worth to each community, by the gains at `start`."""
        audience, logged = self._audience, self._audience.traffic
        stretch = np.minimum(start.sum() / logged.sum(), 1)
        unmet = (1 - stretch) ** (_COUNTS[: self._columns] - 1)
        new = self.first_missed * np.tile(unmet, len(logged))[self._cells]
        gain = audience.total(new * audience.visits) / logged
        count = self._among_peers(np.ones(len(logged)))
        mean = self._among_peers(gain) / count
        # The two visits of a repeat are one piece of evidence, so they count twice in the noise.
        weights = audience.visits * np.minimum(audience.visits, 2)
        squares = audience.total(weights * (new - gain.repeat(audience.members)) ** 2)
        freedom = self._among_peers(logged - 1.0)
        usual = squares.sum() / max((logged - 1).sum(), 1)
        noise = (self._among_peers(squares) + usual) / (freedom + 1) / logged
        scores = (gain - mean) ** 2 / (noise + 1e-18)
        share = np.clip((count - 3) / (self._among_peers(scores) + 1e-9), 0, 0.99)
        share /= np.maximum(scores / _OUTLIER**2, 1)
        return np.asarray(logged * share / (1 - share))


def _interpolate(rows: Floats, places: Floats) -> Floats:
    """Each of `rows` at its own fractional `places`."""
    left = np.minimum(places.astype(np.intp), rows.shape[1] - 2)
    flat = left + np.arange(len(rows))[:, None] * rows.shape[1]
    before, after = rows.take(flat), rows.take(flat + 1)
    return np.asarray(before + (after - before) * (places - left))


def _steps(low: float, high: float) -> Floats:
    return np.geomspace(low, high, int(np.log(high / low) / np.log(_STEP)) + 2)
