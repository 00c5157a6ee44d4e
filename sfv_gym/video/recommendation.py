"""`Recommendation`: an agent's answer for some users."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sfv_gym.core.frames import by_name, column_names, same_rows
from sfv_gym.core.validation import indices, labels
from sfv_gym.stats.arrays import Bools, Floats, Ints, as_matrix, blocks, user_blocks
from sfv_gym.video.problem import Problem


class Recommendation:
    """An agent's answer: for each user a score of every card, a set of cards and a best card.

    Most agents build it with `from_scores`. Users who get the same answer can share a row, and the
    full arrays are then built only if someone reads them.

    Args:
        scores: Estimated mean rewards, of shape (answers, cards).
        sets: Booleans of the same shape, which mark the recommended cards.
        best: The index of each answer's best card.
        groups: Each user's row. By default there is one row for each user.
        card_ids: An id for each column.

    Raises:
        ValueError: The shapes or labels disagree, or a score is not finite.

    Examples:
        >>> import numpy as np
        >>> from sfv_gym import Problem, Recommendation
        >>> problem = Problem(np.eye(3), np.eye(3), 1, target_ids=["cats", "dogs", "news"])
        >>> advice = Recommendation.from_scores([[9.0, 10.0, 2.0]], problem)
        >>> advice.cards_for(0)
        ['dogs', 'cats']
    """

    def __init__(
        self,
        scores: ArrayLike,
        sets: ArrayLike,
        best: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        card_ids: Sequence[str] | None = None,
    ) -> None:
        same_rows(scores=scores, sets=sets, best=best)
        card_ids = None if card_ids is None else tuple(map(str, card_ids))
        names = card_ids or column_names(scores)
        self.group_scores: Floats = as_matrix("scores", scores)
        self.group_sets: Bools = np.asarray(by_name("sets", sets, names))
        rows, cards = self.group_scores.shape
        self.n_cards = cards
        if self.group_sets.shape != (rows, cards) or self.group_sets.dtype != bool:
            raise ValueError(
                f"sets must be a bool array of shape {(rows, cards)}, like scores, "
                f"got {self.group_sets.dtype} of shape {self.group_sets.shape}"
            )
        self.group_best: Ints = indices("best", best, cards, rows)
        if column_names(scores, names) not in (None, names):
            raise ValueError(
                "The columns of scores are not card_ids in their order, so the positions in best "
                "are ambiguous. Reorder the columns, or use Recommendation.from_scores"
            )
        self._shared = groups is not None
        self.groups: Ints = (
            np.arange(rows) if groups is None else indices("groups", groups, rows, np.size(groups))
        )
        self.card_ids = labels("card_ids", card_ids, cards)

    @classmethod
    def from_scores(
        cls, scores: ArrayLike, problem: Problem, *, groups: ArrayLike | None = None
    ) -> Recommendation:
        """Take the top `k` cards that score within (`eps_high` + `eps_low`) / 2 of the best.

        If the problem is `relative`, that margin is a share of each user's best score. If it has
        `among_top`, the set is simply the top `k`.

        Args:
            scores: Estimated mean rewards, of shape (answers, cards). A frame goes by target id.
            problem: Gives the goal and the ids.
            groups: Each user's row. By default there is one row for each user.

        Returns:
            The recommendation with those scores.

        Raises:
            ValueError: A score is not finite, or a frame's columns are not the targets.
        """
        if np.shape(scores)[-1:] == (len(problem.target_cards),):
            scores = by_name("scores", scores, problem.target_ids)
        scores = as_matrix("scores", scores)
        ids = problem.target_ids if scores.shape[1] == len(problem.target_cards) else None
        sets = problem.goal.select(scores)
        return cls(scores, sets, scores.argmax(axis=1), groups=groups, card_ids=ids)

    @staticmethod
    def from_factors(
        users: Floats, cards: Floats, problem: Problem, *, card_ids: Sequence[str] | None = None
    ) -> Recommendation:
        """Recommend from scores that are a product, and build that only where it is read.

        Args:
            users: The left factor, of shape (users, terms).
            cards: The right factor, of shape (terms, cards).
            problem: Gives the goal.
            card_ids: An id for each card.

        Returns:
            The same answer as `from_scores(users @ cards, problem)`.
        """
        return _Product(users, cards, problem, card_ids)

    @cached_property
    def scores(self) -> Floats:
        """The estimated mean rewards, of shape (users, cards)."""
        return self.group_scores[self.groups] if self._shared else self.group_scores

    @cached_property
    def sets(self) -> Bools:
        """Marks each user's recommended cards, in the shape of `scores`."""
        return self.group_sets[self.groups] if self._shared else self.group_sets

    @cached_property
    def best(self) -> Ints:
        """The index of each user's best card."""
        return self.group_best[self.groups]

    def among(self, allowed: ArrayLike, problem: Problem) -> Recommendation:
        """Restrict the answer to some cards.

        A user keeps a set that holds only allowed cards. Any other is chosen again among those.

        Args:
            allowed: Booleans of shape (cards,) or (users, cards).
            problem: Gives the goal.

        Returns:
            A recommendation with the same scores, whose sets and best cards are allowed.

        Raises:
            ValueError: The mask has another shape, or leaves a user no card.
        """
        advice = self.as_edited()
        n_cards = advice.n_cards
        mask = problem.check_allowed(allowed, len(advice), n_cards, advice.card_ids)
        shared = mask.ndim == 1
        rows = np.arange(len(advice.group_best)) if shared else advice.groups
        scores, sets = advice.group_scores[rows], advice.group_sets[rows]
        best, masks = advice.group_best[rows], np.broadcast_to(mask, scores.shape)
        barred = (sets & ~masks).any(axis=1) | ~masks[np.arange(len(best)), best]
        changed = np.flatnonzero(barred)
        for block in blocks(len(changed), n_cards):
            users = changed[block]
            values, free = scores[users], masks[users]
            # Just below the worst allowed card, so that a relative tolerance is as without them.
            floor = np.nextafter(np.where(free, values, np.inf).min(axis=1, keepdims=True), -np.inf)
            values = np.where(free, values, floor)
            sets[users], best[users] = problem.goal.select(values) & free, values.argmax(axis=1)
        groups = advice.groups if shared else None
        return Recommendation(scores, sets, best, groups=groups, card_ids=advice.card_ids)

    def as_edited(self) -> Recommendation:
        """Take in any change that was made to `scores`, `sets` or `best`.

        Returns:
            The same answer, whose shared rows agree with those arrays.
        """
        if vars(self).keys().isdisjoint(("scores", "sets", "best")):
            return self
        return Recommendation(self.scores, self.sets, self.best, card_ids=self.card_ids)

    def cards_for(self, user: int) -> list[str] | list[int]:
        """List one user's set.

        Args:
            user: The user's row.

        Returns:
            The cards, highest score first: their ids if they have any, or else their indices.
        """
        group, built = self.groups[user], vars(self)
        scores = self.scores[user] if "scores" in built else self.group_scores[group]
        chosen = np.flatnonzero(self.sets[user] if "sets" in built else self.group_sets[group])
        ranked = chosen[np.argsort(-scores[chosen], kind="stable")]
        if self.card_ids:
            return [self.card_ids[card] for card in ranked]
        return [int(card) for card in ranked]

    def __len__(self) -> int:
        return len(self.groups)

    def __repr__(self) -> str:
        return f"Recommendation({len(self)} users, {self.n_cards} cards)"


