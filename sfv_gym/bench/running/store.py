"""An experiment's folder. `runs.jsonl` keeps every run ever finished there, and only grows.

The manifest says which of them the latest experiment consists of. The table and the report are made
from those two, so they never show a run whose settings or code have changed since.
"""

from __future__ import annotations

import csv
import io
import json
import logging
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from sfv_gym import __version__
from sfv_gym.bench.experiment.manifest import FORMAT_VERSION, Manifest, RunRecord, columns
from sfv_gym.bench.experiment.sweeps import Table
from sfv_gym.core.files import atomic_write
from sfv_gym.core.migrations import upgrade
from sfv_gym.tables.writing import guarded

log = logging.getLogger(__name__)
MANIFEST, JOURNAL, TABLE, REPORT = "manifest.json", "runs.jsonl", "results.csv", "report.html"
FIGURE_FORMATS, TABLE_FORMATS = ("pdf", "svg", "png"), ("tex", "csv")
_COMMON_FIGURES = (r"overall(-\d+)?", "sweeps", "segments")  # the rest are environments' charts
_TABLES = r"(verdict|scores|views|pairs|leaderboard|metrics)-\d+"


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise ValueError(f"{folder} holds no results of sfv-gym: it has no {MANIFEST}")
    try:
        return Manifest.from_json((folder / MANIFEST).read_bytes())
    except ValueError as error:
        raise ValueError(f"Cannot use {folder / MANIFEST}: {error}") from error


def read_records(folder: Path, manifest: Manifest) -> dict[str, RunRecord]:
    """The latest record of each of the manifest's runs. A line that was cut short is skipped."""
    wanted, records = {planned.run for planned in manifest.runs}, {}
    with suppress(FileNotFoundError), (folder / JOURNAL).open("rb") as lines:
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):
                if (old := json.loads(line))["run"] in wanted:
                    records[old["run"]] = upgrade("results run", old, old["format"], FORMAT_VERSION)
    return records


@contextmanager
def open_store(folder: Path, manifest: Manifest) -> Iterator[RunStore]:
    """Lock `folder` for this experiment. One with someone else's files of our names is refused."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"out must be a folder, but {folder} is a file")
    ours = [folder / JOURNAL, folder / TABLE, _spare(folder / TABLE)]
    ours += _report_files(folder, manifest)
    if (folder / MANIFEST).exists():
        read_manifest(folder)
    elif taken := [path for path in ours if path.exists()]:
        raise ValueError(
            f"{taken[0]} would be overwritten, and sfv-gym has no record of writing it: "
            "move it, or choose another folder for the results"
        )
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.warning("Waiting for another command that is using %s", folder)
        lock.acquire()
    try:
        yield RunStore(folder, manifest)
    finally:
        lock.release()


class RunStore:
    """Stores each run as it finishes, in a locked folder. Earlier failures count as missing."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        stored = read_records(folder, manifest)
        self.records = {run: record for run, record in stored.items() if "error" not in record}
        self._places = defaultdict(list)
        for planned in manifest.runs:
            self._places[planned.run].append(planned)
        earlier = read_manifest(folder) if (folder / MANIFEST).exists() else manifest
        _keep_other_release(folder, earlier)
        for path in _report_files(folder, earlier):
            with suppress(FileNotFoundError, PermissionError):
                path.unlink()
        with atomic_write(folder / MANIFEST) as file:
            file.write(manifest.to_json().encode())
        _end_last_line(folder / JOURNAL)
        self.rewrite_table()

    def add(self, record: RunRecord) -> None:
        line = json.dumps({"format": FORMAT_VERSION, **record})
        _append(self._folder / JOURNAL, f"{line}\n".encode())
        self.records[record["run"]] = record
        rows = [self._manifest.row(planned, record) for planned in self._places[record["run"]]]
        with suppress(PermissionError):  # a spreadsheet has opened the table since
            if rows[0].keys() <= set(self._columns):
                return _append(self._table, self._csv(rows))
        self.rewrite_table()

    def rewrite_table(self) -> None:
        """Write results.csv afresh, in the experiment's order."""
        rows = [self._manifest.row(*run) for run in self._manifest.finished(self.records)]
        self._columns = columns(rows) or ["agent", "seed"]
        header = {name: name for name in self._columns}
        self._table = write_output(self._folder / TABLE, self._csv([header, *rows]))

    def _csv(self, rows: Iterable[Table]) -> bytes:
        return csv_bytes([row.get(name) for name in self._columns] for row in rows)


def _keep_other_release(folder: Path, manifest: Manifest) -> None:
    """Copy another release's results to their own folder: no rerun could bring them back."""
    stamps = (record.get("versions", "") for record in read_records(folder, manifest).values())
    release = next(filter(None, stamps), "").partition(";")[0].removeprefix("sfv-gym ")
    if release in ("", __version__):
        return
    kept = folder / f"sfv-gym-{file_name(release)}"
    log.warning("The results of sfv-gym %s are not reused. They are kept in %s", release, kept)
    tables = folder / TABLE, _spare(folder / TABLE)
    for path in (folder / JOURNAL, folder / MANIFEST, *tables, *_report_files(folder, manifest)):
        if path.exists():
            copy = kept / path.relative_to(folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy)


def write_output(path: Path, content: bytes) -> Path:
    """Write `path` or, while another program holds it as Excel does, `NAME.new.EXT` beside it."""
    path.parent.mkdir(exist_ok=True)
    spare = _spare(path)
    try:
        with atomic_write(path) as file:
            file.write(content)
    except PermissionError:
        if not path.exists():
            raise
        if not spare.exists():
            log.warning("%s is open in another program, so %s is written instead", path, spare.name)
        return write_output(spare, content)
    with suppress(FileNotFoundError, PermissionError):
        spare.unlink()
    return path


def _spare(path: Path) -> Path:
    return path.with_suffix(f".new{path.suffix}")


def csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    cells = ([guarded(x) if isinstance(x, str) else x for x in row] for row in rows)
    csv.writer(text := io.StringIO()).writerows(cells)
    return text.getvalue().encode(errors="backslashreplace")


def file_name(name: str) -> str:
    """`name`, without what could lead out of a folder."""
    return re.sub(r"[^\w-]", "_", name[:80]) or "experiment"


def _report_files(folder: Path, manifest: Manifest) -> list[Path]:
    """The files in `folder` with names that the report of `manifest` may use."""
    charts = {file_name(chart.name) for one in manifest.settings for chart in one.scoring.charts}
    names = "|".join([*charts, *_COMMON_FIGURES])
    figures = rf"figures/({names})(\.new)*\.({'|'.join(FIGURE_FORMATS)})"
    tables = rf"tables/{_TABLES}(\.new)*\.({'|'.join(TABLE_FORMATS)})"
    found = [*folder.glob("figures/*"), *folder.glob("tables/*")]
    ours = [p for p in found if re.fullmatch(f"{figures}|{tables}", f"{p.parent.name}/{p.name}")]
    return [folder / REPORT, *ours]


def _append(path: Path, content: bytes) -> None:
    """Add all of `content` or, on a full disk, none of it."""
    with path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            while content:
                content = content[file.write(content) :]
        except OSError as error:
            file.truncate(size)
            raise OSError(error.errno, error.strerror, str(path)) from error


def _end_last_line(path: Path) -> None:
    """Keep a line that a kill cut short from swallowing the next."""
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        if file.read(1) not in (b"", b"\n"):
            file.write(b"\n")
