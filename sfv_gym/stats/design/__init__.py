"""Experimental designs: how often to show each card, and in which order."""

from sfv_gym.stats.design.rounding import Schedule, round_design
from sfv_gym.stats.design.solver import (
    Design,
    direction_design,
    minimax_design,
    pair_design,
    xy_design,
)

__all__ = [
    "Design",
    "Schedule",
    "direction_design",
    "minimax_design",
    "pair_design",
    "round_design",
    "xy_design",
]
