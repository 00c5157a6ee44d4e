"""How a model follows its views: Newton steps, steps of the priors, and searches for segments."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from agents.mixture.cards.effects import CardEvidence, Posterior, Priors
from agents.mixture.levels import LevelRegression, Levels
from agents.mixture.model import Mixture, Part
from agents.mixture.rewards import LEAST_NOISE, Family, card_noise, suited_to
from agents.mixture.segments.candidates import Experts, Fitter, blend_of, doubtful_weights
from agents.mixture.segments.search import SegmentSearch
from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.stats.rewards import cap_outliers
from sfv_gym.stats.samples import Samples

_MAX_COEFFICIENTS = 2_048  # segments × card features: they are solved as one system
_SEARCH_VIEWS = 60_000  # boundaries are learned from the latest views
_SHARPENING_VIEWS = 20_000  # or from these, where segments are known and each view says much
_SEARCH_CARDS, _SEARCH_SHARE = 2_000, 0.97  # of the cards shown most: at most these, or views
_LEAST_SEARCHED, _VIEWS_FOR_LINK = 100, 1_000
_LINK_MARGIN = 10.0  # the log-likelihood by which a less likely link must predict better
_SECOND_PART = 2.5  # past this, the first part says too little of the cards, and another is tried


@dataclass(frozen=True, eq=False)
class MixtureFit:
    """A model beside its views.

    `shares` are the users' memberships, (segments, views). The linearised rewards `values`, their
    `weights` and the users' `levels` are (parts, views), and the leave-one-out appeals `means` are
    (parts, segments, views).
    """

    model: Mixture
    views: Samples
    shares: Floats
    values: Floats
    weights: Floats
    levels: Floats
    means: Floats

    @property
    def held_out(self) -> Floats:
        """Each part's predictor for each view, without that view."""
        return np.asarray(self.levels + np.einsum("sv,psv->pv", self.shares, self.means))

    @property
    def squares(self) -> Floats:
        """The squared errors of the held-out predictions, in the rewards' unit."""
        return (self.views.rewards - self.model.family.reward(self.held_out.sum(axis=0))) ** 2

    @property
    def second_part(self) -> float:
        """How much more the cards differ in any later parts than in the first."""
        first, *second = (self.held_out - self.levels).std(axis=1)
        return float(sum(second) / (first + LEAST_NOISE))

    def experts(self, rows: Ints) -> Experts:
        """The first part's predictions for some of the views."""
        means, priors = self.means[0][:, rows], self.model.parts[0].priors
        return Experts(means, self.levels[0, rows], np.zeros(len(rows)), priors, 1)


