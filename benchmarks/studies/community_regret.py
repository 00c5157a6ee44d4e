"""The regret of the community learners: `python benchmarks/studies/community_regret.py`."""

import gymnasium as gym
import numpy as np

import sfv_gym
from agents import CLCB, EmpiricalMean, RandomVisits, Recapture

SMALL, LARGE = [2, 3, 5, 6, 8, 10], [20, 50, 100, 200, 500, 1_000]
SEEDS = {"CommunityAllocation-v0": 10, "CommunityExploration-v0": 4}


def report(name, agent_class, marks, seeds=None, options=None, **settings):
    """Print the mean regret, and its standard error, after each of `marks` rounds."""
    env = gym.make(name, rounds=marks[-1], sizes_known=False, **settings)
    steps = [mark * env.unwrapped.horizon // marks[-1] for mark in marks]
    curves, covered = [], []
    for seed in range(seeds or SEEDS[name]):
        agent = agent_class(env.unwrapped.problem, seed=seed, **options or {})
        curve = sfv_gym.run(env, agent, seed=seed, checkpoints=steps).curve
        curves.append([point["regret"] for point in curve])
        if agent_class is Recapture:
            sizes = agent.size_estimates()
            covered += list((sizes.low <= settings["sizes"]) & (settings["sizes"] <= sizes.high))
    errors = np.std(curves, axis=0, ddof=1) / len(curves) ** 0.5
    cells = [
        f"{mark}: {mean:.1f} ± {error:.1f}"
        for mark, mean, error in zip(marks, np.mean(curves, axis=0), errors, strict=True)
    ]
    coverage = f"covered {sum(covered)}/{len(covered)}" if covered else ""
    print(name, agent_class.__name__, options or "", settings, *cells, coverage, flush=True)


if __name__ == "__main__":
    for name in SEEDS:
        print("\nThe learners")
        for sizes, budget, rounds in ((SMALL, 20, 5_000), (SMALL, 50, 5_000), (LARGE, 300, 1_000)):
            for learner in (CLCB, EmpiricalMean, Recapture):
                report(name, learner, [rounds], sizes=sizes, budget=budget)
        print("\nGrowth")
        marks = [250, 1_000, 4_000, 16_000]
        # The first optimum gives two communities a single visit, which tells nothing about them.
        for sizes, budget in (([2, 3, 10], 5), ([2, 3, 6], 8)):
            few = {"sizes": sizes, "budget": budget, "seeds": 4}
            report(name, CLCB, marks, **few)
            report(name, CLCB, marks, feedback="full", **few)
            report(name, CLCB, marks, feedback="full", options={"radius": True}, **few)
        report(name, Recapture, marks, sizes=[1, 2, 50, 10**6], budget=5, seeds=4)
    print("\nA single round")
    for sizes, budget in ((SMALL, 20), (LARGE, 1_000)):
        for learner in (RandomVisits, CLCB, Recapture):
            report("CommunityExploration-v0", learner, [1], 50, sizes=sizes, budget=budget)
