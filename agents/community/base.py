"""What the community agents share: one agent serves both environments."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from sfv_gym import Agent
from sfv_gym.community import CommunityProblem
from sfv_gym.community.shares import encode
from sfv_gym.core.agent import Info
from sfv_gym.stats.arrays import Floats, Ints


class CommunityAgent(Agent):
    """A subclass chooses one visit (`_visit`) and a whole round's split (`_split`).

    With `explore` False, as in `exploit`, it uses no optimism or chance, and changes nothing.
    """

    problem: CommunityProblem

    def __init__(self, problem: CommunityProblem, *, seed: int | None = None) -> None:
        if not isinstance(problem, CommunityProblem):
            raise ValueError(
                f"{type(self).__name__} needs the problem of a community environment, "
                f"env.unwrapped.problem, got {type(problem).__name__}"
            )
        super().__init__(problem, seed=seed)

    def act(self, observation: ArrayLike) -> int | Floats | Ints:
        """Choose a visit, or a round's split.

        Args:
            observation: One observation, or a row for each of several.

        Returns:
            The environment's action for each.

        Raises:
            ValueError: If an observation does not have this problem's shape.
        """
        return self._answer(observation, explore=True)

    def exploit(self, observation: ArrayLike) -> int | Floats | Ints:
        return self._answer(observation, explore=False)

    def observe(
        self,
        observation: ArrayLike,
        action: ArrayLike,
        reward: ArrayLike,
        info: Info = None,
    ) -> None:
        """Learn from one step. Only the learners do, and they need every step, in order.

        Args:
            observation: The observation that was acted on.
            action: The action taken.
            reward: The step's reward.
            info: The step's info, which says whom the visits met.

        Raises:
            ValueError: If a learner is not given one step's `info`.
        """

    @abstractmethod
    def _visit(self, met: Floats, left: float, explore: bool) -> int:
        """The community to visit, given the number met in each and the budget left."""

    @abstractmethod
    def _split(self, explore: bool) -> Ints:
        """The visits to each community in the next round."""

    def _answer(self, observation: ArrayLike, explore: bool) -> int | Floats | Ints:
        state, width = np.asarray(observation, float), self.problem.n_communities + 1
        if state.ndim not in (1, 2) or state.shape[-1] != width:
            raise ValueError(
                f"observation must have shape ({width},) or (n, {width}), got {state.shape}"
            )
        if state.ndim == 2:
            return np.array([self._answer(row, explore) for row in state])
        if self.problem.adaptive:
            return self._visit(state[:-1], state.item(-1), explore)
        visits = self._split(explore)
        return encode(visits * self.problem.prices if self.problem.costs else visits)
