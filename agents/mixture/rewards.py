"""Rewards as they come: how a mean depends on appeal, and how the noise depends on the mean.

Appeal and a user's level add up to a *predictor*, as in a generalised linear model: the reward
itself, the log-odds of a click, or the logarithm of a mean view time.

A logarithm can be learned as a sum of *parts*, each with priors of its own. The first is what few
views reveal, and segments and changes are looked for in it. The others keep the ranking one of
means. Where cards hardly differ in one, it is shrunk away with all its noise.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit, logit

from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.stats.rewards import cap_outliers

LEAST_NOISE = 1e-8
OUTLYING = 4.0  # standard deviations of the noise; larger errors hide tastes, or pose as tastes
_FLOOR = 0.1  # of the mean reward; it keeps the logarithms of very short views from being wild
_LIMIT = 15.0  # on the logarithm of a mean or of odds
_LEAST_SLOPE = 0.05  # times a view's error; it bounds the step that one great surprise can cause
_SKEW = 0.8  # rewards that are hardly ever negative and skewed more than this are taken to multiply
# Negative rewards, such as refunds, count as 0 while they add up to less than this share of all.
_NEGATIVE = 0.01
_MANY_ZEROS = 0.2  # with this share of zeros, whether a reward is zero is worth a part
# The views that the common noise counts for in a card's own: at least, and for each unit of squared
# skewness. Skewed noise looks small in a card that has been unlucky, which would hide the bad luck.
_COMMON_VIEWS, _SKEWED_VIEWS = 8.0, 30.0


@dataclass(frozen=True)
class Family:
    """A reward is `centre + scale * y`. Here, y is its predictor plus noise."""

    centre: float
    scale: float

    name: ClassVar[str] = "plain"  # in saved files
    link: ClassVar[str] = "identity"
    parts: ClassVar[tuple[str, ...]] = ("mean",)  # the noise of a "chance" follows from its mean
    spread: ClassVar[float] = 0.25  # of the cards' predictors, as expected before any view
    least_noise: ClassVar[float] = 0.0  # the variance of a view of weight 1, in any part

    @property
    def linear(self) -> bool:
        """Whether the predictor is the mean itself, so that the noise may well be normal."""
        return self.link == "identity"

    def resembles(self, other: Family) -> bool:
        """Whether a model on this family's scale can go on where `other` would be chosen now."""
        near = abs(self.centre - other.centre) < 2 * other.scale
        return type(self) is type(other) and near and 0.4 < self.scale / other.scale < 2.5

    def standardised(self, rewards: Floats) -> Floats:
        """y, rounded so that a change of unit does not alter even its last digits."""
        return ((rewards - self.centre) / self.scale).astype(np.float32).astype(float)

    def reward(self, predictors: Floats, variances: Floats | float = 0.0) -> Floats:
        """The expected reward, in the rewards' own unit."""
        return self.centre + self.scale * self.mean(predictors, variances)

    def mean(self, predictors: Floats, variances: Floats | float = 0.0) -> Floats:
        """The expectation of y, where the predictors are normal with these variances."""
        return predictors

    def attenuation(self, variances: Floats | float) -> Floats | float:
        """By which differences between predictors seem smaller, where they have these variances."""
        return 1.0

    def slope(self, means: Floats) -> Floats:
        """How fast y's mean grows with the predictor."""
        return np.ones_like(means)

    def information(self, predictors: Floats, average: Floats) -> Floats:
        """The precision with which a view measures `predictors`, given each card's `average`."""
        return np.broadcast_to(average, predictors.shape)

    def start(self, y: Floats) -> list[float]:
        """A first predictor of each part, which is the same for all views."""
        return [y.mean()]

    def linearised(
        self, y: Floats, predictors: Floats, doubts: Floats, shown: Ints
    ) -> tuple[Floats, Floats]:
        """Values and weights whose least squares is one Newton step from `predictors`.

        All have shape (parts, views), and `doubts` are the predictors' variances.
        """
        return predictors + cap_outliers(y - predictors[0]), np.ones_like(predictors)


