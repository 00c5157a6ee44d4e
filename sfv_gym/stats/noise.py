"""Upper bounds on the noise, for confidence widths."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import chdtrc

from sfv_gym.stats.arrays import Floats
from sfv_gym.stats.rewards import MOST_OUTLIERS, RewardSums, usual_range

_RATES = 32 * 0.5 ** np.arange(1, 21)
_ROUNDING = 1e-6  # residuals below this share of the rewards' range are rounding errors
_FALSE_ALARM = 1e-5  # the chance, at one look, that Gaussian noise seems larger than it is


def noise_ceiling(rss: float, freedom: float, alpha: float) -> float:
    """An upper bound on Gaussian σ that holds at all times; infinite while it is too early.

    exp(−t · rss / σ²) (1 + 2t)^(freedom / 2) is a martingale for each t > 0. By Ville's inequality
    and a union over halving values of t, the bound ever fails with probability at most `alpha`.
    """
    room = freedom / 2 * np.log1p(2 * _RATES) - math.log(len(_RATES) / alpha)
    best = float((room / _RATES).max())
    return math.sqrt(rss / best) if best > 0 else math.inf


def noise_bound(
    sums: RewardSums, fitted: Floats, freedom: float, alpha: float, given: float | None = None
) -> float:
    """The standard deviation to use in confidence widths, for rewards of any shape.

    It allows for rare events, heavy tails, and cards that are noisier than the rest. It scales with
    the rewards' unit, and does not depend on their offset.

    Args:
        sums: The rewards, with any outliers capped.
        fitted: The model's mean reward for each card.
        freedom: The number of rewards less the number of fitted parameters.
        alpha: The chance that the bound may be too low.
        given: The noise that the problem states. It is returned as it is while the residuals look
            like Gaussian noise of at most that size, and the result is never below it.

    Returns:
        The bound. Without `given`, it is infinite until enough rewards differ from the others.
    """
    squares, _, fourths = sums.about(fitted)
    rss, fourth = float(squares.sum()), float(fourths.sum())
    low, high = usual_range(sums.extremes, sums.samples)
    if rss <= (_ROUNDING * sums.spread) ** 2 * sums.samples:
        rss = fourth = 0.0
    if given is not None and not _unlike_gaussian(sums, rss, fourth, freedom, given):
        return given
    bound = math.inf
    if high > low and freedom > MOST_OUTLIERS:
        # A reward at the far end of the range could have stayed unseen if it is this rare.
        bound = (high - low) * math.sqrt(math.log(1 / alpha) / freedom)
        if rss:
            # Satterthwaite: the degrees of freedom of a χ² that varies as much as `rss` does.
            # Gaussian noise keeps all of them, and rare clicks have two each.
            kurtosis = sums.samples * (fourth / rss) / rss
            share = 2 / max(kurtosis - 1, 2)
            pooled = noise_ceiling(rss * share, freedom * share, alpha)
            bound = max(bound, pooled * math.sqrt(_noisiest(sums.counts, squares, fitted, share)))
    # No distribution within the range has more noise than half of it.
    return bound if given is None else max(given, min(bound, sums.spread / 2))


def _unlike_gaussian(
    sums: RewardSums, rss: float, fourth: float, freedom: float, noise: float
) -> bool:
    """Whether the residuals are too large or too heavy-tailed, or rewards pile up at one end."""
    if not noise:
        return rss > 0
    ends, n = sums.extremes, sums.samples
    piled = n > MOST_OUTLIERS and (ends[0] == ends[2] or ends[-1] == ends[-3])
    large = chdtrc(max(freedom, 1), rss / noise / noise) < _FALSE_ALARM
    # Σ z⁴ has mean 3n and variance 96n. The last term is room for a single z of 5.
    heavy = fourth > noise**4 * (3 * n + 6 * math.sqrt(96 * n) + 5**4)
    return bool(piled or large or heavy)


def _noisiest(counts: Floats, squares: Floats, fitted: Floats, share: float) -> float:
    """The variance of the noisiest group of cards over that of all; 1 if none clearly differs.

    Noise often goes with the mean, so a group is one card, or those above or below some mean.
    """
    order = np.flatnonzero(counts)
    order = order[np.argsort(fitted[order], kind="stable")]
    sizes, sums = (
        np.concatenate([x, x.cumsum(), x[::-1].cumsum()]) for x in (counts[order], squares[order])
    )
    ratios, freedoms = sums / sizes * counts.sum() / squares.sum(), sizes * share
    differ = chdtrc(freedoms, freedoms * ratios) < 0.01 / len(sizes)
    return float(ratios[differ].max(initial=1.0))
