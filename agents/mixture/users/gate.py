"""Each user's share in each segment: a softmax of their features, and of any hidden units.

Without hidden units the boundaries are planes. With them, they may have any shape.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sfv_gym.stats.arrays import Floats

_STEEPEST = 25.0  # log-odds; more would only make numbers that are slow to work with
_STEEPER = 2.0  # a sharp gate, beside the blend that least squares finds
_UNITS, _UNIT_SLOPE = 24, 2.0
_MOST_COST = 9.0  # of a view in one segment beyond its best, so that no one view outvotes the rest


@dataclass(frozen=True, eq=False)
class Gate:
    """`weights` has a row for each segment, and `units` has one for each hidden unit.

    Both have a column for each input and then for the constant, and `weights` goes on with one for
    each unit. If `sharp`, a user is in one segment and the shares are our doubt about which. If
    not, they are the user's own blend.
    """

    weights: Floats
    sharp: bool
    units: Floats

    @classmethod
    def single(cls, n_inputs: int) -> Gate:
        return cls(np.zeros((1, n_inputs + 1)), False, np.zeros((0, n_inputs + 1)))

    def __len__(self) -> int:
        return len(self.weights)

    def __call__(self, inputs: Floats) -> Floats:
        """The shares, of shape (segments, users), for `inputs` of shape (users, inputs)."""
        x = np.vstack([inputs.T, np.ones(len(inputs))])
        return softmax(self.weights @ np.vstack([x, np.tanh(self.units @ x)]))

    @property
    def curved(self) -> bool:
        return len(self.units) > 0

    def with_units(self, relevance: Floats, rng: np.random.Generator) -> Gate:
        """With random hidden units that read the inputs by `relevance`. No share changes yet."""
        slopes = relevance * rng.standard_normal((_UNITS, len(relevance))) / np.sqrt(len(relevance))
        units = _UNIT_SLOPE * np.c_[slopes, rng.uniform(-1.5, 1.5, _UNITS)]
        return Gate(np.pad(self.weights, [(0, 0), (0, _UNITS)]), self.sharp, units)

    def of_kind(self, sharp: bool) -> Gate:
        """A blend's segments lie beyond any real user, so sharp ones need a steeper gate."""
        return Gate(self.weights * _STEEPER ** (sharp - self.sharp), sharp, self.units)

    def split(self, segment: int, plane: Floats) -> Gate:
        """With a new last segment, which takes the users of `segment` above `plane`."""
        plane = np.pad(plane, (0, len(self.units)))
        weights = np.vstack([self.weights, self.weights[segment] + plane / 2])
        weights[segment] -= plane / 2
        return replace(self, weights=weights)

    def merged(self, pair: list[int], sizes: Floats) -> Gate:
        """With a last segment in place of a `pair` of these `sizes`."""
        joint = np.average(self.weights[pair], axis=0, weights=sizes)
        return replace(self, weights=np.vstack([np.delete(self.weights, pair, axis=0), joint]))


def surprise(shares: Floats, errors: Floats) -> tuple[float, Floats]:
    """The cost of standard normal `errors` if each view is in one segment, and its chances."""
    costs = errors**2 / 2
    least = costs.min(axis=0)
    joint = shares * np.exp(-(costs - least).clip(0, _MOST_COST))
    total = joint.sum(axis=0)
    return float(np.sum(least - np.log(total), dtype=float)), joint / total


def between(shares: Floats, appeals: Floats) -> Floats:
    """The variance of each view's `appeals` (segments, views) over its user's `shares`."""
    mean = np.einsum("sv,sv->v", shares, appeals)
    return np.asarray(np.einsum("sv,sv->v", shares, (appeals - mean) ** 2))


def softmax(logits: Floats) -> Floats:
    """Over the first axis."""
    shares: Floats = logits - logits.max(axis=0)
    np.exp(shares.clip(-_STEEPEST, 0, out=shares), out=shares)
    shares /= shares.sum(axis=0)
    return shares
