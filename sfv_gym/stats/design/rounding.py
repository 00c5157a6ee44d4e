"""From a design's weights to the cards that are shown."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from sfv_gym.stats.arrays import Floats, Ints

_GOLDEN = (5**0.5 - 1) / 2
_SLICE = 2_048  # showings prepared at a time


def round_design(weights: ArrayLike, samples: int) -> Ints:
    """Turn a design into whole numbers of showings, by Pukelsheim's efficient apportionment.

    With p cards in the support and samples ≥ p, each gets at least (samples − p) times its weight,
    so no variance grows by more than samples / (samples − p).

    Args:
        weights: Each card's share.
        samples: The number of showings in all.

    Returns:
        How often to show each card.

    Raises:
        ValueError: A weight is negative or not finite, all are 0, or `samples` is not a count.
    """
    weights, samples = _as_weights(weights), _as_count("samples", samples)
    support = np.flatnonzero(weights)
    shares = weights[support] / weights.sum()
    counts = np.ceil(max(samples - len(support) / 2, 0) * shares).astype(np.int64)
    while (missing := samples - int(counts.sum())) != 0:
        if missing > 0:
            counts[np.argmin((counts + 1e-9) / shares)] += 1
        else:
            counts[np.argmax(np.where(counts > 0, (counts - 1 + 1e-9) / shares, -np.inf))] -= 1
    rounded = np.zeros(len(weights), np.int64)
    rounded[support] = counts
    return rounded


@dataclass
class Schedule:
    """An endless order of cards in which every prefix follows `weights`.

    Card i is shown at the times (m + phase_i) / weight_i, m = 0, 1, … With whole-number weights,
    each run of Σ weights showings holds exactly those counts.

    Attributes:
        weights: Each card's share, or its number of showings.
        offset: A number between 0 and 1 that shifts the phases.

    Raises:
        ValueError: A weight is negative or not finite, or all are 0.
    """

    weights: Floats | Ints
    offset: float = 0.0
    _slices: int = 0
    _ready: Ints = field(default_factory=lambda: np.empty(0, np.intp))
    _position: int = 0

    def __post_init__(self) -> None:
        self.weights = _as_weights(self.weights)

    def next(self) -> int:
        """Take one card.

        Returns:
            Its index.
        """
        if self._position == len(self._ready):
            return int(self.take(1)[0])
        self._position += 1
        return self._ready.item(self._position - 1)

    def take(self, n: int) -> Ints:
        """Take the next cards.

        Args:
            n: How many.

        Returns:
            Their indices.

        Raises:
            ValueError: `n` is not a count.
        """
        n = _as_count("n", n)
        while (short := self._position + n - len(self._ready)) > 0:
            fresh = self._following(-(-short // _SLICE))
            self._ready, self._position = np.concatenate([self._ready[self._position :], fresh]), 0
        self._position += n
        return self._ready[self._position - n : self._position].copy()

    def _following(self, slices: int) -> Ints:
        cards = np.flatnonzero(self.weights)
        shares = self.weights[cards] / self.weights.sum()
        phases = 0.001 + 0.998 * ((self.offset + _GOLDEN * np.arange(1, len(cards) + 1)) % 1)
        before, after = (
            np.ceil(edge * _SLICE * shares - phases).astype(np.int64)
            for edge in (self._slices, self._slices + slices)
        )
        self._slices += slices
        which = np.repeat(np.arange(len(cards)), after - before)
        turns = np.arange(len(which)) + (after - np.cumsum(after - before))[which]
        return cards[which[np.argsort((turns + phases[which]) / shares[which], kind="stable")]]


def _as_weights(weights: ArrayLike) -> Floats:
    array = np.asarray(weights)
    numbers = array.ndim == 1 and array.dtype.kind in "fiub"
    if not (numbers and 0 < array.sum() < np.inf and array.min() >= 0):
        raise ValueError(f"weights must be finite numbers of at least 0, not all 0, got {array}")
    return array


def _as_count(name: str, value: float) -> int:
    if not (value >= 0 and value % 1 == 0):
        raise ValueError(f"{name} must be a whole number of at least 0, got {value!r}")
    return int(value)
