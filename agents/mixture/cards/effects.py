"""The posterior of every card's appeal in every segment.

Card c's appeal in segment s is x_c · θ_s + e_sc: what its features predict, and an effect of its
own. The cards' own effects are integrated out one card at a time, which leaves one linear system
of size segments × features. So the cost is linear in the number of cards.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from agents.mixture.cards.shrinkage import ROBUST, SPARSE, Prior, Scores
from sfv_gym.stats.arrays import Floats, Ints, blocks

_INTERCEPT = 25.0  # the prior variance of a segment's intercept


@dataclass(frozen=True, eq=False)
class CardEvidence:
    """What the views say of each card: Σ w p pᵀ, Σ w z p and Σ p, for weights w and shares p."""

    precision: Floats
    shift: Floats
    counts: Floats

    @classmethod
    def none(cls, n_cards: int) -> CardEvidence:
        return cls(np.zeros((n_cards, 1, 1)), np.zeros((n_cards, 1)), np.zeros((n_cards, 1)))

    @classmethod
    def of(
        cls, n_cards: int, shown: Ints, shares: Floats, values: Floats, weights: Floats
    ) -> CardEvidence:
        """`shares` has shape (segments, views)."""
        n, weighted = len(shares), shares * weights
        precision = np.empty((n_cards, n, n))
        for a, b in zip(*np.triu_indices(n), strict=True):
            sums = np.bincount(shown, weighted[a] * shares[b], n_cards)
            precision[:, a, b] = precision[:, b, a] = sums
        shift = [np.bincount(shown, row * values, n_cards) for row in weighted]
        counts = [np.bincount(shown, row * (weights > 0), n_cards) for row in shares]
        return cls(precision, np.column_stack(shift), np.column_stack(counts))


@dataclass(frozen=True, eq=False)
class Priors:
    """Of the features' coefficients, without the intercept, and of the cards' own effects."""

    features: Prior
    cards: Prior

    @classmethod
    def start(cls, features: Floats, spread: float) -> Priors:
        """Features and own effects are each expected to give cards about this `spread`."""
        n_cards, width = features.shape
        size = max(float(np.vdot(features, features)) / n_cards - 1, 1.0)
        return cls(
            Prior.normal(spread**2 / size, width - 1, 1), Prior.normal(spread**2, n_cards, 1)
        )

    def resized(self, n_cards: int, n_segments: int) -> Priors:
        features = self.features.resized(len(self.features.means), n_segments)
        return Priors(features, self.cards.resized(n_cards, n_segments))


@dataclass(frozen=True, eq=False)
class Appeal:
    """A normal distribution of some cards' appeal, with `means` of shape (cards, segments).

    Card c is off by `gain[c]` times the error in what its features predict, plus an independent
    error of covariance `own[c]`. The coefficients' covariance is `root @ root.T`.
    """

    features: Floats
    means: Floats
    gain: Floats
    own: Floats
    root: Floats

    def __getitem__(self, rows: Ints) -> Appeal:
        parts = self.features, self.means, self.gain, self.own
        return Appeal(*(part[rows] for part in parts), self.root)  # type: ignore[call-arg]

    def __add__(self, other: Appeal) -> Appeal:
        """With an independent part added, whose errors are taken to be each card's own."""
        return replace(self, means=self.means + other.means, own=self.own + other.covariance)

    @cached_property
    def coefficient_covariance(self) -> Floats:
        return self.root @ self.root.T

    @cached_property
    def predicted_covariance(self) -> Floats:
        """Of what each card's features predict, shape (cards, segments, segments)."""
        return card_forms(self.features, self.coefficient_covariance)

    @cached_property
    def covariance(self) -> Floats:
        """Of each card's appeal, shape (cards, segments, segments)."""
        return self.gain @ self.predicted_covariance @ self.gain.swapaxes(1, 2) + self.own

    @property
    def variances(self) -> Floats:
        """The diagonals of `covariance`."""
        return np.asarray(np.einsum("css->cs", self.covariance))

    def errors(self, n_draws: int, rng: np.random.Generator) -> Floats:
        """Joint draws of the appeal less its mean, shape (cards, segments, draws)."""
        (n_cards, n), width = self.means.shape, self.features.shape[1]
        thetas = self.root @ rng.standard_normal((len(self.root), n_draws))
        predicted = (self.features @ thetas.reshape(n, width, n_draws)).swapaxes(0, 1)
        jitter = 1e-9 * np.einsum("css->c", self.own)[:, None, None] + 1e-30
        own = np.linalg.cholesky(self.own + jitter * np.eye(n))
        return self.gain @ predicted + own @ rng.standard_normal((n_cards, n, n_draws))

    def leave_one_out(
        self, shown: Ints, shares: Floats, values: Floats, weights: Floats
    ) -> tuple[Floats, Floats]:
        """Each view's card's appeal (segments, views) without that view, and its leverage."""
        means, table = self.means.T.take(shown, axis=1), self.covariance.transpose(1, 2, 0).copy()
        pulls = np.array([np.einsum("sv,sv->v", row.take(shown, axis=1), shares) for row in table])
        leverage = (weights * np.einsum("sv,sv->v", pulls, shares)).clip(0, 0.999)
        errors = (values - np.einsum("sv,sv->v", means, shares)) / (1 - leverage)
        return means - pulls * (weights * errors), leverage


