"""The metrics of Cao and Leng's section 5.1.2, the share of users with a valid set, and lift."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from sfv_gym.stats.arrays import Bools, Floats, Ints, blocks
from sfv_gym.stats.goal import TIE, Goal
from sfv_gym.stats.threads import one_thread
from sfv_gym.video.recommendation import Recommendation
from sfv_gym.video.worlds.model import RewardModel

if TYPE_CHECKING:
    from sfv_gym.core.agent import Agent

_CELLS_PER_CALL = 1 << 22  # answers × targets that one call of `recommend` should return


@one_thread()
def score(agent: Agent, truth: RewardModel, rows: Ints, users: Any, goal: Goal) -> dict[str, float]:
    """Each metric over these `rows` of a world's users, whom the agent sees as `users`.

    `truth` is the model of the targets.
    """
    # Users with the same means and the same answer are scored once.
    alike = truth.kinds.take(rows) if truth.levels is None else rows
    n_alike, n_targets = int(alike.max()) + 1, truth.table.shape[1]
    example = np.empty(n_alike, np.intp)
    example[alike] = rows
    totals: dict[str, float] = {}
    for call, advice in _recommendations(agent, users, n_targets):
        pairs, counts = np.unique(advice.groups * n_alike + alike[call], return_counts=True)
        for block in blocks(len(pairs), n_targets, 1 << 16):
            group, kind = np.divmod(pairs[block], n_alike)
            means, scores = truth.means(example[kind]), advice.group_scores[group]
            sets, best = advice.group_sets[group], advice.group_best[group]
            # The groups are in order, and an answer that users share is sorted once.
            ordered = np.sort(advice.group_scores[group[0] : group[-1] + 1])[group - group[0]]
            for name, values in user_metrics(means, scores, ordered, sets, best, goal).items():
                totals[name] = totals.get(name, 0.0) + float(counts[block] @ values)
    gain, best_gain = totals.pop("gain"), totals.pop("best_gain")
    # Where no choice of k cards is better than another, lift says nothing.
    lift = min(gain / best_gain, 1.0) if best_gain > 0 else np.nan
    return {"lift": lift} | {name: total / len(rows) for name, total in totals.items()}


def _recommendations(
    agent: Agent, users: Any, n_targets: int
) -> Iterator[tuple[slice, Recommendation]]:
    """The agent's advice in pieces of bounded memory, which grow when users share answers."""
    answers = max(_CELLS_PER_CALL // n_targets, 1)
    start, size = 0, answers
    while start < len(users):
        call = slice(start, start + size)
        advice = _checked(agent.recommend(np.array(users[call])), len(users[call]), n_targets)
        yield call, advice
        start, size = call.stop, min(4 * size, max(size * answers // len(advice.group_best), 1))


def user_metrics(
    rewards: Floats, scores: Floats, ordered: Floats, sets: Bools, best: Ints, goal: Goal
) -> dict[str, Any]:
    """Every metric for each user. `rewards`, `scores` and `sets` have shape (users, targets).

    `ordered` is `scores` sorted by row. `lift` is the total `gain` over the total `best_gain`.
    """
    n, n_targets = rewards.shape
    top, spotlight = rewards.max(axis=1), rewards[np.arange(n), best]
    top_level = top - TIE * np.abs(top)
    wanted, allowed = goal.classes(rewards)
    chosen = np.flatnonzero(sets)
    owners = chosen // n_targets
    size = np.bincount(owners, minlength=n)
    found = np.bincount(owners[wanted.take(chosen)], minlength=n)
    outside = np.bincount(owners[~allowed.take(chosen)], minlength=n)
    set_auc, n_wanted = _auc(scores, ordered, wanted)
    gain, best_gain = _gains(rewards, scores, ordered, goal.k)
    return {
        "gain": gain,
        "best_gain": best_gain,
        "best_card_rate": spotlight >= top_level,
        "spotlight_reward": spotlight,
        "spotlight_regret": top - spotlight,
        "spotlight_auc": _auc(scores, ordered, rewards >= top_level[:, None])[0],
        "set_reward": np.bincount(owners, rewards.take(chosen), n) / np.maximum(size, 1),
        "found_in_low": found,
        "outside_high": outside,
        "set_auc": set_auc,
        "f1": 2 * found / (size + np.minimum(n_wanted, goal.k).clip(found)),
        "valid_share": goal.is_valid(size, found, n_wanted, outside),
    }


def _gains(rewards: Floats, scores: Floats, ordered: Floats, k: int) -> tuple[Floats, Floats]:
    """Per row: how far the k highest-scoring cards, and the k best, beat the average card.

    Cards that tie for the last places share them, which is the average over breaking ties at
    random. So the order of the cards gives nothing away.
    """
    n, width = rewards.shape
    if k >= width:
        return np.zeros(n), np.zeros(n)
    edge = ordered[:, -k]
    cells = np.flatnonzero(scores >= edge[:, None])
    rows = cells // width
    tied = scores.take(cells) == edge[rows]
    n_tied = np.bincount(rows, tied, n)
    place = (k - np.bincount(rows, minlength=n) + n_tied) / n_tied
    chosen = np.bincount(rows, rewards.take(cells) * np.where(tied, place[rows], 1), n) / k
    best, average = np.partition(rewards, -k, axis=1)[:, -k:].mean(axis=1), rewards.mean(axis=1)
    varied = best - average > 1e-12 * np.abs(average)  # by more than rounding
    return varied * (chosen - average), varied * (best - average)


def _auc(scores: Floats, ordered: Floats, positive: Bools) -> tuple[Floats, Ints]:
    """Per row: the chance that a positive outscores a negative, and the number of positives.

    A tie counts half, and a row with no negative counts 1.
    """
    n, width = scores.shape
    cells = np.flatnonzero(positive)
    rows, values = cells // width, scores.take(cells)
    # Two binary searches at once in each positive's row: the scores below it, and those not above.
    limits = np.stack([values, np.nextafter(values, np.inf)])
    position, size = np.tile(rows * width, (2, 1)), width
    while size > 1:
        position += (size // 2) * (ordered.take(position + (size // 2 - 1)) < limits)
        size -= size // 2
    below = position + (ordered.take(position) < limits) - rows * width
    count = np.bincount(rows, minlength=n)
    wins = np.bincount(rows, below.sum(axis=0) / 2, n) - count**2 / 2
    pairs = count * (width - count)
    return np.where(pairs > 0, wins / np.maximum(pairs, 1), 1.0), count


def _checked(advice: Any, n_users: int, n_targets: int) -> Recommendation:
    if not isinstance(advice, Recommendation):
        raise ValueError(f"recommend must return a Recommendation, got {type(advice).__name__}")
    edited = advice.as_edited()
    shape = (len(edited), edited.group_scores.shape[1])
    if shape != (n_users, n_targets):
        raise ValueError(f"recommend gave scores of shape {shape}, not {(n_users, n_targets)}")
    return edited
