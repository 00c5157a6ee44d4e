"""The kinds of world that a log can give: from effects, a table, or the paper's linear recipe."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV

from sfv_gym.logs.models.effects import Effects
from sfv_gym.logs.models.links import ODDS, SHIFT
from sfv_gym.logs.models.noise import noise_like, residual_noise, reward_limits
from sfv_gym.logs.reading.dataset import N_FOLDS, Dataset
from sfv_gym.logs.reading.views import LogRows
from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.video.worlds.model import LINKS, RewardModel
from sfv_gym.video.worlds.tables import MAX_MEANS

DENSE = 0.8  # a table has this share of its cells
REPEATS = 1.05  # and no more rows than this for each of them


@dataclass(frozen=True, eq=False)
class Truth:
    """A `model` of a dataset, in the log's unit, and the options of `World` for its `noise`."""

    model: RewardModel
    noise: dict[str, Any]
    thetas: Floats = field(default_factory=lambda: np.empty(0))  # of a linear model's segments


def paired_means(model: RewardModel, rows: LogRows) -> Floats:
    """The means of `rows`, each in its own context."""
    tastes = model.paired_tastes(model.kinds[rows.users], rows.cards)
    if rows.offsets is not None:
        offsets = rows.offsets.astype(float)
        tastes = LINKS[model.link](tastes, offsets if model.link == "shift" else np.exp(offsets))
    return model.adjust(tastes, rows.users)


def effects_truth(effects: Effects, newcomers: LogRows | None = None) -> Truth:
    """The world of `effects`. Users who were not fitted get their levels from `newcomers`."""
    link, data, rows = effects.link, effects.data, effects.data.sample.views
    table, levels = effects.varied_table(), effects.levels.varied
    if newcomers is None:
        # In a world all users arrive equally often, and yet the average view is to be the log's.
        usual = levels + effects.shares @ table @ data.card_counts / len(data.views)
        table += link.offset(usual, float(np.average(link.mean(usual), weights=data.user_counts)))
    else:
        theirs = effects.levels_from(newcomers, slice(None), table).varied
        levels = np.where(data.user_counts > 0, levels, theirs)
    middle = np.median(levels)
    table, levels = table + middle, levels - middle
    low, high = reward_limits(data, link)
    if link is SHIFT and low is not None:
        # Cutting the means off at the limits must not move the average arrival's.
        arrivals = replace(rows, users=np.arange(len(rows)) % len(levels), offsets=None)
        uncut = effects.effects(arrivals, table, levels)
        table += replace(link, mean=lambda sums: sums.clip(low, high)).offset(uncut, uncut.mean())
    model = RewardModel(
        link.mean(table),
        effects.segment,
        levels=levels if link is SHIFT else np.exp(levels),
        link=link.name,
        low=low,
        high=high,
    )
    return Truth(model, noise_like(rows, paired_means(model, rows), model, effects.noise))


def is_table(data: Dataset) -> bool:
    """Whether nearly every user has rated nearly every card, once."""
    cells = len(data.users) * np.count_nonzero(data.card_counts)
    rows = len(data.views) / cells
    possible = DENSE <= rows <= REPEATS and cells <= MAX_MEANS
    return bool(possible and filled(data) >= max(DENSE, rows / REPEATS))


def filled(data: Dataset) -> float:
    """The share of the pairs of a user and a viewed card that have a row."""
    return len(_cell_starts(data.views)) / len(data.users) / int(np.count_nonzero(data.card_counts))


def table_truth(effects: Effects) -> Truth:
    """Each user's own mean reward for each card. The `effects` fill the gaps."""
    views, shape = effects.data.views, (len(effects.data.users), len(effects.data.cards))
    if shape[0] * shape[1] > MAX_MEANS:
        raise ValueError(
            f"A table of {shape[0]:,} users by {shape[1]:,} cards is past the limit of "
            f"{MAX_MEANS:,} cells. Use --model effects"
        )
    table = effects.link.mean(effects.table[effects.segment] + effects.levels.values[:, None])
    table.clip(views.rewards.min(), views.rewards.max(), out=table)
    starts = _cell_starts(views)
    counts = np.diff(starts, append=len(views))
    cells = views.users[starts], views.cards[starts]
    table[cells] = np.add.reduceat(views.rewards, starts) / counts
    clicks = {"rewards": "clicks", "noise": float(views.rewards.std())}
    model = RewardModel(table, np.arange(shape[0]))
    return Truth(model, clicks if effects.link is ODDS else {"noise": 0.0})


def linear_truth(data: Dataset, segment: Ints) -> Truth:
    """Section 5.1.1 of Cao and Leng: a lasso for each segment, cross-validated over users."""
    cards, shape = data.cards.astype(float), (segment.max() + 1, N_FOLDS, len(data.cards))
    counts, sums = np.zeros((2, *shape))
    for rows in data.views.parts():
        cells = segment[rows.users], rows.users % N_FOLDS, rows.cards
        np.add.at(counts, cells, rows.weighted(np.ones(len(rows))))
        np.add.at(sums, cells, rows.weighted(rows.rewards))
    pooled, own = (counts.sum(axis=0), sums.sum(axis=0)), zip(counts, sums, strict=True)
    thetas = np.array([lasso(cards, *(totals if totals[0].any() else pooled)) for totals in own])
    model, rows = RewardModel(thetas @ cards.T, segment), data.sample.views
    return Truth(model, residual_noise(rows, paired_means(model, rows)), thetas)


def lasso(cards: Floats, counts: Floats, sums: Floats) -> Floats:
    """θ from the `counts` and `sums` of the rewards, shape (folds, cards). Feature 0 is 1."""
    fold, card = np.nonzero(counts)
    splits = [(np.flatnonzero(fold != one), np.flatnonzero(fold == one)) for one in np.unique(fold)]
    model = LassoCV(eps=1e-4, cv=splits if len(splits) > 1 else [(np.arange(len(card)),) * 2])
    with warnings.catch_warnings():
        # One-hot features are collinear: weights drift long after predictions have settled.
        warnings.simplefilter("ignore", ConvergenceWarning)
        model.fit(cards[card], sums[fold, card] / counts[fold, card], counts[fold, card])
    return np.asarray(np.r_[model.intercept_, model.coef_[1:]])


def _cell_starts(views: LogRows) -> Ints:
    """The first row of each pair of a user and a card."""
    return np.asarray(np.r_[0, 1 + np.flatnonzero(np.diff(views.users) | np.diff(views.cards))])
