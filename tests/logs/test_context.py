"""Logs in which the better cards were shown on quiet days, or lower in the feed."""

import numpy as np
import pandas as pd
import pytest

from sfv_gym.logs import FitReport, LogSchema, fit_world, infer_log_schema

ROWS, COLUMNS = 30_000, {"user_id": "user", "card_id": "card", "reward": "reward"}
MONDAY = pd.Timestamp("2024-04-22")


def made_log(role, clicks=True, tilt=0.9, rows=ROWS):
    """Cards 10 to 19 are better, but mostly shown where the context halves every reward."""
    rng = np.random.default_rng(0)
    days, positions = 14 * rng.random(rows), rng.integers(1, 7, rows)
    poor = days % 7 >= 4 if role == "time" else positions > 3
    better = poor == (rng.random(rows) < tilt)
    factor = np.where(poor, 0.65, 1.35)
    means = np.where(better, 0.18, 0.14) * factor
    log = pd.DataFrame({"user": rng.integers(3_000, size=rows)})
    log["card"] = 10 * better + rng.integers(10, size=rows)
    log["reward"] = rng.random(rows) < means if clicks else rng.exponential(means)
    log["timestamp"] = (MONDAY + pd.to_timedelta(days, "D")).floor("s")
    return log.assign(position=positions), np.array([0.14, 0.18]) * factor.mean()


def halves(world):
    return world.means(slice(None)).mean(axis=0).reshape(2, 10).mean(axis=1)


@pytest.mark.parametrize("clicks", [True, False], ids=["clicks", "view times"])
@pytest.mark.parametrize(("role", "column"), [("time", "timestamp"), ("position", "position")])
def test_cards_are_rated_as_if_shown_at_the_average_time_and_position(role, column, clicks):
    log, truth = made_log(role, clicks)
    world = fit_world(log, **COLUMNS)
    np.testing.assert_allclose(halves(world), truth, atol=0.012)  # 2.5 standard errors
    report = FitReport.of(world)
    assert [name for name, one in report.context.items() if one.clear] == [column]
    assert f"adjusted for {role} ({column})" in " ".join(report.caveats)
    assert all(measure.alike for measure in report.resemblance.measures)
    worse, better = halves(fit_world(log, **COLUMNS, **{role: "none"}))
    assert worse > better + 0.02


def test_a_time_is_the_same_however_it_is_written(assert_same):
    log = made_log("time", rows=4_000)[0]
    times = log.timestamp.dt.floor("min")
    seconds = (times - pd.Timestamp(0)).dt.total_seconds().astype(int)
    first = fit_world(log.assign(timestamp=times), **COLUMNS)
    assert halves(first)[1] > halves(first)[0]
    forms = "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%Y-%m-%dT%H:%M:%SZ", "%d %b %Y %H:%M"
    for written in (seconds, 1_000 * seconds, *map(times.dt.strftime, forms)):
        assert_same(fit_world(log.assign(timestamp=written), **COLUMNS), first, 1e-4)


def test_a_spreadsheet_s_count_of_days_is_a_date_under_a_time_s_name():
    log, truth = made_log("time")
    days = (log.pop("timestamp") - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)
    world = fit_world(log.assign(viewed_at=days), **COLUMNS)
    np.testing.assert_allclose(halves(world), truth, atol=0.012)
    commas = days.astype(str).str.replace(".", ",")
    assert infer_log_schema(log.assign(when=commas), **COLUMNS).context["time"] == "when"
    for name in ("income", "watch_time_ms"):
        assert "time" not in infer_log_schema(log.assign(**{name: days}), **COLUMNS).context


def test_a_time_may_count_from_the_start_of_the_log():
    log, truth = made_log("time")
    log["timestamp"] = (log.timestamp - MONDAY).dt.total_seconds() * 1_000
    np.testing.assert_allclose(halves(fit_world(log, **COLUMNS)), truth, atol=0.012)


def test_no_outcome_is_taken_for_a_time_or_a_position():
    log = made_log("time", rows=2_000)[0]
    outcomes = log[list(COLUMNS.values())].assign(
        like=log.reward,
        liked_at=log.timestamp.where(log.reward),
        clicked_at=log.timestamp.where(log.reward, pd.Timestamp(0)),
        time=30.0 * log.reward,
        playback_position=30 * log.reward,
        pos=log.position.where(log.reward),
        uploaded=MONDAY + pd.to_timedelta(log.card, "D"),
    )
    assert infer_log_schema(outcomes, **COLUMNS).context == {}
    days = outcomes.assign(day=log.timestamp.dt.day, slot=log.position)
    assert infer_log_schema(days, **COLUMNS).context == {"time": "day", "position": "slot"}


