import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.optimize import approx_fprime, minimize

from agents.mixture.cards.effects import CardEvidence, Posterior, Priors
from agents.mixture.cards.embedding import _ridge
from agents.mixture.cards.shrinkage import Prior
from agents.mixture.drift import most_useful
from agents.mixture.rewards import FAMILIES, ClickOdds, card_noise
from agents.mixture.sampling import _allocation, _worth
from agents.mixture.segments.contrasts import Contrasts
from agents.mixture.segments.net_gate import NetGate

CARDS, WIDTH, SEGMENTS, VIEWS = 7, 3, 2, 40


@pytest.fixture
def small():
    """Views, their posterior, and the prior of all appeals (card by card) as one normal."""
    rng = np.random.default_rng(0)
    features = np.c_[np.ones(CARDS), rng.normal(size=(CARDS, WIDTH - 1))]
    shown, shares = rng.integers(CARDS - 1, size=VIEWS), rng.dirichlet([1, 1], VIEWS).T
    data = shown, shares, rng.normal(size=VIEWS), rng.uniform(0.5, 2, VIEWS)
    priors = Priors(
        *(
            Prior(1.0, np.ones(2), rng.normal(size=(n, 3)), rng.uniform(0.1, 1, (n, 3)))
            for n in (WIDTH - 1, CARDS)
        )
    )
    (theta_mean, theta_cov), (own_mean, own_cov) = priors.features.moments(), priors.cards.moments()
    lift = np.kron(features, np.eye(SEGMENTS))
    mean = lift @ np.r_[0, 0, theta_mean.ravel()] + own_mean.ravel()
    cov = lift @ block_diag(25 * np.eye(2), *theta_cov) @ lift.T + block_diag(*own_cov)
    return data, Posterior(features, CardEvidence.of(CARDS, *data), priors), mean, cov


def conditioned(data, mean, cov, rows=slice(None)):
    shown, shares, values, weights = (x[..., rows] for x in data)
    design = (np.eye(CARDS)[shown][:, :, None] * shares.T[:, None]).reshape(len(shown), -1)
    gain = np.linalg.solve(design @ cov @ design.T + np.diag(1 / weights), design @ cov).T
    return mean + gain @ (values - design @ mean), cov - gain @ design @ cov


def test_the_posterior_and_its_draws_are_those_of_one_large_regression(small):
    data, posterior, *prior = small
    mean, cov = conditioned(data, *prior)
    assert posterior.appeal.means.ravel() == pytest.approx(mean, abs=1e-6)
    blocks = np.einsum("csct->cst", cov.reshape(CARDS, SEGMENTS, CARDS, SEGMENTS))
    assert posterior.appeal.covariance == pytest.approx(blocks, abs=1e-6)
    draws = posterior.appeal.errors(40_000, np.random.default_rng(0)).reshape(len(mean), -1)
    assert np.cov(draws) == pytest.approx(cov, abs=0.04 * cov.max())


def test_leaving_one_out_equals_fitting_again_without_it(small):
    data, posterior, *prior = small
    means = posterior.appeal.leave_one_out(*data)[0]
    for view in (0, 11, 39):
        without = conditioned(data, *prior, np.arange(VIEWS) != view)[0].reshape(CARDS, -1)
        assert means[:, view] == pytest.approx(without[data[0][view]], abs=1e-6)


def test_a_view_is_worth_the_variance_that_it_removes_from_what_is_at_stake(small):
    data, posterior, *prior = small
    cov = conditioned(data, *prior)[1].reshape(CARDS, SEGMENTS, CARDS, SEGMENTS)
    stakes = np.zeros((2, CARDS))
    stakes[0, [1, 6]] = 1.0  # the difference of two cards, for the first segment
    difference = (cov[1, 0] - cov[6, 0]).T
    others = [0, 2, 3, 4, 5]
    worth = _worth(posterior.appeal, np.eye(2), stakes)
    assert worth[:, others] == pytest.approx(difference[:, others] ** 2 / 2, rel=1e-4, abs=1e-9)
    assert worth[0].argmax() == 6  # the card that was never shown


def test_views_are_allocated_at_the_optimum():
    worth, saturation = np.array([5.0, 3, 2.5, 0.01]), np.array([0.5, 0.05, 0.2, 0.1])
    best = minimize(
        lambda n: -(worth * n / (1 + saturation * n)).sum(),
        np.full(4, 10.0),
        bounds=[(0, None)] * 4,
        constraints={"type": "eq", "fun": lambda n: n.sum() - 40},
        tol=1e-12,
    )
    assert 40 * _allocation(worth, saturation, 40) == pytest.approx(best.x, abs=0.01)


def learned(features, shown, values, tails):
    evidence = CardEvidence.of(
        len(features), shown, np.ones((1, len(shown))), values, np.ones(len(shown))
    )
    priors = Priors.start(features, 0.25)
    for _ in range(15):
        posterior = Posterior(features, evidence, priors)
        priors = posterior.better_priors(tails)
    return posterior


@pytest.mark.parametrize("spread", [0.0, 0.3, 1.5])
def test_the_spread_of_the_cards_own_effects_is_learned(spread):
    rng = np.random.default_rng(0)
    features, shown = np.c_[np.ones(400), rng.normal(size=(400, 5))], np.arange(12_000) % 400
    truth = features.sum(axis=1) + spread * rng.normal(size=400)
    posterior = learned(features, shown, truth[shown] + rng.normal(size=12_000), False)
    assert posterior.priors.cards.scales[0] ** 0.5 == pytest.approx(spread, rel=0.1, abs=0.06)


