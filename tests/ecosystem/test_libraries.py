"""What Gymnasium and Stable-Baselines3 expect of every registered environment."""

import itertools
import multiprocessing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import agents
import sfv_gym
from sfv_gym.video.worlds.presets import PRESETS
from sfv_gym.video.wrappers import PreferenceActions

VIDEO = "SFVTransductive-v0"
IDS = list(sfv_gym.ENVIRONMENTS)
SETTINGS = [
    *((env_id, {}) for env_id in IDS),
    *((VIDEO, {"world": preset}) for preset in PRESETS),
    (VIDEO, {"rewards": "clicks", "budget": 1}),
    (VIDEO, {"world": "sphere", "delay": 1}),
    (VIDEO, {"world": "sphere", "new_world": True}),
    *((env_id, {"rounds": 3, "sizes_known": False, "feedback": "full"}) for env_id in IDS[1:]),
]


def short(env_id):
    """Arguments for episodes of 40 steps."""
    if env_id == VIDEO:
        return {"budget": 40}
    return {"budget": 20, "rounds": 2 if "Exploration" in env_id else 40}


@pytest.fixture
def sb3():
    return pytest.importorskip("stable_baselines3")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("env_id", "arguments"), SETTINGS, ids=str)
def test_gymnasiums_checker_has_no_warning(env_id, arguments):
    check_env(gym.make(env_id, **arguments).unwrapped)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("env_id", "arguments"), SETTINGS, ids=str)
def test_stable_baselines_checker_has_no_warning(env_id, arguments):
    checker = pytest.importorskip("stable_baselines3.common.env_checker")
    checker.check_env(gym.make(env_id, **arguments))


@pytest.mark.filterwarnings("error")
def test_the_preference_wrapper_passes_too():
    checker = pytest.importorskip("stable_baselines3.common.env_checker")
    env = PreferenceActions(gym.make(VIDEO))
    checker.check_env(env)
    assert isinstance(gym.make(env.spec), PreferenceActions)


@pytest.mark.parametrize("env_id", IDS)
def test_a_plain_model_trains_and_is_evaluated(sb3, env_id):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    envs = make_vec_env(env_id, 2, seed=0, env_kwargs=short(env_id))
    for env, steps in ((gym.make(env_id, **short(env_id)), 48), (envs, 96)):
        model = sb3.PPO("MlpPolicy", env, n_steps=48, batch_size=48, n_epochs=1, device="cpu")
        assert model.learn(48).num_timesteps == steps
    assert evaluate_policy(model, envs, 2, return_episode_rewards=True)[1] == [40, 40]


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("name", [name for name in agents.__all__ if name != "load"])
def test_evaluate_policy_takes_our_agents(sb3, name, deterministic):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    cls = getattr(agents, name)
    for env_id in IDS[1:] if cls.recommend is sfv_gym.Agent.recommend else IDS[:1]:
        arguments = short(env_id) | ({"world": "sphere", "budget": 5} if env_id == VIDEO else {})
        envs = make_vec_env(env_id, 2, seed=0, env_kwargs=arguments)
        agent = cls(envs.get_attr("problem")[0], seed=0)
        lengths = evaluate_policy(agent, envs, 2, deterministic, return_episode_rewards=True)[1]
        assert lengths == envs.get_attr("horizon")


def test_evaluate_policy_gives_equally_good_third_parties_the_same_score(sb3):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    class Knowing(agents.Uniform):
        def recommend(self, users):
            scores = np.tile(self.problem.target_cards @ theta, (len(users), 1))
            return sfv_gym.Recommendation.from_scores(scores, self.problem)

    envs = make_vec_env(VIDEO, 2, env_kwargs={"world": "sphere", "budget": 5, "noise": 0})
    problem, theta = envs.get_attr("problem")[0], envs.get_attr("world")[0].preferences([0])[0]
    totals = [evaluate_policy(Knowing(problem, seed=seed), envs, 2)[0] for seed in range(3)]
    assert totals == pytest.approx([5 * (problem.explore_cards @ theta).max()] * 3, rel=1e-5)


def test_subprocess_workers_step(sb3):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import SubprocVecEnv

    envs = make_vec_env(f"sfv_gym:{VIDEO}", 1, seed=4, vec_env_cls=SubprocVecEnv)
    try:
        envs.reset()
        rewards = envs.step([7])[1]
    finally:
        envs.close()
    env = gym.make(VIDEO)
    env.reset(seed=4)
    assert rewards[0] == pytest.approx(env.step(7)[1])


def test_a_spawned_process_makes_and_steps_every_prefixed_id():
    # The child is given source text, so that nothing imports sfv_gym for it.
    script = f"""
import sys, gymnasium
assert "sfv_gym" not in sys.modules
for env_id in {IDS}:
    env = gymnasium.make("sfv_gym:" + env_id)
    env.reset(seed=0)
    assert env.step(env.action_space.sample())[0] in env.observation_space
"""
    child = multiprocessing.get_context("spawn").Process(target=exec, args=(script, {}))
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("make", [gym.make, lambda env_id, **kw: gym.make_vec(env_id, 3, **kw)])
@pytest.mark.parametrize("env_id", IDS)
def test_kept_observations_never_change_and_changing_them_harms_nothing(env_id, make):
    env, twin = make(env_id, **short(env_id)), make(env_id, **short(env_id))
    env.action_space.seed(0)
    kept, copies = [env.reset(seed=0)[0]], []
    scribbled = twin.reset(seed=0)[0]
    for _ in range(40):
        assert np.array_equal(scribbled, kept[-1])
        copies.append(kept[-1].copy())
        scribbled[...] = -5
        action = env.action_space.sample()
        kept.append(env.step(action)[0])
        scribbled = twin.step(action)[0]
    env.reset(seed=1)
    assert np.array_equal(kept[:-1], copies)


@pytest.mark.parametrize("mode", ["vector_entry_point", "sync"])
@pytest.mark.parametrize("env_id", IDS)
def test_sub_environments_and_repetitions_differ_pairwise(env_id, mode):
    envs = gym.make_vec(env_id, 4, vectorization_mode=mode, **short(env_id))
    envs.single_action_space.seed(0)
    actions = [np.array([envs.single_action_space.sample()] * 4) for _ in range(40)]

    def episode(seed):
        envs.reset(seed=seed)
        return [tuple(row) for row in np.array([envs.step(each)[1] for each in actions]).T]

    first = episode(0)
    streams = first + episode(None) + episode(100)
    assert all(a != b for a, b in itertools.combinations(streams, 2))
    assert episode(0) == first
