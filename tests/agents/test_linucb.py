"""LinUCB and ε-greedy against their definitions, and every learner that claims to personalise."""

import gymnasium as gym
import numpy as np
import pytest
from mabwiser.mab import MAB, LearningPolicy

import agents
from agents import EpsilonGreedy, LinUCB
from sfv_gym import Problem, World, check_agent, run
from sfv_gym.core.discovery import find_agent

RNG = np.random.default_rng(0)
CARDS, USERS, NEW = RNG.normal(size=(6, 2)), RNG.normal(size=(90, 3)), RNG.normal(size=(300, 3))
SHOWN, REWARDS = RNG.integers(6, size=90), RNG.normal(size=90)


def taught(cls=LinUCB, targets=CARDS, users=USERS, rewards=REWARDS, **options):
    agent = cls(Problem(CARDS, targets, 3), seed=0, **options)
    agent.observe(users, SHOWN, rewards)
    return agent


@pytest.mark.parametrize("cls", [LinUCB, EpsilonGreedy])
def test_it_keeps_the_contract(cls):
    check_agent(cls)


def test_it_agrees_with_mabwiser_after_every_batch():
    ours = LinUCB(Problem(CARDS, CARDS, 3), alpha=1.5, l2_lambda=2, hybrid=False, scale=False)
    bounds, greedy = (MAB([*range(6)], LearningPolicy.LinUCB(alpha, 2)) for alpha in (1.5, 0))
    for part in np.split(np.arange(90), [60, 61, 63, 66]):
        ours.observe(USERS[part], SHOWN[part], REWARDS[part])
        for theirs in (bounds, greedy):
            theirs.partial_fit(SHOWN[part], REWARDS[part], USERS[part])
        assert ours.act(NEW).tolist() == bounds.predict(NEW)
        expected = [[*row.values()] for row in greedy.predict_expectations(NEW)]
        assert ours.recommend(NEW).scores == pytest.approx(np.array(expected), abs=1e-12)


def test_the_hybrid_is_one_ridge_on_shared_and_own_features():
    def features(users, card, own):
        return np.array([np.r_[np.kron(user, card), np.kron(own, user)] for user in users])

    unseen, ids = np.array([0.5, -2.0]), np.eye(6)
    agent = taught(targets=np.vstack([CARDS, unseen]), l2_lambda=3, alpha=2, scale=False)
    design = np.vstack([features([u], CARDS[a], ids[a]) for u, a in zip(USERS, SHOWN, strict=True)])
    inverse = np.linalg.inv(design.T @ design + 3 * np.eye(design.shape[1]))
    rows = np.stack(
        [features(NEW, *card) for card in [*zip(CARDS, ids, strict=True), (unseen, 0 * ids[0])]],
        axis=1,
    )
    means = rows @ inverse @ design.T @ REWARDS
    bounds = means + 2 * np.sqrt((rows @ inverse * rows).sum(axis=2))
    assert agent.recommend(NEW).scores == pytest.approx(means)
    assert (agent.act(NEW) == bounds[:, :6].argmax(axis=1)).all()


def test_a_single_view_counts_at_the_next_choice():
    agent = taught()
    card = agent.act(NEW[0])
    agent.observe(NEW[0], card, -1e3)
    assert agent.act(NEW[0]) != card


def test_units_do_not_matter():
    def moved(users):
        return users * [1e-5, 1, 1e4] + [0, 1e6, 0]

    plain, scaled = taught(), taught(users=moved(USERS), rewards=1e3 * REWARDS + 1e9)
    scores = (scaled.recommend(moved(NEW)).scores - 1e9) / 1e3
    assert scores == pytest.approx(plain.recommend(NEW).scores, abs=1e-6)
    assert (scaled.act(moved(NEW)) == plain.act(NEW)).all()


