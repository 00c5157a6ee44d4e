"""How often an agent's `done` is wrong, on rewards as they really come, as a Markdown table.

python benchmarks/studies/stopping.py [AGENT ...] [--runs 200]
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

import agents
from sfv_gym import Problem
from sfv_gym.stats.arrays import Floats

AGENTS = ("XYStatic", "LinGapE", "ALBA", "RAGE", "GapDesign", "AAT", "SegmentMixture")
# With a budget, SegmentMixture stops only if it is given a share of users to be sure of.
OPTIONS = {"SegmentMixture": {"stop_at": 0.95}}
CARDS = np.eye(5)
DELTA = 0.05
BUDGET, ALBA_BUDGET = 100_000, 500_000  # ALBA's constants ask for many more views
ZERO_SHARE, LOG_SPREAD = 0.8, 1.0  # of the view times

# The views until an agent is first `done`, and whether it is wrong; None if it never is.
Stop = tuple[int, bool] | None


@dataclass(frozen=True)
class Rewards:
    """Five cards' means in rising order, the gap that matters, and how rewards are drawn."""

    means: Floats
    gap: float
    draw: Callable[[Generator, Floats], Floats]
    noise: float  # the root of the cards' mean variance: what an analyst would measure


def view_times(rng: Generator, means: Floats) -> Floats:
    lengths = rng.lognormal(-(LOG_SPREAD**2) / 2, LOG_SPREAD, len(means))
    return means * lengths * (rng.random(len(means)) >= ZERO_SHARE) / (1 - ZERO_SHARE)


RATES, SECONDS = np.array([0.002, 0.002, 0.002, 0.009, 0.035]), np.array([2.0, 2, 2, 9, 35])
LEVELS = np.array([0.0, 0, 0, 0.6, 1.4])
REWARDS = {
    "Gaussian": Rewards(LEVELS, 0.8, lambda rng, means: rng.normal(means), 1.0),
    "1% clicks": Rewards(
        RATES,
        0.026,
        lambda rng, means: 1.0 * (rng.random(len(means)) < means),
        float(np.mean(RATES * (1 - RATES))) ** 0.5,
    ),
    "Zero-inflated lognormal": Rewards(
        SECONDS,
        26.0,
        view_times,
        float(np.mean(SECONDS**2) * (np.exp(LOG_SPREAD**2) / (1 - ZERO_SHARE) - 1)) ** 0.5,
    ),
    "Offset of 10⁶": Rewards(
        1e6 + LEVELS / 100, 0.008, lambda rng, means: rng.normal(means, 0.01), 0.01
    ),
}


def play(name: str, rewards: Rewards, given: bool, seed: int) -> Stop:
    """Even seeds ask for the best card, and odd ones for a set, which may hold the second best."""
    rng, width = np.random.default_rng([seed, 1]), seed % 2 * rewards.gap
    means, noise = rng.permutation(rewards.means), rewards.noise if given else None
    budget = ALBA_BUDGET if name == "ALBA" else BUDGET
    goal = {"k": 1 + 2 * (seed % 2), "eps_high": 1.25 * width, "eps_low": 0.25 * width}
    problem = Problem(CARDS, CARDS, 1, delta=DELTA, noise=noise, budget=budget, **goal)
    options = OPTIONS.get(name, {})
    agent, views = getattr(agents, name)(problem, seed=seed, **options), 0
    while not agent.done:
        if views == budget:
            return None
        # To save time, LinGapE gets growing batches, in which its next few choices are repeated.
        size = 1 + views // 3 if name == "LinGapE" else agent.batch_size
        users = rng.random((min(size, budget - views), 1))
        shown = np.resize(agent.act(users[:16] if name == "LinGapE" else users), len(users))
        agent.observe(users, shown, rewards.draw(rng, means[shown]))
        views += len(users)
    sets, gaps = agent.recommend(rng.random((200, 1))).sets, means.max() - means
    valid = sets[:, gaps.argmin()] & ~sets[:, gaps > problem.eps_high].any(axis=1)
    return views, bool(valid.mean() < options.get("stop_at", 1))


def cell(run: Callable[[int], Stop], runs: int) -> str:
    """The wrong stops, all the stops and their median views, over `runs` seeds."""
    stops = [stop for seed in range(runs) if (stop := run(seed))]
    if not stops:
        return "no stop"
    views, wrong = zip(*stops, strict=True)
    return f"{sum(wrong)} of {len(stops)}; {np.median(views):,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("agents", nargs="*", default=AGENTS, help="class names in `agents`")
    parser.add_argument("--runs", type=int, default=200, help="for each cell")
    arguments = parser.parse_args()
    print(f"Each cell: wrong stops of all the stops in {arguments.runs} runs; median views.\n")
    print("| Agent | Noise |", " | ".join(REWARDS), "|\n" + "|---" * (2 + len(REWARDS)) + "|")
    for name in arguments.agents:
        for given in (True, False):
            cells = (cell(partial(play, name, x, given), arguments.runs) for x in REWARDS.values())
            label = "given" if given else "not given"
            print(f"| `{name}` | {label} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
