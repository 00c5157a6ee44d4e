"""Successive halving (Karnin, Koren and Somekh 2013), for the best k cards."""

from __future__ import annotations

import math

import numpy as np

from agents.baselines.base import PerCardAgent
from agents.baselines.card_means import CardMeans
from sfv_gym import Problem
from sfv_gym.core.records import Saved, private
from sfv_gym.core.validation import real_number, whole_number

_REVIEWS = 4  # a round, to even out the views that were lost or fell unevenly
_VIEWS_PER_CARD = 8  # the length of the first pass, where the problem has no budget


class SuccessiveHalving(PerCardAgent):
    """Splits the budget into equal rounds, shows the survivors evenly, and keeps the better half.

    Cards are compared by posterior mean over all rounds, so one with few views is not kept for
    its luck. Once the budget is spent, or where there is none, it makes further passes, each as
    long as all before it. It ignores user features, and never stops by itself. A card that it has
    not shown is scored by a regression on the features of those that it has.

    Args:
        problem: The cards, the goal and the budget. Cards may have ids alone.
        seed: Fixes its draws.
        factor: About how many times fewer cards each round has than the one before.
        finalists: How many cards the last round has. The default is twice `problem.k`.

    Raises:
        ValueError: `factor` is below 1.1, or `finalists` is below 1.

    Examples:
        >>> import gymnasium as gym, sfv_gym
        >>> from agents import SuccessiveHalving
        >>> env = gym.make("SFVTransductive-v0", world="appeal", budget=5000, scored_users=200)
        >>> result = sfv_gym.run(env, SuccessiveHalving(env.unwrapped.problem, seed=0), seed=0)
        >>> result.metrics["lift"] > 0.3
        True
    """

    saved = Saved(
        version=2,
        options={"factor": "factor", "finalists": "finalists"},
        state=private("survivors round round_end pass_end counts_before"),
        rebuilt=("_sizes",),
    )

    def __init__(
        self,
        problem: Problem,
        *,
        seed: int | None = None,
        factor: float = 2.0,
        finalists: int | None = None,
    ) -> None:
        super().__init__(problem, seed=seed)
        self.factor = real_number("factor", factor, 1.1)
        finalists = 2 * problem.k if finalists is None else finalists
        self.finalists = whole_number("finalists", finalists)
        n = len(self._lookup.worth_showing)
        last = min(self.finalists, n)
        rounds = 1 + math.ceil(math.log(n / last, self.factor) - 1e-9)
        self._sizes = np.geomspace(n, last, rounds).round().astype(int)
        self._pass_end = problem.budget or _VIEWS_PER_CARD * n
        self._survivors = self._lookup.worth_showing
        self._start_round(0)
        self._review()

    def _review(self) -> None:
        if self.samples >= self._pass_end:
            self._pass_end = 2 * self.samples
            self._start_round(0)
        elif self.samples >= self._round_end:
            self._start_round(self._round + 1)
        had = (self._totals().counts - self._counts_before)[self._survivors]
        left = self._round_end - self.samples
        length = had.sum() + left
        self._show(self._survivors, np.maximum(length / len(had) - had, 0))
        self._next_review = self.samples + min(left, math.ceil(length / _REVIEWS))

    def _start_round(self, number: int) -> None:
        totals = self._totals()
        cards = self._lookup.worth_showing
        if number:
            cards = self.rng.permutation(self._survivors)  # so that ties fall at random
            order = np.argsort(-CardMeans.of(totals).means[cards], kind="stable")
            cards = cards[order[: self._sizes[number]]]
        self._round, self._survivors = number, cards
        self._counts_before = totals.counts
        views = (self._pass_end - self.samples) / (len(self._sizes) - number)
        self._round_end = self.samples + math.ceil(views)
