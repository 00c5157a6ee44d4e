"""The four algorithms and their settings, each the best of up to a dozen tries."""

# ruff: noqa: RUF012  (`RLAgent` declares the settings as class variables)

from __future__ import annotations

import numpy as np
from gymnasium.spaces import Box, Discrete

from agents.basis import Basis
from agents.rl.base import RLAgent
from sfv_gym.stats.arrays import Floats

_BUFFER = 100_000  # Stable-Baselines3's default of a million steps is far past our budgets
_NARROW = {"log_std_init": -1.0}  # the default spread of 1 is mostly clipped by the action's bounds
# A few thousand steps are too few for hidden layers before a noisy preference vector.
_LINEAR = {**_NARROW, "net_arch": {"pi": [], "vf": [32]}}
# What counts is the ranking at the end, and not the reward on the way, so they explore a lot.
_CARDS = {"ent_coef": 0.5, "policy_kwargs": {"net_arch": [32]}}
_SAC = {"buffer_size": _BUFFER, "batch_size": 128, "policy_kwargs": {"net_arch": [64, 64]}}
_DQN = {"buffer_size": _BUFFER, "batch_size": 64, "train_freq": 8, "learning_rate": 3e-3}


class PPO(RLAgent):
    """Proximal policy optimisation (Schulman et al. 2017).

    Args:
        problem: A short-video or a community problem.
        seed: Fixes its first weights and every draw.
        actions: On short videos, `"cards"` (the default) or `"preferences"`.
        **options: Keywords of Stable-Baselines3's `PPO`, which replace our settings.

    Raises:
        ModuleNotFoundError: The extra `rl` is not installed.
        ValueError: It cannot take the problem's actions, or an option is refused.
    """

    algorithm = "PPO"
    video = {**_CARDS, "n_steps": 256, "n_epochs": 6, "batch_size": 128, "learning_rate": 3e-3}
    preferences = {"n_steps": 128, "n_epochs": 4, "learning_rate": 1e-3, "policy_kwargs": _LINEAR}
    community = {"n_steps": 64, "n_epochs": 4, "learning_rate": 3e-3, "policy_kwargs": _NARROW}


class A2C(RLAgent):
    """Advantage actor-critic (Mnih et al. 2016).

    Args:
        problem: A short-video or a community problem.
        seed: Fixes its first weights and every draw.
        actions: On short videos, `"cards"` (the default) or `"preferences"`.
        **options: Keywords of Stable-Baselines3's `A2C`, which replace our settings.

    Raises:
        ModuleNotFoundError: The extra `rl` is not installed.
        ValueError: It cannot take the problem's actions, or an option is refused.
    """

    algorithm = "A2C"
    video = {**_CARDS, "n_steps": 32, "learning_rate": 3e-3}
    preferences = {"n_steps": 16, "learning_rate": 1.5e-3, "policy_kwargs": _LINEAR}
    community = {"n_steps": 16, "policy_kwargs": _NARROW}


class SAC(RLAgent):
    """Soft actor-critic (Haarnoja et al. 2018). It cannot choose single community visits.

    Args:
        problem: A short-video or a community problem.
        seed: Fixes its first weights and every draw.
        actions: Only `"preferences"`.
        **options: Keywords of Stable-Baselines3's `SAC`, which replace our settings.

    Raises:
        ModuleNotFoundError: The extra `rl` is not installed.
        ValueError: It cannot take the problem's actions, or an option is refused.
    """

    algorithm = "SAC"
    accepts = (Box,)
    video = {**_SAC, "train_freq": 16, "learning_rate": 1e-3, "ent_coef": 0.2}
    community = {**_SAC, "train_freq": 4, "learning_rate": 3e-3, "ent_coef": 0.05}


class DQN(RLAgent):
    """Deep Q-learning (Mnih et al. 2015). It cannot split a round's budget.

    On short videos it has a value for each explorable card. It ranks any card by the least-squares
    fit of a user's values to the card features.

    Args:
        problem: A short-video or a community problem.
        seed: Fixes its first weights and every draw.
        actions: Only `"cards"`.
        **options: Keywords of Stable-Baselines3's `DQN`, which replace our settings.

    Raises:
        ModuleNotFoundError: The extra `rl` is not installed.
        ValueError: It cannot take the problem's actions, or an option is refused.
    """

    algorithm = "DQN"
    accepts = (Discrete,)
    video = {
        **_DQN,
        "train_freq": 4,
        "learning_rate": 2e-3,
        "exploration_fraction": 1.0,
        "exploration_final_eps": 0.5,
    }
    community = {**_DQN, "exploration_final_eps": 0.02}

    def _score(self, seen: Floats, cards: Floats) -> Floats:
        # Values are linear in the last hidden layer, so that layer's weights are fitted in their
        # place, and the (users, explorable cards) table of values is never built.
        network, whitener = self.model.q_net, self.problem.span.whitener
        *body, head = network.q_net
        hidden = network.obs_to_tensor(seen)[0]
        for layer in body:
            hidden = layer(hidden).detach()
        weights, biases = (part.detach().cpu().numpy() for part in (head.weight, head.bias))
        spread, mean = self._rewards.spread, self._rewards.mean
        basis = Basis.with_constant(self.problem.explore_cards @ whitener)
        explore = basis.features(basis.cards)
        fit = np.vstack([spread * weights.T, spread * biases + mean]) @ explore / len(explore)
        scores = fit @ basis.features(cards @ whitener).T
        return np.asarray(hidden.cpu().numpy() @ scores[:-1] + scores[-1])
