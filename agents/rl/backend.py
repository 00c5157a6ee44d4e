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

from sfv_gym.stats.arrays import Floats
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


_ENTROPY = "log_ent_coef"
_SHARPNESS = 4.0  # the spread of the logits under the strongest preference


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


def build_card_model(
    algorithm: str, observations: gym.Space[Any], cards: Floats, options: Mapping[str, Any]
) -> Any:
    """An actor-critic whose logit for a card is its last hidden layer times the card's features.

    That layer is then the user's preference vector, and each view teaches about every card.
    """
    given = options.get("policy_kwargs") or {}
    layers = given.get("net_arch", [64, 64])
    layers = layers if isinstance(layers, dict) else {"pi": layers, "vf": layers}
    policy = given | {"net_arch": layers | {"pi": [*layers.get("pi", []), cards.shape[1]]}}
    spaces = observations, gym.spaces.Discrete(len(cards))
    model = build_model(algorithm, spaces, {**options, "policy_kwargs": policy})
    head = model.policy.action_net.requires_grad_(False)
    head.weight.copy_(torch.as_tensor(cards * _SHARPNESS / cards.shape[1] ** 0.5))
    model.policy.mlp_extractor.policy_net[-2].weight.data *= 0.01  # so that it starts nearly even
    return model


@contextmanager
def rollouts_of(model: Any, steps: int) -> Iterator[None]:
    """While it lasts, an on-policy model trains after every `steps` steps."""

    def resize(size: int) -> None:
        if hasattr(model, "rollout_buffer"):  # which is allocated anew for each rollout
            model.n_steps = model.rollout_buffer.buffer_size = size

    usual = model.n_steps
    resize(steps)
    try:
        yield
    finally:
        resize(usual)


def preferences(model: Any, observations: Floats) -> Floats:
    """The last hidden layer of a `build_card_model`."""
    hidden = model.policy.mlp_extractor.forward_actor(model.policy.obs_to_tensor(observations)[0])
    return np.asarray(hidden.detach().cpu().numpy())


def get_weights(model: Any) -> dict[str, Any]:
    """Under the names that they have in a saved file. SAC's entropy coefficient is among them."""
    entropy = {_ENTROPY: getattr(model, _ENTROPY, None)}
    return dict(model.get_parameters(), pytorch_variables=entropy)


def set_weights(model: Any, weights: Mapping[str, Any]) -> None:
    networks = dict(weights)
    entropy = networks.pop("pytorch_variables", {}).get(_ENTROPY)
    model.set_parameters(networks)
    if entropy is not None:
        getattr(model, _ENTROPY).data.copy_(entropy.data)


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
