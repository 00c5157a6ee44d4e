"""The order in which a world's users arrive."""

from __future__ import annotations

import numpy as np

from sfv_gym.stats.arrays import Ints
from sfv_gym.video.worlds.world import World


class ArrivalOrder:
    """Draws users with replacement or, in a `one_pass` world, takes each once in a random order.

    `width` episodes take turns. In one pass each starts from another place in that order.
    """

    def __init__(self, world: World, rng: np.random.Generator, width: int = 1) -> None:
        self._count, self._rng, self._width, self._drawn = world.n_explored, rng, width, 0
        self._order = rng.permutation(self._count) if world.one_pass else None

    def draw(self, n: int) -> Ints:
        """The next `n` users, as rows of the world's. Batching does not change them."""
        if self._order is None:
            return (self._rng.random(n) * self._count).astype(np.intp)
        step, episode = np.divmod(self._drawn + np.arange(n), self._width)
        self._drawn += n
        return np.asarray(self._order[(step + episode * self._count // self._width) % self._count])
