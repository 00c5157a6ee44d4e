"""Which views are still worth keeping: those since tastes last changed, up to a limit."""

from __future__ import annotations

import numpy as np

from agents.mixture.contrasts import Contrasts
from agents.mixture.fitting import MixtureFit, fit_mixture
from sfv_gym.stats.arrays import Floats, Ints, earlier_repeats, sampled

_MOMENTS = np.array([0.15, 0.3, 0.42, 0.54, 0.65, 0.75, 0.83, 0.89, 0.94, 0.97])
_LEAST_VIEWS = 250  # on each side of a change
_DELAYS, _MOST_WAIT = 20, 20_000
_TESTED_VIEWS = 200_000
_LEVEL = 5.0  # the normal score that a change must reach: it is looked for at every review
_SIZE = 0.15  # and its variance over that between the cards
_FALL = 0.3  # or the share by which the predicted appeals must fade
_REPEATS = 20


def since_change(fit: MixtureFit, pending: int) -> MixtureFit:
    """`fit`, or a fit to the later views alone if tastes have changed and that predicts better.

    While feedback is `pending`, long views may be reporting later than short ones. That looks like
    a change over a few delays, so only a change over many is believed.
    """
    n, least = len(fit.views), max(_LEAST_VIEWS, min(_DELAYS * pending, _MOST_WAIT))
    runs = fit.views.contexts[:, 0]
    cuts = np.unique(np.searchsorted(runs, runs[(n * _MOMENTS).astype(int)]))
    cuts = cuts[np.minimum(cuts, n - cuts) >= least]
    if not len(cuts):
        return fit
    appeal, shown, weights = fit.model.appeal, fit.views.shown, fit.weights[0]
    # Users on a sharp boundary get other cards from one review to the next.
    shares = fit.design.vectors[:, : fit.model.n_segments]
    sure = (
        shares.max(axis=1) >= np.quantile(shares.max(axis=1), 0.25) * fit.model.audience.gate.sharp
    )
    errors, times = fit.values[0] - fit.held_out[0], np.flatnonzero(weights * sure)
    times = sampled(times, _TESTED_VIEWS)
    cells = shares[times].argmax(axis=1)
    scores, sizes = np.zeros((2, len(cuts)))
    for segment in np.unique(cells):
        rows = times[cells == segment]
        tests = Contrasts(appeal.features, shown[rows], errors[rows], weights[rows])
        z, size = tests.at(rows, cuts)
        scores += np.sqrt(len(rows) / len(times)) * z
        sizes += len(rows) / len(times) * size
    scores[sizes < _SIZE * (fit.design.vectors[-100:] @ appeal.means.T).var(axis=1).mean()] = 0
    predicted = (fit.held_out[0] - fit.levels[0])[times]
    # With few views a card, those that were lucky at first fade by chance.
    if n > _REPEATS * np.count_nonzero(np.bincount(shown)):
        normal = fit.model.family.parts[0] != "chance"
        fading = _fading(times, cuts, predicted, errors[times], weights[times], normal)
        scores = np.maximum(scores, fading)
    if scores.max() < _LEVEL:
        return fit
    first = int(cuts[scores.argmax()])
    later = fit_mixture(fit.model.of_views(np.arange(first, n)), fit.views[first:])
    return later if later and later.squares.sum() < fit.squares[first:].sum() else fit


def _fading(
    times: Ints, cuts: Floats, appeals: Floats, errors: Floats, weights: Floats, normal: bool
) -> Floats:
    """For each cut, the normal score of the predicted appeals counting for much less after it.

    This notices when the few cards that get most views all fall alike.
    """
    powers, pulls = appeals ** np.arange(3)[:, None], weights * errors
    # One click on a poor card moves the slope far, and then its own square widens the error. Where
    # the noise is about `normal`, that would only hide a change, so the largest errors are capped.
    variances = weights if normal else pulls**2
    pulls = pulls.clip(-3 * np.sqrt(variances), 3 * np.sqrt(variances))
    terms = np.vstack([weights * powers, pulls * powers[:2], variances * powers])
    before = np.c_[np.zeros(8), terms.cumsum(axis=1)][:, np.searchsorted(times, cuts)]
    sides = np.stack([before, terms.sum(axis=1, keepdims=True) - before], axis=1)
    total, x, xx, y, xy, *squares = sides
    mean = x / (total + 1e-12)
    # Where one card has all the views, leaving each out would alone make a steep and false slope.
    spread = (xx - mean * x).clip(1)
    noise = np.maximum(squares[2] - 2 * mean * squares[1] + mean**2 * squares[0], spread)
    earlier, later = (xy - mean * y) / spread
    fall = np.minimum(earlier, 0) - later
    return np.asarray((fall > _FALL) * fall / np.sqrt((noise / spread**2).sum(axis=0)))


def most_useful(shown: Ints, most: int) -> Ints:
    """The positions of `most` views: all but the oldest of the cards that were shown most."""
    later = earlier_repeats(shown[::-1])[::-1]  # views of the same card that came after each
    return np.sort(np.argsort(later, kind="stable")[:most])
