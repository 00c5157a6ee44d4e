from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

from sfv_gym.stats import minimax_design, xy_design


def worst_variance(cards, targets, weights):
    inverse = np.linalg.pinv((cards.T * weights) @ cards, hermitian=True)
    return max((a - b) @ inverse @ (a - b) for a, b in combinations(targets, 2))


@pytest.mark.parametrize("seed", range(12))
def test_the_value_is_the_largest_pair_variance_and_is_certified(seed):
    rng = np.random.default_rng(seed)
    width = rng.integers(2, 8)
    units = rng.lognormal(0, 2, width)
    cards, targets = (rng.normal(size=(n, width)) * units for n in (30, rng.integers(2, 25)))
    design = xy_design(cards, targets)
    assert design.weights.sum() == pytest.approx(1)
    assert design.weights.min() >= 0
    assert design.value == pytest.approx(worst_variance(cards, targets, design.weights), rel=1e-4)
    assert design.lower_bound <= design.value <= 1.01 * design.lower_bound


@pytest.mark.parametrize("seed", range(3))
def test_no_design_on_a_grid_beats_the_lower_bound(seed):
    rng = np.random.default_rng(seed)
    cards, targets = rng.normal(size=(3, 2)), rng.normal(size=(4, 2))
    steps = np.linspace(0.001, 0.999, 50)
    best = min(
        worst_variance(cards, targets, np.array([a, (1 - a) * b, (1 - a) * (1 - b)]))
        for a, b in product(steps, steps)
    )
    design = xy_design(cards, targets, tolerance=0.001)
    assert design.lower_bound <= best
    assert design.value <= 1.001 * best


def test_closed_forms():
    assert xy_design(np.eye(7), np.eye(7)).value == pytest.approx(14, rel=0.01)
    # Elfving: for one direction and the unit cards, the value is its squared 1-norm.
    assert xy_design(np.eye(3), [[0, 0, 0], [1, -2, 0]]).value == pytest.approx(9, rel=0.01)
    # Kiefer and Wolfowitz: the G-optimal value is the dimension.
    cards = np.random.default_rng(0).normal(size=(40, 5))
    assert minimax_design(cards, cards).value == pytest.approx(5, rel=0.01)


def test_collinear_features_and_duplicates_change_nothing():
    rng = np.random.default_rng(0)
    cards, targets = rng.normal(size=(20, 3)), rng.normal(size=(6, 3))
    widen = np.c_[np.eye(3), [1, 1, 0], np.zeros(3)]
    wide = xy_design(np.tile(cards, (2, 1)) @ widen, np.tile(targets, (2, 1)) @ widen)
    assert wide.value == pytest.approx(xy_design(cards, targets).value, rel=0.011)


def test_one_distinct_target_needs_no_samples():
    assert xy_design(np.eye(2), [[1, 2], [1, 2]]).value == 0


@pytest.mark.parametrize(
    ("cards", "targets", "message"),
    [
        (np.eye(3)[:2], np.eye(3), "feature 2"),
        (np.eye(3), np.eye(2), "shape"),
        ([[np.nan, 1]], np.eye(2), "NaN"),
        (np.eye(2), np.broadcast_to(1.0, (10**9, 2)), "limit"),
    ],
)
def test_bad_input(cards, targets, message):
    with pytest.raises(ValueError, match=message):
        xy_design(cards, targets)


def test_a_minimax_design_does_not_depend_on_the_features_units():
    design = minimax_design(np.diag([1e9, 1e-3]), np.diag([1e9, 3e-3]))
    assert design.weights == pytest.approx([0.1, 0.9], abs=0.01)
    assert design.value == pytest.approx(10, rel=0.01)


def test_a_direction_that_no_card_covers_is_refused():
    with pytest.raises(ValueError, match="do not span"):
        minimax_design([[1, 0], [2, 0]], [[0, 1]])


def test_frames_with_their_columns_in_another_order_are_refused():
    cards = pd.DataFrame({"a": [1.0, 0], "b": [0, 2.0]})
    with pytest.raises(ValueError, match="same columns"):
        xy_design(cards, cards[["b", "a"]])
