"""The report's figures: those that the environments ask for, and three that suit any.

Each is drawn only if the results have something for it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from sfv_gym.bench.experiment.labels import argument_name, setting_labels
from sfv_gym.bench.experiment.manifest import SettingInfo
from sfv_gym.bench.report import panels
from sfv_gym.bench.report.cells import heading, in_sentence
from sfv_gym.bench.report.comparison import Comparison
from sfv_gym.bench.report.leaderboards import MOST_SETTINGS, Leaderboards
from sfv_gym.bench.report.statistics import CONFIDENCE, mean_intervals
from sfv_gym.bench.running.store import file_name
from sfv_gym.core.description import Chart, Metric

_FEWEST_SWEPT = 3  # values of an argument that make a curve
_ESTIMATE = ["mean", "low", "high"]
Charts = list[tuple[SettingInfo, Chart]]
Draw = Callable[[float], Figure]  # at a width in inches


class ReportFigure(NamedTuple):
    name: str
    title: str
    caption: str
    draw: Draw


class Figures:
    """Draws each figure of some results.

    An agent is drawn only in the settings where it is ranked: a failed run may have been a bad one.
    """

    def __init__(self, boards: Leaderboards) -> None:
        self._results, self._settings = boards.results, boards.results.manifest.settings
        self._styles = panels.AgentStyles(agent for one in self._settings for agent in one.agents)
        self._pairs = [(one.settings[0].label, a) for one in boards.comparisons for a in one.values]
        self._summary = self._ranked(boards.summary)

    def draw(self, overall: list[Comparison]) -> Iterator[ReportFigure]:
        if not self._pairs:
            return
        for number, one in enumerate([one for one in overall if len(one.settings) > 1], 1):
            yield self._overall(one, "overall" if number == 1 else f"overall-{number}")
        yield from self._sweeps()
        by_name: dict[str, Charts] = defaultdict(list)
        for setting in self._settings:
            # The figures of the ranking metric come first.
            charts = sorted(setting.scoring.charts, key=lambda x: setting.rank_by not in x.metrics)
            for chart in charts:
                by_name[chart.name].append((setting, chart))
        kinds = {"bars": self._bars, "curve": self._curves, "stop": self._stops}
        for name, group in by_name.items():
            chart = group[0][1]
            for figure, note in kinds[chart.kind](group):
                yield ReportFigure(file_name(name), chart.title, chart.caption + note, figure)
        yield from self._segments()

    def _ranked(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[pd.MultiIndex.from_frame(rows[["setting", "agent"]]).isin(self._pairs)]

    def _means(self, setting: SettingInfo, name: str) -> pd.DataFrame:
        rows = self._summary
        chosen = rows[(rows["setting"] == setting.label) & (rows["metric"] == name)]
        return _clipped(chosen, setting.scoring.metrics[name])

    def _overall(self, one: Comparison, name: str) -> ReportFigure:
        metric, manifest = one.metric, self._results.manifest
        what = in_sentence(metric.label)
        if one.rescaled:
            better = "higher" if metric.higher_is_better else "lower"
            axis = f"{one.scale} Below: the {what} in each setting, where {better} is better."
        else:
            meaning = in_sentence(metric.definition).partition(". ")[0]
            axis = f"{metric.label}: {meaning}" if meaning else metric.label
        whole = f"Mean {one.score_name} over {len(one.settings)} settings"
        if manifest.n_seeds > 1:
            whole += f" and {manifest.n_seeds} seeds, with its {CONFIDENCE:.0%} interval"
        parts = [(whole, one.ranking)]
        for setting in one.settings if len(one.settings) <= MOST_SETTINGS else ():
            means = self._means(setting, setting.rank_by).set_index("agent")
            parts.append((setting.label, means.loc[one.ranking["agent"]].reset_index()))
        title = manifest.description or manifest.name
        figure = partial(panels.overall_figure, title, parts, axis, self._styles, metric.highest)
        caption = f"The mean {one.score_name} over all settings, and the {what} in each."
        return ReportFigure(name, f"{metric.label} at a glance", caption, figure)

    def _bars(self, charts: Charts) -> Iterator[tuple[Draw, str]]:
        shown = [(s, name) for s, chart in charts[:MOST_SETTINGS] for name in chart.metrics]
        if shown and len(rows := pd.concat(self._means(*pair) for pair in shown)):
            metrics = {name: setting.scoring.metrics[name] for setting, name in shown}
            # Without a ceiling, one setting's bars could dwarf another's.
            own = [name for name in metrics if metrics[name].highest is None and len(charts) > 1]
            titles = {name: heading(metric) for name, metric in metrics.items()}
            note = " Where values stand beside the bars, each setting has its own scale."
            yield partial(panels.bar_figure, rows, titles, self._styles, own), note if own else ""

    def _curves(self, charts: Charts) -> Iterator[tuple[Draw, str]]:
        found, keys, curves = [], ["agent", "checkpoint"], self._ranked(self._results.curves)
        for setting, chart in charts[:MOST_SETTINGS]:
            points, scoring = curves[curves["setting"] == setting.label], setting.scoring
            if points["checkpoint"].nunique() > 1 and setting.horizon > 1:
                name = chart.metrics[0]
                if scoring.is_score(name) and scoring.is_score(setting.rank_by):
                    name = setting.rank_by
                metric, units = scoring.metrics[name], f"{scoring.unit}s".capitalize()
                rows = _clipped(mean_intervals(points, keys, name), metric)
                steps = points.groupby(keys, sort=False)["step"].mean().to_numpy()
                rows["x"] = steps * setting.length / setting.horizon
                found.append(panels.LinePanel(setting.label, units, metric.label, rows))
        if found:
            yield partial(panels.line_figure, found, self._styles), ""

    def _stops(self, charts: Charts) -> Iterator[tuple[Draw, str]]:
        frame = self._results.frame.astype({"done": float})
        stopped = frame.groupby(["setting", "agent"])["done"].mean()
        somebody = set(stopped[stopped > 0].index.get_level_values("setting"))
        shown = [(s, chart) for s, chart in charts if s.label in somebody][:MOST_SETTINGS]
        rows = pd.concat(self._means(s, chart.metrics[0]) for s, chart in shown) if shown else None
        if rows is None or (rows := rows[rows["mean"] > 0]).empty:
            return
        floors = self._results.floors.groupby("setting")["floor"].mean()
        rows["floor"] = rows["setting"].map(floors).fillna(0).astype(float)
        rows["stopped"] = stopped[list(zip(rows["setting"], rows["agent"], strict=True))].to_numpy()
        note = " A pale bar includes runs that the budget ended."
        if rows["floor"].any():
            note += (
                " The upright line is the floor: no method that keeps its error below δ averages"
                " fewer."
            )
        yield partial(panels.stop_figure, rows, shown[0][1].title, self._styles), note

    def _sweeps(self) -> Iterator[ReportFigure]:
        """The ranking metric against each numeric argument, with the others held fixed."""
        lines = defaultdict(list)
        for setting in self._settings:
            for key, value in setting.arguments.items():
                if type(value) in (int, float) and not key.endswith("seed"):
                    others = repr(sorted((setting.arguments | {key: None}).items()))
                    lines[key, setting.env, others].append(setting)
        sweeps = [(key, line) for (key, *_), line in lines.items() if len(line) >= _FEWEST_SWEPT]
        fixed = [
            {"env": s.env.removesuffix("-v0"), **s.arguments, key: None} for key, (s, *_) in sweeps
        ]
        found = []
        for (key, line), title in zip(sweeps[:MOST_SETTINGS], setting_labels(fixed), strict=False):
            name, scoring = line[0].rank_by, line[0].scoring
            metric, parts = scoring.metrics[name], []
            for setting in line:
                parts.append(self._means(setting, name).assign(x=setting.arguments[key]))
                parts[-1][_ESTIMATE] /= setting.length if metric.per_unit else 1
            y_label = f"{metric.label} in a {scoring.unit}" if metric.per_unit else metric.label
            if len(rows := pd.concat(parts)):
                x_label = argument_name(key).capitalize()
                found.append(panels.LinePanel(title, x_label, y_label, rows))
        if found:
            caption = "The ranking metric against each argument that is swept."
            figure = partial(panels.line_figure, found, self._styles)
            yield ReportFigure("sweeps", "Sweeps", caption, figure)

    def _segments(self) -> Iterator[ReportFigure]:
        rows = self._results.importances
        rows = rows[rows["setting"].isin(rows["setting"].unique()[:MOST_SETTINGS])]
        if rows["importance"].any():
            table = rows.pivot_table("importance", ["setting", "agent"], "feature", sort=False)
            table = table.loc[table.any(axis=1), table.any()]  # one segment separates nobody
            leading = table.mean().sort_values(ascending=False).index
            figure = partial(panels.share_figure, table[leading], self._styles)
            caption = (
                "How much of the difference between an agent's segments each feature explains."
            )
            yield ReportFigure("segments", "What separates the users", caption, figure)


def _clipped(rows: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    """Intervals that stop where their metric does, so that few seeds do not stretch the axes."""
    return rows.assign(
        low=rows["low"].clip(metric.lowest), high=rows["high"].clip(None, metric.highest)
    )
