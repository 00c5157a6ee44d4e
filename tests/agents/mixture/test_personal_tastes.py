import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import agents
from agents import SegmentMixture
from agents.mixture import revision
from agents.mixture.advice import adviser
from sfv_gym import Problem


def agent_for(n_cards, width, budget, seed=0, k=1, **options):
    ids, cards = [f"c{i}" for i in range(n_cards)], np.ones((n_cards, 1))
    problem = Problem(cards, cards, width, k=k, budget=budget, explore_ids=ids, target_ids=ids)
    return SegmentMixture(problem, seed=seed, **options)


def play(agent, users, rates, seed=0):
    """Each of `users` comes once, and clicks at their row of `rates`. Gives the mean rate shown."""
    rng, shown = np.random.default_rng([seed, 1]), np.zeros(len(users), int)
    while (start := agent.samples) < len(users):
        rows = np.arange(start, min(start + max(agent.batch_size, 50), len(users)))
        shown[rows] = agent.act(users[rows])
        agent.observe(
            users[rows], shown[rows], 1.0 * (rng.random(len(rows)) < rates[rows, shown[rows]])
        )
    return rates[np.arange(len(users)), shown].mean()


def best_rate(agent, users, rates):
    return rates[np.arange(len(users)), agent.recommend(users).best].mean()


def sectors(n, n_idle=0, seed=0):
    """Six cards, each right for two opposite sectors of a plane: no line parts its users."""
    users = np.random.default_rng([seed, 2]).normal(size=(n, 2 + n_idle))
    labels = (np.arctan(users[:, 1] / users[:, 0]) / np.pi * 6 + 3).astype(int)
    return users, np.where(labels[:, None] == np.arange(6), 0.9, 0.05)


@pytest.fixture(scope="module")
def trained():
    play(agent := agent_for(6, 2, 4_000), *sectors(2_500))
    return agent


def test_tastes_that_no_line_describes_are_learned(trained):
    assert best_rate(trained, *sectors(1_000, seed=1)) > 0.75


def test_one_segment_is_enough_for_them():
    play(agent := agent_for(6, 2, 2_000, max_segments=1), *sectors(2_000))
    assert best_rate(agent, *sectors(1_000, seed=1)) > 0.75


def test_a_category_that_is_coded_as_a_number_is_learned():
    rng = np.random.default_rng(0)
    users = np.c_[rng.normal(size=(5_000, 4)), codes := rng.integers(12, size=5_000)]
    rates = np.where(np.arange(6) == rng.permutation(12)[codes, None] % 6, 0.6, 0.1)
    play(agent := agent_for(6, 5, 4_000, max_segments=1), users[:4_000], rates[:4_000])
    assert best_rate(agent, users[4_000:], rates[4_000:]) > 0.58


def test_the_features_that_matter_are_found_among_idle_ones():
    play(agent := agent_for(6, 8, 5_000), *sectors(5_000, 6))
    assert best_rate(agent, *sectors(1_000, 6, seed=1)) > 0.7


def test_a_log_in_one_piece_teaches_as_much():
    (users, rates), rng, agent = sectors(6_000), np.random.default_rng(0), agent_for(6, 2, None)
    shown = rng.integers(6, size=6_000)
    agent.warm_start(users, shown, 1.0 * (rng.random(6_000) < rates[np.arange(6_000), shown]))
    assert best_rate(agent, *sectors(1_000, seed=1)) > 0.75


def test_users_may_come_with_a_wide_embedding():
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(4_000, 4))
    users = latent @ rng.normal(size=(4, 300)) + 2 * rng.normal(size=(4_000, 300))
    rates = expit(latent @ rng.normal(size=(4, 20)) - 2)
    play(agent := agent_for(20, 300, 3_000), users[:3_000], rates)
    assert best_rate(agent, users[3_000:], rates[3_000:]) > 0.9 * rates[3_000:].max(axis=1).mean()


def test_the_policy_is_each_user_s_own_and_states_what_is_shown(trained):
    users = np.array([[1.0, 0.0], [0.0, 1.0], [-1.0, 1.0]])
    chances = trained.policy(users).probabilities()
    assert chances.min() > 0
    assert np.abs(chances[0] - chances[1]).sum() > 1
    for user, row in zip(users, chances, strict=True):
        shown = trained.act(np.tile(user, (5_000, 1)))
        assert np.bincount(shown, minlength=6) / 5_000 == pytest.approx(row, abs=0.002)
        assert trained.policy(user).probabilities()[0] == pytest.approx(row, abs=1e-4)


