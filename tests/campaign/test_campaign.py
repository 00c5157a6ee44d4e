"""A campaign as its user meets it: ids, feedback, the catalogue, exclusions and exports."""

import math
import shutil
import tracemalloc

import duckdb
import numpy as np
import pandas as pd
import pytest

from agents import Thompson
from sfv_gym import Campaign
from sfv_gym.campaign import CatalogueChange, Receipt, learner
from sfv_gym.campaign.files import inputs
from sfv_gym.campaign.ledger import ledger


def counts(campaign, *names):
    status = campaign.status()
    return tuple(status[name] for name in names)


def scores(campaign, users):
    return campaign.recommend(users(1)).set_index("video").score.to_dict()


def test_the_default_agent_gives_each_age_its_own_card(start, users):
    campaign, crowd = start(agent="SegmentMixture", budget=3000, card_features=[]), users(1500)
    for _ in range(2):
        shown = campaign.assign(crowd)
        liked = shown.video == np.where(crowd.age < 40, "a", "e")
        noise = np.random.default_rng(0).normal(0, 0.2, len(crowd))
        campaign.record(shown.assign(reward=liked + noise))
    top = Campaign.open(campaign.folder).recommend(
        pd.DataFrame({"age": [20, 60], "user": ["young", "old"]})
    )
    assert list(top) == ["user", "rank", "video", "score"]
    assert top["rank"].tolist() == [1, 2, 1, 2]
    assert top[top["rank"] == 1].set_index("user").video.to_dict() == {"young": "a", "old": "e"}
    lift = campaign.status(page=campaign.folder / "page.html")["lift"]
    assert "age &gt; " in (campaign.folder / "page.html").read_text("utf-8")
    assert 0.6 < lift["low"] < 5 / 6 < lift["high"] < 1.1


def test_ids_come_back_as_they_came(start):
    big = 2**63 - 1
    crowd = pd.DataFrame({"user": ["007", "7", "=1+1", " x", "NA", "7"]})
    campaign = start(cards=pd.DataFrame({"video": [big, 5]}), users=crowd)
    shown = campaign.assign(crowd)
    assert list(shown) == ["view_id", "user", "video", "probability"]
    assert shown.user.tolist() == crowd.user.tolist()
    assert shown.video.dtype == np.int64
    assert set(shown.video) <= {big, 5}
    pd.testing.assert_frame_equal(Campaign.open(campaign.folder).shown(), shown)
    assert len(campaign.recommend(crowd)) == 5 * 2


def test_a_seed_fixes_the_draws_and_each_batch_has_its_own(start, users):
    one, same, other = start("one"), start("same"), start("other", seed=1)
    first = one.assign(users(50)).video
    assert first.equals(same.assign(users(50)).video)
    assert not first.equals(other.assign(users(50)).video)
    assert not first.equals(one.assign(users(50)).video)


def test_repeated_and_shuffled_feedback_counts_once(start, users, clicks):
    clean, messy = start("clean"), start("messy")
    feedback = clicks(clean.assign(users(300)))
    messy.assign(users(300))
    clean.record(feedback)
    assert messy.record(pd.concat([feedback[100:], feedback[250:]])[::-1]) == Receipt(200, 50, 0, 0)
    assert messy.record(feedback[:100].assign(reward=np.nan)) == Receipt(0, 0, 0, 100)
    assert counts(messy, "recorded", "pending", "settled") == (200, 100, 0)
    assert messy.record(feedback) == Receipt(100, 200, 0, 0)
    assert messy.status() == clean.status() | {"repeats": 250}
    assert scores(messy, users) == scores(clean, users)


