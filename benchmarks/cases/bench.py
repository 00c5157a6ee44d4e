"""The benchmark's own cost: a second worker, many tiny runs, resuming, and the report.

Also its baseline LinUCB, against MABWiser's.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd

import sfv_gym
from agents import Greedy, LinUCB
from benchmarks.case import Case, Timed
from sfv_gym.bench import load_results, run_experiment

TINY_ENV = "CommunityAllocation-v0"


def command(*words: str) -> None:
    with tempfile.TemporaryDirectory() as out:
        words = (sys.executable, "-m", "sfv_gym", "bench", "--out", out, *words)
        subprocess.run(words, check=True, capture_output=True)


def two_workers() -> Timed:
    return Timed(
        partial(command, "--workers", "2"), partial(command, "--workers", "1"), "one worker"
    )


def tiny_study(runs: int, out: str) -> None:
    study = {"environments": [TINY_ENV], "agents": ["Greedy"], "seeds": runs}
    run_experiment(study, out=out, workers=1, progress=False)


def tiny_runs(runs: int) -> Timed:
    """The difference from the baseline is the overhead, with start-up and the report in it."""

    def study() -> None:
        with tempfile.TemporaryDirectory() as out:
            tiny_study(runs, out)

    def loop() -> None:
        env = gym.make(TINY_ENV)
        for seed in range(runs):
            sfv_gym.run(env, Greedy(env.unwrapped.problem, seed=seed), seed=seed)

    return Timed(study, loop, "a bare loop over sfv_gym.run", runs, "run")


def resume(runs: int) -> Timed:
    tiny_study(runs, "out")
    table = partial(pd.read_csv, "out/results.csv")
    return Timed(partial(tiny_study, runs, "out"), table, "pandas reading results.csv")


def load(runs: int) -> Timed:
    tiny_study(runs, "out")
    table = partial(pd.read_csv, "out/results.csv")
    return Timed(lambda: load_results("out").frame, table, "pandas reading results.csv")


def report(settings: int) -> Timed:
    """Nothing is left to run, so this is the verdict, the tables and the figures."""
    table = {"id": TINY_ENV, "budget": list(range(5, 5 + settings)), "rounds": 4}
    agents = ["Greedy", "Proportional", "RandomVisits"]
    study = {"environments": [table], "agents": agents, "seeds": 10}
    resumed = partial(run_experiment, study, out="out", workers=1, progress=False)
    resumed(report=False)
    return Timed(resumed, partial(resumed, report=False), "the same without a report")


def linucb(n_cards: int, n_features: int, batch: int, views: int) -> Timed:
    """The same model on the same users: each batch is served, and then learned from."""
    from mabwiser.mab import MAB, LearningPolicy

    rng, cards = np.random.default_rng(0), np.eye(n_cards)
    batches = rng.normal(size=(views // batch, batch, n_features))
    tastes = rng.normal(size=(n_cards, n_features))

    def ours() -> None:
        agent = LinUCB(sfv_gym.Problem(cards, cards, n_features), hybrid=False, scale=False)
        for users in batches:
            shown = agent.act(users)
            agent.observe(users, shown, (users * tastes[shown]).sum(axis=1))

    def theirs() -> None:
        bandit = MAB(list(range(n_cards)), LearningPolicy.LinUCB())
        bandit.fit([0], [0.0], np.zeros((1, n_features)))  # it cannot predict before a fit
        for users in batches:
            shown = np.atleast_1d(bandit.predict(users))
            bandit.partial_fit(shown, (users * tastes[shown]).sum(axis=1), users)

    return Timed(ours, theirs, "MABWiser's LinUCB", views, "view")


CASES = [
    *(
        Case("LinUCB, {} cards, {} features, batches of {}".format(*sizes), partial(linucb, *sizes))
        for sizes in (
            (10, 64, 1, 2_000),
            (10, 64, 100, 20_000),
            (10, 64, 1_000, 20_000),
            (26, 16, 100, 20_000),
            (400, 6, 100, 20_000),
        )
    ),
    *(Case(f"the report, {n} settings", partial(report, n)) for n in (10, 100)),
    Case("sfv-gym bench, two workers", two_workers, slow=True, cores=2),
    *(
        Case(f"{name}, {runs:,} tiny runs", partial(prepare, runs))
        for name, prepare in (
            ("run_experiment", tiny_runs),
            ("run_experiment resumed", resume),
            ("load_results", load),
        )
        for runs in (1_000, 10_000)
    ),
]
