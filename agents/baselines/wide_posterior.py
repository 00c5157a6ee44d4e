"""The posterior of weights Θ on user terms × card features, where its precision is too large."""

from __future__ import annotations

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from sfv_gym.stats.arrays import Floats, squared_norms
from sfv_gym.stats.least_squares import information, inverse_root

_TOLERANCE, _MOST_STEPS = 1e-4, 300  # of conjugate gradients; noisy rewards take about 50 steps


class WidePosterior:
    """For unit noise and the precision `ridge` I + Σ G ⊗ f fᵀ over the cards, in standard terms.

    That matrix is never built. It is approximated by one regression on the card features for the
    first term, and one for any other. That guides `solve`, and gives `by_card`.

    Args:
        grams: Each card's G in the raw terms, of shape (cards, terms, terms).
        features: Each card's f.
        standard: The invertible matrix that takes raw terms to standard ones.
        ridge: The prior's precision.
    """

    def __init__(self, grams: Floats, features: Floats, standard: Floats, ridge: float) -> None:
        self.features, self.standard, self.ridge = features.astype(np.float32), standard, ridge
        self.grams = standard @ grams @ standard.T
        # A card counts, for a term, by how much its views shrink that term's marginal variance.
        self.priors = ridge / squared_norms(features)
        alone = np.linalg.inv(self.grams + self.priors[:, None, None] * np.eye(len(standard)))
        counts = np.abs(1 / np.einsum("cii->ic", alone) - self.priors)
        self.counts = np.array([counts[0], counts[1:].mean(axis=0)])
        self.roots = []  # R Rᵀ is the covariance of each regression
        for counts in self.counts:
            root = inverse_root(information(features, counts), ridge)
            self.roots.append(root.astype(np.float32))

    def solve(self, right: Floats) -> Floats:
        """The covariance times a flat Θ, or times each column, by conjugate gradients."""
        if right.ndim == 2:
            return np.column_stack([self.solve(column) for column in right.T])
        shape, (level, slopes) = (len(self.standard), self.features.shape[1]), self.roots

        def times(flat: Floats) -> Floats:
            theta = flat.reshape(shape)
            shares = self.features @ theta.T.astype(np.float32)
            by_card = np.einsum("cij,cj->ic", self.grams, shares).astype(np.float32)
            return np.ravel(by_card @ self.features + self.ridge * theta)

        def nearly_solve(flat: Floats) -> Floats:
            theta = flat.reshape(shape).astype(np.float32)
            return np.append(theta[0] @ level @ level.T, theta[1:] @ slopes @ slopes.T)

        square = len(right), len(right)
        precision, guide = (LinearOperator(square, x, dtype=float) for x in (times, nearly_solve))
        goal = np.ravel(self.standard @ right.reshape(shape))
        found = cg(precision, goal, rtol=_TOLERANCE, maxiter=_MOST_STEPS, M=guide)[0]
        return np.ravel(self.standard.T @ found.reshape(shape))

    def by_card(self) -> Floats:
        """About the covariance of each card's Θ f, in the raw terms.

        The card's own views count exactly. What the others teach comes from the approximation.
        """
        variances = np.array([squared_norms(self.features @ root) for root in self.roots])
        taught = np.maximum(1 / variances - self.counts, self.priors)
        kinds = np.arange(len(self.standard)).clip(max=1)
        others = taught.T[:, kinds, None] * np.eye(len(kinds))
        return np.asarray(self.standard.T @ np.linalg.inv(self.grams + others) @ self.standard)
