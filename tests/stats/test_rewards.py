import numpy as np
import pytest

from sfv_gym.stats.rewards import RewardSums, beyond_fence, cap_outliers, tame_range


@pytest.mark.parametrize("offset", [0.0, 1e9])
def test_merged_sums_equal_those_of_the_rows(offset):
    rng = np.random.default_rng(0)
    shown, rewards = rng.integers(4, size=90), offset + rng.exponential(size=90)
    first, second = (RewardSums.of(5, shown[x], rewards[x]) for x in (slice(3), slice(3, None)))
    centres = offset + rng.random(5)
    errors = rewards - centres[shown]
    expected = [[(errors[shown == card] ** p).sum() for card in range(5)] for p in (2, 3, 4)]
    assert (first + second).about(centres) == pytest.approx(np.array(expected), rel=1e-5)
    assert (first + second).extremes.tolist() == [*np.sort(rewards)[:4], *np.sort(rewards)[-4:]]


@pytest.mark.parametrize("wild", [[100], [-100], [1e300, 50, -1e6]])
def test_a_few_wild_values_are_capped_and_nothing_else(wild):
    rewards = np.random.default_rng(0).random(500)
    capped = cap_outliers(np.r_[wild, rewards])
    assert (capped[len(wild) :] == rewards).all()
    assert 0 < capped.min() < capped.max() < 1


@pytest.mark.parametrize(
    "rewards",
    [[], [5], [0] * 200 + [1], [0, 1] * 500 + [100] * 4],
    ids=["none", "one", "a click", "a tail"],
)
def test_rare_clicks_and_tails_are_no_outliers(rewards):
    assert cap_outliers(np.array(rewards, float)).tolist() == rewards


@pytest.mark.parametrize("size", [40, 1_000, 20_000])
def test_a_log_and_an_agent_call_the_same_few_rewards_wild(size):
    for seed in range(20):
        rewards = np.random.default_rng(seed).standard_cauchy(size)
        wild = beyond_fence(rewards, *tame_range(rewards))
        by_agents = np.flatnonzero(cap_outliers(rewards) != rewards)
        assert set(by_agents) == set(wild) or (size > 2_000 and set(by_agents) < set(wild))


def test_a_long_log_may_have_more_than_a_few_wild_rewards():
    honest = np.random.default_rng(0).exponential(size=20_000)
    rewards = np.r_[[86_400] * 25, 3_600, [-999] * 10, honest]
    assert tame_range(rewards) == (honest.min(), honest.max())
    assert len(beyond_fence(honest, *tame_range(honest))) == 0
