"""From a fitted truth to a `World`: its users, catalogue, scenarios and budget."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from sfv_gym.logs.models.noise import MAX_KEPT, thinned
from sfv_gym.logs.models.truths import Truth, paired_means
from sfv_gym.logs.reading.dataset import Dataset
from sfv_gym.logs.reading.schema import LogSchema
from sfv_gym.stats.arrays import Floats, distinct_rows
from sfv_gym.stats.span import Span
from sfv_gym.video.worlds.checks import PAPER_BUDGET
from sfv_gym.video.worlds.preferences import Preferences
from sfv_gym.video.worlds.scenarios import draw_scenarios
from sfv_gym.video.worlds.world import World

MAX_USERS = 150_000  # saved in a world; the rows of all users count in the fit
MAX_SCORED = 50_000  # about the paper's number
SCORED_CELLS, MIN_SCORED = 5_000_000, 200  # users × cards that a run scores, and the least users
MAX_LINEAR_CARDS = 5_000  # the paper's scenarios use 1,200 at most
# The paper's budget is about enough for its 5 segments and 73 features at this noise.
REFERENCE_NOISE, REFERENCE_WEIGHTS = 0.1, 5 * 73
# Fewer views give the agents no time to adapt, and more make a default benchmark slow.
MIN_BUDGET, MAX_BUDGET = 2_000, 100_000


def assemble_world(data: Dataset, truth: Truth, schema: LogSchema) -> tuple[World, int]:
    """A world in the log's unit, with every card. Also the budget that its noise calls for.

    That is enough to measure each card, in each segment, to within the spread of the cards.
    """
    model, users = truth.model, data.users[:MAX_USERS]
    levels = None if model.levels is None else model.levels[:MAX_USERS]
    table = model.table[:MAX_USERS]
    model = replace(model, table=table, kinds=model.kinds[:MAX_USERS], levels=levels)
    means = model.means(slice(max(SCORED_CELLS // len(data.cards), 1)))
    if levels is None:  # in a table, what sets people apart is noise to an agent
        wanted = means.var(axis=0).mean(), means.mean(axis=0).var()
    else:
        wanted = len(table) * truth.noise["noise"] ** 2, means.var(axis=1).mean()
    called_for = round(min(len(data.cards) * wanted[0] / (wanted[1] or 1e-300), 1e12))
    world = World.from_model(
        data.cards,
        users,
        model,
        card_ids=data.card_ids,
        n_scored=min(len(users) // 2, MAX_SCORED, max(SCORED_CELLS // len(data.cards), MIN_SCORED)),
        **truth.noise,
        **_shared_options(schema, called_for),
    )
    return world, called_for


def assemble_linear_world(
    data: Dataset, truth: Truth, schema: LogSchema, seed: int
) -> tuple[World, int]:
    """The paper's world, in which each segment's best target has the mean 1, and its budget."""
    rng = np.random.default_rng([seed, 2])
    distinct = distinct_rows(data.cards)[0]
    if len(distinct) < 2:
        raise ValueError(
            "No column tells the cards apart, which --model linear needs. Pass a table of "
            "features as --cards, name some with --card-features, or leave out --model"
        )
    kept = np.sort(rng.permutation(np.sort(distinct))[:MAX_LINEAR_CARDS])
    cards, rows, segment = data.cards[kept].astype(float), data.sample.views, truth.model.kinds
    scenarios = draw_scenarios(cards, rng)
    means = truth.thetas @ cards[next(iter(scenarios.values())).targets].T
    shifts, scales = _reward_scales(means, float(rows.rewards.std()))
    thetas = truth.thetas / scales[:, None]
    thetas[:, 0] += shifts
    residuals = (rows.rewards - paired_means(truth.model, rows)) / scales[segment[rows.users]]
    noise, weights = float(residuals.std()), len(thetas) * Span.of(cards).rank
    called_for = round(PAPER_BUDGET * (noise / REFERENCE_NOISE) ** 2 * weights / REFERENCE_WEIGHTS)
    users = data.users[:MAX_USERS]
    world = World(
        cards,
        users,
        Preferences.segments(thetas, segment[:MAX_USERS]),
        scenarios=scenarios,
        n_scored=min(len(users) // 2, MAX_SCORED),
        noise=noise,
        residuals=thinned(residuals, MAX_KEPT),
        card_ids=[data.card_ids[card] for card in kept],
        **_shared_options(schema, called_for),
    )
    return world, called_for


def _shared_options(schema: LogSchema, called_for: int) -> dict[str, Any]:
    return {
        "budget": min(max(called_for, MIN_BUDGET), MAX_BUDGET),
        "user_feature_names": schema.users.names,
        "card_feature_names": schema.cards.names,
        "source": {"schema": schema.to_dict()},
    }


def _reward_scales(means: Floats, spread: float) -> tuple[Floats, Floats]:
    """For each row of `means`, (segments, targets): mean / scale + shift is 1 at the best target.

    As in the paper, the scale is the best mean. Where that is negative, or so near zero that
    dividing by it would mean nothing, the targets are spread from 0 to 1 instead.
    """
    best, worst = means.max(axis=1), means.min(axis=1)
    plain = best > np.maximum(-worst, 1e-6 * spread)
    scales = np.where(plain, best, np.where(best > worst, best - worst, spread or 1))
    return np.where(plain, 0, 1 - best / scales), scales
