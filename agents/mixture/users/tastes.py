"""The sides of a taste: the user's features, and smooth functions of them.

The features are first stretched along the directions in which tastes have been seen to vary. The
functions are the principal components of a Gaussian kernel, by Nyström's method. They come in
bands from smooth to rough, so learning each band's variance is learning the kernel's width.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from agents.mixture.cards.shrinkage import KERNEL, LINEAR
from sfv_gym.stats.arrays import Bools, Floats, Ints, distinct_rows, squared_distances

_SAMPLE = 2_000
_MOST_AXES = 64  # the principal components that are kept of a wide embedding
_LANDMARKS = 1.3  # for each kernel feature
_BANDS = 16, 64  # the kernel features at which a rougher band begins


@dataclass(frozen=True, eq=False)
class Tastes:
    """Maps scaled features z to entries of the user's vector, each of which is in one of `blocks`.

    With x = z @ `axes`, the entries are (1, x, kernel(x, `landmarks`)) @ `mixing`. `variances` are
    theirs among users.
    """

    axes: Floats
    landmarks: Floats
    mixing: Floats
    blocks: Ints
    variances: Floats

    @classmethod
    def none(cls, n_features: int) -> Tastes:
        return cls(
            np.zeros((n_features, 0)),
            np.zeros((0, 0)),
            np.zeros((1, 0)),
            np.zeros(0, int),
            np.zeros(0),
        )

    @classmethod
    def of(cls, users: Floats, stretch: Floats, most: int) -> Tastes:
        """With about `most` kernel features. `stretch` is the root of the users' metric."""
        users = users[:: len(users) // _SAMPLE + 1]
        sizes, turn = _components((users - users.mean(axis=0)) @ stretch, _MOST_AXES)
        if not len(sizes):
            return cls.none(len(stretch))
        axes = stretch @ turn / np.sqrt(sizes.sum())
        points = users @ axes
        landmarks = centres(points, int(_LANDMARKS * most))
        roots, own = np.linalg.eigh(_kernel(landmarks, landmarks))
        whitener = own[:, roots > 1e-5] / np.sqrt(roots[roots > 1e-5])
        plain, curved = np.c_[np.ones(len(points)), points], _kernel(points, landmarks) @ whitener
        # The kernel keeps only what is not linear, so that each part can be idle by itself.
        slopes = np.linalg.solve(plain.T @ plain, plain.T @ curved)
        rest, bends = _components(curved - plain @ slopes, most)
        linear = np.r_[-points.mean(axis=0)[None], np.eye(len(sizes) + len(landmarks), len(sizes))]
        total = max(rest.sum(), 0.01)
        mixing = np.c_[linear, np.r_[-slopes, whitener] @ bends / np.sqrt(total)]
        bands = KERNEL + np.searchsorted(_BANDS, np.arange(len(rest)), side="right")
        blocks = np.r_[np.full(len(sizes), LINEAR), bands]
        return cls(axes, landmarks, mixing, blocks, np.r_[sizes / sizes.sum(), rest / total])

    def __len__(self) -> int:
        return len(self.blocks)

    def __getitem__(self, entries: Ints | Bools) -> Tastes:
        blocks, mixing = self.blocks[entries], self.mixing[:, entries]
        kept = replace(self, mixing=mixing, blocks=blocks, variances=self.variances[entries])
        if (blocks >= KERNEL).any():
            return kept
        return replace(kept, landmarks=self.landmarks[:0], mixing=mixing[: 1 + self.axes.shape[1]])

    def __call__(self, users: Floats) -> Floats:
        """The entries, of shape (users, entries)."""
        points = users @ self.axes
        inputs = np.column_stack([np.ones(len(users)), points, _kernel(points, self.landmarks)])
        return inputs @ self.mixing

    def gradients(self, users: Floats, effects: Floats) -> Floats:
        """The mean over `users` of Σ g gᵀ, for the gradients g in z of some `effects`' tastes."""
        points, width = users @ self.axes, self.axes.shape[1]
        _, slopes, heights = np.split(self.mixing @ effects.T, [1, 1 + width])
        total, near = np.zeros((width, width)), 2 * _kernel(points, self.landmarks)
        for slope, height in zip(slopes.T, heights.T, strict=True):
            rows = slope + (near * height) @ self.landmarks - (near @ height)[:, None] * points
            total += rows.T @ rows / len(rows)
        return np.asarray(self.axes @ total @ self.axes.T)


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
