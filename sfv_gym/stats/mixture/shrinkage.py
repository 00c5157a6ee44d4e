"""A prior for preference vectors that is learned from the data, and the posterior under it.

Each coefficient is drawn from a mixture of normals of many widths, centred either on zero or on
the other segments' value of that coefficient. The mixture's weights are estimated, so sparse
preferences, dense ones and near copies of each other all get a prior that suits them. The posterior
is approximated by expectation propagation (Minka, 2001).
"""

from __future__ import annotations

import numpy as np
from scipy.special import softmax

from sfv_gym.stats.arrays import Floats
from sfv_gym.stats.least_squares import inverse_root

_SWEEPS = 7
_DAMPING = 0.7
_WIDTH_RATIO = 2.5  # between neighbouring widths


def shrunk_posterior(
    precision: Floats, shift: Floats, n_segments: int, narrowest: float, widest: float
) -> tuple[Floats, Floats]:
    """The posterior mean (segments, features), and a root of the covariance of its flattening.

    The likelihood is exp(shiftᵀθ − θᵀ precision θ / 2), for the segments' vectors end to end.
    `narrowest` and `widest` bound the standard deviations that the prior may use.
    """
    steps = int(np.ceil(np.log(widest / narrowest) / np.log(_WIDTH_RATIO))) + 1
    widths = np.geomspace(narrowest, widest, steps)[:, None] ** 2
    site_precision, site_shift = np.full(len(shift), widest**-2), np.zeros(len(shift))
    for sweep in range(_SWEEPS + 1):
        root = inverse_root(precision, site_precision)
        mean, variance = root @ ((shift + site_shift) @ root), np.einsum("ij,ij->i", root, root)
        if sweep == _SWEEPS:
            break
        # What the data and the other coefficients' priors say about each coefficient.
        spread = 1 / np.maximum(1 / variance - site_precision, 1e-3 * widest**-2)
        centre = spread * (mean / variance - site_shift)
        new_mean, new_variance = _tilted(
            centre, spread, *_components(centre, spread, widths, n_segments)
        )
        target = np.maximum(1 / new_variance - 1 / spread, widest**-2)
        rate = _DAMPING if sweep else 1.0
        site_shift += rate * (new_mean * (target + 1 / spread) - centre / spread - site_shift)
        site_precision += rate * (target - site_precision)
    return mean.reshape(n_segments, -1), root


def _components(
    centre: Floats, spread: Floats, widths: Floats, n_segments: int
) -> tuple[Floats, Floats]:
    """The means and variances of the prior's components, shape (components, coefficients)."""
    means, variances = np.zeros((len(widths), len(centre))), widths + np.zeros(len(centre))
    if n_segments == 1:
        return means, variances

    def others(values: Floats) -> Floats:
        table = values.reshape(n_segments, -1)
        return np.asarray((1 - np.eye(n_segments)) @ table).ravel()

    their_variance = 1 / others(1 / spread)
    their_mean = others(centre / spread) * their_variance
    return np.vstack([means, means + their_mean]), np.vstack(
        [variances, variances + their_variance]
    )


def _tilted(centre: Floats, spread: Floats, means: Floats, widths: Floats) -> tuple[Floats, Floats]:
    """Each coefficient's posterior mean and variance, after fitting the components' weights."""
    total = widths + spread
    fits = softmax(-0.5 * ((centre - means) ** 2 / total + np.log(total)), axis=0) + 1e-300
    weights = np.full(len(means), 1 / len(means))
    for _ in range(25):
        # The added counts keep every component alive when there are few coefficients.
        weights = weights * (fits @ (1 / (weights @ fits))) + 0.3
    shares = weights[:, None] * fits / (weights @ fits)
    pulled = means + (centre - means) * widths / total
    mean = (shares * pulled).sum(axis=0)
    return mean, (shares * (widths * spread / total + (pulled - mean) ** 2)).sum(axis=0)
