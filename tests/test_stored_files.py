"""Files that a release has saved must keep opening. Never rewrite those of a release.

`python tests/test_stored_files.py` adds the files that the current format's folder lacks.
With names, such as `SegmentMixture`, it writes those again.
"""

import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import agents
import sfv_gym
from sfv_gym import World
from sfv_gym.core.storage import FORMAT_VERSION
from sfv_gym.video import RewardModel

DATA = Path(__file__).parent / "data"
CURRENT = DATA / f"format-{FORMAT_VERSION}"
COMMUNITY = ["Greedy", "Proportional", "RandomVisits", "EmpiricalMean", "CLCB", "Recapture"]
RL = ["A2C", "DQN", "PPO", "SAC"]
AGENTS = {name: {} for name in agents.__all__ if name[0].isupper()}
AGENTS |= {name: {"policy_kwargs": {"net_arch": [4]}} for name in RL}
AGENTS["AAT-paper"] = {"constants": "paper"}

RNG = np.random.default_rng(0)
CARDS, USERS, RESIDUALS = RNG.random((18, 3)), RNG.random((100, 2)), RNG.normal(size=20)
MEANS, KINDS, LEVELS = RNG.uniform(0.1, 0.4, (100, 18)), np.arange(100) % 3, 0.5 + RNG.random(100)
NAMED = {"card_ids": [f"c{i}" for i in range(18)], "source": {"rows": [1]}, "budget": 300}


def tastes(users):
    return np.where(users.sum(axis=1, keepdims=True) > 1, [1.0, 0, 0], [0, 1.0, 0])


WORLDS = {
    "world": lambda: World(CARDS, USERS, tastes, noise=0.3, residuals=RESIDUALS, **NAMED),
    "world-function": lambda: World.from_function(
        CARDS, USERS, lambda u, c: abs(u[:, :1] - c[:, 0]), drift="gradual", delay=5
    ),
    "world-clicks": lambda: World.from_table(None, USERS, MEANS, rewards="clicks"),
    "world-heavy-tailed": lambda: World.from_table(CARDS, None, MEANS, rewards="heavy_tailed"),
    "world-segments": lambda: World.from_model(
        CARDS,
        USERS,
        RewardModel(MEANS[:3], KINDS, levels=LEVELS, link="scale"),
        rewards="heavy_tailed",
        ratios=np.exp(RESIDUALS).reshape(2, 10),
        ratio_edges=[0.25],
    ),
}


def environment(name, folder):
    if name in COMMUNITY:
        return gym.make("CommunityExploration-v0", rounds=15, feedback="full")
    return gym.make("SFVTransductive-v0", world=folder / "world.npz")


def behaviour(agent, env):
    """What it recommends, and what it does next."""
    observation, _ = env.reset(seed=1)
    found = {"action": int(agent.act(observation))}
    if isinstance(agent.problem, sfv_gym.Problem):
        users, explore = [[0.2, 0.1], [0.9, 0.8]], agent.problem.explore_cards
        scores = agent.recommend(users).scores
        if type(agent).__name__ == "DQN":  # earlier releases fitted its values without an intercept
            values = agent.recommend(users, explore).scores
            scores = values @ np.linalg.pinv(explore).T @ agent.problem.target_cards.T
        found["scores"] = scores.ravel().tolist()
    return found


def episode(world):
    """Two users' true means, and the rewards of some steps, which drift and delay both change."""
    env = gym.make("SFVTransductive-v0", world=world, budget=30)
    env.reset(seed=0)
    rewards = [float(env.step(step % 3)[1]) for step in range(30)]
    return [*world.means([0, 99]).ravel().tolist(), *rewards]


def expected(folder):
    path = folder / "expected.json"
    return json.loads(path.read_text()) if path.exists() else {}


def stored(names):
    found = [(x, name) for x in sorted(DATA.glob("format-*")) for name in expected(x)]
    return [pytest.param(x, name, id=f"{x.name}-{name}") for x, name in found if name in names]


def file_of(name, folder):
    return folder / f"{name}.{'zip' if name in RL else 'npz'}"


@pytest.mark.parametrize(("folder", "name"), stored(AGENTS))
def test_a_stored_agent_opens_as_it_was_and_goes_on(folder, name, tmp_path):
    if name in RL:
        pytest.importorskip("stable_baselines3")
    load, env = getattr(agents, name).load if name in RL else agents.load, environment(name, folder)
    load(file_of(name, folder)).save(file_of(name, tmp_path))
    for place in (folder, tmp_path):
        found, wanted = behaviour(load(file_of(name, place)), env), expected(folder)[name]
        # SegmentMixture is fitted anew to an earlier release's views, and agrees to within noise.
        refitted = name == "SegmentMixture"
        assert refitted or found["action"] == wanted["action"]
        tolerance = 0.2 if refitted else 1e-3
        assert found.get("scores") == pytest.approx(wanted.get("scores"), abs=tolerance)
    result = sfv_gym.run(env, load(file_of(name, folder)), seed=2, steps=100)
    assert result.done or result.steps == 100


@pytest.mark.parametrize(("folder", "name"), stored(WORLDS))
def test_a_stored_world_plays_as_it_did(folder, name):
    assert episode(World.load(file_of(name, folder))) == pytest.approx(expected(folder)[name])


@pytest.mark.parametrize("folder", sorted(DATA.glob("format-*")), ids=lambda path: path.name)
def test_a_stored_linear_world_opens_whole(folder):
    world = World.load(folder / "world.npz")
    assert world.preferences(slice(None)) == pytest.approx(tastes(world.users))
    assert (world.card_ids[3], world.source, len(world.residuals)) == ("c3", {"rows": [1]}, 20)
    assert (world.budget, world.noise, len(world.scenarios)) == (300, 0.3, 4)


def test_the_current_format_has_a_file_of_every_kind():
    assert expected(CURRENT).keys() == {*WORLDS, *AGENTS}


def write(name):
    """Save one world or agent, and return how it behaves."""
    if name in WORLDS:
        world = WORLDS[name]()
        world.save(file_of(name, CURRENT))
        return episode(world)
    env = environment(name, CURRENT)
    agent = getattr(agents, name.split("-")[0])(env.unwrapped.problem, seed=0, **AGENTS[name])
    sfv_gym.run(env, agent, seed=0, steps=240)
    agent.save(file_of(name, CURRENT))
    return behaviour(agent, env)


if __name__ == "__main__":
    CURRENT.mkdir(exist_ok=True)
    known = expected(CURRENT)
    missing = [name for name in [*WORLDS, *AGENTS] if name not in known]
    known |= {name: write(name) for name in sys.argv[1:] or missing}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(known[name])}" for name in sorted(known))
    (CURRENT / "expected.json").write_text(f"{{\n{lines}\n}}\n")
