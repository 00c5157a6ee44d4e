"""`run`: one agent, one episode, and its scores."""

from __future__ import annotations

import copy
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from sfv_gym.core.agent import Agent, is_done, tell
from sfv_gym.core.delay import Feedback, joined
from sfv_gym.core.episode import Episode
from sfv_gym.core.validation import whole_number
from sfv_gym.stats.arrays import Floats


class CopyError(ValueError):
    """The agent cannot be copied, so it can be run only without checkpoints."""


@dataclass(frozen=True)
class History:
    """Every step of a run, as the agent saw it: one row of each array a step."""

    observations: NDArray[np.float32]
    actions: NDArray[np.integer[Any] | np.floating[Any]]
    rewards: Floats


@dataclass(frozen=True)
class Result:
    """What `run` measured.

    Attributes:
        metrics: The environment's scores of the agent at the end.
        steps: How many steps were taken.
        done: Whether the agent's own stopping rule ended the run.
        seconds: The wall-clock time of learning and of the final scoring.
        curve: The metrics, with `step`, at each checkpoint.
        history: The `observations`, `actions` and `rewards` of every step, if they were kept.
        cpu_seconds: The processor time of the same work as `seconds`.
    """

    metrics: dict[str, float]
    steps: int
    done: bool
    seconds: float
    curve: list[dict[str, float]]
    history: History | None
    cpu_seconds: float = 0.0


def run(
    env: gym.Env[Any, Any],
    agent: Agent,
    *,
    seed: int | None = None,
    steps: int | None = None,
    checkpoints: Iterable[int] = (),
    history: bool = False,
) -> Result:
    """Let an agent learn for one episode, in batches where it can, and score it.

    Args:
        env: An environment from `gym.make`, with or without wrappers.
        agent: An agent that was built for `env.unwrapped.problem`.
        seed: Fixes who arrives and the noise.
        steps: The most steps to take. The default is the environment's whole budget.
        checkpoints: Step counts at which to score a copy of the agent, which leaves the run as it
            is. Those past the end of the run repeat its final scores.
        history: Whether to keep every step.

    Returns:
        The metrics, the learning curve and the time taken.

    Raises:
        ValueError: `env` is not one of sfv-gym's, `agent` is a class, or a count is negative.

    Examples:
        >>> import gymnasium as gym
        >>> import sfv_gym
        >>> from agents import Uniform
        >>> env = gym.make("SFVTransductive-v0", world="single", budget=2000)
        >>> result = sfv_gym.run(env, Uniform(env.unwrapped.problem, seed=0), checkpoints=[500])
        >>> result.steps, result.curve[0]["step"]
        (2000, 500)
    """
    if not (isinstance(env, gym.Env) and hasattr(env.unwrapped, "evaluate")):
        raise ValueError(f"env must be one of sfv-gym's environments, from gym.make, got {env!r}")
    if isinstance(agent, type) or not hasattr(agent, "learn"):
        raise ValueError(f"agent must be built, as in Agent(env.unwrapped.problem), got {agent!r}")
    if not np.iterable(checkpoints):
        raise ValueError(f"checkpoints must be a list of step counts, got {checkpoints!r}")
    base: Any = env.unwrapped
    marks = sorted({whole_number("checkpoint", mark, 0) for mark in checkpoints})
    steps = base.horizon if steps is None else min(whole_number("steps", steps, 0), base.horizon)
    scores: list[dict[str, float]] = []
    batches: list[Feedback] = []
    paused = np.zeros(2)

    def evaluate(subject: Agent) -> dict[str, float]:
        if hasattr(base, "evaluate_through"):
            return dict(base.evaluate_through(env, subject, episode.altered))
        return dict(base.evaluate(subject))

    def score_a_copy(untold: Feedback) -> None:
        began = _clocks()
        try:
            twin = copy.deepcopy(agent, {id(episode): episode})
        except Exception as error:
            raise CopyError(
                f"A checkpoint scores a copy of the agent, and copy.deepcopy failed: {error}"
            ) from error
        tell(twin, untold)
        scores.append(evaluate(twin))
        paused[:] += _clocks() - began

    start = _clocks()
    episode = Episode(env, seed, marks, score_a_copy, batches.append if history else None)
    agent.learn(episode, steps)
    metrics = evaluate(agent)
    seconds, cpu_seconds = (_clocks() - start - paused).tolist()
    scores += [metrics] * (len(marks) - len(scores))
    curve = [{"step": mark, **score} for mark, score in zip(marks, scores, strict=True)]
    kept = History(*joined(batches)) if history else None
    return Result(metrics, episode.steps, is_done(agent), seconds, curve, kept, cpu_seconds)


def _clocks() -> Floats:
    """Wall-clock and processor time."""
    return np.array([time.perf_counter(), time.process_time()])
