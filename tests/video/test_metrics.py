import itertools

import gymnasium as gym
import numpy as np
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from sfv_gym import Agent, Recommendation, World
from sfv_gym.stats.goal import Goal
from sfv_gym.video import RewardModel, metrics
from sfv_gym.video.metrics import user_metrics


class Scripted(Agent):
    def __init__(self, problem, answer):
        super().__init__(problem)
        self.recommend = answer

    act = observe = None


def test_every_metric_against_a_plain_calculation():
    rng = np.random.default_rng(0)
    rewards, scores = rng.random((80, 13)), rng.integers(6, size=(80, 13)).astype(float)
    sets, best = rng.random((80, 13)) < 0.6 * rewards**2, rng.integers(13, size=80)
    sets[np.arange(80), rewards.argmax(axis=1)] |= ~sets.any(axis=1)
    got = user_metrics(rewards, scores, np.sort(scores), sets, best, Goal(5, 0.4, 0.04))
    del got["gain"], got["best_gain"]
    for user, (row, chosen) in enumerate(zip(rewards, sets, strict=True)):
        gaps = row.max() - row
        near, far = gaps <= 0.04, gaps > 0.4
        assert {name: float(values[user]) for name, values in got.items()} == pytest.approx(
            {
                "best_card_rate": float(gaps[best[user]] == 0),
                "spotlight_reward": row[best[user]],
                "spotlight_regret": gaps[best[user]],
                "spotlight_auc": roc_auc_score(gaps == 0, scores[user]),
                "set_reward": row[chosen].mean(),
                "found_in_low": (chosen & near).sum(),
                "outside_high": (chosen & far).sum(),
                "set_auc": roc_auc_score(near, scores[user]),
                "f1": f1_score(near, chosen),
                "valid_share": float(
                    chosen[near].all() and not chosen[far].any() and chosen.sum() <= 5
                ),
            }
        )
    assert 0.1 < got["valid_share"].mean() < 0.9


@pytest.mark.parametrize(
    ("goal", "chosen", "valid"),
    [
        (Goal(2, 0.5, 0.25), [0, 2], True),
        (Goal(2, 0.5, 0.25), [0, 3], False),
        (Goal(2, 0.5, 0.25), [], False),
        (Goal(2, 0, 0, among_top=2), [0, 2], False),
        (Goal(2, 0, 0, among_top=3), [1, 2], True),
        (Goal(2, 0, 0, among_top=3), [0], False),
    ],
)
def test_validity_follows_the_goal(goal, chosen, valid):
    rewards, sets = np.array([[1, 0.9, 0.8, 0.6]]), np.isin(np.arange(4), chosen)[None]
    got = user_metrics(rewards, rewards, np.sort(rewards), sets, np.array([0]), goal)
    assert got["valid_share"][0] == valid


def test_an_oracle_scores_as_in_the_paper():
    env = gym.make("SFVTransductive-v0", world_seed=3).unwrapped
    world = env.world
    segment = dict(zip(map(bytes, world.users), world.theta.kinds, strict=True))
    scores = world.theta.thetas @ env.problem.target_cards.T

    def answer(users):
        groups = [segment[bytes(user)] for user in users]
        return Recommendation.from_scores(scores, env.problem, groups=groups)

    result = env.evaluate(Scripted(env.problem, answer))
    assert round(result["found_in_low"], 2) == 2.09
    assert [result[name] for name in ("valid_share", "spotlight_reward", "set_auc")] == (
        pytest.approx([1, 1, 1])
    )


def test_sharing_answers_and_the_size_of_calls_change_no_score(monkeypatch):
    rng = np.random.default_rng(0)
    world = World(rng.random((60, 3)), rng.random((400, 3)), lambda users: users)
    env = gym.make("SFVTransductive-v0", world=world).unwrapped
    table = rng.random((2, len(env.problem.target_cards)))

    def shared(users):
        return Recommendation.from_scores(table, env.problem, groups=1 * (users[:, 0] > 0.5))

    def apart(users):
        return Recommendation.from_scores(shared(users).scores, env.problem)

    whole = env.evaluate(Scripted(env.problem, apart))
    monkeypatch.setattr(metrics, "_CELLS_PER_CALL", 100)
    assert env.evaluate(Scripted(env.problem, shared)) == pytest.approx(whole)
    assert env.evaluate(Scripted(env.problem, apart)) == pytest.approx(whole)


def lift_of(means, scores, k):
    """Every user is scored, after one more who only arrives."""
    users = np.arange(-1.0, len(means))[:, None]
    world = World.from_table(None, users, np.vstack([means[0], means]), n_scored=len(means))
    env = gym.make("SFVTransductive-v0", world=world, k=k)

    def answer(users):
        return Recommendation.from_scores(scores[users[:, 0].astype(int)], env.problem)

    return env.evaluate(Scripted(env.problem, answer))["lift"]


def test_lift_is_the_gain_over_random_cards_with_ties_broken_in_every_order():
    rng = np.random.default_rng(0)
    means = rng.random((20, 5)) * rng.lognormal(size=(20, 1))
    scores = rng.integers(3, size=(20, 5)) + (means > means.mean(axis=1, keepdims=True)) * 1.0
    chosen = [
        np.take_along_axis(means[:, order], np.argsort(-scores[:, order], kind="stable")[:, :2], 1)
        for order in map(list, itertools.permutations(range(5)))
    ]
    best = np.sort(means)[:, -2:].mean()
    expected = (np.mean(chosen) - means.mean()) / (best - means.mean())
    assert lift_of(means, scores, 2) == pytest.approx(expected)


def test_lift_is_one_for_the_truth_zero_for_no_opinion_and_free_of_the_unit():
    means = np.tile([1.0, 2, 3, 10], (3, 1))
    assert lift_of(means, means, 1) == pytest.approx(1)
    assert lift_of(means, np.zeros((3, 4)), 1) == pytest.approx(0)
    assert lift_of(means, -means, 1) == pytest.approx(lift_of(1e6 + 7 * means, -means, 1))
    assert lift_of(means, -means, 1) == pytest.approx((1 - 4) / (10 - 4))
    assert np.isnan(lift_of(means, -means, 4))  # there is no choice to make


def test_users_of_one_segment_are_scored_at_their_own_levels():
    model = RewardModel([[1.0, 0.5]], np.zeros(4, int), levels=[1, 1, 1, 10])
    world = World.from_model(None, np.ones((4, 1)), model)
    env = gym.make("SFVTransductive-v0", world=world, k=1, eps_high=1, eps_low=0.6)

    def second_card(users):
        return Recommendation.from_scores([[0, 9.0]], env.problem, groups=[0] * len(users))

    result = env.evaluate(Scripted(env.problem, second_card))
    assert (result["spotlight_regret"], result["valid_share"]) == ((0.5 + 5) / 2, 0.5)


def test_the_scored_users_are_as_many_as_asked_and_spread_over_the_held_out_ones():
    means = np.arange(200.0)[:, None] * [1, 0]
    world = World.from_table(None, np.arange(200.0)[:, None], means)
    env, asked = gym.make("SFVTransductive-v0", world=world, scored_users=4), []

    def answer(users):
        asked.extend(users[:, 0])
        return Recommendation.from_scores(np.tile([1.0, 0], (len(users), 1)), env.problem)

    assert env.evaluate(Scripted(env.problem, answer))["spotlight_reward"] == np.mean(asked)
    assert asked == [100, 125, 150, 175]
    assert len(gym.make(env.spec.id, world=world, scored_users=10**6).scored_users) == 100
