"""Which view a report reaches, what several mean, and when views count."""

import time

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def exported(tmp_path):
    def read(campaign):
        campaign.export(tmp_path / "views.csv")
        return pd.read_csv(tmp_path / "views.csv")

    return read


@pytest.mark.parametrize(("column", "other"), [("user", 999), ("video", "gone"), ("video", "b")])
def test_a_report_of_another_user_or_card_is_refused(start, users, column, other):
    campaign = start()
    shown = campaign.assign(users(60)).query("video == 'a'").assign(reward=1)
    with pytest.raises(ValueError, match=f"assigned with {column} .* the feedback has '{other}'"):
        campaign.record(pd.concat([shown[1:], shown[:1].assign(**{column: other})]))
    reformatted = shown.assign(video="A", user="00" + shown.user.astype(str))
    assert campaign.record(reformatted).recorded == len(shown)


@pytest.mark.parametrize("written", [np.float32, np.float64, str])
def test_ids_that_passed_through_single_precision_are_refused(start, users, written):
    campaign = start()
    ids = campaign.assign(users(9000)).view_id.astype(np.float32).astype(written)
    for some in ids, ids[4500:4501]:
        with pytest.raises(ValueError, match=r"rounded|lost digits"):
            campaign.record(pd.DataFrame({"view_id": some, "reward": 1}))


@pytest.mark.parametrize(
    "written",
    [
        lambda seconds: seconds,
        lambda seconds: int(1000 * seconds),
        lambda seconds: pd.Timestamp(seconds, unit="s"),
        lambda seconds: pd.Timestamp(seconds, unit="s", tz="Asia/Tokyo").isoformat(),
        lambda seconds: time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds)),
    ],
)
def test_a_pair_means_its_latest_view_before_its_time(start, users, clock, exported, written):
    campaign = start(cards=pd.DataFrame({"video": ["a"]}))
    for clock.hours in (0, 1, 2):
        campaign.assign(users(2))
    times = [written(clock.began + 3600 * hours) for hours in (-1, 0.5, 1.0001)]
    events = pd.DataFrame({"user": [0, 0, 1], "video": "a", "time": times, "reward": [9, 5, 6]})
    with pytest.raises(ValueError, match="user '0' was not assigned video 'a' by that time"):
        campaign.record(events)
    campaign.record(events[1:])
    campaign.record(pd.DataFrame({"user": [0], "video": "a", "reward": 7}))
    assert exported(campaign).reward.fillna(0).tolist() == [5, 0, 0, 6, 7, 0]
    with pytest.raises(ValueError, match="Write a time as in"):
        campaign.record(events.assign(time="01/02/2027"))


@pytest.mark.parametrize(("combine", "reward"), [("max", 9), ("sum", 17), ("last", 3)])
@pytest.mark.parametrize("calls", [1, 3])
def test_several_reports_are_combined(start, users, exported, combine, reward, calls):
    campaign = start(combine=combine, guardrail=["hate"])
    view = campaign.assign(users(2)).view_id[0]
    events = pd.DataFrame({"view_id": view, "reward": [5, 9, 3], "hate": [None, 1, None]})
    for rows in np.split(np.arange(3), calls):
        campaign.record(events.iloc[rows])
    assert exported(campaign).loc[0, ["reward", "guardrail:hate"]].tolist() == [reward, 1]
    assert campaign.status()["recorded"] == 1


@pytest.mark.parametrize(("combine", "reward"), [("sum", 17), ("last", 9)])
def test_timed_reports_may_come_twice_and_out_of_order(start, users, exported, combine, reward):
    campaign = start(combine=combine)
    events = pd.DataFrame({"view_id": campaign.assign(users(1)).view_id[0], "reward": [5, 9, 3]})
    events["time"] = time.time() + np.array([1, 3, 2])
    for rows in ([1, 0], [2], [0, 1, 2, 2]):
        receipt = campaign.record(events.iloc[rows])
    assert (receipt.repeats, exported(campaign).reward[0]) == (4, reward)


def test_a_changed_reward_is_learned_and_later_batches_wait_for_changes(start, users, clock):
    campaign = start(combine="max")
    shown = campaign.assign(users(600))
    campaign.record(shown.assign(reward=1 + (shown.video == "a")))
    campaign.record(shown[shown.video == "e"].assign(reward=9))
    assert campaign.recommend(users(1)).video.tolist() == ["e", "a"]
    campaign.record(campaign.assign(users(600)).assign(reward=1))
    assert campaign.status()["settled"] == 600
    clock.hours = 25
    assert campaign.status()["settled"] == 1200


