"""The tables of docs/segment-mixture.md, in Markdown.

python benchmarks/studies/segment_mixture.py {rough,linear,hostile,curves,drift} [SEEDS]

The study `curves` needs the extra vowpalwabbit.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
from joblib import Parallel, delayed
from scipy.special import softmax

import agents
import sfv_gym
from sfv_gym.core.discovery import find_agent
from sfv_gym.video import make_world
from sfv_gym.video.worlds.preferences import Preferences
from sfv_gym.video.worlds.scenarios import SCENARIOS

Settings = Callable[[int], dict[str, Any]]


def preset(name: str, **settings: Any) -> Settings:
    return lambda seed: {"world": name, "world_seed": seed, **settings}


def linear(name: str, **settings: Any) -> Settings:
    """Each seed has the next of the paper's four scenarios."""
    return lambda seed: preset(name, scenario=SCENARIOS[seed % 4], **settings)(seed)


def hostile(world: sfv_gym.World, changes: dict[str, Any], seed: int) -> dict[str, Any]:
    changed = replace(world, model=None, **changes)
    return {"world": changed, "scenario": SCENARIOS[seed % 4], "noise_known": seed % 2 == 0}


def shaped(mix_of: Callable[[Any], Any], n_features: int = 6) -> Settings:
    """The default cards and preferences, for users who are uniform on a cube."""

    def settings(seed: int) -> dict[str, Any]:
        world = make_world("clusters", seed)
        users = np.random.default_rng([seed, 1]).uniform(-1, 1, (70_000, n_features))
        mixes = mix_of(users.T)
        theta = (
            Preferences.segments(world.theta.thetas, mixes.astype(int))
            if mixes.ndim == 1
            else Preferences(world.theta.thetas[: len(mixes)], mixes.T, np.arange(len(users)))
        )
        changes = {"users": users, "theta": theta, "n_scored": 20_000, "user_feature_names": None}
        return hostile(world, changes, seed)

    return settings


def altered(change: Callable[[sfv_gym.World, np.random.Generator], dict[str, Any]]) -> Settings:
    def settings(seed: int) -> dict[str, Any]:
        world = make_world("clusters", seed)
        changes = change(world, np.random.default_rng([seed, 1]))
        return hostile(world, changes, seed)

    return settings


def partly_seen(u: Any) -> Any:
    """A blend that goes by three features, and half as much by traits that no feature shows."""
    return softmax(2 * u[:3] + 0.6 * np.random.default_rng(2).normal(size=u[:3].shape), axis=0)


def irrelevant(world: sfv_gym.World, rng: np.random.Generator) -> dict[str, Any]:
    users = np.c_[world.users, rng.normal(size=(len(world.users), 40))]
    return {"users": users, "user_feature_names": None}


def dense(world: sfv_gym.World, rng: np.random.Generator) -> dict[str, Any]:
    cards, thetas = rng.normal(size=world.cards.shape), rng.normal(size=world.theta.thetas.shape)
    thetas /= np.ptp(thetas @ cards[:200].T, axis=1, keepdims=True)
    return {"cards": cards, "theta": replace(world.theta, thetas=thetas)}


def clicking(taste_of: Callable[[Any, np.random.Generator], Any]) -> Settings:
    """Thirty cards without features, for users with six that are uniform from 0 to 1."""

    def settings(seed: int) -> dict[str, Any]:
        rng = np.random.default_rng([seed, 1])
        users = rng.random((40_000, 6))
        rates = 1 / (1 + np.exp(1.7 - 0.3 * rng.normal(size=30) - taste_of(users, rng)))
        world = sfv_gym.World.from_table(None, users, rates, rewards="clicks", n_scored=5_000)
        return {"world": world, "budget": 10_000, "k": 3}

    return settings


def thresholds(users: Any, rng: np.random.Generator) -> Any:
    """Six rules, each of which holds for the users who pass two cuts."""
    passed = users[:, rng.integers(6, size=(6, 2))] > rng.uniform(0.2, 0.7, (6, 2))
    return passed.all(axis=2) @ rng.normal(size=(6, 30))


