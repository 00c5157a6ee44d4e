"""The verdict across settings, in sentences and in tables."""

from __future__ import annotations

import math
from collections.abc import Iterator

import pandas as pd

from sfv_gym.bench.report import cells
from sfv_gym.bench.report.comparison import Comparison, across_settings
from sfv_gym.bench.report.formats import Cell, ResultTable
from sfv_gym.bench.report.leaderboards import CPU, MOST_SETTINGS, Leaderboards
from sfv_gym.bench.report.statistics import ALPHA, CONFIDENCE

_ROUNDING = 1e-12
_OVERALL = (
    "The test is a t-test of the gap to the first agent, paired by seed and Holm-corrected for "
    "all pairs of agents. A gap that is the same on every seed gets the sign test instead. "
    f"± is one standard error, and brackets are {CONFIDENCE:.0%} bootstrap intervals."
)


def verdict_sections(boards: Leaderboards) -> list[VerdictSection]:
    """One for each group of settings that can be compared."""
    views, groups = boards.results.views_to_match(), across_settings(boards.comparisons)
    return [VerdictSection(number, one, boards, views) for number, one in enumerate(groups, 1)]


class VerdictSection:
    """`sentences` say who is best in `comparison`. The first of `tables` sums it up."""

    def __init__(
        self, number: int, comparison: Comparison, boards: Leaderboards, views: pd.DataFrame
    ) -> None:
        self.comparison, self._number, self._boards = comparison, number, boards
        self._labels = [setting.label for setting in comparison.settings]
        self._metric = cells.in_sentence(comparison.metric.label)
        self.sentences = list(self._sentences())
        self.tables = [self._overall()]
        if 1 < len(self._labels) <= MOST_SETTINGS:
            self.tables.append(self._scores())
        leader = next(iter(comparison.scores))
        if len(views := views[views["setting"].isin(self._labels) & (views["agent"] == leader)]):
            self.tables.append(self._views(leader, views))

    def _sentences(self) -> Iterator[str]:
        one, table, n_seeds = self.comparison, self.comparison.verdict, self._boards.n_seeds
        level = [*table["agent"][table["gap"].abs() <= _ROUNDING]]
        count = len(self._labels)
        where = f"over {count} settings" if count > 1 else f"on {self._labels[0]}"
        by = f"by {self._metric} {where}"
        close = [*table["agent"][table["p_value"] >= ALPHA]]
        if n_seeds == 1:
            yield f"{_listed(level)} {'tie for first' if level[1:] else 'is ahead'} {by}."
            yield "With one seed no gap can be tested: it may be real, or it may be chance."
        elif close:
            yield f"No agent is clearly best {by}."
            first = f"the first, {level[0]},"
            yield f"These {n_seeds} seeds do not separate {first} from {_listed(close)}."
            if len(close) < len(table) - 1:
                yield "Its lead over the rest is more than chance."
        else:
            yield f"{level[0]} is best {by}."
            yield "Its lead over every other agent is more than chance."
        scoring = one.settings[0].scoring
        if scoring.leading[0] == scoring.spent and scoring.leading[1:]:
            check = scoring.leading[1]
            mean = self._mean(level[0], check)
            label = cells.in_sentence(scoring.metrics[check].label)
            yield f"An early stop may be a wrong one: the {label} of {level[0]} is {mean}."
        others = {"interquartile mean": one.sign * table["iqm"], "mean rank": -table["mean_rank"]}
        for name, values in others.items():
            if values.max() > values[0] + _ROUNDING:
                yield f"By {name}, {table['agent'][values.idxmax()]} is first."
        planned = dict.fromkeys(agent for setting in one.settings for agent in setting.agents)
        if absent := [agent for agent in planned if agent not in one.values]:
            yield f"Left out, for a failed or missing run: {_listed(absent)}."

    def _mean(self, agent: str, metric: str) -> Cell:
        """Over the settings."""
        means = [self._boards.means.get((x, agent, metric), [math.nan])[0] for x in self._labels]
        return cells.estimate(sum(means) / len(means))

    def _overall(self) -> ResultTable:
        one, rows = self.comparison, []
        for row in one.verdict.itertuples():
            test, chance = [Cell(), Cell()], Cell()
            if row.Index:  # each but the first is set against the first
                test = cells.significance(row.p_value)
                chance = cells.bracketed(row.improvement, row.improvement_low, row.improvement_high)
            rank = cells.rank(row.rank, one.verdict["rank"])
            mean_rank = Cell(f"{row.mean_rank:.1f}", numbers=(row.mean_rank,))
            mean = cells.estimate(row.mean, row.low, row.high, self._boards.n_seeds)
            iqm = cells.bracketed(row.iqm, row.iqm_low, row.iqm_high)
            rows.append([Cell(row.agent), rank, mean, *test, mean_rank, iqm, chance])
        head = ["Agent", "Rank", f"Mean {one.score_name}", *cells.TEST]
        head += ["Mean rank", "Interquartile mean", "Chance that the first beats it"]
        title, caption = f"Overall, by {self._metric}", f"{one.scale} {_OVERALL}".lstrip()
        return ResultTable(f"verdict-{self._number}", title, caption, head, rows)

    def _scores(self) -> ResultTable:
        singles = [one for one in self._boards.comparisons if one.settings[0].label in self._labels]
        agents = [*self.comparison.scores, *(agent for one in singles for agent in one.values)]
        rows = {agent: [Cell(agent)] for agent in agents}
        for one in singles:
            setting, ranks = one.settings[0], one.ranking.set_index("agent")["rank"]
            for agent, row in rows.items():
                cell = self._boards.cell(setting.label, agent, setting.rank_by)
                row.append(cell._replace(bold=ranks[agent] == 1) if agent in ranks else Cell("–"))
        title, head = f"{self.comparison.metric.label} in each setting", ["Agent", *self._labels]
        caption = f"{cells.INTERVALS} Bold marks those that share the first rank in a setting."
        return ResultTable(f"scores-{self._number}", title, caption, head, [*rows.values()])

    def _views(self, leader: str, views: pd.DataFrame) -> ResultTable:
        unit = self.comparison.settings[0].scoring.unit
        apart, rows = self._labels if len(self._labels) <= MOST_SETTINGS else [], []
        for agent in self.comparison.scores:
            lead = views[views["other"] == agent]
            needed = {
                x.setting: cells.needed(x.views, x.at_most, ",.0f") for x in lead.itertuples()
            }
            summary = [Cell(agent), self._mean(agent, "cpu_seconds"), _median_share(lead)]
            rows.append(summary + [needed.get(label, Cell()) for label in apart])
        title = f"The {unit}s that {leader} needs to match each agent"
        caption = (
            f"Each agent's own time for a run, and the {unit}s that {leader} needs to reach that "
            f"agent's final {self._metric}, read from the mean learning curves. The sign ≤ marks a "
            "match by the first checkpoint, and “never” that there is none within the budget."
        )
        head = ["Agent", cells.heading(CPU), f"Median share of its {unit}s", *apart]
        return ResultTable(f"views-{self._number}", title, caption, head, rows)


def _median_share(rows: pd.DataFrame) -> Cell:
    """The median over the settings; of two in the middle, the larger."""
    if rows.empty:
        return Cell()
    middle = rows.sort_values("share").iloc[len(rows) // 2]
    return cells.needed(middle["share"], middle["at_most"], ".0%")


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