class ClickOdds(Family):
    """y is 0 or 1, and the predictor is its log-odds."""

    name, link, parts, spread = "clicks", "logit", ("chance",), 0.5

    def resembles(self, other: Family) -> bool:
        return self == other

    def mean(self, predictors: Floats, variances: Floats | float = 0.0) -> Floats:
        return np.asarray(expit((predictors / self.attenuation(variances)).clip(-_LIMIT, _LIMIT)))

    def attenuation(self, variances: Floats | float) -> Floats | float:
        return np.sqrt(1 + np.pi / 8 * variances)

    def slope(self, means: Floats) -> Floats:
        return means * (1 - means)

    def information(self, predictors: Floats, average: Floats) -> Floats:
        return self.slope(self.mean(predictors))

    def start(self, y: Floats) -> list[float]:
        return [logit(y.mean())]

    def linearised(
        self, y: Floats, predictors: Floats, doubts: Floats, shown: Ints
    ) -> tuple[Floats, Floats]:
        # Expectation propagation, which unlike Newton's method holds where doubts are large.
        means, flatter = self.mean(predictors, doubts), self.attenuation(doubts)
        slopes = self.slope(means) * _excess(y, 2 * means[0], shown, 2)
        slopes = slopes.clip(np.abs(y - means) * _LEAST_SLOPE, 0.25)
        return predictors + flatter * (y - means) / slopes, slopes / (flatter**2 - doubts * slopes)


class Amounts(Family):
    """y is never negative, its noise is in proportion to its mean, and the predictor is its log."""

    name, link, spread = "amounts", "log", 0.4

    def standardised(self, rewards: Floats) -> Floats:
        return super().standardised(rewards.clip(0))

    def mean(self, predictors: Floats, variances: Floats | float = 0.0) -> Floats:
        # The mean grows so fast with doubt that an unknown card would lead on that alone.
        logs = predictors + np.minimum(variances, 1) / 2
        return np.asarray(np.exp(logs.clip(-_LIMIT, _LIMIT)))

    def slope(self, means: Floats) -> Floats:
        return means

    def start(self, y: Floats) -> list[float]:
        return [np.log(y.mean())]

    def linearised(
        self, y: Floats, predictors: Floats, doubts: Floats, shown: Ints
    ) -> tuple[Floats, Floats]:
        means = self.mean(predictors[0], doubts[0])
        excess = _amount_excess(y, means, shown)
        return predictors + (y / means - 1) / excess, (excess * _fading(means))[None]


class ViewTimes(Amounts):
    """The first part is the mean logarithm of the times that are not zero.

    The second is the rest, which skipped and very long views make.
    """

    name, parts = "view times", ("typical", "rest")

    def start(self, y: Floats) -> list[float]:
        typical = np.log(y[y > 0] + _FLOOR).mean()
        return [typical, np.log(y.mean()) - typical]

    def linearised(
        self, y: Floats, predictors: Floats, doubts: Floats, shown: Ints
    ) -> tuple[Floats, Floats]:
        means, watched = self.mean(predictors.sum(axis=0), doubts.sum(axis=0)), y > 0
        excess = _amount_excess(y, means, shown)
        typical = watched * (np.log(y + _FLOOR) - predictors[0])
        rest = ((y - means) / means - typical / watched.mean()) / excess
        return predictors + np.array([typical, rest]), np.array([watched, excess * _fading(means)])


class Hurdle(Amounts):
    """One part is the chance of a reward, and the others are those of the family `sizes`."""

    sizes: ClassVar[Family]
    least_noise = 0.2  # a card's one large reward must not pass for its rule while sizes are few

    def start(self, y: Floats) -> list[float]:
        parts = self.sizes.start(y[y > 0])
        parts.insert(self.parts.index("chance"), np.log(np.mean(y > 0)))
        return parts

    def linearised(
        self, y: Floats, predictors: Floats, doubts: Floats, shown: Ints
    ) -> tuple[Floats, Floats]:
        earned, chance = y > 0, self.parts.index("chance")
        values, weights = predictors.copy(), np.zeros_like(predictors)
        others = np.ix_(np.arange(len(self.parts)) != chance, earned)
        values[others], weights[others] = self.sizes.linearised(
            y[earned], predictors[others], doubts[others], shown[earned]
        )
        chances = self.mean(predictors[chance], doubts[chance])
        counts = chances * _excess(1.0 * earned, 2 * chances, shown, 2)
        values[chance] += (earned - chances) / counts
        weights[chance] = counts / (1 - chances.clip(max=0.5))
        return values, weights


