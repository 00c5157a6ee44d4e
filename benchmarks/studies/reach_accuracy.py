"""How accurate reach plans are: `python benchmarks/studies/reach_accuracy.py [visits.csv]`.

Without a file, simulated logs are scored against the exact truth. `visits.csv`, the purchase lines
of The Complete Journey, is scored on held-out baskets.
"""

import sys

import numpy as np
import pandas as pd
from scipy import sparse

from sfv_gym.community import plan_reach, read_visits
from sfv_gym.community.planning.audience import Audience
from sfv_gym.community.planning.forecast import Forecaster
from sfv_gym.community.shares import largest_remainder

SEEDS = range(1_000, 1_100)
FEW = 10  # of the seeds also get costs, an upper bound and frequencies
MULTIPLES = (0.1, 1, 3)  # of the log's visits
# Communities, people, communities drawn for each person, and logged visits.
SHAPES = {
    "even, disjoint": (5, 4_000, 1, 3_000),
    "gamma, disjoint": (12, 6_000, 1, 10_000),
    "lognormal, overlapping": (30, 20_000, 3, 8_000),
    "power law, overlapping": (10, 100_000, 2, 5_000),
    "nearly one audience": (8, 3_000, 6, 2_000),
    "1,500 tiny communities": (1_500, 20_000, 3, 6_000),
}


def world(shape, rng):
    """A row for each person in each community, with the weight of their visits there."""
    communities, people, memberships, _ = SHAPES[shape]
    popularity = rng.lognormal(0, 1, communities)
    pairs = pd.DataFrame({"person": np.arange(people).repeat(memberships)})
    pairs["site"] = rng.choice(communities, len(pairs), p=popularity / popularity.sum())
    pairs = pairs.drop_duplicates()
    activity = {
        "even, disjoint": np.ones(people),
        "gamma, disjoint": rng.gamma(1.0, size=people),
        "power law, overlapping": 1 / np.arange(1, people + 1),
    }.get(shape, rng.lognormal(0, 1.2, people))
    loyalty = rng.gamma(0.5, size=len(pairs)) if memberships > 1 else 1
    busy = rng.lognormal(0, 1, communities)
    return pairs.assign(weight=activity[pairs.person] * loyalty * busy[pairs.site])


def draw(shape, rng):
    """A log, and the (people, logged sites) chances that a visit meets each person."""
    pairs = world(shape, rng)
    pairs["visits"] = rng.multinomial(SHAPES[shape][-1], pairs.weight / pairs.weight.sum())
    log = pairs[pairs.visits > 0].sort_values(["site", "person"])
    sites, community = np.unique(log.site, return_inverse=True)
    person = np.unique(log.person, return_inverse=True)[1]
    audience = Audience(tuple(map(str, sites)), community, person, log.visits.to_numpy())
    chance = pairs.weight / pairs.groupby("site").weight.transform("sum")
    chances = sparse.csc_array((chance.clip(upper=1 - 1e-6), (pairs.person, pairs.site)))
    return audience, chances[:, sites]


def true_reach(chances, visits):
    return -np.expm1((-chances).log1p() @ visits).sum()


def met_thrice(chances, visits):
    """The people met at least three times, from the exact chances of 0, 1 and 2 meetings."""
    never, odds = np.exp((-chances).log1p() @ visits), chances.copy()
    odds.data /= 1 - odds.data
    once = odds @ visits
    twice = (once**2 - odds.power(2) @ visits) / 2
    return (1 - never * (1 + once + twice)).sum()


def upper_bound(chances, costs, budget):
    """A proved limit on every split's true reach. Reach is concave, so it lies below its tangent
    plane at any point, and the plane is lowest near the best fractional split."""
    logs, visits, bound = (-chances).log1p(), budget / len(costs) / costs, np.inf
    for _ in range(200):
        missed = np.exp(logs @ visits)
        gains = -(missed @ logs)
        bound = min(bound, (1 - missed).sum() + budget * (gains / costs).max() - gains @ visits)
        visits = visits * (gains / costs) ** 0.7
        visits *= budget / (visits @ costs)
    return bound


