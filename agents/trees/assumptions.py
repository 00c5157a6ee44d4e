"""Whether a bin's own samples contradict what its bounds assume: one linear model for all in it."""

from __future__ import annotations

import math

import numpy as np
from scipy.spatial import KDTree
from scipy.special import chdtrc, ndtr, ndtri

from agents.basis import offset_score
from sfv_gym import Problem
from sfv_gym.stats.arrays import Floats, mid_ranks
from sfv_gym.stats.assumptions import lack_of_fit, user_effect
from sfv_gym.stats.least_squares import Fit
from sfv_gym.stats.rewards import RewardSums
from sfv_gym.stats.samples import Samples

USERS_DIFFER = "users differ in a way that no further cut separates"
_LEVEL = 0.01  # a false alarm only puts the stop off until the next look
_FIT_LEVEL = 0.1  # higher, because offsets that can change the answer are barely significant
_TESTED_ROWS, _NEIGHBOUR_ROWS = 20_000, 5_000  # the latest samples, for the tests on users
_NEIGHBOURS = 8


def objection(problem: Problem, cards: Floats, samples: Samples, fit: Fit, bins: int) -> str:
    """Why the bin with these `samples`, one of so many `bins`, may not finish, or nothing."""
    # With fewer spare samples, a segment of a share δ could well have gone unseen.
    if min(fit.freedom, len(samples)) < math.log(1 / problem.delta) / problem.delta:
        return "there are too few samples to test whether users agree"
    if not np.ptp(samples.rewards):
        return "all rewards are equal"
    sums = RewardSums.of(len(cards), samples.shown, samples.rewards)
    linear = lack_of_fit(cards, sums, cards @ fit.theta, problem.noise)
    if min(linear, chdtrc(1, offset_score(cards, samples))) < _FIT_LEVEL / bins:
        return "the cards' mean rewards are not linear in their features"
    errors = samples.with_rewards(samples.residuals(cards, fit.theta))
    latest = errors[-_TESTED_ROWS:]
    if errors.rewards.var() > samples.least_variance and (
        user_effect(cards, latest.users, latest.shown, latest.rewards)[0] < _LEVEL
        or neighbour_effect(cards, errors[-_NEIGHBOUR_ROWS:]) < _LEVEL
    ):
        return USERS_DIFFER
    # The later half must agree, or one outage would bar the stop for ever.
    parts = samples, samples[len(samples) // 2 :]
    if problem.noise is not None and all(_is_impure(problem, cards, part) for part in parts):
        return f"rewards vary more than noise={problem.noise:.3g} allows, so users may differ"
    return ""


def neighbour_effect(cards: Floats, errors: Samples) -> float:
    """The p-value of a test that users with like features have like residuals on like cards.

    It finds patterns that no cut reveals, such as a chessboard. Where users agree, the product of
    two neighbours' residuals and the likeness of their cards has mean 0, whatever the noise.
    """
    n, varied = len(errors), np.ptp(errors.users, axis=0) > 0
    if not varied.any():
        return 1.0
    ranks = [mid_ranks(column) for column in errors.users.T[varied]]
    # Users with equal features are ordered by arrival, or all would choose the same neighbours.
    places = np.column_stack([*ranks, np.arange(n) / n])
    near = KDTree(places).query(places, min(_NEIGHBOURS + 1, n), eps=0.5)[1]
    own = np.arange(n)[:, None]
    first, second = np.divmod(np.unique(np.minimum(own, near) * n + np.maximum(own, near)), n)
    first, second = first[first < second], second[first < second]
    scores = (cards[errors.shown] - cards[errors.shown].mean(axis=0)) * errors.rewards[:, None]
    terms = np.einsum("ij,ij->i", scores[first], scores[second])
    return float(ndtr(-terms.sum() / (np.linalg.norm(terms) or 1.0)))


def _is_impure(problem: Problem, cards: Floats, samples: Samples) -> bool:
    """Line 11: equation 2's impurity is beyond its sampling error.

    It says nothing where many rewards are zero, as with clicks: their noise follows their mean.
    """
    noise = problem.noise or 0.0
    if noise and samples.piled_up:
        return False
    fit = samples.moments(cards).fit
    error = np.std(samples.residuals(cards, fit.theta) ** 2) / math.sqrt(len(samples))
    room = -ndtri(problem.delta / 10) * error + samples.least_variance
    return bool(fit.noise_variance > noise**2 + room)
