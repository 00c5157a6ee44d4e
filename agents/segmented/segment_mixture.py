"""Our own agent for users who differ, whatever the shape of their segments."""

from __future__ import annotations

import copy
import math

import numpy as np

from agents.base import CardAgent
from agents.segmented.mixture_advice import advise
from agents.segmented.mixture_plan import Plan, make_plan
from sfv_gym import Problem
from sfv_gym.stats import Schedule
from sfv_gym.stats.arrays import Bools, Floats, Ints
from sfv_gym.stats.mixture import Mixture, fit_mixture
from sfv_gym.stats.mixture.tree_gate import TreeGate
from sfv_gym.stats.samples import SampleStore
from sfv_gym.stats.threads import one_thread
from sfv_gym.validation import probability, whole_number
from sfv_gym.video.segments import Segments

_GROWTH = 1.6  # the model is refitted each time the samples have grown this much
_KEPT_ROWS = 1_000_000
_TYPICAL_USERS = 2_000  # the latest users stand in for those to come
_RULE_LEAVES = 24


class SegmentMixture(CardAgent):
    """Learns the segments and their preferences, and gives each user the likeliest valid set.

    Args:
        stop_at: stop once `expected_valid_share` reaches this level. Unless it is given, the agent
            uses the whole budget or, if the problem has none, stops at 1 − δ.
        max_segments: the most segments that it will use.
    """

    def __init__(
        self,
        problem: Problem,
        *,
        seed: int | None = None,
        stop_at: float | None = None,
        max_segments: int = 12,
    ) -> None:
        super().__init__(problem, seed=seed)
        default = math.inf if problem.budget else 1 - problem.delta
        self._stop_at = default if stop_at is None else probability("stop_at", stop_at)
        self._max_segments = whole_number("max_segments", max_segments, 1, 32)
        self._store = SampleStore(problem.n_user_features)
        # `_model` is as of the last review and steers the cards; `_latest` has seen every sample.
        self._model: Mixture | None = None
        self._latest: Mixture | None = None
        uniform = Schedule(np.ones(len(self._cards)), self.rng.random())
        self._plan = Plan([uniform], np.zeros((1, 1, 1), np.intp), math.inf)
        self._next_review = self._within_budget(14 * problem.span.rank + 100)

    @property
    def expected_valid_share(self) -> float:
        """The agent's own estimate of the share of users whose set is valid. It is not a proof."""
        self._flush()
        if self.samples <= self.problem.span.rank + 1:
            return 0.0
        with one_thread():
            model, users = self._current(), self._store.all().users[-_TYPICAL_USERS:]
            _, _, chances, groups = advise(
                model, model.memberships(users), self._targets, self.problem.goal
            )
        return float(chances[groups].mean())

    def segments(self) -> Segments:
        """Each segment as a few rules. Where its boundary is not a tree, they are a summary."""
        self._flush()
        with one_thread():
            model, users = self._current(), self._store.all().users[-20 * _TYPICAL_USERS :]
            memberships, n = model.memberships(users), len(model.thetas)
            cells = memberships.argmax(axis=1)
            gate = model.gate
            if not isinstance(gate, TreeGate):
                gate = TreeGate.grow(users, np.eye(n)[cells].T + 1e-3, _RULE_LEAVES)
            # A segment is shown by its typical member, who in a gradual model is a blend.
            typical = np.eye(n) + model.gradual * np.eye(n)[cells].T @ memberships
            typical /= typical.sum(axis=1, keepdims=True)
            scores, sets, _, groups = advise(model, typical, self._targets, self.problem.goal)
            draws = typical @ model.draws(200, np.random.default_rng(0)) @ self._targets.T
        owners = gate.shares.argmax(axis=0)
        wanted = [self.problem.goal.classes(rewards)[0] for rewards in draws.swapaxes(0, 1)]
        return Segments.describe(
            self.problem,
            gate.tree.relabelled(iter(owners.tolist())),
            (np.bincount(cells, minlength=n) * self.samples / max(len(users), 1)).tolist(),
            scores[groups],
            sets[groups],
            surviving=np.any(wanted, axis=1) | sets[groups],
            agreement=1
            - np.count_nonzero(owners[gate.tree.route(users)] != cells) / max(len(users), 1),
        )

    def _coordinates(self, cards: Floats) -> Floats:
        """The cards' own features: whitening would turn a sparse preference into a dense one."""
        return cards

    def _choose(self, users: Floats) -> Ints:
        if self._model is None:
            return self._plan.schedules[0].take(len(users))
        return self._plan.choose(self._model.memberships(users))

    def _choose_one(self, user: list[float]) -> int:
        if self._model is None:
            return self._plan.schedules[0].next()
        return self._plan.choose_one(self._model.gate.logits_of_one(user))

    def _record(self, users: Floats, shown: Ints, rewards: Floats) -> None:
        self._store.add(users, shown, rewards)
        self._latest = None

    def _review(self) -> None:
        self._store.trim(_KEPT_ROWS)
        self._model = self._latest = self._fit(self.rng)
        self._done = self._stop_at < 1 and self.expected_valid_share >= self._stop_at
        self._next_review = self._within_budget(math.ceil(_GROWTH * self.samples))
        self._plan = make_plan(
            self._model,
            self._model.memberships(self._store.all().users[-_TYPICAL_USERS:]),
            self._cards,
            self._targets,
            self.problem.goal,
            self._next_review - self.samples,
            self.rng,
        )

    def _rank(self, users: Floats, cards: Floats) -> tuple[Floats, Bools, Ints]:
        model = self._current()
        scores, sets, _, groups = advise(model, model.memberships(users), cards, self.problem.goal)
        return scores, sets, groups

    def _current(self) -> Mixture:
        if self._latest is None:
            self._latest = self._fit(copy.deepcopy(self.rng))
        return self._latest

    def _fit(self, rng: np.random.Generator) -> Mixture:
        if not self.samples:
            return Mixture.blank(self._cards.shape[1])
        return fit_mixture(
            self._cards,
            self._store.all(),
            rng,
            start=self._model,
            max_segments=self._max_segments,
            noise=self.problem.noise,
        )
