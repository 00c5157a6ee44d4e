"""What the baselines know of cards: a mean for each, standard units, and which card is which."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from sfv_gym import Problem
from sfv_gym.stats.arrays import Floats, Ints, distinct_rows
from sfv_gym.stats.least_squares import Tally

# The candidates for the variance between the cards' means, as a share of the noise's variance.
_RATIOS = np.geomspace(1e-3, 1e4, 36)
_PENALTIES = np.geomspace(1e-2, 1e5, 15)
_ENOUGH_TARGETS = 0.25  # the share of the targets that must be explorable to show no other card


@dataclass(frozen=True, eq=False)
class CardMeans:
    """Each card's normal posterior, under a normal prior that is fitted to all the cards."""

    means: Floats
    spreads: Floats

    @classmethod
    def of(cls, tally: Tally) -> CardMeans:
        """The prior's mean and variance, and the noise, follow the marginal likelihood."""
        seen, n = tally.counts > 0, tally.samples
        if not n:
            return cls(np.zeros(len(seen)), np.ones(len(seen)))
        counts = tally.counts[seen]
        averages = tally.sums[seen] / counts
        within = max(tally.squares - averages @ tally.sums[seen], 0.0)

        def fit(ratio: float) -> tuple[float, float, float]:
            """The log likelihood, the prior's mean and the noise's variance."""
            weights = 1 / (ratio + 1 / counts)
            centre = weights @ averages / weights.sum()
            noise = (within + weights @ (averages - centre) ** 2) / n + 1e-200
            return (np.log(weights).sum() - n * np.log(noise)) / 2, centre, noise

        belief = softmax([fit(ratio)[0] for ratio in _RATIOS])
        ratio = np.exp(belief @ np.log(_RATIOS))
        _, centre, noise = fit(ratio)
        precision = tally.counts + 1 / ratio
        return cls((tally.sums + centre / ratio) / precision, np.sqrt(noise / precision))


class Units:
    """The mean and the standard deviation of each column; 1 in place of a deviation of 0."""

    def __init__(self, values: Floats) -> None:
        varied = np.ptp(values, axis=0) > 0
        self.centre, self.n_varied = values.mean(axis=0), int(varied.sum())
        self.spread = np.where(varied, values.std(axis=0), 1.0)

    def of(self, values: Floats) -> Floats:
        return np.asarray((values - self.centre) / self.spread)


class CardLookup:
    """Finds cards among the explorable ones: by id where there are ids, and else by features."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    @cached_property
    def target_rows(self) -> Ints:
        """Each target's row of `explore_cards`, or -1."""
        problem = self._problem
        if problem.target_cards is problem.explore_cards:
            return np.arange(len(problem.target_cards))
        if problem.explore_ids is None or problem.target_ids is None:
            return self._by_features(problem.target_cards)
        row = {card: i for i, card in enumerate(problem.explore_ids)}
        return np.array([row.get(card, -1) for card in problem.target_ids])

    @cached_property
    def worth_showing(self) -> Ints:
        """The targets that can be shown; or every card, if those are too few to stand for all."""
        rows = self.target_rows
        if np.mean(rows >= 0) < _ENOUGH_TARGETS:
            return np.arange(len(self._problem.explore_cards))
        return np.unique(rows[rows >= 0])

    def rows(self, cards: Floats) -> Ints:
        """Each card's row of `explore_cards`, or -1."""
        if cards is self._problem.explore_cards:
            return np.arange(len(cards))
        return self.target_rows if cards is self._problem.target_cards else self._by_features(cards)

    def scores(self, known: Floats, counts: Floats, cards: Floats) -> Floats:
        """Scores of shape (rows, cards), from `known` scores of shape (rows, explorable cards).

        A card that was never shown is scored by a ridge regression on the features of those that
        were. Its penalty is cross-validated, so it gives their mean where features say nothing.
        """
        rows, seen = self.rows(cards), np.flatnonzero(counts)
        scores, new = known[:, rows], (rows < 0) | (counts[rows] == 0)
        if new.any() and len(seen) > 2:
            from sklearn.linear_model import RidgeCV
            from sklearn.preprocessing import StandardScaler

            shown = self._problem.explore_cards[seen]
            units, level = StandardScaler().fit(shown), known[:, seen].mean(axis=1, keepdims=True)
            weights = counts[seen] / (counts[seen] + np.median(counts[seen]))
            ridge = RidgeCV(_PENALTIES, alpha_per_target=True)
            ridge.fit(units.transform(shown), (known[:, seen] - level).T, weights)
            scores[:, new] = level + ridge.predict(units.transform(cards[new])).T
        elif len(seen):
            scores[:, new] = known[:, seen].mean(axis=1, keepdims=True)
        return scores

    def _by_features(self, cards: Floats) -> Ints:
        n = len(self._problem.explore_cards)
        first, kinds = distinct_rows(np.vstack([self._problem.explore_cards, cards]))
        alone = np.bincount(kinds[:n], minlength=len(first)) == 1
        return np.where(alone, first, -1)[kinds[n:]]
