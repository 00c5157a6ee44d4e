"""Campaigns whose world does not stay as it was."""

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def day(clock, users):
    """Serves a day to new people, who click each card at its rate. Gives the rate that they met."""
    rng = np.random.default_rng(0)

    def served(campaign, rates, n=3_000, hours=24):
        shown = campaign.assign(users(n).assign(user=lambda table: table.user + n * clock.hours))
        chances = np.asarray(rates)[shown.video.astype(int)]
        clicks = 1 * (rng.random(n) < chances)
        campaign.record(shown.assign(reward=clicks, hate=clicks))
        clock.hours += hours
        return chances.mean()

    return served


def catalogue(n):
    return pd.DataFrame({"video": range(n)})


def test_a_new_catalogue_does_not_bring_back_a_card_that_went_stale(start, day):
    campaign = start(cards=catalogue(20), agent="SegmentMixture", aim="earn")
    for best in [0.5] * 5 + [0.03] * 4:
        day(campaign, [best, 0.25] + [0.1] * 18, 6_000)
    for n in range(21, 25):
        campaign.set_cards(catalogue(n))
        assert day(campaign, [0.03, 0.25] + [0.1] * 22, 6_000) > 0.18


@pytest.mark.parametrize("aim", ["learn", "earn"])
def test_live_views_overrule_an_earlier_log_that_was_biased(start, users, day, aim):
    rng = np.random.default_rng(1)
    cards = rng.integers(10, size=100_000)
    clicks = rng.random(100_000) < np.where(cards < 3, 0.4, 0.07)
    log = pd.DataFrame({"user": rng.integers(60, size=100_000), "video": cards, "y": 1 * clicks})
    campaign = start(cards=catalogue(10), agent="SegmentMixture", aim=aim, log=log, reward="y")
    for _ in range(7):
        day(campaign, [0.17] * 9 + [0.3])
    assert campaign.recommend(users(1)).video[0] == 9


def test_an_earlier_log_s_positions_are_no_merit_of_its_cards(start, users):
    rng = np.random.default_rng(0)
    cards, usual = rng.integers(6, size=30_000), rng.random(30_000) < 0.7
    slots = np.where(usual, cards, rng.integers(6, size=30_000))
    clicks = rng.random(30_000) < np.where(cards == 5, 0.6, 0.4) / (1 + slots)
    log = pd.DataFrame({"user": rng.integers(60, size=30_000), "video": cards, "y": 1 * clicks})
    for name, table, best in (("a", log, 0), ("b", log.assign(slot=slots), 5)):
        campaign = start(name, cards=catalogue(6), agent="SegmentMixture", log=table, reward="y")
        assert campaign.recommend(users(1)).video[0] == best


@pytest.mark.parametrize("column", ["the card's own", "how far it was played"])
def test_a_position_that_is_no_place_in_a_feed_is_passed_over(start, users, column):
    rng = np.random.default_rng(0)
    cards = rng.integers(6, size=5_000)
    seconds = rng.exponential(10 + 2 * cards)
    log = pd.DataFrame({"user": rng.integers(60, size=5_000), "video": cards, "y": seconds})
    log["position"] = cards if column == "the card's own" else seconds.round()
    campaigns = [
        start(name, cards=catalogue(6), agent="SegmentMixture", log=table, reward="y")
        for name, table in (("with", log), ("without", log.drop(columns="position")))
    ]
    pd.testing.assert_frame_equal(*(campaign.recommend(users(3)) for campaign in campaigns))


def test_an_earlier_log_may_have_its_newest_row_first(start, users):
    rng, hours = np.random.default_rng(0), np.arange(20_000)[::-1] / 50
    cards = rng.integers(6, size=20_000)
    clicks = rng.random(20_000) < np.where(cards == np.where(hours < 240, 1, 4), 0.5, 0.1)
    log = pd.DataFrame({"user": rng.integers(60, size=20_000), "video": cards, "y": 1 * clicks})
    log["timestamp"] = pd.Timestamp("2024-05-01") + pd.to_timedelta(hours, "h")
    in_order = log[::-1].drop(columns="timestamp").assign(hour=np.where(hours[::-1] < 240, 23, 1))
    in_order["renewal"] = log.timestamp.to_numpy()
    for name, table in (("dated", log), ("with an hour and another date", in_order)):
        campaign = start(name, cards=catalogue(6), agent="SegmentMixture", log=table, reward="y")
        assert campaign.recommend(users(1)).video[0] == 4


@pytest.mark.parametrize(("batches", "size"), [(2, 3_000), (60, 100)])
def test_a_few_bots_do_not_choose_everybody_s_card(start, users, clicks, batches, size):
    campaign, crowd, rng = start(), users(3_000), np.random.default_rng(0)
    for _ in range(batches):
        rows = rng.integers(np.where(rng.random(size) < 0.6, 5, 3_000))
        shown = campaign.assign(crowd.iloc[rows])
        reports = clicks(shown)
        reports.loc[shown.user < 5, "reward"] = 1.0 * (shown.video == "a")
        campaign.record(reports)
    assert campaign.recommend(users(1)).video[0] == "c"
    assert "if they are bots" in campaign.status()["advice"]


def test_a_loss_to_a_random_card_is_a_reason_to_go_on(start, day):
    campaign = start(cards=catalogue(6))
    for best in [0.9] * 6 + [0.02]:
        day(campaign, [best] + [0.4] * 5)
    status = campaign.status()
    assert status["lift"]["high"] < 0
    assert status["more_views_help"]


def test_an_outage_is_left_out_of_the_lift_and_named(start, day):
    campaign, rates = start(cards=catalogue(6), guardrail="hate"), np.array([0.7] + [0.1] * 5)
    for share in (1, 1, 1, 0):
        day(campaign, share * rates)
    status = campaign.status()
    for lift in (status["lift"], status["guardrails"]["hate"]["lift"]):
        assert lift["low"] < 0.5 < lift["high"] < 0.6
    assert "3,000 views have no reward" in status["advice"]


def test_a_quiet_night_does_not_stand_for_the_day(start, day):
    campaign, rates = start(cards=catalogue(6)), np.array([0.9] + [0.3] * 5)
    for share in (1, 1, 1, 1, 0.2):
        day(campaign, share * rates, hours=6)
    status = campaign.status()
    assert "disagree" not in status["advice"]
    assert status["lift"]["low"] > 0.25


def test_a_backlog_of_reports_leaves_no_view_silent_or_pending(start, users, clock):
    campaign, shown = start(wait="1h"), []
    for _ in range(6):
        shown.append(campaign.assign(users(50)))
        clock.hours += 1.1
    campaign.learn()
    campaign.record(pd.concat(shown).assign(reward=1))
    status = campaign.status()
    assert (status["recorded"], status["pending"], status["silent"]) == (300, 0, 0)
