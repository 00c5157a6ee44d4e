"""PPO beside AAT, on the same users, noise and budget. It needs: pip install ".[rl]"."""

import gymnasium as gym

import sfv_gym
from agents import AAT, PPO

env = gym.make("SFVTransductive-v0", scenario="disjoint", budget=4000)
print(f"{'agent':<8}{'users':>8}{'spotlight regret':>18}")
for cls in (PPO, AAT):
    agent = cls(env.unwrapped.problem, seed=0)
    result = sfv_gym.run(env, agent, seed=0, checkpoints=[0, 4000])
    for point in result.curve:
        print(f"{cls.__name__:<8}{point['step']:8}{point['spotlight_regret']:18.3f}")
