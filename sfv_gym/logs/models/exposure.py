"""Who was shown what: covariates that tell the levels of users from the effects of cards.

A recommender may keep some cards for heavy viewers. Shrunk levels alone would leave much of that in
the cards' effects, unless a user's prior knows what kind of cards they saw (Mundlak, 1978). Those
cards may really be better too, so a card's prior knows its audience.
"""

from __future__ import annotations

import numpy as np

from sfv_gym.logs.models.shrinkage import Covariates
from sfv_gym.logs.reading.dataset import N_FOLDS, Dataset
from sfv_gym.logs.reading.views import LogRows
from sfv_gym.stats.arrays import Ints

PRIOR_VIEWS = 3  # added to each count, so that a mean of few views counts for little


class Exposure:
    """For each card of `data`, how much its viewers respond to what else they see.

    A user is told this of the viewers in the other folds, so that their own rewards stay out.
    `cards` are the cards' covariates. They include the count of views, which follows appeal.
    """

    def __init__(self, data: Dataset) -> None:
        self._users, mean = data.users, data.views.rewards.mean()
        totals, (sums, counts) = np.zeros(len(data.users)), np.zeros((2, N_FOLDS * len(data.cards)))
        for rows in data.views.parts():
            np.add.at(totals, rows.users, rows.rewards - mean)
        for rows in data.views.parts():
            elsewhere = totals[rows.users] - (rows.rewards - mean)
            np.add.at(sums, _cells(rows), elsewhere / (data.user_counts[rows.users] + PRIOR_VIEWS))
            np.add.at(counts, _cells(rows), 1.0)
        sums, counts = (one.reshape(-1, N_FOLDS) for one in (sums, counts))
        audiences = sums.sum(axis=1) / (data.card_counts + PRIOR_VIEWS)
        self.cards = Covariates(data.cards, np.c_[np.log1p(data.card_counts), audiences])
        sums, counts = (one.sum(axis=1, keepdims=True) - one for one in (sums, counts))
        self._audiences = sums / (counts + PRIOR_VIEWS)

    def users(self, views: LogRows) -> Covariates:
        """The covariates of the users of `views`."""
        counts, sums = np.zeros((2, len(self._users)))
        for rows in views.parts():
            np.add.at(sums, rows.users, self._audiences.take(_cells(rows)))
            np.add.at(counts, rows.users, 1.0)
        return Covariates(self._users, np.c_[np.log1p(counts), sums / np.maximum(counts, 1)])


def _cells(rows: LogRows) -> Ints:
    return rows.cards * N_FOLDS + rows.users % N_FOLDS
