"""The short-video environment and what plugs into it: vectors, frames, LinTS, RL and checks."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

import agents
import sfv_gym
from benchmarks.case import Case, Timed
from sfv_gym.video.history import history_frame
from sfv_gym.video.worlds.presets import make_world
from sfv_gym.video.wrappers import PreferenceActions

ID = "SFVTransductive-v0"
CALLS = 1_000  # of a vector step
KINDS: dict[str, dict[str, Any]] = {
    "table": {},
    "clicks": {"world": "clicks"},
    "heavy tails": {"world": "view_times"},
    "drift": {"world": "drifting"},
    "fixed delay": {"delay": 200},
    "random delay": {"delay": {"kind": "random", "mean": 200}},
    "view-time delay": {"delay": {"kind": "view_time", "mean": 200}},
    "heavy tails, drift and delay": {"world": "view_times", "drift": "gradual", "delay": 200},
}


def play(env: gym.Env[Any, Any], actions: Any) -> None:
    env.reset(seed=0)
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()


def step(steps: int, world: str = "clusters") -> Timed:
    rng = np.random.default_rng(0)
    ours = partial(play, gym.make(ID, world=world), list(rng.integers(1_000, size=steps)))
    cart_pole = partial(play, gym.make("CartPole-v1"), list(rng.integers(2, size=steps)))
    return Timed(ours, cart_pole, "CartPole-v1", steps, "step")


def kuairec_table() -> tuple[Any, Any]:
    """Users and means of KuaiRec's size."""
    rng = np.random.default_rng(0)
    return rng.random((1_411, 6)), rng.random((1_411, 3_327))


def kind_step(kind: str, n_envs: int = 0) -> Timed:
    """Steps of one of `KINDS`, single or in a vector, beside those of the default linear world."""
    calls = CALLS if n_envs else 50_000
    arguments = KINDS[kind] or {"world": sfv_gym.World.from_table(None, *kuairec_table())}
    actions = np.random.default_rng(0).integers(400, size=(calls, n_envs) if n_envs else calls)

    def stepping(**arguments: Any) -> Callable[[], None]:
        if not n_envs:
            return partial(play, gym.make(ID, budget=calls + 1, **arguments), actions.tolist())
        return partial(play_vector, gym.make_vec(ID, n_envs, **arguments), actions)

    count = calls * max(n_envs, 1)
    return Timed(stepping(**arguments), stepping(), "the linear world", count, "step")


def play_vector(envs: Any, actions: Any) -> None:
    envs.reset(seed=0)
    for cards in actions:
        envs.step(cards)


def late_batches(kind: str, size: int) -> Timed:
    actions = np.random.default_rng(0).integers(400, size=(CALLS, size))

    def serve(env: Any) -> None:
        env.reset(seed=0)
        for cards in actions:
            env.upcoming(size)
            env.step_batch(cards)

    late, prompt = (gym.make(ID, budget=actions.size, **own).unwrapped for own in (KINDS[kind], {}))
    subject, baseline = partial(serve, late), partial(serve, prompt)
    return Timed(subject, baseline, "the linear world", actions.size, "step")


def late_run(steps: int) -> Timed:
    late, prompt = (
        gym.make(ID, budget=steps, scored_users=1_000, delay=delay)
        for delay in (KINDS["random delay"]["delay"], None)
    )
    subject, baseline = (partial(run, "LinTS", env) for env in (late, prompt))
    return Timed(subject, baseline, "the run with no delay", steps, "step")


def table_world(drift: str | None) -> Timed:
    users, means = kuairec_table()

    def build() -> None:
        gym.make(ID, world=sfv_gym.World.from_table(None, users, means), drift=drift)

    return Timed(build, partial(np.sort, means), "sorting each row of the table")


def preference_step(steps: int) -> Timed:
    env = PreferenceActions(gym.make(ID))
    actions = np.random.default_rng(0).uniform(-1, 1, (steps, 73)).astype(np.float32)
    plain = partial(play, gym.make(ID), [0] * steps)
    return Timed(partial(play, env, actions), plain, "a step with a card index", steps, "step")


