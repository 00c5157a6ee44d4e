"""Each user's share in each segment: a softmax of their features, so boundaries are planes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sfv_gym.stats.arrays import Floats

_STEEPEST = 25.0  # log-odds; more would only make numbers that are slow to work with
_SMALL_WEIGHT = 0.7  # an input whose weights are well below this is treated as idle
_MIXING_RIDGE = 4.0
_STEPS, _LEAST_GAIN = 4, 0.5  # a fit ends once a step gains less log-likelihood than this


@dataclass(frozen=True, eq=False)
class Gate:
    """`weights` has a row for each segment, and a column for each input and then for the constant.

    If `sharp`, a user is in one segment and the shares are our doubt about which. If not, they are
    the user's own blend.
    """

    weights: Floats
    sharp: bool = False

    @classmethod
    def single(cls, n_inputs: int) -> Gate:
        return cls(np.zeros((1, n_inputs + 1)))

    def __len__(self) -> int:
        return len(self.weights)

    def __call__(self, inputs: Floats) -> Floats:
        """The shares, of shape (segments, users), for `inputs` of shape (users, inputs)."""
        return _softmax(self.weights[:, :-1] @ inputs.T + self.weights[:, -1:])

    def moved(self, old: Floats, new: Floats) -> Gate:
        """The nearest gate that reads the same users' `new` inputs in place of their `old` ones."""
        logits = old @ self.weights[:, :-1].T + self.weights[:, -1]
        weights = np.linalg.lstsq(np.c_[new, np.ones(len(new))], logits, rcond=1e-6)[0]
        return replace(self, weights=weights.T)

    def split(self, segment: int, plane: Floats) -> Gate:
        """With a new last segment, which takes the users of `segment` above `plane`."""
        weights = np.vstack([self.weights, self.weights[segment] + plane / 2])
        weights[segment] -= plane / 2
        return replace(self, weights=weights)

    def merged(self, pair: list[int], sizes: Floats) -> Gate:
        """With a last segment in place of a `pair` of these `sizes`."""
        joint = np.average(self.weights[pair], axis=0, weights=sizes)
        return replace(self, weights=np.vstack([np.delete(self.weights, pair, axis=0), joint]))

    def fitted(self, inputs: Floats, errors: Floats, roots: Floats) -> tuple[Gate, float]:
        """The gate whose blend errs least, by Levenberg and Marquardt's method, and its freedom.

        `errors` (segments, views) are those of each segment's appeal, times the `roots` of the
        views' precisions.
        """
        n, size, errors = len(self), self.weights.size, errors.astype(np.float32)
        x = np.vstack([inputs.T, np.ones(len(inputs))], dtype=np.float32)
        # A softer blend needs segments that are further apart, so the appeals may be mixed anew.
        apart = errors - errors.mean(axis=0)
        basis = np.vstack([apart, roots * apart.std() / roots.mean()], dtype=np.float32)

        def evaluated(point: Floats) -> tuple[float, Floats, Callable[[], tuple[Floats, Floats]]]:
            """The loss, the prior's precisions, and a function for the curvature and the slope."""
            weights, mixing = (
                part.reshape(n, -1).astype(np.float32) for part in np.split(point, [size])
            )
            shares = _softmax(weights @ x)
            table = errors + mixing @ basis
            blend = np.einsum("sv,sv->v", shares, table)
            loss = np.sum(blend**2 / 2, dtype=float)
            # The prior's long tails switch idle inputs off, and let the others be steep.
            variances = (weights**2).sum(axis=0) / (n - 1) + _SMALL_WEIGHT**2
            loss += (n - 1) / 2 * np.log(variances).sum() + _MIXING_RIDGE * (mixing**2).sum() / 2

            def derivatives() -> tuple[Floats, Floats]:
                factors = (shares * (table - blend), x), (shares, basis)
                rows = np.vstack([(a[:, None] * b).reshape(-1, len(blend)) for a, b in factors])
                return (rows @ rows.T).astype(float), rows @ blend

            return (
                float(loss),
                np.r_[np.tile(1 / variances, n), np.full(mixing.size, _MIXING_RIDGE)],
                derivatives,
            )

        point = np.r_[(self.weights - self.weights.mean(axis=0)).ravel(), np.zeros(n * len(basis))]
        (loss, prior, derivatives), damping = evaluated(point), 0.0
        for _ in range(_STEPS):
            (curvature, slope), before = derivatives(), loss
            curvature += 1e-6 * np.diag(np.diag(curvature))
            for _ in range(6):
                trial = point - np.linalg.solve(
                    curvature + np.diag(prior * (1 + damping)), slope + prior * point
                )
                if (found := evaluated(trial))[0] < loss:
                    point, (loss, prior, derivatives), damping = trial, found, damping / 4
                    break
                damping = 5 * damping + 1
            if loss > before - _LEAST_GAIN:
                break
        freedom = np.diag(np.linalg.solve(curvature + np.diag(prior), curvature))[:size].sum()
        return replace(self, weights=point[:size].reshape(n, -1)), float(freedom)


def between(shares: Floats, appeals: Floats) -> Floats:
    """The variance of each view's `appeals` (segments, views) over its user's `shares`."""
    mean = np.einsum("sv,sv->v", shares, appeals)
    return np.asarray(np.einsum("sv,sv->v", shares, (appeals - mean) ** 2))


def _softmax(logits: Floats) -> Floats:
    shares = np.exp(np.maximum(logits - logits.max(axis=0), -_STEEPEST))
    return np.asarray(shares / shares.sum(axis=0))
