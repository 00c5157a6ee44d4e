"""Describing users anew as views come in: their segments, and the sides of their tastes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from agents.mixture.cards.effects import Priors
from agents.mixture.cards.shrinkage import ADDITIVE, KERNEL, LINEAR, SHARED
from agents.mixture.fitting import MixtureFit, with_audience
from agents.mixture.rewards import OUTLYING, ClickOdds
from agents.mixture.users.gate import Gate, between
from agents.mixture.users.scaling import Scaling
from agents.mixture.users.segmentation import MARGIN, SegmentFitter
from agents.mixture.users.segments import SegmentSearch
from agents.mixture.users.signs import Signs
from agents.mixture.users.tastes import Tastes
from agents.mixture.users.vectors import GateInputs, UserModel
from agents.mixture.views import ViewHistory
from sfv_gym.stats.arrays import Bools, Floats, Ints, thinned

_MOST_VIEWS, _POPULAR_CARDS = 40_000, 2_000  # from which users are described
_MAX_COEFFICIENTS = 2_048  # segments × card features: they are solved as one system
_LEAST_VIEWS = 100
_GATE_INPUTS = 48
_NEARLY_LINEAR = 1.2  # a link bends too much over a wider spread of one card's predictors
# A user's vector has as many entries as are quick to fit, by cards × entries². Among many cards,
# more are worth their time only as far as tastes have proved individual.
_QUICK_PRODUCTS, _INDIVIDUAL_ENTRIES, _MOST_ENTRIES = 300_000, 25, 200
# Memory limits those products, and views × entries. Entries far beyond a card's views are no use.
_MOST_PRODUCTS, _MOST_CELLS, _FOR_A_VIEW = 4_500_000, 60_000_000, 6
_NEGLIGIBLE = 5e-4  # an entry's share of the variance between cards
_BEYOND_LEVELS = 0.25  # where levels leave less of the variance, smaller tastes are expected
_NEEDED = 1.0  # the log Bayes factor for which tastes are fitted
# Clicks and view times say little at first. With more cards than this, tastes in them are fitted
# only once they show, and with fewer until they fail to.
_FEW_CARDS = 170
_HALF_TRUST, _MOST_TRUST = 1.5, 0.9  # the evidence for each feature at which a metric counts half
_POWER = 0.75  # below 1, a direction that the metric has favoured cannot run away with it
_SLOPE_USERS, _SLOPE_TASTES = 300, 24


def revised(fit: MixtureFit, most: int) -> MixtureFit:
    """`fit` with the segments, at most `most`, and the sides of taste that its views now show."""
    if fit.model.n_segments == 1:  # new segments must beat the tastes that are there to be found
        return _with_segments(_with_tastes(fit), most)
    return _with_tastes(_with_segments(fit, most))


def _telling(fit: MixtureFit) -> tuple[Ints, Floats, Floats]:
    """Some views of the cards shown most, with the first part's values and weights."""
    shown, first = fit.views.shown, fit.model.parts[0]
    popular = np.argsort(-np.bincount(shown), kind="stable")[:_POPULAR_CARDS]
    rows = np.flatnonzero(np.isin(shown, popular) & (fit.weights[0] > 0))
    rows = rows[thinned(len(rows), _MOST_VIEWS)]
    # A card that parts the users looks noisy until its tastes are found.
    values, noise = fit.values[0, rows], first.noise[shown[rows]]
    weights = fit.weights[0, rows] * noise / noise.mean()
    if fit.model.family.parts[0] != "chance":
        apart = np.ptp(first.appeal.means[:, : fit.model.n_segments], axis=1)[shown[rows]]
        reach, centres = OUTLYING / np.sqrt(weights) + apart, fit.held_out[0, rows]
        values = values.clip(centres - reach, centres + reach)
    return rows, values, weights


