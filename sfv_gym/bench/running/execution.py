"""One run, as a worker carries it out."""

from __future__ import annotations

import inspect
import json
import math
import platform
import random
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np

from sfv_gym import ENVIRONMENTS, __version__
from sfv_gym.bench.experiment.manifest import RunRecord
from sfv_gym.bench.experiment.plan import Job
from sfv_gym.bench.experiment.snapshot import Snapshot
from sfv_gym.core.agent import Agent
from sfv_gym.core.running import CopyError, Result, run
from sfv_gym.video.segments import Segments

_KEPT_ENVIRONMENTS = 16  # a seed's settings usually fit, so that each is built once a worker
_LIBRARIES = "gymnasium numpy scipy scikit-learn stable-baselines3 torch mabwiser vowpalwabbit"


class JobRunner:
    """Carries out jobs, and keeps the worlds and environments that they share."""

    def __init__(self, snapshots: dict[str, Snapshot], scratch: Path) -> None:
        self._snapshots, self._scratch = snapshots, scratch
        self._object = cache(self._open)
        self._kept = lru_cache(_KEPT_ENVIRONMENTS)(self._make)

    def run(self, job: Job, on_start: Callable[[], None]) -> RunRecord:
        """The job's record. `on_start` is called whenever an agent is about to be built."""
        try:
            return self._attempt(job, on_start, curve=True)
        except CopyError:  # a checkpoint needs a copy, so this agent is scored only at the end
            return self._attempt(job, on_start, curve=False)

    def _attempt(self, job: Job, on_start: Callable[[], None], *, curve: bool) -> RunRecord:
        environment, learner = self._snapshots[job.environment], self._snapshots[job.agent]
        with environment.importable(self._scratch), learner.importable(self._scratch):
            cls, options = learner.rebuild()
            _seed_global_generators(job.seed, learner)
            env = self._environment(job)
            base, parts = env.unwrapped, range(1, job.checkpoints + 1)
            marks = [math.ceil(base.horizon * part / job.checkpoints) for part in parts]
            on_start()
            agent = cls(base.problem, seed=job.seed, **options)
            result = run(env, agent, seed=job.seed, checkpoints=marks[:-1] if curve else ())
            outcome = _outcome(result, marks) | _segments(agent)
            return job.record(**outcome, floor=_floor(base), versions=_versions())

    def _environment(self, job: Job) -> Any:
        """Only our own are kept: a user's environment or wrapper may remember an earlier run."""
        environment = self._object(job.environment)
        make = self._kept if job.env in ENVIRONMENTS and not environment.wrappers else self._make
        env = make(job.environment, json.dumps([job.arguments, job.objects]))
        env.unwrapped.reset(seed=job.seed)  # this may decide the problem that the agent meets
        return env

    def _make(self, environment: str, text: str) -> Any:
        arguments, objects = json.loads(text)
        arguments |= {name: self._object(key) for name, key in objects.items()}
        return self._object(environment).make(arguments)

    def _open(self, key: str) -> Any:
        with self._snapshots[key].importable(self._scratch):
            return self._snapshots[key].rebuild()


def _seed_global_generators(seed: int, learner: Snapshot) -> None:
    """An agent that draws from them must not depend on the runs before it.

    PyTorch is slow to import, so it is seeded only where it is loaded or the agent's code names it.
    """
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if "torch" in sys.modules or learner.mentions(b"torch"):
        with suppress(ImportError):
            import_module("torch").manual_seed(seed)


def _outcome(result: Result, marks: list[int]) -> RunRecord:
    scores = {point["step"]: point for point in result.curve}
    scores[marks[-1]] = {"step": marks[-1], **result.metrics}
    return {
        "metrics": result.metrics,
        "done": result.done,
        "seconds": result.seconds,
        "cpu_seconds": result.cpu_seconds,
        "curve": [{"checkpoint": n, **scores[m]} for n, m in enumerate(marks, 1) if m in scores],
    }


def _floor(env: Any) -> float | None:
    return _floor_of(env, env.problem) if hasattr(env, "sample_floor") else None


@lru_cache(_KEPT_ENVIRONMENTS)
def _floor_of(env: Any, problem: object) -> Any:
    """It is worked out again only if the environment has drawn a new `problem`."""
    return env.sample_floor()


def _segments(agent: Agent) -> RunRecord:
    """What `segments()` describes. A third party's member of that name may mean something else."""
    method = getattr(agent, "segments", None)
    plain = inspect.ismethod(method) and not inspect.signature(method).parameters
    if not (method and plain and isinstance(found := method(), Segments)):
        return {}
    shares = [{"feature": name, "importance": share} for name, share in found.importances.items()]
    return {"segments": found.records(), "importances": shares}


@cache
def _versions() -> str:
    found = [f"sfv-gym {__version__}", f"python {platform.python_version()}"]
    for library in _LIBRARIES.split():
        with suppress(PackageNotFoundError):
            found.append(f"{library} {version(library)}")
    return "; ".join(found)
