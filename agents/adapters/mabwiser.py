"""A MABWiser bandit as an agent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from agents.adapters.base import Adapter, optional_library
from sfv_gym import Problem
from sfv_gym.core.validation import one_of
from sfv_gym.stats.arrays import Bools, Floats, Ints, blocks
from sfv_gym.stats.samples import Samples

# Where MABWiser's own default does clearly worse on the built-in worlds.
_TUNED = {"LinUCB": {"alpha": 3.0}}


class MABWiser(Adapter):
    """A MABWiser bandit with one arm a card, and the user's features as its context.

    MABWiser's expectations include its bonus for exploring. So recommendations come from a second,
    greedy bandit that is given the same data. A card that was never shown is scored by a
    regression on the features of those that were. It never stops by itself.

    The contexts are standardised already, so a policy's own `scale` is turned off: it would centre
    each arm's contexts apart, which takes away the arm's mean reward.

    Args:
        problem: The cards and the goal. Cards may have ids alone.
        learning_policy: One of `mabwiser.mab.LearningPolicy`, built or by name.
        seed: Fixes its draws.
        policy_options: The learning policy's parameters, such as `{"alpha": 2}`.
        neighborhood_policy: One of `mabwiser.mab.NeighborhoodPolicy`, built or by name.
        neighborhood_options: The neighborhood policy's parameters.

    Raises:
        ModuleNotFoundError: The extra `mabwiser` is not installed.
        ValueError: A policy or an option is unknown.

    Examples:
        >>> import gymnasium as gym
        >>> from agents.adapters import MABWiser
        >>> problem = gym.make("SFVTransductive-v0", world="appeal").unwrapped.problem
        >>> agent = MABWiser(problem, "LinUCB", policy_options={"alpha": 2.0}, seed=0)
    """

    def __init__(
        self,
        problem: Problem,
        learning_policy: tuple[object, ...] | str = "LinUCB",
        *,
        seed: int | None = None,
        policy_options: Mapping[str, object] | None = None,
        neighborhood_policy: tuple[object, ...] | str | None = None,
        neighborhood_options: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(problem, seed=seed)
        library = optional_library("mabwiser.mab", "MABWiser")
        policies, near = library.LearningPolicy, None
        policy = _build("learning_policy", policies, learning_policy, policy_options)
        if neighborhood_policy is not None:
            family = library.NeighborhoodPolicy
            near = _build("neighborhood_policy", family, neighborhood_policy, neighborhood_options)
        greedy = policies.EpsilonGreedy(0)
        if hasattr(policy, "l2_lambda"):
            policy, greedy = policy._replace(scale=False), policies.LinGreedy(0, policy.l2_lambda)
        self._raw_rewards = isinstance(policy, policies.ThompsonSampling | policies.Popularity)
        self._arms = self._lookup.worth_showing
        self._counts: Floats = np.zeros(len(self._cards))
        seed = int(self.rng.integers(2**31))
        try:
            self.bandit = library.MAB(self._arms.tolist(), policy, near, seed)
        except TypeError as error:
            raise ValueError(f"MABWiser refuses these policies: {error}") from error
        self._greedy = library.MAB(self._arms.tolist(), greedy, near, seed)
        self._greedy_trained = 0

    def _train(self, samples: Samples) -> None:
        self._samples = samples
        self._counts = np.bincount(samples.shown, minlength=len(self._cards)) * self._worth * 1.0
        if self._raw_rewards:
            samples = samples.with_rewards(self._store.all().rewards)
        self._fit(self.bandit, samples, self._trained)
        self._greedy_trained = min(self._greedy_trained, self._trained)

    def _explore(self, users: Floats, allowed: Bools) -> Ints:
        # A card that is no arm comes last, and so does an arm with no neighbours, which is NaN.
        scores = np.nan_to_num(self._expectations(self.bandit, users, -1e300), nan=-1e300)
        scores[~allowed] = -np.inf
        return self._candidates(scores == scores.max(axis=1, keepdims=True), 1)[:, 0]

    def _score(self, users: Floats, cards: Floats) -> Floats:
        if self._greedy_trained < self._trained:
            self._fit(self._greedy, self._samples, self._greedy_trained)
            self._greedy_trained = self._trained
        known = np.nan_to_num(self._expectations(self._greedy, users, 0.0))
        return self._lookup.scores(known, self._counts, cards)

    def _fit(self, bandit: Any, samples: Samples, known: int) -> None:
        new, fit = samples[known:], bandit.partial_fit if known else bandit.fit
        fit(new.shown, new.rewards, _contexts(new.users) if bandit.is_contextual else None)

    def _expectations(self, bandit: Any, users: Floats, others: float) -> Floats:
        scores = np.full((len(users), len(self._cards)), others)
        for block in blocks(len(users), len(self._arms)):
            found = bandit.predict_expectations(_contexts(users[block]))
            rows = [found] if isinstance(found, dict) else found
            scores[block, self._arms] = [list(row.values()) for row in rows]
        return scores


def _contexts(users: Floats) -> Floats:
    """MABWiser's regressions have no intercept, so one feature is constant."""
    return np.column_stack([np.ones(len(users)), users / users.shape[1] ** 0.5])


def _build(role: str, family: type, policy: Any, options: Mapping[str, object] | None) -> Any:
    known = {name: item for name, item in vars(family).items() if isinstance(item, type)}
    if not isinstance(policy, tuple(known.values())):
        policy = known[one_of(role, policy, known)](**_TUNED.get(policy, {}))
    for option in options or {}:
        one_of(f"option of {type(policy).__name__}", option, policy._fields)
    return policy._replace(**options or {})
