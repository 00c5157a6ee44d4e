"""One episode of an environment, as an agent's `learn` sees it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, Protocol, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from sfv_gym.core.delay import Feedback, joined
from sfv_gym.core.validation import indices, optional_seed, whole_number

# Bounds the memory of one batch, whatever the agent asks for.
MAX_BATCH = 65_536


class Player(Protocol):
    """What the loop asks of an agent."""

    single_steps: bool

    @property
    def done(self) -> bool: ...
    @property
    def batch_size(self) -> int: ...
    def act(self, users: Any, /) -> Any: ...
    def observe(self, users: Any, actions: Any, rewards: Any, info: Any = None, /) -> None: ...


class Episode(gym.Wrapper[Any, Any, Any, Any]):
    """Resets `env` once, with `seed`, and never again.

    A later `reset` returns the current observation, so an agent that owns its loop meets the same
    users as any other and cannot wipe the episode before it is scored.

    At each of `checkpoints` (step counts) it calls `on_checkpoint` with the feedback that is due,
    and that the agent has not been told yet. `on_feedback` is told every (observations, actions,
    rewards), always as a batch.

    Where the environment has a delay, `play` tells the agent each reward once it is due, and never
    those that are still out at the end. An agent that calls `step` itself gets them at once.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        seed: int | None = None,
        checkpoints: Iterable[int] = (),
        on_checkpoint: Callable[[list[Feedback]], None] = lambda untold: None,
        on_feedback: Callable[[Feedback], None] | None = None,
    ) -> None:
        super().__init__(env)
        self.observation, self._info = env.reset(seed=optional_seed(seed))
        self.steps, self.ended = 0, False
        base: Any = env.unwrapped
        self._base, self._delayed = base, getattr(base, "delayed", False)
        if self._delayed:
            base.own_rewards = True
        # By number, each view whose reward is still out, as it looked through the wrappers.
        self._as_seen: dict[int, Feedback] = {}
        # Whether a wrapper has shown some user otherwise than the environment did.
        self.altered = False
        self._watching = bool(layers(env)) and hasattr(env.unwrapped, "upcoming")
        if self._watching:
            self._watch()
        self._checkpoints = [math.inf, *sorted(set(checkpoints), reverse=True)]
        self._on_checkpoint, self._on_feedback = on_checkpoint, on_feedback

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        return self.observation, dict(self._info)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self.ended:
            raise ValueError("The episode has ended: an agent gets one episode in a run")
        if self.steps == self._checkpoints[-1]:
            self._checkpoints.pop()
            self._on_checkpoint([])
        outcome = self.env.step(action)
        if self._on_feedback:
            self._on_feedback(([self.observation], [action], [outcome[1]]))
        self.observation, self.ended = outcome[0], outcome[2] or outcome[3]
        self.steps += 1
        if self._watching:
            self._watch()
        return outcome

    def play(self, agent: Player, steps: int | None = None) -> None:
        """The act and observe loop; in batches when no wrapper needs to see each step."""
        last = math.inf if steps is None else self.steps + whole_number("steps", steps, 0)
        batched = _takes_batches(self.env)
        while not (self.ended or agent.done or self.steps >= last):
            wanted = agent.batch_size
            if batched and not (wanted == 1 and agent.single_steps):
                size = min(whole_number("batch_size", wanted), MAX_BATCH, last - self.steps)
                self._play_batch(agent, int(size))
            else:
                observation = self.observation
                action = agent.act(observation)
                _, reward, _, _, info = self.step(action)
                if not self._delayed:
                    agent.observe(observation, action, reward, info)
                    continue
                view = [observation], [action], [reward]
                tell(agent, [self._base.feedback] if batched else self._arrived_as_seen(view))

    def _arrived_as_seen(self, view: Feedback) -> list[Feedback]:
        """The views that the environment reports after this one, as the wrappers showed them."""
        number, arrived = self._base.view_numbers
        self._as_seen[number] = view
        return [self._as_seen.pop(x) for x in arrived if x in self._as_seen]

    def _watch(self) -> None:
        if not np.array_equal(self.observation, self._base.observation()):
            self.altered, self._watching = True, False

    def _play_batch(self, agent: Player, size: int) -> None:
        env = self._base
        users = env.upcoming(size)
        actions = indices(
            "actions", np.atleast_1d(agent.act(users)), env.action_space.n, len(users)
        )
        rewards, due = np.empty(len(users)), []

        def serve(part: slice) -> None:
            rewards[part] = env.step_batch(actions[part])
            due.append(
                env.feedback if self._delayed else (users[part], actions[part], rewards[part])
            )

        served = 0
        while self._checkpoints[-1] < self.steps + len(users):
            serve(slice(served, served := int(self._checkpoints.pop()) - self.steps))
            self._on_checkpoint(due)
        serve(slice(served, None))
        self.steps += len(users)
        self.observation, self.ended = env.observation(), env.ended
        if self._on_feedback:
            self._on_feedback((users.copy(), actions.copy(), rewards.copy()))
        tell(agent, due)


def tell(agent: Player, batches: Iterable[Feedback]) -> None:
    """Let the agent observe all of this feedback at once, if there is any."""
    if len((feedback := joined(batches))[2]):
        agent.observe(*feedback, {})


def _takes_batches(env: gym.Env[Any, Any]) -> bool:
    """Whether `step_batch` equals that many steps: no wrapper or subclass has changed `step`."""
    bare = all(type(layer) in (OrderEnforcing, PassiveEnvChecker) for layer in layers(env))
    stepper = next(cls for cls in type(env.unwrapped).__mro__ if "step" in vars(cls))
    return bare and "step_batch" in vars(stepper)


def layers(env: gym.Env[Any, Any]) -> list[gym.Wrapper[Any, Any, Any, Any]]:
    """The wrappers around an environment, outermost first."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else []
