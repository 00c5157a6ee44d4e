"""Numerics that agents, fitting and reports share. Nothing here imports the rest of sfv_gym.

Each module is public. The design solver is also exported here.
"""

from sfv_gym.stats.design.rounding import Schedule, round_design
from sfv_gym.stats.design.solver import Design, minimax_design, xy_design

__all__ = ["Design", "Schedule", "minimax_design", "round_design", "xy_design"]
