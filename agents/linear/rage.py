"""RAGE: Fiez, Jain, Jamieson and Ratliff (2019)."""

from __future__ import annotations

import math

import numpy as np

from agents.linear.elimination import EliminationAgent
from sfv_gym.stats import Schedule, round_design
from sfv_gym.stats.gaps import lower_bounds
from sfv_gym.stats.least_squares import least_squares
from sfv_gym.stats.support import smallest_support

ROUNDING_SLACK = 0.1  # the paper's ε: rounding a design may raise a variance by this share


class RAGE(EliminationAgent):
    """Randomized adaptive gap elimination, for one kind of user.

    Round t follows the XY design over the surviving targets, with enough fresh samples to resolve
    gaps of 2⁻ᵗ, and then drops every target that a survivor beats.
    """

    def _begin(self) -> None:
        super()._begin()
        self.round = 0
        self._plan()

    def _step(self) -> None:
        fit = least_squares(self._cards, self._fresh)
        targets = self._targets[self.survivors]
        lower = lower_bounds(fit, targets, self._noise() * math.sqrt(2 * self._log_term()))
        if not self._eliminate(targets @ fit.theta, lower, judges=np.arange(len(targets))):
            self._plan()

    def _plan(self) -> None:
        self.round += 1
        design = self._xy_design(self._targets[self.survivors])
        weights = smallest_support(self._cards, design.weights)
        # Gaps are halved from 1, or from the noise where that is larger, so that rewards in large
        # units do not inflate the first round. Unknown noise is measured by the smallest round.
        noise = self._noise()
        variance = min(noise, 1.0) ** 2 if noise < math.inf else 0.0
        resolving = 2 * (1 + ROUNDING_SLACK) * 4**self.round * design.value * self._log_term()
        rounding = 2 * np.count_nonzero(weights) / ROUNDING_SLACK
        size = math.ceil(max(variance * resolving, rounding))
        self._schedule = Schedule(round_design(weights, size), self.rng.random())
        self._start_round(size)

    def _log_term(self) -> float:
        """ln(2|Z|² / δ_t), with δ_t = δ / t²."""
        return math.log(2 * len(self._targets) ** 2 * self.round**2 / self.problem.delta)
