"""What live use asks of every agent of our own: any feedback, and stopping at any time."""

import copy
import json

import gymnasium as gym
import numpy as np
import pytest

import agents.rl
from sfv_gym import Agent, Problem, World, run

OURS = [
    getattr(agents, name) for name in agents.__all__ if name not in ("load", *agents.rl.__all__)
]
CARD_AGENTS = [cls for cls in OURS if cls.recommend is not Agent.recommend]
# Their fixed penalty credits part of a linear trend to the cards that were shown, not to new ones.
TEXTBOOK = (agents.LinUCB, agents.EpsilonGreedy)
COMMUNITY_AGENTS = [cls for cls in OURS if cls not in CARD_AGENTS]

RNG = np.random.default_rng(0)
CARDS, THETA = RNG.normal(size=(12, 3)), np.array([1.0, 0.3, -0.2])
TARGETS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0.4, 0.4, 0.4], [-1, 0, 0]])
USERS = RNG.normal([30, 2], [8, 1], (500, 2)).astype(np.float32)
IDS = ["first", "second", "third", "fourth", "fifth"]


def problem(noise=0.5):
    return Problem.best_card(CARDS, TARGETS, 2, noise=noise, target_ids=IDS)


def serve(agent, sizes, seed=0):
    """Act and observe in batches of `sizes`, where 0 is one user on their own."""
    rng, shown = np.random.default_rng(seed), []
    for size in sizes:
        users = USERS[rng.integers(500, size=size or None)]
        actions = agent.act(users)
        agent.observe(users, actions, CARDS[actions] @ THETA + rng.normal(0, 0.5, size or None))
        shown += np.atleast_1d(actions).tolist()
    return shown


def assert_same_future(agent, twin):
    sizes = [0] * 40 + [25, 35]
    assert serve(agent, sizes, 1) == serve(twin, sizes, 1)
    assert agent.recommend(USERS).scores == pytest.approx(twin.recommend(USERS).scores, abs=1e-9)
    assert (agent.done, agent.batch_size) == (twin.done, twin.batch_size)


@pytest.mark.parametrize("cls", CARD_AGENTS)
class TestCardAgents:
    def test_a_day_with_no_users_changes_nothing(self, cls):
        agent = cls(problem(), seed=0)
        agent.observe([], agent.act([]), [])
        assert serve(agent, [30]) == serve(cls(problem(), seed=0), [30])

    @pytest.mark.parametrize("noise", [0.5, None])
    def test_late_shuffled_and_lost_feedback_still_finds_the_best_card(self, cls, noise):
        agent, rng = cls(problem(noise), seed=0), np.random.default_rng(0)
        pending = np.empty((0, 2), int)
        for _ in range(12):
            who = rng.integers(500, size=100)
            fresh = np.column_stack([who, agent.act(USERS[who])])[rng.random(100) > 0.3]
            due, pending = np.array_split(rng.permutation(np.vstack([pending, fresh])), 2)
            rewards = CARDS[due[:, 1]] @ THETA + rng.normal(0, 0.5, len(due))
            agent.observe(USERS[due[:, 0]], due[:, 1], rewards)
            assert agent.batch_size >= 1
        assert (agent.recommend(USERS).best == 0).mean() >= (0.9 if cls in TEXTBOOK else 1)

    @pytest.mark.parametrize("before", [[], [3, 0, 0], [20, 60, 200, 0, 0]], ids=str)
    def test_saved_mid_run_its_next_100_actions_are_the_same(self, cls, before, tmp_path):
        agent = cls(problem(None), seed=0)
        serve(agent, before)
        agent.act(USERS[:7])  # feedback that is still out when the file is written
        agent.save(tmp_path / "agent.npz")
        resumed = agents.load(tmp_path / "agent.npz")
        assert type(resumed) is cls
        assert_same_future(agent, resumed)

    def test_refused_feedback_changes_nothing(self, cls):
        agent = cls(problem(), seed=0)
        serve(agent, [10, 0])
        twin, two = copy.deepcopy(agent), USERS[:2]
        for feedback in [
            (two, [0, 12], [1.0, 1.0]),
            (two, [0, -1], [1.0, 1.0]),
            (two, [0, 1], [1.0, np.nan]),
            (two, [0, 1], [1.0, "x"]),
            (two, [0, 1], [1.0]),
            (two[:, :1], [0, 1], [1.0, 1.0]),
            (two * [1, np.inf], [0, 1], [1.0, 1.0]),
            (two[0], 12, 1.0),
            (two[0], 0.5, 1.0),
            (two[0], 0, np.inf),
            (two[0], 0, None),
        ]:
            with pytest.raises(ValueError, match=r"user|action|reward"):
                agent.observe(*feedback)
        assert_same_future(agent, twin)

    def test_asking_and_empty_batches_change_nothing(self, cls):
        agent = cls(problem(), seed=0)
        serve(agent, [10, 0, 0])
        twin = copy.deepcopy(agent)
        agent.recommend(USERS), agent.predict(USERS[0], deterministic=True)
        agent.observe(USERS[:0], agent.act(USERS[:0]), [])
        assert len(agent.recommend(USERS[:0])) == 0
        assert_same_future(agent, twin)

    def test_it_keeps_none_of_the_callers_arrays(self, cls):
        agent, twin = cls(problem(), seed=0), cls(problem(), seed=0)
        feedback = USERS[:9].astype(float), np.arange(9), CARDS[:9] @ THETA
        twin.observe(*copy.deepcopy(feedback))
        agent.observe(*feedback)
        for array in feedback:
            array[...] = 0
        assert_same_future(agent, twin)

    def test_earlier_observations_rank_old_and_new_cards(self, cls):
        agent, shown = cls(problem(), seed=0), np.arange(500) % 12
        agent.warm_start(USERS, shown, CARDS[shown] @ THETA)
        assert agent.recommend(USERS[:1]).cards_for(0) == ["first"]
        new = np.array([[0, 1, 0], [-2, 0, 0], [2, 0, 0]])
        assert agent.recommend(USERS[:1], new).scores[0] == pytest.approx(
            new @ THETA, abs=0.6 if cls in TEXTBOOK else 0.1
        )

    def test_it_learns_from_clicks(self, cls):
        world = World(np.eye(3), USERS, [0.1, 0.7, 0.2], budget=600)
        env = gym.make("SFVTransductive-v0", world=world, rewards="clicks")
        assert run(env, cls(env.problem, seed=0), seed=0).metrics["best_card_rate"] == 1


