"""A campaign's figures and advice, on traffic whose truth is known."""

import numpy as np
import pandas as pd
import pytest

from agents import Thompson

RATES = dict(zip("abcdef", [0.1, 0.2, 0.8, 0.3, 0.1, 0.6], strict=True))
EQUAL = dict.fromkeys(RATES, 0.35)
TEN = pd.DataFrame({"video": list("abcdefghij")})


@pytest.fixture
def play():
    """Runs days on which each card is clicked at its rate, and gives the views."""
    rng = np.random.default_rng(0)

    def days(campaign, crowd, rates=RATES, count=1, **options):
        views = []
        for _ in range(count):
            shown = campaign.assign(crowd, **options)
            shown["mean"] = shown.video.map(rates) / shown.get("position", 1)
            views.append(shown.assign(click=rng.random(len(shown)) < shown["mean"]))
            campaign.record(views[-1], "click")
        return pd.concat(views)

    return days


def holds(lift, truth, within):
    return truth - within < lift["low"] < truth < lift["high"] < truth + within


def test_the_four_figures_are_against_allowed_cards_and_the_incumbent(start, users, play):
    crowd = users(3000).assign(usual=["d", "c", "unknown"] * 1000)
    campaign = start(users=crowd, incumbent="usual")
    assert campaign.schemas()["users"].names == ["age"]
    views = play(campaign, crowd, count=4, exclude=crowd.assign(video="c"))
    status = campaign.status(page=(page := campaign.folder / "page.html"))
    assert "The first choice is clearly better" in page.read_text("utf-8")
    assert status["random_reward"] == pytest.approx(0.26, abs=0.03)
    assert holds(status["lift"], 0.6 - 0.26, 0.12)
    assert holds(status["lift_over_incumbent"], 0.6 - 0.3, 0.25)
    assert holds(status["earned"], views["mean"].mean() - 0.26, 0.04)
    assert holds(status["earned_over_incumbent"], views["mean"][::3].mean() - 0.3, 0.1)
    assert "real, and so is that over the incumbent" in status["advice"]


def test_the_advice_says_when_the_incumbent_is_not_beaten(start, users, play):
    crowd = users(3000).assign(usual="c")
    campaign = start(users=crowd, incumbent="usual")
    play(campaign, crowd, count=4)
    assert "is real, but none is shown over the incumbent" in campaign.status()["advice"]


def test_what_random_cards_earned_includes_their_luck(start, users, play):
    campaign = start()
    luck = play(campaign, users(1000))["click"].mean() - 0.35
    assert holds(campaign.status()["earned"], luck, 0.1)


def test_later_positions_bias_no_figure(start, users, play):
    crowd = users(2000).assign(usual="d,f,a")
    campaign = start(users=crowd, incumbent="usual")
    served = play(campaign, crowd, count=4, slots=3)["mean"].mean()
    status = campaign.status()
    assert not status["more_views_help"]
    assert holds(status["lift"], 0.8 - 0.35, 0.13)
    assert holds(status["earned"], served - 0.35 * (1 + 1 / 2 + 1 / 3) / 3, 0.04)
    assert holds(status["earned_over_incumbent"], served - (0.3 + 0.6 / 2 + 0.1 / 3) / 3, 0.05)


def test_the_lift_of_a_feed_is_that_of_its_first_position(start, users):
    campaign = start()
    shown = campaign.assign(users(3000), slots=4)
    campaign.record(shown.assign(reward=shown.video.map(RATES) / shown.position**2))
    assert holds(campaign.status()["lift"], 0.8 - 0.35, 0.05)


def test_the_lift_is_that_of_todays_cards_under_daily_churn(start, users, play):
    """With about 20 views a card and day, the card that leads is often a lucky one."""
    rates, widths = dict(enumerate(np.random.default_rng(1).beta(8, 10, 200))), []
    for seed in range(4):
        crowd = users(1800).assign(usual=(usual := sorted(range(5), key=rates.get)[-1]))
        cards = [
            pd.DataFrame({"video": [*range(5), *range(5 + 30 * day, 90 + 30 * day)]})
            for day in range(4)
        ]
        campaign = start(str(seed), cards=cards[0], users=crowd, incumbent="usual", seed=seed)
        for today in cards:
            campaign.set_cards(today)
            play(campaign, crowd, rates)
            status, best = campaign.status(), campaign.recommend(users(1)).video[0]
            truths = {"lift": today.video.map(rates).mean(), "lift_over_incumbent": rates[usual]}
            for name, other in truths.items():
                assert status[name]["low"] <= rates[best] - other <= status[name]["high"]
                widths.append(status[name]["high"] - status[name]["low"])
    assert np.median(widths) < 1


