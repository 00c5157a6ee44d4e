"""User features on like scales."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sfv_gym.stats.arrays import Floats, thinned

_SAMPLE = 4_000
_WILD = 5.0  # standard deviations
_LONG_TAIL = 1.5  # a standard deviation over the interquartile range; it is 0.74 for a normal


@dataclass(frozen=True, eq=False)
class Scaling:
    """A feature counts only from `low` to `high`, so a later timestamp is read as the last one.

    One with a long tail, such as a count of followers, has a `width`. Further than that from its
    `median`, it is read on a logarithmic scale.
    """

    median: Floats
    width: Floats
    centre: Floats
    scale: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, users: Floats) -> Scaling:
        sample = users[thinned(len(users), _SAMPLE)]
        lower, median, upper = np.quantile(sample, [0.25, 0.5, 0.75], axis=0)
        width = (upper - lower) / 2 * (sample.std(axis=0) > _LONG_TAIL * (upper - lower))
        constant = np.ptp(sample, axis=0) <= 1e-9 * np.abs(median)
        sample = _compressed(sample, median, width)
        centre, spread, low, high = (f(sample, axis=0) for f in (np.mean, np.std, np.min, np.max))
        # A rare category is expected to matter as much as a common one.
        flags = ((sample == low) | (sample == high)).all(axis=0)
        scale = np.where(constant, np.inf, np.where(flags, (high - low) / 2.5, spread))
        low = np.maximum(low, centre - _WILD * scale)
        high = np.minimum(high, centre + _WILD * scale)
        return cls(median, width, centre, scale, low, high)

    def __call__(self, users: Floats) -> Floats:
        values = _compressed(users, self.median, self.width).clip(self.low, self.high)
        return np.asarray((values - self.centre) / self.scale)


def _compressed(users: Floats, median: Floats, width: Floats) -> Floats:
    values, long = users - median, width > 0
    values[:, long] = np.arcsinh(values[:, long] / width[long])
    return values
