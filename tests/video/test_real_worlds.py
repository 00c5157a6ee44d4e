"""Worlds from labelled tables and from logs."""

from types import SimpleNamespace
from urllib.error import URLError

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from agents import Uniform
from sfv_gym import World, run
from sfv_gym.video import make_world
from sfv_gym.video.worlds.arrivals import ArrivalOrder

ROWS, SORTED = np.arange(90.0)[:, None], np.repeat(["c", "a", "b"], 30)
LOG = pd.DataFrame({"video": [7, 8, 7, 9, 8, 9, 9], "seconds": [1, 2, 3, 0, 2, 0, 90]})


def make(world, **settings):
    env = gym.make("SFVTransductive-v0", world=world, **settings).unwrapped
    env.reset(seed=0)
    return env


def replay(log=LOG, **options):
    return World.from_log(log, card_id="video", reward="seconds", **options)


def test_each_row_keeps_its_class_and_a_sorted_table_is_held_out_evenly():
    world = World.from_labels(ROWS, SORTED, right=0.4, wrong=0.05)
    labels = SORTED[world.users[:, 0].astype(int)]
    assert (
        world.means(slice(None)) == np.where(labels[:, None] == ["a", "b", "c"], 0.4, 0.05)
    ).all()
    assert (world.card_ids, world.goal.k, world.n_scored) == (("a", "b", "c"), 1, 30)
    assert set(labels[world.n_explored :]) == set(labels[: world.n_explored]) == {"a", "b", "c"}
    assert set(make(world).step_batch(np.zeros(500, int))) == {0, 1}


def test_text_features_get_a_column_for_each_level():
    table = pd.DataFrame({"age": [20, 30, 40], "town": ["x", "y", "x"]}, index=[5, 3, 9])
    world = World.from_labels(table, pd.Series([1, 0, 1], table.index), seed=None)
    assert world.user_feature_names == ("age", "town_x", "town_y")
    assert world.users.tolist() == [[20, 1, 0], [30, 0, 1], [40, 1, 0]]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (SORTED[1:], {}, r"shape \(90,\)"),
        ([None, *SORTED[1:]], {}, "no class in row 0"),
        (["a"] * 90, {}, "from 2 to"),
        (SORTED, {"right": 0.1, "wrong": 0.2}, "wrong"),
        (SORTED, {"n_scored": 0}, "n_scored"),
        (SORTED, {"one_pass": True, "budget": 61}, "at most 60"),
    ],
)
def test_a_wrong_table_is_refused(labels, options, message):
    with pytest.raises(ValueError, match=message):
        World.from_labels(ROWS, labels, **options)


@pytest.mark.parametrize("width", [1, 4])
def test_one_pass_brings_each_user_once_to_each_episode(width):
    world = World.from_labels(ROWS, SORTED, one_pass=True)
    arrivals = ArrivalOrder(world, np.random.default_rng(0), width)
    who = np.r_[arrivals.draw(7), arrivals.draw(world.budget * width - 7)].reshape(-1, width)
    assert (np.sort(who, axis=0) == np.arange(60)[:, None]).all()
    assert len(set(who[0])) == width


def test_digits_needs_no_download_and_the_seed_chooses_who_is_held_out():
    first, second = make_world("digits"), make_world("digits", 1)
    assert (first.users.shape, first.card_ids) == ((1797, 64), tuple("0123456789"))
    assert not np.array_equal(first.scored_users, second.scored_users)
    assert make_world("digits", world_options={"one_pass": True}).budget == 1198


def test_openml_is_fetched_by_number_and_says_when_it_is_offline(monkeypatch):
    def fetch(*, data_id, as_frame):
        if data_id == 2:
            raise URLError("no route")
        data = pd.DataFrame({"x": [1, np.nan, 5], "y": pd.Categorical(["p", None, "q"])})
        target = pd.Series(["a", "b", "a"], dtype="category") if data_id == 1 else data["x"]
        return SimpleNamespace(data=data, target=target)

    monkeypatch.setattr("sklearn.datasets.fetch_openml", fetch)
    assert sorted(make("openml:1").world.users.tolist()) == [[1, 1, 0], [3, 0, 0], [5, 0, 1]]
    for name, message in (("2", "not be downloaded"), ("3", "not a classif"), ("x", "its number")):
        with pytest.raises(ValueError, match=message):
            make_world(f"openml:{name}")


@pytest.mark.parametrize("saved", [False, True])
def test_a_view_is_one_of_its_own_card_s_even_where_means_tie(saved, tmp_path):
    replay().save(tmp_path / "log.npz")
    env = make(tmp_path / "log.npz" if saved else replay(), budget=20_000)
    assert env.world.card_ids == ("7", "8", "9")
    assert env.means([0])[0] == pytest.approx([2, 2, 30])
    for card, logged in enumerate(({1, 3}, {2}, {0, 90})):
        rewards = env.step_batch(np.full(6000, card))
        assert set(rewards) == {env.step(card)[1] for _ in range(50)} == logged
        assert rewards.mean() == pytest.approx(env.means([0])[0, card], rel=0.05)


def test_a_log_s_cards_go_by_id_and_a_file_gives_the_same_world(tmp_path):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    cards = pd.DataFrame({"video": [9, 5, 8, 7], "length": [90, 50, 80, 70]})
    for log, described in ((LOG, cards), (tmp_path / "log.csv", cards.set_index("video"))):
        world = replay(log, cards=described, users=ROWS)
        assert world.cards.ravel().tolist() == [70, 80, 90]
        assert world.means([89])[0] == pytest.approx([2, 2, 30])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log": LOG.assign(seconds=[None, *range(6)])}, "1 rows of the log have no"),
        ({"log": LOG[["video"]]}, "seconds"),
        ({"cards": pd.DataFrame({"video": [7, 8], "x": 1})}, "such as '9'"),
        ({"min_views": 3}, "two cards or more"),
    ],
)
def test_a_wrong_log_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        replay(**options)


@pytest.mark.parametrize(("n_cards", "k"), [(2, 1), (9, 4), (10, 5), (60, 10)])
def test_the_default_k_suits_the_catalogue(n_cards, k):
    means = np.random.default_rng(0).random((50, n_cards))
    env = make(World.from_table(None, None, means))
    assert env.problem.k == k
    assert abs(run(env, Uniform(env.problem), steps=0).metrics["lift"]) < 1e-9


def test_a_k_that_covers_every_card_gives_no_lift_to_rank_on():
    env = make(replay(), k=3)
    assert np.isnan(run(env, Uniform(env.problem), steps=0).metrics["lift"])
    assert "lift" not in {*env.describe().leading, *env.describe().metrics}


def test_a_gap_in_labelled_rows_is_named_by_its_row_before_the_shuffle():
    features = pd.DataFrame({"town": ["x", "y"] * 30, "age": np.where(np.arange(60) == 7, None, 1)})
    with pytest.raises(ValueError, match="features has NaN or an infinite value at row 7,"):
        World.from_labels(features.astype({"age": float}), np.arange(60) % 2)


def test_a_card_that_is_described_twice_is_named():
    cards = pd.DataFrame({"video": [7, 8, 9, 9], "length": range(4)})
    with pytest.raises(ValueError, match="more than one row for the card '9'"):
        World.from_log(LOG, card_id="video", reward="seconds", cards=cards)
