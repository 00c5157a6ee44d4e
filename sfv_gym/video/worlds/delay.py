"""Feedback that comes late: how many more users are served before a view's reward is known."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from sfv_gym.core.validation import one_of, real_number, whole_number
from sfv_gym.stats.arrays import Ints

DelaySetting = int | Literal["none"] | Mapping[str, Any] | None
MAX_DELAY = 10**12
_KINDS = ("fixed", "random", "view_time")


@dataclass(frozen=True)
class Delay:
    """A wait of `mean` steps: always, on (geometric) average, or in proportion to the reward."""

    kind: str
    mean: float
    per_reward: float = 0.0  # in a `view_time` delay, the steps that a reward of 1 waits

    @classmethod
    def of(cls, setting: DelaySetting) -> Delay | None:
        """From a number of steps, or a dict with `kind` and `mean`. None if nothing is late."""
        if setting is None or setting is False or setting == "none":
            return None
        if isinstance(setting, Real):
            setting = {"kind": "fixed", "mean": setting}
        if not (isinstance(setting, Mapping) and setting.keys() == {"kind", "mean"}):
            raise ValueError(
                "delay must be a number of steps, or a dict such as {'kind': 'random', "
                f"'mean': 200}} whose kind is one of {', '.join(_KINDS)}; got {setting!r}"
            )
        kind = one_of("kind of delay", setting["kind"], _KINDS)
        number = whole_number if kind == "fixed" else real_number
        mean = number(f"a {kind} delay", setting["mean"], 0, MAX_DELAY)
        return cls(kind, mean) if mean else None

    def draws(self, rng: np.random.Generator, n: int) -> Ints:
        """The waits of `n` views. Those of a `view_time` delay are not known yet."""
        if self.kind != "random":
            return np.full(n, int(self.mean))
        waits = rng.standard_exponential(n) * (1 / math.log1p(1 / self.mean))
        return np.minimum(waits, MAX_DELAY).astype(np.int64)
