"""Fitting a given number of segments: a gate over users, and each segment's appeal of the cards.

User u's appeal of card c is Σ_s p_s(u) · m[s, c]. In a *sharp* model each user belongs to one
segment and p is our doubt about which. In a *gradual* one p is the user's own blend.

Gates are trained and judged on leave-one-out appeals, so that no view vouches for itself. Appeals
are fitted with weights that do not depend on a view's reward: EM would instead let segments
specialise in the tails of skewed noise.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from agents.mixture.cards.effects import CardEvidence, Posterior, Priors
from agents.mixture.levels import LevelRegression
from agents.mixture.rewards import LEAST_NOISE
from agents.mixture.segments.net_gate import NetGate, descend
from agents.mixture.segments.repeats import Repeats
from agents.mixture.segments.tree_gate import TreeGate
from sfv_gym.stats.arrays import Floats
from sfv_gym.stats.samples import Samples

Gate = NetGate | TreeGate
# Segments that differ by this share of the noise variance show in single views, and by the second
# even a small one is plain to see.
STRONG, PLAIN = 0.1, 0.6
DOUBT = 0.03  # a gate that is unsure of less than this share of users has the right shape
MANY_VIEWS = 10_000  # past these, each fit is slow and already precise, so fewer are tried
_LEAST_LIKELIHOOD = 1e-4  # relative to the best segment's, so that no one view outvotes the rest
_SEGMENT_PRICE = 2.0
_MARGIN = 3.0  # the cost that a rival must save, so that the search does not chase refits
# Where there are no segments, a gate and its appeals fit the noise together, and gain more than
# their price. The excess is at most about this times parameters² / views.
_MEMORY = 8.0
_MIXING_RIDGE = 4.0


@dataclass(frozen=True, eq=False)
class Experts:
    """`means[s, i]` is segment s's appeal of view i's card, fitted without that view.

    `level` is each view's user's, `leverage` its share in its card's appeal, and `noise` the
    variance of a view of weight 1.
    """

    means: Floats
    level: Floats
    leverage: Floats
    priors: Priors
    noise: float


@dataclass(frozen=True, eq=False)
class Segmentation:
    """A model, scored on the views. `shares` is p, of shape (segments, views).

    `cost` is the negative log-likelihood plus a price per parameter of the gate. `error_cost` is
    the same for the `errors` alone: it is the noisier guide, but noise that is not normal cannot
    fool it. `gain` is the `error_cost` saved over giving every user the average of the same
    appeals: unlike a comparison with another model, it owes nothing to a change of the priors.
    """

    gate: Gate
    gradual: bool
    experts: Experts
    shares: Floats
    errors: Floats
    cost: float
    error_cost: float
    gain: float
    contrast: float

    def __len__(self) -> int:
        return len(self.shares)

    @property
    def doubt(self) -> float:
        """The average share that the gate gives to other segments than a user's first."""
        return 1 - float(self.shares.max(axis=0).mean())

    @property
    def sure(self) -> bool:
        return self.doubt < DOUBT

    @property
    def strong(self) -> bool:
        """Whether single rewards tell segments apart, so that sharp boundaries can be placed."""
        return self.contrast > STRONG

    @property
    def curved(self) -> bool:
        return isinstance(self.gate, NetGate) and self.gate.hidden > 0

    def beats(self, other: Segmentation) -> bool:
        cheaper = self.cost < other.cost - _MARGIN and self.error_cost < other.error_cost
        return cheaper and (len(self) == 1 < len(other) or self.gain > _MARGIN)


def cheapest(models: list[Segmentation]) -> Segmentation:
    return min(models, key=lambda model: model.cost)


