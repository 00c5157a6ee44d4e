import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

import sfv_gym
from agents import AAT, USST, Uniform
from sfv_gym.core.running import CopyError
from sfv_gym.video.envs.env import VideoEnv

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


def test_a_subclass_s_own_step_is_honoured():
    class Silent(VideoEnv):
        def step(self, action):
            user, _, *rest = super().step(action)
            return user, 0.0, *rest

    assert run(Silent(world=WORLD), history=True).history.rewards.tolist() == [0] * 600


class Flipped(gym.Wrapper):
    def reset(self, **options):
        user, info = self.env.reset(**options)
        return 1 - user, info

    def step(self, action):
        user, *rest = self.env.step(action)
        return 1 - user, *rest


class FlippedBelow(gym.Wrapper):
    """Changes only some observations, and not this run's last."""

    def step(self, action):
        user, *rest = self.env.step(action)
        return np.where(user < 0.1, user + 5, user), *rest


def test_a_wrapper_that_changes_only_some_observations_is_noticed():
    seen = []

    class Watching(Uniform):
        def recommend(self, users):
            seen.append(users)
            return super().recommend(users)

    run(FlippedBelow(make()), Watching)
    assert np.vstack(seen)[1:].min() >= 0.1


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


class Logged(gym.Wrapper):
    def __init__(self, env, file):
        super().__init__(env)
        self.file = file

    def step(self, action):
        print(action, file=self.file)
        return self.env.step(action)


def test_loggers_around_a_wrapper_of_observations_meet_only_real_steps(tmp_path):
    rewards = []
    with (tmp_path / "log").open("w") as file:
        env = Logged(wrappers.TransformObservation(make(), lambda user: 1 - user, None), file)
        env = wrappers.TransformReward(env, lambda reward: rewards.append(reward) or reward)
        assert run(env).metrics["valid_share"] > 0.95
    assert len(rewards) == len((tmp_path / "log").read_text().splitlines()) == 600


def test_a_change_of_observations_that_may_hide_in_a_logger_is_refused(tmp_path):
    with (tmp_path / "log").open("w") as file, pytest.raises(ValueError, match="copy of Logged"):
        run(Logged(Flipped(make()), file))


def test_frames_are_collected_around_a_wrapper_of_observations():
    env = gym.make("SFVTransductive-v0", world=WORLD, budget=3, render_mode="ansi_list")
    env = wrappers.NormalizeObservation(env)
    run(env)
    assert len(env.render()) == 4


@pytest.mark.parametrize("how", ["in place", "by assignment"])
def test_an_edited_recommendation_is_scored_as_edited(how):
    class Insistent(Uniform):
        def recommend(self, users):
            advice = super().recommend(users)
            if how == "in place":
                advice.best[:], advice.sets[:] = 3, np.arange(20) == 3
            else:
                advice.best = np.full(len(users), 3)
                advice.sets = np.tile(np.arange(20) == 3, (len(users), 1))
            assert advice.cards_for(0) == [3]
            return advice

    env = make()
    metrics = run(env, Insistent).metrics
    mean = (WORLD.preferences(slice(300, None)) @ env.unwrapped.problem.target_cards[3]).mean()
    assert (metrics["spotlight_reward"], metrics["set_reward"]) == pytest.approx((mean, mean))


def test_a_numpy_seed_is_a_seed():
    env = make()
    assert env.reset(seed=np.int64(4))[0] == env.reset(seed=4)[0]
    result = sfv_gym.run(env, Uniform(env.unwrapped.problem, seed=0), seed=np.int64(0))
    assert result.metrics == run(env, Uniform).metrics


@pytest.mark.parametrize(
    ("name", "value"),
    [("env", gym.make("CartPole-v1")), ("agent", Uniform), ("checkpoints", 4), ("seed", -1)],
)
def test_a_bad_argument_is_named(name, value):
    env = make()
    with pytest.raises(ValueError, match=f"^{name} must"):
        sfv_gym.run(**{"env": env, "agent": Uniform(env.unwrapped.problem), name: value})


def test_an_agent_that_cannot_be_copied_is_refused_at_a_checkpoint_only():
    class Locked(Uniform):
        def __init__(self, problem, *, seed=None):
            super().__init__(problem, seed=seed)
            self.lock = threading.Lock()

    assert run(make(), Locked).steps == 600
    with pytest.raises(CopyError, match="deepcopy failed"):
        run(make(), Locked, checkpoints=[5])


@pytest.mark.parametrize("own_loop", [{}, {"learn": lambda self, env, steps: None}])
def test_a_done_that_is_a_method_is_refused_and_not_taken_for_true(own_loop):
    with pytest.raises(ValueError, match="@property"):
        run(make(), type("Forgetful", (Uniform,), {"done": lambda self: False, **own_loop}))
