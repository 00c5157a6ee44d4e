"""What the base class gives a third party's agent."""

from dataclasses import dataclass, field

import numpy as np
import pytest

import agents
from sfv_gym import Agent, Problem, Recommendation, World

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


def test_predict_never_passes_off_a_target_as_an_explorable_card():
    agent = Delegating(PROBLEM, seed=0)
    assert agent.predict(USERS, deterministic=True)[0].tolist() == agent.act(USERS).tolist()


@pytest.mark.parametrize("seed", [-1, 1.5, "a"])
def test_a_bad_seed_is_named(seed):
    with pytest.raises(ValueError, match="seed must"):
        Delegating(PROBLEM, seed=seed)
