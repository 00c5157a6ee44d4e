import copy
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import agents
from agents.rl.scaling import standard_observations
from sfv_gym import World, run
from sfv_gym.video.wrappers import PreferenceActions

sb3 = pytest.importorskip("stable_baselines3")
torch = pytest.importorskip("torch")

NAMES = ["PPO", "A2C", "DQN", "SAC"]
VISITS, ROUNDS = "CommunityExploration-v0", "CommunityAllocation-v0"


def video(budget=150):
    """Two opposite tastes, so that a policy must read the user. Units are far from 1."""
    rng = np.random.default_rng(0)
    users = rng.choice([1000.0, 3000.0], (200, 1))
    thetas = np.where(users > 2000, 1, -1) * [100.0, 50, 0]
    cards = rng.normal(size=(40, 3))
    world = World.with_targets(cards[:20], cards[20:], users, thetas, noise=10, budget=budget)
    return gym.make("SFVTransductive-v0", world=world, k=2)


def build(name, env, seed=0, **options):
    return getattr(agents, name)(env.unwrapped.problem, seed=seed, **options)


@pytest.mark.parametrize("name", NAMES)
def test_each_learns_to_rank_cards_that_it_never_showed(name):
    env = video(641)
    result = run(env, build(name, env), seed=0)
    assert result.steps == result.metrics["samples"] == 641
    assert result.metrics["spotlight_auc"] > 0.75  # ignoring the user gives about 0.5


@pytest.mark.parametrize(
    ("name", "env_id", "rounds"),
    [("PPO", VISITS, 40), ("DQN", VISITS, 40), ("PPO", ROUNDS, 500), ("A2C", ROUNDS, 300)],
)
def test_they_beat_random_visits(name, env_id, rounds):
    env = gym.make(env_id, sizes=[1, 2, 40], budget=15, rounds=rounds)
    ours, random = (run(env, build(each, env), seed=0) for each in (name, "RandomVisits"))
    assert ours.steps == random.steps
    assert ours.metrics["regret"] < 0.7 * random.metrics["regret"]


@pytest.mark.parametrize(
    ("name", "fits", "other"), [("DQN", VISITS, ROUNDS), ("SAC", ROUNDS, VISITS)]
)
def test_a_space_that_does_not_fit_is_refused(name, fits, other):
    with pytest.raises(ValueError, match=f"use it on {fits}"):
        build(name, gym.make(other))
    env = gym.make(fits, budget=3, rounds=5)
    agent = build(name, env)
    assert run(env, agent, seed=0).steps == env.horizon
    assert agent.exploit(env.reset()[0]) in env.action_space


@pytest.mark.parametrize("name", NAMES)
def test_a_run_depends_on_its_seeds_alone_and_leaves_no_trace(name):
    def play(seed, **options):
        return run(video(), build(name, video(), seed), seed=0, history=True, **options)

    def globals_now():
        return np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    first = play(0)
    torch.rand(1), np.random.rand()  # noqa: NPY002
    before = globals_now()
    second = play(0, checkpoints=[0, 70, 140])
    assert globals_now() == before
    assert first.metrics == second.metrics
    assert [point["samples"] for point in second.curve] == [0, 70, 140]
    assert not np.array_equal(first.history.actions[:20], play(1, steps=20).history.actions)


@pytest.mark.parametrize("steps", [0, 1, 2, 16, 17])
def test_exactly_the_steps_asked_for_are_taken_and_a_rollout_may_be_short(steps):
    env = video()
    agent = build("A2C", env, n_steps=16)
    assert run(env, agent, seed=0, steps=steps).steps == steps
    assert agent.model._n_updates == (steps > 1)


def test_wrappers_are_honoured():
    env = gym.wrappers.TimeLimit(PreferenceActions(video()), 20)
    assert run(env, build("A2C", env, actions="preferences"), seed=0).steps == 20
    with pytest.raises(ValueError, match="pass actions='preferences'"):
        run(env, build("A2C", env), seed=0)


def test_a_card_s_logit_stays_linear_in_its_features_whatever_the_layers():
    env = video(64)
    agent = build("A2C", env, policy_kwargs={"net_arch": [5, 4]})
    run(env, agent, seed=0)
    seen = torch.tensor(standard_observations(agent._observations, np.array([[1000.0]])))
    logits = agent.model.policy.get_distribution(seen).distribution.logits.detach().numpy()[0]
    scores = agent.recommend([[1000.0]], env.problem.explore_cards).scores[0]
    assert np.corrcoef(logits, scores)[0, 1] == pytest.approx(1, abs=1e-5)


def test_scales_hold_at_any_offset_and_wait_for_the_first_click():
    env = gym.wrappers.TransformReward(video(400), lambda _: 1e6 + 1e-3 * next(clicks))
    clicks, agent = iter([0] * 299 + [1] * 101), build("A2C", env)
    run(env, agent, seed=0)
    assert agent._rewards.spread == pytest.approx(1e-3 * np.std([0] * 299 + [1]), rel=1e-3)


def test_only_allowed_cards_are_shown_and_recommended():
    env, allowed = video(), np.eye(20, dtype=bool)
    agent, users = build("PPO", env), env.world.users[:20]
    assert agent.act(users, allowed).tolist() == list(range(20))
    assert np.array_equal(agent.recommend(users, allowed=allowed).sets, allowed)


