"""When views count. Long views report last, so the rewards at hand at any moment are too low.

The views of one `assign` are a *batch*. A batch *settles* once all its views have reported or its
waiting window has closed. Only settled views are learned from and judged. A small batch is complete
when a few views have reported, most often short ones, so it settles only after every earlier batch.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import closing

from sfv_gym.campaign.ledger.formats import LARGE_AND_COMPLETE
from sfv_gym.campaign.ledger.ledger import WINDOW, Batch, Counts, Ledger

_RARE = 0.01  # a share of the reports that is not waited for
# Delays that the window grows for, in seconds. A shorter one is the time that commands take, and a
# longer one comes from a wrong clock or from an old file.
_SHORTEST, _LONGEST = 300, 14 * 86_400
_STEP = 1.04  # from one bin of delays to the next
_MARGIN = 1.25  # on the delays that were seen, since a scheduled job is not always on time
_NEARLY = 0.9  # of those delays: reports that are so late are a batch's last


def waiting_time(counts: Counts, wait: float) -> float:
    """The window in seconds: `wait`, or more if reports have taken longer."""
    return max(wait, _MARGIN * _long_delay(counts))


def settle(ledger: Ledger, wait: float, through: int = 0) -> None:
    """Settle the batches that are complete or overdue, or that begin by the view `through`."""
    counts, run = ledger.counts, ledger.db.execute
    # A batch before an overdue one is older still, whatever the clock said at the time.
    overdue = "SELECT max(first_view) FROM batches INDEXED BY waiting WHERE settled IS NULL"
    deadline = time.time() - waiting_time(counts, wait)
    through = max(through, run(f"{overdue} AND time <= ?", (deadline,)).fetchone()[0] or 0)
    # Where later reports change rewards, a batch is not complete when each view has one.
    final = counts.revised <= _RARE * counts.recorded
    select = "SELECT first_view, views, reported, departures FROM batches {} ORDER BY first_view"
    due = {}
    with closing(run(select.format("INDEXED BY settling_order WHERE settled IS NULL"))) as waiting:
        for first, views, reported, departures in waiting:
            if first > through and not (final and reported == views):
                break
            due[first] = views, reported, departures
    if final:
        ready = run(select.format(f"INDEXED BY ready WHERE {LARGE_AND_COMPLETE}"))
        due |= {row[0]: row[1:] for row in ready}
    for first, (views, reported, departures) in due.items():
        _count(counts, views, reported, departures)
        run("UPDATE batches SET settled = ? WHERE first_view = ?", (counts.settled, first))


def note_delays(ledger: Ledger, wait: float, reports: Sequence[tuple[Batch, int]]) -> None:
    """Grow the window to cover so many `reports` that have just come for each of some batches."""
    counts, now = ledger.counts, time.time()
    before = _long_delay(counts)
    overdue = [(batch, count) for batch, count in reports if now - batch.time >= wait]
    for batch, count in overdue:
        delay = now - batch.time
        if _SHORTEST < delay < _LONGEST and (batch.settled or delay > wait):
            step = str(int(math.log(delay, _STEP)))
            counts.delays[step] = counts.delays.get(step, 0) + count
    recent = now - _NEARLY * _long_delay(counts)
    if _long_delay(counts) > before:
        _reopen(ledger, recent)
    if heard := [batch.first_view for batch, _ in overdue if batch.time <= recent]:
        settle(ledger, wait, max(heard))


def _reopen(ledger: Ledger, since: float) -> None:
    """Take back the settling of batches that were assigned after `since` and still lack reports,
    and of all that settled after them."""
    counts, run = ledger.counts, ledger.db.execute
    query = "SELECT min(settled) FROM batches WHERE settled > ? AND time > ? AND reported < views"
    (first,) = run(query, (counts.settled - WINDOW, since)).fetchone()
    if first is not None:
        totals = "SELECT -sum(views), -sum(reported), -sum(departures) FROM batches"
        _count(counts, *run(f"{totals} WHERE settled >= ?", (first,)).fetchone())
        run("UPDATE batches SET settled = NULL WHERE settled >= ?", (first,))
        counts.reopenings += 1


def _count(counts: Counts, views: int, reported: int, departures: int) -> None:
    counts.settled += views
    counts.silent += views - reported
    counts.settled_departures += departures


def _long_delay(counts: Counts) -> float:
    """The delay that all but a rare few reports kept within, or 0 if that is within `wait`."""
    later = 0
    for step in sorted(counts.delays, key=int, reverse=True):
        later += counts.delays[step]
        if later > _RARE * counts.recorded:
            return _STEP ** int(step)
    return 0.0
