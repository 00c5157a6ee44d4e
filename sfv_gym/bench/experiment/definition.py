"""`Experiment`: what to run, as data that a TOML file can hold."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sfv_gym import ENVIRONMENTS
from sfv_gym.bench.experiment.agents import agent_name, agent_tables
from sfv_gym.bench.experiment.environments import Environment
from sfv_gym.bench.experiment.reading import find_file, read_file, with_code_from, with_data_from
from sfv_gym.bench.experiment.settings import EVERY_CHOICE
from sfv_gym.bench.experiment.sweeps import MAX_RUNS, Table, as_list
from sfv_gym.core.agent import Agent
from sfv_gym.core.files import PathLike
from sfv_gym.core.validation import one_of, real_number, whole_number

if TYPE_CHECKING:
    from sfv_gym.video.worlds.world import World

AgentEntry = str | type[Agent] | Mapping[str, object]
_DEFAULT_ID = next(iter(ENVIRONMENTS))
_LONGEST_RUN = 10**8  # seconds: three years, which every platform's timer can count


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """Every agent meets every setting on every seed. The fields are the keys of a TOML file.

    Attributes:
        name: the report's heading, and the default folder's name.
        description: a line under that heading.
        environments: tables of an environment's `id` (short videos, unless given) and arguments.
            A list is swept. `scenario = "all"` sweeps the world's scenarios, and
            `world_seed = "seed"` builds a new world for each seed. A table may also have
            `wrappers`, a `name` to show, and its own `agents`.
        agents: installed agents' names, `module:Class`, `file.py:Class`, classes, or tables of
            `agent`, a `name` to show, the agent's options, and a `sweep` of further options.
        seeds: how many, counted from 0, or a list.
        checkpoints: into how many equal parts the learning curves cut the budget.
        budget_from: the name of an agent. Every other gets as many samples as it used.
        rank_by: the metric that orders the agents; the environment's first, unless given.
        time_limit: the seconds after which a run is recorded as failed.

    Raises:
        ValueError: if a value has the wrong form. Names are looked up when it is run.

    Examples:
        >>> from sfv_gym.bench import Experiment
        >>> swept = {"agent": "LinGapE", "sweep": {"rule": ["greedy", "ratio"]}}
        >>> Experiment(agents=[swept]).agents
        [{'agent': 'LinGapE', 'rule': 'greedy'}, {'agent': 'LinGapE', 'rule': 'ratio'}]
    """

    name: str = "experiment"
    description: str = ""
    environments: Sequence[Table] = field(default_factory=lambda: [{}])
    agents: Sequence[AgentEntry] = ()
    seeds: int | Sequence[int] = 5
    checkpoints: int = 4
    budget_from: str | None = None
    rank_by: str | None = None
    time_limit: float = 3_600.0

    def __post_init__(self) -> None:
        if not real_number("time_limit", self.time_limit, 0, _LONGEST_RUN):
            raise ValueError("time_limit must be above 0 seconds, got 0")
        environments = [_environment(table) for table in as_list(self.environments)]
        if not environments:
            raise ValueError("environments is empty: give at least one table")
        vars(self).update(
            name=str(self.name),
            description=str(self.description),
            environments=environments,
            agents=agent_tables(self.agents),
            seeds=_seeds(self.seeds),
            checkpoints=whole_number("checkpoints", self.checkpoints, 1, 1_000),
        )

    @classmethod
    def load(cls, source: str | PathLike | Mapping[str, object] | Experiment) -> Experiment:
        """Read an experiment. Paths in a file start from the file's folder.

        Args:
            source: a preset's name, a TOML file, or a mapping with the same keys.

        Returns:
            The experiment.

        Raises:
            ValueError: if there is no such preset or file, or its content is wrong.
        """
        if isinstance(source, Experiment):
            return source
        if isinstance(source, Mapping):
            known = cls.__dataclass_fields__
            for key in source.keys() - known.keys():
                if any(key in Environment.find(x).arguments.names for x in ENVIRONMENTS):
                    raise ValueError(f"{key} is for an environment: put it under [[environments]]")
            keys: Table = {one_of("key", k, known): source[k] for k in source}
            return cls(**keys)
        path = find_file(source)
        try:
            read = cls.load(with_code_from(path.parent, read_file(path)))
            tables = [
                with_data_from(path.parent, x, _first(x).arguments) for x in read.environments
            ]
        except ValueError as error:
            raise ValueError(f"In {path}: {error}") from error
        return dataclasses.replace(read, environments=tables)

    def override(
        self,
        *,
        world: str | PathLike | World | None = None,
        agents: Sequence[AgentEntry] | None = None,
        budget: int | None = None,
        scored_users: int | None = None,
        seeds: int | Sequence[int] | None = None,
        time_limit: float | None = None,
    ) -> Experiment:
        """The same experiment, with these in place of its own.

        Args:
            world: replaces every world, and keeps those of their scenarios that it has. The
                description, which spoke of the old worlds, is dropped.
            agents: an agent that the experiment names keeps its options. The agent of
                `budget_from` stays, since the others' budgets come from it.
            budget: of every environment.
            scored_users: of every environment that scores on users.
            seeds: how many, or a list.
            time_limit: the seconds after which a run is recorded as failed.

        Returns:
            A new experiment.

        Raises:
            ValueError: if none of its environments takes an argument that is given.
        """
        tables = [dict(table) for table in self.environments]
        for key, value in (("world", world), ("budget", budget), ("scored_users", scored_users)):
            if value is not None:
                takers = [table for table in tables if key in _first(table).arguments.names]
                if not takers:
                    raise ValueError(f"No environment of {self.name!r} has the argument {key}")
                for table in takers:
                    table[key] = value
                    if key == "world":
                        _suit_new_world(table)
        chosen = self.agents
        if agents is not None:
            lists = [self.agents, *(table.pop("agents", ()) for table in tables)]
            own = [entry for some in lists for entry in agent_tables(some)]
            chosen = [entry for item in as_list(agents) for entry in _meant(item, own)]
            if self.budget_from and self.budget_from not in map(agent_name, agent_tables(chosen)):
                chosen = [*chosen, *_meant(self.budget_from, own)]
        return dataclasses.replace(
            self,
            description=self.description if world is None else "",
            environments=tables,
            agents=chosen,
            seeds=self.seeds if seeds is None else seeds,
            time_limit=self.time_limit if time_limit is None else time_limit,
        )


def _meant(item: AgentEntry, own: list[Table]) -> Sequence[AgentEntry]:
    """The one of `own` that is called `item`, or else those of its class, or else `item` itself."""
    named = [entry for entry in own if agent_name(entry) == item]
    return named[-1:] or [x for x in own if _resolved(x["agent"]) == _resolved(item)] or [item]


def _resolved(agent: object) -> object:
    """The same for every path to one `file.py:Class`."""
    file, _, name = str(agent).rpartition(":")
    return (Path(file).resolve(), name) if file.endswith(".py") else agent


def _first(table: Table) -> Environment:
    return Environment.find(as_list(table["id"])[0])


def _suit_new_world(table: Table) -> None:
    """Drop what was said of the table's old world, and keep the choices that the new one offers."""
    table.pop("name", None)
    table.pop("world_options", None)
    description = _first(table).make({"world": table["world"]}).unwrapped.describe()
    for key, offered in description.choices.items():
        if key in table:
            table[key] = [name for name in as_list(table[key]) if name in offered] or EVERY_CHOICE


