"""People who have wildly many views and respond unlike the others, as bots do."""

from __future__ import annotations

import numpy as np
from scipy.special import chdtrc

from sfv_gym.stats.arrays import Bools, Floats, Ints, earlier_repeats
from sfv_gym.stats.rewards import FENCE

_CHANCE = 1e-3  # how often busy people who respond like the others may be taken for bots
_TINY = 1e-100  # stands in for a divisor of 0


def usual_views(people: Ints, cards: Ints, rewards: Floats) -> Bools:
    """Marks the views to learn from: all of them, but only an even part of any bots'.

    Those keep `FENCE` times as many as anyone has outside the busiest 1%, or the busiest ten. An id
    that guests share is as busy as a bot, but it likes the cards that others like.
    """
    counts = np.bincount(people)
    ranked, kept = np.sort(counts[counts > 0])[::-1], np.ones(len(people), bool)
    busiest = max(len(ranked) // 100, min(len(ranked) // 8, 10))
    most = FENCE * ranked[busiest:].max(initial=0)
    busy = (counts > most)[people]
    if busy.any() and _differ(busy, cards, rewards):
        kept[busy] = earlier_repeats(people[busy]) * most % counts[people[busy]] < most
    return kept


def _differ(group: Bools, cards: Ints, rewards: Floats) -> bool:
    """Whether a `group` of views likes other cards than the rest, or responds wildly more or less.

    It is a χ² test of the cards' means, after the group's are scaled by up to `FENCE`.
    """
    cells, size, rewards = 2 * cards + group, 2 * int(cards.max()) + 2, rewards - rewards.min()
    counts, sums, squares = (
        np.bincount(cells, x, size).reshape(-1, 2) for x in (None, rewards, rewards**2)
    )
    variances = squares.sum(0) / counts.sum(0) - (sums.sum(0) / counts.sum(0)) ** 2
    shared = counts.all(axis=1)
    counts, (rest, own) = counts[shared], (sums[shared] / counts[shared]).T
    weights = 1 / (1 / counts).sum(axis=1)
    scale = np.clip(weights @ own / (weights @ rest or _TINY), 1 / FENCE, FENCE)
    errors = (own - scale * rest) ** 2 / ((variances * [scale**2, 1] / counts).sum(axis=1) + _TINY)
    return bool(chdtrc(len(errors), errors.sum()) < _CHANCE)
