"""Drawing a feed of different cards for each user, with known probabilities.

A whole feed comes from one *arm*: random cards, the incumbent's, or our own. A card's probability
is its chance in the mixture of the arms, given the cards above it.
"""

from __future__ import annotations

import numpy as np

from sfv_gym.campaign.ranking import LEADERS, Block, Chooser, rank
from sfv_gym.campaign.views import NO_CARD, UserRows
from sfv_gym.stats.arrays import Bools, Floats, Ints

# By aim, the shares of the feeds that go to random cards, and as many again to the incumbent: for
# held-out people, on whom the lift is measured, and for the rest, to measure what was earned.
_RIVAL_SHARES = {"learn": (0.25, 0.05), "earn": (0.15, 0.025)}
# Probabilities are whole numbers of tickets, so that their sums are exact. The finer they are, the
# more of a user's leading cards can be excluded before the others tie.
_TICKETS = 2**61  # in a block


def draw(
    chooser: Chooser,
    users: UserRows,
    incumbents: Ints,
    held_out: Bools,
    exploring: Bools,
    rng: np.random.Generator,
    freedom: float = 1.0,
    aim: str = "learn",
) -> tuple[Ints, Floats]:
    """Each user's cards and their probabilities, in the shape (users, slots) of `incumbents`.

    Our own arm is the agent's policy, or for those `held_out` a draw from their best cards. For
    users who are not `exploring` it is their best cards in order. `incumbents` has each user's
    allowed choices, and then `NO_CARD`. They get all but a share `freedom` of the feeds.
    """
    n_users, slots = incumbents.shape
    by_chance = 1 / (users.allowed(len(chooser.columns))[:, None] - np.arange(slots))
    rival = np.where(held_out & chooser.informed, *_RIVAL_SHARES[aim])
    compared = incumbents[:, 0] != NO_CARD
    shares = np.array([rival * compared, rival, 1 - rival * (1 + compared)])
    shares *= np.where(compared, freedom, 1)
    shares[0] += compared * (1 - freedom)
    arms = (rng.random(n_users) >= shares[:2].cumsum(axis=0)).sum(axis=0)

    cards = np.where(arms[:, None] == 0, incumbents, NO_CARD)
    if len(rows := np.flatnonzero((arms < 2) & (cards[:, -1] == NO_CARD))):
        even = _even_lottery(users[rows], len(chooser.columns))
        cards[rows] = even.draw(np.arange(len(rows)), cards[rows], rng)
    own = np.empty((n_users, slots))
    listed = (held_out | ~exploring) & chooser.informed
    rows = np.flatnonzero(~listed)
    for block in chooser.policy(users[rows]):
        some, lottery = rows[block.rows], _Lottery(block)
        drawn = np.flatnonzero(arms[some] == 2)
        cards[some[drawn]] = lottery.draw(drawn, cards[some[drawn]], rng)
        own[some] = lottery.chances(cards[some])
    if len(rows := np.flatnonzero(listed & ~exploring)):
        best, _ = rank(chooser, users[rows], slots)
        cards[rows] = np.where(arms[rows, None] == 2, best, cards[rows])
        own[rows] = cards[rows] == best
    if len(rows := np.flatnonzero(listed & exploring)):
        best, _ = rank(chooser, users[rows], LEADERS + slots - 1)
        cards[rows], own[rows] = _from_shortlists(best, cards[rows], rng)
    theirs = np.where(incumbents == NO_CARD, by_chance, cards == incumbents)
    return cards, _mixed(shares, np.array([theirs, by_chance, own]))


def _mixed(shares: Floats, chances: Floats) -> Floats:
    """Each slot's chance over all arms, whose `shares` the cards above it update by Bayes' rule."""
    mixed = np.empty_like(chances[0])
    for slot in range(chances.shape[2]):
        joint = shares * chances[:, :, slot]
        mixed[:, slot] = joint.sum(axis=0)
        shares = joint / mixed[:, slot]
    return np.asarray(np.minimum(mixed, 1))  # rounding can pass 1 where one card is allowed


