"""Rewards as they really come: clicks, outages, wild values, and any unit or offset."""

import functools

import numpy as np
import pytest

import agents
from agents import ALBA, RAGE, GapDesign, LinGapE, Uniform, XYStatic
from sfv_gym import Problem

pytestmark = pytest.mark.filterwarnings("error")
STOPPING = {
    "XYStatic": XYStatic,
    "LinGapE": functools.partial(LinGapE, batch_size=50),
    "ALBA": ALBA,
    "RAGE": RAGE,
    "GapDesign": GapDesign,
}
every_rule = pytest.mark.parametrize("make", STOPPING.values(), ids=STOPPING)
every_agent = pytest.mark.parametrize(
    "make", [Uniform, *STOPPING.values()], ids=["Uniform", *STOPPING]
)
AXES, USER = np.eye(5), np.ones(1)
MEANS = np.array([0.1, 0.2, 0.3, 0.98, 1.0])
SET = {"k": 3, "eps_high": 0.4, "eps_low": 0.1}


def serve(agent, draw, views, *, until_done=True, seed=0):
    """`draw(rng, shown, times)` gives the rewards. Returns the set that is then recommended."""
    rng, end = np.random.default_rng([seed, 1]), agent.samples + views
    while agent.samples < end and not (until_done and agent.done):
        users = np.ones((min(agent.batch_size, end - agent.samples), 1))
        shown = agent.act(users)
        agent.observe(users, shown, draw(rng, shown, agent.samples + np.arange(len(shown))))
    return sorted(agent.recommend(USER).cards_for(0))


def gaussian(means, noise=0.1):
    return lambda rng, shown, _: rng.normal(means[shown], noise)


@every_rule
@pytest.mark.parametrize("noise", [None, 0.075])
@pytest.mark.parametrize("goal", [(1, 0, 0), (3, 0.01, 0.005)], ids=["best", "set"])
def test_a_few_hundred_views_of_rare_clicks_prove_nothing(make, noise, goal):
    rates, (k, high, low) = np.array([0.002] * 4 + [0.02]), goal
    for seed in range(2):
        agent = make(
            Problem(AXES, AXES, 1, k=k, eps_high=high, eps_low=low, noise=noise), seed=seed
        )
        serve(agent, lambda rng, x, _: 1.0 * (rng.random(len(x)) < rates[x]), 600, seed=seed)
        assert not agent.done


@every_rule
def test_one_click_on_a_card_shown_once_proves_nothing(make):
    agent = make(Problem.best_card(np.eye(30), np.eye(30), 1, noise=0.05), seed=0)
    serve(agent, lambda rng, shown, times: 1.0 * (times == 3), 80)
    assert not agent.done


@every_rule
def test_clicks_that_differ_clearly_are_told_apart(make):
    rates, agent = np.array([0.01] * 4 + [0.3]), make(Problem.best_card(AXES, AXES, 1), seed=0)
    assert serve(agent, lambda rng, x, _: 1.0 * (rng.random(len(x)) < rates[x]), 30_000) == [4]
    assert agent.done


@every_rule
@pytest.mark.parametrize("noise", [0.1, None])
def test_an_outage_at_the_start_is_no_proof_and_is_overcome(make, noise):
    agent = make(Problem(AXES, AXES, 1, noise=noise, **SET), seed=0)
    serve(agent, lambda rng, shown, _: np.zeros(len(shown)), 300)
    assert "all rewards so far are equal" in agent.status
    assert serve(agent, gaussian(MEANS), 100_000) == [3, 4]
    assert agent.done


@every_rule
def test_later_evidence_withdraws_a_stop(make, tmp_path):
    agent = make(Problem(AXES, AXES, 1, noise=0.1, **SET), seed=0)
    assert serve(agent, gaussian(MEANS), 50_000) == [3, 4]
    serve(agent, gaussian(MEANS), 500, until_done=False)
    assert agent.done
    limit = 10 * agent.samples
    while agent.done and agent.samples < limit:
        serve(agent, gaussian(MEANS[::-1]), agent.batch_size, until_done=False)
    assert not agent.done
    agent.save(tmp_path / "agent.npz")
    agent = agents.load(tmp_path / "agent.npz")
    assert serve(agent, gaussian(MEANS[::-1]), 100_000) == [0, 1]
    assert agent.status.startswith("Done")


