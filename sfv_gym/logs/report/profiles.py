"""Who is in each segment of a fitted world, and what they like."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sfv_gym.logs.reading.dataset import Dataset
from sfv_gym.stats.arrays import Bools, Floats, Ints
from sfv_gym.video.worlds.model import RewardModel

N_NAMED = 3  # features and cards named in a profile
WELL_VIEWED = 0.5  # a card is named if it has this share of the average card's views
_CELLS = 2_000_000  # users × cards whose means are averaged


@dataclass(frozen=True)
class Profile:
    """A segment. `best` and `worst` are its means for two cards, in the log's unit."""

    users: int
    rows: int
    best: float
    worst: float
    traits: Sequence[str]
    likes: Sequence[str]


def profiles(
    data: Dataset, model: RewardModel, segment: Ints, names: Sequence[str]
) -> list[Profile]:
    found, some = [], data.sample.users
    # The very highest means belong to cards with a few lucky views, which nobody is known to like.
    viewed = np.flatnonzero(data.card_counts >= WELL_VIEWED * data.card_counts.mean())
    for members in (segment == one for one in range(segment.max() + 1)):
        means = model.means(np.flatnonzero(members)[: _CELLS // len(data.cards)]).mean(axis=0)
        favourites = viewed[np.argsort(-means[viewed], kind="stable")[:N_NAMED]]
        found.append(
            Profile(
                users=int(members.sum()),
                rows=int(data.user_counts[members].sum()),
                best=float(means.max()),
                worst=float(means.min()),
                traits=_traits(some, members[: len(some)], names),
                likes=[f"{data.card_ids[c]} ({data.card_counts[c]:,} views)" for c in favourites],
            )
        )
    return found


def _traits(users: Floats, members: Bools, names: Sequence[str]) -> list[str]:
    """The features in which the `members` differ most from all `users`."""
    if members.all() or not members.any():
        return []
    own, everybody = users[members].mean(axis=0, dtype=float), users.mean(axis=0, dtype=float)
    distances = np.abs(own - everybody) / np.maximum(users.std(axis=0, dtype=float), 1e-30)
    traits = []
    for i in np.argsort(-distances, kind="stable")[:N_NAMED]:
        digits = max(2 - int(np.log10(users[:, i].std(dtype=float) or 1)), 0)
        form = ".0%" if np.isin(users[:, i], (0, 1)).all() else f",.{digits}f"
        usual = round(everybody[i], digits) + 0  # which is never -0
        traits.append(f"{names[i]} {own[i]:{form}} (all {usual:{form}})")
    return traits
