"""How many samples a problem needs, given the truth. For reports: no agent may call these."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from sfv_gym.core.validation import probability
from sfv_gym.stats.arrays import Floats, as_matrix, distinct_rows
from sfv_gym.stats.design.solver import direction_design, pair_design
from sfv_gym.stats.goal import TIE
from sfv_gym.video.problem import Problem


def sample_floor(problem: Problem, theta: ArrayLike) -> float:
    """T* · kl(δ, 1 − δ): no rule that finds the best card with confidence δ averages fewer samples.

    T* is 2σ² times the least, over designs, of the largest ‖z* − z‖² / gap², for Gaussian noise and
    one preference `theta` of shape (features,). The design's certificate is used, so the result is
    never too high. It is infinite when two different cards tie for best. The goal is not read.

    Args:
        problem: the cards, the noise and δ.
        theta: the true preference.

    Returns:
        The number of samples.

    Raises:
        ValueError: if `problem.noise` is None, or `theta` has another shape.
    """
    if problem.noise is None:
        raise ValueError("sample_floor needs the noise, but problem.noise is None: set it")
    targets = problem.target_cards[distinct_rows(problem.target_cards)[0]]
    rewards = _rewards(targets, theta)
    best, delta = rewards.argmax(), problem.delta
    others = np.arange(len(targets)) != best
    if not others.any() or problem.noise == 0 or delta >= 0.5:
        return 0.0
    gaps = rewards[best] - rewards[others]
    if gaps.min() <= TIE * abs(rewards[best]):
        return math.inf
    whitener = problem.span.whitener
    directions = (targets[best] - targets[others]) @ whitener / gaps[:, None]
    design = direction_design(problem.explore_cards @ whitener, directions)
    kl = (1 - 2 * delta) * math.log((1 - delta) / delta)
    return 2 * problem.noise**2 * design.lower_bound * kl


def aat_sample_bound(problem: Problem, theta: ArrayLike, *, rounding: float = 0.1) -> float:
    """Cao and Leng's Theorem 3 (I): the most samples that AAT as printed spends on a pure segment.

    It is Σ max(h_l, ν) over the epochs l, with h_l = ⌈16 ρ_l (1 + ε) ln(2^l |Z|² / δ) 4^(l + 2)⌉,
    ε = `rounding`, ν = features / ε², and ρ_l the XY value of the targets within 2⁻ˡ + eps_low of
    the best. As in the paper, rewards lie in [0, 1] and noise counts as 1. The term for impurity
    is left out: it is defined in an appendix that is not public.

    The last epoch resolves the smaller of eps_high − eps_low and the margin by which the first card
    past the top k misses eps_low; for the best card, the latter alone. Where that is not positive
    the theorem gives no bound, and the result is infinite.

    Args:
        problem: the cards, the goal and δ.
        theta: the segment's true preference, shape (features,).
        rounding: ε, the loss that is allowed when a design is rounded to whole views.

    Returns:
        The number of samples.

    Raises:
        ValueError: if the goal has `among_top`, or `theta` has another shape.
    """
    rounding = probability("rounding", rounding)
    if problem.among_top is not None:
        raise ValueError(f"Theorem 3 is for set goals, but among_top is {problem.among_top}")
    rewards = _rewards(problem.target_cards, theta)
    gaps = rewards.max() - rewards
    margin = np.sort(np.r_[gaps, np.inf])[min(problem.k, len(gaps))] - problem.eps_low
    if problem.eps_high > 0:
        margin = min(margin, problem.eps_high - problem.eps_low)
    if margin <= 0:
        return math.inf
    cards = problem.explore_cards @ problem.span.whitener
    targets = problem.target_cards @ problem.span.whitener
    total = 0.0
    for epoch in range(1, math.ceil(-math.log2(min(margin, 0.5))) + 1):
        rho = pair_design(cards, targets[gaps <= 2.0**-epoch + problem.eps_low]).value
        log_term = math.log(2**epoch * len(targets) ** 2 / problem.delta)
        resolving = math.ceil(16 * rho * (1 + rounding) * log_term * 4 ** (epoch + 2))
        total += max(resolving, cards.shape[1] / rounding**2)
    return total


def _rewards(targets: Floats, theta: ArrayLike) -> Floats:
    if np.shape(theta) != targets.shape[1:]:
        raise ValueError(f"theta must have shape {targets.shape[1:]}, got {np.shape(theta)}")
    return np.asarray(targets @ as_matrix("theta", [theta])[0])
