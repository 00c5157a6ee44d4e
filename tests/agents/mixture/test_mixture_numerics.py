import numpy as np
import pytest
from scipy.integrate import quad
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import norm

from agents.mixture.cards.design import CardDesign
from agents.mixture.cards.effects import Posterior, Priors
from agents.mixture.cards.embedding import _ridge
from agents.mixture.cards.shrinkage import KERNEL, LINEAR, SEGMENTS, Prior
from agents.mixture.drift import most_useful
from agents.mixture.exploring.planning import _allocation, _worth
from agents.mixture.levels import LevelRegression, Levels
from agents.mixture.rewards import FAMILIES, ClickOdds, card_noise
from agents.mixture.views import ViewHistory, repeat_weights

CARDS, WIDTH, VIEWS = 7, 3, 40
BLOCKS = np.array([SEGMENTS, SEGMENTS, LINEAR, KERNEL])  # B has no row for the last


@pytest.fixture
def small():
    """ViewHistory, their posterior, and the prior of all appeals (card by card) as one normal."""
    rng = np.random.default_rng(0)
    features = np.c_[np.ones(CARDS), rng.normal(size=(CARDS, WIDTH - 1))]
    vectors = np.c_[rng.dirichlet([1, 1], VIEWS), rng.normal(size=(VIEWS, 2))]
    design = CardDesign(CARDS, rng.integers(CARDS - 1, size=VIEWS), vectors)
    values, weights = rng.normal(size=VIEWS), rng.uniform(0.5, 2, VIEWS)

    def prior(n, blocks):
        shape = n, len(blocks) + 1
        return Prior(*np.ones((2, 6)), blocks, rng.normal(size=shape), rng.uniform(0.1, 1, shape))

    priors = Priors(prior(1, BLOCKS[:3]), prior(WIDTH - 1, BLOCKS[:3]), prior(CARDS, BLOCKS))
    (theta_mean, theta_cov), (own_mean, own_cov) = priors.features.moments(), priors.cards.moments()
    lift, levels = np.kron(features, np.eye(4, 3)), [25, 25, priors.levels.variances[0, 3]]
    mean = lift @ np.r_[0, 0, 0, theta_mean.ravel()] + own_mean.ravel()
    cov = lift @ block_diag(np.diag(levels), *theta_cov) @ lift.T + block_diag(*own_cov)
    posterior = Posterior(features, design.grams(weights), priors)
    return (design, values, weights), posterior, mean, cov


def columns(design):
    return (np.eye(CARDS)[design.shown][:, :, None] * design.vectors[:, None]).reshape(VIEWS, -1)


def conditioned(data, mean, cov):
    rows, (_, values, weights) = columns(data[0]), data
    gain = np.linalg.solve(rows @ cov @ rows.T + np.diag(1 / weights), rows @ cov).T
    return mean + gain @ (values - rows @ mean), cov - gain @ rows @ cov


def appeal_of(data, posterior):
    design, values, weights = data
    return posterior.appeal(design.sums(weights * values))


def test_the_posterior_and_its_draws_are_those_of_one_large_regression(small):
    data, posterior, *prior = small
    (mean, cov), appeal = conditioned(data, *prior), appeal_of(data, posterior)
    assert appeal.means.ravel() == pytest.approx(mean, abs=1e-6)
    blocks = np.einsum("csct->cst", cov.reshape(CARDS, 4, CARDS, 4))
    assert appeal.covariance == pytest.approx(blocks, abs=1e-6)
    draws = appeal.errors(40_000, np.random.default_rng(0)).reshape(len(mean), -1)
    assert np.cov(draws) == pytest.approx(cov, abs=0.04 * cov.max())


def test_levels_are_fitted_together_with_the_appeals(small):
    (design, values, weights), posterior, mean, cov = small
    rng, values = np.random.default_rng(1), 50 * values
    users, contexts = rng.normal(size=(VIEWS, 2)), rng.integers(3, size=(VIEWS, 4))
    start = Levels(np.zeros(2), 0.0, np.zeros(1, int), np.zeros(1), np.array([1, 0.5, 2, 3, 1]))

    def errors(levels):
        sums = design.sums(weights * (values - levels))
        return values - levels - design.predictions(posterior.means(sums))

    found = LevelRegression(users, contexts).fit(start, weights, errors)[1]
    shared = users @ users.T + (contexts[:, None] == contexts) @ start.variances[1:]
    total = shared + columns(design) @ cov @ columns(design).T + np.diag(1 / weights)
    exact = shared @ np.linalg.solve(total, values - columns(design) @ mean)
    assert found == pytest.approx(exact, abs=0.05 * np.ptp(exact))


