"""Which runs make up an experiment, and how a stored run becomes a row of results."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

FORMAT_VERSION = 1
DATA = ("world", "log")  # the arguments that may name a file
Record = dict[str, Any]  # one run's outcome, as `Job.record` makes it


class Variant(NamedTuple):
    """A setting as the results show it. `agents` has each agent's options, as text, by name."""

    label: str
    env: str
    arguments: dict[str, Any]
    agents: dict[str, str]
    rank_by: str


class Slot(NamedTuple):
    """The place of the run with the identity `run`. `setting` is an index into the settings."""

    run: str
    setting: int
    agent: str
    seed: int


@dataclass(frozen=True)
class Manifest:
    """`code` is the digest of this package's source."""

    name: str
    description: str
    budget_from: str | None
    code: str
    settings: list[Variant]
    slots: list[Slot]

    def to_json(self) -> str:
        settings = [setting._asdict() for setting in self.settings]
        return json.dumps({"sfv_gym_results": FORMAT_VERSION, **vars(self), "settings": settings})

    @classmethod
    def from_json(cls, text: bytes) -> Manifest:
        try:
            fields = json.loads(text)
            if (version := fields.pop("sfv_gym_results")) != FORMAT_VERSION:
                raise ValueError(
                    f"it has format version {version} and this release reads version "
                    f"{FORMAT_VERSION}; upgrade sfv-gym"
                )
            fields["settings"] = [Variant(**setting) for setting in fields["settings"]]
            fields["slots"] = [Slot(*slot) for slot in fields["slots"]]
            return cls(**fields)
        except (KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
            raise ValueError("it is damaged, or sfv-gym did not write it") from error

    def finished(self, records: Mapping[str, Record]) -> Iterator[tuple[Slot, Record]]:
        """The runs that have a record: setting by setting, then by agent, then by seed."""
        places = [{name: i for i, name in enumerate(setting.agents)} for setting in self.settings]
        for slot in sorted(self.slots, key=lambda s: (s.setting, places[s.setting][s.agent])):
            if slot.run in records:
                yield slot, records[slot.run]

    def row(self, slot: Slot, record: Record) -> dict[str, Any]:
        """A row of results.csv. A run's own budget and world seed replace the setting's."""
        setting = self.settings[slot.setting]
        own = {key: value for key, value in record["arguments"].items() if key not in DATA}
        arguments = setting.arguments | own
        error = record.get("error")
        return {
            "agent": slot.agent,
            "seed": slot.seed,
            "setting": setting.label,
            "env": setting.env,
            **{key: str(v) if isinstance(v, list) else v for key, v in arguments.items()},
            "options": setting.agents[slot.agent],
            **record.get("metrics", {}),
            "done": record.get("done"),
            "seconds": record.get("seconds"),
            "status": "failed" if error else "ok",
            "error": error or "",
            "versions": record.get("versions", ""),
        }


def columns(rows: list[dict[str, Any]]) -> list[str]:
    """Every key of `rows`, each placed after the key that it first followed."""
    order: list[str] = []
    for keys in dict.fromkeys(tuple(row) for row in rows):
        for i, key in enumerate(keys):
            if key not in order:
                order.insert(order.index(keys[i - 1]) + 1 if i else 0, key)
    return order
