"""What people who come back have shown of their own liking for a card, beyond their features."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from agents.mixture.cards.catalogue import fingerprints
from agents.mixture.model import Mixture
from agents.mixture.views import ViewHistory, own_likings
from sfv_gym.stats.arrays import Floats, Ints

_LATEST_VIEWS = 100_000


@dataclass(frozen=True, eq=False)
class OwnLikings:
    """`effects` has a row for the person of each of the `keys`, and an empty one for newcomers."""

    keys: Ints
    effects: csr_array

    @classmethod
    def of(cls, model: Mixture, views: ViewHistory) -> OwnLikings | None:
        """A random effect for each person and card, or None unless repeated views clearly agree."""
        family, rows = model.family, slice(max(model.n_views - _LATEST_VIEWS, 0), model.n_views)
        views, means = views[rows], family.mean(*model.points[:, :, rows].sum(axis=1))
        alike, errors = own_likings(views, family.standardised(views.rewards) - means)
        if not alike:
            return None
        keys, people = np.unique(fingerprints(views.users), return_inverse=True)
        repeats = np.bincount(views.pairs)
        effects = alike / (1 + alike * (repeats[views.pairs] - 1)) * errors / family.slope(means)
        shape = len(keys) + 1, len(model.appeal.means)
        return cls(keys, csr_array((effects, (people, views.shown)), shape))

    def __call__(self, users: Floats) -> Floats:
        """What to add to each card's predictor, of shape (users, cards)."""
        keys = fingerprints(users)
        found = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.asarray(self.effects[np.where(self.keys[found] == keys, found, -1)].toarray())
