import numpy as np
import pytest

from sfv_gym.stats.arrays import earlier_repeats


@pytest.mark.parametrize("size", [0, 1, 200])
def test_earlier_repeats_are_those_that_a_loop_counts(size):
    labels = np.random.default_rng(0).choice([0, 3, 4, 9], size)
    expected = [list(labels[:place]).count(label) for place, label in enumerate(labels)]
    assert earlier_repeats(labels).tolist() == expected
