import numpy as np
import pytest

from agents import RAGE, GapDesign
from agents.linear.gap_design import solicited
from sfv_gym import Problem
from sfv_gym.stats.sequential import boundary

USER = np.ones(1)
AXES = np.eye(3)
THETA = np.array([1.0, 0.5, 0.0])


def test_needs_a_fraction_of_rages_samples_in_few_batches(play):
    cards = np.vstack([np.eye(6), np.r_[np.cos(0.15), np.sin(0.15), np.zeros(4)]])
    problem = Problem.best_card(cards, cards, 1, noise=1.0)
    ours, theirs = (
        np.mean([len(play(make(problem, seed=s), 2 * cards[0], seed=s)) for s in range(10)])
        for make in (GapDesign, RAGE)
    )
    assert ours < theirs / 3
    tied, batches = GapDesign(Problem.best_card(AXES, AXES, 1, noise=1.0), seed=0), 0
    while tied.samples < 100_000:
        play(tied, [0, 0, 0], 0.0, most=tied.samples + tied.batch_size)
        batches += 1
    assert batches < 25


@pytest.mark.parametrize("one_by_one", [False, True])
def test_feedback_on_cards_that_it_did_not_serve_proves_nothing(one_by_one):
    agent, shown = GapDesign(Problem.best_card(AXES, AXES, 1, noise=0.1), seed=0), np.arange(9) % 3
    for _ in range(100):
        if one_by_one:
            for card in shown:
                agent.observe(USER, card, THETA[card])
        else:
            agent.observe(np.ones((9, 1)), shown, THETA[shown])
    agent.observe(USER, 0, 1.0)
    agent.act(np.ones((10, 1)))
    assert agent.recommend(USER).scores[0] == pytest.approx(THETA, abs=1e-6)
    assert not agent.done
    assert agent.unsolicited == 901


def test_a_misleading_warm_start_cannot_make_it_wrong(play, is_valid):
    agent, logged = (
        GapDesign(Problem.best_card(AXES, AXES, 1, noise=0.3), seed=0),
        np.arange(900) % 3,
    )
    agent.warm_start(np.ones((900, 1)), logged, -THETA[logged])
    play(agent, THETA, 0.3)
    assert agent.done
    assert is_valid(agent, THETA)


def test_ten_thousand_targets(play, is_valid):
    cards = np.random.default_rng(0).standard_normal((10_100, 10))
    agent = GapDesign(Problem.top_fraction(cards[:100], cards[100:], 1, 5, 0.01, noise=1.0), seed=0)
    play(agent, np.ones(10), most=20_000)
    assert agent.done
    assert is_valid(agent, np.ones(10))


def test_each_cards_earliest_feedback_answers_its_showings():
    pending = np.array([2, 0, 1])
    assert solicited(pending, np.array([0, 1, 0, 0, 1])).tolist() == [1, 0, 1, 0, 0]
    assert pending.tolist() == [0, 0, 1]


def test_a_card_shown_in_place_of_a_barred_one_is_its_own():
    agent, users = GapDesign(Problem.best_card(AXES, AXES, 1, noise=1.0), seed=0), np.ones((9, 1))
    shown = agent.act(users, allowed=np.array([True, True, False]))
    agent.observe(users, shown, THETA[shown])
    agent.observe(users[:1], [2], [0.0])
    assert agent.unsolicited == 1


@pytest.mark.parametrize(
    ("goal", "margin", "share", "batches"),
    [
        ({"k": 1, "eps_high": 0, "eps_low": 0}, 0.0, 1, 2),
        ({"k": 2, "eps_high": 0.1, "eps_low": 0.1}, 0.1, 1 / 4, 2),
        ({"k": 1, "eps_high": 0.2, "eps_low": 0.2}, -0.2, 1 / 2, 1),
        ({"k": 1, "among_top": 1}, 0.0, 1, 1),
    ],
    ids=["best", "set", "near best", "top"],
)
@pytest.mark.parametrize("factor", [0.99, 1.01])
def test_it_stops_just_when_the_evidence_crosses_the_boundary(goal, margin, share, batches, factor):
    # Two cards get 5 views each. Whitened, their difference has length 2 and precision 10, and the
    # threshold is tight from precision 80. A card can be dropped only from the second batch on.
    threshold = 80**0.5 * boundary(np.array(10 / 80), 0.99 * 0.05 * share)
    gap = margin + factor * threshold * 2 / 10
    agent = GapDesign(Problem(np.eye(2), np.eye(2), 1, noise=1.0, **goal), seed=0)
    for _ in range(batches):
        assert not agent.done
        shown = agent.act(np.ones((agent.batch_size, 1)))
        assert np.bincount(shown).tolist() == [5, 5]
        agent.observe(np.ones((10, 1)), shown, gap * (shown == 0) + 1e-6 * agent.rng.random(10))
    assert agent.done == (factor > 1)


