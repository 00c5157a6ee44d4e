"""Telling what a user did, such as the time watched, from what describes the user."""

from __future__ import annotations

import numpy as np
from scipy.special import chdtrc

from sfv_gym.logs.reading.tables import LogTables
from sfv_gym.stats.arrays import Ints
from sfv_gym.tables import Column
from sfv_gym.tables.numbers import number_sql

OUTCOME, SUSPECT = "left out: an outcome", "left out: probably an outcome"
_CHANCE = 1e-3  # how often a test may take a feature for an outcome
_REWARD_BANDS = 10


def outcome_note(tables: LogTables, column: Column, once: bool) -> str:
    """`OUTCOME` if `column` has one value wherever there was no response, `SUSPECT` if it follows
    from the card, and else nothing. Unless users come `once`, only a gap can hide an outcome.

    A feature by which the cards were aimed also goes with the card, but more than with the reward.
    """
    cells = (
        f"SELECT {number_sql(column.value, None)} AS number, {column.value} AS cell, "
        f"coalesce({number_sql(tables.reward.value, None)}, 0) AS reward, "
        f"{tables.keys['card'].id} AS card FROM {tables.sample}"
    )
    ranks = ", ".join(f"rank() OVER (ORDER BY {x}) - 1" for x in ("number, cell", "reward", "card"))
    query = f"SELECT {ranks}, cell IS NULL FROM ({cells})"
    values, rewards, cards, gaps = tables.engine.arrays(query)
    if not (once or gaps[rewards == 0].all()):
        return ""
    first, *others = values[rewards == 0]
    if set(others) == {first} and np.mean(values == first) ** len(others) < _CHANCE:
        return OUTCOME
    if not once:
        return ""
    by_card, chance = _explained(values, cards)
    by_reward, _ = _explained(values, _REWARD_BANDS * rewards // len(rewards))
    return SUSPECT if chance < _CHANCE and by_reward > by_card else ""


def _explained(ranks: Ints, groups: Ints) -> tuple[float, float]:
    """Kruskal and Wallis's statistic, less what chance gives it, and its p-value."""
    _, groups, counts = np.unique(groups, return_inverse=True, return_counts=True)
    sums = np.bincount(groups, ranks - ranks.mean())
    statistic, freedom = sums @ (sums / counts) / (ranks.var() or 1), len(counts) - 1
    return float(statistic - freedom), float(chdtrc(freedom, statistic))
