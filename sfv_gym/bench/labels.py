"""Short names for settings: only what tells them apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sfv_gym.bench.experiment import VIDEO

_SELF_EXPLAINING = ("env", "world", "scenario")


def setting_labels(settings: Sequence[tuple[str, dict[str, Any]]]) -> list[str]:
    """A name for each (environment, arguments). Each problem's settings are compared alone."""
    keys = {
        video: _varying([_row(*setting) for setting in settings if (setting[0] == VIDEO) == video])
        for video in (True, False)
    }
    return [_label(_row(env, arguments), keys[env == VIDEO]) for env, arguments in settings]


def _row(env: str, arguments: dict[str, Any]) -> dict[str, Any]:
    return arguments if env == VIDEO else {"env": env.removesuffix("-v0"), **arguments}


def _varying(rows: list[dict[str, Any]]) -> Sequence[str]:
    keys = dict.fromkeys(key for row in rows for key in row)
    return [
        key for key in keys if len({repr(row.get(key)) for row in rows}) > 1
    ] or _SELF_EXPLAINING


def _label(row: dict[str, Any], keys: Sequence[str]) -> str:
    words = [
        f"{key}=" * (key not in _SELF_EXPLAINING) + str(row[key]) for key in keys if key in row
    ]
    return ", ".join(words) or "defaults"
