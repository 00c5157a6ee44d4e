"""Time every feature beside a baseline: `python -m benchmarks.speed [WORD ...] [--slow]`.

Each case runs in a process of its own, pinned to its number of cores where the system allows.
A time is the median of as many calls as fit in about a second, after one call to warm up; a call
that takes over three seconds is timed once. Memory is the peak of the process or of its largest
child, inputs included. The output is a Markdown table.
"""

from __future__ import annotations

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.case import Case

ROOT = Path(__file__).resolve().parent.parent
AREAS = (
    "core",
    "video",
    "trees",
    "environment",
    "linear",
    "community",
    "logs",
    "bench",
    "campaign",
)


def seconds(call: Callable[[], Any]) -> float:
    times: list[float] = []
    total = 0.0  # of all calls but the first
    while not times or (times[0] < 3 and total < 1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        total += times[-1] * (len(times) > 1)
    return statistics.median(times[1:] or times)


def duration(value: float) -> str:
    units = (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))
    name, size = next((unit for unit in units if value >= unit[1]), units[-1])
    return f"{value / size:.3g} {name}"


def measure(case: Case) -> str:
    timed = case.prepare()
    subject = seconds(timed.subject)
    peak = max(resource.getrusage(who).ru_maxrss for who in (0, resource.RUSAGE_CHILDREN))
    megabytes = peak / 2 ** (20 if sys.platform == "darwin" else 10)
    baseline = seconds(timed.baseline)
    each = "" if timed.unit == "call" else f" a {timed.unit}"
    return (
        f"| {case.name} | {duration(subject / timed.count)}{each} | {megabytes:,.0f} "
        f"| {timed.baseline_name} | {duration(baseline / timed.count)} | {subject / baseline:.3g} |"
    )


def spawn(area: str, number: int, cores: int) -> int:
    def pin() -> None:
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])

    command = [sys.executable, "-m", "benchmarks.speed", "--case", area, str(number)]
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        return subprocess.run(command, cwd=folder, env=environment, preexec_fn=pin).returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="run only cases whose area or name has one")
    parser.add_argument("--slow", action="store_true", help="include those that take minutes")
    parser.add_argument("--case", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.case:
        print(measure(import_module(f"benchmarks.cases.{args.case[0]}").CASES[int(args.case[1])]))
        return 0
    print(
        "| Case | Time | Peak MB | Baseline | Its time | Ratio |\n" + "|---" * 6 + "|", flush=True
    )
    failures = [
        spawn(area, number, case.cores)
        for area in AREAS
        for number, case in enumerate(import_module(f"benchmarks.cases.{area}").CASES)
        if not args.words or any(word == area or word in case.name for word in args.words)
        if args.slow or not case.slow
    ]
    return int(any(failures))


if __name__ == "__main__":
    raise SystemExit(main())
