"""Finding how many segments there are, and what kind of boundary parts them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.stats.mixture.experts import Candidate, Experts, Gate
from sfv_gym.stats.mixture.hidden_split import hidden_split
from sfv_gym.stats.mixture.net_gate import NetGate
from sfv_gym.stats.mixture.tree_gate import TreeGate
from sfv_gym.stats.samples import Samples
from sfv_gym.stats.trees.regression import pool_alike
from sfv_gym.stats.trees.split import best_split

_ROUNDS = 6
_SPLIT_LEVEL = 0.01
_HIDDEN_UNITS = 20
_STEPS, _NET_STEPS = 70, 150  # of L-BFGS: a gate is refitted often, so it need not converge
# A gate that is unsure of less than this share of users is sharp, and has the right shape.
_DOUBT = 0.03
_CURVED_ROWS = 40_000  # with more samples, a hidden layer is kept up but not tried afresh


class SegmentSearch:
    """A greedy search. Its moves add segments or change the gate; the model's cost decides."""

    def __init__(
        self, experts: Experts, rng: np.random.Generator, max_segments: int, noise: float | None
    ) -> None:
        self._experts, self._rng = experts, rng
        self._max_segments = max_segments
        self._cards, self._samples = experts.cards, experts.samples
        # Differences that are tiny beside the spread of the rewards are not worth a segment.
        self._noise = max(noise or 0.0, 0.1 * float(self._samples.rewards.std()))
        self._negligible = 0.01 * float(self._samples.rewards.var()) * experts.rank
        self._may_curve, self._reshaped = len(self._samples) <= _CURVED_ROWS, False

    def improve(self, model: Candidate | None) -> Candidate:
        """The best model found from `model`, which was fitted to fewer of the samples."""
        best = self._single() if model is None or len(model.thetas) == 1 else self._updated(model)
        for _ in range(_ROUNDS):
            better = next((rival for rival in self._moves(best) if _beats(rival, best)), None)
            if better is None:
                break
            best = better
        return best

    def _moves(self, model: Candidate) -> Iterator[Candidate]:
        """Rivals of `model`, the quickest to fit first."""
        cells = model.shares.argmax(axis=0)
        members: list[Ints] = [np.flatnonzero(cells == k) for k in range(len(model.thetas))]
        residuals = self._samples.with_rewards(self._samples.rewards - model.predictions)
        curved = _is_curved(model)
        cut = self._divided(model, self._cuts(residuals, members))
        if cut is not None:
            yield self._from_labels(cut, curved)
        hidden = self._divided(model, self._hidden_sides(model, residuals, members))
        if hidden is not None:
            yield _cheapest(
                [self._from_labels(hidden, shape) for shape in {False, self._may_curve}]
            )
        if self._may_curve and cut is not None and not curved:
            yield self._from_labels(cut, curved=True)
        # Doubt is natural in a blend of planes, unless its residuals say that something is amiss.
        natural = model.gradual and not curved and cut is None
        if self._may_curve and model.doubt > _DOUBT and not (natural or self._reshaped):
            self._reshaped = True
            yield self._from_labels(model.shares, curved=True)

    def _cuts(self, residuals: Samples, members: list[Ints]) -> dict[int, Floats]:
        """For segments whose residuals depend on a user feature, each sample's side of the cut."""
        splits = {k: best_split(self._cards, residuals[rows]) for k, rows in enumerate(members)}
        found = [(k, s) for k, s in splits.items() if s and s.p_value * len(splits) < _SPLIT_LEVEL]
        found = [(k, split) for k, split in found if split.gain > self._negligible]
        found.sort(key=lambda pair: -pair[1].gain)
        return {k: 1.0 * (residuals.users[:, split.feature] > split.cut) for k, split in found}

    def _hidden_sides(
        self, model: Candidate, residuals: Samples, members: list[Ints]
    ) -> dict[int, Floats]:
        """The same for segments whose residuals are a mixture that no single cut explains."""
        sides = {}
        for k, rows in enumerate(members):
            # Samples that may be a neighbour's would look like a hidden segment.
            if not model.gradual:
                rows = rows[model.shares[k, rows] >= np.median(model.shares[k, rows]) - 0.1]
            side = hidden_split(self._cards, residuals[rows], self._noise, self._rng)
            if side is not None:
                sides[k] = np.full(len(residuals), 0.5)
                sides[k][rows] = side
        return sides

    def _divided(self, model: Candidate, sides: dict[int, Floats]) -> Floats | None:
        """Labels in which the segments of `sides` are each two, as far as there is room."""
        labels = list(model.shares.astype(float))
        for k, side in list(sides.items())[: max(self._max_segments - len(labels), 0)]:
            labels.append(labels[k] * side)
            labels[k] = labels[k] * (1 - side)
        return np.array(labels) if len(labels) > len(model.thetas) else None

    def _single(self) -> Candidate:
        ones = np.ones((1, len(self._samples)))
        thetas = self._experts.regress(ones, ones[0])
        return self._experts.score(TreeGate.single(), thetas, gradual=False)

    def _updated(self, model: Candidate) -> Candidate:
        """`model` refitted with its own gate, or with a plainer one if that is as good."""
        experts = self._experts
        model = experts.refit(model)
        steps = _NET_STEPS if _is_curved(model) else _STEPS
        rivals = self._sharpened(model, steps)
        has_planes = isinstance(model.gate, NetGate) and not (model.gradual or _is_curved(model))
        rivals += self._plain(model.thetas, model.shares, planes=not has_planes)
        if model.gradual and (blend := experts.blend(model, steps)).doubt > _DOUBT:
            rivals.append(blend)
        return self._simplified(_cheapest(rivals) if model.gradual else self._blended(rivals))

    def _from_labels(self, labels: Floats, curved: bool) -> Candidate:
        """A model for segments of which `labels`, (segments, samples), is a first guess."""
        experts, users = self._experts, self._samples.users
        if len(labels) == 1:
            return self._single()
        thetas = experts.regress(labels, np.ones(len(users)))
        labels = 0.9 * labels + 0.1 / len(labels)
        if curved:
            gate = NetGate.start(users, len(labels), _HIDDEN_UNITS, self._rng)
            gate = gate.fitted(users, experts.likelihoods(thetas, labels), _NET_STEPS)
            rivals = [experts.refit(experts.score(gate, thetas, gradual=False))]
        else:
            rivals = self._plain(thetas, labels)
        return self._simplified(self._blended(self._sharpened(_cheapest(rivals), _STEPS) + rivals))

    def _sharpened(self, model: Candidate, steps: int) -> list[Candidate]:
        """`model` with its gate refitted; if that is curved, also without its faint features."""
        rivals = [self._experts.sharpen(model, steps)]
        gate = rivals[0].gate
        if isinstance(gate, NetGate) and gate.hidden and (focused := gate.focused()):
            rivals.append(self._experts.sharpen(replace(rivals[0], gate=focused), steps))
        return rivals

    def _plain(self, thetas: Floats, shares: Floats, planes: bool = True) -> list[Candidate]:
        """Sharp models with a new tree for a gate, and with new planes."""
        experts, users = self._experts, self._samples.users
        likelihoods = experts.likelihoods(thetas, shares)
        gates: list[Gate] = [TreeGate.grow(users, likelihoods)]
        if planes:
            gates.append(
                NetGate.start(users, len(thetas), 0, self._rng).fitted(users, likelihoods, _STEPS)
            )
        return [experts.refit(experts.score(gate, thetas, gradual=False)) for gate in gates]

    def _blended(self, rivals: list[Candidate]) -> Candidate:
        """The best of some sharp models, or a gradual form of one if that fits better."""
        model = _cheapest(rivals)
        smooth = [rival for rival in rivals if isinstance(rival.gate, NetGate)]
        if not smooth or model.doubt < _DOUBT / 3:
            return model
        blend = self._experts.blend(_cheapest(smooth), _STEPS)
        return _cheapest([model, blend]) if blend.doubt > _DOUBT else model

    def _simplified(self, model: Candidate) -> Candidate:
        """`model` without segments that agree with another, or that hold too few users."""
        cells = model.shares.argmax(axis=0)
        moments = [self._samples[cells == k].moments(self._cards) for k in range(len(model.thetas))]
        pool_of, pools, _ = pool_alike(moments)
        kept = [i for i, pool in enumerate(pools) if pool.samples > self._experts.rank + 5] or [0]
        if len(kept) == len(model.thetas):
            return model
        labels = np.array([model.shares[pool_of == i].sum(axis=0) for i in kept]) + 1e-12
        fewer = self._from_labels(labels / labels.sum(axis=0), _is_curved(model))
        # A blend can use a segment that is nobody's first. In a sharp model it only fits the noise.
        return _cheapest([fewer, model]) if model.gradual else fewer


def _is_curved(model: Candidate) -> bool:
    return isinstance(model.gate, NetGate) and model.gate.hidden > 0


def _cheapest(models: list[Candidate]) -> Candidate:
    return min(models, key=lambda model: model.cost)


def _beats(rival: Candidate, model: Candidate) -> bool:
    """Clearly better by both costs; the margin stops the search from chasing refits."""
    return rival.cost < model.cost - 5 and rival.error_cost < model.error_cost
