"""One regression for all users, which neither an offset nor a few wild rewards can upset."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from agents.linear.gaps import HUGE, direction_variances
from sfv_gym import Problem
from sfv_gym.stats.arrays import Bools, Floats, Ints
from sfv_gym.stats.goal import top_cards
from sfv_gym.stats.least_squares import Fit, Tally, least_squares
from sfv_gym.stats.noise import noise_bound
from sfv_gym.stats.rewards import RewardSums, beyond_fence, ends, usual_range
from sfv_gym.stats.span import Constant

Caps = dict[tuple[int, float], float]  # from an outlier's card and reward to its capped reward

ROWS = 2_048  # rewards are summed this many at a time
OUTLYING, CAPPED = 10, 3  # an outlier's error, and what is left of it, in standard deviations
FEWEST = 200  # rewards, before a noise that is not given is estimated: a tail takes time to show
OFFSET_SCORE = 5  # standard errors that show an offset
FAR, VERY_FAR = 10, 1_000  # the distance of the mean reward from 0, in ranges of the rewards
UNSEEN = 1e-9  # the precision of an offset that the samples say nothing about


@dataclass
class RewardLog:
    """Feedback in constant memory: the latest and most extreme rewards, and sums of the rest."""

    summed: RewardSums
    shown: Ints
    rewards: Floats

    @classmethod
    def empty(cls, n_cards: int) -> RewardLog:
        none = RewardSums(np.zeros(n_cards), np.zeros(n_cards), np.zeros((3, n_cards)), np.empty(0))
        return cls(none, np.empty(0, np.intp), np.empty(0))

    @property
    def samples(self) -> int:
        return int(self.summed.samples) + len(self.shown)

    def add(self, shown: Ints, rewards: Floats) -> None:
        self.shown = np.concatenate([self.shown, shown])
        self.rewards = np.concatenate([self.rewards, rewards])
        # Whole blocks only, so that rounding does not depend on how the feedback was grouped.
        if full := len(self.shown) // ROWS * ROWS:
            kept = np.append(ends(self.rewards[:full]), np.arange(full, len(self.shown)))
            self.summed = self._without(kept)
            self.shown, self.rewards = self.shown[kept], self.rewards[kept]

    def __add__(self, other: RewardLog) -> RewardLog:
        rows = np.append(self.shown, other.shown), np.append(self.rewards, other.rewards)
        return RewardLog(self.summed + other.summed, *rows) if other.samples else self

    def outliers(self, cards: Floats, noise: float | None) -> Caps:
        """The rewards that are far outside the others' range, and far from what those predict."""
        known = np.concatenate([self.summed.extremes, self.rewards])
        suspects = beyond_fence(self.rewards, *usual_range(known[ends(known)], self.samples))
        if not len(suspects):
            return {}
        fit, caps = regress(cards, _level(cards), self._without(suspects)), {}
        spread = max(noise or 0.0, math.sqrt(fit.rss / max(fit.freedom, 1)))
        shown, rewards = self.shown[suspects], self.rewards[suspects]
        means, variances = cards[shown] @ fit.theta, direction_variances(fit, cards[shown])
        for card, reward, mean, variance in zip(shown, rewards, means, variances, strict=True):
            if abs(reward - mean) / math.sqrt(1 + variance) > OUTLYING * spread:
                caps[card, reward] = mean + math.copysign(CAPPED * spread, reward - mean)
        return caps

    def sums(self, caps: Caps) -> RewardSums:
        rewards = self.rewards.copy()
        for (card, reward), capped in caps.items():
            rewards[(self.shown == card) & (self.rewards == reward)] = capped
        return self._summed_with(self.shown, rewards)

    def _without(self, rows: Ints) -> RewardSums:
        others = np.ones(len(self.shown), bool)
        others[rows] = False
        return self._summed_with(self.shown[others], self.rewards[others])

    def _summed_with(self, shown: Ints, rewards: Floats) -> RewardSums:
        rows = RewardSums.of(len(self.summed.counts), shown, rewards)
        return self.summed + rows if len(self.summed.extremes) else rows