def test_a_saved_agent_goes_on_exactly(trained, tmp_path):
    users = sectors(400, seed=3)[0]
    trained.save(tmp_path / "agent.npz")
    one = agents.load(tmp_path / "agent.npz")
    one.observe(users[:5], [0] * 5, np.ones(5))
    scores = one.recommend(users).scores
    one.save(tmp_path / "agent.npz")
    other = agents.load(tmp_path / "agent.npz")
    assert other.recommend(users).scores == pytest.approx(scores)
    for _ in range(3):
        shown = one.act(users)
        assert (other.act(users) == shown).all()
        for agent in (one, other):
            agent.observe(users, shown, 1.0 * (shown == 2))


def test_many_users_get_the_same_answers_a_block_at_a_time(trained, monkeypatch):
    users = sectors(50, seed=3)[0]
    whole = trained.recommend(users)
    monkeypatch.setattr(adviser, "_MOST_CELLS", 10)
    deferred = trained.recommend(users)
    assert deferred.scores == pytest.approx(whole.scores)
    assert (deferred.sets == whole.sets).all()
    assert deferred.cards_for(7) == whole.cards_for(7)


def test_segments_summarise_personal_tastes_and_say_how_faithfully(trained):
    summary, users = trained.segments(), trained._views().users
    firsts = [int(summary.segments[x.value].recommended[0][1:]) for x in summary.tree.leaves()]
    agreed = np.array(firsts)[summary.tree.route(users)] == trained.recommend(users).best
    assert len(summary.segments) == trained.memberships(users).shape[1] >= 4
    assert 0.4 < summary.agreement < 0.95
    assert summary.agreement == pytest.approx(agreed.mean(), abs=0.01)


def test_the_aim_to_earn_gives_up_less():
    rng = np.random.default_rng(0)
    users = rng.normal(size=(3_000, 3))
    rates = expit(users @ rng.normal(size=(3, 15)) - 1.5)
    learn, earn = (
        play(agent_for(15, 3, 3_000, k=3, aim=x), users, rates) for x in ("learn", "earn")
    )
    assert earn > learn + 0.08
    assert earn > 0.82 * rates.max(axis=1).mean()
    with pytest.raises(ValueError, match="aim"):
        agent_for(15, 3, None, aim="both")


@pytest.mark.parametrize("lasting", [True, False])
def test_to_earn_a_returning_person_s_own_likings_count_if_they_last(lasting, tmp_path):
    rng = np.random.default_rng(0)
    people, who = rng.standard_normal((200, 2), np.float32), rng.integers(200, size=5_000)
    # No feature tells which fifth of the cards a person always clicks.
    rates = 1.0 * (rng.random((200, 10)) < 0.2) if lasting else np.full((200, 10), 0.2)
    earned = play(agent := agent_for(10, 2, 5_000, aim="earn"), people[who], rates[who])
    assert (agent._sampler._likings is not None) == lasting
    assert earned > (0.45 if lasting else 0.19)
    agent.save(tmp_path / "agent.npz")
    assert (agents.load(tmp_path / "agent.npz").act(people) == agent.act(people)).all()
    forecast = agent.forecast(rng.normal(size=(500, 2)))
    assert forecast.low < 0.23
    assert forecast.high < 0.45


def test_the_fit_stays_steady_where_a_click_is_almost_certain():
    rng = np.random.default_rng(1)
    users = rng.normal(size=(9_000, 2))
    labels = np.where(rng.random(9_000) < 0.004, 3, np.digitize(users[:, 0], [0.8, 1.5]))
    rates, agent = 1.0 * (labels[:, None] == np.arange(7)), agent_for(7, 2, 8_000, 1, aim="earn")
    for end in range(3_000, 8_001, 250):
        play(agent, users[:end], rates, 1)
        assert best_rate(agent, users[8_000:], rates[8_000:]) > 0.97


def test_to_earn_a_card_that_began_unluckily_is_tried_again():
    rng, agent = np.random.default_rng(0), agent_for(2, 1, 20_000, aim="earn")
    shown = np.r_[np.zeros(2_000, int), np.ones(10, int)]
    noise = np.r_[rng.normal(size=2_000), np.tile([1.0, -1.0], 5)]
    agent.observe(np.zeros((2_010, 1)), shown, noise - 0.4 * shown)
    agent.observe(np.zeros((500, 1)), np.zeros(500, int), rng.normal(size=500))
    assert agent.policy([[0.0]]).probabilities()[0, 1] > 0.5


def test_to_earn_the_runners_up_keep_chances_in_their_order():
    agent, shown = agent_for(8, 1, None, aim="earn"), np.arange(4_000) % 8
    agent.observe(np.zeros((4_000, 1)), shown, np.random.default_rng(0).normal(shown))
    chances = agent.policy([[0.0]]).probabilities()[0]
    assert chances[-1] > 0.99
    assert (chances[1:] > 2 * chances[:-1]).all()


