import copy

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import norm

import agents
import sfv_gym
from agents import SuccessiveHalving, Thompson
from agents.baselines.card_means import CardMeans
from sfv_gym import Problem, World
from sfv_gym.stats.least_squares import Tally

both = pytest.mark.parametrize("cls", [SuccessiveHalving, Thompson])


def by_id(n, **options):
    cards, ids = np.ones((n, 1)), [f"c{i}" for i in range(n)]
    return Problem(cards, cards, 1, explore_ids=ids, target_ids=ids, **options)


def serve(agent, means, views, noise=0.0, seed=0):
    rng, shown = np.random.default_rng(seed), []
    while len(shown) < views:
        users = np.zeros((min(agent.batch_size, views - len(shown)), 1))
        cards = agent.act(users)
        agent.observe(users, cards, means[cards] + noise * rng.standard_normal(len(cards)))
        shown += list(cards)
    return np.array(shown)


def test_card_means_recover_the_prior_and_give_the_conjugate_posterior():
    rng = np.random.default_rng(0)
    truth, shown = rng.normal(5, 0.5, 3000), rng.integers(3000, size=12_000)
    tally = Tally.of(3000, shown, rng.normal(truth[shown], 1.0))
    found, precision = CardMeans.of(tally), tally.counts + 1 / 0.5**2
    assert found.means == pytest.approx((tally.sums + 5 / 0.5**2) / precision, abs=0.12)
    assert found.spreads == pytest.approx(precision**-0.5, rel=0.1)


def test_halving_gives_equal_rounds_to_the_better_half():
    agent = SuccessiveHalving(by_id(16, k=1, budget=640), seed=0)
    rounds = serve(agent, np.arange(16.0), 640).reshape(4, 160)
    for shown, left in zip(rounds, (16, 8, 4, 2), strict=True):
        assert np.bincount(shown).tolist() == [0] * (16 - left) + [160 // left] * left
    assert not agent.done
    assert len(set(serve(agent, np.arange(16.0), 160))) == 16  # a second pass


def test_thompson_shows_a_card_as_often_as_it_is_the_best_of_a_draw():
    agent, shown = Thompson(by_id(2), seed=0, top=1), np.repeat([0, 1], [30, 70])
    rewards = np.resize([1.0, -1.0], 100) + 0.4 * shown
    agent.observe(np.zeros((100, 1)), shown, rewards)
    posterior = CardMeans.of(Tally.of(2, shown, rewards))
    chance = norm.cdf(np.diff(posterior.means)[0] / np.hypot(*posterior.spreads))
    assert 0.6 < chance < 0.97
    assert agent.policy([[0.0]]).table[0, 1] == pytest.approx(chance, abs=0.015)


@both
def test_it_acts_by_its_policy_with_or_without_a_mask(cls):
    agent, users = cls(by_id(12, k=2, budget=400), seed=0), np.zeros((20_000, 1))
    serve(agent, np.linspace(0, 1, 12), 200, noise=1.0)
    for allowed in (None, np.arange(12) % 2 == 0, np.arange(12) < 2):
        stated = agent.policy(users[:1]).probabilities(allowed)[0]
        shares = np.bincount(agent.act(users, allowed), minlength=12) / len(users)
        assert shares == pytest.approx(stated, abs=0.015)


@both
def test_most_views_go_to_the_better_cards_in_any_unit(cls):
    means = np.random.default_rng(0).permutation(200) / 200
    runs = [
        serve(cls(by_id(200, k=5, budget=4000), seed=0), means * unit + offset, 4000, 0.3 * unit)
        for unit, offset in [(1, 0), (1e-6, 0), (1, 1e7)]
    ]
    assert means[runs[0][-1000:]].mean() > 0.9
    assert all(np.mean(run == runs[0]) > 0.99 for run in runs)


@both
def test_it_resumes_exactly(cls, tmp_path):
    agent, means = cls(by_id(40, k=2, budget=900), seed=0), np.linspace(3, 4, 40)
    serve(agent, means, 333, noise=1.0)
    agent.save(tmp_path / "agent")
    loaded = agents.load(tmp_path / "agent")
    assert np.array_equal(serve(loaded, means, 900, 1.0), serve(agent, means, 900, 1.0))
    assert np.array_equal(loaded.recommend([[0.0]]).scores, agent.recommend([[0.0]]).scores)


@both
@pytest.mark.parametrize("informative", [True, False])
def test_targets_that_cannot_be_shown_are_scored_by_features_if_these_tell(cls, informative):
    rng = np.random.default_rng(0)
    cards = rng.normal(size=(80, 30))
    means = cards[:, 0] if informative else rng.normal(size=80)
    agent = cls(Problem(cards[:50], cards, 1, budget=2000), seed=0)
    serve(agent, means, 2000, noise=0.1)
    scores = agent.recommend([[0.0]]).scores[0]
    assert scores[:50] == pytest.approx(means[:50], abs=0.35)
    if informative:
        assert scores[50:] == pytest.approx(means[50:], abs=0.2)
    else:
        assert scores[50:].max() < np.sort(scores[:50])[-8]


@both
def test_it_finds_the_cards_that_are_clicked_in_a_table_of_ids(cls):
    rates = np.r_[np.full(57, 0.01), np.full(3, 0.1)]
    world = World.from_table(None, None, np.tile(rates, (50, 1)), rewards="clicks", budget=6000)
    env = gym.make("SFVTransductive-v0", world=world, k=3)
    assert sfv_gym.run(env, cls(env.unwrapped.problem, seed=0), seed=0).metrics["lift"] > 0.99


@both
def test_a_copy_still_tells_cards_with_equal_features_apart(cls):
    cards, ids, users = np.ones((4, 1)), list("abcd"), np.zeros((40, 1))
    agent = cls(Problem(cards, cards, 1, explore_ids=ids, target_ids=ids), seed=0)
    agent.observe(users, np.arange(40) % 4, np.arange(40) % 4 * 1.0)
    scores = copy.deepcopy(agent).recommend(users[:1]).scores
    assert scores[0] == pytest.approx([0, 1, 2, 3], abs=0.01)
