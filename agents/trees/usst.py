"""The uniform sampling segmentation tree: Cao and Leng's baseline that does not adapt."""

from __future__ import annotations

from dataclasses import asdict
from itertools import count

import numpy as np

from agents.base import CardAgent
from agents.basis import Basis
from sfv_gym import Problem
from sfv_gym.core.records import Record, Saved
from sfv_gym.core.validation import whole_number
from sfv_gym.stats import Schedule
from sfv_gym.stats.arrays import Bools, Floats, Ints
from sfv_gym.stats.samples import SampleStore
from sfv_gym.stats.threads import one_thread
from sfv_gym.stats.trees.node import Node
from sfv_gym.stats.trees.regression import grow_tree, leaf_moments, leaf_thetas, place_cuts
from sfv_gym.video.segments import Segments

_GROWTH_ROWS = 250_000  # the latest this many samples shape the tree; all of them fit its leaves


class USST(CardAgent):
    """Shows every card equally often, and grows a tree from all the data when asked to recommend.

    It has AAT's split search, cut placement and leaf estimates, and the advantage of hindsight.
    It never stops by itself, and keeps every sample.

    Args:
        problem: The cards and the goal.
        seed: Fixes the order in which cards are shown.
        max_leaves: The most leaves that the tree may have.

    Raises:
        ValueError: `max_leaves` is not from 1 to 512, or the explorable cards do not span the
            targets.
    """

    saved = Saved(
        options={"max_leaves": "_max_leaves"},
        state={"order": "_order", "schedule": "_schedule"},
        rebuilt=("_store", "_model"),
        parts={"schedule": Schedule},
    )

    def __init__(self, problem: Problem, *, seed: int | None = None, max_leaves: int = 64) -> None:
        super().__init__(problem, seed=seed)
        self._max_leaves = whole_number("max_leaves", max_leaves, 1, 512)
        self._order = self.rng.permutation(len(self._cards))
        self._schedule = Schedule(np.ones(len(self._cards)))
        self._store = SampleStore(problem.n_user_features)
        self._model: tuple[Node[None], Basis, Floats] | None = None

    def segments(self) -> Segments:
        """Describe the tree.

        Returns:
            Each leaf's rule, samples and cards, which can be printed, tabled or drawn.
        """
        self._flush()
        with one_thread():
            tree, basis, thetas = self._fitted()
        sizes = [len(rows) for rows in tree.partition(self._store.all().users)]
        scores = basis.scores(thetas, self._targets)
        sets = self.problem.goal.select(scores)
        return Segments.describe(self.problem, tree.relabelled(count()), sizes, scores, sets)

    def _choose(self, users: Floats) -> Ints:
        return self._order[self._schedule.take(len(users))]

    def _record(self, users: Floats, shown: Ints, rewards: Floats) -> None:
        self._store.add(users, shown, rewards)
        self._model = None

    def _rank(self, users: Floats, cards: Floats) -> tuple[Floats, Bools, Ints]:
        tree, basis, thetas = self._fitted()
        scores = basis.scores(thetas, cards)
        return scores, self.problem.goal.select(scores), tree.route(users)

    def _to_record(self) -> Record:
        return super()._to_record() | {"kept": asdict(self._store.all())}

    def _from_record(self, record: Record) -> None:
        super()._from_record(record)
        self._store.add(**record["kept"])

    def _fitted(self) -> tuple[Node[None], Basis, Floats]:
        if self._model is None:
            basis = Basis.of(self._cards, self._store.all())
            cards, samples = basis.features(self._cards), basis.centred(self._store.all())
            latest = samples[-_GROWTH_ROWS:]
            tree = grow_tree(cards, latest, self.problem.delta, self._max_leaves)
            place_cuts(tree, cards, latest, leaf_thetas(leaf_moments(tree, cards, latest)))
            self._model = tree, basis, leaf_thetas(leaf_moments(tree, cards, samples))
        return self._model
