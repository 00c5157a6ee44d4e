"""XY-static: Soare, Lazaric and Munos (2014)."""

from __future__ import annotations

import math

from agents.linear.certifying import CertifyingAgent
from sfv_gym.stats import Schedule
from sfv_gym.stats.gaps import lower_bounds
from sfv_gym.stats.least_squares import least_squares

GROWTH = 1.82  # of each batch over the one before, as in Fiez et al.'s experiments


class XYStatic(CertifyingAgent):
    """Follows one XY design throughout, and stops when one target beats each of the others."""

    def _begin(self) -> None:
        self._schedule = Schedule(self._xy_design(self._targets).weights, self.rng.random())
        self.batch = 0
        self._plan()

    def _step(self) -> None:
        fit = least_squares(self._cards, self._tally)
        log_term = math.log(2 * self.batch**2 * len(self._targets) ** 2 / self.problem.delta)
        lower = lower_bounds(fit, self._targets, self._noise() * math.sqrt(2 * log_term))
        if not self._settles(self._targets @ fit.theta, lower):
            self._plan()

    def _plan(self) -> None:
        self.batch += 1
        self._next_review = self.samples + math.ceil(GROWTH**self.batch)
