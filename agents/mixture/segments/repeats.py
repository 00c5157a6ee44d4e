"""What a model gains by learning particular people, which does not carry over to new ones.

Views by users with the same features may be one person's. Where the model explains all that such
users have in common, their errors are independent and nothing is charged.
"""

from __future__ import annotations

import numpy as np

from sfv_gym.stats.arrays import Floats, distinct_rows
from sfv_gym.stats.samples import Samples

_MOST_KINDS = 50  # so few distinct users are kinds of people, to which new ones will belong too


class Repeats:
    """Groups `views` by user, and by user and card. Its methods take errors of variance 1."""

    def __init__(self, views: Samples) -> None:
        distinct, users = distinct_rows(views.users)
        self._users = users if len(distinct) > _MOST_KINDS else np.arange(len(views))
        keys = self._users * (views.shown.max() + 1) + views.shown
        self._pairs = np.unique(keys, return_inverse=True)[1]

    def design_effect(self, errors: Floats, shares: Floats, means: Floats) -> float:
        """How many times more the evidence for a gate varies than if each view had a new user."""
        scores = shares * (means - (shares * means).sum(axis=0)) * errors
        sums = np.array([np.bincount(self._users, row) for row in scores])
        return max(float(np.vdot(sums, sums) / (np.vdot(scores, scores) + 1e-30)), 1.0)

    def optimism(self, errors: Floats, leverage: Floats) -> float:
        """The log-likelihood that held-out views owe to their user's other views of their card."""
        others = np.bincount(self._pairs, errors)[self._pairs] - errors
        return max(float(leverage @ (errors * others)), 0.0)
