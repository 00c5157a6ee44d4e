import gymnasium as gym
import numpy as np
import pytest

from sfv_gym import World
from sfv_gym.video.envs.env import VideoEnv

ID = "SFVTransductive-v0"


def world(theta=(0.25, 0.5, 0.75), **options):
    return World(np.eye(3), np.ones((4, 1)), list(theta), noise=0, budget=3000, **options)


def test_text_counts_single_and_batched_steps_until_the_next_reset():
    env = gym.make(ID, world=world(), render_mode="ansi")
    env.reset(seed=0)
    for _ in range(1500):
        env.step(1)
    env.step_batch([0] * 500)
    lines = env.render().splitlines()
    assert lines[0] == "2,000 of 3,000 users served, 2 of 3 cards shown, mean reward 0.438"
    assert [line.split() for line in lines[2:]] == [
        ["card", "1", "1,500", "0.5"],
        ["card", "0", "500", "0.25"],
    ]
    env.reset()
    assert env.render() == "0 of 3,000 users served, 0 of 3 cards shown\n"


def test_a_picture_follows_the_steps_and_gives_away_no_truth():
    def picture(theta, steps):
        env = gym.make(ID, world=world(theta), render_mode="rgb_array")
        env.reset(seed=0)
        env.step_batch([0] * steps)
        return env.render()

    frame = picture((0.2, 0.5, 0.7), 9)
    assert (frame.shape, frame.dtype) == ((360, 960, 3), np.uint8)
    assert np.array_equal(frame, picture((0.2, 0.9, 0.1), 9))
    assert not np.array_equal(frame, picture((0.2, 0.5, 0.7), 0))


def test_an_id_cannot_control_the_terminal():
    env = gym.make(ID, world=world(card_ids=["\x1b[2J", "b", "c"]), render_mode="ansi")
    env.reset(seed=0)
    env.step(0)
    assert r"\x1b[2J" in env.render()


def test_each_sub_environment_has_its_own_frame():
    envs = gym.make_vec(ID, 2, world=world(), render_mode="ansi")
    envs.reset(seed=0)
    envs.step([0, 2])
    assert [frame.split()[-1] for frame in envs.render()] == ["0.25", "0.75"]


def test_modes():
    assert VideoEnv(world=world()).render() is None
    with pytest.raises(ValueError, match="render_mode"):
        VideoEnv(world=world(), render_mode="svg")
