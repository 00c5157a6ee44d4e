"""An experiment's agents: their names, their options, and where they come from."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sfv_gym.bench.experiment.labels import short_name, with_options
from sfv_gym.bench.experiment.snapshot import Snapshot
from sfv_gym.bench.experiment.sweeps import Table, as_list, combinations
from sfv_gym.core.agent import Agent
from sfv_gym.core.discovery import agent_class, find_agent
from sfv_gym.core.validation import one_of

_OWN_KEYS = ("agent", "name", "sweep")  # a table's other keys are options
_SINGLE_VALUES = {"bool", "int", "float", "str"}


@dataclass(frozen=True)
class AgentSpec:
    """An agent's class with its options. `given` is the class, or the name that led to it."""

    name: str
    given: object
    cls: type[Agent]
    options: Table
    snapshot: Snapshot

    @classmethod
    def of(cls, entry: Table) -> AgentSpec:
        name, options, given = agent_name(entry), _options(entry), entry["agent"]
        found = find_agent(given) if isinstance(given, str) else agent_class(given)
        _check_options(found, options)
        return cls(name, given, found, options, Snapshot.of(name, (found, options)))

    @property
    def options_text(self) -> str:
        return ", ".join(f"{key}={value!r}" for key, value in self.options.items())

    @property
    def about(self) -> str:
        """The first paragraph of the class's own docstring, and its options."""
        summary = inspect.cleandoc(self.cls.__doc__ or "").partition("\n\n")[0].replace("`", "")
        return f"{summary} Its options: {self.options_text or 'the defaults'}.".lstrip()

    def refusal(self, problem: Any, requires: Sequence[str]) -> str | None:
        """Why the agent cannot run on `problem`, if that is known before it runs.

        Only a built-in agent is built to find out: any other might hang or crash this process.
        """
        if self.cls.__module__.partition(".")[0] == "agents":
            try:
                self.cls(problem, seed=0, **self.options)
            except (ValueError, ImportError) as error:
                blamed = [
                    _sweep_hint(option, value)
                    for option, value in self.options.items()
                    if isinstance(value, list) and repr(value) in str(error)
                ]
                return ". ".join([str(error), *blamed])
        for method in requires:
            if getattr(self.cls, method, None) is getattr(Agent, method, None):
                return f"it has no {method}(), by which agents are scored there"
        return None


def agent_tables(entries: Any) -> list[Table]:
    """A table for each agent, and for each combination of a `sweep` of its options."""
    tables = []
    for entry in as_list(entries):
        table = dict(entry) if isinstance(entry, Mapping) else {"agent": entry}
        if "agent" not in table:
            raise ValueError(f'The table {table} needs a key that says which, as in agent = "AAT"')
        sweep = table.pop("sweep", {})
        if not isinstance(sweep, Mapping) or not table.keys().isdisjoint(sweep):
            raise ValueError(
                "sweep must be a table of options that are not also given beside it, as in "
                f"sweep = {{ epsilon = [0.1, 0.2] }}, got {sweep!r}"
            )
        for swept in combinations(sweep):
            name = {"name": with_options(table["name"], swept)} if "name" in table else {}
            tables.append(table | swept | name)
    return tables


def agent_name(entry: Table) -> str:
    """What an agent is called in the results: its `name`, or else its class and its options."""
    if entry.get("name", "") != "":
        return str(entry["name"])
    return with_options(short_name(entry["agent"]).rpartition(":")[2], _options(entry))


def _options(entry: Table) -> Table:
    return {key: entry[key] for key in sorted(entry) if key not in _OWN_KEYS}


def _check_options(cls: type[Agent], options: Table) -> None:
    parameters = dict(list(inspect.signature(cls).parameters.items())[1:])
    if "seed" in options:
        raise ValueError(f"seed is not an option of {cls.__name__}: the experiment's seeds set it")
    takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    known = [*sorted({*parameters} - {"seed"}), *_OWN_KEYS]
    for option, value in options.items():
        if not takes_any:
            one_of(f"option of {cls.__name__}:", option, known)
        if isinstance(value, list) and option in parameters and _is_single(parameters[option]):
            hint = _sweep_hint(option, value)
            raise ValueError(f"{option} of {cls.__name__} takes one value, and got a list. {hint}")


def _sweep_hint(option: str, values: list[object]) -> str:
    return f"To try each, write sweep = {{ {option} = {values!r} }}"


def _is_single(parameter: inspect.Parameter) -> bool:
    """Whether its annotation, or else its default, says that it is one number or one text."""
    declared = parameter.annotation is not parameter.empty
    kind = str(parameter.annotation if declared else type(parameter.default))
    words = set(re.findall(r"\w+", kind)) - {"class", "None"}
    return bool(words) and words <= _SINGLE_VALUES
