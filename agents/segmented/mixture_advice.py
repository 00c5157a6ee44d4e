"""From a mixture's posterior to each user's set, and the chance that the set is valid."""

from __future__ import annotations

from itertools import combinations_with_replacement

import numpy as np

from sfv_gym.stats.arrays import Bools, Floats, Ints, blocks, distinct_rows
from sfv_gym.stats.goal import Goal
from sfv_gym.stats.mixture import Mixture
from sfv_gym.stats.sure_sets import shortlist, surest_sets

_LEVELS = 40  # memberships are rounded to this many steps, so that like users share one answer
_SHARP_DRAWS, _GRADUAL_DRAWS = 400, 48  # a gradual model needs draws for many more answers


def advise(
    model: Mixture, memberships: Floats, cards: Floats, goal: Goal
) -> tuple[Floats, Bools, Floats, Ints]:
    """Scores, sets and the sets' chances, one row per answer; and each user's answer."""
    levels = np.rint(memberships * _LEVELS).astype(np.uint8)
    first, groups = distinct_rows(levels)
    blends = levels[first] / levels[first].sum(axis=1, keepdims=True)
    scores = blends @ (model.thetas @ cards.T)
    # The draws are fixed, so that asking for advice changes nothing and always gives the same.
    rng = np.random.default_rng(0)
    if model.gradual:
        sets, chances = _for_blends(
            model.draws(_GRADUAL_DRAWS, rng) @ cards.T, blends, scores, goal
        )
    else:
        sets, chances = _for_doubts(model.draws(_SHARP_DRAWS, rng), cards, blends, goal)
    return scores, sets, chances, groups


def _for_blends(
    rewards: Floats, blends: Floats, scores: Floats, goal: Goal
) -> tuple[Bools, Floats]:
    """Each user's rewards are a blend of the segments' `rewards`, (draws, segments, cards)."""
    by_card = np.ascontiguousarray(rewards.transpose(2, 0, 1))
    sets, chances = np.zeros(scores.shape, bool), np.empty(len(scores))
    leading = shortlist(scores, goal)
    for block in blocks(len(blends), leading.shape[1] * len(rewards)):
        chosen = by_card[leading[block]]
        drawn = chosen.reshape(len(chosen), -1, blends.shape[1]) @ blends[block, :, None]
        picks, chances[block] = surest_sets(drawn.reshape(chosen.shape[:3]).swapaxes(1, 2), goal)
        np.put_along_axis(sets[block], leading[block], picks, axis=1)
    return sets, chances


def _for_doubts(thetas: Floats, cards: Floats, doubts: Floats, goal: Goal) -> tuple[Bools, Floats]:
    """Each user is in one segment. On offer are each segment's set and each pair's compromise."""
    leading = shortlist(thetas.mean(axis=0) @ cards.T, goal)
    relevant = np.unique(leading)
    rewards = thetas.swapaxes(0, 1) @ cards[relevant].T
    pairs = combinations_with_replacement(range(len(rewards)), 2)
    offers = np.vstack(
        [
            surest_sets(rewards[list({a, b})].reshape(1, -1, len(relevant)), goal)[0]
            for a, b in pairs
        ]
    )
    counts = offers.T.astype(int)
    validity = []
    for draws in rewards:
        wanted, allowed = goal.classes(draws)
        valid = goal.is_valid(
            offers.sum(1), wanted @ counts, wanted.sum(1)[:, None], ~allowed @ counts
        )
        validity.append(valid.mean(axis=0))
    chances = doubts @ np.array(validity)
    sets = np.zeros((len(doubts), len(cards)), bool)
    sets[:, relevant] = offers[chances.argmax(axis=1)]
    return sets, chances.max(axis=1)
