"""How a model follows its views: Newton steps, steps of the priors, and the choice of a link."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from agents.mixture.cards.design import CardDesign
from agents.mixture.cards.effects import Posterior, Priors
from agents.mixture.levels import LevelRegression, Levels
from agents.mixture.model import Mixture, Part
from agents.mixture.rewards import LEAST_NOISE, Amounts, ClickOdds, Family, card_noise, suited_to
from agents.mixture.users.gate import between
from agents.mixture.users.signs import Signs
from agents.mixture.users.vectors import UserModel
from agents.mixture.views import ViewHistory, repeat_weights
from sfv_gym.stats.arrays import Floats
from sfv_gym.stats.rewards import cap_outliers

# Fewer cards than this are likelier to be kinds of content that suit different people. The odds of
# a click are then expected to vary up to the second figure times as much by taste as by card.
_MANY_CARDS, _STRONGEST = 300, 12.0
_DAMPING = 0.5  # whole steps swing to and fro where some cards are almost always or never clicked
_VIEWS_FOR_LINK, _CHECKED_VIEWS = 1_000, 40_000
_LINK_MARGIN = 10.0  # the log-likelihood by which a less likely link must predict better
_CLEARER = 3  # times the evidence of tastes, for which a noisier part is put first
_SECOND_PART = 2.5  # past this, the first part says too little of the cards, and another is tried


@dataclass(frozen=True, eq=False)
class MixtureFit:
    """A model beside its views. The arrays have shape (parts, views).

    `values` are the linearised rewards and `weights` their precisions. `predictors` include the
    views' `levels`, and have the variances `doubts`. `own` is the share that a view has in its own
    predictor, together with the same person's other views of that card.
    """

    model: Mixture
    views: ViewHistory
    design: CardDesign
    values: Floats
    weights: Floats
    levels: Floats
    predictors: Floats
    doubts: Floats
    own: Floats

    @property
    def held_out(self) -> Floats:
        """Each part's predictor for each view, without that view."""
        return self.values - (self.values - self.predictors) / (1 - self.own)

    @property
    def expected(self) -> Floats:
        """Each view's expected reward, without that view."""
        doubts = (self.doubts / (1 - self.own)).sum(axis=0)
        return self.model.family.reward(self.held_out.sum(axis=0), doubts)

    @cached_property
    def shortfall(self) -> float:
        """The rewards' total over the fitted one, for amounts, and otherwise 1.

        Tastes in amounts are learned mainly from floored logarithms, which understate them.
        """
        if not isinstance(family := self.model.family, Amounts):
            return 1.0
        fitted = family.reward(self.predictors.sum(axis=0), self.doubts.sum(axis=0))
        return float(self.views.rewards.sum() / fitted.sum())

    @property
    def squares(self) -> Floats:
        """The squared errors of the held-out predictions, in the rewards' unit."""
        return (self.views.rewards - self.expected) ** 2

    @property
    def surprises(self) -> Floats:
        """Each view's held-out negative log-likelihood, for Laplace noise that follows the link.

        Squares would be decided by a few long views, and could not tell whether noise multiplies.
        """
        family, expected = self.model.family, self.expected
        scales = family.slope(expected / family.scale)
        errors = np.abs(self.views.rewards - expected) / scales + LEAST_NOISE * family.scale
        return np.asarray(errors / errors.mean() + np.log(errors.mean() * scales))

    @property
    def second_part(self) -> float:
        """How much more the cards differ in any later parts than in the first.

        A part without noise, such as each card's fixed price, has no tastes to find.
        """
        noisy = [part.noise.max() > self.model.family.least_noise for part in self.model.parts]
        first, *second = (self.held_out - self.levels).std(axis=1) * noisy
        return float(sum(second) / (first + LEAST_NOISE))


