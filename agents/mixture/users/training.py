"""Training a gate: by least squares if it blends, and by a mixture's likelihood if it is sharp."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize

from agents.mixture.users.gate import Gate, softmax, surprise
from sfv_gym.stats.arrays import Floats

# The prior switches off inputs whose weights, all together, are well below this size. A plain blend
# is allowed the second figure, as the rewards hardly hold its weights up.
_SMALL, _SMALL_IN_BLEND = 0.5, 1.7
_UNIT_RIDGE, _MIXING_RIDGE = 0.1, 4.0
_STEPS, _STEPS_IN_BLEND = 130, 30  # of L-BFGS
_WORTH = 1.5  # the mean squared z-score of its weights that keeps an input in use


def trained(gate: Gate, inputs: Floats, errors: Floats, roots: Floats) -> tuple[Gate, float]:
    """The likeliest gate near `gate`, and its degrees of freedom.

    `errors` (segments, views) are those of each segment's appeal, times the `roots` of the views'
    precisions.
    """
    loss, n = _Loss(gate, inputs, errors, roots), len(gate)
    scale = sum(loss.at(loss.start, squares=True)[1:]) ** -0.5
    if gate.curved:  # a new unit has no curvature yet by which to scale its steps
        scale[: loss.ends[1]] = np.median(scale[: loss.ends[0]])

    def objective(step: Floats) -> tuple[float, Floats]:
        point = loss.start + scale * step
        value, slopes, prior = loss.at(point)
        return value, scale * (slopes + prior * point)

    steps = _STEPS if gate.sharp or gate.curved else _STEPS_IN_BLEND
    options = {"maxfun": steps, "ftol": 1e-6, "maxls": 8}
    found = minimize(objective, 0 * scale, jac=True, method="L-BFGS-B", options=options)
    point = loss.start + scale * found.x
    _, seen, prior = loss.at(point, squares=True)
    weights, units, _ = loss.parts(point)
    of_weights, of_units, _ = loss.parts(point**2 * seen)
    scores = of_weights[:, : inputs.shape[1]].sum(axis=0) + of_units[:, :-1].sum(axis=0)
    idle = np.flatnonzero(scores < _WORTH * (n - 1 + len(units)))
    weights[:, idle] = units[:, idle] = 0
    of_weights, of_units, _ = loss.parts(seen / (seen + prior))
    return Gate(weights, gate.sharp, units), float(of_weights.sum() * (n - 1) / n + of_units.sum())


class _Loss:
    """Of a point that holds a gate's weights and units, and a new mixing of the segments' appeals.

    The mixing is there because a softer blend needs segments that are further apart.
    """

    def __init__(self, gate: Gate, inputs: Floats, errors: Floats, roots: Floats) -> None:
        n, self._sharp, self._errors = len(gate), gate.sharp, errors.astype(np.float32)
        self._small = (_SMALL if gate.sharp or gate.curved else _SMALL_IN_BLEND) / inputs.shape[
            1
        ] ** 0.5
        self._layer = np.ones((gate.weights.shape[1], len(inputs)), np.float32)
        self._layer[: inputs.shape[1]] = inputs.T
        apart = errors - errors.mean(axis=0)
        self._basis = np.vstack([apart, roots * apart.std() / roots.mean()], dtype=np.float32)
        self._first = gate.weights - gate.weights.mean(axis=0), gate.units, np.zeros((n, n + 1))
        self.start = np.concatenate(self._first, axis=None)
        self.ends = np.cumsum([gate.weights.size, gate.units.size])

    def parts(self, point: Floats) -> list[Floats]:
        first, second = self.ends
        pieces = point[:first], point[first:second], point[second:]
        return [x.reshape(like.shape) for x, like in zip(pieces, self._first, strict=True)]

    def at(self, point: Floats, squares: bool = False) -> tuple[float, Floats, Floats]:
        """The loss, the sums of the views' slopes or their `squares`, and the prior precisions."""
        weights, units, mixing = self.parts(point.astype(np.float32))
        width = units.shape[1]
        x, hidden = self._layer[:width], self._layer[width:]
        np.tanh(np.matmul(units, x, out=hidden), out=hidden)
        shares, errors = softmax(weights @ self._layer), self._errors + mixing @ self._basis
        if self._sharp:
            value, likely = surprise(shares, errors)
            by_logit, by_error = shares - likely, likely * errors
        else:
            blend = np.einsum("sv,sv->v", shares, errors)
            value, by_error = float(np.sum(blend**2 / 2, dtype=float)), shares * blend
            by_logit = by_error * (errors - blend)
        by_unit = weights[:, width:].T @ by_logit * (1 - hidden**2)
        pairs = (by_logit, self._layer), (by_unit, x), (by_error, self._basis)
        # With so few rows, a product for each is several times quicker than one for all.
        sums = [b**2 @ a[:, :, None] ** 2 if squares else b @ a[:, :, None] for a, b in pairs]
        penalty, prior = self._prior(*self.parts(point))
        return value + penalty, np.concatenate(sums, axis=None, dtype=float), prior

    def _prior(self, weights: Floats, units: Floats, mixing: Floats) -> tuple[float, Floats]:
        """Its cost and precisions. Long tails switch idle inputs off, and let others be steep."""
        direct, of_units = weights[:, : units.shape[1]], weights[:, units.shape[1] :]
        count = len(weights) - 1 + len(units) / 2
        variances = ((direct**2).sum(axis=0) + (units**2).sum(axis=0)) / count + self._small**2
        ridges = _UNIT_RIDGE * np.vdot(of_units, of_units) + _MIXING_RIDGE * np.vdot(mixing, mixing)
        precisions = np.full(len(self.start), _MIXING_RIDGE)
        first, second, _ = self.parts(precisions)
        first[:, : len(variances)] = second[:] = 1 / variances
        first[:, len(variances) :] = _UNIT_RIDGE
        return float(count * np.log(variances).sum() + ridges) / 2, precisions
