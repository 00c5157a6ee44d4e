"""The one store of late feedback: views that have been served, and whose rewards are still out.

Views are numbered in the order of serving. A vector serves `width` of them a step, so a reward
that waits d steps arrives with the view that is d × `width` later.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from struct import Struct

import numpy as np

from sfv_gym.stats.arrays import Floats, Ints

# The view that it arrives with, and its own number, user, card and reward. As bytes, a view is as
# quick to hold from plain numbers as from arrays.
_VIEW = Struct("4qd")


class HeldViews:
    """Views by the step at which they are due. Those due after `horizon` steps are dropped."""

    def __init__(self, width: int, horizon: int) -> None:
        self._width, self._horizon = width, horizon
        self._due: dict[int, list[bytes]] = defaultdict(list)

    def pass_one(
        self, step: int, who: int, card: int, reward: float, wait: int
    ) -> Iterator[tuple[int, int, int, int, float]]:
        """Take in the one view of this step, and give the views that arrive with it."""
        if step + wait < self._horizon:
            self._due[step + wait].append(_VIEW.pack(step + wait, step, who, card, reward))
        return _VIEW.iter_unpack(b"".join(self._due.pop(step, ())))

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
        self._hold(views, numbers // width + waits, end // width)
        steps = range(first // width, end // width)
        # Of the steps served and those that have views, the fewer are gone through.
        due = steps if len(steps) < len(self._due) else [x for x in self._due if x in steps]
        held = b"".join(chain(*(self._due.pop(step, ()) for step in due)))
        views = np.frombuffer(held, np.int64).reshape(-1, 5)
        arrivals, _, who, shown, bits = views.take(_order(views[:, 0] - first), axis=0).T
        return arrivals - first, who, shown, bits.view(float)

    def _hold(self, views: Ints, steps: Ints, end: int) -> None:
        """File `views` by their `steps`. Those due before `end` go under one, to save time."""
        steps = np.maximum(steps, end - 1)
        order = _order(steps - end)[: np.count_nonzero(steps < self._horizon)]
        steps, content, due = steps.take(order), views.take(order, axis=0).tobytes(), self._due
        lasts = np.append(steps[1:] != steps[:-1], len(steps) > 0).nonzero()[0]
        start, stops = 0, (lasts + 1) * _VIEW.size
        for step, stop in zip(steps[lasts].tolist(), stops.tolist(), strict=True):
            due[step].append(content[start:stop])
            start = stop


def _order(keys: Ints) -> Ints:
    """A stable `argsort`, which is many times quicker for keys of 16 bits."""
    return (keys.astype(np.int16) if keys.max(initial=0) < 2**15 else keys).argsort(kind="stable")
