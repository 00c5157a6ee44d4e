import gymnasium as gym
import numpy as np
import pytest

from sfv_gym import World
from sfv_gym.video.wrappers import PreferenceActions

ID = "SFVTransductive-v0"


@pytest.fixture
def env():
    cards = [[1, 0, 0], [1, 2, 0], [1, 0, 2000], [1, 2, 2000]]
    world = World.with_targets(cards, [[1, 1, 1000], [1, 3, 0]], np.ones((2, 1)), [0, 1, 0.01])
    return PreferenceActions(gym.make(ID, world=world, noise=0))


def test_the_best_card_under_the_weights_is_shown(env):
    env.reset(seed=0)
    rewards = [env.step([0.3, a, b])[1] for a, b in ((-1, -1), (1, -0.1), (-1, 0.1), (1, 1))]
    assert rewards == pytest.approx([0, 2, 20, 22])


def test_targets_are_scored_in_standard_deviations(env):
    assert env.scores(np.array([[1, 1, 0.5]])) == pytest.approx(np.array([[0, 1.5]]))


@pytest.mark.parametrize("action", [1, [0, 1], [0, np.nan, 1], ["a", "b", "c"]])
def test_a_bad_action_is_refused(env, action):
    env.reset(seed=0)
    with pytest.raises(ValueError, match="3 finite numbers"):
        env.step(action)


def test_it_follows_a_new_world():
    env = PreferenceActions(gym.make(ID, world="sphere", new_world=True))
    env.reset(seed=1)
    first_feature = env.unwrapped.problem.explore_cards[:, 0]
    assert env.action(np.eye(env.action_space.shape[0])[0]) == first_feature.argmax()


def test_it_needs_cards():
    with pytest.raises(ValueError, match="short-video"):
        PreferenceActions(gym.make("CommunityExploration-v0"))
