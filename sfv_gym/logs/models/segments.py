"""Which segment a user is in: by k-means on the features, or learned from the rewards."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier

from sfv_gym.logs.models.shrinkage import feature_scales
from sfv_gym.logs.reading.dataset import N_FOLDS, Dataset
from sfv_gym.logs.reading.views import LogRows
from sfv_gym.stats.arrays import Floats, Ints, blocks, distinct_rows

Segmenter = Callable[[Floats], Ints]  # from (users, features) to each user's segment

MOST_USERS, MOST_CARDS = 20_000, 5_000  # these place the boundaries; every row gives the tastes
COUNTS = (2, 3, 4, 5, 6, 8, 12, 16)  # of learned segments, tried until `PATIENCE` bring no gain
PATIENCE, LEAST_GAIN = 3, 1.01
CELLS = 16  # groups of similar users, which let a linear model find tastes that are not linear
RANK = 12  # directions in which users' tastes may differ
ROUNDS = 4  # of expectation and maximisation
# Of each label, which weakens a gate's penalty. scikit-learn's option for that differs by version.
_WEIGHT = 1000.0


def k_means(users: Floats, n_segments: int, seed: int) -> Segmenter:
    """The paper's segments. There are fewer where users are too few or too alike."""
    users = users[:MOST_USERS].astype(float)
    mean, scale = users.mean(axis=0), feature_scales(users)
    model = _clusters((users - mean) / scale, n_segments, seed)
    return lambda rows: model.predict((rows - mean) / scale)


def learned(data: Dataset, residuals: Floats, most: int | None, seed: int) -> Segmenter:
    """Segments that explain the `residuals` of the rows, which a model without tastes leaves.

    Users are clustered by the tastes that their features predict, and then moved to the segment
    that suits their own rows, to which linear and axis-parallel boundaries are fitted. One fold of
    the users takes no part, and chooses among the boundaries and the numbers of segments.
    """
    viewed = np.argsort(-data.card_counts, kind="stable")
    views = LogRows(data.views.users, np.argsort(viewed)[data.views.cards], residuals)
    views = views[(views.users < MOST_USERS) & (views.cards < MOST_CARDS)]
    users, tested = data.users[:MOST_USERS].astype(float), views.users % N_FOLDS == 0
    search = _Segmentations(users, data.cards[viewed[:MOST_CARDS]], views[~tested], seed)
    best: Segmenter = one_segment
    best_gain, failures = -np.inf, 0
    for count in sorted({min(n, most or n) for n in (*COUNTS, most or 2)}):
        gains = {way: search.gain(way, views[tested]) for way in search.segmenters(count)}
        segmenter, failures = max(gains, key=gains.__getitem__), failures + 1
        if gains[segmenter] > max(best_gain, LEAST_GAIN * best_gain):
            best, best_gain, failures = segmenter, gains[segmenter], 0
        if failures == PATIENCE:
            break
    return best


class _Segmentations:
    """Ways to segment `users`, from `rows` whose rewards are residuals."""

    def __init__(self, users: Floats, cards: Floats, rows: LogRows, seed: int) -> None:
        self.users, self.cards, self.rows, self.seed = users, cards.astype(float), rows, seed
        self.fitted, pairs = np.unique(rows.users), (rows.users, rows.cards)
        self.sums, self.counts = (
            sparse.csr_array((values, pairs), (len(users), len(cards)))
            for values in (rows.rewards, np.ones(len(rows)))
        )
        self.mean, self.scale = users.mean(axis=0), feature_scales(users)
        self.cells = k_means(users, CELLS, seed)
        # Reduced-rank regression of the residuals on the users' features.
        features, weights = self.expanded(users), self.counts.sum(axis=1)
        centre = weights @ features / len(rows)
        spreads, axes = np.linalg.eigh((features - centre).T * weights @ (features - centre))
        axes /= np.sqrt(spreads.clip(0) / len(rows) + 0.01)
        shown = self.counts.sum(axis=0)
        slopes = self.tastes(self.sums.T @ (features - centre) @ axes, shown)
        _, sizes, directions = np.linalg.svd(slopes * np.sqrt(shown)[:, None], full_matrices=False)
        self.axes = axes @ directions[:RANK].T * sizes[:RANK]

    def expanded(self, users: Floats) -> Floats:
        return np.column_stack([(users - self.mean) / self.scale, np.eye(CELLS)[self.cells(users)]])

    def tastes(self, sums: Floats, counts: Floats) -> Floats:
        """Each card's mean, from its `sums` over `counts` rows, shrunk towards its features'."""
        means, noise = (sums.T / np.maximum(counts, 1)).T, self.rows.rewards.var()
        expected = Ridge(10.0).fit(self.cards, means, counts + 1e-9).predict(self.cards)
        own = means - expected
        excess = np.mean(counts @ own**2) - noise * np.count_nonzero(counts)
        signal = max(excess, 0) * counts / max(counts.sum(), 1)
        return np.asarray(expected + (own.T * signal / (signal + noise)).T)

    def table(self, segment: Ints) -> Floats:
        """The tastes of each segment, shape (segments, cards)."""
        members = np.eye(segment.max() + 1)[segment].T
        return np.array([*map(self.tastes, members @ self.sums, members @ self.counts)])

    def gain(self, segmenter: Segmenter, test: LogRows) -> float:
        segment = segmenter(self.users)
        predicted = self.table(segment)[segment[test.users], test.cards]
        return float(predicted @ (2 * test.rewards - predicted))

    def segmenters(self, count: int) -> Iterator[Segmenter]:
        centres = _clusters(self.expanded(self.users) @ self.axes, count, self.seed)

        def nearest(users: Floats) -> Ints:
            return np.asarray(centres.predict(self.expanded(users) @ self.axes))

        yield nearest
        first = nearest(self.users)
        yield self.refined(first, LogisticRegression())
        yield self.refined(first, DecisionTreeClassifier(max_leaf_nodes=2 * count, random_state=0))

    def refined(self, segment: Ints, gate: Any) -> Segmenter:
        """In turn, move each user to the likeliest segment and fit the classifier `gate`."""
        scaled, rows = (self.users - self.mean) / self.scale, self.rows
        prior = np.eye(segment.max() + 1)[segment] + 0.1
        for _ in range(ROUNDS):
            table = self.table(segment)
            noise = np.var(rows.rewards - table[segment[rows.users], rows.cards])
            fits = self.sums @ table.T - self.counts @ table.T**2 / 2
            labels = (fits + noise * np.log(prior + 1e-6)).argmax(axis=1)[self.fitted]
            if not np.ptp(labels):
                return one_segment
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                gate.fit(scaled[self.fitted], labels, np.full(len(labels), _WEIGHT))
            prior = gate.predict_proba(scaled)
            segment = prior.argmax(axis=1)
            prior = prior[:, : segment.max() + 1]
        return lambda users: gate.predict((users - self.mean) / self.scale)


def _clusters(points: Floats, count: int, seed: int) -> KMeans:
    most = min(len(distinct_rows(points)[0]), max(len(points) // N_FOLDS, 1))
    return KMeans(min(count, most), n_init=3, random_state=seed % 2**32).fit(points)


def segments_of(users: Floats, segmenter: Segmenter) -> Ints:
    """Each user's segment. The largest is segment 0, and none is empty."""
    parts = blocks(len(users), max(users.shape[1], 32))
    labels = np.concatenate([segmenter(users[block]) for block in parts])
    return np.asarray(np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels])


def one_segment(users: Floats) -> Ints:
    return np.zeros(len(users), int)