def test_that_spread_is_not_lost_when_only_lucky_cards_are_shown_again():
    rng = np.random.default_rng(0)
    truth, shown, values = 0.5 * rng.normal(size=4_000), [], []
    for card, mean in enumerate(truth):
        rewards = rng.normal(mean, 1, 30)
        count = np.r_[rewards.cumsum()[:-1] > 0.6 * np.arange(1, 30), False].argmin() + 1
        shown += [card] * count
        values += list(rewards[:count])
    posterior = learned(np.ones((4_000, 1)), np.array(shown), np.array(values), False)
    assert posterior.priors.cards.scales[0] ** 0.5 == pytest.approx(0.5, rel=0.06)


@pytest.mark.parametrize(("density", "most"), [(0.1, 0.75), (1.0, 1.05)])
def test_long_tails_gain_on_sparse_preferences_and_lose_little_on_dense_ones(density, most):
    rng, errors = np.random.default_rng(0), np.zeros(2)
    for _ in range(6):
        theta = rng.normal(size=60) * (rng.random(60) < density) / 2
        features, shown = np.c_[np.ones(150), rng.normal(size=(150, 59))], np.arange(150)
        values = features @ theta + rng.normal(size=150)
        errors += [
            ((learned(features, shown, values, x).thetas - theta) ** 2).sum() for x in (0, 1)
        ]
    assert errors[1] < most * errors[0]


def test_cards_get_their_own_noise_only_where_it_differs():
    rng, shown = np.random.default_rng(0), np.arange(8_000) % 20
    errors, leverage = rng.normal(size=8_000), np.zeros(8_000)
    assert np.ptp(card_noise(errors + 5 * (shown == 3), leverage, shown, 20)) == 0
    variances = np.geomspace(0.3, 3, 20)
    found = card_noise(errors * variances[shown] ** 0.5, leverage, shown, 20)
    assert found == pytest.approx(variances, rel=0.25)


def test_a_card_with_no_click_yet_does_not_look_free_of_noise():
    rng, shown = np.random.default_rng(0), np.arange(10_000) % 100
    clicks = 1.0 * (rng.random(10_000) < np.geomspace(0.002, 0.2, 100)[shown])
    found = card_noise(clicks - clicks.mean(), np.zeros(10_000), shown, 100)
    assert found.min() > 0.7 * clicks.var()


@pytest.mark.parametrize("kind", [x for x in FAMILIES.values() if x.link != "identity"])
def test_newton_steps_reach_each_card_s_mean(kind):
    rng, shown = np.random.default_rng(0), np.arange(600) % 3
    y = 1.0 * (rng.random(600) < np.array([0.05, 0.2, 0.6])[shown])
    y *= 1 if kind is ClickOdds else rng.lognormal(shown)
    family = kind(0.0, 1.0)
    predictors = np.outer(family.start(y), np.ones(600))
    for _ in range(40):
        values, weights = family.linearised(y, predictors, 0 * predictors, shown)
        sums = [[np.bincount(shown, row) for row in x] for x in (values * weights, weights)]
        predictors = np.divide(*sums)[:, shown]
    assert family.mean(predictors.sum(axis=0))[:3] == pytest.approx(np.bincount(shown, y) / 200)


@pytest.mark.parametrize("noise", ["normal", "lognormal"])
def test_the_contrast_of_like_users_is_a_normal_score_even_where_levels_differ(noise):
    rng, scores = np.random.default_rng(0), []
    features, chances = np.c_[np.ones(60), rng.normal(size=(60, 8))], 1 / np.arange(1, 61) ** 1.5
    for _ in range(150):
        shown, side = rng.choice(60, 800, p=chances / chances.sum()), rng.random(800)
        errors = getattr(rng, noise)(size=800) + 0.3 * (side > 0.5)
        tests = Contrasts(features, shown, errors - errors.mean(), np.ones(800))
        scores.append(tests.at(side, np.array([0.5]))[0][0])
    assert np.mean(np.array(scores) > 2.5) < 0.03
    assert 0.5 < np.std(scores) < 1.2


def test_a_contrast_measures_how_far_two_sides_differ():
    rng = np.random.default_rng(0)
    shown, side, gaps = rng.integers(50, size=20_000), rng.random(20_000), rng.normal(0, 0.4, 50)
    errors = rng.normal(size=20_000) + gaps[shown] * ((side > 0.25) - 0.75)
    z, size, cut = Contrasts(np.ones((50, 1)), shown, errors, np.ones(20_000)).strongest(side)
    assert z > 10
    assert (size, cut) == pytest.approx((gaps.var(), 0.25), rel=0.2)


def test_the_gate_s_gradient():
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


def test_an_embedding_s_regression_leaves_each_card_out():
    rng = np.random.default_rng(0)
    rows, values, weights = rng.normal(size=(9, 12)), rng.normal(size=9), rng.uniform(1, 5, 9)
    without = _ridge(rows[1:], values[1:], weights[1:])[0]
    assert _ridge(rows, values, weights)[1][0] == pytest.approx(rows[0] @ without, abs=1e-4)


def test_the_oldest_views_of_the_cards_shown_most_are_dropped_first():
    assert most_useful(np.array([2, 0, 0, 1, 0, 0, 1]), 5).tolist() == [0, 3, 4, 5, 6]