def test_a_lucky_winner_proves_nothing(start, users, play):
    """Each of 300 kinds of user is recommended the card that happened to do best for that kind."""

    class Memorising(Thompson):
        told = np.zeros((300, 6))

        def observe(self, users, actions, rewards, info=None):
            np.add.at(self.told, (users[:, 0].astype(int), actions), rewards - 0.35)

        def recommend(self, users):
            advice = super().recommend(users)
            advice.scores = 100 * self.told[users[:, 0].astype(int)]
            return advice

    crowd = users(6000).assign(age=np.arange(6000) % 300)
    campaign = start(users=crowd, agent=Memorising, kinds={"age": "number"})
    play(campaign, crowd, EQUAL)
    assert holds(campaign.status()["lift"], 0, 0.15)


def test_heavy_visitors_whose_tastes_average_out_show_no_gain(start, users):
    claims, widths = 0, []
    for seed in range(12):
        campaign, rng = start(str(seed), cards=TEN, seed=seed), np.random.default_rng(seed)
        for day in range(4):
            shown = campaign.assign(pd.concat([users(60)[15 * day : 15 * day + 15]] * 100))
            tastes = rng.normal(10, 3, (60, 10))[shown.user, TEN.video.searchsorted(shown.video)]
            campaign.record(shown.assign(reward=rng.normal(tastes)))
            lift = campaign.status()["lift"]
            claims += lift["low"] > 0
        widths.append(lift["high"] - lift["low"])
    assert claims == 0
    assert np.median(widths) < 12


@pytest.mark.parametrize("cards", ["c", "abcdefghij"])
def test_a_card_that_loses_its_bad_reports_is_named_and_gains_nothing(start, users, clock, cards):
    campaign, rng = start(cards=TEN, silence="lost"), np.random.default_rng(0)
    for _ in range(4):
        shown = campaign.assign(users(4000))
        clicked, lost = rng.random((2, 4000)) < [[0.3], [0.5]]
        campaign.record(shown.assign(reward=clicked)[clicked | ~lost | ~shown.video.isin([*cards])])
        clock.hours += 25
    status = campaign.status()
    assert status["lift"]["low"] < 0 < status["lift"]["high"]
    assert holds(status["earned"], 0, 0.3)
    assert "is real" not in status["advice"]
    assert ("missing more often for video c than" in status["advice"]) == (cards == "c")
    assert ("missing more often" in status["advice"]) == (cards == "c")


def test_a_loss_to_the_incumbent_comes_first(start, users, tmp_path):
    """The incumbent knows each user's favourite, which no feature shows."""
    crowd = users(3000).assign(usual=[*"abcdef"] * 500, age=30)
    campaign = start(users=crowd, incumbent="usual")
    for _ in range(2):
        shown = campaign.assign(crowd)
        seconds = 20 * shown.video.map(RATES) + 40 * (shown.video == crowd.usual)
        campaign.record(shown.assign(seconds=seconds), "seconds")
    status = campaign.status(page=tmp_path / "page.html")
    assert status["lift"]["low"] > 0
    assert holds(status["lift_over_incumbent"], 16 + 40 / 6 - 47, 6)
    assert status["advice"].startswith("The recommendations lose 2")
    assert "seconds a view to the incumbent" in status["advice"]
    assert not status["more_views_help"]
    page = (tmp_path / "page.html").read_text("utf-8")
    assert page.index("Do not switch") < page.index("% less seconds") < page.index("given up")


@pytest.mark.parametrize(("later", "truth"), [(EQUAL, 0), (RATES | {"c": 0.4}, None)])
def test_the_latest_views_count_when_they_disagree(start, users, play, later, truth):
    """All cards become equal, or the best one's novelty wears off."""
    campaign = start()
    play(campaign, users(3000), count=5)
    assert "disagree" not in campaign.status()["advice"]
    play(campaign, users(3000), later, count=2)
    status, best = campaign.status(), campaign.recommend(users(1)).video[0]
    assert holds(status["lift"], later[best] - np.mean([*later.values()]), 0.16)
    assert "The latest views disagree" in status["advice"]
    assert ("is real" in status["advice"]) == (truth is None and status["lift"]["low"] > 0)
    assert "%" not in status["advice"].replace("5%", "")


