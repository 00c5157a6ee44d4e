"""The estimator, on views whose probabilities and true means are known."""

import numpy as np
import pytest

from sfv_gym.campaign.review.lift import ERRORS, Contrast, Evidence, Served
from sfv_gym.campaign.views import OF_BATCH, OF_VIEW, UserRows, Views


def logged(cards, chances, rewards, *, batch=1000, users=None, **fields):
    n = len(cards)
    records = np.zeros(n, OF_VIEW + OF_BATCH)
    usual = {"view": np.arange(n) + 1, "batch": np.arange(n) // batch, "person": np.arange(n)}
    usual |= {"card": cards, "probability": chances, "reward": rewards, "position": 1}
    for name, values in (usual | fields).items():
        records[name] = values
    users = UserRows(np.ones((n, 1)) if users is None else users, records["person"], np.arange(n))
    return Views(records, users, np.empty((n, 0)))


def gain(views, ours, theirs):
    """That of always showing one card over always showing another."""
    records = views.records
    weights = ((records["card"] == card) / records["probability"] for card in (ours, theirs))
    return Contrast(Evidence(views, records["reward"]), np.arange(len(views)), *weights).lift()


def drawn(chances, rng):
    cards = (chances.cumsum(axis=1) < rng.random((len(chances), 1))).sum(axis=1)
    return cards, chances[np.arange(len(cards)), cards]


def holds(lift, truth, within):
    return truth - within < lift["low"] < truth < lift["high"] < truth + within


def test_the_probabilities_undo_a_skewed_assignment():
    """Heavy viewers mostly get card 0, so that its raw mean is far too high."""
    rng, heavy = np.random.default_rng(0), np.arange(40_000) % 2
    cards, chances = drawn(np.array([[0.2, 0.1, 0.7], [0.8, 0.1, 0.1]])[heavy], rng)
    means = np.array([3.0, 2.5, 0.5])[cards] + 2 * heavy
    views = logged(cards, chances, rng.normal(means), allowed=3, incumbent=1)
    served = Served(views, views.records["reward"])
    assert holds(gain(views, 0, 1), 0.5, 0.15)
    assert (served.random_reward, served.incumbent_reward) == pytest.approx((3, 3.5), abs=0.05)
    assert holds(served.over_random().lift(), means.mean() - 3, 0.06)
    assert holds(served.over_incumbent().lift(), means.mean() - 3.5, 0.15)


def test_with_even_probabilities_the_width_is_that_of_a_difference_of_means():
    rng = np.random.default_rng(0)
    cards, levels = rng.integers(2, size=20_000), rng.normal(size=(20_000, 1))
    lift = gain(logged(cards, 0.5, rng.normal(cards + 5 * levels[:, 0]), users=levels), 1, 0)
    assert lift["high"] - lift["value"] == pytest.approx(ERRORS * np.sqrt(4 / 20_000), rel=0.05)


def test_a_person_is_the_unit():
    """Each of 100 people has a taste of their own, and 100 views that show it without noise."""
    rng, person = np.random.default_rng(0), np.arange(10_000) // 100
    cards, tastes = rng.integers(2, size=10_000), rng.normal(size=100)
    lift = gain(logged(cards, 0.5, cards * tastes[person], person=person), 1, 0)
    assert lift["high"] - lift["value"] == pytest.approx(ERRORS * tastes.std() / 10, rel=0.15)


def test_a_good_day_is_no_merit_of_the_card_that_was_shown_then():
    rng, weekend = np.random.default_rng(0), np.arange(14_000) >= 10_000
    cards, chances = drawn(np.array([[0.95, 0.05], [0.05, 0.95]])[1 * weekend], rng)
    assert holds(gain(logged(cards, chances, rng.normal(9 * weekend), batch=2000), 1, 0), 0, 0.5)


def test_periods_in_which_a_card_was_hardly_shown_do_not_widen_its_interval():
    rng, late = np.random.default_rng(0), np.arange(14_000) >= 10_000
    cards, chances = drawn(np.array([[0.999, 0.001], [0.5, 0.5]])[1 * late], rng)
    lift = gain(logged(cards, chances, rng.normal(cards), batch=2000), 1, 0)
    assert lift["high"] - lift["value"] == pytest.approx(ERRORS * np.sqrt(4 / 4000), rel=0.1)


def test_users_who_never_got_the_card_widen_its_interval():
    """It is good for the half who get it, and no better than the other for the rest."""
    rng, fan = np.random.default_rng(0), np.arange(20_000) % 2
    cards, chances = drawn(np.array([[1 - 1e-9, 1e-9], [0.5, 0.5]])[fan], rng)
    lift = gain(logged(cards, chances, rng.normal(cards)), 1, 0)
    assert lift["value"] == pytest.approx(1, abs=0.1)
    assert holds(lift, 0.5, 1.5)


def test_a_lack_of_rare_rewards_is_no_sign_of_a_steady_card():
    """Card 0 has 60 views without a click. At the rate of the others, that is no surprise."""
    cards = np.arange(6_000) % 100
    clicks = (np.random.default_rng(0).random(6_000) < 0.02) & (cards > 1)
    assert holds(gain(logged(cards, 0.01, clicks, batch=6_000), 0, 1), 0.02, 0.1)


@pytest.mark.parametrize(("people", "looks"), [(12, 1), (3_000, 100)])
def test_the_interval_holds_with_few_people_and_over_many_looks(people, looks):
    rng, misses = np.random.default_rng(0), 0
    runs = 600 if looks == 1 else 12
    for _ in range(runs):
        person = np.arange(people * (20 if looks == 1 else 1)) % people
        cards = rng.integers(2, size=len(person))
        views = logged(cards, 0.5, cards * rng.normal(size=people)[person], person=person, batch=30)
        ends = np.linspace(0, len(views), looks + 1).astype(int)[1:]
        lifts = [gain(views[:end], 1, 0) for end in ends]
        misses += any(abs(one["value"]) > one["high"] - one["value"] for one in lifts)
        assert lifts[-1]["high"] < 4
    assert misses <= 0.01 * runs + 1


def test_a_feed_is_compared_with_a_random_feed_position_by_position():
    """Card 0 is the good one, and nearly always on top. The second position earns a fifth."""
    rng = np.random.default_rng(0)
    top, chances = drawn(np.tile([0.8, 0.1, 0.1], (20_000, 1)), rng)
    cards = np.column_stack([top, (top + rng.integers(1, 3, 20_000)) % 3]).ravel()
    chances, position = np.column_stack([chances, [0.5] * 20_000]).ravel(), [1, 2] * 20_000
    level = np.array([1, 0.2] * 20_000)
    means = level * np.array([6, 0, 0])[cards]
    views = logged(cards, chances, rng.normal(means), position=position, allowed=[3, 2] * 20_000)
    earned = Served(views, views.records["reward"]).over_random().lift()
    assert holds(earned, means.mean() - 2 * level.mean(), 0.1)
