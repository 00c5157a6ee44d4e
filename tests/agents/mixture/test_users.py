import numpy as np
import pytest
from scipy.optimize import approx_fprime

from agents.mixture.advice.summary import favourites, summarise
from agents.mixture.cards.effects import Priors
from agents.mixture.cards.shrinkage import ADDITIVE, LINEAR, SEGMENTS
from agents.mixture.rewards import Family
from agents.mixture.users.gate import Gate
from agents.mixture.users.hidden_taste import hidden_taste, relevance
from agents.mixture.users.scaling import Scaling
from agents.mixture.users.segmentation import SegmentFitter
from agents.mixture.users.segments import SegmentSearch
from agents.mixture.users.signs import Signs
from agents.mixture.users.tastes import Tastes
from agents.mixture.users.training import _Loss
from agents.mixture.views import ViewHistory

RNG = np.random.default_rng(0)
FEATURES, APPEALS = np.c_[np.ones(30), RNG.normal(size=(30, 3))], RNG.normal(0, 0.5, (3, 30))
USERS, SHOWN, NOISE = (
    RNG.normal(size=(3_000, 4)),
    RNG.integers(30, size=3_000),
    RNG.normal(size=3_000),
)
THREE = Gate(
    np.array([[3.0, 0, 0, 0, 0], [0, 3, 0, 0, 0], [-2, -2, 1, 0, 0]]), False, np.zeros((0, 5))
)


def searched(shares, gate=None, most=32, noise=0.2 * NOISE):
    rewards = (shares * APPEALS[:, SHOWN]).sum(axis=0) + noise
    views = ViewHistory(USERS, SHOWN, rewards, np.zeros((3_000, 4), int))
    weights = np.full(3_000, 4.0)
    fitter, errors = SegmentFitter(FEATURES, views, weights), rewards - rewards.mean()
    search = SegmentSearch(fitter, Family(0, 1), most, fitter.cost(errors))
    priors = Priors.start(FEATURES, 0.25, np.array([SEGMENTS]))
    return search.improve(fitter.first(gate or Gate.single(4), priors, errors))


def test_the_search_finds_sharp_segments_and_their_boundaries():
    cells = THREE(USERS).argmax(axis=0)
    found = searched(np.eye(3)[cells].T)
    assert (len(found.gate), found.gate.sharp) == (3, True)
    pairs = np.bincount(3 * found.shares.argmax(axis=0) + cells)
    assert np.sort(pairs)[-3:].sum() > 0.985 * 3_000
    assert len(searched(np.eye(3)[cells].T, most=2).gate) == 2


def test_the_search_tells_a_blend_from_sharp_segments():
    found = searched(THREE(USERS / 2))
    assert (len(found.gate), found.gate.sharp) == (3, False)
    assert found.errors.std() < 0.21


@pytest.mark.parametrize("noise", [NOISE / 2, np.exp(NOISE) / 4], ids=["normal", "skewed"])
def test_the_search_finds_nothing_in_levels_or_noise_and_joins_spare_segments(noise):
    alike = np.outer([1, 0, 0], np.ones(3_000))
    assert len(searched(alike, noise=noise + USERS[:, 0]).gate) == 1
    assert len(searched(alike, THREE, noise=noise).gate) == 1


def test_the_search_joins_two_halves_of_one_segment():
    halves = np.eye(3)[THREE(USERS).argmax(axis=0)].T
    assert len(searched(halves, THREE.split(0, np.array([0, 0, 0, 6.0, 0]))).gate) == 3


@pytest.mark.parametrize("sharp", [True, False])
def test_the_slope_of_a_gate_s_loss_is_that_of_finite_differences(sharp):
    rng = np.random.default_rng(1)
    gate = THREE.of_kind(sharp).with_units(np.ones(4), rng)
    loss = _Loss(gate, USERS[:200], rng.normal(size=(3, 200)), rng.uniform(1, 2, 200))
    point = loss.start + 0.1 * rng.normal(size=len(loss.start))
    _, slopes, prior = loss.at(point)
    for step in 1e-3 * rng.normal(size=(5, len(point))):
        change = (loss.at(point + step)[0] - loss.at(point - step)[0]) / 2
        assert change == pytest.approx((slopes + prior * point) @ step, abs=3e-3)


def test_a_hidden_taste_is_found_up_to_its_sign_and_not_in_noise():
    taste, signs = FEATURES @ [0, 1.0, -0.5, 0], np.sign(USERS[:, 0])
    found = hidden_taste(FEATURES, SHOWN, signs * taste[SHOWN] + NOISE / 2)
    assert np.sign(found @ taste) * found == pytest.approx(taste, abs=0.1)
    assert hidden_taste(FEATURES, SHOWN, NOISE) is None


