"""Rows of feedback, for methods that need to know who gave each reward."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from sfv_gym.stats.arrays import Bools, Floats, Ints
from sfv_gym.stats.least_squares import Moments, Tally
from sfv_gym.stats.rewards import cap_outliers, ends

# Rewards that differ by less than this share of their size differ only by rounding.
_ROUNDING = 1e-5


@dataclass(frozen=True, eq=False)
class Samples:
    """User `users[i]` was shown card `shown[i]` and gave `rewards[i]`."""

    users: Floats
    shown: Ints
    rewards: Floats

    @classmethod
    def empty(cls, n_features: int) -> Samples:
        return cls(np.empty((0, n_features)), np.empty(0, np.intp), np.empty(0))

    @classmethod
    def joined(cls, parts: Iterable[Samples]) -> Samples:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.shown)

    def __getitem__(self, rows: Ints | Bools | slice) -> Samples:
        return Samples(self.users[rows], self.shown[rows], self.rewards[rows])

    def with_rewards(self, rewards: Floats) -> Samples:
        return Samples(self.users, self.shown, rewards)

    def moments(self, cards: Floats) -> Moments:
        return Moments.of(cards, Tally.of(len(cards), self.shown, self.rewards))

    def residuals(self, cards: Floats, theta: Floats) -> Floats:
        return self.rewards - (cards @ theta)[self.shown]

    @property
    def piled_up(self) -> bool:
        """Whether many rewards equal the lowest, as clicks and skipped views do."""
        return bool(len(self) and np.sum(self.rewards == self.rewards.min()) > 1 + len(self) / 20)

    @property
    def least_variance(self) -> float:
        """A floor under estimates of the noise, so that noiseless data cause no division by 0."""
        return _ROUNDING**2 * float(self.rewards @ self.rewards) / max(len(self), 1) + 1e-100


@dataclass
class HeldExtremes:
    """The samples with the most extreme of `seen` rewards, kept out of an agent's running sums.

    Any of them may be an outlier. Only later rewards can tell, and a sum cannot give one back.
    """

    held: Samples
    seen: int = 0

    def exchange(self, new: Samples) -> Samples:
        """Take in `new` samples, and give those, new or held, that are safe to sum."""
        pool = Samples.joined([self.held, new])
        extreme = np.zeros(len(pool), bool)
        extreme[ends(pool.rewards)] = True
        self.held, self.seen = pool[extreme], self.seen + len(new)
        return pool[~extreme]

    def capped(self) -> Samples:
        return self.held.with_rewards(cap_outliers(self.held.rewards, self.seen))


@dataclass
class SampleStore:
    """Samples in their order of arrival."""

    n_features: int
    _chunks: list[Samples] = field(default_factory=list)

    def add(self, users: Floats, shown: Ints, rewards: Floats) -> None:
        self._chunks.append(Samples(users.astype(float), shown.copy(), rewards.copy()))

    def all(self) -> Samples:
        if len(self._chunks) != 1:
            self._chunks = [Samples.joined([Samples.empty(self.n_features), *self._chunks])]
        return self._chunks[0]

    def trim(self, most: int) -> Samples:
        """Keep the latest `most` samples, and return the others."""
        samples = self.all()
        dropped = max(len(samples) - most, 0)
        if dropped:
            self._chunks = [samples[np.arange(dropped, len(samples))]]
        return samples[:dropped]