def test_epsilon_is_the_share_of_random_cards():
    agent = taught(EpsilonGreedy, epsilon=0.3)
    shares = np.bincount(agent.act(NEW[:1].repeat(80_000, axis=0))) / 80_000
    best = np.arange(6) == agent.recommend(NEW[:1]).best
    assert shares == pytest.approx(0.05 + 0.7 * best, abs=0.01)


@pytest.mark.parametrize("cls", [LinUCB, EpsilonGreedy, agents.LinTS])
@pytest.mark.parametrize("world", ["digits", "appeal"])
def test_a_saved_agent_goes_on_alike(cls, world, tmp_path):
    env = gym.make("SFVTransductive-v0", world=world, budget=300, scored_users=10)
    agent = cls(env.unwrapped.problem, seed=0)
    run(env, agent, seed=0)
    agent.save(tmp_path / "agent.npz")
    twins = agent, agents.load(tmp_path / "agent.npz")
    first, second = (run(env, twin, seed=1, history=True).history.actions for twin in twins)
    assert (first == second).all()


@pytest.mark.parametrize("n_features", [0, 1, 2])
@pytest.mark.parametrize(
    "name", ["LinUCB", "EpsilonGreedy", "LinTS", "ScikitLearn", "MABWiser", "VowpalWabbit"]
)
def test_it_personalises_where_features_hardly_describe_the_cards(name, n_features):
    rng = np.random.default_rng(0)
    kinds = rng.integers(8, size=600)
    users, cards = np.eye(8)[kinds] + rng.normal(0, 0.1, (600, 8)), rng.random((8, n_features))
    world = World.from_table(cards if n_features else None, users, np.eye(8)[kinds], budget=1500)
    env = gym.make("SFVTransductive-v0", world=world)
    result = run(env, find_agent(name)(env.unwrapped.problem, seed=0), seed=0)
    assert result.metrics["best_card_rate"] > 0.85


def test_vowpal_wabbit_personalises_among_many_ids():
    kinds = np.arange(400) % 2
    world = World.from_table(None, kinds[:, None], np.eye(70)[kinds], budget=3000)
    env = gym.make("SFVTransductive-v0", world=world)
    agent = agents.adapters.VowpalWabbit(env.unwrapped.problem, "--epsilon 0.5 -q uc", seed=0)
    assert run(env, agent, seed=0).metrics["best_card_rate"] == 1


def test_small_batches_give_the_same_bounds_as_one_large_one():
    rng = np.random.default_rng(1)
    users, shown, rewards = rng.normal(size=(440, 30)), rng.integers(6, size=440), rng.random(440)
    whole, parts = (LinUCB(Problem(CARDS, CARDS, 30), hybrid=False, scale=False) for _ in range(2))
    whole.observe(users, shown, rewards)
    for part in np.split(np.arange(440), [400, 425]):
        parts.observe(users[part], shown[part], rewards[part])
    assert (whole.act(users) == parts.act(users)).all()


@pytest.mark.parametrize("offset", [0, 300])
def test_large_batches_of_many_features_get_mabwiser_s_choices(offset):
    rng = np.random.default_rng(2)
    ours = LinUCB(Problem(CARDS, CARDS, 40), hybrid=False, scale=False)
    theirs = MAB([*range(6)], LearningPolicy.LinUCB())
    users, shown = rng.normal(offset, 1, (900, 40)), rng.integers(6, size=900)
    rewards = rng.normal(0, 0.01, 900)  # so that the widths decide
    ours.observe(users, shown, rewards)
    theirs.fit(shown, rewards, users)
    new = rng.normal(offset, 1, (2_000, 40))
    assert ours.act(new).tolist() == theirs.predict(new)
    assert set(ours.act(new, allowed=np.arange(6) > 3)) == {4, 5}


def test_users_in_single_precision_get_the_same_cards():
    users, new = (np.float32(x + 3_000) for x in (USERS, NEW))
    agent = taught(users=users, rewards=0 * REWARDS, hybrid=False, scale=False)
    assert (agent.act(new) == agent.act(new.astype(float))).all()
