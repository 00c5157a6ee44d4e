from itertools import product

import numpy as np
import pytest

from sfv_gym.stats import Schedule, round_design


@pytest.mark.parametrize("seed", range(10))
def test_rounding_has_the_best_efficiency_of_all_allocations(seed):
    rng = np.random.default_rng(seed)
    weights, samples = rng.dirichlet([0.5] * 3), int(rng.integers(3, 20))
    counts = round_design(np.r_[weights, 0.0], samples)
    every = [c for c in product(range(samples + 1), repeat=3) if sum(c) == samples]
    assert (counts.sum(), counts[3]) == (samples, 0)
    assert (counts[:3] / weights).min() == pytest.approx((every / weights).min(axis=1).max())


def test_a_schedule_has_the_exact_counts_and_every_prefix_follows_them():
    counts = np.array([5000, 0, 1, 700, 33])
    shown = Schedule(counts, 0.3).take(counts.sum())
    running = np.eye(5)[shown].cumsum(axis=0)
    assert running[-1].tolist() == counts.tolist()
    assert np.abs(running - np.outer(np.arange(1, len(shown) + 1), counts / counts.sum())).max() < 3


def test_a_schedule_does_not_depend_on_how_it_is_read():
    weights = np.random.default_rng(0).dirichlet(np.ones(50))
    pieces = Schedule(weights)
    read = [*pieces.take(3000), *(pieces.next() for _ in range(3000)), *pieces.take(9000)]
    assert read == Schedule(weights).take(15_000).tolist()


def test_weights_may_be_a_list():
    assert round_design([0.25, 0.75], 4).tolist() == [1, 3]
    assert sorted(Schedule([1, 2]).take(3)) == [0, 1, 1]


@pytest.mark.parametrize("weights", [[0, 0], [1, -0.5], [1, np.nan], [], [[1]], ["a"]])
def test_weights_that_are_no_design_are_refused(weights):
    for call in (Schedule, lambda weights: round_design(weights, 4)):
        with pytest.raises(ValueError, match="weights must"):
            call(weights)


@pytest.mark.parametrize("count", [-1, 2.5, np.nan])
def test_a_count_must_be_whole(count):
    for call in (Schedule([1, 1]).take, lambda count: round_design([1, 1], count)):
        with pytest.raises(ValueError, match="whole number"):
            call(count)
