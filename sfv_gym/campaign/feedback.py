"""Entering feedback in the ledger, so that each view's reward counts once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sfv_gym.campaign.ledger import Ledger
from sfv_gym.campaign.settings import VIEW_ID
from sfv_gym.stats.arrays import Floats, Ints


@dataclass(frozen=True)
class Receipt:
    """What became of the rows of some feedback.

    Attributes:
        recorded: Rewards that were new.
        repeats: Rows that repeated a known reward, and were ignored.
        late: Those of the new rewards that came after their waiting window had closed.
        blank: Rows with an empty reward, which count as no report.
    """

    recorded: int
    repeats: int
    late: int
    blank: int


def record_rewards(ledger: Ledger, ids: Ints, rewards: Floats) -> Receipt:
    """Enter the rewards that are new. A reward of NaN is no report."""
    offset, n_views = ledger.counts.id_offset, ledger.counts.views
    views = ids - offset
    if (unknown := (views < 1) | (views > n_views)).any():
        own = f"its ids run from {offset + 1} to {offset + n_views}" if n_views else "it has none"
        raise ValueError(
            f"The feedback has {VIEW_ID} {ids[unknown][0]}, which this campaign has not "
            f"assigned: {own}. Is it another campaign's? Nothing was recorded"
        )
    filled = ~np.isnan(rewards)
    views, rewards = _unrecorded(ledger, views[filled], rewards[filled])
    repeats = int(filled.sum()) - len(views)
    ledger.counts.repeats += repeats
    late = ledger.add_rewards(views, rewards)
    return Receipt(len(views), repeats, late, int((~filled).sum()))


def _unrecorded(ledger: Ledger, views: Ints, rewards: Floats) -> tuple[Ints, Floats]:
    """The views that the ledger has no reward for, once each and in order, and their rewards."""
    distinct, first, which = np.unique(views, return_index=True, return_inverse=True)
    known = ledger.rewards(distinct)
    new = np.isnan(known)
    known[new] = rewards[first[new]]
    # Programs that read and write a number again may change its last digit.
    if (differs := ~np.isclose(rewards, known[which], rtol=1e-12, atol=0)).any():
        row = differs.argmax()
        raise ValueError(
            f"{VIEW_ID} {ledger.counts.id_offset + views[row]} has two different rewards, "
            f"{known[which[row]]} and {rewards[row]}. Rows that conflict: {differs.sum():,}. "
            "Nothing was recorded"
        )
    return distinct[new], known[new]