def test_a_crowd_that_came_for_a_day_is_not_today_s_lift(start, users, play):
    campaign, crowd = start(), {card: rate / 5 for card, rate in RATES.items()}
    play(campaign, users(3000), count=3)
    play(campaign, users(40_000), crowd)
    play(campaign, users(3000), count=2)
    truth = max(RATES.values()) - np.mean([*RATES.values()])
    assert holds(campaign.status()["lift"], truth, 0.2)


def test_the_lift_is_over_todays_incumbent(start, users, play):
    crowd = users(3000).assign(usual="a")
    campaign = start(users=crowd, incumbent="usual")
    play(campaign, crowd, count=4)
    shown = campaign.assign(crowd.assign(usual="f"))
    assert campaign.status()["lift_over_incumbent"]["low"] == -np.inf
    campaign.record(shown.assign(reward=shown.video.map(RATES)))
    assert holds(campaign.status()["lift_over_incumbent"], 0.8 - 0.6, 0.2)


def test_the_lift_follows_the_catalogue(start, users, play, videos):
    campaign = start()
    play(campaign, users(3000), count=3)
    campaign.set_cards(videos.query("video != 'c'"))
    assert holds(campaign.status()["lift"], 0.6 - 0.26, 0.15)
    campaign.set_cards(pd.DataFrame({"video": [*"cf", "new"], "tags": "pets"}))
    assert campaign.recommend(users(1)).video[0] == "c"
    assert holds(campaign.status()["lift"], 0.8 - np.mean([0.8, 0.6, 0.99]), 0.4)


@pytest.mark.parametrize(
    ("views", "spread", "helps", "words"),
    [(600, 1, True, "is shown yet"), (3000, 0.01, False, "unlikely to pay")],
)
def test_the_advice_where_all_cards_are_equal(start, users, views, spread, helps, words):
    campaign = start()
    shown = campaign.assign(users(views))
    campaign.record(shown.assign(reward=np.random.default_rng(0).normal(1, spread, views)))
    status = campaign.status()
    assert status["more_views_help"] == helps
    assert words in status["advice"]


@pytest.mark.parametrize(
    ("rates", "options", "words"),
    [
        (RATES | {"c": 0.61}, {"incumbent": "usual"}, "compare with the incumbent"),
        (RATES | {"f": 0.8}, {"budget": 1000}, "still worth it"),
        (RATES | {"f": 0.8}, {}, "another card may yet be better"),
    ],
)
def test_why_more_views_are_advised(start, users, play, rates, options, words, tmp_path):
    crowd = users(1500).assign(usual=["c", "f"] * 750)
    campaign = start(users=crowd, user_features=["age"], **options)
    play(campaign, crowd, rates, count=2)
    status = campaign.status(page=tmp_path / "page.html")
    assert status["more_views_help"]
    assert words in status["advice"]
    assert ("raise it" in status["advice"]) == ("budget" in options)
    assert "cannot yet be told apart" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize(("worse", "truth"), [("c", 0.3 * 5 / 6), ("a", -0.3 / 6)])
def test_a_guardrail_is_measured_like_the_lift(start, users, clock, worse, truth):
    campaign, rng = start(guardrail=["hate", "unused"]), np.random.default_rng(0)
    for _ in range(2):
        shown = campaign.assign(users(3000))
        campaign.record(shown.assign(reward=shown.video.map(RATES)))
        complaints = shown[(shown.video == worse) & (rng.random(3000) < 0.3)]
        campaign.record(complaints.assign(reward=None, hate=1))
    clock.hours = 25
    status = campaign.status()
    assert holds(status["guardrails"]["hate"]["lift"], truth, 0.12)
    assert status["guardrails"]["unused"]["lift"]["high"] == np.inf
    assert status["advice"].startswith("The guardrail hate is clearly worse") == (truth > 0)


def test_a_page_that_says_to_stop_does_not_ask_for_more_views(start, users, videos, tmp_path):
    campaign = start(guardrail=["hate"])
    shown = campaign.assign(users(3000))
    campaign.record(shown.assign(reward=shown.video.map(RATES), hate=shown.video == "c"))
    campaign.set_cards(pd.concat([videos, videos[:1].assign(video="new")]))
    status = campaign.status(page=tmp_path / "page.html")
    assert not status["more_views_help"]
    assert "More views are needed" not in status["advice"]
    page = (tmp_path / "page.html").read_text("utf-8")
    assert ("Stop assigning" in page, "More views" in page) == (True, False)