def _with_segments(fit: MixtureFit, most: int) -> MixtureFit:
    model, old, (rows, values, weights) = fit.model, fit.model.audience, _telling(fit)
    features, priors = model.appeal.features, [part.priors for part in model.parts]
    views = fit.views[rows]
    used, shown = np.unique(views.shown, return_inverse=True)
    predictors = (fit.predictors - fit.levels)[0, rows]
    predictors -= (np.bincount(shown, predictors) / np.bincount(shown))[shown]
    nearly_linear = model.family.linear or predictors.std() <= _NEARLY_LINEAR

    def refitted(new: UserModel, first: Priors) -> MixtureFit:
        if np.array_equal(new.blocks, old.blocks):
            return with_audience(fit, new, priors)
        resized = [x.resized(features, new.blocks) for x in (first, *priors[1:])]
        return with_audience(fit, new, resized)

    def gain_over(before: MixtureFit, after: MixtureFit) -> float:
        return float(len(rows) / 2 * np.log(before.squares[rows].sum() / after.squares[rows].sum()))

    if most > 1 and len(rows) >= _LEAST_VIEWS and nearly_linear:
        # Segments that personal tastes have overtaken must earn their place again.
        afresh = model.n_segments == 1 or model.individuality > 0.5
        columns, gate = old.inputs.columns, old.gate
        if afresh:
            columns = np.argsort(-(old.stretch**2).sum(axis=1), kind="stable")[:_GATE_INPUTS]
            gate = Gate.single(len(columns))
        inputs, errors = GateInputs(old.scaling, columns), values - fit.held_out[0, rows]
        sample = ViewHistory(
            inputs(views.users), shown, values - fit.levels[0, rows], views.contexts
        )
        fitter = SegmentFitter(features[used], sample, weights)
        most, to_beat = min(most, _MAX_COEFFICIENTS // features.shape[1]), fitter.cost(errors)
        curved = bool((old.blocks >= KERNEL).any())
        search = SegmentSearch(fitter, model.family, most, to_beat)
        best = search.improve(fitter.first(gate, priors[0], errors), curved)
        new = replace(old, inputs=inputs, gate=best.gate)
        if not afresh:
            return refitted(new, best.priors)
        if len(best.gate) > 1 and fitter.gain(best, errors) > MARGIN:
            # A blend can mimic tastes on the cards that were shown, and miss them on the others.
            blend = model.family.linear and not best.gate.sharp
            tastes = old.tastes if blend else Tastes.none(len(old.stretch))
            found = refitted(replace(new, tastes=tastes), best.priors)
            # Linearised clicks lean on the model so far, so the real ones have the last word.
            price = best.price * (1 + model.personal)
            if not isinstance(model.family, ClickOdds) or gain_over(fit, found) > price:
                return found
    if model.n_segments == 1:
        return fit
    without = refitted(replace(old, gate=Gate.single(0)), priors[0])
    return fit if gain_over(without, fit) > old.gate.weights.size else without


def _with_tastes(fit: MixtureFit) -> MixtureFit:
    model, old, (rows, values, weights) = fit.model, fit.model.audience, _telling(fit)
    features = model.appeal.features
    shown = fit.views.shown[rows]
    means = model.parts[0].appeal.means
    scaling, guess, n = Scaling.of(fit.views.users), model.family.spread**2, model.n_segments
    if model.family.linear:
        # Its unit is the rewards' spread, of which levels may make up nearly all.
        guess *= min(float(np.var(values - fit.levels[0, rows])) / _BEYOND_LEVELS, 1.0)
    users = scaling(fit.views.users[rows])
    weights /= 1 + old.gate.sharp * weights * between(
        fit.design.vectors[rows, :n].T, means[shown, :n].T
    )

    errors, squares = values - fit.held_out[0, rows], fit.squares[rows].sum()

    def evidence(columns: Floats, entries: Bools) -> float:
        """For tastes in `columns`: their signs, or the held-out gain of the like `entries`."""
        if not entries.any():
            return Signs.of(features, shown, columns, errors, weights).evidence(guess)
        effects = fit.design.predictions(means * entries)[rows]
        without = model.family.reward(fit.predictors.sum(axis=0)[rows] - effects)
        gain = len(rows) / 2 * np.log(((fit.views.rewards[rows] - without) ** 2).sum() / squares)
        effects += (fit.held_out - fit.predictors)[0, rows]
        signs = Signs.of(features, shown, columns, errors, weights, effects).evidence(guess)
        # Tastes that have shrunk to nothing neither gain nor lose, which is no reason to keep them.
        return max(gain, signs) if gain > 1 else signs

    strength = max(evidence(users / np.sqrt(users.shape[1]), old.blocks >= LINEAR), 0)
    trust = _MOST_TRUST * strength / (strength + _HALF_TRUST * users.shape[1])
    # Segments that explain all tastes leave no sign of the metric in which they were found.
    stretch = (
        old.stretch
        if n > 1 and not strength
        else _stretch(fit, users, Signs.of(features, shown, users, errors, weights), trust)
    )
    room = _room(len(features), len(fit.views), model.individuality)
    tastes = Tastes.of(users, stretch, room)
    entries, sizes = tastes(users), tastes.variances * model.sizes[tastes.blocks]
    needed = (
        _NEEDED if model.family.linear else np.clip(3.5 * np.log(len(features) / _FEW_CARDS), -2, 3)
    )
    linear, kernel, additive = (
        evidence(entries[:, np.isin(tastes.blocks, blocks)], np.isin(old.blocks, blocks))
        for blocks in (LINEAR, range(KERNEL, ADDITIVE), ADDITIVE)
    )
    # The kernel stands in for additive curves until they show, and then stays for what they miss.
    shows = additive > max(needed, _NEEDED)
    kinds = tastes.blocks == LINEAR, tastes.blocks == ADDITIVE
    sizes *= np.select(kinds, (linear > needed, shows), shows or kernel > needed)
    order = np.argsort(-sizes, kind="stable")[:room]
    order = order[
        sizes[order] > _NEGLIGIBLE * (sizes[order].sum() + model.sizes[: 1 + (n > 1)].sum())
    ]
    audience = replace(old, scaling=scaling, tastes=tastes[order], stretch=stretch)
    first, *later = (part.priors for part in model.parts)
    later = [x.following(first) for x in later]
    priors = [x.with_tastes(features, audience.blocks) for x in (first, *later)]
    return with_audience(fit, audience, priors, 2 if len(order) or model.personal else 1)


def _room(n_cards: int, n_views: int, individuality: float) -> int:
    """The most entries that tastes may have."""
    wanted = max(np.sqrt(_QUICK_PRODUCTS / n_cards), _INDIVIDUAL_ENTRIES * individuality)
    by_memory = np.sqrt(_MOST_PRODUCTS / n_cards), _MOST_CELLS / n_views
    return int(min(wanted, _MOST_ENTRIES, *by_memory, _FOR_A_VIEW * n_views / n_cards + 8))


def _stretch(fit: MixtureFit, users: Floats, unexplained: Signs, trust: float) -> Floats:
    """The root of a metric that is larger along the directions in which tastes change faster.

    It goes by the mean outer product of their gradients, as far as `trust` says. Few cards cannot
    show many directions, so then it is read mostly feature by feature.
    """
    model, first = fit.model, fit.model.parts[0]
    # Tastes count whether they are for single cards or for their features.
    sizes = model.sizes * first.priors.cards.guesses[SHARED]
    effects = unexplained.effects(max(sizes[LINEAR], 1e-3 * sizes[SHARED]) / users.shape[1])
    own, shared = np.split(effects, [unexplained.n_cards])
    slopes = own.T @ own / len(own) + shared.T @ shared / max(len(shared), 1)
    if model.personal:
        own = first.appeal.means[np.unique(fit.views.shown), model.n_segments :]
        _, spreads, turn = np.linalg.svd(own - own.mean(axis=0), full_matrices=False)
        leading = (spreads[:, None] * turn)[:_SLOPE_TASTES] / np.sqrt(len(own))
        slopes += model.audience.tastes.gradients(users[-_SLOPE_USERS:], leading)
    whole = unexplained.n_cards / (unexplained.n_cards + len(slopes))
    squares, axes = np.linalg.eigh(whole**2 * slopes + (1 - whole**2) * np.diag(np.diag(slopes)))
    sizes = squares.clip(0) ** _POWER
    return np.asarray(axes * np.sqrt(1 + trust * (sizes / (sizes.mean() + 1e-30) - 1)) @ axes.T)