def fit_mixture(model: Mixture, views: Samples) -> MixtureFit:
    """`model` with the same segments, brought up to date with `views`."""
    sample = views.users[:: len(views) // 10_000 + 1]
    model = replace(model, bounds=np.quantile(sample, [0.0005, 0.9995], axis=0, method="nearest"))
    views = Samples(views.users.clip(*model.bounds), views.shown, cap_outliers(views.rewards))
    families = suited_to(views.rewards)
    if not np.ptp(views.rewards):
        # Equal rewards, such as no click yet, say nothing of the cards or of the noise.
        blank = Mixture.blank(model.appeal.features, views.users.shape[1])
        none, ones = np.zeros((1, len(views))), np.ones((1, len(views)))
        return MixtureFit(
            replace(blank, family=families[0]), views, ones, none, none, none, none[None]
        )
    if model.informed and any(map(model.family.resembles, families)):
        return _followed(model, views)
    return _started(model, families[0], views)


def search_mixture(
    fit: MixtureFit, rng: np.random.Generator, most: int, noise: float | None
) -> MixtureFit:
    """`fit` with the segments, at most `most`, and the link that predict best.

    With the `noise` known, errors that it explains are not taken for hidden segments.
    """
    views = fit.views
    families = suited_to(views.rewards)

    def fitted(family: Family) -> MixtureFit:
        return fit if type(family) is type(fit.model.family) else _started(fit.model, family, views)

    best = fitted(families[0])
    for family in families[1:]:
        if family.link == best.model.family.link:
            if best.second_part > _SECOND_PART:
                best = min(best, fitted(family), key=lambda fit: fit.second_part)
        elif len(views) >= _VIEWS_FOR_LINK:
            other = fitted(family)
            gains = (best.squares - other.squares) / (best.squares + other.squares).mean()
            # Heavy tails make this comparison noisy, so a less likely link must win clearly.
            if gains.sum() > max(_LINK_MARGIN, 3 * float(np.linalg.norm(gains))):
                best = other
    return _resegmented(best, rng, most, noise)


def _followed(
    model: Mixture, views: Samples, sweeps: int = 1, start: Floats | None = None
) -> MixtureFit:
    """`start` holds the parts' predictors, where they do not follow from the model's posterior."""
    family, parts, shown, users = model.family, list(model.parts), views.shown, views.users
    y, shares = family.standardised(views.rewards), model.gate.probabilities(users).astype(float)
    features, regression = parts[0].posterior.appeal.features, LevelRegression(users)
    levels = np.array([part.levels.of(users) for part in parts])
    repeats = np.bincount(shown)[shown]
    for _ in range(sweeps):
        means, doubts = np.zeros((len(parts), *shares.shape)), np.zeros_like(levels)
        for i, part in enumerate(parts if start is None else ()):
            means[i] = part.posterior.appeal.means.T.take(shown, axis=1)
            if family.link == "log":
                doubts[i] = blend_of(shares, part.posterior.appeal.variances.T.take(shown, axis=1))
        predictors = levels + np.einsum("sv,psv->pv", shares, means) if start is None else start
        (values, plain), start = family.linearised(y, predictors, doubts, shown), None
        for i, part in enumerate(parts):
            full = plain[i] / part.noise[shown]
            weights = full if model.gradual else doubtful_weights(full, shares, means[i])
            by_user, levels[i] = regression.fit(
                values[i] - predictors[i] + levels[i], weights, shares
            )
            data = shown, shares, values[i] - levels[i], weights
            posterior = Posterior(features, CardEvidence.of(len(features), *data), part.priors)
            means[i], leverage = posterior.appeal.leave_one_out(*data)
            noise: Floats = np.ones(len(features))
            used = plain[i] > 0
            if family.parts[i] != "chance":
                errors = values[i] - levels[i] - blend_of(shares, means[i])
                errors *= np.sqrt(weights * part.noise[shown] * plain[i])
                # A card that stays far above its prediction is noisy only beside its own mean.
                errors /= 1 + (plain[i] - 1) * repeats / (repeats + 20)
                noise = card_noise(errors[used], leverage[used], shown[used], len(features))
                noise = np.maximum(noise, family.least_noise)
            priors = posterior.better_priors(tails=True)
            parts[i] = Part(by_user, posterior, priors, noise, float(plain[i].mean()))
    weights = plain / np.array([[part.noise[shown].mean()] for part in parts])
    return MixtureFit(replace(model, parts=parts), views, shares, values, weights, levels, means)


def _started(model: Mixture, family: Family, views: Samples) -> MixtureFit:
    """The same segments with another family."""
    features, y = model.appeal.features, family.standardised(views.rewards)
    start = np.outer(family.start(y), np.ones(len(y)))
    values, weights = family.linearised(y, start, np.zeros_like(start), views.shown)
    noises = (weights * (values - start) ** 2).sum(axis=1) / np.count_nonzero(weights, axis=1)
    noises = np.maximum(noises + LEAST_NOISE, family.least_noise)
    priors = Priors.start(features, family.spread).resized(len(features), model.n_segments)
    blank = replace(model.parts[0], levels=Levels(np.zeros(views.users.shape[1])), priors=priors)
    parts = [replace(blank, noise=np.full(len(features), x)) for x in noises]
    return _followed(replace(model, family=family, parts=parts), views, 4, start)


def _resegmented(
    fit: MixtureFit, rng: np.random.Generator, most: int, noise: float | None
) -> MixtureFit:
    model, views, family = fit.model, fit.views, fit.model.family
    features, counts = model.appeal.features, np.bincount(views.shown)
    popular = np.argsort(-counts, kind="stable")[:_SEARCH_CARDS]
    popular = popular[: np.searchsorted(counts[popular].cumsum(), _SEARCH_SHARE * len(views)) + 1]
    rows = np.flatnonzero(np.isin(views.shown, popular) & (fit.weights[0] > 0))[-_SEARCH_VIEWS:]
    if family.link == "identity" and model.n_segments > 2:
        rows = rows[-_SHARPENING_VIEWS:]
    used, shown = np.unique(views.shown[rows], return_inverse=True)
    if len(rows) < _LEAST_SEARCHED:
        return fit
    values, weights, experts = fit.values[0, rows], fit.weights[0, rows], fit.experts(rows)
    if family.parts[0] != "chance":
        # Outliers would hide faint segments, or pose as segments.
        margin, centres = 3 / np.sqrt(weights), experts.level + experts.means
        values = values.clip(centres.min(axis=0) - margin, centres.max(axis=0) + margin)
    sample = Samples(views.users[rows], shown, values)
    fitter = Fitter(features[used], sample, weights, family.link == "identity")
    most = min(most, max(_MAX_COEFFICIENTS // features.shape[1], 1))
    search = SegmentSearch(fitter, rng, most, (noise or 0.0) / family.scale)
    best, unexplained = search.improve(fitter.score(model.gate, experts, model.gradual))
    changed = replace(model, gate=best.gate, gradual=best.gradual, unexplained=unexplained)
    if len(best) == model.n_segments == 1:
        return replace(fit, model=changed)
    if (
        len(best) == model.n_segments
        and np.abs(best.shares - fit.shares[:, rows]).sum(0).mean() < 0.2
    ):
        return _followed(changed, views)
    priors = [best.experts.priors, *(part.priors for part in model.parts[1:])]
    parts = [
        replace(part, priors=own.resized(len(features), len(best)))
        for part, own in zip(model.parts, priors, strict=True)
    ]
    if family.link == "identity":
        noise_now = best.experts.noise / weights[0]
        parts[0] = replace(parts[0], noise=np.full(len(features), noise_now))
    return _followed(replace(changed, parts=parts), views, 3, fit.held_out)