class Deferred(Recommendation):
    """A recommendation that asks `answer(rows)` for a block of users at a time, when it is read."""

    def __init__(
        self,
        answer: Callable[[slice], Recommendation],
        n_users: int,
        n_cards: int,
        card_ids: Sequence[str] | None,
    ) -> None:
        self._answer, self._shared = answer, False
        self.groups, self.n_cards = np.arange(n_users), n_cards
        self.card_ids = labels("card_ids", card_ids, n_cards)

    def __getattr__(self, name: str) -> Any:
        """Gathers `group_scores`, `group_sets` or `group_best` on first use."""
        if name not in ("group_scores", "group_sets", "group_best"):
            raise AttributeError(name)
        empty = getattr(self._answer(slice(0, 0)), name)
        whole = vars(self)[name] = np.empty((len(self), *empty.shape[1:]), empty.dtype)
        for block in user_blocks(len(self), self.n_cards):
            whole[block] = getattr(self._answer(block), name)
        return whole

    def among(self, allowed: ArrayLike, problem: Problem) -> Recommendation:
        if not vars(self).keys().isdisjoint(("scores", "sets", "best")):
            return super().among(allowed, problem)
        mask = problem.check_allowed(allowed, len(self), self.n_cards, self.card_ids).copy()
        answer = partial(_among, self._answer, mask, problem)
        return Deferred(answer, len(self), self.n_cards, self.card_ids)

    def cards_for(self, user: int) -> list[str] | list[int]:
        if not vars(self).keys().isdisjoint(("group_scores", "group_sets")):
            return super().cards_for(user)
        row = self.groups[user]
        one = self._answer(slice(row, row + 1))
        one.card_ids = self.card_ids
        return one.cards_for(0)


class _Product(Deferred):
    """Scores of `users @ cards`. The best cards are found without the far dearer sets."""

    def __init__(
        self, users: Floats, cards: Floats, problem: Problem, card_ids: Sequence[str] | None
    ) -> None:
        answer = partial(_from_product, users, cards, problem)
        super().__init__(answer, len(users), cards.shape[1], card_ids)
        self._users, self._cards = users, cards

    @cached_property
    def group_best(self) -> Ints:  # type: ignore[override]
        best = np.empty(len(self), np.intp)
        for block in user_blocks(len(self), self.n_cards):
            best[block] = (self._users[block] @ self._cards).argmax(axis=1)
        return best


def _from_product(users: Floats, cards: Floats, problem: Problem, rows: slice) -> Recommendation:
    return Recommendation.from_scores(users[rows] @ cards, problem)


def _among(
    answer: Callable[[slice], Recommendation], mask: Bools, problem: Problem, rows: slice
) -> Recommendation:
    return answer(rows).among(mask if mask.ndim == 1 else mask[rows], problem)
