"""The adaptive acquisition tree (Cao and Leng, Management Science, 2025).

This module is the agent: it finds each user's bin and follows that bin's design. What is decided
about the bins is in `aat_paper`, as printed, and in `aat_practical`, the default.
"""

from __future__ import annotations

from itertools import count
from typing import Any

import numpy as np

from agents.base import CardAgent
from agents.trees.aat_paper import PaperTree
from agents.trees.aat_practical import PracticalTree
from agents.trees.bins import BinTree
from sfv_gym import Problem
from sfv_gym.core.records import Record, Saved
from sfv_gym.core.validation import one_of, probability, real_number, whole_number
from sfv_gym.stats.arrays import Bools, Floats, Ints
from sfv_gym.stats.threads import one_thread
from sfv_gym.video.segments import Segments

_OPTIONS = ("constants", "impurity", "lipschitz", "crowded", "max_leaves")
_FIRST, _FIRST_PER_FEATURE = 20, 3  # the random samples before the first look


class AAT(CardAgent):
    """The adaptive acquisition tree: splits users into bins, and eliminates cards in each.

    With the practical constants it is `done` when confidence bounds settle the goal for nearly all
    users, and its data do not contradict the linear model. Later feedback can withdraw that.

    Args:
        problem: The cards and the goal.
        seed: Fixes the order in which cards are shown.
        constants: `"practical"`, or `"paper"` for Cao and Leng's Algorithm 1 as printed.
        impurity: With the paper's constants, `"estimator"` (equation 2), `"conservative"`
            (Theorem 2) or `"diameter"` (ω).
        lipschitz: The paper's L_Θ, for the impurity `"diameter"`.
        crowded: Remark 1's answer when more than k cards are within `eps_low`: `"any"` k of
            them, or `"shrink"` the precision gap until the best k remain.
        max_leaves: The tree stops growing at this many bins.
        stop_at: With the practical constants, the share of users whose sets must be valid when
            it stops. It is below 1 because no sample places a boundary exactly.

    Raises:
        ValueError: An option is unknown or out of range, the paper's constants lack
            `problem.noise`, or the explorable cards do not span the targets.

    Examples:
        >>> import gymnasium as gym, sfv_gym
        >>> from agents import AAT
        >>> env = gym.make("SFVTransductive-v0", world="single", budget=50_000, scored_users=500)
        >>> agent = AAT(env.unwrapped.problem, seed=0)
        >>> result = sfv_gym.run(env, agent, seed=0)
        >>> result.done, result.metrics["valid_share"]
        (True, 1.0)
    """

    saved = Saved(
        options={name: f"_{name}" for name in _OPTIONS} | {"stop_at": "stop_at"},
        rebuilt=("_bins", "_answers"),
    )

    def __init__(
        self,
        problem: Problem,
        *,
        seed: int | None = None,
        constants: str = "practical",
        impurity: str = "estimator",
        lipschitz: float = 1.0,
        crowded: str = "any",
        max_leaves: int = 64,
        stop_at: float = 0.95,
    ) -> None:
        super().__init__(problem, seed=seed)
        self._constants = one_of("constants", constants, ("practical", "paper"))
        self._impurity = one_of("impurity", impurity, ("estimator", "conservative", "diameter"))
        self._lipschitz = real_number("lipschitz", lipschitz)
        self._crowded = one_of("crowded", crowded, ("any", "shrink"))
        self._max_leaves = whole_number("max_leaves", max_leaves, 1, 512)
        self.stop_at = probability("stop_at", stop_at)
        if constants == "practical" and impurity != "estimator":
            raise ValueError(f"impurity={impurity!r} needs constants='paper'")
        if constants == "paper" and problem.noise is None and impurity != "diameter":
            raise ValueError(
                "constants='paper' needs problem.noise: equation 2 subtracts its square"
            )
        shared = problem, self._cards, self._targets, crowded, self._max_leaves
        self._bins: BinTree[Any] = (
            PaperTree(*shared, impurity=impurity, lipschitz=self._lipschitz)
            if constants == "paper"
            else PracticalTree(*shared, stop_at=self.stop_at)
        )
        self._bins.tree.value.schedule.offset = self.rng.random()
        self._answers: list[tuple[Floats, Ints | None]] | None = None
        self._next_review = self._within_budget(_FIRST_PER_FEATURE * self._cards.shape[1] + _FIRST)

    @property
    def status(self) -> str:
        """Whether it is done, or why not, in a sentence."""
        self._flush()
        if self.done:
            return "Done: the bounds settle the answer."
        return f"Not done: {self._bins.doubt()}."

    def segments(self) -> Segments:
        """Describe the tree.

        Returns:
            Each bin's rule, samples, epoch and cards, which can be printed, tabled or drawn.
        """
        self._flush()
        with one_thread():
            scores, sets, _ = self._rank(np.empty((0, self.problem.n_user_features)), self._targets)
        return Segments.describe(
            self.problem,
            self._bins.tree.relabelled(count()),
            self._bins.sizes(),
            scores,
            sets,
            surviving=np.array([bin_.active for bin_ in self._bins.bins]),
            epochs=[bin_.epoch for bin_ in self._bins.bins],
        )

    def _choose(self, users: Floats) -> Ints:
        """Lines 5 to 8: find each user's bin, and follow its design."""
        shown = np.empty(len(users), np.intp)
        for bin_, rows in self._bins.tree.members(users):
            shown[rows] = bin_.schedule.take(len(rows))
        return shown

    def _record(self, users: Floats, shown: Ints, rewards: Floats) -> None:
        self._bins.add(users, shown, rewards)
        self._answers = None

    def _review(self) -> None:
        mark = self._bins.review(self.samples, self.rng)
        self._next_review = mark if self._constants == "paper" else self._within_budget(mark)
        self._done, self._answers = self._bins.done, None

    def _rank(self, users: Floats, cards: Floats) -> tuple[Floats, Bools, Ints]:
        self._answers = self._answers or self._bins.answers()
        scores = self._bins.basis.scores(np.array([theta for theta, _ in self._answers]), cards)
        sets = self.problem.goal.select(scores)
        for row, (_, answer) in enumerate(self._answers):
            if cards is self._targets and answer is not None:
                sets[row] = np.isin(np.arange(len(cards)), answer)
        return scores, sets, self._bins.tree.route(users)

    def _to_record(self) -> Record:
        return super()._to_record() | self._bins.to_record()

    def _from_record(self, record: Record) -> None:
        super()._from_record(record)
        self._bins.restore(record)
