"""Who is best in one setting and over several, and whether that is more than chance."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sfv_gym.bench.experiment.manifest import Manifest, SettingInfo
from sfv_gym.bench.report import statistics
from sfv_gym.bench.report.cells import in_sentence
from sfv_gym.core.description import Metric
from sfv_gym.stats.arrays import Floats


@dataclass(frozen=True)
class Comparison:
    """The agents that finished every run of some settings, which share a ranking metric.

    An agent with a failed run is never ranked: its other seeds may be the easy ones.

    Attributes:
        settings: those that are compared.
        values: for each agent, its metric in an array of shape (settings, seeds).
    """

    settings: list[SettingInfo]
    values: dict[str, Floats]

    @property
    def metric(self) -> Metric:
        return self.settings[0].scoring.metrics[self.settings[0].rank_by]

    @property
    def rescaled(self) -> bool:
        """Whether settings need a common scale. A share, with its ceiling, has one already."""
        return len(self.settings) > 1 and self.metric.highest is None

    @property
    def score_name(self) -> str:
        return "score" if self.rescaled else in_sentence(self.metric.label)

    @property
    def scale(self) -> str:
        """A sentence that says what a score is, if it is not the metric itself."""
        what = in_sentence(self.metric.label)
        text = f"A score is 0 for a setting's worst run by {what}, and 1 for its best."
        return text if self.rescaled else ""

    @property
    def sign(self) -> int:
        """1 if a higher score is better, else -1."""
        return 1 if self.rescaled or self.metric.higher_is_better else -1

    @cached_property
    def scores(self) -> dict[str, Floats]:
        """`values`, best agent first. If `rescaled`, a setting's worst run is 0 and its best 1."""
        scores = np.array(list(self.values.values()))
        if self.rescaled:
            scores = scores if self.metric.higher_is_better else -scores
            scores = scores - scores.min(axis=(0, 2), keepdims=True)
            spread = scores.max(axis=(0, 2), keepdims=True)
            scores = np.divide(scores, spread, np.ones_like(scores), where=spread > 0)
        pairs = zip(self.values, scores, strict=True)
        return dict(sorted(pairs, key=lambda pair: -self.sign * pair[1].mean()))

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """A row for each agent, with its `gap` to the first and that gap's corrected `p_value`.

        Settings may share a seed's world, so each seed counts once, with its mean over them.
        """
        by_seed = np.array([scores.mean(axis=0) for scores in self.scores.values()])
        p_values = statistics.paired_p_values(by_seed)
        ranks = statistics.shared_ranks(by_seed.mean(axis=1), p_values)
        runs = pd.DataFrame({"agent": np.repeat([*self.scores], by_seed.shape[1])})
        runs["score"], runs["gap"] = by_seed.ravel(), (by_seed - by_seed[0]).ravel()
        table, gaps = (statistics.mean_intervals(runs, ["agent"], x) for x in ("score", "gap"))
        table[["gap", "gap_low", "gap_high"]] = gaps[["mean", "low", "high"]]
        table.insert(1, "rank", ranks)
        return table.drop(columns="n").assign(p_value=p_values[0])

    @cached_property
    def verdict(self) -> pd.DataFrame:
        """`ranking` with the aggregates over the settings."""
        scores = np.array(list(self.scores.values()))
        table = self.ranking.assign(
            mean_rank=statistics.mean_ranks(self.sign * scores.mean(axis=2))
        )
        table[["iqm", "iqm_low", "iqm_high"]] = [*map(statistics.interquartile_mean, scores)]
        first, *others = self.sign * scores
        chances = [statistics.probability_of_improvement(first, other) for other in others]
        table[["improvement", "improvement_low", "improvement_high"]] = [[math.nan] * 3, *chances]
        return table


def each_setting(manifest: Manifest, frame: pd.DataFrame) -> list[Comparison]:
    """A comparison for each setting alone. One in which no agent finished has no `values`."""
    rows, n_seeds = frame.groupby(["setting", "agent"]).indices, manifest.n_seeds
    measured = {
        s.rank_by: frame[s.rank_by].to_numpy(float) for s in manifest.settings if s.rank_by in frame
    }
    comparisons = []
    for setting in manifest.settings:
        column = measured.get(setting.rank_by, np.full(len(frame), np.nan))
        runs = {agent: column[rows.get((setting.label, agent), [])] for agent in setting.agents}
        complete = {a: v[None] for a, v in runs.items() if np.isfinite(v).sum() == n_seeds}
        comparisons.append(Comparison([setting], complete))
    return comparisons


def across_settings(singles: list[Comparison]) -> Iterator[Comparison]:
    """A comparison for each ranking metric, of the agents that finished in all of its settings.

    Where no two did, there is one for each group of settings that has the same agents.
    """
    by_metric = defaultdict(list)
    for single in singles:
        by_metric[single.settings[0].rank_by].append(single)
    for group in by_metric.values():
        by_agents = defaultdict(list)
        for single in group:
            by_agents[frozenset(single.values)].append(single)
        whole = len(frozenset.intersection(*by_agents)) > 1
        for part in [group] if whole else by_agents.values():
            agents = [a for a in part[0].values if all(a in single.values for single in part)]
            if len(agents) > 1:
                values = {a: np.vstack([single.values[a] for single in part]) for a in agents}
                yield Comparison([single.settings[0] for single in part], values)


def views_to_match(single: Comparison, curves: pd.DataFrame) -> Iterator[dict[str, object]]:
    """For two agents in one setting: the views that one needs to reach the other's final score.

    `curves` are that setting's. A sum over the episode, such as regret, cannot be matched early.
    """
    setting, spent = single.settings[0], single.settings[0].scoring.spent
    if spent is None or not setting.scoring.is_score(setting.rank_by):
        return
    means = curves.groupby(["agent", "checkpoint"])[[spent, setting.rank_by]].mean()
    mean_curves = {agent: means.loc[agent].to_numpy().T for agent in single.values}
    for agent, (views, curve) in mean_curves.items():
        for other, (their_views, theirs) in mean_curves.items():
            if other != agent and their_views[-1]:
                needed = statistics.views_to_reach(
                    views, single.sign * curve, single.sign * theirs[-1]
                )
                pair = {"setting": setting.label, "agent": agent, "other": other, "views": needed}
                yield pair | {"share": needed / their_views[-1], "at_most": needed == views[0]}
