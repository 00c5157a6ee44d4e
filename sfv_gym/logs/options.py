"""The options of a fit, checked before any table is read."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from sfv_gym.core.validation import one_of, real_number, whole_number

if TYPE_CHECKING:
    from sfv_gym.tables import Encoding

# The paper's 60 seconds in each unit of reward. A ratio, a rating or a click has no such amount.
MINUTE = {"ms": 60_000.0, "s": 60.0, "min": 1.0, "other": None}
CHOICES = {
    "model": ("auto", "effects", "table", "linear"),
    "segments": ("auto", "kmeans", "learned"),
    "duplicates": ("auto", "drop", "keep"),
    "missing_reward": ("drop", "zero"),
    "wild_rewards": ("cap", "keep"),
    "reward_unit": tuple(MINUTE),
    "decimal": (".", ","),
}
MAX_SEGMENTS = 50
CONTEXTS = "time", "position", "arm"  # of a view, for which a fit adjusts
NO_COLUMN = "none"  # as one of those


@dataclass(frozen=True, kw_only=True)
class Options:
    """`fit_world` documents these."""

    user_id: str | None = None
    card_id: str | None = None
    reward: str | None = None
    propensity: str | None = None
    time: str | None = None
    position: str | None = None
    arm: str | None = None
    user_features: Sequence[str] | None = None
    card_features: Sequence[str] | None = None
    kinds: Mapping[str, str] | None = None
    min_share: float | None = None
    decimal: str | None = None
    encoding: Encoding = None
    reward_unit: str | None = None
    min_total: float | None = None
    missing_reward: str = "drop"
    duplicates: str = "auto"
    wild_rewards: str = "cap"
    model: str = "auto"
    segments: str = "auto"
    n_segments: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        checked = vars(self)
        for name in CHOICES.keys() & self.given:
            one_of(name, checked[name], CHOICES[name])
        for name, most in (("min_share", 0.5), ("min_total", math.inf)):
            if checked[name] is not None:
                checked[name] = real_number(name, checked[name], 0, most)
        if self.n_segments is not None:
            checked["n_segments"] = whole_number("n_segments", self.n_segments, 1, MAX_SEGMENTS)
        for role in CONTEXTS:
            if self.model in ("table", "linear") and checked[role] not in (None, NO_COLUMN):
                raise ValueError(f"--model {self.model} does not adjust for --{role}")
        checked["seed"] = whole_number("seed", self.seed, 0)
        for name in ("user_features", "card_features"):
            if (names := checked[name]) is not None:
                checked[name] = [names] if isinstance(names, str) else list(names)

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Options:
        """Those of the `arguments` that are options."""
        return cls(**{f.name: arguments[f.name] for f in fields(cls) if f.name in arguments})

    @property
    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        values = vars(self)
        return {f.name: values[f.name] for f in fields(self) if values[f.name] != f.default}
