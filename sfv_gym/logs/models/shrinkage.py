"""Empirical Bayes for many noisy estimates: each is shrunk towards what its features predict.

This is Fay and Herriot's model. Estimate i is x_iᵀw + e_i + noise_i, where the weights w and the
own effects e are Gaussian, and their two variances are fitted by restricted maximum likelihood.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sfv_gym.stats.arrays import Floats, thinned

MAX_FITTED = 10_000  # more estimates would hardly move the weights or the variances
MAX_STRETCH = 1.5  # posterior standard deviations


@dataclass(frozen=True, eq=False)
class Covariates:
    """Each item's `features`, and what the log has `added` to them, each with a row an item."""

    features: Floats
    added: Floats


@dataclass(frozen=True, eq=False)
class Shrinkage:
    """An effect is `intercept + covariates @ weights`, plus an own effect of this `variance`."""

    weights: Floats
    intercept: float = 0.0
    variance: float = 0.0
    weight_variance: float | None = None

    def predict(self, items: Covariates) -> Floats:
        first, added = np.split(self.weights, [items.features.shape[1]])
        own = items.features @ first.astype(np.float32) + items.added @ added
        return np.asarray(own + self.intercept, float)

    def reliability(self, precisions: Floats) -> Floats:
        """The share of an estimate's distance from its prediction that the posterior mean keeps."""
        return np.asarray(self.variance * precisions / (1 + self.variance * precisions))

    def stretch(self, distances: Floats, reliability: Floats) -> Floats:
        """What to add to the posterior means, for the own effects to have their true variance.

        That shrinks the estimates' `distances` by the square root of their `reliability`. One
        lucky view can make a distance huge, so the result stays well inside the posterior.
        """
        limit = MAX_STRETCH * np.sqrt(self.variance * (1 - reliability))
        return ((np.sqrt(reliability) - reliability) * distances).clip(-limit, limit)

    def refit(
        self, items: Covariates, estimates: Floats, precisions: Floats, noises: Floats
    ) -> Shrinkage:
        """The best weights under the present variances, and a step towards the best variances.

        `noises` are the estimates' variances as each item's own rows show them. That is NaN for an
        item with one row, whose own effect cannot be told from the noise.
        """
        known = np.flatnonzero(precisions)
        known = known[thinned(len(known), MAX_FITTED)]
        if not len(known):
            return self
        x, y = np.column_stack([items.features[known], items.added[known]]), estimates[known]
        weight = 1 / (self.variance + 1 / precisions[known])
        total = weight.sum()
        centre, middle = weight @ x / total, weight @ y / total
        scale = feature_scales(x)
        x, y = (x - centre) / scale, y - middle

        prior = self.weight_variance or max(weight @ y**2, 1.0) / total
        rooted = x * np.sqrt(weight)[:, None]
        strengths, axes = np.linalg.eigh(rooted.T @ rooted)
        variances = 1 / (strengths.clip(0) + 1 / prior)
        slopes = axes @ (variances * (weight * y @ x @ axes))
        # MacKay's update. The floor lets weights that the first steps could not see come back.
        fitted = float(strengths.clip(0) @ variances)
        prior = max(slopes @ slopes / max(fitted, 1e-12), 1e-3 / total)

        # Fisher scoring. It takes the noise as observed, so that one long view is no own effect.
        repeated = ~np.isnan(noises[known])
        free = (weight * (1 - (rooted @ axes) ** 2 @ variances - weight / total))[repeated]
        expected = free @ (weight * (self.variance + noises[known]))[repeated]
        score = np.sum((weight * (y - x @ slopes))[repeated] ** 2) - expected
        variance = max(self.variance + score / (free @ free), 0.0) if free.any() else 0.0
        return Shrinkage(slopes / scale, middle - centre @ (slopes / scale), variance, prior)


def feature_scales(features: Floats) -> Floats:
    """Twice the standard deviation, but 1 for an indicator, lest a rare one outweigh the rest."""
    indicator = ((features == 0) | (features == 1)).all(axis=0)
    constant = (features == features[0]).all(axis=0)
    return np.where(indicator | constant, 1.0, 2 * features.std(axis=0))
