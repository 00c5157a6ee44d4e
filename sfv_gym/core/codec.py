"""Plain data as JSON and arrays, and back. Nothing here builds an object that a file names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


class Stored(dict[str, Any]):
    """An object as a file holds it: its attributes by name, and the `name` of its class.

    If the class declares a record, `record` holds that, with its `name`, `version` and `fields`.
    """

    # The object may be a set's member or a dict's key, and is not to be merged with an equal one.
    __hash__, __eq__ = object.__hash__, object.__eq__  # type: ignore[assignment]

    def __init__(
        self, name: str, attributes: Mapping[str, Any], record: dict[str, Any] | None = None
    ) -> None:
        super().__init__(attributes)
        self.name, self.record = name, record


class Encoder:
    """Turns values into JSON and `arrays`. A value that is held twice is written once.

    `describe` is asked about each value that is not plain data.
    """

    def __init__(self, describe: Callable[[Any], Stored]) -> None:
        self._describe = describe
        self.arrays: dict[str, Any] = {}
        self._seen: dict[int, tuple[int, object]] = {}

    def encode(self, value: Any, plain: bool = False) -> Any:
        """`value` as JSON. If `plain`, it may hold no objects."""
        if isinstance(value, np.generic):
            return {"scalar": self._array(np.asarray(value))}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if id(value) in self._seen:
            return {"same": self._seen[id(value)][0]}
        node = self._compound(value, plain)
        node["id"] = len(self._seen)
        self._seen[id(value)] = (node["id"], value)
        return node

    def _compound(self, value: Any, plain: bool) -> dict[str, Any]:
        if isinstance(value, np.ma.MaskedArray):
            return {"masked": self.encode([value.data, value.mask, value.fill_value], plain)}
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return {"array": self._array(value)}
        if isinstance(value, np.random.Generator):
            # `spawn` draws on the seed sequence, which is not part of the state.
            bits = value.bit_generator
            seeds = getattr(bits.seed_seq, "state", None)
            return {"generator": self.encode(bits.state), "seeds": self.encode(seeds)}
        if type(value) is dict:
            return {"dict": [[self.encode(x, plain) for x in pair] for pair in value.items()]}
        if type(value) in _COLLECTIONS.values():
            items = value if is_flat(value) else (self.encode(item, plain) for item in value)
            return {type(value).__name__: list(items)}
        if plain:
            raise ValueError(f"A record holds plain data, and cannot hold a {type(value).__name__}")
        stored = value if isinstance(value, Stored) else self._describe(value)
        fields = {name: self.encode(item) for name, item in stored.items()}
        return {"class": stored.name, "fields": fields, "record": self.encode(stored.record, True)}

    def _array(self, array: Any) -> str:
        name = f"array{len(self.arrays)}"
        self.arrays[name] = array
        return name


class Decoder:
    """The inverse of `Encoder`, which gives each object as a `Stored`."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self._arrays = arrays
        self._seen: dict[int | None, Any] = {}

    def decode(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if "same" in node:
            return self._seen[node["same"]]
        value = self._seen[node.get("id")] = self._compound(node)
        return value

    def _compound(self, node: dict[str, Any]) -> Any:
        tag, content = next(iter(node.items()))
        if tag in ("array", "scalar"):
            return self._arrays[content] if tag == "array" else self._arrays[content][()]
        if tag == "masked":
            data, mask, fill = self.decode(content)
            return np.ma.array(data, mask=mask, fill_value=fill)
        if tag == "generator":
            return _generator(self.decode(content), self.decode(node.get("seeds")))
        if tag == "dict":
            return {self.decode(key): self.decode(item) for key, item in content}
        if tag == "class":
            fields = {name: self.decode(item) for name, item in node["fields"].items()}
            return Stored(content, fields, self.decode(node.get("record")))
        return _COLLECTIONS[tag](content if is_flat(content) else map(self.decode, content))


def is_flat(items: Iterable[Any]) -> bool:
    """Whether JSON holds all of these as they are. A catalogue's ids then need no call each."""
    return set(map(type, items)) <= {str, int, float}


def _generator(state: dict[str, Any], seeds: dict[str, Any] | None) -> np.random.Generator:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(f"it holds an unknown random generator, {state['bit_generator']!r}")
    bits = getattr(np.random, state["bit_generator"])(np.random.SeedSequence(**(seeds or {})))
    bits.state = state
    return np.random.Generator(bits)
