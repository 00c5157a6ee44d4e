"""A scikit-learn regressor as an agent."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from agents.adapters.base import Adapter
from agents.baselines.card_means import CardMeans
from sfv_gym import Problem
from sfv_gym.core.validation import one_of, real_number, whole_number
from sfv_gym.stats.arrays import Bools, Floats, Ints, blocks
from sfv_gym.stats.least_squares import Tally
from sfv_gym.stats.samples import Samples

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

# Each way to explore, and its default `strength`.
EXPLORATIONS = {"epsilon_greedy": 0.2, "softmax": 0.3, "inverse_gap": 0.01, "uniform": 0.0}
_FOLDS = 5
_LEAST_OWN_VIEWS = 10  # regressors that cross-validate or count neighbours refuse fewer


class ScikitLearn(Adapter):
    """Regresses the reward on the user's and the card's features, and explores around that fit.

    Where targets can be shown, the card's mean reward so far is one more feature, taken from
    other folds while fitting. So the regressor can learn what a card's features do not say.
    Where cards have two features or fewer, each also gets a regressor of its own for what is left.
    It is fitted afresh each time that the data has grown by half. It never stops by itself.

    Args:
        problem: The cards and the goal. Cards may have ids alone.
        regressor: Any scikit-learn regressor or pipeline, which is cloned, or the name of one.
        seed: Fixes its draws, and each `random_state` of the regressor that is None.
        regressor_options: Parameters to set on the regressor.
        exploration: How to choose among a user's candidates. `epsilon_greedy` takes the best, or
            with probability `strength` any. `softmax` has the temperature `strength`.
            `inverse_gap` is SquareCB (Foster and Rakhlin 2020), with γ = 1 / `strength`.
            `uniform` shows random cards. Rewards are in standard deviations.
        strength: More explores more. Each kind of exploration has its own default.
        candidates: How many random cards are scored for each arriving user.
        interactions: Whether to add the product of each user feature and each card feature. The
            default adds them for `sklearn.linear_model`, which else ranks alike for all users.

    Raises:
        ValueError: The regressor, one of its options or the exploration is unknown.

    Examples:
        >>> import gymnasium as gym, sfv_gym
        >>> from sklearn.linear_model import Ridge
        >>> from agents.adapters import ScikitLearn
        >>> env = gym.make("SFVTransductive-v0", world="appeal", budget=3000, scored_users=100)
        >>> agent = ScikitLearn(env.unwrapped.problem, Ridge(100), exploration="softmax", seed=0)
        >>> sfv_gym.run(env, agent, seed=0).metrics["lift"] > 0.3
        True
    """

    growth = 1.5
    _own: Mapping[int, BaseEstimator] = {}  # each card's regressor, by its index

    def __init__(
        self,
        problem: Problem,
        regressor: BaseEstimator | str = "BayesianRidge",
        *,
        seed: int | None = None,
        regressor_options: Mapping[str, object] | None = None,
        exploration: str = "inverse_gap",
        strength: float | None = None,
        candidates: int = 32,
        interactions: bool | None = None,
    ) -> None:
        super().__init__(problem, seed=seed)
        self.regressor = _build(regressor, regressor_options or {}, self.rng)
        self.exploration = one_of("exploration", exploration, EXPLORATIONS)
        most = 1.0 if exploration == "epsilon_greedy" else np.inf
        strength = EXPLORATIONS[exploration] if strength is None else strength
        self.strength = real_number("strength", strength, 0, most)
        self.candidates = whole_number("candidates", candidates)
        linear = type(self.regressor).__module__.startswith("sklearn.linear_model")
        self.interactions = linear if interactions is None else interactions
        # The last entry is for cards that cannot be shown.
        self._card_means: Floats = np.zeros(len(self._cards) + 1)

    def _train(self, samples: Samples) -> None:
        from sklearn.base import clone

        means = np.zeros(len(samples))
        if self._lookup.target_rows.max() >= 0:
            folds = np.arange(len(samples)) % _FOLDS
            for fold in range(_FOLDS):
                held = folds == fold
                means[held] = self._means(samples[~held])[samples.shown[held]]
            self._card_means = self._means(samples)
        rows = self._rows(samples.users, self._cards[samples.shown], means)
        self.regressor.fit(rows, samples.rewards)
        if self._by_id:
            left = samples.with_rewards(samples.rewards - self.regressor.predict(rows))
            enough = np.flatnonzero(np.bincount(left.shown) >= _LEAST_OWN_VIEWS).tolist()
            views = {card: left[left.shown == card] for card in enough}
            self._own = {i: clone(self.regressor).fit(x.users, x.rewards) for i, x in views.items()}

    def _explore(self, users: Floats, allowed: Bools) -> Ints:
        if self.exploration == "uniform":
            return self._candidates(allowed, 1)[:, 0]
        picks = self._candidates(allowed, self.candidates)
        free, each = np.take_along_axis(allowed, picks, 1), np.arange(len(users))
        scores = np.where(free, self._predict(users, self._cards, picks), -np.inf)
        best, n = scores.argmax(axis=1), free.sum(axis=1, keepdims=True)
        gaps = (scores[each, best, None] - scores) / max(self.strength, 1e-12)
        if self.exploration == "softmax":
            chances = np.exp(-gaps)
        else:
            greedy = self.exploration == "epsilon_greedy"
            chances = free * self.strength / n if greedy else 1 / (n + gaps)
            chances[each, best] += 1 - chances.sum(axis=1)
        totals = chances.cumsum(axis=1)
        drawn = (totals <= self.rng.random((len(users), 1)) * totals[:, -1:]).sum(axis=1)
        return np.asarray(picks[each, drawn])

    def _score(self, users: Floats, cards: Floats) -> Floats:
        picks = np.broadcast_to(np.arange(len(cards)), (len(users), len(cards)))
        return self._predict(users, cards, picks)

    def _predict(self, users: Floats, cards: Floats, picks: Ints) -> Floats:
        """The fit's value for each user and each of that user's `picks` among `cards`."""
        width = cards.shape[1] * (users.shape[1] if self.interactions else 1)
        scores, places = np.empty(picks.size), self._lookup.rows(cards)
        means = self._card_means[places]
        for block in blocks(picks.size, width, 1 << 21):
            who, which = np.divmod(np.arange(block.start, block.stop), picks.shape[1])
            card = picks[who, which]
            scores[block] = self.regressor.predict(self._rows(users[who], cards[card], means[card]))
        picked = places[picks.ravel()]
        for place, regressor in self._own.items():
            if len(cells := np.flatnonzero(picked == place)):
                scores[cells] += regressor.predict(users[cells // picks.shape[1]])
        return scores.reshape(picks.shape)

    def _rows(self, users: Floats, cards: Floats, means: Floats) -> Floats:
        # Means are scaled up, or a penalty on the weights would all but ignore them.
        means = means / (self._card_means.std() or 1.0)
        cards = np.column_stack([self._card_units.of(cards), means])
        if not self.interactions:
            return np.hstack([users, cards])
        # Together the products vary as much as the card's own features do.
        terms = np.column_stack([np.ones(len(users)), users / users.shape[1] ** 0.5])
        return np.hstack([users, (terms[:, :, None] * cards[:, None]).reshape(len(users), -1)])

    def _means(self, samples: Samples) -> Floats:
        return CardMeans.of(Tally.of(len(self._cards) + 1, samples.shown, samples.rewards)).means


@cache
def _regressors() -> dict[str, type]:
    from sklearn.utils import all_estimators

    return dict(all_estimators("regressor"))


def _build(
    regressor: BaseEstimator | str, options: Mapping[str, object], rng: np.random.Generator
) -> BaseEstimator:
    from sklearn.base import clone

    if isinstance(regressor, str):
        known = _regressors()
        try:
            regressor = known[one_of("regressor", regressor, known)]()
        except TypeError:
            raise ValueError(f"{regressor} needs another estimator: pass it built") from None
    if isinstance(regressor, type) or not all(
        hasattr(regressor, method) for method in ("fit", "predict", "get_params")
    ):
        raise ValueError(
            f"regressor must be a scikit-learn regressor, such as Ridge() or 'Ridge', "
            f"got {regressor!r}"
        )
    model = clone(regressor).set_params(**options)
    unset = [k for k, v in model.get_params().items() if k.endswith("random_state") and v is None]
    return model.set_params(**{name: int(rng.integers(2**31)) for name in unset})
