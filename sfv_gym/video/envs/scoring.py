"""An agent's metrics, against the truth as it is at this point of an episode."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sfv_gym.core.frames import by_name
from sfv_gym.core.validation import indices
from sfv_gym.stats.arrays import as_matrix
from sfv_gym.video.envs.traffic import Traffic
from sfv_gym.video.metrics import score
from sfv_gym.video.problem import Problem
from sfv_gym.video.recommendation import Recommendation
from sfv_gym.video.wrappers import preference_coordinates

_OF_A_BEST_CARD = ("best_card_rate", "spotlight_reward", "spotlight_regret")


def evaluate(traffic: Traffic, agent: Any, users: ArrayLike | None) -> dict[str, float]:
    """Every metric by name. `users` is how the scored users look to the agent, if not as is."""
    dynamics = traffic.dynamics
    _require_same_cards(getattr(agent, "problem", None), dynamics.problem, traffic.served > 0)
    seen: Any = dynamics.scored_users() if users is None else users
    seen = by_name("users", seen, dynamics.world.user_feature_names)
    if len(seen) != len(dynamics.scored):
        raise ValueError(f"users has {len(seen)} rows, but {len(dynamics.scored)} are scored")
    truth, scenario = dynamics.truth(traffic.served // traffic.width), dynamics.scenario
    cards, goal = scenario.targets, dynamics.problem.goal
    if hasattr(agent, "recommend"):
        metrics = score(agent, truth.of_cards(cards), dynamics.scored, seen, goal)
        return metrics | {"samples": traffic.served, "exploration_regret": traffic.regret()}
    model: Any = _Predictor(agent, dynamics.problem, seen)
    truth = truth.of_cards(cards if model.prefers else scenario.explore)
    metrics = score(model, truth, dynamics.scored, seen, goal)
    return {name: metrics[name] for name in _OF_A_BEST_CARD}


class _Predictor:
    """Recommends the one card that a model's `predict` chooses.

    An index chooses among the explorable cards. A model that `prefers` gives the preference vector
    of `PreferenceActions`, and so chooses among the targets.
    """

    def __init__(self, model: Any, problem: Problem, users: Any) -> None:
        if not hasattr(model, "predict"):
            raise ValueError(f"evaluate needs an agent or a model with predict, got {model!r}")
        self._model, self._problem = model, problem
        self.prefers = self._predict(np.array(users[:1])).ndim == 2

    def recommend(self, users: Any) -> Recommendation:
        problem, chosen = self._problem, self._predict(users)
        cards = problem.target_cards if self.prefers else problem.explore_cards
        if self.prefers:
            weights = as_matrix("predict's preference vectors", chosen, cards.shape[1])
            chosen = (weights @ preference_coordinates(problem, cards).T).argmax(axis=1)
        chosen = indices("predict's actions", chosen, len(cards), len(users))
        best, groups = np.unique(chosen, return_inverse=True)
        sets = best[:, None] == np.arange(len(cards))
        return Recommendation(sets, sets, best, groups=groups)

    def _predict(self, users: Any) -> Any:
        """Stable-Baselines3's signature also gives a state. scikit-learn's gives actions alone."""
        predict = self._model.predict
        greedy = "deterministic" in inspect.signature(predict).parameters
        answer = predict(users, deterministic=True) if greedy else predict(users)
        return np.asarray(answer[0] if isinstance(answer, tuple) else answer)


def _require_same_cards(theirs: object, ours: Problem, explored: bool) -> None:
    """An agent answers with indices, which mean nothing if it holds other cards."""
    if theirs is ours or not isinstance(theirs, Problem):
        return
    for side in ("target", "explore") if explored else ("target",):
        held, real = (getattr(problem, f"{side}_cards") for problem in (theirs, ours))
        if ours.ids_only:  # the agent may have given the cards features of its own
            same = getattr(theirs, f"{side}_ids") == getattr(ours, f"{side}_ids")
        else:
            same = held.shape == real.shape and np.allclose(held, real)
        if not same:
            raise ValueError(
                f"The agent was built for other {side}_cards than this episode's. Build it from "
                "env.unwrapped.problem; with new_world, after a reset with the run's seed"
            )
