"""What the agents with one mean a card share."""

from __future__ import annotations

import numpy as np

from agents.base import SharedPolicyAgent
from agents.baselines.card_means import CardLookup, CardMeans
from sfv_gym import Problem
from sfv_gym.core.records import Saved, private
from sfv_gym.stats.arrays import Bools, Floats, Ints
from sfv_gym.stats.least_squares import Tally
from sfv_gym.stats.samples import HeldExtremes, Samples


class PerCardAgent(SharedPolicyAgent):
    """Shows cards in fixed shares from one review to the next, and ranks by posterior mean."""

    needs_span = False
    saved = Saved(
        state={name: f"_tally.{name}" for name in ("counts", "sums", "squares")}
        | private("origin shares extremes"),
        rebuilt=("_lookup",),
        parts={"extremes": HeldExtremes},
    )

    def __init__(self, problem: Problem, *, seed: int | None = None) -> None:
        super().__init__(problem, seed=seed)
        self._lookup = CardLookup(self.problem)
        # Rewards are measured from an early one, so that a large offset cancels exactly.
        self._tally, self._origin = Tally.empty(len(self._cards)), 0.0
        self._extremes = HeldExtremes(Samples.empty(0))
        self._show(self._lookup.worth_showing, np.ones(len(self._lookup.worth_showing)))

    def _probabilities(self) -> Floats:
        return self._shares.copy()

    def _show(self, cards: Ints, weights: Floats) -> None:
        self._shares: Floats = np.zeros(len(self._cards))
        self._shares[cards] = weights / weights.sum()

    def _choose(self, users: Floats) -> Ints:
        """Systematic sampling: each user's card follows the shares, and so does the whole batch."""
        totals, n = self._shares.cumsum(), len(users)
        points = (self.rng.permutation(n) + self.rng.random()) / n
        return np.asarray(np.searchsorted(totals, points * totals[-1]))

    def _record(self, users: Floats, shown: Ints, rewards: Floats) -> None:
        usual = self._extremes.exchange(Samples(users[:, :0], shown, rewards))
        if len(rewards) and not self._tally.counts.any():
            self._origin = float(np.median(self._extremes.capped().rewards))
        self._tally.add(usual.shown, usual.rewards - self._origin)

    def _totals(self) -> Tally:
        """Of all the feedback, with any outliers capped."""
        held = self._extremes.capped()
        return self._tally + Tally.of(len(self._cards), held.shown, held.rewards - self._origin)

    def _rank(self, users: Floats, cards: Floats) -> tuple[Floats, Bools, Ints]:
        totals = self._totals()
        means = CardMeans.of(totals).means + self._origin
        scores = self._lookup.scores(means[None], totals.counts, cards)
        return scores, self.problem.goal.select(scores), np.zeros(len(users), np.intp)
