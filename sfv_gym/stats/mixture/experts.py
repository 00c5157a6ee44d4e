"""Fitting a given number of segments: a gate over users, and one regression for each segment.

The mean reward of card x for user u is Σ_k p_k(u) · xᵀθ_k. In a *sharp* model each user belongs to
one segment and p is our doubt about which. In a *gradual* one p is the user's own blend.

The regressions are always least squares on that mean, with weights that do not depend on a
sample's reward. EM would instead let segments specialise in the tails of skewed noise.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from sfv_gym.stats.arrays import Floats
from sfv_gym.stats.least_squares import TINY_RIDGE, information, inverse_root
from sfv_gym.stats.mixture.net_gate import NetGate, descend
from sfv_gym.stats.mixture.tree_gate import TreeGate
from sfv_gym.stats.samples import Samples

Gate = NetGate | TreeGate
_LEAST_LIKELIHOOD = 1e-4  # relative to the best segment's, so that no one sample outvotes the rest


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model, scored on the samples. `shares` is p and `means` is xᵀθ_k, both (segments, samples).

    `variance` is that of the prediction errors. `cost` is the negative log-likelihood plus a price
    per parameter. `error_cost` is the same for the prediction errors alone: it is the noisier
    guide, but noise that is not normal cannot fool it.
    """

    gate: Gate
    thetas: Floats
    gradual: bool
    shares: Floats
    means: Floats
    variance: float
    cost: float
    error_cost: float

    @property
    def predictions(self) -> Floats:
        return np.asarray((self.shares * self.means).sum(axis=0))

    @property
    def doubt(self) -> float:
        """The average share that the gate gives to other segments than a user's first."""
        return 1 - float(self.shares.max(axis=0).mean())

    @property
    def weights(self) -> Floats:
        """For least squares: less where doubt about the segment adds to a sample's variance."""
        if self.gradual:
            return np.ones(self.means.shape[1])
        spread = (self.shares * (self.means - self.predictions) ** 2).sum(axis=0)
        return np.asarray(self.variance / (self.variance + spread))


