"""How often AAT's stop is wrong where users differ or the model is wrong: docs/aat.md's table.

python -m benchmarks.studies.aat_stopping [--runs 100] [CASE ...]
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial

import gymnasium as gym
import numpy as np
from numpy.random import Generator

import sfv_gym
from agents import AAT
from benchmarks.studies.stopping import Stop, cell
from sfv_gym import World
from sfv_gym.stats.arrays import Bools, Floats

BUDGET, USERS = 10_000, 20_000
FIRST, SECOND = np.array([1.0, 0.2, 0.78, 0.3, 0.1]), np.array([0.2, 1.0, 0.78, 0.3, 0.1])


def two_kinds(second: Callable[[Floats], Bools], width: int, rng: Generator) -> World:
    """The average user's best card is right for nobody."""
    users = rng.random((USERS, width))
    thetas = np.where(second(users)[:, None], SECOND, FIRST)
    return World.with_targets(np.eye(5), np.eye(5), users, thetas, noise=0.2)


def parity(features: int, cells: int) -> Callable[[Floats], Bools]:
    return lambda users: (cells * users[:, :features]).astype(int).sum(axis=1) % 2 == 1


def card_offsets(spread: float, noise: float, rng: Generator) -> World:
    """One kind of user, and 40 cards whose means are linear but for an offset of their own."""
    cards = np.column_stack([np.ones(40), rng.random((40, 5))])
    means = cards @ rng.normal(0, 0.5, 6) + rng.normal(0, spread, 40)
    users = rng.random((1000, 2))
    return World.from_table(cards, users, np.tile(means, (len(users), 1)), noise=noise)


CASES: dict[str, Callable[[Generator], World]] = {
    "Users agree": partial(two_kinds, lambda users: users[:, 0] > 1, 3),
    "Two halves": partial(two_kinds, parity(1, 2), 3),
    "A segment of 6%": partial(two_kinds, lambda users: users[:, 0] < 0.06, 3),
    "A 4 × 4 chessboard": partial(two_kinds, parity(2, 4), 3),
    "Parity of three features": partial(two_kinds, parity(3, 2), 3),
    "Parity of two among 30": partial(two_kinds, parity(2, 2), 30),
    "Linear cards, noise 0.1": partial(card_offsets, 0.0, 0.1),
    "Card offsets of 0.1, noise 0.1": partial(card_offsets, 0.1, 0.1),
    "Card offsets of 0.1, noise 0.5": partial(card_offsets, 0.1, 0.5),
}


def play(make: Callable[[Generator], World], given: bool, seed: int) -> Stop:
    world = make(np.random.default_rng([seed, 1]))
    goal = {"k": 10, "eps_high": 0.2, "eps_low": 0.05, "scored_users": 2000}
    env = gym.make("SFVTransductive-v0", world=world, budget=BUDGET, noise_known=given, **goal)
    agent = AAT(env.unwrapped.problem, seed=seed)  # type: ignore[attr-defined]
    result = sfv_gym.run(env, agent, seed=seed)
    return (result.steps, result.metrics["valid_share"] < agent.stop_at) if result.done else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=CASES, help="the start of a row's name")
    parser.add_argument("--runs", type=int, default=100, help="for each cell")
    arguments = parser.parse_args()
    print("| World | Noise given | Not given |\n|---|---|---|")
    for name, make in CASES.items():
        if name.startswith(tuple(arguments.cases)):
            cells = (cell(partial(play, make, given), arguments.runs) for given in (True, False))
            print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
