"""Each card's rewards in a few numbers, and which rewards are too wild to take as they are."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sfv_gym.stats.arrays import Floats, Ints

# This many rewards at each end can be outliers. One more, and they are a tail of the distribution.
MOST_OUTLIERS = 3
# An outlier lies beyond the other rewards by more than this many times their range.
FENCE = 3.0
# In a whole log, this share of the nonzero rewards can be outliers at each end, if set apart.
WILD_SHARE = 0.002


def ends(values: Floats, count: int = MOST_OUTLIERS + 1) -> Ints:
    """The positions of the `count` lowest and the `count` highest values, from low to high."""
    if len(values) <= 2 * count:
        return values.argsort(kind="stable")
    order = values.argpartition((count - 1, len(values) - count))
    outer: Ints = np.concatenate([order[:count], order[-count:]])
    return outer[values[outer].argsort(kind="stable")]


def usual_range(extremes: Floats, samples: float) -> tuple[float, float]:
    """The lowest and highest of `samples` rewards, leaving out those that could be outliers.

    `extremes` are the rewards at their `ends`. At most an eighth is left out at each end.
    """
    depth = min(MOST_OUTLIERS, int(samples) // 8)
    return (float(extremes[depth]), float(extremes[-1 - depth])) if len(extremes) else (0.0, 0.0)


def beyond_fence(rewards: Floats, low: float, high: float) -> Ints:
    """The positions of the rewards that lie far outside the usual range, if that has any width."""
    margin = FENCE * (high - low) if high > low else np.inf
    return ((rewards < low - margin) | (rewards > high + margin)).nonzero()[0]


def tame_range(rewards: Floats) -> tuple[float, float]:
    """The `usual_range` of a whole log, or a narrower one if a fence parts more rewards off."""
    most = max(int(WILD_SHARE * np.count_nonzero(rewards)), MOST_OUTLIERS)
    outer = rewards[ends(rewards, most + 1)]
    low, high = usual_range(outer, len(rewards))
    if len(outer) > 2 * (MOST_OUTLIERS + 1):
        inner = outer[len(outer) // 2 - 1 : len(outer) // 2 + 1]
        tops, bottoms = np.unique(outer[outer >= inner[1]]), np.unique(outer[outer <= inner[0]])
        above = (np.diff(tops) > FENCE * (tops[:-1] - inner[0])) & (tops[:-1] > inner[0])
        below = (np.diff(bottoms) > FENCE * (inner[1] - bottoms[1:])) & (bottoms[1:] < inner[1])
        low, high = bottoms[1:][below].max(initial=low), tops[:-1][above].min(initial=high)
    return float(low), float(high)


def cap_outliers(rewards: Floats, samples: int | None = None) -> Floats:
    """Bring a few wild rewards back to the edge of the others.

    At most three rewards at each end change, so a heavy tail still counts in the mean. The rule
    does not depend on the unit or the offset, and leaves rare clicks as they are.

    Args:
        rewards: Finite rewards, of shape (samples,).
        samples: The number of all the rewards, where only their `ends` are given.

    Returns:
        A copy in which the outliers are capped.

    Examples:
        >>> import numpy as np
        >>> from sfv_gym.stats.rewards import cap_outliers
        >>> cap_outliers(np.array([0, 1, 2, 3, 4, 5, 6, 86_400.0])).tolist()
        [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 6.0]
    """
    low, high = usual_range(rewards[ends(rewards)], samples or len(rewards))
    capped, wild = rewards.astype(float), beyond_fence(rewards, low, high)
    capped[wild] = capped[wild].clip(low, high)
    return capped


@dataclass(frozen=True, eq=False)
class RewardSums:
    """Power sums of each card's rewards about their mean, so that an offset costs no precision.

    Attributes:
        counts: How often each card was shown.
        means: Each card's mean reward, or 0.
        central: Σ (reward − mean)ᵖ for p = 2, 3, 4, of shape (3, cards).
        extremes: The rewards at the `ends` of all of them.
    """

    counts: Floats
    means: Floats
    central: Floats
    extremes: Floats

    @classmethod
    def of(cls, n_cards: int, shown: Ints, rewards: Floats) -> RewardSums:
        """The sums for `rewards`, which were given to the cards `shown`."""
        counts = np.bincount(shown, minlength=n_cards).astype(float)
        means = np.bincount(shown, rewards, n_cards) / np.maximum(counts, 1)
        errors = rewards - means[shown]
        squares = errors * errors
        powers = (squares, squares * errors, squares * squares)
        central = np.array([np.bincount(shown, power, n_cards) for power in powers], float)
        return cls(counts, means, central, rewards[ends(rewards)])

    @cached_property
    def samples(self) -> float:
        """The number of rewards."""
        return float(self.counts.sum())

    @property
    def mean(self) -> float:
        """The mean of all the rewards, or 0."""
        return float(self.counts @ self.means) / max(self.samples, 1)

    @property
    def spread(self) -> float:
        """The highest reward less the lowest, or 0."""
        return float(self.extremes[-1] - self.extremes[0]) if len(self.extremes) else 0.0

    def about(self, centres: Floats) -> Floats:
        """Σ (reward − centre)ᵖ for p = 2, 3, 4, of shape (3, cards), given each card's centre."""
        shift, (second, third, fourth) = (self.means - centres) * (self.counts > 0), self.central
        own = self.counts * shift * shift
        return np.array(
            [
                second + own,
                third + shift * (3 * second + own),
                fourth + shift * (4 * third + shift * (6 * second + own)),
            ]
        )

    def __add__(self, other: RewardSums) -> RewardSums:
        counts, extremes = self.counts + other.counts, np.append(self.extremes, other.extremes)
        means = self.means + (other.means - self.means) * (other.counts / np.maximum(counts, 1))
        central = self.about(means) + other.about(means)
        return RewardSums(counts, means, central, extremes[ends(extremes)])
