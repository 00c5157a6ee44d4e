"""Feedback that comes late: holding it until it is due, and reading it from a step's `info`."""

from __future__ import annotations

import functools
import heapq
from collections.abc import Callable
from typing import Any

import numpy as np

from sfv_gym.stats.arrays import Ints

Feedback = tuple[Any, Any, Any]  # observations, actions and rewards, as batches


class PendingFeedback:
    """View t, counted from 0, with delay d is due once t + d + 1 views have been served."""

    def __init__(self) -> None:
        # For each batch: when its next view is due, its first view, and its rows in order of time.
        self._heap: list[tuple[int, int, Ints, list[Any]]] = []

    def advance(self, first: int, feedback: Feedback, delays: Any) -> Feedback | None:
        """Take in the views from number `first` on, and give what is due after them, if any."""
        if len(delays):
            times = first + 1 + np.arange(len(delays)) + delays
            order = np.argsort(times, kind="stable")
            self._push(first, times[order], [np.asarray(column)[order] for column in feedback])
        served, parts = first + len(delays), []
        while self._heap and self._heap[0][0] <= served:
            _, start, times, columns = heapq.heappop(self._heap)
            cut = int(times.searchsorted(served, side="right"))
            parts.append([column[:cut] for column in (times, *columns)])
            if cut < len(times):
                self._push(start, times[cut:], [column[cut:] for column in columns])
        if not parts:
            return None
        times, users, actions, rewards = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(times, kind="stable")
        return users[order], actions[order], rewards[order]

    def copy(self) -> PendingFeedback:
        twin = PendingFeedback()
        twin._heap = list(self._heap)
        return twin

    def _push(self, first: int, times: Ints, columns: list[Any]) -> None:
        heapq.heappush(self._heap, (int(times[0]), first, times, columns))


def reading_late_feedback(observe: Callable[..., None]) -> Callable[..., None]:
    """`observe`, made to learn from `info["feedback"]` wherever a step has that.

    Under a delay, a step's reward belongs to earlier views. Pairing it with the step's own user and
    card, as the usual loop does, would teach every agent nonsense with no error.
    """

    @functools.wraps(observe)
    def paired(agent: Any, /, *args: Any, **named: Any) -> None:
        info = args[3] if len(args) > 3 else named.get("info")
        arrived = info.get("feedback") if isinstance(info, dict) else None
        if arrived is None or not isinstance(arrived, tuple | np.ndarray):
            return observe(agent, *args, **named)
        # Gymnasium's own vector environments give one entry for each environment.
        for part in arrived if isinstance(arrived, np.ndarray) else [arrived]:
            if part is not None and len(part[2]):
                observe(agent, *map(np.asarray, part), {})

    return paired
