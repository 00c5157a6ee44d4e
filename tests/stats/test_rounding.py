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
