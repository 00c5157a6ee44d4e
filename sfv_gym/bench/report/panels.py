"""The kinds of figure, drawn from plain rows, with one colour and marker for each agent."""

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
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator
from matplotlib.transforms import blended_transform_factory

WIDTH = 7.2  # inches: a journal's page
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "figure.constrained_layout.hspace": 0.06,
    "figure.constrained_layout.wspace": 0.04,
    "grid.color": "0.9",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4.5,
    "markers.fillstyle": "none",  # so that lines which coincide both show
    "text.parse_math": False,  # a $ in a user's name is a dollar
    "figure.dpi": 200,
    "pdf.fonttype": 42,  # TrueType: publishers refuse the default, Type 3
}
# Okabe and Ito's palette for colour-blind readers, with darker stand-ins for its yellow.
_COLOURS = (
    *("#7f7f7f", "#e69f00", "#56b4e9", "#0072b2", "#009e73"),
    *("#d55e00", "#cc79a7", "#332288", "#999933", "#882255"),
)
_MARKERS = "osD^vP*"
_LONGEST_NAME, _LONGEST_HEADING = 44, 24
_LINE = 96  # characters of the font that fit across a figure
_BAR_HEIGHT = 0.135  # inches
_MOST_ABREAST = 5  # small panels of bars
_COMPACT = EngFormatter(sep="")  # 20k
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
            label = short(name if len(name) <= _LONGEST_NAME else _own_options(name, names))
            self.label[name] = f"{label} ({place})" if label in self.label.values() else label


def _own_options(name: str, names: list[str]) -> str:
    """`Class(a=1, b=2)`, without the options that every agent of that class has too."""
    cls, _, options = name.removesuffix(")").partition("(")
    kin = [set(re.split(r"[()]|, ", other)) for other in names if other.startswith(f"{cls}(")]
    own = [option for option in options.split(", ") if any(option not in theirs for theirs in kin)]
    return f"{cls}({', '.join(own)})" if own else name


def short(name: str, limit: int = _LONGEST_NAME) -> str:
    """`name` on one line, without its middle if it is long."""
    text = "".join(c if c.isprintable() else " " for c in name)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