@dataclass(frozen=True, eq=False)
class Regression:
    """What a log says about θ and about the noise.

    Attributes:
        problem: Gives the stated noise and δ.
        cards: The explorable cards, whitened.
        level: The θ that gives every card the mean 1, or zeros if there is none.
        caps: The outliers among the rewards.
        sums: The rewards, with those capped.
        fit: Least squares on them.
    """

    problem: Problem
    cards: Floats
    level: Floats
    caps: Caps
    sums: RewardSums
    fit: Fit

    @classmethod
    def of(cls, cards: Floats, log: RewardLog, problem: Problem) -> Regression:
        level, caps = _level(cards), log.outliers(cards, problem.noise)
        sums = log.sums(caps)
        return cls(problem, cards, level, caps, sums, regress(cards, level, sums))

    @cached_property
    def fitted(self) -> Floats:
        """The fitted mean of each explorable card."""
        return self.cards @ self.fit.theta

    @cached_property
    def noise(self) -> float:
        """The standard deviation for confidence widths; `HUGE` while it is unknown."""
        if self.problem.noise is None and self.sums.samples < FEWEST:
            return HUGE
        return min(self._noise_bound(self.fitted, self.fit.freedom), HUGE)

    @property
    def centre(self) -> Floats:
        """The θ to measure from: 0, or that of the mean reward if the rewards lie far from 0."""
        far = abs(self.sums.mean) > FAR * self.sums.spread > 0
        return far * self.sums.mean * self.level

    def fit_to(self, sums: RewardSums) -> Fit:
        """Least squares on other rewards of the same cards."""
        return regress(self.cards, self.level, sums)

    def ranking(self, ranked: Floats, sets: str) -> tuple[Floats, Bools]:
        """A row with the estimated mean reward of each of `ranked`, and one with the set."""
        offset, theta = self.offset() or (0.0, self.fit.theta)
        scores, goal = (ranked @ theta + offset)[None], self.problem.goal
        return scores, top_cards(scores, goal.k) if sets == "top_k" else goal.select(scores)

    def needs_constant(self) -> bool:
        """Whether the rewards show an offset that no feature can express, or may well hide one.

        A design may hold no more cards than features, and those fit any offset. One is suspected
        if their means lie further from 0 than from each other.
        """
        sums = self.sums
        if not self._hides_offset:
            return self.offset() is not None
        doubt = OFFSET_SCORE * self.noise / math.sqrt(sums.samples)
        return bool(abs(sums.mean) > np.ptp(sums.means[sums.counts > 0]) + doubt)

    def rests_on_level(self) -> bool:
        """Whether the fit is mostly of the mean reward, and that might be an offset unseen."""
        mean, counts = self.sums.mean, self.sums.counts
        apart = 2 * math.sqrt(np.average((self.fitted - mean) ** 2, weights=counts))
        unseen = abs(mean) * math.sqrt(self._constant[2]) < OFFSET_SCORE * self.noise
        return unseen and abs(mean) > apart and not self.level.any()

    def offset(self) -> tuple[float, Floats] | None:
        """If the rewards have an offset that no feature can express: that, and θ without it."""
        sums, fit = self.sums, self.fit
        if not sums.spread or self.level.any():
            return None
        # Regress the residuals on the part of a constant that the features leave unexplained.
        nearest, rest, precision = self._constant
        if precision < UNSEEN:
            far = self._hides_offset and abs(sums.mean) > VERY_FAR * max(sums.spread, self.noise)
            return (sums.mean, fit.theta - sums.mean * nearest) if far else None
        offset = float((sums.counts * rest) @ (sums.means - self.fitted)) / precision
        # The offset is real if the noise is below this. A bound is never below the stated noise.
        limit = abs(offset) * math.sqrt(precision) / OFFSET_SCORE
        if limit <= max(self.problem.noise or 0.0, 1e-6 * float(np.abs(sums.extremes).max())):
            return None
        real = self._noise_bound(self.fitted + offset * rest, fit.freedom - 1) < limit
        return (offset, fit.theta - offset * nearest) if real else None

    @cached_property
    def _constant(self) -> tuple[Floats, Floats, float]:
        """The θ nearest to a constant on the samples, each card's error, and Σ error²."""
        nearest = self.fit.root @ (self.sums.counts @ self.cards @ self.fit.root)
        rest = 1 - self.cards @ nearest
        return nearest, rest, float(self.sums.counts @ rest**2)

    @property
    def _hides_offset(self) -> bool:
        """Whether the cards so far span the features and, unlike all the cards, a constant too."""
        spanned = self.sums.samples - self.fit.freedom > len(self.level) - 0.5
        return spanned and not self.level.any() and self._constant[2] < UNSEEN

    def _noise_bound(self, fitted: Floats, freedom: float) -> float:
        return noise_bound(self.sums, fitted, freedom, self.problem.delta, self.problem.noise)


def regress(cards: Floats, level: Floats, sums: RewardSums) -> Fit:
    """Least squares, measured from the mean reward where it can be, so that no digits are lost."""
    mean = sums.mean if level.any() else 0.0
    fit = least_squares(cards, Tally(sums.counts, sums.counts * (sums.means - mean)))
    theta = fit.theta + mean * level
    rss = sums.central[0].sum() + sums.counts @ (sums.means - cards @ theta) ** 2
    return Fit(theta, fit.root, float(rss), fit.freedom)


def _level(cards: Floats) -> Floats:
    constant = Constant.of(cards)
    return constant.theta * constant.is_spanned()
