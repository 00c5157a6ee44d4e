"""Signs of two tastes in a segment's errors, whoever has them.

No plane through the users reveals stripes or a chessboard. But a card that only half of them like
gets large errors of both signs, and the cards' features say which cards those are.
"""

from __future__ import annotations

import numpy as np

from sfv_gym.stats.arrays import Floats, Ints

_STEPS, _BINS = 20, 5
_VIEWS, _CHANCE = 8, 1.7  # for each card feature: the views needed, and the gain that luck can give


def hidden_taste(features: Floats, shown: Ints, errors: Floats) -> Floats | None:
    """Each card's xᵀβ, if EM finds that `errors` are ±xᵀβ plus noise, and not noise alone."""
    if features.shape[1] == 1 or len(shown) < _VIEWS * features.shape[1] or not errors.any():
        return None
    counts = np.bincount(shown, minlength=len(features))
    whitened, evenly = _whitened(features, counts), _whitened(features, counts.clip(max=1))
    errors = errors.clip(-3 * errors.std(), 3 * errors.std())
    variance = float(np.mean(errors**2))
    # It starts along the direction in which the errors are most spread. There each card counts
    # once, as the few that have most views would fit either sign.
    spreads = np.bincount(shown, np.abs(errors), len(features)) / counts.clip(1)
    taste = evenly @ np.linalg.eigh(evenly.T @ (evenly * spreads[:, None]))[1][:, -1]
    taste, noise = taste * np.sqrt(variance / 2 / np.mean(taste[shown] ** 2)), variance / 2
    for _ in range(_STEPS):
        signed = errors * np.tanh(errors * taste[shown] / noise)
        taste = whitened @ (np.bincount(shown, signed, len(features)) @ whitened)
        noise = max(variance - float(counts @ taste**2) / len(shown), 1e-3 * variance)
    fits = np.logaddexp(*(-((errors + sign * taste[shown]) ** 2) / (2 * noise) for sign in (-1, 1)))
    gain = fits.sum() + len(errors) * (0.5 - np.log(2) + np.log(variance / noise) / 2)
    return taste if gain > _CHANCE * whitened.shape[1] + 10 else None


def _whitened(features: Floats, counts: Ints) -> Floats:
    """Combinations of the `features` that are orthonormal where each card has these `counts`."""
    sizes, axes = np.linalg.eigh(features.T @ (features * counts[:, None]))
    kept = sizes > 1e-6 * sizes[-1]
    return np.asarray(features @ (axes[:, kept] / np.sqrt(sizes[kept])))


def relevance(users: Floats, signs: Floats) -> Floats:
    """How much `signs` depend on each user feature, alone or with another. The mean square is 1.

    Each two features span a grid, and the signs' sums in its cells give a chi-squared test.
    """
    bins = (users > np.quantile(users, np.arange(1, _BINS) / _BINS, axis=0)[:, None]).sum(axis=0)
    marks = np.eye(_BINS, dtype=np.float32)[bins].reshape(len(users), -1)
    signs = (signs - signs.mean()).astype(np.float32)
    squares = (marks.T * signs @ marks) ** 2 / (marks.T * signs**2 @ marks + 1e-30)
    tests = squares.reshape(users.shape[1], _BINS, -1, _BINS).sum(axis=(1, 3))
    # A feature that matters alone must not lend its evidence to every other.
    alone = np.diag(tests)
    scores = np.maximum((tests - alone).max(axis=1) - _BINS**2, alone).clip(_BINS**2)
    return np.asarray(scores / np.sqrt(np.mean(scores**2)), float)
