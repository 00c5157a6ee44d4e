"""ALBA: Tao, Blanco and Zhou (2018), as Fiez et al. (2019) rebuilt it."""

from __future__ import annotations

import math

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import rel_entr

from agents.base import SharedPolicyAgent
from agents.linear.base import DESIGN_STEPS, DESIGN_TOLERANCE, StoppingAgent
from agents.linear.gaps import LowerBounds
from agents.linear.regression import Regression
from sfv_gym import Problem
from sfv_gym.core.records import Saved, private
from sfv_gym.core.validation import real_number
from sfv_gym.stats.arrays import Floats, Ints, squared_distances, squared_norms
from sfv_gym.stats.design.solver import direction_design
from sfv_gym.stats.least_squares import information
from sfv_gym.stats.span import RANK_TOLERANCE

CHANCE_DIVERGENCE = 20  # beyond one for each card, more than a true sample of a design shows


class ALBA(StoppingAgent, SharedPolicyAgent):
    """Adaptive linear best-arm identification, for one kind of user.

    Round r shrinks the survivors to ⌊d / 2ʳ⌋. Each of its steps draws fresh cards at random from a
    G-optimal design, and drops the targets that the leader beats.

    The design is over the explorable cards that lie in the survivors' span, as published. Where
    those do not span the survivors, which takes targets that cannot be shown, it is over all the
    explorable cards.

    Args:
        problem: What the agent may know.
        seed: Fixes its random choices.
        sets: `"valid"` recommends the set that is most likely to meet the goal, and `"top_k"` the
            `k` highest scores.
        L: A bound on ‖θ‖. Unless it is given, it is estimated from the data.

    Attributes:
        survivors: The indices of the targets that have not been dropped.

    Raises:
        ValueError: An option is unknown or out of range, or the explorable cards do not span the
            targets.
    """

    saved = Saved(
        options={"sets": "_sets", "L": "_given_norm"},
        state={name: name for name in ("survivors", "round", "step")}
        | private("at_start usable weights root base_size size"),
    )
    _in_rounds = True

    def __init__(
        self,
        problem: Problem,
        *,
        seed: int | None = None,
        sets: str = "valid",
        L: float | None = None,
    ) -> None:
        self._given_norm = None if L is None else real_number("L", L)
        super().__init__(problem, seed=seed, sets=sets)

    def _probabilities(self) -> Floats:
        weights = self._weights if self._answer is None else self._schedule.weights
        return np.asarray(weights / weights.sum())

    def _choose(self, users: Floats) -> Ints:
        edges = self._probabilities().cumsum()
        points = edges[-1] * self.rng.random(len(users))
        return np.asarray(edges.searchsorted(points, side="right"))

    _choose_one = SharedPolicyAgent._choose_one  # its cards are drawn, and follow no schedule

    def _reset(self) -> None:
        self.survivors: Ints = np.arange(len(self._targets))
        self.round = self.step = self._size = 0
        self._at_start = len(self.survivors)  # the paper's k: the survivors when the round began
        self._base_size = 0.0  # the paper's l
        self._usable: Ints = np.empty(0, np.intp)
        self._weights = self._root = np.empty(0)

    def _plan(self, pooled: Regression) -> None:
        d = self._cards.shape[1]
        while len(self.survivors) <= d >> self.round:
            self.round, self.step, self._at_start = self.round + 1, 0, len(self.survivors)
        self.step += 1
        self._design()
        delta = self._delta * 36 / (math.pi**2 * (self.round + 1) * self.step) ** 2
        growth, norm = 1.1**self.step, self._norm(pooled) / self._first_gap(pooled)
        self._base_size = 4 * max(4 * norm**2, 3) * (2 + (6 + 4 / growth) * d) * (growth / 4) ** 2
        self._size = math.ceil(self._base_size * math.log(5 * self._at_start**2 / (2 * delta)))
        self._start_round(self._size)

    def _design(self) -> None:
        """The G-optimal design, and a root of the pseudo-inverse of its matrix."""
        basis = _row_space(self._targets[self.survivors])
        usable = np.arange(len(self._cards))
        if basis.shape[1] < len(basis):
            outside = squared_norms(self._cards - self._cards @ basis @ basis.T)
            inside = np.flatnonzero(outside <= RANK_TOLERANCE**2 * squared_norms(self._cards))
            spanned = len(inside) and _row_space(self._cards[inside]).shape == basis.shape
            usable, basis = (inside, basis) if spanned else (usable, np.eye(len(basis)))
        if np.array_equal(usable, self._usable):
            return
        cards = self._cards[usable] @ basis
        self._usable, self._weights = usable, np.zeros(len(self._cards))
        design = direction_design(cards, cards, DESIGN_TOLERANCE, None, DESIGN_STEPS)
        self._weights[usable] = design.weights
        values, vectors = np.linalg.eigh(information(cards, design.weights))
        self._root = basis @ vectors / np.sqrt(values)

    def _step(self, pooled: Regression) -> None:
        fresh = self._fresh.sums(pooled.caps)
        # Late feedback may not follow the design, and then the step is repeated. Twice this
        # divergence is about χ², with a degree of freedom a card, so a true sample passes.
        divergence = rel_entr(fresh.counts, fresh.samples * self._weights).sum()
        if divergence >= np.count_nonzero(self._weights) + CHANCE_DIVERGENCE:
            self._start_round(self._size)
            return
        # The estimator divides by the design's matrix, not by that of the cards that were drawn.
        centre = pooled.centre
        sums = fresh.counts * (fresh.means - self._cards @ centre)
        theta = self._root @ (sums @ self._cards @ self._root) / fresh.samples
        scores = self._targets[self.survivors] @ (centre + theta)
        leaders = np.argsort(-scores, kind="stable")[: self.problem.among_top or 1]
        lower = self._bounds(scores, theta, pooled)
        self.survivors = self._eliminate(self.survivors, scores, lower, leaders, pooled)
        if self._answer is None:
            self._plan(pooled)

    def _bounds(self, scores: Floats, theta: Floats, pooled: Regression) -> LowerBounds:
        """Each estimated gap y less the smaller of the paper's two widths; v is ‖y‖ in A(λ)⁺."""
        features = self.problem.target_cards[self.survivors] / self._longest()
        d, size, norm = len(theta), self._base_size, self._norm(pooled)
        allowance = self._first_gap(pooled) * 2.0**-self.step / 2
        moments = self._weights * (np.abs(self._cards @ theta) + allowance) ** 2
        whitened = self._targets[self.survivors] @ self._root
        spread = whitened @ information(self._cards @ self._root, moments)
        noise = pooled.noise * math.sqrt(2 * (1 + math.sqrt(3 * d / size)) / size)

        def lower(rows: Ints) -> Floats:
            gaps, lengths = scores[rows, None] - scores, cdist(features[rows], features)
            v = np.sqrt(squared_distances(whitened[rows], whitened))
            own = np.einsum("ij,ij->i", spread, whitened)
            q = np.maximum(own[rows, None] + own - 2 * spread[rows] @ whitened.T, 0)
            prior = norm * (v * math.sqrt(2 / size) + 2 * (lengths + v * d**0.5) / (3 * size))
            ranges = 2 * (np.abs(gaps) + allowance) + norm * v * d**0.5
            empirical = np.sqrt(2 * q / size) + ranges / (3 * size)
            return np.asarray(gaps - np.minimum(prior, empirical) - noise * v)

        return lower

    def _norm(self, pooled: Regression) -> float:
        """L, for cards that are scaled so that the longest has length 1, as in the paper."""
        norm = self._theta_norm(pooled) if self._given_norm is None else self._given_norm
        return norm * self._longest()

    def _longest(self) -> float:
        return math.sqrt(squared_norms(self.problem.explore_cards).max() + self._intercept)


def _row_space(rows: Floats) -> Floats:
    """An orthonormal basis of the span of `rows`, as columns."""
    _, singular, directions = np.linalg.svd(rows, full_matrices=False)
    return np.asarray(directions[singular > RANK_TOLERANCE * singular[0]].T)
