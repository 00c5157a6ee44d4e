"""The sides of a taste: the user's features, and two kinds of curve in them.

The features are first stretched along the directions in which tastes have been seen to vary. Curves
in all of them together are the principal components of a Gaussian kernel, by Nyström's method. They
come in bands from smooth to rough, so learning each band's variance is learning the kernel's width.
Additive curves are sums of cosines of single features, and can follow far finer turns.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from agents.mixture.cards.shrinkage import ADDITIVE, KERNEL, LINEAR
from sfv_gym.stats.arrays import Bools, Floats, Ints, distinct_rows, squared_distances, thinned

_SAMPLE = 2_000
_AXES = 64  # the principal components of wide features that are kept, however little room there is
_LANDMARKS = 1.3  # for each kernel feature
_BANDS = 16, 64  # the kernel features at which a rougher band begins
# The half-periods of a feature's cosines, and the power of those by which their heights fall.
_ORDERS, _FADING = np.arange(2, 12), 0.75


@dataclass(frozen=True, eq=False)
class Tastes:
    """Maps scaled features z to entries of the user's vector, each of which is in one of `blocks`.

    With x = z @ `axes`, the entries are (1, x, kernel(x, `landmarks`), cosines of z) @ `mixing`.
    `variances` are theirs among users. `waves` has each cosine's feature, and below it its order.
    """

    axes: Floats
    landmarks: Floats
    mixing: Floats
    blocks: Ints
    variances: Floats
    waves: Ints

    @classmethod
    def none(cls, n_features: int) -> Tastes:
        return cls(
            np.zeros((n_features, 0)),
            np.zeros((0, 0)),
            np.zeros((1, 0)),
            np.zeros(0, int),
            np.zeros(0),
            np.zeros((2, 0), int),
        )

    @classmethod
    def of(cls, users: Floats, stretch: Floats, most: int) -> Tastes:
        """With about `most` kernel features. `stretch` is the root of the users' metric."""
        users = users[thinned(len(users), _SAMPLE)]
        sizes, turn = _components((users - users.mean(axis=0)) @ stretch, max(most, _AXES))
        if not len(sizes):
            return cls.none(len(stretch))
        axes = stretch @ turn / np.sqrt(sizes.sum())
        points = users @ axes
        landmarks = centres(points, int(_LANDMARKS * most))
        roots, own = np.linalg.eigh(_kernel(landmarks, landmarks))
        whitener = own[:, roots > 1e-5] / np.sqrt(roots[roots > 1e-5])
        waves, heights = _waves(users, (stretch**2).sum(axis=1), most // 2)
        plain = np.c_[np.ones(len(points)), points]
        joint, of_joint = _beyond(plain, _kernel(points, landmarks), whitener, most)
        single, of_single = _beyond(plain, _cosines(users, waves), np.diag(heights), most)
        n = len(plain.T)
        mixing = block_diag(np.r_[-points.mean(axis=0)[None], np.eye(n - 1)], joint[n:], single[n:])
        mixing[:n, n - 1 :] = np.c_[joint[:n], single[:n]]
        bands = KERNEL + np.searchsorted(_BANDS, np.arange(len(of_joint)), side="right")
        blocks = np.r_[np.full(len(sizes), LINEAR), bands, np.full(len(of_single), ADDITIVE)]
        variances = np.r_[sizes / sizes.sum(), of_joint, of_single]
        return cls(axes, landmarks, mixing, blocks, variances, waves)

    def __len__(self) -> int:
        return len(self.blocks)

    def __getitem__(self, entries: Ints | Bools) -> Tastes:
        """Without the landmarks and waves that those entries do not read."""
        mixing, first = self.mixing[:, entries], 1 + self.axes.shape[1]
        read = mixing.any(axis=1) | (np.arange(len(mixing)) < first)
        _, landmarks, waves = np.split(read, [first, first + len(self.landmarks)])
        kept = mixing[read], self.blocks[entries], self.variances[entries]
        return Tastes(self.axes, self.landmarks[landmarks], *kept, self.waves[:, waves])

    def __call__(self, users: Floats) -> Floats:
        """The entries, of shape (users, entries)."""
        points = users @ self.axes
        curves = _kernel(points, self.landmarks), _cosines(users, self.waves)
        return np.column_stack([np.ones(len(users)), points, *curves]) @ self.mixing

    def gradients(self, users: Floats, effects: Floats) -> Floats:
        """The mean over `users` of Σ g gᵀ, for the gradients g in z of some `effects`' tastes."""
        points, width = users @ self.axes, self.axes.shape[1]
        ends = np.cumsum([1, width, len(self.landmarks)])
        _, slopes, heights, amplitudes = np.split(self.mixing @ effects.T, ends)
        total, near = np.zeros((width, width)), 2 * _kernel(points, self.landmarks)
        for slope, height in zip(slopes.T, heights.T, strict=True):
            rows = slope + (near * height) @ self.landmarks - (near @ height)[:, None] * points
            total += rows.T @ rows / len(rows)
        # An additive curve counts as a line of the same variance. By its own steep gradient, its
        # feature would crowd all others out of the kernel.
        alone = np.bincount(self.waves[0], (amplitudes**2).sum(axis=1) / 2, len(self.axes))
        return np.asarray(self.axes @ total @ self.axes.T + np.diag(alone))


def _beyond(plain: Floats, curves: Floats, root: Floats, most: int) -> tuple[Floats, Floats]:
    """The leading components of what is not linear in `curves @ root`, and their variances.

    They are mixings of the columns of `plain` and `curves`. As they leave out what `plain` can
    express, each block can be idle by itself.
    """
    curves = curves @ root
    slopes = np.linalg.solve(plain.T @ plain, plain.T @ curves)
    sizes, turn = _components(curves - plain @ slopes, most)
    total = max(sizes.sum(), 0.01)
    return np.r_[-slopes, root] @ turn / np.sqrt(total), sizes / total


def _waves(users: Floats, relevance: Floats, most: int) -> tuple[Ints, Floats]:
    """The `most` cosines that are expected to be highest, and how high. A flag needs none."""
    values = 1 + np.count_nonzero(np.diff(np.sort(users, axis=0), axis=0), axis=0)
    heights = np.outer(relevance, _ORDERS**-_FADING) * (values[:, None] > _ORDERS)
    highest = np.argsort(-heights, axis=None, kind="stable")[: min(most, np.count_nonzero(heights))]
    features, orders = np.unravel_index(highest, heights.shape)
    return np.array([features, _ORDERS[orders]]), heights[features, orders]


def _cosines(users: Floats, waves: Ints) -> Floats:
    """Of shape (users, waves). A feature is first made an angle, about evenly from 0 to π."""
    angles = np.pi / 2 * (1 + np.tanh(0.7 * users.astype(np.float32)[:, waves[0]]))
    return np.asarray(np.cos(angles * waves[1].astype(np.float32)))


def _kernel(points: Floats, landmarks: Floats) -> Floats:
    """The points have a total variance of 1, so two typical users are e⁻² alike."""
    exponents = -squared_distances(points, landmarks)
    return np.asarray(np.exp(np.maximum(exponents, -30, out=exponents), out=exponents))


def _components(rows: Floats, most: int) -> tuple[Floats, Floats]:
    """The variances and directions of the leading principal components of centred `rows`."""
    sizes, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    kept = np.flatnonzero(sizes > 1e-5 * sizes.max(initial=0) + 1e-9)[::-1][:most]
    return sizes[kept], axes[:, kept]


def centres(points: Floats, count: int) -> Floats:
    """Up to `count` centres, by a few steps of k-means from the first distinct points."""
    found = points[np.sort(distinct_rows(points.round(6))[0])[:count]]
    for _ in range(3):
        groups = nearest(points, found)
        members = 1.0 * (groups == np.unique(groups)[:, None])
        found = members @ points / members.sum(axis=1, keepdims=True)
    return found


def nearest(points: Floats, candidates: Floats) -> Ints:
    """The row of `candidates` that is closest to each point."""
    return np.asarray(squared_distances(points, candidates).argmin(axis=1))
