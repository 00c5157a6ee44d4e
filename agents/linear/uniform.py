"""The simplest baseline."""

from __future__ import annotations

from agents.linear.pooled import PooledAgent
from sfv_gym.stats.arrays import Floats, Ints


class Uniform(PooledAgent):
    """Shows random cards and fits one regression. It never stops by itself."""

    def _choose(self, users: Floats) -> Ints:
        return (self.rng.random(len(users)) * len(self._cards)).astype(int)

    def _choose_one(self, user: list[float]) -> int:
        return int(self.rng.random() * len(self._cards))
