"""AAT with the printed constants, step by step and on a world like the paper's Example 1."""

import math
from itertools import product

import gymnasium as gym
import numpy as np
import pytest

import sfv_gym
from agents import AAT
from agents.trees.aat_paper import PaperBin, PaperTree
from sfv_gym import Problem, World
from sfv_gym.stats.samples import Samples

CARDS = np.eye(3)


def serve(agent, means_of, users=None):
    """One batch without noise; returns the cards shown."""
    n = agent.batch_size
    users = np.zeros((n, 1)) if users is None else np.resize(users, (n, 1))
    shown = agent.act(users)
    agent.observe(users, shown, means_of(users)[np.arange(n), shown])
    return shown


def alike(*means):
    return lambda users: np.tile(means, (len(users), 1))


def eta(epoch, active):
    """Condition 1(II) for unit cards, whose XY design has ρ = 2 × their number."""
    return 16 * 2 ** (2 * (epoch + 2)) * math.log(active**2 / (0.05 / 2**epoch)) * 2 * active


def test_sample_sizes_allocations_eliminations_and_the_stop():
    agent = AAT(Problem(CARDS, CARDS, 1, noise=0.0), seed=0, constants="paper")
    means = alike(1.0, 0.85, 0.69)
    serve(agent, means)
    # The margins are 0.3, 0.175 and 0.1125, so the gaps 0.31 and 0.15 go in epochs 0 and 2.
    for epoch, active, left in [(0, 3, 2), (1, 2, 2), (2, 2, 1)]:
        assert not agent.done
        assert agent.batch_size == pytest.approx(eta(epoch, active), rel=0.011)
        shares = np.bincount(serve(agent, means), minlength=3)
        assert shares[:active] / shares.sum() == pytest.approx(1 / active, abs=0.01)
        (segment,) = agent.segments().segments
        assert (segment.epoch, len(segment.surviving)) == (epoch + 1, left)
    assert agent.done
    assert agent.recommend([[0.0]]).cards_for(0) == [0]


def test_the_three_impurity_measures_by_hand():
    users, rewards = np.array([[0.0, 0], [3, 0], [0, 4], [3, 4]]), np.array([1.0, 3, 0, 0])
    samples = Samples(users, np.array([0, 0, 1, 2]), rewards)
    bin_, fit = PaperBin(np.ones(3, bool), None, None, epoch=1), samples.moments(CARDS).fit
    shared = Problem(2 * CARDS, CARDS, 2, noise=0.5), CARDS, CARDS, "any", 64
    measured = [
        PaperTree(*shared, impurity=impurity, lipschitz=3).measure(bin_, samples, fit)
        for impurity in ("estimator", "conservative", "diameter")
    ]
    squared = 2 / 4 - 0.25
    padding = 2 * 0.25 * math.sqrt(math.log(1 / 0.025) / 4)
    assert measured == pytest.approx([squared**0.5, (squared + padding) ** 0.5, 3 * 2 * 5])


@pytest.mark.parametrize(("ratio", "bins"), [(0.97, 1), (1.03, 2)])
def test_a_bin_splits_at_the_printed_threshold_and_its_children_inherit(ratio, bins):
    agent = AAT(Problem(CARDS, CARDS, 1, noise=0.0), seed=0, constants="paper")
    impurity = ratio * 0.25 / math.sqrt(16 * 6)
    users = np.random.default_rng(0).choice([-1.0, 1.0], 10_007)
    for _ in range(2):
        serve(agent, lambda users: np.array([1, 0.9, 0.2]) + impurity * users, users)
    segments = agent.segments().segments
    assert len(segments) == bins
    if bins == 2:
        assert [(s.epoch, len(s.surviving)) for s in segments] == [(0, 3)] * 2
        assert agent.batch_size == pytest.approx(eta(0, 3) / 2, rel=0.05)


def example_1():
    """Users are (female, from Beijing, over 30); cards are (lip-sync, influencer, funny)."""
    users = np.tile(list(product([0, 1], repeat=3)), (4, 1))
    cards = np.array([[1, 1, 0], [1, 0, 1], [0, 1, 1], [1, 0, 0], [0, 0, 1]])
    young = np.where(users[:, [0]], [0.5, 0.5, 0], [0.5, 0, 0.5])
    thetas = np.where(users[:, [2]], [0, 0.5, 0.5], young)
    names = ["female", "beijing", "over_30"]
    return World.with_targets(cards, cards, users, thetas, noise=0.01, user_feature_names=names)


@pytest.mark.parametrize(
    ("impurity", "seed"), [("estimator", 0), ("estimator", 1), ("conservative", 2), ("diameter", 3)]
)
def test_it_stops_with_valid_sets_on_example_1(impurity, seed):
    env = gym.make("SFVTransductive-v0", world=example_1(), budget=10**7, eps_high=0.4)
    agent = AAT(env.unwrapped.problem, seed=seed, constants="paper", impurity=impurity)
    result = sfv_gym.run(env, agent, seed=seed)
    assert (result.done, result.metrics["valid_share"]) == (True, 1)
    segments = agent.segments()
    if impurity == "diameter":  # which, as the paper says, is blind to the rewards
        assert len(segments.segments) == 8
    else:
        assert (len(segments.segments), segments.importances["beijing"]) == (3, 0)


def test_options_that_cannot_work_are_refused():
    with pytest.raises(ValueError, match=r"needs problem\.noise"):
        AAT(Problem(CARDS, CARDS, 1), constants="paper")
    with pytest.raises(ValueError, match="needs constants='paper'"):
        AAT(Problem(CARDS, CARDS, 1), impurity="diameter")
