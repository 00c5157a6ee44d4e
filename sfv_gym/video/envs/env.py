"""`SFVTransductive-v0`."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from sfv_gym.core.delay import Feedback
from sfv_gym.core.description import Description
from sfv_gym.core.validation import index, indices, one_of, optional_seed, whole_number
from sfv_gym.stats.arrays import Floats
from sfv_gym.stats.least_squares import Tally
from sfv_gym.video.envs import description, scoring
from sfv_gym.video.envs.dynamics import Dynamics
from sfv_gym.video.envs.render import frame
from sfv_gym.video.envs.settings import Settings
from sfv_gym.video.envs.traffic import Traffic
from sfv_gym.video.envs.wrapped_users import scored_users_through
from sfv_gym.video.worlds.checks import user_rows


class VideoEnv(gym.Env[Any, Any]):
    """Show one card to each arriving user, in order to learn which targets to give whom.

    ## Observation
    The arriving user's features, as a 1-D float32 `Box`.

    ## Action
    An index into `problem.explore_cards`.

    ## Reward
    A view time or a click, drawn around that user's true mean for that card. With a `delay`, it is
    the sum of the rewards that arrive at this step, and `info["feedback"]` lists their users,
    actions and rewards.

    ## Episode end
    It terminates when `budget` users have been served.

    ## Arguments
    - `world`: a preset's name, a saved world's path, or a `World`. `world_seed` fixes a preset, and
      `world_options` is a dict of its parameters.
    - `new_world`: draw the preset anew, cards and all, at each reset, from that reset's seed.
    - `scenario`: which cards may be shown; one of `world.scenarios`.
    - `noise`, `budget`, `k`, `eps_high`, `eps_low`, `among_top`, `delta`: as in `Problem`.
    - `noise_known`: whether agents are told the noise.
    - `rewards`: `gaussian`, `clicks`, `heavy_tailed` or `observed`.
    - `drift`: `gradual`, `sudden`, a size from 0 to 1, or a dict with `kind` and its times.
    - `delay`: a number of steps, or a dict with `kind` (`fixed`, `random`, `view_time`) and `mean`.
    - `scored_users`: score on at most this many of the held-out users.

    The seed of `reset` fixes the arrivals and the noise, however the steps are batched.

    Args:
        render_mode: `ansi` or `rgb_array`, which show what was explored and what it yielded.
        **settings: the arguments above.

    Attributes:
        problem: all that an agent may know.
        world: the truth.
        horizon: the budget.
        delayed: whether feedback comes late.
        own_rewards: whether a step gives its own view's reward despite a delay, and leaves what
            arrived to `feedback`. `run` sets it, so that wrappers meet each reward beside its view.
            A reset clears it.

    Raises:
        ValueError: if an argument is unknown or wrong, an action is not a card, or a step is taken
            outside an episode.

    Examples:
        >>> import gymnasium as gym
        >>> env = gym.make("sfv_gym:SFVTransductive-v0", world="clicks", budget=1)
        >>> user, info = env.reset(seed=0)
        >>> user, click, terminated, truncated, info = env.step(17)
        >>> click in (0, 1), terminated
        (True, True)
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012
    arguments = description.ARGUMENTS

    _left: int

    def __init__(self, *, render_mode: str | None = None, **settings: Any) -> None:
        if render_mode is not None:
            self.render_mode = one_of("render_mode", render_mode, self.metadata["render_modes"])
        self._settings = Settings.of(settings)
        self._enter(Dynamics(self._settings), np.random.default_rng(0))
        self.observation_space, self.action_space = self._dynamics.spaces()
        self._left, self._started = 0, False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=optional_seed(seed))
        self._enter(self._dynamics.for_episode(self.np_random), self.np_random)
        self._left, self._started = self.horizon, True
        # Gymnasium's own vector environments pass this on at their step that only resets.
        return self.observation(), {"feedback": self.feedback} if self.delayed else {}

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        if not self._left:
            self._refuse(1)
        if type(action) is not int or not 0 <= action < self._n_cards:
            action = index("action", action, self._n_cards)
        reward, following = self._traffic.serve_one(action)
        self._left = left = self._left - 1
        if self._tally:
            self._tally.add(np.array([action]), np.array([reward]))
        if not self.delayed or self.own_rewards:
            return following, reward, not left, False, {}
        arrived = self._traffic.arrived
        return following, sum(arrived[2], 0.0), not left, False, {"feedback": arrived}

    @property
    def feedback(self) -> Feedback:
        """The users, actions and rewards that arrived late, during the last step or batch."""
        return self._traffic.arrived

    @property
    def view_numbers(self) -> tuple[int, list[int]]:
        """The last `step`'s view, and those of its `feedback`, counted from 0."""
        return self._traffic.served - 1, self._traffic.numbers

    @property
    def ended(self) -> bool:
        """Whether no user can be served before the next reset."""
        return not self._left

    @property
    def scored_users(self) -> Floats:
        """The features of the held-out users on whom `evaluate` scores an agent."""
        return self._dynamics.scored_users()

    def observation(self) -> Floats:
        """Look at the user who is waiting for a card.

        Returns:
            That user's features.
        """
        return np.array(self._traffic.upcoming(1)[0])

    def upcoming(self, n: int) -> Floats:
        """Look at the next users without serving them.

        Args:
            n: how many. Fewer are given if the budget ends first.

        Returns:
            Their features, shape (n, user features).

        Raises:
            ValueError: if `n` is negative, or no episode is under way.
        """
        if not self._left:
            self._refuse(n)
        return self._traffic.upcoming(min(whole_number("n", n, 0), self._left))

    def step_batch(self, actions: ArrayLike) -> Floats:
        """Serve several users at once.

        Args:
            actions: a card for each of the `upcoming` users.

        Returns:
            The rewards that single steps would give.

        Raises:
            ValueError: if an action is not a card, or the budget has too few views left.
        """
        n = np.size(actions)
        if n > self._left or not self._started:
            self._refuse(n)
        shown = indices("actions", actions, self._n_cards, n)
        rewards, places = self._traffic.serve(shown)
        self._left -= n
        if self._tally:
            self._tally.add(shown, rewards)
        if places is None or self.own_rewards:
            return rewards
        return np.bincount(places, self.feedback[2], n).astype(float)

    def means(self, users: ArrayLike | slice) -> Floats:
        """The true mean rewards, with the drift of this episode so far.

        Args:
            users: row numbers of `world.users`, a boolean mask or a slice.

        Returns:
            Shape (n, cards). The columns follow `world.cards`.
        """
        rows = user_rows(users, len(self.world.users))
        return self._dynamics.truth(self._traffic.served).means(rows)

    def evaluate(self, agent: object, users: ArrayLike | None = None) -> dict[str, float]:
        """Score an agent on the held-out users, and this episode's exploration so far.

        Args:
            agent: its recommendations are compared with the truth as it is now. A model that has
                only `predict`, such as Stable-Baselines3's, is scored on the card that it chooses.
            users: how `scored_users` look to the agent, if a wrapper changes observations.

        Returns:
            Each metric by name.

        Raises:
            ValueError: if the agent was built for other cards, or its answer is malformed.
        """
        return scoring.evaluate(self._traffic, agent, users)

    def evaluate_through(
        self, env: gym.Env[Any, Any], agent: object, altered: bool = False
    ) -> dict[str, float]:
        """`evaluate`, for an agent that sees its users through wrappers.

        Args:
            env: this environment, inside its wrappers.
            agent: the agent to score.
            altered: a wrapper was seen to change an observation, though none declares it.

        Returns:
            Each metric by name.
        """
        return self.evaluate(agent, scored_users_through(env, self.scored_users, altered))

    def describe(self) -> Description:
        """This environment's metrics and figures, for the benchmark.

        Returns:
            The description of the arguments that it was built with.
        """
        return description.describe(self._dynamics, self._settings)

    def sample_floor(self) -> float | None:
        """The fewest views that any sound stopping rule can average.

        Returns:
            That number, or None unless the goal is the best card for one fixed linear taste.
        """
        return description.floor(self._dynamics)

    def render(self) -> Any:
        return self._tally and frame(self.render_mode, self._tally, self.problem)

    def _enter(self, dynamics: Dynamics, source: np.random.Generator) -> None:
        """Start afresh in the world of `dynamics`, with arrivals and luck drawn from `source`."""
        self._dynamics, self._traffic = dynamics, Traffic(dynamics, source)
        self.world, self.problem, self.horizon = dynamics.world, dynamics.problem, dynamics.budget
        self._n_cards = len(self.problem.explore_cards)
        self._tally = Tally.empty(self._n_cards) if self.render_mode else None
        self.delayed, self.own_rewards = bool(dynamics.delay), False

    def _refuse(self, n: int) -> None:
        if not self._started:
            raise ValueError("Call reset() before the first step")
        if self._left:
            raise ValueError(f"{n} actions were given, but the budget has only {self._left} left")
        raise ValueError(
            f"The episode has ended: its budget of {self.horizon} is spent. Call reset()"
        )
