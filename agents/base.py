"""What the built-in card agents share: checking input, and pacing their decisions."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sfv_gym import Agent, Policy, Problem, Recommendation
from sfv_gym.core.agent import Info
from sfv_gym.core.delay import late_feedback
from sfv_gym.core.frames import column_names, same_rows
from sfv_gym.core.records import Record, Saved, private
from sfv_gym.core.validation import index, indices
from sfv_gym.stats.arrays import MAX_TARGETS, Bools, Floats, Ints, as_matrix
from sfv_gym.stats.threads import one_thread

_ANY_BATCH = 10_000  # asked for when no decision waits on the feedback
_INBOX = 1_024  # single observations held back, to be recorded together
_SOON_AFTER = 1.1  # a review waits for a budget that ends within this multiple of its samples


class CardAgent(Agent):
    """A subclass shows cards (`_choose`), records feedback (`_record`) and ranks (`_rank`).

    It decides in `_review`, which runs once `samples` reaches `_next_review` and must move that
    mark on. Only feedback that arrives is counted, so late or lost feedback just delays a review.

    `_cards` and `_targets` are whitened (see `Span`), and `_rank` gets cards in those coordinates.
    """

    problem: Problem
    single_steps = reads_late_feedback = True
    # Whether it knows a card only by its features, and so must refuse cards that are outside the
    # span of the explorable ones. If not, `_cards` and `_targets` are the problem's own arrays.
    needs_span = True
    saved = Saved(
        state={"samples": "samples"} | private("next_review done inbox whitener"),
        rebuilt=("_cards", "_targets"),
    )

    def __init__(self, problem: Problem, *, seed: int | None = None) -> None:
        if not isinstance(problem, Problem):
            raise ValueError(
                f"{type(self).__name__} needs a short-video Problem, such as "
                f"env.unwrapped.problem, got {type(problem).__name__}"
            )
        if self.needs_span and problem.ids_only:
            problem = problem.with_one_hot_cards()
        if self.needs_span and len(problem.target_cards) > MAX_TARGETS:
            raise ValueError(
                f"{len(problem.target_cards):,} targets are past {type(self).__name__}'s limit of "
                f"{MAX_TARGETS:,}"
            )
        super().__init__(problem, seed=seed)
        self.samples = 0
        self._cards = self._coordinates(problem.explore_cards)
        same = problem.target_cards is problem.explore_cards
        self._targets = self._cards if same else self._coordinates(problem.target_cards)
        self._next_review: float = math.inf
        self._done = False
        self._inbox: list[tuple[list[float], int, float]] = []

    @property
    def done(self) -> bool:
        """Whether the stopping rule has fired."""
        return self._done

    @property
    def batch_size(self) -> int:
        """How many more views it needs before it next decides anything."""
        wanted = self._next_review - self.samples
        return _ANY_BATCH if wanted == math.inf else int(max(wanted, 1))

    def act(self, users: ArrayLike, allowed: ArrayLike | None = None) -> int | Ints:
        """Choose a card to show to each user.

        Args:
            users: One user, or an (n, features) array. A frame or series goes by feature name.
            allowed: Marks the cards that may be shown, in shape (cards,) or (n, cards).

        Returns:
            An index into `problem.explore_cards` for one user, or an array of n of them.

        Raises:
            ValueError: A shape or label is wrong, or `allowed` leaves a user no card.
        """
        user = self._single(users)
        if user is not None and allowed is None:
            return self._choose_one(user)
        batch, problem = self._check_users(users), self.problem
        mask = None
        if allowed is not None:
            same_rows(users=users, allowed=allowed if np.ndim(allowed) == 2 else None)
            mask = problem.check_allowed(allowed, len(batch), len(self._cards), problem.explore_ids)
        if not len(batch):
            return np.empty(0, np.intp)
        shown = self._choose(batch) if mask is None else self._choose_allowed(batch, mask)
        return shown if user is None else int(shown[0])

    def observe(
        self, users: ArrayLike, actions: ArrayLike, rewards: ArrayLike, info: Info = None
    ) -> None:
        """Learn from feedback, in any order.

        Args:
            users: One user, or an (n, features) array.
            actions: The index of the card that each was shown.
            rewards: What each view earned.
            info: The step's `info`. Under a delay, the feedback in it is what is learnt from.

        Raises:
            ValueError: A shape, index or label is wrong, or a value is not finite. The agent then
                learns nothing from the call.
        """
        if info and (late := late_feedback(info)) is not None:
            if not len(late[2]):
                return
            (users, actions, rewards), info = late, None
        user = self._single(users)
        if user is not None and isinstance(rewards, float) and math.isfinite(rewards):
            if type(actions) is not int or not 0 <= actions < len(self._cards):
                actions = index("action", actions, len(self._cards))
            self._inbox.append((user, actions, float(rewards)))
            self.samples += 1
            if len(self._inbox) == _INBOX:
                self._flush()
        else:
            feedback = self._check_feedback(users, actions, rewards)
            self._flush()
            self._record_call(*feedback, info)
            self.samples += len(feedback[0])
        if self.samples >= self._next_review:
            self._decide()

    def warm_start(
        self, users: ArrayLike, actions: ArrayLike, rewards: ArrayLike, info: Info = None
    ) -> None:
        """Learn from observations that someone else collected, perhaps adaptively.

        They inform the estimates. An agent with a proved guarantee keeps them out of its bounds.

        Args:
            users: Features of shape (n, features).
            actions: The index of the card that each user was shown.
            rewards: What each view earned.
            info: As in `observe`.
        """
        self.observe(users, actions, rewards, info)

    def recommend(
        self, users: ArrayLike, cards: ArrayLike | None = None, allowed: ArrayLike | None = None
    ) -> Recommendation:
        """Rank the targets for each user. It works at any time, and changes no later action.

        Args:
            users: One user, or an (n, features) array. A frame or series goes by feature name.
            cards: Other cards to rank than the targets, of shape (cards, features).
            allowed: Marks the cards that may be recommended, in shape (cards,) or (n, cards).

        Returns:
            Scores, a set and a best card for each user.

        Raises:
            ValueError: A shape or label is wrong, `allowed` leaves a user no card, or `cards`
                differ in a direction of the features that no explorable card covers.
        """
        batch = self._check_users(users)
        others = None if cards is None else self._coordinates(self.problem.check_cards(cards))
        self._flush()
        ids = self.problem.target_ids if cards is None else None
        with one_thread():
            advice = self._recommend(batch, self._targets if others is None else others, ids)
        if allowed is None:
            return advice
        same_rows(users=users, allowed=allowed if np.ndim(allowed) == 2 else None)
        return advice.among(allowed, self.problem)

    @abstractmethod
    def _choose(self, users: Floats) -> Ints:
        """A card for each user."""

    def _choose_allowed(self, users: Floats, allowed: Bools) -> Ints:
        """A card for each user among those `allowed`, a mask of shape (cards,) or (users, cards).

        An agent with a `policy` draws from that. Any other chooses as usual, and a card that is
        not allowed gives way to a random one that is. Override it where the agent can do better.
        """
        if policy := getattr(self, "policy", None):
            return np.asarray(policy(users).sample(self.rng, allowed))
        return self._replace_barred(np.array(self._choose(users)), allowed)

    def _replace_barred(self, shown: Ints, allowed: Bools) -> Ints:
        masks = np.broadcast_to(allowed, (len(shown), len(self._cards)))
        barred = np.flatnonzero(~masks[np.arange(len(shown)), shown])
        even = Policy(np.full((1, len(self._cards)), 1 / len(self._cards)), np.zeros_like(barred))
        shown[barred] = even.sample(self.rng, allowed if allowed.ndim == 1 else allowed[barred])
        return shown

    def _choose_one(self, user: list[float]) -> int:
        """Worth overriding where one user can be served without NumPy's overhead."""
        return int(self._choose(np.array([user]))[0])

    @abstractmethod
    def _record(self, users: Floats, shown: Ints, rewards: Floats) -> None:
        """Store feedback, and decide nothing. The arrays may be the caller's own."""

    def _review(self) -> None:
        """Decide what to show next and whether to stop."""

    def _decide(self) -> None:
        """Worth overriding where a review is too short to repay flushing and limiting threads."""
        self._flush()
        with one_thread():
            self._review()

    def _rank(self, users: Floats, cards: Floats) -> tuple[Floats, Bools, Ints]:
        """Scores and sets of shape (answers, cards), and which answer each user gets.

        `cards is self._targets` unless the caller asked about other cards.
        """
        raise NotImplementedError

    def _recommend(self, users: Floats, cards: Floats, ids: Sequence[str] | None) -> Recommendation:
        """Override it, in place of `_rank`, where each user has scores of their own."""
        scores, sets, groups = self._rank(users, cards)
        return Recommendation(scores, sets, scores.argmax(axis=1), groups=groups, card_ids=ids)

    def _within_budget(self, mark: float) -> float:
        """`mark`, or the end of the budget if that comes first or soon after: a last review."""
        budget = self.problem.budget or 0
        return budget if self.samples < budget < _SOON_AFTER * mark else mark

    @cached_property
    def _whitener(self) -> Floats | None:
        return self.problem.span.whitener if self.needs_span else None

    def _coordinates(self, cards: Floats) -> Floats:
        if self._whitener is None:
            return cards
        with one_thread():
            if cards is not self.problem.explore_cards:
                name = "target_cards" if cards is self.problem.target_cards else "these cards"
                self.problem.span.require(name, cards, self.problem.card_feature_names)
            return np.asarray(cards @ self._whitener)

    def _from_record(self, record: Record) -> None:
        # The state is in the saved coordinates, and another machine's could differ by a rotation.
        self._whitener = record["whitener"]
        super()._from_record(record)

    def _single(self, users: Any) -> list[float] | None:
        """The features of `users` if it is one user, and None if it is a batch."""
        if type(users) is np.ndarray and users.ndim == 1 and users.dtype.kind == "f":
            user: list[float] = users.tolist()
            if len(user) == self.problem.n_user_features and math.isfinite(sum(user)):
                return user
        batch = np.ndim(users) > 1 or not np.size(users)
        return None if batch else self._check_users(users)[0].tolist()

    def _check_users(self, users: Any) -> Floats:
        """Where the problem names no user features, the first frame does, for those that follow."""
        batch = self.problem.check_users(users)
        if self.problem.user_feature_names is None and len(batch):
            names = column_names(users)
            if names:
                self.problem = replace(self.problem, user_feature_names=names)
        return batch

    def _check_feedback(
        self, users: Any, actions: Any, rewards: Any
    ) -> tuple[Floats, Ints, Floats]:
        same_rows(users=users if np.ndim(users) == 2 else None, actions=actions, rewards=rewards)
        batch = self._check_users(users)
        shown = indices("actions", np.atleast_1d(actions), len(self._cards), len(batch))
        if np.atleast_1d(rewards).shape != shown.shape:
            raise ValueError(f"rewards must have shape {shown.shape}, got {np.shape(rewards)}")
        return batch, shown, as_matrix("rewards", np.reshape(rewards, (-1, 1))).ravel()

    def _record_call(self, users: Floats, shown: Ints, rewards: Floats, info: Info) -> None:
        """`_record` for views that came in one call, with its `info`."""
        self._record(users, shown, rewards)

    def _flush(self) -> None:
        if self._inbox:
            users, shown, rewards = zip(*self._inbox, strict=True)
            self._inbox = []
            table = np.fromiter(chain.from_iterable(users), float).reshape(len(users), -1)
            self._record(table, np.fromiter(shown, np.intp), np.fromiter(rewards, float))


class SharedPolicyAgent(CardAgent):
    """Draws every user's card with the same probabilities, and states them."""

    def policy(self, users: ArrayLike) -> Policy:
        """Give the probabilities with which `act` shows each card, until the next feedback.

        Args:
            users: One user, or an (n, features) array.

        Returns:
            One row of probabilities, which all users share.

        Raises:
            ValueError: A shape or label is wrong, or a value is not finite.
        """
        return Policy(self._probabilities()[None], np.zeros(len(self._check_users(users)), np.intp))

    @abstractmethod
    def _probabilities(self) -> Floats:
        """A new array with the probability of each explorable card."""
