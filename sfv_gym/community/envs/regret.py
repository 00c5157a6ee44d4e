"""What an agent's choices cost against the best ones."""

from __future__ import annotations

import heapq
import math
from typing import Any

import numpy as np

from sfv_gym.community.envs.dynamics import CommunityDynamics
from sfv_gym.community.knapsack import slack
from sfv_gym.community.optimum import best_order, optimal_allocation, reach_at, worth_per_cost
from sfv_gym.community.planning.audience import Audience
from sfv_gym.community.problem import CommunityProblem
from sfv_gym.core.validation import whole_number
from sfv_gym.stats.arrays import Ints

MAX_REPLAY_WORK = 2 * 10**9  # budget × the people of the largest community
_STEP_OVERHEAD = 2_000  # a step of the greedy split costs at least as much as this many people


class AllocationRegret:
    """The exact shortfall in expected reach: against the optimum, or a replay's greedy split."""

    def __init__(self, dynamics: CommunityDynamics) -> None:
        self._audience, self._rates = dynamics.audience, 1 / dynamics.sizes
        problem = dynamics.problem
        if self._audience:
            self._best = math.fsum(greedy_gains(self._audience, problem))
        else:
            best = optimal_allocation(dynamics.sizes, problem.budget, problem.costs)
            self._best = reach_at(self._rates, best)

    def charge(self, allocation: Ints) -> float:
        if self._audience:
            return self._best - self._audience.replay_reach(allocation)
        return max(self._best - reach_at(self._rates, allocation), 0.0)


class VisitRegret:
    """The regret of adaptive visits, charged as each is made or as the round ends."""

    def begin_round(self, rng: np.random.Generator) -> None:
        """Start a round. `rng` is independent of whom the visits meet."""

    def charge(self, community: int, met: int, left: Any, new: bool) -> float:
        """For a visit to a community with `met` members met, and `left` of the budget before it."""
        raise NotImplementedError

    def end_round(self, keys: tuple[int, int]) -> float:
        """What is still to be charged for the round that had `keys`."""
        return 0.0


def visit_regret(dynamics: CommunityDynamics) -> VisitRegret:
    if dynamics.problem.costs:
        return _AgainstGreedy(dynamics)
    if dynamics.audience:
        return _AgainstGreedySplit(dynamics.audience, dynamics.problem)
    return _AgainstOptimum(dynamics)


class _AgainstOptimum(VisitRegret):
    """An unbiased, non-negative estimate of V*(s) − Q*(s, a), in constant time a visit.

    That gap equals E[max(p − q, 0)], where q is the chance that this visit meets someone new and p
    is that chance at the round's last visit if the best policy took over now. The best policy is a
    birth chain over the members not yet met, with a geometric wait in each state. So one private
    draw of the waits gives a sample of p for every visit.

    Proof: let p₁ ≥ p₂ ≥ … be the chain's steps, q = pᵣ, and gⱼ = pⱼz / (1 − (1 − pⱼ)z) generate the
    wait at step j. Over the visits left, V* has the generating function Σⱼ g₁⋯gⱼ / (1 − z), and a
    success here removes gᵣ from the products. So V* − Q* has Σ_{j<r} (pⱼ − q) · g₁⋯gⱼ / pⱼ, in
    which g₁⋯gⱼ / pⱼ generates the chance that the last visit is made at step j.
    """

    def __init__(self, dynamics: CommunityDynamics) -> None:
        self._sizes: list[int] = dynamics.sizes.tolist()
        owner, self._chances = best_order(dynamics.sizes, dynamics.problem.most_visits)
        # A last state that is never left stands for having met everyone.
        self._state_chances: list[float] = [*self._chances.tolist(), 0.0]
        self._states: list[list[int]] = [[] for _ in self._sizes]
        for state, community in enumerate(owner.tolist()):
            self._states[community].append(state)

    def begin_round(self, rng: np.random.Generator) -> None:
        self._waits: list[float] = [*rng.geometric(self._chances).tolist(), math.inf]
        self._state = 0  # where the best policy would stand at the last visit
        self._before = 0.0  # the waits before that state

    def charge(self, community: int, met: int, left: Any, new: bool) -> float:
        waits, state, before = self._waits, self._state, self._before
        while before >= left:
            state -= 1
            before -= waits[state]
        while before + waits[state] < left:
            before += waits[state]
            state += 1
        if new and met < len(self._states[community]):
            passed = self._states[community][met]
            if passed < state:
                before -= waits[passed]
            waits[passed] = 0
        self._state, self._before = state, before
        return max(self._state_chances[state] - (1 - met / self._sizes[community]), 0.0)


class _AgainstGreedySplit(VisitRegret):
    """What a replay's greedy split expects from its visit of this number, less what this met."""

    def __init__(self, audience: Audience, problem: CommunityProblem) -> None:
        self._gains = greedy_gains(audience, problem)

    def charge(self, community: int, met: int, left: Any, new: bool) -> float:
        return float(self._gains[-left] - new)


class _AgainstGreedy(VisitRegret):
    """With costs the best policy is unknown. A round is compared with `Greedy` on the same draws,
    or in a replay with the greedy split's expected reach."""

    def __init__(self, dynamics: CommunityDynamics) -> None:
        self._dynamics, audience = dynamics, dynamics.audience
        self._expected = math.fsum(greedy_gains(audience, dynamics.problem)) if audience else None

    def begin_round(self, rng: np.random.Generator) -> None:
        self._found = 0

    def charge(self, community: int, met: int, left: Any, new: bool) -> float:
        self._found += new
        return 0.0

    def end_round(self, keys: tuple[int, int]) -> float:
        if self._expected is not None:
            return self._expected - self._found
        dynamics, problem = self._dynamics, self._dynamics.problem
        seen, left = set(), problem.budget
        met, nth = np.zeros(problem.n_communities), [0] * problem.n_communities
        while (worth := worth_per_cost(1 - met / dynamics.sizes, problem, left)).max() > 0:
            best = int(worth.argmax())
            member = dynamics.meet(keys, best, nth[best])
            met[best] += member not in seen
            seen.add(member)
            nth[best] += 1
            left -= problem.prices[best]
        return len(seen) - self._found


def greedy_gains(audience: Audience, problem: CommunityProblem) -> list[float]:
    """The expected gain of each visit, when each goes where the log promises most for its cost.

    With overlap the best split is a coverage problem. Gains only fall, so a community's is worked
    out again only when its last one leads.
    """
    most = MAX_REPLAY_WORK // max(int(audience.members.max()), _STEP_OVERHEAD)
    whole_number("the budget of a replay of this log, in visits,", problem.most_visits, high=most)
    cuts = audience.members.cumsum()[:-1]
    people, frequencies = np.split(audience.person, cuts), np.split(audience.frequencies, cuts)
    unmet = np.ones(audience.people)
    costs, left = problem.prices.tolist(), problem.budget + slack(problem.budget)
    queue = sorted((-1 / cost, community) for community, cost in enumerate(costs))
    gains: list[float] = []
    while queue:
        _, best = heapq.heappop(queue)
        if costs[best] > left:
            continue
        gain = float(frequencies[best] @ unmet[people[best]])
        if not queue or gain / costs[best] >= -queue[0][0]:
            gains.append(gain)
            left -= costs[best]
            unmet[people[best]] *= 1 - frequencies[best]
        heapq.heappush(queue, (-gain / costs[best], best))
    return gains
