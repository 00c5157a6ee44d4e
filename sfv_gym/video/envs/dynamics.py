"""What a card earns in one scenario of a world, and how that moves with time."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from sfv_gym.core.validation import one_of
from sfv_gym.stats.arrays import Floats, Ints, blocks
from sfv_gym.stats.threads import one_thread
from sfv_gym.video.envs.settings import Settings
from sfv_gym.video.problem import Problem
from sfv_gym.video.worlds.delay import Delay
from sfv_gym.video.worlds.drift import Drift, new_tastes
from sfv_gym.video.worlds.model import LINKS, RewardModel
from sfv_gym.video.worlds.presets import make_world
from sfv_gym.video.worlds.rewards import kind_of_rewards, require_suitable
from sfv_gym.video.worlds.synthetic.people import USER_BOUNDS, USER_FEATURES

# Tags that keep these streams apart from an agent's, even when both come from one seed.
_AVERAGE_STREAM, _DRIFT_STREAM = 0x44_45_4C, 0x44_52_49
_AVERAGED_VIEWS = 50_000  # from which the length of an average view is estimated


class Dynamics:
    """One scenario of one world. It never changes; an episode's randomness is in `Traffic`.

    Time is the number of steps `served` so far, and a card is an index into the explorable cards.
    `means` gives the mean rewards of many views, and `mean` that of one.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.world = world = make_world(settings.world, settings.world_seed, settings.world_options)
        name = next(iter(world.scenarios)) if settings.scenario is None else settings.scenario
        self.scenario_name = one_of("scenario", name, world.scenarios)
        self.scenario = world.scenarios[name]
        self.rewards = kind_of_rewards(world, settings.rewards, settings.noise)
        self.drift = Drift.of(settings.chosen("drift", world))
        self.delay = Delay.of(settings.chosen("delay", world))
        self.problem = self._problem()
        self.budget: int = self.problem.budget or 0
        world.require_budget(self.budget)
        # The scored users are spread evenly over the held-out ones, which may be sorted.
        n = min(settings.scored_users or world.n_scored, world.n_scored)
        self.scored: Ints = world.n_explored + np.arange(n) * world.n_scored // n

        self._start = world.model
        self.model = self._start.of_cards(self.scenario.explore)
        if settings.rewards not in (None, world.rewards):
            require_suitable(self.model, str(settings.rewards), self.rewards)
        self._change: RewardModel | None = None
        if self.drift:
            self._add_drift()
        self.means = ViewMeans(self.model, self._change, single=False).of
        self.mean = ViewMeans(self.model, self._change, single=True).of
        if self.delay and self.delay.kind == "view_time":
            self.delay = replace(self.delay, per_reward=self.delay.mean / self._average_view())

    def for_episode(self, source: np.random.Generator) -> Dynamics:
        """These dynamics or, with `new_world`, those of a world drawn from `source`."""
        if not self.settings.new_world:
            return self
        return Dynamics(replace(self.settings, world_seed=int(source.integers(2**63))))

    def spaces(self) -> tuple[spaces.Box, spaces.Discrete[np.int64]]:
        """New observation and action spaces, which hold for every episode."""
        # Presets either draw their users in one way, or have the same users in every world.
        drawn = self.settings.new_world and self.world.user_feature_names == USER_FEATURES
        low, high = USER_BOUNDS if drawn else self.world.user_bounds
        margin = np.where(low == high, np.maximum(1, np.abs(low) / 100), 0).astype(np.float32)
        return spaces.Box(low - margin, high + margin), spaces.Discrete(len(self.scenario.explore))

    def scored_users(self) -> Floats:
        """The features of the users who are scored."""
        return self.world.users.take(self.scored, axis=0)

    def truth(self, served: int) -> RewardModel:
        """The model of all the world's cards at this time."""
        progress = self.drift.progress(served, self.budget) if self.drift else 0.0
        if not progress:
            return self._start
        return replace(self._start, table=self._start.table + progress * self._moves)

    def traits(self, who: Ints) -> tuple[Ints, Floats]:
        """These users' kinds, and their levels if the world has any."""
        kinds, levels = self.model.kinds, self.model.levels
        return kinds.take(who), np.empty(0) if levels is None else levels.take(who)

    def wait(self, drawn: Any, reward: Any) -> Any:
        """The steps that a view waits, or each of many views, once rounded down."""
        per_reward = self.delay.per_reward if self.delay else 0.0
        return (reward > 0) * (reward * per_reward + 0.5) if per_reward else drawn

    def best(self, who: Ints, progress: Floats) -> Floats:
        """The highest of `means` over the cards."""
        if not self._change:
            return self.model.extremes(who)
        kinds, best = self.model.kinds.take(who), np.empty(len(who))
        for block in blocks(len(who), len(self.scenario.explore)):
            moved = progress[block, None] * self._change.tastes(kinds[block])
            best[block] = (self.model.tastes(kinds[block]) + moved).max(axis=1)
        return self.model.adjust(best, who)

    def _problem(self) -> Problem:
        world, settings, ids = self.world, self.settings, self.world.card_ids
        goal = ("k", "eps_high", "eps_low", "among_top")
        return Problem(
            world.cards[self.scenario.explore],
            world.cards[self.scenario.targets],
            world.users.shape[1],
            **{name: settings.chosen(name, world.goal) for name in goal},
            delta=settings.delta,
            noise=self.rewards.noise if settings.chosen("noise_known", world) else None,
            budget=settings.chosen("budget", world),
            user_feature_names=world.user_feature_names,
            user_bounds=world.user_bounds,
            card_feature_names=world.card_feature_names,
            explore_ids=ids and [ids[card] for card in self.scenario.explore],
            target_ids=ids and [ids[card] for card in self.scenario.targets],
        )

    def _add_drift(self) -> None:
        world, start = self.world, self._start
        rng = np.random.default_rng([int(self.settings.world_seed), _DRIFT_STREAM])
        with one_thread():
            ends = new_tastes(start.table, world.cards, rng, linear=world.theta is not None)
        self._moves = ends - start.table
        if np.abs(self._moves).max() <= 1e-12 * np.abs(start.table).max():
            raise ValueError("drift would change nothing in this world: its cards are too alike")
        # New tastes must not take a mean out of the range of its kind of reward.
        low, high = np.clip(start.limits, *self.rewards.limits).tolist()
        limits = {"low": low, "high": high}
        finite = {name: limit for name, limit in limits.items() if math.isfinite(limit)}
        self._start, self.model = replace(start, **finite), replace(self.model, **finite)
        try:
            replace(start, table=ends)
        except ValueError as error:
            raise ValueError(f"drift would leave this world's model invalid: {error}") from error
        change = RewardModel(self._moves, start.kinds, start.mixes)
        self._change = change.of_cards(self.scenario.explore)

    def _average_view(self) -> float:
        rng, n = np.random.default_rng(_AVERAGE_STREAM), _AVERAGED_VIEWS
        kinds, levels = self.traits(rng.integers(self.world.n_explored, size=n))
        means = self.means(kinds, levels, rng.integers(len(self.scenario.explore), size=n), 0)
        return float(self.rewards.reward(means, self.rewards.draws(rng, n)).clip(0).mean()) or 1.0

    def __deepcopy__(self, memo: dict[int, Any]) -> Dynamics:
        return self


class ViewMeans:
    """Mean rewards, for arrays or for a `single` view. Plain numbers are many times faster."""

    def __init__(self, model: RewardModel, change: RewardModel | None, *, single: bool) -> None:
        self._taste: Any = model.taste if single else model.paired_tastes
        self._change: Any = change and (change.taste if single else change.paired_tastes)
        self._link = None if model.levels is None else LINKS[model.link]
        self._limits = None if model.low is None and model.high is None else model.limits
        self._clip: Any = _clip if single else np.clip

    def of(self, kind: Any, level: Any, card: Any, progress: Any) -> Any:
        """For a user of this kind and level, once tastes have moved by `progress`."""
        mean = self._taste(kind, card)
        if self._change:
            mean += progress * self._change(kind, card)
        if self._link:
            mean = self._link(mean, level)
        return self._clip(mean, *self._limits) if self._limits else mean


def _clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value
