"""LinUCB (Li, Chu, Langford and Schapire 2010), and ε-greedy on the same ridge regressions."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from agents.base import CardAgent
from agents.baselines.card_means import CardLookup, Units
from agents.baselines.ridges import (
    MANY_TERMS,
    MAX_SHARED,
    CardSums,
    add_to_inverses,
    invert,
    quadratic_bounds,
    standardiser,
)
from sfv_gym import Problem, Recommendation
from sfv_gym.core.records import Record, Saved, private
from sfv_gym.core.validation import real_number
from sfv_gym.stats.arrays import Bools, Floats, Ints, blocks
from sfv_gym.stats.forms import add_kronecker_sum, block_forms, quadratic_forms, symmetric
from sfv_gym.stats.threads import one_thread

_GROWTH = 1.25  # the units and the shared weights are renewed when the data has grown this much
_BATCH_SHARE = 0.01  # of the views so far; feedback that is this late costs next to nothing
_MAX_CELLS = 50_000_000  # cards × terms²: each array of that shape takes 400 MB
_BLOCK_CELLS = 1 << 17  # fits a processor's cache
_OPTIONS = {name: name for name in ("l2_lambda", "hybrid", "scale")}


@dataclass
class RidgePrior:
    """What all cards' ridges start from: the units, and the weights that the cards share.

    A ridge regresses (reward − `level`) on `transform` @ terms, and its widths are in `unit`.
    `weights` has shape (d, card features). `doubts` is the covariance of each card's share of them.
    """

    transform: Floats
    level: float
    unit: float
    weights: Floats
    doubts: Floats | None = None


class RidgeAgent(CardAgent):
    """Keeps each card's ridge up to date. A subclass turns them into `_priorities`."""

    needs_span = False
    saved = Saved(
        state=private("sums origin first_reward squares prior inverses"),
        parts={"sums": CardSums, "prior": RidgePrior},
        rebuilt=("_lookup", "_units", "_weights", "_covariances"),
    )

    def __init__(
        self, problem: Problem, seed: int | None, l2_lambda: float, hybrid: bool | None, scale: bool
    ) -> None:
        super().__init__(problem, seed=seed)
        self.l2_lambda, self.scale = real_number("l2_lambda", l2_lambda, 1e-9), bool(scale)
        self._lookup, self._units = CardLookup(problem), Units(self._cards)
        n, d = len(self._cards), problem.n_user_features + 1
        fits = d * (self._cards.shape[1] + 1) <= MAX_SHARED
        self.hybrid = bool(fits and self._units.n_varied if hybrid is None else hybrid)
        if n * d * d > _MAX_CELLS or (self.hybrid and not fits):
            raise ValueError(
                f"{type(self).__name__} is limited to {_MAX_CELLS:,} cards × user features², and "
                f"if hybrid to {MAX_SHARED:,} user × card features. Use fewer cards or features"
            )
        self._sums = CardSums.empty(n, d, d)
        # If `scale`, users and rewards are measured from the first, so that offsets cancel.
        self._origin, self._first_reward, self._squares = np.zeros(d - 1), 0.0, 0.0
        self._review()

    @property
    def batch_size(self) -> int:
        """One user at first, and then a hundredth of the views so far."""
        return max(int(_BATCH_SHARE * self.samples), 1)

    @abstractmethod
    def _priorities(self, terms: Floats, means: Floats) -> Floats:
        """Each user is shown the card with the highest. A card that is barred has the mean −∞."""

    def _choose(self, users: Floats) -> Ints:
        return self._choose_allowed(users, np.ones(len(self._cards), bool))

    @one_thread()
    def _choose_allowed(self, users: Floats, allowed: Bools) -> Ints:
        self._flush()
        shown = np.empty(len(users), np.intp)
        for block in blocks(len(users), max(self._weights.shape), _BLOCK_CELLS):
            terms = self._in_units(users[block])
            mask = allowed if allowed.ndim == 1 else allowed[block]
            scores = self._priorities(terms, np.where(mask, terms @ self._weights.T, -np.inf))
            tied = scores == scores.max(axis=1, keepdims=True)
            shown[block] = (tied * (1 + self.rng.random(tied.shape, np.float32))).argmax(axis=1)
        return shown

    @one_thread()
    def _record(self, users: Floats, shown: Ints, rewards: Floats) -> None:
        if self.scale and len(users) and not self._sums.grams[:, 0, 0].any():
            self._origin, self._first_reward = users[0].astype(float), float(rewards[0])
        rewards = rewards - self._first_reward
        self._squares += float(rewards @ rewards)
        cards, prior = self._sums.add(self._terms(users), shown, rewards), self._prior
        if self._sums.grams[:, 0, 0].sum() >= self._next_review:
            return  # the review that follows inverts them all
        if len(cards) and 2 * np.bincount(shown).max() < len(prior.transform):
            inverses = add_to_inverses(self._inverses[cards], self._in_units(users), shown)
        else:  # with so many views of one card, inverting anew is faster
            inverses = self._invert(prior, cards)
        self._inverses[cards] = inverses
        self._weights[cards], self._covariances[cards] = self._posteriors(prior, cards, inverses)

    def _review(self) -> None:
        self._prior, self._next_review = self._fit_prior(), int(_GROWTH * self.samples) + 1
        self._inverses = self._invert(self._prior, slice(None))
        self._weigh_all()

    @one_thread()
    def _weigh_all(self) -> None:
        found = self._posteriors(self._prior, slice(None), self._inverses)
        self._weights, self._covariances = found

    def _recommend(self, users: Floats, cards: Floats, ids: Sequence[str] | None) -> Recommendation:
        prior, rows = self._fit_prior(), self._lookup.rows(cards)
        weights = self._features(cards) @ prior.weights.T
        known = rows[rows >= 0]
        weights[rows >= 0] = self._posteriors(prior, known, self._invert(prior, known))[0]
        weights = weights @ prior.transform
        weights[:, 0] += prior.level + self._first_reward
        terms = self._terms(users)
        return Recommendation.from_factors(terms, weights.T, self.problem, card_ids=ids)

    def _invert(self, prior: RidgePrior, cards: Ints | slice) -> Floats:
        """The paper's A⁻¹ for these cards, in the prior's units."""
        grams, transform = self._sums.grams[cards], prior.transform
        grams = transform @ grams @ transform.T if self.scale else grams[:, 1:, 1:]
        return invert(grams + self.l2_lambda * np.eye(len(transform)))

    def _moments(self, prior: RidgePrior, cards: Ints | slice) -> Floats:
        """The paper's b for these cards, in the prior's units."""
        centred = self._sums.moments[cards] - prior.level * self._sums.grams[cards, 0]
        return np.asarray(centred @ prior.transform.T)

    def _posteriors(
        self, prior: RidgePrior, cards: Ints | slice, inverses: Floats
    ) -> tuple[Floats, Floats]:
        """These cards' weights and covariances. Each ridge shrinks towards the shared weights."""
        moments, covariances = self._moments(prior, cards), inverses
        if prior.doubts is not None:
            moments += self.l2_lambda * self._features(self._cards[cards]) @ prior.weights.T
            covariances = inverses + self.l2_lambda**2 * inverses @ prior.doubts[cards] @ inverses
        return (inverses @ moments[:, :, None])[:, :, 0], covariances

    def _fit_prior(self) -> RidgePrior:
        """The hybrid is the paper's Algorithm 2, for shared features z = terms ⊗ card features."""
        gram, features = self._sums.grams.sum(axis=0), self._features(self._cards)
        transform: Floats = np.eye(len(gram))[1:]
        level, unit = 0.0, 1.0
        if self.scale:
            n = max(gram[0, 0], 1)
            transform, level = standardiser(gram), float(self._sums.moments[:, 0].sum() / n)
            unit = float(np.sqrt(max(self._squares / n - level**2, 0)))
        (d, q), penalty = (len(transform), features.shape[1]), self.l2_lambda
        prior = RidgePrior(transform, level, unit, np.zeros((d, q)))
        if self.hybrid:
            seen = self._sums.grams[:, 0, 0].nonzero()[0]
            inverses, moments = self._invert(prior, seen), self._moments(prior, seen)
            precision = np.eye(d * q)
            add_kronecker_sum(precision, np.eye(d) - penalty * inverses, features[seen])
            covariance = np.linalg.inv(penalty * symmetric(precision))
            moment = penalty * (inverses @ moments[:, :, None])[:, :, 0].T @ features[seen]
            prior.weights = (covariance @ moment.ravel()).reshape(d, q)
            prior.doubts = block_forms(features, covariance)
        return prior

    def _terms(self, users: Floats) -> Floats:
        return np.column_stack([np.ones(len(users)), users - self._origin])

    def _in_units(self, users: Floats) -> Floats:
        """What the ridges regress on."""
        if self.scale:
            return self._terms(users) @ self._prior.transform.T
        return users.astype(float, copy=False)

    def _features(self, cards: Floats) -> Floats:
        """If `scale`, a constant and standardised features with a total variance of 1."""
        if not self.scale:
            return cards
        standard = self._units.of(cards) / max(self._units.n_varied, 1) ** 0.5
        return np.column_stack([np.ones(len(cards)), standard])

    def _from_record(self, record: Record) -> None:
        super()._from_record(record)
        self._weigh_all()


