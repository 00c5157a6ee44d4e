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

from sfv_gym.campaign.ledger.formats import LARGE_AND_COMPLETE, SMALL_BATCH
from sfv_gym.campaign.ledger.ledger import WINDOW, Batch, Counts, Ledger
from sfv_gym.campaign.settings import CampaignSettings
from sfv_gym.campaign.views import UNSEEN

_RARE = 0.01  # a share of the reports that is not waited for
# Delays that the window grows for, in seconds. A shorter one is the time that commands take, and a
# longer one comes from a wrong clock or from an old file.
_SHORTEST, _LONGEST = 300, 14 * 86_400
_STEP = 1.04  # from one bin of delays to the next
_MARGIN = 1.25  # on the delays that were seen, since a scheduled job is not always on time
_NEARLY = 0.9  # of those delays: reports that are so late are a batch's last
_INCOMPLETE = (  # a view that was seen, and lacks a guardrail
    "SELECT 1 FROM rewards r WHERE view >= ? AND view < ? AND reward != ? "
    "AND (SELECT count(*) FROM guardrails WHERE view = r.view) < ? LIMIT 1"
)


def waiting_time(counts: Counts, wait: float) -> float:
    """The window in seconds: `wait`, or more if reports have taken longer."""
    return max(wait, min(_MARGIN * _long_delay(counts), _LONGEST))


def settle(ledger: Ledger, settings: CampaignSettings, through: int = 0) -> None:
    """Settle the batches that are complete or overdue, or that begin by the view `through`."""
    counts, run = ledger.counts, ledger.db.execute
    # A batch before an overdue one is older still, whatever the clock said at the time.
    overdue = "SELECT max(first_view) FROM batches INDEXED BY waiting WHERE settled IS NULL"
    deadline = time.time() - waiting_time(counts, settings.wait)
    through = max(through, run(f"{overdue} AND time <= ?", (deadline,)).fetchone()[0] or 0)
    # Where later reports change rewards, a batch is not complete when each view has one. Combined
    # reports count however rare they are, as they may carry all the reward.
    final = counts.revised <= _RARE * counts.recorded * (settings.combine == "refuse")
    select = "SELECT first_view, views, reported, departures FROM batches {} ORDER BY first_view"
    due, rails = {}, len(settings.guardrails)
    with closing(run(select.format("INDEXED BY settling_order WHERE settled IS NULL"))) as waiting:
        for first, views, reported, departures in waiting:
            complete = final and reported == views
            if complete and rails:
                complete = not run(_INCOMPLETE, (first, first + views, UNSEEN, rails)).fetchone()
            if first > through and not complete:
                break
            due[first] = views, reported, departures
    if final and not rails:
        ready = run(select.format(f"INDEXED BY ready WHERE {LARGE_AND_COMPLETE}"))
        due |= {row[0]: row[1:] for row in ready}
    for first, (views, reported, departures) in due.items():
        _count(counts, views, reported, departures)
        run("UPDATE batches SET settled = ? WHERE first_view = ?", (counts.settled, first))


def note_delays(ledger: Ledger, wait: float, reports: Sequence[tuple[Batch, int]]) -> int:
    """Grow the window to cover so many `reports` for each of some batches, which do not count them
    yet. The result is a view of the latest batch for which they are the last, or 0."""
    counts, now = ledger.counts, time.time()
    before = _long_delay(counts)
    overdue = [(batch, count) for batch, count in reports if now - batch.time >= wait]
    for batch, count in overdue:
        delay = now - batch.time
        if _SHORTEST < delay < _LONGEST and not _passed_over(ledger, batch):
            step = str(int(math.log(delay, _STEP)))
            counts.delays[step] = counts.delays.get(step, 0) + count
    recent = now - _NEARLY * _long_delay(counts)
    if _long_delay(counts) > before:
        _reopen(ledger, recent)
    return max((batch.first_view for batch, _ in overdue if batch.time <= recent), default=0)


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


def _passed_over(ledger: Ledger, batch: Batch) -> bool:
    """Whether it lacks most of the reports that as many later views had within the window. Its
    reports were then forgotten, and are not slow. A small batch may lack them by chance."""
    if not batch.settled or batch.views < SMALL_BATCH:
        return False
    query = "SELECT total(reported) / sum(views) FROM batches WHERE settled > ?"
    (usual,) = ledger.db.execute(query, (ledger.counts.settled - batch.views,)).fetchone()
    return bool(batch.reported / batch.views < usual / 2)


def _long_delay(counts: Counts) -> float:
    """The delay that all but a rare few reports kept within, or 0 if that is within `wait`."""
    later = 0
    for step in sorted(counts.delays, key=int, reverse=True):
        later += counts.delays[step]
        if later > _RARE * counts.recorded:
            return _STEP ** int(step)
    return 0.0
