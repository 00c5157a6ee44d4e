from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

import agents
from agents import SegmentMixture
from sfv_gym import Problem

RNG = np.random.default_rng(0)
CARDS = np.c_[np.ones(40), RNG.normal(size=(40, 4))]
USERS = RNG.uniform(-1, 1, (1_000, 3))
OWN = RNG.normal(size=40)  # appeal that no feature shows
NOISES = {
    "normal": lambda rng, means: means + rng.normal(0, 0.3, len(means)),
    "clicks": lambda rng, means: 1.0 * (rng.random(len(means)) < means),
    "times": lambda rng, m: m * 2 * (rng.random(len(m)) < 0.5) * rng.lognormal(-0.5, 1, len(m)),
}


def play(mean, views, kind="normal", seed=0, cards=CARDS, agent=None, **options):
    """`mean(users, shown)` is the truth. Returns the agent, and the cards that it showed."""
    rng, history = np.random.default_rng([seed, 1]), []
    problem = Problem(cards, cards, 3, **{"k": 3, "budget": views} | options)
    agent, draw = agent or SegmentMixture(problem, seed=seed), NOISES.get(kind, kind)
    while len(history) < views and not agent.done:
        users = rng.uniform(-1, 1, (min(agent.batch_size, views - len(history)), 3))
        shown = agent.act(users)
        agent.observe(users, shown, draw(rng, mean(users, shown)))
        history += shown.tolist()
    return agent, np.array(history)


def truth(mean, n_cards=40):
    return np.column_stack([mean(USERS, np.full(len(USERS), card)) for card in range(n_cards)])


def lift(agent, mean):
    means = truth(mean, len(agent.problem.target_cards))
    top = np.argsort(-agent.recommend(USERS).scores, axis=1)[:, :3]
    ours, best = np.take_along_axis(means, top, axis=1).mean(), np.sort(means)[:, -3:].mean()
    return (ours - means.mean()) / (best - means.mean())


@pytest.mark.parametrize(
    ("segment_of", "least"),
    [
        pytest.param(lambda u: 1 * (u.sum(axis=1) > 0.3), 0.985, id="oblique"),
        pytest.param(lambda u: np.digitize(u[:, 2], [-0.3, 0.4]), 0.985, id="bands"),
        pytest.param(lambda u: 1 * (np.hypot(u[:, 0], u[:, 1]) > 0.7), 0.98, id="disc"),
        pytest.param(lambda u: 1 * (u[:, 0] * u[:, 1] > 0), 0.98, id="only together"),
        pytest.param(
            lambda u: np.floor(2 * u[:, :2]).sum(axis=1).astype(int) % 2, 0.93, id="chess"
        ),
    ],
)
def test_segments_of_any_shape_are_recovered(segment_of, least):
    def mean(users, shown):
        return CARDS[shown, 1 + segment_of(users)]

    agent = play(mean, 2_500)[0]
    found = agent.segments().segments
    # Planes give each quadrant a segment, and then opposite ones get the same cards.
    assert len({segment.recommended[0] for segment in found}) == segment_of(USERS).max() + 1
    assert sum(segment.share for segment in found if segment.share > 0.2) > 0.95
    assert lift(agent, mean) > least


def test_tastes_that_vary_smoothly_are_followed():
    def mean(users, shown):
        return CARDS[shown, 1] + np.tanh(users[:, 0] + users[:, 1]) * CARDS[shown, 2]

    agent = play(mean, 2_500)[0]
    assert lift(agent, mean) > 0.98
    assert 0.1 < agent.memberships([[0, 0, 0]]).max() < 0.9


def test_segments_that_differ_only_in_cards_own_appeal_are_found():
    def mean(users, shown):
        return np.where(users[:, 0] > 0, OWN[shown], OWN[::-1][shown]) / 3

    assert lift(play(mean, 2_500)[0], mean) > 0.95


