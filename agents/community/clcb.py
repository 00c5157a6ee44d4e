"""The learners of Chen, Huang, Chen and Lui (2018), which count collisions in pairs of visits."""

from __future__ import annotations

import math
import operator

import numpy as np

from agents.community.learner import SizeLearner
from sfv_gym.community import CommunityProblem
from sfv_gym.core.records import Saved, private
from sfv_gym.stats.arrays import Floats


class CLCB(SizeLearner):
    """Combinatorial lower confidence bound: greedy on max(0, μ̂ − √(3 ln t / 2T)) in round t.

    μ̂ is the share of a community's T pairs of visits that met the same member twice. Within-round
    feedback pairs a round's visits off: first with second, third with fourth. Full feedback pairs
    each visit with the one before, across rounds too.

    Args:
        problem: `env.unwrapped.problem` of either community environment.
        seed: Not needed, as the agent draws nothing at random.
        radius: Whether to subtract the root. By default only within-round feedback does: under full
            feedback every round tells of every community, so optimism would only add regret.

    Raises:
        ValueError: If `radius` is not True, False or None.
    """

    saved = Saved(
        options={"radius": "radius"}, state=private("pairs collisions means bounds unpaired")
    )

    def __init__(
        self, problem: CommunityProblem, *, seed: int | None = None, radius: bool | None = None
    ) -> None:
        super().__init__(problem, seed=seed)
        if radius not in (None, True, False):
            raise ValueError(f"radius must be True, False or None, got {radius!r}")
        m = problem.n_communities
        self.radius = problem.feedback == "round" if radius is None else radius
        self._pairs, self._collisions = [0] * m, [0] * m
        self._means: Floats = np.zeros(m)
        self._bounds: Floats = np.zeros(m)
        self._forget_ids()

    def _rates(self, explore: bool) -> Floats:
        return self._bounds if explore and self.radius else self._means

    def _record(self, community: int, members: list[int]) -> None:
        chain = self._unpaired[community]
        chain.extend(members)
        if len(chain) < 2:
            return
        stride = 2 if self.problem.feedback == "round" else 1
        seconds = chain[1::stride]
        self._pairs[community] += len(seconds)
        self._collisions[community] += sum(map(operator.eq, chain[::stride], seconds))
        del chain[: stride * len(seconds)]

    def _forget_ids(self) -> None:
        self._unpaired: list[list[int]] = [[] for _ in self._pairs]

    def _end_round(self) -> None:
        pairs = np.maximum(self._pairs, 1.0)
        self._means = self._collisions / pairs
        radii = np.sqrt(1.5 * math.log(self.rounds + 1) / pairs)
        self._bounds = np.maximum(self._means - radii, 0)


class EmpiricalMean(CLCB):
    """CLCB without its radius. Under within-round feedback it can starve a community for good.

    Args:
        problem: `env.unwrapped.problem` of either community environment.
        seed: Not needed, as the agent draws nothing at random.
    """

    def __init__(self, problem: CommunityProblem, *, seed: int | None = None) -> None:
        super().__init__(problem, seed=seed, radius=False)
