"""Signs of two tastes in a segment's errors, whoever has them.

No plane through the users reveals stripes or a chessboard. But a card that only half of them like
gets large errors of both signs, and the cards' features say which cards those are.
"""

from __future__ import annotations

import numpy as np

from sfv_gym.stats.arrays import Floats, Ints

_STEPS = 20
_VIEWS, _CHANCE = 8, 1.7  # for each card feature: the views needed, and the gain that luck can give
_LEAST_SHARE = 0.35  # of the errors' variance; uneven noise can pass for a fainter taste


def hidden_taste(features: Floats, shown: Ints, errors: Floats) -> Floats | None:
    """Each card's xᵀβ, if EM finds that `errors` are ±xᵀβ plus noise, and not noise alone."""
    if features.shape[1] == 1 or len(shown) < _VIEWS * features.shape[1] or not errors.any():
        return None
    counts = np.bincount(shown, minlength=len(features))
    sizes, axes = np.linalg.eigh(features.T @ (features * counts[:, None]))
    kept = sizes > 1e-6 * sizes[-1]
    whitened = features @ (axes[:, kept] / np.sqrt(sizes[kept]))
    errors = errors.clip(-3 * errors.std(), 3 * errors.std())
    variance = float(np.mean(errors**2))
    # It starts along the direction of the cards in which the errors are most spread.
    excess = np.bincount(shown, np.abs(errors) - np.abs(errors).mean(), len(features))
    taste = whitened @ np.linalg.eigh(whitened.T @ (whitened * excess[:, None]))[1][:, -1]
    taste, noise = taste * np.sqrt(variance * len(shown) / 2), variance / 2
    for _ in range(_STEPS):
        signed = errors * np.tanh(errors * taste[shown] / noise)
        taste = whitened @ (np.bincount(shown, signed, len(features)) @ whitened)
        noise = max(variance - float(counts @ taste**2) / len(shown), 1e-3 * variance)
    fits = np.logaddexp(*(-((errors + sign * taste[shown]) ** 2) / (2 * noise) for sign in (-1, 1)))
    gain = fits.sum() + len(errors) * (0.5 - np.log(2) + np.log(variance / noise) / 2)
    clear = gain > _CHANCE * kept.sum() + 10 and noise < (1 - _LEAST_SHARE) * variance
    return taste if clear else None
