"""The checks of a world's parts, which also bring each to one form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sfv_gym.core.frames import by_name, column_names, rows_by_id, same_rows
from sfv_gym.core.validation import indices, labels, real_number, whole_number
from sfv_gym.stats.arrays import Ints, as_cards, as_matrix
from sfv_gym.stats.goal import Goal
from sfv_gym.video.worlds.delay import Delay
from sfv_gym.video.worlds.drift import Drift
from sfv_gym.video.worlds.model import RewardModel
from sfv_gym.video.worlds.preferences import as_preferences
from sfv_gym.video.worlds.rewards import kind_of_rewards, require_suitable
from sfv_gym.video.worlds.scenarios import Scenario, draw_scenarios
from sfv_gym.video.worlds.tables import own_ids, row_labels

PAPER_BUDGET = 7_511
PAPER_GOAL = Goal(k=10, eps_high=0.25, eps_low=0.05)
_GOAL_USERS = 2_000  # enough to find the average best reward, which sets the default tolerances


def check_world(world: Any) -> None:
    """Replace the fields of a `World` that is being built by their checked forms."""
    _check_cards_and_users(world)
    _check_truth(world)
    _check_rewards(world)
    _check_defaults(world)


def user_rows(users: ArrayLike | slice, count: int) -> Ints:
    """Row numbers below `count`, from row numbers, a boolean mask or a slice."""
    if isinstance(users, slice):
        return np.arange(*users.indices(count))
    rows = np.atleast_1d(users)
    if rows.dtype == bool and rows.shape == (count,):
        return np.flatnonzero(rows)
    return indices("users, as row numbers of world.users,", rows, count, len(rows))


def named(
    name: str, table: Any, names: Sequence[str] | None
) -> tuple[ArrayLike, Sequence[str] | None]:
    """`table` with its columns in the order of `names`, and those names or else its own."""
    return by_name(name, table, names), column_names(table) if names is None else names


def require_shape(model: RewardModel, n_users: int, n_cards: int) -> None:
    shape = len(model.kinds), model.table.shape[1]
    if shape != (n_users, n_cards):
        raise ValueError(
            f"means must have a row for each user and a column for each card, shape "
            f"{(n_users, n_cards)}, got {shape}"
        )


def _check_cards_and_users(world: Any) -> None:
    ids = own_ids(row_labels(world.cards)) if world.card_ids is None else world.card_ids
    same_rows(users=world.users, theta=world.theta if hasattr(world.theta, "columns") else None)
    cards = rows_by_id("cards", world.cards, ids)
    cards, card_names = named("cards", cards, world.card_feature_names)
    users, user_names = named("users", world.users, world.user_feature_names)
    cards = as_cards("cards", cards)
    users = np.array(as_matrix("users", users, dtype=np.float32), order="C")
    users.flags.writeable = False
    if len(users) < 2 or not users.size:
        raise ValueError("users needs two rows or more: one to explore and one to score on")
    n_scored = len(users) // 2 if world.n_scored is None else world.n_scored
    n_scored = whole_number("n_scored, the users to score agents on,", n_scored, 1, len(users) - 1)
    vars(world).update(
        cards=cards,
        users=users,
        user_bounds=np.array([(column.min(), column.max()) for column in users.T]).T,
        n_scored=n_scored,
        user_feature_names=labels("user_feature_names", user_names, users.shape[1]),
        card_feature_names=labels("card_feature_names", card_names, cards.shape[1]),
        card_ids=labels("card_ids", ids, len(cards)),
    )


def _check_truth(world: Any) -> None:
    if world.theta is not None:
        width, names = world.cards.shape[1], world.card_feature_names
        theta = as_preferences(world.theta, world.users, width, names)
        model = RewardModel((world.cards @ theta.thetas.T).T, theta.kinds, theta.mixes)
        vars(world).update(theta=theta, model=model)
    elif not isinstance(world.model, RewardModel):
        raise ValueError("A World needs theta; or use from_function, from_table or from_model")
    require_shape(world.model, len(world.users), len(world.cards))


def _check_rewards(world: Any) -> None:
    checked = vars(world)
    checked["noise"] = real_number("noise", world.noise)
    for flag in ("noise_known", "one_pass"):
        if not isinstance(checked[flag], bool):
            raise ValueError(f"{flag} must be True or False, got {checked[flag]!r}")
    if world.residuals is not None:
        checked["residuals"] = as_matrix("residuals", [np.ravel(world.residuals)])[0]
    for name, kind in (("ratios", "heavy_tailed"), ("outcomes", "observed")):
        if checked[name] is not None and world.rewards != kind:
            raise ValueError(f"{name} are for rewards={kind!r}, not {world.rewards!r}")
    for name in ("ratios", "ratio_edges", "outcomes"):
        checked[name] = None if checked[name] is None else np.array(checked[name], float)
    require_suitable(world.model, world.rewards, kind_of_rewards(world))


def _check_defaults(world: Any) -> None:
    for name, scenario in world.scenarios.items():
        if not isinstance(scenario, Scenario):
            raise ValueError(f"scenario {name!r} must be a Scenario(explore, targets)")
        for part in (scenario.explore, scenario.targets):
            indices(f"scenario {name!r}", part, len(world.cards), len(part))
    if not isinstance(world.name, str | None):
        raise ValueError(f"name must be text, got {world.name!r}")
    Drift.of(world.drift)
    Delay.of(world.delay)
    scenarios = dict(world.scenarios) or draw_scenarios(world.cards, np.random.default_rng(0))
    usual = world.n_explored if world.one_pass else PAPER_BUDGET
    budget = whole_number("budget", usual if world.budget is None else world.budget)
    world.require_budget(budget)
    # A set of nearly every target would be as good whichever cards it held.
    k = min(PAPER_GOAL.k, max(len(next(iter(scenarios.values())).targets) // 2, 1))
    goal = world.goal or replace(PAPER_GOAL, k=k, relative=world.theta is None)
    vars(world).update(scenarios=scenarios, budget=budget, goal=_absolute(goal, world.model))


def _absolute(goal: Goal, model: RewardModel) -> Goal:
    if not isinstance(goal, Goal):
        raise ValueError(f"goal must be a Goal(k, eps_high, eps_low), got {goal!r}")
    if not goal.relative:
        return goal
    some = slice(None, None, max(len(model.kinds) // _GOAL_USERS, 1))
    extremes = np.column_stack([model.extremes(some), model.extremes(some, np.min)])
    unit = float(np.mean(goal.unit(extremes)))
    return Goal(goal.k, goal.eps_high * unit, goal.eps_low * unit, goal.among_top)
