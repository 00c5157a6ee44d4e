"""From a guess at the segments to the boundaries that fit them best: cuts, planes or curves."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np

from agents.mixture.segments.candidates import (
    DOUBT,
    MANY_VIEWS,
    STRONG,
    Experts,
    Fitter,
    Gate,
    Segmentation,
    cheapest,
)
from agents.mixture.segments.net_gate import NetGate
from agents.mixture.segments.tree_gate import TreeGate
from sfv_gym.stats.arrays import Floats

_HIDDEN_UNITS = 20
_STEPS, _NET_STEPS, _BLEND_STEPS, _FIRST_STEPS = 60, 150, 25, 8  # of L-BFGS, which is run often
_ROUNDS, _LEAST_GAIN = (
    4,
    3.0,
)  # a gate that is not sure is refitted while each round saves this cost
_SLACK = 30.0  # the cost that refining a model may yet save
_SLACK_A_VIEW = 0.02  # and more for each view, where sharp gates are compared
_SPARE = 6.0  # the cost by which merging two segments of a blend must gain
_LABEL_DOUBT = 0.1


class Boundaries:
    """Fits each kind of gate that may suit, merges segments that agree, and keeps the cheapest."""

    def __init__(self, fitter: Fitter, rng: np.random.Generator) -> None:
        self._fitter, self._rng, self._users = fitter, rng, fitter.views.users

    def updated(self, model: Segmentation) -> Segmentation:
        """`model` refitted with its own gate, or with a plainer one if that is as good."""
        steps, rivals = _NET_STEPS if model.curved else _STEPS, [model]
        if model.strong:
            rivals += self._sharpened(self._hardened(model) if model.gradual else model, steps)
        has_planes = isinstance(model.gate, NetGate) and not model.curved
        rivals += self._plain(model.experts, model.shares, planes=not has_planes)
        if model.gradual:
            rivals.append(self._blend(model.gate, model.experts))
        best = self._simplified(cheapest(rivals) if model.gradual else self._blended(rivals))
        if len(best) == 1 or (best.strong and best.gain > 0):
            return best
        return best if best.beats(single := self.single(best)) else single

    def clustered(self, n_segments: int, parent: Segmentation) -> Segmentation:
        """A blend that starts from k-means of the users."""
        gate = NetGate.clusters(self._users, n_segments, self._rng)
        return self._blend(gate, self._fitter.regress(gate.probabilities(self._users), parent))

    def from_labels(self, labels: Floats, parent: Segmentation, curved: bool) -> Segmentation:
        """A model for segments of which `labels`, (segments, views), is a first guess."""
        if len(labels) == 1:
            return self.single(parent)
        experts = self._fitter.regress(labels, parent)
        labels = (1 - _LABEL_DOUBT) * labels + _LABEL_DOUBT / len(labels)
        rivals = [self._curved(experts, labels)] if curved else self._plain(experts, labels)
        best = cheapest(rivals)
        # Refining a network is slow, and wasted on one that has not earned its keep. With many
        # views it gets no chance to.
        slack = max(best.gate.complexity - parent.gate.complexity, 0) / 2 + _SLACK
        limit = parent.error_cost + slack if curved else np.inf
        hurried = len(self._users) > MANY_VIEWS and len(best) >= len(parent)
        if best.strong and not (hurried and best.error_cost > limit):
            rivals += self._sharpened(best, _STEPS)
        if cheapest(rivals).error_cost > limit:
            return cheapest(rivals)
        return self._simplified(self._blended(rivals))

    def single(self, parent: Segmentation) -> Segmentation:
        experts = self._fitter.regress(np.ones((1, len(self._users))), parent)
        return self._fitter.refit(self._fitter.score(TreeGate.single(), experts, gradual=False))

    def _plain(self, experts: Experts, shares: Floats, planes: bool = True) -> list[Segmentation]:
        """Models with a new tree for a gate, and with new planes."""
        fitter, users = self._fitter, self._users
        likelihoods, blends = fitter.likelihoods(experts, shares), []
        gates: list[Gate] = [TreeGate.grow(users, likelihoods)]
        if planes:
            gate = NetGate.start(users, len(shares), 0, self._rng)
            if fitter.contrast(experts, shares) > STRONG:
                gates.append(gate.fitted(users, likelihoods, _STEPS))
            else:
                blends.append(self._blend(gate.fitted(users, shares, _FIRST_STEPS), experts))
        sharp = [fitter.score(gate, experts, gradual=False) for gate in gates]
        # A gate that starts far behind another does not catch up.
        limit = cheapest(blends + sharp).cost + _SLACK + _SLACK_A_VIEW * len(users) * (not blends)
        return blends + [fitter.refit(model) for model in sharp if model.cost < limit]

    def _curved(self, experts: Experts, shares: Floats) -> Segmentation:
        gate = NetGate.start(self._users, len(shares), _HIDDEN_UNITS, self._rng)
        likelihoods = self._fitter.likelihoods(experts, shares)[:, -MANY_VIEWS:]
        gate = gate.fitted(self._users[-MANY_VIEWS:], likelihoods, _NET_STEPS)
        return self._fitter.refit(self._fitter.score(gate, experts, gradual=False))

    def _hardened(self, model: Segmentation) -> Segmentation:
        """A sharp start from a blend, whose own segments lie beyond any real user."""
        labels = model.shares**4
        experts = self._fitter.regress(labels / labels.sum(axis=0), model)
        return self._fitter.sharpen(self._fitter.score(model.gate, experts, False), _STEPS)

    def _sharpened(self, model: Segmentation, steps: int) -> list[Segmentation]:
        """`model` with its gate refitted; if that is curved, also without its faint features."""
        if not model.curved and len(self._users) <= MANY_VIEWS:
            return [_repeated(lambda x: self._fitter.sharpen(x, steps), model)]
        rivals = [self._fitter.sharpen(model, steps)]
        gate = rivals[0].gate
        if isinstance(gate, NetGate) and gate.hidden and (focused := gate.focused()):
            rivals.append(self._fitter.sharpen(replace(rivals[0], gate=focused), steps))
        return rivals

    def _blend(self, gate: Gate, experts: Experts) -> Segmentation:
        first = self._fitter.blend(gate, experts, _BLEND_STEPS)
        again = _repeated(lambda x: self._fitter.blend(x.gate, x.experts, _BLEND_STEPS), first)
        return cheapest([first, again])

    def _blended(self, rivals: list[Segmentation]) -> Segmentation:
        """The best of some models, or a gradual form of a sharp one if that fits better."""
        model = cheapest(rivals)
        smooth = [x for x in rivals if isinstance(x.gate, NetGate) and not x.gradual]
        if not smooth or model.doubt < DOUBT / 3:
            return model
        start = cheapest(smooth)
        blend = self._fitter.blend(start.gate, start.experts, _BLEND_STEPS)
        if blend.cost < model.cost + _SLACK:
            blend = cheapest([blend, self._blend(blend.gate, blend.experts)])
        return model if blend.sure else cheapest([model, blend])

    def _simplified(self, model: Segmentation) -> Segmentation:
        """`model` without segments that agree with another, or that hold too few users.

        A spare segment does a blend little harm, and may yet prove to be a small real one.
        """
        fitter, merged = self._fitter, model
        margin = -_SPARE if model.gradual else _SPARE / 2
        while len(merged) > 1:
            pair, gate = self._likest(merged), merged.gate
            shares = _merged_rows(merged.shares, pair)
            if isinstance(gate, TreeGate):
                gate = replace(gate, shares=_merged_rows(gate.shares, pair))
            rival = fitter.score(gate, fitter.regress(shares, merged), model.gradual, shares)
            if rival.error_cost > merged.error_cost + margin:
                break
            merged = rival
        if merged is model or (isinstance(model.gate, TreeGate) and len(merged) > 1):
            return merged
        fewer, cells = self.from_labels(merged.shares, model, model.curved), model.shares.argmax(0)
        held = np.unique(cells)
        if fewer.cost > model.cost and not model.gradual and len(held) < len(model):
            # Planes cannot join like segments that lie apart, but they can drop an empty one.
            fewer = self.from_labels(1.0 * (cells == held[:, None]), model, model.curved)
        return cheapest([fewer, model])

    def _likest(self, model: Segmentation) -> tuple[int, int]:
        """The two segments whose average would predict their views best."""

        def loss(pair: tuple[int, int]) -> float:
            (first, second), means = model.shares[[*pair]], model.experts.means[[*pair]]
            part = first.sum() / (first.sum() + second.sum())
            change = (means[0] - means[1]) * (first * (1 - part) - second * part)
            return self._fitter.error_cost(model.errors + change)

        return min(combinations(range(len(model)), 2), key=loss)


def _repeated(step: Callable[[Segmentation], Segmentation], model: Segmentation) -> Segmentation:
    """The best model that a few rounds of `step` make from `model`."""
    found = [model]
    while len(found) <= _ROUNDS:
        found.append(step(found[-1]))
        if found[-1].sure or found[-1].cost > found[-2].cost - _LEAST_GAIN:
            break
    return cheapest(found[1:])


def _merged_rows(table: Floats, pair: tuple[int, int]) -> Floats:
    return np.vstack([np.delete(table, pair, axis=0), table[[*pair]].sum(axis=0)])
