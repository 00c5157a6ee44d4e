"""One episode's arrivals, and what the cards shown to them earn."""

from __future__ import annotations

from itertools import repeat
from typing import TypeVar

import numpy as np

from sfv_gym.core.delay import Feedback
from sfv_gym.stats.arrays import Floats, Ints, blocks
from sfv_gym.video.envs.dynamics import Dynamics
from sfv_gym.video.envs.held_views import held_views

# Tags that keep these streams apart from an agent's, even when both come from one seed.
_ARRIVAL_STREAM, _NOISE_STREAM, _DELAY_STREAM = 0x41_52_52, 0x4E_4F_49, 0x44_45_4C
# Arrivals are drawn before they are needed, which makes a step cheap: this many steps ahead,
# unless that is more than this many users.
_STEPS_AHEAD, _USERS_AHEAD = 1_024, 8_192

Column = TypeVar("Column", Ints, Floats)


class Traffic:
    """A queue of users, each with the luck of their view. Neither depends on the batching.

    Attributes:
        width: how many users are served at the same time: one for each episode of a vector.
        front: the position in the queue of the user who is served next.
        who: the users in the queue, as rows of the world's.
        users: once `unpack` has run, their features.
        views: likewise, each one's kind, level, drift, draw and wait as plain numbers.
        earned: the total mean reward of the cards shown so far.
    """

    def __init__(self, dynamics: Dynamics, source: np.random.Generator, width: int = 1) -> None:
        entropy = int(source.integers(2**63))
        self._arrivals, self._replay, self._noise, self._delays = (
            np.random.default_rng([entropy, tag])
            for tag in (_ARRIVAL_STREAM, _ARRIVAL_STREAM, _NOISE_STREAM, _DELAY_STREAM)
        )
        self.dynamics, self.width = dynamics, width
        self.front, self._first, self.earned = 0, 0, 0.0
        self.who: Ints = np.empty(0, np.intp)
        self.users: list[Floats] = []
        self.views: list[tuple[int, float, float, float, int]] = []
        self._draws: Floats = np.empty(0)
        self._waits: Ints = np.empty(0, np.int64)
        self._progress: Floats = np.empty(0)
        # `regret` draws the same arrivals again from `_replay`, so steps need not record them.
        self._replayed, self._best = 0, 0.0
        if dynamics.delay:
            self._held = held_views(dynamics.delay, width, dynamics.budget)

    @property
    def served(self) -> int:
        """The number of views so far."""
        return self._first + self.front

    def upcoming(self, n: int) -> Floats:
        """The features of the next `n` users."""
        self._fill(n)
        return self.dynamics.world.users.take(self.who[self.front : self.front + n], axis=0)

    def serve(self, shown: Ints) -> tuple[Floats, Ints | None]:
        """The next users' rewards for these cards, and the rewards' delays if there are any."""
        self._fill(len(shown))
        dynamics, part = self.dynamics, slice(self.front, self.front + len(shown))
        means = dynamics.means(self.who[part], shown, self._progress[part])
        self.front, self.earned = part.stop, self.earned + float(np.add.reduce(means))
        rewards = dynamics.rewards.reward(means, self._draws[part])
        if not dynamics.delay:
            return rewards, None
        return rewards, dynamics.delay.steps(self._waits[part], rewards)

    def withhold(self, shown: Ints, rewards: Floats, delays: Ints) -> tuple[Floats, Feedback]:
        """Hold the views just served. Give the total that arrives with each, and what arrives."""
        n = len(shown)
        who = self.who[self.front - n : self.front]
        totals, who, shown, late = self._held.advance(self.served - n, who, shown, rewards, delays)
        return totals, (self.dynamics.world.users.take(who, axis=0), shown, late)

    def unpack(self) -> int:
        """Have two users or more in `views`, which single steps read, and return `front`."""
        self._fill(2)
        model = self.dynamics.model
        self.users = list(self.dynamics.world.users.take(self.who, axis=0))
        levels = np.empty(0) if model.levels is None else model.levels.take(self.who)
        columns = model.kinds.take(self.who), levels, self._progress, self._draws, self._waits
        self.views = list(zip(*(x.tolist() or repeat(0.0) for x in columns), strict=False))
        return self.front

    def regret(self) -> float:
        """What each served user's best explorable card would have earned, less `earned`."""
        for block in blocks(self.served - self._replayed, 1):
            n = block.stop - block.start
            who, progress = self._arrive(self._replay, n), self._drift(self._replayed, n)
            self._best += float(self.dynamics.best(who, progress).sum())
            self._replayed += n
        return max(self._best - self.earned, 0.0)

    def _fill(self, n: int) -> None:
        """Have at least `n` users waiting."""
        if self.front + n <= len(self.who):
            return
        dynamics, waiting = self.dynamics, slice(self.front, None)
        # Whole steps of a vector, so that nobody is left over to be copied.
        n = max(n, min(_STEPS_AHEAD, _USERS_AHEAD // self.width) * self.width)
        self.who = _joined(self.who[waiting], self._arrive(self._arrivals, n))
        self._draws = _joined(self._draws[waiting], dynamics.rewards.draws(self._noise, n))
        if dynamics.delay:
            self._waits = _joined(self._waits[waiting], dynamics.delay.draws(self._delays, n))
        self._first, self.front, self.views = self.served, 0, []
        self._progress = self._drift(self._first, len(self.who))

    def _arrive(self, rng: np.random.Generator, n: int) -> Ints:
        return (rng.random(n) * self.dynamics.world.n_explored).astype(np.intp)

    def _drift(self, first: int, n: int) -> Floats:
        """How far tastes have moved at `n` views from number `first` on. Empty without drift."""
        if not self.dynamics.drift:
            return np.empty(0)
        return np.asarray(self.dynamics.progress(np.arange(first, first + n) // self.width))


def _joined(old: Column, new: Column) -> Column:
    return np.concatenate([old, new]) if len(old) else new
