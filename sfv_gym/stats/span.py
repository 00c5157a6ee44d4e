"""The span of the explorable cards: all that showing them can teach."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr

from sfv_gym.stats.arrays import Floats, Ints

# Relative to the largest singular value. Features that were collinear before they were rounded
# to float32 still count as collinear.
RANK_TOLERANCE = 1e-6
# Cards this close to spanning a constant do span it. An offset multiplies what they miss it by.
CONSTANT_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False)
class Span:
    """`cards @ whitener` are coordinates in which the explorable cards have unit second moments.

    That removes collinear features and units. `scale` is each feature's root mean square and
    `blind` (features, features − rank) spans the scaled directions that no card covers.
    """

    whitener: Floats
    scale: Floats
    blind: Floats

    @classmethod
    def of(cls, cards: Floats) -> Span:
        scale = _feature_scale(cards)
        triangle = np.linalg.qr(cards / scale, mode="r")
        _, singular, directions = np.linalg.svd(triangle)
        rank = int((singular > RANK_TOLERANCE * singular[0]).sum())
        if rank == 0:
            raise ValueError("explore_cards are all zero, so showing them teaches nothing")
        whitener = directions[:rank].T * (np.sqrt(len(cards)) / singular[:rank]) / scale[:, None]
        return cls(whitener, scale, directions[rank:].T)

    @property
    def rank(self) -> int:
        return int(self.whitener.shape[1])

    def require(self, name: str, cards: Floats, features: Sequence[str] | None = None) -> None:
        """Refuse `cards` if some difference of two lies outside the span."""
        differences = (cards - cards[0]) / self.scale
        outside = np.abs(differences @ self.blind @ self.blind.T).max(axis=0)
        if outside.max() <= 30 * RANK_TOLERANCE * max(np.abs(differences).max(), 1e-3):
            return
        faulty = np.flatnonzero(outside > 0.05 * outside.max())
        named = [repr(features[i]) if features else f"feature {i}" for i in faulty[:12]]
        raise ValueError(
            f"The explorable cards do not span the differences between {name}, so no amount of "
            f"exploring can rank them. At fault: {', '.join(named)}"
            f"{' and more' if len(faulty) > 12 else ''}. "
            "Add explorable cards that vary in these features, or drop the features."
        )


@dataclass(frozen=True, eq=False)
class Constant:
    """How near whitened cards come to expressing an offset in the rewards.

    `theta` comes closest to a mean of 1 on every card, and misses that by `errors`.
    """

    theta: Floats
    errors: Floats

    @classmethod
    def of(cls, cards: Floats) -> Constant:
        theta = cards.mean(axis=0)
        return cls(theta, 1 - cards @ theta)

    @property
    def size(self) -> float:
        """The root mean square of `errors`."""
        return float(np.sqrt(np.mean(self.errors**2)))

    def is_spanned(self) -> bool:
        return bool(np.abs(self.errors).max() < CONSTANT_TOLERANCE)

    def added_to(self, cards: Floats) -> Floats:
        """`cards` with the part of a constant that they lack, which keeps them whitened."""
        return np.column_stack([cards, (1 - cards @ self.theta) / self.size])


def spanning_rows(cards: Floats, rng: np.random.Generator) -> Ints:
    """A random smallest set of rows with the same span as all of `cards`."""
    scaled = cards / _feature_scale(cards)
    lengths = np.maximum(np.linalg.norm(scaled, axis=1), 1e-300)
    # Random lengths keep the pivots from always being the most unusual cards.
    scaled *= (rng.uniform(0.1, 1, len(cards)) / lengths)[:, None]
    _, pivots = qr(scaled.T, mode="r", pivoting=True)
    return np.asarray(pivots[: Span.of(cards).rank])


def _feature_scale(cards: Floats) -> Floats:
    scale = np.sqrt(np.mean(cards**2, axis=0))
    return np.where(scale > 0, scale, 1.0)
