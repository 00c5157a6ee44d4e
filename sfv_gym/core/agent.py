"""The base class of every agent, for both problems."""

from __future__ import annotations

import copy
import inspect
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Protocol

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from sfv_gym.core import records, storage
from sfv_gym.core.delay import given_late_feedback
from sfv_gym.core.episode import Episode
from sfv_gym.core.files import PathLike
from sfv_gym.stats.arrays import Bools, Floats, Ints

Action = int | NDArray[Any]
Info = dict[str, Any] | None


class Answer(Protocol):
    """What `recommend` gives. `sfv_gym.Recommendation` is the class to build it with."""

    @property
    def scores(self) -> Floats: ...
    @property
    def sets(self) -> Bools: ...
    @property
    def best(self) -> Ints: ...


class Agent(ABC):
    """The base class of every agent. An agent sees a problem, observations and rewards.

    A subclass writes `act` and `observe`, and for short videos also `recommend`. It may override
    `done` and `batch_size` with attributes or properties.

    Args:
        problem: What the agent may know, usually `env.unwrapped.problem`.
        seed: Fixes the agent's random choices.

    Attributes:
        problem: The problem that it was built with.
        rng: The generator to draw all random numbers from.
        done: Whether its stopping rule has fired. Running out of budget does not count.
        batch_size: How many users it would like to serve before its next feedback.
        single_steps: Whether `run` passes one user, and not a batch of one, while `batch_size`
            is 1. That is faster.

    Raises:
        ValueError: `seed` is not a whole number of at least 0.

    Examples:
        >>> import gymnasium as gym
        >>> import sfv_gym
        >>> class LeastMet(sfv_gym.Agent):
        ...     def act(self, observation):
        ...         return int(observation[:-1].argmin())
        ...
        ...     def observe(self, observation, action, reward, info=None):
        ...         pass
        >>> env = gym.make("CommunityExploration-v0", sizes=[1, 1, 1], budget=3)
        >>> int(sfv_gym.run(env, LeastMet(env.unwrapped.problem), seed=0).metrics["reach"])
        3
    """

    if TYPE_CHECKING:

        @property
        def done(self) -> bool: ...
        @property
        def batch_size(self) -> int: ...

    else:
        done = False
        batch_size = 1

    single_steps = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if inspect.isfunction(observe := vars(cls).get("observe")):
            cls.observe = given_late_feedback(observe)  # type: ignore[method-assign]

    def __init__(self, problem: object, *, seed: int | None = None) -> None:
        self.problem: Any = problem
        try:
            self.rng = np.random.default_rng(seed)
        except (TypeError, ValueError):
            raise ValueError(f"seed must be a whole number of at least 0, got {seed!r}") from None

    @abstractmethod
    def act(self, users: ArrayLike, /) -> Action:
        """Choose what to do next.

        Args:
            users: One observation. For short videos it may also be an (n, features) array.

        Returns:
            The action. For short videos that is an index into `problem.explore_cards`, or an
            array of n of them.
        """

    @abstractmethod
    def observe(
        self, users: ArrayLike, actions: ArrayLike, rewards: ArrayLike, info: Info = None, /
    ) -> None:
        """Learn from feedback, which may be late or out of order, or never come.

        Args:
            users: The observations, in the shape that `act` takes.
            actions: What was done for each.
            rewards: What each earned.
            info: The step's `info`, if there is one.
        """

    def recommend(self, users: ArrayLike) -> Answer:
        """Rank the target cards for each user. It works at any time, for short videos only.

        Args:
            users: Features of shape (n, features).

        Returns:
            A `Recommendation` with scores, a set and a best card for each user.

        Raises:
            NotImplementedError: The agent is for communities.
        """
        raise NotImplementedError(f"{type(self).__name__} has no recommend(users)")

    def learn(self, env: gym.Env[Any, Any], steps: int | None = None) -> None:
        """Play one episode, until it ends or the agent is `done`. Override it to own the loop.

        Args:
            env: The environment to play.
            steps: The most steps to take.
        """
        episode = env if isinstance(env, Episode) else Episode(env)
        episode.play(self, steps)

    def predict(
        self,
        observation: ArrayLike,
        state: object = None,
        episode_start: object = None,
        deterministic: bool = False,
    ) -> tuple[NDArray[Any], object]:
        """Act through Stable-Baselines3's signature, so that its tools can evaluate any agent.

        Args:
            observation: What `act` takes.
            state: Handed back unchanged.
            episode_start: Ignored.
            deterministic: Whether to `exploit`, which changes nothing in the agent, or to `act`.

        Returns:
            The actions as an array, and `state`.
        """
        choose = self.exploit if deterministic else self.act
        return np.asarray(choose(observation)), state

    def exploit(self, users: ArrayLike) -> Action:
        """Choose the explorable card that looks best, and change nothing in the agent.

        Args:
            users: What `act` takes.

        Returns:
            Actions in the shape that `act` gives.

        Raises:
            ValueError: `users` do not fit the problem.
        """
        recommend: Any = self.recommend
        if "cards" in inspect.signature(recommend).parameters:
            advice = recommend(self.problem.check_users(users), cards=self.problem.explore_cards)
            if advice.n_cards == len(self.problem.explore_cards):
                return np.asarray(advice.best) if np.ndim(users) == 2 else int(advice.best[0])
        # This agent ranks only the targets, so a copy of it acts instead.
        return copy.deepcopy(self).act(users)

    def save(self, path: PathLike) -> None:
        """Write the whole state, atomically and without pickle. `load` resumes it exactly.

        Args:
            path: The file to write.

        Raises:
            ValueError: The state holds an object that could not be loaded again, or the folder
                does not exist.
        """
        storage.save(path, "agent", self, records.AgentClasses(Agent, type(self)).admits)

    @classmethod
    def load(cls, path: PathLike) -> Agent:
        """Resume a saved agent. Its class must be imported already: a file imports nothing.

        Args:
            path: A file that `save` wrote.

        Returns:
            The agent as it was.

        Raises:
            ValueError: The file is missing or damaged, or holds another class.
        """
        agent = storage.load(path, "agent", records.AgentClasses(Agent, cls).find)
        if not isinstance(agent, cls):
            raise ValueError(f"{path} holds a {type(agent).__name__}, not a {cls.__name__}")
        return agent

    def _to_record(self) -> records.Record:
        """What `saved` declares. Extend it, and `_from_record`, for state that needs converting."""
        return records.declared_record(self)

    def _from_record(self, record: records.Record) -> None:
        """Run the constructor with the record's options, and assign its state."""
        records.restore(self, record)
