"""Which segment a user is in: by k-means on the features, or learned from the rewards."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from sklearn.cluster import KMeans

from sfv_gym.logs.dataset import N_FOLDS, Dataset
from sfv_gym.stats.arrays import Floats, Ints, distinct_rows, squared_distances

Segmenter = Callable[[Floats], Ints]  # from (users, features) to each user's segment

PAPER_SEGMENTS = 5
K_MEANS_USERS = 50_000  # more would hardly move the centres


def k_means(data: Dataset, n_segments: int | None, rng: np.random.Generator) -> Segmenter:
    """The paper's segments. There are fewer where users are too few or too alike."""
    users = data.users[:K_MEANS_USERS].astype(float)
    most = min(len(distinct_rows(users)[0]), max(len(users) // N_FOLDS, 1))
    # Standardised, a rare indicator would outweigh everything else and get a segment of its own.
    indicator = np.isin(users, (0, 1)).all(axis=0)
    spread = users.std(axis=0)
    mean, scale = users.mean(axis=0), np.where(indicator | (spread == 0), 1, spread)
    model = KMeans(
        min(n_segments or PAPER_SEGMENTS, most), n_init=5, random_state=int(rng.integers(2**31))
    )
    centres = model.fit((users - mean) / scale).cluster_centers_
    return lambda rows: squared_distances((rows - mean) / scale, centres).argmin(axis=1)
