"""The design solver, the segmented agents, scoring, saving, and starting up."""

from __future__ import annotations

import subprocess
import sys
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

import agents
import sfv_gym
from benchmarks.case import Case, Timed
from sfv_gym.stats import xy_design
from sfv_gym.video.worlds.presets import make_world

ID = "SFVTransductive-v0"
SEGMENTED = ("USST", "AAT", "SegmentMixture")
MILLION = 1_000_000


def plain_design(cards: Any, targets: Any) -> None:
    """The textbook multiplicative steps on all the pairs, to the same 1% certificate."""
    weights, pairs = np.full(len(cards), 1 / len(cards)), np.ones((len(targets),) * 2)
    value, bound = np.inf, 0.0
    while value > 1.01 * bound:
        root = np.linalg.inv(np.linalg.cholesky((cards.T * weights) @ cards)).T
        whitened = targets @ root
        gram = whitened @ whitened.T
        variances = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
        pairs = np.maximum(pairs * variances / np.vdot(pairs, variances), 1e-100)
        pairs /= pairs.sum()
        pressure = 2 * whitened.T @ (pairs.sum(axis=1)[:, None] * whitened - pairs @ whitened)
        gains = np.einsum("ij,ij->i", cards @ (root @ pressure @ root.T), cards)
        value = min(value, variances.max())
        bound = max(bound, np.trace(pressure) ** 2 / gains.max())
        weights *= np.sqrt(gains)
        weights /= weights.sum()


def design(n_cards: int, n_targets: int, width: int, draws: int) -> Timed:
    cards = np.random.default_rng(n_cards).normal(size=(draws, n_cards + n_targets, width))
    cards /= np.linalg.norm(cards, axis=2, keepdims=True)

    def solve(solver: Any, targets: int) -> None:
        for draw in cards:
            solver(draw[:n_cards], draw[n_cards : n_cards + targets])

    # All the pairs of 10,000 targets would take the baseline hours.
    most = min(n_targets, 2_000)
    name = "plain multiplicative steps" + f" on {most:,} targets" * (most < n_targets)
    ours, plain = partial(solve, xy_design, n_targets), partial(solve, plain_design, most)
    return Timed(ours, plain, name, draws, "design")


def learned(name: str, env: Any) -> sfv_gym.Agent:
    agent = getattr(agents, name)(env.problem, seed=0)
    sfv_gym.run(env, agent, seed=0)
    return agent


def run(name: str, budget: int, world: str = "clusters") -> Timed:
    env = gym.make(ID, world=world, budget=budget)
    return Timed(partial(learned, name, env), partial(learned, "Uniform", env), "Uniform")


def many_targets(name: str) -> Timed:
    world, rng = make_world(), np.random.default_rng(0)
    first, second = rng.integers(1_200, size=(2, 10_000))
    targets = np.where(rng.random((10_000, 73)) < 0.5, world.cards[first], world.cards[second])
    large = sfv_gym.World.with_targets(world.cards[200:], targets, world.users, world.theta)
    ours, small = (partial(learned, name, gym.make(ID, world=w)) for w in (large, world))
    return Timed(ours, small, "the same with 200 targets")


def loop(name: str, budget: int) -> Timed:
    env: Any = gym.make(ID, budget=budget)

    def by_steps() -> None:
        agent, (user, _) = getattr(agents, name)(env.problem, seed=0), env.reset(seed=0)
        for _ in range(budget):
            card = agent.act(user)
            following, reward, _, _, info = env.step(card)
            agent.observe(user, card, reward, info)
            user = following
        env.evaluate(agent)

    return Timed(by_steps, partial(learned, name, env), "run", budget, "step")


