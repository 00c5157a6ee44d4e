"""`Policy`: the probability with which an agent shows each card to each user."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sfv_gym.stats.arrays import Bools, Floats, Ints, blocks


@dataclass(frozen=True, eq=False)
class Policy:
    """The distribution of an agent's next card, for some users.

    Users who are treated alike share a row, so a million users need no million rows.

    Attributes:
        table: Probabilities of shape (groups, explorable cards). Each row sums to 1.
        groups: Each user's row of `table`.
    """

    table: Floats
    groups: Ints

    def probabilities(self, allowed: Bools | None = None, rows: slice = slice(None)) -> Floats:
        """Give the probabilities, in shape (users, cards).

        Args:
            allowed: A mask of shape (cards,) or (users, cards). The allowed cards keep their
                proportions, and are equally likely for a user who had none of them on offer.
            rows: The users to give them for.

        Returns:
            A row for each user, which sums to 1.

        Raises:
            ValueError: `allowed` is not an array. A policy has no ids to read labels by.
        """
        table = self.table[self.groups[rows]]
        if allowed is not None:
            if not isinstance(allowed, np.ndarray):
                raise ValueError("allowed must be a NumPy array, as problem.check_allowed gives")
            mask = allowed[rows] if allowed.ndim == 2 else allowed
            table = table * mask
            table += (table.sum(axis=1, keepdims=True) == 0) * mask
            table /= table.sum(axis=1, keepdims=True)
        return table

    def sample(self, rng: np.random.Generator, allowed: Bools | None = None) -> Ints:
        """Draw a card for each user, with `probabilities(allowed)`.

        Args:
            rng: The source of the draws.
            allowed: A mask of shape (cards,) or (users, cards).

        Returns:
            Each user's card, as an index into the explorable cards.
        """
        draws, shown = rng.random(len(self.groups)), np.empty(len(self.groups), np.intp)
        if allowed is not None and allowed.ndim == 2:
            for block in blocks(len(shown), self.table.shape[1]):
                totals = self.probabilities(allowed, block).cumsum(axis=1)
                shown[block] = (totals <= draws[block, None] * totals[:, -1:]).sum(axis=1)
            return shown
        order = np.argsort(self.groups, kind="stable")
        used, starts = np.unique(self.groups[order], return_index=True)
        table = Policy(self.table, used).probabilities(allowed)
        for row, users in zip(table, np.split(order, starts[1:]), strict=False):
            totals = row.cumsum()
            shown[users] = np.searchsorted(totals, draws[users] * totals[-1], side="right")
        return shown
