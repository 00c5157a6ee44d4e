"""The lift and its interval, on views whose probabilities and true means are known."""

import numpy as np
import pandas as pd
import pytest

from sfv_gym.campaign.review.lift import LiftEvidence
from sfv_gym.campaign.views import RECORD, Exclusions, Views


def evidence(
    cards, chances, rewards, best, now, *, batch=500, incumbent=-1, users=None, planned=None
):
    n, n_cards = chances.shape
    records = np.zeros(n, RECORD)
    fields = {"view": np.arange(n) + 1, "batch": np.arange(n) // batch, "allowed": n_cards}
    fields |= {"card": cards, "probability": chances[np.arange(n), cards], "reward": rewards}
    for name, values in (fields | {"best": best, "incumbent": incumbent}).items():
        records[name] = values
    views = Views(records, np.ones((n, 1)) if users is None else users, Exclusions())
    live = np.arange(n_cards + 1) < n_cards
    return LiftEvidence(views, np.broadcast_to(now, n), live, np.zeros(n), n, planned or n)


def drawn(chances, rng):
    return (chances.cumsum(axis=1) < rng.random((len(chances), 1))).sum(axis=1)


def test_the_probabilities_undo_a_skewed_assignment():
    """Heavy viewers mostly get card 0, so that its raw mean is far too high."""
    rng, heavy = np.random.default_rng(0), np.arange(40_000) % 2
    chances = np.array([[0.2, 0.1, 0.7], [0.8, 0.1, 0.1]])[heavy]
    cards = drawn(chances, rng)
    rewards = rng.normal(np.array([3.0, 2.5, 0.5])[cards] + 2 * heavy)
    found = evidence(cards, chances, rewards, 0, 0, incumbent=1)
    assert found.random_reward == pytest.approx(3, abs=0.04)
    for lift, truth in ((found.over_random(), 1), (found.over_incumbent(), 0.5)):
        assert truth - 0.2 < lift["low"] < truth < lift["high"] < truth + 0.2
    assert found.curve()[:, 1].mean() == pytest.approx(1, abs=0.05)


def test_with_even_probabilities_the_width_is_that_of_a_difference_of_means():
    rng, chances = np.random.default_rng(0), np.full((20_000, 2), 0.5)
    cards, levels = drawn(chances, rng), rng.normal(size=(20_000, 1))
    rewards = rng.normal(cards + 5 * levels[:, 0])
    found = evidence(cards, chances, rewards, 1, 1, batch=20_000, incumbent=0, users=levels)
    lift = found.over_incumbent()
    # The users' levels are regressed out, and a single planned look has 2/3 of the 5%.
    assert 2.1 < (lift["high"] - lift["low"]) / 2 / np.sqrt(4 / 20_000) < 2.3


@pytest.mark.parametrize(
    ("rates", "batch"),
    [(np.full(30, 0.3), 150), (np.full(10, 0.01), 300), (np.linspace(0.1, 0.4, 10), 150)],
    ids=["equal", "rare", "unequal"],
)
def test_the_interval_holds_at_every_look_of_a_greedy_campaign(rates, batch):
    misses, n_cards = 0, len(rates)
    for seed in range(40):
        rng, parts, leader, missed = np.random.default_rng(seed), [], -1, False
        for _ in range(8):
            row = 0.5 * (np.arange(n_cards) == leader)
            chances = np.tile(row + (1 - row.sum()) / n_cards, (batch, 1))
            cards = drawn(chances, rng)
            parts.append((cards, chances, rng.random(batch) < rates[cards], [leader] * batch))
            cards, chances, rewards, best = map(np.concatenate, zip(*parts, strict=True))
            means = np.bincount(cards, rewards, n_cards) / (np.bincount(cards, None, n_cards) + 3)
            leader = means.argmax()
            found = evidence(cards, chances, rewards, best, leader, batch=batch, planned=8 * batch)
            lift = found.over_random()
            missed |= not lift["low"] <= rates[leader] - rates.mean() <= lift["high"]
        misses += missed
    assert misses <= 2


@pytest.mark.parametrize("sign", [1, -1])
def test_the_interval_reaches_further_toward_a_long_tail(sign):
    rng, chances = np.random.default_rng(0), np.full((2_000, 2), 0.5)
    cards = drawn(chances, rng)
    rewards = sign * (1 + 9 * cards) * rng.lognormal(0, 1.5, 2_000)
    lift = evidence(cards, chances, rewards, 1, 1, batch=2_000).over_random()
    ratio = (lift["high"] - lift["value"]) / (lift["value"] - lift["low"])
    assert 1.1 < ratio**sign < 3.5 / 2.15


def test_a_lucky_winner_proves_nothing():
    """Each of 200 kinds of user is recommended the card that did best for that kind."""
    rng, chances = np.random.default_rng(0), np.full((8_000, 4), 0.25)
    cards, rewards, kinds = drawn(chances, rng), rng.normal(size=8_000), np.arange(8_000) % 200
    now = np.bincount(4 * kinds + cards, rewards).reshape(200, 4).argmax(axis=1)[kinds]
    lift = evidence(cards, chances, rewards, 0, now).over_random()
    assert lift["low"] < 0 < lift["high"]


def test_a_recommendation_that_got_worse_lowers_the_bound():
    rng, chances = np.random.default_rng(0), np.full((4_000, 2), 0.5)
    cards = drawn(chances, rng)
    lift = evidence(cards, chances, rng.normal(cards), 1, 0).over_random()
    assert lift["low"] < -0.5 < lift["high"] < 0


def test_a_campaign_measures_against_allowed_cards_and_the_incumbent(start, users, clicks):
    crowd = users(3000).assign(usual=["d", "c", "unknown"] * 1000)
    exclude = pd.DataFrame({"user": crowd.user, "video": "c"})
    campaign = start(users=crowd, incumbent="usual")
    assert campaign.schemas()["users"].names == ["age"]
    for _ in range(3):
        campaign.record(clicks(campaign.assign(crowd, exclude)))
    status = campaign.status()
    for name, truth in (("lift", 0.6 - 0.26), ("lift_over_incumbent", 0.6 - 0.3)):
        assert truth - 0.2 < status[name]["low"] < truth < status[name]["high"] < truth + 0.2
    assert not status["more_views_help"]


def test_the_lift_follows_the_catalogue(start, users, clicks, videos):
    campaign = start()
    for _ in range(3):
        campaign.record(clicks(campaign.assign(users(3000))))
    campaign.set_cards(videos.query("video != 'c'"))
    lift = campaign.status()["lift"]
    assert lift["low"] < 0.6 - 0.26 < lift["high"] < 0.45
    campaign.set_cards(pd.DataFrame({"video": [*"cf", "new"], "tags": "pets"}))
    truth = 0.8 - np.mean([0.8, 0.6, 0.99])
    assert campaign.recommend(users(1)).video[0] == "c"
    assert campaign.status()["lift"]["low"] < truth


@pytest.mark.parametrize(
    ("views", "spread", "helps", "words"),
    [(300, 1, True, "is shown yet"), (3000, 0.01, False, "unlikely to pay")],
)
def test_the_advice_where_all_cards_are_equal(start, users, views, spread, helps, words):
    campaign = start()
    shown = campaign.assign(users(views))
    campaign.record(shown.assign(reward=np.random.default_rng(0).normal(1, spread, views)))
    status = campaign.status()
    assert status["more_views_help"] == helps
    assert words in status["advice"]


def test_more_views_are_advised_while_the_recommendation_improves(start, users, clicks, videos):
    campaign = start(cards=videos.query("video != 'c'"))
    for day in range(4):
        if day == 3:
            campaign.set_cards(videos)
        campaign.record(clicks(campaign.assign(users(2000))))
    assert "still worth it" in campaign.status()["advice"]


def test_more_views_are_advised_for_new_cards_and_for_a_close_incumbent(
    start, users, clicks, videos
):
    crowd = users(400).assign(usual="f")
    campaign = start(users=crowd, incumbent="usual", cards=videos[1:])
    for _ in range(2):
        campaign.record(clicks(campaign.assign(crowd)))
    assert "compare with the incumbent" in campaign.status()["advice"]
    campaign.set_cards(videos)
    assert "not been tried" in campaign.status()["advice"]


def test_more_views_are_advised_while_the_gain_is_known_only_roughly(start, users, clicks):
    campaign = start(budget=200)
    for _ in range(2):
        campaign.record(clicks(campaign.assign(users(100))))
    status = campaign.status()
    assert status["more_views_help"]
    assert "known only roughly" in status["advice"]
    assert "raise it" in status["advice"]
