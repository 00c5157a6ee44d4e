"""Segments of any shape, each with its own preferences, learned from rewards."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sfv_gym.stats.arrays import Floats, blocks
from sfv_gym.stats.mixture.experts import Experts, Gate
from sfv_gym.stats.mixture.search import SegmentSearch
from sfv_gym.stats.mixture.shrinkage import shrunk_posterior
from sfv_gym.stats.mixture.tree_gate import TreeGate
from sfv_gym.stats.samples import Samples
from sfv_gym.stats.span import Span
from sfv_gym.stats.threads import one_thread

_BLEND_DOUBT = 1.3  # widens a gradual posterior, which takes the users' blends as exact
_MAX_COEFFICIENTS = 4_096  # segments × card features: the regressions are solved as one system
# Boundaries are learned from the latest samples: this many, or more the noisier they are.
_SEARCH_ROWS, _MOST_SEARCH_ROWS = 30_000, 200_000


@dataclass(frozen=True, eq=False)
class Mixture:
    """User u's expected preference is `memberships(u) @ thetas`.

    If `gradual`, the memberships are the user's own blend; if not, our doubt about the one segment
    that the user is in. `thetas` is (segments, features), the posterior covariance of its
    flattening is `root @ root.T`, and `variance` is that of the noise. Any columns of `root`
    past the square are doubt that more samples would not remove.
    """

    gate: Gate
    thetas: Floats
    root: Floats
    variance: float
    gradual: bool

    @classmethod
    def blank(cls, n_features: int) -> Mixture:
        """Before any data: one segment that likes every card equally."""
        return cls(
            TreeGate.single(), np.zeros((1, n_features)), np.zeros((n_features, 1)), 1.0, False
        )

    def memberships(self, users: Floats) -> Floats:
        """Shape (users, segments); each row sums to 1."""
        shares = np.empty((len(users), len(self.thetas)), np.float32)
        for block in blocks(len(users), 16):
            shares[block] = self.gate.probabilities(users[block]).T
        return shares

    def draws(self, n: int, rng: np.random.Generator) -> Floats:
        """Preferences from the posterior, shape (n, segments, features)."""
        errors = rng.standard_normal((n, self.root.shape[1])) @ self.root.T
        return self.thetas + errors.reshape(n, *self.thetas.shape)


@one_thread()
def fit_mixture(
    cards: Floats,
    samples: Samples,
    rng: np.random.Generator,
    *,
    start: Mixture | None = None,
    max_segments: int = 12,
    noise: float | None = None,
) -> Mixture:
    """Fit at most `max_segments` segments; their number is chosen by penalised likelihood.

    `cards` are in their own units, not whitened, so that a sparse preference stays sparse. `start`
    is an earlier fit on the same cards. With the `noise` known, the posterior widens
    when the model leaves more than that unexplained.
    """
    size, spread = np.sqrt(np.mean(cards**2, axis=0)), cards.std(axis=0)
    scale = np.where(spread > 1e-6 * size, spread, np.where(size > 0, size, 1.0))
    everything = Experts(cards / scale, samples)
    total = float(samples.rewards.var()) + samples.least_variance
    noisiness = start.variance / max(total - start.variance, 1e-9 * total) if start else np.inf
    rows = int(np.clip(_SEARCH_ROWS * noisiness, _SEARCH_ROWS, _MOST_SEARCH_ROWS))
    experts = Experts(everything.cards, _tamed(cards, samples[-rows:], start))

    most = min(max_segments, max(_MAX_COEFFICIENTS // cards.shape[1], 1))
    earlier = experts.score(start.gate, start.thetas * scale, start.gradual) if start else None
    model = SegmentSearch(experts, rng, most, noise).improve(earlier)
    model = everything.score(model.gate, model.thetas, model.gradual)

    n_segments = len(model.thetas)
    spare = len(samples) - n_segments * everything.rank
    squares = model.weights * (samples.rewards - model.predictions) ** 2
    variance = float(squares.sum()) / spare + samples.least_variance if spare > 1 else total
    gram, moment = everything.normal_equations(model.shares, model.weights)
    widest = 3 * np.sqrt(total + samples.rewards.mean() ** 2) * max((size / scale).max(), 1)
    thetas, root = shrunk_posterior(
        gram / variance, moment / variance, n_segments, np.sqrt(total) / 1_000, widest
    )
    root *= _BLEND_DOUBT if model.gradual else 1
    margin = 3 * squares.std() / np.sqrt(len(squares)) + 2 * samples.least_variance
    if noise is not None and (excess := variance - noise**2 - margin) > 0:
        # Segments that were not found: spread over all directions, as doubt about the preferences.
        whitener = Span.of(everything.cards).whitener
        apart = np.kron(np.eye(n_segments), whitener) * np.sqrt(excess / whitener.shape[1])
        root = np.hstack([root, apart])
    root /= np.tile(scale, n_segments)[:, None]
    return Mixture(model.gate, thetas / scale, root, variance, model.gradual)


def _tamed(cards: Floats, samples: Samples, model: Mixture | None) -> Samples:
    """`samples` without the outliers that would hide faint segments, or pose as segments.

    Rewards are clipped to three standard deviations beyond every segment's mean.
    """
    thetas = model.thetas if model else (pooled := samples.moments(cards).fit()).theta[None]
    margin = 3 * np.sqrt(model.variance if model else pooled.noise_variance)
    means = cards @ thetas.T
    low, high = means.min(axis=1) - margin, means.max(axis=1) + margin
    return samples.with_rewards(samples.rewards.clip(low[samples.shown], high[samples.shown]))
