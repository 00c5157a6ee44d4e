"""Trees with a regression on the cards in each leaf."""

from __future__ import annotations

from functools import reduce
from operator import add
from typing import Any

import numpy as np

from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.stats.least_squares import TINY_RIDGE, Moments
from sfv_gym.stats.samples import Samples
from sfv_gym.stats.trees.node import Node
from sfv_gym.stats.trees.split import best_split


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
            place_cuts(tree, cards, samples, leaf_thetas(leaf_moments(tree, cards, samples)))
    return tree


def leaf_moments(tree: Node[Any], cards: Floats, samples: Samples) -> list[Moments]:
    return [samples[rows].moments(cards) for rows in tree.partition(samples.users)]


def leaf_thetas(groups: list[Moments]) -> Floats:
    """Each leaf's preference, shape (leaves, features), for whitened cards.

    Greedy cuts often part users who agree, so leaves that look alike pool their samples. Each pool
    is then shrunk towards the fit to everybody, by as much as the distance between them suggests
    (empirical Bayes). That steadies small pools and leaves large ones alone.
    """
    pool_of, pools, variance = pool_alike(groups)
    if len(pools) == 1:
        return np.array([pools[0].fit.theta])[pool_of]
    centre = reduce(add, pools).theta()
    thetas = []
    for pool in pools:
        chance = variance * (pool.samples - pool.fit.freedom)
        signal = max(pool.rss(centre) - pool.fit.rss - chance, 0.1 * chance) + 1e-300
        ridge = variance * float(np.trace(pool.gram)) / signal
        thetas.append(pool.theta(max(ridge, TINY_RIDGE), centre))
    return np.array(thetas)[pool_of]


def pool_alike(groups: list[Moments], limit: float = 2.0) -> tuple[Ints, list[Moments], float]:
    """Each group's pool, the pools, and the residual variance within the groups.

    From the largest down, a group joins the pool that predicts it best, unless the F statistic
    of their difference exceeds `limit`. Under 2, by Mallows's Cp, one regression predicts better.
    """
    fits = [group.fit for group in groups]
    variance = sum(fit.rss for fit in fits) / max(sum(fit.freedom for fit in fits), 1.0)
    pool_of = np.empty(len(groups), np.intp)
    pools: list[Moments] = []
    for i in np.argsort([-group.samples for group in groups], kind="stable"):
        own, pool_of[i] = groups[i], len(pools)
        if pools:
            nearest = int(np.argmin([own.rss(pool.fit.theta) for pool in pools]))
            apart, joint = pools[nearest].fit, pools[nearest] + own
            rss, freedom = joint.residual()
            saved = freedom - apart.freedom - own.fit.freedom
            # If no parameter is saved, the two have seen too few cards to disagree on any.
            if saved < 0.5 or rss - apart.rss - own.fit.rss <= limit * variance * saved:
                pool_of[i], pools[nearest] = nearest, joint
                continue
        pools.append(own)
    return pool_of, pools, variance


def place_cuts(tree: Node[Any], cards: Floats, samples: Samples, thetas: Floats) -> None:
    """Move every cut to where the leaves' preferences `thetas` fit the samples best."""
    means = thetas @ cards.T

    def squared_error(leaves: Ints, rows: Ints) -> Floats:
        return np.square(samples.rewards[rows] - means[leaves, samples.shown[rows]])

    tree.move_cuts(samples.users, squared_error)
