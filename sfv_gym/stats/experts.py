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
from scipy.special import gammaln

from sfv_gym.stats.arrays import Floats
from sfv_gym.stats.least_squares import TINY_RIDGE, information, inverse_root
from sfv_gym.stats.net_gate import NetGate, descend
from sfv_gym.stats.samples import Samples
from sfv_gym.stats.tree_gate import TreeGate

Gate = NetGate | TreeGate
_LEAST_LIKELIHOOD = 1e-4  # relative to the best segment's, so that no one sample outvotes the rest


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model, scored on the samples. `shares` is p and `means` is xᵀθ_k, both (segments, samples).

    `variance` is the noise's and `cost` the negative log-likelihood plus a price per parameter.
    """

    gate: Gate
    thetas: Floats
    gradual: bool
    shares: Floats
    means: Floats
    variance: float
    cost: float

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
            gram[a, :, b] = gram[b, :, a] = information(self.cards, counts)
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
        """Each sample's likelihood under each segment, relative to its best segment's."""
        logs, _ = self._log_densities(self.means(thetas), shares)
        return np.maximum(np.exp(np.maximum(logs - logs.max(axis=0), -20)), _LEAST_LIKELIHOOD)

    def score(self, gate: Gate, thetas: Floats, gradual: bool) -> Candidate:
        shares, means = gate.probabilities(self.samples.users), self.means(thetas)
        rows = (shares * means).sum(axis=0)[None] if gradual else means
        mixing = np.ones_like(rows) if gradual else shares
        logs, variance = self._log_densities(rows, mixing)
        top = logs.max(axis=0)
        likelihood = (mixing * np.maximum(np.exp(logs - top), _LEAST_LIKELIHOOD)).sum(axis=0)
        price = len(thetas) * (self.rank + 5) + gate.complexity
        cost = price - float((top + np.log(likelihood)).sum())
        return Candidate(gate, thetas, gradual, shares, means, variance, cost)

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
        variance = float(errors @ errors) / len(samples) + samples.least_variance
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

    def _log_densities(self, means: Floats, shares: Floats) -> tuple[Floats, float]:
        """Student densities of the residuals, with their variance and their weight of tails."""
        squares = (self.samples.rewards - means) ** 2
        floor, posterior = self.samples.least_variance, shares
        for _ in range(2 if len(means) > 1 else 0):
            variance = np.vdot(posterior, squares) / len(self.samples) + floor
            posterior = shares * np.exp(
                np.maximum((squares.min(0) - squares) / (2 * variance), -20)
            )
            posterior /= posterior.sum(axis=0)
        variance = float(np.vdot(posterior, squares)) / len(self.samples) + floor
        kurtosis = np.vdot(posterior, (squares / variance) ** 2) / len(self.samples) - 3
        nu = 4 + 6 / max(float(kurtosis), 0.1)
        width = variance * (nu - 2)
        constant = gammaln((nu + 1) / 2) - gammaln(nu / 2) - np.log(np.pi * width) / 2
        return constant - (nu + 1) / 2 * np.log1p(squares / width), variance
