"""A third party's Python files: what identifies them, and importing them on any machine."""

from __future__ import annotations

import ast
import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module, invalidate_caches
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

OUR_PACKAGES = ("sfv_gym", "agents")
FILE_MODULE = "sfv_file_"  # starts the name of a module that was named by its path

_versions: dict[str, str] = {}  # of each top-level module that `importable` has offered


@dataclass(frozen=True)
class SourceFiles:
    """The module or package at `path`, with the other Python files in and under its folder.

    `files` holds each file's bytes, by its path from that folder.
    """

    path: Path
    files: dict[Path, bytes]

    @classmethod
    def read(cls, path: Path) -> SourceFiles:
        is_ours = path == Path(__file__).parents[2] / "agents"
        files = _python_files(path if is_installed(path) or is_ours else path.parent)
        return cls(path, {file.relative_to(path.parent): file.read_bytes() for file in files})

    @property
    def key(self) -> str:
        """Changes with the code or its place, and not with comments or layout."""
        codes = sorted((name, code_key(content)) for name, content in self.files.items())
        return digest(self.path, codes)

    @contextmanager
    def importable(self, scratch: Path | None = None) -> Iterator[Path]:
        """Let `import` find these files first, and give their folder.

        If the disk does not have them as they were read, a copy is made in `scratch`.
        """
        folder = self.path.parent
        if scratch and not all(_holds(folder / name, text) for name, text in self.files.items()):
            folder = scratch / self.key
            for name, content in self.files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
        self._forget_namesakes()
        for package in OUR_PACKAGES:
            if (folder / f"{package}.py").exists() or (folder / package).exists():
                import_module(package)  # before the folder can hide it
        invalidate_caches()
        sys.path.insert(0, str(folder))
        # Cached bytecode would miss an edit that is made within the same second.
        caching, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            yield folder
        finally:
            sys.dont_write_bytecode = caching
            sys.path.remove(str(folder))
            if str(folder) not in sys.path:
                sys.path.append(str(folder))  # for imports inside functions

    def import_file(self, folder: Path, name: str) -> ModuleType:
        """Import the file as `name`, so that `agents.py` or a second `mine.py` hides nothing."""
        if name not in sys.modules:
            spec = spec_from_file_location(name, file := folder / self.path.name)
            assert spec
            module = sys.modules[name] = module_from_spec(spec)
            try:
                code = compile(self.files[Path(file.name)], file, "exec", dont_inherit=True)
                exec(code, vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]

    def _forget_namesakes(self) -> None:
        """Drop the modules of these names that came from another folder, or from before an edit."""
        version = digest(self.path.parent, *sorted(self.files.values()))
        tops = {name.parts[0].removesuffix(".py") for name in self.files}
        for module in tops - {*OUR_PACKAGES, *sys.stdlib_module_names}:
            if _versions.setdefault(module, version) != version:
                _versions[module] = version
                for name in [name for name in sys.modules if name.partition(".")[0] == module]:
                    del sys.modules[name]


def is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def digest(*parts: object) -> str:
    """A short name for `parts`, which are bytes or have a `repr` that says everything."""
    whole = hashlib.sha256()
    for part in parts:
        whole.update(hashlib.sha256(part if type(part) is bytes else ascii(part).encode()).digest())
    return whole.hexdigest()[:20]


@cache
def code_key(source: bytes) -> str:
    """The hash of Python source, apart from its comments and layout."""
    try:
        return digest(ast.dump(ast.parse(source)))
    except (SyntaxError, ValueError):  # a file that fails if it is ever imported
        return digest(source)


def _python_files(place: Path) -> Iterator[Path]:
    """The file itself, or those under the folder, but for ours and those of libraries."""
    if place.is_file():
        yield place
    for root, folders, names in os.walk(place, followlinks=True):
        ours = OUR_PACKAGES if "sfv_gym" in folders else ()
        folders[:] = [x for x in folders if x not in ours and not _is_foreign(Path(root, x))]
        files = (Path(root, name) for name in names if name.endswith(".py"))
        yield from (file for file in files if os.access(file, os.R_OK))


def _is_foreign(folder: Path) -> bool:
    """Whether a folder is hidden, or holds an environment or its libraries."""
    is_environment = any(os.access(folder / x, os.F_OK) for x in ("pyvenv.cfg", "conda-meta"))
    return is_environment or folder.name.startswith(".") or is_installed(Path(folder.name))


def _holds(file: Path, content: bytes) -> bool:
    return file.is_file() and file.read_bytes() == content
