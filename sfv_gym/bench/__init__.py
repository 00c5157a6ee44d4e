"""Experiments: settings × agents × seeds, run in parallel, stored as they finish, and reported.

experiment --plan--> runs --crew or cluster--> folder --> results --> report
"""

from typing import TYPE_CHECKING

from sfv_gym.lazy import lazy_exports

if TYPE_CHECKING:
    from sfv_gym.bench.discovery import find_agent
    from sfv_gym.bench.experiment import Experiment
    from sfv_gym.bench.listing import catalogue
    from sfv_gym.bench.results import Results, load_results
    from sfv_gym.bench.runner import run_experiment

__all__ = ["Experiment", "Results", "catalogue", "find_agent", "load_results", "run_experiment"]

__getattr__ = lazy_exports(
    __name__,
    {
        "Experiment": "experiment",
        "Results": "results",
        "catalogue": "listing",
        "find_agent": "discovery",
        "load_results": "results",
        "run_experiment": "runner",
    },
)
