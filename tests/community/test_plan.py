import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sfv_gym.community import expected_reach, optimal_allocation, plan_reach, read_visits
from sfv_gym.community.planning.audience import Audience
from sfv_gym.community.planning.unseen import Saturation
from sfv_gym.community.shares import largest_remainder

STORES = Path(__file__).parents[3] / "shared" / "data" / "store-visits" / "visits.csv"


def audience_of(sites, people):
    return read_visits(pd.DataFrame({"s": sites, "p": people}), community="s", member="p")


def counted(sites, people):
    """As `audience_of`, without the table engine, for sites that are numbered from 0."""
    people = np.unique(people, return_inverse=True)[1]
    pairs, visits = np.unique(np.asarray(sites) * len(people) + people, return_counts=True)
    names = tuple(map(str, range(max(sites) + 1)))
    return Audience(names, *np.divmod(pairs, len(people)), visits)


def disjoint(sizes, logged, seed=0):
    sites = np.arange(len(sizes)).repeat(logged)
    people = np.random.default_rng(seed).integers(np.array(sizes)[sites])
    return counted(sites, people * len(sizes) + sites)


def true_reach(chances, allocation):
    return (1 - ((1 - chances) ** np.array(allocation)[:, None]).prod(axis=0)).sum()


@pytest.fixture(scope="module")
def uneven():
    """Each site's chances of meeting each person, and a log of 6,000 visits."""
    rng = np.random.default_rng(0)
    weights = rng.lognormal(0, 1.2, 8_000) * (rng.random((6, 8_000)) < rng.random((6, 1)) ** 2)
    chances = weights / weights.sum(axis=1, keepdims=True)
    people = np.concatenate([rng.choice(8_000, 1_000, p=row) for row in chances])
    return chances, audience_of(np.arange(6).repeat(1_000), people)


def test_within_the_log_the_forecast_is_the_mean_over_all_subsets():
    first, second = "aabcc", "acdd"
    plan = plan_reach(audience_of([0] * 5 + [1] * 4, list(first + second)), budget=1)
    for i, j in itertools.product(range(6), range(5)):
        draws = itertools.product(
            itertools.combinations(first, i), itertools.combinations(second, j)
        )
        assert plan.forecast([i, j]) == pytest.approx(np.mean([len({*a, *b}) for a, b in draws]))


