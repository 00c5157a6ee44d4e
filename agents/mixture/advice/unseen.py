"""How users with the same features still differ in taste, as far as a model's errors show it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from agents.mixture.model import Mixture
from agents.mixture.users.hidden_taste import hidden_taste
from agents.mixture.users.signs import Signs
from agents.mixture.views import ViewHistory, own_likings
from sfv_gym.stats.arrays import Floats
from sfv_gym.stats.forms import quadratic_forms

_CHECKED_VIEWS, _TYPICAL_USERS = 20_000, 500
_CLEAR_SHARE = 0.25  # of the errors' variance; uneven noise can pass for a fainter hidden taste
_SHARE_SPREAD = 0.5  # the prior's standard deviation of unseen over seen differences


@dataclass(frozen=True, eq=False)
class UnseenTastes:
    """A user's vector is off by one of the `offsets`, and each card's appeal by this `variance`."""

    offsets: Floats
    variance: float

    @classmethod
    def of(
        cls, model: Mixture, views: ViewHistory, noise: float | None, drift: float
    ) -> UnseenTastes:
        """`drift` is the share of the cards' spread by which tastes may have moved."""
        rows = slice(max(model.n_views - _CHECKED_VIEWS, 0), model.n_views)
        views, means = views[rows], model.appeal.means - model.appeal.means.mean(axis=0)
        vectors = model.audience.vectors(views.users[-_TYPICAL_USERS:])
        variance = drift**2 * float(_mean_squares(vectors, means).mean())
        offsets = vectors - vectors.mean(axis=0)
        offsets[:, : model.n_segments] *= model.blends
        points, y = model.points[:, :, rows], model.family.standardised(views.rewards)
        (values, *_), (weights, *_) = model.family.linearised(y, points[0], points[1], views.shown)
        (predictors, doubts), seen = points[:, 0], _mean_squares(offsets, means)[views.shown]
        errors = values - predictors
        alike, likings = own_likings(views, np.sqrt(weights) * errors)
        shown = [alike * likings.var() / weights.mean()]
        if len(model.audience.blocks) == 1:  # tastes may be there that were too faint to fit
            users = model.audience.scaling(views.users) / np.sqrt(views.users.shape[1])
            weights = weights / model.parts[0].noise[views.shown]
            signs = Signs.of(model.appeal.features, views.shown, users, errors, weights)
            shown.append(signs.variance(model.family.spread**2) * users.var(axis=0).sum())
        # Users are expected to differ unseen as they do by their features, or half as far if those
        # show strong tastes. Clicks and view times are too noisy to say otherwise.
        share = (1 - model.individuality / 2) ** 2
        if model.family.linear:
            share = _unseen_share(seen, predictors, errors**2 + doubts, share)
            shown.append(_beyond_noise(model, views, errors, noise))
        return cls(np.sqrt(share) * offsets, variance + max(max(shown) - share * seen.mean(), 0))


def _mean_squares(vectors: Floats, means: Floats) -> Floats:
    """Of each card's appeal to users with these `vectors`."""
    return quadratic_forms(means, (vectors.T @ vectors)[None] / len(vectors))[:, 0]


def _unseen_share(seen: Floats, predictors: Floats, squares: Floats, expected: float) -> float:
    """The slope of the errors' `squares` in the variance between users that is `seen` of a card.

    Unseen tastes are larger for cards that part the users. Noise may vary with the `predictors`,
    so the regression controls for those.
    """
    controls, prior = np.vander(predictors, 3), squares.var() / _SHARE_SPREAD**2 + 1e-30
    seen = seen - controls @ np.linalg.lstsq(controls, seen, rcond=None)[0]
    return max(float(seen @ squares + prior * expected) / float(seen @ seen + prior), 0.0)


def _beyond_noise(model: Mixture, views: ViewHistory, errors: Floats, noise: float | None) -> float:
    """The variance of `errors` that shows as two opposite tastes, or exceeds a given `noise`."""
    taste = hidden_taste(model.appeal.features, views.shown, errors)
    opposed = 0.0 if taste is None else float(np.mean(taste[views.shown] ** 2))
    shown = opposed * (opposed > _CLEAR_SHARE * errors.var())
    if noise is None:
        return float(shown)
    part, n = model.parts[0], model.n_segments
    counts = part.posterior.grams[:, :n, :n].sum(axis=(1, 2)) * part.noise
    least = part.noise @ counts / (counts.sum() + 4 * np.sqrt(counts.sum()))
    return float(max(least - 1.1 * (noise / model.family.scale) ** 2, shown))
