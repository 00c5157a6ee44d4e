"""Gymnasium environments for short-video exploration and audience reach.

Importing this package registers the environments and loads nothing heavier than Gymnasium.
"""

import lazy_loader
from gymnasium import register

__version__ = "0.12.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# Each id's single and vector environment.
ENVIRONMENTS = {
    "SFVTransductive-v0": ("video.envs.env:VideoEnv", "video.envs.vector:VideoVectorEnv"),
    "CommunityExploration-v0": (
        "community.envs.exploration:ExplorationEnv",
        "community.envs.vector:ExplorationVectorEnv",
    ),
    "CommunityAllocation-v0": (
        "community.envs.allocation:AllocationEnv",
        "community.envs.vector:AllocationVectorEnv",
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