ROUGH = {f"`{name}`": preset(name) for name in ("appeal", "clicks", "view_times")}
DRIFT = {f"`{name}`": preset(name) for name in ("appeal", "sudden", "drifting")}
LINEAR = {
    **{f"`{name}`": linear(name) for name in ("clusters", "boxes", "smooth", "single")},
    "`clusters`, noise 0.25": linear("clusters", noise=0.25),
}
HOSTILE = {
    "Four rings": shaped(lambda u: np.digitize(np.hypot(u[0], u[1]), [0.45, 0.7, 0.95])),
    "Oblique stripes": shaped(lambda u: np.floor(1.2 * u[:3].sum(axis=0)) % 3),
    "A 4 × 4 chessboard": shaped(lambda u: np.floor(2 * u[:2]).sum(axis=0) % 2),
    "Parity of three features": shaped(lambda u: (u[:3] > 0).sum(axis=0) % 2),
    "Parity of two among 30": shaped(lambda u: u[3] * u[17] > 0, 30),
    "A curved, gradual blend": shaped(
        lambda u: softmax([2 * np.sin(3 * u[0]), 3 * u[1] * u[2], 2 * np.cos(3 * u[1]) - 1], axis=0)
    ),
    "A blend that features show only in part": shaped(partly_seen),
    "40 irrelevant features": altered(irrelevant),
    "Log-normal noise": altered(lambda world, rng: {"residuals": rng.lognormal(size=100_000)}),
    "Dense cards and preferences": altered(dense),
}
CURVES = {
    "Two peaks in a day": clicking(lambda u, rng: np.cos(4 * np.pi * (u[:, :1] + rng.random(30)))),
    "Twelve bands of one feature": clicking(
        lambda u, rng: rng.normal(size=(12, 30))[(12 * u[:, 0]).astype(int)]
    ),
    "Rules of two thresholds": clicking(thresholds),
}


class NeverForgetting(agents.SegmentMixture):
    """For comparison: it keeps every view, whatever it finds."""

    def _review(self) -> None:
        with patch("agents.mixture.learning.since_change", lambda fit, pending: fit):
            super()._review()


def play(settings: Settings, seed: int, makers: dict[str, Any]) -> list[dict[str, float]]:
    arguments = settings(seed)
    env: Any = gym.make("SFVTransductive-v0", scored_users=5_000, **arguments).unwrapped
    rows = []
    for make in makers.values():
        agent = make(env.problem, seed=seed)
        result = sfv_gym.run(env, agent, seed=seed)
        rows.append({**result.metrics, "done": result.done})
    # The last agent is SegmentMixture.
    users = np.arange(len(env.world.users))[-5_000:]
    forecast = agent.forecast(env.world.users[users])
    scenario = env.world.scenarios[arguments.get("scenario", "every_card")]
    best = scenario.targets[agent.recommend(env.world.users[users]).best]
    truth = env.means(users)[np.arange(len(users)), best].mean()
    rows[-1] |= {
        "claim": agent.expected_valid_share,
        "held": forecast.low <= truth <= forecast.high,
    }
    return rows


def table(worlds: dict[str, Settings], seeds: int, makers: dict[str, Any], shown: Any) -> None:
    def cell(runs: Any, metric: str, form: str) -> str:
        values = [run[metric] for run in runs]
        return f"{np.mean(values):{form}} ± {np.std(values, ddof=1) / seeds**0.5:{form}}"

    print("| World |", " | ".join(makers), "| Valid share: claimed, true | Forecast held |")
    for label, settings in worlds.items():
        results = Parallel(-1)(delayed(play)(settings, seed, makers) for seed in range(seeds))
        columns = list(zip(*results, strict=True))
        cells = ["; ".join(cell(runs, *metric) for metric in shown) for runs in columns]
        claim, valid, held = (
            np.mean([run[key] for run in columns[-1]]) for key in ("claim", "valid_share", "held")
        )
        print(f"| {label} |", " | ".join(cells), f"| {claim:.2f}, {valid:.2f} | {held:.0%} |")


def main(what: str, seeds: str = "8") -> None:
    def named(*names: str) -> dict[str, Any]:
        return {name: find_agent(name) for name in (*names, "SegmentMixture")}

    lift, valid = ("lift", ".3f"), ("valid_share", ".3f")
    worlds, makers, shown = {
        "rough": (ROUGH, named(), [valid]),
        "linear": (LINEAR, named("USST", "AAT"), [valid]),
        "hostile": (HOSTILE, named("AAT"), [valid]),
        "curves": (CURVES, named("LinUCB", "VowpalWabbit", "ScikitLearn"), [lift]),
        "drift": (DRIFT, {"Keeping every view": NeverForgetting} | named(), [lift]),
    }[what]
    table(worlds, int(seeds), makers, shown)


if __name__ == "__main__":
    main(*sys.argv[1:])
