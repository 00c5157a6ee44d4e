"""The best-card instances of the linear bandit literature: one kind of user, and noise 1."""

from __future__ import annotations

import math

import numpy as np

from sfv_gym.core.validation import real_number, whole_number
from sfv_gym.stats.arrays import MAX_CARDS, MAX_FEATURES, MAX_TARGETS, Floats
from sfv_gym.stats.goal import Goal
from sfv_gym.video.worlds.world import World

__all__ = ["circle", "soare", "sphere", "transductive"]

BUDGET = 50_000_000  # more than any built-in rule needs to stop at the default sizes
_INSTANCE_STREAM = 0x49_4E_53  # keeps these draws apart from an agent's with the same seed


def soare(dimension: int = 5, angle: float = 0.01) -> World:
    """Soare et al. (2014): the axes, and a card at `angle` from the best one.

    The card that tells those two apart is the second axis, which earns nothing.

    Args:
        dimension: the number of axes.
        angle: in radians. A smaller one is harder.

    Returns:
        The world.

    Raises:
        ValueError: if an argument is out of range.
    """
    axes = np.eye(whole_number("dimension", dimension, 2, MAX_FEATURES))
    cards = np.vstack([axes, _tilted(axes[0], axes[1], angle)])
    return _world(cards, cards, 2 * axes[0])


def transductive(dimension: int = 40, angle: float = 0.1) -> World:
    """Fiez et al. (2019): only the axes may be shown.

    The targets are the first half of the axes, and each of those tilted toward one of the others.

    Args:
        dimension: the number of axes.
        angle: the tilt in radians. A smaller one is harder.

    Returns:
        The world.

    Raises:
        ValueError: if `dimension` is odd.
    """
    axes = np.eye(whole_number("dimension", dimension, 2, MAX_FEATURES))
    if len(axes) % 2:
        raise ValueError(f"dimension must be even, got {dimension!r}")
    first, second = np.split(axes, 2)
    return _world(axes, np.vstack([first, _tilted(first, second, angle)]), axes[0])


def circle(n_cards: int = 200, *, seed: int = 0) -> World:
    """Many cards on a circle: the best at angle 0, one at 3π/4, and a crowd just past π/4.

    Args:
        n_cards: the number of cards.
        seed: fixes the crowd's angles.

    Returns:
        The world.

    Raises:
        ValueError: if an argument is out of range.
    """
    crowd = _generator(seed).uniform(0, 0.1, whole_number("n_cards", n_cards, 3, MAX_TARGETS) - 2)
    angles = np.r_[0, 3 * np.pi / 4, np.pi / 4 + crowd]
    cards = np.column_stack([np.cos(angles), np.sin(angles)])
    return _world(cards, cards, cards[0])


def sphere(
    dimension: int = 20, n_explore: int = 200, n_targets: int = 50, *, seed: int = 0
) -> World:
    """Random unit vectors, with separate explorable cards and targets. θ is the first target.

    Args:
        dimension: the number of features.
        n_explore: the number of explorable cards.
        n_targets: the number of targets.
        seed: fixes the cards.

    Returns:
        The world.

    Raises:
        ValueError: if an argument is out of range.
    """
    dimension = whole_number("dimension", dimension, 2, MAX_FEATURES)
    n_explore = whole_number("n_explore", n_explore, dimension, MAX_CARDS)
    n_targets = whole_number("n_targets", n_targets, 1, MAX_TARGETS)
    cards = _generator(seed).standard_normal((n_explore + n_targets, dimension))
    cards /= np.linalg.norm(cards, axis=1, keepdims=True)
    return _world(cards[:n_explore], cards[n_explore:], cards[n_explore])


def _tilted(cards: Floats, toward: Floats, angle: float) -> Floats:
    angle = real_number("angle", angle, 0, math.pi)
    return math.cos(angle) * cards + math.sin(angle) * toward


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng([whole_number("seed", seed, 0), _INSTANCE_STREAM])


def _world(explore: Floats, targets: Floats, theta: Floats) -> World:
    users, best_card = np.ones((2, 1)), Goal(k=1, eps_high=0.0, eps_low=0.0)
    return World.with_targets(
        explore, targets, users, theta, noise=1.0, budget=BUDGET, goal=best_card
    )
