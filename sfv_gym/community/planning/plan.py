"""From a visitor log to a reach plan."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sfv_gym.community.planning import frequency
from sfv_gym.community.planning.audience import Audience
from sfv_gym.community.planning.budgets import Planner
from sfv_gym.community.planning.split import CONFIDENCE, JudgedSplit
from sfv_gym.community.planning.terms import listed, read_terms, spelled_as
from sfv_gym.community.planning.unseen import count_table, least_sizes
from sfv_gym.community.planning.visits import read_visits
from sfv_gym.community.problem import as_counts
from sfv_gym.core.validation import real_number, whole_number
from sfv_gym.stats.arrays import Ints
from sfv_gym.tables import Encoding, Source

_PLACEHOLDER = (
    "One member made {:.0%} of all visits, far more than any other. If that id stands for unknown "
    "visitors, as 0 or (not set) may, the plan is wrong: empty those cells."
)
_NO_REPEATS = (
    "Nobody comes twice to one community, although many come to several, so this log lists members "
    "and not visits. The forecast holds only if a community never brings the same person twice, "
    "and only up to its logged visits. If repeats were removed, plan on the log that has them."
)


class ReachPlan:
    """A split of a budget over communities, and the people that it should meet.

    `plan_reach` makes one.

    Args:
        planner: What holds the log and the costs, and plans other budgets.
        split: Its result for this budget.

    Attributes:
        names: The communities.
        allocation: The planned visits to each of `names`.
        budget: The budget that was given, or the least that was found for a target.
        spend: What the visits cost. Without costs, their number.
        reach: The expected number of distinct people, judged on visits that did not choose it.
        reach_interval: A 95% confidence interval for `reach`.
        campaign_spread: The standard deviation, or somewhat more, of what one campaign reaches.
        proportional_reach: The expected reach when visits follow traffic over cost, at this budget.
        upper_bound: The most that any split within the limits reaches, by the plan's own estimates.
        lower_bound: Whether some visits lie too far beyond the log to be counted, so that `reach`
            is a lower bound.
        has_costs: Whether the budget is money, and not visits.
        audience: What was read from the log.
        notes: What was left out of the log or the costs, or is odd in them, in full sentences.
    """

    def __init__(self, planner: Planner, split: JudgedSplit) -> None:
        self._planner, self._split = planner, split
        self.audience: Audience = planner.audience
        self.names: tuple[str, ...] = self.audience.names
        self.allocation: Ints = split.allocation
        self.budget, self.has_costs = split.budget, planner.has_costs
        self.spend = split.spend
        self.reach, self.reach_interval = split.reach, split.interval
        self.campaign_spread, self.proportional_reach = split.spread, split.proportional_reach
        self.upper_bound = split.reach + split.headroom
        self.lower_bound = bool((split.allocation > self.audience.horizons).any())
        dropped = (f"Rows left out for {x}: {n:,}." for x, n in self.audience.dropped.items())
        self.notes = (*dropped, *planner.terms.notes)
        if respelled := listed(self.audience.respelled):
            self.notes += (f"Names in another letter case count as one community: {respelled}.",)
        if self.audience.lacks_repeats:
            self.notes += (_NO_REPEATS,)
        if share := self.audience.outsized_share:
            self.notes += (_PLACEHOLDER.format(share),)

    def __repr__(self) -> str:
        return f"ReachPlan(reach={self.reach:.1f}, spend={self.spend:g}, {len(self.names)} names)"

    def forecast(self, allocation: Mapping[object, int] | pd.Series | ArrayLike) -> float:
        """The reach to expect from another split, whatever it costs.

        Args:
            allocation: The visits to each community. A mapping or a series goes by label, and the
                communities that it leaves out get none. A list or an array follows `names`.

        Returns:
            The expected number of distinct people. The closer the split is to the plan, the more of
            the plan's correction for having been chosen on the log it gets.

        Raises:
            ValueError: If a label is unknown or repeated, or visits are not whole numbers.
        """
        if isinstance(allocation, Mapping | pd.Series):
            labels = pd.Index(spelled_as(list(allocation.keys()), self.names))
            places = pd.Index(self.names).get_indexer(labels)
            for bad, problem in (places < 0, "not in the log"), (labels.duplicated(), "repeated"):
                if bad.any():
                    raise ValueError(f"These communities are {problem}: {listed(labels[bad])}")
            visits: Ints = np.zeros(len(self.names), np.int64)
            if len(places):
                visits[places] = as_counts("allocation", [n for _, n in allocation.items()], low=0)
        else:
            visits = as_counts("allocation", allocation, low=0, length=len(self.names))
        flattery = self._split.optimism / (self.reach + self._split.optimism)
        reach = self._planner.forecaster.reach(visits)
        return reach * (1 - flattery * self._likeness(visits))

    def curve(self, budgets: Iterable[float] | float | None = None) -> pd.DataFrame:
        """The reach of the best plan for each of several budgets.

        Args:
            budgets: By default, six from a fifth of this plan's budget to twice it.

        Returns:
            A row for each `budget`, with its `spend`, its `reach`, the `low` and `high` ends of a
            95% interval, and the `marginal_cost` of one more person, from the curve's slope.

        Raises:
            ValueError: If a budget does not pay for the minimum visits.
        """
        several = budgets if budgets is None or isinstance(budgets, Iterable) else [budgets]
        return self._planner.curve(self._split, several)

    def frequency(self, most: int = 5) -> pd.Series:
        """The reach of those who are met at least k times.

        Args:
            most: The largest k.

        Returns:
            The expected number of people, indexed by k from 1. The first is `reach`.

        Raises:
            ValueError: If `most` is not a whole number from 1 to 1,000.
        """
        most = whole_number("most", most, high=1_000)
        people = frequency.frequencies(self._planner.forecaster, self.allocation, self.reach, most)
        return pd.Series(people, pd.RangeIndex(1, most + 1, name="times"), name="people")

    def overlaps(self, count: int = 10) -> pd.DataFrame:
        """The pairs of communities that have the most people in common in the log.

        Args:
            count: How many pairs to list. Only the 500 largest communities are compared.

        Returns:
            A row for each pair: the smaller `community`, the `other`, their `shared_people`, and
            the `share` of the smaller one's people that those are.

        Raises:
            ValueError: If `count` is not a positive whole number.
        """
        return frequency.overlaps(self.audience, whole_number("count", count))

    def to_frame(self) -> pd.DataFrame:
        """The plan as a table.

        Returns:
            A row for each `community`, labelled by it, the most visited first: `planned_visits`,
            with costs also `cost` and `spend`, then `logged_visits`, `people_seen` and `size_low`,
            a 95% lower bound on the community's people, seen or not.
        """
        audience, costs = self.audience, self._planner.terms.costs
        money = {"cost": costs, "spend": (costs * self.allocation).round(10)}
        columns = {
            "community": self.names,
            "planned_visits": self.allocation,
            **(money if self.has_costs else {}),
            "logged_visits": audience.traffic,
            "people_seen": audience.members,
            "size_low": _least_sizes(audience),
        }
        order = np.lexsort((-audience.traffic, -self.allocation))
        return pd.DataFrame(columns, index=list(self.names)).iloc[order]

    def _likeness(self, visits: Ints) -> float:
        """1 for the plan's own proportions, falling to 0 at the nearest split by rule of thumb."""
        traffic, terms = self.audience.traffic, self._planner.terms.affordable(self.budget)
        rules = traffic, traffic / terms.prices, np.ones(len(traffic))
        splits = [terms.whole_in_proportion(x, self.budget) for x in rules]
        shares = np.array([self.allocation, visits, *splits], float)
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1)
        distance, *far = np.abs(shares[1:] - shares[0]).sum(axis=1)
        return float(max(1 - distance / max(min(far), 1e-12), 0))


