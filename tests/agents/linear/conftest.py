import numpy as np
import pytest


def _play(agent, theta, noise=1.0, *, seed=0, most=10**7, draw=None):
    """Serve batches until the agent is done or has `most` samples. Returns the cards shown."""
    rng = np.random.default_rng([seed, 1])
    means = agent.problem.explore_cards @ np.asarray(theta, float)
    shown = [np.empty(0, int)]
    while not agent.done and agent.samples < most:
        users = np.ones((min(agent.batch_size, most - agent.samples), 1))
        shown.append(agent.act(users))
        errors = draw(rng, len(users)) if draw else rng.standard_normal(len(users))
        agent.observe(users, shown[-1], means[shown[-1]] + noise * errors)
    return np.concatenate(shown)


def _is_valid(agent, theta):
    """Whether the recommended set meets the goal, straight from the goal's definition."""
    problem = agent.problem
    rewards = problem.target_cards @ np.asarray(theta, float)
    advice = agent.recommend(np.ones((1, 1)))
    chosen = set(np.flatnonzero(advice.sets[0]))
    if advice.best[0] not in chosen:
        return False
    if problem.among_top:
        edge = np.sort(rewards)[-problem.among_top]
        return len(chosen) == problem.k and all(rewards[card] >= edge - 1e-9 for card in chosen)
    gaps = rewards.max() - rewards
    wanted = set(np.flatnonzero(gaps <= problem.eps_low + 1e-9))
    return (
        min(len(wanted), problem.k) <= len(chosen & wanted)
        and len(chosen) <= problem.k
        and all(gaps[card] <= problem.eps_high + 1e-9 for card in chosen)
    )


@pytest.fixture
def play():
    return _play


@pytest.fixture
def is_valid():
    return _is_valid
