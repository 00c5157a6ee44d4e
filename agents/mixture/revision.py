"""Describing users anew as views come in: their segments, and the sides of their tastes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from agents.mixture.cards.shrinkage import KERNEL, LINEAR, N_BLOCKS, SHARED
from agents.mixture.fitting import MixtureFit, with_audience
from agents.mixture.model import UserModel
from agents.mixture.rewards import ClickOdds
from agents.mixture.users.gate import Gate, between
from agents.mixture.users.scaling import Scaling
from agents.mixture.users.segments import MARGIN, SegmentSearch
from agents.mixture.users.signs import Signs
from agents.mixture.users.tastes import Tastes
from sfv_gym.stats.arrays import Bools, Floats, Ints

_LATEST_VIEWS, _POPULAR_CARDS = 40_000, 2_000  # from which users are described
_OUTLYING = 4.0  # standard deviations of the noise
_MAX_COEFFICIENTS = 2_048  # segments × card features: they are solved as one system
_GATE_INPUTS = 12  # the features that matter most
_NEARLY_LINEAR = 1.2  # a link bends too much over a wider spread of one card's predictors
# The entries of a user's vector are limited by time (cards × entries²) and by memory (views ×
# entries), and are no use far beyond the views that a card gets.
_MOST_ENTRIES, _MOST_PRODUCTS, _MOST_CELLS, _FOR_A_VIEW = 200, 300_000, 60_000_000, 6
_NEGLIGIBLE = 5e-4  # an entry's share of the variance between cards
# With more cards than this, tastes are fitted only once they show; with fewer, until they fail to.
_FEW_CARDS = 130
_HALF_TRUST, _MOST_TRUST = 2.0, 0.9  # the evidence for each feature at which a metric counts half
_SLOPE_USERS, _SLOPE_TASTES = 300, 24


def revised(fit: MixtureFit, most: int) -> MixtureFit:
    """`fit` with the segments, at most `most`, and the sides of taste that its views now show."""
    return _with_tastes(_with_segments(fit, most))


def _telling(fit: MixtureFit) -> tuple[Ints, Floats, Floats]:
    """The latest views of the cards shown most, with the first part's values and weights."""
    shown, first = fit.views.shown, fit.model.parts[0]
    popular = np.argsort(-np.bincount(shown), kind="stable")[:_POPULAR_CARDS]
    rows = np.flatnonzero(np.isin(shown, popular) & (fit.weights[0] > 0))[-_LATEST_VIEWS:]
    # A card that parts the users looks noisy until its tastes are found.
    values, noise = fit.values[0, rows], first.noise[shown[rows]]
    weights = fit.weights[0, rows] * noise / noise.mean()
    if fit.model.family.parts[0] != "chance":
        # Outliers would hide faint tastes, or pose as tastes.
        apart = np.ptp(first.appeal.means[:, : fit.model.n_segments], axis=1)[shown[rows]]
        reach, centres = _OUTLYING / np.sqrt(weights) + apart, fit.held_out[0, rows]
        values = values.clip(centres - reach, centres + reach)
    return rows, values, weights


