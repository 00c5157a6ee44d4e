"""An experiment's environment tables, swept into single settings."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sfv_gym.bench.experiment.environments import Environment
from sfv_gym.bench.experiment.labels import short_name
from sfv_gym.bench.experiment.manifest import Scoring, SettingInfo
from sfv_gym.bench.experiment.snapshot import Snapshot
from sfv_gym.bench.experiment.sweeps import Table, as_list, combinations, flat
from sfv_gym.core.description import Description
from sfv_gym.core.sources import digest
from sfv_gym.core.validation import one_of

EVERY_CHOICE, EACH_SEED = "all", "seed"
_OWN_KEYS = ("id", "wrappers", "name", "agents")  # a table's other keys are arguments


@dataclass(frozen=True)
class Setting:
    """One environment with one value for each argument.

    Attributes:
        env: its id.
        environment: the snapshot of its `Environment`.
        arguments: those that have JSON's types.
        objects: the others, and the files as they were read: their content counts, not their path.
        shown: the arguments as the results show them, with the main defaults spelt out.
        named_by: what may tell it from other settings, the most telling first.
        description: its metrics and figures.
        horizon: its steps in an episode.
    """

    env: str
    environment: Snapshot
    arguments: Table
    objects: dict[str, Snapshot]
    shown: Table
    named_by: Table
    description: Description
    horizon: int

    @cached_property
    def key(self) -> str:
        objects = sorted((name, snapshot.key) for name, snapshot in self.objects.items())
        return digest(self.environment.key, json.dumps(self.arguments, sort_keys=True), objects)

    def info(self, label: str, agents: dict[str, str], rank_by: str | None) -> SettingInfo:
        """What the results keep of it, given each agent's options as text."""
        own = self.description
        first = one_of(f"metric of {label} for rank_by:", rank_by or own.leading[0], own.metrics)
        leading = list(dict.fromkeys([first, *own.leading]))
        scoring = Scoring(own.metrics, leading, list(own.charts), own.unit, own.spent)
        sizes = own.length, self.horizon
        return SettingInfo(label, self.env, self.shown, agents, scoring, *sizes, own.about)


def for_seed(arguments: Table, seed: int) -> Table:
    """`arguments`, with a run's seed in place of `world_seed = "seed"` and its like."""
    return {
        key: seed if key.endswith("seed") and value == EACH_SEED else value
        for key, value in arguments.items()
    }


class SettingReader:
    """Turns tables into settings. It reads each file once, and packs each object once."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._files: list[tuple[Table, Table]] = []  # arguments, and what was loaded for them
        self._snapshots: dict[int, tuple[object, Snapshot]] = {}  # by the id of the object held
        self._unnamed: list[str] = []

    def sweep(self, table: Table) -> Iterator[tuple[Setting, Any]]:
        """Every combination of the table's values, each with its `problem`."""
        values = {key: value for key, value in table.items() if key not in _OWN_KEYS}
        wrappers = as_list(table.get("wrappers", []))
        stacks = wrappers if any(isinstance(one, list) for one in wrappers) else [wrappers]
        for env_id in as_list(table["id"]):
            for stack in stacks:
                environment = Environment.find(env_id, stack)
                snapshot = Snapshot.of(environment.spec.id, environment)
                known = [*environment.arguments.names, *_OWN_KEYS]
                for key in values:
                    one_of(f"key of {environment.spec.id}:", key, known)
                for arguments in combinations(values, environment.arguments.lists):
                    for chosen in self._choices(environment, arguments):
                        yield self._setting(environment, snapshot, chosen, table.get("name"))

    def _choices(self, environment: Environment, arguments: Table) -> list[Table]:
        """`arguments`, once for each value that an "all" stands for."""
        every = [k for k, v in arguments.items() if isinstance(v, str) and v == EVERY_CHOICE]
        if not every:
            return [arguments]
        rest = {key: value for key, value in arguments.items() if key not in every}
        choices = self._build(environment, rest)[1].choices
        swept = combinations({key: choices[key] for key in every if key in choices})
        return [arguments | chosen for chosen in swept]

    def _build(self, environment: Environment, arguments: Table) -> tuple[Any, Description, Table]:
        """The bare environment, its description, and the arguments with their files loaded."""
        given = environment.spec.kwargs | arguments
        for names, loaded in self._files:
            if all(_same(given.get(key), value) for key, value in names.items()):
                given |= loaded
        env = environment.make(for_seed(given, self._seed)).unwrapped
        description = env.describe()
        loaded = {k: v for k, v in description.loaded.items() if k in given and v is not None}
        if any(value is not given[key] for key, value in loaded.items()):
            self._files.append(({key: given.get(key) for key in description.loaded}, loaded))
        kept = {key: value for key, value in given.items() if key not in description.loaded}
        return env, description, kept | loaded

    def _setting(
        self, environment: Environment, snapshot: Snapshot, given: Table, name: str | None
    ) -> tuple[Setting, Any]:
        env, description, arguments = self._build(environment, given)
        plain, objects = {}, {}
        for key, value in arguments.items():
            try:
                plain[key] = json.loads(json.dumps(value, default=_plain))
            except TypeError:
                objects[key] = self._snapshot(key, value)
        shown = dict(description.shown) | plain
        for key, packed in objects.items():
            source = (environment.spec.kwargs | given)[key]
            shown[key] = shown.get(key) or self._object_name(key, source, packed)
        if environment.wrappers:
            shown["wrappers"] = environment.wrapper_names()
        first = {"name": name, "env": environment.spec.id.removesuffix("-v0")}
        swept = {key: shown[key] for key in (*given, "wrappers") if key in shown}
        named_by = first | flat(swept) | flat(shown)
        fields = (plain, objects, flat(shown), named_by, description, env.horizon)
        return Setting(environment.spec.id, snapshot, *fields), env.problem

    def _snapshot(self, name: str, value: object) -> Snapshot:
        if id(value) not in self._snapshots:
            self._snapshots[id(value)] = value, Snapshot.of(name, value)
        return self._snapshots[id(value)][1]

    def _object_name(self, argument: str, source: object, snapshot: Snapshot) -> str:
        """A file's path, a function's name, or else a number in the order of appearance."""
        if isinstance(source, str | os.PathLike) or callable(source):
            return short_name(source)
        if snapshot.key not in self._unnamed:
            self._unnamed.append(snapshot.key)
        return f"{argument} {self._unnamed.index(snapshot.key) + 1}"


def _same(one: object, other: object) -> bool:
    return one is other or (isinstance(one, str | int | os.PathLike) and str(one) == str(other))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(value) if isinstance(value, range) else os.fspath(value)
