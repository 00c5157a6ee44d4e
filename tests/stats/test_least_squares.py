import numpy as np
import pytest

from sfv_gym.stats.least_squares import Moments, Tally, least_squares


def test_a_fit_from_totals_equals_one_from_the_rows():
    rng = np.random.default_rng(0)
    cards, shown, rewards = rng.normal(size=(9, 4)), rng.integers(9, size=60), rng.normal(size=60)
    tally = Tally.of(9, shown[:20], rewards[:20])
    tally.add(shown[20:], rewards[20:])
    fit, rows = least_squares(cards, tally), cards[shown]
    theta, rss, *_ = np.linalg.lstsq(rows, rewards, rcond=None)
    assert fit.theta == pytest.approx(theta)
    assert fit.noise_variance == pytest.approx(rss[0] / 56)
    difference = cards[5] - cards[2]
    expected = difference @ np.linalg.solve(rows.T @ rows, difference)
    assert fit.pair_variances(cards, np.array([0, 5]))[1, 2] == pytest.approx(expected)


def test_an_unexplored_direction_has_a_huge_variance():
    fit = least_squares(np.eye(2), Tally.of(2, np.zeros(4, int), np.ones(4)))
    explored, unexplored = fit.variances(np.eye(2))
    assert (explored, fit.freedom) == pytest.approx((0.25, 3))
    assert unexplored > 1e7


@pytest.mark.parametrize("n_cards", [1, 3, 6, 20])
def test_the_shortcuts_agree_with_a_fit_from_the_rows(n_cards):
    rng = np.random.default_rng(0)
    cards, shown = rng.normal(size=(n_cards, 6)), rng.integers(n_cards, size=60)
    rows, rewards, centre = cards[shown], rng.normal(size=60), rng.normal(size=6)
    moments = Moments.of(cards, Tally.of(n_cards, shown, rewards))
    theta, _, rank, _ = np.linalg.lstsq(rows, rewards, rcond=None)
    assert moments.residual() == pytest.approx((np.sum((rewards - rows @ theta) ** 2), 60 - rank))
    shrunk = np.linalg.solve(rows.T @ rows + 3 * np.eye(6), rows.T @ rewards + 3 * centre)
    assert moments.theta(3, centre) == pytest.approx(shrunk)


def test_no_samples_leave_no_residual():
    assert Moments.of(np.eye(2), Tally.empty(2)).residual() == (0, 0)
