"""A split by the rewards alone, which finds segments that no single cut reveals."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from sfv_gym.stats.arrays import Floats
from sfv_gym.stats.samples import Samples

_STEPS = 30
_BINS = 5  # per feature, in the grids over pairs of features
_MOST_PAIRS = 60


def hidden_split(
    cards: Floats, residuals: Samples, noise: float, rng: np.random.Generator
) -> Floats | None:
    """Fit residual = ±xᵀβ + noise by EM, and return each sample's chance of the plus sign.

    None if that fits no better than chance would, or if `noise` already explains the residuals.
    """
    errors = residuals.rewards
    if len(errors) < 50 or np.mean(errors**2) < 1.2 * noise**2 + residuals.least_variance:
        return None
    fit = residuals.moments(cards).fit
    rank = len(errors) - fit.freedom
    if len(errors) < 8 * rank:
        return None
    limit = 3 * np.sqrt(np.mean(errors**2))
    residuals = residuals.with_rewards(errors.clip(-limit, limit))
    whitened = cards @ fit.root
    starts = _widest(whitened, residuals), _most_local(whitened, residuals, rng)
    gain, sides = max((_em(whitened, residuals, start) for start in starts), key=lambda em: em[0])
    return sides if gain > 1.5 * rank + 10 else None


def _widest(whitened: Floats, residuals: Samples) -> Floats:
    """The direction of the cards along which the residuals are most spread."""
    sizes = np.abs(residuals.rewards)
    excess = np.bincount(residuals.shown, sizes - sizes.mean(), len(whitened))
    return np.asarray(np.linalg.eigh(whitened.T @ (whitened * excess[:, None]))[1][:, -1])


def _most_local(whitened: Floats, residuals: Samples, rng: np.random.Generator) -> Floats:
    """The direction in which the cells of a grid over two user features disagree most."""
    quantiles = np.quantile(residuals.users, np.arange(1, _BINS) / _BINS, axis=0)
    bins = (residuals.users > quantiles[:, None]).sum(axis=0).T
    pairs = rng.permutation(list(combinations(range(len(bins)), 2)) or [(0, 0)])[:_MOST_PAIRS]
    best = np.zeros((1, whitened.shape[1]))
    for first, second in pairs:
        cells, size = bins[first] * _BINS + bins[second], _BINS**2
        keys = cells * len(whitened) + residuals.shown
        sums = np.bincount(keys, residuals.rewards, size * len(whitened)).reshape(size, -1)
        scores = sums @ whitened / np.sqrt(np.bincount(cells, minlength=size) + 1)[:, None]
        best = max(best, scores, key=lambda table: float(np.vdot(table, table)))
    return np.asarray(np.linalg.svd(best, full_matrices=False)[2][0])


def _em(whitened: Floats, residuals: Samples, direction: Floats) -> tuple[float, Floats]:
    """The gain in log-likelihood over plain noise, and each sample's chance of the plus sign."""
    errors, shown = residuals.rewards, residuals.shown
    variance = float(np.mean(errors**2))
    half = (whitened @ direction)[shown]
    half *= np.sqrt(variance / 2 / (np.mean(half**2) + 1e-300))
    rest = variance / 2
    for _ in range(_STEPS):
        sign = np.tanh(errors * half / rest)
        half = (whitened @ (np.bincount(shown, sign * errors, len(whitened)) @ whitened))[shown]
        rest = max(variance - float(np.mean(half**2)), 1e-3 * variance)
    fits = np.logaddexp(-((errors - half) ** 2) / (2 * rest), -((errors + half) ** 2) / (2 * rest))
    gain = fits.sum() + len(errors) * (0.5 - np.log(2) + np.log(variance / rest) / 2)
    return float(gain), (1 + sign) / 2
