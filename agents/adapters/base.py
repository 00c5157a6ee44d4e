"""What the adapters share: standard units, and training in growing batches."""

from __future__ import annotations

from abc import abstractmethod
from importlib import import_module
from types import ModuleType
from typing import NoReturn

import numpy as np

from agents.base import CardAgent
from agents.baselines.card_means import CardLookup, Units
from sfv_gym import Problem
from sfv_gym.core.files import PathLike
from sfv_gym.stats.arrays import Bools, Floats, Ints, blocks, distinct_rows
from sfv_gym.stats.rewards import cap_outliers
from sfv_gym.stats.samples import Samples, SampleStore
from sfv_gym.stats.threads import one_thread

_FIRST_BATCH = 32  # random views, which give the first units
_SETTLED = 1_000  # views from which the units are good enough to keep
_FEW_FEATURES = 2  # so few cannot say which of many cards suits whom
_BLOCK_CELLS = 1 << 20


class Adapter(CardAgent):
    """A subclass trains its learner (`_train`), explores with it (`_explore`) and asks it to score.

    All three work in standard units, which libraries' default settings assume. While the data are
    few, the units are renewed each time that they double, and the learner then starts afresh. It is
    trained each time that the data has grown by `growth`, and when the budget ends.

    `_by_id` says that the learner needs each user feature's effect on each card, to personalise.
    """

    needs_span = False
    growth = 1.1
    _by_id, _unit_views, _served = False, 0, 0  # also for pickles from before these existed

    def __init__(self, problem: Problem, *, seed: int | None = None) -> None:
        super().__init__(problem, seed=seed)
        self._lookup = CardLookup(self.problem)
        self._store, self._trained = SampleStore(problem.n_user_features), 0
        self._user_units, self._card_units = Units(np.zeros((1, 1))), Units(self._cards)
        self._reward_units = Units(np.zeros(1))
        self._by_id = self._card_units.n_varied <= _FEW_FEATURES
        self._worth = np.isin(np.arange(len(self._cards)), self._lookup.worth_showing)
        self._next_review = self._within_budget(_FIRST_BATCH)

    def save(self, path: PathLike) -> NoReturn:
        """Refuse, since this project's files hold no pickle.

        Args:
            path: Nothing is written there.

        Raises:
            ValueError: Always.
        """
        raise ValueError(
            f"{type(self).__name__} cannot be saved without pickle, because it holds another "
            "library's model. Use pickle.dump, and load that file only if you trust it"
        )

    @abstractmethod
    def _train(self, samples: Samples) -> None:
        """Learn from `samples`. It knows the first `_trained`; if that is 0, it starts anew."""

    @abstractmethod
    def _explore(self, users: Floats, allowed: Bools) -> Ints:
        """A card for each user, among those of a mask of shape (users, cards)."""

    @abstractmethod
    def _score(self, users: Floats, cards: Floats) -> Floats:
        """The expected rewards, of shape (users, cards), with no bonus for exploring."""

    def _choose(self, users: Floats) -> Ints:
        return self._choose_allowed(users, self._worth)

    def _choose_allowed(self, users: Floats, allowed: Bools) -> Ints:
        masks = np.broadcast_to(allowed, (len(users), len(self._cards)))
        shown, self._served = np.empty(len(users), np.intp), self._served + len(users)
        with one_thread():
            for block in blocks(len(users), len(self._cards), _BLOCK_CELLS):
                mask = masks[block] & self._worth
                mask |= masks[block] & ~mask.any(axis=1, keepdims=True)
                if self._trained:
                    shown[block] = self._explore(self._user_units.of(users[block]), mask)
                else:
                    shown[block] = self._candidates(mask, 1)[:, 0]
        return shown

    def _candidates(self, allowed: Bools, most: int) -> Ints:
        """`most` random cards for each user, in random order. Any that are not allowed are last."""
        keys = self.rng.random(allowed.shape, np.float32) + 2 * ~allowed
        most = min(most, int(allowed.sum(axis=1).max()))
        picks = np.argpartition(keys, most - 1)[:, :most]
        return np.take_along_axis(picks, np.take_along_axis(keys, picks, 1).argsort(), 1)

    def _record(self, users: Floats, shown: Ints, rewards: Floats) -> None:
        self._store.add(users, shown, rewards)

    def _review(self) -> None:
        self._next_review = self._within_budget(int(self.growth * self.samples) + 1)
        raw = self._store.all()
        raw = raw.with_rewards(cap_outliers(raw.rewards))
        if self._unit_views < _SETTLED and len(raw) >= 2 * self._unit_views:
            if not np.ptp(raw.rewards):  # such as no click yet: there is no unit to be had
                return
            self._user_units, self._reward_units = Units(raw.users), Units(raw.rewards)
            self._unit_views, self._trained = len(raw), 0
        users, rewards = self._user_units.of(raw.users), self._reward_units.of(raw.rewards)
        self._train(Samples(users, raw.shown, rewards))
        self._trained = len(raw)

    def _rank(self, users: Floats, cards: Floats) -> tuple[Floats, Bools, Ints]:
        if self._trained < self.samples < self._served == self.problem.budget:
            self._review()  # the budget has ended, though some late rewards never came
        first, groups = distinct_rows(users)
        scores, units = np.zeros((len(first), len(cards))), self._reward_units
        for block in blocks(len(first) if self._trained else 0, len(cards), _BLOCK_CELLS):
            standard = self._score(self._user_units.of(users[first[block]]), cards)
            scores[block] = units.centre + units.spread * standard
        return scores, self.problem.goal.select(scores), groups


def optional_library(module: str, agent: str) -> ModuleType:
    """Import `module`, whose package has an extra of the same name."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        extra = module.partition(".")[0]
        raise ModuleNotFoundError(
            f"{agent} needs the extra `{extra}`. In a checkout of sfv-gym, run: "
            f'pip install ".[{extra}]"'
        ) from error
