"""The kinds of figure, drawn from plain rows, with one colour and marker for each agent.

Each takes its width in inches last, and stacks its panels where that is a phone's.
"""

from __future__ import annotations

import itertools
import math
import re
import textwrap
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator
from matplotlib.transforms import blended_transform_factory

from sfv_gym.pages.drawing import WIDE, brief, short

# Okabe and Ito's palette for colour-blind readers, with darker stand-ins for its yellow.
_COLOURS = (
    *("#7f7f7f", "#e69f00", "#56b4e9", "#0072b2", "#009e73"),
    *("#d55e00", "#cc79a7", "#332288", "#999933", "#882255"),
)
_MARKERS = "osD^vP*"
_LONGEST_NAME, _LONGEST_HEADING = 26, 24
_PER_INCH = 12.5  # characters of the font
_BAR_HEIGHT = 0.145  # inches
_MOST_ABREAST = 5  # small panels of bars
_HEADING: dict[str, Any] = {
    "weight": "bold",
    "va": "center",
    "bbox": {"fc": "w", "lw": 0, "pad": 1},
}


class LinePanel(NamedTuple):
    """`rows` have `agent`, `x`, `mean`, `low` and `high`."""

    title: str
    x_label: str
    y_label: str
    rows: pd.DataFrame


class AgentStyles:
    """An agent has one colour, one marker and one label in every figure."""

    def __init__(self, agents: Iterable[str]) -> None:
        names = list(dict.fromkeys(agents))
        self.colour = dict(zip(names, itertools.cycle(_COLOURS)))
        self.marker = dict(zip(names, itertools.cycle(_MARKERS)))
        self.label: dict[str, str] = {}
        for place, name in enumerate(names, 1):
            label = name if len(name) <= _LONGEST_NAME else _own_options(name, names)
            label = short(label, _LONGEST_NAME)
            self.label[name] = f"{label} ({place})" if label in self.label.values() else label


def _own_options(name: str, names: list[str]) -> str:
    """`Class(a=1, b=2)`, without the options that every agent of that class has too."""
    cls, _, options = name.removesuffix(")").partition("(")
    kin = [set(re.split(r"[()]|, ", other)) for other in names if other.startswith(f"{cls}(")]
    own = [option for option in options.split(", ") if any(option not in theirs for theirs in kin)]
    return f"{cls}({', '.join(own)})" if own else name


