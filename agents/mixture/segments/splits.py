"""Signs, in a model's errors, that one of its segments is really two."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from agents.mixture.segments.candidates import MANY_VIEWS, PLAIN, Fitter, Segmentation
from agents.mixture.segments.contrasts import Contrasts
from agents.mixture.segments.hidden_split import hidden_split
from sfv_gym.stats.arrays import Floats, Ints

# Normal scores of a cut: worth a trial of k-means, of the cut itself, and of any gate.
FAINT, HINT, PROOF = 1.5, 3.0, 4.0
_NEGLIGIBLE = 0.01  # of the rewards' variance: a smaller difference is no segment if noise is low
_LEAST_VIEWS = 20  # of a segment that is tested

Sides = dict[int, Floats]  # for some segments, each view's chance of being on one side of a split


@dataclass(frozen=True, eq=False)
class Cuts:
    """The cuts that are worth a trial, the strongest first.

    `score` is the normal score of the strongest, and `unexplained` the variance of the tastes
    that the proved ones show.
    """

    sides: Sides
    score: float
    unexplained: float


def find_cuts(fitter: Fitter, model: Segmentation) -> Cuts:
    """Test whether each segment's errors depend on a user feature, or on depth in it."""
    users, spread, found = fitter.views.users, float(fitter.views.rewards.var()), []
    # Where noise is low, even a difference of no consequence would be found.
    least = min(_NEGLIGIBLE * spread, 0.1 * (spread - float(model.errors.var())))
    # With more features, chance alone gives the best cut a higher score.
    chance = np.log(max(users.shape[1] / 5, 1)) / 3
    for k, rows in enumerate(_members(model)):
        if len(rows) > _LEAST_VIEWS:
            shown, weights = fitter.views.shown[rows], fitter.weights[rows]
            tests = Contrasts(fitter.features, shown, model.errors[rows], weights)
            columns = [*users.T, *([_depth(users, rows)] if model.strong else [])]
            cuts = [tests.strongest(column[rows]) for column in columns]
            feature = int(np.argmax([z for z, _, _ in cuts]))
            z, size, cut = cuts[feature]
            if size > least:
                found.append((z - chance, k, columns[feature] > cut, size * len(rows)))
    found.sort(key=lambda entry: -entry[0])
    score = found[0][0] if found else 0.0
    level = PROOF - 0.5 if model.strong or score > PROOF else HINT + 0.1 * len(model)
    if model.strong and model.contrast < PLAIN and len(users) <= MANY_VIEWS:
        level = min(level, max(score - 0.01, HINT - 0.5))  # a small segment shows only faintly
    sides = {k: 1.0 * side for z, k, side, _ in found if z > level}
    return Cuts(sides, score, sum(size for z, _, _, size in found if z > PROOF) / len(users))


def hidden_sides(
    fitter: Fitter, model: Segmentation, noise: float, rng: np.random.Generator
) -> Sides:
    """For the segments whose errors are a mixture, which no single cut need explain."""
    sides, errors = {}, fitter.views.with_rewards(model.errors)
    noise = max(noise, 0.1 * float(fitter.views.rewards.std()))
    for k, rows in enumerate(_members(model)):
        # Views that may be a neighbour's would look like a hidden segment.
        if len(rows) and not model.gradual:
            rows = rows[model.shares[k, rows] >= np.median(model.shares[k, rows]) - 0.1]
        side = hidden_split(fitter.features, errors[rows], noise, rng)
        if side is not None:
            sides[k] = np.full(len(errors), 0.5)
            sides[k][rows] = side
    return sides


def divided(model: Segmentation, sides: Sides, most: int) -> Floats | None:
    """Labels in which the segments of `sides` are each two, as far as there is room."""
    labels = list(model.shares)
    for k, side in list(sides.items())[: max(most - len(labels), 0)]:
        labels.append(labels[k] * side)
        labels[k] = labels[k] * (1 - side)
    return np.array(labels) if len(labels) > len(model) else None


def _depth(users: Floats, rows: Ints) -> Floats:
    """How far each user lies towards the segment of `rows`, beyond which there may be another."""
    centred = users - users.mean(axis=0)
    return np.asarray(centred @ (centred[rows].mean(axis=0) / (centred.var(axis=0) + 1e-30)))


def _members(model: Segmentation) -> list[Ints]:
    cells = model.shares.argmax(axis=0)
    return [np.flatnonzero(cells == k) for k in range(len(model))]
