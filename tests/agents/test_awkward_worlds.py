"""Worlds with an offset, a hump, no noise or a delay, in which agents once went wrong."""

import gymnasium as gym
import numpy as np
import pytest

import agents
from sfv_gym import World, run

USERS = np.random.default_rng(0).normal(size=(400, 2))
BEST = {"k": 1, "eps_high": 0, "eps_low": 0}


def wrong_stops(name, world, runs, **settings):
    env = gym.make("SFVTransductive-v0", world=world, **settings)
    agent = getattr(agents, name)
    results = [run(env, agent(env.unwrapped.problem, seed=s), seed=s) for s in range(runs)]
    return [result.metrics["valid_share"] < 1 for result in results if result.done]


@pytest.mark.parametrize(("name", "runs"), [("GapDesign", 10), ("XYStatic", 3), ("AAT", 40)])
def test_an_offset_does_not_pass_for_the_slope_of_the_only_feature(name, runs):
    seconds = np.linspace(10, 60, 21)[:, None]
    means = np.tile(0.34 - 0.004 * seconds.T, (400, 1))
    world = World.from_table(seconds, USERS, means, rewards="clicks", noise_known=True)
    wrong = wrong_stops(name, world, runs, budget=30_000)
    assert len(wrong) == runs
    assert np.mean(wrong) <= 0.05


def test_gap_design_shows_more_cards_than_features_before_it_stops():
    x = np.linspace(0, 1, 21)
    means = [1 + 0.3 * x + 2 * x * (1 - x)]
    world = World.from_table(np.c_[np.ones(21), x], None, means * 2, noise=0.1)
    assert sum(wrong_stops("GapDesign", world, 10, budget=500, **BEST)) <= 5


def test_aat_takes_no_rounding_for_users_who_differ():
    world = World(np.random.default_rng(1).random((30, 3)), USERS, [0.5, 0.2, 0.1], noise=0)
    assert wrong_stops("AAT", world, 3, budget=1_000) == [False] * 3


@pytest.mark.parametrize("name", ["GapDesign", "RAGE"])
def test_a_warm_start_reads_late_feedback(name):
    world = World.from_table(None, None, [[0, 0, 5.0, 0]] * 2, noise=0.1)
    env = gym.make("SFVTransductive-v0", world=world, delay=1, k=1)
    agent, (user, _) = getattr(agents, name)(env.unwrapped.problem), env.reset(seed=0)
    for step in range(40):
        _, reward, *_, info = env.step(step % 4)
        agent.warm_start(user, step % 4, reward, info)
    assert agent.recommend(user).scores[0] == pytest.approx([0, 0, 5, 0], abs=0.2)
