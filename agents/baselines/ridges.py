"""The algebra of one ridge regression a card, beside weights that all cards share.

A user is a row of d *terms*, and a card a row of q features. Shared weights have d × q entries.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sfv_gym.stats.arrays import Floats, Ints

MAX_SHARED = 4_096  # weights: a square matrix of this side takes 134 MB


@dataclass
class CardSums:
    """Each card's Σ x xᵀ and Σ r x over its views, for terms x and rewards r.

    The shapes are (cards, own, d) and (cards, own): only the first `own` terms have rows.
    """

    grams: Floats
    moments: Floats

    @classmethod
    def empty(cls, n_cards: int, own: int, n_terms: int) -> CardSums:
        return cls(np.zeros((n_cards, own, n_terms)), np.zeros((n_cards, own)))

    def add(self, terms: Floats, shown: Ints, rewards: Floats) -> Ints:
        """Take in some views, and give the cards that had any."""
        order, counts = shown.argsort(kind="stable"), np.bincount(shown)
        cards, ends, own = counts.nonzero()[0], counts.cumsum(), self.moments.shape[1]
        for card in cards:
            views = order[ends[card] - counts[card] : ends[card]]
            rows = terms[views]
            self.grams[card] += rows[:, :own].T @ rows
            self.moments[card] += rewards[views] @ rows[:, :own]
        return cards


def standardiser(gram: Floats) -> Floats:
    """The matrix that takes terms (1, u) to (1, z), given their Σ x xᵀ.

    z has mean 0 and a total variance of 1. A feature that has not varied is 0 there.
    """
    moments = gram / max(gram[0, 0], 1)
    variances = np.maximum(moments.diagonal() - moments[0] ** 2, 0)[1:]
    spreads = np.sqrt(variances * np.count_nonzero(variances))
    matrix = np.diag(np.r_[1.0, 1 / np.where(spreads > 0, spreads, np.inf)])
    matrix[1:, 0] = -moments[0, 1:] * matrix.diagonal()[1:]
    return matrix


def add_to_inverses(inverses: Floats, terms: Floats, shown: Ints) -> Floats:
    """(A + Σ x xᵀ)⁻¹ from A⁻¹, by Woodbury's identity, for each card in `shown` in rising order."""
    order = shown.argsort(kind="stable")
    _, starts, which = np.unique(shown[order], return_index=True, return_inverse=True)
    places = np.arange(len(shown)) - starts[which]
    rows = np.zeros((len(starts), places.max() + 1, terms.shape[1]))  # a row of zeros adds nothing
    rows[which, places] = terms[order]
    gains = rows @ inverses
    weights = np.linalg.inv(gains @ rows.swapaxes(1, 2) + np.eye(rows.shape[1]))
    return np.asarray(inverses - gains.swapaxes(1, 2) @ (weights @ gains))


def kronecker_sum(matrices: Floats, features: Floats) -> Floats:
    """Σ M ⊗ f fᵀ over the cards, for their `matrices` of shape (cards, d, d)."""
    (n, d, _), q = matrices.shape, features.shape[1]
    total = np.empty((d, q, d * q))
    for term in range(d):
        weighted = matrices[:, term, :, None] * features[:, None, :]
        total[term] = features.T @ weighted.reshape(n, d * q)
    return total.reshape(d * q, d * q)


def quadratic_forms(terms: Floats, matrices: Floats) -> Floats:
    """xᵀ M x for each user and card, through the smaller of two intermediate arrays."""
    n, d, _ = matrices.shape
    if d < n:
        products = terms[:, :, None] * terms[:, None, :]
        return np.asarray(products.reshape(-1, d * d) @ matrices.reshape(n, d * d).T)
    return np.asarray(np.einsum("cud,ud->uc", terms @ matrices, terms))
