"""What an object saves: the record that its class declares, and any attributes beyond that."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from types import MemberDescriptorType
from typing import Any, get_type_hints

from sfv_gym import stats
from sfv_gym.core import migrations
from sfv_gym.core.codec import Stored, is_flat

Record = dict[str, Any]
PROBLEMS: list[type] = []  # those that an agent may hold, which `sfv_gym.contract` lists


@dataclass(frozen=True)
class Saved:
    """Declares an agent's record, as its class attribute `saved`.

    A record is plain data under names of its own, so attributes may be renamed freely. Loading
    calls the constructor with `options`, and then assigns `state`.

    Attributes:
        version: Raise it, and add a migration, whenever the record changes.
        options: For each keyword of the constructor, the attribute that holds its value.
        state: For each other name in the record, its attribute, which may be dotted, as in
            `"_tally.counts"`. It adds to the `state` of the base classes.
        rebuilt: The other attributes, which the constructor or `_from_record` makes again.
        parts: For each name in `state` that holds a dataclass, or a list of them, that class.
            The record holds their fields.
    """

    version: int = 1
    options: Mapping[str, str] = field(default_factory=dict)
    state: Mapping[str, str] = field(default_factory=dict)
    rebuilt: Sequence[str] = ()
    parts: Mapping[str, type] = field(default_factory=dict)


def private(names: str) -> dict[str, str]:
    """For `Saved`: each of these names in the record is the attribute with an underscore."""
    return {name: f"_{name}" for name in names.split()}


def declarations(cls: type) -> dict[type, Saved]:
    """The classes among `cls` and its bases that declare a record, nearest first."""
    found = {base: vars(base).get("saved") for base in cls.__mro__}
    return {base: saved for base, saved in found.items() if isinstance(saved, Saved)}


def declared_record(agent: object) -> Record:
    """The declared options and state of `agent`."""
    _, saved = _merged(type(agent))
    paths = {**saved.options, **saved.state}
    record = {name: attrgetter(path)(agent) for name, path in paths.items()}
    return record | {name: _part_fields(record[name]) for name in saved.parts}


def restore(agent: Any, record: Record) -> None:
    """Construct `agent`, which so far has only the attributes that are outside its record.

    What a migration left out of the record keeps the constructor's value.
    """
    cls, saved = _merged(type(agent))
    attributes = dict(vars(agent))
    cls.__init__(agent, agent.problem, **{x: record[x] for x in saved.options if x in record})
    vars(agent).update(attributes)
    for name, path in saved.state.items():
        if name in record:
            holder, _, last = path.rpartition(".")
            value = _part(saved.parts[name], record[name]) if name in saved.parts else record[name]
            setattr(attrgetter(holder)(agent) if holder else agent, last, value)


def _part_fields(part: Any) -> Any:
    return [*map(_part_fields, part)] if isinstance(part, list) else dataclasses.asdict(part)


def _part(cls: Any, fields: Any) -> Any:
    """The inverse of `_part_fields`."""
    if isinstance(fields, list):
        return [_part(cls, one) for one in fields]
    inner = {x: kind for x, kind in get_type_hints(cls).items() if dataclasses.is_dataclass(kind)}
    return cls(**fields | {name: _part(kind, fields[name]) for name, kind in inner.items()})


def class_name(cls: type) -> str:
    """The name under which a class is saved: without its module, so that files may move."""
    ours = cls.__module__.partition(".")[0] in ("sfv_gym", "agents")
    return cls.__name__ if ours else f"third-party {cls.__name__}"


class AgentClasses:
    """What a saved agent may hold: problems, numerics, agents, and their packages' dataclasses.

    Other dataclasses are left out because building one could do more than hold data. Agents are
    the subclasses of `base`. Of those that share a name, `preferred` is meant, or else the latest.
    """

    def __init__(self, base: type, preferred: type) -> None:
        self._base, family = base, [base]
        for cls in family:
            family += cls.__subclasses__()
        self._known = {class_name(cls): cls for cls in [*family, *PROBLEMS, preferred]}

    def admits(self, cls: type) -> bool:
        """Whether loading will find `cls`, so that no file is written that cannot be read."""
        name = class_name(cls)
        return name in self._known and self.find(name).__module__ == cls.__module__

    def find(self, name: str) -> type:
        if name not in self._known:
            raise ValueError(f"it holds a {name}; import that class before loading")
        found = self._known[name]
        if issubclass(found, self._base):
            packages = {cls.__module__.partition(".")[0] for cls in found.__mro__} - {"sfv_gym"}
            self._known |= {class_name(x): x for x in _dataclasses_in([*packages, stats.__name__])}
        return found


def _dataclasses_in(packages: Sequence[str]) -> list[type]:
    """Those that are defined at the top level of the packages' imported modules."""
    starts = tuple(f"{package}." for package in packages)
    return [
        item
        for name, module in list(sys.modules.items())
        if f"{name}.".startswith(starts)
        for item in vars(module).values()
        if isinstance(item, type) and dataclasses.is_dataclass(item) and item.__module__ == name
    ]