def _environment(table: Any) -> Table:
    if isinstance(table, str):
        table = {"id": table}
    if not isinstance(table, Mapping):
        raise ValueError(f"Each of environments must be a table or an id, got {table!r}")
    checked = {"id": _DEFAULT_ID, **table}
    if not as_list(checked["id"]):
        raise ValueError("id is an empty list: give it at least one value")
    if isinstance(checked.get("name"), list):
        raise ValueError(f"name takes one text, got {checked['name']}: write a table for each name")
    if misplaced := sorted({*checked} & {*Experiment.__dataclass_fields__} - {"agents", "name"}):
        raise ValueError(
            f"{misplaced[0]} is for the whole experiment: put it above [[environments]]"
        )
    return checked | ({"agents": agent_tables(checked["agents"])} if "agents" in checked else {})


def _seeds(seeds: Any) -> Sequence[int]:
    if isinstance(seeds, range) and seeds == range(len(seeds)):
        seeds = len(seeds)
    if isinstance(seeds, str) or not np.iterable(seeds):
        return range(whole_number("seeds", seeds, 1, MAX_RUNS))
    listed = [whole_number("a seed", seed, 0, 2**32 - 1) for seed in seeds]
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"seeds must be a count, or a list with no repeats, got {seeds!r}")
    return listed
