"""Linear Thompson sampling (Agrawal and Goyal 2013) on user × card features and card ids."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import blas, cho_solve, cholesky
from scipy.special import chdtrc

from agents.base import CardAgent
from agents.baselines.card_means import CardLookup
from agents.baselines.ridges import (
    MAX_SHARED,
    CardSums,
    standardiser,
)
from agents.baselines.wide_posterior import WidePosterior
from agents.basis import Basis
from sfv_gym import Problem, Recommendation
from sfv_gym.core.records import Record, Saved, private
from sfv_gym.core.validation import real_number
from sfv_gym.stats.arrays import Bools, Floats, Ints, blocks
from sfv_gym.stats.forms import add_kronecker_sum, quadratic_forms
from sfv_gym.stats.samples import HeldExtremes, Samples
from sfv_gym.stats.threads import one_thread

_MAX_OWN_CELLS = 1 << 22  # past this many cards × terms², a card has only a level of its own
# Past both, of card features and of entries of Θ, one draw for all cards is several times slower.
_WIDE_FEATURES, _WIDE_ENTRIES = 256, 1_500
_GROWTH = 1.1  # the posterior is renewed when the data has grown this much
_PARAMETERS_PER_SAMPLE = 16  # and not sooner than would let a renewal outweigh the steps between
_BLOCK_CELLS = 1 << 20
_JITTER = 10  # times the rounding error, which could otherwise make the precision indefinite
_LEAST_NOISE = 1e-6  # of the rewards' variance; keeps the posterior proper when there is no noise
_OFFSET_BELOW = 0.001  # the p-value at which the rewards show an offset
_USUAL_RATIO = 0.25  # of own weights' variance to the noise's; this guess counts as one weight
_MOST_RATIO = 1e6  # without noise it would grow until rounding broke the Cholesky factor

Solve = Callable[[Floats], Floats]  # Θ's unit-noise covariance times a vector, or times each column


@dataclass
class OwnWeights:
    """The posterior of each card's own weights, for unit noise and given Θ at its mean.

    The shapes are (cards, own), (cards, own, own) and (cards, own, terms). A change in a card's
    share of Θ takes `pulls` times that change from its own weights. `ratios` are the variances of
    the cards' own levels and own slopes, over the noise's, as this posterior estimates them.
    """

    means: Floats
    covariances: Floats
    pulls: Floats
    ratios: Floats


class LinTS(CardAgent):
    """The regret-minimising reference: it shows the best card under a draw from its posterior.

    Card x's mean reward for user u is modelled as (1, u)ᵀ (Θ x + w), where the weights w are the
    card's own, and each user gets a draw of their own. The Gaussian priors take their centre and
    scale from the data, so neither units nor an offset matter, and w fades where Θ explains the
    rewards. The published regret bound is for a fixed prior and a wider posterior than this, and is
    not claimed. With hundreds of card features, each card is drawn apart, with about its posterior
    variance. A few wild rewards are capped. It never stops by itself.

    Args:
        problem: The cards and the goal. Cards may have ids alone.
        seed: Fixes its draws.
        exploration: Scales the posterior's spread: 1 is the posterior itself and 0 is greedy.

    Raises:
        ValueError: Θ would have more than 4,096 entries, with an id counting as a feature where
            cards have no other, or `exploration` is negative.

    Examples:
        >>> import numpy as np
        >>> from agents import LinTS
        >>> from sfv_gym import Problem
        >>> agent, users = LinTS(Problem(np.eye(3), np.eye(3), 1), seed=0), np.zeros((60, 1))
        >>> shown = agent.act(users)
        >>> agent.observe(users, shown, rewards=(shown == 2) * 1.0)
        >>> agent.recommend(users[:1]).cards_for(0)
        [2]
    """

    saved = Saved(
        version=5,
        options={"exploration": "exploration"},
        state=private("origin user_gram gram moment reward_sum reward_squares extremes")
        | private("mean factor spread noise_variance sums own ratios"),
        parts={"extremes": HeldExtremes, "sums": CardSums, "own": OwnWeights},
        rebuilt=("_basis", "_features", "_shape", "_least_batch", "_estimate", "_lookup"),
    )

    def __init__(
        self, problem: Problem, *, seed: int | None = None, exploration: float = 1.0
    ) -> None:
        self.needs_span = not getattr(problem, "ids_only", False)
        super().__init__(problem, seed=seed)
        self.exploration = real_number("exploration", exploration)
        self._lookup, cards = CardLookup(problem), self._whitened(self._cards)
        self._whitened(self._targets)  # refuses targets that no exploring could rank
        terms, (n, rank) = problem.n_user_features + 1, cards.shape
        own = terms if n * terms**2 <= _MAX_OWN_CELLS else 1
        width = n if problem.ids_only else rank
        if terms * width > MAX_SHARED:
            raise ValueError(
                f"LinTS would need {terms} × {width} = {terms * width:,} parameters, past its "
                f"limit of {MAX_SHARED:,}. It needs card features or user features to be fewer"
            )
        self._use(Basis.with_constant(cards))
        size = terms * self._shape[1]
        # Sums over samples. Users and rewards are measured from the first, so that offsets cancel.
        self._origin = np.zeros(terms - 1)
        self._user_gram = np.zeros((terms, terms))
        # The cards' own sums give Θ's Gram matrix if they have every term and every view. If not,
        # its lower triangle is kept up here.
        self._gram = None if own == terms else np.zeros((size, size))
        self._moment, self._sums = np.zeros(size), CardSums.empty(n, own, terms)
        self._reward_sum = self._reward_squares = 0.0
        self._extremes = HeldExtremes(Samples.empty(terms - 1))  # outside the sums of rewards
        # The posterior in use: Θ = `_mean` + `_spread` × `_factor`⁻¹ z, for standard normal z.
        # Without a factor, the covariances of `_own` include each card's share of that.
        self._mean = np.zeros(size)
        self._factor: Floats | None = np.eye(size, dtype=np.float32, order="F")
        self._spread = np.eye(terms)[0]  # one for each row of Θ
        self._noise_variance, self._ratios = np.inf, np.full(2, _USUAL_RATIO)
        self._own = OwnWeights(
            np.zeros((n, own)), np.zeros((n, own, own)), np.zeros((n, own, terms)), self._ratios
        )
        self._estimate: tuple[Floats, Floats] | None = None  # Θ and w, given all the samples
        self._next_review = self._least_batch

    def _coordinates(self, cards: Floats) -> Floats:
        """Cards stay as they are, so that they can be told apart where their features cannot."""
        return cards

    def _whitened(self, cards: Floats) -> Floats:
        return super()._coordinates(cards) if self.needs_span else np.ones((len(cards), 1))

    def _use(self, basis: Basis) -> None:
        self._basis, self._features = basis, basis.features(basis.cards)
        self._shape = terms, rank = self.problem.n_user_features + 1, self._features.shape[1]
        self._least_batch = max(2, terms * rank // _PARAMETERS_PER_SAMPLE)

    def _choose(self, users: Floats) -> Ints:
        return self._choose_allowed(users, np.ones(len(self._cards), bool))

    @one_thread()
    def _choose_allowed(self, users: Floats, allowed: Bools) -> Ints:
        if not self._user_gram[0, 0] and self.problem.ids_only:  # nothing tells the cards apart
            anything = self.rng.integers(len(self._cards), size=len(users))
            return self._replace_barred(anything, allowed)
        shown, width = np.empty(len(users), np.intp), len(self._cards) * self._shape[0]
        for block in blocks(len(users), max(len(self._mean), width), _BLOCK_CELLS):
            scores = self._draw(self._terms(users[block]))
            np.copyto(scores, -np.inf, where=~(allowed if allowed.ndim == 1 else allowed[block]))
            shown[block] = scores.argmax(axis=1)
        return shown

    def _draw(self, terms: Floats) -> Floats:
        """Each card's mean reward for each user, under that user's draw: of Θ, and then of w."""
        own, first = self._own, terms[:, : self._own.means.shape[1]]
        scores = terms @ self._mean.reshape(self._shape) @ self._features.T + first @ own.means.T
        if self._factor is not None:
            scores += self._shared_departures(terms, first)
        widths = self._spread[0] * np.sqrt(np.abs(quadratic_forms(first, own.covariances)))
        return np.asarray(scores + widths * self.rng.standard_normal(scores.shape, np.float32))

    def _shared_departures(self, terms: Floats, first: Floats) -> Floats:
        """What each user's draw of Θ adds to each card's score, less what it takes from w."""
        normals = self.rng.standard_normal((len(terms), len(self._mean)), np.float32)
        noise = blas.strsm(1.0, self._factor, normals.T, overwrite_b=True).T
        shifts = noise.reshape(-1, self._shape[1]) @ self._features.T.astype(np.float32)
        pulls = self._own.pulls.transpose(1, 2, 0).astype(np.float32).reshape(first.shape[1], -1)
        shape = len(terms), self._shape[0], len(self._cards)
        reach = (first.astype(np.float32) @ pulls).reshape(shape)
        np.subtract(terms[:, :, None].astype(np.float32), reach, out=reach)
        reach *= shifts.reshape(shape)
        return np.asarray(self._spread.astype(np.float32) @ reach)

    @one_thread()
    def _record(self, users: Floats, shown: Ints, rewards: Floats) -> None:
        if len(users) and not self._user_gram[0, 0]:
            self._origin = users[0].astype(float)
            self._basis = replace(self._basis, level=float(rewards[np.abs(rewards).argmin()]))
        usual = self._extremes.exchange(Samples(users, shown, rewards - self._basis.level))
        for block in blocks(len(users), len(self._mean), _BLOCK_CELLS):
            self._add_to_grams(self._terms(users[block]), shown[block])
            self._estimate = None
        sums = self._sums_with(usual)
        self._moment, self._sums.moments, self._reward_sum, self._reward_squares = sums

    def _sums_with(self, samples: Samples) -> tuple[Floats, Floats, float, float]:
        """Σ r (1, u) ⊗ x, each card's Σ r (1, u), Σ r and Σ r², with `samples` added."""
        rewards, moment, moments = samples.rewards, self._moment.copy(), self._sums.moments.copy()
        for block in blocks(len(samples), len(moment), _BLOCK_CELLS):
            weights = self._terms(samples.users[block]).T * rewards[block]
            moment += (weights @ self._features[samples.shown[block]]).ravel()
            np.add.at(moments, samples.shown[block], weights[: moments.shape[1]].T)
        total, squares = float(rewards.sum()), float(rewards @ rewards)
        return moment, moments, self._reward_sum + total, self._reward_squares + squares

    def _add_to_grams(self, terms: Floats, shown: Ints) -> None:
        """Add the outer products of the terms, and of the features (1, u) ⊗ x."""
        self._user_gram += terms.T @ terms
        self._sums.add(terms, shown, np.zeros(len(shown)))
        if self._gram is not None:
            rows = (terms[:, :, None] * self._features[shown, None]).reshape(len(terms), -1)
            self._gram = blas.dsyrk(1.0, rows.T, 1.0, self._gram.T, overwrite_c=True).T

    def _review(self) -> None:
        self._ratios = self._own.ratios.clip(max=_MOST_RATIO)
        self._mean, self._factor, _, self._noise_variance, self._own = self._posterior()
        varied = standardiser(self._user_gram).diagonal() > 0
        self._spread = self.exploration * np.sqrt(self._noise_variance) * varied
        self._next_review = max(int(_GROWTH * self.samples), self.samples + self._least_batch)
        self._estimate = None

    def _recommend(self, users: Floats, cards: Floats, ids: Sequence[str] | None) -> Recommendation:
        if self._estimate is None:
            self._estimate = self._simplest() if self.samples else (self._mean, self._own.means)
        theta, own = self._estimate[0].reshape(self._shape), self._estimate[1]
        whitened, rows = self._whitened(cards), self._lookup.rows(cards)
        weights = theta @ self._basis.features(whitened).T
        weights[0] = self._basis.scores(theta[0], whitened)
        weights[: own.shape[1], rows >= 0] += own[rows[rows >= 0]].T
        return Recommendation.from_factors(self._terms(users), weights, self.problem, card_ids=ids)

    def _simplest(self) -> tuple[Floats, Floats]:
        """The means of Θ and w, if an added constant has no weight unless the data show one.

        Its weight would only add noise, and much of it for targets unlike the explorable cards.
        """
        mean, _, solve, noise, own = self._posterior()
        if not self._basis.intercept:
            return mean, own.means
        terms, rank = self._shape
        added = slice(rank - 1, None, rank)
        weights, picks = mean[added].copy(), np.zeros((len(mean), terms))
        weights[0] += self._basis.level * self._features[:, -1].mean()
        picks[added] = np.eye(terms)
        covariances = solve(picks)
        pull = np.linalg.solve(covariances[added], weights)
        change = covariances @ pull * (chdtrc(terms, weights @ pull / noise) >= _OFFSET_BELOW)
        return mean - change, own.means + _each(own.pulls, self._by_card(change))

    def _to_record(self) -> Record:
        basis = {"level": self._basis.level, "intercept": self._basis.intercept}
        return super()._to_record() | basis

    def _from_record(self, record: Record) -> None:
        super()._from_record(record)
        self._use(Basis(self._whitened(self._cards), record["level"], record["intercept"]))
        if "sums" not in record:  # of the views before, only these will reach the cards' own sums
            held = self._extremes.held
            self._sums.add(self._terms(held.users), held.shown, np.zeros(len(held)))

    def _by_card(self, theta: Floats) -> Floats:
        """Θ x for each explorable card."""
        return np.asarray(self._features @ theta.reshape(self._shape).T)

    def _terms(self, users: Floats) -> Floats:
        """(1, u) for each user."""
        return np.column_stack([np.ones(len(users)), users - self._origin])

    def _posterior(self) -> tuple[Floats, Floats | None, Solve, float, OwnWeights]:
        """The mean of Θ, the factor to draw it with, its covariance, the noise, and w.

        Under the prior of Θ, rewards vary about their observed mean by their observed variance:
        once between cards for the average user, and once more between users.
        """
        (terms, rank), n, grams = self._shape, self.samples, self._sums.grams
        moment, moments, total, squares = self._sums_with(self._extremes.capped())
        level, own = total / n, moments.shape[1]
        variance = max(squares / n - level**2, 1e-12 * level**2) or 1.0
        known = self.problem.noise
        noise = min(self._noise_variance, variance) if known is None else known**2
        noise = max(noise, _LEAST_NOISE * variance)
        ridge = rank * noise / max(variance, noise)

        # Both priors are plain ridges in standardised user features. First w is integrated out.
        standard, kinds = standardiser(self._user_gram), np.arange(own).clip(max=1)
        root = np.sqrt(self._ratios[kinds, None]) * standard[:own, :own]
        inverses = np.linalg.inv(root @ grams[:, :, :own] @ root.T + np.eye(own))
        covariances = root.T @ inverses @ root
        pulls = covariances @ grams
        invertible = standard + np.diag(standard.diagonal() == 0)
        if self._gram is None and rank > _WIDE_FEATURES and terms * rank > _WIDE_ENTRIES:
            wide = WidePosterior(grams - grams @ pulls, self._features, invertible, ridge)
            reach = (np.eye(terms) - pulls) * (standard.diagonal() > 0)
            drawn = covariances + reach @ wide.by_card() @ reach.swapaxes(1, 2)
            factor, solve = None, wide.solve
        else:
            exact = self._cholesky(pulls, invertible, ridge)
            factor, drawn = exact.astype(np.float32), covariances
            solve = partial(cho_solve, (exact, False), check_finite=False)

        centre = np.r_[level * self._features.mean(axis=0), np.zeros((terms - 1) * rank)]
        expected = _each(grams, self._by_card(centre))
        errors = moments - expected
        if self._gram is None:
            surprise = moment - (expected.T @ self._features).ravel()
        else:
            surprise = moment - blas.dsymv(1.0, self._gram.T, centre)
        squares -= float(centre @ (moment + surprise) + np.vdot(errors, _each(covariances, errors)))
        surprise -= (_each(pulls.swapaxes(1, 2), errors).T @ self._features).ravel()
        shift = solve(surprise)
        if known is None:
            noise = (max(squares - float(shift @ surprise), 0.0) + variance) / (n + 1)

        # One step of MacKay's (1992) update: squared weights over the number that the data settle.
        weights = _each(inverses, (errors - _each(grams, self._by_card(shift))) @ root.T)
        sizes = self._ratios * np.bincount(kinds, (weights**2).sum(axis=0), 2) / noise
        settled = np.bincount(kinds, len(grams) - inverses.sum(axis=0).diagonal(), 2)
        fitted = OwnWeights(weights @ root, drawn, pulls, (sizes + _USUAL_RATIO) / (settled + 1))
        return centre + shift, factor, solve, float(noise), fitted

    def _cholesky(self, pulls: Floats, standard: Floats, ridge: float) -> Floats:
        """The upper factor of Θ's precision: the prior's and the Gram matrix, less what w takes."""
        (terms, rank), seen = self._shape, np.flatnonzero(self._sums.grams[:, 0, 0])
        grams, pulls, features = self._sums.grams[seen], pulls[seen], self._features[seen]
        if self._gram is None:
            precision = np.zeros((terms * rank, terms * rank))
            sizes = (np.einsum("cii->ic", grams) @ features**2).ravel()
        else:
            precision, sizes = self._gram.copy(), self._gram.diagonal()
        for part in blocks(len(seen), terms * max(terms, rank), _BLOCK_CELLS):
            taken = grams[part].swapaxes(1, 2) @ pulls[part]
            left = grams[part] - taken if self._gram is None else -taken
            add_kronecker_sum(precision, left, features[part])
        raw, same = np.linalg.inv(standard), np.arange(rank)
        precision.reshape(terms, rank, terms, rank)[:, same, :, same] += ridge * raw @ raw.T
        rounding = _JITTER * len(precision) ** 0.5 * np.finfo(float).eps
        np.einsum("ii->i", precision)[:] += rounding * sizes
        return np.asarray(cholesky(precision.T, overwrite_a=True, check_finite=False))


def _each(matrices: Floats, vectors: Floats) -> Floats:
    """Each card's matrix times its vector."""
    return np.asarray(np.einsum("cij,cj->ci", matrices, vectors))
