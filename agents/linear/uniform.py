"""The simplest baseline."""

from __future__ import annotations

import numpy as np

from agents.base import SharedPolicyAgent
from agents.linear.regression import Regression, RewardLog
from sfv_gym import Problem
from sfv_gym.core.records import Saved
from sfv_gym.core.validation import one_of
from sfv_gym.stats.arrays import Bools, Floats, Ints


class Uniform(SharedPolicyAgent):
    """Shows random cards and fits one regression for all users. It never stops by itself.

    Args:
        problem: What the agent may know.
        seed: Fixes its random choices.
        sets: `"valid"` recommends the set that is most likely to meet the goal, and `"top_k"` the
            `k` highest scores.

    Raises:
        ValueError: An option is unknown or out of range, or the explorable cards do not span the
            targets.
    """

    saved = Saved(options={"sets": "_sets"}, state={"log": "_log"}, parts={"log": RewardLog})

    def __init__(self, problem: Problem, *, seed: int | None = None, sets: str = "valid") -> None:
        super().__init__(problem, seed=seed)
        self._sets = one_of("sets", sets, ("valid", "top_k"))
        self._log = RewardLog.empty(len(self._cards))

    def _probabilities(self) -> Floats:
        return np.full(len(self._cards), 1 / len(self._cards))

    def _choose(self, users: Floats) -> Ints:
        return (self.rng.random(len(users)) * len(self._cards)).astype(int)

    def _choose_one(self, user: list[float]) -> int:
        return int(self.rng.random() * len(self._cards))

    def _record(self, users: Floats, shown: Ints, rewards: Floats) -> None:
        self._log.add(shown, rewards)

    def _rank(self, users: Floats, cards: Floats) -> tuple[Floats, Bools, Ints]:
        pooled = Regression.of(self._cards, self._log, self.problem)
        return *pooled.ranking(cards, self._sets), np.zeros(len(users), np.intp)
