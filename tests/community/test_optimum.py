import itertools
import math
from fractions import Fraction
from functools import cache

import numpy as np
import pytest

from sfv_gym.community import (
    action_of,
    allocation_of,
    expected_reach,
    optimal_adaptive_reach,
    optimal_allocation,
)


def small_problems(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield rng.integers(1, 7, rng.integers(1, 5)).tolist(), int(rng.integers(1, 10))


def exact_reach(sizes, allocation):
    return sum(d * (1 - Fraction(d - 1, d) ** k) for d, k in zip(sizes, allocation, strict=True))


def bellman(sizes, budget, reward):
    @cache
    def value(met, left):
        if not left:
            return reward(sum(met))
        stay = value(met, left - 1)
        return max(
            c / d * stay + (1 - c / d) * value((*met[:i], min(c + 1, d), *met[i + 1 :]), left - 1)
            for i, (c, d) in enumerate(zip(met, sizes, strict=True))
        )

    return value((0,) * len(sizes), budget)


def test_greedy_allocation_equals_the_best_of_all_allocations():
    for sizes, budget in small_problems(120):
        every = itertools.combinations_with_replacement(range(len(sizes)), budget)
        best = max(exact_reach(sizes, map(c.count, range(len(sizes)))) for c in every)
        found = optimal_allocation(sizes, budget)
        assert found.sum() == budget
        assert exact_reach(sizes, found.tolist()) == best
        assert expected_reach(sizes, found) == pytest.approx(float(best))


@pytest.mark.parametrize("reward", [None, math.sqrt, lambda n: n**3, lambda n: n >= 5])
def test_greedy_policy_equals_the_bellman_optimum(reward):
    for sizes, budget in small_problems(40):
        best = bellman(sizes, budget, reward or float)
        assert optimal_adaptive_reach(sizes, budget, reward) == pytest.approx(best)


@pytest.mark.parametrize(
    ("sizes", "budget", "allocation", "reach", "adaptive"),
    [
        ([3, 4], 5, [2, 3], 3.979167, 773 / 192),
        ([2, 3, 4], 6, [1, 2, 3], 4.979167, 965 / 192),
        ([2, 3, 5, 6, 8, 10], 20, [1, 2, 3, 3, 5, 6], 16.216763, 16.377642),
        ([2, 3, 5, 6, 8, 10], 50, [3, 4, 7, 9, 12, 15], 27.275742, 28.345763),
    ],
)
def test_reference_values(sizes, budget, allocation, reach, adaptive):
    assert optimal_allocation(sizes, budget).tolist() == allocation
    assert expected_reach(sizes, allocation) == pytest.approx(reach, abs=1e-6)
    assert optimal_adaptive_reach(sizes, budget) == pytest.approx(adaptive, abs=1e-6)


@pytest.mark.parametrize("budget", [10**5, 10**6 + 7, 10**12, 10**15])
def test_no_visit_of_a_huge_allocation_is_better_spent_elsewhere(budget):
    sizes = np.exp(np.random.default_rng(0).uniform(1, 30, 100_000)).astype(np.int64)
    visits = optimal_allocation(sizes, budget)
    decay = -np.log1p(-1 / sizes)
    assert visits.sum() == budget
    assert ((visits - 1) * decay).max() <= (visits * decay).min() * (1 + 1e-12)


def test_long_chains_match_the_closed_form_of_one_community():
    assert optimal_adaptive_reach([3_000], 5_000) == pytest.approx(expected_reach([3_000], [5_000]))
    assert optimal_adaptive_reach([10**15], 500) == pytest.approx(500)


def test_budgets_far_above_the_population():
    assert optimal_adaptive_reach([1, 4, 30], 10**12) == pytest.approx(35)
    assert expected_reach([1, 1, 1], optimal_allocation([1, 1, 1], 10**12)) == pytest.approx(3)
    with pytest.raises(ValueError, match="limit"):
        optimal_adaptive_reach([10**9], 10**9)


@pytest.mark.parametrize("function", [optimal_allocation, optimal_adaptive_reach])
def test_bad_sizes_and_budgets_are_named(function):
    for sizes in ([], [0], [3, -1], [2.5], [np.nan], ["3"], [True], 4, [[2, 3]], [2, [3]], None):
        with pytest.raises(ValueError, match="sizes"):
            function(sizes, 5)
    for budget in (0, -1, 2.5, "5", None, np.inf):
        with pytest.raises(ValueError, match="budget"):
            function([2, 3], budget)


def test_other_bad_arguments():
    with pytest.raises(ValueError, match="limit of 10,000,000 communities"):
        optimal_allocation(range(1, 10**12), 5)
    for allocation in ([1], [1, -1], [1, 0.5]):
        with pytest.raises(ValueError, match="allocation"):
            expected_reach([2, 3], allocation)
    with pytest.raises(ValueError, match="must not decrease"):
        optimal_adaptive_reach([2, 3], 4, lambda met: -met)


@pytest.mark.parametrize("budget", [1, 7, 300, 10**7])
def test_every_allocation_survives_the_float32_action(budget):
    rng = np.random.default_rng(0)
    for m in (1, 2, 6, 500):
        for _ in range(20):
            allocation = rng.multinomial(budget, rng.dirichlet(np.full(m, 0.3)))
            action = action_of(allocation)
            assert action.dtype == np.float32
            assert allocation_of(action, budget).tolist() == allocation.tolist()


def test_shares_are_rounded_by_largest_remainder():
    assert allocation_of([-0.53, -0.84, -0.63], 10).tolist() == [5, 1, 4]
    assert allocation_of([-1, -1, -1], 7).tolist() == [3, 2, 2]


def test_a_reward_that_is_no_function_and_an_empty_action_are_refused():
    with pytest.raises(ValueError, match="reward must be a function"):
        optimal_adaptive_reach([2, 3], 3, [0, 1, 2, 3])
    with pytest.raises(ValueError, match="action must hold numbers"):
        allocation_of([], 3)
