"""Linear Thompson sampling (Agrawal and Goyal 2013) on user × card features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import blas, cho_solve, cholesky, get_blas_funcs
from scipy.sparse import csr_array
from scipy.special import chdtrc

from agents.base import CardAgent
from agents.basis import Basis
from sfv_gym import Problem, Recommendation
from sfv_gym.core.records import Record, Saved, private
from sfv_gym.core.validation import real_number
from sfv_gym.stats.arrays import Bools, Floats, Ints, blocks, squared_norms
from sfv_gym.stats.samples import HeldExtremes, Samples
from sfv_gym.stats.threads import one_thread

MAX_PARAMETERS = 4_096  # a square matrix of this side takes 134 MB
_GROWTH = 1.1  # the posterior is renewed when the data has grown this much
_PARAMETERS_PER_SAMPLE = 16  # and not sooner than would let a renewal outweigh the steps between
_BLOCK_CELLS = 1 << 22
_JITTER = 10  # times the rounding error, which could otherwise make the precision indefinite
# A large posterior is renewed in single precision, twice as fast, while its condition allows.
_LARGE, _SINGLE_CONDITION = 1_000, 1e6
_LEAST_NOISE = 1e-6  # of the rewards' variance; keeps the posterior proper when there is no noise
_OFFSET_BELOW = 0.001  # the p-value at which the rewards show an offset


class LinTS(CardAgent):
    """The regret-minimising reference: it shows the best card under a draw from its posterior.

    Card x's mean reward for user u is modelled as (1, u)ᵀ Θ x, and each user gets a draw of their
    own. The Gaussian prior takes its centre and scale from the data, and x gets a constant feature
    if it lacks one, so neither units nor an offset matter. The published regret bound is for a
    fixed prior and a wider posterior than this, and is not claimed. A few wild rewards are capped.
    It never stops by itself.

    Args:
        problem: The cards and the goal.
        seed: Fixes its draws.
        exploration: Scales the posterior's spread: 1 is the posterior itself and 0 is greedy.

    Raises:
        ValueError: Θ would have more than 4,096 entries, or `exploration` is negative.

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
        version=3,
        options={"exploration": "exploration"},
        state=private("origin user_gram gram moment reward_sum reward_squares extremes")
        | private("mean factor spread noise_variance"),
        parts={"extremes": HeldExtremes},
        rebuilt=("_basis", "_features", "_shape", "_least_batch", "_estimate"),
    )

    def __init__(
        self, problem: Problem, *, seed: int | None = None, exploration: float = 1.0
    ) -> None:
        super().__init__(problem, seed=seed)
        self.exploration = real_number("exploration", exploration)
        terms, rank = problem.n_user_features + 1, self._cards.shape[1]
        if (size := terms * rank) > MAX_PARAMETERS:
            raise ValueError(
                f"LinTS would need {terms} × {rank} = {size:,} parameters, past its limit of "
                f"{MAX_PARAMETERS:,}. Use fewer user or card features"
            )
        self._use(Basis.with_constant(self._cards))
        size = terms * self._shape[1]
        # Sums over samples. Users and rewards are measured from the first, so that offsets cancel.
        self._origin = np.zeros(terms - 1)
        self._user_gram = np.zeros((terms, terms))
        self._gram = np.zeros((size, size))  # symmetric, so only its lower triangle is kept up
        self._moment = np.zeros(size)
        self._reward_sum = self._reward_squares = 0.0
        self._extremes = HeldExtremes(Samples.empty(terms - 1))  # outside the sums of rewards
        # The posterior in use: Θ = `_mean` + `_spread` × `_factor`⁻¹ z, for standard normal z.
        self._mean, self._factor = np.zeros(size), np.eye(size, dtype=np.float32, order="F")
        self._spread = np.eye(terms)[0]  # one for each row of Θ
        self._noise_variance = np.inf
        self._estimate: Floats | None = None  # the mean of Θ given all samples, once worked out
        self._next_review = self._least_batch

    def _use(self, basis: Basis) -> None:
        self._basis, self._features = basis, basis.features(self._cards)
        self._shape = terms, rank = self.problem.n_user_features + 1, self._features.shape[1]
        self._least_batch = max(2, terms * rank // _PARAMETERS_PER_SAMPLE)

    def _choose(self, users: Floats) -> Ints:
        return self._choose_allowed(users, np.ones(len(self._cards), bool))

    def _choose_allowed(self, users: Floats, allowed: Bools) -> Ints:
        shown = np.empty(len(users), np.intp)
        with one_thread():
            for block in blocks(len(users), max(len(self._mean), len(self._cards)), _BLOCK_CELLS):
                terms = self._terms(users[block])
                normals = self.rng.standard_normal((len(terms), len(self._mean)), np.float32)
                noise = blas.strsm(1.0, self._factor, normals.T, overwrite_b=True).T
                scales = (terms * self._spread).astype(np.float32)[:, None, :]
                tastes = (scales @ noise.reshape(-1, *self._shape))[:, 0]
                scores = (terms @ self._mean.reshape(self._shape) + tastes) @ self._features.T
                mask = allowed if allowed.ndim == 1 else allowed[block]
                np.copyto(scores, -np.inf, where=~mask)
                shown[block] = scores.argmax(axis=1)
        return shown

    def _record(self, users: Floats, shown: Ints, rewards: Floats) -> None:
        if len(users) and not self._user_gram[0, 0]:
            self._origin = users[0].astype(float)
            self._basis = replace(self._basis, level=float(rewards[np.abs(rewards).argmin()]))
        usual = self._extremes.exchange(Samples(users, shown, rewards - self._basis.level))
        with one_thread():
            for block in blocks(len(users), len(self._mean), _BLOCK_CELLS):
                self._add_to_gram(self._terms(users[block]), shown[block])
                self._estimate = None
            self._moment, self._reward_sum, self._reward_squares = self._sums_with(usual)

    def _sums_with(self, samples: Samples) -> tuple[Floats, float, float]:
        """Σ r (1, u) ⊗ x, Σ r and Σ r², over the rewards that are summed and those of `samples`."""
        rewards, moment = samples.rewards, self._moment.copy()
        for block in blocks(len(samples), len(moment), _BLOCK_CELLS):
            weights = self._terms(samples.users[block]).T * rewards[block]
            moment += (weights @ self._features[samples.shown[block]]).ravel()
        total, squares = float(rewards.sum()), float(rewards @ rewards)
        return moment, self._reward_sum + total, self._reward_squares + squares

    def _add_to_gram(self, terms: Floats, shown: Ints) -> None:
        """Add the outer products of the features (1, u) ⊗ x. Views of one card are summed first."""
        used, which = np.unique(shown, return_inverse=True)
        by_card = csr_array((np.ones(len(shown)), (which, np.arange(len(shown)))))
        cards, rank = self._features[used], self._shape[1]
        self._user_gram += terms.T @ terms
        for end, term in enumerate(terms.T, 1):
            weights = by_card @ (terms[:, :end] * term[:, None])
            weighted = (weights[:, :, None] * cards[:, None, :]).reshape(len(cards), -1)
            self._gram[(end - 1) * rank : end * rank, : end * rank] += cards.T @ weighted

    def _review(self) -> None:
        self._mean, factor, self._noise_variance = self._posterior(rough=True)
        self._factor = np.asarray(factor, np.float32)
        varied = self._user_spread()[1] > 0
        self._spread = self.exploration * np.sqrt(self._noise_variance) * varied
        self._next_review = max(int(_GROWTH * self.samples), self.samples + self._least_batch)
        self._estimate = None

    def _recommend(self, users: Floats, cards: Floats, ids: Sequence[str] | None) -> Recommendation:
        if self._estimate is None:
            self._estimate = self._simplest_mean() if self.samples else self._mean
        theta = self._estimate.reshape(self._shape)
        weights = theta @ self._basis.features(cards).T
        weights[0] = self._basis.scores(theta[0], cards)
        return Recommendation.from_factors(self._terms(users), weights, self.problem, card_ids=ids)

    def _simplest_mean(self) -> Floats:
        """The mean of Θ, given that an added constant has no weight unless the data show one.

        Its weight would only add noise, and much of it for targets unlike the explorable cards.
        """
        mean, factor, noise = self._posterior()
        if not self._basis.intercept:
            return mean
        terms, rank = self._shape
        added = slice(rank - 1, None, rank)
        weights, picks = mean[added].copy(), np.zeros((len(mean), terms))
        weights[0] += self._basis.level * self._features[:, -1].mean()
        picks[added] = np.eye(terms)
        covariances = cho_solve((factor, False), picks, check_finite=False)
        pull = np.linalg.solve(covariances[added], weights)
        shown = chdtrc(terms, weights @ pull / noise) < _OFFSET_BELOW
        return mean if shown else mean - covariances @ pull

    def _to_record(self) -> Record:
        basis = {"level": self._basis.level, "intercept": self._basis.intercept}
        return super()._to_record() | basis

    def _from_record(self, record: Record) -> None:
        super()._from_record(record)
        self._use(Basis(self._cards, record["level"], record["intercept"]))

    def _terms(self, users: Floats) -> Floats:
        """(1, u) for each user."""
        return np.column_stack([np.ones(len(users)), users - self._origin])

    def _posterior(self, rough: bool = False) -> tuple[Floats, Floats, float]:
        """The mean of Θ, the upper Cholesky factor of its precision for unit noise, and the noise.

        Under the prior, rewards vary about their observed mean by their observed variance: once
        between cards for the average user, and once more between users.
        """
        (terms, rank), n = self._shape, self.samples
        moment, total, squares = self._sums_with(self._extremes.capped())
        level = total / n
        variance = max(squares / n - level**2, 1e-12 * level**2) or 1.0
        known = self.problem.noise
        noise = min(self._noise_variance, variance) if known is None else known**2
        noise = max(noise, _LEAST_NOISE * variance)
        ridge = rank * noise / max(variance, noise)

        # The prior is a plain ridge in standardised user features z, and (1, u) = `raw` (1, z).
        means, spreads = self._user_spread()
        raw = np.diag(np.where(spreads > 0, spreads, 1.0))
        raw[:, 0] = means
        condition = 2 * n * squared_norms(self._features).max() / ridge
        single = rough and terms * rank > _LARGE and condition < _SINGLE_CONDITION
        precision, same = self._gram.astype(np.float32 if single else float), np.arange(rank)
        precision.reshape(terms, rank, terms, rank)[:, same, :, same] += ridge * raw @ raw.T
        np.einsum("ii->i", precision)[:] *= (
            1 + _JITTER * len(precision) ** 0.5 * np.finfo(precision.dtype).eps
        )
        factor = cholesky(precision.T, overwrite_a=True, check_finite=False)

        centre = np.r_[level * self._features.mean(axis=0), np.zeros((terms - 1) * rank)]
        surprise = moment - blas.dsymv(1.0, self._gram.T, centre)
        solve = get_blas_funcs("trsv", (factor,))
        shift = solve(factor, solve(factor, surprise, trans=True))
        if known is None:
            squares -= float(centre @ (moment + surprise))
            noise = (max(squares - shift @ surprise, 0.0) + variance) / (n + 1)
        return centre + shift, factor, float(noise)

    def _user_spread(self) -> tuple[Floats, Floats]:
        """The mean of (1, u), and the scales that give the user features a total variance of 1."""
        moments = self._user_gram / self.samples
        variances = np.maximum(moments.diagonal() - moments[0] ** 2, 0)[1:]
        return moments[0], np.r_[1.0, np.sqrt(variances * np.count_nonzero(variances))]
