"""report.html, which needs no other file and no network, and its figures and tables as files."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from sfv_gym.bench.experiment.recipe import PYTHON_OBJECT
from sfv_gym.bench.report.figures import Figures, ReportFigure
from sfv_gym.bench.report.latex import to_latex
from sfv_gym.bench.report.leaderboards import MOST_SETTINGS, Leaderboards
from sfv_gym.bench.report.results import Results
from sfv_gym.bench.report.verdict import verdict_sections
from sfv_gym.bench.running.store import FIGURE_FORMATS, REPORT, write_output
from sfv_gym.pages.drawing import NARROW, WIDE, Picture, drawing, figure_file
from sfv_gym.pages.rendering import render


def write_report(results: Results) -> None:
    folder, boards = results.folder, Leaderboards(results)
    verdicts = verdict_sections(boards)
    overall = [table for verdict in verdicts for table in verdict.tables]
    files = {}
    for table in [*overall, *boards.tables, boards.definitions]:
        files[table.name] = {"tex": to_latex(table).encode(), "csv": table.csv()}
        _write(folder / "tables" / table.name, files[table.name])
    figures: list[tuple[ReportFigure, Picture, dict[str, bytes]]] = []
    with drawing():
        for figure in Figures(boards).draw([verdict.comparison for verdict in verdicts]):
            wide, narrow = figure.draw(WIDE), figure_file(figure.draw(NARROW), "svg")
            saved = {suffix: figure_file(wide, suffix) for suffix in FIGURE_FORMATS}
            _write(folder / "figures" / figure.name, saved)
            # The page would be several times as large if later figures offered more than a PDF.
            offered = {x: saved[x] for x in FIGURE_FORMATS[: 1 if figures else None]}
            figures.append((figure, Picture(narrow, saved["svg"]), offered))
    failed = results.failures.groupby("agent", sort=False)
    page = render(
        __package__,
        "page.html.j2",
        files=files,
        manifest=results.manifest,
        boards=boards,
        verdicts=verdicts,
        figures=figures,
        most_settings=MOST_SETTINGS,
        segments=_first_segments(results),
        failures=[(len(runs), runs.iloc[0]) for _, runs in failed],
        needs_python=PYTHON_OBJECT in results.manifest.experiment,
        versions=sorted(set(results.frame["versions"]) - {""}),
    )
    write_output(folder / REPORT, page)


def _write(stem: Path, formats: dict[str, bytes]) -> None:
    for suffix, content in formats.items():
        write_output(stem.with_suffix(f".{suffix}"), content)


def _first_segments(results: Results) -> list[list[dict[str, Any]]]:
    """For each setting and agent, the segments of its first seed."""
    return [
        rows[rows["seed"] == rows["seed"].iloc[0]].dropna(axis=1, how="all").to_dict("records")
        for _, rows in results.segments.groupby(["setting", "agent"], sort=False)
    ]