@pytest.mark.parametrize("silence", ["zero", "lost"])
def test_an_unseen_view_is_no_evidence_against_its_card(start, users, exported, silence):
    campaign = start(silence=silence)
    shown = campaign.assign(users(900), slots=2)
    seen = (shown.position == 1) | (shown.video != "c")
    feedback = shown.assign(seen=seen, reward=seen * shown.video.map({"c": 5, "d": 4}).fillna(0))
    campaign.record(feedback)
    assert campaign.recommend(users(1)).score.tolist() == pytest.approx([5, 4], abs=0.1)
    assert (exported(campaign).state == "unseen").tolist() == (~seen).tolist()
    with pytest.raises(ValueError, match="seen = 0, and yet a reward"):
        campaign.record(feedback.assign(reward=5))
    assert campaign.record(feedback[~seen].assign(seen=1, reward=5)).recorded == (~seen).sum()
    assert campaign.record(feedback).recorded == 0


@pytest.mark.parametrize("days_late", [1, 3])
def test_the_wait_grows_to_cover_long_views(start, users, clock, days_late):
    """A daily job. The longer a card's views, the more of them miss the default window."""
    campaign, rng, late = start(card_features=[]), np.random.default_rng(0), []
    means = dict(zip("abcdef", [3, 6, 40, 9, 4, 20], strict=True))
    for day in range(days_late + 4):
        clock.hours = 24 * day
        shown = campaign.assign(users(1500))
        shown["reward"] = rng.exponential(shown.video.map(means))
        late.append(shown[shown.reward > 10])
        clock.hours += 1
        due = late[day - days_late : day - days_late + 1] if day >= days_late else []
        campaign.record(pd.concat([shown[shown.reward <= 10].query("reward > 1"), *due]))
        status = campaign.status()
        if day >= days_late:
            assert status["settled"] == 1500 * (day - days_late + 1)
            assert campaign.recommend(users(1)).video.tolist() == ["c", "f"]
    assert 0 < status["lift"]["low"] < 40 - 82 / 6 < status["lift"]["high"] < 45
    assert 24 * days_late + 1 < status["wait"] / 3600 < 1.3 * (24 * days_late + 1)
    assert "the wait has grown" in status["advice"]


def test_one_straggler_does_not_lengthen_the_wait(start, users, clicks, clock):
    campaign = start()
    feedback = clicks(campaign.assign(users(500)))
    campaign.record(feedback[1:])
    clock.hours = 100
    campaign.record(feedback)
    assert campaign.status()["wait"] == 24 * 3600


def test_a_clock_that_was_once_ahead_does_not_stop_the_settling(start, users, clicks, clock):
    campaign = start()
    clock.hours = 24 * 365
    campaign.assign(users(1))
    clock.hours = 0
    campaign.record(clicks(campaign.assign(users(300))).query("reward > 0"))
    clock.hours = 25
    assert campaign.status()["settled"] == 301


@pytest.mark.parametrize("size", [5, 600])
def test_a_batch_waits_for_its_guardrails(start, users, clock, size):
    campaign = start(guardrail=["hate", "spam"])
    shown = campaign.assign(users(size)).assign(reward=1, hate=0, spam=0)
    campaign.record(shown[:1].assign(reward=None, hate=None, spam=None, seen=0))
    campaign.record(shown[1:].drop(columns="spam"))
    campaign.record(shown[2:])
    assert campaign.status()["settled"] == 0
    campaign.record(shown[1:2])
    assert campaign.status()["settled"] == size


def test_guardrails_that_miss_the_wait_are_late_and_lengthen_it(start, users, clock):
    campaign = start(guardrail=["hate"])
    shown = campaign.assign(users(600))
    campaign.record(shown[10:].assign(reward=1))
    clock.hours = 25
    campaign.learn()
    clock.hours = 48
    assert campaign.record(shown[:50].assign(reward=1, hate=1)).late == 50
    status = campaign.status()
    assert (status["recorded"], status["silent"], status["wait"] > 48 * 3600) == (600, 0, True)


@pytest.mark.parametrize("combine", ["max", "sum", "last"])
def test_batches_get_the_whole_wait_once_rare_rewards_are_revisions(start, users, clock, combine):
    """Each view reports 0 at once, and under 1% report a purchase two days later."""
    campaign, purchases = start(combine=combine, wait="71h"), []
    for day in range(5):
        clock.hours = 24 * day
        shown = campaign.assign(users(600))
        campaign.record(shown.assign(reward=0))
        purchases.append(shown[:3].assign(reward=1))
        if day >= 2:
            campaign.record(purchases[day - 2])
    assert campaign.status()["settled"] == 1_800