class Fitter:
    """The fitting steps, for `views` whose rewards have a variance of about 1 / `weights`.

    If the noise may be `normal`, a reward says much about its user's segment.
    """

    def __init__(self, features: Floats, views: Samples, weights: Floats, normal: bool) -> None:
        self.features, self.views, self.weights, self.normal = features, views, weights, normal
        self._levels, self._repeats = LevelRegression(views.users), Repeats(views)

    def regress(
        self, shares: Floats, parent: Segmentation, weights: Floats | None = None
    ) -> Experts:
        """The appeals for `shares`, with priors that go on from those of `parent`."""
        views, before = self.views, parent.experts
        weights = self.weights / before.noise if weights is None else weights
        level = self._levels.fit(parent.errors + before.level, weights, shares)[1]
        values, priors = (
            views.rewards - level,
            before.priors.resized(len(self.features), len(shares)),
        )
        evidence = CardEvidence.of(len(self.features), views.shown, shares, values, weights)
        posterior = Posterior(self.features, evidence, priors)
        means, leverage = posterior.appeal.leave_one_out(views.shown, shares, values, weights)
        squares = weights * (values - blend_of(shares, means)) ** 2 * (1 - leverage)
        noise = before.noise * float(squares.mean()) + LEAST_NOISE
        return Experts(means, level, leverage, posterior.better_priors(), noise)

    def refit(self, model: Segmentation) -> Segmentation:
        weights = self.weights / model.experts.noise
        if not model.gradual:
            weights = doubtful_weights(weights, model.shares, model.experts.means)
        experts = self.regress(model.shares, model, weights)
        return self.score(model.gate, experts, model.gradual, model.shares)

    def score(
        self, gate: Gate, experts: Experts, gradual: bool, shares: Floats | None = None
    ) -> Segmentation:
        shares = gate.probabilities(self.views.users).astype(float) if shares is None else shares
        errors = self.errors(experts, shares)
        variance = self._variance(errors)
        scaled = errors * np.sqrt(self.weights / variance)
        effect = self._repeats.design_effect(scaled, shares, experts.means)
        price = effect * (_SEGMENT_PRICE * len(shares) + gate.complexity)
        price += self._repeats.optimism(scaled, experts.leverage)
        cost = error_cost = price + self.error_cost(errors)
        if self.normal and not gradual:
            likelihoods, best = self._relative(experts, variance)
            cost -= len(errors) / 2 + float((best + np.log(blend_of(shares, likelihoods))).sum())
        pooled = self.errors(experts, shares.mean(axis=1, keepdims=True))
        memorised = _MEMORY * (effect * gate.complexity) ** 2 / len(errors)
        gain = _SEGMENT_PRICE + self.error_cost(pooled) - error_cost - memorised
        contrast = self.contrast(experts, shares)
        return Segmentation(
            gate, gradual, experts, shares, errors, cost, error_cost, gain, contrast
        )

    def contrast(self, experts: Experts, shares: Floats) -> float:
        """The variance between segments over that of the noise, or 0 if the noise is not normal."""
        if not self.normal:
            return 0.0
        sizes = shares.mean(axis=1)
        tastes = experts.means - experts.means.mean(axis=1, keepdims=True)
        between = np.mean(self.weights * (sizes @ (tastes - sizes @ tastes) ** 2))
        return float(between) / experts.noise

    def errors(self, experts: Experts, shares: Floats) -> Floats:
        return self.views.rewards - experts.level - blend_of(shares, experts.means)

    def error_cost(self, errors: Floats) -> float:
        return len(errors) / 2 * (float(np.log(self._variance(errors))) + 1)

    def likelihoods(self, experts: Experts, shares: Floats) -> Floats:
        """Each view's normal likelihood under each segment, relative to its best segment's.

        The variance is that around the mean prediction: with a smaller one, a gate would gain by
        modelling noise that is not normal.
        """
        return self._relative(experts, self._variance(self.errors(experts, shares)))[0]

    def sharpen(self, model: Segmentation, steps: int) -> Segmentation:
        """Refit the gate to the appeals, then the appeals to the gate."""
        users, likelihoods = self.views.users, self.likelihoods(model.experts, model.shares)
        gate: Gate
        if isinstance(model.gate, NetGate):
            gate = model.gate.fitted(users, likelihoods, steps)
        else:
            gate = TreeGate.grow(users, likelihoods)
        return self.refit(self.score(gate, model.experts, gradual=False))

    def blend(self, gate: Gate, experts: Experts, steps: int) -> Segmentation:
        """The same for a gradual model, by least squares.

        A softer gate needs segments that are further apart. So that one step can find both, the
        segments may be mixed anew while the gate is fitted.
        """
        assert isinstance(gate, NetGate)
        net, n, split = replace(gate, gradual=True), len(experts.means), len(gate.parameters)
        inputs, average = net.inputs(self.views.users), experts.means.mean(axis=0)
        basis = np.vstack([experts.means - average, np.ones(len(average))]).astype(np.float32)
        values = (self.views.rewards - experts.level - average).astype(np.float32)
        weights = (self.weights / experts.noise).astype(np.float32)
        # The mixing moves in steps that are about as stiff as the gate's parameters.
        unit = np.r_[np.full(n, 0.5), 0.5 * basis[:n].std()]

        def mixed(point: Floats) -> Floats:
            mixing = np.eye(n, n + 1) + point[split:].reshape(n, n + 1) * unit
            return np.asarray(mixing.astype(np.float32) @ basis)

        def objective(point: Floats) -> tuple[float, Floats]:
            (shares, backward), means = net.forward(point[:split], inputs), mixed(point)
            predictions = blend_of(shares, means)
            errors = predictions - values
            shares = shares * (weights * errors)
            penalty, slope = net.penalty(point[:split])
            slope += backward(shares * (means - predictions))
            tension = _MIXING_RIDGE * point[split:] / 4
            loss = float((weights * errors**2).sum(dtype=float) + tension @ point[split:]) / 2
            return loss + penalty, np.r_[slope, (shares @ basis.T * unit).ravel() + tension]

        point = descend(objective, np.r_[net.parameters, np.zeros(n * n + n)], steps)
        experts = replace(experts, means=average + mixed(point))
        return self.refit(self.score(replace(net, parameters=point[:split]), experts, True))

    def _relative(self, experts: Experts, variance: float) -> tuple[Floats, Floats]:
        """`likelihoods`, and the exponent of each view's best."""
        logs = (self.views.rewards - experts.level - experts.means) ** 2
        logs *= self.weights / (-2 * variance)
        best = logs.max(axis=0)
        return np.exp(np.maximum(logs - best, np.log(_LEAST_LIKELIHOOD))), best

    def _variance(self, errors: Floats) -> float:
        return float(self.weights @ errors**2) / len(errors) + LEAST_NOISE


def blend_of(shares: Floats, values: Floats) -> Floats:
    """Σ_s shares[s] · values[s]."""
    return np.asarray(np.einsum("sv,sv->v", shares, values))


def doubtful_weights(weights: Floats, shares: Floats, means: Floats) -> Floats:
    """Less where doubt about the user's segment adds to a view's variance."""
    spread = blend_of(shares, (means - blend_of(shares, means)) ** 2)
    return np.asarray(weights / (1 + weights * spread))
