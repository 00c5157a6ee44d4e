"""The report's figures. Each is drawn only if the results have something for it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator

from sfv_gym.bench.experiment import VIDEO
from sfv_gym.bench.labels import setting_labels
from sfv_gym.bench.manifest import Variant
from sfv_gym.bench.metrics import METRICS, SETS, SPOTLIGHT
from sfv_gym.bench.panels import WIDTH, Looks, bar_figure, line_figure, short
from sfv_gym.bench.results import Results, mean_intervals

MOST_PANELS = 12  # more would not fit on a page
_MOST_FEATURES = 12
_FEWEST_SWEPT = 3  # values of an argument that make a curve


class Drawn(NamedTuple):
    """`name` is one of `folder.FIGURES`."""

    name: str
    title: str
    caption: str
    figure: Figure


def draw_figures(results: Results) -> Iterator[Drawn]:
    if results.curves.empty:
        return
    settings = results.manifest.settings
    looks = Looks(agent for setting in settings for agent in setting.agents)
    summary = _clipped(results.summary())
    for draw in (_paper_figures, _sweeps, _learning, _samples, _regret, _segments):
        yield from draw(results, summary, looks)


def _paper_figures(results: Results, summary: pd.DataFrame, looks: Looks) -> Iterator[Drawn]:
    for name, title, metrics, number in (
        ("spotlight", "The best card", SPOTLIGHT, 6),
        ("sets", "The recommended set", SETS, 7),
    ):
        rows = _first_settings(summary[summary["metric"].isin(list(metrics))])
        if len(rows):
            titles = {
                key: f"{metric.title}\N{NO-BREAK SPACE}{'↑' if metric.higher_is_better else '↓'}"
                for key, metric in metrics.items()
            }
            caption = f"As in Cao and Leng's Figure {number}. An arrow points the better way."
            yield Drawn(name, title, caption, bar_figure(rows, titles, looks))


def _sweeps(results: Results, summary: pd.DataFrame, looks: Looks) -> Iterator[Drawn]:
    """The leading metric against each numeric argument, with the others held fixed."""
    lines: dict[tuple[str, str, str], list[Variant]] = {}
    for setting in results.manifest.settings:
        for key, value in setting.arguments.items():
            if type(value) in (int, float) and key != "world_seed":
                fixed = repr(sorted((setting.arguments | {key: None}).items()))
                lines.setdefault((key, setting.env, fixed), []).append(setting)
    sweeps = [(key, line) for (key, *_), line in lines.items() if len(line) >= _FEWEST_SWEPT]
    titles = setting_labels(
        [
            (line[0].env, {k: v for k, v in line[0].arguments.items() if k != key})
            for key, line in sweeps
        ]
    )
    panels = []
    for (key, line), title in zip(sweeps[:MOST_PANELS], titles, strict=False):
        metric = line[0].rank_by
        xs = {setting.label: setting.arguments[key] for setting in line}
        rows = summary[summary["setting"].isin(list(xs)) & (summary["metric"] == metric)].copy()
        rows["x"], y_label = rows["setting"].map(xs), METRICS[metric].title
        if metric == "reach":
            rounds = rows["setting"].map({s.label: s.arguments["rounds"] for s in line})
            rows[["mean", "low", "high"]] = rows[["mean", "low", "high"]].div(rounds, axis=0)
            y_label = "Reach in a round"
        if len(rows):
            panels.append((title, key.capitalize(), y_label, rows))
    if panels:
        caption = "The leading metric against each argument that is swept."
        yield Drawn("sweeps", "Sweeps", caption, line_figure(panels, looks))


def _learning(results: Results, summary: pd.DataFrame, looks: Looks) -> Iterator[Drawn]:
    videos = [setting for setting in results.manifest.settings if setting.env == VIDEO]
    metrics = [s.rank_by if s.rank_by in SPOTLIGHT | SETS else "best_card_rate" for s in videos]
    if panels := _curves(results, list(zip(videos, metrics, strict=True))):
        caption = (
            "A copy of each agent is scored at each checkpoint. One that has stopped keeps its "
            "last score."
        )
        yield Drawn("learning", "Learning curves", caption, line_figure(panels, looks))


def _regret(results: Results, summary: pd.DataFrame, looks: Looks) -> Iterator[Drawn]:
    settings = results.manifest.settings
    # With known sizes there is nothing to learn, and regret is a straight line.
    learning = [s for s in settings if not s.arguments.get("sizes_known")] or settings
    wanted = [(s, "exploration_regret" if s.env == VIDEO else "regret") for s in learning]
    if panels := _curves(results, wanted):
        caption = "The expected reward given up so far, against an agent that knows the truth."
        yield Drawn("regret", "Regret", caption, line_figure(panels, looks))


def _curves(
    results: Results, wanted: list[tuple[Variant, str]]
) -> list[tuple[str, str, str, pd.DataFrame]]:
    panels, keys = [], ["agent", "checkpoint"]
    titles = setting_labels([(setting.env, setting.arguments) for setting, _ in wanted])
    for (setting, metric), title in zip(wanted[:MOST_PANELS], titles, strict=False):
        points = results.curves[results.curves["setting"] == setting.label]
        if points["checkpoint"].nunique() > 1:
            rows = _clipped(mean_intervals(points, keys, metric).assign(metric=metric))
            rows["x"] = points.groupby(keys, sort=False)["step"].mean().to_numpy()
            if setting.env != VIDEO:
                rows["x"] *= setting.arguments["rounds"] / points["step"].max()
            unit = "Budget spent (samples)" if setting.env == VIDEO else "Rounds"
            panels.append((title, unit, METRICS[metric].title, rows))
    return panels


def _samples(results: Results, summary: pd.DataFrame, looks: Looks) -> Iterator[Drawn]:
    rows = _first_settings(summary[summary["metric"] == "samples"])
    rows = rows[rows["mean"] > 0]
    if rows.empty:
        return
    share = results.frame.astype({"done": float}).groupby(["setting", "agent"])["done"].mean()
    figure = bar_figure(rows, {"samples": "Samples to stop"}, looks)
    axes = figure.axes[0]
    floors = results.floors.groupby("setting")["floor"].mean().to_dict()
    for bar, row in zip(list(axes.patches), rows.itertuples(), strict=True):
        y = bar.get_center()[1]  # type: ignore[attr-defined]
        note, fired = f"{row.mean:,.0f}", share[row.setting, row.agent]
        floor = floors.get(row.setting, 0)
        if floor:
            axes.vlines(floor, y - 0.5, y + 0.5, color="black", lw=1.5)
        if fired < 1:
            bar.set_alpha(0.35)
            note += f" ({fired:.0%} stopped)"
        elif floor:
            note += f" ({row.mean / floor:,.1f} × floor)"
        end = max(row.high if row.n > 1 else row.mean, floor)
        axes.annotate(note, (end, y), (4, 0), textcoords="offset points", va="center", size=7)
    lowest = min([rows["mean"].min(), *floors.values()]) / 10
    highest = max([rows[["mean", "high"]].max(axis=None), *floors.values()])
    axes.set(xscale="log", xlim=(lowest, highest * (highest / lowest) ** 0.3))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_locator(NullLocator())
    caption = "A pale bar includes runs that the budget ended before the stopping rule did. " + (
        "The upright line is the floor: no method that keeps its error below δ averages fewer."
        if floors
        else "A floor is known only where one kind of user wants the best card."
    )
    yield Drawn("samples", "Samples to stop", caption, figure)


def _segments(results: Results, summary: pd.DataFrame, looks: Looks) -> Iterator[Drawn]:
    rows = _first_settings(results.importances)
    if rows.empty:
        return
    table = rows.pivot_table("importance", ["setting", "agent"], "feature", sort=False)
    table = table[table.mean().nlargest(_MOST_FEATURES).index]
    figure = Figure(figsize=(WIDTH, 0.2 * len(table) + 1.1), layout="constrained")
    axes = figure.subplots()
    axes.pcolormesh(table, cmap="Blues", vmin=0, vmax=1, edgecolors="white", lw=1)
    for y, shares in enumerate(table.to_numpy()):
        for x, share in enumerate(shares):
            text, colour = f"{share:.0%}" * pd.notna(share), "white" if share > 0.6 else "black"
            axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", color=colour)
    names = [f"{short(setting)}: {short(agent)}" for setting, agent in table.index]
    axes.set_yticks([y + 0.5 for y in range(len(table))], names)
    features = [short(feature) for feature in table]
    axes.set_xticks([x + 0.5 for x in range(len(features))], features, rotation=25, ha="right")
    axes.set(title="Importance of each user feature", frame_on=False, ylim=(len(table), 0))
    axes.tick_params(length=0)
    caption = "Each feature's share of the impurity that an agent's cuts remove, over all seeds."
    yield Drawn("segments", "What separates the users", caption, figure)


def _first_settings(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["setting"].isin(rows["setting"].unique()[:MOST_PANELS])]


def _clipped(rows: pd.DataFrame) -> pd.DataFrame:
    """Intervals that stop where their metrics do, so that few seeds do not stretch the axes."""
    low = rows["metric"].map({name: metric.lowest for name, metric in METRICS.items()})
    high = rows["metric"].map({name: metric.highest for name, metric in METRICS.items()})
    return rows.assign(low=rows["low"].clip(lower=low), high=rows["high"].clip(upper=high))
