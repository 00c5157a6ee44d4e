"""RAGE: Fiez, Jain, Jamieson and Ratliff (2019)."""

from __future__ import annotations

import math

import numpy as np
from scipy.optimize import linprog

from agents.linear.base import StoppingAgent
from agents.linear.gaps import HUGE, lower_bounds
from agents.linear.regression import Regression
from sfv_gym.core.records import Saved
from sfv_gym.stats import Schedule, round_design
from sfv_gym.stats.arrays import Floats, Ints

ROUNDING_SLACK = 0.1  # the paper's ε: rounding a design may raise a variance by this share
MOST_CELLS = 100_000  # of `smallest_support`'s program; a larger one costs more than it saves


class RAGE(StoppingAgent):
    """Randomized adaptive gap elimination, for one kind of user.

    Round t follows the XY design over the surviving targets, with enough fresh samples to resolve
    gaps of 2⁻ᵗ, and then drops every target that a survivor beats.

    Args:
        problem: What the agent may know.
        seed: Fixes its random choices.
        sets: `"valid"` recommends the set that is most likely to meet the goal, and `"top_k"` the
            `k` highest scores.

    Attributes:
        survivors: The indices of the targets that have not been dropped.
        round: The round t that is under way.

    Raises:
        ValueError: An option is unknown or out of range, or the explorable cards do not span the
            targets.
    """

    saved = Saved(options={"sets": "_sets"}, state={"survivors": "survivors", "round": "round"})
    _in_rounds = True

    def _reset(self) -> None:
        self.survivors: Ints = np.arange(len(self._targets))
        self.round = 1

    def _plan(self, pooled: Regression) -> None:
        design = self._xy_design(self._targets[self.survivors])
        weights = smallest_support(self._cards, design.weights)
        size = 2 * int(np.count_nonzero(weights)) / ROUNDING_SLACK
        if pooled.noise == HUGE or (self.problem.relative and not self._log.samples):
            size = max(size, self._log.samples / 2)  # a round that only finds the rewards' scale
        else:
            precision = (2**self.round * pooled.noise / self._first_gap(pooled)) ** 2
            size = max(size, 2 * (1 + ROUNDING_SLACK) * precision * design.value * self._log_term())
        self._schedule = Schedule(round_design(weights, math.ceil(size)), self.rng.random())
        self._start_round(math.ceil(size))

    def _step(self, pooled: Regression) -> None:
        if pooled.noise < HUGE:
            fit = pooled.fit_to(self._fresh.sums(pooled.caps))
            targets, judges = self._targets[self.survivors], np.arange(len(self.survivors))
            lower = lower_bounds(fit, targets, pooled.noise * math.sqrt(2 * self._log_term()))
            scores = targets @ fit.theta
            self.survivors = self._eliminate(self.survivors, scores, lower, judges, pooled)
            self.round += 1
        if self._answer is None:
            self._plan(pooled)

    def _log_term(self) -> float:
        """ln(2|Z|² / δ_t), with δ_t = δ / t²."""
        return math.log(2 * len(self._targets) ** 2 * self.round**2 / self._delta)


def smallest_support(cards: Floats, weights: Floats) -> Floats:
    """Weights on at most d(d + 1) / 2 cards with the same A(λ), or a multiple that is no smaller.

    Such weights exist by Carathéodory's theorem, and a vertex of a linear program finds them. They
    matter where many cards in few features nearly coincide. Large designs are returned unchanged.
    """
    support = np.flatnonzero(weights)
    rows, columns = np.triu_indices(cards.shape[1])
    if len(support) <= len(rows) or len(support) * len(rows) > MOST_CELLS:
        return weights
    moments = (cards[support][:, rows] * cards[support][:, columns]).T
    vertex = linprog(np.ones(len(support)), A_eq=moments, b_eq=moments @ weights[support])
    if not vertex.success:
        return weights
    fewer = np.zeros(len(weights))
    fewer[support] = np.maximum(vertex.x, 0)
    return np.asarray(fewer / fewer.sum())
