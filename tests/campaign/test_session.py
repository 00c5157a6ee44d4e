"""Groups of requests and events, as a server sends them."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from agents import Thompson
from sfv_gym import Campaign
from sfv_gym.campaign.files.ids import CardIds
from sfv_gym.campaign.session import FeedRequest


def request(user, slots=1, exclude=(), age=30):
    return FeedRequest({"user": user, "Age": age}, slots, exclude)


def test_each_request_has_its_own_slots_and_exclusions_and_errors(start):
    campaign = start()
    requests = [
        request("ann", 3, ["a", "B", "c", "unknown"]),
        request("bob", 3, age="old"),
        request("ann", 3, list("def"), age=None),
        FeedRequest({"user": "cy"}),
        request(7, 1, list("abcde")),
        request("dee", 7),
        request("eve", age=1e300),
    ]
    with campaign.session() as session:
        feeds = session.assign(requests)
    assert [{view["video"] for view in feeds[i]} for i in (0, 2, 4)] == [{*"def"}, {*"abc"}, {"f"}]
    assert [view["position"] for view in feeds[0]] == [1, 2, 3]
    assert [view["probability"] for view in feeds[0]] == pytest.approx([1 / 3, 1 / 2, 1])
    for place, words in (1, "'old'"), (3, "lacks 'age'"), (5, "too few for 7 slots"):
        assert words in str(feeds[place])
    assert "age is too large" in str(feeds[6])
    assert campaign.views == 7


def test_a_bad_event_does_not_refuse_the_others(start):
    campaign = start(guardrail=["hate"])
    with campaign.session() as session:
        [views] = session.assign([request("ann", 4)])
        a, b, c, d = (view["view_id"] for view in views)
        events = [
            ({"view_id": a, "reward": 1}, "recorded"),
            ({"view_id": str(a), "reward": 1.0}, "repeat"),
            ({"view_id": a, "reward": 2, "hate": 1}, "two different rewards"),
            ({"user": "ann", "video": views[1]["video"], "reward": True}, "recorded"),
            ({"view_id": b, "hate": 1}, "recorded"),
            ({"view_id": c, "reward": None}, "blank"),
            ({"view_id": c, "rewrd": 1}, "none of the keys"),
            ({"view_id": c, "reward": "long"}, "not a finite number"),
            ({"view_id": c, "user": "bob", "reward": 1}, "was assigned with user 'ann'"),
            ({"view_id": d, "seen": False}, "recorded"),
            ({"view_id": d + 2, "reward": 1}, "has not assigned"),
            ({"user": "bob", "video": "a", "reward": 1}, "was not assigned"),
            ({"user": "ann", "video": "a", "time": -1, "reward": 1}, "Column 'time' holds '-1'"),
            ({"reward": 1}, "has no view_id"),
        ]
        outcomes = session.record([event for event, _ in events])
    for outcome, (_, words) in zip(outcomes, events, strict=True):
        assert words in str(outcome)
    campaign.export(campaign.folder / "views.csv")
    views = pd.read_csv(campaign.folder / "views.csv")
    assert views.state.tolist() == ["recorded", "recorded", "pending", "unseen"]
    assert views["guardrail:hate"][:2].fillna(-1).tolist() == [-1, 1]


def test_a_block_of_calls_is_kept_whole_or_not_at_all(start):
    campaign = start()
    with campaign.session() as session:
        with pytest.raises(KeyError), session.together():
            session.assign([request("ann")])[0][0]["no such key"]
        with session.together():
            session.assign([request("ann", 2)])
            assert campaign.views == 0
        assert campaign.views == 2


def test_a_session_learns_only_by_adopting_and_drops_removed_cards_at_once(start, videos):
    campaign, crowd = start(budget=600), [request(user) for user in range(600)]

    def cards():
        return pd.Series([feed[0]["video"] for feed in session.assign(crowd)])

    with campaign.session() as session:
        views = [feed[0] for feed in session.assign(crowd)]
        session.record([view | {"reward": view["video"] == "c"} for view in views])
        assert not session.refresh()
        assert (cards() == "c").mean() < 0.3
        Campaign.open(campaign.folder).learn()
        assert session.refresh()
        assert (cards() == "c").mean() > 0.85
        campaign.set_cards(videos.replace({"video": {"c": "new"}}))
        assert set(cards()) == set("abdef")
        assert session.refresh()
        assert "new" in set(cards())


def test_a_checkpoint_keeps_the_write_ahead_log_short(start):
    campaign, sizes = start(), []
    with campaign.session() as session:
        for _ in range(6):
            for user in range(10):
                session.assign([request(user)])
            session.checkpoint()
            sizes.append((campaign.folder / "ledger.sqlite-wal").stat().st_size)
    assert sizes[-1] < 1.5 * sizes[0]


def test_a_session_settles_its_own_views(start):
    """Otherwise the learning process would do so in bulk, while requests waited for the ledger."""
    campaign = start()
    with campaign.session() as session:
        [views] = session.assign([request("ann", 3)])
        session.record([view | {"reward": 1} for view in views])
    with closing(sqlite3.connect(campaign.folder / "ledger.sqlite")) as db:
        assert db.execute("SELECT settled FROM batches").fetchall() == [(3,)]


def test_learning_holds_no_lock(start, users, clicks, tmp_path):
    class Writing(Thompson):
        def observe(self, *feedback):
            with closing(sqlite3.connect(tmp_path / "campaign/ledger.sqlite", timeout=0)) as db:
                db.execute("BEGIN IMMEDIATE")
            super().observe(*feedback)

    campaign = start(agent=Writing)
    campaign.record(clicks(campaign.assign(users(400))))
    assert campaign.recommend(users(1)).video[0] == "c"


def test_a_session_notices_that_its_folder_was_replaced(start):
    with (campaign := start()).session() as session:
        shutil.rmtree(campaign.folder)
        start()
        with pytest.raises(ValueError, match="Open it again"):
            session.assign([request("ann")])


def test_a_reward_under_another_key_is_refused_beside_a_guardrail(start):
    with start(guardrail=["hate"]).session() as session:
        [[view]] = session.assign([request("ann")])
        events = [
            ({"seconds": 31, "hate": 0}, "no 'reward', but the unknown key 'seconds'"),
            ({"seconds": 31, "seen": True}, "unknown key 'seconds'"),
            ({"Hate": 0}, "recorded"),
            ({"Reward": 1, "device": "phone"}, "recorded"),
        ]
        outcomes = session.record([view | event for event, _ in events])
    for outcome, (_, words) in zip(outcomes, events, strict=True):
        assert words in str(outcome)


def test_an_event_s_reward_may_be_renamed_but_not_swapped(start):
    with start().session() as session:
        [views] = session.assign([request("ann", slots=3)])
        assert session.record([views[0] | {"click": 1}], "click") == ["recorded"]
        events = [views[1] | {"click": 1, "seconds": 30}, views[2] | {"seconds": 30}]
        swapped, renamed = session.record(events, "seconds")
    assert "reward is 'click'" in str(swapped)
    assert renamed == "recorded"


def test_a_guardrail_cannot_be_an_event_s_reward(start):
    with start(guardrail=["complaint"]).session() as session:
        [[view]] = session.assign([FeedRequest({"user": "ann", "age": 31})])
        [outcome] = session.record([{"view_id": view["view_id"], "complaint": 1}], "complaint")
    assert "cannot be its reward" in str(outcome)


def test_a_time_may_be_cut_to_milliseconds(start, clock):
    clock.began = 1_800_000_000.1237
    with start().session() as session:
        [[view]] = session.assign([FeedRequest({"user": "ann", "age": 31})])
        event = {"user": "ann", "video": view["video"], "reward": 1, "time": 1_800_000_000_123}
        assert session.record([event]) == ["recorded"]


def test_an_incumbent_s_list_may_hold_ids_with_spaces_and_brackets():
    cards = CardIds(["news", "funny cats", "Heat (1995)"])
    cells = np.array(["[funny cats]", "news,Heat (1995)", "('Heat (1995)', 'news')"], object)
    assert cards.listed(cells).tolist() == [[1, -1], [0, 2], [2, 0]]


def test_a_user_may_come_with_an_embedding_in_one_list(start):
    vectors = np.random.default_rng(0).normal(size=(30, 3)).tolist()
    campaign = start(users=pd.DataFrame({"user": range(30), "taste": vectors}))
    tastes = [0.5, -1, 2], None, [0.5], 3, {"a": 1}
    with campaign.session() as session:
        feeds = session.assign([FeedRequest({"user": 1, "taste": one}) for one in tastes])
    assert ["lists of 3 finite numbers" in str(feed) for feed in feeds] == [0, 0, 1, 1, 1]
    campaign.export(path := campaign.folder / "views.csv")
    assert pd.read_csv(path).filter(like="taste").to_numpy().tolist() == [tastes[0], [0, 0, 0]]