def test_a_hidden_taste_is_found_where_a_few_cards_have_most_views():
    for rng in map(np.random.default_rng, range(10)):
        features = np.c_[np.ones(300), rng.normal(size=(300, 40))]
        taste = features[:, 1:] @ rng.normal(size=40) / 40**0.5
        shown = rng.integers(np.where(rng.random(4_000) < 0.8, 30, 300))
        errors = rng.choice([-1, 1], 4_000) * taste[shown] + rng.normal(0, 0.3, 4_000)
        assert abs(np.corrcoef(hidden_taste(features, shown, errors), taste)[0, 1]) > 0.9


def test_features_that_matter_only_together_are_relevant():
    together = relevance(USERS, np.sign(USERS[:, 0] * USERS[:, 2]) + NOISE)
    assert together[[0, 2]].min() > 5 * together[[1, 3]].max()
    alone = relevance(USERS, np.abs(USERS[:, 1]) + NOISE)
    assert alone[1] > 5 * np.delete(alone, 1).max()


def test_scaling_ignores_units_and_reads_a_long_tail_as_its_logarithm():
    raw = np.c_[1.7e9 + 1e3 * USERS[:, 0], np.exp(2 * USERS[:, 1]), np.full(3_000, 7.0)]
    scaled = Scaling.of(raw)(raw)
    assert scaled[:, 0] == pytest.approx(USERS[:, 0], abs=0.1)
    assert np.corrcoef(scaled[:, 1], USERS[:, 1])[0, 1] > 0.85
    assert not scaled[:, 2].any()


def test_signs_show_a_taste_and_its_direction_but_not_a_level():
    def signs(errors):
        return Signs.of(FEATURES, SHOWN, USERS, errors, np.ones(3_000))

    taste = signs(NOISE + APPEALS[0, SHOWN] * (USERS @ [0.6, 0, -0.8, 0]))
    assert taste.evidence(0.1) > 50
    assert abs(taste.direction(0.1) @ [0.6, 0, -0.8, 0]) > 0.99
    assert signs(NOISE + USERS[:, 0] / 2 + APPEALS[0, SHOWN]).evidence(0.1) < 0
    assert signs(3 * NOISE).evidence(0.1) < 0


@pytest.mark.parametrize("variance", [0, 0.01, 0.1])
def test_signs_measure_a_taste_s_variance(variance):
    rng = np.random.default_rng(1)
    shown, effects = rng.integers(30, size=3_000), rng.normal(0, variance**0.5, (30, 4))
    errors = rng.normal(0, 0.5, 3_000) + (USERS * effects[shown]).sum(axis=1)
    signs = Signs.of(np.ones((30, 1)), shown, USERS, errors, np.full(3_000, 1 / errors.var()))
    assert signs.variance(0.1) == pytest.approx(effects.var(), rel=0.4, abs=5e-4)


@pytest.mark.parametrize("additive", [False, True])
def test_each_kind_of_curve_is_uncorrelated_with_itself_and_the_lines(additive):
    every = Tastes.of(USERS[:1_500], np.diag([2.0, 1, 1, 0.5]), 20)
    kept = (every.blocks == LINEAR) | ((every.blocks == ADDITIVE) == additive)
    tastes = every[kept]
    assert len(tastes) >= 14
    assert (len(tastes.landmarks) == 0, tastes.waves.size > 0) == (additive, additive)
    assert tastes(USERS) == pytest.approx(every(USERS)[:, kept])
    covariance = np.cov(tastes(USERS[:1_500]).T, bias=True)
    assert covariance == pytest.approx(np.diag(tastes.variances), abs=1e-6)


def test_a_feature_gets_no_more_cosines_than_its_values_can_use():
    users = np.c_[USERS[:, 0] > 0, np.digitize(USERS[:, 1], [-0.5, 0, 0.5]), USERS[:, 2]]
    assert np.bincount(Tastes.of(users, np.eye(3), 100).waves[0]).tolist() == [0, 2, 10]


def test_the_gradients_of_lines_and_kernel_features_are_right():
    tastes = Tastes.of(USERS[:1_500], np.diag([2.0, 1, 1, 0.5]), 20)
    tastes = tastes[tastes.blocks != ADDITIVE]
    effects = np.random.default_rng(0).normal(size=(2, len(tastes)))
    slopes = [approx_fprime(user, lambda u: effects @ tastes(u[None])[0]) for user in USERS[:5]]
    wanted = np.mean([x.T @ x for x in slopes], axis=0)
    assert tastes.gradients(USERS[:5], effects) == pytest.approx(wanted, rel=1e-3, abs=1e-4)


def test_a_summary_has_the_cards_that_matter_and_the_cuts_that_part_their_users():
    side = USERS[:, 2] > 0.5
    scores = np.c_[np.full(3_000, 0.6), 1.0 * side, 0.6 + 0.001 * NOISE, np.zeros(3_000)]
    assert len(favourites(scores, 0.1)) == 2
    tree, placed = summarise(USERS + 1.7e9, 1 * side)
    assert (tree.feature, len(tree.leaves())) == (2, 2)
    assert (placed == side).all()
    assert (tree.route(USERS + 1.7e9) == side).all()
