from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sfv_gym
from sfv_gym.logs import FitReport, encode_cards, encode_users, fit_world, infer_log_schema


def test_choices_are_reported_and_can_be_overridden(tables):
    cards = tables.cards.assign(
        author_id=np.arange(36) * 1_001, flat=1, style=["rare", *["a", "b"] * 17, None]
    )
    fitted = tables.fit(cards=cards, kinds={"Length": "log", "tags": "skip"}, n_segments=1)
    assert fitted.card_feature_names == ("constant", "log(length)", "style=a", "style=b")
    assert FitReport.of(fitted).columns["card"] == {
        "author_id": "left out: an identifier, free text, or numbers with a unit",
        "flat": "left out: constant",
        "length": "log of a heavy-tailed number",
        "style": "category: 2 of 4 levels",
        "tags": "left out: as asked",
    }
    fitted = tables.fit(cards=cards, card_features=["style"], min_share=0, n_segments=1)
    assert "style=rare" in fitted.card_feature_names


def test_a_saved_world_encodes_raw_columns(tables, world, tmp_path):
    world.save(tmp_path / "world.npz")
    loaded = tmp_path / "world.npz"
    own = tables.cards.set_index("card").loc[list(world.card_ids)]
    np.testing.assert_array_equal(encode_cards(loaded, own), world.cards)

    longest, shortest = tables.cards.length.max(), tables.cards.length.min()
    new = pd.DataFrame({"TAGS": ["[2, 99]", None], "length": [longest, shortest]})
    expected = [[1, 1, 0, 1, 0, 0, 0, 0], [1, 0, 0, 0, 0, 0, 0, 0]]
    np.testing.assert_allclose(encode_cards(loaded, new), expected)
    with pytest.raises(ValueError, match="Unknown column 'tags'"):
        encode_cards(loaded, new[["length"]])


def test_encoded_rows_line_up_with_a_large_table(tables, world, tmp_path):
    ages = np.r_[np.nan, np.arange(300_000.0)]
    encoded = encode_users(world, pd.DataFrame({"age": ages}))
    np.testing.assert_array_equal(encoded[:, 0], np.r_[tables.users.age.median(), ages[1:]])
    pd.DataFrame({"age": ages, "note": "x" * 80}).to_csv(tmp_path / "new.csv")
    np.testing.assert_array_equal(encode_users(world, tmp_path / "new.csv"), encoded)


def test_a_world_of_format_1_keeps_its_encoding_and_its_report():
    path = Path(__file__).with_name("fitted-format-1.npz")
    world = sfv_gym.World.load(path)
    assert world.user_feature_names == ("band=1824", "band=2534")
    assert encode_users(path, pd.DataFrame({"band": ["25_34"]})).tolist() == [[0, 1]]
    np.testing.assert_array_equal(
        encode_cards(path, pd.DataFrame({"card": world.card_ids})), world.cards
    )
    report = FitReport.of(path)
    assert (report.rows_used, len(report.segments)) == (200, 2)
    assert "fit the log again" in report.to_html()


@pytest.mark.parametrize("user_id", ["user", None])
@pytest.mark.parametrize("reward", ["click", "watch_s", "dwell"])
def test_with_one_row_for_each_user_an_outcome_is_no_feature(user_id, reward):
    rng, n = np.random.default_rng(0), 5_000
    age, phone = rng.integers(18, 70, n), rng.integers(2, size=n)
    card = rng.integers(8, size=n) + 2 * phone  # aimed by the phone, which is a feature
    click = rng.random(n) < 0.05 + 0.04 * card + age / 300
    log = pd.DataFrame({"user": range(n), "age": age, "phone": phone, "card": card})
    log = log.assign(click=click, watch_s=click * rng.exponential(20, n))
    log["dwell"] = rng.exponential(2, n) + log.watch_s
    schema = infer_log_schema(log, user_id=user_id, card_id="card", reward=reward)
    assert [*schema.users.columns] == ["age", "phone"]


@pytest.mark.parametrize("users", [3_900, 1_000])
def test_a_seldom_filled_outcome_is_no_feature_where_users_come_back(users):
    rng, n = np.random.default_rng(0), 4_000
    log = pd.DataFrame({"user": np.arange(n) % users, "card": rng.integers(3, size=n)})
    log["click"] = rng.random(n) < 0.2
    log["order"] = np.where(log.click & (log.index < users), rng.gamma(3, 20, n), np.nan)
    schema = infer_log_schema(log, user_id="user", card_id="card", reward="click")
    assert schema.users.notes["order"] == "left out: an outcome"


def test_a_world_is_not_trusted_where_a_confounder_may_have_been_left_out():
    rng, n = np.random.default_rng(0), 8_000
    vip = rng.random(n) < 0.3
    log = pd.DataFrame({"user": range(n), "vip": vip, "click": rng.random(n) < 0.05 + 0.45 * vip})
    log["card"] = 1 * (rng.random(n) < 0.4 + 0.35 * vip)
    report = FitReport.of(fit_world(log, user_id="user", card_id="card", reward="click"))
    assert report.trust == "partly"
    assert "vip was taken for an outcome" in report.verdict


def test_a_feature_by_which_cards_were_aimed_is_kept_where_some_users_come_back():
    rng, n = np.random.default_rng(0), 6_000
    user, age = np.arange(n) % 5_000, rng.integers(18, 70, 5_000)
    log = pd.DataFrame({"user": user, "age": age[user], "seconds": rng.gamma(4, age[user])})
    log["card"] = 1 * (rng.random(n) < 0.3 + log.age / 200)
    schema = infer_log_schema(log, user_id="user", card_id="card", reward="seconds")
    assert [*schema.users.columns] == ["age"]


@pytest.mark.parametrize("column", ["relevance", "likes_so_far"])
def test_a_card_s_score_or_running_count_is_no_feature_of_a_user(column):
    rng, n = np.random.default_rng(0), 20_000
    rates, card = np.linspace(0.05, 0.4, 10), rng.integers(10, size=n)
    log = pd.DataFrame({"card": card, "click": rng.random(n) < rates[card]})
    log["credit_score"] = rng.normal(600 + 40 * (card % 3), 50)  # by which cards were aimed
    noise = rng.lognormal(0, 0.4, n) if column == "relevance" else np.linspace(5_000, 6_000, n)
    world = fit_world(log.assign(**{column: rates[card] * noise}), card_id="card", reward="click")
    assert list(world.user_feature_names) == ["credit_score"]
    np.testing.assert_allclose(world.means(slice(None)).mean(axis=0), rates, atol=0.03)
    assert f"{column} was taken for a count or a score" in FitReport.of(world).verdict
