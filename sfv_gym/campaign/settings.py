"""What `start` fixes for the life of a campaign."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sfv_gym.core.validation import real_number
from sfv_gym.tables import Schema, fold

VIEW_ID = "view_id"
SILENCES = ("zero", "lost")
AIMS = ("learn", "earn")
COMBINES = ("refuse", "max", "sum", "last")
_OUR_COLUMNS = (VIEW_ID, "probability", "rank", "score")
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3_600, "d": 86_400}


@dataclass(frozen=True)
class CampaignSettings:
    """`Campaign.start` documents them. `wait` is in seconds, and `users` encodes a user."""

    user_id: str
    card_id: str
    incumbent: str | None
    silence: str
    wait: float
    k: int
    seed: int
    agent: str
    users: Schema
    aim: str = "learn"
    max_loss: float | None = None
    guardrails: Sequence[str] = ()
    combine: str = "refuse"

    def __post_init__(self) -> None:
        taken = set(_OUR_COLUMNS)
        for name in (self.user_id, self.card_id):
            if fold(name) in taken:
                raise ValueError(
                    f"The files that a campaign writes would have two columns named {name!r}. "
                    "Give that id column another name"
                )
            taken.add(fold(name))
        names = [*map(fold, (VIEW_ID, self.user_id, self.card_id, *self.guardrails))]
        if len(set(names)) < len(names):
            raise ValueError(f"Each guardrail needs a column of its own, got {self.guardrails}")
        if self.max_loss is not None and not self.incumbent:
            raise ValueError("max_loss is a share of the incumbent's reward, so name an incumbent")

    def user_columns(self, incumbent: str | None) -> list[str]:
        """Those that a user needs, with the column `incumbent` if that is named."""
        return [self.user_id, *self.users.columns, *filter(None, [incumbent])]

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "users": self.users.to_dict(), "guardrails": [*self.guardrails]}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> CampaignSettings:
        return cls(**{**saved, "users": Schema.from_dict(saved["users"])})


def seconds(wait: str | float | timedelta) -> float:
    """The length of a waiting window. Text needs a unit, since a bare 24 is seldom seconds."""
    if isinstance(wait, timedelta):
        wait = wait.total_seconds()
    elif isinstance(wait, str):
        found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(s|m|min|h|d)|0", wait.strip().lower())
        if not found:
            raise ValueError(
                f"wait must be a number and a unit, as in 90s, 30m, 24h or 2d: {wait!r}"
            )
        wait = float(found[1] or 0) * _SECONDS[found[2] or "s"]
    return real_number("wait", wait)