@pytest.mark.parametrize("forgotten", [[0], [1, 2]])
def test_a_forgotten_file_changes_neither_the_wait_nor_what_has_settled(
    start, users, clicks, clock, forgotten
):
    campaign, files = start(), []
    for day in range(6):
        files.append(clicks(campaign.assign(users(300))).query("reward > 0"))
        campaign.record(files[day][: 10 if day in forgotten else None])
        clock.hours += 24.1
    campaign.learn()
    assert campaign.record(pd.concat(files[day] for day in forgotten)).late > 50
    status = campaign.status()
    assert (status["settled"], status["wait"]) == (1800, 24 * 3600)


def test_the_wait_grows_when_every_file_begins_to_come_late(start, users, clicks, clock):
    campaign, files = start(), []
    for day in range(6):
        files.append(clicks(campaign.assign(users(300))).query("reward > 0"))
        campaign.record(files[day][: None if day < 3 else 0])
        clock.hours += 24.1
    campaign.learn()
    campaign.record(pd.concat(files))
    status = campaign.status()
    assert (status["settled"], status["wait"] > 72 * 3600) == (1200, True)


def test_the_wait_grows_to_two_weeks_at_most(start, users, clock):
    campaign = start()
    shown = campaign.assign(users(200))
    clock.hours = 13.5 * 24
    campaign.record(shown.assign(reward=1))
    assert campaign.status()["wait"] == 14 * 86_400


@pytest.mark.parametrize("calls", [1, 3])
def test_a_pairs_reports_at_different_times_fill_its_views(start, users, clock, exported, calls):
    campaign = start(cards=pd.DataFrame({"video": ["a"]}), guardrail=["hate"])
    campaign.assign(users(1))
    campaign.assign(pd.concat([users(1)] * 4))
    events = pd.DataFrame({"user": 0, "video": "a", "time": clock.began + np.array([5, 6, 7])})
    plays, complaints = events.assign(reward=[1, 1, 3]), events[:2].assign(reward=None, hate=1)
    for rows in np.split(np.arange(3), calls):
        campaign.record(plays.iloc[rows])
    assert campaign.record(pd.concat([complaints] * 2)).recorded == 2
    assert campaign.record(pd.concat([plays, complaints])[::-1]).repeats == 5
    views = exported(campaign).fillna(0)
    assert views.reward.tolist() == [0, 0, 3, 1, 1]
    assert views["guardrail:hate"].tolist() == [0, 0, 0, 1, 1]
    assert campaign.record(plays.assign(reward=1, time=plays.time + 9)).recorded == 1
    assert exported(campaign).state[0] == "pending"


@pytest.mark.parametrize("name", ["Seen", "Time"])
@pytest.mark.parametrize("as_file", [True, False])
def test_a_reward_may_be_named_seen_or_time(start, users, exported, tmp_path, name, as_file):
    campaign = start(combine="last")
    feedback = campaign.assign(users(4)).assign(**{name: [0, 1, 0, 1]})
    feedback.to_csv(tmp_path / "feedback.csv", index=False)
    campaign.record(tmp_path / "feedback.csv" if as_file else feedback, name)
    assert exported(campaign).reward.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("word", ["NA", "NULL"])
def test_a_missing_view_id_may_be_a_word(start, users, tmp_path, word):
    campaign = start()
    feedback = campaign.assign(users(3)).astype({"view_id": "Int64"}).assign(reward=1)
    feedback.loc[0, "view_id"] = pd.NA
    feedback.to_csv(tmp_path / "feedback.csv", index=False, na_rep=word)
    assert campaign.record(tmp_path / "feedback.csv").recorded == 3


def test_the_reward_may_be_renamed_but_not_swapped_for_another_column(start, users):
    campaign = start()
    campaign.record(campaign.assign(users(10)).assign(click=1, seconds=30), "click")
    feedback = campaign.assign(users(10)).assign(click=1, seconds=30)
    with pytest.raises(ValueError, match="reward is 'click', so 'seconds' was not recorded"):
        campaign.record(feedback, "seconds")
    assert campaign.record(feedback.rename(columns={"click": "tap"}), "tap").recorded == 10


def test_a_sum_without_times_is_warned_of(start, users, caplog):
    campaign = start(combine="sum")
    campaign.record(campaign.assign(users(10)).assign(reward=1))
    assert "counts twice" in caplog.text
