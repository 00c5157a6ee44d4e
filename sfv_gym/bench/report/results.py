"""`Results`: an experiment's runs as data frames, with intervals and comparisons."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path

import pandas as pd

from sfv_gym.bench.experiment.manifest import Manifest, RunRecord, columns
from sfv_gym.bench.report import comparison
from sfv_gym.bench.report.statistics import mean_intervals
from sfv_gym.bench.running.store import read_manifest, read_records
from sfv_gym.core.files import PathLike
from sfv_gym.core.validation import one_of

_RUN = ["setting", "agent", "seed"]


class Results:
    """The finished runs of an experiment, as `run_experiment` and `load_results` give them.

    Names are exactly as they were given.

    Args:
        folder: where they are stored.
        manifest: which runs make up the experiment.
        records: the finished runs, by key.
    """

    def __init__(self, folder: Path, manifest: Manifest, records: Mapping[str, RunRecord]) -> None:
        self.folder, self.manifest = folder, manifest
        self._runs = list(manifest.finished(records))

    @cached_property
    def frame(self) -> pd.DataFrame:
        """results.csv: a row for each setting, agent and seed."""
        rows = [self.manifest.row(planned, record) for planned, record in self._runs]
        return pd.DataFrame(rows, columns=columns(rows) or [*_RUN, "status"])

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each run and `checkpoint`, with its `step` and every metric."""
        return self._table(lambda record: record.get("curve", ()), "checkpoint", "step")

    @cached_property
    def timings(self) -> pd.DataFrame:
        """A row for each run, with the `cpu_seconds` of its learning and its final scoring."""
        return self._fields("cpu_seconds")

    @cached_property
    def segments(self) -> pd.DataFrame:
        """A row for each segment that an agent learned in a run."""
        return self._table(lambda record: record.get("segments", ()), "rule")

    @cached_property
    def importances(self) -> pd.DataFrame:
        """A row for each run and user `feature`, with its `importance` to the segments."""
        return self._table(lambda record: record.get("importances", ()), "feature", "importance")

    @cached_property
    def floors(self) -> pd.DataFrame:
        """A row for each run whose problem has a known sample `floor`."""
        return self._fields("floor")

    @cached_property
    def failures(self) -> pd.DataFrame:
        """A row for each failed run, with its `error` and `traceback`."""
        return self._fields("error", "traceback")

    def summary(self) -> pd.DataFrame:
        """The mean of each metric over the seeds that finished.

        Returns:
            For each `setting`, `agent` and `metric`: `n` seeds, their `mean`, and the ends `low`
            and `high` of its 95% Student's interval. A single seed has no interval.
        """
        values = self.frame.melt(_RUN, self._measured, "metric").dropna(subset="value")
        return mean_intervals(values, ["setting", "agent", "metric"], "value")

    def differences(self, metric: str) -> pd.DataFrame:
        """The gaps between agents, paired by seed, so that the luck that they share cancels.

        Args:
            metric: a column of `frame`.

        Returns:
            For each `setting`, `agent` and `other`: `n`, `mean`, `low` and `high` of the agent's
            metric less the other's. These intervals are not corrected for the number of pairs.

        Raises:
            ValueError: if that metric was not measured.
        """
        runs = self.frame[[*_RUN, one_of("metric", metric, self._measured)]].dropna()
        others = runs.rename(columns={"agent": "other", metric: "theirs"})
        pairs = runs.merge(others, on=["setting", "seed"])
        pairs = pairs.assign(difference=pairs[metric] - pairs["theirs"])
        distinct = pairs[pairs["agent"] != pairs["other"]]
        return mean_intervals(distinct, ["setting", "agent", "other"], "difference")

    def verdict(self) -> pd.DataFrame:
        """Who is best over the settings that share a ranking metric, as the report opens.

        Returns:
            A row for each agent that finished all its runs in those settings, the best first, or
            no row if fewer than two did. It has the `metric` and the `settings`; the `rank`, which
            agents share until a test parts them; the `mean` score and the `mean_rank`; the `gap`
            to the best and its Holm-corrected `p_value`; the interquartile mean `iqm`; and the
            best agent's probability of `improvement` on this one. Intervals are in the columns
            that end in `low` and `high`.
        """
        tables = [
            one.verdict.assign(
                metric=one.settings[0].rank_by, settings="; ".join(s.label for s in one.settings)
            )
            for one in comparison.across_settings(self._singles)
        ]
        return pd.concat(tables or [pd.DataFrame(columns=["agent", "rank"])], ignore_index=True)

    def views_to_match(self) -> pd.DataFrame:
        """The views that each agent needs to do as well as another does in the end.

        Returns:
            For each `setting`, `agent` and `other`: the `views` from which the agent's mean curve
            of the ranking metric stays at or above the other's final mean, and their `share` of
            the other's views. Both are infinite if it ends below. `at_most` says that it was
            there by the first checkpoint.
        """
        curves = dict(list(self.curves.groupby("setting")))
        rows = [
            row
            for single in self._singles
            if len(single.values) > 1
            for row in comparison.views_to_match(single, curves[single.settings[0].label])
        ]
        names = ["setting", "agent", "other", "views", "share", "at_most"]
        return pd.DataFrame(rows, columns=names)

    @cached_property
    def _singles(self) -> list[comparison.Comparison]:
        return comparison.each_setting(self.manifest, self.frame)

    @property
    def _measured(self) -> list[str]:
        described = [name for setting in self.manifest.settings for name in setting.scoring.metrics]
        return [name for name in dict.fromkeys([*described, "seconds"]) if name in self.frame]

    def _table(
        self, parts: Callable[[RunRecord], Iterable[RunRecord]], *usual: str
    ) -> pd.DataFrame:
        """A row for each of each run's `parts`. An empty table has the `usual` columns."""
        labels = [setting.label for setting in self.manifest.settings]
        rows = [
            {"setting": labels[run.setting], "agent": run.agent, "seed": run.seed, **part}
            for run, record in self._runs
            for part in parts(record)
        ]
        return pd.DataFrame(rows, columns=None if rows else [*_RUN, *usual])

    def _fields(self, *names: str) -> pd.DataFrame:
        """A row for each run that has a value for the first of `names`."""

        def fields(record: RunRecord) -> list[RunRecord]:
            return [] if record.get(names[0]) is None else [{name: record[name] for name in names}]

        return self._table(fields, *names)

    def __repr__(self) -> str:
        counts = f"{len(self._runs)} of {len(self.manifest.runs)} runs, {len(self.failures)} failed"
        return f"Results({self.manifest.name!r} in {self.folder}: {counts})"


def load_results(folder: PathLike) -> Results:
    """Read the results of an experiment, finished or not. Loading runs no code.

    Args:
        folder: the `out` of `run_experiment` or of `sfv-gym bench`, from any release.

    Returns:
        The finished runs of the latest experiment in that folder.

    Raises:
        ValueError: if it holds no results, or they are damaged or from a later release.
    """
    manifest = read_manifest(Path(folder))
    return Results(Path(folder), manifest, read_records(Path(folder), manifest))
