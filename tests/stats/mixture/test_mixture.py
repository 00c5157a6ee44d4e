import numpy as np
import pytest
from scipy.optimize import approx_fprime

from sfv_gym.stats.mixture import fit_mixture
from sfv_gym.stats.mixture.experts import Experts
from sfv_gym.stats.mixture.net_gate import NetGate
from sfv_gym.stats.mixture.shrinkage import shrunk_posterior
from sfv_gym.stats.samples import Samples

CARDS = np.c_[np.ones(40), np.random.default_rng(0).normal(size=(40, 4))]


def fitted(thetas_of, noise=lambda rng, n: rng.normal(0, 0.3, n), n=2500):
    rng = np.random.default_rng(1)
    users, shown = rng.uniform(-1, 1, (n, 3)), rng.integers(40, size=n)
    rewards = (CARDS[shown] * thetas_of(users)).sum(axis=1) + noise(rng, n)
    return fit_mixture(CARDS, Samples(users, shown, rewards), rng), rng.uniform(-1, 1, (2000, 3))


@pytest.mark.parametrize(
    "segment_of",
    [
        pytest.param(lambda u: 1 * (u.sum(axis=1) > 0.3), id="oblique"),
        pytest.param(lambda u: np.digitize(u[:, 2], [-0.3, 0.4]), id="bands"),
        pytest.param(lambda u: 1 * (np.hypot(u[:, 0], u[:, 1]) > 0.7), id="disc"),
        pytest.param(lambda u: 1 * (u[:, 0] * u[:, 1] > 0), id="only together"),
    ],
)
def test_segments_of_any_shape_are_recovered(segment_of):
    thetas = np.eye(5)[1:4]
    model, users = fitted(lambda u: thetas[segment_of(u)])
    assert len(model.thetas) == segment_of(users).max() + 1
    assert not model.gradual
    learned = model.thetas[model.memberships(users).argmax(axis=1)]
    assert (np.abs(learned - thetas[segment_of(users)]).max(axis=1) < 0.1).mean() > 0.97


def test_a_gradual_change_is_a_blend():
    def thetas_of(users):
        return np.outer(np.tanh(users[:, 0] + users[:, 1]), [0, 1, -1, 0, 0])

    model, users = fitted(thetas_of)
    assert model.gradual
    assert np.abs(model.memberships(users) @ model.thetas - thetas_of(users)).max() < 0.15


@pytest.mark.parametrize(
    "noise",
    [lambda rng, n: rng.lognormal(size=n), lambda rng, n: rng.integers(2, size=n)],
    ids=["skewed", "two-valued"],
)
def test_odd_noise_is_not_taken_for_segments(noise):
    assert len(fitted(lambda users: 0.1, noise)[0].thetas) == 1


def test_the_normal_equations_are_those_of_the_expanded_rows():
    rng = np.random.default_rng(0)
    samples = Samples(np.zeros((50, 1)), rng.integers(40, size=50), rng.normal(size=50))
    shares, weights = rng.dirichlet([5] * 3, 50).T, rng.random(50)
    rows = np.hstack([CARDS[samples.shown] * share[:, None] for share in shares])
    gram, moment = Experts(CARDS, samples).normal_equations(shares, weights)
    assert gram == pytest.approx((rows.T * weights) @ rows)
    assert moment == pytest.approx((weights * samples.rewards) @ rows)


def test_the_gate_s_gradients_and_single_user_path():
    rng = np.random.default_rng(0)
    users, labels = rng.normal(5, 2, (30, 3)), np.eye(3)[rng.integers(3, size=30)].T
    gate = NetGate.start(users, 3, 4, rng)
    inputs = gate.inputs(users)
    probabilities, backward = gate.forward(gate.parameters, inputs)

    def loss(parameters):
        logs = np.log(gate.forward(parameters, inputs)[0].astype(float))
        return gate.penalty(parameters)[0] - (labels * logs).sum()

    gradient = backward(probabilities - labels) + gate.penalty(gate.parameters)[1]
    assert gradient == pytest.approx(approx_fprime(gate.parameters, loss, 1e-3), abs=0.08)
    odds = np.exp(gate.logits_of_one(users[0].tolist()))
    assert odds / odds.sum() == pytest.approx(probabilities[:, 0], rel=1e-4)


@pytest.mark.parametrize(("density", "most"), [(0.15, 0.6), (1.0, 1.05)])
def test_the_learned_prior_gains_when_sparse_and_does_not_lose_when_dense(density, most):
    rng, shrunk, plain, spread = np.random.default_rng(0), 0, 0, 0
    for _ in range(10):
        theta = rng.normal(size=60) * (rng.random(60) < density)
        rows = rng.normal(size=(150, 60))
        rewards = rows @ theta + rng.normal(size=150)
        mean, root = shrunk_posterior(rows.T @ rows, rewards @ rows, 1, 1e-3, 10)
        shrunk, spread = shrunk + ((mean - theta) ** 2).sum(), spread + (root**2).sum()
        plain += ((np.linalg.lstsq(rows, rewards, rcond=None)[0] - theta) ** 2).sum()
    assert shrunk < most * plain
    assert 0.6 < spread / shrunk < 1.6
