"""Signs in a model's errors that cards' appeal depends on the user or on the time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from agents.mixture.cards.design import CardDesign
from sfv_gym.stats.arrays import Floats, Ints

# The variances of a taste that is worth having, and of any taste, beside the expected one.
_SIZES = np.array([0.125, 0.5, 2.0, 16.0])
_ANY_SIZES = 2.0 ** np.arange(-16, 2)


@dataclass(frozen=True, eq=False)
class Signs:
    """The slope and curvature of the log-likelihood in an effect of each of some columns.

    They have shape (items, columns). The first `n_cards` items are cards, and the others are the
    principal components of their features.
    """

    slopes: Floats
    curvatures: Floats
    n_cards: int

    @classmethod
    def of(
        cls,
        features: Floats,
        shown: Ints,
        columns: Floats,
        errors: Floats,
        weights: Floats,
        effects: Floats | float = 0.0,
    ) -> Signs:
        """Neither what a card's views have in common counts, nor what all cards have.

        `effects` are those that the model already gives the columns, and that `errors` lack.
        """
        used, shown = np.unique(shown, return_inverse=True)
        design, totals = CardDesign(len(used), shown, columns), np.bincount(shown, weights) + 1e-12
        noise, errors = errors, errors + effects
        means = design.sums(weights) / totals[:, None]
        slopes = (
            design.sums(weights * errors) - means * np.bincount(shown, weights * errors)[:, None]
        )
        squares = CardDesign(len(used), shown, columns**2).sums(weights)
        curvatures = (squares - totals[:, None] * means**2).clip(1e-12)
        # Errors can be larger than their weights say, above all where a column is large.
        seen = (weights * noise) ** 2 @ (columns - means[shown]) ** 2
        slopes /= np.sqrt(np.maximum(seen / curvatures.sum(axis=0), 1))
        portions = curvatures / curvatures.sum(axis=0)
        slopes -= portions * slopes.sum(axis=0)
        centred = features[used, 1:] - totals @ features[used, 1:] / totals.sum()
        sizes, axes = np.linalg.eigh(centred.T @ (centred * totals[:, None]) / totals.sum())
        components = centred @ axes / np.sqrt(sizes.sum() + 1e-12)
        by_feature = components.T @ slopes, components.T**2 @ curvatures
        return cls(
            np.r_[slopes, by_feature[0]],
            np.r_[curvatures * (1 - portions), by_feature[1]],
            len(used),
        )

    def evidence(self, guess: float, direction: Floats | None = None) -> float:
        """The log Bayes factor for effects with about the variance `guess`, against none.

        With a `direction`, they are of that one combination of the columns.
        """
        gains = self.gains(guess * _SIZES, direction).sum(axis=2)
        return float(logsumexp(gains) - np.log(gains.size))

    def variance(self, guess: float) -> float:
        """The posterior mean of the effects' variance, which may be far below the `guess`."""
        sizes = guess * _ANY_SIZES
        return float(softmax(self.gains(sizes).sum(axis=2)).sum(axis=0) @ sizes)

    def effects(self, variance: float) -> Floats:
        """Each item's effects, shrunk by a prior of this `variance`."""
        return np.asarray(self.slopes / (1 / variance + self.curvatures))

    def direction(self, guess: float) -> Floats:
        """The combination of the columns with most evidence, if they are uncorrelated."""
        rows = self.slopes / np.sqrt(1 / guess + self.curvatures)
        chance = (self.curvatures / (1 / guess + self.curvatures)).sum(axis=0)
        return np.asarray(np.linalg.eigh(rows.T @ rows - np.diag(chance))[1][:, -1])

    def gains(self, variances: Floats, direction: Floats | None = None) -> Floats:
        """Log Bayes factors, of shape (kinds, variances, columns). Cards' effects are one kind, and
        those of their features, if they have any, are another."""
        slopes, curvatures, sizes = self.slopes, self.curvatures, variances[:, None, None]
        if direction is not None:
            slopes, curvatures = slopes @ direction[:, None], curvatures @ direction[:, None] ** 2
        terms = slopes**2 / (1 / sizes + curvatures) - np.log1p(sizes * curvatures)
        kinds = np.split(terms / 2, [self.n_cards], axis=1)
        return np.array([gains.sum(axis=1) for gains in kinds if gains.shape[1]])
