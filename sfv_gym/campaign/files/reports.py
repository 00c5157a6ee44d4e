"""Reading feedback, from a table or from events."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sfv_gym.campaign.files.ids import Ids
from sfv_gym.campaign.settings import VIEW_ID, CampaignSettings
from sfv_gym.campaign.views import UNSEEN
from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.tables import as_numbers, as_text, canonical_ids, fold
from sfv_gym.tables.cells import MISSING_WORDS

TIME, SEEN = "time", "seen"
_MAX_REWARD = 1e15  # past this a reward is a mistake, and its square would swamp every other
_YEAR_2001 = 1e9  # in seconds since 1970. A thousand times that is in milliseconds, and so on.


@dataclass(frozen=True)
class Reports:
    """Rows of feedback. A cell that is not given is 0 in `ids`, and else None or NaN.

    `values` has the reward, whose name is `reward`, and then each guardrail.
    """

    reward: str
    ids: Ints
    users: Ids
    cards: Ids
    times: Floats
    values: Floats


def report_columns(settings: CampaignSettings, reward: str, so_far: str | None) -> list[str]:
    """The columns of feedback that matter. The campaign's own names come before ours."""
    names = [VIEW_ID, settings.user_id, settings.card_id, reward, *settings.guardrails]
    for name in (so_far, TIME, SEEN):
        if name and fold(name) not in map(fold, names):
            names.append(name)
    return names


def read_reports(
    table: Mapping[str, Any],
    settings: CampaignSettings,
    reward: str,
    so_far: str | None,
    decimal: str | None,
) -> Reports:
    """From those of the `report_columns` that `table` has, which is at least one.

    The column that has held the reward `so_far` may be renamed, but not swapped for another.
    """
    if fold(reward) in map(fold, settings.guardrails):
        raise ValueError(f"{reward} is a guardrail of this campaign, and cannot be its reward")
    n_rows, measures = len(table[next(iter(table))]), [reward, *settings.guardrails]
    if so_far in table and so_far not in measures:
        raise ValueError(
            f"This campaign's reward is {so_far!r}, so {reward!r} was not recorded. If it is the "
            f"same measure in the same unit, leave {so_far!r} out of the feedback"
        )
    none, empty = np.full(n_rows, None), np.full(n_rows, np.nan)
    ids = _view_ids(table[VIEW_ID]) if VIEW_ID in table else np.zeros(n_rows, np.int64)
    pair = settings.user_id, settings.card_id
    users, cards = (canonical_ids(table[name]) if name in table else none for name in pair)
    if ((ids == 0) & (pd.isna(users) | pd.isna(cards))).any():
        raise ValueError(
            f"A row of the feedback has no {VIEW_ID}, and not both a {pair[0]} and a {pair[1]}"
        )
    values = np.column_stack(
        [as_rewards(table[name], name, decimal) if name in table else empty for name in measures]
    )
    if SEEN in table and SEEN not in (*measures, *pair):
        unseen = as_numbers(table[SEEN], SEEN, decimal) == 0
        if np.nan_to_num(values[unseen]).any():
            raise ValueError(f"A row of the feedback has {SEEN} = 0, and yet a reward or guardrail")
        values[unseen] = [UNSEEN, *[np.nan] * len(settings.guardrails)]
    matters = not ids.all() or settings.combine in ("sum", "last")
    timed = matters and TIME in table and TIME not in (*measures, *pair)
    return Reports(reward, ids, users, cards, _times(table[TIME]) if timed else empty, values)


def as_rewards(column: Any, name: str, decimal: str | None) -> Floats:
    rewards = as_numbers(column, name, decimal)
    if (huge := np.abs(rewards) > _MAX_REWARD).any():
        raise ValueError(
            f"Column {name!r} holds {rewards[huge][0]:g}, and a reward can be at most "
            f"{_MAX_REWARD:g} in size"
        )
    return rewards


def _view_ids(column: Any) -> Ints:
    if column.dtype == np.int64 and (column > 0).all():
        return np.asarray(column)
    if str(column.dtype).lower() == "float32":
        raise ValueError(f"The feedback's {VIEW_ID} is float32, which has rounded the ids")
    keys = canonical_ids(column)
    keys[[key in MISSING_WORDS for key in keys]] = None
    for key in keys:
        if key is not None and not (key.isascii() and key.isdigit() and 0 < int(key[:20]) < 10**18):
            raise ValueError(
                f"The feedback has {VIEW_ID} {key!r}, which this campaign has not assigned: its "
                "ids are positive whole numbers"
            )
    return np.where(pd.isna(keys), "0", keys).astype(np.int64)


def _times(column: Any) -> Floats:
    """Seconds since 1970, from such a count or from ISO 8601, which is UTC without a zone."""
    counts = as_numbers(column, TIME, missing=None)
    counts[counts < _YEAR_2001] = np.nan
    seconds = counts / 1000 ** (np.log10(counts / _YEAR_2001) // 3)
    if np.isnan(seconds).any():
        texts = as_text(column)
        texts[~np.isnan(seconds)] = None
        dates = pd.to_datetime(texts, utc=True, format="ISO8601", errors="coerce").as_unit("us")
        since = np.where(dates.isna(), np.nan, dates.asi8 / 1e6)
        if (wrong := ~(since > _YEAR_2001) & ~pd.isna(texts)).any():
            raise ValueError(
                f"Column {TIME!r} holds {texts[wrong][0][:60]!r}. Write a time as in "
                "2027-01-31T18:00:00Z, or as seconds since 1970"
            )
        seconds = np.fmax(seconds, since)
    return np.asarray(seconds)
