"""Fits to logs of worlds whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import variation
from sklearn.metrics import adjusted_rand_score

from sfv_gym.logs import FitReport, fit_world
from sfv_gym.logs.models import shrinkage
from sfv_gym.logs.reading import dataset

N_USERS, N_CARDS = 600, 200


def fit(who, shown, rewards, users=None, cards=None, columns=None, **options):
    log = pd.DataFrame({"user": who, "card": shown, "reward": rewards, **(columns or {})})
    tables = [
        None if table is None else pd.DataFrame(table).rename_axis(key)
        for key, table in (("user", users), ("card", cards))
    ]
    return fit_world(log, *tables, user_id="user", card_id="card", reward="reward", **options)


def card_means(world):
    assert world.card_ids == tuple(map(str, range(len(world.cards))))
    return world.means(slice(None)).mean(axis=0)


def random_pairs(rng, rows, n_cards=N_CARDS):
    return rng.integers(N_USERS, size=rows), rng.integers(n_cards, size=rows)


KINDS = {
    "shift": (lambda score: score, lambda rng, mean: rng.normal(mean, 1.5)),
    "odds": (expit, lambda rng, mean: rng.random(len(mean)) < mean),
    "scale": (
        lambda score: 20 * np.exp(score),
        lambda rng, mean: (
            mean * (rng.random(len(mean)) > 0.3) * rng.exponential(1 / 0.7, len(mean))
        ),
    ),
}


@pytest.mark.parametrize("link", KINDS)
def test_a_world_is_as_varied_as_the_truth_and_closer_to_it_than_the_cards_own_means(link):
    rng, (mean, draw) = np.random.default_rng(0), KINDS[link]
    topic = rng.integers(2, size=400)
    effects, levels = 0.3 * topic + rng.normal(0, 0.4, 400), rng.normal(0, 0.5, N_USERS)
    truth = mean(levels[:, None] + effects)
    who, shown = random_pairs(rng, 8_000, 400)
    rewards = draw(rng, truth[who, shown])
    world = fit(who, shown, rewards, cards={"topic": topic})
    assert world.model.link == link
    assert world.rewards == {"shift": "gaussian", "odds": "clicks", "scale": "heavy_tailed"}[link]

    fitted, own = card_means(world), np.bincount(shown, rewards) / np.bincount(shown)
    assert np.std(fitted - truth.mean(axis=0)) < 0.85 * np.std(own - truth.mean(axis=0))
    means = world.means(slice(None))
    assert fitted.std() == pytest.approx(truth.mean(axis=0).std(), rel=0.12)
    assert means.mean(axis=1).std() == pytest.approx(truth.mean(axis=1).std(), rel=0.15)
    drawn = world.draw(means, rng)
    assert drawn.mean() == pytest.approx(rewards.mean(), abs=0.03 * rewards.std())
    assert drawn.std() == pytest.approx(rewards.std(), rel=0.08)
    assert np.mean(drawn == 0) == pytest.approx(np.mean(rewards == 0), abs=0.02)
    assert all(measure.alike for measure in FitReport.of(world).resemblance.measures)


@pytest.mark.parametrize("link", KINDS)
def test_user_levels_undo_a_recommender_that_keeps_some_cards_for_heavy_viewers(link):
    rng, (mean, draw) = np.random.default_rng(1), KINDS[link]
    levels, effects = rng.normal(0, 1, N_USERS), rng.normal(0, 0.3, 40)
    truth = mean(levels[:, None] + effects)
    who = rng.integers(N_USERS, size=20_000)
    favoured = (levels[who] > 0) == (rng.random(len(who)) < 0.9)
    shown = 20 * favoured + rng.integers(20, size=len(who))
    rewards = draw(rng, truth[who, shown])

    def bias(means):
        errors = means - truth.mean(axis=0)
        return abs(errors[20:].mean() - errors[:20].mean())

    own = np.bincount(shown, rewards) / np.bincount(shown)
    assert bias(card_means(fit(who, shown, rewards))) < 0.1 * bias(own)


def test_view_times_keep_their_spread_when_each_user_has_few_views():
    rng, (mean, draw) = np.random.default_rng(10), KINDS["scale"]
    levels, effects = rng.normal(0, 0.8, 3_000), rng.normal(0, 0.35, 500)
    who, shown = rng.integers(3_000, size=15_000), rng.integers(500, size=15_000)
    fitted = card_means(fit(who, shown, draw(rng, mean(levels[who] + effects[shown]))))
    assert variation(fitted) == pytest.approx(variation(mean(effects)), rel=0.1)


def test_cards_that_heavy_viewers_get_may_really_be_better():
    rng = np.random.default_rng(11)
    levels, effects = rng.normal(0, 0.8, 3_000), rng.normal(0, 0.3, 800) + np.repeat([0, 0.5], 400)
    who = rng.integers(3_000, size=15_000)
    shown = 400 * ((levels[who] > 0) == (rng.random(15_000) < 0.9)) + rng.integers(400, size=15_000)
    fitted = card_means(fit(who, shown, rng.normal(levels[who] + effects[shown], 1.5)))
    assert fitted[400:].mean() - fitted[:400].mean() == pytest.approx(0.5, abs=0.1)


def test_propensities_that_are_the_same_for_everybody_change_nothing():
    rng = np.random.default_rng(2)
    chances = 0.7 ** np.arange(12) / np.sum(0.7 ** np.arange(12))
    who, shown = rng.integers(N_USERS, size=3_000), rng.choice(12, 3_000, p=chances)
    log = who, shown, rng.normal(shown % 3, 1)
    weighted = card_means(fit(*log, columns={"p": chances[shown]}, propensity="p"))
    np.testing.assert_allclose(weighted, card_means(fit(*log)), atol=1e-6)


def test_propensities_undo_a_recommender_that_knows_each_user_s_own_taste():
    rng = np.random.default_rng(2)
    # Half of the cards divide opinion, and the recommender shows those to their fans.
    truth = rng.normal(0, 0.3, 20) + rng.normal(size=(N_USERS, 20)) * (np.arange(20) < 10)
    chances = np.exp(truth) / np.exp(truth).sum(axis=1, keepdims=True)
    who = rng.integers(N_USERS, size=20_000)
    shown = (chances[who].cumsum(axis=1) < rng.random((len(who), 1))).sum(axis=1)
    log = who, shown, rng.normal(truth[who, shown], 0.5)
    plain = card_means(fit(*log))
    weighted = card_means(fit(*log, columns={"p": chances[who, shown]}, propensity="p"))
    assert np.abs(plain - truth.mean(axis=0)).max() > 0.5
    np.testing.assert_allclose(weighted, truth.mean(axis=0), atol=0.15)


@pytest.mark.parametrize(
    ("mean", "trust", "tastes"),
    [
        (lambda group, card: 5 + 0 * group, "no", False),
        (lambda group, card: 5 + 3 * group, "no", False),
        (lambda group, card: 5 + 3 * group + card, "yes", False),
        (lambda group, card: (5 + 15 * group) * (1 + card / 4), "yes", False),
        (lambda group, card: 5 + (2 * group - 1) * card, "yes", True),
    ],
    ids=["noise", "levels", "levels and cards", "levels times cards", "tastes alone"],
)
def test_the_verdict_tells_levels_cards_and_tastes_apart(mean, trust, tastes):
    rng = np.random.default_rng(3)
    group, appeal = rng.integers(2, size=N_USERS), rng.uniform(-2, 2, 30)
    who, shown = random_pairs(rng, 4_000, 30)
    rewards = rng.normal(mean(group[who], appeal[shown]), 1)
    world = fit(who, shown, rewards, {"group": group}, {"appeal": appeal})
    report = FitReport.of(world)
    assert (report.trust, report.segments_help) == (trust, tastes)
    assert world.model.n_kinds == 1 + tastes
    assert report.held_out.segmented == pytest.approx(1 - 1 / rewards.var(), abs=0.04)
    assert str(report).startswith("Do not trust" if trust == "no" else "This world can be trusted")
    assert ("sfv-gym bench" in str(report)) == (trust == "yes")


def test_a_linear_world_that_lacks_the_cards_own_effects_is_called_unlike_its_log():
    rng = np.random.default_rng(4)
    length, own = rng.random(N_CARDS), rng.normal(size=N_CARDS)
    who, shown = random_pairs(rng, 6_000)
    rewards = rng.normal(5 + length[shown] + own[shown], 1)
    report = FitReport.of(fit(who, shown, rewards, cards={"length": length}, model="linear"))
    assert report.trust == "partly"
    assert "differs from held-out rows in the spread of the cards' means" in report.verdict


def test_cards_with_few_views_are_not_to_be_picked_singly():
    rng = np.random.default_rng(5)
    who, shown = random_pairs(rng, 24_000, 4_000)
    report = FitReport.of(fit(who, shown, rng.normal(rng.normal(0, 0.3, 4_000)[shown], 1)))
    assert report.known == pytest.approx(0.35, abs=0.08)  # 6 views: 0.54 / 1.54
    assert report.trust == "partly"


def test_a_table_of_ratings_gives_a_table_world():
    rng = np.random.default_rng(6)
    ratings = (3 + rng.normal(size=12) + rng.normal(size=(80, 12))).round().clip(1, 5)
    who, shown = np.nonzero(rng.random(ratings.shape) < 0.97)
    world = fit(who, shown, ratings[who, shown], {"height": np.arange(80.5, 160)})
    means = world.means(np.argsort(world.users[:, 0]))
    np.testing.assert_array_equal(means[who, shown], ratings[who, shown])
    np.testing.assert_array_equal(world.draw(means, rng), means)
    assert (means.min(), means.max()) == (1, 5)
    assert FitReport.of(world).model == "table"


@pytest.mark.parametrize("step", [1, 0.001], ids=["stars", "a share that was watched"])
def test_rewards_on_a_scale_stay_on_it(step):
    rng = np.random.default_rng(12)
    who, shown = random_pairs(rng, 6_000, 60)
    scores = 3.6 + rng.normal(0, 0.5, N_USERS)[who] + rng.normal(0, 0.5, 60)[shown]
    rewards = (step * (rng.normal(scores, 0.8) / step).round()).clip(1, 5)
    world = fit(who, shown, rewards)
    drawn = world.draw(world.means(slice(None)), rng)
    assert np.isin(drawn, rewards).all()
    assert [drawn.mean(), drawn.std()] == pytest.approx([rewards.mean(), rewards.std()], abs=0.05)
    assert FitReport.of(world).trust == "yes"


def test_a_few_very_long_views_do_not_hide_the_cards():
    for seed in range(3):
        rng = np.random.default_rng(seed)
        who, shown = random_pairs(rng, 10_000, 200)
        rewards = rng.lognormal(0, 0.6, 200)[shown] * rng.lognormal(0, 2, 10_000)
        assert FitReport.of(fit(who, shown, rewards, wild_rewards="keep")).held_out.cards_matter


def test_a_log_without_user_ids_has_a_user_for_each_row():
    rng = np.random.default_rng(7)
    phone, shown = rng.integers(2, size=3_000), rng.integers(4, size=3_000)
    truth = np.array([[0.1, 0.3, 0.5, 0.7], [0.7, 0.5, 0.3, 0.1]])
    clicks = rng.random(3_000) < truth[phone, shown]
    log = pd.DataFrame({"card": shown, "phone": phone, "click": clicks})
    world = fit_world(log, card_id="card", reward="click")
    assert (len(world.users), world.user_feature_names) == (3_000, ("phone",))
    means = world.means(slice(None))
    np.testing.assert_allclose(means, truth[world.users[:, 0].astype(int)], atol=0.07)
    timed = log.assign(timestamp=range(3_000))
    repeated = fit_world(pd.concat([timed, timed[:50]]), card_id="card", reward="click")
    assert len(repeated.users) == 3_000


@pytest.mark.parametrize("wild", [[86_400], [86_400, 3_600, -999]])
def test_wild_rewards_are_capped_and_reported(tables, world, wild):
    log = tables.log.assign(view=[*wild, *tables.log.view[len(wild) :]])
    report = FitReport.of(tables.fit(log=log))
    assert report.reading.capped == len(wild)
    assert "Capped as wild: 86,400" in str(report)
    clean = FitReport.of(world).held_out.segmented
    assert report.held_out.segmented == pytest.approx(clean, abs=0.02)
    assert FitReport.of(tables.fit(log=log, wild_rewards="keep")).reading.capped == 0


def test_an_honest_tail_and_one_long_card_are_not_capped():
    rng = np.random.default_rng(8)
    who, shown = random_pairs(rng, 4_000, 800)
    film = np.where(shown == np.argmax(np.bincount(shown) == 6), 500, 1) * rng.uniform(5, 9, 4_000)
    purchases = (rng.random(4_000) < 0.02) * rng.lognormal(3, 1, 4_000)
    for rewards in (rng.lognormal(0, 1.5, 4_000), film, purchases):
        assert FitReport.of(fit(who, shown, rewards)).reading.capped == 0


def test_one_user_with_most_of_the_rows_and_cards_that_nobody_watches_do_no_harm():
    rng = np.random.default_rng(9)
    who, shown = random_pairs(rng, 3_000, 30)
    rewards = (shown > 10) * rng.exponential(5, 3_000)
    for guest in range(4):  # one of them is held out
        world = fit(np.where(rng.random(3_000) < 0.8, guest, who), shown, rewards)
        assert FitReport.of(world).held_out.cards_matter
        drawn = world.draw(world.means(slice(None)), rng)
        assert drawn.std() == pytest.approx(rewards.std(), rel=0.15)
        assert np.mean(drawn == 0) == pytest.approx(np.mean(rewards == 0), abs=0.05)


def test_a_full_table_of_purchases_keeps_each_user_s_own():
    rng = np.random.default_rng(13)
    history = rng.normal(size=(300, 3))
    bought = rng.random((300, 12)) < expit(history @ rng.normal(size=(3, 12)) - 1)
    who, shown = np.indices(bought.shape).reshape(2, -1)
    world = fit(who, shown, bought.ravel(), {"a": history[:, 0], "b": history[:, 1]})
    means = world.means(np.argsort(world.users[:, 0]))
    np.testing.assert_array_equal(means, bought[np.argsort(history[:, 0])])
    assert (world.rewards, FitReport.of(world).segments_help) == ("clicks", True)


@pytest.mark.parametrize(
    "segment",
    [lambda x: 1 * (x[:, 0] + x[:, 1] > 0.3), lambda x: (x[:, 0] > 0.5) * (1 + (x[:, 1] > 0))],
    ids=["oblique", "boxes"],
)
def test_learned_segments_have_the_true_boundaries(segment):
    rng = np.random.default_rng(14)
    users, tastes = rng.normal(size=(N_USERS, 4)), rng.normal(size=(3, 20))
    who, shown = random_pairs(rng, 6_000, 20)
    rewards = rng.normal(tastes[segment(users)[who], shown], 0.5)
    world = fit(who, shown, rewards, dict(zip("abcd", users.T, strict=True)), segments="learned")
    assert adjusted_rand_score(segment(world.users), world.model.kinds) > 0.95


def test_a_table_that_is_mostly_predicted_is_not_called_the_logs_own():
    rng = np.random.default_rng(0)
    who, shown = random_pairs(rng, 2_400, 100)
    report = FitReport.of(fit(who, shown, rng.normal(shown / 20), model="table"))
    assert report.trust == "partly"
    assert "fills only 4% of" in report.verdict


def test_a_sample_of_many_cards_sees_both_kinds_where_they_alternate(monkeypatch):
    monkeypatch.setattr(shrinkage, "MAX_FITTED", 150)
    rng = np.random.default_rng(0)
    who, shown = rng.integers(N_USERS, size=2_000), np.arange(2_000) % N_CARDS
    odd = np.arange(N_CARDS + 20) % 2  # the last 20 have no view
    world = fit(who, shown, rng.normal(odd[shown]), cards={"odd": odd})
    np.testing.assert_allclose(card_means(world)[N_CARDS:], odd[N_CARDS:], atol=0.2)


def test_a_sample_of_a_full_table_sees_every_card(monkeypatch):
    monkeypatch.setattr(dataset, "MAX_SAMPLE", 1_000)
    who, shown = np.divmod(np.arange(2_000), 20)
    world = fit(who, shown, np.random.default_rng(0).normal(2 * (shown % 2)))
    assert FitReport.of(world).trust == "yes"
