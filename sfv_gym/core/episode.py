"""One episode of an environment, as an agent's `learn` sees it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from sfv_gym.core.delay import Feedback, joined
from sfv_gym.core.validation import indices, optional_seed


class Episode(gym.Wrapper[Any, Any, Any, Any]):
    """Resets `env` once, with `seed`, and never again.

    A later `reset` returns the current observation, so an agent that owns its loop meets the same
    users as any other and cannot wipe the episode before it is scored.

    At each of `checkpoints` (step counts) it calls `on_checkpoint` with the feedback that is due,
    and that the agent has not been told yet. `on_feedback` is told every (observations, actions,
    rewards), always as a batch.

    Where the environment is `delayed`, `step` gives the view's own reward at once, which suits an
    agent that owns its loop. Any other is told only what has `arrived`.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        seed: int | None = None,
        checkpoints: Iterable[int] = (),
        on_checkpoint: Callable[[Feedback], None] = lambda untold: None,
        on_feedback: Callable[[Feedback], None] | None = None,
    ) -> None:
        super().__init__(env)
        self.observation, self._info = env.reset(seed=optional_seed(seed))
        self.steps, self.ended = 0, False
        base: Any = env.unwrapped
        self._base, self.delayed = base, getattr(base, "delayed", False)
        self.takes_batches = _takes_batches(env)
        if self.delayed:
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
            self._on_checkpoint(joined([]))
        outcome = self.env.step(action)
        if self._on_feedback:
            self._on_feedback(([self.observation], [action], [outcome[1]]))
        self.observation, self.ended = outcome[0], outcome[2] or outcome[3]
        self.steps += 1
        if self._watching:
            self._watch()
        return outcome

    def arrived(self, view: Feedback) -> Feedback:
        """The views that the environment reports after this one, as the wrappers showed them."""
        if self.takes_batches:
            return joined([self._base.feedback])
        number, arrived = self._base.view_numbers
        self._as_seen[number] = view
        return joined(self._as_seen.pop(x) for x in arrived if x in self._as_seen)

    def _watch(self) -> None:
        if not np.array_equal(self.observation, self._base.observation()):
            self.altered, self._watching = True, False

    def serve(self, act: Callable[[Any], Any], size: int) -> Feedback:
        """Show up to `size` users what `act` chooses, and give the feedback that is due."""
        env = self._base
        users = env.upcoming(size)
        actions = indices("actions", np.atleast_1d(act(users)), env.action_space.n, len(users))
        rewards, due = np.empty(len(users)), []

        def step(part: slice) -> None:
            rewards[part] = env.step_batch(actions[part])
            views = users[part], actions[part], rewards[part]
            due.append(env.feedback if self.delayed else views)

        served = 0
        while self._checkpoints[-1] < self.steps + len(users):
            step(slice(served, served := int(self._checkpoints.pop()) - self.steps))
            self._on_checkpoint(joined(due))
        step(slice(served, None))
        self.steps += len(users)
        self.observation, self.ended = env.observation(), env.ended
        if self._on_feedback:
            self._on_feedback((users.copy(), actions.copy(), rewards.copy()))
        return joined(due)


def _takes_batches(env: gym.Env[Any, Any]) -> bool:
    """Whether `step_batch` equals that many steps: no wrapper or subclass has changed `step`."""
    bare = all(type(layer) in (OrderEnforcing, PassiveEnvChecker) for layer in layers(env))
    stepper = next(cls for cls in type(env.unwrapped).__mro__ if "step" in vars(cls))
    return bare and "step_batch" in vars(stepper)


def layers(env: gym.Env[Any, Any]) -> list[gym.Wrapper[Any, Any, Any, Any]]:
    """The wrappers around an environment, outermost first."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else []
