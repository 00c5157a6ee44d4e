"""Sums over each card's views, where a vector describes the user of each view."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.sparse import csc_array

from sfv_gym.stats.arrays import Floats, Ints

_CALL = 3_000  # products that take as long as one call of NumPy


class CardDesign:
    """View i showed card `shown[i]` to a user with the vector `vectors[i]`."""

    def __init__(self, n_cards: int, shown: Ints, vectors: Floats) -> None:
        self.n_cards, self.shown, self.vectors = n_cards, shown, vectors
        self._starts = np.arange(len(shown) + 1)

    def sums(self, weights: Floats) -> Floats:
        """Σ w φ, of shape (cards, size)."""
        by_card = csc_array((weights, self.shown, self._starts), (self.n_cards, len(weights)))
        return np.asarray(by_card @ self.vectors)

    def grams(self, weights: Floats) -> Floats:
        """Σ w φ φᵀ, of shape (cards, size, size)."""
        if self._cards is None:
            return np.stack([self.sums(weights * column) for column in self.vectors.T], axis=1)
        grams = np.zeros((self.n_cards, *[self.vectors.shape[1]] * 2))
        roots = np.sqrt(weights)[:, None]
        for card, rows, vectors in self._cards:
            weighted = vectors * roots[rows]
            grams[card] = weighted.T @ weighted
        return grams

    def predictions(self, table: Floats) -> Floats:
        """Each view's vector times its card's row of `table`."""
        if self._cards is None:
            return np.asarray(np.einsum("vs,vs->v", table.take(self.shown, axis=0), self.vectors))
        values = np.empty(len(self.shown))
        for card, rows, vectors in self._cards:
            values[rows] = vectors @ table[card]
        return values

    def products(self, matrices: Floats) -> Floats:
        """Each view's vector times its card's symmetric matrix, of shape (views, size)."""
        if self._cards is None:
            return np.column_stack([self.predictions(row) for row in matrices.swapaxes(0, 1)])
        values = np.empty(self.vectors.shape)
        for card, rows, vectors in self._cards:
            values[rows] = vectors @ matrices[card]
        return values

    def forms(self, matrices: Floats) -> Floats:
        """φᵀ M φ for each view, with its card's symmetric matrix."""
        return np.asarray(np.einsum("vs,vs->v", self.products(matrices), self.vectors))

    @cached_property
    def _cards(self) -> list[tuple[int, Ints, Floats]] | None:
        """Each card with its views and their vectors, if a call for each card is worth making."""
        counts = np.bincount(self.shown)
        cards = np.flatnonzero(counts).tolist()
        width = self.vectors.shape[1]
        if width < 8 or self.vectors.size * width < _CALL * len(cards):
            return None
        groups = np.split(np.argsort(self.shown, kind="stable"), counts[cards].cumsum()[:-1])
        return [(card, rows, self.vectors[rows]) for card, rows in zip(cards, groups, strict=True)]
