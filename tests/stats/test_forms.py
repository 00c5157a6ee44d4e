"""Sums and forms over cards, beside Kronecker products that are built in full."""

import numpy as np
import pytest

from sfv_gym.stats.forms import add_kronecker_sum, block_forms, quadratic_forms, symmetric


@pytest.mark.parametrize(("n_terms", "width"), [(2, 5), (5, 3), (9, 4), (12, 1)])
def test_each_agrees_with_kronecker_products(n_terms, width):
    rng = np.random.default_rng(0)
    features, roots = rng.normal(size=(9, width)), rng.normal(size=(9, n_terms, n_terms))
    matrices, users = roots @ roots.swapaxes(1, 2), rng.normal(size=(4, n_terms))
    exact = sum(np.kron(m, np.outer(x, x)) for m, x in zip(matrices, features, strict=True))
    total = np.eye(n_terms * width)
    add_kronecker_sum(total, matrices, features)
    assert symmetric(total) == pytest.approx(exact + np.eye(len(exact)))
    picks = [np.kron(np.eye(n_terms), x) for x in features]
    assert block_forms(features, exact) == pytest.approx(np.array([x @ exact @ x.T for x in picks]))
    forms = np.einsum("us,cst,ut->uc", users, matrices, users)
    assert quadratic_forms(users, matrices) == pytest.approx(forms)
