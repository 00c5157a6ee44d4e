"""The one store of late feedback: views that have been served, and whose rewards are still out.

Views are numbered in the order of serving. A vector serves `width` of them a step, so a reward
that waits d steps arrives with the view that is d × `width` later.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, pairwise
from struct import Struct

import numpy as np

from sfv_gym.stats.arrays import Floats, Ints

# The view that it arrives with, and its own number, user, card and reward. As bytes, a view is as
# quick to hold from plain numbers as from arrays.
_VIEW = Struct("4qd")
# Filing takes time for each step that gets views, so batches of unequal waits are filed together:
# this many, unless they have more than this many views.
_RECENT_BATCHES, _RECENT_VIEWS = 16, 32_768


class HeldViews:
    """Views by the step at which they are due. Those due after `horizon` steps are dropped."""

    def __init__(self, width: int, horizon: int) -> None:
        self._width, self._horizon = width, horizon
        self._due: dict[int, list[bytes]] = defaultdict(list)
        # Views that are not filed yet. Their arrivals are kept apart too, for a quick search.
        self._recent, self._arrivals = np.empty((0, 5), np.int64), np.empty(0, np.int64)
        self._n_recent = 0

    def pass_one(
        self, step: int, who: int, card: int, reward: float, wait: int
    ) -> Iterator[tuple[int, int, int, int, float]]:
        """Take in the one view of this step, and give the views that arrive with it."""
        view = _VIEW.pack(step + wait, step, who, card, reward)
        return _VIEW.iter_unpack(self._pass_step(step, wait, view))

    def pass_many(
        self, first: int, who: Ints, shown: Ints, rewards: Floats, waits: Floats | Ints
    ) -> tuple[Ints, Ints, Ints, Floats]:
        """Take in the views from number `first` on, and give those that arrive with them.

        They come in order, each with the place in this batch that it arrives at, its user, its card
        and its reward.
        """
        width, end = self._width, first + len(who)
        numbers, waits = np.arange(first, end), np.minimum(waits, self._horizon).astype(np.int64)
        views = np.empty((len(who), 5), np.int64)
        views[:, 0], views[:, 1] = numbers + waits * width, numbers
        views[:, 2], views[:, 3], views[:, 4] = who, shown, rewards.view(np.int64)
        if len(views) == width and (waits == waits[0]).all():
            arrived = self._pass_step(first // width, waits.item(0), views.tobytes())
        else:
            arrived = self._pass_batch(first, end, views)
        views = np.frombuffer(arrived, np.int64).reshape(-1, 5)
        arrivals, _, who, shown, bits = views.take(_order(views[:, 0] - first), axis=0).T
        return arrivals - first, who, shown, bits.view(float)

    def _pass_step(self, step: int, wait: int, views: bytes) -> bytes:
        """For the `views` of one step, which all `wait` as long."""
        if self._n_recent:
            self._file_recent(step)
        if step + wait < self._horizon:
            self._due[step + wait].append(views)
        return b"".join(self._due.pop(step, ()))

    def _pass_batch(self, first: int, end: int, views: Ints) -> bytes:
        """For any `views`, whose numbers run from `first` to `end`."""
        steps, n = range(first // self._width, end // self._width), len(views)
        if self._n_recent + n > len(self._recent):
            self._file_recent(steps.start)
            room = max(n, min(_RECENT_BATCHES * n, _RECENT_VIEWS))
            self._recent, self._arrivals = np.empty((room, 5), np.int64), np.empty(room, np.int64)
        new = slice(self._n_recent, self._n_recent + n)
        self._recent[new], self._arrivals[new], self._n_recent = views, views[:, 0], new.stop
        arrivals = self._arrivals[: new.stop]
        recent = self._recent.take(np.flatnonzero((first <= arrivals) & (arrivals < end)), axis=0)
        # Of the steps served and those that have views, the fewer are gone through.
        due = steps if len(steps) < len(self._due) else [x for x in self._due if x in steps]
        return b"".join(chain(*(self._due.pop(step, ()) for step in due), [recent.tobytes()]))

    def _file_recent(self, step: int) -> None:
        """File those that are due from this `step` on."""
        steps, self._n_recent = self._arrivals[: self._n_recent] // self._width, 0
        kept = np.flatnonzero((step <= steps) & (steps < self._horizon))
        order = kept.take(_order(steps.take(kept) - step))
        steps, content = steps.take(order), self._recent.take(order, axis=0).tobytes()
        starts = np.flatnonzero(np.diff(steps, prepend=-1) > 0)
        bounds = pairwise([*(starts * _VIEW.size).tolist(), len(content)])
        for due, (start, stop) in zip(steps[starts].tolist(), bounds, strict=True):
            self._due[due].append(content[start:stop])


def _order(keys: Ints) -> Ints:
    """A stable `argsort`, which is many times quicker for keys of 16 bits."""
    return (keys.astype(np.int16) if keys.max(initial=0) < 2**15 else keys).argsort(kind="stable")
