"""The views that the agent keeps: who saw what, when and where, and who has come back."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from agents.mixture.cards.catalogue import fingerprints
from sfv_gym.core.agent import Info
from sfv_gym.stats.arrays import Bools, Floats, Ints

CONTEXTS = "period", "position"
_RUN = 100  # consecutive views, which were shown at about one time
# So few distinct users, or the levels of one category, are kinds to which new people will belong.
_MOST_KINDS = 50


@dataclass(frozen=True, eq=False)
class ViewHistory:
    """User `users[i]` was shown card `shown[i]` and gave `rewards[i]`.

    `contexts[i]` numbers its short and its long run of views, its period and its position.
    """

    users: Floats
    shown: Ints
    rewards: Floats
    contexts: Ints

    @classmethod
    def empty(cls, n_features: int) -> ViewHistory:
        shown, contexts = np.empty(0, np.intp), np.empty((0, 4), np.int64)
        return cls(np.empty((0, n_features)), shown, np.empty(0), contexts)

    @classmethod
    def joined(cls, parts: list[ViewHistory]) -> ViewHistory:
        columns = zip(*((x.users, x.shown, x.rewards, x.contexts) for x in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.shown)

    def __getitem__(self, rows: Ints | Bools | slice) -> ViewHistory:
        return ViewHistory(
            self.users[rows], self.shown[rows], self.rewards[rows], self.contexts[rows]
        )

    @cached_property
    def people(self) -> Ints:
        """A number for each view's user. Users with the same features may be one person."""
        distinct, people = np.unique(fingerprints(self.users), return_inverse=True)
        flags = np.sum((self.users[:_RUN] == self.users[:_RUN] ** 2).all(axis=0))
        return people if len(distinct) > max(_MOST_KINDS, flags + 1) else np.arange(len(self))

    @cached_property
    def pairs(self) -> Ints:
        """A number for each view's user and card."""
        if self.people.max() == len(self) - 1:  # nobody has come back
            return self.people
        return np.unique(self.people * (self.shown.max() + 1) + self.shown, return_inverse=True)[1]

    @cached_property
    def first(self) -> Bools:
        """Whether each view is its user's first of that card."""
        firsts = np.full(len(self), len(self))
        np.minimum.at(firsts, self.pairs, np.arange(len(self)))
        return np.asarray(firsts[self.pairs] == np.arange(len(self)))


def agreement(groups: Ints, scores: Floats) -> float:
    """The correlation between the `scores` of two views in one group. Scores of 0 are left out."""
    others = np.bincount(groups, scores != 0)[groups] - 1
    products = scores @ (np.bincount(groups, scores)[groups] - scores)
    return float(np.clip(products / (others @ scores**2 + 1e-30), 0, 1))


def own_likings(views: ViewHistory, errors: Floats) -> tuple[float, Floats]:
    """A lower bound of the `agreement` of a person's errors on one card, and those errors.

    What a person gives to every card is their level and no liking, so it is taken out.
    """
    people, repeats = views.people, np.bincount(views.pairs)
    shares = 1 / repeats[views.pairs]
    levels = np.bincount(people, shares * errors) / (np.bincount(people, shares) + 1)
    likings = errors - levels[people]
    # The noise in an estimated level would also make views agree, so both must show it.
    alike = min(agreement(views.pairs, errors), agreement(views.pairs, likings))
    return max(alike - 2 / np.sqrt(len(views) - len(repeats) + 1), 0.0), likings


def repeat_weights(views: ViewHistory, errors: Floats, weights: Floats) -> Floats:
    """The share of its weight that each view keeps, as far as a person's errors on one card agree.

    The first keeps all of it, since a card may have been shown again for what it earned then.
    """
    if views.first.all():
        return np.ones(len(views))
    alike = min(agreement(views.pairs, np.sqrt(weights) * errors), 0.999)
    others = (np.bincount(views.pairs, weights > 0)[views.pairs] - 1).clip(0)
    return np.where(views.first, 1, (1 - alike) / (1 + others * alike))


def in_time_order(
    users: Floats, shown: Ints, rewards: Floats, info: Info, first: int, before: Ints
) -> ViewHistory:
    """Views that follow `first` others, whose contexts end with `before`.

    With `info` they came as one batch. Rows are taken to be in time order, unless `info` numbers
    their periods or they are sorted by reward. A period is then one moment, which no run divides.
    """
    places = first + np.arange(len(shown))
    periods = (places if info is None else np.full(len(shown), first)) // _RUN
    contexts = np.column_stack([places // _RUN, places // (10 * _RUN), periods, 0 * places])
    for column, name in enumerate(CONTEXTS, 2):
        if info and name in info:
            values = np.atleast_1d(info[name])
            if values.shape not in (shown.shape, (1,)) or values.dtype.kind not in "iu":
                raise ValueError(f"info[{name!r}] must be a whole number, or one for each view")
            contexts[:, column] = values
    views = ViewHistory(users, shown, rewards, contexts)
    if (info and "period" in info) or (len(views) > _RUN and _by_reward(rewards)):
        views = views[np.argsort(contexts[:, 2], kind="stable")]
        table = np.r_[before[-1:], np.c_[contexts[:, :2], views.contexts[:, 2:]]]
        starts = np.arange(len(table)) * (np.diff(table[:, 2], prepend=0) != 0)
        views.contexts[:, :2] = table[np.maximum.accumulate(starts)[-len(views) :], :2]
    return views


def _by_reward(rewards: Floats) -> bool:
    """Whether rows are sorted by their reward, or by whether they have more than the least."""
    return _sorted(rewards) or _sorted(1.0 * (rewards > rewards.min()))


def _sorted(rewards: Floats) -> bool:
    """Whether they rise or fall from row to row far less often than noise would make them."""
    steps, counts = np.diff(rewards), np.unique(rewards, return_counts=True)[1]
    by_chance = (len(rewards) - counts @ counts / len(rewards)) / 2
    return bool(min(np.sum(steps > 0), np.sum(steps < 0)) < by_chance / 4)
