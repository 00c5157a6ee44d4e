"""Thompson sampling with one posterior a card."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtr

from agents.baselines.base import PerCardAgent
from agents.baselines.card_means import CardMeans
from sfv_gym import Problem
from sfv_gym.core.records import Saved
from sfv_gym.core.validation import real_number, whole_number

_GROWTH, _LEAST_BATCH = 1.05, 16  # the shares are renewed when the data has grown by both
_DRAWS, _CELLS = 16, 4_096  # at least so many draws, and so many drawn means, at each renewal
_FLOOR = 1e-9  # keeps every card possible, whatever a mask allows


class Thompson(PerCardAgent):
    """Draws each card's mean from its posterior, and shows one of the highest draws.

    The posteriors are normal. Their common prior and the noise are fitted to the data, so the
    rewards' unit does not matter. It ignores user features, and never stops by itself. A card that
    it has not shown is scored by a regression on the features of those that it has.

    Args:
        problem: The cards and the goal. Cards may have ids alone.
        seed: Fixes its draws.
        top: How many of a draw's best cards share the views. 1 is classic Thompson sampling, which
            minimises regret. The default is twice `problem.k`, which tells the best `k` cards
            from the next.
        exploration: Scales the posteriors' spread.

    Raises:
        ValueError: `top` is below 1, or `exploration` is not positive.

    Examples:
        >>> import gymnasium as gym, sfv_gym
        >>> from agents import Thompson
        >>> env = gym.make("SFVTransductive-v0", world="appeal", budget=5000, scored_users=200)
        >>> result = sfv_gym.run(env, Thompson(env.unwrapped.problem, seed=0), seed=0)
        >>> result.metrics["lift"] > 0.3
        True
    """

    saved = Saved(version=2, options={"top": "top", "exploration": "exploration"})

    def __init__(
        self,
        problem: Problem,
        *,
        seed: int | None = None,
        top: int | None = None,
        exploration: float = 1.0,
    ) -> None:
        super().__init__(problem, seed=seed)
        self.top = 2 * problem.k if top is None else whole_number("top", top)
        self.exploration = real_number("exploration", exploration, 1e-6)
        self._next_review = _LEAST_BATCH

    def _review(self) -> None:
        self._next_review = max(int(_GROWTH * self.samples), self.samples + _LEAST_BATCH)
        cards, posterior = self._lookup.worth_showing, CardMeans.of(self._totals())
        if self.top >= len(cards):
            return
        means, spreads = posterior.means[cards], self.exploration * posterior.spreads[cards]
        draws = self.rng.normal(means, spreads, (max(_DRAWS, _CELLS // len(cards)), len(cards)))
        # Given the others' draws, a card's chance of being among the top is known exactly.
        edges = np.partition(draws, (-self.top - 1, -self.top))
        first_out, last_in = edges[:, -self.top - 1, None], edges[:, -self.top, None]
        to_beat = np.where(draws >= last_in, first_out, last_in)
        self._show(cards, ndtr((means - to_beat) / spreads).mean(axis=0) + _FLOOR)