def test_cards_may_have_ids_alone():
    world = World.from_table(None, None, np.tile([0.0, 0, 1, 0], (20, 1)), budget=320)
    env = gym.make("SFVTransductive-v0", world=world, k=1)
    assert run(env, build("A2C", env), seed=0).metrics["best_card_rate"] == 1


def test_sac_s_learned_entropy_coefficient_survives_saving_and_copying(tmp_path):
    env = video(150)
    agent = build("SAC", env, ent_coef="auto", learning_rate=0.1)
    run(env, agent, seed=0)
    agent.save(tmp_path / "sac")
    learned = agent.model.log_ent_coef.item()
    assert abs(learned) > 0.01
    for twin in (agents.SAC.load(tmp_path / "sac"), copy.deepcopy(agent)):
        assert twin.model.log_ent_coef.item() == learned


@pytest.mark.parametrize("name", ["PPO", "DQN", "SAC"])
def test_a_released_file_opens_with_its_policy(name):
    folder = Path(__file__).parent / "data" / "format-1"
    agent = getattr(agents, name).load(folder / f"{name}.zip")
    scores, explore = agent.recommend([[20.0]]).scores[0], agent.problem.explore_cards
    if name == "DQN":  # that release fitted its values without an intercept
        values = agent.recommend([[20.0]], explore).scores[0]
        scores = agent.problem.target_cards @ np.linalg.lstsq(explore, values, rcond=None)[0]
    expected = json.loads((folder / "expected.json").read_text())[name]
    assert scores == pytest.approx(expected, abs=1e-5)


def test_dqn_scores_are_the_least_squares_fit_of_its_values():
    env = video()
    agent = build("DQN", env)
    with torch.no_grad():
        values = agent.model.q_net(torch.tensor([[0.5]])).numpy()[0]
    explore = env.problem.explore_cards
    *theta, offset = np.linalg.lstsq(np.c_[explore, np.ones(len(explore))], values, rcond=None)[0]
    scores = agent.recommend([[0.5]]).scores[0]
    assert scores == pytest.approx(env.problem.target_cards @ theta + offset, abs=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_a_saved_or_copied_agent_has_the_same_policy_and_learns_on(name, tmp_path):
    env, path = video(128), tmp_path / "agent"
    agent, users = build(name, env, learning_rate=2e-3), env.world.users
    run(env, agent, seed=0)
    agent.save(path)
    twins = [type(agent).load(path), copy.deepcopy(agent)]
    scores, actions = agent.recommend(users).scores, agent.act(users)
    for twin in twins:
        assert np.array_equal(twin.recommend(users).scores, scores)
        assert np.array_equal(twin.act(users), actions)
    assert run(env, twins[0], seed=1, steps=20).steps == 20
    assert getattr(sb3, name).load(path).learning_rate == 2e-3


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_wrong_files_are_refused_and_run_no_code(tmp_path):
    env = video()
    agent = build("PPO", env)
    agent.save(tmp_path / "ppo")
    agent.model.save(tmp_path / "plain.zip")
    agents.Uniform(env.problem).save(tmp_path / "uniform")
    (tmp_path / "cut").write_bytes((tmp_path / "ppo").read_bytes()[:-200])
    torch.save(Trap(tmp_path / "sprung"), tmp_path / "weights")
    agent.save(tmp_path / "trap")
    with zipfile.ZipFile(tmp_path / "trap", "a") as archive:
        archive.write(tmp_path / "weights", "more.pth")
    for file in ("plain.zip", "uniform", "cut", "trap", "absent"):
        with pytest.raises(ValueError, match="Cannot load"):
            agents.PPO.load(tmp_path / file)
    assert not (tmp_path / "sprung").exists()
    with pytest.raises(ValueError, match="holds a PPO"):
        agents.A2C.load(tmp_path / "ppo")
    for file in ("ppo", "plain.zip"):
        with pytest.raises(ValueError, match="Stable-Baselines3"):
            agents.load(tmp_path / file)


def test_misuse_is_reported():
    env = video()
    with pytest.raises(ValueError, match="learning_rat"):
        build("PPO", env, learning_rat=1)
    with pytest.warns(UserWarning, match="learns only in"):
        build("PPO", env).observe([1000.0], 0, 1.0)


def test_without_the_extra_building_one_says_how_to_install_it():
    script = (
        "import sys; sys.modules['stable_baselines3'] = None\n"
        "from agents import PPO; from sfv_gym import Problem\n"
        "print('imported'); PPO(Problem([[1.0]], [[1.0]], 1))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "imported\n"
    assert 'pip install ".[rl]"' in done.stderr


def test_episodes_shorter_than_a_rollout_are_trained_on():
    env = video(100)
    agent = build("PPO", env)
    lifts = [run(env, agent, seed=seed).metrics["lift"] for seed in range(8)]
    assert lifts[-1] > 0.7
    assert agent.model.n_steps > 100


def test_an_episode_that_a_time_limit_cuts_short_is_trained_on():
    env = gym.wrappers.TimeLimit(video(), 10)
    agent = build("A2C", env, n_steps=16)
    assert (run(env, agent, seed=0).steps, agent.model._n_updates) == (10, 1)
