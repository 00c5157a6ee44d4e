"""The allowance for repeated looks, on random walks whose truth is zero."""

import numpy as np
import pytest

from sfv_gym.campaign.review.looks import Look


@pytest.mark.parametrize(("planned", "looks"), [(1, 30), (7, 7), (7, 200), (200, 200)])
@pytest.mark.parametrize("pooling", ["even", "later", "none"])
def test_an_end_is_ever_wrong_about_as_often_as_it_may_be(planned, looks, pooling):
    days = np.arange(1, looks + 1)
    variances = days**2.0 if pooling == "later" else np.ones(looks)
    errors = np.random.default_rng(0).standard_normal((10_000, looks), np.float32)
    news = np.ones(looks)
    if pooling != "none":
        news = variances / variances.cumsum()
        errors = (errors * np.sqrt(variances)).cumsum(axis=1) / np.sqrt(variances.cumsum())
    critical = [
        Look(1_000 * day, 1_000, 1_000 * planned).critical_value(share)
        for day, share in zip(days, news, strict=True)
    ]
    assert 0.012 < (errors > critical).any(axis=1).mean() < 0.028


def test_a_budget_far_from_the_views_costs_little():
    for planned in (100, 10**12):
        assert 3 < Look(10_000, 1_000, planned).critical_value(0.25) < 4


def test_a_new_budget_does_not_buy_a_narrower_interval(start, users, clicks):
    campaign = start(budget=100_000)
    campaign.record(clicks(campaign.assign(users(900))))
    before = campaign.status()["lift"]
    campaign.set_budget(900)
    assert campaign.status()["lift"] == before
