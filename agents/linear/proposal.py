"""The answer that the estimates suggest, and the comparisons that would establish it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.stats.goal import TIE, Goal


@dataclass(frozen=True, eq=False)
class Proposal:
    """`answer` is valid if none of its cards trails one of `rivals` by more than `allowance`, and
    none of `unwanted` is within eps_low of the best. Each list runs from high scores to low."""

    answer: Ints
    rivals: Ints
    allowance: float
    unwanted: Ints

    @classmethod
    def of(cls, goal: Goal, scores: Floats) -> Proposal:
        """Of the answers that would be valid if `scores` were true, the one with most to spare."""
        order = np.argsort(-scores, kind="stable")
        head, nobody = order[: goal.k], order[:0]
        if goal.among_top is not None:
            return cls(head, order[goal.among_top :], 0.0, nobody)
        gaps = scores[order[0]] - TIE * abs(scores[order[0]]) - scores[order]
        # Any k of the near-best cards will do, which spares ruling out the next one.
        crowded = goal.k < len(gaps) and gaps[goal.k - 1 : goal.k + 1].mean() <= goal.eps_low
        if crowded or goal.k == 1:
            return cls(head, order, goal.eps_low, nobody)
        size = int((gaps[: goal.k] <= (goal.eps_high + goal.eps_low) / 2).sum())
        return cls(order[:size], order, goal.eps_high, order[size:])
