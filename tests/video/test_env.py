import copy
import pickle
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

from agents import Uniform
from sfv_gym import World, run

ID = "SFVTransductive-v0"


def theta(users):
    return np.column_stack([users[:, 0], 1 - users[:, 0], users[:, 1]]) / 2


def small_world(n_users=60, n_cards=9):
    rng = np.random.default_rng(1)
    return World.with_targets(
        rng.random((n_cards, 3)), rng.random((5, 3)), rng.random((n_users, 2)), theta, budget=2500
    )


def play(env, actions, seed=0):
    users, rewards = [env.reset(seed=seed)[0]], []
    for action in actions:
        user, reward, *_ = env.step(action)
        users.append(user)
        rewards.append(reward)
    return np.array(users[:-1]), np.array(rewards)


@pytest.fixture
def env():
    return gym.make(ID, world=small_world())


@pytest.mark.parametrize("action", [-1, 9, 1.0, True, "1", None, [1], np.array([1]), np.nan])
def test_a_bad_action_is_refused_and_costs_nothing(env, action):
    expected = play(env, [3])[1]
    env.reset(seed=0)
    with pytest.raises(ValueError, match="action"):
        env.step(action)
    assert env.step(3)[1] == expected[0]


@pytest.mark.parametrize("action", [np.int64(3), np.uint8(3), np.array(3)])
def test_numpy_integers_are_actions(env, action):
    assert play(env, [action])[1] == play(env, [3])[1]


