"""`sfv-gym bench`."""

from __future__ import annotations

import argparse
import logging


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("experiment", nargs="?", default="default", help="a preset (sfv-gym list) or a TOML file")
    add("--world", help="a built-in world's name or a saved world's path")
    add("--agents", nargs="+", metavar="AGENT", help="names, module:Class or file.py:Class")
    add("--budget", type=int, metavar="N", help="the samples or visits that an agent may use")
    add("--scored-users", type=int, metavar="N", help="score on at most this many held-out users")
    add("--seeds", type=int, metavar="N", help="how many times to repeat each run")
    add("--time-limit", type=float, metavar="SECONDS", help="after which a run counts as failed")
    add("--out", metavar="DIR", help="the folder for the results (default: results/EXPERIMENT)")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--workers", type=int, metavar="N", help="processes to use (default: one for each core)")
    where("--scheduler", metavar="ADDRESS", help="run on the cluster of this Dask scheduler")
    parser.epilog = "The exit status is 1 if a run failed. The same command does what is missing."


def execute(args: argparse.Namespace) -> int:
    from sfv_gym.bench import run_experiment
    from sfv_gym.bench.report.terminal import print_results

    logging.basicConfig(format="%(message)s")
    logging.getLogger("sfv_gym.bench").setLevel(logging.INFO)
    results = run_experiment(**vars(args))
    print_results(results)
    return 1 if len(results.failures) else 0
