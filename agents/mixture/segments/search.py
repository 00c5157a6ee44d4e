"""Finding how many segments there are: a greedy search, in which a model's cost decides."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from agents.mixture.segments.boundaries import Boundaries
from agents.mixture.segments.candidates import MANY_VIEWS, PLAIN, Fitter, Segmentation, cheapest
from agents.mixture.segments.splits import (
    FAINT,
    HINT,
    PROOF,
    Cuts,
    divided,
    find_cuts,
    hidden_sides,
)
from agents.mixture.segments.tree_gate import TreeGate

_ROUNDS, _LATE_ROUNDS = 6, 2
_CLUSTERS = 5
_GLARING = 6.0  # the normal score of a cut that a few misplaced users cannot explain
_LEAVES = 3  # for each segment: a tree with more may be following a curve in steps
_UNHERALDED = 8.0  # the further cost that clusters must save where no cut hints at segments
_VIEWS_TO_CURVE = 30  # for each card feature, before a boundary may be curved


class SegmentSearch:
    """Its moves add segments, up to `most`, or change the kind of their boundaries."""

    def __init__(self, fitter: Fitter, rng: np.random.Generator, most: int, noise: float) -> None:
        self._fitter, self._rng, self._most, self._noise = fitter, rng, most, noise
        self._boundaries = Boundaries(fitter, rng)
        self._may_curve = len(fitter.views) >= _VIEWS_TO_CURVE * fitter.features.shape[1]
        self._reshaped = False

    def improve(self, model: Segmentation) -> tuple[Segmentation, float]:
        """The best model found from `model`, which was fitted to fewer of the views.

        The second result is the variance of tastes that cuts still show.
        """
        best = self._fitter.refit(model)
        if len(best) > 1:
            best = self._boundaries.updated(best)
        cuts = find_cuts(self._fitter, best)
        for _ in range(_LATE_ROUNDS if self._late(best) else _ROUNDS):
            better = next((rival for rival in self._moves(best, cuts) if rival.beats(best)), None)
            if better is None:
                break
            before, best, cuts = best, better, find_cuts(self._fitter, better)
            if _settled(best, before, cuts):
                break
        return best, cuts.unexplained

    def _late(self, model: Segmentation) -> bool:
        """Whether many views have already been divided, so that slow moves would add little."""
        return len(self._fitter.views) > MANY_VIEWS and len(model) > 2

    def _moves(self, model: Segmentation, cuts: Cuts) -> Iterator[Segmentation]:
        """Rivals of `model`, the quickest to fit first."""
        fitted, cut = self._boundaries.from_labels, divided(model, cuts.sides, self._most)
        if cut is not None:
            yield (rival := fitted(cut, model, model.curved))
            if _settled(model, rival, cuts):
                return
        clusters = min(_CLUSTERS, self._most)
        hinted = len(model) > 1 or cuts.score > (FAINT if self._fitter.normal else HINT)
        if hinted and len(model) < clusters and not model.strong:
            blend = self._boundaries.clustered(clusters, model)
            margin = _UNHERALDED * (cuts.score < HINT and len(model) == 1)
            yield replace(blend, cost=blend.cost + margin, gain=blend.gain - margin)
        if self._late(model) or not self._fitter.normal:
            return
        # Faint segments may be a poor outline of strong ones, which are easier to find afresh.
        base = model if model.strong or len(model) == 1 else self._boundaries.single(model)
        sides = hidden_sides(self._fitter, base, self._noise, self._rng)
        if (hidden := divided(base, sides, self._most)) is not None:
            yield cheapest([fitted(hidden, base, curved) for curved in {False, self._may_curve}])
        if not (self._may_curve and model.strong):
            return
        if cut is not None and cuts.score > PROOF and not model.curved:
            yield fitted(cut, model, True)
        if not self._reshaped and _misshapen(model, cuts):
            self._reshaped = True
            yield fitted(model.shares, model, True)


def _settled(model: Segmentation, other: Segmentation, cuts: Cuts) -> bool:
    """Whether a move between the two only refitted sure segments, and leaves nothing to try."""
    return len(model) == len(other) > 1 and model.sure and cuts.score < _GLARING


def _misshapen(model: Segmentation, cuts: Cuts) -> bool:
    """Whether a new curved gate might part the same segments better."""
    if isinstance(model.gate, TreeGate) and model.gate.n_leaves > _LEAVES * len(model):
        return True
    if model.gradual and not model.curved:
        # Doubt is natural in a blend of planes, unless its errors say that something is amiss.
        return not model.sure and cuts.score > HINT
    return not model.sure and (cuts.score > PROOF or model.contrast > PLAIN)