def score(name: str, preset: str, n: int) -> Timed:
    """`evaluate` calls `recommend` for every user, and scores the answers."""
    world = make_world(preset)
    agent = learned(name, gym.make(ID, world=world))
    rows = np.r_[0, np.random.default_rng(0).integers(len(world.users), size=n)]
    # A kind of its own for each user, where tastes are gradual, so that no two are scored as one.
    kinds, mixes = world.theta.kinds[rows], world.theta.mixes
    theta = replace(world.theta, kinds=kinds)
    if preset == "smooth":
        theta = replace(world.theta, mixes=mixes[kinds], kinds=np.arange(len(rows)))
    env: Any = gym.make(
        ID, world=replace(world, model=None, users=world.users[rows], theta=theta, n_scored=n)
    )
    scores = np.random.default_rng(0).random((1_000, 200))

    def sort() -> None:
        for _ in range(n // 1_000):
            np.argsort(scores, axis=1)

    return Timed(partial(env.evaluate, agent), sort, "ranking 200 scores for each user")


def recommend(name: str, n: int, world: str = "clusters") -> Timed:
    env: Any = gym.make(ID, world=world)
    agent, users = learned(name, env), np.resize(env.world.users, (n, 6))
    scores = np.random.default_rng(0).random((5, 200))
    return Timed(
        lambda: agent.recommend(users).sets,
        lambda: (scores > 0.9)[users[:, 5].astype(int) % 5],
        "looking up a ready set for each user",
    )


def save(name: str, budget: int) -> Timed:
    agent = learned(name, gym.make(ID, budget=budget))
    noise = np.random.default_rng(0).random((budget, 8))

    def ours() -> None:
        agent.save("agent.npz")
        agents.load("agent.npz")

    return Timed(ours, partial(np.savez_compressed, "plain", noise), "compressing 8 numbers a user")


def embeddings(n_cards: int, width: int, views: int) -> Timed:
    """Five segments with tastes for all the features, and cards with appeal of their own."""
    rng = np.random.default_rng(0)
    cards = rng.standard_normal((n_cards, width)) / np.sqrt(np.arange(1, width + 1))
    means = rng.standard_normal((5, width)) @ cards.T
    means = 0.2 * (means / means.std() + 0.3 * rng.standard_normal(n_cards))
    cards.flags.writeable, planes = False, rng.standard_normal((6, 5))

    def play(name: str) -> None:
        agent = getattr(agents, name)(sfv_gym.Problem(cards, cards, 6, budget=views), seed=0)
        while agent.samples < views:
            users = rng.standard_normal((min(agent.batch_size, views - agent.samples), 6))
            shown = agent.act(users)
            agent.observe(
                users, shown, rng.normal(means[(users @ planes).argmax(axis=1), shown], 0.3)
            )
        agent.recommend(users[:100])

    halving = "SuccessiveHalving"
    return Timed(partial(play, "SegmentMixture"), partial(play, halving), halving)


def start(*arguments: str) -> Timed:
    python = partial(subprocess.run, check=True, capture_output=True)
    ours, theirs = [sys.executable, *arguments], [sys.executable, "-c", "import gymnasium"]
    return Timed(partial(python, ours), partial(python, theirs), "import gymnasium")


CASES = [
    Case("xy_design, 1,000 × 200 × 73", partial(design, 1_000, 200, 73, 5)),
    Case("xy_design, 10,000 × 2,000 × 128", partial(design, 10_000, 2_000, 128, 1), slow=True),
    Case("xy_design, 1,000 × 10,000 × 73", partial(design, 1_000, 10_000, 73, 1), slow=True),
    *(
        Case(f"{name} run, {n:,} users", partial(run, name, n))
        for name in SEGMENTED
        for n in (7_511, MILLION)
    ),
    *(
        Case(
            f"SegmentMixture run, {world}, 40,000 users",
            partial(run, "SegmentMixture", 40_000, world),
        )
        for world in ("appeal", "clicks", "view_times")
    ),
    *(
        Case(
            f"SegmentMixture run, digits, {n:,} users", partial(run, "SegmentMixture", n, "digits")
        )
        for n in (2_000, 40_000)
    ),
    Case(
        "SegmentMixture recommend, users who agree, 1,000,000 users",
        partial(recommend, "SegmentMixture", MILLION, "single"),
    ),
    Case(
        "SegmentMixture, 1,200 cards of 730 features, 7,511 views",
        partial(embeddings, 1_200, 730, 7_511),
    ),
    Case(
        "SegmentMixture, 100,000 cards of 768 features, a million views",
        partial(embeddings, 100_000, 768, MILLION),
        slow=True,
    ),
    *(Case(f"{name} run, 10,000 targets", partial(many_targets, name)) for name in SEGMENTED),
    *(
        Case(f"{name} one-step loop, {n:,} users", partial(loop, name, n))
        for name in SEGMENTED
        for n in (7_511, 75_110)
    ),
    *(
        Case(f"{name} recommend, {n:,} users", partial(recommend, name, n))
        for name in SEGMENTED[1:]
        for n in (10, MILLION)
    ),
    *(
        Case(f"{name} evaluate, {preset}, {n:,} users", partial(score, name, preset, n))
        for name in SEGMENTED[1:]
        for preset in ("clusters", "smooth")
        for n in (50_000, MILLION)
    ),
    *(Case(f"AAT save and load, {n:,} users", partial(save, "AAT", n)) for n in (7_511, 75_110)),
    Case("import sfv_gym", partial(start, "-c", "import sfv_gym")),
    Case("sfv-gym --help", partial(start, "-m", "sfv_gym", "--help")),
    Case("sfv-gym list", partial(start, "-m", "sfv_gym", "list")),
]
