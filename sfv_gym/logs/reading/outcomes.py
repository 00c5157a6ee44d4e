"""Telling what describes a user from what they did, and from what describes the card."""

from __future__ import annotations

import numpy as np
from scipy.special import chdtrc

from sfv_gym.logs.reading.tables import LogTables
from sfv_gym.stats.arrays import Ints
from sfv_gym.tables import Column
from sfv_gym.tables.numbers import number_sql

OUTCOME, SUSPECT = "left out: an outcome", "left out: probably an outcome"
OF_CARD = "left out: probably describes the card"
_CLOSELY = 0.8  # the least correlation, less two standard errors, of cards' scores and mean rewards
_CHANCE = 1e-3  # how often a test may take a feature for an outcome
_REWARD_BANDS = 10


def outcome_note(tables: LogTables, column: Column, once: bool) -> str:
    """`OUTCOME` if `column` has one value wherever there was no response, `SUSPECT` if it follows
    from the card, `OF_CARD` if it is a card's running count or score, and else nothing. Unless
    users come `once`, only a gap can hide an outcome.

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
    if not chance < _CHANCE:
        return ""
    by_reward, _ = _explained(values, _REWARD_BANDS * rewards // len(rewards))
    if by_reward > by_card:
        return SUSPECT
    return OF_CARD if _rates_cards(values, rewards, cards) else ""


def _rates_cards(values: Ints, rewards: Ints, cards: Ints) -> bool:
    """Whether the cards' mean values follow their mean rewards so closely that adjusting for them
    would leave the cards alike. An audience explains only part of how real cards differ."""
    _, cards, counts = np.unique(cards, return_inverse=True, return_counts=True)
    means = [(np.bincount(cards, one) / counts)[cards] for one in (values, rewards)]
    if len(counts) <= 3 or not np.ptp(means[1]):
        return False
    least = np.tanh(np.arctanh(_CLOSELY) + 2 / np.sqrt(len(counts) - 3))  # by Fisher's z
    return bool(np.min(np.corrcoef(means)) > least)


def _explained(ranks: Ints, groups: Ints) -> tuple[float, float]:
    """Kruskal and Wallis's statistic, less what chance gives it, and its p-value."""
    _, groups, counts = np.unique(groups, return_inverse=True, return_counts=True)
    sums = np.bincount(groups, ranks - ranks.mean())
    statistic, freedom = sums @ (sums / counts) / (ranks.var() or 1), len(counts) - 1
    return float(statistic - freedom), float(chdtrc(freedom, statistic))