class RareAmounts(Hurdle):
    """Cards differ mainly in how often they earn anything."""

    name, parts, spread, sizes = "rare amounts", ("chance", "size"), 0.5, Amounts(0.0, 1.0)

    def information(self, predictors: Floats, average: Floats) -> Floats:
        # Views say little but where they earn something, and y's mean is about 1.
        return np.asarray(average * self.mean(predictors).clip(0.1, 10))


class RareViewTimes(Hurdle):
    """Many views are skipped, and cards differ mainly in the length of the others."""

    name, parts, sizes = "rare view times", (*ViewTimes.parts, "chance"), ViewTimes(0.0, 1.0)


FAMILIES = {
    kind.name: kind for kind in (Family, ClickOdds, Amounts, ViewTimes, RareAmounts, RareViewTimes)
}


def suited_to(rewards: Floats) -> list[Family]:
    """The families that could describe `rewards`: the likeliest first."""
    low, high, mean = float(rewards.min()), float(rewards.max()), float(rewards.mean())
    spread = float(rewards.std()) if low < high else abs(mean) or 1.0
    plain = Family(mean, spread)
    if low < high and ((rewards == low) | (rewards == high)).all():
        return [ClickOdds(low, high - low)]
    amounts = low < 0.5 * mean and -rewards.clip(max=0).mean() < _NEGATIVE * mean
    if not (amounts and np.mean(((rewards - mean) / spread) ** 3) > _SKEW):
        return [plain]
    if np.mean(rewards <= 0) > _MANY_ZEROS:
        return [RareAmounts(0.0, mean), RareViewTimes(0.0, mean)]
    return [ViewTimes(0.0, mean), Amounts(0.0, mean), plain]


def _excess(y: Floats, means: Floats, shown: Ints, prior: float) -> Floats:
    """How many times `means` each view's card has earned, or 1: a whole step would overshoot."""
    ratios = (np.bincount(shown, y) + prior) / (np.bincount(shown, means) + prior)
    return np.asarray(np.maximum(ratios, 1)[shown])


def _amount_excess(y: Floats, means: Floats, shown: Ints) -> Floats:
    """`_excess`, or more for a view whose own amount is a great surprise."""
    return np.asarray(np.maximum(_excess(y, means, shown, means.mean()), _LEAST_SLOPE * y / means))


def _fading(means: Floats) -> Floats:
    """Less weight for means near 0, or a card that is always skipped would sink without limit."""
    return np.asarray(np.minimum(means / _FLOOR, 1))


def card_noise(
    errors: Floats, leverage: Floats, shown: Ints, n_cards: int, additive: bool = False
) -> Floats:
    """Each card's noise variance, from leave-one-out `errors`.

    It is the same for all, but as far as their errors' spreads about their own means differ. If
    it is `additive`, a card's most outlying view adds to it, or that view would make it a hit.
    """
    overall = float(np.mean(errors**2 * (1 - leverage))) + LEAST_NOISE
    counts = np.bincount(shown, minlength=n_cards)
    errors = errors - (np.bincount(shown, errors, n_cards) / np.maximum(counts, 1))[shown]
    freedom, squares = np.maximum(counts - 1, 0), errors**2
    mean = float(errors @ errors) / max(freedom.sum(), 1) + LEAST_NOISE
    excess = np.bincount(shown, squares, n_cards) / mean - freedom
    within = max(float(squares @ squares) / mean**2 / max(freedom.sum(), 1) - 1, 2.0)
    pairs = float(freedom @ freedom) + 1
    between = (excess @ excess - within * freedom.sum()) / pairs - 2 * within * np.sqrt(2 / pairs)
    wild = np.zeros(n_cards)
    np.maximum.at(wild, shown, additive * (squares / mean - OUTLYING**2) / freedom.clip(1)[shown])
    if between <= 0:
        return np.asarray(overall * (1 + wild))
    skewness = np.mean(squares * errors) / mean**1.5
    common = max(within / between, _COMMON_VIEWS, _SKEWED_VIEWS * skewness**2)
    return np.asarray(overall * (1 + wild + excess / (freedom + common)))