@pytest.mark.parametrize(("size", "n_views"), [(3, 50), (20, 400)])
def test_sums_by_card_agree_with_a_loop_over_views(size, n_views):
    rng = np.random.default_rng(0)
    shown, vectors = rng.integers(4, size=n_views), rng.normal(size=(n_views, size))
    design, weights = CardDesign(5, shown, vectors), rng.random(n_views)
    grams = np.einsum("vc,v,vs,vt->cst", np.eye(5)[shown], weights, vectors, vectors)
    assert design.grams(weights) == pytest.approx(grams)
    forms = np.einsum("vs,cst,vt->vc", vectors, grams, vectors)
    assert design.forms(grams) == pytest.approx(forms[np.arange(n_views), shown])
    assert design.predictions(grams[:, 0]) == pytest.approx((vectors * grams[shown, 0]).sum(axis=1))


@pytest.mark.parametrize(("mean", "variance", "click"), [(-1, 1, 1), (-1, 4, 0), (0.5, 9, 1)])
def test_a_click_moves_a_predictor_as_bayes_rule_does(mean, variance, click):
    def moment(power):
        density = norm(mean, variance**0.5).pdf
        return quad(lambda x: x**power * density(x) * expit((2 * click - 1) * x), -30, 30)[0]

    exact = moment(1) / moment(0)
    point = np.full((1, 1), float(mean)), np.full((1, 1), float(variance))
    value, weight = ClickOdds(0, 1).linearised(np.full(1, click), *point, np.zeros(1, int))
    after = 1 / (1 / variance + weight.item())
    assert after * (mean / variance + (weight * value).item()) == pytest.approx(exact, abs=0.15)
    assert after == pytest.approx(moment(2) / moment(0) - exact**2, rel=0.1)


def test_repeated_views_count_as_far_as_they_disagree():
    rng, groups = np.random.default_rng(0), np.arange(12_000) // 4
    for shared in (0, 0.5, 1):
        errors = rng.normal(0, shared**0.5, 3_000)[groups] + rng.normal(
            0, (1 - shared) ** 0.5, 12_000
        )
        views = ViewHistory(1.0 * groups[:, None], 0 * groups, errors, np.zeros((12_000, 4), int))
        kept = repeat_weights(views, errors, np.ones(12_000)).reshape(-1, 4)
        assert kept.sum(axis=1) == pytest.approx(np.full(3_000, 4 / (1 + 3 * shared)), rel=0.06)
        assert (kept[:, 0] == 1).all()


def test_a_view_is_worth_the_variance_that_it_removes_from_what_is_at_stake(small):
    data, posterior, *prior = small
    cov = conditioned(data, *prior)[1].reshape(CARDS, 4, CARDS, 4)[:, :2, :, :2]
    stakes = np.zeros((2, CARDS))
    stakes[0, [1, 6]] = 1.0  # the difference of two cards, for the first segment
    difference = (cov[1, 0] - cov[6, 0]).T
    others = [0, 2, 3, 4, 5]
    worth = _worth(appeal_of(data, posterior), np.eye(2, 4), stakes)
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
    design = CardDesign(len(features), shown, np.ones((len(shown), 1)))
    priors, sums = Priors.start(features, 0.25, BLOCKS[:1]), design.sums(values)
    for _ in range(15):
        posterior = Posterior(features, design.grams(np.ones(len(shown))), priors)
        priors = posterior.better_priors(sums, posterior.appeal(sums), tails)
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
            ((learned(features, shown, values, x)._solved(values[:, None])[0] - theta) ** 2).sum()
            for x in (0, 1)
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


def test_an_embedding_s_regression_leaves_each_card_out():
    rng = np.random.default_rng(0)
    rows, values, weights = rng.normal(size=(9, 12)), rng.normal(size=9), rng.uniform(1, 5, 9)
    without = _ridge(rows[1:], values[1:], weights[1:])[0]
    assert _ridge(rows, values, weights)[1][0] == pytest.approx(rows[0] @ without, abs=1e-4)


def test_the_oldest_views_of_the_cards_shown_most_are_dropped_first():
    assert most_useful(np.array([2, 0, 0, 1, 0, 0, 1]), 5).tolist() == [0, 3, 4, 5, 6]


@pytest.mark.parametrize("name", ["clicks", "amounts", "view times"])
def test_a_reward_from_a_card_that_was_written_off_takes_a_bounded_step(name):
    family, y, shown = FAMILIES[name](0.0, 1.0), np.ones(200), np.arange(200) // 199
    predictors = np.zeros((len(family.parts), 200))
    predictors[-1, -1] = -12
    values, _ = family.linearised(y, predictors, 0 * predictors, shown)
    assert 0 < (values - predictors)[-1, -1] <= 20


def test_one_outlying_view_makes_its_own_card_noisy():
    errors, shown = np.random.default_rng(0).laplace(size=8_000), np.arange(8_000) % 800
    errors[0] = 20
    noise = card_noise(errors, np.zeros(8_000), shown, 800, additive=True)
    assert noise[0] == pytest.approx(errors[shown == 0].var(ddof=1), rel=0.5)
    assert np.median(noise) == pytest.approx(2, rel=0.1)
