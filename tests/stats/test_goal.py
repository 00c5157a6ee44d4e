from itertools import combinations

import numpy as np
import pytest

from agents.mixture.advice.sure_sets import surest_sets
from sfv_gym.stats.goal import Goal, top_cards

GOALS = [
    Goal(3, 0.25, 0.05),
    Goal(2, 0.5, 0.3),
    Goal(1, 0, 0),
    Goal(8, 0.3, 0.3),
    Goal(3, 0, 0, among_top=3),
    Goal(2, 0, 0, among_top=5),
]


def is_valid(goal, rewards, chosen):
    chosen, gaps = set(chosen), rewards.max() - rewards
    if goal.among_top:
        return len(chosen) == goal.k and chosen <= set(np.argsort(gaps)[: goal.among_top])
    near = set(np.flatnonzero(gaps <= goal.eps_low))
    return (
        1 <= len(chosen) <= goal.k
        and all(gaps[card] <= goal.eps_high for card in chosen)
        and len(chosen & near) >= min(len(near), goal.k)
    )


@pytest.mark.parametrize("goal", GOALS, ids=str)
def test_a_settled_verdict_is_valid_whenever_the_bounds_hold(goal):
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(400):
        rewards, error = rng.random(8), rng.choice([1e-6, 0.02, 0.1])
        scores = rewards + rng.uniform(-error, error, 8)
        bounds = scores[:, None] - scores - 2 * error
        verdict = goal.judge(scores, bounds.__getitem__)
        assert not verdict.settled or is_valid(goal, rewards, verdict.chosen)
        assert verdict.settled or error > 1e-6
        assert verdict.contenders[rewards.argmax()]
        outcomes.append(verdict.settled)
    assert not all(outcomes)


@pytest.mark.parametrize("goal", GOALS, ids=str)
def test_the_surest_set_is_about_the_best_of_all_subsets(goal):
    rng = np.random.default_rng(1)
    draws = rng.random((4, 1, 6)) + rng.normal(0, 0.06, (4, 60, 6))
    subsets = [s for size in range(1, 7) for s in combinations(range(6), size)]
    for rewards, chosen in zip(draws, surest_sets(draws, goal), strict=True):
        shares = {s: np.mean([is_valid(goal, row, s) for row in rewards]) for s in subsets}
        assert shares[tuple(np.flatnonzero(chosen))] >= max(shares.values()) - 0.1


def test_ties_go_to_the_earliest_cards():
    assert top_cards(np.array([[1.0, 2, 1, 1]]), 2).tolist() == [[True, True, False, False]]


def test_the_unit_lies_within_its_bounds_whatever_the_sign_of_the_best():
    rng, goal = np.random.default_rng(0), Goal(3, 0.25, 0.05, relative=True)
    for _ in range(300):
        rewards = rng.random(4) + rng.uniform(-1.5, 0)
        below, above = rng.uniform(0, 0.2, (2, 4))
        least, most = goal.unit_bounds(rewards - below, rewards + above)
        assert least <= goal.unit(rewards) <= most
        assert goal.unit_bounds(rewards, rewards) == pytest.approx([goal.unit(rewards)[0]] * 2)


def test_a_relative_goal_is_settled_only_for_every_unit_within_the_bounds():
    goal, scores = Goal(3, 0.25, 0.05, relative=True), np.array([100.0, 97, 85, 10])
    lower = (scores[:, None] - scores - 1).__getitem__
    assert goal.judge(scores, lower).chosen.tolist() == [0, 1]
    assert goal.judge(scores, lower, units=(90, 110)).settled
    assert not goal.judge(scores, lower, units=(10, 110)).settled
    assert not goal.judge(scores, lower, units=(90, 2_000)).settled
