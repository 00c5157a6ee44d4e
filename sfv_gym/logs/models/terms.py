"""One term of the model of a log, and what the rows say of it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sfv_gym.logs.models.links import SCALE, Link
from sfv_gym.logs.models.shrinkage import Covariates, Shrinkage
from sfv_gym.stats.arrays import Floats

_LEAST_RATIO = 0.01  # so that a card whose few rewards are all 0 keeps a positive mean


@dataclass(frozen=True, eq=False)
class ScoreSums:
    """Sums over each item's rows.

    Newton's step is `scores / information`. The other terms have fitted a part of each row, which
    leaves only `free` of the information. `variances` are those of the scores under the model, and
    `squares` the sums of the rows' squared scores.
    """

    scores: Floats
    information: Floats
    free: Floats
    squares: Floats
    counts: Floats
    variances: Floats

    @property
    def noises(self) -> Floats:
        """The variance of each step as its own rows show it, or NaN if there are fewer than two."""
        scatter = np.maximum(self.counts * self.squares - self.scores**2, 0)
        return _ratio(scatter, self.free**2) / np.where(self.counts > 1, self.counts - 1, np.nan)

    @property
    def steps(self) -> Floats:
        return _ratio(self.scores, self.free)

    @property
    def precisions(self) -> Floats:
        return _ratio(self.free**2, self.variances)

    def after(self, moves: Floats, link: Link) -> ScoreSums:
        """What is left once another term has moved the same items."""
        if link is SCALE:
            scores = (self.information + self.scores) / np.exp(moves) - self.information
        else:
            scores = self.scores - self.information * moves
        squares = self.squares + _ratio(scores**2 - self.scores**2, self.counts)
        return replace(self, scores=scores, squares=squares)


class Term:
    """The levels of users, or the effects of cards: a number for each of the `items`.

    `expected` is what their features predict. `values` are the posterior means, which predict best
    but are more alike than the truth. `varied` have the true spread. A row moves its item's value
    by `leverage` times its score.
    """

    values: Floats
    varied: Floats

    def __init__(self, link: Link, items: Covariates) -> None:
        self.link, self.items = link, items
        self.shrinkage = Shrinkage(np.zeros(items.features.shape[1] + items.added.shape[1]))
        zeros: Floats = np.zeros((5, len(items.features)))
        self.expected, self.values, self.varied, self.reliability, self.leverage = zeros

    def update(self, evidence: ScoreSums, refit: bool = True) -> None:
        """Move the values towards their posterior means, after a `refit` of their prior."""
        limit = self.link.max_step
        if refit:
            distances, precisions = self._from_expected(evidence)
            estimates, noises = self.expected + distances, evidence.noises
            if self.link is SCALE:
                noises *= np.exp(2 * (self.values - self.expected))
            self.shrinkage = self.shrinkage.refit(self.items, estimates, precisions, noises)
            wanted = self.shrinkage.predict(self.items)
            self.expected += (wanted - self.expected).clip(-limit, limit)
        distances, precisions = self._from_expected(evidence)
        self.reliability = self.shrinkage.reliability(precisions)
        self.leverage = _ratio(self.reliability, evidence.information)
        own = self.reliability * distances
        varied = own + self.shrinkage.stretch(distances, self.reliability)
        if self.link is SCALE:
            own, varied = (np.log(np.maximum(1 + one, _LEAST_RATIO)) for one in (own, varied))
        # The other terms will move as well, so a whole step could overshoot.
        share = 1 - _ratio(evidence.information - evidence.free, evidence.information)
        self.values += (share * (self.expected + own - self.values)).clip(-limit, limit)
        self.varied = self.values + varied - own

    def _from_expected(self, evidence: ScoreSums) -> tuple[Floats, Floats]:
        """How far each item's own estimate is from `expected`, and its precision.

        Under `SCALE` it is the ratio that is shrunk, and not its logarithm, which one long view
        would bias. That is Bühlmann's credibility.
        """
        if self.link is not SCALE:
            return self.values + evidence.steps - self.expected, evidence.precisions
        ratios = np.exp(self.values - self.expected)
        precisions = evidence.precisions * SCALE.variance(ratios) / ratios**2
        return ratios * (1 + evidence.steps) - 1, precisions


def _ratio(top: Floats, bottom: Floats) -> Floats:
    """0 for an item without rows."""
    return np.asarray(top / np.where(bottom > 0, bottom, np.inf))
