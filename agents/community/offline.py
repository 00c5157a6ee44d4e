"""Agents that learn nothing: the optimum for known sizes, and two baselines."""

from __future__ import annotations

import numpy as np

from agents.community.base import CommunityAgent
from sfv_gym.community import CommunityProblem, optimal_allocation
from sfv_gym.community.optimum import spread
from sfv_gym.community.shares import largest_remainder
from sfv_gym.stats.arrays import Floats, Ints


class Greedy(CommunityAgent):
    """Optimal in both environments. It needs the sizes."""

    def __init__(self, problem: CommunityProblem, *, seed: int | None = None) -> None:
        super().__init__(problem, seed=seed)
        self._sizes = _known_sizes(self)
        self._allocation = optimal_allocation(self._sizes, problem.budget)

    def _visit(self, met: Floats, left: int, explore: bool) -> int:
        return int((met / self._sizes).argmin())

    def _split(self, explore: bool) -> Ints:
        return self._allocation


class Proportional(CommunityAgent):
    """Splits the budget in proportion to the sizes, whomever it meets. It needs the sizes."""

    def __init__(self, problem: CommunityProblem, *, seed: int | None = None) -> None:
        super().__init__(problem, seed=seed)
        self._allocation = largest_remainder(_known_sizes(self).astype(float), problem.budget)
        # Single visits are interleaved, so that any part of a round is in proportion too.
        owner, nth = spread(self._allocation)
        self._order = owner[np.argsort((nth + 0.5) / self._allocation[owner], kind="stable")]

    def _visit(self, met: Floats, left: int, explore: bool) -> int:
        return int(self._order[-left % len(self._order)])

    def _split(self, explore: bool) -> Ints:
        return self._allocation


class RandomVisits(CommunityAgent):
    """Sends each visit to a community drawn uniformly. Without chance, to each in turn."""

    def _visit(self, met: Floats, left: int, explore: bool) -> int:
        return int(self.rng.random() * len(met)) if explore else left % len(met)

    def _split(self, explore: bool) -> Ints:
        m, budget = self.problem.n_communities, self.problem.budget
        even = np.full(m, 1 / m)
        return self.rng.multinomial(budget, even) if explore else largest_remainder(even, budget)


def _known_sizes(agent: CommunityAgent) -> Ints:
    if agent.problem.sizes is None:
        raise ValueError(
            f"{type(agent).__name__} needs the sizes, and this problem hides them: make the "
            "environment with sizes_known=True, or use a learner such as Recapture"
        )
    return np.array(agent.problem.sizes)