def _from_shortlists(best: Ints, cards: Ints, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Fill the feeds that are empty from `best`, in proportion to 1 / rank and without repeats.
    Give all feeds, and the chances that such a draw has of making them."""
    weights = (best != NO_CARD) / np.arange(1, best.shape[1] + 1)
    order = np.argsort(-weights / rng.exponential(size=best.shape), axis=1)[:, : cards.shape[1]]
    cards = np.where(cards == NO_CARD, np.take_along_axis(best, order, 1), cards)
    drawn = np.column_stack([(weights * (best == one[:, None])).sum(axis=1) for one in cards.T])
    return cards, _without_repeats(drawn, weights.sum(axis=1))


def _without_repeats(weights: Floats | Ints, totals: Floats | Ints) -> Floats:
    """Each slot's weight, as a share of what the slots above it left of its row's total."""
    return np.asarray(weights / (totals[:, None] - weights.cumsum(axis=1) + weights))


def _even_lottery(users: UserRows, n_cards: int) -> _Lottery:
    lists, cases = np.unique(users.lists, return_inverse=True)
    table, exclusions = np.ones((1, n_cards)), users.exclusions.take(lists)
    return _Lottery(Block(slice(None), cases, table, np.zeros_like(lists), lists, exclusions))


class _Lottery:
    """Rows of probabilities, less each user's excluded cards. Every card has a ticket.

    A case's remaining tickets are numbered from 0, in the order of the cards.
    """

    def __init__(self, block: Block) -> None:
        table, self._block = block.table, block
        totals = table.sum(axis=1, keepdims=True, dtype=float)
        if not (np.isfinite(totals).all() and table.min() >= 0):
            raise ValueError("The agent's policy has a probability that is negative or not finite")
        self._each = _TICKETS // max(len(block.groups), 512)
        self._starts = np.zeros(table.size + 1, np.int64)  # of all rows, one after the other
        tickets = self._starts[1:].reshape(table.shape)
        np.multiply(table, self._each / np.maximum(totals, 1e-30), out=tickets, casting="unsafe")
        tickets += 1
        self._starts.cumsum(out=self._starts)
        self._first = block.groups * table.shape[1]
        cases, cards = block.exclusions.lists, block.exclusions.cards
        self._lost = np.append(0, self._tickets(cases, cards).cumsum())
        every = np.arange(len(block.groups))
        self._lost_earlier = self._lost[block.exclusions.before(every, 0)]
        self._totals = self._number(every, np.full_like(every, table.shape[1]))
        self._gaps = 2 * self._each * cases + self._number(cases, cards)

    def draw(self, rows: Ints, cards: Ints, rng: np.random.Generator) -> Ints:
        """Fill the slots of these users' feeds that are `NO_CARD`, which come last."""
        cases = self._block.cases[rows, None]
        drawn = self._holders(cases, rng.integers(self._totals[cases], size=cards.shape))
        cards = np.where(cards == NO_CARD, drawn, cards)
        for slot in range(1, cards.shape[1]):
            if (repeated := (cards[:, :slot] == cards[:, slot, None]).any(axis=1)).any():
                above = np.sort(cards[repeated, :slot], axis=1)
                cards[repeated, slot] = self._another(cases[repeated], above, rng)
        return cards

    def chances(self, cards: Ints) -> Floats:
        """Those of drawing each user's feed, slot by slot."""
        cases = self._block.cases
        return _without_repeats(self._tickets(cases[:, None], cards), self._totals[cases])

    def _another(self, cases: Ints, above: Ints, rng: np.random.Generator) -> Ints:
        """Draw among the tickets that the sorted cards `above` leave, and step over theirs."""
        taken = self._tickets(cases, above)
        tickets = rng.integers(self._totals[cases] - taken.sum(axis=1, keepdims=True))
        gaps = self._number(cases, above) - taken.cumsum(axis=1) + taken
        tickets += (taken * (gaps <= tickets)).sum(axis=1, keepdims=True)
        return self._holders(cases, tickets)[:, 0]

    def _holders(self, cases: Ints, tickets: Ints) -> Ints:
        """The cards that hold these tickets, whose numbers step over the excluded cards'."""
        passed = self._gaps.searchsorted(2 * self._each * cases + tickets, side="right")
        first, skipped = self._first[cases], self._lost[passed] - self._lost_earlier[cases]
        places = self._starts[first] + tickets + skipped
        return np.asarray(self._starts.searchsorted(places, side="right") - 1 - first)

    def _tickets(self, cases: Ints, cards: Ints) -> Ints:
        cells = self._first[cases] + cards
        return np.asarray(self._starts[cells + 1] - self._starts[cells])

    def _number(self, cases: Ints, cards: Ints) -> Ints:
        """How many remaining tickets come before each card's."""
        first = self._first[cases]
        lost = self._lost[self._block.exclusions.before(cases, cards)] - self._lost_earlier[cases]
        return np.asarray(self._starts[first + cards] - self._starts[first] - lost)
