"""Views that were served in batches, and whose rewards are not known yet.

Views are numbered in the order of serving. A vector serves `width` of them a step, so a reward
that waits d steps arrives with the view that is d × `width` later.
"""

from __future__ import annotations

from collections import defaultdict, deque
from itertools import pairwise
from typing import Any

import numpy as np

from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.video.worlds.delay import Delay

# The total reward that arrives with each view of a batch; and the users, cards and rewards that do.
Arrived = tuple[Floats, Ints, Ints, Floats]
# A period is this many steps of a vector, and at least this many views. A longer one is dearer
# to search, and a shorter one to file.
_PERIOD_STEPS, _PERIOD_VIEWS = 16, 8_192


def held_views(delay: Delay, width: int, horizon: int) -> ViewQueue | ViewCalendar:
    if delay.kind == "fixed":
        return ViewQueue(int(delay.mean) * width)
    return ViewCalendar(width, horizon)


class ViewQueue:
    """Rewards that all `wait` as many views, and so arrive in order."""

    def __init__(self, wait: int) -> None:
        self._wait = wait
        self._batches: deque[list[Any]] = deque()

    def advance(self, first: int, who: Ints, shown: Ints, rewards: Floats, delays: Ints) -> Arrived:
        """Take in the views from number `first` on, and give what arrives with them."""
        self._batches.append([who, shown.copy(), rewards])
        n_due = missing = min(len(who), max(first + len(who) - self._wait, 0))
        parts: list[list[Any]] = []
        while missing or not parts:
            batch = self._batches.popleft()
            if len(batch[0]) > missing:
                self._batches.appendleft([column[missing:] for column in batch])
                batch = [column[:missing] for column in batch]
            parts.append(batch)
            missing -= len(batch[0])
        totals = np.zeros(len(who))
        who, shown, late = map(np.concatenate, zip(*parts, strict=True)) if parts[1:] else parts[0]
        totals[len(totals) - n_due :] = late
        return totals, who, shown, late


class ViewCalendar:
    """Rewards that arrive in any order.

    A held view is a column: the number of the view that it arrives with, its user, its card, and
    the bits of its reward. A batch searches only the views that are new or arrive in this period.
    The others are filed by period, so the cost of a batch does not grow with the delay.
    """

    def __init__(self, width: int, horizon: int) -> None:
        self._width, self._n_views = width, width * horizon
        self._period = max(_PERIOD_VIEWS, _PERIOD_STEPS * width)
        self._filed: dict[int, list[Ints]] = defaultdict(list)
        self._near: Ints = np.empty((4, 0), np.int64)
        # Their arrivals in few bits, for the search: counted from `_start`, and capped at `_end`.
        self._offsets: Ints = np.empty(0, np.uint16)
        self._size = self._start = self._end = 0

    def advance(self, first: int, who: Ints, shown: Ints, rewards: Floats, delays: Ints) -> Arrived:
        """Take in the views from number `first` on, and give what arrives with them."""
        n = len(who)
        if first + n > self._end:
            self._refile(first, n)
        near, new, self._size = self._near, slice(self._size, self._size + n), self._size + n
        arrivals = np.add(delays * self._width, np.arange(first, first + n), out=near[0, new])
        near[1, new], near[2, new], near[3, new] = who, shown, rewards.view(np.int64)
        self._offsets[new] = np.minimum(arrivals, self._end) - self._start
        # The offsets are unsigned, so those of earlier arrivals wrap round to large numbers.
        due = self._offsets[: new.stop] - (first - self._start) < n
        views = near.take(due.nonzero()[0], axis=1)
        late = views[3].view(float)
        totals = np.bincount(views[0] - first, late, n).astype(float, copy=False)
        return totals, views[1], views[2], late

    def _refile(self, first: int, n: int) -> None:
        """File the views that arrive from `first` on, and fetch those of the next `n` views."""
        arrivals, now = self._near[0, : self._size], first // self._period
        later = ((arrivals >= first) & (arrivals < self._n_views)).nonzero()[0]
        ahead, order = _sorted(arrivals.take(later) // self._period - now)
        views = self._near.take(later.take(order), axis=1)
        cuts = 1 + (ahead[1:] != ahead[:-1]).nonzero()[0]
        for start, stop in pairwise([0, *cuts.tolist(), len(ahead)] if len(ahead) else []):
            # As a copy, one late reward does not keep all the others in memory.
            self._filed[now + ahead.item(start)].append(views[:, start:stop].copy())

        periods = range(now, (first + n - 1) // self._period + 1)
        parts = [part for period in periods for part in self._filed.pop(period, ())]
        self._size = sum(part.shape[1] for part in parts)
        self._start, self._end = first, periods.stop * self._period
        room = self._size + self._end - first
        self._near = np.empty((4, room), np.int64)
        self._offsets = np.empty(room, np.min_scalar_type(self._end - first))
        if parts:
            np.concatenate(parts, axis=1, out=self._near[:, : self._size])
        self._offsets[: self._size] = self._near[0, : self._size] - first


def _sorted(keys: Ints) -> tuple[Ints, Ints]:
    """`keys` in order, and their places. Sorting both as one number is quicker than `argsort`."""
    bits = len(keys).bit_length()
    kind: Any = np.uint32 if keys.max(initial=0) < 2.0 ** (32 - bits) else np.uint64
    packed: Ints = keys.astype(kind) << bits | np.arange(len(keys), dtype=kind)
    packed.sort()
    return packed >> bits, packed & (1 << bits) - 1
