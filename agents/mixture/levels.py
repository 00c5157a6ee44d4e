"""Levels, which move all cards alike: of heavy and light viewers, of times, and of positions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from agents.mixture.cards.shrinkage import likely_variance
from sfv_gym.stats.arrays import Floats, Ints

# The variances that are expected of a slope, and of each kind of context in `ViewHistory`.
_GUESSES = np.array([0.01, 0.003, 0.003, 0.003, 0.25])
_TOLERANCE, _MOST_STEPS = 0.02, 20  # of conjugate gradients


@dataclass(frozen=True, eq=False)
class Levels:
    """A user's level is linear in their features, and `average` is that of the views' contexts.

    `keys` name the contexts that have been seen, and `offsets` are their levels. `variances` are
    the prior's, for the slopes and for each kind of context.
    """

    slopes: Floats
    average: float
    keys: Ints
    offsets: Floats
    variances: Floats

    @classmethod
    def none(cls, n_features: int) -> Levels:
        return cls(np.zeros(n_features), 0.0, np.zeros(1, np.int64), np.zeros(1), _GUESSES)

    def of(self, users: Floats) -> Floats:
        return np.asarray(users @ self.slopes + self.average)

    def offsets_of(self, keys: Ints) -> Floats:
        """0 for a context that has not been seen."""
        found = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.asarray(self.offsets[found] * (self.keys[found] == keys))

    def fall(self, contexts: Ints) -> float:
        """How far views in these `contexts` lie below the average level."""
        return self.average - float(self.offsets_of(_keys(contexts)).sum(axis=1).mean())


class LevelRegression:
    """Fits levels to one table of views, whose users' features are centred and on like scales."""

    def __init__(self, users: Floats, contexts: Ints) -> None:
        self._users, kinds = users, len(contexts.T)
        columns = _keys(contexts).T.copy()
        keys = columns[np.ptp(columns, axis=1) > 0]
        # With an index it sorts stably, which is far quicker on keys that come in runs.
        self._keys, _, cells = np.unique(keys, return_index=True, return_inverse=True)
        self._cells = cells.reshape(keys.shape)
        self._kinds = np.r_[np.zeros(users.shape[1], int), 1 + self._keys % kinds]

    def values(self, levels: Levels) -> Floats:
        """Each view's level."""
        return self._times(self._coefficients(levels))

    def fit(
        self, levels: Levels, weights: Floats, errors: Callable[[Floats], Floats]
    ) -> tuple[Levels, Floats]:
        """The levels that fit best together with the cards' appeals, and each view's.

        `errors` gives the views' errors for these levels, once the appeals are refitted to them.
        So a card that was shown on a good day shares the credit as the priors say.
        """
        start, prior = self._coefficients(levels), 1 / levels.variances[self._kinds]
        seen = np.r_[
            np.einsum("v,vj,vj->j", weights, self._users, self._users), self._sums(weights)
        ]

        def slope(point: Floats) -> Floats:
            scores = weights * errors(self._times(point))
            return np.asarray(np.r_[scores @ self._users, self._sums(scores)] - prior * point)

        first, shape, scale = slope(start), (len(start), len(start)), (seen + prior) ** -0.5
        curvature = LinearOperator(
            shape, lambda x: scale * (first - slope(start + scale * x)), dtype=float
        )
        step = cg(curvature, scale * first, rtol=_TOLERANCE, atol=0.3, maxiter=_MOST_STEPS)[0]
        point, variances, spread = start + scale * step, levels.variances.copy(), 1 / (seen + 1e-12)
        for kind in np.unique(self._kinds).tolist():
            own = self._kinds == kind
            centre = (point * (1 + spread * prior))[own]
            variances[kind] = likely_variance(variances[kind], _GUESSES[kind], centre, spread[own])
        slopes, offsets = np.split(point, [self._users.shape[1]])
        average = float(offsets[self._cells].sum()) / len(weights)
        keys, offsets = np.r_[self._keys, 2**62], np.r_[offsets, 0]  # so that neither is empty
        return Levels(slopes, average, keys, offsets, variances), self._times(point)

    def _coefficients(self, levels: Levels) -> Floats:
        return np.asarray(np.r_[levels.slopes, levels.offsets_of(self._keys)])

    def _times(self, point: Floats) -> Floats:
        width = self._users.shape[1]
        return np.asarray(self._users @ point[:width] + point[width:][self._cells].sum(axis=0))

    def _sums(self, weights: Floats) -> Floats:
        sums = (np.bincount(cells, weights, len(self._keys)) for cells in self._cells)
        return np.zeros(len(self._keys)) + sum(sums)


def _keys(contexts: Ints) -> Ints:
    """One number for each context, whose remainder by the number of kinds is its kind."""
    return np.asarray(contexts * len(contexts.T) + np.arange(len(contexts.T)))
