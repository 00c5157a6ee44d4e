"""Each setting's agents in order, as text that the terminal and the report both show."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from sfv_gym.bench.manifest import Variant
from sfv_gym.bench.metrics import METRICS, leading_metrics
from sfv_gym.bench.results import Results


class Estimate(NamedTuple):
    """A mean and half the width of its interval. `clear` says that the interval leaves out 0."""

    mean: str
    margin: str = ""
    clear: bool = False

    def __str__(self) -> str:
        return f"{self.mean} ± {self.margin}" if self.margin else self.mean


@dataclass(frozen=True)
class Standing:
    """`gap` is the paired difference from the leader. `seeds` counts the runs that finished."""

    agent: str
    seeds: int
    failed: int
    estimates: dict[str, Estimate]
    gap: Estimate | None


@dataclass(frozen=True)
class Leaderboard:
    """`leading` are the metrics to show first, and `others` the rest that were measured."""

    setting: Variant
    leading: list[str]
    others: list[str]
    standings: list[Standing]


def leaderboards(results: Results) -> list[Leaderboard]:
    """One for each setting, the best agent first."""
    means: dict[tuple[str, str], dict[str, Any]] = {}
    for row in results.summary().itertuples():
        means.setdefault((row.setting, row.agent), {})[row.metric] = row
    settings = results.manifest.settings
    gaps = {
        (metric, row.setting, row.agent, row.other): _estimate(row, "+")
        for metric in {setting.rank_by for setting in settings}.intersection(results.frame)
        for row in results.differences(metric).itertuples()
    }
    failed = results.failures.groupby(["setting", "agent"]).size().to_dict()

    def board(setting: Variant) -> Leaderboard:
        label, metric = setting.label, setting.rank_by
        rows = {agent: means.get((label, agent), {}) for agent in setting.agents}
        sign = -1 if METRICS[metric].higher_is_better else 1
        ranked = sorted(rows, key=lambda a: sign * rows[a][metric].mean if rows[a] else math.inf)
        standings = [
            Standing(
                agent,
                rows[agent][metric].n if rows[agent] else 0,
                failed.get((label, agent), 0),
                {name: _estimate(row) for name, row in rows[agent].items()},
                gaps.get((metric, label, agent, ranked[0])),
            )
            for agent in ranked
        ]
        leading = leading_metrics(setting.env, metric)
        others = [name for name in rows[ranked[0]] if name not in leading]
        return Leaderboard(setting, leading, others, standings)

    return [board(setting) for setting in settings]


def _estimate(row: Any, sign: str = "") -> Estimate:
    decimals = 0 if abs(row.mean) >= 100 else 2 if abs(row.mean) >= 10 else 3
    margin = f"{row.high - row.mean:,.{decimals}f}" if row.n > 1 else ""
    return Estimate(f"{row.mean:{sign},.{decimals}f}", margin, row.low > 0 or row.high < 0)
