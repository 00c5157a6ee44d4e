"""Which views are still worth keeping: those since tastes last changed, up to a limit."""

from __future__ import annotations

import numpy as np
from scipy.special import logsumexp

from agents.mixture.fitting import MixtureFit, fit_mixture
from agents.mixture.rewards import OUTLYING
from agents.mixture.users.signs import Signs
from sfv_gym.stats.arrays import Floats, Ints, earlier_repeats, thinned

_MOMENTS = np.array([0.15, 0.3, 0.42, 0.54, 0.65, 0.75, 0.83, 0.89, 0.94, 0.97])
_NEARBY = np.arange(-8, 9) / 100  # offsets from the best of those, by which a change is dated
_LEAST_VIEWS = 250  # on each side of a change
_DELAYS, _MOST_WAIT = 20, 20_000
_TESTED_VIEWS = 200_000
_EVIDENCE = 15.0  # the log Bayes factor that a change must reach: it is looked for at every review
_SIZES = np.array([0.5, 2.0])  # the variances of a change, beside that between the cards
_STATED_VIEWS = 50  # that the model's noise counts for, beside a card's own errors
_GRADES = 2  # of predicted appeal, for each standard deviation between the cards


def since_change(fit: MixtureFit, pending: int) -> MixtureFit:
    """`fit`, or a fit to the later views alone if tastes have changed and that predicts better.

    While feedback is `pending`, long views may be reporting later than short ones. That looks like
    a change over a few delays, so only a change over many is believed.
    """
    n, least = len(fit.views), max(_LEAST_VIEWS, min(_DELAYS * pending, _MOST_WAIT))
    runs = fit.views.contexts[:, 0]
    moments = _MOMENTS
    for _ in range(2):  # the second time, near the best cut of the first
        cuts = np.unique(np.searchsorted(runs, runs[(n * moments).astype(int).clip(0, n - 1)]))
        cuts = cuts[np.minimum(cuts, n - cuts) >= least]
        if not len(cuts) or (evidence := _evidence(fit, cuts)).max() < _EVIDENCE:
            return fit
        first = int(cuts[evidence.argmax()])
        moments = (first + 0.5) / n + _NEARBY
    # The later views are fitted as new ones, since one step would not undo the earlier ones' pull.
    later = fit_mixture(fit.model.of_views(np.arange(0)), fit.views[first:])
    return later if later and later.squares.sum() < fit.squares[first:].sum() else fit


def _evidence(fit: MixtureFit, cuts: Ints) -> Floats:
    """For each cut, the log Bayes factor for views after it liking other cards than those before.

    That may show in a segment's cards, or in the grades of appeal that the model predicted. Grades
    notice when personal tastes change, and when the few cards that get most views all fall alike.
    """
    model, vectors, weights = fit.model, fit.design.vectors, fit.weights[0]
    # Users on a sharp boundary get other cards from one review to the next.
    shares = vectors[:, : model.n_segments]
    sure = shares.max(axis=1) >= np.quantile(shares.max(axis=1), 0.25) * model.audience.gate.sharp
    tested = np.flatnonzero(weights * sure)
    tested = tested[thinned(len(tested), _TESTED_VIEWS)]
    spread = (vectors[-100:] @ model.appeal.means.T).var(axis=1).mean() + 1e-12

    predicted, all_errors = fit.predictors[0] - fit.levels[0], fit.values[0] - fit.predictors[0]
    if model.family.linear and fit.views.rewards.min() >= 0:
        # The level of such rewards may multiply, as at night. Appeals then shrink with it.
        product = (predicted - predicted.mean()) * (fit.levels[0] - fit.levels[0].mean())
        slope = (weights * product) @ all_errors / (weights @ product**2 + 1e-12)
        all_errors -= np.clip(slope, 0, model.family.scale / fit.views.rewards.mean()) * product

    def gains(features: Floats, items: Ints, rows: Ints) -> Floats:
        errors, own, later = all_errors[rows], weights[rows], 1.0 * (rows[:, None] >= cuts)
        if model.family.parts[0] != "chance":
            # A card may be far noisier for one segment, or at one grade, than it is over all.
            excess = np.bincount(items, own * errors**2 - 1) / (np.bincount(items) + _STATED_VIEWS)
            own = own / (1 + excess.clip(0)[items])
            errors = errors.clip(*np.outer([-OUTLYING, OUTLYING], own**-0.5))
        return Signs.of(features, items, later, errors, own).gains(spread * _SIZES)

    segments = shares[tested].argmax(axis=1)
    members = (tested[segments == segment] for segment in np.unique(segments))
    by_card = sum(gains(model.appeal.features, fit.views.shown[rows], rows) for rows in members)
    grades, items = np.unique(
        np.rint(_GRADES * predicted[tested] / spread**0.5), return_inverse=True
    )
    by_grade = gains(np.c_[np.ones(len(grades)), grades], items, tested)[1:]
    return np.asarray(logsumexp(np.r_[by_card, by_grade], axis=(0, 1)))


def most_useful(shown: Ints, most: int) -> Ints:
    """The positions of `most` views: all but the oldest of the cards that were shown most."""
    later = earlier_repeats(shown[::-1])[::-1]  # views of the same card that came after each
    return np.sort(np.argsort(later, kind="stable")[:most])
