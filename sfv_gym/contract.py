"""The public `Agent`, which comes with the problems that a saved agent may hold.

Loading a file imports nothing, and `core` lies below both problems, so they are made known here.
"""

from sfv_gym.community.problem import CommunityProblem
from sfv_gym.core import records
from sfv_gym.core.agent import Agent
from sfv_gym.video.problem import Problem

__all__ = ["Agent"]

records.PROBLEMS.extend([Problem, CommunityProblem])
