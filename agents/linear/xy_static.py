"""XY-static: Soare, Lazaric and Munos (2014)."""

from __future__ import annotations

import math

from agents.linear.base import StoppingAgent
from agents.linear.gaps import lower_bounds
from agents.linear.regression import Regression
from sfv_gym.core.records import Saved
from sfv_gym.stats import Schedule

GROWTH = 1.82  # of each batch over the one before, as in Fiez et al.'s experiments


class XYStatic(StoppingAgent):
    """Follows one XY design throughout, and stops when one target beats each of the others.

    Args:
        problem: What the agent may know.
        seed: Fixes its random choices.
        sets: `"valid"` recommends the set that is most likely to meet the goal, and `"top_k"` the
            `k` highest scores.

    Raises:
        ValueError: An option is unknown or out of range, or the explorable cards do not span the
            targets.
    """

    saved = Saved(options={"sets": "_sets"}, state={"batch": "batch"})

    def _reset(self) -> None:
        self.batch = 0

    def _plan(self, pooled: Regression) -> None:
        if not self.batch:
            self._schedule = Schedule(self._xy_design(self._targets).weights, self.rng.random())
        self.batch += 1
        self._next_review = self.samples + math.ceil(GROWTH**self.batch)

    def _step(self, pooled: Regression) -> None:
        log_term = math.log(2 * self.batch**2 * len(self._targets) ** 2 / self._delta)
        lower = lower_bounds(pooled.fit, self._targets, pooled.noise * math.sqrt(2 * log_term))
        self._judge(self._targets @ pooled.fit.theta, lower, pooled)
        if self._answer is None:
            self._plan(pooled)