@pytest.mark.parametrize(("budget", "error"), [(300, 0.02), (6_000, 0.04), (24_000, 0.1)])
def test_forecasts_hold_for_overlapping_uneven_visitors(uneven, budget, error):
    chances, audience = uneven

    plan = plan_reach(audience, budget=budget)
    truth = true_reach(chances, plan.allocation)
    assert plan.allocation.sum() == plan.spend == budget
    assert plan.reach == pytest.approx(truth, rel=error)
    assert plan.reach_interval[0] < truth < plan.reach_interval[1]
    assert truth > true_reach(chances, np.full(6, budget // 6))


def test_even_disjoint_communities_get_close_size_bounds_and_nearly_their_optimum():
    sizes = np.array([5, 60, 300, 1_500])
    plan = plan_reach(disjoint(sizes, 1_000), budget=1_500)
    bounds = plan.to_frame().size_low[list(plan.names)]
    assert ((0.75 * sizes <= bounds) & (bounds <= sizes)).all()
    best = expected_reach(sizes, optimal_allocation(sizes, 1_500))
    assert expected_reach(sizes, plan.allocation) > 0.99 * best


@pytest.mark.parametrize("budget", [150, 3_000])
def test_intervals_hold_and_are_no_wider_than_the_errors_call_for(budget):
    sizes, errors, margins, bounds_held = [150, 400, 1_000], [], [], []
    for seed in range(60):
        plan = plan_reach(disjoint(sizes, 500, seed), budget=budget)
        errors.append(plan.reach - expected_reach(sizes, plan.allocation))
        margins.append(plan.reach - plan.reach_interval[0])
        bounds_held.append(plan.to_frame().size_low[list(plan.names)] <= sizes)
    assert np.mean(np.abs(errors) < margins) >= 0.9
    assert 1.8 < np.mean(margins) / np.sqrt(np.mean(np.square(errors))) < 3.3
    assert np.mean(bounds_held) >= 0.95


def test_a_quiet_community_with_many_people_is_forecast_twenty_times_beyond_its_log():
    sizes, errors = [50, 100_000], []
    for seed in range(20):
        plan = plan_reach(disjoint(sizes, [9_000, 200], seed), budget=4_000)
        reach = expected_reach(sizes, plan.allocation)
        assert reach > 0.97 * expected_reach(sizes, optimal_allocation(sizes, 4_000))
        assert plan.reach_interval[0] < reach < plan.reach_interval[1]
        errors.append(plan.reach / reach - 1)
    assert np.mean(np.abs(errors)) < 0.06
    assert abs(errors[0]) < 0.1


def test_far_beyond_the_log_the_forecast_is_a_lower_bound():
    sizes = [50, 100_000]
    near, far = (plan_reach(disjoint(sizes, [9_000, 200]), budget=x) for x in (4_000, 10**6))
    assert (near.lower_bound, far.lower_bound, far.allocation.sum()) == (False, True, 10**6)
    assert near.reach < far.reach < 0.9 * sum(sizes) < expected_reach(sizes, far.allocation)
    assert far.reach_interval[1] > sum(sizes)
    assert plan_reach(disjoint([9, 99, 999], 50), budget=10**15).allocation.sum() == 10**15


def test_a_lower_bound_is_not_far_below_the_people_already_seen():
    rng = np.random.default_rng(0)
    for _ in range(10):
        audience = counted(rng.integers(3, size=60), rng.integers(100, size=60))
        low = plan_reach(audience, budget=10**6).reach_interval[0]
        assert 0.7 * audience.people < low < 100


def test_a_small_community_is_not_starved():
    people = [*range(5)] * 200 + [*range(5, 13)]
    plan = plan_reach(counted([0] * 1_000 + [1] * 8, people), budget=20)
    assert plan.allocation[1] >= 10
    assert plan.reach > 0.95 * max(plan.forecast([k, 20 - k]) for k in range(21))


@pytest.mark.parametrize("stretch", [0.25, 1, 3])
def test_no_gain_is_claimed_where_all_sites_share_one_audience(stretch):
    log = counted(*np.random.default_rng(1).integers([[400], [20_000]], size=(2, 40_000)))
    plan = plan_reach(log, budget=stretch * 40_000)
    assert plan.reach == pytest.approx(plan.proportional_reach, rel=0.004)
    assert plan.reach == pytest.approx(expected_reach([20_000], [plan.budget]), rel=0.015)


def test_many_small_communities_get_a_real_gain_and_an_unbiased_forecast():
    sizes, errors = np.tile([4, 8, 20, 80], 75), []
    for seed in range(4):
        plan = plan_reach(disjoint(sizes, 10, seed), budget=3_000)
        reach = expected_reach(sizes, plan.allocation)
        assert reach > 1.05 * expected_reach(sizes, np.full(300, 10))
        errors.append(plan.reach / reach - 1)
    assert abs(np.mean(errors)) < 0.03


@pytest.mark.parametrize("unevenness", [0.01, 0.5, 2])
def test_the_saturation_model_recovers_gamma_rates(unevenness):
    ratios = 0.4 * (1 + unevenness * np.arange(3)) / np.arange(2, 5)
    fitted = Saturation.fit(1e8 * np.cumprod([[1, *ratios]], axis=1))
    assert (fitted.rate[0], fitted.unevenness[0]) == pytest.approx((0.4, unevenness), abs=1e-3)
    steps = (np.arange(2_000) + 0.5) / 400
    assert fitted.mean_flow(np.array([5.0]))[0] == pytest.approx(fitted.flow(steps).mean())


def test_a_forecast_goes_by_label(uneven):
    plan = plan_reach(uneven[1], budget=3_000)
    frame = plan.to_frame()
    assert tuple(frame.community) != plan.names
    for split in frame.planned_visits, frame.planned_visits.to_dict(), plan.allocation:
        assert plan.forecast(split) == pytest.approx(plan.reach)
    assert plan.forecast({4: 70, "1.0": 9}) == plan.forecast([0, 9, 0, 0, 70, 0])
    assert plan.forecast(np.full(6, 500)) == pytest.approx(plan.proportional_reach)
    with pytest.raises(ValueError, match="not in the log: 'moon'"):
        plan.forecast({"moon": 3})
    with pytest.raises(ValueError, match="repeated: '4'"):
        plan.forecast({4: 1, "4": 2})


def test_the_curve_and_the_cost_of_one_more_person_follow_the_closed_form():
    plan = plan_reach(disjoint([1_000], 20_000), budget=500, costs={0: 0.5})
    curve = plan.curve()
    missed = 0.999 ** (2 * curve.budget)
    assert curve.reach.tolist() == pytest.approx((1_000 * (1 - missed)).tolist(), rel=0.005)
    assert curve.marginal_cost.tolist() == pytest.approx((0.5 / missed).tolist(), rel=0.12)
    assert ((curve.low < curve.reach) & (curve.reach < curve.high)).all()
    assert curve.set_index("budget").reach[500] == plan.reach
    assert plan.curve([30]).spend.tolist() == [30]


@pytest.mark.parametrize(("budget", "error"), [(3_000, 0.04), (15_000, 0.1)])
def test_reach_by_frequency_is_that_of_simulated_campaigns(uneven, budget, error):
    chances, audience = uneven
    plan, rng = plan_reach(audience, budget=budget), np.random.default_rng(0)
    met = np.array([rng.multinomial(plan.allocation, chances).sum(axis=0) for _ in range(40)])
    truth = [(met >= times).sum() / 40 for times in (1, 2, 3)]
    assert plan.frequency(3).tolist() == pytest.approx(truth, rel=error)
    assert plan.frequency()[1] == plan.reach
    assert 0.8 < plan.campaign_spread / (met > 0).sum(axis=1).std() < 1.8


def test_overlaps_count_the_people_in_common():
    plan = plan_reach(audience_of(list("aaaaabbbccd"), list("uuvwxuvyxzq")), budget=3)
    assert plan.overlaps().to_numpy().tolist() == [["b", "a", 2, 2 / 3], ["c", "a", 1, 1 / 2]]


@pytest.mark.parametrize("budget", [1, 2, 5, 1_000])
@pytest.mark.parametrize(
    ("sites", "people"), [("a", "x"), ("a" * 9, "x" * 9), ("abc", "xyz"), ("abc", "xxx")]
)
def test_tiny_logs(sites, people, budget):
    plan = plan_reach(counted([ord(x) - 97 for x in sites], list(people)), budget=budget)
    assert plan.allocation.sum() == budget
    assert 1 - 1e-9 < plan.reach < budget + 1e-9
    assert plan.reach_interval[0] <= plan.reach <= plan.reach_interval[1]
    assert plan.frequency().is_monotonic_decreasing
    assert plan.curve().reach.is_monotonic_increasing


@pytest.mark.skipif(not STORES.exists(), reason="the store-visits data is not beside the project")
def test_a_plan_from_half_the_baskets_holds_on_the_other_half():
    lines, rng = pd.read_csv(STORES, dtype=str), np.random.default_rng(0)
    baskets = lines.drop_duplicates("basket_id")
    half = baskets.basket_id[rng.random(len(baskets)) < 0.5]
    known = read_visits(
        lines[lines.basket_id.isin(half)],
        community="store_id",
        member="household_id",
        visit="basket_id",
    )
    future = baskets[~baskets.basket_id.isin(half)]
    shares = future.groupby("store_id").household_id.value_counts(normalize=True).reset_index()

    def reach(allocation):
        visits = shares.store_id.map(dict(zip(known.names, allocation, strict=True))).fillna(0)
        return (1 - ((1 - shares.proportion) ** visits).groupby(shares.household_id).prod()).sum()

    for budget in (500, 2_000, 5_000):
        plan = plan_reach(known, budget=budget)
        assert plan.reach == pytest.approx(reach(plan.allocation), rel=0.1)
        by_traffic = largest_remainder(known.traffic, budget)
        assert reach(plan.allocation) >= 0.99 * reach(by_traffic)


def terms(costs, least=0, most=np.nan):
    return pd.DataFrame({"community": range(len(costs)), "cost": costs, "min": least, "max": most})


@pytest.mark.parametrize("seed", range(12))
def test_plans_with_costs_and_limits_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    chances = rng.gamma(1, size=(3, 25)) * (rng.random((3, 25)) < [[0.2], [0.4], [0.7]]) + 1e-4
    chances /= chances.sum(axis=1, keepdims=True)
    people = np.concatenate([rng.choice(25, 5_000, p=row) for row in chances])
    costs, least = rng.uniform(0.5, 4, 3).round(1), rng.integers(3, size=3)
    most, budget = least + rng.integers(2, 25, 3), 35
    table = terms(costs, least, most)
    plan = plan_reach(counted(np.arange(3).repeat(5_000), people), budget=budget, costs=table)
    splits = itertools.product(*map(range, least, most + 1))
    best = max(true_reach(chances, x) for x in splits if x @ costs <= budget + 1e-9)
    assert ((least <= plan.allocation) & (plan.allocation <= most)).all()
    assert plan.spend == pytest.approx(plan.allocation @ costs)
    assert plan.allocation @ costs <= budget + 1e-9
    assert true_reach(chances, plan.allocation) > 0.995 * best
    assert 0.98 * best < plan.upper_bound < 1.1 * best


def test_what_a_dear_visit_leaves_is_spent_on_cheap_ones():
    plan = plan_reach(disjoint([10, 10**6], 3_000), budget=1_990, costs={0: 0.001, 1: 1_000})
    assert plan.allocation[1] == 1
    assert plan.reach == pytest.approx(11)


def test_free_communities_get_their_caps_and_caps_leave_money_over():
    plan = plan_reach(disjoint([9, 9, 9], 50), budget=99, costs=terms([0, 0.1, 1], 0, [4, 3, 0]))
    assert (plan.allocation.tolist(), plan.spend) == ([4, 3, 0], 0.3)
    assert plan_reach(disjoint([9], 50), budget=0.3, costs={0: 0.1}).allocation.tolist() == [3]


@pytest.mark.parametrize("costs", [None, terms([1, 2.5, 0.7], [0, 4, 0], [np.nan, np.nan, 30])])
@pytest.mark.parametrize("target", [1, 25, 140])
def test_a_target_gets_the_least_budget_that_reaches_it(costs, target):
    log = disjoint([30, 100, 200], 2_000)
    plan = plan_reach(log, target=target, costs=costs)
    assert plan.reach >= target - 1e-9
    if target > 1:
        assert plan_reach(log, budget=plan.spend - 1, costs=costs).reach < target
    else:
        assert plan.spend == (1 if costs is None else 10)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"costs": terms([1, 2], [0, 6])}, "minimum visits to '1' cost 12"),
        ({"costs": terms([1, 2], [3, 0], [2, 9])}, "min above the max for: '0'"),
        ({"costs": terms([1, 2], [0.5, 0])}, "whole number of visits for: '0'"),
        ({"costs": terms([11, 12])}, "cheapest visit costs 11"),
        ({"costs": terms([1, -2])}, "negative or infinite cost for: '1'"),
        ({"costs": terms([0, 2])}, "cost nothing: '0'"),
        ({"costs": terms([1, 2], 0, 0)}, "every max is 0"),
        ({"costs": terms([1, 2], 0, ["no", "9"])}, "'no' as a max"),
        ({"costs": terms([1])}, "needs a cost.*'1'"),
        ({"costs": terms([1, 1, 1], 1)}, "not in the log: '2'"),
        ({"costs": pd.concat([terms([1, 2]), terms([1, 3])])}, "disagree for: '1'$"),
        ({"costs": terms([1, 2]).assign(**{"Max visits": 5})}, "max_visits"),
        ({"budget": None, "target": 20, "costs": terms([1, 1], 0, 3)}, "caps on '0', '1'.* 5$"),
        ({"budget": None, "target": 20}, "only about 18"),
        ({"target": 5}, "either"),
        ({"budget": 2.5}, "whole number"),
    ],
)
def test_limits_that_cannot_be_met_are_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        plan_reach(disjoint([9, 9], 200), **{"budget": 10} | arguments)


