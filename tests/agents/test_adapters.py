"""The adapters, against the real packages."""

import copy
import pickle
import sys

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import sfv_gym
from agents.adapters import MABWiser, ScikitLearn, VowpalWabbit
from sfv_gym import Problem
from sfv_gym.core.discovery import find_agent

each = pytest.mark.parametrize("cls", [ScikitLearn, MABWiser, VowpalWabbit])
CARDS = np.random.default_rng(0).normal(size=(12, 2))
YOUNG, OLD = np.array([[20.0, 1e6]]), np.array([[60.0, 1e6]])


def tastes(users, cards=CARDS):
    """The young like the first feature, and the old dislike it."""
    return np.sign(40 - users[:, :1]) * cards[:, 0]


def play(agent, means=tastes, views=800, seed=0, unit=1.0, offset=0.0):
    rng, shown = np.random.default_rng(seed), []
    for _ in range(views // 100):
        users = np.c_[rng.choice([20.0, 60.0], 100), rng.normal(1e6, 1e5, 100)]
        cards = agent.act(users)
        rewards = means(users)[np.arange(100), cards] + rng.normal(0, 0.2, 100)
        agent.observe(users, cards, rewards * unit + offset)
        shown += list(cards)
    return shown


def problem(targets=CARDS):
    return Problem(CARDS, targets, 2, k=2, budget=800)


@each
def test_it_is_found_by_name_and_keeps_the_contract(cls):
    assert find_agent(cls.__name__) is cls
    quick = {"regressor": "Ridge"} if cls is ScikitLearn else {}
    sfv_gym.check_agent(cls, **quick)


@each
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-4, 1e3)])
def test_it_learns_each_user_s_cards_and_scores_them_in_the_rewards_unit(cls, unit, offset):
    agent = cls(problem(), seed=0)
    play(agent, unit=unit, offset=offset)
    for user in (YOUNG, OLD):
        advice, truth = agent.recommend(user), tastes(user)[0]
        assert truth[advice.best[0]] > truth.max() - 0.3
        assert (advice.scores.max() - offset) / unit == pytest.approx(truth.max(), abs=0.5)
        assert truth[agent.act(user.repeat(200, 0))].mean() > truth.mean() + 0.3


@each
def test_it_ranks_targets_that_cannot_be_shown(cls):
    targets = np.array([[1.5, 0], [0, 1.5], [-1.5, 0]])
    agent = cls(problem(targets), seed=0)
    play(agent)
    assert agent.recommend(np.r_[YOUNG, OLD]).best.tolist() == [0, 2]


@each
def test_it_takes_cards_with_ids_alone(cls):
    cards, ids = np.ones((12, 1)), list("abcdefghijkl")
    agent = cls(Problem(cards, cards, 2, explore_ids=ids, target_ids=ids[::-1]), seed=0)
    play(agent, lambda users: np.tile(np.arange(12) == 4, (len(users), 1)))
    assert agent.recommend(YOUNG).cards_for(0)[0] == "e"


@each
def test_it_shows_only_allowed_cards_even_those_that_are_no_targets(cls):
    agent, allowed = cls(problem(CARDS[:6]), seed=0), np.eye(12, dtype=bool)
    play(agent, views=200)
    assert agent.act(YOUNG.repeat(12, 0), allowed).tolist() == list(range(12))


@each
def test_save_refuses_by_name_and_a_pickle_or_a_copy_goes_on_alike(cls, tmp_path):
    agent = cls(problem(), seed=0)
    play(agent, views=300)
    with pytest.raises(ValueError, match=f"{cls.__name__} cannot be saved without pickle"):
        agent.save(tmp_path / "agent")
    assert not list(tmp_path.iterdir())
    twins = copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))
    agent.recommend(YOUNG)
    assert play(twins[0], seed=1) == play(twins[1], seed=1) == play(agent, seed=1)


@pytest.mark.parametrize(
    ("exploration", "strength", "weights"),
    [
        ("epsilon_greedy", 0.3, lambda gaps: 0.3 / 12 + 0.7 * (gaps == 0)),
        ("softmax", 0.5, lambda gaps: np.exp(-gaps / 0.5)),
        ("uniform", None, np.ones_like),
        ("inverse_gap", 0.1, lambda g: 1 / (12 + 10 * g) + (g == 0) * (1 - sum(1 / (12 + 10 * g)))),
    ],
)
def test_each_exploration_follows_its_formula(exploration, strength, weights):
    agent = ScikitLearn(problem(), "Ridge", exploration=exploration, strength=strength, seed=0)
    rng = np.random.default_rng(0)
    shown = rng.integers(12, size=200)
    agent.observe(YOUNG.repeat(200, 0), shown, CARDS[shown, 0])
    scores = agent.recommend(YOUNG).scores[0] / CARDS[shown, 0].std()
    expected = weights(scores.max() - scores)
    shares = np.bincount(agent.act(YOUNG.repeat(10_000, 0)), minlength=12) / 10_000
    assert shares == pytest.approx(expected / expected.sum(), abs=0.015)


