"""Telling feedback on an agent's own cards from feedback on someone else's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sfv_gym.stats.arrays import Bools, Ints


@dataclass
class Receipts:
    """`owed` counts, for each card, the showings whose feedback has not come; `total` sums them."""

    owed: Ints
    total: int = 0

    def issue(self, shown: Ints) -> None:
        np.add.at(self.owed, shown, 1)
        self.total += len(shown)

    def issue_one(self, card: int) -> None:
        self.owed[card] += 1
        self.total += 1

    def redeem(self, shown: Ints) -> Bools:
        """Marks the feedback that was owed: for each card the earliest, whatever its reward."""
        own = np.ones(len(shown), bool)
        np.subtract.at(self.owed, shown, 1)
        if (self.owed[shown] < 0).any():
            order = np.argsort(shown, kind="stable")
            cards = shown[order]
            later = cards.searchsorted(cards, side="right") - 1 - np.arange(len(cards))
            own[order] = self.owed[cards] + later >= 0
            self.owed[cards] = np.maximum(self.owed[cards], 0)
        self.total -= int(own.sum())
        return own
