"""The default AAT's confidence level, sampling rule and stop, on rewards as they really come."""

import numpy as np
import pytest
from scipy.stats import t

import agents
from agents import AAT, USST
from agents.trees import aat_practical
from sfv_gym import Problem
from sfv_gym.stats.samples import Samples

CARDS = np.eye(5)
LEVELS = np.array([0.0, 0.2, 0.1, 0.6, 1.0])
RATES = np.array([0.002, 0.002, 0.002, 0.002, 0.02])
FIRST, SECOND = np.array([1.0, 0.2, 0.9, 0.3, 0.1]), np.array([0.2, 1.0, 0.9, 0.3, 0.1])


def gaussian(means, noise=0.1):
    return lambda rng, users, shown: rng.normal(means[shown], noise)


def clicks(rng, users, shown):
    return 1.0 * (rng.random(len(shown)) < RATES[shown])


def two_kinds(second):
    return lambda rng, users, shown: rng.normal(
        np.where(second(users), SECOND[shown], FIRST[shown]), 0.2
    )


def serve(agent, draw, views, seed=0, until_done=True):
    """Returns the cards shown."""
    rng, shown = np.random.default_rng([seed, 1]), np.empty(0, int)
    while len(shown) < views and not (until_done and agent.done):
        size = min(agent.batch_size, views - len(shown))
        users = rng.random((size, agent.problem.n_user_features))
        cards = agent.act(users)
        agent.observe(users, cards, draw(rng, users, cards))
        shown = np.append(shown, cards)
    return shown


def best_card(noise=None, seed=0, cards=CARDS, width=1, cls=AAT, **options):
    return cls(Problem.best_card(cards, cards, width, noise=noise), seed=seed, **options)


def answers(agent):
    users = np.random.default_rng(9).random((300, agent.problem.n_user_features))
    return set(agent.recommend(users).best.tolist())


def test_each_width_is_student_s_bound_at_the_stated_level():
    tree = best_card()._bins
    shown = np.repeat(np.arange(5), [10, 40, 20, 20, 20])
    fit = Samples(np.zeros((110, 1)), shown, np.ones(110)).moments(tree.cards).fit
    tree.look = 3
    widths = tree.bound(fit, LEVELS, 2.0)[1](np.array([0]))
    assert widths[0, 1] == pytest.approx(t.isf(0.05 / 20, 105) * 2 * (1 / 10 + 1 / 40) ** 0.5)


def test_the_two_cards_left_share_the_views_but_for_a_uniform_fifth():
    agent, draw = best_card(0.1), gaussian(np.array([0, 1, 0, 1.0, 0]))
    serve(agent, draw, 300)
    shares = np.bincount(agent.act(np.zeros((2000, 1)))) / 2000
    assert shares == pytest.approx([0.04, 0.44, 0.04, 0.44, 0.04], abs=0.015)


def test_it_does_not_stop_on_a_tie():
    for seed in range(4):
        agent = best_card(1.0, seed)
        serve(agent, gaussian(np.array([0, 1, 0, 1.0, 0]), 1.0), 3000, seed)
        assert agent.status.startswith("Not done")
        assert "the bounds do not yet settle the answer" in agent.status


@pytest.mark.parametrize("noise", [None, 0.1])
def test_it_stops_promptly_on_an_easy_case(noise):
    agent = best_card(noise)
    assert len(serve(agent, gaussian(LEVELS), 1000)) < 600
    assert (agent.status[:4], answers(agent)) == ("Done", {4})


def test_a_higher_stop_at_waits_for_rarer_users():
    assert len(serve(best_card(0.1, stop_at=0.995), gaussian(LEVELS), 9000)) > 2900


@pytest.mark.parametrize("noise", [None, 0.5, 0.075], ids=["unknown", "safe", "measured"])
def test_rare_clicks_give_the_right_card_and_no_split(noise):
    for seed in range(3):
        agent = best_card(noise, seed)
        assert len(serve(agent, clicks, 40_000, seed)) > 1000
        assert (agent.done, answers(agent), len(agent.segments().segments)) == (True, {4}, 1)


def test_four_clicks_on_one_card_prove_nothing():
    """Taken for Gaussian noise, they would be a lead of three standard errors."""
    agent, shown = best_card(), np.arange(400) % 5
    agent.observe(np.zeros((400, 1)), shown, 1.0 * np.isin(np.arange(400), [0, 100, 200, 300]))
    assert not agent.done


@pytest.mark.parametrize("noise", [None, 0.01])
def test_an_offset_does_not_move_the_stop(noise):
    plain, offset = (
        serve(best_card(noise), gaussian(level + LEVELS / 200, 0.01), 9000) for level in (0, 1e6)
    )
    assert 600 < len(plain) == len(offset) < 9000


def test_clicks_that_differ_between_users_are_split():
    def draw(rng, users, shown):
        return 1.0 * (rng.random(len(shown)) < np.where(shown == (users[:, 0] > 0.5), 0.1, 0.01))

    agent = best_card(cls=USST)
    serve(agent, draw, 5000)
    assert agent.recommend([[0.2], [0.8]]).best.tolist() == [0, 1]