def test_columns_of_other_names_can_be_named():
    log, truth = made_log("position")
    log["shelf"] = np.where(log.pop("position") > 3, "below", "top")
    world = fit_world(log, **COLUMNS, position="Shelf", time="none")
    np.testing.assert_allclose(halves(world), truth, atol=0.012)
    assert LogSchema.of(world).context == {"position": "shelf"}
    with pytest.raises(ValueError, match=r"'shelf'.*no number or date"):
        fit_world(log, **COLUMNS, time="shelf")
    with pytest.raises(ValueError, match="--time none"):
        fit_world(log.assign(timestamp=log.timestamp.dt.strftime("%j/%y")), **COLUMNS)
    with pytest.raises(ValueError, match="must not be the column of an id or the reward"):
        fit_world(log, **COLUMNS, position="reward")


def test_cards_that_never_changed_position_are_not_trusted():
    log = made_log("position", rows=8_000)[0]
    log = log.assign(position=1 + log.card, reward=log.reward | (log.card < 3))
    report = FitReport.of(fit_world(log, **COLUMNS))
    assert (report.trust, report.context["position"].adjusted) == ("partly", False)
    assert "cannot be told from that of its position" in report.verdict


def test_a_full_table_is_adjusted_too_if_its_cards_stood_at_different_positions():
    rng = np.random.default_rng(1)
    user, card = np.indices((300, 6)).reshape(2, -1)
    position = (np.arange(6) + rng.normal(0, 2, (300, 6))).argsort().argsort().ravel()
    rating = rng.normal(0.2 * card - 0.6 * position, 0.5)
    log = pd.DataFrame({"user": user, "card": card, "reward": rating, "position": position})
    means = fit_world(log, **COLUMNS).means(slice(None)).mean(axis=0)
    design = np.column_stack([np.eye(6)[card], np.eye(6)[position][:, 1:]])
    exact = np.linalg.lstsq(design, rating, rcond=None)[0][:6]
    np.testing.assert_allclose(means - means.mean(), exact - exact.mean(), atol=0.05)
    assert means[-1] - means[0] == pytest.approx(1, abs=0.15)


def test_a_position_or_a_day_may_be_minus_one():
    log, truth = made_log("position")
    log = log.assign(position=log.position - 2, day=log.pop("timestamp").dt.day % 3 - 1)
    world = fit_world(log, **COLUMNS)
    assert set(FitReport.of(world).context) == {"day", "position"}
    np.testing.assert_allclose(halves(world), truth, atol=0.012)


@pytest.mark.parametrize(
    "form", ["%m/%d/%y %H:%M", "%d/%m/%y %H:%M", "%d.%m.%Y, %H:%M", "%Y%m%d%H%M%S", "%Y%m%d%H%M"]
)
def test_short_years_and_dates_in_digits_are_dates(form, assert_same):
    log = made_log("time", rows=2_000)[0]
    log["timestamp"] = log.timestamp.dt.floor("min")
    plain, other = (log.timestamp.dt.strftime(one) for one in ("%Y-%m-%d %H:%M", form))
    worlds = (fit_world(log.assign(timestamp=times), **COLUMNS) for times in (plain, other))
    assert_same(*worlds, tolerance=1e-3)


def test_an_outcome_is_no_event():
    log = made_log("time", rows=2_000)[0]
    clicked_at = log.pop("timestamp").where(log.reward)
    log = log.assign(clicked_at=clicked_at, time=30.0 * log.reward, click_timestamp=1 * log.reward)
    assert infer_log_schema(log, **COLUMNS).event is None


def test_the_best_named_column_is_the_time():
    log, rng = made_log("time", rows=2_000)[0], np.random.default_rng(0)
    log["session"] = rng.integers(10**9, 2 * 10**9, len(log))
    loaded = log.assign(loaded_at=MONDAY + pd.to_timedelta(log.index, "s"))
    assert infer_log_schema(loaded, **COLUMNS).time == "timestamp"
    for table, name in (loaded, "time"), (log, "viewed_at"):
        assert infer_log_schema(table.rename(columns={"timestamp": name}), **COLUMNS).time == name


def test_a_few_gaps_are_allowed_wherever_they_stand():
    log = made_log("time", rows=4_000)[0]
    log = pd.concat([log[:200].drop(columns=["timestamp", "position"]), log[200:]])
    for rows in (log, log[::-1]):
        schema = infer_log_schema(rows, **COLUMNS)
        assert schema.context == {"time": "timestamp", "position": "position"}


