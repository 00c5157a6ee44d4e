"""Feedback that comes late: which views a step's `info` reports."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

Feedback = tuple[Any, Any, Any]  # observations, actions and rewards, as batches
COLUMNS = ("users", "actions", "rewards")
_FORMS = (tuple, dict, np.ndarray)


def late_feedback(info: Any) -> Feedback | None:
    """Read the views whose rewards arrived at a step of an environment with a `delay`.

    Args:
        info: The step's `info`, from a single or a vector environment.

    Returns:
        Their users, actions and rewards as arrays, which may be empty. It is None where nothing
        comes late, and the step's reward belongs to its own user and action.
    """
    return joined(map(_columns, parts)) if (parts := _parts(info)) else None


def _parts(info: Any) -> list[Any]:
    """After a same-step autoreset, the last step's feedback is in its `final_info`."""
    if isinstance(info, list):  # from Gymnasium's `DictInfoToList`
        return [part for one in info for part in _parts(one)]
    if not (isinstance(info, dict) and isinstance(found := info.get("feedback"), _FORMS)):
        return []
    # Gymnasium's own vector environments have an entry, or None, for each episode.
    parts = [x for x in found if x is not None] if isinstance(found, np.ndarray) else [found]
    return _parts(info.get("final_info")) + parts


def _columns(part: Any) -> Any:
    """Our vector environment pads each episode's views, and marks the real ones as `arrived`."""
    return [part[name][part["arrived"]] for name in COLUMNS] if isinstance(part, dict) else part


def joined(parts: Iterable[Feedback]) -> Feedback:
    """Batches of feedback as one, in new arrays."""
    filled = [part for part in parts if len(part[2])]
    users, actions, rewards = [*map(np.concatenate, zip(*filled, strict=True))] or np.empty((3, 0))
    return users, actions, rewards


def given_late_feedback(observe: Callable[..., None]) -> Callable[..., None]:
    """`observe`, called with the `late_feedback` of its `info` wherever there is any."""

    @functools.wraps(observe)
    def paired(agent: Any, /, *args: Any, **named: Any) -> None:
        late = late_feedback(args[3] if len(args) > 3 else named.get("info"))
        if late is None:
            observe(agent, *args, **named)
        elif len(late[2]):
            observe(agent, *late, {})

    return paired