@pytest.mark.parametrize(
    ("noise", "link", "views"),
    [
        ("normal", lambda x: x, 1_000),
        ("clicks", lambda x: expit(x - 5), 30_000),
        ("times", np.exp, 3_000),
    ],
)
def test_heavy_viewers_are_not_a_segment_and_cards_are_more_than_features(noise, link, views):
    def mean(users, shown):
        return link(0.6 * OWN[shown] + 0.8 * users[:, 0])

    trained, shown = zip(*(play(mean, views, noise, seed) for seed in range(4)), strict=True)
    assert [agent._model.n_segments for agent in trained] == [1] * 4
    # Rare clicks and skewed times leave room for faint tastes, by which users may be grouped.
    assert sum(agent.memberships(USERS).shape[1] for agent in trained) <= 4 + (noise != "normal")
    assert np.mean([lift(agent, mean) for agent in trained]) > 0.85
    # Most of the later views go to the best quarter of the cards.
    assert np.isin(np.array(shown)[:, views // 2 :], np.argsort(-OWN)[:10]).mean() > 0.6


def test_it_ranks_by_the_mean_and_not_by_the_typical_view():
    def draw(rng, rare):
        steady = rng.lognormal(2, 0.3, len(rare))
        return np.where(rare, np.where(rng.random(len(rare)) < 0.1, 20 * steady, 0.5), steady)

    agent, shown = SegmentMixture(Problem(CARDS, CARDS, 3, k=1), seed=0), np.arange(8_000) % 40
    agent.warm_start(
        np.resize(USERS, (8_000, 3)), shown, draw(np.random.default_rng(0), shown == 7)
    )
    assert agent.recommend(USERS[:1]).best[0] == 7


def test_tastes_that_show_only_in_skips_are_found():
    def mean(users, shown):
        return expit(1.5 * np.sign(users[:, 0]) * CARDS[shown, 1] - 1)

    def draw(rng, chances):
        return (rng.random(len(chances)) < chances) * rng.lognormal(2, 0.4, len(chances))

    assert lift(play(mean, 4_000, draw)[0], mean) > 0.9


@pytest.mark.parametrize("differing", ["chance", "size"])
def test_rare_amounts_are_ranked_by_their_mean(differing):
    cards = np.random.default_rng(1).normal(size=(400, 30))
    means = np.exp(0.7 * np.random.default_rng(2).normal(size=400))

    def draw(rng, wanted):
        chances = 0.04 * wanted if differing == "chance" else 0.1
        earned = rng.random(len(wanted)) < chances
        return earned * wanted / chances * rng.lognormal(-0.5, 1, len(wanted))

    def mean(users, shown):
        return means[shown]

    trained = [play(mean, 8_000, draw, seed, cards)[0] for seed in range(5)]
    assert np.mean([lift(agent, mean) for agent in trained]) > 0.6
    for agent in trained:
        assert "changed" not in agent.status
        assert 0.5 < agent.forecast(USERS).value / means[agent.recommend(USERS).best].mean() < 2


def test_many_features_that_say_nothing_make_no_segment():
    found = []
    for seed in range(8):
        rng, ids = np.random.default_rng([seed, 1]), [f"c{i}" for i in range(300)]
        cards, means = np.ones((300, 1)), rng.normal(3.5, 0.4, 300)
        problem = Problem(cards, cards, 25, explore_ids=ids, target_ids=ids, budget=2_000)
        agent = SegmentMixture(problem, seed=seed)
        while agent.samples < 2_000:
            users = rng.random((agent.batch_size, 25))
            shown = agent.act(users)
            agent.observe(users, shown, rng.normal(means[shown]).round().clip(1, 5))
        found.append(agent.memberships(users).shape[1])
    assert found.count(1) >= 7


def segments_among(people, table, noise, seed):
    """How many segments it finds when the same `people`, with a row of `table` each, return."""
    rng = np.random.default_rng([seed, 1])
    agent = SegmentMixture(Problem(CARDS, CARDS, people.shape[1], k=3, budget=2_500), seed=seed)
    while agent.samples < 2_500:
        who = rng.integers(len(people), size=agent.batch_size)
        shown = agent.act(people[who])
        agent.observe(people[who], shown, rng.normal(table[who, shown], noise))
    return agent.memberships(people).shape[1]


def test_a_person_s_repeated_rating_counts_once():
    rng = np.random.default_rng(0)
    people, shown, ratings = rng.normal(size=(200, 3)), np.arange(200) % 40, rng.normal(size=200)
    views = []
    for rows in np.arange(200), np.r_[np.arange(200), np.full(30, ratings.argmax())]:
        agent = SegmentMixture(Problem(CARDS, CARDS, 3), seed=0)
        agent.observe(people[rows], shown[rows], ratings[rows])
        part, card = agent._model.parts[0], shown[ratings.argmax()]
        views.append(part.posterior.grams[card, 0, 0] * part.noise[card])
    assert views == pytest.approx([5, 5], abs=1.5)


def test_people_who_return_are_not_taken_for_segments():
    rng = np.random.default_rng(0)
    people, table = rng.normal(size=(150, 4)), 0.4 * OWN + rng.normal(size=(150, 40))
    assert [segments_among(people, table, 0, seed) for seed in range(4)].count(1) >= 3


@pytest.mark.parametrize("n_segments", [1, 3])
def test_coarse_features_still_show_their_segments(n_segments):
    table = np.array([np.roll(OWN, segment % n_segments) for segment in range(3)])
    found = [segments_among(np.eye(3), table, 0.5, seed) for seed in range(3)]
    assert found == [n_segments] * 3


@pytest.mark.parametrize("noise", ["normal", "times"])
def test_units_change_nothing(noise):
    def mean(users, shown):
        return np.exp(0.3 * OWN[shown])

    def in_thousandths(rng, means):
        return 1_000 * NOISES[noise](rng, means)

    (first, shown), (second, same) = (play(mean, 800, x) for x in (noise, in_thousandths))
    assert (shown == same).all()
    ours, theirs = first.recommend(USERS), second.recommend(USERS)
    assert (ours.sets == theirs.sets).all()
    assert 1_000 * ours.scores == pytest.approx(theirs.scores, rel=1e-5)


@pytest.mark.parametrize("kind", ["normal", "times"])
def test_one_wild_value_does_not_decide_the_answer(kind):
    agent = play(lambda users, shown: np.exp(0.3 * OWN[shown]), 2_000, kind)[0]
    before, worst = agent.recommend(USERS).scores.mean(axis=0), int(OWN.argmin())
    agent.observe(USERS[0], worst, 86_400.0)
    after = agent.recommend(USERS).scores.mean(axis=0)
    assert np.delete(after, worst) == pytest.approx(np.delete(before, worst), abs=0.3)
    assert after[worst] < after.max()


def test_a_rising_timestamp_makes_no_segment_and_no_wrong_stop():
    agent, rng = SegmentMixture(Problem(CARDS, CARDS, 1, k=5), seed=0), np.random.default_rng(0)
    means = 2 + 0.3 * OWN
    while not agent.done:
        users = 1.7e9 + agent.samples + np.arange(agent.batch_size)[:, None]
        shown = agent.act(users)
        agent.observe(users, shown, rng.normal(means[shown], 0.5))
    later, gaps = [[2e9]], 1 - means / means.max()
    chosen = agent.recommend(later).sets[0]
    assert agent.memberships(later).shape == (1, 1)
    assert chosen[gaps <= 0.05].all()
    assert gaps[chosen].max() <= 0.25


def test_an_id_is_one_card_and_a_new_target_keeps_its_doubt():
    ids, equal = [f"c{i}" for i in range(5)], np.ones((5, 1))
    problem = Problem(
        equal[:4], equal[:3], 3, explore_ids=ids[:4], target_ids=["c3", "c0", "c4"], k=1
    )
    agent, rng = SegmentMixture(problem, seed=0), np.random.default_rng(0)
    shown = np.arange(2_000) % 4
    agent.observe(np.resize(USERS, (2_000, 3)), shown, 1 + shown + rng.normal(size=2_000))
    assert agent.recommend(USERS[:1]).scores[0] == pytest.approx([4, 1, 2.5], abs=0.15)
    assert 0.5 < agent.expected_valid_share < 0.99
    assert not agent.done


def test_without_ids_equal_rows_are_one_card_and_others_go_by_features():
    def mean(users, shown):
        return CARDS[shown, 1] + OWN[shown]

    agent = play(mean, 3_000, k=40, among_top=40)[0]
    scores = agent.recommend(USERS[:1], cards=np.vstack([CARDS[[5, 2]], [1, 9, 0, 0, 0]])).scores[0]
    assert scores[:2] == pytest.approx(agent.recommend(USERS[:1]).scores[0, [5, 2]])
    assert 5 < scores[2] < 13


def test_it_learns_from_an_embedding_beyond_its_main_components(tmp_path):
    cards = np.random.default_rng(0).normal(size=(900, 150))
    means = cards.sum(axis=1) / 12
    agent, rng = (
        SegmentMixture(Problem(cards[:600], cards[600:], 3), seed=0),
        np.random.default_rng(1),
    )
    shown = rng.integers(600, size=1_000)
    agent.observe(USERS, shown, means[shown] + rng.normal(0, 0.3, 1_000))
    agent.save(tmp_path / "agent.npz")
    scores = (
        agents.load(tmp_path / "agent.npz").recommend(USERS[:1], cards=cards[700:] + 1e-9).scores
    )
    assert np.corrcoef(scores[0], means[700:])[0, 1] > 0.95


def test_the_policy_gives_the_frequencies_of_the_cards_shown():
    agent = play(lambda users, shown: np.sign(users[:, 0]) * OWN[shown], 1_000, budget=5_000)[0]
    users = np.resize(USERS, (40_000, 3))
    chances = agent.policy(users).probabilities()
    shown = agent.act(users)
    assert chances.min() > 0
    for side in (users[:, 0] > 0, users[:, 0] < 0):
        counts = np.bincount(shown[side], minlength=40) / side.sum()
        assert counts == pytest.approx(chances[side].mean(axis=0), abs=0.003)
    singles = np.bincount([agent.act(user) for user in USERS], minlength=40) / len(USERS)
    assert singles == pytest.approx(chances.mean(axis=0), abs=0.02)


def test_the_forecast_is_free_of_the_winner_s_curse():
    errors, held = [], []
    for seed in range(60):
        means = 0.1 * np.random.default_rng(seed).normal(size=40)
        agent = play(lambda users, shown, means=means: means[shown], 300, seed=seed)[0]
        forecast, real = agent.forecast(USERS), means[agent.recommend(USERS).best].mean()
        errors.append(forecast.value - real)
        held.append(forecast.low <= real <= forecast.high)
        assert forecast.high - forecast.low < 0.35
    assert abs(np.mean(errors)) < 0.03
    assert np.mean(held) >= 0.8


def test_a_forecast_needs_feedback():
    with pytest.raises(ValueError, match="feedback"):
        SegmentMixture(Problem(CARDS, CARDS, 3)).forecast(USERS)


@pytest.mark.parametrize("seed", range(3))
def test_it_stops_on_rare_clicks_only_once_it_is_right(seed):
    rates, goal = np.array([0.002, 0.002, 0.02, 0.002, 0.002]), {"eps_high": 0, "eps_low": 0}
    agent, shown = play(
        lambda users, shown: rates[shown],
        60_000,
        "clicks",
        seed,
        np.eye(5),
        k=1,
        budget=None,
        **goal,
    )
    assert agent.done
    assert "Done" in agent.status
    assert len(shown) > 1_000
    assert agent.recommend(USERS[:1]).best[0] == 2


def test_a_smaller_delta_needs_more_views_and_a_tie_never_stops():
    def views(gap, delta):
        options = {"k": 1, "eps_high": 0, "eps_low": 0, "budget": None, "delta": delta}
        runs = (
            play(lambda u, shown: gap * (shown == 1), 4_000, "normal", s, np.eye(4), **options)
            for s in range(3)
        )
        return np.median([len(shown) for _, shown in runs])

    assert 1.5 * views(0.05, 0.4) < views(0.05, 0.02)
    assert views(0.0, 0.02) == 4_000


def test_equal_rewards_prove_nothing_and_later_evidence_withdraws_a_stop():
    agent = play(lambda users, shown: np.zeros(len(shown)), 600, lambda rng, m: m, budget=None)[0]
    assert (agent.done, agent.expected_valid_share) == (False, 0)
    assert "too few rewards differ" in agent.status
    agent = play(lambda users, shown: 3.0 * (shown == 4), 5_000, budget=None)[0]
    assert agent.done
    shown, stops = np.full(40, 9), []
    for _ in range(20):
        agent.observe(USERS[:40], shown, 2.85 + np.random.default_rng(0).normal(0, 0.3, 40))
        stops.append(agent.done)
    assert not all(stops)


def test_errors_beyond_a_known_noise_lower_its_confidence():
    def draw(rng, means):
        return means + rng.normal(0, 0.5, len(means))

    claims = [
        play(lambda u, shown: 2 + 0.3 * OWN[shown], 3_000, draw, noise=noise)[
            0
        ].expected_valid_share
        for noise in (0.5, 0.1)
    ]
    assert claims[1] < claims[0] - 0.3


def test_a_taste_that_no_feature_shows_lowers_its_confidence():
    rng = np.random.default_rng(0)

    def claim(strength):
        def mean(users, shown):
            return CARDS[shown, 1] + strength * rng.choice([-1, 1], len(shown)) * CARDS[shown, 2]

        return play(mean, 2_000, eps_high=0.5, eps_low=0.1)[0].expected_valid_share

    assert claim(1) < 0.6 < 0.9 < claim(0)


def true_valid_share(agent, means):
    goal, sets = agent.problem.goal, agent.recommend(USERS).sets
    wanted, allowed = goal.classes(means)
    counted = sets, sets & wanted, wanted, sets & ~allowed
    return goal.is_valid(*(marks.sum(axis=1) for marks in counted)).mean()


@pytest.mark.parametrize("unseen", [0, 0.5])
def test_its_claim_holds_where_features_show_only_part_of_a_taste(unseen):
    rng = np.random.default_rng(0)

    def appeals(users):
        tastes = users + unseen * rng.normal(size=users.shape)
        return CARDS[:, 1] + 0.5 * tastes @ CARDS[:, 2:].T

    def mean(users, shown):
        return appeals(users)[np.arange(len(users)), shown]

    agent = play(mean, 4_000, eps_high=0.5, eps_low=0.1)[0]
    share = true_valid_share(agent, appeals(USERS))
    assert (share < 0.6) if unseen else (share > 0.9)
    assert agent.expected_valid_share == pytest.approx(share, abs=0.15)


def test_what_people_repeat_when_they_return_is_taste_and_no_noise():
    rng = np.random.default_rng(0)
    people, shown = rng.integers(300, size=6_000), rng.integers(40, size=6_000)
    means = 2 + 0.5 * OWN + rng.normal(0, 0.5, (len(USERS), 40))

    def taught(rewards):
        agent = SegmentMixture(Problem(CARDS, CARDS, 3, k=3, budget=6_000), seed=0)
        agent.observe(USERS[people], shown, rewards)
        return agent

    agent = taught(means[people, shown])
    assert agent.expected_valid_share == pytest.approx(true_valid_share(agent, means), abs=0.15)
    noisy = taught(means[rng.permutation(people), shown])
    assert noisy.expected_valid_share > agent.expected_valid_share + 0.4


def test_clicks_that_people_repeat_are_their_own_and_lower_its_claim():
    rng = np.random.default_rng(0)
    people, shown = rng.integers(300, size=6_000), rng.integers(40, size=6_000)
    clicks = 1.0 * (rng.random((len(USERS), 40)) < expit(OWN - 2))
    agent = SegmentMixture(Problem(CARDS, CARDS, 3, k=3, budget=6_000), seed=0)
    agent.observe(USERS[people], shown, clicks[people, shown])
    assert agent.expected_valid_share == pytest.approx(true_valid_share(agent, clicks), abs=0.15)


def test_it_recovers_from_a_change_and_forgets_nothing_without_one():
    def before(users, shown):
        return 0.3 * OWN[shown]

    def after(users, shown):
        return -0.3 * OWN[shown]

    trained = [play(before, 4_000, seed=seed, budget=6_000)[0] for seed in range(4)]
    assert [len(agent._views()) for agent in trained] == [4_000] * 4
    lifts = [lift(play(after, 2_000, seed=9, agent=agent)[0], after) for agent in trained]
    assert np.mean(lifts) > 0.95
    assert all("changed" in agent.status for agent in trained)
    # Tastes that have changed may be changing still.
    steady = play(after, 2_000)[0].forecast(USERS)
    moved = trained[0].forecast(USERS)
    assert moved.high - moved.low > 2 * (steady.high - steady.low)


def test_one_card_that_gets_all_the_views_is_no_change():
    for seed in range(12):
        problem = Problem(np.eye(5), np.eye(5), 3, k=1, budget=2_000)
        agent = SegmentMixture(problem, seed=seed, aim="earn")
        play(lambda users, shown: 1.0 * (shown == 2), 2_000, seed=seed, agent=agent)
        assert "changed" not in agent.status


def test_it_earns_again_after_its_best_cards_go_stale():
    stale = np.where(np.sort(OWN)[-3] <= OWN, 0, OWN)
    for seed in range(3):
        agent = SegmentMixture(Problem(CARDS, CARDS, 3, k=1, budget=4_000), seed=seed, aim="earn")
        play(lambda users, shown: OWN[shown], 2_000, seed=seed, agent=agent)
        shown = play(lambda users, shown: stale[shown], 2_000, seed=seed + 9, agent=agent)[1]
        assert stale[shown[-300:]].mean() > 0.8 * stale.max()


@pytest.mark.parametrize("personal", [False, True])
def test_a_log_in_which_tastes_turn_round_is_read_from_then_on(personal):
    rng = np.random.default_rng(0)
    users, shown = rng.uniform(-1, 1, (8_000, 3)), rng.integers(40, size=8_000)

    def mean(users, shown):
        return 0.3 * OWN[shown] * (2 * users[:, 0] if personal else 1)

    agent = SegmentMixture(Problem(np.eye(40), np.eye(40), 3), seed=0)
    signs = np.where(np.arange(8_000) < 2_900, -1, 1)
    agent.warm_start(users, shown, rng.normal(signs * mean(users, shown), 0.3))
    assert "changed" in agent.status
    assert lift(agent, mean) > 0.9


def test_equal_rewards_are_forecast_without_bounds():
    agent = play(lambda users, shown: np.full(len(shown), 30.0), 300, lambda rng, means: means)[0]
    assert astuple(agent.forecast(USERS)) == (30, -np.inf, np.inf)


def test_exact_rewards_from_one_user_are_learned():
    cards = np.c_[np.ones(5), np.random.default_rng(46).normal(size=(5, 12))]
    for seed in range(4):
        agent = SegmentMixture(Problem(cards, cards, 2, k=1), seed=seed)
        shown = agent.act(users := np.full((300, 2), 3.0))
        agent.observe(users, shown, OWN[shown])
        assert agent.recommend(users[:1]).scores[0] == pytest.approx(OWN[:5], abs=1e-3)


def test_a_format_1_file_opens_with_all_its_samples():
    agent = agents.load(Path(__file__).parents[2] / "data" / "format-1" / "SegmentMixture.npz")
    assert agent.samples == len(agent._views()) == 240
    assert agent.memberships([[0.1, 0.1], [0.9, 0.9]]).argmax(axis=1).tolist() in ([0, 1], [1, 0])


def test_a_version_1_record_is_fitted_again_to_all_its_views():
    agent = agents.load(Path(__file__).parents[2] / "data" / "mixture-version-1-view-times.npz")
    assert agent.samples == len(agent._views()) == agent._model.n_views > 100
    views = agent._views()
    scores = agent.recommend(views.users).scores[np.arange(len(views)), views.shown]
    assert agent._model.family.name == "rare view times"  # as half of them are zero
    assert np.mean(views.rewards / scores) == pytest.approx(1, abs=0.25)


def test_a_version_3_record_keeps_its_planes_and_finds_its_curves_anew():
    folder = Path(__file__).parents[2] / "data" / "mixture-version-3"
    for name, tolerance in ("planes", 1e-9), ("curves", 0.5):
        agent = agents.load(folder / f"{name}.npz")
        assert agent.samples == len(agent._views()) == 1_200
        errors = agent.recommend(USERS[:50]).scores - np.load(folder / f"{name}-scores.npy")
        assert np.median(np.abs(errors)) < tolerance / 5
        assert play(lambda users, shown: OWN[shown], 400, agent=agent)[0].samples == 1_600


def test_a_version_4_record_keeps_its_tastes_and_learns_on():
    folder = Path(__file__).parents[2] / "data" / "mixture-version-4"
    agent = agents.load(folder / "tastes.npz")
    assert agent._model.personal
    assert agent.recommend(USERS[:20]).scores == pytest.approx(np.load(folder / "scores.npy"))
    assert play(lambda users, shown: OWN[shown], 600, agent=agent)[0].samples == 1_001


def test_a_purchase_does_not_vouch_for_its_own_chance():
    rng, cards = np.random.default_rng(0), np.eye(100)
    users, shown = rng.normal(size=(3_000, 3)), rng.integers(100, size=3_000)
    chances = 0.05 * np.exp(0.7 * rng.normal(size=100))[shown]
    bought = rng.random(3_000) < chances
    agent = SegmentMixture(Problem(cards, cards, 3, budget=3_000), seed=0)
    for rows in np.split(np.arange(3_000), 30):
        agent.observe(users[rows], shown[rows], (bought * (1 + shown % 3))[rows])
    model = agent._model
    assert model.family.name == "rare amounts"
    # Left out, a purchase leaves its card with fewer of them than the card's other views see.
    logs, seen = model.points[0, 0], shown[: model.n_views]
    within = logs - (np.bincount(seen, logs) / np.bincount(seen))[seen]
    assert within[bought[: model.n_views]].mean() < -0.05


def test_cards_that_are_always_skipped_do_not_sink_without_limit():
    rng, shown = np.random.default_rng(0), np.arange(20_000) % 40
    agent = SegmentMixture(Problem(CARDS, CARDS, 3), seed=0)
    rewards = rng.lognormal(0.3 * OWN[shown]) * (shown > 1)
    for rows in np.split(np.arange(20_000), 100):
        agent.observe(np.zeros((200, 3)), shown[rows], rewards[rows])
    scores = agent.recommend(np.zeros((1, 3))).scores[0]
    assert 1e-3 < scores[:2].min() <= scores[:2].max() < 0.1


@pytest.mark.parametrize("multiplies", [False, True])
def test_skewed_noise_gets_a_logarithm_only_if_it_multiplies(multiplies):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        users, shown = rng.uniform(-1, 1, (3_000, 3)), rng.integers(40, size=3_000)
        means, noise = 0.3 * np.exp(0.5 * OWN[shown]), rng.lognormal(-0.5, 1, 3_000)
        agent = SegmentMixture(Problem(CARDS, CARDS, 3), seed=0)
        agent.observe(users, shown, means * noise if multiplies else means + 0.3 * noise - 0.05)
        assert agent._model.family.linear != multiplies


def test_a_level_that_multiplies_watched_shares_is_no_change():
    rng, agent = np.random.default_rng(0), SegmentMixture(Problem(CARDS, CARDS, 3), seed=0)
    for hour, level in enumerate([1, 1, 1, 1, 0.4, 0.4]):
        users, shown = rng.uniform(-1, 1, (2_000, 3)), rng.integers(40, size=2_000)
        means = level * expit(OWN[shown] + 0.5)
        agent.observe(users, shown, rng.beta(4 * means, 4 - 4 * means), {"period": hour})
    assert agent._model.family.linear
    assert agent.changed_in is None
