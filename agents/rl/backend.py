"""Building a Stable-Baselines3 model, and keeping its global state to itself.

This is the one module that needs the extra, so the others import it when they use it.
"""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import gymnasium as gym
import numpy as np

from sfv_gym.stats.threads import one_thread

try:
    import stable_baselines3
    import torch
    from stable_baselines3.common.logger import Logger
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "PPO, A2C, DQN and SAC need Stable-Baselines3, the extra `rl`. In a checkout of sfv-gym, "
        'run: pip install ".[rl]"'
    ) from error


class _Spaces(gym.Env[Any, Any]):
    """Stands in for the environment, of which a model needs only the spaces until it learns."""

    def __init__(self, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> None:
        self.observation_space, self.action_space = observation_space, action_space


def build_model(
    algorithm: str, spaces: tuple[gym.Space[Any], gym.Space[Any]], options: Mapping[str, Any]
) -> Any:
    """An untrained model, with weights drawn from torch's global generator."""
    try:
        model = getattr(stable_baselines3, algorithm)("MlpPolicy", _Spaces(*spaces), **options)
    except (TypeError, AssertionError) as error:
        raise ValueError(f"Stable-Baselines3's {algorithm} refuses its options: {error}") from error
    if not (model.verbose or model.tensorboard_log):
        model.set_logger(Logger(None, []))  # the default one leaves a folder behind at each call
    return model


def read_weights(file: IO[bytes]) -> Any:
    """Tensors and plain containers only, so that the file runs no code."""
    return torch.load(file, map_location="cpu", weights_only=True)


@contextmanager
def sandbox(seed: int = 0) -> Iterator[None]:
    """Run on one thread with the global generators seeded, and then put them back.

    Stable-Baselines3 draws from those of Python, NumPy and torch. Left alone, it would disturb the
    caller's draws and be disturbed by them.
    """
    generator, threads = torch.default_generator, torch.get_num_threads()
    states = random.getstate(), np.random.get_state(), generator.get_state()  # noqa: NPY002
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    generator.manual_seed(seed)
    torch.set_num_threads(1)
    try:
        with one_thread():
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
        generator.set_state(states[2])
        torch.set_num_threads(threads)
