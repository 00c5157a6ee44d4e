"""The pictures of a plan. Each function draws one, `width` inches wide."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from sfv_gym.community.planning.plan import ReachPlan
from sfv_gym.community.report.text import rule_of_thumb
from sfv_gym.pages.drawing import BLUE, GREY, ORANGE, new_axes, short

_NAME_WIDTH = 18  # characters
_BARS = 10


def reach(plan: ReachPlan, curve: pd.DataFrame, width: float) -> Figure:
    figure, axes = new_axes(width, "budget" if plan.has_costs else "visits", "people reached")
    axes.fill_between("budget", "low", "high", data=curve, alpha=0.2, lw=0, label="95% interval")
    axes.plot("budget", "reach", ".-", data=curve, color=BLUE, label="best plan")
    axes.plot(plan.budget, plan.reach, "o", color=ORANGE, label="this plan")
    axes.plot(plan.budget, plan.proportional_reach, "x", color="0.3", label=rule_of_thumb(plan))
    # Past a horizon the interval has hardly any upper end, and would flatten the curve.
    axes.set(xlim=(0, None), ylim=(0, min(axes.get_ylim()[1], 2 * curve["reach"].max())))
    axes.legend(loc="lower right")
    return figure


def split(frame: pd.DataFrame, width: float) -> Figure:
    top, (figure, axes) = frame[:_BARS], new_axes(width, "share of all visits, %", "")
    for offset, name, colour in (-0.2, "planned", BLUE), (0.2, "logged", GREY):
        shares = 100 * top[f"{name}_visits"] / frame[f"{name}_visits"].sum()
        axes.barh(np.arange(len(top)) + offset, shares, 0.4, color=colour, label=name)
    axes.set_yticks(range(len(top)), [short(name, _NAME_WIDTH) for name in top["community"]])
    axes.invert_yaxis()
    axes.legend(ncols=2, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    return figure


def frequency(people: pd.Series, width: float) -> Figure:
    figure, axes = new_axes(width, "met at least this many times", "people")
    axes.bar_label(axes.bar(people.index, people, color=BLUE), fmt="{:,.0f}", padding=2)
    axes.set(xticks=people.index, ymargin=0.1)
    return figure