def test_steps_outside_an_episode_are_refused():
    env = gym.make(ID, world=small_world(), budget=3)
    with pytest.raises(ValueError, match="before the first step"):
        env.step(0)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="only 3 left"):
        env.step_batch([0] * 4)
    assert [env.step(0)[2:4] for _ in range(3)] == [(False, False)] * 2 + [(True, False)]
    with pytest.raises(ValueError, match="has ended"):
        env.step(0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budgit": 3}, "Did you mean 'budget'"),
        ({"scenario": "disjiont"}, "Did you mean 'disjoint'"),
        ({"budget": 0}, "budget"),
        ({"noise": -1}, "noise"),
        ({"rewards": "clicks", "noise": 0.1}, "noise cannot be set"),
        ({"new_world": "no"}, "True or False"),
        ({"new_world": True, "world": small_world()}, "preset's name"),
        ({"world": "soare", "rewards": "clicks"}, r"in \[0, 1\]"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        gym.make(ID, **arguments)


@pytest.mark.parametrize(
    "options",
    [
        {"rewards": "view_time"},
        {"rewards": "clicks"},
        {"rewards": "heavy_tailed", "drift": "gradual"},
        {"rewards": "clicks", "drift": "sudden"},
        {"delay": {"kind": "random", "mean": 30}},
    ],
    ids=str,
)
def test_batching_leaves_the_stream_unchanged(options):
    env = gym.make(ID, world=small_world(), **options)
    actions = np.random.default_rng(0).integers(9, size=2500)
    users, earned = play(env, actions)
    # Rewards that arrive together are added, and Python 3.12's `sum` rounds otherwise than NumPy.
    slack = 1e-14 if "random" in str(options.get("delay")) and sys.version_info >= (3, 12) else 0
    env.reset(seed=0)
    for part in np.split(np.arange(2500), [1, 3, 1023, 1024, 2400]):
        assert np.array_equal(env.upcoming(len(part)), users[part])
        np.testing.assert_allclose(env.step_batch(actions[part]), earned[part], slack, slack)
    assert env.ended


def test_users_and_noise_do_not_depend_on_the_cards_shown(env):
    cards = env.problem.explore_cards
    (users, first), (others, second) = play(env, [0] * 50), play(env, [4] * 50)
    assert np.array_equal(users, others)
    assert first - second == pytest.approx(theta(users) @ (cards[0] - cards[4]), abs=1e-6)


# The larger world is past the size at which means are looked up in a table.
@pytest.mark.parametrize("world", [small_world(), small_world(3000, 400)])
def test_rewards_and_exploration_regret_match_brute_force(world):
    env = gym.make(ID, world=world, noise=0)
    actions = np.random.default_rng(0).integers(env.action_space.n, size=1500)
    users, rewards = play(env, actions)
    means = theta(users) @ env.problem.explore_cards.T
    assert rewards == pytest.approx(means[np.arange(1500), actions], abs=1e-6)
    metrics = env.evaluate(Uniform(env.problem))
    assert metrics["samples"] == 1500
    assert metrics["exploration_regret"] == pytest.approx((means.max(axis=1) - rewards).sum())
    env.reset(seed=0)
    assert env.step_batch(actions) == pytest.approx(rewards)


def test_noise_has_the_stated_spread():
    env = gym.make(ID, world=small_world(), noise=0.3)
    users, rewards = play(env, [2] * 2500)
    errors = rewards - theta(users) @ env.problem.explore_cards[2]
    assert errors.mean() == pytest.approx(0, abs=0.02)
    assert errors.std() == pytest.approx(0.3, rel=0.05)
    assert gym.make(ID, world=small_world(), noise_known=False).problem.noise is None


def test_clicks_come_with_the_mean_as_their_chance():
    world = World.with_targets([[0.1], [0.8]], [[1.0]], np.ones((4, 1)), [1.0])
    env = gym.make(ID, world=world, rewards="clicks")
    rewards = play(env, [0, 1] * 2000)[1]
    assert set(rewards) == {0.0, 1.0}
    assert rewards.reshape(-1, 2).mean(axis=0) == pytest.approx([0.1, 0.8], abs=0.03)


def test_scored_users_never_arrive(env):
    arrived = set(map(tuple, play(env, [0] * 2500)[0]))
    assert arrived == set(map(tuple, env.world.users[:30]))


def test_cards_are_independent_of_users_under_one_seed():
    world = World.with_targets(np.eye(10), np.eye(10), np.arange(20.0)[:, None], np.ones(10))
    env = gym.make(ID, world=world, budget=5000)
    steps = run(env, Uniform(env.problem, seed=0), seed=0, history=True).history
    pairs = np.bincount(steps.observations[:, 0].astype(int) * 10 + steps.actions, minlength=100)
    assert ((pairs - 50) ** 2 / 50).sum() < 150  # chi-squared with 99 degrees of freedom


def test_a_spec_survives_json(tmp_path):
    small_world().save(tmp_path / "world.npz")
    for arguments in ({"scenario": "overlap", "k": 3}, {"world": str(tmp_path / "world.npz")}):
        env = gym.make(ID, **arguments)
        twin = gym.make(EnvSpec.from_json(env.spec.to_json()))
        assert np.array_equal(play(env, [0, 1, 2])[1], play(twin, [0, 1, 2])[1])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_carries_on_by_itself(env, clone):
    play(env, [1] * 5)
    twin = clone(env)
    assert [twin.step(2)[1] for _ in range(5)] == [env.step(2)[1] for _ in range(5)]


def test_each_reset_can_draw_a_new_world_within_the_spaces():
    env = gym.make(ID, new_world=True)
    worlds = []
    for seed in (5, None, 5):
        env.reset(seed=seed)
        worlds.append(env.world)
        assert all(bound in env.observation_space for bound in env.world.user_bounds)
        assert env.action_space.n == len(env.problem.explore_cards)
    assert not np.array_equal(worlds[0].theta.thetas, worlds[1].theta.thetas)
    assert np.array_equal(worlds[0].theta.thetas, worlds[2].theta.thetas)


@pytest.mark.parametrize("world", ["clusters", "appeal", "sphere"])
def test_observations_of_new_worlds_can_be_rescaled(world):
    low, high = np.float32(-1), np.float32(1)
    env = gym.wrappers.RescaleObservation(gym.make(ID, world=world, new_world=True), low, high)
    seen = np.vstack([play(env, [0] * 50, seed)[0] for seed in range(2)])
    assert np.abs(seen).max() <= 1
    varies = np.ptp(env.unwrapped.world.users, axis=0) > 0
    assert (np.ptp(seen, axis=0)[varies] > 0.05).all()


def test_single_steps_and_batches_may_alternate(env):
    actions = np.random.default_rng(0).integers(9, size=2500)
    expected, regret = play(env, actions)[1], env.evaluate(Uniform(env.problem))
    env.reset(seed=0)
    rewards = []
    for part in np.split(actions, [5, 1023, 1025, 2400]):
        rewards += [env.step(part[0])[1], *env.step_batch(part[1:])]
        so_far = env.evaluate(Uniform(env.problem))
    assert np.array_equal(rewards, expected)
    assert so_far == pytest.approx(regret)


def test_an_agent_from_another_world_is_not_scored():
    env = gym.make(ID, world="sphere", new_world=True, budget=50)
    with pytest.raises(ValueError, match="built for other target_cards"):
        run(env, Uniform(env.problem), seed=1)
    env.reset(seed=2)
    assert run(env, Uniform(env.problem), seed=2).steps == 50


def test_an_agent_from_another_scenario_may_be_scored_but_may_not_explore():
    agent, env = Uniform(gym.make(ID, scenario="overlap").problem), gym.make(ID)
    assert env.evaluate(agent)["samples"] == 0
    with pytest.raises(ValueError, match="built for other explore_cards"):
        run(env, agent, steps=5)
