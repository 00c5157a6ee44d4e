"""A few groups of users, and a small tree that tells them apart, for people to read."""

from __future__ import annotations

from typing import Any

import numpy as np

from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.stats.trees.node import Node

_MOST_GROUPS = 8
_WORTH, _SURE = 0.05, 0.25  # a group must add these shares of the gain and of a score's doubt
_ENOUGH = 0.95  # agreement; the last few percent would take as many rules again
_MOST_LEAVES, _DEEPEST = 24, 6


def favourites(scores: Floats, doubt: float) -> Ints:
    """A few cards that between them suit the users of `scores` (users, cards), found greedily."""
    cards = [int(scores.mean(axis=0).argmax())]
    least = max(_WORTH * (scores.max(axis=1).mean() - scores.mean()), _SURE * doubt)
    while len(cards) < _MOST_GROUPS:
        gains = (scores - scores[:, cards].max(axis=1, keepdims=True)).clip(0).mean(axis=0)
        if gains.max() <= least:
            break
        cards.append(int(gains.argmax()))
    return np.take(cards, np.unique(scores[:, cards].argmax(axis=1)))


def summarise(users: Floats, groups: Ints) -> tuple[Node[int | None], Ints]:
    """A tree whose leaves hold `groups`, and the group in which it puts each of `users`."""
    if len(np.unique(groups)) < 2:
        return Node(int(groups.max(initial=0))), groups
    from sklearn.tree import DecisionTreeClassifier

    origin, size = users.mean(axis=0), len(np.unique(groups))
    sizes = np.minimum(size * np.array([2, 3, 4, 6, 10]) // 2, max(size, _MOST_LEAVES))
    for leaves in np.unique(sizes):
        rules = DecisionTreeClassifier(max_depth=_DEEPEST, max_leaf_nodes=leaves, random_state=0)
        placed = rules.fit(users - origin, groups).predict(users - origin)
        if np.mean(placed == groups) >= _ENOUGH:
            break
    return _node(rules, 0, origin), placed


def _node(rules: Any, index: int, origin: Floats) -> Node[int | None]:
    """scikit-learn's tree from `index` down, without the cuts that part a group from itself."""
    tree = rules.tree_
    if tree.children_left[index] < 0:
        return Node(int(rules.classes_[tree.value[index].argmax()]))
    sides = [tree.children_left[index], tree.children_right[index]]
    left, right = (_node(rules, side, origin) for side in sides)
    if left.value == right.value is not None:
        return left
    impurities, feature = tree.impurity * tree.n_node_samples, int(tree.feature[index])
    gain = impurities[index] - impurities[sides].sum()
    return Node(None, feature, float(tree.threshold[index] + origin[feature]), gain, [left, right])
