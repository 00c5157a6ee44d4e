"""How good a mixture's advice is likely to be: its valid sets, and its best cards' reward."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from agents.mixture.advice import Adviser, Answers
from sfv_gym.stats.arrays import Floats, blocks

_JUDGED_USERS, _JUDGED_DRAWS, _FORECAST_DRAWS = 150, 60, 200
_LEAST_CHANCE = 1e-3  # of a segment in which a user's set is judged
_NINETY = 1.645  # standard deviations on each side of a 90% interval
# For errors of the model, an interval allows for these shares of the gain over a random card and
# of the gain from personalising.
_OF_GAIN, _OF_PERSONAL = 0.05, 0.1


@dataclass(frozen=True)
class RewardForecast:
    """The mean reward of showing each of some users their best card.

    Attributes:
        value: The estimate, in the rewards' unit.
        low: The lower end of a 90% interval.
        high: Its upper end.
    """

    value: float
    low: float
    high: float


def valid_shares(adviser: Adviser, users: Floats, caution: float, unexplained: float) -> Floats:
    """The share of `users` whose set is valid, in each of some draws from the posterior.

    The draws are `caution` times as wide, and the appeals get `unexplained` variance.
    """
    model, goal, answers = adviser.model, adviser.goal, adviser.answers(users)
    # A systematic sample of the users, in which an answer may come up more than once.
    marks = (np.arange(_JUDGED_USERS) + 0.5) * len(users) / _JUDGED_USERS
    totals = np.bincount(answers.groups).cumsum()
    rows, counts = np.unique(np.searchsorted(totals, marks), return_counts=True)
    answers = Answers(answers.mixes[rows], answers.levels[rows], rows)
    cards, rng = adviser.draws[0], np.random.default_rng(1)
    sets = adviser.sets(answers, adviser.scores(answers))[:, None, cards]
    errors = caution * adviser.appeal[cards].errors(_JUDGED_DRAWS, rng)
    errors += np.sqrt(unexplained) * rng.standard_normal(errors.shape)
    draws = adviser.appeal.means[cards, :, None] + errors
    # Users are taken to differ in level by as much again as their features show.
    hidden = model.levels(users).std() * rng.standard_normal((len(rows), _JUDGED_DRAWS))
    levels = answers.levels[:, None] + hidden

    def valid(row: int, mix: Floats) -> Floats:
        wanted, allowed = goal.classes(model.family.reward((levels[row] + mix @ draws).T))
        counted = (sets[row], sets[row] & wanted, wanted, sets[row] & ~allowed)
        return np.asarray(goal.is_valid(*(marks.sum(axis=1) for marks in counted)), float)

    def as_blends() -> Floats:
        return np.array([valid(row, mix) for row, mix in enumerate(answers.mixes)])

    def as_doubt() -> Floats:
        table, pure = np.zeros(levels.shape), np.eye(model.n_segments)
        for row, segment in np.argwhere(answers.mixes > _LEAST_CHANCE):
            table[row] += answers.mixes[row, segment] * valid(row, pure[segment])
        return table

    # Only normal noise can tell users who blend the segments from users whose segment is in doubt.
    readings = [as_blends] if model.gradual else []
    readings += [] if model.gradual and model.family.link == "identity" else [as_doubt]
    return np.concatenate([counts / _JUDGED_USERS @ reading() for reading in readings])


def forecast(adviser: Adviser, users: Floats, drift: float) -> RewardForecast:
    """The posterior mean, which shrinkage frees of the winner's curse, and its interval.

    `drift` is the share of the gain over a random card by which tastes may have moved unseen.
    """
    model, answers = adviser.model, adviser.answers(users)
    scores, counts = adviser.scores(answers), np.bincount(answers.groups)
    weights, levels = counts / len(users), np.bincount(answers.groups, model.levels(users)) / counts
    cards, rows = np.unique(scores.argmax(axis=1), return_inverse=True)
    appeal = adviser.appeal[cards]
    errors = appeal.errors(_FORECAST_DRAWS, np.random.default_rng(2))
    draws = appeal.means[:, :, None] + np.concatenate([errors, -errors], axis=2)
    values: Floats = np.zeros(draws.shape[2])
    for block in blocks(len(rows), draws[0].size):
        predictors = np.einsum("as,asd->ad", answers.mixes[block], draws[rows[block]])
        values += weights[block] @ model.family.reward(predictors + levels[block, None])
    best, by_card = weights @ scores.max(axis=1), weights @ scores
    gain, personal = best - by_card.mean(), best - by_card.max()
    doubts = [values.std(), _OF_GAIN * gain, drift * gain, _OF_PERSONAL * personal]
    value, margin = float(values.mean()), _NINETY * float(np.linalg.norm(doubts))
    return RewardForecast(value, value - margin, value + margin)
