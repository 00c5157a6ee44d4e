import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import norm

from agents import LinTS, Uniform
from sfv_gym import Problem, World, run

RNG = np.random.default_rng(0)
CARDS, TARGETS, USERS = RNG.normal(size=(30, 4)), RNG.normal(size=(8, 4)), RNG.random((400, 2))
THETA = RNG.normal(size=(3, 4))


def theta(users):
    return np.column_stack([np.ones(len(users)), users]) @ THETA


def feedback(n, noise=0.1):
    rng = np.random.default_rng(1)
    users, shown = rng.random((n, 2)), rng.integers(30, size=n)
    return users, shown, (theta(users) * CARDS[shown]).sum(axis=1) + rng.normal(0, noise, n)


@pytest.mark.parametrize("noise", [0.1, None])
def test_with_much_data_it_ranks_like_least_squares(noise):
    users, shown, rewards = feedback(3000)
    agent = LinTS(Problem(CARDS, TARGETS, 2, noise=noise))
    agent.observe(users, shown, rewards)
    features = np.array([np.kron([1, *u], CARDS[a]) for u, a in zip(users, shown, strict=True)])
    fit = np.linalg.lstsq(features, rewards, rcond=None)[0].reshape(3, 4)
    expected = np.column_stack([np.ones(400), USERS]) @ fit @ TARGETS.T
    assert agent.recommend(USERS).scores == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("noise", [1.0, None])
def test_a_card_is_shown_with_its_chance_of_being_best(noise):
    agent = LinTS(Problem(np.eye(2), np.eye(2), 1, noise=noise), seed=0)
    shown = np.repeat([0, 1], 400)
    agent.observe(np.ones((800, 1)), shown, 0.05 * shown + np.tile([-1, 1], 400))
    share = agent.act(np.ones((20_000, 1))).mean()
    assert share == pytest.approx(norm.cdf(0.05 / np.sqrt(2 / 400)), abs=0.012)


def test_units_do_not_matter():
    users, shown, rewards = feedback(40)
    plain, scaled = (LinTS(Problem(CARDS, TARGETS, 2)) for _ in range(2))
    plain.observe(users, shown, rewards)
    scaled.observe(users * [1e-5, 1e4] + [0, 1e9], shown, 1e6 * rewards)
    scores = scaled.recommend(USERS * [1e-5, 1e4] + [0, 1e9]).scores
    assert scores / 1e6 == pytest.approx(plain.recommend(USERS).scores, abs=1e-6)


@pytest.mark.parametrize("settings", [{}, {"noise_known": False}, {"noise": 0}])
def test_it_gives_up_far_less_than_uniform(settings):
    world = World.with_targets(CARDS, TARGETS, USERS, theta, budget=2000)
    env = gym.make("SFVTransductive-v0", world=world, **settings)
    ours, uniform = (run(env, cls(env.problem, seed=0), seed=0).metrics for cls in (LinTS, Uniform))
    assert ours["exploration_regret"] < 0.02 * uniform["exploration_regret"]
    assert ours["spotlight_regret"] < 0.05


def test_without_noise_it_still_tries_unseen_cards():
    world = World(np.eye(20), np.ones((2, 1)), np.linspace(0, 1, 20), noise=0, budget=200)
    env = gym.make("SFVTransductive-v0", world=world)
    assert run(env, LinTS(env.problem, seed=0), seed=0).metrics["best_card_rate"] == 1


def test_limits():
    with pytest.raises(ValueError, match="limit of 4,096"):
        LinTS(Problem(np.eye(100), np.eye(100), 50))
    with pytest.raises(ValueError, match="exploration"):
        LinTS(Problem(CARDS, TARGETS, 2), exploration=-1)


def test_exploration_scales_the_spread_and_a_mask_leaves_the_best_allowed_draw():
    shown, users = np.repeat([0, 1, 2], 400), np.ones((20_000, 1))
    agent = LinTS(Problem(np.eye(3), np.eye(3), 1, noise=1.0), seed=0, exploration=0.5)
    agent.observe(users[:1200], shown, np.array([0, 0.05, 3])[shown] + np.tile([-1, 1], 600))
    share = agent.act(users, allowed=np.array([True, True, False])).mean()
    assert share == pytest.approx(norm.cdf(0.05 / (0.5 * np.sqrt(2 / 400))), abs=0.012)


def test_a_feature_that_has_not_varied_adds_no_spread():
    agent, shown = LinTS(Problem(np.eye(2), np.eye(2), 1, noise=0.1), seed=0), np.arange(200) % 2
    agent.observe(np.ones((200, 1)), shown, 1.0 * shown)
    assert agent.act(np.full((500, 1), 1e3)).all()


def test_it_learns_a_card_s_appeal_that_features_do_not_show():
    means = np.tile(np.random.default_rng(0).normal(size=30), (400, 1))
    world = World.from_table(CARDS, USERS, means, noise=0.5, budget=3000)
    env = gym.make("SFVTransductive-v0", world=world)
    metrics = run(env, LinTS(env.problem, seed=0), seed=0).metrics
    assert metrics["best_card_rate"] > 0.95
    assert metrics["exploration_regret"] < 0.05 * 3000 * (means.max() - means.mean())


