"""What the base class gives a third party's agent."""

import subprocess
import sys
from dataclasses import dataclass, field

import numpy as np
import pytest

import agents
from sfv_gym import Agent, Problem, Recommendation, World
from sfv_gym.community import CommunityProblem
from sfv_gym.core.delay import late_feedback

PROBLEM = Problem(np.eye(5), np.eye(5)[:2], 1)
USERS = np.zeros((20, 1))


@dataclass(frozen=True)
class Note:
    size: int
    double: int = field(init=False)

    def __post_init__(self):
        vars(self).update(double=2 * self.size)


class Delegating(Agent):
    def __init__(self, problem, *, seed=None):
        super().__init__(problem, seed=seed)
        self.inner, self.note = agents.RAGE(problem, seed=seed), Note(3)

    def act(self, users):
        return self.inner.act(users)

    def observe(self, users, actions, rewards, info=None):
        self.inner.observe(users, actions, rewards)

    def recommend(self, users, cards=None):
        return Recommendation.from_scores(np.tile([0, 1], (len(users), 1)), self.problem)


@pytest.mark.parametrize("load", [agents.load, Delegating.load])
def test_an_agent_that_holds_another_resumes(load, tmp_path):
    agent = Delegating(PROBLEM, seed=0)
    agent.observe(USERS, agent.act(USERS), np.arange(20))
    agent.save(tmp_path / "agent")
    twin = load(tmp_path / "agent")
    assert twin.act(USERS).tolist() == agent.act(USERS).tolist()
    assert twin.note.double == 6


def test_state_that_could_not_be_loaded_is_refused_and_the_last_save_is_kept(tmp_path):
    agent = Delegating(PROBLEM, seed=0)
    agent.save(tmp_path / "agent")
    agent.note = World(np.eye(5), USERS, np.ones(5))
    with pytest.raises(ValueError, match="Cannot save a World"):
        agent.save(tmp_path / "agent")
    assert agents.load(tmp_path / "agent").note == Note(3)


def test_state_that_refers_back_to_its_agent_is_refused(tmp_path):
    agent = Delegating(PROBLEM, seed=0)
    agent.note = {"owner": agent}
    with pytest.raises(ValueError, match="refers back"):
        agent.save(tmp_path / "agent")


class Knowing(Agent):
    """Shows random cards, and ranks the targets by the first feature, which is the truth."""

    def act(self, users):
        return self.rng.integers(len(self.problem.explore_cards), size=len(users))

    def observe(self, users, actions, rewards, info=None):
        pass

    def recommend(self, users):
        scores = self.problem.target_cards[:, 0] - 1000
        return Recommendation.from_scores(np.tile(scores, (len(users), 1)), self.problem)


CARDS = np.random.default_rng(0).random((30, 3))
CARDS[:, 0] = np.arange(30)


@pytest.mark.parametrize("ids", [False, True])
@pytest.mark.parametrize(
    ("explore", "targets", "best"),
    [
        (range(30), range(30), 29),
        (range(29, -1, -1), range(10, 20), 19),
        (range(10, 20), range(30), 19),
        (range(15), range(10, 30), 14),
        (range(19, 9, -1), range(20, 30), 19),
    ],
    ids=["same", "target_in_explore", "explore_in_target", "overlap", "disjoint"],
)
def test_a_deterministic_prediction_follows_the_recommendation(explore, targets, best, ids):
    names = {"explore_ids": explore, "target_ids": targets} if ids else {}
    problem = Problem(CARDS[explore], CARDS[targets], 1, **names)
    for seed in range(3):
        agent = Knowing(problem, seed=seed)
        assert {explore[x] for x in agent.predict(USERS, deterministic=True)[0]} == {best}
        assert explore[agent.predict(USERS[0], deterministic=True)[0]] == best


def test_predict_never_passes_off_a_target_as_an_explorable_card():
    agent = Delegating(Problem(np.eye(5)[::-1], np.eye(5)[:2], 1), seed=0)
    assert set(agent.predict(USERS, deterministic=True)[0]) == {3}


class LeastMet(Agent):
    def act(self, observation):
        return int(observation[:-1].argmin())

    def observe(self, observation, action, reward, info=None):
        pass


class Wandering(LeastMet):
    def act(self, observation):
        return int(self.rng.integers(len(observation) - 1))


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_community_agent_predicts_for_a_batch(deterministic):
    agent = LeastMet(CommunityProblem(3, 9))
    seen = np.array([[2, 0, 1, 6], [1, 1, 0, 7]], np.float32)
    assert agent.predict(seen, deterministic=deterministic)[0].tolist() == [1, 2]


def test_a_random_community_agent_does_not_replay_one_draw_and_is_left_as_it_was():
    agent, twin = (Wandering(CommunityProblem(3, 9), seed=0) for _ in range(2))
    chosen = [agent.predict(np.zeros((1, 4)), deterministic=True)[0].item() for _ in range(300)]
    assert np.bincount(chosen).min() > 70
    assert agent.rng.random() == twin.rng.random()


def test_only_an_observe_that_does_not_read_late_feedback_is_handed_it():
    class Unaware(LeastMet):
        def observe(self, users, actions, rewards, info=None):
            self.heard = np.ravel(rewards).tolist()

    class Reading(Unaware):
        reads_late_feedback = True

        def observe(self, users, actions, rewards, info=None):
            self.heard = rewards, late_feedback(info)[2].tolist()

    for cls, expected in (Unaware, [1, 2]), (Reading, (3, [1, 2])):
        agent = cls(PROBLEM)
        agent.observe(USERS[0], 0, 3, {"feedback": (USERS[:2], [1, 1], [1, 2])})
        assert agent.heard == expected


@pytest.mark.parametrize("seed", [-1, 1.5, "a"])
def test_a_bad_seed_is_named(seed):
    with pytest.raises(ValueError, match="seed must"):
        Delegating(PROBLEM, seed=seed)


def test_a_saved_problem_is_known_to_a_program_that_imports_only_the_base_class(tmp_path):
    LeastMet(CommunityProblem(3, 9)).save(tmp_path / "agent")
    code = """
import sfv_gym
class LeastMet(sfv_gym.Agent):
    act = observe = print
assert LeastMet.load("agent").problem.budget == 9
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)
