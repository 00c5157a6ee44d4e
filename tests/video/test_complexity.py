import math

import numpy as np
import pytest

from sfv_gym import Problem
from sfv_gym.video.complexity import aat_sample_bound, sample_floor

AXES = np.eye(2)
KL = 0.05 * math.log(0.05 / 0.95) + 0.95 * math.log(0.95 / 0.05)


def test_the_floor_for_two_cards_is_the_textbook_one():
    problem = Problem.best_card(AXES, AXES[[0, 0, 1]], 1, noise=3.0)
    exact = 8 * 3.0**2 / 0.5**2 * KL
    assert 0.99 * exact <= sample_floor(problem, [1, 0.5]) <= exact * (1 + 1e-9)


def test_the_floor_for_a_transductive_pair_follows_elfvings_theorem():
    problem = Problem.best_card(AXES, [[1, 0], [0.9, 0.4]], 1, noise=1.0)
    assert sample_floor(problem, [1, 0]) == pytest.approx(2 * (0.5 / 0.1) ** 2 * KL, rel=0.01)


def test_the_floor_at_its_edges():
    assert sample_floor(Problem(AXES, AXES, 1, noise=1.0), [1, 1]) == math.inf
    assert sample_floor(Problem(AXES, AXES[:1], 1, noise=1.0), [1, 0]) == 0
    with pytest.raises(ValueError, match="noise"):
        sample_floor(Problem(AXES, AXES, 1), [1, 0])
    with pytest.raises(ValueError, match="theta"):
        sample_floor(Problem(AXES, AXES, 1, noise=1.0), [1, 0, 0])


def test_theorem_3_worked_by_hand():
    # A gap of 0.2 takes three epochs. Both cards are in play for two, with an XY value of 4.
    epochs = [16 * 4 * 1.1 * math.log(2**n * 4 / 0.05) * 4 ** (n + 2) for n in (1, 2)]
    bound = aat_sample_bound(Problem.best_card(AXES, AXES, 1), [1, 0.8])
    assert bound == pytest.approx(sum(epochs) + 2 / 0.1**2, abs=2)


def test_theorem_3_is_silent_when_more_than_k_cards_are_wanted():
    assert aat_sample_bound(Problem(AXES, AXES, 1, k=1), [1, 0.99]) == math.inf
