"""The set of cards that is valid in the most draws from a posterior."""

from __future__ import annotations

import numpy as np

from sfv_gym.stats.arrays import Bools, Floats, Ints
from sfv_gym.stats.goal import Goal


def shortlist(scores: Floats, goal: Goal) -> Ints:
    """Each row's leading cards: few enough to draw rewards for, and enough to hold the answer."""
    size = min(2 * (goal.among_top or goal.k) + 12, scores.shape[1])
    return np.argpartition(-scores, size - 1, axis=1)[:, :size]


def surest_sets(rewards: Floats, goal: Goal) -> Bools:
    """For draws of shape (users, draws, cards): each user's set.

    A card is worth including by how much likelier it is to be wanted than to be forbidden. Cards
    are put in that order and every prefix is tried. Of equally safe prefixes, the one nearest in
    size to `Goal.select`'s is taken, as it leaves room on both sides for what the draws missed.
    """
    n_users, _, n_cards = rewards.shape
    flat = goal.classes(rewards.reshape(-1, n_cards))
    wanted, allowed = (marks.reshape(rewards.shape) for marks in flat)
    means = rewards.mean(axis=1)
    merit = wanted.sum(axis=1) + allowed.sum(axis=1)
    order = np.lexsort((-means, -merit), axis=1)[:, : goal.k]
    found, tolerated = (
        np.take_along_axis(marks, order[:, None], axis=2).cumsum(axis=2, dtype=np.int32)
        for marks in (wanted, allowed)
    )
    sizes = np.arange(1, order.shape[1] + 1)
    valid = goal.is_valid(sizes, found, wanted.sum(axis=2, keepdims=True), sizes - tolerated).sum(1)
    distance = np.abs(sizes - goal.select(means).sum(axis=1, keepdims=True))
    last = (valid - distance / (len(sizes) + 1)).argmax(axis=1)
    sets = np.zeros((n_users, n_cards), bool)
    np.put_along_axis(sets, order, sizes <= last[:, None] + 1, axis=1)
    return sets
