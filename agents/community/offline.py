"""Agents that learn nothing: the optimum for known sizes, and two baselines."""

from __future__ import annotations

import numpy as np

from agents.community.base import CommunityAgent
from sfv_gym.community import CommunityProblem, optimal_allocation
from sfv_gym.community.optimum import spread, worth_per_cost
from sfv_gym.community.shares import largest_remainder, round_within
from sfv_gym.core.records import Saved
from sfv_gym.stats.arrays import Floats, Ints


class Greedy(CommunityAgent):
    """The best agent for known sizes: each visit goes where it is likeliest to meet someone new.

    It is optimal in both environments. With costs its allocation is that of `optimal_allocation`,
    and its adaptive visits go by chance per cost, which is not always optimal.

    Args:
        problem: `env.unwrapped.problem` of either community environment.
        seed: Not needed, as the agent draws nothing at random.

    Raises:
        ValueError: If the problem hides the sizes.
    """

    saved = Saved(rebuilt=("_sizes", "_allocation"))

    def __init__(self, problem: CommunityProblem, *, seed: int | None = None) -> None:
        super().__init__(problem, seed=seed)
        self._sizes = _known_sizes(self)
        self._allocation = optimal_allocation(self._sizes, problem.budget, problem.costs)

    def _visit(self, met: Floats, left: float, explore: bool) -> int:
        if self.problem.costs:
            return int(worth_per_cost(1 - met / self._sizes, self.problem, left).argmax())
        return int((met / self._sizes).argmin())

    def _split(self, explore: bool) -> Ints:
        return self._allocation


class Proportional(CommunityAgent):
    """A baseline that visits in proportion to the known sizes, whomever it meets.

    Args:
        problem: `env.unwrapped.problem` of either community environment.
        seed: Not needed, as the agent draws nothing at random.

    Raises:
        ValueError: If the problem hides the sizes.
    """

    saved = Saved(rebuilt=("_allocation", "_order", "_spent"))

    def __init__(self, problem: CommunityProblem, *, seed: int | None = None) -> None:
        super().__init__(problem, seed=seed)
        self._allocation = _in_proportion(_known_sizes(self).astype(float), problem)
        # Single visits are interleaved, so that any part of a round is in proportion too.
        owner, nth = spread(self._allocation)
        order = owner[np.argsort((nth + 0.5) / self._allocation[owner], kind="stable")]
        costs = problem.prices[order]
        # Whatever the split leaves goes to the cheapest community.
        self._order = np.append(order, problem.prices.argmin())
        self._spent = costs.cumsum() - costs / 2

    def _visit(self, met: Floats, left: float, explore: bool) -> int:
        return int(self._order[self._spent.searchsorted(self.problem.budget - left)])

    def _split(self, explore: bool) -> Ints:
        return self._allocation


class RandomVisits(CommunityAgent):
    """A baseline that sends each visit to a community drawn uniformly from those it can pay for.

    Args:
        problem: `env.unwrapped.problem` of either community environment.
        seed: Fixes the draws.

    Raises:
        ValueError: If `problem` is not that of a community environment.
    """

    saved = Saved()

    def _visit(self, met: Floats, left: float, explore: bool) -> int:
        priced = self.problem.costs and self.problem.affordable(left).any()
        choices = np.flatnonzero(self.problem.affordable(left)) if priced else range(len(met))
        place = self.rng.random() * len(choices) if explore else left % len(choices)
        return int(choices[int(place)])

    def _split(self, explore: bool) -> Ints:
        problem, m = self.problem, self.problem.n_communities
        even, visits = np.full(m, 1 / m), max(int(problem.budget / problem.prices.mean()), 1)
        return self.rng.multinomial(visits, even) if explore else _in_proportion(even, problem)


def _in_proportion(weights: Floats, problem: CommunityProblem) -> Ints:
    if problem.costs is None:
        return largest_remainder(weights, problem.most_visits)
    prices = problem.prices
    return round_within(weights * problem.budget / (weights @ prices), prices, problem.budget)


def _known_sizes(agent: CommunityAgent) -> Ints:
    if agent.problem.sizes is None:
        raise ValueError(
            f"{type(agent).__name__} needs the sizes, and this problem hides them: make the "
            "environment with sizes_known=True, or use a learner such as Recapture"
        )
    return np.array(agent.problem.sizes)
