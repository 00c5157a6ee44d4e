"""From a mixture's posterior to each user's scores and set."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from agents.mixture.cards.effects import Appeal, mix_forms
from agents.mixture.model import Mixture
from agents.mixture.sure_sets import shortlist, surest_sets
from sfv_gym.stats.arrays import Bools, Floats, Ints, blocks, distinct_rows
from sfv_gym.stats.goal import Goal

_SHARP_DRAWS, _GRADUAL_DRAWS = 160, 48  # a gradual model needs draws for many more answers
_CONTENDERS = 1_000  # the most cards that are drawn, beside each segment's leaders
_LEVEL_STEP = 0.25


@dataclass(frozen=True, eq=False)
class Answers:
    """Users who are alike share a row of `mixes` and `levels`; `groups` holds each user's row."""

    mixes: Floats
    levels: Floats
    groups: Ints


@dataclass(frozen=True, eq=False)
class Adviser:
    """Chooses among the cards of `appeal`. What does not depend on the user is worked out once."""

    model: Mixture
    appeal: Appeal
    goal: Goal

    def answers(self, users: Floats) -> Answers:
        """Memberships and levels are rounded, more coarsely where each answer has many cards."""
        steps = int(np.clip(40_000 / len(self.appeal.means), 6, 32))
        levels = np.rint(self.model.levels(users) / _LEVEL_STEP).clip(-99, 99)
        keys = np.column_stack([np.rint(self.model.memberships(users) * steps), levels])
        first, groups = distinct_rows(keys.astype(np.int8))
        mixes = keys[first, :-1] + 1e-9
        return Answers(
            mixes / mixes.sum(axis=1, keepdims=True), levels[first] * _LEVEL_STEP, groups
        )

    def scores(self, answers: Answers) -> Floats:
        """The expected rewards, shape (answers, cards)."""
        family, scores = self.model.family, np.empty((len(answers.mixes), len(self.appeal.means)))
        for block in blocks(*scores.shape):
            mixes = answers.mixes[block]
            predictors = mixes @ self.appeal.means.T + answers.levels[block, None]
            doubt = 0.0 if family.link == "identity" else mix_forms(self.appeal.covariance, mixes)
            scores[block] = family.reward(predictors, doubt)
        return scores

    def sets(self, answers: Answers, scores: Floats) -> Bools:
        """For each answer, the set that is valid in the most draws from the posterior."""
        cards, draws = self.draws
        ranking = scores[:, cards]
        if not self.model.gradual:
            # The leaders of every segment that the user may well be in.
            gaps = (self.appeal.means - self.appeal.means.max(axis=0))[cards].T
            likely = answers.mixes >= np.minimum(0.2, answers.mixes.max(axis=1, keepdims=True))
            first, rows = distinct_rows(likely)
            ranking = np.array([gaps[segments].max(axis=0) for segments in likely[first]])[rows]
        leading, sets = (
            shortlist(ranking.reshape(len(scores), len(cards)), self.goal),
            np.zeros(scores.shape, bool),
        )
        for block in blocks(len(scores), leading.shape[1] * draws[0].size):
            rewards = self._rewards(
                answers.mixes[block], answers.levels[block], draws[leading[block]]
            )
            np.put_along_axis(
                sets[block], cards[leading[block]], surest_sets(rewards, self.goal), 1
            )
        return sets

    def plausible(self, mix: Floats) -> Bools:
        """The cards that some draw puts among the wanted ones, for one user's memberships."""
        (cards, draws), marks = self.draws, np.zeros(len(self.appeal.means), bool)
        marks[cards] = self.goal.classes(self.model.family.reward((mix @ draws).T))[0].any(axis=0)
        return marks

    @cached_property
    def draws(self) -> tuple[Ints, Floats]:
        """The cards that may lead, and their appeal, (cards, segments, draws).

        The draws are always the same ones, so that asking for advice changes nothing.
        """
        means, size = self.appeal.means, max(_CONTENDERS, 3 * (self.goal.among_top or self.goal.k))
        hopes = means + 2 * np.sqrt(self.appeal.variances)
        tables = np.column_stack([means, hopes, means.mean(axis=1)])
        ranks = np.argsort(np.argsort(-tables, axis=0), axis=0).min(axis=1)
        cards = np.sort(np.argsort(ranks, kind="stable")[:size])
        count = _GRADUAL_DRAWS if self.model.gradual else _SHARP_DRAWS
        errors = self.appeal[cards].errors(count // 2, np.random.default_rng(0))
        return cards, means[cards, :, None] + np.concatenate([errors, -errors], axis=2)

    def _rewards(self, mixes: Floats, levels: Floats, draws: Floats) -> Floats:
        """From `draws` (answers, cards, segments, draws), rewards (answers, draws, cards)."""
        predictors: Floats
        if self.model.gradual:
            predictors = (mixes[:, None, None] @ draws)[:, :, 0]
        else:
            marks = (np.arange(draws.shape[3]) + 0.5) / draws.shape[3]
            segments = (mixes.cumsum(axis=1)[:, :-1, None] < marks).sum(axis=1)
            predictors = np.take_along_axis(draws, segments[:, None, None], axis=2)[:, :, 0]
        return self.model.family.reward(predictors.swapaxes(1, 2) + levels[:, None, None])
