"""Sums and quadratic forms over cards, where a coefficient belongs to a user term and a feature.

A user has d terms and a card has q features, so a matrix over all coefficients has d × d blocks of
q × q entries. Each function goes through the smaller of two intermediate arrays.
"""

from __future__ import annotations

import numpy as np

from sfv_gym.stats.arrays import Floats, Ints, blocks


def add_kronecker_sum(total: Floats, matrices: Floats, features: Floats) -> None:
    """Add Σ M ⊗ f fᵀ over the cards to the lower triangle of `total`, and spoil the upper one.

    The `matrices` are symmetric, of shape (cards, d, d).
    """
    d, q = matrices.shape[1], features.shape[1]
    for block in blocks(len(features), d * q, 1 << 20):
        rows, weights = features[block], matrices[block]
        if d < q:
            for end in range(1, d + 1):
                scaled = weights[:, end - 1, :end, None] * rows[:, None]
                total[(end - 1) * q : end * q, : end * q] += rows.T @ scaled.reshape(len(rows), -1)
        else:
            sums = _pairs(rows) @ weights.reshape(len(rows), -1)
            total += sums[_places(q)].reshape(q, q, d, d).transpose(2, 0, 3, 1).reshape(total.shape)


def block_forms(features: Floats, matrix: Floats) -> Floats:
    """fᵀ B f for each card and each block B of a symmetric `matrix`, of shape (cards, d, d)."""
    q = features.shape[1]
    d = len(matrix) // q
    forms, table = np.empty((len(features), d, d)), matrix.reshape(d, q, d, q)
    if d < q:
        for block in blocks(len(features), d * q):
            rows = features[block]
            for a in range(d):
                halves = (rows @ table[a, :, a:].reshape(q, -1)).reshape(len(rows), -1, q)
                forms[block, a, a:] = forms[block, a:, a] = (halves @ rows[:, :, None])[:, :, 0]
        return forms
    first, second = np.triu_indices(q)
    by_pair = table[:, first, :, second] + table[:, second, :, first]
    by_pair[first == second] /= 2
    for block in blocks(len(features), d * q):
        forms[block] = np.tensordot(_pairs(features[block]), by_pair, (0, 0))
    return forms


def quadratic_forms(terms: Floats, matrices: Floats) -> Floats:
    """xᵀ M x, of shape (users, cards) and in the precision of the `matrices`."""
    n, d, _ = matrices.shape
    forms = np.empty((len(terms), n), matrices.dtype)
    for block in blocks(len(terms), d * min(n, d), 1 << 20):
        x = terms[block].astype(matrices.dtype, copy=False)
        if d < n:
            products = np.einsum("us,ut->ust", x, x).reshape(-1, d * d)
            np.matmul(products, matrices.reshape(n, d * d).T, out=forms[block])
        else:
            forms[block] = np.einsum("cud,ud->uc", x @ matrices, x)
    return forms


def _pairs(features: Floats) -> Floats:
    """The product of each two features, once, of shape (pairs, cards)."""
    columns = features.T.copy()
    return np.concatenate([column * columns[i:] for i, column in enumerate(columns)])


def _places(q: int) -> Ints:
    """For each entry of a q × q matrix, its row of `_pairs`."""
    places = np.zeros((q, q), np.intp)
    places[np.triu_indices(q)] = np.arange(q * (q + 1) // 2)
    return np.maximum(places, places.T)


def symmetric(lower: Floats) -> Floats:
    """The symmetric matrix with this lower triangle."""
    return np.asarray(np.tril(lower) + np.tril(lower, -1).T)
