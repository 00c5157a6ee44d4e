"""How many views a campaign needs, found by playing it on a world."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.isotonic import isotonic_regression

from sfv_gym.campaign.assignment import draw
from sfv_gym.campaign.learner import campaign_agent
from sfv_gym.campaign.ranking import Chooser
from sfv_gym.campaign.views import FOLDS, NO_CARD, UserRows
from sfv_gym.core.agent import Agent
from sfv_gym.core.files import PathLike
from sfv_gym.core.validation import probability, whole_number
from sfv_gym.stats.arrays import Floats
from sfv_gym.stats.threads import one_thread
from sfv_gym.video.metrics import score
from sfv_gym.video.problem import Problem
from sfv_gym.video.worlds.presets import make_world
from sfv_gym.video.worlds.world import World

_FIRST_BATCH = 100
_GROWTH = 1.4  # of the views, from one batch's end to the next
_SCORED_USERS = 1_000
_STREAM = 0x53_49_5A  # keeps the world's draws apart from an agent's with the same seed


@dataclass(frozen=True, eq=False)
class Sizing:
    """How many views simulated campaigns needed. A count is None if `max_views` was too few.

    Attributes:
        lift: The target.
        views: Where the campaigns' mean lift reached it.
        low: Where the luckiest campaign did.
        high: Where the unluckiest did.
        curve: After each batch, the `views` so far and the mean `lift`, with the lowest and the
            highest as `low` and `high`.
    """

    lift: float
    views: int | None
    low: int | None
    high: int | None
    curve: pd.DataFrame


def size(
    world: str | PathLike | World,
    lift: float = 0.8,
    *,
    k: int = 10,
    seeds: int = 5,
    max_views: int = 500_000,
    agent: str | type[Agent] = "SegmentMixture",
) -> Sizing:
    """Simulate campaigns on all of a world's cards, until each has reached a lift.

    Cards are drawn as `Campaign.assign` draws them. Each batch adds 40% to the views, and its
    rewards arrive before the next. The world's drift and delay are not played.

    Args:
        world: A preset's name, a saved world's path, or a `World`.
        lift: The target, as a share: 0 is `k` random cards, and 1 is each user's `k` best.
        k: How many cards a user is recommended.
        seeds: How many campaigns to simulate.
        max_views: Where to give up.
        agent: As for `Campaign.start`.

    Returns:
        The number of views, its range over the campaigns, and the curve.

    Raises:
        ValueError: If the world or the agent is unknown, or an argument is out of range.
    """
    lift, max_views = probability("lift", lift), whole_number("max_views", max_views)
    seeds, chosen, truth = whole_number("seeds", seeds), campaign_agent(agent), make_world(world)
    if whole_number("k", k) >= len(truth.cards):
        raise ValueError(f"k must be below the world's {len(truth.cards):,} cards, got {k}")
    ends = [min(_FIRST_BATCH, max_views)]
    while ends[-1] < max_views:
        ends.append(min(_rounded(_GROWTH * ends[-1]), max_views))
    ids = truth.card_ids or [str(card) for card in range(len(truth.cards))]
    problem = Problem(
        truth.cards,
        truth.cards,
        truth.users.shape[1],
        k=k,
        budget=max_views,
        explore_ids=ids,
        target_ids=ids,
    )
    rows: list[tuple[float, ...]] = []
    with one_thread():
        plays = [_play(chosen(problem, seed=seed), truth, ends, seed) for seed in range(seeds)]
        for row in zip(*plays, strict=True):
            rows.append(row)
            if np.min(rows[-2:]) >= lift:  # twice running, since one look may be lucky
                break
    lifts, ends = np.array(rows), ends[: len(rows)]
    means = lifts.mean(axis=1)
    each = [_crossing(ends, one, lift) for one in (means, *lifts.T)]
    reached = [views for views in each if views is not None]
    curve = {"views": ends, "lift": means, "low": lifts.min(axis=1), "high": lifts.max(axis=1)}
    high = None if None in each else max(reached)
    return Sizing(lift, each[0], min(reached, default=None), high, pd.DataFrame(curve))


def _play(agent: Agent, world: World, ends: list[int], seed: int) -> Iterator[float]:
    """The lift after each batch."""
    rng, model = np.random.default_rng([seed, _STREAM]), world.model
    scored = np.arange(world.n_explored, len(world.users))[:_SCORED_USERS]
    for start, stop in zip([0, *ends], ends, strict=False):
        rows = rng.integers(world.n_explored, size=stop - start)
        persons = rng.integers(2**62, size=len(rows))
        users = UserRows(world.users[rows], persons, np.arange(len(rows)))
        chooser = Chooser(agent, np.arange(len(world.cards)), informed=start > 0)
        nothing, learned = np.full((len(rows), 1), NO_CARD), users.persons % FOLDS > 0
        shown = draw(chooser, users, nothing, ~learned, np.ones_like(learned), rng)[0][:, 0]
        means = model.adjust(model.paired_tastes(model.kinds[rows], shown), rows)
        agent.observe(users.features[learned], shown[learned], world.draw(means, rng)[learned])
        yield score(agent, model, scored, world.users[scored], agent.problem.goal)["lift"]


def _crossing(views: list[int], lifts: Floats, target: float) -> int | None:
    """Where a rising curve through these points reaches `target`."""
    rising = isotonic_regression(lifts)
    if rising[-1] < target:
        return None
    after = int(np.argmax(rising >= target))
    around = slice(max(after - 1, 0), after + 1)
    return _rounded(np.exp(np.interp(target, rising[around], np.log(views[around]))))


def _rounded(views: float) -> int:
    return int(float(f"{views:.2g}"))
