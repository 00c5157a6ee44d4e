"""The regression's coordinates, chosen so that an offset in the rewards changes nothing."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sfv_gym.stats.arrays import Floats
from sfv_gym.stats.rewards import cap_outliers
from sfv_gym.stats.samples import Samples
from sfv_gym.stats.span import CONSTANT_TOLERANCE, Constant

_CLEAR = 30.0  # the F statistic at which an offset that the cards cannot express is plain


@dataclass(frozen=True, eq=False)
class Basis:
    """Regressions are on `features(cards)` and on `centred(samples)`, for whitened `cards`.

    `level` is taken from every reward, so that sums of squares keep their precision. That needs a
    constant among the features, and `intercept` says that one has been added.
    """

    cards: Floats
    level: float = 0.0
    intercept: bool = False

    @classmethod
    def of(cls, cards: Floats, samples: Samples) -> Basis:
        samples = samples.with_rewards(cap_outliers(samples.rewards))
        level = float(samples.rewards.mean()) if len(samples) else 0.0
        basis = cls.with_constant(cards, level)
        return cls(cards) if basis.intercept and offset_score(cards, samples) <= _CLEAR else basis

    @classmethod
    def with_constant(cls, cards: Floats, level: float = 0.0) -> Basis:
        """A constant is added unless the cards span one, whatever the rewards."""
        return cls(cards, level, not Constant.of(cards).is_spanned())

    def centred(self, samples: Samples) -> Samples:
        """The samples with any wild reward capped, less the level."""
        return samples.with_rewards(cap_outliers(samples.rewards) - self.level)

    def features(self, cards: Floats) -> Floats:
        return Constant.of(self.cards).added_to(cards) if self.intercept else cards

    def scores(self, thetas: Floats, cards: Floats) -> Floats:
        """The mean rewards of `cards` under one θ, or under each row of `thetas`."""
        constant = cards @ self.cards.mean(axis=0)
        constant[self.intercept | (np.abs(constant - 1) < CONSTANT_TOLERANCE)] = 1.0
        return np.asarray(thetas @ self.features(cards).T + self.level * constant)


def offset_score(cards: Floats, samples: Samples) -> float:
    """The F statistic of an offset in the rewards that `cards` cannot express."""
    spare = len(samples) - cards.shape[1] - 1
    if spare < 10:
        return 0.0
    ones = samples.with_rewards(np.ones(len(samples)))
    errors, lacking = (x.residuals(cards, x.moments(cards).theta()) for x in (samples, ones))
    explained = lacking * (errors @ lacking) / (lacking @ lacking + CONSTANT_TOLERANCE**2)
    variance = np.sum((errors - explained) ** 2) / spare
    centred = samples.with_rewards(samples.rewards - samples.rewards.mean())
    return float(explained @ explained / (variance + centred.least_variance))