@pytest.mark.parametrize(
    ("view", "reward", "message"),
    [
        (1, 0.5, "view_id {} has two different rewards, 1.0 and 0.5"),
        (2, 0.5, "view_id {} has two different rewards"),
        (11, 1, "view_id {}, which this campaign has not assigned"),
        (0, 1, "view_id {}, which this campaign has not assigned"),
        ("x9", 1, "view_id 'x9'"),
        (None, 1, "has no view_id"),
        (3, "long", "'long', which is not a finite number"),
        (3, math.inf, "not a finite number"),
        (3, 1e200, "at most 1e"),
    ],
)
def test_bad_feedback_is_refused_whole(start, users, view, reward, message):
    campaign = start()
    first = campaign.assign(users(10)).view_id[0]
    view = first + 2 * (view - 1) if isinstance(view, int) else view
    campaign.record(pd.DataFrame({"view_id": [first], "reward": [1]}))
    with pytest.raises(ValueError, match=message.format(view)):
        campaign.record(pd.DataFrame({"view_id": [first + 2, view], "reward": [1, reward]}))
    assert counts(campaign, "recorded", "repeats") == (1, 0)


@pytest.mark.parametrize(("seed", "first_user"), [(None, 0), (0, 1)])
def test_the_feedback_of_another_campaign_is_refused(start, users, clicks, seed, first_user):
    spring, autumn = start("spring", seed=seed), start("autumn", seed=seed)
    feedback = clicks(spring.assign(users(50)))
    assert autumn.assign(users(99)[first_user:]).view_id.between(1e10, 1e11 - 1).all()
    with pytest.raises(ValueError, match="another campaign"):
        autumn.record(feedback)
    assert spring.record(feedback).recorded == 50


@pytest.mark.parametrize("batches", [[1010], [10] * 20])
def test_a_few_missing_reports_do_not_hold_up_the_first_recommendations(start, users, batches):
    campaign = start(card_features=[])
    shown = pd.concat([campaign.assign(users(size)) for size in batches])
    shown["reward"] = shown.video.map({"d": 9, "b": 5}).fillna(0)
    campaign.record(shown[5:80])
    assert len(set(scores(campaign, users).values())) == 1
    campaign.record(shown[5:])
    campaign.assign(users(500))
    assert list(scores(campaign, users)) == ["d", "b"]
    assert counts(campaign, "settled", "pending") == (0, 505)
    assert campaign._learner.learn(wholly=True).agent.samples == 0


