"""The base class of every agent, for both problems."""

from __future__ import annotations

import copy
import inspect
import math
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from sfv_gym.core import records, storage
from sfv_gym.core.delay import Feedback, given_late_feedback
from sfv_gym.core.episode import Episode
from sfv_gym.core.files import PathLike
from sfv_gym.core.validation import whole_number
from sfv_gym.stats.arrays import Bools, Floats, Ints

Action = int | NDArray[Any]
Info = dict[str, Any] | None
MAX_BATCH = 65_536  # bounds the memory of one batch, whatever the agent asks for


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
        reads_late_feedback: Under a delay, a step's reward belongs to earlier views. A class whose
            `observe` finds those itself, with `late_feedback(info)`, sets this to True beside it.
            Any other `observe` is called with those views in place of the step's own.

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
    reads_late_feedback = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        observe = vars(cls).get("observe")
        if inspect.isfunction(observe) and not vars(cls).get("reads_late_feedback"):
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

        Raises:
            ValueError: `steps` or `batch_size` is not a count, or an action is out of range.
        """
        episode = env if isinstance(env, Episode) else Episode(env)
        last = math.inf if steps is None else episode.steps + whole_number("steps", steps, 0)
        is_done(self)  # checked once, to keep the steps fast
        while not (episode.ended or self.done or episode.steps >= last):
            wanted = self.batch_size
            if episode.takes_batches and not (wanted == 1 and self.single_steps):
                size = min(whole_number("batch_size", wanted), MAX_BATCH, last - episode.steps)
                tell(self, episode.serve(self.act, int(size)))
                continue
            observation = episode.observation
            action = self.act(observation)
            _, reward, _, _, info = episode.step(action)
            if episode.delayed:
                tell(self, episode.arrived(([observation], [action], [reward])))
            else:
                self.observe(observation, action, reward, info)  # type: ignore[arg-type]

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
        if np.ndim(observation) == 2 and not hasattr(self.problem, "explore_cards"):
            # A community agent need only take one observation at a time.
            return np.array([choose(row) for row in np.asarray(observation)]), state
        return np.asarray(choose(observation)), state

    def exploit(self, users: ArrayLike) -> Action:
        """Choose the explorable card that looks best, and change nothing in the agent.

        If `recommend` takes no `cards`, the choice is among the targets that can be shown. Where
        none can, a least-squares fit of their scores to their features ranks the explorable cards.
        An agent with no `recommend` lets a copy of itself act, with new random draws at each call.

        Args:
            users: What `act` takes.

        Returns:
            Actions in the shape that `act` gives.

        Raises:
            ValueError: `users` do not fit the problem.
        """
        problem = self.problem
        recommend: Any = self.recommend
        if type(self).recommend is Agent.recommend or not hasattr(problem, "explore_cards"):
            parts = {id(problem): problem, id(self.rng): self.rng.spawn(1)[0]}
            return copy.deepcopy(self, parts).act(users)
        takes_cards = "cards" in inspect.signature(recommend).parameters
        others = {"cards": problem.explore_cards} if takes_cards else {}
        advice = recommend(problem.check_users(users), **others)
        ranked_them = takes_cards and advice.n_cards == len(problem.explore_cards)
        best = np.asarray(advice.best) if ranked_them else _best_explorable(problem, advice)
        return best if np.ndim(users) == 2 else int(best[0])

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


def is_done(agent: Agent) -> bool:
    """The agent's `done`. A method would pass for True, and end every run before it began."""
    if callable(done := agent.done):
        raise ValueError("done must be True or False, not a method. Put @property above it")
    return bool(done)


def tell(agent: Agent, feedback: Feedback) -> None:
    """Let the agent observe this feedback, if there is any."""
    if len(feedback[2]):
        agent.observe(*feedback, {})


def _best_explorable(problem: Any, advice: Answer) -> Ints:
    """Each user's best explorable card, from advice about the targets."""
    places = _explorable_targets(problem)
    if places.max() < 0:
        weights = advice.scores @ _score_weights(problem)
        return np.asarray((weights @ problem.explore_cards.T).argmax(axis=1))
    shown = np.where(places >= 0, advice.scores, -np.inf).argmax(axis=1)
    return np.where(places[advice.best] >= 0, places[advice.best], places[shown])


@lru_cache(maxsize=1)
def _explorable_targets(problem: Any) -> Ints:
    """Each target's place among the explorable cards, or −1. Cards without ids go by features."""
    sides = problem.explore_ids, problem.target_ids
    if None in sides:
        if np.array_equal(problem.explore_cards, problem.target_cards):
            return np.arange(len(problem.target_cards))
        sides = [*map(bytes, problem.explore_cards)], [*map(bytes, problem.target_cards)]
    places = {card: place for place, card in enumerate(sides[0])}
    return np.array([places.get(card, -1) for card in sides[1]])


@lru_cache(maxsize=1)
def _score_weights(problem: Any) -> Floats:
    """Turns the targets' scores into the weight of each card feature, whatever their offset."""
    return np.linalg.pinv((problem.target_cards - problem.target_cards.mean(axis=0)).T, 1e-6)
