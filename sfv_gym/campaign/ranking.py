"""Each user's best allowed cards, by the agent's scores.

A card is a position among the live cards here. No users × cards table is built: users share the
rows of the agent's tables, and exclusions are lists.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from sfv_gym.campaign.views import NO_CARD, Exclusions, UserRows
from sfv_gym.core.agent import Agent
from sfv_gym.stats.arrays import Floats, Ints, earlier_repeats
from sfv_gym.video.recommendation import Recommendation

_CELLS = 4_000_000  # of an agent's table, at a time
_MOST_USERS = 100_000  # at a time
LEADERS = 8  # best cards, of which any may be the first recommendation by tomorrow
_WELL_MEASURED = 0.5  # of the views of the leader that has been measured most


@dataclass(frozen=True)
class Block:
    """Some consecutive `rows` of users, each of whom is one of the distinct `cases`.

    A case is a row of the agent's `table`, which `groups` names, with a person and exclusions.
    """

    rows: slice
    cases: Ints
    table: Floats
    groups: Ints
    persons: Ints
    exclusions: Exclusions


@dataclass(frozen=True)
class Chooser:
    """An agent, whose targets are its first explorable cards.

    Attributes:
        columns: The targets that are live.
        informed: Whether it has seen two different rewards. Until then all cards tie.
        margins: By how much each live card must lead to be clearly better.
        measured: How often each was shown to the people who are held out.
    """

    agent: Agent
    columns: Ints
    informed: bool
    margins: Floats | None = None
    measured: Ints | None = None

    def scores(self, users: UserRows) -> Iterator[Block]:
        def ask(features: Floats) -> tuple[Floats, Ints]:
            advice = cast(Recommendation, self.agent.recommend(features)).as_edited()
            if self.informed:
                return advice.group_scores, advice.groups
            return np.full((1, advice.n_cards), advice.group_scores.mean()), 0 * advice.groups

        return self._blocks(ask, users)

    def policy(self, users: UserRows) -> Iterator[Block]:
        def ask(features: Floats) -> tuple[Floats, Ints]:
            policy = self.agent.policy(features)  # type: ignore[attr-defined]
            return policy.table, policy.groups

        return self._blocks(ask, users)

    def _blocks(
        self, ask: Callable[[Floats], tuple[Floats, Ints]], users: UserRows
    ) -> Iterator[Block]:
        """A block is small enough for a row a user, unless the agent has shown that they share."""
        n_cards, n_live = len(self.agent.problem.explore_cards), len(self.columns)
        columns = slice(n_live) if self.columns[-1] == n_live - 1 else self.columns
        start, size = 0, max(_CELLS // n_cards, 1)
        while start < len(users):
            rows = slice(start, start + size)
            table, groups = ask(users.features[rows])
            lists, persons = users.lists[rows], users.persons[rows]
            pairs = lists * len(table) + groups
            _, first, cases = np.unique(pairs, return_index=True, return_inverse=True)
            used, groups = np.unique(groups[first], return_inverse=True)
            own = (table if len(used) == len(table) else table[used])[:, columns]
            exclusions = users.exclusions.take(lists[first])
            yield Block(rows, cases, own, groups, persons[first], exclusions)
            start += size
            if 2 * max(table.size, len(exclusions.keys)) <= _CELLS and size < _MOST_USERS:
                size *= 2


def rank(chooser: Chooser, users: UserRows, k: int) -> tuple[Ints, Floats]:
    """Each user's `k` best allowed cards and their scores. `NO_CARD` fills a row that is short.

    A card that has been measured little comes first only if it is clearly better than the leaders
    that have been measured well. Otherwise the best of those takes its place, and its score. So the
    answer is steady, and its lift is known.
    """
    cards, scores = _by_score(chooser, users, max(k, LEADERS))
    if chooser.informed and chooser.margins is not None and chooser.measured is not None:
        leaders, places = cards[:, :LEADERS], np.arange(cards.shape[1])
        close = scores[:, :LEADERS] >= scores[:, :1] - chooser.margins[cards[:, :1]]
        measured = np.where(close & (leaders != NO_CARD), chooser.measured[leaders], -1)
        first = (measured >= _WELL_MEASURED * measured.max(axis=1, keepdims=True)).argmax(axis=1)
        order = np.where(places, places - (places <= first[:, None]), first[:, None])
        cards = np.take_along_axis(cards, order, 1)
        scores[:, 1:] = np.take_along_axis(scores, order[:, 1:], 1)
    return cards[:, :k], scores[:, :k]


def _by_score(chooser: Chooser, users: UserRows, k: int) -> tuple[Ints, Floats]:
    best, scores = np.full((len(users), k), NO_CARD), np.zeros((len(users), k))
    for block in chooser.scores(users):
        cases = np.arange(len(block.groups))
        depths = np.minimum(k + block.exclusions.counts(cases), block.table.shape[1])
        rows = np.repeat(cases, depths)
        groups, persons = block.groups[rows], block.persons[rows]
        cards = _cards_at(block.table, groups, earlier_repeats(rows), persons)
        allowed = ~block.exclusions.bar(rows, cards)
        rows, cards = rows[allowed], cards[allowed]
        ranks = earlier_repeats(rows)
        top = np.full((len(cases), k), NO_CARD)
        top[rows[ranks < k], ranks[ranks < k]] = cards[ranks < k]
        best[block.rows] = top[block.cases]
        scores[block.rows] = block.table[block.groups[:, None], top][block.cases]
    return best, scores


def _cards_at(scores: Floats, rows: Ints, ranks: Ints, persons: Ints) -> Ints:
    """The card at each of these ranks of these rows. Among equal scores, a person's number says
    which card comes first, so that ties fall at random and yet always in the same way."""
    depth = int(ranks.max()) + 1
    edge = np.partition(scores, -depth, axis=1)[:, -depth, None]
    row, card = np.divmod(np.flatnonzero(scores >= edge), scores.shape[1])
    card = card[np.lexsort((-scores[row, card], row))]
    differs = (np.diff(scores[row, card], prepend=0) != 0) | (np.diff(row, prepend=-1) != 0)
    starts = np.append(np.flatnonzero(differs), len(row))
    place = row.searchsorted(np.arange(len(scores)))[rows] + ranks
    tie = differs.cumsum()[place] - 1
    turn = (place - starts[tie] + (persons >> 8)) % np.diff(starts)[tie]
    return np.asarray(card[starts[tie] + turn])
