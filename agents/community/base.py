"""What the community agents share: one agent serves both environments."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np

from sfv_gym import Agent
from sfv_gym.community import CommunityProblem
from sfv_gym.community.shares import encode
from sfv_gym.stats.arrays import Floats, Ints


class CommunityAgent(Agent):
    """A subclass chooses one visit (`_visit`) and a whole round's split (`_split`).

    With `explore` False it makes its best guess, and changes nothing.
    """

    problem: CommunityProblem

    def __init__(self, problem: CommunityProblem, *, seed: int | None = None) -> None:
        if not isinstance(problem, CommunityProblem):
            raise ValueError(
                f"{type(self).__name__} needs the problem of a community environment, "
                f"env.unwrapped.problem, got {type(problem).__name__}"
            )
        super().__init__(problem, seed=seed)

    def act(self, observation: Any) -> Any:
        """The action for one observation, or one for each row of several."""
        return self._answer(observation, explore=True)

    def exploit(self, observation: Any) -> Any:
        """Like `act`, without optimism or chance."""
        return self._answer(observation, explore=False)

    def observe(self, observation: Any, action: Any, reward: Any, info: Any = None) -> None:
        """Only learners need feedback."""

    @abstractmethod
    def _visit(self, met: Floats, left: int, explore: bool) -> int:
        """The community to visit, given the number met in each and the visits left."""

    @abstractmethod
    def _split(self, explore: bool) -> Ints:
        """The visits to each community in the next round."""

    def _answer(self, observation: Any, explore: bool) -> Any:
        state, width = np.asarray(observation, float), self.problem.n_communities + 1
        if state.ndim not in (1, 2) or state.shape[-1] != width:
            raise ValueError(
                f"observation must have shape ({width},) or (n, {width}), got {state.shape}"
            )
        if state.ndim == 2:
            return np.array([self._answer(row, explore) for row in state])
        if self.problem.adaptive:
            return self._visit(state[:-1], int(state[-1]), explore)
        return encode(self._split(explore))