@pytest.mark.parametrize("batch", [5, 600])
def test_short_views_that_report_first_teach_nothing_yet(start, users, batch):
    """Video a has the longest views by far, but its quick reports are all zeros."""
    campaign = start(cards=pd.DataFrame({"video": ["a", "b"]}), silence="lost")
    shown = pd.concat([campaign.assign(users(batch)) for _ in range(min(600 // batch, 40))])
    long = (shown.video == "a") & (shown.view_id % 3 != 0)
    shown["reward"] = np.where(shown.video == "a", 60.0 * long, 5)
    campaign.record(shown[~long])
    assert campaign.status()["settled"] < 20
    campaign.record(shown[long])
    assert scores(campaign, users) == pytest.approx({"a": 40, "b": 5}, abs=6)


@pytest.mark.parametrize(("silence", "mean"), [("zero", 0.8), ("lost", 1.0)])
def test_silence_means_what_the_user_said_once_the_window_closes(
    start, users, clicks, clock, silence, mean
):
    campaign = start(silence=silence, wait="2h")
    feedback = clicks(campaign.assign(users(1200))).query("reward > 0")
    campaign.record(feedback)
    clock.hours = 1.9
    assert counts(campaign, "pending", "silent", "settled") == (1200 - len(feedback), 0, 0)
    clock.hours = 2.1
    assert counts(campaign, "pending", "silent", "settled") == (0, 1200 - len(feedback), 1200)
    assert max(scores(campaign, users).values()) == pytest.approx(mean, abs=0.08)


def test_a_report_after_its_window_replaces_the_zero(start, users, clicks, clock):
    campaign = start()
    feedback = clicks(campaign.assign(users(1200))).query("reward > 0")
    clock.hours = 25
    assert campaign.status()["lift"]["high"] == math.inf
    assert campaign.record(feedback).late == len(feedback)
    assert scores(campaign, users) == pytest.approx({"c": 0.8, "f": 0.6}, abs=0.08)
    assert counts(campaign, "late", "silent") == (len(feedback), 1200 - len(feedback))


def test_ties_fall_at_random_while_all_rewards_are_zero(start, users):
    campaign = start(agent="SegmentMixture")
    campaign.record(campaign.assign(users(600)).assign(reward=0))
    top = campaign.recommend(users(3000))
    for cards in campaign.assign(users(3000)).video, top.video[top["rank"] == 1]:
        assert cards.value_counts().between(400, 600).tolist() == [True] * 6
    pd.testing.assert_frame_equal(campaign.recommend(users(3000)), top)


def test_a_feed_has_different_allowed_cards(start, users):
    campaign, exclude = start(), pd.DataFrame({"user": [0, 0, 1], "video": list("abc")})
    shown = campaign.assign(pd.concat([users(2)] * 50), exclude, slots=4)
    assert list(shown) == ["view_id", "user", "video", "probability", "position"]
    assert shown.position.tolist() == [1, 2, 3, 4] * 100
    assert (shown.groupby(shown.index // 4).video.nunique() == 4).all()
    assert shown.groupby("user").video.agg(set).tolist() == [set("cdef"), set("abdef")]
    assert shown.probability[:8].tolist() == pytest.approx(1 / np.array([4, 3, 2, 1, 5, 4, 3, 2]))
    pd.testing.assert_frame_equal(campaign.shown(), shown)
    with pytest.raises(ValueError, match="Only 4 cards are allowed for user '0'"):
        campaign.assign(users(2), exclude, slots=5)


def test_the_agent_is_told_positions_and_never_sees_the_people_held_out(start, users, tmp_path):
    told = []

    class Listening(Thompson):
        def observe(self, users, actions, rewards, info=None):
            told.append(pd.DataFrame({"reward": rewards, **info}))

    campaign = start(agent=Listening)
    for _ in range(2):
        shown = campaign.assign(users(500), slots=2)
        campaign.record(shown.assign(reward=10 * shown.user + shown.position))
    campaign.export(tmp_path / "views.csv")
    views, told = pd.read_csv(tmp_path / "views.csv"), pd.concat(told)
    assert 0.15 < views.held_out.mean() < 0.25
    assert views.groupby("user").held_out.nunique().max() == 1
    assert told.reward.tolist() == views.reward[~views.held_out].tolist()
    assert (told.position == told.reward % 10).all()
    assert told.period.nunique() == 2


@pytest.mark.parametrize("seed", range(8))
def test_a_campaign_learns_from_a_single_person(start, users, clicks, seed):
    campaign = start(seed=seed)
    campaign.record(clicks(campaign.assign(pd.concat([users(1)] * 400))))
    assert campaign.recommend(users(1)).video[0] == "c"


@pytest.mark.parametrize("cell", ["d,b", "d|b", "d b", '["d", "b"]', ["d", "b"], "gone; d; d; b"])
def test_the_incumbent_may_list_a_card_for_each_slot(start, users, cell):
    crowd = users(400).assign(usual=[cell] * 400)
    campaign = start(users=crowd, incumbent="usual", max_loss=0.1)
    feeds = campaign.assign(crowd, slots=2).video.to_numpy().reshape(-1, 2)
    assert 0.85 < (feeds == ["d", "b"]).all(axis=1).mean() < 0.96
    with pytest.raises(ValueError, match="an incumbent's card for every slot"):
        campaign.assign(crowd, slots=3)


def test_a_decimal_comma_holds_only_for_the_command_that_names_it(start, users, tmp_path):
    campaign = start(decimal=",")
    ids = campaign.assign(users(2)).view_id
    for opened, view in zip((campaign, Campaign.open(campaign.folder)), ids, strict=True):
        (tmp_path / "feedback.csv").write_text(f"view_id,reward\n{view},8.159\n")
        opened.record(tmp_path / "feedback.csv")
    (tmp_path / "users.csv").write_text("user,age\n1,20.125\n")
    campaign.assign(tmp_path / "users.csv")
    campaign.export(tmp_path / "views.csv")
    views = pd.read_csv(tmp_path / "views.csv")
    assert (*views.reward[:2], views["context:age"][2]) == (8.159, 8.159, 20.125)


def test_the_catalogue_changes(start, users, videos, clicks):
    campaign = start()
    elsewhere = Campaign.open(campaign.folder)
    campaign.record(clicks(campaign.assign(users(900))))
    before, waiting = scores(elsewhere, users), campaign.assign(users(300))
    assert list(before) == ["c", "f"]
    added = pd.DataFrame({"video": ["new", "g"], "tags": ["chess", "chess,pets"]})
    change = campaign.set_cards(pd.concat([added, videos[videos.video != "c"]]))
    assert change == CatalogueChange(7, 2, 1, ("tags=chess",))
    shown = elsewhere.assign(users(900))
    assert "c" not in set(shown.video)
    assert (shown.video == "new").mean() > 0.1
    campaign.record(clicks(waiting))
    campaign.record(clicks(shown).fillna(0))
    assert list(scores(elsewhere, users)) == ["new", "f"]
    assert campaign.set_cards(videos) == CatalogueChange(6, 1, 2, ())
    assert scores(campaign, users) == pytest.approx(before, abs=0.08)


def test_the_views_of_removed_cards_still_teach(start, users):
    cards = pd.DataFrame({"video": range(40), "seconds": np.arange(40) * 7 % 40 + 0.5})
    campaign = start(cards=cards[:30], agent="SegmentMixture")
    shown = campaign.assign(users(900))
    noise = np.random.default_rng(0).normal(0, 1, 900)
    campaign.record(shown.assign(reward=cards.seconds[shown.video].to_numpy() + noise))
    campaign.set_cards(cards[30:])
    longest = cards[30:].nlargest(2, "seconds").video.tolist()
    assert campaign.recommend(users(1)).video.tolist() == longest


def test_a_trend_is_not_believed_far_beyond_the_cards_that_showed_it(start, users):
    cards = pd.DataFrame({"video": range(31), "seconds": [*np.arange(30) * 7 % 30 + 0.5, 300]})
    campaign = start(cards=cards[:30], agent="SegmentMixture")
    shown = campaign.assign(users(900))
    campaign.record(
        shown.assign(reward=np.random.default_rng(0).normal(cards.seconds[shown.video]))
    )
    campaign.set_cards(cards)
    top = campaign.recommend(users(1))
    assert top.video[0] == 30
    assert 30 < top.score[0] < 40


def test_exclusions_hold_for_showing_and_recommending(start, users, clicks):
    campaign = start()
    campaign.record(clicks(campaign.assign(users(900))))
    pairs = [("0", "c"), ("0", "c"), ("0.0", "gone"), ("99", "a")] + [("1", v) for v in "bcdef"]
    exclude = pd.DataFrame(pairs, columns=["user", "video"])
    shown = campaign.assign(pd.concat([users(3)] * 300), exclude)
    seen = shown.groupby("user").video.agg(set).tolist()
    assert seen == [set("abdef"), {"a"}, set("abcdef")]
    assert shown.probability[1] == pytest.approx(1)
    top = campaign.recommend(users(3), exclude).groupby("user").video.agg(list).tolist()
    assert top == [["f", "d"], ["a"], ["c", "f"]]
    everything = pd.DataFrame({"user": 2, "video": list("abcdef")})
    with pytest.raises(ValueError, match="Every card is excluded for user '2'"):
        campaign.assign(users(3), everything)
    assert counts(campaign, "views") == (1800,)


def test_an_exclusion_holds_when_a_spreadsheet_has_reformatted_its_ids(start):
    crowd = pd.DataFrame({"user": ["0012", "1200", "07", "7"]})
    campaign = start(cards=pd.DataFrame({"video": ["001", "a b"]}), users=crowd)
    exclude = pd.DataFrame({"user": ["12", "1,200", "7", "007"]})
    exclude["video"] = ["1", "a\N{NO-BREAK SPACE}b", "001", "a b"]
    left = campaign.recommend(crowd, exclude).groupby("user").video.agg(set).to_dict()
    assert left == {"0012": {"a b"}, "1200": {"001"}, "07": {"001", "a b"}, "7": {"a b"}}


@pytest.mark.parametrize("method", ["assign", "recommend"])
def test_exclusions_in_another_case_hold_and_swapped_ones_are_refused(start, method):
    crowd = pd.DataFrame({"user": ["ann", "bob"] * 50})
    serve = getattr(start(users=crowd, k=6), method)
    found = serve(crowd, pd.DataFrame({"user": "ANN", "video": list("ABCDE")}))
    assert found.groupby("user").video.agg(set).tolist() == [{"f"}, set("abcdef")]
    with pytest.raises(ValueError, match="names no card that was ever in the catalogue"):
        serve(crowd, pd.DataFrame({"user": ["a"], "video": ["ann"]}))
    assert len(serve(crowd, pd.DataFrame({"user": ["cy"], "video": ["a"]})))


def test_ids_that_were_guarded_for_a_spreadsheet_still_exclude(start, tmp_path):
    crowd = pd.DataFrame({"user": [f" @fan{number}" for number in range(50)]})
    campaign = start(cards=pd.DataFrame({"video": ["=a", " -b"]}), users=crowd)
    first = campaign.assign(crowd, out=tmp_path / "shown.csv")
    assert (campaign.assign(crowd, tmp_path / "shown.csv").video != first.video).all()


def test_exclusions_are_not_multiplied_by_a_users_rows(start, users):
    campaign = start(cards=pd.DataFrame({"video": range(1001)}))
    exclude = pd.DataFrame(np.argwhere(np.ones((20, 1000))), columns=["user", "video"])
    crowd = pd.concat([users(20)] * 400)
    tracemalloc.start()
    shown = campaign.assign(crowd, exclude)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert set(shown.video) == {1000}
    assert peak < 16e6  # a key for each row and card would take 64 MB


def test_past_the_budget_users_get_their_recommendation(start, users, clicks):
    campaign = start(budget=1000)
    campaign.record(clicks(campaign.assign(users(600))))
    chance = campaign.assign(users(800)).query("video == 'c'").probability
    assert chance.loc[:399].max() < 0.6
    assert set(chance.loc[400:].round(6)) == {round(1 - share * 5 / 6, 6) for share in (0.05, 0.25)}
    campaign.set_budget(5000)
    assert campaign.assign(users(100)).probability.max() < 0.6


def test_an_earlier_log_starts_it_but_is_no_evidence_of_lift(start, users):
    log = pd.DataFrame({"user": np.arange(700) % 70, "video": list("abcdefz") * 100})
    log["seconds"] = (log.video == "e") * 5 + np.arange(700) % 3
    campaign = start(log=log, reward="seconds")
    usable = ((log.user < 60) & (log.video != "z")).sum()
    assert counts(campaign, "earlier_views", "views") == (usable, 0)
    assert campaign.status()["lift"]["low"] == -math.inf
    shutil.rmtree(campaign.folder / "cache")
    assert Campaign.open(campaign.folder).recommend(users(1)).video[0] == "e"


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_text("?")])
def test_the_cache_can_be_lost(start, users, clicks, harm):
    campaign = start()
    for _ in range(3):
        campaign.record(clicks(campaign.assign(users(300))))
    before = campaign.status(), scores(campaign, users)
    (cache,) = (campaign.folder / "cache").iterdir()
    harm(cache)
    again = Campaign.open(campaign.folder)
    assert again.status()["lift"] == before[0]["lift"]
    assert scores(again, users) == pytest.approx(before[1])


def test_a_rebuilt_agent_reads_only_the_latest_views(start, users, clicks, videos, monkeypatch):
    monkeypatch.setattr(learner, "WINDOW", 250)
    monkeypatch.setattr(ledger, "PIECE", 100)
    campaign = start()
    for _ in range(2):
        campaign.record(clicks(campaign.assign(users(500))))
    campaign.set_cards(videos[1:])
    (cache,) = (campaign.folder / "cache").iterdir()
    assert 220 < Thompson.load(cache).samples < 260  # four fifths of three pieces


@pytest.mark.parametrize("name", ["views.csv", "views.parquet"])
def test_the_export_has_every_view(start, users, clock, tmp_path, monkeypatch, name):
    monkeypatch.setattr(ledger, "PIECE", 2)
    campaign, path = start(), tmp_path / name
    assert campaign.export(path) == 0
    first = campaign.assign(users(11))
    campaign.record(pd.DataFrame({"view_id": [first.view_id[1]], "reward": [1 / 3]}))
    clock.hours = 25
    shown = pd.concat([first, campaign.assign(users(12))], ignore_index=True)
    assert campaign.export(path) == 23
    table = duckdb.execute(f"FROM '{path}'").df().astype({"user": int})
    pd.testing.assert_frame_equal(table[list(shown)], shown, check_dtype=False)
    assert table.state.tolist() == ["silent", "recorded"] + ["silent"] * 9 + ["pending"] * 12
    assert table.reward.fillna(-1).tolist() == [0, 1 / 3] + [0] * 9 + [-1] * 12
    assert table.settled.tolist() == [True] * 11 + [False] * 12
    assert table["context:age"].tolist() == [*users(11).age, *users(12).age]
    assert table.action.tolist() == ["abcdef".index(video) for video in shown.video]
    pd.testing.assert_frame_equal(campaign.shown(1), first)


def test_a_file_in_pieces_reads_as_a_frame(start, users, tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "_CELLS", 14)
    exclude = pd.DataFrame({"user": range(30), "video": list("abcdef") * 5})
    users(30).to_csv(tmp_path / "users.csv", index=False)
    exclude.to_csv(tmp_path / "exclude.csv", index=False)
    from_files = start("files").assign(tmp_path / "users.csv", tmp_path / "exclude.csv")
    expected = start("frames").assign(users(30), exclude)
    pd.testing.assert_frame_equal(from_files.astype({"user": int}), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"silence": "none"}, "Unknown silence"),
        ({"wait": "24"}, "a number and a unit"),
        ({"incumbent": "age"}, "'age' names no card of the catalogue"),
        ({"budget": 0}, "budget must be"),
        ({"user_id": "person"}, "column is missing"),
        ({"agent": "RAGE"}, "RAGE cannot run a campaign"),
        ({"max_loss": 0.1}, "so name an incumbent"),
        ({"max_loss": 10}, "between 0 and 1"),
        ({"aim": "earn"}, "Thompson has no option aim"),
        ({"combine": "mean"}, "Unknown combine"),
        ({"guardrail": ["hate", "Hate"]}, "a column of its own"),
        ({"reward": "seconds"}, "log and reward go together"),
        ({"cards": pd.DataFrame({"video": [1, 1.0], "x": [1, 2]})}, "differing rows for video '1'"),
        ({"cards": pd.DataFrame({"video": ["a", None]})}, "has no video"),
        ({"cards": pd.DataFrame({"video": []})}, "no rows"),
        ({"cards": pd.DataFrame({"user": [1]}), "card_id": "user"}, "two columns named 'user'"),
    ],
)
def test_a_bad_start_is_refused_and_leaves_nothing(start, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        start(**options)
    assert not list(tmp_path.iterdir())


def test_a_ledger_imports_no_agent_by_itself(start, users):
    folder = start(agent="agents:Thompson").folder
    with pytest.raises(ValueError, match="Name it again"):
        Campaign.open(folder)
    assert len(Campaign.open(folder, agent="agents:Thompson").assign(users(3))) == 3


def test_an_id_column_keeps_its_name_in_the_export(start, users, tmp_path):
    campaign = start(cards=pd.DataFrame({"action": ["only"]}), card_id="action")
    campaign.assign(users(1))
    campaign.export(tmp_path / "views.csv")
    row = pd.read_csv(tmp_path / "views.csv").iloc[0]
    assert (row["action"], row["action_"]) == ("only", 0)


@pytest.mark.parametrize("method", ["assign", "recommend"])
def test_a_result_never_replaces_its_input(start, users, tmp_path, method):
    users(3).to_csv(path := tmp_path / "users.csv", index=False)
    with pytest.raises(ValueError, match="this command reads it"):
        getattr(start(), method)(path, out=str(path))
    pd.testing.assert_frame_equal(pd.read_csv(path), users(3))


@pytest.mark.parametrize("age", ["25 years", math.inf])
def test_text_that_is_no_number_is_refused_unless_the_first_users_had_it(start, users, age):
    campaign = start(users=users(60).replace({"age": {18: "unknown"}}))
    campaign = Campaign.open(campaign.folder)
    assert len(campaign.assign(users(3).assign(age=["Unknown", "NA", 30]))) == 3
    for serve in (campaign.assign, campaign.recommend):
        with pytest.raises(ValueError, match=f"'age' holds '{age}', which is not a finite number"):
            serve(users(2).assign(age=[30, age]))
    assert campaign.views == 3


def test_a_catalogue_that_a_spreadsheet_saved_has_the_same_cards(start, users):
    campaign = start(cards=pd.DataFrame({"video": ["001", "002", "003", "ab"]}))
    assert campaign.set_cards(pd.DataFrame({"video": [1, 2, 3, "ab"]})).added == 0
    shown = campaign.assign(users(60), users(60).assign(video="003"))
    assert set(shown.video) == {"001", "002", "ab"}
    others = ["001", "1", "02", "2", "aB"]
    assert campaign.set_cards(pd.DataFrame({"video": others})) == CatalogueChange(5, 4, 3, ())
    assert set(campaign.assign(users(60)).video) == set(others)


def test_a_result_has_the_format_that_its_name_says(start, users, tmp_path):
    campaign = start()
    for name in "shown.xlsx", "shown.csv.gz", "shown.JSON":
        with pytest.raises(ValueError, match="only CSV and Parquet"):
            campaign.assign(users(3), out=tmp_path / name)
    assert campaign.views == 0
    campaign.assign(users(3), out=tmp_path / "shown.pq")
    assert (tmp_path / "shown.pq").read_bytes().startswith(b"PAR1")


def test_feeds_of_one_slot_are_shown_again_with_their_position(start, users):
    campaign = start()
    for batch, slots in enumerate([1, None], 1):
        shown = campaign.assign(users(3), slots=slots)
        campaign.assign(users(0), slots=1)
        pd.testing.assert_frame_equal(campaign.shown(batch), shown)


@pytest.mark.parametrize("names", [str, lambda name: pd.Index([name])])
def test_columns_may_be_named_by_an_index_or_a_string(start, names):
    options = {"user_features": "age", "card_features": "tags", "guardrail": "hate"}
    campaign = start(**{option: names(name) for option, name in options.items()})
    assert [schema.columns for schema in campaign.schemas().values()] == [["age"], ["tags"]]
    assert campaign.settings.guardrails == ["hate"]


def test_cards_whose_features_change_are_counted(start):
    cards = pd.DataFrame({"video": list("abcd"), "on_sale": [1, 0, 0, 1]})
    campaign = start(cards=cards)
    assert campaign.set_cards(cards).edited == 0
    later = pd.DataFrame({"video": list("abcde"), "on_sale": [0, 1, 0, 1, 1]})
    assert campaign.set_cards(later) == CatalogueChange(5, 1, 0, (), edited=2)
