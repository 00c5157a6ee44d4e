"""What a module in `cases/` declares, for `speed.py` to time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Timed:
    """The call to time and the one to compare it with. Both do `count` times one `unit` of work."""

    subject: Callable[[], Any]
    baseline: Callable[[], Any]
    baseline_name: str
    count: int = 1
    unit: str = "call"


@dataclass(frozen=True)
class Case:
    """`prepare` builds the inputs, untimed, in a process of its own and in an empty folder.

    A `slow` case takes minutes and runs only when asked for. `cores` is how many it may use.
    """

    name: str
    prepare: Callable[[], Timed]
    slow: bool = False
    cores: int = 1
