"""The file format of saved worlds and agents: a `.npz` of arrays with a JSON header.

Nothing is pickled. A file names its classes, but a name is only looked up among those that the
caller allows, so loading imports nothing and runs nothing that the file chooses.

Format 1 held every attribute of an object. Format 2 holds the versioned record that its class
declares (see `records`), and attributes only where it declares none.
"""

from __future__ import annotations

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from sfv_gym.core import migrations, records
from sfv_gym.core.codec import Decoder, Encoder, Stored
from sfv_gym.core.files import PathLike, atomic_write
from sfv_gym.core.records import Record

FORMAT_VERSION = 2
_SAMPLE = 10_000  # values of an array that are compressed on trial
_DAMAGE = (KeyError, IndexError, TypeError, ValueError, AttributeError, EOFError, OSError)
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, RuntimeError)

T = TypeVar("T")


def save(
    path: PathLike,
    kind: str,
    root: object,
    admits: Callable[[type], bool] = dataclasses.is_dataclass,
) -> None:
    """Write `root` atomically. Its attributes may hold numbers, text, arrays, random generators,
    lists, tuples, sets, dicts, and instances of the classes that the caller `admits`."""
    encoder = Encoder(lambda value: records.describe(value, admits))
    try:
        header = {"kind": kind, "version": FORMAT_VERSION, "root": encoder.encode(root)}
    except RecursionError:
        raise ValueError(
            f"Cannot save this {kind}: part of its state refers back to what holds it, or is "
            "nested too deeply"
        ) from None
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with atomic_write(path) as file, zipfile.ZipFile(file, "w", compresslevel=1) as archive:
        for name, array in {"sfv_gym": text, **encoder.arrays}.items():
            archive.compression = zipfile.ZIP_DEFLATED if _shrinks(array) else zipfile.ZIP_STORED
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _shrinks(array: NDArray[Any]) -> bool:
    """Whether compressing pays. It takes half a minute over 100,000 embeddings, for little gain."""
    middle = array.flat[array.size // 2 : array.size // 2 + _SAMPLE].tobytes()
    return array.size < _SAMPLE or len(zlib.compress(middle, 1)) < 0.4 * len(middle)


def load(path: PathLike, kind: str, find_class: Callable[[str], type]) -> Any:
    """Read what `save` wrote. `find_class` turns a class's name into the class, or refuses."""
    return _read(path, kind, records.Builder(find_class).build)


def save_record(path: PathLike, kind: str, name: str, version: int, record: Record) -> None:
    """Write one record of plain data atomically, under the `name` that its migrations use."""
    save(path, kind, Stored(name, {}, {"name": name, "version": version, "fields": record}))


def load_record(path: PathLike, kind: str, version: int, build: Callable[[Record], T]) -> T:
    """What `build` makes of a file's record, once that is migrated to `version`."""

    def migrate_and_build(root: Stored) -> T:
        found = root.record or {"name": root.name, "version": 0, "fields": root}
        return build(migrations.upgrade(found["name"], found["fields"], found["version"], version))

    return _read(path, kind, migrate_and_build)


def _read(path: PathLike, kind: str, build: Callable[[Any], T]) -> T:
    if not Path(path).is_file():
        raise ValueError(f"There is no saved {kind} at {path}")
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as saved:
            if "sfv_gym" not in saved:
                foreign = "policy.pth" in saved
                raise ValueError(
                    "it was saved by Stable-Baselines3; use that agent's own `load`"
                    if foreign
                    else "sfv-gym did not write it"
                )
            header = json.loads(saved["sfv_gym"].tobytes())
            if header["kind"] != kind:
                raise ValueError(f"it holds a saved {header['kind']}")
            if header["version"] not in range(1, FORMAT_VERSION + 1):
                raise ValueError(
                    f"it has format version {header['version']} and this release reads up to "
                    f"version {FORMAT_VERSION}; upgrade sfv-gym"
                )
            return build(Decoder(saved).decode(header["root"]))
    except _BAD_ZIP as error:
        raise ValueError(f"{path} is damaged or is not a saved {kind}: {error}") from error
    except _DAMAGE as error:
        raise ValueError(f"Cannot load {path} as a saved {kind}: {error}") from error
