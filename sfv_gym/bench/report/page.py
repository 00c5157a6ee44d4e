"""report.html, which needs no other file and no network, and its figures and tables as files."""

from __future__ import annotations

import base64
import io
import warnings
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import style
from matplotlib.layout_engine import ConstrainedLayoutEngine

from sfv_gym.bench.experiment.recipe import PYTHON_OBJECT
from sfv_gym.bench.report.figures import Figures, ReportFigure
from sfv_gym.bench.report.latex import to_latex
from sfv_gym.bench.report.leaderboards import MOST_SETTINGS, Leaderboards
from sfv_gym.bench.report.panels import STYLE
from sfv_gym.bench.report.results import Results
from sfv_gym.bench.report.verdict import verdict_sections
from sfv_gym.bench.running.store import FIGURE_FORMATS, REPORT, write_output


def write_report(results: Results) -> None:
    folder, boards = results.folder, Leaderboards(results)
    verdicts = verdict_sections(boards)
    overall = [table for verdict in verdicts for table in verdict.tables]
    for table in [*overall, *boards.tables, boards.definitions]:
        write_output(folder / "tables" / f"{table.name}.tex", to_latex(table).encode())
        write_output(folder / "tables" / f"{table.name}.csv", table.csv())
    with style.context(STYLE, after_reset=True), warnings.catch_warnings():
        # A name in a script that the font lacks is drawn as boxes; the tables have it in full.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawn = Figures(boards).draw([verdict.comparison for verdict in verdicts])
        figures = [(figure, _save(figure, folder)) for figure in drawn]
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html.j2").render(
        manifest=results.manifest,
        boards=boards,
        verdicts=verdicts,
        figures=figures,
        most_settings=MOST_SETTINGS,
        segments=_first_segments(results),
        failures=[
            (len(runs), runs.iloc[0]) for _, runs in results.failures.groupby("agent", sort=False)
        ],
        needs_python=PYTHON_OBJECT in results.manifest.experiment,
        versions=sorted(set(results.frame["versions"]) - {""}),
    )
    write_output(folder / REPORT, page.encode(errors="backslashreplace"))


def _save(drawn: ReportFigure, folder: Path) -> str:
    """Write the figure's files, and return the PNG as a page embeds it."""
    # Laid out once, and not again for each format.
    ConstrainedLayoutEngine().execute(drawn.figure)
    drawn.figure.set_layout_engine(None)
    files = {suffix: io.BytesIO() for suffix in FIGURE_FORMATS}
    for suffix, file in files.items():
        drawn.figure.savefig(file, format=suffix)
        write_output(folder / "figures" / f"{drawn.name}.{suffix}", file.getvalue())
    return base64.b64encode(files["png"].getvalue()).decode()


def _first_segments(results: Results) -> list[list[dict[str, Any]]]:
    """For each setting and agent, the segments of its first seed."""
    return [
        rows[rows["seed"] == rows["seed"].iloc[0]].dropna(axis=1, how="all").to_dict("records")
        for _, rows in results.segments.groupby(["setting", "agent"], sort=False)
    ]
