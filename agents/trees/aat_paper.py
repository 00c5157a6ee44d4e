"""Algorithm 1 of Cao and Leng with its printed constants, in the paper's order."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from agents.basis import Basis
from agents.trees.bins import Bin, BinTree, judge
from sfv_gym.stats import Schedule, round_design
from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.stats.design.solver import pair_design
from sfv_gym.stats.least_squares import Fit
from sfv_gym.stats.samples import Samples
from sfv_gym.stats.trees.node import Node
from sfv_gym.stats.trees.regression import leaf_moments
from sfv_gym.stats.trees.split import Split, best_split, between


@dataclass
class PaperBin(Bin):
    """`rho` is the design's value ρ, `quota` is η(B), and `in_epoch` is N^l(B)."""

    rho: float = 0.0
    quota: float = 0.0
    in_epoch: int = 0

    @property
    def margin(self) -> float:
        return 2.0 ** -(self.epoch + 2)


class PaperTree(BinTree[PaperBin]):
    """`impurity` names the measure of Condition 1(I), and `lipschitz` is L_Θ."""

    bin_class = PaperBin

    def __init__(self, *shared: Any, impurity: str, lipschitz: float) -> None:
        super().__init__(*shared)
        self.impurity, self.lipschitz = impurity, lipschitz

    def add(self, users: Floats, shown: Ints, rewards: Floats) -> None:
        """Line 6."""
        super().add(users, shown, rewards)
        for bin_, rows in self.tree.members(users):
            bin_.in_epoch += len(rows)

    def review(self, samples: int, rng: np.random.Generator) -> float:
        """Lines 4 and 7: a bin is examined when its epoch has η samples."""
        self.look += 1
        self.use(Basis.of(self.basis.cards, self.store.all()))
        if self.look == 1:
            self.allocate(self.tree.value)
        if any(bin_.in_epoch >= bin_.quota for bin_ in self.bins):
            for leaf, own in self.leaf_samples(self.tree, self.samples()):
                self.examine(leaf, own, rng)
        self.done = all(bin_.answer is not None for bin_ in self.bins)
        return samples + min(bin_.quota - bin_.in_epoch for bin_ in self.bins)

    def examine(self, leaf: Node[PaperBin], samples: Samples, rng: np.random.Generator) -> None:
        """Lines 9 to 20: eliminate cards in a pure bin, and split an impure one."""
        bin_ = leaf.value
        if bin_.in_epoch < bin_.quota:
            return
        fit = samples.moments(self.cards).fit
        pure = self.measure(bin_, samples, fit) * math.sqrt(16 * bin_.rho) <= bin_.margin
        if pure or (split := self.find_split(samples)) is None:
            self.eliminate(bin_, fit)
            self.allocate(bin_)
        elif len(self.bins) < self.max_leaves:
            self.split(leaf, split, samples, rng)
        else:
            bin_.quota *= 2  # The tree is full, so all that this bin can do is to try again later.

    def measure(self, bin_: PaperBin, samples: Samples, fit: Fit) -> float:
        """Line 11's impurity: the diameter ω, or equation 2's estimator."""
        if self.impurity == "diameter":
            cards = np.vstack([self.problem.explore_cards, self.problem.target_cards])
            diameter = np.linalg.norm(np.ptp(samples.users, axis=0))
            return float(self.lipschitz * np.linalg.norm(cards, axis=1).max() * diameter)
        variance = (self.problem.noise or 0.0) ** 2
        squared = fit.rss / len(samples) - variance
        if self.impurity == "conservative":
            # Theorem 2(III). The paper leaves C₃ open; 2σ² is the lower tail of Gaussian noise.
            log_term = math.log(2**bin_.epoch / self.problem.delta)
            squared += 2 * variance * math.sqrt(log_term / len(samples))
        return math.sqrt(max(squared, 0.0))

    def eliminate(self, bin_: PaperBin, fit: Fit) -> None:
        """Line 12, and the stopping rule of line 4."""
        goal, active, margin = self.problem.goal, np.flatnonzero(bin_.active), bin_.margin
        scores = self.scores(fit.theta)[active]

        def widths(rows: Ints) -> Floats:
            return np.full((len(rows), len(active)), margin)

        verdict = self.judge(scores, widths)
        keep = verdict.contenders
        if goal.among_top:
            # Elimination is final, so it must spare every card that could be among the top.
            keep = judge(replace(goal, k=goal.among_top), scores, widths).contenders
        bin_.active[active[~keep]] = False
        bin_.epoch += 1
        gap = (goal.eps_high - goal.eps_low) * np.max(goal.unit(scores))
        if goal.among_top or goal.eps_high == goal.eps_low or verdict.crowded:
            bin_.answer = active[verdict.chosen] if verdict.settled else None
        elif 2.0**-bin_.epoch < gap and keep.sum() <= goal.k:
            bin_.answer = active[keep]

    def allocate(self, bin_: PaperBin) -> None:
        """Line 13: the XY design for the active cards, and Condition 1(II)'s η, with δ_l = δ / 2^l.

        The paper takes the noise to be 1-sub-Gaussian, so η is scaled only for noise above 1.
        Where the noise is not given, the spread of all the rewards stands in for it.
        """
        bin_.in_epoch, bin_.quota = 0, math.inf
        if bin_.answer is None:
            design = pair_design(self.cards, self.targets[bin_.active])
            bin_.weights, bin_.rho = design.weights, design.value
            union = math.log(int(bin_.active.sum()) ** 2 * 2**bin_.epoch / self.problem.delta)
            given = self.problem.noise
            noise = float(self.samples().rewards.std()) if given is None else given
            scale = (max(noise, 1) / bin_.margin) ** 2
            eta = math.ceil(16 * scale * union * bin_.rho)
            bin_.quota = max(eta, int(np.count_nonzero(design.weights)))
            bin_.schedule = Schedule(round_design(bin_.weights, bin_.quota))

    def find_split(self, samples: Samples) -> Split | None:
        """Line 15: equation 9's best cut or, for ω, the middle of the widest feature."""
        if self.impurity != "diameter":
            return best_split(self.cards, samples, exhaustive=True)
        low, high = samples.users.min(axis=0), samples.users.max(axis=0)
        widest = int((high - low).argmax())
        cut, length = between(low, high)[widest], (high - low)[widest]
        return Split(widest, float(cut), float(length) * len(samples), 0.0)

    def split(
        self, leaf: Node[PaperBin], split: Split, samples: Samples, rng: np.random.Generator
    ) -> None:
        """Lines 16 to 18. A child collects only what its design still lacks (section 4.1.1)."""
        parent = leaf.value
        self.divide(leaf, split)
        for child, rows in zip(leaf.children, leaf.partition(samples.users), strict=True):
            bin_, rates = child.value, parent.weights
            in_epoch = rows[rows >= len(samples) - parent.in_epoch]
            bin_.in_epoch = len(in_epoch)
            if bin_.in_epoch < bin_.quota:
                have = np.bincount(samples.shown[in_epoch], minlength=len(rates))
                rates = np.maximum(round_design(rates, int(bin_.quota)) - have, 0.0)
            bin_.schedule = Schedule(rates, rng.random())
            self.examine(child, samples[rows], rng)

    def doubt(self) -> str:
        waiting = [bin_.epoch for bin_ in self.bins if bin_.answer is None]
        return f"{len(waiting)} of {len(self.bins)} bins are open, from epoch {min(waiting)} on"

    def answers(self) -> list[tuple[Floats, Ints | None]]:
        moments = leaf_moments(self.tree, self.cards, self.samples())
        return [(own.fit.theta, b.answer) for own, b in zip(moments, self.bins, strict=True)]