def line_figure(panels: Sequence[LinePanel], styles: AgentStyles) -> Figure:
    """A line for each agent in each panel, within the band of its interval."""
    across = min(len(panels), 2)
    down = math.ceil(len(panels) / across)
    figure = Figure(figsize=(WIDTH, 2.2 * down + 0.4 + 0.6 * (across == 1)), layout="constrained")
    lines: dict[str, Any] = {}
    for place, (title, x_label, y_label, rows) in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, place)
        for agent, points in rows.sort_values("x").groupby("agent", sort=False):
            colour, every = styles.colour[agent], math.ceil(len(points) / 8)
            axes.fill_between(points.x, points.low, points.high, color=colour, alpha=0.1, lw=0)
            (lines[agent],) = axes.plot(
                points.x, points["mean"], color=colour, marker=styles.marker[agent], markevery=every
            )
        wrapped = textwrap.fill(short(title, 150), 80 // across)
        axes.set(title=wrapped, xlabel=x_label, ylabel=y_label, xlim=(0, None))
        low, high = rows["mean"].min(), rows["mean"].max()
        if room := (high - low) / 2:  # the wide bands of few seeds must not flatten the lines
            axes.set_ylim(np.clip(axes.get_ylim(), low - room, high + room).tolist())
        axes.grid(axis="y")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(_brief)
    names = [name for name in styles.colour if name in lines]
    handles, labels = [lines[name] for name in names], [styles.label[name] for name in names]
    columns = max(1, _LINE // (max(map(len, labels)) + 2))
    figure.legend(handles, labels, loc="outside upper center", ncols=columns)
    return figure


def overall_figure(
    title: str,
    panels: Sequence[tuple[str, pd.DataFrame]],
    axis: str,
    styles: AgentStyles,
    highest: float | None,
) -> Figure:
    """A wide panel of bars whose scale is explained by `axis`, and small ones below it.

    Each panel is its title and its rows, which have the same agents in the same order. All
    have one scale up to `highest`. Without it, the wide one ends at 1 and the rest scale freely.
    """
    (heading, overall), *parts = panels
    places, labels = range(len(overall)), [styles.label[name] for name in overall["agent"]]
    room = _LINE - max(map(len, labels))
    longest = min(max((len(name) for name, _ in parts), default=0), _LONGEST_HEADING)
    down = math.ceil(len(parts) / min(room // (longest + 2), _MOST_ABREAST))
    across = math.ceil(len(parts) / down) if parts else 1
    names = [textwrap.fill(short(name, 80), room // across - 1) for name, _ in parts]
    lines = max((name.count("\n") + 1 for name in names), default=0)

    bars = [1.6 * _BAR_HEIGHT * len(overall), *[1.2 * _BAR_HEIGHT * len(overall)] * down]
    figure = Figure(figsize=(WIDTH, sum(bars) + 1.3 + down * 0.2 * lines), layout="constrained")
    figure.suptitle(textwrap.fill(short(title, 160), 85), size=10, weight="bold")
    grid = figure.add_gridspec(1 + down, across, height_ratios=bars, hspace=0.1)
    means = pd.concat(rows["mean"] for _, rows in (panels[:1] if highest is None else panels))
    scale, order = (min(0, means.min()), highest or 1), (len(overall) - 0.4, -0.6)

    top = figure.add_subplot(grid[0, :], xlim=scale, ylim=order)
    _draw_bars(top, overall.assign(high=overall["high"].clip(None, scale[1])), places, styles)
    _write_values(top, overall["mean"], places, room=0.08, size=9, weight="bold")
    top.set_title(heading, weight="normal")
    top.set_xlabel(textwrap.fill(axis, room + 10))
    top.set_yticks(places, labels, size=9)
    for place, (name, (_, rows)) in enumerate(zip(names, parts, strict=True)):
        axes = figure.add_subplot(grid[1 + place // across, place % across], ylim=order)
        _draw_bars(axes, rows, places, styles)
        if highest is None:
            axes.set_xlim(left=min(0, rows["mean"].min()))
        else:
            axes.set_xlim(scale)
        _without_scale(axes, rows["mean"], places, room=0.09 * across)
        axes.set_title(name, weight="normal", size=8)
        axes.set_yticks(*(([], []) if place % across else (places, labels)))
    return figure


def bar_figure(
    rows: pd.DataFrame,
    titles: dict[str, str],
    styles: AgentStyles,
    own_scales: Collection[str] = (),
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
    figure = Figure(figsize=(WIDTH, _BAR_HEIGHT * y + 0.75), layout="constrained")
    panels = figure.subplots(1, len(titles), squeeze=False)[0]
    for axes, (metric, title) in zip(panels, titles.items(), strict=True):
        bars = rows[rows["metric"] == metric]
        places = [heights[key] for key in zip(bars["setting"], bars["agent"], strict=True)]
        if metric in own_scales:
            _draw_bars(axes, _on_own_scales(bars), places, styles)
            _without_scale(axes, bars["mean"], places, room=0.1 * len(titles))
        else:
            _draw_bars(axes, bars, places, styles, ticks=min(20 // len(titles), 6))
        axes.set(title=textwrap.fill(title, 80 // len(titles)), ylim=(y - 0.7, -0.7), yticks=[])
    panels[0].set_yticks([*heights.values()], [styles.label[agent] for _, agent in heights])
    margin = blended_transform_factory(figure.transFigure, panels[0].transData)
    for height, heading in headings.items():
        figure.text(0.006, height, short(heading, 100), transform=margin, **_HEADING)
    return figure


def _draw_bars(
    axes: Axes, rows: pd.DataFrame, places: Sequence[float], styles: AgentStyles, ticks: int = 6
) -> None:
    axes.barh(places, rows["mean"], 0.78, color=[styles.colour[name] for name in rows["agent"]])
    axes.hlines(places, rows["low"], rows["high"], color="black", lw=0.7)
    axes.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(_brief)
    axes.grid(axis="x")
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)


def _write_values(
    axes: Axes, values: pd.Series, places: Sequence[float], room: float, **font: Any
) -> None:
    """Widen the axes by the share `room`, and write the values there. Shares get two decimals."""
    left, right = axes.get_xlim()
    axes.set_xlim(right=right + room * (right - left))
    shares = 0.1 <= values.abs().max() <= 1 and values.abs().min() >= 0.005
    edge = axes.get_yaxis_transform()
    for value, place in zip(values, places, strict=True):
        text = f"{value:.2f}" if shares else _brief(float(f"{value:.3g}"))
        axes.text(0.99, place, text, transform=edge, ha="right", va="center_baseline", **font)


def _without_scale(axes: Axes, values: pd.Series, places: Sequence[float], room: float) -> None:
    """Values in place of a scale. A tint shows to which bars they belong."""
    _write_values(axes, values, places, room, size=6.5)
    axes.set(xticks=[], facecolor="0.95")
    axes.spines["bottom"].set_visible(False)


def _on_own_scales(bars: pd.DataFrame) -> pd.DataFrame:
    """The bars and their whiskers, as shares of the longest in their setting."""
    ends = bars[["mean", "low", "high"]]
    longest = ends.abs().max(axis=1).groupby(bars["setting"].to_numpy()).transform("max").to_numpy()
    return bars.assign(**ends.div(np.where(longest > 0, longest, 1), axis=0))


def stop_figure(rows: pd.DataFrame, title: str, styles: AgentStyles) -> Figure:
    """Bars on a log scale, for rows that also have the share that `stopped` and a `floor` or 0."""
    figure = bar_figure(rows.assign(metric=title), {title: title}, styles)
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
        axes.annotate(note, (end, y), (4, 0), textcoords="offset points", va="center", size=7)
    lowest = min([*rows["mean"], *rows["floor"][rows["floor"] > 0]]) / 10
    highest = rows[["mean", "high", "floor"]].max().max()
    axes.set(xscale="log", xlim=(lowest, highest * (highest / lowest) ** 0.3))
    axes.xaxis.set_major_formatter(_brief)
    axes.xaxis.set_minor_locator(NullLocator())
    return figure


def share_figure(table: pd.DataFrame, styles: AgentStyles) -> Figure:
    """A shaded grid of shares, whose rows are (setting, agent)."""
    figure = Figure(figsize=(WIDTH, 0.2 * len(table) + 1.1), layout="constrained")
    axes = figure.subplots()
    axes.pcolormesh(table, cmap="Blues", vmin=0, vmax=1, edgecolors="white", lw=1)
    for y, shares in enumerate(table.to_numpy()):
        for x in np.flatnonzero(pd.notna(shares)):
            colour = "white" if shares[x] > 0.6 else "black"
            axes.text(x + 0.5, y + 0.5, f"{shares[x]:.0%}", ha="center", va="center", color=colour)
    names = [f"{short(setting)}: {styles.label[agent]}" for setting, agent in table.index]
    axes.set_yticks([y + 0.5 for y in range(len(table))], names)
    features = [short(feature) for feature in table]
    axes.set_xticks([x + 0.5 for x in range(len(features))], features, rotation=25, ha="right")
    axes.set(frame_on=False, ylim=(len(table), 0))
    axes.tick_params(length=0)
    return figure


def _brief(value: float, _place: float = 0) -> str:
    """0.25, 2,500 or 25k, so that the labels of a narrow panel do not overlap."""
    return _COMPACT(value) if abs(value) >= 10_000 else f"{round(value, 9) + 0:,.9g}"