def fit_mixture(model: Mixture, views: ViewHistory) -> MixtureFit | None:
    """`model` brought up to date with `views`, or None if their rewards are all equal."""
    views = replace(views, rewards=cap_outliers(views.rewards))
    if not (len(views) and np.ptp(views.rewards)):
        return None
    families = suited_to(views.rewards)
    if not model.informed:
        model = replace(model, audience=UserModel.alike(views.users))
    elif any(map(model.family.resembles, families)):
        return _followed(model, views, 1 + round(2 * (1 - model.n_views / len(views))))
    return _started(model, families[0], views)


def with_audience(
    fit: MixtureFit, audience: UserModel, priors: list[Priors], sweeps: int = 2
) -> MixtureFit:
    """`fit` for users who are described anew, with these `priors` for its parts."""
    parts = [replace(part, priors=own) for part, own in zip(fit.model.parts, priors, strict=True)]
    model = replace(fit.model, audience=audience, parts=parts)
    return _followed(model, fit.views, sweeps)


def with_best_family(fit: MixtureFit) -> MixtureFit:
    """`fit` with the link and the parts that predict best."""
    views = fit.views
    families = suited_to(views.rewards)

    def fitted(family: Family) -> MixtureFit:
        return fit if type(family) is type(fit.model.family) else _started(fit.model, family, views)

    # Tastes are looked for in the first part, so that should be the one in which they show.
    alike = [family for family in families if family.link == families[0].link]
    signs = _signs_of_taste(fit, alike) if len(alike) > 1 else np.zeros(1)
    shown = signs.max() > _CLEARER * max(signs[0], 0) + _LINK_MARGIN
    best = fitted(alike[shown * signs.argmax()])
    for family in families[1:]:
        if family in alike:
            if not shown and best.second_part > _SECOND_PART:
                best = min(best, fitted(family), key=lambda fit: fit.second_part)
        elif len(views) >= _VIEWS_FOR_LINK:
            other = fitted(family)
            gains = cap_outliers(best.surprises - other.surprises)
            # Heavy tails make this comparison noisy, so a less likely link must win clearly.
            if gains.sum() > max(_LINK_MARGIN, 3 * float(np.linalg.norm(gains))):
                best = other
    return best


def _signs_of_taste(fit: MixtureFit, families: list[Family]) -> Floats:
    """The log Bayes factor for tastes in the first part of each family, by features or by φ."""
    model, views, rows = fit.model, fit.views, slice(-_CHECKED_VIEWS, None)
    users = model.audience.scaling(views.users[rows]) / np.sqrt(views.users.shape[1])
    columns, signs = np.c_[users, fit.design.vectors[rows, 1:]], []
    for family in families:
        _, errors, weights, noises = _first_step(family, views)
        data = views.shown[rows], columns, errors[0, rows], weights[0, rows] / noises[0]
        signs.append(Signs.of(model.appeal.features, *data).evidence(family.spread**2))
    return np.array(signs)


def _first_step(family: Family, views: ViewHistory) -> tuple[Floats, Floats, Floats, Floats]:
    """Each part's predictors that are the same for all views, their errors, weights and noise."""
    y = family.standardised(views.rewards)
    start = np.outer(family.start(y), np.ones(len(y)))
    values, weights = family.linearised(y, start, np.zeros_like(start), views.shown)
    noises = (weights * (values - start) ** 2).sum(axis=1) / np.count_nonzero(weights, axis=1)
    return start, values - start, weights, np.maximum(noises + LEAST_NOISE, family.least_noise)


