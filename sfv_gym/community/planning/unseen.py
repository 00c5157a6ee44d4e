"""The people that a sample missed, from how many it saw once, twice and so on.

People come at uneven rates. The model is that f(j), the number seen j times, falls as

    (j + 1) · f(j + 1) / f(j) = rate · (1 + unevenness · (j − 1))

for the first few j. `rate` is how often those seen once come in a sample like this, and
`unevenness` is that rate's squared coefficient of variation. Equal rates (unevenness 0), gamma
rates (below 1) and power laws (above 1) all obey it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from sfv_gym.stats.arrays import Floats, Ints

RARE = 4  # people seen more often than this say little about those never seen
# The prior. A narrower one would pull power laws toward gamma rates, and forecast them too low.
_USUAL_UNEVENNESS, _ITS_VARIANCE = 0.4, 4.0
_BETWEEN_GROUPS = 0.1  # the variance of the unevenness among the groups of one log
_EVEN, _MOST_UNEVEN = 1e-6, 8.0


@dataclass(frozen=True)
class Saturation:
    """How the flow of new people falls as a sample grows. Each entry is one group of visits."""

    rate: Floats
    unevenness: Floats
    log_rate_variance: Floats
    unevenness_variance: Floats

    @classmethod
    def fit(cls, tables: Floats, usual_rate: Floats | float = 1.0) -> Saturation:
        """By moments, from rows of f(1) … f(RARE), and a quarter repeat at the `usual_rate`."""
        f1, f2, f3, f4 = tables.T
        rate = (2 * f2 + 0.5) / (f1 + 0.5 / usual_rate)
        repeaters = f2 + 2 * f3 + 1e-9
        measured = ((3 * f3 + 4 * f4) / rate - f2 - f3) / repeaters
        expected_triples = rate * (f2 + f3) / 3 + 1e-9
        noise = 1.5 / expected_triples + 6 / (f2 + 0.5)
        # The groups of one log are alike, so each is shrunk toward what they show together.
        weights = 1 / (noise + _BETWEEN_GROUPS)
        doubt = 1 / (weights.sum() + 1 / _ITS_VARIANCE)
        usual = doubt * (weights @ measured + _USUAL_UNEVENNESS / _ITS_VARIANCE)
        trust = _BETWEEN_GROUPS * weights
        unevenness = usual + trust * (measured - usual)
        variance = trust * noise + (1 - trust) ** 2 * doubt
        return cls(rate, unevenness.clip(_EVEN, _MOST_UNEVEN), 1 / (f2 + 0.5), variance)

    def flow(self, further: Floats) -> Floats:
        """The flow, from 1, after `further` more samples' worth of visits: (groups, points)."""
        rate, unevenness = self.rate[:, None], self.unevenness[:, None]
        return np.asarray(np.exp(-np.log1p(rate * unevenness * further) / unevenness))

    def mean_flow(self, further: Floats) -> tuple[Floats, Floats]:
        """Each group's mean flow over its `further` samples, and that mean's standard error."""

        def mean(rate: Floats, unevenness: Floats) -> Floats:
            growth = rate * unevenness * further + 1e-300
            log = np.log1p(growth)
            return np.asarray(log / growth * special.exprel(log * (1 - 1 / unevenness)))

        factor, step = np.exp(np.sqrt(self.log_rate_variance)), np.sqrt(self.unevenness_variance)
        rate, unevenness = self.rate, self.unevenness
        by_rate = mean(rate / factor, unevenness) - mean(rate * factor, unevenness)
        by_shape = mean(rate, unevenness + step) - mean(rate, unevenness)
        return mean(rate, unevenness), np.hypot(by_rate / 2, by_shape)


def count_table(group: Ints, counts: Ints, groups: int, weights: Floats | None = None) -> Floats:
    """f(1) … f(RARE) for each group, of shape (groups, RARE), from each person's count."""
    cells = group * (RARE + 1) + np.minimum(counts - 1, RARE)
    table = np.bincount(cells, weights, groups * (RARE + 1)).astype(float)
    return table.reshape(groups, -1)[:, :RARE]


def least_sizes(tables: Floats, seen: Ints, confidence: float) -> Ints:
    """A lower confidence bound on each group's size, from its `count_table` and the number `seen`.

    Whatever the rates, at least f(1)² / 2f(2) people are missed on average (Chao's bound). The
    counts are moved to the ends of their Poisson intervals, in the direction that lowers it.
    """
    tail = 1 - confidence
    once = special.gammaincinv(np.maximum(tables[:, 0], 1e-9), tail)
    twice = special.gammaincinv(tables[:, 1] + 1, 1 - tail)
    missed = once**2 / (2 * twice)
    fewest = missed + special.ndtri(tail) * np.sqrt(missed)
    return np.asarray(seen + np.maximum(fewest, 0), np.int64)
