"""The vector φ that describes a user: their share in each segment, and the sides of their taste."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from agents.mixture.cards.shrinkage import SEGMENTS
from agents.mixture.users.gate import Gate
from agents.mixture.users.scaling import Scaling
from agents.mixture.users.tastes import Tastes
from sfv_gym.stats.arrays import Floats, Ints, blocks


@dataclass(frozen=True, eq=False)
class GateInputs:
    """Some `columns` of the scaled features."""

    scaling: Scaling
    columns: Ints

    def __call__(self, users: Floats) -> Floats:
        return self.scaling(users)[:, self.columns]


@dataclass(frozen=True, eq=False)
class UserModel:
    """`stretch` is the root of the metric in which tastes are smooth."""

    scaling: Scaling
    inputs: GateInputs
    gate: Gate
    tastes: Tastes
    stretch: Floats

    @classmethod
    def alike(cls, users: Floats) -> UserModel:
        """Users like these, who all have one taste."""
        scaling, none = Scaling.of(users), Tastes.none(users.shape[1])
        inputs = GateInputs(scaling, np.zeros(0, int))
        return cls(scaling, inputs, Gate.single(0), none, np.eye(users.shape[1]))

    @cached_property
    def blocks(self) -> Ints:
        """The block of each entry of φ."""
        return np.asarray(np.r_[np.full(len(self.gate), SEGMENTS), self.tastes.blocks])

    def vectors(self, users: Floats) -> Floats:
        """φ, of shape (users, entries)."""
        n, vectors = len(self.gate), np.ones((len(users), len(self.blocks)))
        for block in blocks(len(users), n + len(self.tastes.mixing) + users.shape[1]):
            if n > 1:
                vectors[block, :n] = self.gate(self.inputs(users[block])).T
            if len(self.tastes):
                vectors[block, n:] = self.tastes(self.scaling(users[block]))
        return vectors
