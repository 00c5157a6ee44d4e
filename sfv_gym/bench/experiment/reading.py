"""Experiment files: finding a preset, reading TOML, and starting paths from the file's folder."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from sfv_gym.bench.experiment.sweeps import Table
from sfv_gym.core.description import Arguments
from sfv_gym.core.validation import one_of

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def presets() -> dict[str, Path]:
    """The experiment files that come with the package, by name."""
    return {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.toml"))}


def find_file(source: object) -> Path:
    """The preset of this name, or else the file at this path."""
    path = presets().get(str(source), Path(str(source)))
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise ValueError(f"There is no experiment file at {path}")
        one_of("preset", str(source), presets())
    return path


def read_file(path: Path) -> Table:
    try:
        return {"name": path.stem} | tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError("it is not UTF-8 text, as TOML must be: save it so") from error


def with_code_from(folder: Path, value: Any, key: str = "") -> Any:
    """`value`, with each `file.py:Name` of an agent, an id or a wrapper starting from `folder`."""
    if isinstance(value, dict):
        return {name: with_code_from(folder, item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [with_code_from(folder, item, key) for item in value]
    file, _, name = str(value).rpartition(":")
    keys = ("agent", "agents", "environments", "id", "wrapper", "wrappers")
    return f"{folder / file}:{name}" if key in keys and file.endswith(".py") else value


def with_data_from(folder: Path, table: Table, arguments: Arguments) -> Table:
    """`table`, with each of `arguments` that names a file starting from `folder`."""

    def moved(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(moved, value)]
        named = not isinstance(value, str) or value in arguments.presets
        bare = named or not (Path(value).suffix or (folder / value).exists())
        return value if bare else os.fspath(folder / value)

    return table | {key: moved(table[key]) for key in arguments.paths if key in table}
