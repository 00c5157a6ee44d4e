"""Everyday worlds in which the agent was once far behind a ridge for each card."""

import numpy as np
import pytest
from scipy.special import expit

from agents import SegmentMixture
from sfv_gym import Problem

SCORED = 1_000


def linear_tastes(rng, cards=10, features=5):
    users = rng.normal(size=(10_000, features))
    tastes = users @ rng.normal(size=(features, cards)) / features**0.5
    return users, tastes + 0.5 * rng.normal(size=cards)


def skips(rng):
    users, tastes = linear_tastes(rng)
    lengths = rng.uniform(20, 40, 10)

    def draw(means, shown):
        watched = rng.random(len(means)) < means / lengths[shown]
        return watched * lengths[shown] * rng.lognormal(-0.045, 0.3, len(means))

    return users, lengths * expit(tastes - 0.5), draw


def prices(rng):
    users, tastes = linear_tastes(rng)
    price = np.geomspace(2, 40, 10)

    def draw(means, shown):
        return (rng.random(len(means)) < means / price[shown]) * price[shown]

    return users, price * expit(tastes + 2 - np.log(price)), draw


def stars(rng):
    users, tastes = linear_tastes(rng)
    return users, 1 + 4 * expit(tastes + 1.5), lambda m, _: 1.0 + rng.binomial(4, (m - 1) / 4)


def refunds(rng):
    users, tastes = linear_tastes(rng)

    def draw(means, _):
        bought = (rng.random(len(means)) < means) * rng.lognormal(-0.5, 1, len(means))
        return bought - 0.1 * (rng.random(len(means)) < 0.002)

    return users, expit(tastes - 3), draw


def category(rng):
    levels = rng.integers(80, size=10_000)
    return np.eye(80)[levels], rng.normal(size=(80, 4))[levels], lambda m, _: rng.normal(m)


def two_cards(rng):
    return *linear_tastes(rng, 2, 150), lambda m, _: rng.normal(m)


def large_levels(rng):
    users, tastes = linear_tastes(rng)
    return users, tastes + 50 * users[:, :1], lambda m, _: rng.normal(m)


def mushrooms(rng):
    users = rng.normal(size=(10_000, 8))
    means = np.outer(np.where(users @ rng.normal(size=8) > 0, 5.0, -15), [0, 1])
    return users, means, lambda m, _: np.where(m < 0, rng.choice([5.0, -35], len(m)), m)


def play(world, aim, seed, views=4_000):
    rng = np.random.default_rng(seed)
    users, means, draw = world(rng)
    cards, ids = np.zeros((len(means.T), 1)), [*map(str, range(len(means.T)))]
    problem = Problem(
        cards, cards, len(users.T), k=1, budget=views, explore_ids=ids, target_ids=ids
    )
    agent = SegmentMixture(problem, seed=seed, aim=aim)
    for rows in rng.integers(SCORED, len(users), (views // 50, 50)):
        shown = agent.act(users[rows])
        agent.observe(users[rows], shown, draw(means[rows, shown], shown))
    gains = means[:SCORED] - means[:SCORED].mean()
    best = agent.recommend(users[:SCORED]).best
    return agent, gains[np.arange(SCORED), best].mean() / gains.max(axis=1).mean()


@pytest.mark.parametrize(
    ("world", "aim", "seeds"),
    [
        (skips, "learn", 5),
        (prices, "learn", 5),
        (stars, "earn", 6),
        (refunds, "earn", 3),
        (category, "learn", 3),
        (two_cards, "earn", 3),
    ],
)
def test_no_run_misses_plain_tastes(world, aim, seeds):
    assert min(play(world, aim, seed)[1] for seed in range(seeds)) > 0.85


def test_tastes_are_fitted_beside_far_larger_levels():
    assert all(play(large_levels, "learn", seed, 300)[0]._model.personal for seed in range(3))


def test_a_card_that_is_noisy_for_one_segment_is_no_change_of_tastes():
    assert [play(mushrooms, "earn", seed)[0].changed_in for seed in range(4)] == [None] * 4


@pytest.mark.parametrize(("repeats", "low", "high"), [(True, 0.8, 1), (False, 0.02, 0.07)])
def test_a_card_with_one_wild_reward_is_tried_again_but_not_for_ever(repeats, low, high):
    rng, cards, users = np.random.default_rng(0), np.eye(5), np.zeros((50, 1))
    agent = SegmentMixture(Problem(cards, cards, 1, budget=4_000), seed=0, aim="earn")
    shown, views = np.arange(50) % 5, []
    jackpots = np.arange(50) == 4
    for _ in range(80):
        agent.observe(users, shown, rng.normal(1 + 0.2 * (shown == 0) + 50 * jackpots, 0.01))
        views.append(shown := agent.act(users))
        jackpots = repeats * (shown == 4) * (rng.random(50) < 0.05)
    assert low < np.mean(np.array(views) == 4) < high


def test_it_earns_where_a_user_is_allowed_none_of_the_leading_cards():
    rng, cards = np.random.default_rng(0), np.linspace(0, 1, 300)[:, None]
    agent = SegmentMixture(Problem(cards, cards, 1, budget=3_000), seed=0, aim="earn")
    shown = np.arange(3_000) % 300
    agent.observe(rng.random((3_000, 1)), shown, rng.normal(cards[shown, 0], 0.1))
    policy = agent.policy([[0.5]])
    assert policy.table.min() > 0
    assert policy.probabilities(np.isin(np.arange(300), [10, 80, 150]))[0, 150] > 0.99
