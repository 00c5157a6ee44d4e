"""Fitting and judging a gate and its segments' appeals.

They are judged by their errors on views that the appeals were fitted without, plus a price for the
segments and the gate's parameters. So that no view vouches for itself, gates train on those too.
Appeals are fitted with weights that do not depend on a view's reward: EM would instead let segments
specialise in the tails of skewed noise.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from agents.mixture.cards.design import CardDesign
from agents.mixture.cards.effects import Posterior, Priors
from agents.mixture.cards.shrinkage import SEGMENTS
from agents.mixture.rewards import LEAST_NOISE
from agents.mixture.users.gate import Gate, surprise
from agents.mixture.users.training import trained
from agents.mixture.views import ViewHistory, agreement
from sfv_gym.stats.arrays import Floats

MARGIN = 3.0  # costs that differ by less are a tie
_PRICE = 1.5  # of a gate's parameter: Akaike's 1, and more since the appeals are fitted with it
# A blend passes for sharp segments whose boundaries are not yet placed, and then teaches less about
# them. So it must be likelier by this much for each view.
_BLEND_PRICE = 0.012
_REFITS = 4
_CURVED_VIEWS = 8_000  # the latest, on which hidden units are trained


@dataclass(frozen=True, eq=False)
class Segmentation:
    """A gate beside the views. `shares` and the held-out `misses` are (segments, views).

    `misses` are each segment's predictions less the rewards, and `errors` the rewards less the
    model's. `levels` are the users' means over the cards, and `noise` is the variance of a view of
    weight 1. `cost` is the held-out negative log-likelihood, plus the gate's `price`.
    """

    gate: Gate
    priors: Priors
    shares: Floats
    misses: Floats
    levels: Floats
    errors: Floats
    noise: float
    price: float
    cost: float


@dataclass(frozen=True, eq=False)
class SegmentFitter:
    """For `views` whose users are the gate's inputs, and whose rewards are linearised.

    `weights` are the views' precisions, and `features` are the cards'.
    """

    features: Floats
    views: ViewHistory
    weights: Floats

    def first(self, gate: Gate, priors: Priors, errors: Floats) -> Segmentation:
        """For a `gate` with no parent but a model of these held-out `errors`."""
        nothing = np.zeros(len(errors))
        blank = Segmentation(gate, priors, nothing, nothing, nothing, errors, 1.0, 0.0, 0.0)
        return self.scored(gate, self.scored(gate, blank))  # the first has no levels to go by

    def refined(self, model: Segmentation, aim: float) -> Segmentation:
        """Refit the gate and then the appeals, while that gains and may reach the cost `aim`."""
        views, others = self.views, np.bincount(self.views.people)[self.views.people].mean() - 1
        for _ in range(_REFITS * (len(model.gate) > 1)):
            roots = np.sqrt(self.weights / self._noise(model))
            rows = slice(-_CURVED_VIEWS * model.gate.curved, None)
            gate, freedom = trained(
                model.gate, views.users[rows], (model.misses * roots)[:, rows], roots[rows]
            )
            # People who return say less about a boundary than as many new ones would.
            pulls = model.errors * (model.misses[0] + model.errors)
            freedom *= _PRICE * (
                1 + others * agreement(views.people, np.sqrt(self.weights) * pulls)
            )
            # As in generalised cross-validation, the price soars where views are few for it.
            price = -len(views) * np.log(max(1 - freedom / len(views), 1e-9))
            before, model = model, self.scored(gate, model, price + MARGIN * (len(gate) - 1))
            gain = self.cost(before.errors) - self.cost(model.errors)
            if gain < max(MARGIN, (model.cost - aim) / _REFITS):
                break
        return model

    def scored(self, gate: Gate, parent: Segmentation, price: float = 0.0) -> Segmentation:
        """The levels and appeals for `gate`, with priors that go on from those of `parent`."""
        views, features, shares = self.views, self.features, gate(self.views.users)
        weights = np.minimum(self.weights / parent.noise, 1 / LEAST_NOISE)
        # What the parent put down to the user alone is shared out anew among levels and segments.
        inputs = np.vstack([shares, views.users.T])
        ridge = np.r_[[1e-6] * len(gate), [10] * views.users.shape[1]]
        gram = inputs * weights @ inputs.T + np.diag(ridge * weights.mean())
        slopes = np.linalg.solve(gram, inputs @ (weights * (parent.levels + parent.errors)))
        levels = views.users @ slopes[len(gate) :]
        values = views.rewards - levels
        design = CardDesign(len(features), views.shown, shares.T.copy())
        priors = parent.priors.resized(features, np.full(len(gate), SEGMENTS))
        posterior = Posterior(features, design.grams(weights), priors)
        sums = design.sums(weights * values)
        appeal = posterior.appeal(sums)
        # A person's views of one card are left out together.
        errors = values - design.predictions(appeal.means)
        totals = np.bincount(views.pairs, weights)
        pulls = design.products(appeal.covariance).T * totals[views.pairs]
        own = np.einsum("sv,sv->v", pulls, shares).clip(0, 0.999)
        shift = (np.bincount(views.pairs, weights * errors) / totals)[views.pairs] / (1 - own)
        errors += own * shift
        misses = appeal.means.T.take(views.shown, axis=1) - pulls * shift - values
        noise = parent.noise * float(np.mean(weights * errors**2 * (1 - own))) + LEAST_NOISE
        priors, cost = posterior.better_priors(sums, appeal), self.cost(errors) + price
        levels += (misses + values).mean(axis=1) @ shares
        return Segmentation(gate, priors, shares, misses, levels, errors, noise, price, cost)

    def cost(self, errors: Floats) -> float:
        """The negative log-likelihood of held-out `errors`."""
        variance = self.weights @ errors**2 / len(errors) + LEAST_NOISE
        return float(len(errors) / 2 * np.log(variance))

    def gain(self, model: Segmentation, errors: Floats, price: float = 0.0) -> float:
        """By how much `model` costs less than one with these held-out `errors` and this `price`.

        A gate can learn a few large errors by heart. So a gain counts for less, as far as the
        errors are larger than usual on the views where the two models differ.
        """
        gaps, squares = (self.weights * (errors + x) ** 2 for x in (-model.errors, model.errors))
        excess = gaps @ squares / (gaps.sum() * squares.mean() + 1e-300)
        gain = self.cost(errors) - self.cost(model.errors)
        return min(gain, gain / max(excess, 1)) - model.price + price

    def normal_cost(self, model: Segmentation) -> float:
        """The model's cost if the noise is normal, which can tell sharp segments from a blend."""
        if not model.gate.sharp:
            return model.cost + _BLEND_PRICE * len(model.errors)
        noise = self._noise(model)
        cost = surprise(model.shares, model.misses * np.sqrt(self.weights / noise))[0]
        return float(cost + len(model.errors) * (np.log(noise) - 1) / 2 + model.price)

    def _noise(self, model: Segmentation) -> float:
        """The variance of a view of weight 1, less what doubt about a sharp segment adds."""
        squares, noise = self.weights * model.misses**2, model.noise
        for _ in range(2 * model.gate.sharp):
            chances = surprise(model.shares, np.sqrt(squares / noise))[1]
            noise = float(np.vdot(chances, squares)) / len(model.errors) + LEAST_NOISE
        return noise
