"""Losing less when a design has many cards and the batch has few samples."""

from __future__ import annotations

import numpy as np
from scipy.optimize import linprog

from sfv_gym.stats.arrays import Floats, Ints, squared_norms
from sfv_gym.stats.least_squares import TINY_RIDGE, information, inverse_root
from sfv_gym.stats.rounding import round_design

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


def round_for(
    cards: Floats, directions: Floats, weights: Floats, samples: int, rng: np.random.Generator
) -> Ints:
    """The better of two roundings, by the largest variance of `directions`.

    Efficient apportionment shows every card of the design, which keeps rare but needed cards.
    Systematic sampling keeps the right total on a crowd of cards that each weigh little.
    """
    edges = np.cumsum(weights)
    reached = np.minimum(edges / edges[-1] * samples + rng.random(), samples).astype(np.int64)
    systematic = np.diff(reached, prepend=0)

    def worst(counts: Ints) -> float:
        root = inverse_root(information(cards, counts.astype(float)), TINY_RIDGE)
        return float(squared_norms(directions @ root).max())

    return min(round_design(weights, samples), systematic, key=worst)
