"""Finding segments: split those whose errors depend on the user, and join those that then agree.

A model is judged by its errors on views that its appeals were fitted without, plus a price for its
segments and its gate's parameters. So that no view vouches for itself, gates train on those too.
Appeals are fitted with weights that do not depend on a view's reward: EM would instead let segments
specialise in the tails of skewed noise.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from agents.mixture.cards.design import CardDesign
from agents.mixture.cards.effects import Posterior, Priors
from agents.mixture.cards.shrinkage import SEGMENTS
from agents.mixture.rewards import LEAST_NOISE, Family
from agents.mixture.users.gate import Gate, between
from agents.mixture.users.signs import Signs
from agents.mixture.views import ViewHistory, design_effects
from sfv_gym.stats.arrays import Floats

MARGIN = 3.0  # costs that differ by less are a tie
_PRICE = 1.5  # of a gate's parameter: Akaike's 1, and more since the appeals are fitted with it
# A blend passes for sharp segments whose boundaries are not yet placed, and then teaches less about
# them. So it must be likelier by this much for each view.
_BLEND_PRICE = 0.012
_STEEPER = 2.0  # a sharp gate, beside the blend that least squares finds
_MOST_COST = 9.0  # of a view in one segment beyond its best, so that no one view outvotes the rest
_ROUNDS = 4  # of splits in a search, and of refits in a split
_FIRST_SLOPE = 2.0  # of a new boundary, in log-odds for a standard deviation of its users
_CHANCE = 0.3  # the evidence that the best direction gains by chance, for each input
_MINOR = 0.1  # a split with less than this share of the strongest one's evidence must wait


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


class SegmentSearch:
    """For `views` whose users are the gate's inputs, and whose rewards are linearised.

    `weights` are the views' precisions, and `errors` the held-out ones of the model so far.
    """

    def __init__(
        self, features: Floats, views: ViewHistory, weights: Floats, errors: Floats, family: Family
    ) -> None:
        self._features, self._views, self._weights = features, views, weights
        self._errors, self._family = errors, family
        self.to_beat = self._cost(errors)

    def improve(self, gate: Gate, priors: Priors, most: int) -> Segmentation:
        """The best model of up to `most` segments that it finds from `gate` on."""
        gate = Gate(gate.weights / (_STEEPER if gate.sharp else 1))
        nothing = np.zeros(len(self._errors))
        start = Segmentation(gate, priors, nothing, nothing, nothing, self._errors, 1.0, 0.0, 0.0)
        start = self._scored(gate, self._scored(gate, start))  # the first has no levels to go by
        best = trial = self._refined(start, np.inf)
        for _ in range(_ROUNDS):
            if len(split := self._split(trial, most)) == len(trial.gate):
                break
            before, trial = trial, self._refined(self._scored(split, trial), trial.cost)
            if trial.cost < best.cost - MARGIN:
                best = trial
            # Three segments that explain less than half of what personal tastes do are no outline.
            behind = trial.cost > (start.cost + self.to_beat) / 2 > self.to_beat + 3 * MARGIN
            if trial.cost > before.cost + MARGIN or (behind and len(gate) == 1 and len(split) > 2):
                break
        best = self._joined(best)
        alike = self._scored(Gate.single(gate.weights.shape[1] - 1), start)
        # A few rare clicks or long views can decide a cost, so a gain must be twice its error.
        squares = self._weights * np.array([alike.errors, best.errors]) ** 2
        error = np.linalg.norm(squares[0] - squares[1]) / squares.mean() / 2
        if best.cost >= alike.cost - 2 * error:
            return alike
        if not self._family.linear:
            return best
        # A blend's segments lie beyond any real user, so sharp ones need a steeper gate.
        gate = Gate(_STEEPER * best.gate.weights, sharp=True)
        sharp = self._scored(gate, best, self._doubtful(gate(self._views.users), best), best.price)
        return min(best, sharp, key=self._surprise)

    def _split(self, model: Segmentation, most: int) -> Gate:
        """The gate with a plane through each segment whose errors show a sign of another taste."""
        found, inputs, guess = [], self._views.users, self._family.spread**2
        weights = self._weights / model.noise
        for segment, shares in enumerate(model.shares):
            rows = np.flatnonzero(shares > 0.1)
            if len(rows) > 10 * inputs.shape[1]:
                centre = np.average(inputs[rows], axis=0, weights=shares[rows])
                centred = inputs[rows] - centre
                sizes, axes = np.linalg.eigh(
                    centred.T * shares[rows] @ centred / shares[rows].sum()
                )
                whitener = axes / np.sqrt(sizes + 0.05)
                data = centred @ whitener, model.errors[rows], (weights * shares)[rows]
                signs = Signs.of(self._features, self._views.shown[rows], *data)
                direction = signs.direction(guess)
                evidence = signs.evidence(guess / 2, direction) - _CHANCE * len(sizes)
                plane = _FIRST_SLOPE * whitener @ direction
                found.append((evidence, segment, np.r_[plane, -plane @ centre]))
        gate, found = model.gate, sorted(found, key=lambda entry: -entry[0])
        for evidence, segment, plane in found[: max(most - len(gate), 0)]:
            if evidence > max(0, _MINOR * found[0][0]):
                gate = gate.split(segment, plane)
        return gate

    def _joined(self, model: Segmentation) -> Segmentation:
        """`model` with one segment in place of any two that it does as well without."""
        while len(model.gate) > 1:
            costs, sizes = {}, model.shares.sum(axis=1)
            for a, b in combinations(range(len(sizes)), 2):
                moved = (model.shares[a] * sizes[b] - model.shares[b] * sizes[a]) / (
                    sizes[a] + sizes[b]
                )
                costs[a, b] = self._cost(model.errors + moved * (model.misses[a] - model.misses[b]))
            pair = list(min(costs, key=costs.__getitem__))
            if len(sizes) > 2 and min(costs.values()) > model.cost + 3 * MARGIN:
                break
            trial = self._refined(
                self._scored(model.gate.merged(pair, sizes[pair]), model), model.cost
            )
            if trial.cost > model.cost + MARGIN:
                break
            model = trial
        return model

    def _refined(self, model: Segmentation, aim: float) -> Segmentation:
        """Refit the gate and then the appeals, while that gains and may reach the cost `aim`."""
        views, found = self._views, []
        for _ in range(_ROUNDS * (len(model.gate) > 1)):
            roots = np.sqrt(self._weights / model.noise)
            gate, freedom = model.gate.fitted(views.users, model.misses * roots, roots)
            # People who return say less about a boundary than as many new ones would.
            pulls = model.errors * (model.misses[0] + model.errors)
            price = _PRICE * freedom * design_effects(views.people, pulls, self._weights).mean()
            price += MARGIN * (len(gate) - 1)
            found.append(model := self._scored(gate, model, price=price))
            if len(found) > 1 and found[-2].cost - model.cost < max(
                MARGIN, (model.cost - aim) / _ROUNDS
            ):
                break
        return min(found, key=lambda model: model.cost, default=model)

    def _scored(
        self, gate: Gate, parent: Segmentation, weights: Floats | None = None, price: float = 0.0
    ) -> Segmentation:
        """The levels and appeals for `gate`, with priors that go on from those of `parent`."""
        views, features, shares = self._views, self._features, gate(self._views.users)
        weights = self._weights / parent.noise if weights is None else weights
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
        priors, cost = posterior.better_priors(sums, appeal), self._cost(errors) + price
        levels += (misses + values).mean(axis=1) @ shares
        return Segmentation(gate, priors, shares, misses, levels, errors, noise, price, cost)

    def _doubtful(self, shares: Floats, model: Segmentation) -> Floats:
        """The views' precisions, which are less where a user's one segment is in doubt."""
        return np.asarray(1 / (model.noise / self._weights + between(shares, model.misses)))

    def _cost(self, errors: Floats) -> float:
        return float(
            len(errors) / 2 * np.log(self._weights @ errors**2 / len(errors) + LEAST_NOISE)
        )

    def _surprise(self, model: Segmentation) -> float:
        """The model's cost if the noise is normal, which can tell sharp segments from a blend."""
        if not model.gate.sharp:
            return model.cost + _BLEND_PRICE * len(model.errors)
        noise = model.noise * np.mean(self._doubtful(model.shares, model) * model.errors**2)
        costs = self._weights / noise * model.misses**2 / 2
        least = costs.min(axis=0)
        chances = np.exp(-np.minimum(costs - least, _MOST_COST))
        costs = least + (np.log(noise) - 1) / 2 - np.log((model.shares * chances).sum(axis=0))
        return float(costs.sum()) + model.price
