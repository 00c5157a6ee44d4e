"""Finding segments: split those whose errors show another taste, and join those that then agree."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

import numpy as np

from agents.mixture.rewards import Family
from agents.mixture.users.gate import Gate
from agents.mixture.users.hidden_taste import hidden_taste, relevance
from agents.mixture.users.segmentation import MARGIN, Segmentation, SegmentFitter
from agents.mixture.users.signs import Signs

_ROUNDS = 4  # of splits in a search
_FIRST_SLOPE = 2.0  # of a new boundary, in log-odds for a standard deviation of its users
_CHANCE = 0.3  # the evidence that the best direction gains by chance, for each input
_MINOR = 0.1  # a split with less than this share of the strongest one's evidence must wait


class SegmentSearch:
    """For up to `most` segments. `to_beat` is the cost of the model so far, with its tastes."""

    def __init__(self, fitter: SegmentFitter, family: Family, most: int, to_beat: float) -> None:
        self._fitter, self._family, self._most, self._to_beat = fitter, family, most, to_beat

    def improve(self, start: Segmentation, curved: bool = False) -> Segmentation:
        """The best model that it finds from `start` on.

        Boundaries may bend if the model to beat has `curved` tastes that new planes do not explain.
        """
        fitter = self._fitter
        best = self._joined(self._grown(start))
        if self._family.linear:
            explained = len(start.gate) == 1 and best.cost < self._to_beat
            best = self._bent(best, curved and not explained)
        alike = fitter.scored(Gate.single(fitter.views.users.shape[1]), start)
        if len(best.gate) == 1 or fitter.gain(best, alike.errors) < MARGIN:
            return alike
        if not self._family.linear:
            return best
        other = fitter.scored(best.gate.of_kind(not best.gate.sharp), best)
        return min(best, fitter.refined(other, best.cost), key=fitter.normal_cost)

    def _grown(self, start: Segmentation) -> Segmentation:
        """`start` with planes through its segments, for as long as they pay."""
        fitter = self._fitter
        best = trial = fitter.refined(start, np.inf)
        for _ in range(_ROUNDS):
            if len(split := self._split(trial)) == len(trial.gate):
                break
            # Least squares pulls two new halves apart sooner than a mixture's likelihood does.
            split = split.of_kind(sharp=split.sharp and split.curved)
            before, trial = trial, fitter.refined(fitter.scored(split, trial), trial.cost)
            # Three segments that explain less than half of what personal tastes do are no outline.
            behind = trial.cost > (start.cost + self._to_beat) / 2 > self._to_beat + 3 * MARGIN
            if behind and len(start.gate) == 1 and len(split) > 2:
                return start
            if fitter.gain(trial, best.errors, best.price) > MARGIN:
                best = trial
            if trial.cost > before.cost + MARGIN:
                break
        return best

    def _split(self, model: Segmentation) -> Gate:
        """The gate with a plane through each segment whose errors show a sign of another taste."""
        fitter, found, guess = self._fitter, [], self._family.spread**2
        inputs, weights = fitter.views.users, fitter.weights / model.noise
        for segment, all_shares in enumerate(model.shares):
            rows = np.flatnonzero(all_shares > 0.1)
            if len(rows) > 10 * inputs.shape[1]:
                shares = all_shares[rows]
                centre = np.average(inputs[rows], axis=0, weights=shares)
                centred = inputs[rows] - centre
                sizes, axes = np.linalg.eigh(centred.T * shares @ centred / shares.sum())
                whitener = axes / np.sqrt(sizes + 0.05)
                data = centred @ whitener, model.errors[rows], weights[rows] * shares
                signs = Signs.of(fitter.features, fitter.views.shown[rows], *data)
                direction = signs.direction(guess)
                evidence = signs.evidence(guess / 2, direction) - _CHANCE * len(sizes)
                plane = _FIRST_SLOPE * whitener @ direction
                found.append((evidence, segment, np.r_[plane, -plane @ centre]))
        gate, found = model.gate, sorted(found, key=lambda entry: -entry[0])
        for evidence, segment, plane in found[: max(self._most - len(gate), 0)]:
            if evidence > max(0, _MINOR * found[0][0]):
                gate = gate.split(segment, plane)
        return gate

    def _bent(self, model: Segmentation, curved: bool) -> Segmentation:
        """`model` with curved boundaries, also through the segments that hide two tastes."""
        fitter, views = self._fitter, self._fitter.views
        for _ in range(_ROUNDS):
            gate, misses, signs = model.gate, list(model.misses), np.zeros(len(views))
            for segment, rows in enumerate(model.shares > 0.5):
                taste = hidden_taste(fitter.features, views.shown[rows], model.errors[rows])
                if taste is not None and len(gate) < self._most:
                    gate = replace(gate.split(segment, np.zeros(gate.units.shape[1])), sharp=True)
                    signs[rows] = (model.errors * taste[views.shown])[rows]
                    misses.append(misses[segment] + taste[views.shown])
                    misses[segment] = misses[segment] - taste[views.shown]
            if gate is model.gate and (gate.curved or len(gate) == 1 or not curved):
                break
            if not gate.curved:
                gate = gate.with_units(
                    relevance(views.users, signs), np.random.default_rng(len(views))
                )
            trial = replace(model, gate=gate, shares=gate(views.users), misses=np.array(misses))
            trial = fitter.refined(trial, model.cost)
            if fitter.gain(trial, model.errors, model.price) < MARGIN:
                break
            model = self._joined(trial)
        return model

    def _joined(self, model: Segmentation) -> Segmentation:
        """`model` with one segment in place of any two that it does as well without."""
        fitter = self._fitter
        while len(model.gate) > 1:
            costs, shares, sizes = {}, model.shares, model.shares.sum(axis=1)
            for a, b in combinations(range(len(sizes)), 2):
                moved = (shares[a] * sizes[b] - shares[b] * sizes[a]) / (sizes[a] + sizes[b])
                change = moved * (model.misses[a] - model.misses[b])
                costs[a, b] = fitter.cost(model.errors + change)
            pair = list(min(costs, key=costs.__getitem__))
            if len(sizes) > 2 and min(costs.values()) > model.cost + 3 * MARGIN:
                break
            trial = fitter.scored(model.gate.merged(pair, sizes[pair]), model)
            if (trial := fitter.refined(trial, model.cost)).cost > model.cost + MARGIN:
                break
            model = trial
        return model
