"""One run, as a worker carries it out."""

from __future__ import annotations

import json
import platform
import random
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import gymnasium as gym
import numpy as np

from sfv_gym import __version__
from sfv_gym.bench.entrant import Parcel
from sfv_gym.bench.manifest import DATA, Record
from sfv_gym.running import run
from sfv_gym.video.env import VideoEnv
from sfv_gym.video.problem import Problem
from sfv_gym.video.world import World

_KEPT_ENVIRONMENTS = 16  # a seed's settings usually fit, so that each is built once a worker
_LIBRARIES = ("gymnasium", "numpy", "scipy", "scikit-learn", "stable-baselines3", "torch")


@dataclass(frozen=True)
class Job:
    """`agent` and a saved world or a log are keys into `Supplies`. `budget_from` is another job's `run`."""

    run: str
    env: str
    arguments: dict[str, Any]
    agent: str
    seed: int
    checkpoints: int
    time_limit: float
    budget_from: str | None = None

    def record(self, **outcome: Any) -> Record:
        settings = {"run": self.run, "env": self.env, "arguments": self.arguments}
        return {**settings, "seed": self.seed, **outcome}

    def failure(self, error: str, traceback: str = "") -> Record:
        return self.record(error=" ".join(error.split()), traceback=traceback)


@dataclass(frozen=True)
class Supplies:
    """What a worker is sent once: the digest of our code, worlds and logs, and agents."""

    code: str
    data: dict[str, Any]
    agents: dict[str, Parcel]


class Workbench:
    """Carries out jobs, and keeps the environments that they share."""

    def __init__(self, supplies: Supplies) -> None:
        self._supplies = supplies
        self._environment = lru_cache(_KEPT_ENVIRONMENTS)(self._make_environment)

    def run(self, job: Job) -> Record:
        env = self._environment(job.env, json.dumps(job.arguments))
        env.reset(seed=job.seed)  # with `new_world`, this decides the problem
        cls, options = self._supplies.agents[job.agent].open()
        # An agent that draws from the global generators must not depend on the runs before it.
        random.seed(job.seed)
        np.random.seed(job.seed)  # noqa: NPY002
        agent: Any = cls(env.problem, seed=job.seed, **options)
        marks = [env.horizon * part // job.checkpoints for part in range(1, job.checkpoints + 1)]
        result = run(env, agent, seed=job.seed, checkpoints=marks[:-1])
        curve = [point for point in result.curve if point["step"]]
        record = job.record(
            metrics=result.metrics,
            done=result.done,
            seconds=result.seconds,
            curve=[*curve, {"step": env.horizon, **result.metrics}],
            floor=_floor(env.problem, env.world) if isinstance(env, VideoEnv) else None,
            versions=_versions(),
        )
        segments = agent.segments() if callable(getattr(agent, "segments", None)) else None
        if hasattr(segments, "records") and hasattr(segments, "importances"):
            record |= {"segments": segments.records(), "importances": dict(segments.importances)}
        return record

    def _make_environment(self, name: str, text: str) -> Any:
        arguments, data = json.loads(text), self._supplies.data
        arguments |= {key: data[arguments[key]] for key in DATA if arguments.get(key) in data}
        return gym.make(name, **arguments).unwrapped


@lru_cache(_KEPT_ENVIRONMENTS)
def _floor(problem: Problem, world: World) -> float | None:
    return None


@cache
def _versions() -> str:
    found = [f"sfv-gym {__version__}", f"python {platform.python_version()}"]
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            found.append(f"{library} {version(library)}")
    return "; ".join(found)