def confounded(context, how):
    """Card 0 is the best, but card 1 was shown mostly where everybody clicks more."""
    rng, agent = np.random.default_rng(0), agent_for(4, 1, None)
    good = context % 7 >= 5
    shown = np.where(rng.random(len(good)) < 0.7, 1 * good, rng.integers(4, size=len(good)))
    clicks = 1.0 * (
        rng.random(len(good)) < np.where(good, 0.25, 0.1) * np.where(shown == 0, 1.3, 1)
    )
    how(agent, np.zeros((len(good), 1)), shown, clicks)
    return agent.recommend([[0.0]]).scores[0]


DAYS, MIXED = np.arange(28_000) // 2_000, np.arange(28_000) % 7


def daily(agent, *log):
    for day in range(14):
        agent.observe(*(column[day == DAYS] for column in log))


@pytest.mark.parametrize(
    ("context", "how"),
    [
        pytest.param(DAYS, daily, id="a call a day"),
        pytest.param(DAYS, lambda agent, *log: agent.warm_start(*log), id="one log in order"),
        pytest.param(MIXED, lambda a, *log: a.warm_start(*log, {"period": MIXED}), id="periods"),
        pytest.param(MIXED, lambda a, *log: a.observe(*log, {"position": MIXED}), id="positions"),
    ],
)
def test_the_level_of_a_time_or_a_position_is_no_card_s_merit(context, how):
    scores = confounded(context, how)
    assert scores[0] / scores[1] == pytest.approx(1.3, abs=0.17)
    assert scores[1] == pytest.approx(scores[2:].mean(), abs=0.02)


@pytest.mark.parametrize("periods", [True, False])
@pytest.mark.parametrize("order", ["by reward", "by card, then reward", "skips last"])
def test_the_order_of_a_log_s_rows_is_no_level(order, periods):
    rng, means = np.random.default_rng(0), np.linspace(0.1, 0.4, 8)
    shown, days = rng.integers(8, size=4_000), np.arange(4_000) // 500
    times = means[shown] * 2 * (rng.random(4_000) < 0.5) * rng.exponential(size=4_000)
    keys = {
        "by reward": [times],
        "by card, then reward": [times, shown],
        "skips last": [times == 0],
    }
    rows, agent = np.lexsort(keys[order]), agent_for(8, 1, None)
    info = {"period": days[rows]} if periods else None
    agent.warm_start(np.zeros((4_000, 1)), shown[rows], times[rows], info)
    assert agent.recommend(np.zeros(1)).scores[0] == pytest.approx(means, abs=0.07)


def test_a_period_s_clicks_and_other_views_may_come_in_two_calls():
    rng, agent, rates = np.random.default_rng(0), agent_for(8, 1, None), np.linspace(0.1, 0.4, 8)
    for day in range(4):
        shown = rng.integers(8, size=2_000)
        clicks = rng.random(2_000) < rates[shown]
        for rows in (clicks, ~clicks):
            agent.observe(np.zeros((rows.sum(), 1)), shown[rows], clicks[rows], {"period": day})
    assert agent.recommend(np.zeros(1)).scores[0] == pytest.approx(rates, abs=0.05)


def test_positions_may_come_as_a_frame_and_go_by_their_row_labels():
    log = pd.DataFrame({"card": [0, 1, 2], "reward": [1.0, 0, 1], "position": [1, 2, 3]})
    agent, users = agent_for(4, 1, None), np.zeros((3, 1))
    with pytest.raises(ValueError, match="different orders"):
        agent.observe(users, log.card, log.reward, {"position": log.position[::-1]})
    agent.observe(users, log.card, log.reward, log[["position"]])
    assert agent._views().contexts[:, 3].tolist() == [1, 2, 3]


def test_kinds_of_user_that_take_turns_are_told_apart():
    rng, kinds = np.random.default_rng(0), np.arange(6_000) % 2
    shown, agent = rng.integers(4, size=6_000), agent_for(4, 1, None)
    agent.warm_start(kinds[:, None], shown, rng.random(6_000) < 0.1 + 0.3 * (shown == kinds))
    assert agent.recommend([[0], [1]]).best.tolist() == [0, 1]


def test_bad_periods_are_refused_and_nothing_is_learned():
    agent = agent_for(4, 1, None)
    for periods in ([1, 2], [0.5, 1, 2], ["a", "b", "c"]):
        with pytest.raises(ValueError, match="period"):
            agent.observe(np.zeros((3, 1)), [0, 1, 2], np.ones(3), {"period": periods})
    agent.observe(np.zeros(1), 2, 1.0, {"period": 7, "position": 2})
    assert agent.samples == 1
    assert agent._views().contexts.tolist() == [[0, 0, 7, 2]]


