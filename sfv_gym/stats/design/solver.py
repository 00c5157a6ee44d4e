"""Optimal designs: how often to show each card so that the largest variance is smallest.

With A(λ) = Σ λ_x x xᵀ, the problem is min over λ of max over y of ‖y‖² in A(λ)⁻¹. It is a game
between weights λ on cards and weights μ on directions, and both players take multiplicative steps.
For any μ, with W = Σ μ_y y yᵀ, no design has a value below tr(WA⁻¹)² / max_x xᵀA⁻¹WA⁻¹x. That
bound is the certificate.
"""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from sfv_gym.stats.arrays import (
    MAX_CARDS,
    MAX_TARGETS,
    Floats,
    Ints,
    as_cards,
    blocks,
    distinct_rows,
    squared_distances,
    squared_norms,
)
from sfv_gym.stats.least_squares import information, inverse_root
from sfv_gym.stats.span import Span
from sfv_gym.stats.threads import one_thread

MAX_STEPS = 20_000
_SCAN_EVERY = 10  # steps between two searches of all the pairs
# Long steps and momentum are faster but can circle, so they fade to the plain steps (rate 1 for
# directions, 1/2 for cards) over about this many.
_PATIENCE = 800
_FLOOR = 1e-9  # of the largest weight; a card or direction at the floor can still come back
_LEAST_GAIN, _LONGEST_STEP = 1e-3, 3.0  # bound the fall and the rise of a weight in one step


@dataclass(frozen=True, eq=False)
class Design:
    """How often to show each card, and how good that is.

    Attributes:
        weights: Each card's share of the samples. They sum to 1.
        value: The largest variance that these weights give, for one sample and noise 1.
        lower_bound: No design has a smaller value than this.
    """

    weights: Floats
    value: float
    lower_bound: float


def xy_design(explore_cards: ArrayLike, target_cards: ArrayLike, tolerance: float = 0.01) -> Design:
    """Find the design with the smallest largest variance of a difference of two targets.

    Args:
        explore_cards: The cards that may be shown, of shape (cards, features).
        target_cards: The cards to compare, of shape (targets, features).
        tolerance: The share by which the value may exceed the lower bound.

    Returns:
        The design. It is within `tolerance` unless 20,000 steps do not get there, and its value and
        lower bound are true either way.

    Raises:
        ValueError: A table is malformed, `tolerance` is not positive, or the explorable cards do
            not span the differences of the targets.

    Examples:
        >>> from sfv_gym.stats import xy_design
        >>> design = xy_design([[1, 0], [0, 1]], [[0, 0], [3, 1]])
        >>> design.weights.round(2).tolist(), round(design.value)
        ([0.75, 0.25], 16)
    """
    explore, targets = _checked(
        tolerance, MAX_TARGETS, explore_cards=explore_cards, target_cards=target_cards
    )
    with one_thread():
        span = Span.of(explore)
        span.require("target_cards", targets)
        centred = (targets - targets[0]) @ span.whitener
        return pair_design(explore @ span.whitener, centred, tolerance)


def minimax_design(
    cards: ArrayLike,
    directions: ArrayLike,
    tolerance: float = 0.01,
    start: Floats | None = None,
    max_steps: int = MAX_STEPS,
) -> Design:
    """Find the design with the smallest largest variance of some directions.

    Args:
        cards: The cards that may be shown, of shape (cards, features).
        directions: One direction a row. The cards themselves give the G-optimal design.
        tolerance: The share by which the value may exceed the lower bound.
        start: Weights to start from, such as those for similar directions.
        max_steps: The most steps to take.

    Returns:
        The best design that it found, with a lower bound on the optimum.

    Raises:
        ValueError: A table is malformed, `tolerance` is not positive, or the cards do not span the
            directions.
    """
    explore, rows = _checked(tolerance, MAX_CARDS, cards=cards, directions=directions)
    with one_thread():
        span = Span.of(explore)
        span.require("the directions and 0", np.vstack([0 * rows[0], rows]))
        whitened = explore @ span.whitener, rows @ span.whitener
        return direction_design(*whitened, tolerance, start, max_steps)


def _checked(tolerance: float, most: int, **tables: ArrayLike) -> tuple[Floats, Floats]:
    """Two tables with the same features, of which the second has at `most` so many rows."""
    if not (isinstance(tolerance, Real) and tolerance > 0):
        raise ValueError(f"tolerance must be positive, got {tolerance!r}")
    columns = [list(x.columns) for x in tables.values() if hasattr(x, "columns")]
    if columns[1:] not in ([], columns[:1]):
        raise ValueError(f"{' and '.join(tables)} must have the same columns, in the same order")
    (first, cards), (second, others) = tables.items()
    checked = as_cards(first, cards)
    return checked, as_cards(second, others, checked.shape[1], most)


@one_thread()
def pair_design(
    cards: Floats,
    targets: Floats,
    tolerance: float = 0.01,
    start: Floats | None = None,
    max_steps: int = MAX_STEPS,
    prune: bool = True,
) -> Design:
    """`xy_design` without its checks, for whitened cards; optionally warm-started.

    Without `prune` the tiniest weights are left in, which is quicker.
    """
    targets = targets[distinct_rows(targets)[0]]
    goal = _Pairs(targets - targets.mean(axis=0))
    design = _solve(cards, goal, tolerance, start, max_steps)
    return _pruned(cards, goal, design, tolerance) if prune else design


