"""A Stable-Baselines3 model as an `Agent`."""

from __future__ import annotations

import copy
import warnings
from contextlib import AbstractContextManager
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import ArrayLike

from agents.rl import archive
from agents.rl.scaling import Scale, Standardised, standard_observations, standard_space
from sfv_gym import Agent, Problem, Recommendation
from sfv_gym.community import CommunityProblem
from sfv_gym.core.episode import Episode
from sfv_gym.core.files import PathLike
from sfv_gym.core.validation import one_of, whole_number
from sfv_gym.stats.arrays import Floats, Ints, as_matrix, blocks
from sfv_gym.stats.goal import top_cards
from sfv_gym.video.wrappers import PreferenceActions, preference_coordinates

# Users are independent, and so are rounds. Within a round the greedy visit is optimal.
_SHARED_SETTINGS = {"gamma": 0.0, "device": "cpu"}
_ACTIONS = {"cards": Discrete, "preferences": Box}


class RLAgent(Agent):
    """A Stable-Baselines3 model, which learns in `learn` on standardised observations and rewards.

    On short videos it gives each user a preference vector, which also ranks cards that it never
    showed. A copy, or a saved agent, has no replay buffer.

    With `actions="cards"` it draws a card, and with `"preferences"` it draws a vector and shows
    that vector's best card (`PreferenceActions`). `model` is the Stable-Baselines3 model.
    """

    algorithm: ClassVar[str]
    accepts: ClassVar[tuple[type, ...]] = (Box, Discrete)
    # The model's settings: for short videos, for those with preference actions, for communities.
    video: ClassVar[dict[str, Any]]
    preferences: ClassVar[dict[str, Any]]
    community: ClassVar[dict[str, Any]]

    def __init__(
        self,
        problem: Problem | CommunityProblem,
        *,
        seed: int | None = None,
        actions: str | None = None,
        **options: object,
    ) -> None:
        kinds = [kind for kind, space in _ACTIONS.items() if space in self.accepts]
        self.actions = one_of(f"actions for {self.algorithm}", actions or kinds[0], kinds)
        if isinstance(problem, Problem) and problem.ids_only:
            if self.actions == "preferences":
                raise ValueError(f"{self.algorithm}'s preference actions need card features")
            problem = problem.with_one_hot_cards()
        super().__init__(problem, seed=seed)
        self.options = options
        self._observations, self._rewards = Scale(), Scale()
        self._build()

    def learn(self, env: gym.Env[Any, Any], steps: int | None = None) -> None:
        """Train on one episode of `env`, for exactly `steps` steps or until it ends.

        Args:
            env: The environment of this agent's problem.
            steps: The most steps to take.

        Raises:
            ValueError: `env` takes preference vectors, and the agent's actions are cards.
        """
        episode = env if isinstance(env, Episode) else Episode(env)
        horizon, limit = episode.get_wrapper_attr("horizon"), episode.spec
        left = min(horizon, (limit and limit.max_episode_steps) or horizon) - episode.steps
        steps = left if steps is None else min(whole_number("steps", steps, 0), left)
        if episode.ended or not steps:
            return
        last = episode.steps + steps
        # Fewer steps than a rollout make a shorter one, or they would never be trained on. One
        # step is too few, as its advantage has no spread to be normalised by.
        rollout = getattr(self.model, "train_freq", [min(self.model.n_steps, max(steps, 2))])[0]

        def go_on(*_: object) -> bool:
            if episode.steps == last:
                # After a whole rollout the model stops by itself, and trains on it first.
                return bool(steps % rollout == 0)
            return not episode.ended

        shows_cards = isinstance(self.problem, Problem) and not self._prefers
        if shows_cards and isinstance(episode.action_space, Box):
            raise ValueError(
                "This environment takes preference vectors: pass actions='preferences'"
            )
        wrap = self._prefers and isinstance(episode.action_space, Discrete)
        acting = PreferenceActions(episode) if wrap else episode
        self.model.set_env(Standardised(acting, self._observations, self._rewards))
        with self._random(), _backend().rollouts_of(self.model, rollout):
            self.model.learn(steps, go_on, reset_num_timesteps=False)

    def act(self, users: ArrayLike, allowed: ArrayLike | None = None) -> int | Floats | Ints:
        """Draw from the policy.

        Args:
            users: One observation, or one a row.
            allowed: On short videos, a mask of shape (cards,) or (users, cards). A card that is
                not allowed gives way to the user's best one that is.

        Returns:
            One action, or one a row.

        Raises:
            ValueError: A shape or label is wrong, or `allowed` leaves a user no card.
        """
        with self._random():
            drawn = self._decide(users, deterministic=False)
        if allowed is None:
            return drawn
        advice, shown = self.recommend(users, self.problem.explore_cards), np.atleast_1d(drawn)
        ids = self.problem.explore_ids
        mask = self.problem.check_allowed(allowed, len(shown), advice.n_cards, ids)
        kept = np.broadcast_to(mask, advice.scores.shape)[np.arange(len(shown)), shown]
        shown = np.where(kept, shown, np.where(mask, advice.scores, -np.inf).argmax(axis=1))
        return shown if np.ndim(users) == 2 else int(shown[0])

    def exploit(self, users: ArrayLike) -> int | Floats | Ints:
        with _backend().sandbox():
            return self._decide(users, deterministic=True)

    def observe(
        self, users: ArrayLike, actions: ArrayLike, rewards: ArrayLike, info: object = None
    ) -> None:
        # Learns nothing, so that a trained policy can be played in the common loop.
        warnings.warn(
            f"{self.algorithm} ignores observe(): it learns only in learn(env) or sfv_gym.run",
            stacklevel=2,
        )

    def recommend(
        self, users: ArrayLike, cards: ArrayLike | None = None, allowed: ArrayLike | None = None
    ) -> Recommendation:
        """Rank cards. Scores are not rewards, so the set is the top `k`.

        Args:
            users: User features, of shape (users, features).
            cards: Other cards to rank than the targets, of shape (cards, features).
            allowed: A mask of shape (cards,) or (users, cards).

        Returns:
            Each user's scores, set and best card.

        Raises:
            ValueError: The problem is one of communities, or an array has the wrong shape.
        """
        problem = self.problem
        if not isinstance(problem, Problem):
            raise ValueError("recommend is for short videos, and this agent has communities")
        seen = standard_observations(self._observations, problem.check_users(users))
        ranked = problem.target_cards if cards is None else problem.check_cards(cards)
        with _backend().sandbox():
            scores = self._score(seen, ranked) if len(seen) else np.empty((0, len(ranked)))
        ids = problem.target_ids if cards is None else None
        mask = np.ones(len(ranked), bool)
        if allowed is not None:
            mask = problem.check_allowed(allowed, len(seen), len(ranked), ids)
        free = np.where(mask, scores, -np.inf)
        sets = top_cards(free, problem.k) & mask
        return Recommendation(scores, sets, free.argmax(axis=1), card_ids=ids)

    def save(self, path: PathLike) -> None:
        """Write Stable-Baselines3's format, atomically. This class's `load` reads it.

        Args:
            path: The file to write.
        """
        archive.write(path, self.model, self._record())

    @classmethod
    def load(cls, path: PathLike) -> RLAgent:
        """The policy that `save` wrote, ready to recommend or to learn on. It runs no code.

        Args:
            path: The file to read.

        Returns:
            The agent.

        Raises:
            ValueError: The file is missing, damaged or another algorithm's.
        """
        record, weights = archive.read(path)
        if record.algorithm != cls.algorithm:
            raise ValueError(f"{path} holds a {record.algorithm}, not a {cls.algorithm}")
        agent = object.__new__(cls)
        try:
            agent.__setstate__((record, weights))
        except RuntimeError as error:
            raise ValueError(f"{path} is damaged: its weights do not fit. {error}") from error
        return agent

    def __getstate__(self) -> tuple[archive.Record, dict[str, Any]]:
        """The weights without the model, which holds the environment and cannot be copied."""
        return self._record(), _backend().get_weights(self.model)

    def __setstate__(self, state: tuple[archive.Record, dict[str, Any]]) -> None:
        record, weights = state
        self.problem, self.options = record.problem, record.options
        self.actions = record.actions or ("preferences" if Box in self.accepts else "cards")
        self._observations, self._rewards = record.observations, record.rewards
        self.rng = copy.deepcopy(record.rng)
        self._build()
        self.rng = record.rng  # as it was before building drew from it
        _backend().set_weights(self.model, weights)
        self.model.num_timesteps = record.samples
        self.model.exploration_rate = record.exploration_rate

    def _record(self) -> archive.Record:
        return archive.Record(
            self.algorithm,
            self.problem,
            self.options,
            self.rng,
            self._observations,
            self._rewards,
            self.model.num_timesteps,
            getattr(self.model, "exploration_rate", 0.0),
            self.actions,
        )

    @property
    def _prefers(self) -> bool:
        """Whether the model's action is a preference vector."""
        return isinstance(self.problem, Problem) and self.actions == "preferences"

    def _build(self) -> None:
        video, backend, spaces = isinstance(self.problem, Problem), _backend(), self._spaces()
        settings = self.video if video else self.community
        if self._prefers and Discrete in self.accepts:
            settings = self.preferences
        # A copy, because a model edits its policy_kwargs.
        options = copy.deepcopy(_SHARED_SETTINGS | settings | self.options)
        with _backend().sandbox(self._seed()):
            if video and not self._prefers and Box in self.accepts:
                cards = self._explorable
                self.model = backend.build_card_model(self.algorithm, spaces[0], cards, options)
            else:
                self.model = backend.build_model(self.algorithm, spaces, options)

    def _spaces(self) -> tuple[Box, Box | Discrete[np.int64]]:
        problem = self.problem
        if isinstance(problem, Problem):
            width, discrete = problem.n_user_features, not self._prefers
            size = problem.explore_cards.shape[0 if discrete else 1]
        elif isinstance(problem, CommunityProblem):
            size, discrete = problem.n_communities, problem.adaptive
            width = size + 1
        else:
            raise ValueError(f"problem must be env.unwrapped.problem, got {type(problem).__name__}")
        actions: Box | Discrete[np.int64] = Discrete(size) if discrete else Box(-1, 1, (size,))
        if type(actions) not in self.accepts:
            other = "CommunityAllocation-v0" if discrete else "CommunityExploration-v0"
            raise ValueError(f"{self.algorithm} cannot act in {actions}; use it on {other}")
        return standard_space(width), actions

    def _decide(self, users: Any, *, deterministic: bool) -> int | Floats | Ints:
        video = isinstance(self.problem, Problem)
        rows = self.problem.check_users(users) if video else np.atleast_2d(users)
        batch = as_matrix("observations", rows, *self.model.observation_space.shape)
        seen = standard_observations(self._observations, batch)
        width = len(self.problem.explore_cards) if video else 1
        parts = blocks(len(seen), width, 1 << 22)
        chosen = [self._choose(seen[part], deterministic) for part in parts]
        actions = np.concatenate(chosen) if chosen else np.empty(0, np.intp)
        if np.ndim(users) == 2:
            return actions
        return actions[0] if actions.ndim == 2 else int(actions[0])

    def _choose(self, seen: Floats, deterministic: bool) -> Any:
        """The environment's action for each standardised observation."""
        actions = self.model.predict(seen, deterministic=deterministic)[0]
        return (actions @ self._explorable.T).argmax(axis=1) if self._prefers else actions

    @cached_property
    def _explorable(self) -> Floats:
        return preference_coordinates(self.problem, self.problem.explore_cards)

    def _score(self, seen: Floats, cards: Floats) -> Floats:
        """Shape (users, cards), from standardised users."""
        if self._prefers:
            preferences = self.model.predict(seen, deterministic=True)[0]
        else:
            preferences = _backend().preferences(self.model, seen)
        return np.asarray(preferences @ preference_coordinates(self.problem, cards).T)

    def _seed(self) -> int:
        return int(self.rng.integers(2**32))

    def _random(self) -> AbstractContextManager[None]:
        """A sandbox whose every draw follows from `rng`."""
        self.model.action_space.seed(self._seed())
        sandbox: AbstractContextManager[None] = _backend().sandbox(self._seed())
        return sandbox


def _backend() -> ModuleType:
    """Imported on first use, because it needs the extra."""
    return import_module("agents.rl.backend")
