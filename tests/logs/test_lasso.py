import numpy as np
import pytest
from sklearn.linear_model import LassoCV
from sklearn.model_selection import PredefinedSplit

from sfv_gym.logs.models.truths import lasso


@pytest.mark.parametrize("seed", range(3))
def test_it_matches_a_lasso_on_the_rows(seed):
    rng = np.random.default_rng(seed)
    cards = np.column_stack([np.ones(50), rng.random((50, 12))])
    shown, fold = rng.integers(50, size=400), np.arange(400) % 5
    rewards = 3 + 2 * cards[shown, 1] - cards[shown, 2] + rng.normal(size=400)
    expected = LassoCV(eps=1e-4, cv=PredefinedSplit(fold)).fit(cards[shown, 1:], rewards)
    counts, sums = (np.bincount(50 * fold + shown, x, 250).reshape(5, 50) for x in (None, rewards))
    theta = lasso(cards, counts, sums)
    np.testing.assert_allclose(theta, np.r_[expected.intercept_, expected.coef_], atol=2e-3)


def test_samples_in_a_single_fold_are_still_fitted():
    cards, counts = np.array([[1.0, 0], [1, 1]]), np.array([[1, 1], [0, 0]])
    np.testing.assert_allclose(lasso(cards, counts, counts * [2.0, 5]), [2, 3], atol=0.05)
