"""The algorithms. Each is built as `Agent(problem, seed=...)` and imported on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sfv_gym import Agent
from sfv_gym.files import PathLike
from sfv_gym.lazy import lazy_exports

if TYPE_CHECKING:
    from agents.community import CLCB, EmpiricalMean, Greedy, Proportional, RandomVisits, Recapture
    from agents.linear.alba import ALBA
    from agents.linear.gap_design import GapDesign
    from agents.linear.lingape import LinGapE
    from agents.linear.rage import RAGE
    from agents.linear.uniform import Uniform
    from agents.linear.xy_static import XYStatic
    from agents.lints import LinTS
    from agents.rl import A2C, DQN, PPO, SAC
    from agents.segmented.aat import AAT
    from agents.segmented.segment_mixture import SegmentMixture
    from agents.segmented.usst import USST

__all__ = [
    "A2C",
    "AAT",
    "ALBA",
    "CLCB",
    "DQN",
    "PPO",
    "RAGE",
    "SAC",
    "USST",
    "EmpiricalMean",
    "GapDesign",
    "Greedy",
    "LinGapE",
    "LinTS",
    "Proportional",
    "RandomVisits",
    "Recapture",
    "SegmentMixture",
    "Uniform",
    "XYStatic",
    "load",
]

_HOMES = {
    "Uniform": "linear.uniform",
    "XYStatic": "linear.xy_static",
    "LinGapE": "linear.lingape",
    "ALBA": "linear.alba",
    "RAGE": "linear.rage",
    "GapDesign": "linear.gap_design",
    "LinTS": "lints",
    "USST": "segmented.usst",
    "AAT": "segmented.aat",
    "SegmentMixture": "segmented.segment_mixture",
    **dict.fromkeys(
        ("Greedy", "Proportional", "RandomVisits", "EmpiricalMean", "CLCB", "Recapture"),
        "community",
    ),
    **dict.fromkeys(("PPO", "A2C", "DQN", "SAC"), "rl"),
}
__getattr__ = lazy_exports(__name__, _HOMES)


def load(path: PathLike) -> Agent:
    """Resume an agent that `save` wrote: a built-in one, or one whose class is already imported."""
    for name, home in _HOMES.items():
        if home != "rl":
            __getattr__(name)
    return Agent.load(path)