@pytest.mark.parametrize("slots", [None, 2])
@pytest.mark.parametrize("usual", ["c,f", "a,e"])
def test_a_limit_on_loss_holds_every_day_and_gives_way_to_better_cards(
    start, users, play, usual, slots
):
    crowd = users(2000).assign(usual=usual)
    campaign = start(users=crowd, incumbent="usual", max_loss=0.1, k=3)
    theirs = np.mean(
        [RATES[card] / place for place, card in enumerate(usual[::2], 1)][: slots or 1]
    )
    days = [play(campaign, crowd, slots=slots) for _ in range(5)]
    served = np.cumsum([day["mean"].mean() for day in days]) / np.arange(1, 6) / theirs
    assert served.min() > 0.9
    kept = [(day.video[:: slots or 1] == usual[0]).mean() for day in days]
    assert kept[0] > 0.88
    assert served[-1] < 0.96 if usual == "c,f" else kept[-1] < 0.3


@pytest.mark.parametrize("days", [[0, 1, 2], [3, 4]])
def test_the_latest_views_can_show_harm_but_not_hide_it(start, users, days):
    """Complaints that are too slow for the wait are missing from the latest views."""
    campaign = start(guardrail=["hate"])
    for day in range(5):
        shown = campaign.assign(users(2000))
        hate = (shown.video == "c") & (day in days)
        campaign.record(shown.assign(reward=shown.video.map(RATES), hate=hate))
    advice = campaign.status()["advice"]
    assert advice.startswith("The guardrail hate is clearly worse")
    assert ("the lift in hate rests on the latest alone" in advice) == (4 in days)


@pytest.mark.parametrize(("hate", "warned"), [({"c": 1, "d": 3}, False), ({"c": 1}, True)])
def test_a_switch_is_judged_against_the_incumbent(start, users, tmp_path, hate, warned):
    crowd = users(6000).assign(usual="d")
    campaign = start(users=crowd, incumbent="usual", guardrail=["hate"])
    for _ in range(2):
        shown = campaign.assign(crowd)
        shown["hate"] = shown.video.map(hate).fillna(0)
        campaign.record(shown.assign(reward=shown.video.map(RATES)))
    status = campaign.status(page=tmp_path / "page.html")
    assert status["guardrails"]["hate"]["lift"]["low"] > 0
    assert ("Do not switch" in (tmp_path / "page.html").read_text("utf-8")) == warned
    assert ("will not mend" in status["advice"]) == warned


def test_more_views_are_advised_for_new_cards_where_the_old_are_equal(start, users, videos):
    campaign = start(card_features=[])
    shown = campaign.assign(users(3000))
    campaign.record(shown.assign(reward=np.random.default_rng(0).normal(1, 0.01, 3000)))
    assert not campaign.status()["more_views_help"]
    campaign.set_cards(pd.concat([videos, videos[:1].assign(video="new")]))
    assert campaign.status()["more_views_help"]


@pytest.mark.parametrize(
    ("column", "decision"), [("hate", "Use the recommendations"), ("hates", "too early")]
)
def test_no_switch_is_advised_while_a_guardrail_is_unreported(
    start, users, clock, tmp_path, column, decision
):
    campaign = start(guardrail=["hate"])
    for _ in range(2):
        shown = campaign.assign(users(3000))
        campaign.record(shown.assign(reward=shown.video.map(RATES), **{column: 0}))
        clock.hours += 25
    status = campaign.status(page=tmp_path / "page.html")
    assert ("a value for the guardrail hate" in status["advice"]) == (column != "hate")
    assert decision in (tmp_path / "page.html").read_text("utf-8")


def test_a_card_that_comes_after_the_budget_has_yet_to_be_explored(start, users, videos, play):
    campaign = start(budget=6_000)
    play(campaign, users(2_000), count=4)
    assert not campaign.status()["more_views_help"]
    campaign.set_cards(pd.concat([videos, videos[:1].assign(video="new")]))
    assert "new" in set(play(campaign, users(2_000), RATES | {"new": 0.1}).video)
    assert "some cards have not been explored yet" in campaign.status()["advice"]
