"""Community exploration: spend a budget of visits so as to meet the most distinct members."""

from typing import TYPE_CHECKING

from sfv_gym.lazy import lazy_exports

if TYPE_CHECKING:
    from sfv_gym.community.optimum import expected_reach, optimal_adaptive_reach, optimal_allocation
    from sfv_gym.community.plan import ReachPlan, plan_reach
    from sfv_gym.community.problem import CommunityProblem
    from sfv_gym.community.shares import action_of, allocation_of

__all__ = [
    "CommunityProblem",
    "ReachPlan",
    "action_of",
    "allocation_of",
    "expected_reach",
    "optimal_adaptive_reach",
    "optimal_allocation",
    "plan_reach",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "CommunityProblem": "problem",
        "ReachPlan": "plan",
        "plan_reach": "plan",
        "action_of": "shares",
        "allocation_of": "shares",
        "expected_reach": "optimum",
        "optimal_adaptive_reach": "optimum",
        "optimal_allocation": "optimum",
    },
)