def _followed(model: Mixture, views: ViewHistory, sweeps: int) -> MixtureFit:
    """Each of the `sweeps` linearises the rewards, and refits every part and its priors."""
    family, parts, shown, audience = model.family, list(model.parts), views.shown, model.audience
    y, n_cards = family.standardised(views.rewards), len(parts[0].noise)
    design = CardDesign(n_cards, shown, audience.vectors(views.users))
    regression = LevelRegression(audience.scaling(views.users), views.contexts)
    levels = np.array([regression.values(part.levels) for part in parts])
    points, known, n = model.points, model.n_views, model.n_segments
    if known < len(views):
        new = CardDesign(n_cards, shown[known:], design.vectors[known:])
        means = levels[:, known:] + [new.predictions(part.appeal.means) for part in parts]
        points = np.concatenate(
            [points, [means, [new.forms(part.appeal.covariance) for part in parts]]], axis=2
        )
    repeats, own = np.bincount(shown)[shown], np.zeros_like(levels)
    for sweep in range(sweeps):
        predictors, doubts = points.copy()
        values, plain = family.linearised(y, predictors, doubts, shown)
        weights = plain / np.array([part.noise[shown] for part in parts])
        for i, part in enumerate(parts):
            full = weights[i].copy()
            if audience.gate.sharp and (sweep or known < len(views)):
                # Doubt about the user's segment adds to a view's variance.
                full = full / (
                    1 + full * between(design.vectors.T[:n], part.appeal.means[shown, :n].T)
                )
            errors = values[i] - predictors[i]
            kept = repeat_weights(views, errors, full)
            part, levels[i] = _refitted(part, design, regression, values[i], full * kept)
            predictors[i] = levels[i] + design.predictions(part.appeal.means)
            doubts[i] = design.forms(part.appeal.covariance)
            own[i] = (full * doubts[i]).clip(0, 0.999)
            weights[i] *= kept
            noise: Floats = np.ones(n_cards)
            if family.parts[i] != "chance":
                errors = (values[i] - predictors[i]) / (1 - own[i])
                errors *= np.sqrt(full * part.noise[shown] * plain[i])
                # A card that stays far above its prediction is noisy only beside its own mean.
                errors /= 1 + (plain[i] - 1) * repeats / (repeats + 20)
                used = plain[i] > 0
                noise = card_noise(errors[used], own[i, used], shown[used], n_cards, family.linear)
                noise = np.maximum(noise, family.least_noise)
            parts[i] = replace(part, noise=noise, weight=float(plain[i].mean()))
        # A chance is linearised without the view's own outcome, as in expectation propagation.
        cavities = np.array([values - (values - predictors) / (1 - own), doubts / (1 - own)])
        chance = np.array(family.parts)[:, None] == "chance"
        points = np.where(chance, points + _DAMPING * (cavities - points), [predictors, doubts])
    model = replace(model, parts=parts, points=points)
    return MixtureFit(model, views, design, values, weights, levels, predictors, doubts, own)


def _refitted(
    part: Part, design: CardDesign, regression: LevelRegression, values: Floats, weights: Floats
) -> tuple[Part, Floats]:
    """`part` after a least-squares fit to `values`, and each view's level."""
    posterior = Posterior(part.posterior.features, design.grams(weights), part.priors)

    def errors(levels: Floats) -> Floats:
        means = posterior.means(design.sums(weights * (values - levels)))
        return values - levels - design.predictions(means)

    levels, by_view = regression.fit(part.levels, weights, errors)
    sums = design.sums(weights * (values - by_view))
    appeal = posterior.appeal(sums)
    priors = posterior.better_priors(sums, appeal, tails=True, slopes=levels.variances[0])
    return Part(levels, posterior, sums, appeal, priors, part.noise, part.weight), by_view


def _started(model: Mixture, family: Family, views: ViewHistory) -> MixtureFit:
    """The same audience with another family."""
    features, (start, _, _, noises) = model.appeal.features, _first_step(family, views)
    tastes = (
        np.clip(_MANY_CARDS / len(features), 1, _STRONGEST) if isinstance(family, ClickOdds) else 1
    )
    priors = Priors.start(features, family.spread, model.audience.blocks, tastes)
    blank = replace(model.parts[0], levels=Levels.none(views.users.shape[1]), priors=priors)
    parts = [replace(blank, noise=np.full(len(features), x)) for x in noises]
    return _followed(
        replace(model, family=family, parts=parts, points=np.array([start, 0 * start])), views, 4
    )
