"""The ids that users see for views. An id must never name two, even in a copy of the folder."""

from __future__ import annotations

import hashlib
import json
import secrets
from collections.abc import Callable, Iterator

import numpy as np

from sfv_gym.campaign.ledger.ledger import ID_STEP, Batch, Ledger
from sfv_gym.stats.arrays import Ints

# A spreadsheet rounds a number of 12 digits, so ids have 11, with room to count upwards.
_FIRST_IDS = range(10**10 + 1, 9 * 10**10, ID_STEP)


class IdSource:
    """Counts upwards for as long as the ledger has the last id that it gave, and the next are free.

    Otherwise it begins at a random place. So a restored backup or a copy, which knows nothing of
    the ids that its original gave later, does not give them again.
    """

    def __init__(self) -> None:
        self._last = 0

    def take(self, ledger: Ledger, count: int, identity: Callable[[], object]) -> Ints:
        """Ids for a batch. Those of a campaign's first follow from `identity`, as in a rerun."""
        first = self._last + ID_STEP
        if not ledger.counts.views:
            digest = hashlib.sha256(json.dumps(identity()).encode()).hexdigest()
            first = _FIRST_IDS[int(digest, 16) % len(_FIRST_IDS)]
        elif not self._last or _last_id_below(ledger, first) != self._last:
            first = secrets.choice(_FIRST_IDS)
        while _last_id_below(ledger, first + ID_STEP * count) >= first:
            first = secrets.choice(_FIRST_IDS)
        self._last = first + ID_STEP * (count - 1)
        return first + ID_STEP * np.arange(count)


def view_numbers(ledger: Ledger, ids: Ints) -> Ints:
    """The number of the view that each id names, or 0."""
    distinct, which = np.unique(ids, return_inverse=True)
    numbers = np.zeros_like(distinct)
    for batch, rows in batches_of(ledger, "first_id", distinct):
        place, between = np.divmod(distinct[rows] - batch.first_id, batch.id_step)
        numbers[rows] = (batch.first_view + place) * ((place < batch.views) & (between == 0))
    return np.asarray(numbers[which])


def batches_of(ledger: Ledger, column: str, values: Ints) -> Iterator[tuple[Batch, slice]]:
    """Each batch with those of the sorted `values` that lie from its `column` up to the next's."""
    stop = len(values)
    while stop and (batch := ledger.batch_by(column, int(values[stop - 1]))):
        start = int(values.searchsorted(getattr(batch, column)))
        yield batch, slice(start, stop)
        stop = start


def _last_id_below(ledger: Ledger, end: int) -> int:
    """The last id of the last batch whose ids begin below `end`."""
    batch = ledger.batch_by("first_id", end - 1)
    return batch.first_id + batch.id_step * (batch.views - 1) if batch else 0
