"""How an environment describes itself, so that the benchmark needs to know no problem.

An environment has the class attribute `arguments`, and the method `describe()`, which returns a
`Description` and is cheap. It may also have `sample_floor()`: the fewest steps that a stopping rule
can average while keeping its error below δ, or None where that is unknown.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Arguments:
    """What must be known of an environment's arguments before one is built.

    Attributes:
        names: every argument.
        lists: those of which one value is itself a list, so that only a list of lists is a sweep.
        paths: those that may name a file. In an experiment file they start from its folder.
        presets: values of `paths` that are names, and never files.
    """

    names: Collection[str]
    lists: Collection[str] = ()
    paths: Collection[str] = ()
    presets: Collection[str] = ()


@dataclass(frozen=True)
class Metric:
    """One of the numbers that `evaluate` returns.

    Attributes:
        label: a short heading for tables and axes.
        definition: one or two full sentences, for a reader of the report. The first also labels
            the overall figure's axis.
        higher_is_better: its direction.
        lowest: the least that its expected value can be, if there is a least.
        highest: the most that its expected value can be, if there is a most.
        per_unit: it is a sum over the episode, which a sweep shows for one `Description.unit`.
    """

    label: str
    definition: str
    higher_is_better: bool
    lowest: float | None = None
    highest: float | None = None
    per_unit: bool = False


@dataclass(frozen=True)
class Chart:
    """A figure of the report. Settings whose charts share a `name` are drawn in one figure.

    Attributes:
        name: the figure's file name, without a suffix.
        kind: `bars` has a panel for each metric's final value. `curve` follows one metric over the
            episode. `stop` has one metric, the count of steps taken, and is drawn only if some
            agent's stopping rule fired.
        title: the figure's heading.
        caption: what it shows, in full sentences.
        metrics: keys of `Description.metrics`.
    """

    name: str
    kind: Literal["bars", "curve", "stop"]
    title: str
    caption: str
    metrics: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Description:
    """One environment, as it was built.

    Attributes:
        metrics: all that `evaluate` returns, by key.
        leading: the few metrics that a leaderboard has room for. The first ranks the agents.
        charts: the figures that suit this setting.
        unit: what an episode's length is counted in, in the singular: "view" or "round".
        length: the episode's length in that unit.
        spent: the metric that counts how much of the argument `budget` an agent used, if agents
            can stop early.
        moves_with_budget: whether another `budget` makes another world, as it does under drift.
        requires: the methods that an agent needs besides `act` and `observe`.
        shown: the main arguments as they are in force, defaults included, in JSON's types.
        choices: for an argument that may be given as "all", the values that this stands for.
        about: a few full sentences that tell a reader of the report what this setting is.
        loaded: if files were read, the arguments that build this environment again without them,
            such as `{"world": world}`. None marks an argument that is then to be left out.
    """

    metrics: Mapping[str, Metric]
    leading: Sequence[str]
    charts: Sequence[Chart] = ()
    unit: str = "step"
    length: int
    spent: str | None = None
    moves_with_budget: bool = False
    requires: Sequence[str] = ()
    shown: Mapping[str, Any] = field(default_factory=dict)
    choices: Mapping[str, Sequence[str]] = field(default_factory=dict)
    loaded: Mapping[str, Any] = field(default_factory=dict)
    about: str = ""
