"""`RewardModel`: every user's true mean reward for every card."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sfv_gym.core.validation import indices, one_of, real_number
from sfv_gym.stats.arrays import Floats, Ints, as_matrix, blocks

_SMALL = 1 << 20  # up to this many kinds of user × cards, `of_cards` works out every taste ahead


def _multiply_odds(chance: Any, level: Any) -> Any:
    return chance * level / (1 + chance * (level - 1))


# From a taste and a user's level to a mean, for numbers and arrays alike. Each keeps the order
# of the cards, so users of one kind share their best card.
LINKS: dict[str, Callable[[Any, Any], Any]] = {
    "scale": operator.mul,
    "shift": operator.add,
    "odds": _multiply_odds,
}


@dataclass(frozen=True, eq=False)
class RewardModel:
    """The truth of a world. Users of one kind share a *taste*: a number for each card.

    User u's mean reward for card c is `link((mixes @ table)[kinds[u], c], levels[u])`, clipped to
    `low` and `high`. That covers a full table (a kind for each user), segments with heavy and
    light viewers (a few kinds, and levels), and linear or low-rank tastes (mixes).

    Args:
        table: shape (rows, cards). Without `mixes`, each row is the taste of one kind of user.
        kinds: shape (users,), each user's kind.
        mixes: shape (kinds, rows), the weights that make each kind's taste of the table's rows.
        levels: shape (users,), how much each user watches.
        link: `scale` multiplies the taste by the level, `shift` adds the level, and `odds` reads
            the taste as a probability and multiplies its odds by the level.
        low: the least mean reward, if there is one.
        high: the greatest mean reward, if there is one.

    Raises:
        ValueError: if the shapes disagree, a number is not finite, or a level does not suit `link`.

    Examples:
        >>> from sfv_gym import World
        >>> from sfv_gym.video import RewardModel
        >>> model = RewardModel([[1.0, 2.0], [3.0, 0.0]], kinds=[0, 0, 1], levels=[1, 10, 1])
        >>> World.from_model(None, [[20], [40], [60]], model).means([1, 2]).tolist()
        [[10.0, 20.0], [3.0, 0.0]]
    """

    table: Floats
    kinds: Ints
    mixes: Floats | None = None
    levels: Floats | None = None
    link: str = "scale"
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        checked = vars(self)
        checked["table"] = as_matrix("table", self.table)
        if self.mixes is not None:
            checked["mixes"] = as_matrix("mixes", self.mixes, len(self.table))
        checked["kinds"] = indices("kinds", self.kinds, self.n_kinds, np.size(self.kinds))
        one_of("link", self.link, LINKS)
        if self.levels is not None:
            checked["levels"] = as_matrix("levels", [self.levels], len(self.kinds))[0]
            if self.link != "shift" and self.levels.min() <= 0:
                raise ValueError(f"levels must be positive with link={self.link!r}")
        if self.low is not None:
            checked["low"] = real_number("low", self.low, -math.inf)
        if self.high is not None:
            checked["high"] = real_number("high", self.high, self.limits[0])
        if self.link == "odds":
            tastes = self._reduced(np.min, self.kinds), self._reduced(np.max, self.kinds)
            if tastes[0].min() < 0 or tastes[1].max() > 1:
                raise ValueError("link='odds' needs tastes that are probabilities, in [0, 1]")

    @property
    def n_kinds(self) -> int:
        """How many kinds of user there are."""
        return len(self.table if self.mixes is None else self.mixes)

    @property
    def limits(self) -> tuple[float, float]:
        """`low` and `high`, infinite where there is none."""
        return (
            -math.inf if self.low is None else self.low,
            math.inf if self.high is None else self.high,
        )

    def means(self, users: Ints | slice) -> Floats:
        """Every card's mean reward for some users.

        Args:
            users: row numbers, or a slice.

        Returns:
            Shape (n, cards).
        """
        return self.adjust(self.tastes(self.kinds[users]).T, users).T

    def extremes(self, users: Ints | slice, reduce: Callable[..., Floats] = np.max) -> Floats:
        """Some users' highest or lowest mean reward.

        Args:
            users: row numbers, or a slice.
            reduce: `np.max` or `np.min`.

        Returns:
            One number for each user.
        """
        return self.adjust(self._reduced(reduce, self.kinds[users]), users)

    def tastes(self, kinds: Ints) -> Floats:
        """Every card's taste for some kinds of user.

        Args:
            kinds: their numbers.

        Returns:
            Shape (n, cards).
        """
        return self.table[kinds] if self.mixes is None else self.mixes[kinds] @ self.table

    def paired_tastes(self, kinds: Ints, cards: Ints) -> Floats:
        """One card's taste for each of some kinds of user.

        Args:
            kinds: their numbers.
            cards: a column number for each.

        Returns:
            Shape (n,).
        """
        if self.mixes is None:
            return np.asarray(self.table.take(kinds * self.table.shape[1] + cards))
        mixes, columns = self.mixes.take(kinds, axis=0), self._columns.take(cards, axis=0)
        return np.asarray(np.einsum("ij,ij->i", mixes, columns))

    @property
    def taste(self) -> Callable[[int, int], float]:
        """`paired_tastes` for one kind and one card, as fast as Python allows."""
        return self.table.item if self.mixes is None else self._mixed_taste

    def adjust(self, tastes: Floats, users: Ints | slice) -> Floats:
        """Apply the users' levels and the limits.

        Args:
            tastes: an array whose last axis runs over `users`.
            users: row numbers, or a slice.

        Returns:
            The mean rewards, in the shape of `tastes`.
        """
        if self.levels is not None:
            tastes = LINKS[self.link](tastes, self.levels[users])
        unlimited = self.low is None and self.high is None
        return tastes if unlimited else tastes.clip(*self.limits)

    def of_cards(self, cards: Ints) -> RewardModel:
        """Keep some of the cards.

        Args:
            cards: their column numbers.

        Returns:
            Their model, laid out for quick look-ups.
        """
        table = self.table.take(cards, axis=1)
        if self.mixes is not None and len(self.mixes) * len(cards) <= _SMALL:
            return replace(self, table=self.mixes @ table, mixes=None)
        return replace(self, table=table)

    @cached_property
    def _columns(self) -> Floats:
        return np.ascontiguousarray(self.table.T)

    def _mixed_taste(self, kind: int, card: int) -> float:
        return float(self.mixes[kind].dot(self._columns[card]))  # type: ignore[index]

    def _reduced(self, reduce: Callable[..., Floats], kinds: Ints) -> Floats:
        """`reduce` of each of these kinds' tastes. A kind that repeats is worked out once."""
        present = np.flatnonzero(np.bincount(kinds))
        values = np.empty(self.n_kinds)
        for block in blocks(len(present), self.table.shape[1]):
            values[present[block]] = reduce(self.tastes(present[block]), axis=1)
        return values.take(kinds)