@pytest.mark.parametrize("feedback", ["round", "full"])
@pytest.mark.parametrize("env_id", ["CommunityExploration-v0", "CommunityAllocation-v0"])
@pytest.mark.parametrize("cls", COMMUNITY_AGENTS)
def test_a_community_agent_resumes_exactly(cls, env_id, feedback, tmp_path):
    def play(interrupted):
        env = gym.make(env_id, budget=7, rounds=110, feedback=feedback)
        agent, observation, actions = cls(env.problem, seed=0), env.reset(seed=0)[0], []
        for step in range(110):
            if interrupted and step == 10:
                agent.save(tmp_path / "agent.npz")
                agent = agents.load(tmp_path / "agent.npz")
            actions.append(agent.act(observation))
            following, reward, _, _, info = env.step(actions[-1])
            agent.observe(observation, actions[-1], reward, info)
            observation = following
        return actions

    assert np.array_equal(play(interrupted=True), play(interrupted=False))


@pytest.fixture
def saved(tmp_path):
    agent = agents.Uniform(problem(), seed=0)
    serve(agent, [30])
    agent.save(tmp_path / "agent.npz")
    return tmp_path / "agent.npz"


def test_a_damaged_file_is_refused_or_loads_intact(saved):
    content, expected = saved.read_bytes(), agents.load(saved).recommend(USERS[:1]).scores
    for position in range(0, len(content), 37):
        saved.write_bytes(content[:position])
        with pytest.raises(ValueError, match=r"agent\.npz"):
            agents.load(saved)
        saved.write_bytes(
            content[:position] + bytes([content[position] ^ 0xFF]) + content[position + 1 :]
        )
        try:
            agent = agents.load(saved)
        except ValueError:
            continue
        assert np.array_equal(agent.recommend(USERS[:1]).scores, expected)


def test_a_foreign_file_is_refused(tmp_path):
    World(CARDS, USERS, THETA).save(tmp_path / "world.npz")
    np.savez(tmp_path / "arrays.npz", x=np.ones(3))
    np.savez(tmp_path / "pickled.npz", sfv_gym=np.array([print], object))
    (tmp_path / "text.npz").write_text("hello")
    for name, message in {
        "world": "holds a saved world",
        "arrays": "did not write it",
        "pickled": "allow_pickle=False",
        "text": "damaged",
        "absent": "no saved agent",
    }.items():
        with pytest.raises(ValueError, match=message):
            agents.load(tmp_path / f"{name}.npz")


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 99}, "format version 99"), ({"root": {"class": "Popen", "fields": {}}}, "Popen")],
)
def test_a_header_that_we_did_not_write_is_refused(saved, change, message):
    with np.load(saved) as file:
        arrays = dict(file)
    header = json.loads(arrays["sfv_gym"].tobytes()) | change
    np.savez(saved, **arrays | {"sfv_gym": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(ValueError, match=message):
        agents.load(saved)


def test_a_failed_save_leaves_the_last_file(saved, monkeypatch):
    def fill_the_disk(file, *arrays, **options):
        file.write(b"half")
        raise OSError("no space left")

    content = saved.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        agents.load(saved).save(saved)
    assert saved.read_bytes() == content
    assert list(saved.parent.iterdir()) == [saved]
