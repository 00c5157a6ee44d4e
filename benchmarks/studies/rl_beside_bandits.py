"""The tables of docs/reinforcement-learning.md: python -m benchmarks.studies.rl_beside_bandits

The RL settings were chosen on world seeds 100 and 101 and on other community sizes, so nothing
here was tuned on. It takes about four minutes on one core.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

import agents
import sfv_gym

SEEDS = range(5)
RL = ("PPO", "A2C")
VIDEO_METRICS = ("spotlight_regret", "valid_share", "exploration_regret")


def scores(name: str, env: gym.Env[Any, Any], seed: int) -> dict[str, float]:
    agent = getattr(agents, name)(env.unwrapped.problem, seed=seed)
    return sfv_gym.run(env, agent, seed=seed).metrics


def cell(values: Sequence[float]) -> str:
    """The mean and its standard error."""
    mean, error = np.mean(values), np.std(values, ddof=1) / np.sqrt(len(values))
    return f"{mean:,.0f} ± {error:,.0f}" if mean > 2 else f"{mean:.3f} ± {error:.3f}"


def random_regret(env: Any) -> float:
    """The expected spotlight regret of recommending a random target."""
    scored = env.world.preferences(slice(env.world.n_explored, None))
    rewards = scored @ env.problem.target_cards.T
    return float((rewards.max(axis=1) - rewards.mean(axis=1)).mean())


def short_videos() -> None:
    envs = [gym.make("SFVTransductive-v0", scenario="disjoint", world_seed=s) for s in SEEDS]
    print("agent", *VIDEO_METRICS, sep=" | ")
    print("a random target", cell([random_regret(env.unwrapped) for env in envs]), sep=" | ")
    for name in (*RL, "SAC", "DQN", "Uniform", "LinTS", "AAT", "SegmentMixture"):
        runs = [scores(name, env, seed) for seed, env in zip(SEEDS, envs, strict=True)]
        cells = [cell([run[metric] for run in runs]) for metric in VIDEO_METRICS]
        print(name, *cells, sep=" | ", flush=True)


def communities(env_id: str, rounds: int, third: str) -> None:
    env = gym.make(env_id, rounds=rounds, sizes_known=False)
    print(f"\n{env_id}, {rounds} rounds | regret")
    for name in ("RandomVisits", *RL, third, "CLCB", "Recapture"):
        regrets = [scores(name, env, seed)["regret"] for seed in SEEDS]
        print(name, cell(regrets), sep=" | ", flush=True)


if __name__ == "__main__":
    short_videos()
    communities("CommunityExploration-v0", 200, "DQN")
    communities("CommunityAllocation-v0", 2_000, "SAC")
