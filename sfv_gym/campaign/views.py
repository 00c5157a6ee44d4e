"""Views in memory: what the ledger hands to the agent, to the lift and to an export."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from sfv_gym.stats.arrays import Bools, Floats, Ints, earlier_repeats
from sfv_gym.stats.bots import usual_views

NO_CARD = -1
UNSEEN = -np.inf  # the reward on record for a view that its user never scrolled to
FOLDS = 5  # people fall into so many groups by their id, and the agent never learns from one
# One view. The ledger's tables say what each field is. What is not known yet is NaN.
OF_VIEW = [
    *[(name, np.int32) for name in ("card", "position", "allowed", "best", "incumbent")],
    *[("view", np.int64), ("person", np.int64), ("probability", float), ("reward", float)],
]
OF_BATCH = [("id", np.int64), ("batch", np.int64), ("time", float), ("settled", bool)]


def person_numbers(keys: Iterable[str], seed: int) -> Ints:
    """For each canonical user id a number of 62 bits, which is as good as random."""
    digests = (hashlib.blake2b(f"{seed} {key}".encode(), digest_size=8).digest() for key in keys)
    return np.asarray(np.frombuffer(b"".join(digests), "<u8") >> 2, np.int64)


@dataclass(frozen=True)
class Exclusions:
    """Numbered lists of cards that may not be shown.

    An entry is one sorted key, `list << 32 | card`, so that no users × cards table is needed.
    """

    keys: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def of(cls, lists: Ints, cards: Ints) -> Exclusions:
        """From entries in any order. Repeats, and entries of `NO_CARD`, are dropped."""
        keys = np.sort(_keys(lists, cards)[cards != NO_CARD])
        return cls(keys[np.diff(keys, prepend=-1) != 0])

    @property
    def lists(self) -> Ints:
        return self.keys >> 32

    @property
    def cards(self) -> Ints:
        return self.keys & 0xFFFF_FFFF

    def take(self, lists: Ints) -> Exclusions:
        """These lists, numbered in this order."""
        if not len(self.keys):
            return self
        rows = np.repeat(np.arange(len(lists)), self.counts(lists))
        entries = self.before(lists, 0)[rows] + earlier_repeats(rows)
        return Exclusions(_keys(rows, self.keys[entries] & 0xFFFF_FFFF))

    def before(self, lists: Ints, cards: Ints | int) -> Ints:
        """How many entries come before each of these."""
        return self.keys.searchsorted(_keys(lists, cards))

    def counts(self, lists: Ints) -> Ints:
        """How many cards each of these lists has."""
        return self.before(lists + 1, 0) - self.before(lists, 0)

    def bar(self, lists: Ints, cards: Ints) -> Bools:
        """Whether each of these lists has its card."""
        return np.asarray(self.before(lists, cards) != self.before(lists, cards + 1))


@dataclass(frozen=True)
class UserRows:
    """Rows of users: their features, their `person_numbers`, and the list of `exclusions` that
    holds for each. The rows of one person may share a list, and those of two never do."""

    features: Floats
    persons: Ints
    lists: Ints
    exclusions: Exclusions = field(default_factory=Exclusions)

    def __len__(self) -> int:
        return len(self.persons)

    def __getitem__(self, rows: slice | Ints | Bools) -> UserRows:
        return UserRows(self.features[rows], self.persons[rows], self.lists[rows], self.exclusions)

    def renumbered(self, numbers: Ints) -> UserRows:
        """With card c as `numbers[c]`."""
        lists, cards = self.exclusions.lists, self.exclusions.cards
        return replace(self, exclusions=Exclusions.of(lists, numbers[cards]))

    def allowed(self, n_cards: int) -> Ints:
        """How many cards each row may get."""
        return n_cards - self.exclusions.counts(self.lists)


@dataclass(frozen=True)
class Views:
    """A record for each view in the order of assignment, its user, and a row of guardrails."""

    records: NDArray[np.void]
    users: UserRows
    guardrails: Floats

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, rows: slice | Ints | Bools) -> Views:
        return Views(self.records[rows], self.users[rows], self.guardrails[rows])

    def outcomes(self, silence: str, guardrail: int | None = None) -> Floats:
        """The reward or a guardrail of settled views. Silence is 0, or NaN where it is lost, and
        a view that was not seen brought 0."""
        values = self.records["reward"] if guardrail is None else self.guardrails[:, guardrail]
        zero = ~self.seen | (np.isnan(values) & (silence == "zero"))
        return np.where(zero, 0, values)

    def of_bots(self, silence: str) -> Ints:
        """The numbers of the views that are not to be learned from, as bots gave too many."""
        rewards = self.outcomes(silence)
        known = np.flatnonzero(~np.isnan(rewards))
        people = np.unique(self.records["person"][known], return_inverse=True)[1]
        usual = usual_views(people, self.records["card"][known], rewards[known])
        return np.asarray(self.records["view"][known[~usual]])

    @property
    def seen(self) -> Bools:
        return np.asarray(self.records["reward"] != UNSEEN)


def _keys(lists: Ints, cards: Ints | int) -> Ints:
    return (lists.astype(np.int64) << 32) + cards
