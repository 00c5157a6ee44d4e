import gymnasium as gym
import numpy as np
import pytest

import sfv_gym
from agents import GapDesign
from sfv_gym.video import instances


@pytest.mark.parametrize("name", ["soare", "transductive", "circle", "sphere"])
def test_each_preset_asks_for_the_best_card_and_can_be_solved(name):
    env = gym.make("SFVTransductive-v0", world=name)
    problem = env.unwrapped.problem
    assert (problem.k, problem.eps_high, problem.eps_low, problem.noise) == (1, 0, 0, 1)
    agent = GapDesign(problem, seed=0)
    assert sfv_gym.run(env, agent, seed=0).done
    assert agent.recommend(np.ones(1)).best[0] == 0


@pytest.mark.parametrize(
    ("world", "shape", "least_gap"),
    [
        (instances.soare(7, 0.2), (8, 8, 7), 2 - 2 * np.cos(0.2)),
        (instances.transductive(6, 0.3), (6, 6, 6), 1 - np.cos(0.3)),
        (instances.circle(500, seed=1), (500, 500, 2), 1 - np.cos(np.pi / 4)),
        (instances.sphere(2, 5, 4_000), (5, 4_000, 2), 0),
    ],
)
def test_sizes_and_gaps(world, shape, least_gap):
    problem = gym.make("SFVTransductive-v0", world=world).unwrapped.problem
    assert (len(problem.explore_cards), *problem.target_cards.shape) == shape
    assert np.linalg.norm(world.cards, axis=1) == pytest.approx(1)
    rewards = problem.target_cards @ world.theta.thetas[0]
    assert rewards[0] - rewards[1:].max() == pytest.approx(least_gap, abs=1e-3)


def test_an_odd_transductive_dimension_is_refused():
    with pytest.raises(ValueError, match="even"):
        instances.transductive(5)