def test_it_follows_the_best_allocation_on_soares_instance(play):
    cards = np.vstack([np.eye(3), [np.cos(0.01), np.sin(0.01), 0]])
    agent = GapDesign(Problem.best_card(cards, cards, 1, noise=1.0), seed=0)
    shown = play(agent, [2, 0, 0], most=20_000)
    best = np.sin(0.01) / (np.sin(0.01) + 1 - np.cos(0.01))
    assert np.mean(shown[1_000:] == 1) == pytest.approx(best, abs=0.005)


def explore(means, noise, seed=0):
    """Serve 60 cards to users with two features, until the agent is done or has 5,000 views."""
    rng = np.random.default_rng(seed)
    cards = np.column_stack([np.ones(60), rng.random((60, 5))])
    names, goal = ("age", "city"), {"k": 3, "eps_high": 0.3, "eps_low": 0.05}
    agent = GapDesign(
        Problem(cards, cards, 2, noise=noise, user_feature_names=names, **goal), seed=0
    )
    while not agent.done and agent.samples < 5_000:
        users = rng.random((agent.batch_size, 2))
        shown = agent.act(users)
        agent.observe(users, shown, rng.normal(means(users, cards[shown], shown), 0.1))
    return agent


@pytest.mark.parametrize("noise", [0.1, None])
def test_it_is_not_done_while_users_differ(noise):
    agent = explore(lambda users, x, _: np.where(users[:, 1] > 0.6, x[:, 1], x[:, 2]), noise)
    assert not agent.done
    assert "users differ in the cards that they prefer, by city" in agent.status


@pytest.mark.parametrize("noise", [0.1, None])
def test_it_is_not_done_while_the_means_are_not_linear(noise):
    offsets = np.random.default_rng(1).normal(0, 0.15, 60)
    agent = explore(lambda _, x, shown: x[:, 1] + offsets[shown], noise)
    assert not agent.done
    assert "not linear" in agent.status


def test_users_who_differ_only_in_level_do_not_hold_it_up():
    agent = explore(lambda users, x, _: x[:, 1] + 0.3 * users[:, 0], None)
    assert agent.status == "Done: the answer is established."


@pytest.mark.parametrize("noise", [0.1, None])
def test_an_easy_answer_waits_until_a_minority_could_have_shown_itself(noise):
    for seed in range(5):
        agent = GapDesign(Problem.best_card(AXES, AXES, 1, noise=noise), seed=seed)
        rng = np.random.default_rng([seed, 1])
        while agent.samples < 1_000:
            users = rng.random((agent.batch_size, 1))
            shown = agent.act(users)
            agent.observe(users, shown, rng.normal(shown == (users[:, 0] < 0.2), 0.1))
            assert not agent.done


def test_only_the_latest_views_are_kept_and_saved(monkeypatch, tmp_path):
    monkeypatch.setattr("agents.linear.gap_design.MOST_VIEWS", 50)
    agent = GapDesign(Problem.best_card(np.eye(3), np.eye(3), 1, noise=1e3), seed=0)
    for users in np.arange(700.0).reshape(100, 7, 1):
        agent.observe(users, agent.act(users), np.sin(users[:, 0]))
    agent.save(tmp_path / "agent.npz")
    kept = GapDesign.load(tmp_path / "agent.npz")._recent.all().users[:, 0]
    assert 50 <= len(kept) < 107
    assert kept.tolist() == list(range(700 - len(kept), 700))
