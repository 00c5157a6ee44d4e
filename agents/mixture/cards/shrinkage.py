"""Priors that are learned from the data, for feature coefficients and for cards' own effects.

An item (a feature or a card) has one effect that all segments share and one in each segment. Both
kinds start with a normal prior whose variance is estimated. That can be turned into a mixture
of normals of many widths, so that sparse preferences and a few outstanding cards are not shrunk
away. The mixture is approximated by expectation propagation (Minka, 2001).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from sfv_gym.stats.arrays import Floats

# Changes of a log variance that one update weighs, and the width that each stands for.
_STEPS = np.array([-3, -2, -1.3, -0.8, -0.45, -0.2, 0, 0.2, 0.45, 0.8, 1.3, 2, 3])
_LOG_WIDTHS = np.log(np.gradient(_STEPS))
_DAMPING = 0.7
_EM_STEPS = 40
_UNSEEN = 1e4  # an effect whose data are this much vaguer than the first guess says nothing
# A mixture's variances as multiples of the normal prior's. One more, a multiple of `guess`, is for
# an effect that stands out however alike the others are.
_WIDTHS, _OUTSTANDING = 5.0 ** np.arange(-4, 3), 6.0
# The counts that a mixture's weights start from. With a count of 0 a width stays out.
SPARSE = np.array([0.3, 0.3, 0.3, 1.0, 6.0, 0.4, 0.05, 0.03])
ROBUST = np.array([0, 0, 0, 0, 8.0, 0, 0, 0.03])


@dataclass(frozen=True, eq=False)
class Scores:
    """The slope (items, segments) and curvature (items, segments, segments) of the log marginal
    likelihood in each item's prior means.
    """

    slope: Floats
    curvature: Floats

    def by_effect(self) -> tuple[Floats, Floats]:
        """The same for each effect alone, shape (items, 1 + segments), the shared effect first."""
        own = np.einsum("iss->is", self.curvature)
        return (
            np.column_stack([self.slope.sum(axis=1), self.slope]),
            np.column_stack([self.curvature.sum(axis=(1, 2)), own]),
        )


@dataclass(frozen=True, eq=False)
class Prior:
    """Independent normal effects. `means` and `variances` have shape (items, 1 + segments).

    `scales` are the variances of a shared and of an own effect about which nothing is known, and
    `guess` is the variance that is expected before any data.
    """

    guess: float
    scales: Floats
    means: Floats
    variances: Floats

    @classmethod
    def normal(
        cls, guess: float, n_items: int, n_segments: int, scales: Floats | None = None
    ) -> Prior:
        scales = np.full(2, guess) if scales is None else scales
        # One segment has nothing of its own.
        row = np.r_[scales[0], np.full(n_segments, scales[1] * (n_segments > 1))]
        return cls(guess, scales, np.zeros((n_items, len(row))), np.tile(row, (n_items, 1)))

    @property
    def n_segments(self) -> int:
        return len(self.means.T) - 1

    def resized(self, n_items: int, n_segments: int) -> Prior:
        """A normal prior with these scales. A first division starts from the shared scale."""
        first = self.n_segments == 1 < n_segments
        scales = self.scales[[0, 0]] * [0.6, 0.6] if first else self.scales
        return Prior.normal(self.guess, n_items, n_segments, scales)

    def moments(self) -> tuple[Floats, Floats]:
        """Each item's mean (items, segments) and covariance (items, segments, segments)."""
        own = self.variances[:, 1:, None] * np.eye(self.n_segments)
        return self.means[:, :1] + self.means[:, 1:], self.variances[:, :1, None] + own

    def updated(self, scores: Scores, mixtures: Sequence[Floats] = ()) -> Prior:
        """One step towards the prior that explains the data best.

        `mixtures` has the counts for the shared effects, then the own. The rest stay normal.
        """
        slope, curvature = scores.by_effect()
        curvature = np.maximum(curvature, 1e-12 / self.guess)
        # What the data and the other effects' priors say about each effect.
        centre = self.means + slope / curvature
        spread = np.maximum(1 / curvature - self.variances, 1e-9 * self.variances + 1e-30)
        scales, kinds = self.scales.copy(), [np.s_[:, :1], np.s_[:, 1:]][: self.n_segments]
        for kind, part in enumerate(kinds):
            scales[kind] = self._scale(scales[kind], centre[part], spread[part])
        prior = Prior.normal(self.guess, len(centre), self.n_segments, scales)
        for scale, part, counts in zip(scales, kinds, mixtures, strict=False):
            widths = np.r_[scale * _WIDTHS, _OUTSTANDING * self.guess][counts > 0, None]
            mean, variance = _site(
                widths, counts[counts > 0], centre[part].ravel(), spread[part].ravel()
            )
            old, shape = self.variances[part], centre[part].shape
            precision = _DAMPING / variance.reshape(shape) + (1 - _DAMPING) / old
            shift = _DAMPING * (mean / variance).reshape(shape)
            shift += (1 - _DAMPING) * self.means[part] / old
            prior.means[part], prior.variances[part] = shift / precision, 1 / precision
        return prior

    def _scale(self, scale: float, centre: Floats, spread: Floats) -> float:
        """About the posterior mean of the effects' standard deviation, squared.

        Every effect counts, even a card seen once. Those are the cards that began badly, and
        without them the others would look too alike.
        """
        seen = spread < _UNSEEN * self.guess
        logs = np.log(scale) + _STEPS
        total = np.exp(logs)[:, None] + spread[seen]
        fits = -0.5 * (centre[seen] ** 2 / total + np.log(total)).sum(axis=1)
        # A broad prior, with a long lower tail for effects that do not exist.
        distance = logs - np.log(self.guess)
        fits -= np.where(distance > 0, distance**2 / 8, 0.5 * (np.hypot(distance, 1) - 1))
        ratio = softmax(fits + _LOG_WIDTHS) @ np.exp(_STEPS / 2)
        return max(scale * float(ratio) ** (2 * _DAMPING), 1e-10 * self.guess)


def _site(widths: Floats, counts: Floats, centre: Floats, spread: Floats) -> tuple[Floats, Floats]:
    """The normal prior for each effect that gives the same posterior moments as the mixture."""
    total = widths + spread
    fits = softmax(-0.5 * (centre**2 / total + np.log(total)), axis=0) + 1e-300
    weights = counts
    for _ in range(_EM_STEPS):
        weights = weights * (fits @ (1 / (weights @ fits))) + counts
    shares, kept = weights[:, None] * fits / (weights @ fits), widths / total
    mean_kept = (shares * kept).sum(axis=0)
    variance = spread * mean_kept + centre**2 * (shares * (kept - mean_kept) ** 2).sum(axis=0)
    site = 1 / np.maximum(1 / variance - 1 / spread, 1 / widths.max())
    return centre * (mean_kept * (1 + site / spread) - site / spread), site
