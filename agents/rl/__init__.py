"""Stable-Baselines3's agents. Importing them needs no extra; building one needs `rl`."""

from agents.rl.algorithms import A2C, DQN, PPO, SAC

__all__ = ["A2C", "DQN", "PPO", "SAC"]