def score(audience, chances, multiple, costs=None, *, thorough=False):
    prices = np.ones(len(audience.names)) if costs is None else costs
    budget = round(multiple * audience.traffic @ prices)
    table = None if costs is None else dict(zip(audience.names, costs, strict=True))
    plan = plan_reach(audience, budget=budget, costs=table)
    reach = true_reach(chances, plan.allocation)
    weights = audience.traffic / prices
    by_traffic = largest_remainder(weights, round(budget * weights.sum() / (weights @ prices)))
    gain = reach / true_reach(chances, by_traffic) - 1
    low, high = plan.reach_interval
    sizes = np.diff(chances.indptr)
    row = {
        "error": plan.reach / reach - 1,
        "gain": gain,
        "claimed less true gain": plan.reach / plan.proportional_reach - 1 - gain,
        "interval held": low <= reach <= high,
        "half-width": (high - low) / 2 / reach,
        "size bounds held": np.mean(plan.to_frame().size_low[list(plan.names)] <= sizes),
    }
    if thorough:
        row["gap to bound"] = 1 - reach / upper_bound(chances, prices, budget)
        thrice = met_thrice(chances, plan.allocation)
        row["error at 3+"] = plan.frequency(3)[3] / thrice - 1 if multiple >= 1 else np.nan
    return row


def simulated():
    for shape in SHAPES:
        for seed in SEEDS:
            rng, few = np.random.default_rng(seed), seed in SEEDS[:FEW]
            audience, chances = draw(shape, rng)
            for multiple in MULTIPLES:
                row = score(audience, chances, multiple, thorough=few)
                yield {"costs": False, "shape": shape, "budget": multiple} | row
            if few:
                costs = rng.uniform(0.5, 4, len(audience.names)).round(2)
                row = score(audience, chances, 1, costs, thorough=True)
                yield {"costs": True, "shape": shape, "budget": 1} | row


def held_out(path):
    baskets = pd.read_csv(path, dtype=str).drop_duplicates(["basket_id", "store_id"])
    stores = baskets.store_id.unique()
    for seed in SEEDS[:FEW]:
        rng = np.random.default_rng(seed)
        half = rng.random(len(baskets)) < 0.5
        known, future = (
            read_visits(baskets[rows], community="store_id", member="household_id")
            for rows in (half, ~half)
        )
        costs = pd.Series(rng.uniform(0.5, 4, len(stores)).round(2), stores)[list(known.names)]

        def obtained(visits, known=known, future=future):
            """Drawn from the other half without replacement. Stores that it lacks meet nobody."""
            kept = pd.Series(visits, known.names).reindex(future.names, fill_value=0)
            return Forecaster(future).reach(np.minimum(kept.to_numpy(), future.traffic))

        for budget in (500, 2_000, 5_000):
            plan = plan_reach(known, budget=budget, costs=costs)
            # The plan without costs, for as many visits as the money buys.
            blind = plan_reach(known, budget=round(budget / costs.mean())).allocation
            blind = plan_reach(known, budget=round(blind.sum() * budget / (blind @ costs)))
            rules = {"cost-blind": blind.allocation, "traffic over cost": known.traffic / costs}
            row = {"budget": budget, "forecast": plan.reach, "plan": obtained(plan.allocation)}
            held = pd.Series(future.traffic, future.names).reindex(known.names, fill_value=0)
            row["unscored visits"] = (plan.allocation - held).clip(0).sum()
            for name, weights in rules.items():
                visits = round(budget * weights.sum() / (weights @ costs))
                row[name] = obtained(largest_remainder(np.array(weights, float), visits))
                row[f"beat {name}"] = row["plan"] > row[name]
            yield row


if __name__ == "__main__":
    if sys.argv[1:]:
        print(pd.DataFrame(held_out(sys.argv[1])).groupby("budget").mean().round(1).to_string())
    else:
        groups = pd.DataFrame(simulated()).groupby(["costs", "shape", "budget"])
        means = groups.mean().assign(**{"error's s.e.": groups.error.sem()})
        print("Means, in per cent.", (100 * means).round(1).to_string(), sep="\n")
