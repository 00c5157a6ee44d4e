"""`Problem`: everything that a short-video agent may know."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sfv_gym.core.frames import by_name, column_names, rows_by_id
from sfv_gym.core.validation import labels, probability, real_number, whole_number
from sfv_gym.stats.arrays import MAX_FEATURES, Bools, Floats, as_cards, as_matrix
from sfv_gym.stats.goal import Goal
from sfv_gym.stats.span import Span
from sfv_gym.stats.threads import one_thread


class Share(float):
    """A tolerance that was left out: a share of the best mean reward, and not a reward."""


DEFAULT_EPS_HIGH, DEFAULT_EPS_LOW = Share(0.25), Share(0.05)


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """Show `explore_cards` in order to choose, for each user, a set of `target_cards`.

    A set is valid when it has 1 to `k` cards, none more than `eps_high` below the user's best, and
    every card within `eps_low` of the best (any `k` of them, where there are more).

    Give both tolerances in the rewards' unit. If both are left out, they are 25% and 5% of each
    user's best mean reward (of best less worst, where the best is not positive).

    Data frames are read by their labels: columns by the feature names, and rows by the ids.

    Attributes:
        explore_cards: The cards that may be shown, of shape (cards, features).
        target_cards: The cards to choose among, with the same features.
        n_user_features: How many numbers describe a user.
        k: The largest set.
        eps_high: How far below the best a card in the set may be.
        eps_low: How near the best a card must be for the set to need it.
        delta: The allowed chance of stopping with a wrong answer.
        noise: The rewards' standard deviation, or None if agents must estimate it.
        budget: How many views there will be, if that is known.
        among_top: If given, a set is valid when it has `k` of this many best cards instead.
        user_feature_names: A name for each user feature.
        user_bounds: Each user feature's lowest and highest value, of shape (2, n_user_features).
        card_feature_names: A name for each card feature. A frame's columns are the default.
        explore_ids: An id for each explorable card.
        target_ids: An id for each target. An id in both lists is one card.

    Raises:
        ValueError: An argument is out of range, a shape or label does not fit, a value is not
            finite, or the cards are past 500,000 rows, 1,024 features or 100 million cells.

    Examples:
        >>> import numpy as np
        >>> from sfv_gym import Problem
        >>> cards = np.random.default_rng(0).random((50, 4))
        >>> problem = Problem(cards[:30], cards[30:], n_user_features=2, k=3)
        >>> problem.relative, len(problem.target_cards)
        (True, 20)
    """

    explore_cards: Floats
    target_cards: Floats
    n_user_features: int
    _: KW_ONLY
    k: int = 10
    eps_high: float = DEFAULT_EPS_HIGH
    eps_low: float = DEFAULT_EPS_LOW
    delta: float = 0.05
    noise: float | None = None
    budget: int | None = None
    among_top: int | None = None
    user_feature_names: Sequence[str] | None = None
    user_bounds: Floats | None = None
    card_feature_names: Sequence[str] | None = None
    explore_ids: Sequence[str] | None = None
    target_ids: Sequence[str] | None = None

    def __post_init__(self) -> None:
        explore, targets = self._read_cards()
        width = whole_number("n_user_features", self.n_user_features, 1, MAX_FEATURES)
        checked: dict[str, Any] = {
            "explore_cards": explore,
            "target_cards": targets,
            "n_user_features": width,
            "k": whole_number("k", self.k),
            "delta": probability("delta", self.delta),
        }
        for name, count in (
            ("user_feature_names", width),
            ("card_feature_names", explore.shape[1]),
            ("explore_ids", len(explore)),
            ("target_ids", len(targets)),
        ):
            checked[name] = labels(name, getattr(self, name), count)
        if not self.relative:
            checked["eps_high"] = real_number("eps_high", self.eps_high)
            checked["eps_low"] = real_number("eps_low", self.eps_low)
        if self.noise is not None:
            checked["noise"] = real_number("noise", self.noise)
        if self.budget is not None:
            checked["budget"] = whole_number("budget", self.budget)
        if self.among_top is not None:
            whole_number("k", self.k, 1, len(targets))
            checked["among_top"] = whole_number("among_top", self.among_top, self.k, len(targets))
        if self.user_bounds is not None:
            bounds = by_name("user_bounds", self.user_bounds, checked["user_feature_names"])
            checked["user_bounds"] = bounds = as_cards("user_bounds", bounds, width)
            if len(bounds) != 2 or (bounds[0] > bounds[1]).any():
                raise ValueError("user_bounds must be two rows: the lowest and the highest values")
        vars(self).update(checked)
        if self.eps_high < self.eps_low:
            raise ValueError(f"eps_high ({self.eps_high}) is below eps_low ({self.eps_low})")

    def _read_cards(self) -> tuple[Floats, Floats]:
        """Both tables, by their labels if they are frames. The same cards are held only once."""
        for name in ("card_feature_names", "explore_ids", "target_ids"):
            given = getattr(self, name)
            vars(self)[name] = None if given is None else tuple(map(str, given))
        explore, targets = self.explore_cards, self.target_cards
        names = self.card_feature_names or column_names(explore) or column_names(targets)
        vars(self).update(card_feature_names=names)

        def read(name: str, table: Any, ids: Any, width: int | None = None) -> Floats:
            return as_cards(name, by_name(name, rows_by_id(name, table, ids), names), width)

        cards = read("explore_cards", explore, self.explore_ids)
        same_ids = self.explore_ids == self.target_ids
        if same_ids and targets is explore:
            return cards, cards
        others = read("target_cards", targets, self.target_ids, cards.shape[1])
        if same_ids and np.array_equal(cards, others):
            return cards, cards
        return cards, others.view() if others is cards else others

    @classmethod
    def best_card(
        cls, explore_cards: Floats, target_cards: Floats, n_user_features: int, **options: Any
    ) -> Problem:
        """Find each user's best card.

        Args:
            explore_cards: The cards that may be shown.
            target_cards: The cards to choose among.
            n_user_features: How many numbers describe a user.
            **options: The other arguments of `Problem`.

        Returns:
            The problem with that goal.
        """
        goal: dict[str, Any] = {"k": 1, "eps_high": 0.0, "eps_low": 0.0}
        return cls(explore_cards, target_cards, n_user_features, **goal, **options)

    @classmethod
    def top_k(
        cls,
        explore_cards: Floats,
        target_cards: Floats,
        n_user_features: int,
        k: int,
        **options: Any,
    ) -> Problem:
        """Find each user's `k` best cards.

        Args:
            explore_cards: The cards that may be shown.
            target_cards: The cards to choose among.
            n_user_features: How many numbers describe a user.
            k: How many cards to find.
            **options: The other arguments of `Problem`.

        Returns:
            The problem with that goal.
        """
        return cls(explore_cards, target_cards, n_user_features, k=k, among_top=k, **options)

    @classmethod
    def all_good(
        cls,
        explore_cards: Floats,
        target_cards: Floats,
        n_user_features: int,
        eps: float,
        slack: float = 0.0,
        **options: Any,
    ) -> Problem:
        """Find every card within `eps` of the best, and none more than `eps + slack` below it.

        Args:
            explore_cards: The cards that may be shown.
            target_cards: The cards to choose among.
            n_user_features: How many numbers describe a user.
            eps: Cards this near the best are needed, in the rewards' unit.
            slack: Cards this much further down are tolerated.
            **options: The other arguments of `Problem`.

        Returns:
            The problem with that goal.

        Raises:
            ValueError: `eps` or `slack` is negative.
        """
        eps_high = real_number("eps", eps) + real_number("slack", slack)
        goal: dict[str, Any] = {"k": len(target_cards), "eps_high": eps_high, "eps_low": eps}
        return cls(explore_cards, target_cards, n_user_features, **goal, **options)

    @classmethod
    def top_fraction(
        cls,
        explore_cards: Floats,
        target_cards: Floats,
        n_user_features: int,
        k: int,
        fraction: float,
        **options: Any,
    ) -> Problem:
        """Find any `k` of the best ⌈fraction × targets⌉ cards.

        Args:
            explore_cards: The cards that may be shown.
            target_cards: The cards to choose among.
            n_user_features: How many numbers describe a user.
            k: How many cards to find.
            fraction: The share of the targets that counts as good.
            **options: The other arguments of `Problem`.

        Returns:
            The problem with that goal.

        Raises:
            ValueError: That share holds fewer than `k` cards.
        """
        top = math.ceil(real_number("fraction", fraction, 0, 1) * len(target_cards) - 1e-9)
        if top < whole_number("k", k):
            raise ValueError(f"fraction {fraction} holds {top} cards, fewer than k = {k}")
        return cls(explore_cards, target_cards, n_user_features, k=k, among_top=top, **options)

    @property
    def relative(self) -> bool:
        """Whether `eps_high` and `eps_low` were left out, and so are shares of the best reward."""
        return isinstance(self.eps_high, Share) and isinstance(self.eps_low, Share)

    @property
    def _left_out(self) -> tuple[str, ...]:
        """The arguments that a saved file must leave out too, to keep their meaning."""
        return ("eps_high", "eps_low") if self.relative else ()

    @cached_property
    def goal(self) -> Goal:
        """The rule that says which sets are valid."""
        eps_high, eps_low = float(self.eps_high), float(self.eps_low)
        return Goal(self.k, eps_high, eps_low, self.among_top, self.relative)

    @cached_property
    def ids_only(self) -> bool:
        """Whether all cards have the same features, so that only their ids tell them apart."""
        first, tables = self.explore_cards[0], (self.explore_cards, self.target_cards)
        if self.explore_ids is None or self.target_ids is None:
            return False
        equal = all((cards[-1] == first).all() and (cards == first).all() for cards in tables)
        return equal and len({*self.explore_ids, *self.target_ids}) > 1

    def with_one_hot_cards(self) -> Problem:
        """Give each card id a feature of its own, for agents that know cards only by features.

        Returns:
            The same problem, with those features in place of the cards' own.

        Raises:
            ValueError: The cards have no ids, or more than 1,024.
        """
        explore, targets = self.explore_ids or (), self.target_ids or ()
        column = {card: i for i, card in enumerate(dict.fromkeys([*explore, *targets]))}
        if not (explore and targets and len(column) <= MAX_FEATURES):
            raise ValueError(
                f"This agent needs card features. It can do with ids alone for up to "
                f"{MAX_FEATURES:,} cards, and there are {len(column):,}. Give the cards features, "
                "or use an agent that goes by id, such as SegmentMixture or Thompson"
            )
        axes = np.eye(len(column))
        return replace(
            self,
            explore_cards=axes[[column[card] for card in explore]],
            target_cards=axes[[column[card] for card in targets]],
            card_feature_names=tuple(column),
        )

    @cached_property
    def span(self) -> Span:
        """The directions of the card features that showing the explorable cards can teach."""
        with one_thread():
            return Span.of(self.explore_cards)

    def check_users(self, users: ArrayLike) -> Floats:
        """Read users as the built-in agents do: a frame or series goes by `user_feature_names`.

        Args:
            users: One user, or a row for each.

        Returns:
            An array of shape (n, n_user_features).

        Raises:
            ValueError: The shape or a name is wrong, or a value is not finite.
        """
        array = np.asanyarray(by_name("users", users, self.user_feature_names))
        if array.shape == (0,):
            array = array.reshape(0, self.n_user_features)
        dtype = np.float32 if array.dtype == np.float32 else float
        return as_matrix("users", np.atleast_2d(array), self.n_user_features, dtype)

    def check_cards(self, cards: ArrayLike) -> Floats:
        """Read other cards than the targets. A frame goes by `card_feature_names`.

        Args:
            cards: A row for each card.

        Returns:
            A read-only array of shape (cards, features).

        Raises:
            ValueError: The shape or a name is wrong, or a value is not finite.
        """
        if cards is self.explore_cards or cards is self.target_cards:
            return np.asarray(cards)
        named = by_name("cards", cards, self.card_feature_names)
        return as_cards("cards", named, self.explore_cards.shape[1])

    def check_allowed(
        self, allowed: ArrayLike, n_users: int, n_cards: int, ids: Sequence[str] | None = None
    ) -> Bools:
        """Read a mask of allowed cards. A series or frame goes by the cards' ids.

        Args:
            allowed: Booleans of shape (n_cards,) or (n_users, n_cards).
            n_users: How many users it is for.
            n_cards: How many cards it is for.
            ids: Those cards' ids, if they have any.

        Returns:
            The mask as an array of the same shape.

        Raises:
            ValueError: The shape, type or labels are wrong, or a user is left with no card.
        """
        if ids is None and column_names(allowed):
            raise ValueError(
                "allowed has labels, but these cards have no ids to match them with. Give the "
                "problem explore_ids and target_ids, or pass a plain array in the cards' order"
            )
        mask = np.asarray(by_name("allowed", allowed, ids))
        if mask.dtype == object:  # as from a frame of pandas' own booleans
            mask = np.array(mask.tolist())
        if mask.dtype != bool or mask.shape not in ((n_cards,), (n_users, n_cards)):
            raise ValueError(
                f"allowed must be a bool array of shape {(n_cards,)} or {(n_users, n_cards)}, "
                f"got {mask.dtype} of shape {mask.shape}"
            )
        if not (some := mask.any(axis=-1)).all():
            whom = "any user" if mask.ndim == 1 else f"the user in row {some.argmin()}"
            raise ValueError(f"allowed leaves no card for {whom}")
        return mask

    def __deepcopy__(self, memo: dict[int, Any]) -> Problem:
        # A copied agent must go on holding these very tables: it knows the cards by that.
        memo.update({id(cards): cards for cards in (self.explore_cards, self.target_cards)})
        return self

    def __repr__(self) -> str:
        return (
            f"Problem({len(self.explore_cards)} explorable, {len(self.target_cards)} targets, "
            f"{self.explore_cards.shape[1]} card features, {self.n_user_features} user features, "
            f"{self.goal}, delta={self.delta}, noise={self.noise}, budget={self.budget})"
        )
