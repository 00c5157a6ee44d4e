"""Claims about gaps, and the evidence for them that batches of samples add up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sfv_gym.stats.arrays import Bools, Floats, squared_distances, squared_norms
from sfv_gym.stats.gaps import direction_variances, gap_variances
from sfv_gym.stats.least_squares import Fit
from sfv_gym.stats.sequential import boundary

# Standard errors added to an estimated gap when planning, so that a gap that merely looks tiny
# does not take the whole batch. It steers the samples and plays no part in the proof.
OPTIMISM = 1.0


@dataclass(frozen=True, eq=False)
class Claims:
    """Claim i is that `directions[i]` · θ exceeds `levels[i]`. Directions have length 1, or 0.

    A batch estimates the excess without bias, with a variance σ²v that is known beforehand.
    `totals` sums estimate / v over the batches, and `precisions` sums 1 / v. While a claim is
    false, its total is at most a martingale with variance σ² · precision.
    """

    directions: Floats
    levels: Floats
    totals: Floats
    precisions: Floats

    @classmethod
    def about(cls, gaps: Floats, level: float, totals: Floats, precisions: Floats) -> Claims:
        """That each row of `gaps`, a difference of two cards, is worth more than `level`."""
        scales = _reciprocal(np.sqrt(squared_norms(gaps)))
        return cls(gaps * scales[:, None], level * scales, totals, precisions)

    def after(self, batch: Fit) -> Claims:
        """With the evidence of one more batch. A batch that does not span a claim adds nothing."""
        weights = _reciprocal(direction_variances(batch, self.directions))
        totals = self.totals + weights * (self.directions @ batch.theta - self.levels)
        return Claims(self.directions, self.levels, totals, self.precisions + weights)


@dataclass(frozen=True)
class Standard:
    """A standard of proof, which a false claim ever meets with probability at most `alpha`.

    The threshold is tight for precisions of `unit` and more.
    """

    alpha: float
    unit: float

    def met(self, totals: Floats, precisions: Floats, noise: float) -> Bools:
        return totals > self._threshold(precisions, noise)

    def aims(self, claims: Claims, guide: Fit, noise: float) -> Floats:
        """Each direction times the root of the precision that it still needs, as `guide` expects.

        The minimax design for these rows proves all the claims soonest, and its value is the
        number of samples that this takes.
        """
        excess = np.maximum(claims.directions @ guide.theta - claims.levels, 0)
        excess += OPTIMISM * noise * np.sqrt(guide.variances(claims.directions))
        # Solve total + excess · more = threshold(precision + more), from three standard errors.
        more = (3 * noise / excess) ** 2
        for _ in range(4):
            missing = self._threshold(claims.precisions + more, noise) - claims.totals
            more = np.maximum(missing / excess, more / 1_000)
        return np.asarray(claims.directions * np.sqrt(more)[:, None])

    def _threshold(self, precisions: Floats, noise: float) -> Floats:
        return np.asarray(noise * self.unit**0.5 * boundary(precisions / self.unit, self.alpha))


def pair_evidence(
    batches: Sequence[Fit], left: Floats, right: Floats, level: float
) -> tuple[Floats, Floats]:
    """The totals and precisions, of shape (left, right), of the claims l − r > `level`.

    They equal those that `Claims.after` would add up, but the differences are never built.
    """
    totals, precisions = np.zeros((2, len(left), len(right)))
    for batch in batches:
        weights = _reciprocal(gap_variances(batch, left, right))
        totals += weights * ((left @ batch.theta - level)[:, None] - right @ batch.theta)
        precisions += weights
    squares = squared_distances(left - left[0], right - left[0])
    return totals * np.sqrt(squares), precisions * squares


def _reciprocal(values: Floats) -> Floats:
    """1 / value, and 0 for the zeros that a card gives when compared with itself."""
    return np.asarray(1 / np.where(values > 0, values, np.inf))
