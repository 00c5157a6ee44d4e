"""What both forms of AAT work on: a tree of bins, and the samples that fall in each."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from agents.basis import Basis
from sfv_gym import Problem
from sfv_gym.core.records import Record
from sfv_gym.stats import Schedule
from sfv_gym.stats.arrays import Bools, Floats, Ints
from sfv_gym.stats.goal import Goal, Verdict
from sfv_gym.stats.samples import Samples, SampleStore
from sfv_gym.stats.trees.node import Node
from sfv_gym.stats.trees.split import Split

# From some rows of the scores to the width of the bound on each one's gap to every card.
Widths = Callable[[Ints], Floats]
# Bounds on the reward that a relative tolerance of 1 stands for; see `Goal.unit_bounds`.
Units = tuple[float, float] | None


@dataclass
class Bin:
    """A leaf of the tree: the paper's B, with its active cards Ẑ(B), design λ(B) and epoch l(B)."""

    active: Bools
    weights: Floats
    schedule: Schedule
    epoch: int = 0
    answer: Ints | None = None  # the set, once the stopping rule holds for this bin


B = TypeVar("B", bound=Bin)


class BinTree(ABC, Generic[B]):
    """The state of a run, for whitened `cards` and `targets`. A subclass decides in `review`."""

    bin_class: type[B]

    def __init__(
        self, problem: Problem, cards: Floats, targets: Floats, crowded: str, max_leaves: int
    ) -> None:
        self.problem, self.crowded, self.max_leaves = problem, crowded, max_leaves
        self.whitened_targets = targets
        self.use(Basis(cards))
        # Lines 2 and 3: one bin with every card active, and every card equally often to begin with.
        uniform = np.full(len(cards), 1 / len(cards))
        self.tree = Node(self.bin_class(np.ones(len(targets), bool), uniform, Schedule(uniform)))
        self.store = SampleStore(problem.n_user_features)
        self.look = 0
        self.done = False

    @abstractmethod
    def review(self, samples: int, rng: np.random.Generator) -> float:
        """Examine the bins and set `done`. Returns at how many samples to look again."""

    @abstractmethod
    def answers(self) -> list[tuple[Floats, Ints | None]]:
        """Each bin's θ, and its set where that is final."""

    @abstractmethod
    def doubt(self) -> str:
        """Why it is not done."""

    def use(self, basis: Basis) -> None:
        self.basis = basis
        self.cards, self.targets = map(basis.features, (basis.cards, self.whitened_targets))

    def samples(self) -> Samples:
        """The samples that are kept, as the regressions take them."""
        return self.basis.centred(self.store.all())

    def scores(self, theta: Floats) -> Floats:
        return self.basis.scores(theta, self.whitened_targets)

    def add(self, users: Floats, shown: Ints, rewards: Floats) -> None:
        self.store.add(users, shown, rewards)

    def sizes(self) -> list[float]:
        """Each bin's number of samples."""
        return [len(rows) for rows in self.tree.partition(self.store.all().users)]

    @property
    def bins(self) -> list[B]:
        return [leaf.value for leaf in self.tree.leaves()]

    def leaf_samples(self, node: Node[B], samples: Samples) -> list[tuple[Node[B], Samples]]:
        """Each leaf below `node`, with its part of `samples`."""
        parts = (samples[rows] for rows in node.partition(samples.users))
        return list(zip(node.leaves(), parts, strict=True))

    def divide(self, leaf: Node[B], split: Split) -> None:
        """Lines 16 to 18: the children inherit the epoch, the design and the active cards."""
        left, right = (replace(leaf.value, active=leaf.value.active.copy()) for _ in "lr")
        leaf.divide(split.feature, split.cut, split.gain, left, right)

    def judge(self, scores: Floats, widths: Widths, units: Units = None) -> Verdict:
        """What bounds of these widths say about the goal, with Remark 1's rule for a crowd."""
        goal = self.problem.goal
        verdict = judge(goal, scores, widths, units=units)
        if not (verdict.crowded and self.crowded == "shrink"):
            return verdict
        # Cards closer than a tenth of the precision gap count as tied, or ties would never end.
        tie = float(np.ravel(goal.eps_low * goal.unit(scores))[0]) / 10
        best = judge(replace(goal, among_top=goal.k), scores, widths, tie)
        return replace(verdict, settled=best.settled)

    def to_record(self) -> Record:
        bins, samples = [asdict(bin_) for bin_ in self.bins], asdict(self.store.all())
        basis = {"level": self.basis.level, "intercept": self.basis.intercept}
        return {"cuts": self.tree.cuts(), "bins": bins, "kept": samples, "look": self.look} | basis

    def restore(self, record: Record) -> None:
        self.tree = Node.from_cuts(iter(record["cuts"]), map(self.read_bin, record["bins"]))
        self.store.add(**record["kept"])
        self.use(Basis(self.basis.cards, record["level"], record["intercept"]))
        self.look, self.done = record["look"], record["done"]

    def read_bin(self, record: Record) -> B:
        fields: Record = record | {"schedule": Schedule(**record["schedule"])}
        return self.bin_class(**fields)


def judge(
    goal: Goal, scores: Floats, widths: Widths, slack: float = 0.0, units: Units = None
) -> Verdict:
    return goal.judge(scores, lambda rows: scores[rows, None] - scores - widths(rows), slack, units)
