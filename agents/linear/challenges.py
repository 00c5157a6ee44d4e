"""Ruling cards out with one test each, whichever cards they lose to."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from agents.linear.claims import Claims, Standard
from sfv_gym.stats.arrays import Bools, Floats, Ints
from sfv_gym.stats.gaps import gap_variances
from sfv_gym.stats.least_squares import Fit

CANDIDATES = 8  # the leading cards from which witnesses are picked


@dataclass
class Challenges:
    """For each target, the claim that its witness beats it by more than `margin`.

    A witness is picked before each batch and may change. For a card within `margin` of the best
    the claim is false whoever the witness is, so the test pays for no union over witnesses.
    """

    targets: Floats
    margin: float
    standard: Standard
    witnesses: Ints
    totals: Floats
    precisions: Floats
    dropped: Bools

    @classmethod
    def open(cls, targets: Floats, margin: float, standard: Standard) -> Challenges:
        """Each card starts as its own witness, which adds no evidence."""
        n = len(targets)
        nothing = np.zeros(n), np.zeros(n), np.zeros(n, bool)
        return cls(targets, margin, standard, np.arange(n), *nothing)

    def standing(self, cards: Ints) -> Ints:
        """Those of `cards` that have not been ruled out."""
        return cards[~self.dropped[cards]]

    def claims(self, cards: Ints) -> Claims:
        gaps = self.targets[self.witnesses[cards]] - self.targets[cards]
        return Claims.about(gaps, self.margin, self.totals[cards], self.precisions[cards])

    def hear(self, batch: Fit, noise: float) -> None:
        """Add a batch that was collected after the witnesses were picked."""
        cards = np.flatnonzero(~self.dropped)
        claims = self.claims(cards).after(batch)
        self.totals[cards], self.precisions[cards] = claims.totals, claims.precisions
        self.dropped[cards] = self.standard.met(claims.totals, claims.precisions, noise)

    def pick_witnesses(self, guide: Fit, labels: Ints) -> None:
        """For each card, the leader that beats it by most standard errors, its copies aside."""
        cards, scores = np.flatnonzero(~self.dropped), self.targets @ guide.theta
        leaders = np.argsort(-scores, kind="stable")[:CANDIDATES]
        variances = gap_variances(guide, self.targets[leaders], self.targets[cards])
        leads = scores[leaders, None] - scores[cards] - self.margin
        strengths = leads / np.sqrt(np.maximum(variances, 1e-100))
        strengths[labels[leaders, None] == labels[cards]] = -np.inf
        self.witnesses[cards] = leaders[strengths.argmax(axis=0)]
