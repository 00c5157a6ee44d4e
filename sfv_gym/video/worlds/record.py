"""What a saved world holds: the public arguments that build it again, as plain data."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from sfv_gym.core.records import Record
from sfv_gym.stats.goal import Goal
from sfv_gym.video.worlds.model import RewardModel
from sfv_gym.video.worlds.preferences import Preferences
from sfv_gym.video.worlds.scenarios import Scenario

VERSION = 2  # raising it needs a migration in core/migrations/base.py


def to_record(world: Any) -> Record:
    """A linear world's model is left out, because its `theta` gives it."""
    return _arguments(world) | {
        "theta": world.theta and _arguments(world.theta),
        "model": None if world.theta else _arguments(world.model),
        "scenarios": {name: _arguments(scenario) for name, scenario in world.scenarios.items()},
        "goal": _arguments(world.goal),
    }


def to_arguments(record: Record) -> dict[str, Any]:
    """The keyword arguments of `World`."""
    return record | {
        "theta": record["theta"] and Preferences(**record["theta"]),
        "model": record["model"] and RewardModel(**record["model"]),
        "scenarios": {name: Scenario(**cards) for name, cards in record["scenarios"].items()},
        "goal": Goal(**record["goal"]),
    }


def _arguments(part: Any) -> Record:
    return {item.name: getattr(part, item.name) for item in fields(part) if item.init}