def _with_segments(fit: MixtureFit, most: int) -> MixtureFit:
    model, audience, (rows, values, weights) = fit.model, fit.model.audience, _telling(fit)
    scaling, features, views = audience.scaling, model.appeal.features, fit.views[rows]
    relevance = (audience.stretch**2).sum(axis=1) * np.isfinite(scaling.scale)
    relevance += relevance.max() * audience.gate.weights[:, :-1].any(axis=0)
    inputs = np.argsort(-relevance, kind="stable")[: min(_GATE_INPUTS, np.count_nonzero(relevance))]
    used, shown = np.unique(views.shown, return_inverse=True)
    predictors = (fit.predictors - fit.levels)[0, rows]
    predictors -= (np.bincount(shown, predictors) / np.bincount(shown))[shown]
    if (
        len(rows) < 100
        or not len(inputs)
        or (not model.family.linear and predictors.std() > _NEARLY_LINEAR)
    ):
        most = 1

    def refitted(gate: Gate, tastes: Tastes) -> MixtureFit:
        new, priors = replace(audience, gate=gate, tastes=tastes), [x.priors for x in model.parts]
        if not np.array_equal(new.blocks, audience.blocks):
            priors[0] = best.priors if len(gate) > 1 else priors[0]
            priors = [own.resized(features, new.blocks) for own in priors]
        return with_audience(fit, new, priors)

    if most > 1:
        # Segments that personal tastes have overtaken must earn their place again.
        afresh = model.n_segments == 1 or model.individuality > 0.5
        gate = Gate.single(len(inputs)) if afresh else scaling.gate_for(audience.gate, inputs)
        users, rewards = scaling(views.users)[:, inputs], values - fit.levels[0, rows]
        sample, errors = (
            replace(views, users=users, shown=shown, rewards=rewards),
            values - fit.held_out[0, rows],
        )
        search = SegmentSearch(features[used], sample, weights, errors, model.family)
        best = search.improve(
            gate, model.parts[0].priors, min(most, _MAX_COEFFICIENTS // features.shape[1])
        )
        if not afresh:
            return refitted(scaling.gate_from(best.gate, inputs), audience.tastes)
        if len(best.gate) > 1 and best.cost < search.to_beat - MARGIN:
            found = refitted(scaling.gate_from(best.gate, inputs), Tastes.none(len(relevance)))
            # Linearised clicks lean on the model so far, so the real ones have the last word.
            gain = len(rows) / 2 * np.log(fit.squares[rows].sum() / found.squares[rows].sum())
            if not isinstance(model.family, ClickOdds) or gain > best.price + MARGIN:
                return found
    return fit if model.n_segments == 1 else refitted(Gate.single(len(relevance)), audience.tastes)


def _with_tastes(fit: MixtureFit) -> MixtureFit:
    model, old, (rows, values, weights) = fit.model, fit.model.audience, _telling(fit)
    features, shown, means = (
        model.appeal.features,
        fit.views.shown[rows],
        model.parts[0].appeal.means,
    )
    scaling, guess, n = Scaling.of(fit.views.users), model.family.spread**2, model.n_segments
    users = scaling(fit.views.users[rows])
    weights /= 1 + old.gate.sharp * weights * between(
        fit.design.vectors[rows, :n].T, means[shown, :n].T
    )

    def signs(columns: Floats, without: Bools) -> Signs:
        """In the errors that there would be `without` some entries of the users' vectors."""
        left = (
            fit.predictors[0] - fit.design.predictions(means * without)
            if without.any()
            else fit.held_out[0]
        )
        return Signs.of(features, shown, columns, values - left[rows], weights)

    evidence = max(signs(users, old.blocks >= LINEAR).evidence(guess / users.shape[1]), 0)
    trust = _MOST_TRUST * evidence / (evidence + _HALF_TRUST * users.shape[1])
    stretch = _stretch(fit, users, signs(users, old.blocks < 0), trust)
    by_size = np.sqrt(_MOST_PRODUCTS / len(features)), _MOST_CELLS / len(fit.views)
    room = int(min(_MOST_ENTRIES, *by_size, _FOR_A_VIEW * len(fit.views) / len(features) + 8))
    tastes = Tastes.of(users, stretch, room)
    entries, sizes = tastes(users), tastes.variances * model.sizes[tastes.blocks]
    needed = np.clip(2.5 * np.log(len(features) / _FEW_CARDS), -1, 3)
    for half in [LINEAR], range(KERNEL, N_BLOCKS):
        new, had = np.isin(tastes.blocks, half), np.isin(old.blocks, half)
        sizes[new] *= signs(entries[:, new], had).evidence(guess) > needed
    order = np.argsort(-sizes, kind="stable")[:room]
    order = order[
        sizes[order] > _NEGLIGIBLE * (sizes[order].sum() + model.sizes[: 1 + (n > 1)].sum())
    ]
    audience, priors = (
        UserModel(scaling, old.gate, tastes[order], stretch),
        [x.priors for x in model.parts],
    )
    if not np.array_equal(audience.blocks, old.blocks):
        priors = [own.resized(features, audience.blocks) for own in priors]
    return with_audience(fit, audience, priors, 2 if len(order) or model.personal else 1)


def _stretch(fit: MixtureFit, users: Floats, unexplained: Signs, trust: float) -> Floats:
    """The root of a metric that is larger along the directions in which tastes change faster.

    It goes by the root of the mean outer product of their gradients, as far as `trust` says.
    """
    model, first = fit.model, fit.model.parts[0]
    scales = first.priors.cards.scales
    effects = unexplained.effects(max(scales[LINEAR], 1e-3 * scales[SHARED]) / users.shape[1])
    own, shared = np.split(effects, [unexplained.n_cards])
    slopes = own.T @ own / len(own) + shared.T @ shared / max(len(shared), 1)
    if model.personal:
        own = first.appeal.means[np.unique(fit.views.shown), model.n_segments :]
        _, spreads, turn = np.linalg.svd(own - own.mean(axis=0), full_matrices=False)
        leading = (spreads[:, None] * turn)[:_SLOPE_TASTES] / np.sqrt(len(own))
        slopes += model.audience.tastes.gradients(users[-_SLOPE_USERS:], leading)
    squares, axes = np.linalg.eigh(slopes)
    sizes = np.sqrt(squares.clip(0))
    return np.asarray(axes * np.sqrt(1 + trust * (sizes / (sizes.mean() + 1e-30) - 1)) @ axes.T)
