"""A plan in words, for the terminal and the page."""

from __future__ import annotations

import math

import pandas as pd

from sfv_gym.community.planning.plan import ReachPlan

_HEADINGS = {
    "size_low": "audience, at least",
    "cost": "cost a visit",
    "marginal_cost": "one more person costs",
}


def answer(plan: ReachPlan) -> str:
    """The expected reach and what it costs, in one sentence."""
    low, high = plan.reach_interval
    visits = f"{plan.allocation.sum():,} visits"
    bought = f"{visits} that cost {amount(plan.spend)}" if plan.has_costs else visits
    if plan.lower_bound:
        return f"Expected reach: at least {low:,.0f} people from {bought}."
    interval = f"95% interval {low:,.0f} to {high:,.0f}"
    return f"Expected reach: {plan.reach:,.0f} people from {bought} ({interval})."


def rule_of_thumb(plan: ReachPlan) -> str:
    """The name of the split whose reach is `proportional_reach`."""
    return "split by traffic over cost" if plan.has_costs else "split by traffic"


def more_budget(plan: ReachPlan, curve: pd.DataFrame) -> str:
    """What the next budget of the plan's `curve` buys."""
    for budget, reach in curve.loc[curve["budget"] > plan.budget, ["budget", "reach"]].to_numpy():
        if gain := round(reach) - round(plan.reach):
            return (
                f"{budget / plan.budget - 1:.0%} more budget, {amount(budget)} in all, would reach "
                f"about {gain:,} more ({gain / plan.reach:+.1%})."
            )
    if plan.lower_bound:
        return "The log is too short to say whom more budget would reach."
    return "The log shows nobody else whom more budget would reach within the caps."


def details(plan: ReachPlan) -> list[str]:
    """What a planner should know beside the answer."""
    audience, gain = plan.audience, plan.reach / max(plan.proportional_reach, 1e-9) - 1
    lines = [f"A {rule_of_thumb(plan)} would reach {plan.proportional_reach:,.0f}."]
    if gain >= 0.0005 and plan.proportional_reach:
        lines[0] += f" The plan reaches {gain:.1%} more."
    if plan.lower_bound:  # the answer gave the interval's low end, which is no match for a mean
        lines[0] = f"The visits that can be forecast reach about {plan.reach:,.0f}. {lines[0]}"
    if uncounted := int((plan.allocation - audience.horizons).clip(0).sum()):
        lines.append(
            f"{uncounted:,} of the visits go further beyond the log than it can forecast, and are "
            "not counted in the reach."
        )
    elif beyond := int((plan.allocation - audience.traffic).clip(0).sum()):
        lines.append(
            f"{beyond:,} of the visits go beyond what the log holds for their community, "
            "so that part of the forecast is extrapolated."
        )
    if plan.spend < 0.99 * plan.budget:
        lines.append(f"No further visit fits the caps and the budget of {amount(plan.budget)}.")
    if margin := round(2 * plan.campaign_spread):
        lines.append(f"By chance, one campaign may land up to {margin:,} above or below that mean.")
    read = (
        f"Read {audience.rows:,} rows: {audience.traffic.sum():,} visits by {audience.people:,} "
        f"people to {len(plan.names):,} communities."
    )
    if audience.visit:
        read += f" A person's rows with the same {audience.visit} are one visit."
    return [*lines, read, *plan.notes]


def cells(frame: pd.DataFrame) -> pd.DataFrame:
    """`frame` as text, under headings in plain words."""
    shown = frame.astype(object)
    for name, column in frame.items():
        if column.dtype.kind in "iuf":
            cents = bool((column != column.round()).any())
            shown[name] = [amount(value, cents=cents) for value in column]
        else:
            shown[name] = column.map(printable)
    return shown.rename(columns=lambda name: _HEADINGS.get(name, name.replace("_", " ")))


def printable(name: str) -> str:
    return name if name.isprintable() else repr(name)


def amount(value: float, *, cents: bool = False) -> str:
    """A count as it is, and money to the cent, or to three digits where it is less than 0.1."""
    if 0 < value < 0.1:
        return f"{value:.3g}"
    if value == math.inf:
        return "–"
    return f"{value:,.2f}" if cents or value % 1 else f"{value:,.0f}"
