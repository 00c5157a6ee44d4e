import numpy as np
import pytest
from scipy import stats

from sfv_gym.stats.samples import Samples
from sfv_gym.stats.trees.regression import grow_tree, leaf_moments, leaf_thetas, pool_alike
from sfv_gym.stats.trees.split import best_cut, best_split

CARDS = np.random.default_rng(0).normal(size=(30, 4))


def draw(rng, users, thetas, noise):
    shown = rng.integers(len(CARDS), size=len(users))
    return Samples(users, shown, (CARDS[shown] * thetas).sum(axis=1) + noise)


def rss(samples):
    return np.linalg.lstsq(CARDS[samples.shown], samples.rewards, rcond=None)[1][0]


def test_the_exhaustive_search_maximises_equation_9():
    rng = np.random.default_rng(1)
    users = rng.integers(4, size=(300, 3)).astype(float)
    samples = draw(rng, users, 0.1 * users[:, [1]], rng.normal(size=300))
    gains = {
        (feature, cut): rss(samples) - rss(samples[left]) - rss(samples[~left])
        for feature in range(3)
        for cut in (0.5, 1.5, 2.5)
        for left in [users[:, feature] <= cut]
    }
    split, best = best_split(CARDS, samples, exhaustive=True), max(gains, key=gains.get)
    assert ((split.feature, split.cut), split.gain) == (best, pytest.approx(gains[best]))
    statistic = gains[best] / 4 / ((rss(samples) - gains[best]) / 292)
    assert split.p_value == pytest.approx(9 * stats.f.sf(statistic, 4, 292))


@pytest.mark.parametrize("noise", ["normal", "lognormal"])
def test_false_alarms_are_within_the_level(noise):
    rng = np.random.default_rng(2)
    pure = (draw(rng, rng.random((400, 5)), 1, getattr(rng, noise)(size=400)) for _ in range(200))
    assert np.mean([best_split(CARDS, samples).p_value < 0.1 for samples in pure]) <= 0.1


def test_users_who_are_all_alike_have_no_split():
    assert best_split(CARDS, draw(np.random.default_rng(0), np.ones((50, 2)), 1, 0)) is None


def test_the_best_cut_by_hand():
    values = np.array([5.0, 1, 3, 3, 9])
    assert best_cut(values, np.array([1.0, -1, -2, 1, 1]), current=8) == 4
    assert best_cut(values, np.zeros(5), current=8) == 7


def test_a_tree_finds_its_cuts_and_pools_the_leaves_that_agree():
    rng = np.random.default_rng(3)
    users = rng.random((3000, 3)) * [1, 1e6, 1]
    band = np.abs(users[:, 1] - 4e5) < 2e5
    samples = draw(rng, users, np.where(band[:, None], 1, -1), rng.normal(0, 0.3, 3000))
    tree = grow_tree(CARDS, samples, alpha=0.001, max_leaves=10)
    assert sorted(node.cut for node in tree.nodes() if node.children) == pytest.approx(
        [2e5, 6e5], rel=0.01
    )
    assert tree.importances(3).tolist() == [0, 1, 0]
    groups = leaf_moments(tree, CARDS, samples)
    low, middle, high = pool_alike(groups, limit=5)[0]
    assert low == high != middle
    assert leaf_thetas(groups) == pytest.approx(np.outer([-1, 1, -1], np.ones(4)), abs=0.04)


def test_rare_clicks_raise_no_false_alarms():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(60):
        shown = rng.integers(5, size=400)
        clicks = 1.0 * (rng.random(400) < np.array([0.002, 0.002, 0.002, 0.01, 0.03])[shown])
        alarms += best_split(np.eye(5), Samples(rng.random((400, 2)), shown, clicks)).p_value < 0.05
    assert alarms <= 3


def test_groups_that_share_no_direction_cannot_disagree_and_are_pooled():
    cards, shown = np.eye(4), np.repeat(np.arange(4), 3)
    samples = Samples(np.zeros((12, 1)), shown, np.random.default_rng(0).normal(shown))
    assert pool_alike([samples[:6].moments(cards), samples[6:].moments(cards)])[0].tolist() == [
        0,
        0,
    ]
