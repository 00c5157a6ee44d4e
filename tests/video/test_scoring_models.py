"""`evaluate` on models that have only `predict`."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from sklearn.dummy import DummyClassifier

from sfv_gym import World
from sfv_gym.video import PreferenceActions

RNG = np.random.default_rng(0)
WORLD = World(
    RNG.random((30, 3)),
    RNG.random((200, 1)),
    lambda users: np.where(users < 0.4, [1, 0, 0], [0, 1, 0]),
    budget=64,
)


def expected(chosen, cards):
    means = WORLD.means(slice(WORLD.n_explored, None))[:, cards]
    earned = means[np.arange(len(means)), chosen]
    return {
        "best_card_rate": np.mean(earned == means.max(axis=1)),
        "spotlight_reward": earned.mean(),
        "spotlight_regret": (means.max(axis=1) - earned).mean(),
    }


@pytest.mark.parametrize("scenario", ["target_in_explore", "disjoint"])
@pytest.mark.parametrize("prefers", [False, True])
def test_a_plain_stable_baselines3_model_is_scored_on_its_choice(scenario, prefers):
    sb3 = pytest.importorskip("stable_baselines3")
    env = gym.make("SFVTransductive-v0", world=WORLD, scenario=scenario)
    acting, cards = PreferenceActions(env) if prefers else env, WORLD.scenarios[scenario]
    model = sb3.A2C("MlpPolicy", acting, seed=0, device="cpu").learn(10)
    actions = model.predict(env.scored_users, deterministic=True)[0]
    chosen = acting.scores(actions).argmax(axis=1) if prefers else actions
    wanted = expected(chosen, cards.targets if prefers else cards.explore)
    assert env.evaluate(model) == pytest.approx(wanted)


def test_a_classifier_is_scored_and_an_oracle_is_perfect():
    env = gym.make("SFVTransductive-v0", world=WORLD)
    fixed = DummyClassifier().fit([[0]], [4])
    explore = next(iter(WORLD.scenarios.values())).explore
    assert env.evaluate(fixed) == pytest.approx(expected(4, explore))
    best = env.problem.explore_cards.argmax(axis=0)
    oracle = SimpleNamespace(predict=lambda users: np.where(users[:, 0] < 0.4, *best[:2]))
    assert env.evaluate(oracle)["best_card_rate"] == 1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (object(), "a model with predict"),
        (SimpleNamespace(predict=lambda users: np.full(len(users), 99)), "out of range"),
        (SimpleNamespace(predict=lambda users: np.full(len(users), 0.5)), "must be integers"),
        (SimpleNamespace(predict=lambda users: np.ones((len(users), 9))), "preference vectors"),
    ],
)
def test_what_is_no_choice_of_a_card_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        gym.make("SFVTransductive-v0", world=WORLD).evaluate(model)