def vector_step(n: int) -> Timed:
    envs: Any = gym.make_vec(ID, n)
    world, rng = envs.world, np.random.default_rng(0)
    actions = rng.integers(1_000, size=n)
    means = world.theta.thetas @ envs.problem.explore_cards.T

    def ours() -> None:
        envs.reset(seed=0)
        for _ in range(CALLS):
            envs.step(actions)

    def bare() -> None:
        for _ in range(CALLS):
            who = rng.integers(world.n_explored, size=n)
            world.users.take(who, axis=0)
            means[world.theta.kinds.take(who), actions] + rng.normal(0, 0.1, n)

    return Timed(ours, bare, "NumPy with the same draws and look-ups", CALLS * n, "step")


def new_world() -> Timed:
    seeds = iter(range(1, 10**9))
    reset = gym.make(ID, new_world=True).reset
    return Timed(reset, lambda: make_world("clusters", next(seeds)), "building the world alone")


def frame(mode: str, steps: int) -> Timed:
    env = gym.make(ID, budget=steps, render_mode=mode)
    explore = partial(play, env, np.random.default_rng(0).integers(1_000, size=steps - 1).tolist())
    explore()
    return Timed(env.render, explore, "the steps that it shows", 1, "frame")


def run(name: str, env: Any, **options: Any) -> sfv_gym.Result:
    return sfv_gym.run(env, getattr(agents, name)(env.problem, seed=0), seed=0, **options)


def history(steps: int) -> Timed:
    env = gym.make(ID, budget=steps)
    explore = partial(run, "Uniform", env, history=True)
    table = partial(history_frame, explore().history, env.problem)
    return Timed(table, explore, "the run of Uniform that it lists", steps, "row")


def lints(steps: int) -> Timed:
    env = gym.make(ID, budget=steps)
    return Timed(partial(run, "LinTS", env), partial(run, "Uniform", env), "Uniform", steps, "step")


def rl(name: str, steps: int) -> Timed:
    import stable_baselines3

    env = gym.make(ID, budget=steps)

    def plain() -> None:
        acting = env if name == "DQN" else PreferenceActions(env)
        model = getattr(stable_baselines3, name)
        model("MlpPolicy", acting, device="cpu", **getattr(agents, name).video).learn(steps)

    baseline = "the plain model with the same settings, not scored"
    return Timed(partial(run, name, env), plain, baseline, steps, "step")


def check(name: str) -> Timed:
    command = partial(subprocess.run, check=True, capture_output=True)
    return Timed(
        partial(command, [sys.executable, "-m", "sfv_gym", "check", name]),
        partial(command, [sys.executable, "-c", f"from agents import {name}"]),
        "importing the agent",
    )


CASES: list[Case] = [
    *(Case(f"video step, {n:,} steps", partial(step, n)) for n in (5_000, 100_000)),
    Case("video step, smooth world", partial(step, 100_000, "smooth")),
    *(Case(f"preference step, {n:,} steps", partial(preference_step, n)) for n in (2_000, 20_000)),
    *(Case(f"video vector step, {n:,} envs", partial(vector_step, n)) for n in (64, 1_024)),
    *(Case(f"world kind: {kind}, step", partial(kind_step, kind)) for kind in KINDS),
    *(Case(f"world kind: {kind}, 1,024 envs", partial(kind_step, kind, 1_024)) for kind in KINDS),
    *(
        Case(f"world kind: {kind}, batches of 1,024", partial(late_batches, kind, 1_024))
        for kind in ("fixed delay", "random delay")
    ),
    Case("world kind: random delay, LinTS run", partial(late_run, 75_110)),
    Case("world kind: building a 1,411 × 3,327 table", partial(table_world, None)),
    Case("world kind: building it with drift", partial(table_world, "sudden")),
    Case("reset with a new world", new_world),
    *(
        Case(f"video {mode} frame after {n:,} steps", partial(frame, mode, n))
        for mode in ("ansi", "rgb_array")
        for n in (7_511, 75_110)
    ),
    *(Case(f"history frame, {n:,} rows", partial(history, n)) for n in (7_511, 75_110)),
    *(Case(f"LinTS run, {n:,} users", partial(lints, n)) for n in (7_511, 75_110)),
    *(
        Case(f"{name} run, {n:,} users", partial(rl, name, n), slow=name != "PPO")
        for name in ("PPO", "A2C", "DQN", "SAC")
        for n in (640, 7_511)
    ),
    *(Case(f"sfv-gym check {name}", partial(check, name)) for name in ("Uniform", "AAT")),
]
