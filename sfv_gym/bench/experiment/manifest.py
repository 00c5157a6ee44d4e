"""Which runs make up an experiment, and how a stored run becomes a row of results."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from sfv_gym.bench.experiment.sweeps import Table, flat
from sfv_gym.core.description import Chart, Metric
from sfv_gym.core.migrations import upgrade

FORMAT_VERSION = 3
RunRecord = dict[str, Any]  # one run's outcome, as `Job.record` makes it


@dataclass(frozen=True)
class Scoring:
    """What a report needs of an environment's `Description`. The first of `leading` ranks."""

    metrics: Mapping[str, Metric]
    leading: list[str]
    charts: list[Chart]
    unit: str
    spent: str | None

    def is_score(self, name: str) -> bool:
        """Whether the metric rates what has been learnt, and does not add up over the episode."""
        return name != self.spent and not self.metrics[name].per_unit


class SettingInfo(NamedTuple):
    """A setting as the results show it.

    `agents` has each agent's options, as text, by name. An episode is `length` units long, which
    is `horizon` steps.
    """

    label: str
    env: str
    arguments: Table
    agents: dict[str, str]
    scoring: Scoring
    length: int
    horizon: int
    about: str

    @property
    def rank_by(self) -> str:
        return self.scoring.leading[0]


class PlannedRun(NamedTuple):
    """The place of the run with the key `run`. `setting` is an index into the settings."""

    run: str
    setting: int
    agent: str
    seed: int


@dataclass(frozen=True)
class Manifest:
    """`command` and `experiment` (TOML) repeat the runs.

    `origins` has each agent's source, and `about` what it does.
    """

    name: str
    description: str
    budget_from: str | None
    command: str
    experiment: str
    origins: dict[str, str]
    about: dict[str, str]
    settings: list[SettingInfo]
    runs: list[PlannedRun]

    @property
    def n_seeds(self) -> int:
        return len({planned.seed for planned in self.runs})

    def to_json(self) -> str:
        scorings: list[Scoring] = []  # most settings share one
        for setting in self.settings:
            scorings += [] if setting.scoring in scorings else [setting.scoring]
        settings = [s._asdict() | {"scoring": scorings.index(s.scoring)} for s in self.settings]
        fields = vars(self) | {"settings": settings, "scorings": [*map(asdict, scorings)]}
        return json.dumps({"sfv_gym_results": FORMAT_VERSION, **fields})

    @classmethod
    def from_json(cls, text: bytes) -> Manifest:
        try:
            fields = json.loads(text)
            version = fields.pop("sfv_gym_results")
            fields = upgrade("results manifest", fields, version, FORMAT_VERSION)
            scorings = [_scoring(**one) for one in fields.pop("scorings")]
            fields["settings"] = [
                SettingInfo(**one | {"scoring": scorings[one["scoring"]]})
                for one in fields["settings"]
            ]
            fields["runs"] = [PlannedRun(*run) for run in fields["runs"]]
            return cls(**fields)
        except (LookupError, TypeError, AttributeError, json.JSONDecodeError) as error:
            raise ValueError("it is damaged, or sfv-gym did not write it") from error

    def finished(self, records: Mapping[str, RunRecord]) -> Iterator[tuple[PlannedRun, RunRecord]]:
        """The runs that have a record: setting by setting, then by agent, then by seed."""
        places = [{name: i for i, name in enumerate(setting.agents)} for setting in self.settings]
        for planned in sorted(self.runs, key=lambda r: (r.setting, places[r.setting][r.agent])):
            if planned.run in records:
                yield planned, records[planned.run]

    def row(self, planned: PlannedRun, record: RunRecord) -> Table:
        """A row of results.csv. A run's own budget and world seed replace the setting's."""
        setting = self.settings[planned.setting]
        arguments = setting.arguments | flat(record["arguments"])
        error = record.get("error")
        return {
            "agent": planned.agent,
            "seed": planned.seed,
            "setting": setting.label,
            "env": setting.env,
            **{key: str(v) if isinstance(v, list) else v for key, v in arguments.items()},
            "options": setting.agents[planned.agent],
            **record.get("metrics", {}),
            "done": record.get("done"),
            "seconds": record.get("seconds"),
            "status": "failed" if error else "ok",
            "error": error or "",
            "versions": record.get("versions", ""),
        }


def columns(rows: list[Table]) -> list[str]:
    """Every key of `rows`, each placed after the key that it first followed."""
    order: list[str] = []
    for keys in dict.fromkeys(tuple(row) for row in rows):
        for i, key in enumerate(keys):
            if key not in order:
                order.insert(order.index(keys[i - 1]) + 1 if i else 0, key)
    return order


def _scoring(metrics: dict[str, Table], charts: list[Table], **rest: Any) -> Scoring:
    known = {name: Metric(**metric) for name, metric in metrics.items()}
    return Scoring(known, charts=[Chart(**chart) for chart in charts], **rest)
