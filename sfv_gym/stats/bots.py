"""People who have wildly many views and respond unlike the others, as bots do."""

from __future__ import annotations

import numpy as np
from scipy.special import chdtrc

from sfv_gym.stats.arrays import Bools, Floats, Ints, earlier_repeats
from sfv_gym.stats.rewards import FENCE

_CHANCE = 1e-3  # how often busy people who respond like the others may be taken for bots


def usual_views(people: Ints, cards: Ints, rewards: Floats) -> Bools:
    """Marks the views to learn from: all of them, but only an even part of any bots'.

    Those keep `FENCE` times as many as anyone has outside the busiest 1%, or the busiest ten. An id
    that guests share is as busy as a bot, but its rewards agree with the others'.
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
    """Whether the cards' mean rewards in a `group` of views differ from the rest's, by χ²."""
    cells, size = 2 * cards + group, 2 * int(cards.max()) + 2
    counts, sums = (np.bincount(cells, x, size).reshape(-1, 2) for x in (None, rewards))
    weights = counts.prod(axis=1) / counts.sum(axis=1).clip(1)
    statistic = weights @ np.diff(sums / counts.clip(1))[:, 0] ** 2 / (rewards.var() or 1)
    return bool(chdtrc(np.count_nonzero(weights), statistic) < _CHANCE)