def test_the_posterior_is_that_of_one_regression_on_shared_and_own_features():
    cards, rng = (
        np.array([[1.0, -1], [1, 0], [1, 1]]) / [1, (2 / 3) ** 0.5],
        np.random.default_rng(0),
    )
    users, shown = np.tile([[-1.0], [1]], (6, 1)), np.repeat([0, 1, 2], [2, 4, 6])
    rewards = rng.normal(size=12)
    agent = LinTS(Problem(cards, cards, 1, noise=0.5), seed=0)
    agent.observe(users, shown, rewards)

    def features(user, card):
        return np.r_[np.kron([1, *user], cards[card]), np.kron(np.eye(3)[card], [1, *user])]

    design = np.array([features(*view) for view in zip(users, shown, strict=True)])
    prior = np.r_[[2 / rewards.var()] * 4, [4 / 0.5**2] * 6]
    covariance = np.linalg.inv(design.T @ design / 0.5**2 + np.diag(prior))
    mean = covariance @ design.T @ (rewards - rewards.mean()) / 0.5**2
    gap = features([2.0], 0) - features([2.0], 1)
    share = agent.act(np.full((40_000, 1), 2.0), allowed=np.array([True, True, False])).mean()
    assert 1 - share == pytest.approx(
        norm.cdf(gap @ mean / (gap @ covariance @ gap) ** 0.5), abs=0.008
    )


def test_recommending_builds_no_table_of_users_by_targets():
    targets, users = RNG.normal(size=(500, 4)), RNG.random((8_000, 2))
    agent = LinTS(Problem(CARDS, targets, 2), seed=0)
    agent.observe(*feedback(300))
    tracemalloc.start()
    advice = agent.recommend(users, allowed=np.arange(500) > 250)
    best, last = advice.best, advice.cards_for(-1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 8_000 * 500 / 2
    agent.observe(*feedback(50, noise=9))  # an answer that was given does not change
    assert (best == 251 + advice.scores[:, 251:].argmax(axis=1)).all()
    assert sorted(last) == np.flatnonzero(advice.sets[-1]).tolist()


def test_the_spread_for_an_unusual_user_is_that_of_least_squares():
    ages, shown = np.repeat(np.linspace(1, 2, 400), 2), np.arange(800) % 2
    agent = LinTS(Problem(np.eye(2), np.eye(2), 1, noise=1.0), seed=0)
    agent.observe(ages[:, None], shown, 0.4 * shown + np.tile([-1, -1, 1, 1], 200))
    design, user = np.column_stack([np.ones(400), ages[::2]]), np.array([1, 3.0])
    spread = np.sqrt(2 * user @ np.linalg.solve(design.T @ design, user))
    share = agent.act(np.full((20_000, 1), 3.0)).mean()
    assert share == pytest.approx(norm.cdf(0.4 / spread), abs=0.012)


def play_linear(cards, targets, theta, offset, noise):
    rng, agent = np.random.default_rng(0), LinTS(Problem(cards, targets, 1), seed=0)
    for users in rng.normal(size=(40, 25, 1)):
        shown = agent.act(users)
        agent.observe(users, shown, cards[shown] @ theta + offset + rng.normal(0, noise, 25))
    return agent


@pytest.mark.parametrize("offset", [3, -100, 1e9])
def test_an_offset_needs_no_constant_feature(offset, tmp_path):
    cards, theta = np.random.default_rng(1).normal(size=(40, 4)), np.array([1, -1, 0.5, 0])
    play_linear(cards, cards, theta, offset, 0.2).save(tmp_path / "agent.npz")
    advice = LinTS.load(tmp_path / "agent.npz").recommend([[0.0]])
    assert advice.best == (cards @ theta).argmax()
    assert advice.scores.max() - offset == pytest.approx((cards @ theta).max(), abs=0.1)


def test_without_an_offset_the_added_constant_does_not_blur_distant_targets():
    cards, theta = np.array([[1, 0], [0, 1], [0.5, 0.501]]), np.array([1, 0.9])
    targets = np.array([[3.0, 0], [0, 2]])
    scores = play_linear(cards, targets, theta, 0, 0.2).recommend([[0.0]]).scores
    assert scores[0] == pytest.approx(targets @ theta, abs=0.2)


@pytest.mark.parametrize("width", [40, 15])
def test_on_wide_cards_the_mean_is_exact_and_the_spreads_are_close(width, monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    cards, users = rng.normal(size=(60, width)), rng.normal(5, [1, 100], (300, 2))
    shown = rng.integers(60, size=300)
    rewards = cards[shown, 0] * (users[:, 0] - 5) + rng.normal(size=300)

    def taught():
        agent = LinTS(Problem(cards, cards, 2), seed=0)
        agent.observe(users, shown, rewards)
        agent.save(tmp_path / "agent.npz")
        agent = LinTS.load(tmp_path / "agent.npz")
        draws = agent._draw(agent._terms(np.tile([6.0, 50], (4_000, 1))))
        return agent, agent.recommend(users).scores, draws.std(axis=0)

    _, means, spreads = taught()
    monkeypatch.setattr("agents.lints._WIDE_FEATURES", 0)
    monkeypatch.setattr("agents.lints._WIDE_ENTRIES", 0)
    wide, wide_means, wide_spreads = taught()
    assert wide._factor is None
    assert wide_means == pytest.approx(means, abs=0.01)
    assert wide_spreads == pytest.approx(spreads, rel=0.2)


def test_with_only_a_level_for_each_card_it_still_ranks_like_least_squares(monkeypatch):
    monkeypatch.setattr("agents.lints._MAX_OWN_CELLS", 0)
    test_with_much_data_it_ranks_like_least_squares(None)
