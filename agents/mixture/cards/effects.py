"""The posterior of every card's appeal to every user.

Card c's appeal to a user with the vector φ is φ · (B x_c + e_c): what its features predict, and
effects of its own. Those are integrated out one card at a time, which leaves one linear system for
B. So the cost is linear in the number of cards. B has rows only for the leading entries of φ.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from agents.mixture.cards.shrinkage import LINEAR, N_BLOCKS, ROBUST, SEGMENTS, SPARSE, Prior
from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.stats.forms import add_kronecker_sum, block_forms
from sfv_gym.stats.least_squares import inverse_root

_INTERCEPT = 25.0  # the prior variance of a segment's intercept
_ROUNDING = 1e-10  # added to a unit diagonal, which keeps the system positive definite
# Tastes get rows of B until it has an entry for so many cards, within this range. The more cards
# there are, the less their own effects can stand in for what their features predict.
_CARDS_AN_ENTRY, _COEFFICIENTS = 3, (500, 1_000)


@dataclass(frozen=True, eq=False)
class Priors:
    """Of B's first column, which is the user's level; of its others; and of cards' own effects."""

    levels: Prior
    features: Prior
    cards: Prior

    @classmethod
    def start(cls, features: Floats, spread: float, entries: Ints, tastes: float = 1) -> Priors:
        """Features and own effects are each expected to give cards about this `spread`.

        Each block of personal tastes is expected to have `tastes` times their variance.
        """
        size = max(float(np.vdot(features, features)) / len(features) - 1, 1.0)
        by_block = spread**2 * np.where(np.arange(N_BLOCKS) < LINEAR, 1.0, tastes)
        guesses = np.full(N_BLOCKS, spread**2 / 3), by_block / size, by_block
        priors = (Prior.normal(x, x, 0, entries) for x in guesses)
        return cls(*priors).resized(features, entries)

    def resized(self, features: Floats, entries: Ints) -> Priors:
        """Normal priors with the same scales, where `entries` are the blocks of φ."""
        n_cards, width = features.shape
        rows = np.clip(n_cards // _CARDS_AN_ENTRY, *_COEFFICIENTS) // width
        leading = entries[: max(np.sum(entries == SEGMENTS), rows)]
        return Priors(
            self.levels.resized(1, leading),
            self.features.resized(width - 1, leading),
            self.cards.resized(n_cards, entries),
        )

    def following(self, first: Priors) -> Priors:
        features, cards = self.features.following(first.features), self.cards.following(first.cards)
        return Priors(self.levels, features, cards)

    def with_tastes(self, features: Floats, entries: Ints) -> Priors:
        """For the same segments, and other tastes."""
        new = self.resized(features, entries)
        return Priors(
            new.levels, new.features.keeping(self.features), new.cards.keeping(self.cards)
        )


@dataclass(frozen=True, eq=False)
class Appeal:
    """A normal distribution of some cards' B x + e, with `means` of shape (cards, entries).

    Card c is off by `gain[c]` times the error in what its features predict, plus an independent
    error of covariance `own[c]`. The covariance of B is `root @ root.T`.
    """

    features: Floats
    means: Floats
    gain: Floats
    own: Floats
    root: Floats

    def __getitem__(self, rows: Ints) -> Appeal:
        if np.array_equal(rows, np.arange(len(self.means))):  # which keeps what is cached
            return self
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
        """Of what each card's features predict, shape (cards, rows of B, rows of B)."""
        return block_forms(self.features, self.coefficient_covariance)

    @cached_property
    def covariance(self) -> Floats:
        """Of each card's appeal, shape (cards, entries, entries)."""
        return self.gain @ self.predicted_covariance @ self.gain.swapaxes(1, 2) + self.own

    def errors(self, n_draws: int, rng: np.random.Generator) -> Floats:
        """Joint draws of the appeal less its mean, shape (cards, entries, draws)."""
        (n_cards, n), width = self.means.shape, self.features.shape[1]
        thetas = self.root @ rng.standard_normal((len(self.root), n_draws))
        predicted = (self.features @ thetas.reshape(-1, width, n_draws)).swapaxes(0, 1)
        jitter = 1e-7 * np.einsum("css->c", self.own)[:, None, None] + 1e-30
        own = np.linalg.cholesky(self.own + jitter * np.eye(n))
        return self.gain @ predicted + own @ rng.standard_normal((n_cards, n, n_draws))


class Posterior:
    """What follows from the views' Σ w φ φᵀ for each card, `grams`, whatever their rewards.

    `features` has a row for each card, and ones in its first column. Rewards enter as `sums`, which
    are Σ w z φ for each card.
    """

    def __init__(self, features: Floats, grams: Floats, priors: Priors) -> None:
        self.features, self.grams, self.priors = features, grams, priors
        n, width = len(priors.features.blocks), features.shape[1]
        self._centre, self._spread = priors.cards.moments()
        self._gain = _inverse(np.eye(grams.shape[1]) + self._spread @ grams)
        self._precision = grams @ self._gain

        of_levels = np.where(
            priors.levels.blocks == SEGMENTS, _INTERCEPT, priors.levels.variances[0, 1:]
        )
        centre, spread = priors.features.moments()
        self._theta_centre = np.vstack([np.zeros(n), centre])
        self._theta_prior = _inverse(np.r_[np.diag(of_levels)[None], spread])
        seen = np.flatnonzero(np.einsum("css->c", grams))
        system, axis = np.zeros((n * width, n * width)), np.arange(width)
        add_kronecker_sum(system, self._precision[seen, :n, :n], features[seen])
        system.reshape(n, width, n, width)[:, axis, :, axis] += self._theta_prior
        scale = system.diagonal() ** -0.5  # the priors' precisions differ by many orders
        self._root = scale[:, None] * inverse_root(system * scale * scale[:, None], _ROUNDING)

    def means(self, sums: Floats) -> Floats:
        """Each card's mean of B x + e, which is affine in `sums`."""
        return self._solved(sums)[2]

    def appeal(self, sums: Floats) -> Appeal:
        gain = np.ascontiguousarray(self._gain[:, :, : len(self._theta_prior.T)])
        return Appeal(self.features, self.means(sums), gain, self._gain @ self._spread, self._root)

    def of_new(self, sums: Floats, features: Floats) -> Appeal:
        """For cards that have these `features`, and no views."""
        thetas, cards = self._solved(sums)[0], self.priors.cards
        own = cards.resized(len(features), cards.blocks).moments()[1]
        gain = np.tile(np.eye(len(cards.blocks), len(thetas)), (len(features), 1, 1))
        return Appeal(features, _times(gain, features @ thetas.T), gain, own, self._root)

    def better_priors(
        self, sums: Floats, appeal: Appeal, tails: bool = False, slopes: float = 0.0
    ) -> Priors:
        """The priors after one step of learning, which are normal unless they get long `tails`.

        `slopes` is the prior variance of those of the users' levels, which were fitted apart.
        """
        thetas, of_cards, _ = self._solved(sums)
        (n, width), prior = thetas.shape, self._theta_prior
        explained = self._precision[:, :, :n] @ appeal.predicted_covariance @ self._precision[:, :n]
        table = appeal.coefficient_covariance.reshape(n, width, n, width)
        slope = _times(prior, thetas.T - self._theta_centre)
        curvature = prior - prior @ np.einsum("sjtj->jst", table) @ prior
        # Those slopes take up the tastes for a card that has most views.
        own, blocks = self._precision - explained, self.priors.cards.blocks
        seen, linear = self.grams[:, blocks == SEGMENTS, 0].sum(axis=1), blocks == LINEAR
        own[:, linear, linear] *= 1 - (slopes * seen[:, None] / (1 + slopes * seen.sum())) ** 2
        return Priors(
            self.priors.levels.updated(slope[:1], curvature[:1]),
            self.priors.features.updated(slope[1:], curvature[1:], [SPARSE] * 2 * tails),
            self.priors.cards.updated(of_cards, own, [ROBUST] * 2 * tails),
        )

    def _solved(self, sums: Floats) -> tuple[Floats, Floats, Floats]:
        """B, the slope of the log marginal likelihood in each card's prior mean, and `means`."""
        n = len(self._theta_prior.T)
        shift = _times(self._gain.swapaxes(1, 2), sums - _times(self.grams, self._centre))
        moment = self.features.T @ shift[:, :n] + _times(self._theta_prior, self._theta_centre)
        thetas = (self._root @ (moment.T.ravel() @ self._root)).reshape(n, -1)
        predicted = self.features @ thetas.T
        slope = shift - _times(self._precision[:, :, :n], predicted)
        means = self._centre + _times(self._spread, slope)
        means[:, :n] += predicted
        return thetas, slope, means


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.einsum("cst,ct->cs", matrices, vectors))


def _inverse(matrices: Floats) -> Floats:
    return 1 / matrices if matrices.shape[1] == 1 else np.linalg.inv(matrices)
