"""`SFVTransductive-v0`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.validation import index, indices, one_of
from sfv_gym.video.dynamics import Dynamics, Settings, Traffic
from sfv_gym.video.metrics import score

if TYPE_CHECKING:
    from sfv_gym.agent import Agent

_QUEUE = 1_024  # arrivals drawn ahead, which is what makes one step cheap


class VideoEnv(gym.Env[Any, Any]):
    """Show one card to each arriving user, in order to learn which targets to give whom.

    ## Observation
    The arriving user's features, as a 1-D float32 `Box`.

    ## Action
    An index into `problem.explore_cards`.

    ## Reward
    The view time: xᵀθ(u) plus noise. With `rewards="clicks"`, 1 with that probability, else 0.

    ## Episode end
    It terminates when `budget` users have been served.

    ## Arguments
    - `world`: a preset's name, a saved world's path, or a `World`. `world_seed` fixes a preset.
    - `scenario`: `target_in_explore`, `explore_in_target`, `disjoint` or `overlap`.
    - `noise`, `budget`, `k`, `eps_high`, `eps_low`, `among_top`, `delta`: as in `Problem`.
    - `noise_known`: whether agents are told the noise.
    - `rewards`: `view_time` or `clicks`.

    The seed of `reset` fixes the arrivals and the noise, however the steps are batched.
    """

    _left: int
    _front: int
    _earned: float
    _users: Floats
    _mixes: Floats

    def __init__(self, *, render_mode: str | None = None, **settings: Any) -> None:
        for name in settings:
            one_of("argument", name, Settings.__dataclass_fields__)
        self.render_mode = render_mode
        self._dynamics = dynamics = Dynamics(Settings(**settings))
        self.world, self.problem = dynamics.world, dynamics.problem
        self.observation_space, self.action_space = dynamics.spaces()
        self.horizon = dynamics.budget
        self._n_cards = len(self.problem.explore_cards)
        self._traffic: Traffic | None = None
        self._clear()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        self._clear()
        self._traffic, self._left = Traffic(self._dynamics, self.np_random), self.horizon
        self._queue(1)
        return self.observation(), {}

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        if not self._left:
            self._refuse(1)
        if type(action) is not int or not 0 <= action < self._n_cards:
            action = index("action", action, self._n_cards)
        if self._front + 1 == len(self._who):
            self._queue(2)
        dynamics, front = self._dynamics, self._front
        mean = float(self._mixes[front].dot(dynamics.card_means[action]))
        self._earned += mean
        self._front, self._left = front + 1, self._left - 1
        reward = dynamics.reward(mean, self._draws.item(front))
        return self._users[front + 1].copy(), reward, not self._left, False, {}

    @property
    def ended(self) -> bool:
        return not self._left

    def observation(self) -> Floats:
        """The user who is waiting for a card."""
        return np.array(self._users[self._front])

    def upcoming(self, n: int) -> Floats:
        """The next `n` users, or as many as the budget allows, without serving them."""
        if not self._left:
            self._refuse(n)
        n = min(n, self._left)
        self._queue(n + 1)
        return self._users[self._front : self._front + n].copy()

    def step_batch(self, actions: Any) -> Floats:
        """Serve the next `len(actions)` users, as that many steps would; returns their rewards."""
        n = len(actions)
        if n > self._left:
            self._refuse(n)
        shown = indices("actions", actions, self._n_cards, n)
        self._queue(n + 1)
        served = slice(self._front, self._front + n)
        means = self._dynamics.means(self._who[served], shown)
        self._earned += float(means.sum())
        self._front, self._left = self._front + n, self._left - n
        return np.asarray(self._dynamics.reward(means, self._draws[served]))

    def evaluate(self, agent: Agent, users: Any = None) -> dict[str, float]:
        """Score `agent` on the held-out users, and this episode's exploration so far.

        `users` is how those users look to the agent, if a wrapper changes observations.
        """
        self._settle()
        regret = self._dynamics.best_total(self._visits) - self._earned
        return {
            **score(agent, self.world, self.problem, users),
            "samples": int(self._visits.sum()),
            "exploration_regret": max(regret, 0.0),
        }

    def _clear(self) -> None:
        self._left, self._front, self._settled, self._earned = 0, 0, 0, 0.0
        self._who: Ints = np.empty(0, np.intp)
        self._draws: Floats = np.empty(0)
        self._visits = np.zeros(len(self._dynamics.mixes), np.int64)

    def _queue(self, n: int) -> None:
        """Have at least `n` users waiting."""
        if self._front + n <= len(self._who):
            return
        assert self._traffic is not None
        self._settle()
        who, draws = self._traffic.draw(max(n, _QUEUE))
        self._who = np.concatenate([self._who[self._front :], who])
        self._draws = np.concatenate([self._draws[self._front :], draws])
        self._front = self._settled = 0
        self._users = self.world.users.take(self._who, axis=0)
        self._mixes = self._dynamics.mixes.take(self._dynamics.kinds.take(self._who), axis=0)

    def _settle(self) -> None:
        """Count the users served since the last call."""
        np.add.at(self._visits, self._dynamics.kinds[self._who[self._settled : self._front]], 1)
        self._settled = self._front

    def _refuse(self, n: int) -> None:
        if self._traffic is None:
            raise ValueError("Call reset() before the first step")
        if self._left:
            raise ValueError(f"{n} actions were given, but the budget has only {self._left} left")
        raise ValueError(
            f"The episode has ended: its budget of {self.horizon} is spent. Call reset()"
        )