@every_agent
@pytest.mark.parametrize(
    ("noise", "time", "wild"), [(0.1, 0, 100), (None, 7, -1e9), (0.1, 9, 1e200)]
)
def test_one_wild_value_neither_decides_nor_prevents_the_answer(make, noise, time, wild):
    def draw(rng, shown, times):
        return np.where(times == time, wild, rng.normal(MEANS[shown], 0.1))

    agent = make(Problem(AXES, AXES, 1, noise=noise, **SET), seed=0)
    assert serve(agent, draw, 7_511) == [3, 4]
    assert agent.recommend(USER).scores[0] == pytest.approx(MEANS, abs=0.25)
    assert agent.done or make is Uniform


def test_a_heavy_tail_counts_in_the_mean():
    def draw(rng, shown, _):
        return np.where(shown == 0, 200.0 * (rng.random(len(shown)) < 0.01), rng.random(len(shown)))

    agent = Uniform(Problem.best_card(AXES, AXES, 1), seed=0)
    assert serve(agent, draw, 30_000) == [0]
    assert agent.recommend(USER).scores[0, 0] == pytest.approx(2, abs=0.6)


def test_a_large_reward_that_the_features_explain_is_no_outlier():
    cards, rng = np.r_[np.linspace(0, 1, 50), 500][:, None], np.random.default_rng(0)
    agent, rewards = Uniform(Problem(cards, cards, 1), seed=0), rng.normal(2 * cards[:, 0], 0.1)
    agent.observe(np.ones((51, 1)), np.arange(51), rewards)
    expected = cards @ np.linalg.lstsq(cards, rewards, rcond=None)[0]
    assert agent.recommend(USER).scores[0] == pytest.approx(expected)


@every_agent
@pytest.mark.parametrize("noise", [0.1, None])
@pytest.mark.parametrize("constant", [True, False], ids=["in the features", "not in them"])
def test_an_offset_changes_no_answer(make, noise, constant, tmp_path):
    cards = AXES if constant else np.column_stack([MEANS, [0.3, -1, 2, 0.1, 0.4]])
    agent = make(Problem(cards, cards, 1, noise=noise, **SET), seed=0)
    assert serve(agent, gaussian(MEANS + 1e9), 30_000) == [3, 4]
    assert agent.done or make is Uniform
    agent.save(tmp_path / "agent.npz")
    scores = agents.load(tmp_path / "agent.npz").recommend(USER, cards=cards[:4]).scores
    assert scores[0] - 1e9 == pytest.approx(MEANS[:4], abs=0.25)


@every_agent
@pytest.mark.parametrize(("known", "level"), [(True, 0), (False, -1.1)])
def test_with_tolerances_left_out_the_unit_changes_nothing(make, known, level):
    outcomes = set()
    for unit in (2.0**-10, 2.0**10):
        agent = make(Problem(AXES, AXES, 1, noise=0.05 * unit if known else None), seed=0)
        assert serve(agent, gaussian((MEANS + level) * unit, 0.05 * unit), 20_000) == [3, 4]
        outcomes.add(agent.samples)
        assert agent.done or make is Uniform
    assert len(outcomes) == 1


@every_rule
def test_relative_tolerances_need_the_level_that_the_targets_share(make):
    # With the shared level of 100, the second target is within 5% of the best. Without, it is not.
    targets, theta = np.array([[1.0, 0, 1], [0, 1, 1]]), np.array([2.0, 1, 100])
    agent = make(Problem(np.eye(3), targets, 1, noise=0.1), seed=0)
    assert serve(agent, gaussian(theta), 300_000) == [0, 1]
    assert agent.done


@every_rule
def test_a_noise_that_is_not_given_is_not_judged_from_a_few_views(make):
    agent = make(Problem(AXES, AXES, 1, **SET), seed=0)
    assert serve(agent, gaussian(MEANS, 0.01), 20_000) == [3, 4]
    assert agent.done
    assert agent.samples >= 200


@pytest.mark.parametrize("make", [agents.ALBA, agents.RAGE, agents.XYStatic])
def test_an_offset_is_allowed_for_where_the_design_cannot_show_it(make):
    # The designs hold the first two cards alone, by which the third would seem the worst.
    cards, means = np.array([[1, 0], [0, 1], [0.4, -0.3]]), np.array([-1, -2, 0.2])
    agent = make(Problem.best_card(cards, cards, 1, noise=0.5), seed=0)
    assert serve(agent, gaussian(means + 50, 0.5), 30_000) == [2]
