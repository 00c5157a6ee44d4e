"""Agents for both community environments."""

from agents.community.clcb import CLCB, EmpiricalMean
from agents.community.offline import Greedy, Proportional, RandomVisits
from agents.community.recapture import Recapture

__all__ = ["CLCB", "EmpiricalMean", "Greedy", "Proportional", "RandomVisits", "Recapture"]
