"""The whole model of the rewards.

On the scale of a link, user u's mean for card c is level(u) + φ(u) · appeal[c]. The user's vector
φ holds their share in each segment, and then the sides of their taste.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np

from agents.mixture.cards.effects import Appeal, Posterior, Priors
from agents.mixture.cards.shrinkage import SEGMENTS, SHARED
from agents.mixture.levels import Levels
from agents.mixture.rewards import Family
from agents.mixture.users.vectors import UserModel
from sfv_gym.stats.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Part:
    """One of the family's parts of the predictor. `sums` are the views', for `posterior`.

    `priors` are for the next fit. `noise` is each card's variance for a view of weight 1, and
    `weight` is the average view's.
    """

    levels: Levels
    posterior: Posterior
    sums: Floats
    appeal: Appeal
    priors: Priors
    noise: Floats
    weight: float


@dataclass(frozen=True, eq=False)
class Mixture:
    """The sum of the `parts` is the predictor of `family`.

    `points`, of shape (2, parts, views), are the predictors and their variances at which the next
    fit linearises each view that has been fitted.
    """

    audience: UserModel
    family: Family
    parts: list[Part]
    points: Floats

    @classmethod
    def blank(cls, features: Floats, n_user_features: int) -> Mixture:
        """Before any view: everybody likes every card equally."""
        audience, n = UserModel.alike(np.zeros((1, n_user_features))), len(features)
        priors, sums = Priors.start(features, 1.0, audience.blocks), np.zeros((n, 1))
        posterior = Posterior(features, np.zeros((n, 1, 1)), priors)
        levels = Levels.none(n_user_features)
        part = Part(levels, posterior, sums, posterior.appeal(sums), priors, np.ones(n), 0.0)
        return cls(audience, Family(0.0, 1.0), [part], np.zeros((2, 1, 0)))

    @property
    def informed(self) -> bool:
        """Whether it has been fitted to any view."""
        return self.parts[0].weight > 0

    @property
    def n_views(self) -> int:
        """How many of the views it has been fitted to."""
        return int(self.points.shape[2])

    @property
    def n_segments(self) -> int:
        return len(self.audience.gate)

    @property
    def personal(self) -> bool:
        """Whether users of one segment can differ in taste."""
        return len(self.audience.tastes) > 0

    @property
    def blends(self) -> bool:
        """Whether shares are a user's own blend, and not doubt. Only normal noise can show that."""
        return self.family.linear and not self.audience.gate.sharp

    @property
    def sizes(self) -> Floats:
        """Each block's prior variance between cards, over the one that was first expected."""
        priors, described = self.parts[0].priors, self.appeal.features.shape[1] > 1
        own, of_features = (x.scales / x.guesses[SHARED] for x in (priors.cards, priors.features))
        return np.asarray(own + described * of_features)

    @cached_property
    def individuality(self) -> float:
        """The share of the differences between cards that the priors put down to tastes."""
        sizes, tastes = self.sizes, self.audience.tastes
        personal = sizes[tastes.blocks] @ tastes.variances
        return float(
            personal / (personal + sizes[SHARED] + sizes[SEGMENTS] * (self.n_segments > 1))
        )

    @cached_property
    def appeal(self) -> Appeal:
        return reduce(add, (part.appeal for part in self.parts))

    def appeal_of(self, rows: Ints, features: Floats) -> Appeal:
        """For cards at `rows`. A row of −1 is a new card, and has the next of `features`."""
        appeal = self.appeal[rows]
        if len(features):
            new = reduce(add, (part.posterior.of_new(part.sums, features) for part in self.parts))
            for name in ("features", "means", "gain", "own"):
                getattr(appeal, name)[rows < 0] = getattr(new, name)
        return appeal

    def of_views(self, rows: Ints) -> Mixture:
        """Ready to be fitted to these `rows` of its views, which are in order."""
        return replace(self, points=self.points[:, :, rows[rows < self.n_views]])

    def with_features(self, features: Floats) -> Mixture:
        """The same evidence about cards that are described anew."""
        parts = []
        for part in self.parts:
            priors = part.priors.resized(features, self.audience.blocks)
            for _ in range(4):
                posterior = Posterior(features, part.posterior.grams, priors)
                appeal = posterior.appeal(part.sums)
                priors = posterior.better_priors(part.sums, appeal, tails=True)
            parts.append(replace(part, posterior=posterior, appeal=appeal, priors=priors))
        return replace(self, parts=parts)

    def information(self, predictors: Floats) -> Floats:
        """The precision with which one view measures each card's predictor, (users, cards)."""
        return self.family.information(predictors, self._precision)

    def levels(self, users: Floats) -> Floats:
        scaled = self.audience.scaling(users)
        return reduce(add, (part.levels.of(scaled) for part in self.parts))

    @cached_property
    def _precision(self) -> Floats:
        doubts = np.array([part.appeal.covariance[:, 0, 0] for part in self.parts])
        precisions = np.array([part.weight / part.noise for part in self.parts])
        return np.asarray(((doubts / doubts.sum(axis=0)) ** 2 * precisions).sum(axis=0))
