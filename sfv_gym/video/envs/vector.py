"""`SFVTransductive-v0` for `gym.make_vec`."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from sfv_gym.core.delay import COLUMNS, Feedback
from sfv_gym.core.validation import indices, one_of, optional_seed, whole_number
from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.stats.least_squares import Tally
from sfv_gym.video.envs import scoring
from sfv_gym.video.envs.dynamics import Dynamics
from sfv_gym.video.envs.env import VideoEnv
from sfv_gym.video.envs.render import frame
from sfv_gym.video.envs.settings import Settings
from sfv_gym.video.envs.traffic import Traffic

MAX_ENVS = 1_000_000


class VideoVectorEnv(VectorEnv[Any, Any, Any]):
    """`num_envs` episodes in one world, each with its own arrivals and noise.

    All episodes end on the same step. With a `delay`, each reward is the sum of those that arrive
    in that episode. `info["feedback"]` is then a dict of their `users`, `actions` and `rewards`,
    with a row for each episode. The rows are padded to one length, and `arrived` marks the views.

    Args:
        num_envs: the number of episodes.
        autoreset_mode: an `AutoresetMode` or its value. With `NextStep`, the step after the end
            only resets: it ignores its actions, its rewards are 0, and its `info` tells an agent's
            `observe` that there is no feedback. With `SameStep` every step is a real one. With
            `Disabled`, call `reset` yourself.
        max_episode_steps: truncate the episodes after this many steps.
        render_mode: as for `VideoEnv`. `render` gives a frame for each episode.
        **settings: the arguments of `VideoEnv`.

    Raises:
        ValueError: as `VideoEnv` does.
    """

    metadata = {**VideoEnv.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    _ended: bool
    _tallies: list[Tally]

    def __init__(
        self,
        num_envs: int = 1,
        *,
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        self.num_envs = whole_number("num_envs", num_envs, 1, MAX_ENVS)
        mode = getattr(autoreset_mode, "value", autoreset_mode)
        mode = AutoresetMode(one_of("autoreset_mode", mode, [x.value for x in AutoresetMode]))
        self.autoreset_mode, self.metadata = mode, {**self.metadata, "autoreset_mode": mode}
        unlimited = max_episode_steps in (None, -1)  # -1 is how `gym.make` says so
        self._limit = None if unlimited else whole_number("max_episode_steps", max_episode_steps)
        if render_mode is not None:
            self.render_mode = one_of("render_mode", render_mode, self.metadata["render_modes"])
        self._enter(Dynamics(Settings.of(settings)), np.random.default_rng(0))
        self.single_observation_space, self.single_action_space = self._dynamics.spaces()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._started, self._scored = False, self._traffic

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        if options and not np.all(options.get("reset_mask", True)):
            raise ValueError(
                "These episodes reset together; for a reset_mask, pass vectorization_mode='sync'"
            )
        super().reset(seed=optional_seed(seed))
        users = self._restart()
        self._started, self._scored = True, self._traffic
        return users, {}

    def step(self, actions: Any) -> tuple[Floats, Floats, Any, Any, dict[str, Any]]:
        if not self._started:
            raise ValueError("Call reset() before the first step")
        traffic, n = self._traffic, self.num_envs
        terminated, truncated = np.zeros(n, bool), np.zeros(n, bool)
        if self._ended:
            if self.autoreset_mode == AutoresetMode.DISABLED:
                raise ValueError("The episodes have ended, and autoreset is disabled. Call reset()")
            nobody = np.zeros(0, np.intp)
            info = _by_episode((self.world.users[:0], nobody, np.zeros(0)), nobody, n)
            return self._restart(), np.zeros(n), terminated, truncated, info
        shown = indices("actions", actions, self._n_cards, n)
        (rewards, episodes), info, self._scored = traffic.serve(shown), {}, traffic
        for row, tally in enumerate(self._tallies):
            tally.add(shown[[row]], rewards[[row]])
        if episodes is not None:
            rewards = np.bincount(episodes, traffic.arrived[2], n).astype(float, copy=False)
            info = _by_episode(traffic.arrived, episodes, n)
        self._step += 1
        users = traffic.upcoming(n)
        if self._step in (self.horizon, self._limit):
            terminated[:], truncated[:] = self._step == self.horizon, self._step == self._limit
            self._ended = True
            if self.autoreset_mode == AutoresetMode.SAME_STEP:
                users, info = self._restart(), info | _final(users)
        return users, rewards, terminated, truncated, info

    def evaluate(self, agent: object) -> dict[str, float]:
        """Score an agent as `VideoEnv.evaluate` does, in the episodes of the latest real step.

        Args:
            agent: its recommendations are compared with the truth as it was after that step.

        Returns:
            Each metric by name. `samples` and `exploration_regret` are sums over the episodes.
        """
        return scoring.evaluate(self._scored, agent, None)

    def render(self) -> Any:
        return tuple(frame(self.render_mode, one, self.problem) for one in self._tallies) or None

    def _restart(self) -> Floats:
        """Begin the next episodes, and return their first users."""
        self._enter(self._dynamics.for_episode(self.np_random), self.np_random)
        return self._traffic.upcoming(self.num_envs)

    def _enter(self, dynamics: Dynamics, source: np.random.Generator) -> None:
        self._dynamics, self._traffic = dynamics, Traffic(dynamics, source, self.num_envs)
        self.world, self.problem, self.horizon = dynamics.world, dynamics.problem, dynamics.budget
        self._n_cards, self._step, self._ended = len(self.problem.explore_cards), 0, False
        watched = self.num_envs if self.render_mode else 0
        self._tallies = [Tally.empty(self._n_cards) for _ in range(watched)]


def _by_episode(arrived: Feedback, episodes: Ints, n: int) -> dict[str, Any]:
    """The info that reports these views, which are in the order of their `episodes`.

    As Gymnasium asks, each entry has a row for every episode, and a mask under its name with `_`.
    """
    counts, everywhere = np.bincount(episodes, minlength=n), np.ones(n, bool)
    marks = np.arange(counts.max()) < counts[:, None]
    rows = marks.cumsum().reshape(marks.shape) - 1
    padded = {name: x.take(rows, axis=0) for name, x in zip(COLUMNS, arrived, strict=True)}
    padded["actions"] = np.where(marks, padded["actions"], -1)  # which no agent accepts
    padded["rewards"] *= marks
    padded["arrived"] = marks
    return {"feedback": padded | {f"_{x}": everywhere for x in padded}, "_feedback": everywhere}


def _final(users: Floats) -> dict[str, Any]:
    """The entries that Gymnasium's same-step autoreset adds to the last step's info."""
    final, ended = np.fromiter(users, object, len(users)), np.ones(len(users), bool)
    return {"final_obs": final, "_final_obs": ended, "final_info": {}, "_final_info": ended.copy()}
