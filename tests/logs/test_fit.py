import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import sfv_gym
from agents import Uniform
from sfv_gym.logs import FitReport, assembly, encode_users, fit_world
from sfv_gym.logs.reading import dataset, views
from sfv_gym.tables import reading as engine
from sfv_gym.video.history import history_frame

KUAIRAND = Path(__file__).parents[3] / "shared" / "data" / "kuairand"


def true_means(tables, world):
    cards = tables.cards.set_index("card").loc[list(world.card_ids)]
    ages = world.users[:, world.user_feature_names.index("age")]
    return np.array([tables.mean(pd.DataFrame({"age": [age]}), cards) for age in ages])


def assert_recovers(tables, world):
    np.testing.assert_allclose(world.means(slice(None)), true_means(tables, world), atol=1.2)


def test_the_fit_recovers_the_truth(tables, world):
    assert_recovers(tables, world)
    assert world.noise == pytest.approx(2, rel=0.05)
    report = FitReport.of(world)
    assert report.segments_help
    assert report.held_out.segmented == pytest.approx(1 - 4 / tables.log.view.var(), abs=0.01)
    assert json.loads(json.dumps(world.source)) == world.source


def test_the_paper_s_recipe_scales_each_user_s_best_target_to_1(tables):
    world = tables.fit(model="linear")
    assert len(world.scenarios) == 4
    truth, targets = true_means(tables, world), world.scenarios["disjoint"].targets
    expected = truth / truth[:, targets].max(axis=1, keepdims=True)
    np.testing.assert_allclose(world.preferences(slice(None)) @ world.cards.T, expected, atol=0.02)
    assert world.noise * truth[:, targets].max(axis=1).mean() == pytest.approx(2, rel=0.05)


def test_every_card_keeps_its_id(tables):
    unseen = tables.cards[:2].assign(card=["new", "newer"])
    cards = pd.concat([tables.cards, unseen])
    assert sorted(tables.fit(cards=cards).card_ids) == sorted(cards.card)
    assert sorted(tables.fit(cards=None).card_ids) == sorted(tables.cards.card)


def test_users_who_are_not_saved_or_sampled_still_count(tables, monkeypatch):
    monkeypatch.setattr(assembly, "MAX_USERS", 60)
    monkeypatch.setattr(dataset, "MAX_SAMPLE", 500)
    monkeypatch.setattr(views, "PART_ROWS", 700)
    monkeypatch.setattr(views, "_FETCHED_ROWS", 900)
    small = tables.fit()
    assert len(small.users) == 60
    assert sum(one.rows for one in FitReport.of(small).segments) == len(tables.log)
    assert_recovers(tables, small)


def test_order_format_and_threads_change_nothing(tables, world, assert_same, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "MAX_THREADS", 1)
    paths = {}
    for name, frame in vars(tables).items():
        paths[name] = tmp_path / f"{name}.csv"
        shuffled = frame.sample(frac=1, random_state=1).iloc[:, ::-1].rename(columns=str.upper)
        shuffled.to_csv(paths[name], sep=";", decimal=",", index=False, encoding="utf-8-sig")
    assert_same(tables.fit(**paths), world)


def test_one_table_gives_the_same_world_as_three(tables, world, assert_same):
    wide = tables.log.merge(tables.users).merge(tables.cards)
    assert_same(tables.fit(log=wide, users=None, cards=None), world)


@pytest.mark.parametrize("index", [" ", "Unnamed: 0", "__index_level_0__"])
def test_duplicates_of_a_timestamped_log_are_counted_and_change_nothing(
    tables, world, assert_same, tmp_path, index
):
    log = pd.concat([tables.log, tables.log[:700], tables.log[:50]], ignore_index=True)
    log.reset_index(names=index).to_csv(tmp_path / "log.csv", index=False)
    fitted = tables.fit(log=tmp_path / "log.csv")
    assert_same(fitted, world)
    assert FitReport.of(fitted).reading.dropped["duplicate of another row"] == 750


def test_without_a_timestamp_repeats_are_honest(tables):
    clicks = tables.log.drop(columns="timestamp").assign(view=tables.log.view > 35)
    report = FitReport.of(tables.fit(log=clicks, n_segments=1))
    assert report.rows_used == len(clicks)
    assert f"{clicks.duplicated().sum():,} duplicate rows were kept" in " ".join(
        str(report).split()
    )
    report = FitReport.of(tables.fit(log=clicks, n_segments=1, duplicates="drop"))
    assert report.rows_used == len(clicks.drop_duplicates())


