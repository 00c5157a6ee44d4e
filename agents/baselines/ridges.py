"""The algebra of one ridge regression a card, beside weights that all cards share.

A user is a row of d *terms*, and a card a row of q features. Shared weights have d × q entries.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from sfv_gym.stats.arrays import Floats, Ints, earlier_repeats

MAX_SHARED = 4_096  # weights: a square matrix of this side takes 134 MB
MANY_TERMS = 32  # from here on, a call to LAPACK for each card costs less than it saves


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


def invert(matrices: Floats) -> Floats:
    """The inverses of positive definite matrices."""
    if matrices.shape[1] < MANY_TERMS:
        return np.linalg.inv(matrices)
    inverses = np.empty_like(matrices)
    for matrix, inverse in zip(matrices, inverses, strict=True):
        factor, failed = lapack.dpotrf(matrix.T)
        if failed:  # rounding has left it indefinite, as where features are large and collinear
            return np.linalg.inv(matrices)
        root = lapack.dtrtri(factor, overwrite_c=True)[0]
        np.matmul(root, root.T, out=inverse)
    return inverses


def add_to_inverses(inverses: Floats, terms: Floats, shown: Ints) -> Floats:
    """(A + Σ x xᵀ)⁻¹ from A⁻¹, by Woodbury's identity, for each card in `shown` in rising order."""
    cards, which = np.unique(shown, return_inverse=True)
    places = earlier_repeats(which)
    rows = np.zeros((len(cards), places.max() + 1, terms.shape[1]))  # a row of zeros adds nothing
    rows[which, places] = terms
    gains = rows @ inverses
    weights = np.linalg.inv(gains @ rows.swapaxes(1, 2) + np.eye(rows.shape[1]))
    return np.asarray(inverses - gains.swapaxes(1, 2) @ (weights @ gains))


def quadratic_bounds(terms: Floats, matrices: Floats) -> tuple[Floats, Floats]:
    """Bounds on `quadratic_forms` of covariances, from one triangle in single precision."""
    x, triangles = terms.T.astype(np.float32, order="F"), matrices.astype(np.float32)
    diagonals = np.einsum("cii->ci", triangles)
    sizes = (np.sqrt(np.abs(diagonals)) @ np.abs(x)) ** 2  # at least |x|ᵀ |M| |x|
    diagonals /= 2
    forms = np.array([np.einsum("du,du->u", blas.strmm(2.0, m.T, x), x) for m in triangles])
    errors = (len(x) + 2) * np.finfo(np.float32).eps * sizes
    return np.maximum(forms - errors, 0).T, (forms + errors).T
