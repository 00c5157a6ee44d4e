"""Capping wild rewards and weights, and leaving out the rows that would mislead a fit."""

from __future__ import annotations

import math
import re

import numpy as np

from sfv_gym.logs.options import MINUTE, Options
from sfv_gym.logs.reading.views import LogRows, Reading
from sfv_gym.stats.bots import usual_views
from sfv_gym.stats.rewards import beyond_fence, tame_range
from sfv_gym.tables import fold

# Far rewards are a card's own where it has this many of them, in this share of its views.
OWN_REWARDS, OWN_SHARE = 3, 0.05
REPEAT_GAP = 0.15  # standard deviations; repeats come later, so time alone can make a smaller gap
_UNIT_NAMES = {
    "ms": r"(.*[_(\[])?(ms|msecs?)[)\]]?|.*milli.*",
    "s": r"(.*[_(\[])?(s|secs?|seconds)[)\]]?",
    "min": r"(.*[_(\[])?(mins|minutes)[)\]]?",
}


def cap_wild_rewards(views: LogRows, reading: Reading) -> None:
    """Move wild rewards to the edge of the others, unless they are usual for their card."""
    rewards = views.rewards
    low, top = tame_range(rewards)
    far = beyond_fence(rewards, low, top)
    cards, repeats = views.cards[far], np.bincount(views.cards[far])
    shown = np.bincount(views.cards)[cards]
    wild = far[repeats[cards] < np.maximum(OWN_REWARDS, OWN_SHARE * shown)]
    if not len(wild):
        return
    values = rewards[wild]
    rewards[wild] = values.clip(low, top)
    listed = ", ".join(f"{value:,.6g}" for value in values[np.argsort(-np.abs(values))[:5]])
    reading.capped = len(wild)
    reading.notes.append(
        f"Capped as wild: {listed}{f' and {len(wild) - 5:,} more' * (len(wild) > 5)}. They are far "
        f"outside the usual range, which is {low:,.6g} to {top:,.6g}. "
        "To keep them, use --wild-rewards keep."
    )


def cap_weights(views: LogRows, reading: Reading) -> None:
    """Scale each card's weights to average 1, and cap them at √rows (Ionides, 2008).

    Only who saw a card biases its mean. That it was seldom shown at all needs no correction, and
    would let a few rows decide the levels and the verdict.
    """
    if (weights := views.weights) is None:
        return
    averages = np.bincount(views.cards, weights) / np.maximum(np.bincount(views.cards), 1)
    weights /= averages[views.cards]
    most = math.sqrt(len(weights))
    capped = int(np.count_nonzero(weights > most))
    np.minimum(weights, most, out=weights)
    weights /= weights.mean()
    reading.notes.append(
        f"Rows are weighted by 1 / propensity, which leaves the precision of "
        f"{len(weights) ** 2 / (weights @ weights):,.0f} equal rows."
    )
    if capped:
        reading.notes.append(f"The weights of {capped:,} rows were capped.")


def without_excess_views(views: LogRows, reading: Reading) -> LogRows:
    """Thin the rows of any bots, which would otherwise decide the world."""
    if (kept := usual_views(views.users, views.cards, views.rewards)).all():
        return views
    reading.dropped["too many rows for one user, as of a bot"] = int(np.sum(~kept))
    return views[kept]


def without_biased_repeats(views: LogRows, reading: Reading) -> LogRows:
    """Keep only each user's first view of a card, if the later ones clearly earn more or less.

    They do where users tire of a card, and where it is shown again because of its first reward.
    Propensities correct for that, and repeats that are most of the log are its subject.
    """
    if "time" not in views.context or views.weights is not None:
        return views
    marks, fall, variance = [], 0.0, 0.0
    for rows in views.parts():
        new = (np.diff(rows.users, prepend=-1) != 0) | (np.diff(rows.cards, prepend=-1) != 0)
        pairs, times = new.cumsum() - 1, rows.context["time"]
        first = times == np.minimum.reduceat(times, np.flatnonzero(new))[pairs]
        at_first = np.bincount(pairs, first * rows.rewards) / np.bincount(pairs, first)
        falls = np.bincount(pairs, ~first * (at_first[pairs] - rows.rewards))
        fall, variance = fall + falls.sum(), variance + float(falls @ falls)
        marks.append(first)
    kept = np.concatenate(marks)
    repeats = int(np.sum(~kept))
    least = 3 * math.sqrt(variance) + REPEAT_GAP * repeats * views.rewards.std()
    if abs(fall) <= least or repeats > len(views) / 2:
        return views
    reading.dropped["repeat view, as those differ from first views"] = repeats
    return views[kept]


def keep_active(views: LogRows, reading: Reading, options: Options) -> LogRows:
    """Keep the users and cards whose rewards total `min_total`, or a minute in `reward_unit`.

    With neither, only the paper's recipe filters, and reads the unit from the reward's name. A name
    can mislead, so that guess is not followed where it would cost most of the log.
    """
    unit, least = options.reward_unit, options.min_total
    guessed = unit is None and least is None and options.model == "linear"
    if guessed:
        words = fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(options.reward)))  # as in playTimeMs
        unit = next((u for u, name in _UNIT_NAMES.items() if re.fullmatch(name, words)), None)
    least = MINUTE[unit or "other"] if least is None else least
    skipped = "The 60-second filter was not applied: {}. Set --reward-unit or --min-total."
    if not least:
        if guessed:
            reading.notes.append(skipped.format("the reward's unit is unknown"))
        return views
    users, cards = (np.bincount(key, views.rewards) for key in (views.users, views.cards))
    enough = least * (1 - 1e-9)  # a total of exactly `least` passes, whatever rounding did to it
    active = (users >= enough)[views.users] & (cards >= enough)[views.cards]
    amount = f"{least:,.10g}" + (f" {unit}" if unit and MINUTE[unit] else "")
    if guessed and active.mean() < 0.5:
        reading.notes.append(skipped.format(f"{amount} would drop {1 - active.mean():.0%} of rows"))
        return views
    if not active.any():
        raise ValueError(
            f"No row is left once users and cards whose {options.reward!r} totals under {amount} "
            f"are dropped: the largest total of a user is {users.max():,.6g}. "
            "Check --reward-unit, or lower --min-total"
        )
    reading.dropped["too little total reward"] = len(views) - int(active.sum())
    reading.notes.append(f"Users and cards whose reward totals under {amount} were dropped.")
    return views[active]