def line_figure(panels: Sequence[LinePanel], styles: AgentStyles, width: float) -> Figure:
    """A line for each agent in each panel, within the band of its interval."""
    across, line = min(len(panels), 2 if width >= WIDE else 1), int(_PER_INCH * width)
    down = math.ceil(len(panels) / across)
    figure = Figure(figsize=(width, 2.2 * down + 0.4 + 0.6 * (across == 1)), layout="constrained")
    lines: dict[str, Any] = {}
    for place, (title, x_label, y_label, rows) in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, place)
        for agent, points in rows.sort_values("x").groupby("agent", sort=False):
            colour, every = styles.colour[agent], math.ceil(len(points) / 8)
            axes.fill_between(points.x, points.low, points.high, color=colour, alpha=0.1, lw=0)
            # Markers are hollow, so that lines which coincide both show.
            marks: Any = {"marker": styles.marker[agent], "markevery": every, "fillstyle": "none"}
            (lines[agent],) = axes.plot(points.x, points["mean"], color=colour, **marks)
        wrapped = textwrap.fill(short(title, 150), (line - 8) // across)
        axes.set(title=wrapped, xlabel=x_label, ylabel=y_label, xlim=(0, None))
        low, high = rows["mean"].min(), rows["mean"].max()
        if room := (high - low) / 2:  # the wide bands of few seeds must not flatten the lines
            axes.set_ylim(np.clip(axes.get_ylim(), low - room, high + room).tolist())
        axes.grid(axis="y")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(brief)
    names = [name for name in styles.colour if name in lines]
    handles, labels = [lines[name] for name in names], [styles.label[name] for name in names]
    columns = max(1, line // (max(map(len, labels)) + 4))
    figure.legend(handles, labels, loc="outside upper center", ncols=columns)
    return figure


def overall_figure(
    title: str,
    panels: Sequence[tuple[str, pd.DataFrame]],
    axis: str,
    styles: AgentStyles,
    highest: float | None,
    width: float,
) -> Figure:
    """A wide panel of bars whose scale is explained by `axis`, and small ones below it.

    Each panel is its title and its rows, which have the same agents in the same order. All
    have one scale up to `highest`. Without it, the wide one ends at 1 and the rest scale freely.
    """
    (heading, overall), *parts = panels
    places, labels = range(len(overall)), [styles.label[name] for name in overall["agent"]]
    line = int(_PER_INCH * width)
    room = line - max(map(len, labels))
    longest = min(max((len(name) for name, _ in parts), default=0), _LONGEST_HEADING)
    down = math.ceil(len(parts) / min(max(room // (longest + 2), 1), _MOST_ABREAST))
    across = math.ceil(len(parts) / down) if parts else 1
    names = [textwrap.fill(short(name, 80), room // across - 1) for name, _ in parts]
    lines = max((name.count("\n") + 1 for name in names), default=0)

    bars = [1.6 * _BAR_HEIGHT * len(overall), *[1.2 * _BAR_HEIGHT * len(overall)] * down]
    title, axis = textwrap.fill(short(title, 160), line - 8), textwrap.fill(axis, room)
    heading = textwrap.fill(heading, room + 4)
    text = 0.15 * "".join([title, axis, heading]).count("\n") + down * 0.25 * lines
    figure = Figure(figsize=(width, sum(bars) + 1.2 + text), layout="constrained")
    figure.suptitle(title, size=10, weight="bold")
    grid = figure.add_gridspec(1 + down, across, height_ratios=bars, hspace=0.1 / max(down, 1))
    means = pd.concat(rows["mean"] for _, rows in (panels[:1] if highest is None else panels))
    scale, order = (min(0, means.min()), highest or 1), (len(overall) - 0.4, -0.6)

    top = figure.add_subplot(grid[0, :], xlim=scale, ylim=order)
    _draw_bars(top, overall.assign(high=overall["high"].clip(None, scale[1])), places, styles)
    _write_values(top, overall["mean"], places, room=8 / room, size=9, weight="bold")
    top.set_title(heading, weight="normal")
    top.set_xlabel(axis)
    top.set_yticks(places, labels, size=9)
    for place, (name, (_, rows)) in enumerate(zip(names, parts, strict=True)):
        axes = figure.add_subplot(grid[1 + place // across, place % across], ylim=order)
        _draw_bars(axes, rows, places, styles)
        if highest is None:
            axes.set_xlim(left=min(0, rows["mean"].min()))
        else:
            axes.set_xlim(scale)
        _without_scale(axes, rows["mean"], places, room=7 * across / room)
        axes.set_title(name, weight="normal", size=8)
        axes.set_yticks(*(([], []) if place % across else (places, labels)))
    return figure


def bar_figure(
    rows: pd.DataFrame,
    titles: dict[str, str],
    styles: AgentStyles,
    own_scales: Collection[str],
    width: float,
) -> Figure:
    """A panel for each metric in `titles`, with a bar for each setting and agent.

    For the metrics of `own_scales`, each setting's bars have a scale of their own, and their values
    beside them.
    """
    heights: dict[tuple[str, str], float] = {}
    headings: dict[float, str] = {}
    y = 0.0
    for setting, group in rows.groupby("setting", sort=False):
        headings[y] = setting
        for place, agent in enumerate(group["agent"].unique(), 1):
            heights[setting, agent] = y + place
        y += group["agent"].nunique() + 1.4
    across = len(titles) if width >= WIDE else min(len(titles), 2)
    free = int(_PER_INCH * width) - max(len(styles.label[agent]) for _, agent in heights)
    down, room = math.ceil(len(titles) / across), free // across
    figure = Figure(figsize=(width, down * (_BAR_HEIGHT * y + 0.75)), layout="constrained")
    for place, (metric, title) in enumerate(titles.items()):
        axes = figure.add_subplot(down, across, place + 1)
        bars = rows[rows["metric"] == metric]
        places = [heights[key] for key in zip(bars["setting"], bars["agent"], strict=True)]
        if metric in own_scales:
            _draw_bars(axes, _on_own_scales(bars), places, styles)
            _without_scale(axes, bars["mean"], places, room=8 / room)
        else:
            _draw_bars(axes, bars, places, styles, ticks=min(room // 5, 6))
        axes.set(title=textwrap.fill(title, room), ylim=(y - 0.7, -0.7), yticks=[])
        if place % across == 0:
            axes.set_yticks([*heights.values()], [styles.label[agent] for _, agent in heights])
            margin = blended_transform_factory(figure.transFigure, axes.transData)
            for height, heading in headings.items():
                figure.text(0.006, height, short(heading, free + 10), transform=margin, **_HEADING)
    return figure


def _draw_bars(
    axes: Axes, rows: pd.DataFrame, places: Sequence[float], styles: AgentStyles, ticks: int = 6
) -> None:
    axes.barh(places, rows["mean"], 0.78, color=[styles.colour[name] for name in rows["agent"]])
    axes.hlines(places, rows["low"], rows["high"], color="black", lw=0.7)
    axes.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(brief)
    axes.grid(axis="x")
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)


def _write_values(
    axes: Axes, values: pd.Series, places: Sequence[float], room: float, **font: Any
) -> None:
    """Widen the axes by the share `room`, and write the values there. Shares get two decimals."""
    left, right = axes.get_xlim()
    axes.set_xlim(right=right + room * (right - left))
    shares = 0.1 <= values.abs().max() <= 1
    edge = axes.get_yaxis_transform()
    for value, place in zip(values, places, strict=True):
        text = f"{round(value, 2) + 0:.2f}" if shares else brief(float(f"{value:.3g}"))
        axes.text(0.99, place, text, transform=edge, ha="right", va="center_baseline", **font)


def _without_scale(axes: Axes, values: pd.Series, places: Sequence[float], room: float) -> None:
    """Values in place of a scale. A tint shows to which bars they belong."""
    _write_values(axes, values, places, room, size=7.5)
    axes.set(xticks=[], facecolor="0.95")
    axes.spines["bottom"].set_visible(False)


def _on_own_scales(bars: pd.DataFrame) -> pd.DataFrame:
    """The bars and their whiskers, as shares of the longest in their setting."""
    ends = bars[["mean", "low", "high"]]
    longest = ends.abs().max(axis=1).groupby(bars["setting"].to_numpy()).transform("max").to_numpy()
    return bars.assign(**ends.div(np.where(longest > 0, longest, 1), axis=0))


def stop_figure(rows: pd.DataFrame, title: str, styles: AgentStyles, width: float) -> Figure:
    """Bars on a log scale, for rows that also have the share that `stopped` and a `floor` or 0."""
    figure = bar_figure(rows.assign(metric=title), {title: title}, styles, (), width)
    axes = figure.axes[0]
    for bar, row in zip(list(axes.patches), rows.itertuples(), strict=True):
        y, note = bar.get_center()[1], f"{row.mean:,.0f}"  # type: ignore[attr-defined]
        if row.floor:
            axes.vlines(row.floor, y - 0.5, y + 0.5, color="black", lw=1.5)
        if row.stopped < 1:
            bar.set_alpha(0.35)
            note += f" ({row.stopped:.0%} stopped)"
        elif row.floor:
            note += f" ({row.mean / row.floor:,.1f} × floor)"
        end = max(row.high if row.n > 1 else row.mean, row.floor)
        axes.annotate(note, (end, y), (4, 0), textcoords="offset points", va="center", size=7.5)
    lowest = min([*rows["mean"], *rows["floor"][rows["floor"] > 0]]) / 10
    highest = rows[["mean", "high", "floor"]].max().max()
    room = (highest / lowest) ** (0.35 * (WIDE / width) ** 2)  # for the notes
    axes.set(xscale="log", xlim=(lowest, highest * room))
    axes.xaxis.set_major_formatter(brief)
    axes.xaxis.set_minor_locator(NullLocator())
    return figure


def share_figure(table: pd.DataFrame, styles: AgentStyles, width: float) -> Figure:
    """A shaded grid of shares, whose rows are (setting, agent), in as many columns as fit."""
    table = table.iloc[:, : int(2.2 * width) - 3]
    figure = Figure(figsize=(width, 0.32 * len(table) + 1.1), layout="constrained")
    axes = figure.subplots()
    axes.pcolormesh(table, cmap="Blues", vmin=0, vmax=1, edgecolors="white", lw=1)
    for y, shares in enumerate(table.to_numpy()):
        for x in np.flatnonzero(pd.notna(shares)):
            colour = "white" if shares[x] > 0.6 else "black"
            axes.text(x + 0.5, y + 0.5, f"{shares[x]:.0%}", ha="center", va="center", color=colour)
    names = [
        f"{short(setting, _LONGEST_HEADING)}\n{styles.label[agent]}"
        for setting, agent in table.index
    ]
    axes.set_yticks([y + 0.5 for y in range(len(table))], names)
    features = [short(feature, _LONGEST_HEADING) for feature in table]
    axes.set_xticks([x + 0.5 for x in range(len(features))], features, rotation=25, ha="right")
    axes.set(frame_on=False, ylim=(len(table), 0))
    axes.tick_params(length=0)
    return figure
