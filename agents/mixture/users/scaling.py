"""User features on like scales."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from agents.mixture.users.gate import Gate
from sfv_gym.stats.arrays import Floats, Ints

_SAMPLE = 4_000
_WILD = 5.0  # standard deviations


@dataclass(frozen=True, eq=False)
class Scaling:
    """A feature counts only from `low` to `high`, so a later timestamp is read as the last one."""

    centre: Floats
    scale: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, users: Floats) -> Scaling:
        sample = users[:: len(users) // _SAMPLE + 1]
        centre, spread, low, high = (f(sample, axis=0) for f in (np.mean, np.std, np.min, np.max))
        # A rare category is expected to matter as much as a common one.
        flags = ((sample == low) | (sample == high)).all(axis=0)
        scale = np.where(flags, (high - low) / 2.5, spread)
        scale[high - low <= 1e-9 * np.abs(high)] = np.inf
        reach = _WILD * scale
        return cls(centre, scale, np.maximum(low, centre - reach), np.minimum(high, centre + reach))

    def __call__(self, users: Floats) -> Floats:
        return np.asarray((self.clipped(users) - self.centre) / self.scale)

    def clipped(self, users: Floats) -> Floats:
        return np.asarray(users.clip(self.low, self.high))

    def gate_for(self, gate: Gate, inputs: Ints) -> Gate:
        """`gate`, which reads features in their own units, for these scaled `inputs` alone."""
        constants = gate.weights @ np.r_[self.centre, 1]
        return replace(gate, weights=np.c_[gate.weights[:, inputs] * self.scale[inputs], constants])

    def gate_from(self, gate: Gate, inputs: Ints) -> Gate:
        """The inverse of `gate_for`."""
        slopes = np.zeros((len(gate), len(self.scale)))
        slopes[:, inputs] = gate.weights[:, :-1] / self.scale[inputs]
        return replace(gate, weights=np.c_[slopes, gate.weights[:, -1] - slopes @ self.centre])
