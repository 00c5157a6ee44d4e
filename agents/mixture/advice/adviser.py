"""From a mixture's posterior to each user's scores and set."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from agents.mixture.advice.sure_sets import shortlist, surest_sets
from agents.mixture.cards.effects import Appeal
from agents.mixture.model import Mixture
from sfv_gym.stats.arrays import Bools, Floats, Ints, distinct_rows, user_blocks
from sfv_gym.stats.forms import quadratic_forms
from sfv_gym.stats.goal import Goal
from sfv_gym.stats.threads import one_thread
from sfv_gym.video.recommendation import Deferred, Recommendation

_DRAWS = 96
_WARY = 1.3  # so few draws miss the posterior's tails, which decide whether a set is safe
_LEVEL_STEP = 0.25
_ROUNDING = 0.05  # the error that rounding may cause, beside a user's spread over the cards
_MOST_CELLS = 20_000_000  # of scores that are built unasked


@dataclass(frozen=True, eq=False)
class Answers:
    """Users who are alike share a row of `vectors` and `levels`; `groups` holds each user's row."""

    vectors: Floats
    levels: Floats
    groups: Ints


@dataclass(frozen=True, eq=False)
class Adviser:
    """Chooses among the cards of `appeal`. What does not depend on the user is worked out once."""

    model: Mixture
    appeal: Appeal
    goal: Goal

    @cached_property
    def steps(self) -> int:
        """To which shares are rounded: fewer where cards are many, and 0 if that would do harm."""
        model, means = self.model, self.model.appeal.means
        steps = int(np.clip(40_000 / len(means), 6, 32))
        if model.personal or model.n_segments == 1 or model.audience.gate.sharp:
            return 0 if model.personal else steps
        # A blend's segments may lie far beyond any user, and then a small step is a long way.
        moments, centred = model.parts[0].posterior.grams.sum(axis=0), means - means.mean(axis=0)
        between_cards = np.mean((centred @ moments * centred).sum(axis=1)) / moments.sum()
        error = centred.var(axis=1).mean() * model.n_segments / (12 * steps**2)
        return steps if error < _ROUNDING**2 * between_cards else 0

    def recommendation(self, users: Floats, ids: Sequence[str] | None) -> Recommendation:
        """Where each of many users has an answer of their own, it is worked out when it is read."""
        if not self.steps and len(users) * len(self.appeal.means) > _MOST_CELLS:
            answer = partial(_of_block, self, users.copy())
            return Deferred(answer, len(users), len(self.appeal.means), ids)
        return _Advice(self, self.answers(users), ids)

    def answers(self, users: Floats, levels: bool = True) -> Answers:
        """Shares and levels are rounded where `steps` allows, so that users can share a row."""
        vectors = self.model.audience.vectors(users)
        heights = self.model.levels(users) if levels else np.zeros(len(users))
        if not (steps := self.steps):
            return Answers(vectors, heights, np.arange(len(users)))
        keys = np.column_stack(
            [np.rint(vectors * steps), np.rint(heights / _LEVEL_STEP).clip(-99, 99)]
        )
        first, groups = distinct_rows(keys.astype(np.int8))
        shares = keys[first, :-1] + 1e-9
        return Answers(
            shares / shares.sum(axis=1, keepdims=True), keys[first, -1] * _LEVEL_STEP, groups
        )

    def variances(self, vectors: Floats) -> Floats:
        """The posterior variance of each card's predictor, shape (users, cards)."""
        return quadratic_forms(vectors, self._covariance).clip(1e-30)

    def scores(self, answers: Answers) -> Floats:
        """The expected rewards, shape (answers, cards)."""
        family, scores = self.model.family, np.empty((len(answers.vectors), len(self.appeal.means)))
        for block in user_blocks(*scores.shape):
            vectors = answers.vectors[block]
            predictors = vectors @ self.appeal.means.T + answers.levels[block, None]
            scores[block] = family.reward(
                predictors, 0.0 if family.linear else self.variances(vectors)
            )
        return scores

    def sets(self, answers: Answers) -> Bools:
        """For each answer, the set that is valid in the most draws from the posterior."""
        sets = np.zeros((len(answers.vectors), len(self.appeal.means)), bool)
        for block in user_blocks(len(sets), max(sets.shape[1], 8 * _DRAWS)):
            cards, rewards = self.draws(answers.vectors[block], answers.levels[block])
            np.put_along_axis(sets[block], cards, surest_sets(rewards, self.goal), 1)
        return sets

    def plausible(self, answers: Answers) -> Bools:
        """For each answer, the cards that some draw puts among the wanted ones."""
        cards, rewards = self.draws(answers.vectors, answers.levels)
        marks = np.zeros((len(cards), len(self.appeal.means)), bool)
        np.put_along_axis(marks, cards, [self.goal.classes(x)[0].any(axis=0) for x in rewards], 1)
        return marks

    def draws(self, vectors: Floats, levels: Floats) -> tuple[Ints, Floats]:
        """The cards that may lead for each user, and their rewards, (users, draws, cards).

        The draws are always the same ones, so that asking for advice changes nothing.
        """
        means, spreads = vectors @ self.appeal.means.T, np.sqrt(self.variances(vectors))
        ranking, offsets = means + spreads / 2, 0.0
        gate, n = self.model.audience.gate, self.model.n_segments
        if gate.sharp:
            # The leaders of every segment that the user may well be in.
            shares, pure = vectors[:, :n], self.appeal.means[:, :n]
            likely = shares >= np.minimum(0.2, shares.max(axis=1, keepdims=True))
            first, rows = distinct_rows(likely)
            gaps = (pure - pure.max(axis=0)).T
            ranking += (
                np.array([gaps[x].max(axis=0) for x in likely[first]])[rows] - shares @ pure.T
            )
        cards = shortlist(ranking, self.goal)
        if gate.sharp:
            marks = (np.arange(_DRAWS) + 0.5) / _DRAWS
            segments = (shares.cumsum(axis=1)[:, :-1, None] < marks).sum(axis=1)
            offsets = (
                pure[cards[:, None], segments[:, :, None]]
                - np.einsum("ucs,us->uc", pure[cards], shares)[:, None]
            )
        noise = np.random.default_rng(0).standard_normal((_DRAWS // 2, 1, cards.shape[1]))
        noise = np.concatenate([noise, -noise], axis=1).reshape(_DRAWS, -1)
        means, spreads = (np.take_along_axis(x, cards, 1)[:, None] for x in (means, spreads))
        return cards, self.model.family.reward(
            means + levels[:, None, None] + offsets + _WARY * spreads * noise
        )

    @cached_property
    def _covariance(self) -> Floats:
        return self.appeal.covariance.astype(np.float32 if self.model.personal else float)


class _Advice(Recommendation):
    """The sets are chosen only if someone reads them, as they cost far more than the scores."""

    def __init__(self, adviser: Adviser, answers: Answers, ids: Sequence[str] | None) -> None:
        scores = adviser.scores(answers)
        unknown = np.broadcast_to(False, scores.shape)
        groups = None if not adviser.steps else answers.groups
        super().__init__(scores, unknown, scores.argmax(axis=1), groups=groups)
        del self.group_sets
        self._adviser, self._answers, self.card_ids = adviser, answers, tuple(ids) if ids else None

    @cached_property
    def group_sets(self) -> Bools:  # type: ignore[override]
        with one_thread():
            return self._adviser.sets(self._answers)


@one_thread()
def _of_block(adviser: Adviser, users: Floats, rows: slice) -> Recommendation:
    return _Advice(adviser, adviser.answers(users[rows]), None)