class Experts:
    """The fitting steps, for one set of `samples` on `cards` whose features have like scales."""

    def __init__(self, cards: Floats, samples: Samples) -> None:
        self.cards, self.samples = cards, samples
        self._least_variance = samples.least_variance
        whole = samples.moments(cards)
        pooled = whole.fit()
        self.rank = len(samples) - pooled.freedom
        # Holds the segments together about as a tenth of a sample per feature would, which is
        # what keeps the regressions stable under a gate that hardly tells them apart.
        self._cohesion = 0.1 * self.rank * whole.gram / len(samples)

    def normal_equations(self, shares: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Weighted Σ φφᵀ and Σ rφ, where φ is the card's features times each of `shares`."""
        n, width, shown = len(shares), self.cards.shape[1], self.samples.shown
        shares = np.where(shares > 1e-4, shares, 0.0)
        weighted = shares * weights
        gram = np.empty((n, width, n, width))
        for a, b in combinations_with_replacement(range(n), 2):
            counts = np.bincount(shown, weighted[a] * shares[b], len(self.cards))
            gram[a, :, b] = gram[b, :, a] = information(self.cards, counts.astype(float))
        sums = [np.bincount(shown, row * self.samples.rewards, len(self.cards)) for row in weighted]
        return gram.reshape(n * width, -1), (np.array(sums) @ self.cards).ravel()

    def regress(self, shares: Floats, weights: Floats) -> Floats:
        """The least-squares preferences, shape (segments, features)."""
        gram, moment = self._steadied(shares, weights)
        factor = cho_factor(gram, overwrite_a=True, check_finite=False)
        return np.asarray(cho_solve(factor, moment, check_finite=False)).reshape(len(shares), -1)

    def means(self, thetas: Floats) -> Floats:
        return (thetas @ self.cards.T).take(self.samples.shown, axis=1)

    def likelihoods(self, thetas: Floats, shares: Floats) -> Floats:
        """Each sample's normal likelihood under each segment, relative to its best segment's.

        The variance is that around the mean prediction: with a smaller one, a gate would gain by
        modelling noise that is not normal, such as clicks'.
        """
        means = self.means(thetas)
        variance = self._variance(self.samples.rewards - (shares * means).sum(axis=0))
        return self._relative(means, variance)[0]

    def score(self, gate: Gate, thetas: Floats, gradual: bool) -> Candidate:
        shares, means = gate.probabilities(self.samples.users), self.means(thetas)
        errors = self.samples.rewards - (shares * means).sum(axis=0)
        variance = self._variance(errors)
        # A blend can move every prediction a little, so the same gate fits more of the noise.
        price = len(thetas) * (self.rank + 5) + gate.complexity * (3 if gradual else 1)
        cost = error_cost = price + len(errors) / 2 * (float(np.log(variance)) + 1)
        if not gradual:
            likelihoods, best = self._relative(means, variance)
            cost -= len(errors) / 2 + float(
                (best + np.log((shares * likelihoods).sum(axis=0))).sum()
            )
        return Candidate(gate, thetas, gradual, shares, means, variance, cost, error_cost)

    def sharpen(self, model: Candidate, steps: int) -> Candidate:
        """Refit the gate to the regressions, then the regressions to the gate."""
        users, likelihoods = self.samples.users, self.likelihoods(model.thetas, model.shares)
        gate: Gate
        if isinstance(model.gate, NetGate):
            gate = model.gate.fitted(users, likelihoods, steps)
        else:
            gate = TreeGate.grow(users, likelihoods)
        return self.refit(self.score(gate, model.thetas, gradual=False))

    def refit(self, model: Candidate) -> Candidate:
        return self.score(model.gate, self.regress(model.shares, model.weights), model.gradual)

    def blend(self, model: Candidate, steps: int) -> Candidate:
        """The gradual model: gate and regressions together, by least squares."""
        gate, samples, cards = model.gate, self.samples, self.cards
        assert isinstance(gate, NetGate)
        inputs, split = gate.inputs(samples.users), len(gate.parameters)
        gram, moment = self._steadied(model.shares, np.ones(len(samples)))
        root = inverse_root(gram)
        start = root @ (moment @ root)
        shape = model.thetas.shape
        errors = (model.shares * self.means(start.reshape(shape))).sum(axis=0) - samples.rewards
        variance = self._variance(errors)
        # The regressions move in whitened steps, about as stiff as the gate's parameters.
        root *= 10 * np.sqrt(variance)
        cells = (samples.shown + len(cards) * np.arange(shape[0])[:, None]).ravel()

        def thetas_at(point: Floats) -> Floats:
            return np.asarray(start + root @ point[split:]).reshape(shape)

        def objective(point: Floats) -> tuple[float, Floats]:
            shares, backward = gate.forward(point[:split], inputs)
            thetas = thetas_at(point)
            means = self.means(thetas)
            predictions = (shares * means).sum(axis=0)
            errors = predictions - samples.rewards
            pull = shares * (errors / variance)
            apart = thetas - thetas.mean(axis=0)
            tension = apart @ self._cohesion / variance
            by_card = np.bincount(cells, pull.ravel(), shape[0] * len(cards)).reshape(shape[0], -1)
            penalty, slope = gate.penalty(point[:split])
            slope += backward((pull * (means - predictions)).astype(np.float32))
            loss = float(errors @ errors / variance + np.vdot(apart, tension)) / 2 + penalty
            return loss, np.r_[slope, (by_card @ cards + tension).ravel() @ root]

        point = descend(objective, np.r_[gate.parameters, np.zeros(len(start))], steps)
        return self.score(replace(gate, parameters=point[:split]), thetas_at(point), gradual=True)

    def _steadied(self, shares: Floats, weights: Floats) -> tuple[Floats, Floats]:
        gram, moment = self.normal_equations(shares, weights)
        gram += np.kron(np.eye(len(shares)) - 1 / len(shares), self._cohesion)
        gram[np.diag_indices_from(gram)] += TINY_RIDGE + 1e-12 * gram.diagonal().max()
        return gram, moment

    def _relative(self, means: Floats, variance: float) -> tuple[Floats, Floats]:
        """`likelihoods`, and the exponent of each sample's best."""
        logs = (self.samples.rewards - means) ** 2 / (-2 * variance)
        best = logs.max(axis=0)
        return np.exp(np.maximum(logs - best, np.log(_LEAST_LIKELIHOOD))), best

    def _variance(self, errors: Floats) -> float:
        return float(errors @ errors) / len(errors) + self._least_variance
