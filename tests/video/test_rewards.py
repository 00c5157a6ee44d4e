"""Each kind of reward against its distribution."""

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from sfv_gym import World

N = 40_000


def rewards_of(means, way, **options):
    """`N` rewards of each card, one column a card."""
    world = World.from_table(None, None, [means] * 2, budget=N * len(means), **options)
    shown = np.tile(np.arange(len(means)), N)
    if way == "draw":
        return world.draw(np.tile(means, (N, 1)), np.random.default_rng(0))
    env = gym.make("SFVTransductive-v0", world=world)
    env.reset(seed=0)
    rewards = [env.step(card)[1] for card in shown[:N].tolist()] + list(env.step_batch(shown[N:]))
    return np.reshape(rewards, (N, -1))


@pytest.fixture(params=["environment", "draw"])
def way(request):
    return request.param


def test_gaussian(way):
    for mean, rewards in zip([-3, 50], rewards_of([-3, 50], way, noise=2).T, strict=True):
        assert stats.kstest(rewards, stats.norm(mean, 2).cdf).pvalue > 0.001


def test_clicks(way):
    rewards = rewards_of([0, 0.01, 0.7, 1], way, rewards="clicks")
    assert set(rewards.ravel()) == {0, 1}
    for chance, clicks in zip([0, 0.01, 0.7, 1], rewards.sum(axis=0), strict=True):
        assert stats.binomtest(int(clicks), N, chance).pvalue > 0.001


def test_heavy_tails_keep_the_mean_and_their_noise_follows_it(way):
    table = rewards_of([2, 200], way, rewards="heavy_tailed", zero_share=0.3, tail=1.2)
    for mean, rewards in zip([2, 200], table.T, strict=True):
        watched = stats.lognorm(1.2, scale=mean / 0.7 / np.exp(1.2**2 / 2))
        assert 0.7 * watched.mean() == pytest.approx(mean)
        assert stats.binomtest(int((rewards == 0).sum()), N, 0.3).pvalue > 0.001
        assert stats.kstest(rewards[rewards > 0], watched.cdf).pvalue > 0.001


def test_a_logs_ratios_are_drawn_from_the_band_of_the_mean(way):
    options = {"ratios": [[0, 0, 6], [1, 2, 3]], "ratio_edges": [5]}
    low, high = rewards_of([1, 10], way, rewards="heavy_tailed", **options).T
    assert (set(low), set(high)) == ({0, 3}, {5, 10, 15})
    assert [low.mean(), high.mean()] == pytest.approx([1, 10], rel=0.03)


def test_observed_rewards_take_only_their_outcomes_and_keep_the_mean(way):
    means, pools = [1, 1.5, 2, 3.4, 4.9, 5], [[3, 4, 5], [1, 2, 3]]
    table = rewards_of(means, way, rewards="observed", outcomes=pools)
    values = [{1}, {1, 2, 3}, {1, 2, 3}, {1, 2, 3, 4, 5}, {3, 4, 5}, {5}]
    assert list(map(set, table.T)) == values
    assert table.mean(axis=0) == pytest.approx(means, abs=0.02)
    with pytest.raises(ValueError, match=r"all lie in \[1, 5\]"):
        rewards_of([2, 6], way, rewards="observed", outcomes=pools)


def test_residuals_are_centred_and_scaled(way):
    assert set(rewards_of([5, 5], way, residuals=[10, 30], noise=2).ravel()) == {3, 7}


@pytest.mark.parametrize(
    ("kind", "noise"), [("gaussian", 0.1), ("clicks", 0.5), ("heavy_tailed", None)]
)
def test_what_agents_are_told_of_the_noise(kind, noise):
    assert gym.make("SFVTransductive-v0", rewards=kind).problem.noise == noise
