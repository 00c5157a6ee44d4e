"""Trees with a regression on the cards in each leaf."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.stats.least_squares import TINY_RIDGE, Moments
from sfv_gym.stats.samples import Samples
from sfv_gym.stats.split import best_split
from sfv_gym.stats.tree import Node


def grow_tree(cards: Floats, samples: Samples, alpha: float, max_leaves: int) -> Node[None]:
    """Split, level by level, every leaf whose best split is significant at `alpha`."""
    tree = Node(None)
    open_leaves = {id(tree)}
    while open_leaves:
        leaves, fresh = tree.leaves(), set[int]()
        for leaf, rows in zip(leaves, tree.partition(samples.users), strict=True):
            if id(leaf) in open_leaves and len(leaves) + len(fresh) // 2 < max_leaves:
                split = best_split(cards, samples[rows])
                if split and split.p_value < alpha:
                    leaf.divide(split.feature, split.cut, split.gain, None, None)
                    fresh |= set(map(id, leaf.children))
        open_leaves = fresh
        if fresh:
            place_cuts(tree, cards, samples, leaf_thetas(tree, leaf_moments(tree, cards, samples)))
    return tree


def leaf_moments(tree: Node[Any], cards: Floats, samples: Samples) -> list[Moments]:
    return [samples[rows].moments(cards) for rows in tree.partition(samples.users)]


def leaf_thetas(tree: Node[Any], moments: list[Moments]) -> Floats:
    """Each leaf's preference, shape (leaves, features), for whitened cards.

    Every node is shrunk towards its parent, by as much as the distance between them suggests
    (empirical Bayes). That steadies small leaves and leaves large ones alone.
    """
    totals: dict[int, Moments] = dict(zip(map(id, tree.leaves()), moments, strict=True))
    for node in reversed(list(tree.nodes())):
        if node.children:
            totals[id(node)] = totals[id(node.children[0])] + totals[id(node.children[1])]
    fits = {key: total.fit() for key, total in totals.items()}
    plain = [fits[id(leaf)] for leaf in tree.leaves()]
    variance = sum(fit.rss for fit in plain) / max(sum(fit.freedom for fit in plain), 1.0)

    def descend(node: Node[Any], theta: Floats) -> Iterator[Floats]:
        if not node.children:
            yield theta
        for child in node.children:
            total, fit = totals[id(child)], fits[id(child)]
            chance = variance * (total.samples - fit.freedom)
            signal = max(total.rss(theta) - fit.rss - chance, 0.1 * chance) + 1e-300
            ridge = variance * float(np.trace(total.gram)) / signal
            yield from descend(child, total.fit(max(ridge, TINY_RIDGE), theta).theta)

    return np.array(list(descend(tree, fits[id(tree)].theta)))


def place_cuts(tree: Node[Any], cards: Floats, samples: Samples, thetas: Floats) -> None:
    """Move every cut to where the leaves' preferences `thetas` fit the samples best."""
    means = thetas @ cards.T

    def squared_error(leaves: Ints, rows: Ints) -> Floats:
        return np.square(samples.rewards[rows] - means[leaves, samples.shown[rows]])

    tree.move_cuts(samples.users, squared_error)
