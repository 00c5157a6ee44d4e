import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from agents import Uniform
from sfv_gym.core.delay import late_feedback
from sfv_gym.video.envs.vector import VideoVectorEnv

ID = "SFVTransductive-v0"


def test_one_sub_environment_is_the_single_environment_across_episodes():
    single, vector = gym.make(ID, budget=4), gym.make_vec(ID, 1, budget=4)
    assert isinstance(vector, VideoVectorEnv)
    for seed in (3, None):
        first = vector.step([0])[0] if seed is None else vector.reset(seed=seed)[0]
        assert np.array_equal(first[0], single.reset(seed=seed)[0])
        for action in range(4):
            for many, one in zip(vector.step([action])[:4], single.step(action), strict=False):
                assert np.array_equal(many[0], one)


def test_each_reward_belongs_to_its_own_user_and_card():
    envs = gym.make_vec(ID, 16, world="smooth", noise=0)
    users, _ = envs.reset(seed=0)
    rows = [(envs.world.users == user).all(axis=1).argmax() for user in users]
    actions = np.arange(16) * 7
    expected = (envs.world.preferences(rows) * envs.problem.explore_cards[actions]).sum(axis=1)
    following, rewards, *_ = envs.step(actions)
    assert rewards == pytest.approx(expected)
    assert following in envs.observation_space


def test_the_step_after_the_end_only_resets():
    envs = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec(ID, 3, budget=2))
    envs.reset(seed=0)
    steps = [envs.step([0, 1, 2]) for _ in range(5)]
    assert [step[2].all() for step in steps] == [False, True, False, False, True]
    assert not steps[2][1].any()
    assert steps[4][4]["episode"]["r"] == pytest.approx(steps[3][1] + steps[4][1])


def test_a_new_world_comes_with_each_reset():
    envs = gym.make_vec(ID, 2, world="sphere", new_world=True, budget=1)
    envs.reset(seed=0)
    first = envs.problem.explore_cards
    envs.step([0, 0]), envs.step([0, 0])
    assert not np.array_equal(first, envs.problem.explore_cards)


def test_bad_calls_are_refused():
    envs = gym.make_vec(ID, 2)
    with pytest.raises(ValueError, match="before the first step"):
        envs.step([0, 0])
    envs.reset(seed=0)
    for actions in ([0], [0, -1], [0, 1000], [0.0, 1.0]):
        with pytest.raises(ValueError, match="actions"):
            envs.step(actions)
    with pytest.raises(ValueError, match="reset together"):
        envs.reset(options={"reset_mask": np.array([True, False])})
    with pytest.raises(ValueError, match="num_envs"):
        gym.make_vec(ID, 0)


def ends(envs, steps):
    """Which steps terminated, and which were truncated."""
    envs.reset(seed=0)
    flags = np.array([envs.step([0, 1])[2:4] for _ in range(steps)]).all(axis=2)
    return [np.flatnonzero(column).tolist() for column in flags.T]


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("limit", [None, 2, 3])
def test_episodes_end_as_in_gymnasiums_own_vector_environment(mode, limit):
    options = {"world": "sphere", "budget": 3, "max_episode_steps": limit}
    theirs = gym.make_vec(ID, 2, "sync", {"autoreset_mode": mode}, **options)
    ours = gym.make_vec(ID, 2, autoreset_mode=mode, **options)
    assert ours.metadata["autoreset_mode"] == mode
    assert ends(ours, 9) == ends(theirs, 9)


def test_same_step_autoreset_is_next_step_without_the_dummy():
    same = gym.make_vec(ID, 2, budget=1, autoreset_mode="SameStep")
    following = gym.make_vec(ID, 2, budget=1)
    same.reset(seed=0), following.reset(seed=0)
    for _ in range(3):
        users, rewards, _, _, info = same.step([0, 1])
        last, expected, *_ = following.step([0, 1])
        assert np.array_equal(rewards, expected)
        assert np.array_equal(np.stack(info["final_obs"]), last)
        assert np.array_equal(users, following.step([0, 1])[0])


def test_without_autoreset_a_step_after_the_end_is_refused():
    envs = gym.make_vec(ID, 2, budget=1, autoreset_mode="Disabled")
    envs.reset(seed=0)
    envs.step([0, 0])
    with pytest.raises(ValueError, match="autoreset is disabled"):
        envs.step([0, 0])
    envs.reset(options={"reset_mask": np.array([True, True])})
    assert envs.step([0, 0])[2].all()


@pytest.mark.parametrize(("delay", "views"), [(None, 320), (1, 256)])
def test_an_agent_learns_nothing_from_the_step_that_only_resets(delay, views):
    envs = gym.make_vec(ID, 64, world="sphere", budget=5, delay=delay)
    agent, (users, _) = Uniform(envs.problem, seed=0), envs.reset(seed=0)
    for _ in range(6):
        actions = agent.act(users)
        following, rewards, _, _, info = envs.step(actions)
        agent.observe(users, actions, rewards, info)
        users = following
    assert agent.samples == views


def test_the_step_that_only_resets_passes_through_gymnasiums_info_wrapper():
    envs = gym.wrappers.vector.DictInfoToList(gym.make_vec(ID, 2, budget=1))
    envs.reset(seed=0)
    assert envs.step([0, 0])[4] == [{}, {}]
    assert len(late_feedback(envs.step([0, 0])[4])[2]) == 0


def test_an_agent_is_scored_in_the_episodes_that_it_played():
    options = {"world": "sphere", "new_world": True, "drift": "gradual", "budget": 4}
    single = gym.make(ID, **options)
    vector = gym.make_vec(ID, 3, autoreset_mode="SameStep", **options)
    single.reset(seed=0), vector.reset(seed=0)
    agent = Uniform(single.problem, seed=0)
    agent.observe(np.ones((200, 1)), np.arange(200), np.sin(np.arange(200)))
    for card in range(4):
        single.step(card), vector.step([card] * 3)
    expected = single.evaluate(agent)
    expected |= {name: 3 * expected[name] for name in ("samples", "exploration_regret")}
    assert vector.evaluate(agent) == pytest.approx(expected)


def test_a_same_step_autoreset_loses_no_late_feedback():
    def delivered(mode):
        options = {"vector_kwargs": {"autoreset_mode": mode}, "budget": 20, "delay": 5}
        envs = gym.make_vec("SFVTransductive-v0", 2, vectorization_mode="sync", **options)
        envs.reset(seed=0)
        return np.concatenate([late_feedback(envs.step([0, 1])[4])[2] for _ in range(20)]).tolist()

    assert delivered(AutoresetMode.SAME_STEP) == delivered(AutoresetMode.NEXT_STEP)