def test_the_forecast_holds_for_clicks_of_users_who_differ():
    held, widths = [], []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        users = rng.normal(size=(3_200, 2))
        rates = expit(users @ rng.normal(size=(2, 5)) + rng.normal(-1, 0.5, (3_200, 1)))
        play(agent := agent_for(5, 2, 1_200, seed), users[:1_200], rates, seed)
        forecast = agent.forecast(users[1_200:])
        held.append(forecast.low <= best_rate(agent, users[1_200:], rates[1_200:]) <= forecast.high)
        widths.append(forecast.high - forecast.low)
    assert sum(held) >= 9
    assert np.mean(widths) < 0.09


@pytest.mark.parametrize("n_cards", [100, 5_000])
def test_tastes_that_are_linear_in_the_features_are_learned_from_a_log(n_cards):
    rng = np.random.default_rng(0)
    cards, users = rng.normal(size=(n_cards, 4)), rng.normal(size=(8_300, 4))
    agent, shown = (
        SegmentMixture(Problem(cards, cards, 4), seed=0),
        rng.integers(n_cards, size=8_000),
    )
    agent.observe(users[:8_000], shown, rng.normal((users[:8_000] * cards[shown]).sum(axis=1)))
    means = users[8_000:] @ cards.T
    assert best_rate(agent, users[8_000:], means) > 0.97 * means.max(axis=1).mean()


@pytest.mark.parametrize(("n_features", "n_tags"), [(18, 45), (60, 18)])
def test_a_large_catalogue_leaves_room_for_every_side_of_taste(n_features, n_tags):
    rng = np.random.default_rng(0)
    users, cards = rng.normal(size=(12_500, n_features)), rng.normal(size=(3_000, n_tags))
    tastes = users @ rng.normal(size=(n_features, 18)) @ rng.normal(size=(18, n_tags))
    tastes /= tastes.std() * n_tags**0.5
    shown = rng.integers(len(cards), size=12_000)
    rewards = (tastes[500:] * cards[shown]).sum(axis=1) + rng.normal(size=12_000)
    agent = SegmentMixture(Problem(cards, cards, n_features), seed=0)
    agent.observe(users[500:], shown, rewards)
    truth, best = tastes[:500] @ cards.T, agent.recommend(users[:500]).best
    assert truth[range(500), best].mean() > 0.915 * truth.max(axis=1).mean()


def test_a_large_catalogue_pays_for_many_sides_only_once_tastes_are_individual():
    faint, strong = (revision._room(10_000, 100_000, share) for share in (0.05, 0.9))
    assert faint <= 5
    assert strong >= 20


def test_a_soft_blend_of_distant_segments_is_not_rounded(monkeypatch):
    monkeypatch.setattr(revision, "_with_tastes", lambda fit: fit)
    test_tastes_that_are_linear_in_the_features_are_learned_from_a_log(100)


def test_to_earn_a_day_s_views_are_spread_over_the_cards_that_may_be_best():
    agent, shown = agent_for(20, 1, None, aim="earn"), np.arange(2_000) % 20
    agent.observe(np.zeros((2_000, 1)), shown, np.random.default_rng(0).normal(shown >= 15))
    chances = agent.policy([[0.0]]).probabilities()[0]
    assert chances[15:].sum() > 0.99
    assert np.sort(chances)[-3] > 0.1


@pytest.mark.parametrize(("n", "calls"), [(10_000, 6), (45_000, 1)])
def test_users_who_come_country_by_country_are_no_change(n, calls):
    rng, countries = np.random.default_rng(0), np.repeat([0, 1, 2], n)
    rates, shown = expit(rng.normal(-2, 0.8, (3, 20))), rng.integers(20, size=3 * n)
    clicks, agent = rng.random(3 * n) < rates[countries, shown], agent_for(20, 3, None)
    for rows in np.split(np.arange(3 * n), calls):
        agent.observe(np.eye(3)[countries[rows]], shown[rows], clicks[rows])
    assert agent.changed_in is None
    assert best_rate(agent, np.eye(3), rates) > 0.9 * rates.max(axis=1).mean()


def test_the_forecast_of_long_tailed_view_times_is_not_too_low():
    errors, cards, rows = [], np.eye(20), np.arange(3_000)
    for rng in map(np.random.default_rng, range(12)):
        users, shown = rng.normal(size=(3_000, 4)), rng.integers(20, size=3_000)
        means = np.exp(rng.normal(3, 0.4, 20) + users @ rng.normal(0, 0.3, (4, 20)))
        agent = SegmentMixture(Problem(cards, cards, 4), seed=0, max_segments=1)
        agent.observe(users, shown, means[rows, shown] * rng.lognormal(-0.72, 1.2, 3_000))
        real = means[rows, agent.recommend(users).best].mean()
        errors.append(np.log(agent.forecast(users).value / real))
    assert abs(np.mean(errors)) < 0.07
