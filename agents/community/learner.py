"""The base of agents that estimate the sizes, and then act greedily on their estimates."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from agents.community.base import CommunityAgent
from sfv_gym.community import CommunityProblem
from sfv_gym.community.optimum import greedy_split, priced_split, worth_per_cost
from sfv_gym.core.agent import Info
from sfv_gym.core.records import Saved
from sfv_gym.core.validation import index
from sfv_gym.stats.arrays import Floats, Ints


class SizeLearner(CommunityAgent):
    """A subclass turns the ids that it meets into each community's rate, 1/size.

    It never reads `problem.sizes`. `rounds` counts the rounds that it has seen end.
    """

    saved = Saved(state={"rounds": "rounds", "visits": "_visits", "round_visits": "_round_visits"})

    def __init__(self, problem: CommunityProblem, *, seed: int | None = None) -> None:
        super().__init__(problem, seed=seed)
        self.rounds = 0
        self._visits = np.zeros(problem.n_communities, np.int64)
        self._round_visits = np.zeros(problem.n_communities, np.int64)

    def observe(
        self,
        observation: ArrayLike,
        action: ArrayLike,
        reward: ArrayLike,
        info: Info = None,
    ) -> None:
        key, state = "member" if self.problem.adaptive else "members", np.asarray(observation)
        if not info or key not in info or state.ndim != 1:
            raise ValueError(
                f"{type(self).__name__} learns from info[{key!r}]: call "
                "observe(observation, action, reward, info) with one step's values"
            )
        if not self.problem.adaptive:
            self._observe_round(info)
        elif not self._observe_visit(action, state.item(-1), info):
            return
        self.rounds += 1
        self._round_visits[:] = 0
        self._end_round()

    @abstractmethod
    def _rates(self, explore: bool) -> Floats:
        """Each community's rate, from 0 to 1. A lower rate draws more visits."""

    @abstractmethod
    def _record(self, community: int, members: list[int]) -> None:
        """Note whom some visits to one community met, in order."""

    @abstractmethod
    def _forget_ids(self) -> None:
        """The ids met so far will not be seen again."""

    @abstractmethod
    def _end_round(self) -> None:
        """Revise the rates."""

    def _observe_visit(self, action: object, left: float, info: dict[str, Any]) -> bool:
        """Note a visit that was chosen with `left` of the budget, and say if it ended the round."""
        problem, member = self.problem, info["member"]
        community = index("action", action, problem.n_communities)
        if left == (np.float32(problem.budget) if problem.costs else problem.budget):
            self._begin_round(info)
        if problem.costs is None or member >= 0:
            self._record(community, [member])
            self._visits[community] += 1
            self._round_visits[community] += 1
        return info["round_over"] if problem.costs else left <= 1

    def _observe_round(self, info: dict[str, Any]) -> None:
        met, m = info["members"], self.problem.n_communities
        if len(met) != m:
            raise ValueError(f"info['members'] has {len(met)} lists, but {m} are needed")
        self._begin_round(info)
        for community, members in enumerate(met):
            self._record(community, members)
        self._visits += [len(members) for members in met]

    def _begin_round(self, info: dict[str, Any]) -> None:
        self._round_visits[:] = 0
        # Even full feedback keeps ids only for an episode.
        if self.problem.feedback == "round" or info.get("round") == 0:
            self._forget_ids()

    def _visit(self, met: Floats, left: float, explore: bool) -> int:
        """The largest (1 − rate · met) / cost. Ties go to the fewest visits: now, and then ever."""
        repeat: Floats = self._rates(explore) * met
        if self.problem.costs:
            repeat = -worth_per_cost(1 - repeat, self.problem, left)
        tied = (repeat == repeat.item(repeat.argmin())).nonzero()[0]
        if len(tied) == 1:
            return int(tied.item())
        order = np.lexsort((self._visits[tied], met[tied], self._round_visits[tied]))
        return int(tied.item(order.item(0)))

    def _split(self, explore: bool) -> Ints:
        rates, problem = self._rates(explore), self.problem
        if problem.costs:
            return priced_split(rates, problem.prices, problem.budget)
        return greedy_split(rates, problem.most_visits, self._visits)
