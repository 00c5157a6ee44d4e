"""Finding how many segments there are, and what kind of boundary parts them."""

from __future__ import annotations

import numpy as np

from sfv_gym.stats.arrays import Floats
from sfv_gym.stats.experts import Candidate, Experts
from sfv_gym.stats.net_gate import NetGate
from sfv_gym.stats.regression_tree import pool_alike
from sfv_gym.stats.samples import Samples
from sfv_gym.stats.split import best_split
from sfv_gym.stats.tree import Node
from sfv_gym.stats.tree_gate import TreeGate

_ROUNDS = 5
_SPLIT_LEVEL = 0.01
_HIDDEN_UNITS = 20
_DOUBT = 0.03  # a gate that is unsure of more than this share of users may have the wrong shape
LOG = False


class SegmentSearch:
    """Adds a segment where the residuals still depend on the user, and keeps it if it pays."""

    def __init__(
        self, experts: Experts, rng: np.random.Generator, max_segments: int, noise: float | None
    ) -> None:
        self._experts, self._rng = experts, rng
        self._max_segments, self._noise = max_segments, noise
        self._cards, self._samples = experts.cards, experts.samples

    def improve(self, model: Candidate | None) -> Candidate:
        """The best model found from `model`, which was fitted to fewer of the samples."""
        best = self._single() if model is None or len(model.thetas) == 1 else self._updated(model)
        self.log("start", best)
        tried_net = False
        for _ in range(_ROUNDS):
            labels = self._grown(best)
            rivals = [best] if labels is None else [best, self._from_labels(labels)]
            self.log("grown", rivals[-1])
            leader = _cheapest(rivals)
            stalled = labels is not None and leader is best
            if not tried_net and (stalled or (leader is best and self._doubtful(leader))):
                tried_net = True
                rivals.append(
                    self._from_labels(best.shares if labels is None else labels, net=True)
                )
                self.log("net", rivals[-1])
            if _cheapest(rivals) is best:
                break
            best = _cheapest(rivals)
        return best

    def log(self, w, m):
        if LOG:
            print(
                "   ",
                len(self._samples),
                w,
                type(m.gate).__name__,
                getattr(m.gate, "hidden", ""),
                "G" if m.gradual else "S",
                np.round(m.shares.mean(1), 2),
                "cost %.0f sd %.4f doubt %.3f"
                % (m.cost, m.variance**0.5, 1 - m.shares.max(0).mean()),
            )

    def _single(self) -> Candidate:
        ones = np.ones((1, len(self._samples)))
        gate = TreeGate(Node(None), np.ones((1, 1)))
        return self._experts.score(gate, self._experts.regress(ones, ones[0]), gradual=False)

    def _updated(self, model: Candidate) -> Candidate:
        """`model` with its own kind of gate refitted, or with a simpler kind if that is as good."""
        experts = self._experts
        model = experts.refit(model)
        model = experts.blend(model, 60) if model.gradual else model
        rivals = [model if model.gradual and model.doubt > _DOUBT else experts.sharpen(model, 80)]
        return self._finished(
            _cheapest([*rivals, *self._plain_gates(model.thetas, model.shares, model)])
        )

    def _from_labels(self, labels: Floats, net: bool = False) -> Candidate:
        """A model for segments of which `labels`, (segments, samples), is a first guess."""
        experts, users = self._experts, self._samples.users
        if len(labels) == 1:
            return self._single()
        thetas = experts.regress(labels, np.ones(len(users)))
        labels = 0.9 * labels + 0.1 / len(labels)
        if net:
            gate = NetGate.start(users, len(labels), _HIDDEN_UNITS, self._rng)
            gate = gate.fitted(users, experts.likelihoods(thetas, labels), 150)
            model = experts.refit(experts.score(gate, thetas, gradual=False))
        else:
            model = _cheapest(self._plain_gates(thetas, labels))
        return self._finished(experts.sharpen(model, 80))

    def _plain_gates(
        self, thetas: Floats, shares: Floats, known: Candidate | None = None
    ) -> list[Candidate]:
        experts, users = self._experts, self._samples.users
        likelihoods = experts.likelihoods(thetas, shares)
        gates: list[NetGate | TreeGate] = []
        if known is None or known.gradual or not isinstance(known.gate, TreeGate):
            gates.append(TreeGate.grow(users, likelihoods))
        if known is None or known.gradual or isinstance(known.gate, TreeGate) or known.gate.hidden:
            gates.append(
                NetGate.start(users, len(thetas), 0, self._rng).fitted(users, likelihoods, 80)
            )
        return [experts.refit(experts.score(gate, thetas, gradual=False)) for gate in gates]

    def _finished(self, model: Candidate) -> Candidate:
        """`model` as a blend if that fits better, and without the segments that it does not need."""
        if isinstance(model.gate, NetGate) and not model.gradual and model.doubt > _DOUBT / 3:
            blend = self._experts.blend(model, 60)
            model = _cheapest([model, blend]) if blend.doubt > _DOUBT else model
        labels = self._reduced(model)
        if labels is None:
            return model
        net = isinstance(model.gate, NetGate) and model.gate.hidden > 0
        reduced = self._from_labels(labels, net)
        self.log("  pre", model)
        self.log("  reduced", reduced)
        unused = model.shares.argmax(axis=0)
        return (
            reduced if len(np.unique(unused)) < len(model.thetas) else _cheapest([reduced, model])
        )

    def _reduced(self, model: Candidate) -> Floats | None:
        """Labels for fewer segments, if some agree with each other or hold too few users."""
        cells = model.shares.argmax(axis=0)
        moments = [self._samples[cells == k].moments(self._cards) for k in range(len(model.thetas))]
        pool_of, pools, _ = pool_alike(moments)
        kept = [i for i, pool in enumerate(pools) if pool.samples > self._experts.rank + 5] or [0]
        if len(kept) == len(model.thetas):
            return None
        labels = np.array([model.shares[pool_of == i].sum(axis=0) for i in kept]) + 1e-12
        return np.asarray(labels / labels.sum(axis=0))

    def _doubtful(self, model: Candidate) -> bool:
        net = isinstance(model.gate, NetGate) and model.gate.hidden > 0
        return not (net or model.gradual) and model.doubt > _DOUBT

    def _grown(self, model: Candidate) -> Floats | None:
        """Labels with a new segment inside each old one whose residuals are not just noise."""
        residuals = self._samples.with_rewards(self._samples.rewards - model.predictions)
        cells, labels = model.shares.argmax(axis=0), list(model.shares.astype(float))
        room = self._max_segments - len(labels)
        members = [np.flatnonzero(cells == k) for k in range(len(labels))]
        splits = [(best_split(self._cards, residuals[rows]), k) for k, rows in enumerate(members)]
        found = [(s, k) for s, k in splits if s and s.p_value * len(labels) < _SPLIT_LEVEL]
        for split, k in sorted(found, key=lambda pair: -pair[0].gain)[:room]:
            right = labels[k] * (residuals.users[:, split.feature] > split.cut)
            labels[k] = labels[k] - right
            labels.append(right)
        if not found and not model.gradual:
            for k, rows in enumerate(members):
                sure = model.shares[k, rows] > 0.9
                side = (
                    self._two_regressions(residuals[rows], sure)
                    if len(labels) < self._max_segments
                    else None
                )
                if side is not None:
                    right = np.zeros(len(cells))
                    right[rows] = labels[k][rows] * side
                    labels[k] = labels[k] - right
                    labels.append(right)
        return np.array(labels) if len(labels) > len(model.thetas) else None

    def _two_regressions(self, residuals: Samples, sure) -> Floats | None:
        """Each sample's side in the best mixture of two regressions, if it fits much better than one.

        This looks at no user feature, so it finds segments that no single cut reveals.
        """
        errors, rank = residuals.rewards, self._experts.rank
        if sure.sum() < 8 * rank + 50:
            return None
        variance = float(np.mean(errors[sure] ** 2))
        if variance < 1.2 * (self._noise or 0) ** 2 + self._samples.least_variance:
            return None
        limit = 3 * np.sqrt(variance)
        errors = errors.clip(-limit, limit)
        variance = float(np.mean(errors**2))
        whitened = (self._cards @ residuals.moments(self._cards).fit().root)[residuals.shown]
        # The direction in which the residuals are most spread is where the two would differ.
        spread = whitened.T @ (whitened * (np.abs(errors) - np.abs(errors).mean())[:, None])
        half = whitened @ np.linalg.eigh(spread)[1][:, -1]
        half *= np.sqrt(variance / 2 / np.mean(half**2))
        rest = variance / 2
        for _ in range(30):
            side = np.tanh(errors * half / rest)
            half = whitened @ ((side * errors) @ whitened)
            rest = max(variance - float(np.mean(half**2)), 1e-3 * variance)
        fits = np.logaddexp(
            -((errors - half) ** 2) / (2 * rest), -((errors + half) ** 2) / (2 * rest)
        )
        gain = fits.sum() + len(errors) * (0.5 - np.log(2) + np.log(variance / rest) / 2)
        if LOG:
            print("      two", len(errors), gain)
        return np.asarray((1 + side) / 2) if gain > 1.5 * rank + 10 else None


def _cheapest(models: list[Candidate]) -> Candidate:
    return min(models, key=lambda model: model.cost)