def test_a_page_s_timestamp_shows_duplicates_but_not_where_it_is_empty():
    log = made_log("time", rows=2_000)[0].assign(user=np.arange(2_000) // 8)
    log["timestamp"] = log.groupby("user").timestamp.transform("first").where(log.user >= 5)
    log = log.drop_duplicates(["user", "card"])
    reading = FitReport.of(fit_world(pd.concat([log, log[:20], log[-70:]]), **COLUMNS)).reading
    assert reading.dropped["duplicate of another row"] == 70


@pytest.mark.parametrize("user_id", ["user", None])
def test_views_that_share_a_coarse_stamp_by_chance_are_no_duplicates(user_id):
    rng, n = np.random.default_rng(0), 4_000
    log = pd.DataFrame({"card": rng.integers(2, size=n), "reward": rng.random(n) < 0.1})
    log["timestamp"] = MONDAY + pd.to_timedelta(rng.integers(50, size=n), "h")
    if user_id:
        log["user"] = rng.integers(20, size=n)
    world = fit_world(log, **COLUMNS | {"user_id": user_id})
    assert FitReport.of(world).reading.used == n


def test_the_time_is_neither_an_outcome_nor_a_sign_up_and_a_job_is_no_position():
    rng, n = np.random.default_rng(0), 3_000
    log = pd.DataFrame({"user": range(n), "card": rng.integers(3, size=n)})
    log["reward"] = rng.random(n) < 0.1 + 0.2 * log.card
    log["mailed"] = MONDAY + pd.to_timedelta(rng.random(n), "D")
    log["last_seen"] = MONDAY + pd.to_timedelta(rng.random(n) + 7 * log.reward, "D")
    assert infer_log_schema(log, **COLUMNS).time == "mailed"
    signed_up = log.rename(columns={"mailed": "signup_at"}).assign(day=log.user % 7)
    assert infer_log_schema(signed_up, **COLUMNS).time == "day"
    log = log.assign(user=log.user // 6, position=np.where(log.user < n / 2, "cook", "pilot"))
    schema = infer_log_schema(log, **COLUMNS)
    assert (schema.position, [*schema.users.columns]) == (None, ["position"])


def test_a_slow_drift_is_not_left_to_cards_that_each_ran_for_a_week():
    rng, n = np.random.default_rng(0), 40_000
    card, appeal = rng.integers(30, size=n), 0.15 * rng.normal(size=30)
    days = np.linspace(0, 60, 30)[card] + 7 * rng.random(n)
    log = pd.DataFrame({"user": rng.integers(2_000, size=n), "card": card})
    log["reward"] = rng.gamma(2, np.exp(appeal[card] - days / 50))
    log["timestamp"] = (MONDAY + pd.to_timedelta(days, "D")).floor("s")
    means = fit_world(log, **COLUMNS).means(slice(None)).mean(axis=0)
    assert np.corrcoef(np.log(means), appeal)[0, 1] > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_rare_purchases_keep_their_mean_beside_a_time_that_has_no_effect(seed):
    rng, n = np.random.default_rng(seed), 40_000
    log = pd.DataFrame({"user": rng.integers(4_000, size=n), "card": rng.integers(8, size=n)})
    log["reward"] = (rng.random(n) < 0.0006 * (1 + log.card)) * rng.lognormal(3, 0.7, n)
    log["timestamp"] = 1_700_000_000 + rng.integers(60 * 86_400, size=n)
    means = fit_world(log, **COLUMNS).means(slice(None))
    assert means.mean() == pytest.approx(log.reward.mean(), rel=0.1)


@pytest.mark.parametrize("cause", ["age", "date"])
def test_a_fall_with_a_card_s_age_is_told_from_a_fall_with_the_date(cause):
    rng, n = np.random.default_rng(0), 40_000
    card, appeal, age = rng.integers(40, size=n), 0.3 * rng.normal(size=40), 10 * rng.random(n)
    days = 25 * rng.random(40)[card] + age
    log = pd.DataFrame({"user": rng.integers(2_000, size=n), "card": card})
    log["reward"] = rng.gamma(2, np.exp(appeal[card] - 0.08 * (age if cause == "age" else days)))
    log["timestamp"] = (MONDAY + pd.to_timedelta(days, "D")).floor("s")
    means = fit_world(log, **COLUMNS).means(slice(None)).mean(axis=0)
    assert np.corrcoef(np.log(means), appeal)[0, 1] > 0.9
    assert means.mean() == pytest.approx(log.reward.mean(), rel=0.05)


def test_a_rank_is_a_position_unless_it_is_a_user_s_or_a_card_s():
    log = made_log("position", rows=4_000)[0]
    places = log.pop("position")
    for rank, found in ((places, "rank"), (log.user % 5, None), (log.card + 1, None)):
        assert infer_log_schema(log.assign(rank=rank), **COLUMNS).position == found


@pytest.mark.parametrize("fading", [0, 0.7, -0.7])
def test_cards_that_run_one_after_another_keep_their_differences(fading):
    rng, n = np.random.default_rng(0), 50_000
    card, appeal, age = rng.integers(40, size=n), 0.3 * rng.normal(size=40), rng.exponential(3, n)
    log = pd.DataFrame({"user": rng.integers(2_000, size=n), "card": card})
    log["reward"] = rng.random(n) < 0.12 * np.exp(appeal[card] + fading * np.exp(-age / 3))
    log["timestamp"] = (MONDAY + pd.to_timedelta(7 * card + age, "D")).floor("s")
    means = fit_world(log, **COLUMNS).means(slice(None)).mean(axis=0)
    assert np.corrcoef(np.log(means), appeal)[0, 1] > 0.85


@pytest.mark.parametrize("clicks", [True, False], ids=["clicks", "view times"])
def test_cards_get_no_credit_for_the_arm_of_a_test_that_showed_them(clicks):
    log, truth = made_log("position", clicks)
    log["ab_group"] = np.where(log.pop("position") > 3, "control", "treatment")
    world = fit_world(log, **COLUMNS)
    np.testing.assert_allclose(halves(world), truth, atol=0.012)
    assert "adjusted for arm (ab_group)" in " ".join(FitReport.of(world).caveats)
    worse, better = halves(fit_world(log, **COLUMNS, arm="none"))
    assert worse > better + 0.02


def test_an_arm_is_neither_a_user_s_nor_a_card_s_nor_one_of_many_versions():
    log = made_log("time", rows=4_000)[0]
    for variant in (log.user % 2, log.card % 2, log.card * 6 + log.position):
        assert infer_log_schema(log.assign(variant=variant), **COLUMNS).arm is None
    assert infer_log_schema(log.assign(variant=log.position), **COLUMNS).arm == "variant"


@pytest.mark.parametrize("rule", ["clicked", "not clicked", "by chance"])
def test_cards_that_are_shown_again_for_their_first_reward_get_no_credit_for_it(rule):
    """All cards are clicked at 0.3, but each person has likings of their own."""
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"user": np.arange(ROWS) // 20, "card": np.arange(ROWS) % 20})
    likings = rng.choice([0.05, 0.55], ROWS)
    log = log.assign(reward=rng.random(ROWS) < likings, day=rng.integers(7, size=ROWS))
    again = {"clicked": log.reward, "not clicked": ~log.reward}.get(rule, rng.random(ROWS) < 0.3)
    later = log.assign(reward=rng.random(ROWS) < likings, day=log.day + 1)[again & (log.card < 10)]
    world = fit_world(pd.concat([later, log]), **COLUMNS, model="effects")
    np.testing.assert_allclose(halves(world), 0.3, atol=0.012)
    kept = ROWS + len(later) * (rule == "by chance")
    assert FitReport.of(world).rows_used == pytest.approx(kept, abs=1)  # a pair may span two parts


def test_a_replay_within_seconds_is_a_repeat():
    log = made_log("time", clicks=False, rows=10_000)[0].drop_duplicates(["user", "card"])
    later = log[log.card < 5].assign(reward=0.01, timestamp=log.timestamp + pd.Timedelta("5s"))
    assert FitReport.of(fit_world(pd.concat([later, log]), **COLUMNS)).rows_used == len(log)


def test_an_arm_gets_no_credit_for_showing_people_what_they_like():
    rng = np.random.default_rng(0)
    user, treated = rng.integers(2_000, size=ROWS), rng.random(ROWS) < 0.5
    liked = 2 * (user % 2) + rng.integers(2, size=ROWS)
    card = np.where(treated, liked, rng.integers(20, size=ROWS))
    log = pd.DataFrame({"user": user, "card": card, "old": user % 2, "arm": treated})
    log["reward"] = rng.exponential(np.where(card // 2 == user % 2, 30, 10))
    means = np.sort(fit_world(log, **COLUMNS).means(slice(None))).mean(axis=0)
    np.testing.assert_allclose([means[:-2].mean(), means[-2:].mean()], [10, 30], rtol=0.04)


def test_a_few_bots_do_not_set_the_world():
    log, truth = made_log("position", tilt=0.5)
    bots = log[:10_000].assign(user=-1 - log.user % 5, reward=log.card == 0)
    log = pd.concat([log, bots])[[*COLUMNS.values()]]
    means = fit_world(log, **COLUMNS).means(slice(None)).mean(axis=0)
    np.testing.assert_allclose(means, truth.repeat(10), atol=0.03)
    kept = fit_world(log, **COLUMNS, wild_rewards="keep")
    assert kept.means(slice(None)).mean(axis=0).argmax() == 0


def test_a_position_that_rises_with_the_reward_is_an_outcome():
    log = made_log("time", rows=4_000)[0]
    assert (
        infer_log_schema(log.assign(position=log.position * log.reward), **COLUMNS).position is None
    )


def test_a_number_is_one_feature_however_it_is_written():
    log = made_log("time", rows=4_000)[0]
    log["age"] = (18 + log.user % 40).astype(str) + np.where(log.index % 2, ".0", "")
    assert infer_log_schema(log, **COLUMNS).users.names == ["age"]
