"""The search for the cut of one user feature that best separates two preferences."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtri

from sfv_gym.stats.arrays import Bools, Floats, Ints, mid_ranks, squared_norms
from sfv_gym.stats.least_squares import Fit, Moments, information, inverse_root
from sfv_gym.stats.samples import Samples

N_CUTS = 31  # quantiles tried for each feature; `best_cut` then places the chosen one exactly
_SHORTLIST = 2  # features whose best screened cut gets two real regressions
_TIE = 1e-5  # relative; differences below it could come from the processor's rounding


@dataclass(frozen=True)
class Split:
    """Users with `feature` ≤ `cut` go left.

    `gain` is the fall in the residual sum of squares: equation 9's importance times the samples.
    `p_value` is that of an F test or, for rewards like clicks, of a score test. It is multiplied by
    the number of cuts that were on offer.
    """

    feature: int
    cut: float
    gain: float
    p_value: float


def best_split(
    cards: Floats, samples: Samples, moments: Moments | None = None, *, exhaustive: bool = False
) -> Split | None:
    """The best split of `samples`, or None if their users are all alike.

    Every cut is screened by its score statistic, which needs no regression. `exhaustive` fits
    every cut instead, on the rewards as they are, and so maximises equation 9 over the cuts.
    `moments` are those of `samples`, where the caller has them already.
    """
    grids = [quantile_cuts(column) for column in samples.users.T] if len(samples) else []
    offered = sum(map(len, grids))
    if not offered:
        return None
    floor, inflation, sparse = samples.least_variance, 1.0, samples.piled_up and not exhaustive
    used, shown = np.unique(samples.shown, return_inverse=True)
    cards, samples = cards[used], Samples(samples.users, shown, samples.rewards)
    whole = moments or samples.moments(cards)
    parent = whole.fit
    if exhaustive:
        candidates = [(feature, cut) for feature, grid in enumerate(grids) for cut in grid]
    else:
        errors = samples.residuals(cards, parent.theta)
        samples = samples.with_rewards(errors if sparse else _normal_scores(errors))
        whitened = parent.whitened(cards)
        candidates = _screen(whitened, samples, grids)
        moment = np.bincount(samples.shown, samples.rewards, len(cards)) @ cards
        whole = replace(whole, moment=moment, squares=float(samples.rewards @ samples.rewards))
        theta = parent.root @ (moment @ parent.root)
        parent = replace(parent, theta=theta, rss=whole.rss(theta))
        # Chance gains are made of the residual variance weighted by leverage, which exceeds the
        # plain one when rarely shown cards are the noisier ones.
        leverage, errors = squared_norms(whitened)[shown], samples.residuals(cards, theta)
        variance = float(leverage @ errors**2) / max(float(leverage @ (1 - leverage)), 1.0)
        inflation = max(variance / (parent.noise_variance + floor), 1)

    def trial(feature: int, cut: float) -> Split:
        side = samples.users[:, feature] <= cut
        smaller = samples[side if side.mean() < 0.5 else ~side].moments(cards)
        rss, freedom = np.add(smaller.residual(), (whole - smaller).residual()).tolist()
        gain, p_value = _f_test(parent, rss, freedom, floor, inflation)
        if sparse:
            p_value = _score_test(cards, samples, side, floor)
        return Split(feature, float(cut), gain, min(p_value * offered, 1.0))

    splits = [trial(*candidate) for candidate in candidates]
    # Of splits that differ only by rounding, as on a flag and on its opposite, the first is taken.
    if not exhaustive:
        least = min(split.p_value for split in splits)
        splits = [split for split in splits if split.p_value <= least * (1 + _TIE)]
    return splits[_first_largest(np.array([split.gain for split in splits]))]


def best_cut(values: Floats, left_cost: Floats, current: float) -> float:
    """The cut of `values` with the least total of `left_cost` at or below it.

    `left_cost[i]` is what row i loses by going left instead of right. Both sides keep a row.
    Of equally good cuts, the nearest to `current` is taken.
    """
    order = np.argsort(values)
    ordered = values[order]
    ends = np.flatnonzero(ordered[1:] > ordered[:-1])
    if not len(ends):
        return current
    totals = np.cumsum(left_cost[order])[ends]
    ends = ends[totals <= totals.min() + _TIE**2 * np.abs(left_cost).sum()]
    cuts = between(ordered[ends], ordered[ends + 1])
    return float(cuts[np.abs(cuts - current).argmin()])


def between(low: Floats, high: Floats) -> Floats:
    """A cut that `low` is at or below and `high` is above: halfway, where floats allow."""
    middle = low + (high - low) / 2
    return np.where(middle < high, middle, low)


def quantile_cuts(values: Floats) -> Floats:
    """Cuts between neighbouring distinct values: all of them, or those at `N_CUTS` quantiles."""
    ordered = np.sort(values)
    ends: Ints = np.flatnonzero(ordered[1:] > ordered[:-1])
    if len(ends) > N_CUTS:
        quantiles = np.arange(1, N_CUTS + 1) * len(values) / (N_CUTS + 1)
        ends = ends[np.unique(np.searchsorted(ends, quantiles).clip(max=len(ends) - 1))]
    return between(ordered[ends], ordered[ends + 1])


def _normal_scores(residuals: Floats) -> Floats:
    """Normal quantiles in the order, and of the size, of `residuals`.

    The F test raises many false alarms on residuals as heavy-tailed as view times'.
    """
    size = float(np.sqrt(np.mean(residuals**2)))
    # Residuals that differ only by rounding, such as those of cards seen once, share a rank.
    coarse = np.round(residuals / (_TIE * size or 1.0))
    return np.asarray(size * ndtri(mid_ranks(coarse) / len(residuals)))


def _first_largest(gains: Floats) -> int:
    """The position of the first gain that is the largest, but for rounding."""
    return int((gains >= gains.max() * (1 - _TIE)).argmax())


def _screen(whitened: Floats, samples: Samples, grids: list[Floats]) -> list[tuple[int, float]]:
    """The most promising cuts. `samples` hold residuals, and Σ w wᵀ = I over their cards w.

    A side with the share h of the information has a sum of residual × w whose squared length, over
    h(1 − h), is about the gain of the split.
    """
    n_cards, leverage = len(whitened), squared_norms(whitened)[samples.shown]
    leverage /= leverage.sum() or 1.0
    found: dict[tuple[int, float], float] = {}
    for feature, grid in enumerate(grids):
        if len(grid):
            bins, size = np.searchsorted(grid, samples.users[:, feature]), len(grid) + 1
            sums = np.bincount(bins * n_cards + samples.shown, samples.rewards, size * n_cards)
            scores = (sums.reshape(size, n_cards) @ whitened).cumsum(axis=0)
            shares = np.bincount(bins, leverage, size).cumsum()[:-1]
            centred = scores[:-1] - shares[:, None] * scores[-1]
            gains = squared_norms(centred) / (shares * (1 - shares) + 1e-12)
            found[feature, float(grid[_first_largest(gains)])] = gains.max()
    shortlist: list[tuple[int, float]] = []
    while found and len(shortlist) < _SHORTLIST:
        shortlist.append(list(found)[_first_largest(np.array(list(found.values())))])
        del found[shortlist[-1]]
    return shortlist


def _score_test(cards: Floats, errors: Samples, side: Bools, least_variance: float) -> float:
    """A p-value that a few large residuals cannot make small, on whichever side they fall.

    Each residual's own square is its variance, weighted as on its side or as on a random one.
    """
    contrast = side - side.mean()
    variances = np.maximum(contrast**2, contrast.var()) * (errors.rewards**2 + least_variance)
    spread = information(cards, np.bincount(errors.shown, variances, len(cards)).astype(float))
    root = inverse_root(spread, 1e-9 * spread.diagonal().max() + 1e-200)
    score = np.bincount(errors.shown, contrast * errors.rewards, len(cards)) @ cards @ root
    return float(chdtrc(max(round(float(np.vdot(spread @ root, root))), 1), score @ score))


def _f_test(
    parent: Fit, rss: float, freedom: float, least_variance: float, inflation: float
) -> tuple[float, float]:
    """The gain and the p-value of a split whose two regressions leave this `rss` and `freedom`."""
    gain, added = max(parent.rss - rss, 0.0), parent.freedom - freedom
    if freedom < 0.5 or added < 0.5:
        return gain, 1.0
    variance = max(inflation * rss / freedom, least_variance)
    return gain, float(fdtrc(added, freedom, gain / added / variance))
