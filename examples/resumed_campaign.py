"""A campaign over several days: each day loads the agent, serves users, and saves it.

A day's view times arrive the next morning, and a tenth never do. A made-up world stands in for
the real users.
"""

import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

import agents

env = gym.make("sfv_gym:SFVTransductive-v0", world="boxes", budget=10_000).unwrapped
env.reset(seed=0)
rng = np.random.default_rng(1)

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "campaign.npz")
    agents.AAT(env.problem, seed=0).save(path)
    yesterday = None
    for day in range(1, 6):
        agent = agents.load(path)
        if yesterday:
            agent.observe(*yesterday)

        users = env.upcoming(2000)
        shown = agent.act(users)
        view_times = env.step_batch(shown)
        arrived = rng.permutation(len(users))[:1800]
        yesterday = users[arrived], shown[arrived], view_times[arrived]

        agent.save(path)
        valid_share = env.evaluate(agent)["valid_share"]
        print(f"day {day}: {agent.samples:5} view times known, valid sets for {valid_share:.0%}")

print("For the last user:", agent.recommend(users[-1:]).cards_for(0))
