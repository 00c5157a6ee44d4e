"""The base of agents that drop targets in rounds, each on fresh data."""

from __future__ import annotations

import numpy as np

from agents.linear.certifying import CertifyingAgent
from sfv_gym.stats.arrays import Floats, Ints, blocks
from sfv_gym.stats.gaps import LowerBounds
from sfv_gym.stats.least_squares import Tally


class EliminationAgent(CertifyingAgent):
    """`survivors` are the targets that may still be wanted. `_fresh` is this round's feedback."""

    def _begin(self) -> None:
        self.survivors = np.arange(len(self._targets))
        self._fresh = Tally.empty(len(self._cards))

    def _record(self, users: Floats, shown: Ints, rewards: Floats) -> None:
        super()._record(users, shown, rewards)
        if self._next_review < np.inf:
            self._fresh.add(shown, rewards)

    def _start_round(self, size: int) -> None:
        self._fresh = Tally.empty(len(self._cards))
        self._next_review = self.samples + size

    def _eliminate(self, scores: Floats, lower: LowerBounds, judges: Ints) -> bool:
        """Drop the survivors that `judges` show to be unwanted; True if that settles the goal.

        `scores`, `lower` and `judges` count among the survivors. For the best card, one judge that
        beats a card is enough. For a set it must win by `eps_low`, and for the top m it takes m.
        """
        goal, labels = self.problem.goal, self._labels[self.survivors]
        margin = 0.0 if goal.among_top else goal.eps_low
        defeats = np.zeros(len(scores), int)
        for block in blocks(len(judges), len(scores), 1 << 21):
            rows = judges[block]
            defeats += ((lower(rows) > margin) & (labels[rows, None] != labels)).sum(axis=0)
        kept = np.flatnonzero(defeats < (goal.among_top or 1))
        self.survivors = self.survivors[kept]
        return self._settles(scores[kept], lambda rows: lower(kept[rows])[:, kept], self.survivors)
