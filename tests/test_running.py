import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

import sfv_gym
from agents import AAT, USST, Uniform

RNG = np.random.default_rng(0)
WORLD = sfv_gym.World(
    RNG.random((60, 3)),
    RNG.random((600, 1)),
    lambda users: np.where(users < 0.4, [1, 0, 0], [0, 1, 0]),
    budget=600,
)


def make():
    return gym.make("SFVTransductive-v0", world=WORLD)


def run(env, agent_class=USST, **options):
    return sfv_gym.run(env, agent_class(env.unwrapped.problem, seed=0), seed=0, **options)


@pytest.mark.parametrize("agent_class", [Uniform, USST, AAT])
def test_batches_equal_the_plain_loop(agent_class):
    env = make()
    agent, (user, _) = agent_class(env.unwrapped.problem, seed=0), env.reset(seed=0)
    ended = False
    while not (ended or agent.done):
        card = agent.act(user)
        following, reward, ended, _, info = env.step(card)
        agent.observe(user, card, reward, info)
        user = following
    assert run(make(), agent_class).metrics == pytest.approx(env.unwrapped.evaluate(agent))


@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper], ids=["batched", "wrapped"])
def test_a_checkpoint_equals_a_shorter_run_and_disturbs_nothing(wrap):
    result = run(wrap(make()), AAT, checkpoints=[0, 100, 10_000])
    assert result.metrics == pytest.approx(run(make(), AAT).metrics)
    assert result.curve[1] == pytest.approx({"step": 100, **run(make(), AAT, steps=100).metrics})
    assert result.curve[2] == {"step": 10_000, **result.metrics}


def test_wrappers_of_length_rewards_and_actions_are_honoured():
    plain = run(make(), history=True)
    assert run(wrappers.TimeLimit(make(), 50)).metrics["samples"] == 50
    negated = run(wrappers.TransformReward(make(), lambda reward: -reward), history=True)
    assert negated.history.rewards == pytest.approx(-plain.history.rewards)
    assert negated.metrics["spotlight_auc"] < 0.1 < 0.9 < plain.metrics["spotlight_auc"]
    stuck = run(wrappers.TransformAction(make(), lambda action: 0, None), history=True)
    means = WORLD.cards[WORLD.scenarios["target_in_explore"].explore[0], :2]
    expected = np.where(stuck.history.observations[:, 0] < 0.4, *means)
    assert np.std(stuck.history.rewards - expected) == pytest.approx(0.1, rel=0.15)


class Flipped(gym.Wrapper):
    def reset(self, **options):
        user, info = self.env.reset(**options)
        return 1 - user, info

    def step(self, action):
        user, *rest = self.env.step(action)
        return 1 - user, *rest


@pytest.mark.parametrize(
    "wrap",
    [
        Flipped,
        lambda env: wrappers.TransformObservation(env, lambda user: 100 - 50 * user, None),
        lambda env: wrappers.TimeLimit(Flipped(wrappers.TimeLimit(env, 250)), 500),
    ],
)
def test_scored_users_pass_through_wrappers_of_observations(wrap):
    assert run(wrap(make())).metrics["valid_share"] > 0.95


def test_an_agent_s_own_reset_cannot_change_who_arrives():
    class Restarting(Uniform):
        def learn(self, env, steps=None):
            env.reset(seed=99)
            super().learn(env, steps)
            env.reset()

    assert run(make(), Restarting).metrics == run(make(), Uniform).metrics
