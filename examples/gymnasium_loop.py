"""The plain Gymnasium loop: explore with AAT, then read its segments and its scores."""

import gymnasium as gym

from agents import AAT

env = gym.make("sfv_gym:SFVTransductive-v0", scenario="disjoint", render_mode="ansi")
agent = AAT(env.unwrapped.problem, seed=0)

obs, info = env.reset(seed=0)
terminated = truncated = False
while not (terminated or truncated or agent.done):
    action = agent.act(obs)
    next_obs, reward, terminated, truncated, info = env.step(action)
    agent.observe(obs, action, reward, info)
    obs = next_obs

print(env.render())
print(agent.segments(), end="\n\n")
metrics = env.unwrapped.evaluate(agent)
for name, value in metrics.items():
    print(f"{name:<20}{value:10.3f}")
