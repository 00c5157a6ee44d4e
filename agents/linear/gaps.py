"""Bounds on the gaps between cards, and which gaps a goal depends on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sfv_gym.stats.arrays import Floats, Ints, blocks, squared_distances, squared_norms
from sfv_gym.stats.goal import TIE, Goal
from sfv_gym.stats.least_squares import TINY_RIDGE, Fit

# From some rows of a table of cards to lower bounds on reward[row] − reward[card], for every card.
LowerBounds = Callable[[Ints], Floats]

HUGE = 1e100  # stands for an unknown noise, so that no product is 0 · ∞
_UNSEEN = 1e-10  # the squared length, in whitened units, that may lie outside the samples' span


def gap_variances(fit: Fit, left: Floats, right: Floats) -> Floats:
    """‖l − r‖² in V⁻¹, of shape (left, right); infinite where the samples do not span l − r."""
    left, right = left - left[0], right - left[0]
    variances = squared_distances(fit.whitened(left), fit.whitened(right))
    if (blind := _blind(fit)) is not None:
        variances[squared_distances(left @ blind, right @ blind) > _UNSEEN] = np.inf
    return variances


def direction_variances(fit: Fit, directions: Floats) -> Floats:
    """‖y‖² in V⁻¹ for each row y; infinite where the samples do not span y."""
    variances = fit.variances(directions)
    if (blind := _blind(fit)) is not None:
        variances[squared_norms(directions @ blind) > _UNSEEN] = np.inf
    return variances


def lower_bounds(fit: Fit, cards: Floats, radius: float) -> LowerBounds:
    """The estimated gap y less `radius` · ‖y‖ in V⁻¹."""
    scores = cards @ fit.theta

    def lower(rows: Ints) -> Floats:
        widths = np.sqrt(gap_variances(fit, cards[rows], cards))
        widths[np.isfinite(widths)] *= radius
        return np.asarray(scores[rows, None] - scores - widths)

    return lower


def _blind(fit: Fit) -> Floats | None:
    """The projection on the directions that only the ridge holds up, if there are any."""
    if TINY_RIDGE * np.vdot(fit.root, fit.root) < 1e-4:
        return None
    return TINY_RIDGE * fit.root @ fit.root.T


def undefeated(goal: Goal, lower: LowerBounds, judges: Ints, n: int, unit: float) -> Ints:
    """Those of `n` cards that the bounds from the cards `judges` do not show to be unwanted.

    For the best card, one judge that beats a card is enough. For a set it must win by `eps_low`
    times `unit`, and for the top m it takes m judges.
    """
    margin, defeats = 0.0 if goal.among_top else goal.eps_low * unit, np.zeros(n, int)
    for block in blocks(len(judges), n, 1 << 21):
        defeats += (lower(judges[block]) > margin).sum(axis=0)
    return np.flatnonzero(defeats < (goal.among_top or 1))


def unit_direction(targets: Floats, scores: Floats) -> Floats:
    """The direction whose estimate is the unit of a relative goal."""
    return np.asarray(targets[scores.argmax()] - (scores.max() < 0) * targets[scores.argmin()])


@dataclass(frozen=True, eq=False)
class Proposal:
    """The answer that the estimates suggest, and the comparisons that would establish it.

    `answer` is valid if none of its cards trails one of `rivals` by more than `tolerance`, and none
    of `unwanted` is within `eps_low` of the best. Each list runs from high scores to low.
    """

    answer: Ints
    rivals: Ints
    tolerance: float
    unwanted: Ints

    @classmethod
    def of(cls, goal: Goal, scores: Floats) -> Proposal:
        """Of the answers that would be valid if `scores` were true, the one with most to spare."""
        order = np.argsort(-scores, kind="stable")
        head, nobody = order[: goal.k], order[:0]
        if goal.among_top is not None:
            return cls(head, order[goal.among_top :], 0.0, nobody)
        gaps, unit = scores[order[0]] - scores[order] - TIE * np.ptp(scores), goal.unit(scores)
        # Any k of the near-best cards will do, which spares ruling out the next one.
        crowded = goal.k < len(gaps) and gaps[goal.k - 1 : goal.k + 1].mean() <= goal.eps_low * unit
        if crowded or goal.k == 1:
            return cls(head, order, goal.eps_low, nobody)
        size = int((gaps[: goal.k] <= (goal.eps_high + goal.eps_low) / 2 * unit).sum())
        return cls(order[:size], order, goal.eps_high, order[size:])
