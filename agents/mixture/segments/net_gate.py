"""A softmax over segments, of the user's features and optionally of one hidden layer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize

from sfv_gym.stats.arrays import Floats

Objective = Callable[[Floats], tuple[float, Floats]]
# A feature whose weights are well below this is treated as irrelevant; see `penalty`.
_SMALL_WEIGHT = 0.15
_BLEND_WEIGHT = 0.7  # the same in a gradual gate, whose weights the rewards hardly hold up
_OUTPUT_RIDGE = 0.1


@dataclass(frozen=True, eq=False)
class NetGate:
    """Without hidden units its boundaries are planes at any angle; with them, any shape.

    `parameters` holds the first layer, of shape (segments + hidden, features + 1), and then the
    hidden units' output weights, (segments, hidden). Probabilities have shape (segments, users).
    """

    centre: Floats
    scale: Floats
    n_segments: int
    hidden: int
    parameters: Floats
    gradual: bool = False

    @classmethod
    def clusters(cls, users: Floats, n_segments: int, rng: np.random.Generator) -> NetGate:
        """Soft k-means of the standardised users."""
        gate = cls.start(users, n_segments, 0, rng)
        inputs = gate.inputs(users[rng.integers(len(users), size=1_000)])
        centres = inputs[:-1, :n_segments].T
        for _ in range(12):
            parameters = np.column_stack([centres, -0.5 * (centres**2).sum(axis=1)]).ravel()
            shares = gate.forward(3 * parameters, inputs)[0]
            centres = shares @ inputs[:-1].T / shares.sum(axis=1, keepdims=True)
        return replace(gate, parameters=parameters.astype(float))

    @classmethod
    def start(
        cls, users: Floats, n_segments: int, hidden: int, rng: np.random.Generator
    ) -> NetGate:
        n_features, scale = users.shape[1], users.std(axis=0)
        first = np.zeros((n_segments + hidden, n_features + 1))
        first[n_segments:] = rng.normal(0, n_features**-0.5, (hidden, n_features + 1))
        first[n_segments:, -1] = rng.uniform(-1.5, 1.5, hidden)
        parameters = np.r_[first.ravel(), rng.normal(0, 0.1, n_segments * hidden)]
        scale = np.where(scale > 1e-9 * np.abs(users).max(axis=0), scale, np.inf)
        return cls(users.mean(axis=0), scale, n_segments, hidden, parameters)

    def inputs(self, users: Floats) -> Floats:
        """Standardised features and a row of ones, shape (features + 1, users)."""
        inputs = np.ones((users.shape[1] + 1, len(users)), np.float32)
        inputs[:-1] = ((users - self.centre) / self.scale).T
        return inputs

    def probabilities(self, users: Floats) -> Floats:
        return self.forward(self.parameters, self.inputs(users))[0]

    def forward(
        self, parameters: Floats, inputs: Floats
    ) -> tuple[Floats, Callable[[Floats], Floats]]:
        """The probabilities, and a map from a gradient in the logits to one in `parameters`."""
        first, output = self._layers(parameters.astype(np.float32))
        layer = first @ inputs
        logits, units = layer[: self.n_segments], np.tanh(layer[self.n_segments :])
        if self.hidden:
            logits += output @ units
        logits -= logits.max(axis=0)
        # The clip avoids denormal numbers, which are very slow.
        probabilities = np.exp(np.maximum(logits, -25, out=logits))
        probabilities /= probabilities.sum(axis=0)

        def backward(slope: Floats) -> Floats:
            layer[: self.n_segments] = slope
            if self.hidden:
                np.multiply(output.T @ slope, 1 - units * units, out=layer[self.n_segments :])
            gradients = [(layer @ inputs.T).ravel(), (slope @ units.T).ravel()]
            return np.concatenate(gradients, dtype=float)

        return probabilities, backward

    def penalty(self, parameters: Floats) -> tuple[float, Floats]:
        """A heavy-tailed prior on each feature's weights, and its gradient.

        It switches irrelevant features off, and lets relevant ones draw sharp boundaries.
        """
        first, output = self._layers(parameters)
        group = self.n_segments - 1 + self.hidden / 2
        least = group * (_BLEND_WEIGHT if self.gradual else _SMALL_WEIGHT) ** 2
        sizes = (first**2).sum(axis=0) + least
        value = group / 2 * np.log(sizes / least).sum()
        gradient = np.r_[(group * first / sizes).ravel(), _OUTPUT_RIDGE * output.ravel()]
        return float(value + _OUTPUT_RIDGE / 2 * (output**2).sum()), gradient

    @property
    def complexity(self) -> float:
        """About how many parameters are in use."""
        first, output = self._layers(self.parameters)
        sizes = np.abs(first).max(axis=0)
        # Segments that lie far apart make up for a gate whose weights are all small.
        used = float((sizes > _SMALL_WEIGHT * min(sizes[:-1].max(), 1)).sum())
        return used * (self.n_segments - 1 + 0.75 * self.hidden) + output.size

    def fitted(self, users: Floats, likelihoods: Floats, steps: int) -> NetGate:
        """Trained to maximise Σ_i log Σ_k p_k(user i) · likelihoods[k, i]."""
        inputs, likelihoods = self.inputs(users), likelihoods.astype(np.float32)
        sharp = replace(self, gradual=False)

        def objective(parameters: Floats) -> tuple[float, Floats]:
            probabilities, backward = self.forward(parameters, inputs)
            joint = probabilities * likelihoods
            evidence = joint.sum(axis=0)
            penalty, slope = sharp.penalty(parameters)
            loss = penalty - float(np.log(evidence).sum(dtype=float))
            return loss, backward(probabilities - joint / evidence) + slope

        return replace(sharp, parameters=descend(objective, self.parameters, steps))

    def focused(self) -> NetGate | None:
        """This gate without its faintest features, or None if it has none."""
        parameters = self.parameters.copy()
        weights = self._layers(parameters)[0][:, :-1]
        sizes = np.linalg.norm(weights, axis=0)
        faint = sizes < 0.3 * sizes.max()
        if not (sizes[faint] > _SMALL_WEIGHT).any():
            return None
        weights[:, faint] = 0
        return replace(self, scale=np.where(faint, np.inf, self.scale), parameters=parameters)

    def _layers(self, parameters: Floats) -> tuple[Floats, Floats]:
        size = len(parameters) - self.n_segments * self.hidden
        first = parameters[:size].reshape(self.n_segments + self.hidden, -1)
        return first, parameters[size:].reshape(self.n_segments, self.hidden)


def descend(objective: Objective, start: Floats, steps: int) -> Floats:
    """At most `steps` steps of L-BFGS on a function that returns its value and gradient."""
    options: dict[str, Any] = {"maxfun": steps, "maxiter": steps, "ftol": 1e-6, "maxls": 8}
    return np.asarray(minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x)
