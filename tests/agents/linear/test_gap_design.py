import numpy as np
import pytest

from agents import RAGE, GapDesign
from agents.linear.challenges import Challenges
from agents.linear.claims import Claims, Standard, pair_evidence
from agents.linear.receipts import Receipts
from sfv_gym import Problem
from sfv_gym.stats.least_squares import Tally, least_squares

USER = np.ones(1)
AXES = np.eye(3)
THETA = np.array([1.0, 0.5, 0.0])


def batch_of(cards, counts, theta, rng):
    counts = np.asarray(counts, float)
    sums = rng.normal(counts * (cards @ theta), np.sqrt(counts))
    return least_squares(cards, Tally(counts, sums))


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


def test_a_card_that_ties_for_best_is_rarely_dropped_however_many_rivals_it_has():
    rng, n, alpha, dropped = np.random.default_rng(0), 30, 0.2, []
    cards = np.eye(n)
    for _ in range(40):
        challenges, seen = Challenges.open(cards, 0.0, Standard(alpha, 1.0)), Tally.empty(n)
        for size in 2.0 ** np.arange(12):
            fresh = Tally(np.full(n, size), rng.normal(0, size**0.5, n))
            challenges.hear(least_squares(cards, fresh), 1.0)
            seen += fresh
            challenges.pick_witnesses(least_squares(cards, seen), np.arange(n))
        dropped.append(challenges.dropped.mean())
    assert 0 < np.mean(dropped) <= alpha


@pytest.mark.parametrize("told", [1.0, None])
@pytest.mark.parametrize("goal", [(1, 0, 0), (2, 0.5, 0.3)], ids=["best", "set"])
def test_the_error_rate_holds_with_skewed_noise_and_few_samples(told, goal, play, is_valid):
    angles = np.linspace(0, 2 * np.pi, 24)
    targets = np.column_stack(
        [np.r_[1, np.full(24, 0.45)], np.r_[0, np.cos(angles)], np.r_[0, np.sin(angles)]]
    )
    k, eps_high, eps_low = goal
    problem = Problem(
        AXES, targets, 1, k=k, eps_high=eps_high, eps_low=eps_low, noise=told, delta=0.2
    )
    wrong = 0
    for seed in range(25):
        agent = GapDesign(problem, seed=seed)
        play(agent, AXES[0], seed=seed, draw=lambda rng, n: rng.exponential(size=n) - 1)
        wrong += not (agent.done and is_valid(agent, AXES[0]))
    assert wrong <= 25 * problem.delta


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


def test_receipts_accept_each_cards_earliest_feedback():
    receipts = Receipts(np.zeros(3, int))
    receipts.issue(np.array([0, 0, 2]))
    assert receipts.redeem(np.array([0, 1, 0, 0, 1])).tolist() == [True, False, True, False, False]
    assert (receipts.owed.tolist(), receipts.total) == ([0, 0, 1], 1)


def test_evidence_weighs_each_batch_that_spans_the_gap_by_its_precision():
    rng = np.random.default_rng(0)
    batches = [batch_of(AXES, counts, THETA, rng) for counts in ([4, 4, 0], [2, 6, 3], [9, 0, 1])]
    # The gap between the first two cards has length √2, and variances 1/2 and 2/3 in two batches.
    excesses = [(batch.theta[0] - batch.theta[1] - 0.1) / 2**0.5 for batch in batches]
    expected = pytest.approx((4 * excesses[0] + 3 * excesses[1], 7), rel=1e-6)
    claims = Claims.about(AXES[:1] - AXES[1], 0.1, np.zeros(1), np.zeros(1))
    for batch in batches:
        claims = claims.after(batch)
    assert (claims.totals[0], claims.precisions[0]) == expected
    totals, precisions = pair_evidence(batches, AXES[:1], AXES, 0.1)
    assert (totals[0, 1], precisions[0, 1]) == expected