def describe(value: Any, admits: Callable[[type], bool]) -> Stored:
    """`value` as a file will hold it."""
    cls = type(value)
    if not admits(cls):
        raise ValueError(
            f"Cannot save a {cls.__name__}: keep state in numbers, text, arrays, "
            "generators, lists, tuples, sets, dicts, agents, and dataclasses that are defined at "
            "the top level of the agent's own module or package"
        )
    if _is_frozen(cls):
        left_out = getattr(value, "_left_out", ())  # arguments that must not be given back
        given = [x.name for x in dataclasses.fields(value) if x.init and x.name not in left_out]
        return Stored(class_name(cls), {name: getattr(value, name) for name in given})
    attributes = _attributes(value)
    if not declarations(cls):
        return Stored(class_name(cls), attributes)
    owner, saved = _merged(cls)
    paths = (*saved.options.values(), *saved.state.values(), *saved.rebuilt)
    covered = {path.partition(".")[0] for path in paths}
    record = {"name": class_name(owner), "version": saved.version, "fields": value._to_record()}
    others = {name: item for name, item in attributes.items() if name not in covered}
    return Stored(class_name(cls), others, record)


class Builder:
    """The inverse of `describe`, for the classes that `find_class` knows by name."""

    def __init__(self, find_class: Callable[[str], type]) -> None:
        self._find_class = find_class
        self._built: dict[int, Any] = {}

    def build(self, value: Any) -> Any:
        """`value` with each `Stored` in it made an object. What was shared stays shared."""
        if not isinstance(value, dict | list | tuple | set):
            return value
        if id(value) not in self._built:
            self._built[id(value)] = self._compound(value)
        return self._built[id(value)]

    def _compound(self, value: Any) -> Any:
        if isinstance(value, Stored):
            return self._instance(value)
        if isinstance(value, dict):
            return {self.build(key): self.build(item) for key, item in value.items()}
        return type(value)(value if is_flat(value) else map(self.build, value))

    def _instance(self, stored: Stored) -> Any:
        cls = self._find_class(stored.name)
        record, others = _current_record(cls, stored)
        attributes = {name: self.build(stored[name]) for name in others}
        if _is_frozen(cls):
            return cls(**attributes)
        instance: Any = object.__new__(cls)
        slots = _slots(cls)
        for name, item in attributes.items():
            if name in slots:
                setattr(instance, name, item)
            else:
                vars(instance)[name] = item
        if record is not None:
            instance._from_record(record)
        return instance


def _current_record(cls: type, stored: Stored) -> tuple[Record | None, list[str]]:
    """The record that `cls` now expects, if any, and the names of the attributes outside it."""
    if not declarations(cls):
        return None, list(stored)
    owner, saved = _merged(cls)
    name = class_name(owner)
    if stored.record is None:
        bases = [class_name(base) for base in declarations(cls)]
        record, others = migrations.from_attributes(bases, stored)
        return migrations.upgrade(name, record, 1, saved.version), others
    if stored.record["name"] != name:
        raise ValueError(f"it holds the record of a {stored.record['name']}, not of a {name}")
    fields, version = stored.record["fields"], stored.record["version"]
    return migrations.upgrade(name, fields, version, saved.version), list(stored)


def _merged(cls: type) -> tuple[Any, Saved]:
    """The nearest class that declares a record, and that record with its bases' parts."""
    found = declarations(cls)
    owner, levels = next(iter(found)), list(found.values())[::-1]
    state = {name: path for level in levels for name, path in level.state.items()}
    parts = {name: part for level in levels for name, part in level.parts.items()}
    rebuilt = [name for level in levels for name in level.rebuilt]
    return owner, dataclasses.replace(found[owner], state=state, rebuilt=rebuilt, parts=parts)


def _slots(cls: type) -> list[str]:
    members = (item for base in cls.__mro__ for item in vars(base).values())
    return [item.__name__ for item in members if isinstance(item, MemberDescriptorType)]


def _attributes(value: object) -> dict[str, Any]:
    slots = {name: getattr(value, name) for name in _slots(type(value)) if hasattr(value, name)}
    return {**getattr(value, "__dict__", {}), **slots}


def _is_frozen(cls: type) -> bool:
    """Frozen dataclasses are rebuilt by their constructors, which check them again."""
    return dataclasses.is_dataclass(cls) and bool(cls.__dataclass_params__.frozen)  # type: ignore[attr-defined]
