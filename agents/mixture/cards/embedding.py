"""Hundreds of card features, reduced to a few principal components and ridge regressions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_solve, cholesky, eigh, solve_triangular

from agents.mixture.cards.effects import Appeal
from sfv_gym.stats.arrays import Floats, Ints, squared_norms

_COMPONENTS = 40
_REGRESSIONS = 8  # one for everybody, and one for each of the first segments
_SPREAD = 4.0  # of a regression, beside the components' 1: it is expected to matter as 16 of them
_REGRESSED = 20_000  # the best-known cards
_OWN_SHARE = 0.2  # of the variance between cards, which a regression does not expect to explain


class Embedding:
    """`axes` maps standardised features to the regressions, and then to the components."""

    def __init__(self, sample: Floats) -> None:
        width = sample.shape[1]
        top = width - _COMPONENTS, width - 1
        sizes, axes = eigh(sample.T @ sample / len(sample), subset_by_index=top)
        self.axes = np.column_stack([np.zeros((width, _REGRESSIONS)), axes / sizes.mean() ** 0.5])

    def regress(
        self, features_of: Callable[[Ints], Floats], grams: Floats, sums: Floats, appeal: Appeal
    ) -> list[tuple[int, Ints, Floats]]:
        """Refit the regressions, and give each one's column, cards and values for those cards.

        A card's value comes from a regression without it, or it would vouch for its own noise.
        """
        n = sums.shape[1]
        variance = float(
            np.mean(appeal.means[:, :n].var(axis=0) + appeal.covariance[:, 0, 0].mean())
        )
        sums, totals = (
            np.column_stack([table.sum(axis=1), table]) for table in (sums, grams.sum(axis=2))
        )
        self.axes[:, :_REGRESSIONS], held_out = 0, []
        for column in range(min(len(sums.T), _REGRESSIONS) if len(sums.T) > 2 else 1):
            rows = np.argsort(-totals[:, column], kind="stable")[:_REGRESSED]
            rows = rows[totals[rows, column] * variance > 1e-3]
            if len(rows) > 2:
                weights = 1 / (_OWN_SHARE + 1 / (totals[rows, column] * variance))
                means = sums[rows, column] / totals[rows, column]
                means -= np.average(means, weights=weights)
                slopes, values = _ridge(features_of(rows), means, weights)
                scale = _SPREAD / (values.std() or 1.0)
                self.axes[:, column] = scale * slopes
                held_out.append((column, rows, scale * values))
        return held_out


def _ridge(rows: Floats, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The slopes, for a prior variance of 1 over all features, and leave-one-out predictions."""
    weighted = (rows * np.sqrt(weights)[:, None]).astype(np.float32)
    gram = weighted.T @ weighted
    gram[np.diag_indices_from(gram)] += len(gram)
    factor = cholesky(gram, lower=True, check_finite=False)
    slopes = cho_solve((factor, True), (weights * values) @ rows, check_finite=False)
    whitened = solve_triangular(factor, weighted.T, lower=True, check_finite=False)
    return slopes, values - (values - rows @ slopes) / (1 - squared_norms(whitened.T))
