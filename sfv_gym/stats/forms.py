"""Sums and quadratic forms over cards, where a coefficient belongs to a user term and a feature.

A user has d terms and a card has q features, so a matrix over all coefficients has d × d blocks of
q × q entries. With few terms, each function goes term by term. With more, it takes each pair of
terms and each pair of features once, in one product.
"""

from __future__ import annotations

import numpy as np

from sfv_gym.stats.arrays import Floats, Ints, blocks

_FEW_TERMS = 7  # more repay the products of the features


def add_kronecker_sum(total: Floats, matrices: Floats, features: Floats) -> None:
    """Add Σ M ⊗ f fᵀ over the cards to the lower triangle of `total`, and spoil the upper one.

    The `matrices` are symmetric, of shape (cards, d, d).
    """
    d, q = matrices.shape[1], features.shape[1]
    if d <= _FEW_TERMS:
        for block in blocks(len(features), d * q, 1 << 20):
            rows, weights = features[block], matrices[block]
            for end in range(1, d + 1):
                scaled = weights[:, end - 1, :end, None] * rows[:, None]
                total[(end - 1) * q : end * q, : end * q] += rows.T @ scaled.reshape(len(rows), -1)
        return
    first, second = np.triu_indices(d)
    sums = np.zeros((len(first), q * (q + 1) // 2))
    for block in blocks(len(features), q * q + d * d, 1 << 21):
        sums += (_pairs(features[block]) @ matrices[block, first, second]).T
    total += sums[:, _places(q)][_places(d)].swapaxes(1, 2).reshape(total.shape)


def block_forms(features: Floats, matrix: Floats) -> Floats:
    """fᵀ B f for each card and each block B of a symmetric `matrix`, of shape (cards, d, d)."""
    q = features.shape[1]
    d = len(matrix) // q
    forms, table = np.empty((len(features), d, d)), matrix.reshape(d, q, d, q)
    if d <= _FEW_TERMS:
        for block in blocks(len(features), d * q):
            rows = features[block]
            for a in range(d):
                halves = (rows @ table[a, :, a:].reshape(q, -1)).reshape(len(rows), -1, q)
                forms[block, a, a:] = forms[block, a:, a] = (halves @ rows[:, :, None])[:, :, 0]
        return forms
    first, second = np.triu_indices(q)
    upper, places = table.swapaxes(1, 2)[np.triu_indices(d)], _places(d)
    by_pair = upper[:, first, second] + upper[:, second, first] * (first != second)
    for block in blocks(len(features), q * q + d * d, 1 << 21):
        forms[block] = (_pairs(features[block]).T @ by_pair.T).take(places, axis=1)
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