def test_a_random_regressor_is_seeded_and_left_unfitted():
    given = make_pipeline(ExtraTreesRegressor(3))
    first, second = (play(ScikitLearn(problem(), given, seed=0), views=200) for _ in range(2))
    assert first == second
    assert not hasattr(given[0], "estimators_")


@pytest.mark.parametrize(
    "options",
    [
        {"learning_policy": "ThompsonSampling"},
        {"learning_policy": "LinTS", "policy_options": {"alpha": 0.5}},
        {"learning_policy": "EpsilonGreedy", "neighborhood_policy": "TreeBandit"},
    ],
)
def test_mabwiser_s_other_policies_learn_from_clicks(options):
    agent, rng = MABWiser(problem(), seed=0, **options), np.random.default_rng(0)
    for _ in range(3):
        shown = agent.act(users := rng.normal(size=(80, 2)))
        agent.observe(users, shown, 1.0 * (shown == 7))
    assert agent.recommend([[0.0, 0.0]]).best[0] == 7


def test_mabwiser_s_own_scaling_does_not_erase_the_cards_means():
    agent = MABWiser(problem(), policy_options={"scale": True}, seed=0)
    shown = play(agent, lambda users: np.tile(np.arange(12) == 4, (len(users), 1)))
    assert agent.recommend(np.r_[YOUNG, OLD]).best.tolist() == [4, 4]
    assert shown[-100:].count(4) > 80


@pytest.mark.parametrize(
    ("cls", "options", "message"),
    [
        (ScikitLearn, {"regressor": "ridg"}, "Did you mean 'Ridge'"),
        (ScikitLearn, {"regressor": ExtraTreesRegressor}, "such as Ridge"),
        (ScikitLearn, {"regressor_options": {"depth": 2}}, "depth"),
        (ScikitLearn, {"exploration": "greedy"}, "epsilon_greedy"),
        (MABWiser, {"policy_options": {"alfa": 2}}, "option of LinUCB 'alfa'"),
        (MABWiser, {"policy_options": {"alpha": "high"}}, "Alpha must be"),
        (VowpalWabbit, {"arguments": "--epsilon high"}, "refuses '--epsilon high'"),
    ],
)
def test_wrong_options_are_refused_by_name(cls, options, message):
    with pytest.raises(ValueError, match=message):
        cls(problem(), **options)


def test_a_missing_library_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "vowpalwabbit", None)
    with pytest.raises(ImportError, match="VowpalWabbit needs the extra `vowpalwabbit`"):
        VowpalWabbit(problem())


@each
def test_one_wild_reward_does_not_decide_the_answer(cls):
    agent, worst = cls(problem(), seed=0), CARDS[:, 0].argmin()
    agent.observe(YOUNG, [worst], [86_400.0])
    play(agent)
    assert CARDS[agent.recommend(YOUNG).best[0], 0] > 0.5 * CARDS[:, 0].max()


def test_a_pipeline_personalises_when_it_is_given_interactions():
    agent = ScikitLearn(problem(), make_pipeline(Ridge()), seed=0, interactions=True)
    play(agent)
    users = np.r_[YOUNG, OLD]
    assert list(agent.recommend(users).best) == list(tastes(users).argmax(axis=1))


def test_the_last_views_are_learned_though_some_rewards_never_come():
    agent = ScikitLearn(problem(), "Ridge", seed=0, exploration="uniform")
    play(agent, views=700)
    users = np.repeat(YOUNG, 100, axis=0)
    cards = agent.act(users)
    agent.observe(users[1:], cards[1:], -100 * CARDS[cards[1:], 0])
    assert agent.recommend(YOUNG).best[0] == CARDS[:, 0].argmin()


def test_vowpal_wabbit_s_random_explorers_can_be_copied():
    agent = VowpalWabbit(problem(), "--bag 3 -q uc", seed=0)
    play(agent, views=200)
    scores = copy.deepcopy(agent).recommend(YOUNG).scores
    np.testing.assert_allclose(scores, agent.recommend(YOUNG).scores, rtol=1e-5)