class Posterior:
    """`features` has a row for each card, and ones in its first column."""

    def __init__(self, features: Floats, evidence: CardEvidence, priors: Priors) -> None:
        self.evidence, self.priors = evidence, priors
        n, width = evidence.shift.shape[1], features.shape[1]
        centre, spread = priors.cards.moments()
        gain = np.linalg.inv(np.eye(n) + spread @ evidence.precision)
        self._precision = evidence.precision @ gain
        shift = _times(gain.swapaxes(1, 2), evidence.shift - _times(evidence.precision, centre))

        theta_centre, theta_spread = priors.features.moments()
        self._theta_centre = np.vstack([np.zeros(n), theta_centre])
        self._theta_prior = np.linalg.inv(np.r_[_INTERCEPT * np.eye(n)[None], theta_spread])
        seen = np.flatnonzero(evidence.precision.any(axis=(1, 2)))
        system, axis = feature_sums(features[seen], self._precision[seen]), np.arange(width)
        system.reshape(n, width, n, width)[:, axis, :, axis] += self._theta_prior
        root = _inverse_root(system)
        moment = features.T @ shift + _times(self._theta_prior, self._theta_centre)
        self.thetas: Floats = (root @ (moment.T.ravel() @ root)).reshape(n, width)

        predicted = features @ self.thetas.T
        self._slope = shift - _times(self._precision, predicted)
        means = predicted + centre + _times(spread, self._slope)
        self.appeal = Appeal(features, means, gain, gain @ spread, root)

    def of_cards(self, rows: Ints, features: Floats) -> Appeal:
        """For cards at `rows`. A row of −1 is a new card, and has the next of `features`."""
        appeal, new = self.appeal[rows], rows < 0
        if new.any():
            n = len(self.thetas)
            appeal.features[new], appeal.means[new] = features, features @ self.thetas.T
            appeal.gain[new] = np.eye(n)
            appeal.own[new] = self.priors.cards.resized(1, n).moments()[1]
        return appeal

    def better_priors(self, tails: bool = False) -> Priors:
        """The priors after one step of learning, which are normal unless they get long `tails`."""
        appeal, (n, width) = self.appeal, self.thetas.shape
        explained = self._precision @ appeal.predicted_covariance @ self._precision
        of_cards = Scores(self._slope, self._precision - explained)
        prior, table = self._theta_prior, appeal.coefficient_covariance.reshape(n, width, n, width)
        slope = _times(prior, self.thetas.T - self._theta_centre)
        curvature = prior - prior @ np.einsum("sjtj->jst", table) @ prior
        return Priors(
            self.priors.features.updated(Scores(slope[1:], curvature[1:]), [SPARSE] * 2 * tails),
            self.priors.cards.updated(of_cards, [ROBUST] * tails),
        )


def feature_sums(features: Floats, weights: Floats) -> Floats:
    """Σ_c weights[c] ⊗ x_c x_cᵀ, for symmetric `weights` of shape (cards, segments, segments)."""
    n, width = weights.shape[1], features.shape[1]
    total = np.zeros((n, width, n, width))
    for block in blocks(len(features), width):
        rows = features[block]
        for a, b in zip(*np.triu_indices(n), strict=True):
            total[a, :, b] += rows.T @ (rows * weights[block, a, b, None])
            total[b, :, a] = total[a, :, b]
    return total.reshape(n * width, -1)


def card_forms(features: Floats, matrix: Floats) -> Floats:
    """x_cᵀ M_st x_c for each card and each block of a symmetric M: (cards, segments, segments)."""
    width = features.shape[1]
    n = len(matrix) // width
    forms, table = np.empty((len(features), n, n)), matrix.reshape(n, width, n, width)
    for block in blocks(len(features), width):
        rows = features[block]
        for a, b in zip(*np.triu_indices(n), strict=True):
            forms[block, a, b] = np.einsum("cj,cj->c", rows @ table[a, :, b], rows)
            forms[block, b, a] = forms[block, a, b]
    return forms


def mix_forms(matrices: Floats, mixes: Floats) -> Floats:
    """mixᵀ M_c mix, of shape (mixes, cards)."""
    pairs = (mixes[:, :, None] * mixes[:, None]).reshape(len(mixes), -1)
    return np.asarray(pairs @ matrices.reshape(len(matrices), -1).T)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.einsum("cst,ct->cs", matrices, vectors))


def _inverse_root(precision: Floats) -> Floats:
    """R with R Rᵀ = precision⁻¹."""
    precision[np.diag_indices_from(precision)] *= 1 + 1e-10
    factor, _ = lapack.dpotrf(precision.T, overwrite_a=True)
    return np.asarray(lapack.dtrtri(factor, overwrite_c=True)[0])
