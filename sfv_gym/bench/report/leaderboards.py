"""Each setting's agents in order, as tables that the page, the terminal and the files all show."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

from sfv_gym.bench.report import cells
from sfv_gym.bench.report.comparison import Comparison, each_setting
from sfv_gym.bench.report.formats import Cell, ResultTable
from sfv_gym.bench.report.results import Results
from sfv_gym.bench.report.statistics import mean_intervals
from sfv_gym.core.description import Metric

MOST_SETTINGS = 12  # side by side in a table, or in a figure: more would not fit on a page
CPU = Metric("CPU seconds", "The processor time of a run's learning and final scoring.", False)
_STOPPED = Metric("Stopped", "The share of runs that the agent's own stopping rule ended.", True)


class Leaderboards:
    """`means` has the mean, its interval and its seeds for each (setting, agent, metric)."""

    def __init__(self, results: Results) -> None:
        self.results, frame = results, results.frame
        self.comparisons = each_setting(results.manifest, frame)
        self.n_seeds, self.summary = results.manifest.n_seeds, results.summary()
        self._runs = Counter(zip(frame["setting"], frame["agent"], frame["status"], strict=True))
        extras = [
            mean_intervals(rows.dropna(subset=name), ["setting", "agent"], name).assign(metric=name)
            for rows, name in ((frame, "done"), (results.timings, "cpu_seconds"))
        ]
        self.means = {
            (row.setting, row.agent, row.metric): (row.mean, row.low, row.high, row.n)
            for table in (self.summary, *extras)
            for row in table.itertuples()
        }

    @cached_property
    def tables(self) -> list[ResultTable]:
        """One for each setting. Three leading metrics come before the test, the others after."""
        return [self._table(number, one) for number, one in enumerate(self.comparisons, 1)]

    @cached_property
    def definitions(self) -> ResultTable:
        rows = [
            [Cell(m.label), Cell("higher" if m.higher_is_better else "lower"), Cell(m.definition)]
            for m in {metric: None for one in self.comparisons for metric in _metrics(one).values()}
        ]
        head = ["Metric", "Better if", "Definition"]
        return ResultTable("metrics-1", "Metrics", "What each one measures.", head, rows, True)

    def cell(self, setting: str, agent: str, metric: str) -> Cell:
        found = self.means.get((setting, agent, metric))
        if found and metric == "done":
            return Cell(f"{found[0]:.0%}", numbers=found[:1])
        return cells.estimate(*found) if found else Cell("–")

    def _table(self, number: int, one: Comparison) -> ResultTable:
        setting, metrics = one.settings[0], _metrics(one)
        rows: list[list[Cell]] = []
        ranked = {row.agent: row for row in one.ranking.itertuples()} if one.values else {}
        for agent in dict.fromkeys([*ranked, *setting.agents]):
            values = [self.cell(setting.label, agent, name) for name in metrics]
            rank, against = Cell("unranked", self._missing(setting.label, agent)), [Cell()] * 3
            if row := ranked.get(agent):
                rank = cells.rank(row.rank, one.ranking["rank"])
            if row and rows:
                gap = cells.estimate(row.gap, row.gap_low, row.gap_high, self.n_seeds, "+")
                against = [gap, *cells.significance(row.p_value)]
            rows.append([Cell(agent), rank, *values[:3], *against, *values[3:]])
        titles = [*map(cells.heading, metrics.values())]
        gap_title = f"Gap in {cells.in_sentence(one.metric.label)}"
        head = ["Agent", "Rank", *titles[:3], gap_title, *cells.TEST, *titles[3:]]
        return ResultTable(f"leaderboard-{number}", setting.label, cells.INTERVALS, head, rows)

    def _missing(self, setting: str, agent: str) -> str:
        failed = self._runs[setting, agent, "failed"]
        return f"({failed} of {self.n_seeds} failed)" if failed else "(a score is missing)"


def _metrics(one: Comparison) -> dict[str, Metric]:
    """A setting's metrics, the leading ones first. A count to stop is read beside who stopped."""
    scoring = one.settings[0].scoring
    known = {**scoring.metrics, "cpu_seconds": CPU} | ({"done": _STOPPED} if scoring.spent else {})
    first = [scoring.leading[0], "done"] if scoring.leading[0] == scoring.spent else []
    return {name: known[name] for name in (*first, *scoring.leading, *known)}