@one_thread()
def direction_design(
    cards: Floats,
    directions: Floats,
    tolerance: float = 0.01,
    start: Floats | None = None,
    max_steps: int = MAX_STEPS,
) -> Design:
    """`minimax_design` without its checks, for whitened cards."""
    goal = _Directions(directions)
    return _pruned(cards, goal, _solve(cards, goal, tolerance, start, max_steps), tolerance)


class _Player:
    """Weights that follow multiplicative steps, with momentum."""

    def __init__(self, weights: Floats) -> None:
        self.weights = weights / weights.sum()
        self.velocity = np.zeros(len(weights))

    def step(self, gains: Floats, rate: float, momentum: float = 0.0) -> None:
        """`gains` are relative to their weighted mean."""
        pull = rate * np.log(np.maximum(gains, _LEAST_GAIN))
        if momentum:
            # Momentum that opposes the pull is dropped, which stops it from overshooting.
            pull += momentum * self.velocity * (self.velocity * pull > 0)
            self.velocity = pull
        weights = self.weights * np.exp(np.minimum(pull, _LONGEST_STEP))
        weights = np.maximum(weights, _FLOOR * weights[weights.argmax()])
        self.weights = weights / weights.sum()


class _Directions:
    """A fixed list of directions, all of them in play."""

    def __init__(self, rows: Floats) -> None:
        self.rows = rows
        self.player = _Player(np.ones(len(rows)))

    def worst(self, root: Floats) -> float:
        """The largest variance, over every direction, for the design with A⁻¹ = root @ root.T."""
        return float(squared_norms(self.rows @ root).max())

    def refresh(self, root: Floats) -> float:
        """`worst`, after bringing into play the directions that need it."""
        return self.worst(root)


class _Pairs(_Directions):
    """All differences of targets. Only those that have mattered lately are in play."""

    def __init__(self, targets: Floats) -> None:
        self.targets = targets
        self.keys: Ints = np.empty(0, np.int64)

    def worst(self, root: Floats) -> float:
        return float(self._farthest(root)[1].max())

    def refresh(self, root: Floats) -> float:
        partners, variances = self._farthest(root)
        n = len(partners)
        own = np.arange(n)
        keys = np.minimum(own, partners) * n + np.maximum(own, partners)
        if len(self.keys):
            weights = self.player.weights
            current = squared_norms(self.rows @ root)
            level = weights @ current
            keep = (weights > 1e-3 / len(weights)) | (current > level)
            new = sorted(set(keys[variances > level].tolist()) - set(self.keys[keep].tolist()))
            self.keys = np.append(self.keys[keep], np.array(new, np.int64))
            self.player = _Player(np.append(weights[keep], np.full(len(new), 0.1 / len(self.keys))))
        else:
            self.keys = np.unique(keys)
            self.player = _Player(np.ones(len(self.keys)))
        self.rows = self.targets[self.keys // n] - self.targets[self.keys % n]
        return float(variances.max())

    def _farthest(self, root: Floats) -> tuple[Ints, Floats]:
        """For each target, the one whose difference from it has the largest variance."""
        whitened = self.targets @ root
        partners = np.empty(len(whitened), np.intp)
        for block in blocks(len(whitened), len(whitened), 1 << 21):
            partners[block] = squared_distances(whitened[block], whitened).argmax(axis=1)
        return partners, squared_norms(whitened - whitened[partners])


def _solve(
    cards: Floats, goal: _Directions, tolerance: float, start: Floats | None, max_steps: int
) -> Design:
    uniform = np.full(len(cards), 1 / len(cards))
    player = _Player(uniform if start is None else 0.9 * start + 0.1 * uniform)
    best, value, bound = player.weights, np.inf, 0.0
    for step in range(max_steps + 1):
        root = inverse_root(information(cards, player.weights))
        if step % _SCAN_EVERY == 0 or step == max_steps:
            worst = goal.refresh(root)
            if worst < value:
                best, value = player.weights, worst
            if value <= (1 + 0.9 * tolerance) * bound or step == max_steps or value == 0:
                break
        whitened = goal.rows @ root
        variances = squared_norms(whitened)
        boldness = 1 / (1 + step / _PATIENCE)
        goal.player.step(variances / (goal.player.weights @ variances), 1 + 3 * boldness)
        mean = goal.player.weights @ variances
        if len(whitened) < len(root):
            # With fewer directions than features, it is quicker never to form A⁻¹WA⁻¹.
            gains = (cards @ (root @ whitened.T)) ** 2 @ goal.player.weights
        else:
            pressure = root @ information(whitened, goal.player.weights) @ root.T
            gains = np.einsum("ij,ij->i", cards @ pressure, cards)
        bound = max(bound, mean**2 / gains.max())
        player.step(gains / mean, 0.5, 0.75 * boldness)
    return Design(best, value, min(float(bound), value))


def _pruned(cards: Floats, goal: _Directions, design: Design, tolerance: float) -> Design:
    """Drop the smallest weights, which rounding would waste samples on, if the value allows."""
    allowed = max((1 + tolerance) * design.lower_bound, design.value)
    for threshold in (1e-2, 1e-3, 1e-4, 1e-6):
        weights = np.where(design.weights > threshold * design.weights.max(), design.weights, 0.0)
        weights /= weights.sum()
        value = goal.worst(inverse_root(information(cards, weights)))
        if value <= allowed:
            return Design(weights, value, min(design.lower_bound, value))
    return design
