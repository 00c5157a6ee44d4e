"""`Results`: an experiment's runs as data frames, with intervals and paired differences."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.special import stdtrit

from sfv_gym.bench.folder import read_manifest, read_records
from sfv_gym.bench.manifest import Manifest, Record, Slot, columns
from sfv_gym.bench.metrics import METRICS
from sfv_gym.files import PathLike
from sfv_gym.validation import one_of

CONFIDENCE = 0.95
_RUN = ["setting", "agent", "seed"]


class Results:
    """The finished runs of the experiment in `folder`. Names are exactly as they were given."""

    def __init__(self, folder: Path, manifest: Manifest, records: Mapping[str, Record]) -> None:
        self.folder, self.manifest = folder, manifest
        self._runs = list(manifest.finished(records))

    @cached_property
    def frame(self) -> pd.DataFrame:
        """results.csv: a row for each setting, agent and seed."""
        rows = [self.manifest.row(slot, record) for slot, record in self._runs]
        return pd.DataFrame(rows, columns=columns(rows) or [*_RUN, "status"])

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each run and `checkpoint`, with its `step` and every metric.

        `checkpoint` counts back from 0, the end of the budget.
        """
        return _table(
            self._name(slot) | {"checkpoint": place, **point}
            for slot, record in self._runs
            for place, point in enumerate(record.get("curve", ()), 1 - len(record.get("curve", ())))
        )

    @cached_property
    def segments(self) -> pd.DataFrame:
        """A row for each segment that an agent learned in a run."""
        return _table(
            self._name(slot) | segment
            for slot, record in self._runs
            for segment in record.get("segments", ())
        )

    @cached_property
    def importances(self) -> pd.DataFrame:
        """A row for each run and user `feature`, with its `importance` to the segments."""
        return _table(
            self._name(slot) | {"feature": feature, "importance": importance}
            for slot, record in self._runs
            for feature, importance in record.get("importances", {}).items()
        )

    @cached_property
    def floors(self) -> pd.DataFrame:
        """A row for each run whose problem has a known sample `floor`."""
        return _table(
            self._name(slot) | {"floor": record["floor"]}
            for slot, record in self._runs
            if record.get("floor")
        )

    @cached_property
    def failures(self) -> pd.DataFrame:
        """A row for each failed run, with its `error` and `traceback`."""
        return _table(
            self._name(slot) | {"error": record["error"], "traceback": record["traceback"]}
            for slot, record in self._runs
            if "error" in record
        )

    def summary(self) -> pd.DataFrame:
        """For each setting, agent and metric: `n` seeds, their `mean`, and `low` and `high`.

        The interval is Student's, at 95%. A single seed has none.
        """
        values = self.frame.melt(_RUN, self._measured, "metric").dropna(subset="value")
        return mean_intervals(values, ["setting", "agent", "metric"], "value")

    def differences(self, metric: str) -> pd.DataFrame:
        """For each setting and two agents: the mean of `agent` less `other`, paired by seed.

        Both met the same users and noise on a seed, so luck that they share cancels.
        """
        runs = self.frame[[*_RUN, one_of("metric", metric, self._measured)]].dropna()
        others = runs.rename(columns={"agent": "other", metric: "theirs"})
        pairs = runs.merge(others, on=["setting", "seed"])
        pairs = pairs.assign(difference=pairs[metric] - pairs["theirs"])
        distinct = pairs[pairs["agent"] != pairs["other"]]
        return mean_intervals(distinct, ["setting", "agent", "other"], "difference")

    @property
    def _measured(self) -> list[str]:
        return [name for name in METRICS if name in self.frame]

    def _name(self, slot: Slot) -> dict[str, Any]:
        setting = self.manifest.settings[slot.setting].label
        return {"setting": setting, "agent": slot.agent, "seed": slot.seed}

    def __repr__(self) -> str:
        counts = (
            f"{len(self._runs)} of {len(self.manifest.slots)} runs, {len(self.failures)} failed"
        )
        return f"Results({self.manifest.name!r} in {self.folder}: {counts})"


def load_results(folder: PathLike) -> Results:
    """The results in `folder`, of a finished experiment or not. Loading runs no code."""
    manifest = read_manifest(Path(folder))
    return Results(Path(folder), manifest, read_records(Path(folder), manifest))


def mean_intervals(frame: pd.DataFrame, keys: list[str], column: str) -> pd.DataFrame:
    """`n`, `mean`, `low` and `high` of `column`, for each group of rows that agree on `keys`."""
    groups = frame.astype({column: float}).groupby(keys, sort=False)[column]
    table = groups.agg(n="count", mean="mean", error="sem").reset_index()
    margin = table.pop("error") * stdtrit(table["n"] - 1, (1 + CONFIDENCE) / 2)
    return table.assign(low=table["mean"] - margin, high=table["mean"] + margin)


def _table(rows: Any) -> pd.DataFrame:
    rows = list(rows)
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=_RUN)
