"""Least squares from per-card totals, so that neither time nor memory follows the samples."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from sfv_gym.stats.arrays import Floats, Ints, squared_distances, squared_norms

# For whitened cards. It leaves estimates unchanged to rounding, and gives a direction that no
# sample covers an enormous variance instead of an error.
TINY_RIDGE = 1e-8
_JITTER = 1e-13  # outweighs rounding, which could otherwise make a matrix indefinite


@dataclass
class Tally:
    """How often each card was shown, the sum of its rewards, and the sum of all squared rewards."""

    counts: Floats
    sums: Floats
    squares: float = 0.0

    @classmethod
    def empty(cls, n_cards: int) -> Tally:
        return cls(np.zeros(n_cards), np.zeros(n_cards))

    @classmethod
    def of(cls, n_cards: int, shown: Ints, rewards: Floats) -> Tally:
        counts = np.bincount(shown, minlength=n_cards).astype(float)
        sums = np.bincount(shown, rewards, n_cards).astype(float)
        return cls(counts, sums, float(rewards @ rewards))

    def add(self, shown: Ints, rewards: Floats) -> None:
        np.add.at(self.counts, shown, 1.0)
        np.add.at(self.sums, shown, rewards)
        self.squares += float(rewards @ rewards)

    def __add__(self, other: Tally) -> Tally:
        squares = self.squares + other.squares
        return Tally(self.counts + other.counts, self.sums + other.sums, squares)

    @property
    def samples(self) -> float:
        return float(self.counts.sum())


@dataclass(frozen=True, eq=False)
class Fit:
    """An estimate `theta` with covariance σ² · root @ root.T, and its residual sum of squares.

    `freedom` is the number of samples less the number of parameters that they determine.
    """

    theta: Floats
    root: Floats
    rss: float
    freedom: float

    @property
    def noise_variance(self) -> float:
        """The residual variance; infinite until a sample is left over to measure it."""
        return self.rss / self.freedom if self.freedom > 0.5 else np.inf

    def whitened(self, rows: Floats) -> Floats:
        """`rows @ root`, in half the time because `root` is an upper triangle."""
        return np.asarray(blas.dtrmm(1.0, self.root, rows.T, trans_a=True).T)

    def variances(self, directions: Floats) -> Floats:
        """‖y‖² in V⁻¹ for each row y."""
        return squared_norms(self.whitened(directions))

    def pair_variances(self, cards: Floats, rows: Ints) -> Floats:
        """‖z − z′‖² in V⁻¹, of shape (rows, cards), for z in `cards[rows]` and z′ in `cards`.

        Measured from the first of `rows`, so that what all the cards share, which may not have
        been explored, cancels exactly.
        """
        whitened = self.whitened(cards - cards[rows[0]])
        return squared_distances(whitened[rows], whitened)


def information(cards: Floats, weights: Floats) -> Floats:
    """Σ weight · x xᵀ."""
    used = weights.nonzero()[0]
    if len(used) < len(cards):
        cards, weights = cards.take(used, axis=0), weights[used]
    scaled = cards * np.sqrt(weights)[:, None]
    return scaled.T @ scaled


def _cholesky(matrix: Floats, ridge: float) -> Floats:
    """An upper triangle U with Uᵀ U = matrix + ridge · I, for a semi-definite `matrix`."""
    ridged = matrix.copy()
    diagonal = ridged.ravel()[:: len(ridged) + 1]
    diagonal += ridge + _JITTER * diagonal.max()
    factor, failed = lapack.dpotrf(ridged.T, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("the information matrix is not positive definite")
    return np.asarray(factor)


def inverse_root(matrix: Floats, ridge: float = 0.0) -> Floats:
    """An upper triangle R with R Rᵀ = (matrix + ridge · I)⁻¹, for a semi-definite `matrix`."""
    return np.asarray(lapack.dtrtri(_cholesky(matrix, ridge), overwrite_c=True)[0])


@dataclass(frozen=True, eq=False)
class Moments:
    """Σ x xᵀ, Σ r x, Σ r² and the number of samples. They are fitted only once."""

    gram: Floats
    moment: Floats
    squares: float
    samples: float

    @classmethod
    def of(cls, cards: Floats, tally: Tally) -> Moments:
        gram = information(cards, tally.counts)
        return cls(gram, tally.sums @ cards, tally.squares, tally.samples)

    def __add__(self, other: Moments) -> Moments:
        return Moments(*map(operator.add, self._sums(), other._sums()))

    def __sub__(self, other: Moments) -> Moments:
        return Moments(*map(operator.sub, self._sums(), other._sums()))

    def _sums(self) -> tuple[Floats, Floats, float, float]:
        return self.gram, self.moment, self.squares, self.samples

    def rss(self, theta: Floats) -> float:
        return max(self.squares - float(theta @ (2 * self.moment - self.gram @ theta)), 0.0)

    @cached_property
    def fit(self) -> Fit:
        root = inverse_root(self.gram, TINY_RIDGE)
        theta = root @ (self.moment @ root)
        # tr(G (G + r)⁻¹) = d − r · tr((G + r)⁻¹), which needs no product of matrices.
        parameters = len(root) - float(self._least_pivot * np.einsum("ij,ij->", root, root))
        return Fit(theta, root, self.rss(theta), self.samples - parameters)

    def theta(self, ridge: float = TINY_RIDGE, centre: Floats | float = 0.0) -> Floats:
        """The θ that minimises Σ (r − xᵀθ)² + ridge · ‖θ − centre‖², in half the time of `fit`."""
        pull = self.moment + ridge * centre
        return np.asarray(lapack.dpotrs(_cholesky(self.gram, ridge), pull)[0])

    def residual(self) -> tuple[float, float]:
        """The `rss` and the `freedom` of `fit`, in half its time."""
        factor, order, rank, _ = lapack.dpstrf(self.gram.T, self._least_pivot)
        pull = self.moment[order[:rank] - 1]
        explained = solve_triangular(factor[:rank, :rank], pull, "T", check_finite=False)
        return max(self.squares - float(explained @ explained), 0.0), self.samples - rank

    @property
    def _least_pivot(self) -> float:
        """A direction with less information than this counts as unseen."""
        return TINY_RIDGE + _JITTER * float(self.gram.diagonal().max())


def least_squares(cards: Floats, tally: Tally) -> Fit:
    """`Moments.fit` for the samples of `tally`."""
    return Moments.of(cards, tally).fit
