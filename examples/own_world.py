"""Your own world: cards, users, and a function from users to their preferences."""

import gymnasium as gym
import numpy as np

import sfv_gym
from agents import AAT

rng = np.random.default_rng(0)
cards = rng.random((300, 3))
users = np.column_stack([rng.uniform(15, 65, 5000), rng.exponential(2, 5000)])


def theta(users):
    """Users under 30 like music, and the others like news."""
    return np.where(users[:, :1] < 30, [0.7, 0.0, 0.3], [0.0, 0.7, 0.3])


world = sfv_gym.World(
    cards,
    users,
    theta,
    noise=0.1,
    budget=2000,
    user_feature_names=["age", "hours_a_day"],
    card_feature_names=["music", "news", "comedy"],
    card_ids=[f"video_{i}" for i in range(len(cards))],
)
env = gym.make("SFVTransductive-v0", world=world, scenario="disjoint", k=3)
agent = AAT(env.unwrapped.problem, seed=0)
metrics = sfv_gym.run(env, agent, seed=0).metrics

print(agent.segments())
print(f"Valid sets for {metrics['valid_share']:.0%} of the held-out users")
print("For a 20-year-old:", agent.recommend([[20, 1.5]]).cards_for(0))
