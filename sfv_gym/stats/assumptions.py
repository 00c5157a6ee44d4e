"""Tests of the linear model for one kind of user. Each allows for skewed and unequal noise."""

from __future__ import annotations

from itertools import combinations

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtrc, fdtrc, ndtr

from sfv_gym.stats.arrays import Bools, Floats, Ints, blocks, squared_norms
from sfv_gym.stats.least_squares import Tally, information, inverse_root, least_squares
from sfv_gym.stats.rewards import RewardSums

_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)  # where each user feature is cut
_PAIRED_FEATURES = 40  # with no more features than this, each two are also tested together
_FEWEST = 5  # users on the smaller side of a cut


def lack_of_fit(cards: Floats, sums: RewardSums, fitted: Floats, noise: float | None) -> float:
    """Test whether the cards' mean rewards are linear in their features.

    Each card's mean is compared with the fit, in units of that card's own noise or of the common
    noise, whichever is larger. So a single click or long view cannot reject the model. That has
    little power on many cards with a few heavy-tailed rewards each, so a second test asks whether
    two residuals of the same card are alike.

    Args:
        cards: Whitened cards, of shape (cards, features).
        sums: Their rewards, with any outliers capped.
        fitted: The least-squares mean of each card.
        noise: The stated noise, or None. It serves where few cards were shown twice.

    Returns:
        The lower p-value. It is 1 where the data cannot tell, as with a feature for each card.
    """
    seen = np.flatnonzero(sums.counts)
    counts, errors = sums.counts[seen], (sums.means - fitted)[seen]
    repeats = sums.samples - len(seen)
    common = max(float(sums.central[0].sum()) / max(repeats, 1), (noise or 0.0) ** 2)
    if not len(seen) or (noise is None and repeats < _FEWEST):
        return 1.0
    # Errors this small beside the rewards' range are rounding.
    rounding = (1e-6 * sums.spread) ** 2
    common, (squares, _, fourths) = max(common, rounding) or 1.0, sums.about(fitted)[:, seen]
    weights = counts / np.maximum(squares / counts / common, 1)
    fit = least_squares(cards[seen], Tally(weights, weights * errors, float(weights @ errors**2)))
    spare = round(len(seen) - (weights.sum() - fit.freedom))
    if spare < 1:
        return 1.0
    score = fit.rss / common
    apart = fdtrc(spare, repeats, score / spare) if noise is None else chdtrc(spare, score)
    # The products of two residuals of one card have mean 0, whatever the noise.
    products = counts @ errors**2 - (squares / counts).sum()
    variance = 2 * (np.maximum(squares**2 - fourths, 0) / counts**2).sum()
    measurable = variance > 0 and squares.sum() > rounding * sums.samples
    return float(min(apart, ndtr(-products / np.sqrt(variance)) if measurable else 1.0))


def user_effect(
    cards: Floats, users: Floats, shown: Ints, residuals: Floats
) -> tuple[float, tuple[int, ...]]:
    """Test whether users with different features prefer different cards.

    This is a score test of each way to cut the users in two. Users who merely give all cards more
    or less do not count as different. The cards must have been chosen without regard to the users.

    Args:
        cards: Whitened cards, of shape (cards, features).
        users: The user of each sample, of shape (samples, user features).
        shown: The card of each sample.
        residuals: Each reward less the pooled fit.

    Returns:
        The p-value, corrected for the number of cuts, and the one or two user features of the best.
    """
    sides, features = _cuts(users)
    if not features or not np.ptp(residuals):
        return 1.0, ()
    n, errors = len(shown), (residuals - residuals.mean()) / np.abs(residuals).max()
    centred = cards - np.bincount(shown, minlength=len(cards)) @ cards / n
    spread = information(centred, np.bincount(shown, errors**2, len(cards)).astype(float))
    if not spread.any():
        return 1.0, ()
    root = inverse_root(spread, 1e-9 * spread.diagonal().max())
    rank = round(float(np.vdot(spread @ root, root)))
    by_card = csr_array((errors, (shown, np.arange(n))), shape=(len(cards), n))
    scores = np.empty(len(sides))
    for block in blocks(len(sides), max(n, len(cards)), 1 << 21):
        contrasts = sides[block] - sides[block].mean(axis=1, keepdims=True)
        moments = (by_card @ contrasts.T).T @ centred
        # A small side that happens to hold the few large rewards has a larger variance.
        squares = contrasts**2
        variances = np.maximum(squares.mean(axis=1), squares @ errors**2 / (errors @ errors))
        scores[block] = squared_norms(moments @ root) / variances
    p_value = float(chdtrc(rank, scores.max())) * len(sides)
    return min(p_value, 1.0), features[int(scores.argmax())]


def _cuts(users: Floats) -> tuple[Bools, list[tuple[int, ...]]]:
    """Each user's side of each cut, of shape (cuts, users), and the features that make the cut."""
    sides: list[Bools] = []
    features: list[tuple[int, ...]] = []
    halves: dict[int, Bools] = {}
    for feature in np.flatnonzero((users != users[:1]).any(axis=0)).tolist():
        values = users[:, feature]
        levels = np.unique(np.quantile(values, _QUANTILES, method="lower"))
        own = [values > x if x < values.max() else values == x for x in levels]
        halves[feature] = min(own, key=lambda side: abs(side.mean() - 0.5))
        sides += own
        features += [(feature,)] * len(own)
    if len(halves) <= _PAIRED_FEATURES:
        features += combinations(halves, 2)
        sides += [first ^ second for first, second in combinations(halves.values(), 2)]
    kept = [i for i, side in enumerate(sides) if _FEWEST <= side.sum() <= len(users) - _FEWEST]
    return np.array([sides[i] for i in kept]), [features[i] for i in kept]