class LinUCB(RidgeAgent):
    """Shows the card with the highest upper confidence bound, from a ridge regression a card.

    It learns from every batch, with no random start, and never stops by itself.

    Args:
        problem: The cards and the goal. Cards may have ids alone.
        seed: Fixes how it breaks ties.
        alpha: How many standard errors the bound lies above the estimate.
        l2_lambda: The ridge penalty.
        hybrid: Whether cards also share weights on user × card features, which ranks cards that
            were never shown. By default they do, where there are 4,096 such products or fewer.
        scale: Whether to standardise features and rewards, and add an intercept. Otherwise they
            are taken as they are, as in the paper and in MABWiser.

    Raises:
        ValueError: An option is out of range, or there are too many cards or features.

    Examples:
        >>> import gymnasium as gym, sfv_gym
        >>> from agents import LinUCB
        >>> env = gym.make("SFVTransductive-v0", world="digits", budget=1000)
        >>> result = sfv_gym.run(env, LinUCB(env.unwrapped.problem, seed=0), seed=0)
        >>> result.metrics["best_card_rate"] > 0.8
        True
    """

    saved = Saved(options=_OPTIONS | {"alpha": "alpha"})

    def __init__(
        self,
        problem: Problem,
        *,
        seed: int | None = None,
        alpha: float = 1.0,
        l2_lambda: float = 1.0,
        hybrid: bool | None = None,
        scale: bool = True,
    ) -> None:
        super().__init__(problem, seed, l2_lambda, hybrid, scale)
        self.alpha = real_number("alpha", alpha)

    def _priorities(self, terms: Floats, means: Floats) -> Floats:
        """Rough widths settle most users' choice, and only the others get exact ones."""
        if not (self.samples or self.hybrid):  # every card has the same width
            return means
        radius, covariances = self.alpha * self._prior.unit, self._covariances

        def bounds(means: Floats, variances: Floats) -> Floats:
            # Card by card in memory, which makes the comparisons across cards quick.
            return np.asarray(np.add(means, radius * np.sqrt(np.abs(variances)), order="F"))

        if min(terms.shape) < MANY_TERMS:
            return bounds(means, quadratic_forms(terms, covariances))
        low, high = (bounds(means, x) for x in quadratic_bounds(terms, covariances))
        beaten = high < low.max(axis=1, keepdims=True)
        unsure = (~beaten).sum(axis=1) > 1
        high[unsure] = bounds(means[unsure], quadratic_forms(terms[unsure], covariances))
        return high


class EpsilonGreedy(RidgeAgent):
    """Shows the card that LinUCB's regressions rate highest or, now and then, a random one.

    Args:
        problem: The cards and the goal. Cards may have ids alone.
        seed: Fixes its draws.
        epsilon: The share of users who are shown a random card.
        l2_lambda: As for `LinUCB`.
        hybrid: As for `LinUCB`.
        scale: As for `LinUCB`.

    Raises:
        ValueError: An option is out of range, or there are too many cards or features.
    """

    saved = Saved(options=_OPTIONS | {"epsilon": "epsilon"})

    def __init__(
        self,
        problem: Problem,
        *,
        seed: int | None = None,
        epsilon: float = 0.1,
        l2_lambda: float = 1.0,
        hybrid: bool | None = None,
        scale: bool = True,
    ) -> None:
        super().__init__(problem, seed, l2_lambda, hybrid, scale)
        self.epsilon = real_number("epsilon", epsilon, 0, 1)

    def _priorities(self, terms: Floats, means: Floats) -> Floats:
        exploring = self.rng.random((len(terms), 1)) < self.epsilon
        return np.where(exploring & np.isfinite(means), 0.0, means)
