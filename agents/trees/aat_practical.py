"""AAT with tests and bounds that are scaled by the noise, so that it fits a real budget.

Every bin is examined at every look, from all its samples, so no decision is final.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from scipy.special import stdtrit

from agents.basis import Basis
from agents.trees.assumptions import USERS_DIFFER, objection
from agents.trees.bins import Bin, BinTree, Widths
from sfv_gym.core.records import Record
from sfv_gym.stats import Schedule
from sfv_gym.stats.arrays import Bools, Floats, Ints
from sfv_gym.stats.design.solver import pair_design
from sfv_gym.stats.goal import Verdict
from sfv_gym.stats.least_squares import Fit, Moments
from sfv_gym.stats.noise import noise_bound
from sfv_gym.stats.rewards import RewardSums
from sfv_gym.stats.samples import Samples
from sfv_gym.stats.trees.node import Node
from sfv_gym.stats.trees.regression import leaf_moments, leaf_thetas, place_cuts, pool_alike
from sfv_gym.stats.trees.split import Split, best_split

_GROWTH = 1.35  # the bins are looked at each time the samples have grown this much
_KEPT_ROWS = 200_000  # older samples survive only as their bin's totals
_DESIGN_TARGETS = 256  # a design looks at no more of the leading active cards
_DESIGN_STEPS = 5  # a design is warm-started, and not solved to the end
_UNIFORM_SHARE = 0.2  # of a design, so that a new segment can still show itself
_UNDO_BELOW = 1.5  # an F statistic; well below what a split needs, so that none comes and goes
_SUSPECT = 0.2  # a cut with this p-value is too weak to make, but puts off the stop
_OPEN_SHARE = 0.1  # of the users whom `stop_at` spares
_WITNESSES = 5  # samples that it takes for a kind of user to show itself
_UNBOUNDED = 1e150  # in place of an infinite width, which a variance of 0 would turn into NaN
_UNSETTLED = "the bounds do not yet settle the answer"


@dataclass
class PracticalBin(Bin):
    planned: Bools | None = None  # the cards that the design was made for
    planned_width: float = math.inf  # the widest bound among them at the time
    archive: Moments | None = None  # the samples that are no longer kept one by one
    doubt: str = ""  # why it had no answer at the last look

    def with_archive(self, kept: Moments) -> Moments:
        return kept if self.archive is None else kept + self.archive


class PracticalTree(BinTree[PracticalBin]):
    bin_class = PracticalBin

    def __init__(self, *shared: Any, stop_at: float) -> None:
        super().__init__(*shared)
        self.stop_at = stop_at

    def review(self, samples: int, rng: np.random.Generator) -> float:
        self.look += 1
        if not any(bin_.archive for bin_ in self.bins):  # totals are in the basis of their time
            self.use(Basis.of(self.basis.cards, self.store.all()))
        self.archive()
        kept = self.samples()
        if self.tree.children:
            place_cuts(self.tree, self.cards, kept, leaf_thetas(self.all_moments()))
        moments = {x: own.moments(self.cards) for x, own in self.leaf_samples(self.tree, kept)}
        self.undo_splits(moments)
        # Until the first split, the test's levels sum to under δ over all looks. After it users
        # are known to differ, and a split that was chance is undone.
        share = 1 if self.tree.children else 2 / ((self.look + 3) * (self.look + 4))
        for leaf, own in self.leaf_samples(self.tree, kept):
            self.examine(leaf, own, moments.pop(leaf), share * self.problem.delta, rng)
        self.done = self.may_stop(samples, kept.users)
        return math.ceil((_GROWTH if samples < _KEPT_ROWS else _GROWTH**2) * samples)

    def may_stop(self, samples: int, users: Floats) -> bool:
        """Line 4. A few of the users whom `stop_at` spares may be in open bins, such as slivers.

        The others may be on the wrong side of a cut, or of a kind that has not shown itself.
        """
        spared = 1 - self.stop_at
        waiting = sum(len(rows) for b, rows in self.tree.members(users) if b.answer is None)
        needed = len(self.bins) * _WITNESSES * math.log(1 / self.problem.delta) / spared
        alike = not np.ptp(users, axis=0).any()
        return waiting <= _OPEN_SHARE * spared * len(users) and (alike or samples >= needed)

    def examine(
        self,
        leaf: Node[PracticalBin],
        samples: Samples,
        moments: Moments,
        level: float,
        rng: np.random.Generator,
    ) -> None:
        """Lines 9 to 20: split the bin if a cut is significant, and otherwise eliminate cards."""
        split = best_split(self.cards, samples, moments)
        divided = split is not None and split.p_value < level
        if split and divided and len(self.bins) < self.max_leaves:
            self.split(leaf, split, samples)
            for child, own in self.leaf_samples(leaf, samples):
                child.value.schedule = Schedule(child.value.weights, rng.random())
                self.examine(child, own, own.moments(self.cards), level, rng)
            return
        bin_ = leaf.value
        fit = bin_.with_archive(moments).fit
        scores = self.scores(fit.theta)
        # The residuals' own spread steers the design. Only a safe bound on the noise may stop it.
        verdict, widths = self.bound(fit, scores, math.sqrt(fit.noise_variance))
        if verdict.settled:
            verdict, widths = self.bound(fit, scores, self.safe_noise(samples, fit))
        if divided:
            bin_.doubt = USERS_DIFFER
        elif verdict.settled:
            bin_.doubt = objection(self.problem, self.cards, samples, fit, len(self.bins))
            if not bin_.doubt and split and split.p_value < _SUSPECT / len(self.bins):
                bin_.doubt = "users may differ, though not yet clearly enough to split them"
        else:
            bin_.doubt = _UNSETTLED
        bin_.active, bin_.answer = verdict.contenders, None if bin_.doubt else verdict.chosen
        self.allocate(bin_, scores, float(widths(verdict.chosen[:1])[0, bin_.active].max()), rng)

    def bound(self, fit: Fit, scores: Floats, noise: float) -> tuple[Verdict, Widths]:
        """Line 12's margin as each pair's own Student bound. Impurity widens it as noise does."""
        targets, scale = self.targets, _UNBOUNDED
        if fit.freedom > 0.5:
            level = self.problem.delta / (len(targets) * (self.look + 1))
            scale = min(-stdtrit(fit.freedom, level) * noise, _UNBOUNDED)

        def widths(rows: Ints) -> Floats:
            return scale * np.sqrt(fit.pair_variances(targets, rows))

        errors = scale * np.sqrt(fit.variances(targets)) if self.problem.relative else 0.0
        units = self.problem.goal.unit_bounds(scores - errors, scores + errors)
        return self.judge(scores, widths, units), widths

    def safe_noise(self, samples: Samples, fit: Fit) -> float:
        """A ceiling on the noise that allows for rare clicks and heavy tails."""
        sums = RewardSums.of(len(self.cards), samples.shown, samples.rewards)
        spare = len(samples) - self.cards.shape[1]
        bound = partial(noise_bound, sums, self.cards @ fit.theta, spare, self.problem.delta / 2)
        return min(bound(self.problem.noise), bound(None)) if spare > 0 else math.inf

    def doubt(self) -> str:
        shares: dict[str, float] = defaultdict(float)
        sizes = self.sizes()
        for bin_, size in zip(self.bins, sizes, strict=True):
            if bin_.answer is None and size:
                shares[bin_.doubt or _UNSETTLED] += size / sum(sizes)
        if sum(shares.values()) <= _OPEN_SHARE * (1 - self.stop_at):
            return "there are too few samples to place the boundaries, or to meet rare users"
        return "; ".join(f"for {x:.1%} of users, {why}" for why, x in shares.items())

    def allocate(
        self, bin_: PracticalBin, scores: Floats, width: float, rng: np.random.Generator
    ) -> None:
        """Line 13. An epoch ends when its widest bound has halved, or its cards have changed."""
        if bin_.planned is not None:
            changed = (bin_.planned != bin_.active).sum() > bin_.planned.sum() / 3
            if not (changed or width < bin_.planned_width / 2):
                return
            bin_.epoch += 1
        bin_.planned, bin_.planned_width = bin_.active.copy(), width
        leading = np.argsort(-scores[bin_.active])[: max(_DESIGN_TARGETS, 2 * self.problem.k)]
        targets = self.targets[bin_.active][leading]
        design = pair_design(self.cards, targets, 0.1, bin_.weights, _DESIGN_STEPS, prune=False)
        bin_.weights = (1 - _UNIFORM_SHARE) * design.weights + _UNIFORM_SHARE / len(self.cards)
        bin_.schedule = Schedule(bin_.weights, rng.random())

    def split(self, leaf: Node[PracticalBin], split: Split, samples: Samples) -> None:
        """Lines 16 to 18, with the cut then placed exactly."""
        leaf.value.archive = None
        self.divide(leaf, split)
        place_cuts(leaf, self.cards, samples, leaf_thetas(leaf_moments(leaf, self.cards, samples)))

    def undo_splits(self, moments: dict[Node[PracticalBin], Moments]) -> None:
        """Join sister bins, and their `moments`, where the samples no longer tell them apart."""
        for node in reversed(list(self.tree.nodes())):
            if len(node.leaves()) != 2:
                continue
            sisters = node.children
            left, right = (x.value.with_archive(moments[x]) for x in sisters)
            if len(pool_alike([left, right], _UNDO_BELOW)[1]) == 1:
                archives = [x.value.archive for x in sisters if x.value.archive]
                larger = sisters[left.samples <= right.samples]
                node.value, node.children = larger.value, []
                node.value.archive = reduce(add, archives) if archives else None
                moments[node] = moments.pop(sisters[0]) + moments.pop(sisters[1])

    def archive(self) -> None:
        """Keep the latest samples one by one, and the others as their bin's totals."""
        samples = self.samples()
        if len(old := samples[: len(self.store.trim(_KEPT_ROWS))]):
            for bin_, own in zip(self.bins, leaf_moments(self.tree, self.cards, old), strict=True):
                bin_.archive = bin_.with_archive(own)

    def all_moments(self) -> list[Moments]:
        """Of each bin's samples, kept or archived."""
        kept = leaf_moments(self.tree, self.cards, self.samples())
        return list(map(PracticalBin.with_archive, self.bins, kept))

    def read_bin(self, record: Record) -> PracticalBin:
        archive = record["archive"] and Moments(**record["archive"])
        return super().read_bin(record | {"archive": archive})

    def sizes(self) -> list[float]:
        archived = [bin_.archive.samples if bin_.archive else 0 for bin_ in self.bins]
        return list(np.add(super().sizes(), archived))

    def answers(self) -> list[tuple[Floats, Ints | None]]:
        """Pooled and shrunk estimates or, at a stop, the least squares that gave each answer."""
        moments = self.all_moments()
        return [
            (own.fit.theta, bin_.answer) if self.done and bin_.answer is not None else (theta, None)
            for bin_, own, theta in zip(self.bins, moments, leaf_thetas(moments), strict=True)
        ]