@pytest.mark.parametrize("what", ["upload", "sign-up", "day"])
def test_a_time_that_is_not_the_view_s_leaves_repeats_honest(tables, what):
    clicks = tables.log.drop(columns="timestamp").assign(view=tables.log.view > 35)
    hours = {
        "upload": pd.factorize(clicks.card)[0],
        "sign-up": pd.factorize(clicks.user)[0],
        "day": clicks.index % 3 * 24,
    }
    clicks["created_at"] = pd.Timestamp("2024") + pd.to_timedelta(hours[what], "h")
    assert clicks.duplicated().any()
    assert FitReport.of(tables.fit(log=clicks, n_segments=1)).rows_used == len(clicks)


def test_na_is_an_id_where_a_feature_table_has_one_row_for_it(tables):
    renamed = {name: table.replace(["007", "c1"], "NA") for name, table in vars(tables).items()}
    fitted = tables.fit(**renamed)
    assert FitReport.of(fitted).rows_used == len(tables.log)
    assert "NA" in fitted.card_ids
    renamed["users"] = renamed["users"].replace("008", "NA")
    dropped = FitReport.of(tables.fit(**renamed)).reading.dropped
    assert dropped["no user id or card id"] == (tables.log.user == "007").sum()


def test_every_row_is_accounted_for(tables, world, assert_same):
    faulty = [(None, "c1", 1, 5), ("7", "c1", 2, 5), ("007", "c99", 3, 5), ("007", "c1", 4, "NA")]
    log = pd.concat([tables.log, pd.DataFrame(faulty, columns=tables.log.columns)])
    fitted = tables.fit(log=log)
    assert_same(fitted, world)
    reading = FitReport.of(fitted).reading
    assert (reading.read, list(reading.dropped.values())) == (4_004, [1, 1, 1, 1, 0])
    assert reading.joined == {"user": 4_002 / 4_003, "card": 4_002 / 4_003}
    assert FitReport.of(tables.fit(log=log, missing_reward="zero")).rows_used == 4_001


def test_the_filter_keeps_its_minute_in_any_unit(tables):
    log = tables.log.assign(view=tables.log.view / 8)
    enough = [log.groupby(key).view.transform("sum") >= 60 for key in ("user", "card")]
    seconds = tables.fit(log=log, reward_unit="s")
    assert FitReport.of(seconds).rows_used == (enough[0] & enough[1]).sum() < len(log)
    named = tables.fit(log=log.assign(viewMs=log.view * 1_000), reward="viewMs", model="linear")
    assert FitReport.of(named).rows_used == FitReport.of(seconds).rows_used


def test_the_filter_neither_empties_nor_skips_a_log_silently(tables):
    assert "unit is unknown" in FitReport.of(tables.fit(model="linear")).reading.notes[0]
    log = tables.log.rename(columns={"view": "view_ms"})
    misnamed = tables.fit(log=log, reward="view_ms", model="linear")
    assert "would drop 100%" in FitReport.of(misnamed).reading.notes[0]
    with pytest.raises(ValueError, match=r"No row is left.*--reward-unit"):
        tables.fit(reward_unit="ms")


def test_a_segment_without_positive_rewards_is_shifted(tables):
    old = tables.log.user.isin(tables.users.user[tables.users.age > 40])
    fitted = tables.fit(
        log=tables.log.assign(view=np.where(old, 0, tables.log.view - 100)), model="linear"
    )
    means = fitted.theta.thetas @ fitted.cards[fitted.scenarios["overlap"].targets].T
    np.testing.assert_allclose(means.max(axis=1), 1)
    np.testing.assert_allclose(np.sort(means.min(axis=1)), [0, 1], atol=1e-9)


def test_learned_segments_find_what_k_means_misses(tables):
    hobbies = np.random.default_rng(1).choice([0, 1], (len(tables.users), 1))
    users = tables.users.assign(a=hobbies, b=hobbies, c=hobbies)
    assert "no better than one taste" in FitReport.of(tables.fit(users=users)).verdict
    chosen = tables.fit(users=users, segments="auto")
    assert (chosen.model.n_kinds, FitReport.of(chosen).method) == (2, "learning")
    assert_recovers(tables, chosen)


