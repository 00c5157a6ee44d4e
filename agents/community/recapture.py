"""A learner that takes every visit as evidence."""

from __future__ import annotations

import numpy as np

from agents.community.captures import Captures, SizeEstimate
from agents.community.learner import SizeLearner
from sfv_gym.community import CommunityProblem
from sfv_gym.core.records import Saved, private
from sfv_gym.core.validation import probability
from sfv_gym.stats.arrays import Floats

_GROWTH = 1.05  # a rate is worked out again once its evidence, or the time, grows by this factor


class Recapture(SizeLearner):
    """Greedy on the posterior of each size, given every repeat and every new member so far.

    A community that tells something in every round needs no optimism, and gets its posterior mean
    of 1/size. One that told something in only a share of the rounds gets the mean over that share
    of its largest plausible sizes. So neglect makes it look ever larger, until it is tried again.

    Args:
        problem: `env.unwrapped.problem` of either community environment.
        seed: Not needed, as the agent draws nothing at random.

    Examples:
        >>> import gymnasium as gym, sfv_gym
        >>> from agents import Recapture
        >>> env = gym.make("CommunityAllocation-v0", sizes=[5, 20], rounds=300, sizes_known=False)
        >>> agent = Recapture(env.unwrapped.problem)
        >>> _ = sfv_gym.run(env, agent, seed=0)
        >>> agent.size_estimates().size.tolist()
        [5.0, 20.0]
    """

    saved = Saved(
        state={"optimistic_rates": "_optimistic"}
        | private("captures silent_rounds exposure due_exposure due_round"),
        parts={"captures": Captures},
    )

    def __init__(self, problem: CommunityProblem, *, seed: int | None = None) -> None:
        super().__init__(problem, seed=seed)
        m = problem.n_communities
        self._captures = [Captures() for _ in range(m)]
        self._optimistic: Floats = np.zeros(m)
        self._silent_rounds = [0] * m
        self._exposure = [0] * m  # at the end of the last round
        self._due_exposure = [0.0] * m
        self._due_round = 0.0

    def size_estimates(self, confidence: float = 0.95) -> SizeEstimate:
        """Each community's posterior median size, with a credible interval.

        Args:
            confidence: The interval's level.

        Returns:
            The `size`, `low` and `high` of each. `high` is infinite until a member is met twice.

        Raises:
            ValueError: If `confidence` is not between 0 and 1.
        """
        confidence = probability("confidence", confidence)
        return SizeEstimate(*np.array([each.interval(confidence) for each in self._captures]).T)

    def _rates(self, explore: bool) -> Floats:
        return self._optimistic if explore else np.array([each.rate() for each in self._captures])

    def _record(self, community: int, members: list[int]) -> None:
        captures = self._captures[community]
        captures.add(members)
        outgrown = len(captures.seen) * self._optimistic.item(community) > 1
        if outgrown or captures.exposure > self._due_exposure[community]:
            self._revise(community)

    def _forget_ids(self) -> None:
        for captures in self._captures:
            captures.end_spell()

    def _end_round(self) -> None:
        due = self.rounds >= self._due_round
        if due:
            self._due_round = self.rounds * _GROWTH
        for community, captures in enumerate(self._captures):
            self._silent_rounds[community] += captures.exposure == self._exposure[community]
            self._exposure[community] = captures.exposure
            if due and self._silent_rounds[community]:
                self._revise(community)

    def _revise(self, community: int) -> None:
        captures = self._captures[community]
        share = 1 - self._silent_rounds[community] / (self.rounds + 1)
        self._optimistic[community] = captures.rate(share)
        self._due_exposure[community] = captures.exposure * _GROWTH
