"""One episode's arrivals, and what the cards shown to them earn."""

from __future__ import annotations

from itertools import repeat
from typing import TypeVar

import numpy as np

from sfv_gym.core.delay import Feedback
from sfv_gym.stats.arrays import Floats, Ints, blocks
from sfv_gym.video.envs.dynamics import Dynamics
from sfv_gym.video.envs.held_views import HeldViews
from sfv_gym.video.worlds.arrivals import ArrivalOrder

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
        earned: the total mean reward of the cards shown so far.
        arrived: with a delay, the users, cards and rewards that arrived during the last serving.
        numbers: after `serve_one`, which views those were, counted from 0.
    """

    def __init__(self, dynamics: Dynamics, source: np.random.Generator, width: int = 1) -> None:
        entropy = int(source.integers(2**63))
        arrivals, replay, self._noise, self._delays = (
            np.random.default_rng([entropy, tag])
            for tag in (_ARRIVAL_STREAM, _ARRIVAL_STREAM, _NOISE_STREAM, _DELAY_STREAM)
        )
        self._arrivals = ArrivalOrder(dynamics.world, arrivals, width)
        self._replay = ArrivalOrder(dynamics.world, replay, width)
        self.dynamics, self.width = dynamics, width
        self._front, self._first, self.earned = 0, 0, 0.0
        self._who: Ints = np.empty(0, np.intp)
        # For single steps: each user's features, and their kind, level, drift, draw and wait.
        self._users: list[Floats] = []
        self._views: list[tuple[int, float, float, float, int]] = []
        self._draws: Floats = np.empty(0)
        self._waits: Ints = np.empty(0, np.int64)
        self._progress: Floats = np.empty(0)
        # `regret` draws the same arrivals again from `_replay`, so steps need not record them.
        self._replayed, self._best = 0, 0.0
        self._held = HeldViews(width, dynamics.budget) if dynamics.delay else None
        self.arrived: Feedback = [], [], []
        self.numbers: list[int] = []

    @property
    def served(self) -> int:
        """The number of views so far."""
        return self._first + self._front

    def upcoming(self, n: int) -> Floats:
        """The features of the next `n` users."""
        self._fill(n)
        return self.dynamics.world.users.take(self._who[self._front : self._front + n], axis=0)

    def serve(self, shown: Ints) -> tuple[Floats, Ints | None]:
        """The next users' own rewards for these cards.

        With a delay it also gives, for each reward that `arrived`, the place in `shown` it came at.
        """
        self._fill(len(shown))
        dynamics, first = self.dynamics, self.served
        part = slice(self._front, self._front + len(shown))
        who = self._who[part]
        means = dynamics.means(*dynamics.traits(who), shown, self._progress[part])
        self._front, self.earned = part.stop, self.earned + float(np.add.reduce(means))
        rewards = dynamics.rewards.reward(means, self._draws[part])
        if self._held is None:
            return rewards, None
        waits = dynamics.wait(self._waits[part], rewards)
        places, who, shown, late = self._held.pass_many(first, who, shown, rewards, waits)
        self.arrived = dynamics.world.users.take(who, axis=0), shown, late
        return rewards, places

    def serve_one(self, card: int) -> tuple[float, Floats]:
        """`serve` for one card, on plain numbers: its reward, and the next user's features."""
        if self._front + 1 >= len(self._views):
            self._unpack()
        dynamics, front = self.dynamics, self._front
        kind, level, progress, draw, wait = self._views[front]
        mean = dynamics.mean(kind, level, card, progress)
        self._front, self.earned = front + 1, self.earned + mean
        reward = dynamics.rewards.reward(mean, draw)
        if self._held:
            view = self._who.item(front), card, reward, int(dynamics.wait(wait, reward))
            self.numbers, self.arrived = numbers, (users, cards, rewards) = [], ([], [], [])
            for _, number, who, shown, late in self._held.pass_one(self._first + front, *view):
                numbers.append(number)
                users.append(dynamics.world.users[who])
                cards.append(shown)
                rewards.append(late)
        return reward, self._users[front + 1]

    def regret(self) -> float:
        """What each served user's best explorable card would have earned, less `earned`."""
        for block in blocks(self.served - self._replayed, 1):
            n = block.stop - block.start
            who, progress = self._replay.draw(n), self._drift(self._replayed, n)
            self._best += float(self.dynamics.best(who, progress).sum())
            self._replayed += n
        return max(self._best - self.earned, 0.0)

    def _unpack(self) -> None:
        """Have two users or more in the lists that single steps read."""
        self._fill(2)
        self._users = list(self.dynamics.world.users.take(self._who, axis=0))
        columns = *self.dynamics.traits(self._who), self._progress, self._draws, self._waits
        self._views = list(zip(*(x.tolist() or repeat(0.0) for x in columns), strict=False))

    def _fill(self, n: int) -> None:
        """Have at least `n` users waiting."""
        if self._front + n <= len(self._who):
            return
        dynamics, waiting = self.dynamics, slice(self._front, None)
        # Whole steps of a vector, so that nobody is left over to be copied.
        n = max(n, min(_STEPS_AHEAD, _USERS_AHEAD // self.width) * self.width)
        self._who = _joined(self._who[waiting], self._arrivals.draw(n))
        self._draws = _joined(self._draws[waiting], dynamics.rewards.draws(self._noise, n))
        if dynamics.delay:
            self._waits = _joined(self._waits[waiting], dynamics.delay.draws(self._delays, n))
        self._first, self._front, self._views = self.served, 0, []
        self._progress = self._drift(self._first, len(self._who))

    def _drift(self, first: int, n: int) -> Floats:
        """How far tastes have moved at `n` views from number `first` on. Empty without drift."""
        if not (drift := self.dynamics.drift):
            return np.empty(0)
        steps = np.arange(first, first + n) // self.width
        return np.asarray(drift.progress(steps, self.dynamics.budget))


def _joined(old: Column, new: Column) -> Column:
    return np.concatenate([old, new]) if len(old) else new
