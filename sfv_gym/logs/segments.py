"""Which segment a user is in: by k-means on the features, or learned from the rewards."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np
from sklearn.cluster import KMeans

from sfv_gym.logs.dataset import N_FOLDS, N_TRAINING_FOLDS, Dataset
from sfv_gym.stats.arrays import Bools, Floats, Ints, distinct_rows, squared_distances
from sfv_gym.stats.least_squares import Moments
from sfv_gym.stats.mixture import Mixture, fit_mixture
from sfv_gym.stats.samples import Samples

Segmenter = Callable[[Floats], Ints]  # from (users, features) to each user's segment

PAPER_SEGMENTS = 5
K_MEANS_USERS = 50_000  # more would hardly move the centres
MOST_LEARNED = 12
MIXTURE_ROWS = 100_000  # these place the boundaries; the preferences are fitted on every row
N_SEARCH_FOLDS = 5  # the other training folds choose the number of segments


def k_means(data: Dataset, n_segments: int | None, rng: np.random.Generator) -> Segmenter:
    """The paper's segments. There are fewer where users are too few or too alike."""
    users = data.users[:K_MEANS_USERS].astype(float)
    most = min(len(distinct_rows(users)[0]), max(len(users) // N_FOLDS, 1))
    # Indicators get the scale of an even one. Standardised, a rare one would outweigh the rest.
    indicator = np.isin(users, (0, 1)).all(axis=0)
    spread = users.std(axis=0)
    mean, scale = users.mean(axis=0), np.where(indicator | (spread == 0), 0.5, spread)
    model = KMeans(
        min(n_segments or PAPER_SEGMENTS, most), n_init=5, random_state=int(rng.integers(2**31))
    )
    centres = model.fit((users - mean) / scale).cluster_centers_
    return lambda rows: squared_distances((rows - mean) / scale, centres).argmin(axis=1)


def learned(data: Dataset, n_segments: int | None, rng: np.random.Generator) -> Segmenter:
    """The gate of a mixture of regressions. It never sees the users on whom the fit is judged."""
    training = np.flatnonzero(data.sampled % N_FOLDS < N_TRAINING_FOLDS)
    rows = rng.permutation(training)[:MIXTURE_ROWS]
    who, chosen = data.sampled[rows], data.sample[rows]
    used, shown = np.unique(chosen.shown, return_inverse=True)
    cards = data.cards[used]
    samples = Samples(chosen.users.astype(float), shown, chosen.rewards / data.views.largest)

    start = None
    if n_segments is None:
        searching = who % N_FOLDS < N_SEARCH_FOLDS
        first = fit_mixture(cards, samples[searching], rng, max_segments=MOST_LEARNED)
        n_segments = _best_number(cards, samples, _gate(first)(samples.users), who, searching)
        start = first if len(first.thetas) == n_segments else None
    if n_segments == 1:
        return lambda users: np.zeros(len(users), int)
    return _gate(fit_mixture(cards, samples, rng, start=start, max_segments=n_segments))


def _gate(mixture: Mixture) -> Segmenter:
    return lambda users: mixture.memberships(users.astype(float)).argmax(axis=1)


def _best_number(cards: Floats, samples: Samples, labels: Ints, who: Ints, fitted: Bools) -> int:
    """Merge the segments step by step, and score each step on the rows that were not `fitted`.

    The result is the fewest segments whose loss is within a standard error of the lowest.
    """
    found, labels = np.unique(labels, return_inverse=True)
    moments = [samples[fitted & (labels == i)].moments(cards) for i in range(len(found))]
    pooled = samples[fitted].moments(cards).fit().theta
    tested, users = samples[~fitted], np.unique(who[~fitted], return_inverse=True)[1]
    losses = {}
    for merged, parts in _merges(moments):
        # As much as one sample: it only settles the weights that a segment's rows leave open.
        thetas = np.array([part.fit(1.0, pooled).theta for part in parts])
        means = (cards @ thetas.T)[tested.shown, merged[labels[~fitted]]]
        losses[len(parts)] = np.bincount(users, (tested.rewards - means) ** 2)
    lowest = min(losses.values(), key=np.sum)
    excess = {count: loss - lowest for count, loss in losses.items()}
    return min(count for count, e in excess.items() if e.sum() <= e.std() * np.sqrt(len(e)))


def _merges(parts: list[Moments]) -> Iterator[tuple[Ints, list[Moments]]]:
    """Which part each segment is in, and the parts, as the most alike are joined down to one."""
    merged = np.arange(len(parts))
    yield merged, parts
    while len(parts) > 1:
        alone = [part.fit().rss for part in parts]
        _, i, j = min(
            ((parts[i] + parts[j]).fit().rss - alone[i] - alone[j], i, j)
            for i, j in combinations(range(len(parts)), 2)
        )
        parts = [part + parts[j] if k == i else part for k, part in enumerate(parts) if k != j]
        merged = np.where(merged == j, i, merged - (merged > j))
        yield merged, parts