@pytest.mark.parametrize("cls", [AAT, USST])
@pytest.mark.parametrize("constant", [True, False], ids=["constant feature", "none"])
def test_an_offset_of_a_million_changes_nothing(cls, constant):
    cards = np.random.default_rng(0).normal(size=(12, 3))
    means, cards = cards[:, 0], np.c_[cards, np.ones((12, int(constant)))]

    def draw(rng, users, shown):
        return rng.normal(1e6 + np.sign(users[:, 0] - 0.5) * means[shown], 0.1)

    agent = best_card(cards=cards, cls=cls)
    serve(agent, draw, 4000)
    scores = agent.recommend([[0.2], [0.8]]).scores
    assert scores - 1e6 == pytest.approx(np.array([-means, means]), abs=0.05)
    assert agent.done == (cls is AAT)


@pytest.mark.parametrize("cls", [AAT, USST])
def test_one_wild_reward_does_not_decide(cls):
    agent = best_card(cls=cls)
    agent.observe([[0.5]], [0], [86_400.0])
    serve(agent, gaussian(LEVELS), 1000)
    assert (answers(agent), agent.done) == ({4}, cls is AAT)


def test_an_honest_heavy_tail_counts_in_the_mean():
    agent = best_card(cls=USST)
    serve(agent, lambda rng, _, shown: (shown == 2) * 50.0 * (rng.random(len(shown)) < 0.03), 9000)
    assert agent.recommend([[0.5]]).scores[0, 2] == pytest.approx(1.5, rel=0.25)


@pytest.mark.parametrize("noise", [None, 0.1])
def test_an_outage_is_no_reason_to_stop(noise):
    agent = AAT(Problem(CARDS, CARDS, 1, k=2, eps_high=0.3, eps_low=0.1, noise=noise), seed=0)
    serve(agent, lambda rng, users, shown: np.zeros(len(shown)), 600)
    assert not agent.done
    serve(agent, gaussian(LEVELS), 10_000)
    assert (agent.done, answers(agent)) == (True, {4})


def test_later_evidence_withdraws_a_stop_even_after_loading(tmp_path):
    agent = best_card(0.1)
    serve(agent, gaussian(LEVELS), 1000)
    assert agent.done
    agent.save(tmp_path / "agent")
    agent = agents.load(tmp_path / "agent")
    serve(agent, gaussian(LEVELS[::-1]), 400, until_done=False)
    assert not agent.done
    serve(agent, gaussian(LEVELS[::-1]), 3000, until_done=False)
    assert answers(agent) == {0}


@pytest.mark.parametrize(("features", "cells", "width"), [(2, 4, 2), (3, 2, 3), (2, 2, 30)])
def test_it_does_not_stop_with_the_average_user_s_answer(features, cells, width):
    def odd(users):
        return (cells * users[:, :features]).astype(int).sum(axis=1) % 2 == 1

    agent = best_card(width=width, max_leaves=1)
    serve(agent, two_kinds(odd), 2000)
    assert not agent.done
    assert "users differ" in agent.status


def test_with_the_noise_given_it_notices_kinds_that_no_feature_shows():
    agent = best_card(0.2)
    serve(agent, two_kinds(lambda users: users[:, 0] * 1e6 % 1 < 0.5), 2000)
    assert "more than noise=0.2 allows" in agent.status


@pytest.mark.parametrize("noise", [None, 0.3])
def test_it_does_not_stop_while_the_cards_means_are_not_linear(noise):
    rng = np.random.default_rng(0)
    cards = np.c_[np.ones(20), np.r_[2, rng.random(19)]]
    agent = best_card(noise, cards=cards)
    serve(agent, gaussian(cards[:, 1] + rng.normal(0, 0.15, 20), 0.3), 3000)
    assert not agent.done
    assert "not linear" in agent.status


def test_it_notices_card_appeal_in_a_few_heavy_tailed_views_of_each_card():
    rng = np.random.default_rng(0)
    cards, appeal = np.c_[np.ones(2000), np.arange(2000) < 5], rng.lognormal(0, 0.5, 2000)
    agent = AAT(Problem(cards, cards, 1, eps_high=20, eps_low=10), seed=0)
    serve(
        agent, lambda rng, _, shown: appeal[shown] * rng.lognormal(0, 1, len(shown)), 6000, 0, False
    )
    assert "not linear" in agent.status


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_tolerances_that_are_left_out_are_shares_of_the_best_reward(unit):
    means, stops = np.array([1.0, 0.97, 0.6, 0.5, 0.1]), []
    for scale in (1, unit):
        agent = AAT(Problem(CARDS, CARDS, 1), seed=0)
        stops.append(len(serve(agent, gaussian(scale * means, scale * 0.5), 20_000)))
        assert (agent.done, sorted(agent.recommend([[0.5]]).cards_for(0))) == (True, [0, 1])
    assert stops[0] == stops[1]


def test_old_samples_keep_their_level_once_they_are_only_totals(monkeypatch, tmp_path):
    monkeypatch.setattr(aat_practical, "_KEPT_ROWS", 200)
    agent = best_card()
    serve(agent, gaussian(1e6 + LEVELS), 1500, until_done=False)
    agent.save(tmp_path / "agent")
    scores = agents.load(tmp_path / "agent").recommend([[0.5]]).scores[0]
    assert scores - 1e6 == pytest.approx(LEVELS, abs=0.04)
