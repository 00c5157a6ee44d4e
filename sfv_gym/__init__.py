"""Gymnasium environments for short-video exploration and audience reach.

Importing this package registers the environments and loads nothing heavier than Gymnasium.
"""

from typing import TYPE_CHECKING

from gymnasium import register

from sfv_gym.lazy import lazy_exports

if TYPE_CHECKING:
    from sfv_gym import bench, community, logs, stats, video
    from sfv_gym.agent import Agent
    from sfv_gym.contract import check_agent
    from sfv_gym.running import Result, run
    from sfv_gym.video.problem import Problem
    from sfv_gym.video.recommendation import Recommendation
    from sfv_gym.video.world import World

__version__ = "0.1.0"
__all__ = [
    "Agent",
    "Problem",
    "Recommendation",
    "Result",
    "World",
    "bench",
    "check_agent",
    "community",
    "logs",
    "run",
    "stats",
    "video",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "Agent": "agent",
        "Problem": "video.problem",
        "Recommendation": "video.recommendation",
        "Result": "running",
        "World": "video.world",
        "check_agent": "contract",
        "run": "running",
        **{name: name for name in ("bench", "community", "logs", "stats", "video")},
    },
)

# Each id's single and vector environment.
ENVIRONMENTS = {
    "SFVTransductive-v0": ("video.env:VideoEnv", "video.vector:VideoVectorEnv"),
    "CommunityExploration-v0": (
        "community.exploration:ExplorationEnv",
        "community.vector:ExplorationVectorEnv",
    ),
    "CommunityAllocation-v0": (
        "community.allocation:AllocationEnv",
        "community.vector:AllocationVectorEnv",
    ),
}

for _id, (_single, _vector) in ENVIRONMENTS.items():
    # The environments refuse a step out of order themselves, which spares two wrappers a step.
    register(
        _id,
        entry_point=f"sfv_gym.{_single}",
        vector_entry_point=f"sfv_gym.{_vector}",
        order_enforce=False,
        disable_env_checker=True,
    )