def _least_sizes(audience: Audience) -> Ints:
    """A lower bound on the people of each community."""
    if audience.lacks_repeats:
        return audience.members
    tables = count_table(audience.community, audience.visits, len(audience.names))
    own = least_sizes(tables, audience.members, CONFIDENCE)
    # Where people seldom return to a community, its own bound can pass all that the log suggests.
    # Only those who were seen once in the whole log speak for people who were seen nowhere.
    once = np.bincount(audience.person, audience.visits) == 1
    tables[:, 0] = audience.total(once[audience.person].astype(float))
    return np.minimum(own, audience.people + least_sizes(tables, 0 * own, CONFIDENCE))


def plan_reach(
    log: Source | Audience,
    *,
    community: str | None = None,
    member: str | None = None,
    visit: str | None = None,
    budget: float | None = None,
    target: float | None = None,
    costs: Source | Mapping[object, float] | None = None,
    encoding: Encoding = None,
    decimal: str | None = None,
) -> ReachPlan:
    """Split a budget over the communities of a visitor log, so as to meet the most people.

    Communities may overlap, and people may come at any rates.

    Args:
        log: A path, several paths, a data frame, or what `read_visits` returned.
        community: The column of sites, stores or groups, in the log and in `costs`.
        member: The column of visitor ids.
        visit: A column whose rows together are one visit, such as a basket.
        budget: The visits to split, or with `costs` the money.
        target: In place of `budget`, the people to reach for the least budget.
        costs: A table with the community's column, the `cost` of a visit, and optionally its `min`
            and `max` visits. A mapping from community to cost also serves.
        encoding: That of text files that are not UTF-8, or `"FILE=NAME"` for one file.
        decimal: `"."` or `","`, for numbers in `costs` such as 1,200 that could be read both ways.

    Returns:
        The plan, with its forecast.

    Raises:
        ValueError: If a table cannot be read, or the limits or the target cannot be met.

    Examples:
        >>> import pandas as pd
        >>> from sfv_gym.community import plan_reach
        >>> log = pd.DataFrame({"shop": ["kiosk", "mall"] * 200})
        >>> log["who"] = [row % 10 if shop == "kiosk" else row for row, shop in log.shop.items()]
        >>> plan = plan_reach(log, community="shop", member="who", budget=100)
        >>> plan.to_frame().planned_visits.idxmax(), round(plan.reach)
        ('mall', 100)
    """
    if (budget is None) == (target is None):
        raise ValueError("Give either a budget to spend or a target of people to reach")
    goal = real_number("budget", budget) if target is None else real_number("target", target, 1)
    audience = read_visits(log, community=community, member=member, visit=visit, encoding=encoding)
    column = community or audience.column
    terms = None if costs is None else read_terms(costs, column, audience.names, encoding, decimal)
    planner = Planner(audience, terms)
    return ReachPlan(planner, planner.split(goal) if target is None else planner.least_for(goal))
