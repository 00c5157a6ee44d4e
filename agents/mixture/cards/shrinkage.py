"""Priors that are learned from the data, for feature coefficients and for cards' own effects.

An item (a feature or a card) has one effect for everybody, and one for each entry of the user's
vector. The entries come in *blocks*, and the effects of a block share a normal prior whose variance
is estimated. That can be turned into a mixture of normals of many widths, so that sparse
preferences and a few outstanding cards are not shrunk away. The mixture is approximated by
expectation propagation (Minka, 2001).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from sfv_gym.stats.arrays import Floats, Ints

# The blocks. `KERNEL` is the first of three bands of a kernel's features, the smoothest first.
SHARED, SEGMENTS, LINEAR, KERNEL, ADDITIVE, N_BLOCKS = 0, 1, 2, 3, 6, 7

# Changes of a log variance that one update weighs, and the width that each stands for.
_STEPS = np.array([-3, -2, -1.3, -0.8, -0.45, -0.2, 0, 0.2, 0.45, 0.8, 1.3, 2, 3])
_LOG_WIDTHS = np.log(np.gradient(_STEPS))
_DAMPING = 0.7
_EM_STEPS = 40
_LATER_TASTES = 0.25  # more would let one very long view decide a user's best card
_UNSEEN = 1e4  # an effect whose data are this much vaguer than the first guess says nothing
# A mixture's variances as multiples of the normal prior's. One more, a multiple of the guess, is
# for an effect that stands out however alike the others are.
_WIDTHS, _OUTSTANDING = 5.0 ** np.arange(-4, 3), 6.0
# The counts that a mixture's weights start from. With a count of 0 a width stays out.
SPARSE = np.array([0.3, 0.3, 0.3, 1.0, 6.0, 0.4, 0.05, 0.03])
ROBUST = np.array([0, 0, 0, 0, 8.0, 0, 0, 0.03])


@dataclass(frozen=True, eq=False)
class Prior:
    """Independent normal effects. `means` and `variances` have shape (items, 1 + entries).

    `blocks` holds each entry's block. For each block, `scales` has the variance of an effect about
    which nothing is known, and `guesses` the one that was expected before any data.
    """

    guesses: Floats
    scales: Floats
    blocks: Ints
    means: Floats
    variances: Floats

    @classmethod
    def normal(cls, guesses: Floats, scales: Floats, n_items: int, blocks: Ints) -> Prior:
        row = scales[np.r_[SHARED, blocks]]
        row[1] *= np.sum(blocks == SEGMENTS) > 1  # one segment has nothing of its own
        variances = np.tile(row, (n_items, 1))
        return cls(guesses, scales, blocks, np.zeros(variances.shape), variances)

    def resized(self, n_items: int, blocks: Ints) -> Prior:
        """A normal prior with these scales. A first division starts from the shared scale."""
        scales = self.scales.copy()
        if np.sum(self.blocks == SEGMENTS) == 1 < np.sum(blocks == SEGMENTS):
            scales[[SHARED, SEGMENTS]] = 0.6 * scales[SHARED]
        return Prior.normal(self.guesses, scales, n_items, blocks)

    def keeping(self, old: Prior) -> Prior:
        """With the long tails that `old` has learned for the same segments."""
        n = 1 + np.sum(self.blocks == SEGMENTS)
        means = np.c_[old.means[:, :n], self.means[:, n:]]
        return replace(
            self, means=means, variances=np.c_[old.variances[:, :n], self.variances[:, n:]]
        )

    def following(self, first: Prior) -> Prior:
        """For a noisier part of the predictor than `first`, with at most a share of its tastes."""
        tastes, most = np.arange(N_BLOCKS) >= LINEAR, _LATER_TASTES * first.scales
        scales = np.where(tastes, np.minimum(most, self.scales), self.scales)
        return replace(self, guesses=np.where(tastes, most, self.guesses), scales=scales)

    def moments(self) -> tuple[Floats, Floats]:
        """Each item's mean (items, entries) and covariance (items, entries, entries)."""
        n, axis = np.sum(self.blocks == SEGMENTS), np.arange(len(self.blocks))
        means, covariance = self.means[:, 1:].copy(), np.zeros((len(self.means), *axis.shape * 2))
        means[:, :n] += self.means[:, :1]
        covariance[:, axis, axis] = self.variances[:, 1:]
        covariance[:, :n, :n] += self.variances[:, :1, None]
        return means, covariance

    def updated(self, slope: Floats, curvature: Floats, mixtures: Sequence[Floats] = ()) -> Prior:
        """One step towards the prior that explains the data best.

        `slope` (items, entries) and `curvature` (items, entries, entries) are those of the log
        marginal likelihood in each item's prior means. `mixtures` has the counts for the first
        blocks. The rest stay normal.
        """
        n, blocks = np.sum(self.blocks == SEGMENTS), np.r_[SHARED, self.blocks]
        paces, guess = self._paces(curvature), self.guesses[SHARED]
        slope = np.column_stack([slope[:, :n].sum(axis=1), slope])
        curvature = np.c_[curvature[:, :n, :n].sum(axis=(1, 2)), np.einsum("iss->is", curvature)]
        curvature = np.maximum(curvature, 1e-12 / guess)
        # What the data and the other effects' priors say about each effect.
        centre = self.means + slope / curvature
        spread = np.maximum(1 / curvature - self.variances, 1e-9 * self.variances + 1e-30)
        scales = self.scales.copy()
        parts = {b: np.s_[:, blocks == b] for b in np.unique(blocks) if b != SEGMENTS or n > 1}
        for block, part in parts.items():
            # Curves are expected to matter as much as slopes, and rough ones as smooth ones.
            smoother = LINEAR if block == ADDITIVE else block - 1
            expected = scales[smoother] if block >= KERNEL else self.guesses[block]
            likely = likely_variance(scales[block], expected, centre[part], spread[part])
            scales[block] *= (likely / scales[block]) ** paces[block]
        prior = Prior.normal(self.guesses, scales, len(centre), self.blocks)
        for block, counts in enumerate(mixtures):
            if block not in parts:
                break
            part = parts[block]
            widths = np.r_[scales[block] * _WIDTHS, _OUTSTANDING * guess][counts > 0, None]
            mean, variance = _site(
                widths, counts[counts > 0], centre[part].ravel(), spread[part].ravel()
            )
            old, shape = self.variances[part], centre[part].shape
            precision = _DAMPING / variance.reshape(shape) + (1 - _DAMPING) / old
            shift = _DAMPING * (mean / variance).reshape(shape)
            shift += (1 - _DAMPING) * self.means[part] / old
            prior.means[part], prior.variances[part] = shift / precision, 1 / precision
        return prior

    def _paces(self, curvature: Floats) -> Floats:
        """The share of its step that each block takes.

        Entries that few views cannot tell apart would otherwise each explain the same errors.
        """
        n = np.sum(self.blocks == SEGMENTS)
        blocks, table = self.blocks[n:], curvature[:, n:, n:]
        overlaps = np.einsum("ist,ist->st", table, table) * np.outer(*[self.scales[blocks]] * 2)
        alone = np.bincount(blocks, np.diag(overlaps), N_BLOCKS) + 1e-30
        return np.asarray(alone / (np.bincount(blocks, overlaps.sum(axis=1), N_BLOCKS) + 1e-30))


def likely_variance(variance: float, guess: float, centre: Floats, spread: Floats) -> float:
    """A step from `variance` to the posterior mean of some effects' standard deviation, squared.

    Each effect is measured as `centre`, with the variance `spread`. Every effect counts, even a
    card seen once. Those are the cards that began badly, and without them the others would look
    too alike.
    """
    seen = spread < _UNSEEN * max(guess, variance)
    logs = np.log(variance) + _STEPS
    total = np.exp(logs)[:, None] + spread[seen]
    fits = -0.5 * (centre[seen] ** 2 / total + np.log(total)).sum(axis=1)
    # A broad prior, with a long lower tail for effects that do not exist.
    distance = logs - np.log(guess)
    fits -= np.where(distance > 0, distance**2 / 8, 0.5 * (np.hypot(distance, 1) - 1))
    ratio = softmax(fits + _LOG_WIDTHS) @ np.exp(_STEPS / 2)
    return max(variance * float(ratio) ** (2 * _DAMPING), 1e-10 * guess)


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
