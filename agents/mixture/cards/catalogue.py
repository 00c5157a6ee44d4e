"""The distinct cards among those to explore and those to rank, with features on like scales."""

from __future__ import annotations

import numpy as np

from agents.mixture.cards.effects import Appeal
from agents.mixture.cards.embedding import Embedding
from sfv_gym import Problem
from sfv_gym.stats.arrays import Floats, Ints, blocks, distinct_rows, earlier_repeats

_MOST_FEATURES = 100  # more, as in an embedding, are reduced
_SAMPLE = 4_000  # cards from which the features' scales and components are found


class Catalogue:
    """`explorable` and `targets` give each of the problem's cards its row of `features`.

    An id in both tables is one card. Without ids, cards with equal features are one card.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        explore, targets = problem.explore_cards, problem.target_cards
        tables = [explore] if targets is explore else [explore, targets]
        self._keys = np.concatenate([fingerprints(table) for table in tables])
        keys = self._keys
        if problem.explore_ids and problem.target_ids:
            keys = np.array([*problem.explore_ids, *problem.target_ids][: len(keys)])
        elif problem.explore_ids or problem.target_ids:
            keys = np.concatenate([_numbered(fingerprints(table)) for table in tables])
        _, first, rows = np.unique(keys, return_index=True, return_inverse=True, axis=0)
        order = np.argsort(first)
        first, rows = first[order], np.argsort(order)[rows.ravel()]
        self.explorable, self.targets = rows[: len(explore)], rows[-len(targets) :]
        self._keys = self._keys[first]
        self.ranked = np.isin(self.explorable, self.targets)
        self.explorable_share = float(np.isin(self.targets, self.explorable).mean())  # of targets
        self.preferred = self.ranked | (self.explorable_share < 1)

        low = np.min([table.min(axis=0) for table in tables], axis=0)
        high = np.max([table.max(axis=0) for table in tables], axis=0)
        self._varied = np.flatnonzero(high - low > 1e-9 * np.maximum(np.abs(low), np.abs(high)))
        sample = np.vstack([x[:: len(x) // _SAMPLE + 1, self._varied] for x in tables])
        low, high = low[self._varied], high[self._varied]
        # A rare tag is expected to matter as much as a common one.
        flags = ((sample == low) | (sample == high)).all(axis=0)
        self._centre = sample.mean(axis=0)
        self._scale = np.where(flags, (high - low) / 2.5, sample.std(axis=0) + 1e-3 * (high - low))
        self._tables, self._first, self.embedding = tables, first, None
        if len(self._varied) > _MOST_FEATURES:
            self.embedding = Embedding((sample - self._centre) / self._scale)
        self.features = np.vstack([self.encode(table) for table in tables])[first]

    def __len__(self) -> int:
        return len(self.features)

    def encode(self, cards: Floats) -> Floats:
        """A column of ones, and the centred and scaled features or their reduction."""
        parts = (self._standardised(cards[x]) for x in (np.s_[:0], *blocks(*cards.shape)))
        if self.embedding:
            parts = (part @ self.embedding.axes for part in parts)
        return np.column_stack([np.ones(len(cards)), np.vstack(list(parts))])

    def reduce(self, grams: Floats, sums: Floats, appeal: Appeal) -> None:
        """Point the embedding's regressions at what `posterior` has learned."""
        assert self.embedding
        held_out = self.embedding.regress(
            lambda rows: self._standardised(self._raw(rows)), grams, sums, appeal
        )
        self.features = np.vstack([self.encode(table) for table in self._tables])[self._first]
        for column, rows, values in held_out:
            self.features[rows, 1 + column] = values

    def rows(self, cards: Floats) -> Ints:
        """Each card's row, or −1 for one that is new or has the features of several."""
        if cards is self._problem.target_cards or cards is self._problem.explore_cards:
            return self.targets if cards is self._problem.target_cards else self.explorable
        for table in (self._problem.target_cards, self._problem.explore_cards):
            if np.array_equal(cards, table):
                return self.rows(table)
        keys, first, counts = np.unique(self._keys, return_index=True, return_counts=True)
        wanted = fingerprints(cards)
        found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        return np.where((keys[found] == wanted) & (counts[found] == 1), first[found], -1)

    def _raw(self, rows: Ints) -> Floats:
        explore, targets, places = self._tables[0], self._tables[-1], self._first[rows]
        cards, later = explore[places.clip(max=len(explore) - 1)], places >= len(explore)
        cards[later] = targets[places[later] - len(explore)]
        return np.asarray(cards)

    def _standardised(self, cards: Floats) -> Floats:
        return np.asarray((cards.take(self._varied, axis=1) - self._centre) / self._scale)


def fingerprints(cards: Floats) -> Ints:
    """A 64-bit hash of each row."""
    factors = np.random.default_rng(0).integers(2**63, size=cards.shape[1], dtype=np.uint64) | 1
    hashes = np.empty(len(cards), np.uint64)
    for block in blocks(*cards.shape):
        bits = np.add(cards[block], 0, dtype=float).view(np.uint64)  # which turns -0.0 into 0.0
        hashes[block] = ((bits ^ (bits >> np.uint64(32))) * factors).sum(axis=1)
    return hashes


def _numbered(keys: Ints) -> Ints:
    """Each key beside the number of times that it has come before."""
    _, groups = distinct_rows(keys[:, None])
    return np.column_stack([keys, earlier_repeats(groups).astype(np.uint64)])