def test_a_run_s_history_can_be_fitted():
    env = gym.make("SFVTransductive-v0", world="single", budget=1_500)
    problem = env.unwrapped.problem
    history = sfv_gym.run(env, Uniform(problem, seed=0), seed=0, history=True).history
    log = history_frame(history, problem)
    fitted = fit_world(log, user_id="user_id", card_id="card_id", reward="reward", n_segments=1)
    report = FitReport.of(fitted)
    assert set(report.columns["user"]) == set(problem.user_feature_names)
    assert set(report.columns["card"]) == set(problem.card_feature_names)
    assert fitted.noise == pytest.approx(0.1, rel=0.1)
    assert encode_users(fitted, log).shape == (1_500, 6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: {"reward": "views"}, "Did you mean 'view'"),
        (lambda t: {"reward": "user"}, "different columns"),
        (
            lambda t: {"users": t.users.assign(user="u" + t.users.user)},
            "do not join.*'000'.*'u000'",
        ),
        (lambda t: {"cards": pd.concat([t.cards, t.cards[3:4]])}, "repeated ids.*'c3'"),
        (lambda t: {"log": t.log.assign(view=["12 s", *t.log.view[1:]])}, "not a number.*'12 s'"),
        (lambda t: {"log": t.log.assign(view=["1,234", *range(3_999)])}, "ambiguous.*--decimal"),
        (lambda t: {"log": t.log.assign(view="1,234,567")}, "needs --decimal"),
        (lambda t: {"log": t.log.assign(view=pd.Timedelta(seconds=3))}, "duration.*seconds"),
        (lambda t: {"log": t.log.assign(view=3)}, "always 3"),
        (lambda t: {"log": t.log[:5]}, "Only 5 users"),
        (lambda t: {"users": None, "user_features": ["timestamp"]}, "changes between the rows"),
        (lambda t: {"kinds": {"aeg": "log"}}, "Did you mean 'age'"),
        (lambda t: {"user_id": None}, "--users needs --user-id"),
        (lambda t: {"propensity": "timestamp"}, "must be a probability"),
        (lambda t: {"log": t.log.assign(view=None)}, "always empty"),
        (lambda t: {"cards": None, "model": "linear", "n_segments": 1}, "tells the cards apart"),
        (lambda t: {"segments": "learnt"}, "Did you mean 'learned'"),
    ],
)
def test_bad_input_is_named(tables, change, message):
    with pytest.raises(ValueError, match=message):
        tables.fit(**change(tables))


@pytest.mark.skipif(not KUAIRAND.is_dir(), reason="the KuaiRand data is not beside the repository")
def test_kuairand():
    names = ("log", "user_features_pure", "video_features_basic_pure")
    files = [KUAIRAND / f"{name}.csv" for name in names]
    columns = {"user_id": "user_id", "card_id": "video_id", "reward": "is_click"}
    fitted = fit_world(*files, **columns, n_segments=1)
    log = pd.read_csv(files[0]).drop_duplicates()
    pairs = len(log.drop_duplicates(["user_id", "video_id"]))
    assert pairs - 100 < FitReport.of(fitted).rows_used < len(log)
    assert len(fitted.cards) == 7_583
    clicks = log.groupby(log.video_id.astype(str)).is_click
    rates = clicks.mean()[clicks.size() >= 100]
    means = pd.Series(fitted.means(slice(500)).mean(axis=0), fitted.card_ids)
    best = rates[means[rates.index].nlargest(10).index]
    # The raw rates still hold who saw each video, so the world's best ten are not quite theirs.
    assert best.mean() - rates.mean() > 0.75 * (rates.nlargest(10).mean() - rates.mean())


def test_means_that_are_cut_off_at_zero_keep_the_log_s_average():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"u": np.repeat(range(300), 30), "c": rng.integers(40, size=9000)})
    sums = rng.exponential(1, 300)[log.u] ** 2 + rng.exponential(1, 40)[log.c] ** 2 - 1.5
    log["r"] = (sums + rng.normal(0, 0.1, 9000)).clip(0)
    world = fit_world(log, user_id="u", card_id="c", reward="r")
    means, report = world.means(slice(None)), FitReport.of(world)
    assert report.link == "shift"
    assert (means == 0).mean() > 0.02
    shown = log.c.value_counts()[list(map(int, world.card_ids))]
    assert np.average(means.mean(axis=0), weights=shown) == pytest.approx(log.r.mean(), rel=0.001)
    assert "No column describes the users" in str(report)
    assert "join rate" not in str(report)


def test_new_users_may_have_only_the_words_for_missing_that_the_log_had(tables):
    users = tables.users.astype(object)
    users.loc[0, "age"] = "unknown"
    world = tables.fit(users=users, n_segments=1)
    usual = encode_users(world, pd.DataFrame({"age": ["unknown", None]}))
    assert usual[0, 0] == usual[1, 0]
    with pytest.raises(ValueError, match="'age' holds 'forty'"):
        encode_users(world, pd.DataFrame({"age": ["forty"]}))
    del world.source["schema"]["users"]["features"][0]["missing_words"]  # as earlier worlds lack it
    assert encode_users(world, pd.DataFrame({"age": ["unknown"]}))[0, 0] == usual[0, 0]


def test_a_dearer_kind_of_rare_purchase_is_not_wild():
    rng, n = np.random.default_rng(0), 30_000
    log = pd.DataFrame({"user": rng.integers(2_000, size=n), "card": rng.integers(5, size=n)})
    log["paid"] = rng.choice([0, 0.99, 9.99], n, p=[0.99, 0.009, 0.001])
    world = fit_world(log, user_id="user", card_id="card", reward="paid")
    assert FitReport.of(world).reading.capped == 0
