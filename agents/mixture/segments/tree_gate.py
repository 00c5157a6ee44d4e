"""Segments whose boundaries are cuts on single features."""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from itertools import count

import numpy as np

from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.stats.trees.node import Node
from sfv_gym.stats.trees.split import quantile_cuts

_CUT_COST = 6.0  # the log-likelihood that a cut must earn: about what chance gives the best cut
_MAX_LEAVES = 64


@dataclass(frozen=True, eq=False)
class TreeGate:
    """`shares[k, leaf]` is the chance that a user in that leaf of `tree` is in segment k."""

    tree: Node[None]
    shares: Floats

    @classmethod
    def single(cls) -> TreeGate:
        return cls(Node(None), np.ones((1, 1)))

    @classmethod
    def grow(cls, users: Floats, likelihoods: Floats, max_leaves: int = _MAX_LEAVES) -> TreeGate:
        """`likelihoods[k, i]` is that of sample i under segment k."""
        tree = _grow(users, likelihoods / likelihoods.sum(axis=0), max_leaves)
        log_likelihoods = np.log(likelihoods)
        for _ in range(2):
            totals = np.array([log_likelihoods[:, rows].sum(1) for rows in tree.partition(users)])
            owners = totals.argmax(axis=1)
            tree.move_cuts(users, lambda leaves, rows: -log_likelihoods[owners[leaves], rows])  # noqa: B023
            _prune(tree, users, np.arange(len(users)), log_likelihoods)
        leaves = tree.route(users)
        shares = np.ones((len(likelihoods), len(tree.leaves())))
        for _ in range(15):
            joint = shares.take(leaves, axis=1) * likelihoods
            joint /= joint.sum(axis=0)
            shares = np.array([np.bincount(leaves, row, shares.shape[1]) for row in joint]) + 0.1
        return cls(tree, shares / shares.sum(axis=0))

    def probabilities(self, users: Floats) -> Floats:
        return self.shares.take(self.tree.route(users), axis=1)

    @property
    def n_leaves(self) -> int:
        return len(self.shares.T)

    @property
    def complexity(self) -> float:
        return _CUT_COST * (self.n_leaves - 1)


def _grow(users: Floats, labels: Floats, max_leaves: int) -> Node[None]:
    """Best cut first, by how much of the variance of the soft `labels` it explains."""
    grids = [quantile_cuts(column) for column in users.T]
    size = max(map(len, grids)) + 1
    bins = np.array([np.searchsorted(g, column) for g, column in zip(grids, users.T, strict=True)])
    bins += size * np.arange(len(grids))[:, None]
    columns = np.vstack([np.ones(len(users)), labels])
    queue: list[tuple[float, int, Node[None], Ints, int, float]] = []
    tickets = count()

    def offer(node: Node[None], rows: Ints) -> None:
        cells = bins[:, rows].ravel()
        sums = [
            np.bincount(cells, np.tile(c[rows], len(grids)), len(grids) * size) for c in columns
        ]
        left = np.reshape(sums, (len(columns), len(grids), size)).cumsum(axis=2)
        share = left[0] / len(rows)
        excess = ((left[1:] - share * left[1:, :, -1:]) ** 2).sum(axis=0)
        gains = excess / (len(rows) * share * (1 - share) + 1e-9) * ((share > 0) & (share < 1))
        feature, position = map(int, np.unravel_index(gains.argmax(), gains.shape))
        # Against the variance of one label, chance alone gives the best cut a gain of 5 to 10.
        if gains.max() > 8 * labels[:, rows].var(axis=1).sum() + 1e-9:
            cut = float(grids[feature][position])
            heapq.heappush(queue, (-gains.max(), next(tickets), node, rows, feature, cut))

    tree = Node(None)
    offer(tree, np.arange(len(users)))
    for _ in range(max_leaves - 1):
        if queue:
            loss, _, node, rows, feature, cut = heapq.heappop(queue)
            node.divide(feature, cut, -float(loss), None, None)
            for child, side in zip(node.children, node.sides(users, rows), strict=True):
                offer(child, side)
    return tree


def _prune(node: Node[None], users: Floats, rows: Ints, log_likelihoods: Floats) -> float:
    """Remove the cuts that do not earn their cost, and return the score of what is left."""
    as_leaf = float(log_likelihoods[:, rows].sum(axis=1).max())
    if node.children:
        sides = zip(node.children, node.sides(users, rows), strict=True)
        score = (
            sum(_prune(child, users, side, log_likelihoods) for child, side in sides) - _CUT_COST
        )
        if score > as_leaf:
            return score
        node.children = []
    return as_leaf
