"""The same design on fewer cards, so that less is lost when it is rounded."""

from __future__ import annotations

import numpy as np
from scipy.optimize import linprog

from sfv_gym.stats.arrays import Floats

_MOST_CELLS = 100_000  # of the linear program; a larger one costs more than its samples are worth


def smallest_support(cards: Floats, weights: Floats) -> Floats:
    """Weights on at most d(d + 1) / 2 cards with the same A(λ), or a multiple that is no smaller.

    Such weights exist by Carathéodory's theorem, and a vertex of a linear program finds them. They
    matter where many cards in few features nearly coincide. Large designs are returned unchanged.
    """
    support = np.flatnonzero(weights)
    rows, columns = np.triu_indices(cards.shape[1])
    if len(support) <= len(rows) or len(support) * len(rows) > _MOST_CELLS:
        return weights
    moments = (cards[support][:, rows] * cards[support][:, columns]).T
    vertex = linprog(np.ones(len(support)), A_eq=moments, b_eq=moments @ weights[support])
    if not vertex.success:
        return weights
    fewer = np.zeros(len(weights))
    fewer[support] = np.maximum(vertex.x, 0)
    return np.asarray(fewer / fewer.sum())
