"""A test of whether the two sides of a cut like different cards, and not just more of all."""

from __future__ import annotations

import numpy as np

from sfv_gym.stats.arrays import Floats, Ints, squared_norms

_TINY = 1e-30


class Contrasts:
    """Score tests on the weighted `errors` of views of the cards `shown`.

    One statistic sums the errors by the cards' features and another by card. Their variances come
    from the squared errors themselves, so they hold for clicks and for heavy tails.
    """

    def __init__(self, features: Floats, shown: Ints, errors: Floats, weights: Floats) -> None:
        used, self._shown = np.unique(shown, return_inverse=True)
        spread, counts = np.bincount(self._shown, weights), np.bincount(self._shown)
        # What a card's errors have in common is no contrast, whenever and to whom it was shown.
        common = np.bincount(self._shown, weights * errors) / spread * (counts / (counts + 10)) ** 2
        self._weights, self._scores = weights, weights * (errors - common[self._shown])
        self._squares = self._scores**2
        centred = features[used, 1:] - spread @ features[used, 1:] / spread.sum()
        sizes, axes = np.linalg.eigh(centred.T @ (centred * spread[:, None]))
        kept = sizes > 1e-3 * sizes.max(initial=0) + 1e-12
        self._whitened = centred @ (axes[:, kept] / np.sqrt(sizes[kept]))

    def at(self, values: Floats | Ints, cuts: Floats) -> tuple[Floats, Floats]:
        """For each cut, a score that is about standard normal if its sides are alike, and the
        estimated variance of their difference over the cards shown."""
        cells = np.searchsorted(cuts, values) * len(self._whitened) + self._shown
        shape = len(cuts) + 1, len(self._whitened)
        weights, scores, squares, fourths = (
            np.bincount(cells, x, shape[0] * shape[1]).reshape(shape).cumsum(axis=0)
            for x in (self._weights, self._scores, self._squares, self._squares**2)
        )
        share = weights[:-1].sum(axis=1, keepdims=True) / weights[-1].sum()

        def contrast(sums: Floats, power: int) -> Floats:
            left, right = (1 - share) ** power, (-share) ** power
            return np.asarray(left * sums[:-1] + right * (sums[-1] - sums[:-1]))

        sums, variances = contrast(scores, 1), contrast(squares, 2)
        information = contrast(weights, 2) + _TINY
        portions = information / information.sum(axis=1, keepdims=True)
        sums -= portions * sums.sum(axis=1, keepdims=True)
        by_card = squared_norms(sums) - (variances * (1 - portions)).sum(axis=1)
        pairs = (variances**2 - contrast(fourths, 4)).clip(_TINY)
        by_card_freedom = pairs.sum(axis=1) ** 2 / squared_norms(pairs)
        tests = [_normal_score(by_card / np.sqrt(2 * pairs.sum(axis=1) + 1), by_card_freedom)]
        size = by_card / squared_norms(information)
        if rank := self._whitened.shape[1]:
            leverage = squared_norms(self._whitened)
            chance = variances @ leverage + _TINY
            excess = squared_norms(sums @ self._whitened) / chance - 1
            # Where a few cards have most views, so few directions count.
            freedom = 1 / (1 / rank + variances**2 @ leverage**2 / chance**2)
            tests.append(_normal_score(excess * np.sqrt(freedom / 2), freedom))
            overlap = np.sqrt(np.minimum(freedom / by_card_freedom, 1))
            tests.append((tests[0] + tests[1]) / np.sqrt(2 + 2 * overlap))
            explained = excess * chance * rank / (information @ leverage + _TINY)
            size = np.maximum(size, explained / information.sum(axis=1))
        return np.max(tests, axis=0), size


def _normal_score(standardised: Floats, freedom: Floats | float) -> Floats:
    """Wilson and Hilferty's transform of a standardised chi-squared statistic."""
    variance = 2 / (9 * np.maximum(freedom, 1))
    return np.asarray(
        (np.cbrt(1 + 3 * np.sqrt(variance) * standardised) - 1 + variance) / np.sqrt(variance)
    )