def test_a_target_beyond_what_a_free_community_gives():
    log = pd.DataFrame({"site": ["free", "paid"] * 500, "who": range(1_000)})
    costs = pd.DataFrame({"site": ["free", "paid"], "cost": [0, 2], "max": [20, None]})
    plan = plan_reach(log, community="site", member="who", target=60, costs=costs)
    assert (plan.allocation.tolist(), plan.spend) == ([20, 40], 80)
    assert plan.forecast({}) == 0
    assert plan.curve(100).reach.tolist() == pytest.approx([70])


@pytest.mark.parametrize("repeats", [0, 3])
def test_a_list_of_members_does_not_make_each_community_larger_than_everybody(repeats):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"film": rng.integers(20, size=4000), "who": rng.integers(300, size=4000)})
    members = log.drop_duplicates()
    log = pd.concat([members, members[:repeats]])
    plan = plan_reach(log, community="film", member="who", budget=100)
    table = plan.to_frame()
    assert table.size_low.between(table.people_seen, 300 if repeats else table.people_seen).all()
    assert any("Nobody comes twice" in note for note in plan.notes) == (not repeats)


def test_a_community_that_is_left_out_needs_no_cost():
    plan = plan_reach(disjoint([9, 9], 50), budget=8, costs=terms([2, np.nan], 0, [np.nan, 0]))
    assert (plan.allocation.tolist(), plan.spend) == ([4, 0], 8)


@pytest.mark.parametrize("column", ["site", "community"])
def test_a_log_that_was_read_once_takes_a_costs_table(column):
    log = pd.DataFrame({"site": "a", "who": range(50)})
    audience = read_visits(log, community="site", member="who")
    costs = pd.DataFrame({column: ["a"], "cost": [2]})
    assert plan_reach(audience, budget=8, costs=costs).allocation.tolist() == [4]
