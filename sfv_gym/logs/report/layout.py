"""A fit's report as tables, and those as a page or as text."""

from __future__ import annotations

import io
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sfv_gym.logs.report.findings import Findings
from sfv_gym.pages.drawing import BLUE, GREY, new_axes, picture
from sfv_gym.pages.rendering import number, render

LINE_WIDTH = 100
MODELS = {
    "odds": "clicks: a user's level multiplies the odds of a click on each card",
    "scale": "effects: a user's level multiplies each card's mean",
    "shift": "effects: a user's level adds to each card's mean",
    "table": "table: a view gives the user's own logged reward, and the few gaps are predicted",
    "linear": "linear: Cao and Leng's recipe, scaled so that the best target's mean is 1",
}


@dataclass(frozen=True)
class Section:
    """A table of the report. The first cell of a row is its label."""

    title: str
    rows: Sequence[Sequence[str]]
    note: str = ""
    header: Sequence[str] = ()

    @property
    def words(self) -> list[int]:
        """The columns that do not hold numbers."""
        return [] if self.header else [1]


def page(report: Findings, next_step: str) -> str:
    means = np.array(report.resemblance.card_means if report.resemblance else [])

    def draw(width: float) -> Figure:
        figure, axes = new_axes(width, "a card's mean in the world", "its mean in held-out rows")
        axes.plot(*[[means.min(), means.max()]] * 2, color=GREY)
        axes.plot(*means.T, ".", color=BLUE, alpha=0.6)
        return figure

    # Where cards do nothing, their means agree only because the same users saw them.
    scatter = picture(draw, wide=False) if means.size and report.trust != "no" else None
    parts = {"next_step": next_step, "sections": _sections(report), "scatter": scatter}
    return render(__package__, "page.html.j2", report=report, **parts).decode()


def text(report: Findings, next_step: str) -> str:
    parts = [_wrapped(report.verdict), f"Next: {next_step}", *[""] * bool(report.caveats)]
    parts += [_wrapped(f"- {caveat}", "  ") for caveat in report.caveats]
    for section in _sections(report):
        parts += ["", section.title, *_lines(section)]
        parts += [_wrapped(f"  {section.note}", "  ")] * bool(section.note)
    # A name or a level may hold control characters, which a terminal would obey.
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", "\n".join(parts))


def _lines(section: Section) -> list[str]:
    table = Table(*section.header, box=None, show_header=bool(section.header), padding=(0, 0, 0, 2))
    for row in section.rows:
        table.add_row(*map(Text, row))
    for column in table.columns:
        column.overflow = "fold"
    out = io.StringIO()
    Console(file=out, width=LINE_WIDTH, color_system=None, force_jupyter=False).print(table)
    return [line.rstrip() for line in out.getvalue().splitlines()]


def _sections(report: Findings) -> list[Section]:
    columns = [
        Section(
            f"{role.title()} columns",
            list(notes.items()) or [("none", "no column is usable")],
            f"Override with --{role}-features, --kind and --min-share, or edit the schema.",
        )
        for role, notes in report.columns.items()
    ]
    inputs = Section("Inputs and options", list(report.inputs.items()))
    parts = _terms, _resemblance, _world, _segments, _rows
    return [one for one in (*(part(report) for part in parts), *columns, inputs) if one.rows]


def _terms(report: Findings) -> Section:
    scores = report.held_out

    def gain(name: str, size: float, error: float, clear: bool) -> list[str]:
        return [name, f"{size:+.2%}", f"{error:.2%}", "yes" if clear else "no"]

    rows = [
        ["user levels" + " and context" * bool(report.context), f"{scores.levels:+.2%}", "", ""],
        gain("cards", scores.pooled - scores.levels, scores.card_error, scores.cards_matter),
        gain("tastes", scores.segmented - scores.pooled, scores.error, scores.tastes_matter),
        ["together", f"{scores.segmented:.2%}", "", ""],
    ]
    if len(report.segments) == 1:
        rows[2] = ["tastes", "none kept", "", "no"]
    note = (
        f"Shares of the variance of {report.reward} in {scores.rows:,} rows of {scores.users:,} "
        "held-out users. A level is how much a user responds to any card. A taste is a segment's "
        "liking for particular cards."
    ) + " The context of a view is its time, position and arm." * bool(report.context)
    header = "", "explains", "standard error", "matters"
    return Section("What explains the rewards", rows, note, header)


def _resemblance(report: Findings) -> Section:
    if (alike := report.resemblance) is None:
        return Section("", [])
    rows = []
    for one in alike.measures:
        shown = "{:.1%}".format if one.name.startswith("share") else number
        rows.append((one.name, shown(one.log), shown(one.world), "yes" if one.alike else "NO"))
    note = "The held-out users were shown the same cards in a world fitted without them."
    note += " Two figures are alike if they differ little, or as chance can explain."
    if report.trust != "no" and alike.correlation is not None:
        note += (
            f" For the {len(alike.card_means)} most viewed cards, the world's means and the log's "
            f"have a correlation of {alike.correlation:.2f}."
        )
    header = "", "log", "world", "alike"
    return Section("The world beside held-out rows", rows, note, header)


def _world(report: Findings) -> Section:
    rows = [
        ("model", MODELS.get(report.model) or MODELS[report.link]),
        ("users", f"{report.n_users:,}"),
        ("cards", f"{report.n_cards:,}"),
        ("noise", f"{number(report.noise)} (a standard deviation)"),
        ("default budget", f"{report.budget:,} views"),
        (
            "cards to explore, by scenario",
            "\n".join(f"{name} {n:,}" for name, n in report.scenarios.items()),
        ),
    ]
    if report.model == "effects" and report.trust != "no":
        rows.insert(3, ("settled by the log", f"{report.known:.0%} of the variance between cards"))
    return Section("The world", rows)


def _segments(report: Findings) -> Section:
    rows = [
        (
            f"segment {place}",
            f"{one.users:,} users ({one.users / report.n_users:.1%}), {one.rows:,} rows\n"
            f"cards' mean {report.reward}: {number(one.worst)} to {number(one.best)}\n"
            f"who: {'; '.join(one.traits) or 'everybody'}\n"
            f"likes: {'no card clearly' if report.trust == 'no' else '; '.join(one.likes)}",
        )
        for place, one in enumerate(report.segments)
    ]
    tried = "; ".join(f"{way} {gain:+.2%}" for way, gain in report.tried.items())
    title = f"Segments, by {report.method}" if len(rows) > 1 else "One segment"
    note = f"The share of the variance that each way to segment users added: {tried}." * bool(tried)
    return Section(title, rows, note)


def _rows(report: Findings) -> Section:
    reading = report.reading
    rows = [("read", f"{reading.read:,}")]
    rows += [(f"dropped: {why}", f"{count:,}") for why, count in reading.dropped.items() if count]
    rows += [("used", f"{reading.used:,}")]
    given = report.inputs or ("users", "cards")  # a world of format 1 does not list its inputs
    joined = {role: rate for role, rate in reading.joined.items() if f"{role}s" in given}
    rows += [(f"join rate, {role}s", f"{rate:.2%}") for role, rate in joined.items()]
    return Section("Rows", rows, " ".join(reading.notes))


def _wrapped(words: str, indent: str = "") -> str:
    """An option stays in one piece."""
    return textwrap.fill(
        words, LINE_WIDTH, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )
