"""What one least-squares fit says about the gaps between cards."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sfv_gym.stats.arrays import Floats, Ints, squared_distances, squared_norms
from sfv_gym.stats.least_squares import TINY_RIDGE, Fit

# From some rows of a table of cards to lower bounds on reward[row] − reward[card], for every card.
LowerBounds = Callable[[Ints], Floats]

LARGEST_RADIUS = 1e100  # stands for an infinite one, so that no product is 0 · ∞
_UNSEEN = 1e-10  # the squared length, in whitened units, that may lie outside the samples' span


def gap_variances(fit: Fit, left: Floats, right: Floats) -> Floats:
    """‖l − r‖² in V⁻¹, of shape (left, right); infinite where the samples do not span l − r."""
    left, right = left - left[0], right - left[0]
    variances = squared_distances(left @ fit.root, right @ fit.root)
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
    """The estimated gap y less `radius` · ‖y‖ in V⁻¹. The radius may be zero or infinite."""
    scores = cards @ fit.theta
    radius = min(radius, LARGEST_RADIUS)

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
