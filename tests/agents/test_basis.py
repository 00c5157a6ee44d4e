import numpy as np
import pytest

from agents import USST, Uniform
from sfv_gym import Problem


@pytest.mark.parametrize("cls", [USST, Uniform])
@pytest.mark.parametrize("digits", [16, 7, 6])
def test_an_offset_changes_no_ranking_on_shares_that_were_rounded(cls, digits):
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.ones(4), 40)
    means, cards = shares @ rng.random(4), shares.round(digits)
    agent, shown = cls(Problem(cards[:30], cards[30:], 1), seed=0), rng.integers(30, size=2000)
    agent.observe(np.ones((2000, 1)), shown, 1e6 + means[shown] + rng.normal(0, 0.02, 2000))
    assert agent.recommend([[1.0]]).scores[0] - 1e6 == pytest.approx(means[30:], abs=0.01)
