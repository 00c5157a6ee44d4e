"""How good a mixture's advice is likely to be: its valid sets, and its best cards' reward."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from agents.mixture.advice.adviser import Adviser
from agents.mixture.advice.unseen import UnseenTastes
from agents.mixture.fitting import MixtureFit
from sfv_gym.stats.arrays import Floats, Ints, thinned

_JUDGED_USERS, _JUDGED_DRAWS, _FORECAST_DRAWS = 150, 60, 100
_CONTENDERS = 1_000  # the most cards that are drawn
_FORECAST_CELLS = 5_000_000  # users × cards
_LEAST_CHECKED, _CHECKED_VIEWS = 20, 20_000
# The model's own error before any check, as shares of the gain over a random card and of the gain
# from personal tastes, which may turn out to be absent.
_OF_GAIN, _OF_PERSONAL = 0.06, 0.25
_NINETY = 1.645  # standard deviations on each side of a 90% interval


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


def valid_shares(adviser: Adviser, users: Floats, caution: float, unseen: UnseenTastes) -> Floats:
    """The share of `users` whose set is valid, in each of some draws from the posterior.

    The draws are `caution` times as wide, and each user also has `unseen` tastes.
    """
    model, goal, rng = adviser.model, adviser.goal, np.random.default_rng(1)
    answers = adviser.answers(users[thinned(len(users), _JUDGED_USERS)])
    counts, n = np.bincount(answers.groups), model.n_segments
    sets = adviser.sets(answers)
    hopes = answers.vectors @ adviser.appeal.means.T + 2 * np.sqrt(
        adviser.variances(answers.vectors)
    )
    gaps = np.where(sets.any(axis=0), -1, (hopes.max(axis=1, keepdims=True) - hopes).min(axis=0))
    cards = np.argsort(gaps, kind="stable")[: max(_CONTENDERS, sets.any(axis=0).sum())]
    errors = caution * adviser.appeal[cards].errors(_JUDGED_DRAWS, rng)
    draws = (adviser.appeal.means[cards, :, None] + errors).transpose(2, 1, 0).copy()
    # Users are taken to differ in level by as much again as their features show.
    heights = answers.levels + answers.vectors[:, n:] @ adviser.appeal.means[:, n:].mean(axis=0)
    hidden = heights[answers.groups].std() * rng.standard_normal((len(sets), _JUDGED_DRAWS, 1))
    quirks = rng.choice(unseen.offsets, _JUDGED_DRAWS) @ adviser.appeal.means[cards].T
    own = np.sqrt(unseen.variance) * rng.standard_normal(quirks.shape)
    steeper = model.family.attenuation(unseen.variance)  # which keeps each card's fitted mean

    def valid(row: int, vector: Floats) -> Floats:
        predictors = answers.levels[row] + hidden[row] + quirks + vector @ draws
        rewards = model.family.reward(steeper * predictors + own)
        (wanted, allowed), chosen = goal.classes(rewards), sets[None, row, cards]
        counted = (chosen, chosen & wanted, wanted, chosen & ~allowed)
        return np.asarray(goal.is_valid(*(marks.sum(axis=1) for marks in counted)), float)

    table = np.zeros((len(sets), _JUDGED_DRAWS))
    for row, vector in enumerate(answers.vectors):
        if not model.blends:
            # The gate was fitted to these very views, so it is read as half as steep.
            chances = np.sqrt(vector[:n]) / np.sqrt(vector[:n]).sum()
            for segment in np.flatnonzero(chances > 1e-3):
                table[row] += chances[segment] * valid(row, np.r_[np.eye(n)[segment], vector[n:]])
        else:
            table[row] = valid(row, vector)
    return np.asarray(counts / counts.sum() @ table)


def forecast(
    adviser: Adviser, fit: MixtureFit | None, targets: Ints, users: Floats, drift: float
) -> RewardForecast:
    """The posterior mean, which shrinkage frees of the winner's curse, checked against any `fit`.

    `drift` is the share of the gain over a random card by which tastes may have moved unseen.
    """
    model, rng = adviser.model, np.random.default_rng(2)
    most = None if adviser.steps else _FORECAST_CELLS // len(targets)
    users = users[rng.permutation(len(users))[:most]]
    answers = adviser.answers(users)
    scores, counts = adviser.scores(answers), np.bincount(answers.groups)
    weights, levels = counts / len(users), np.bincount(answers.groups, model.levels(users)) / counts
    cards, rows = np.unique(scores.argmax(axis=1), return_inverse=True)
    appeal = adviser.appeal[cards]
    errors = appeal.errors(_FORECAST_DRAWS, rng)
    draws = appeal.means[:, :, None] + np.concatenate([errors, -errors], axis=2)
    values: Floats = np.zeros(draws.shape[2])
    for row, table in enumerate(draws):
        own = rows == row
        values += weights[own] @ model.family.reward(
            answers.vectors[own] @ table + levels[own, None]
        )
    values *= fit.shortfall if fit else 1.0
    bias, error = _bias(adviser, fit, targets) if fit else (0.0, np.inf)
    gain = weights @ (scores.max(axis=1) - scores.mean(axis=1))
    # The model itself may be off by a share of the gain, and the views say by how much.
    personal = model.personal * (weights @ scores.max(axis=1) - (weights @ scores).max())
    discrepancy = (_OF_GAIN * gain) ** 2 + (_OF_PERSONAL * personal) ** 2
    believed = discrepancy / (discrepancy + error**2 + 1e-300)
    # That widens the interval and does not move it, as the check shares in the best cards' luck.
    misfit = (believed * bias) ** 2 + (1 - believed) * discrepancy
    value = float(values.mean())
    margin = _NINETY * float(np.sqrt(values.var() + misfit + (drift * gain) ** 2))
    return RewardForecast(value, value - margin, value + margin)


def _bias(adviser: Adviser, fit: MixtureFit, targets: Ints) -> tuple[float, float]:
    """The mean held-out error where a user was shown their best card, and its standard error.

    That card must be the best without the view, or luck would choose the views.
    """
    rows = np.arange(len(fit.views))[-min(_FORECAST_CELLS // len(targets), _CHECKED_VIEWS) :]
    views, answers = fit.views[rows], adviser.answers(fit.views.users[rows], levels=False)
    scores = adviser.scores(answers)[answers.groups]
    shown, doubts = targets == views.shown[:, None], (fit.doubts / (1 - fit.own)).sum(axis=0)
    held_out = fit.model.family.reward((fit.held_out - fit.levels).sum(axis=0), doubts)[rows]
    best = shown.any(axis=1) & (held_out >= scores.max(axis=1, where=~shown, initial=-np.inf))
    # A card may have been shown to someone again because they liked it, so only first views count.
    best &= fit.views.first[rows]
    errors = (views.rewards - fit.shortfall * fit.expected[rows])[best]
    if len(errors) < _LEAST_CHECKED:
        return 0.0, np.inf
    by_person = np.bincount(views.people[best], errors - errors.mean())
    return float(errors.mean()), float(np.linalg.norm(by_person)) / len(errors)
