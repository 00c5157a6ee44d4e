"""The whole model of the rewards.

On the scale of a link, user u's mean for card c is level(u) + Σ_s p_s(u) · appeal[c, s], with a
*gate* p over the segments.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np

from agents.mixture.cards.effects import Appeal, CardEvidence, Posterior, Priors
from agents.mixture.levels import Levels
from agents.mixture.rewards import Family
from agents.mixture.segments.candidates import Gate
from agents.mixture.segments.tree_gate import TreeGate
from sfv_gym.stats.arrays import Floats, Ints, blocks


@dataclass(frozen=True, eq=False)
class Part:
    """One of the family's parts of the predictor.

    `priors` are for the next fit. `noise` is each card's variance for a view of weight 1, and
    `weight` is the average view's.
    """

    levels: Levels
    posterior: Posterior
    priors: Priors
    noise: Floats
    weight: float


@dataclass(frozen=True, eq=False)
class Mixture:
    """If `gradual`, memberships are the user's own blend; if not, our doubt about their segment.

    User features count only within `bounds`, so a later timestamp is read as the last one seen.
    `unexplained` is the variance of tastes that the views show and the segments do not capture.
    """

    gate: Gate
    gradual: bool
    family: Family
    bounds: Floats
    parts: list[Part]
    unexplained: float = 0.0

    @classmethod
    def blank(cls, features: Floats, n_user_features: int) -> Mixture:
        """Before any view: one segment that likes every card equally."""
        priors, n = Priors.start(features, 1.0), len(features)
        posterior = Posterior(features, CardEvidence.none(n), priors)
        part = Part(Levels(np.zeros(n_user_features)), posterior, priors, np.ones(n), 0.0)
        family, bounds = Family(0.0, 1.0), np.zeros((2, n_user_features))
        return cls(TreeGate.single(), False, family, bounds, [part])

    @property
    def informed(self) -> bool:
        """Whether it has been fitted to any view."""
        return self.parts[0].weight > 0

    @property
    def n_segments(self) -> int:
        return len(self.parts[0].posterior.thetas)

    @cached_property
    def appeal(self) -> Appeal:
        return reduce(add, (part.posterior.appeal for part in self.parts))

    def appeal_of(self, rows: Ints, features: Floats) -> Appeal:
        """For cards at `rows`. A row of −1 is a new card, and has the next of `features`."""
        return reduce(add, (part.posterior.of_cards(rows, features) for part in self.parts))

    def with_features(self, features: Floats) -> Mixture:
        """The same evidence about cards that are described anew."""
        parts = []
        for part in self.parts:
            priors = part.priors.resized(len(features), self.n_segments)
            for _ in range(4):
                posterior = Posterior(features, part.posterior.evidence, priors)
                priors = posterior.better_priors(tails=True)
            parts.append(replace(part, posterior=posterior, priors=priors))
        return replace(self, parts=parts)

    def doubt_about_tastes(self, noise: float | None) -> float:
        """`unexplained`, or what the errors have beyond a known `noise` if that is more."""
        if noise is None or self.family.link != "identity":
            return self.unexplained
        counts = self.parts[0].posterior.evidence.counts.sum(axis=1)
        least = self.parts[0].noise @ counts / (counts.sum() + 4 * np.sqrt(counts.sum()))
        return max(self.unexplained, float(least) - 1.1 * (noise / self.family.scale) ** 2)

    def information(self, predictors: Floats) -> Floats:
        """The precision with which one view measures each card's predictor, (kinds, cards)."""
        doubts = np.array([part.posterior.appeal.variances.sum(axis=1) for part in self.parts])
        precisions = np.array([part.weight / part.noise for part in self.parts])
        overall = ((doubts / doubts.sum(axis=0)) ** 2 * precisions).sum(axis=0)
        return self.family.information(predictors, overall)

    def levels(self, users: Floats) -> Floats:
        return reduce(add, (part.levels.of(users.clip(*self.bounds)) for part in self.parts))

    def memberships(self, users: Floats) -> Floats:
        """Shape (users, segments); each row sums to 1."""
        shares = np.ones((len(users), self.n_segments), np.float32)
        for block in blocks(len(users) * (self.n_segments > 1), 16):
            shares[block] = self.gate.probabilities(users[block].clip(*self.bounds)).T
        return shares
