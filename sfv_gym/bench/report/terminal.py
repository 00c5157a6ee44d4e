"""Results, printed."""

from __future__ import annotations

import sys

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table

from sfv_gym.bench.report.formats import ResultTable
from sfv_gym.bench.report.leaderboards import MOST_SETTINGS, Leaderboards
from sfv_gym.bench.report.results import Results
from sfv_gym.bench.report.verdict import verdict_sections
from sfv_gym.bench.running.store import REPORT, TABLE

_PIPE_WIDTH = 160  # a file or a pipe has no edge at which to fold a cell
_COLUMN_WIDTH = 16  # about what a mean and its interval need


def print_results(results: Results) -> None:
    """The leaderboards and the verdict, and on standard error each agent's first failure."""
    width, boards = None if sys.stdout.isatty() else _PIPE_WIDTH, Leaderboards(results)
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    with console.capture() as text:  # at a closed pipe Rich would exit as if a run had failed
        _print_summary(console, boards)
    print(text.get(), end="")
    for agent, failures in results.failures.groupby("agent", sort=False):
        first = failures.iloc[0]
        print(
            f"\n{agent} failed in {len(failures)} of its runs. On {first.setting}, seed "
            f"{first.seed}: {first.error}\n{first.traceback}".rstrip(),
            file=sys.stderr,
        )


def _print_summary(console: Console, boards: Leaderboards) -> None:
    folder = boards.results.folder
    for board in boards.tables[: 2 * MOST_SETTINGS]:
        _print_table(console, board)
    if (more := len(boards.tables) - 2 * MOST_SETTINGS) > 0:
        console.print(f"The report has {more} more settings.\n")
    for verdict in verdict_sections(boards):
        if len(verdict.comparison.settings) > 1:
            _print_table(console, verdict.tables[0])
        console.print(" ".join(verdict.sentences), end="\n\n")
    console.print(
        f"{boards.tables[0].caption} Agents share a rank (=) until a test parts them.\n"
        f"Results: {folder / TABLE}\nReport: {folder / REPORT}",
        soft_wrap=True,
    )


def _print_table(console: Console, table: ResultTable) -> None:
    """As many of its columns as there is room for."""
    shown = slice(min(max(console.width // _COLUMN_WIDTH, 5), 8))
    text = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, title in enumerate(table.head[shown]):
        side: JustifyMethod = "right" if place else "left"
        text.add_column(title.rstrip("\xa0↑↓"), justify=side, overflow="fold")
    names = [table.head[0], *(row[0].text for row in table.rows)]  # folded only if very long
    text.columns[0].width = min(max(map(len, names)), console.width // 3)
    for row in table.rows:
        text.add_row(*(str(cell).replace("\xa0", " ").replace("−", "-") for cell in row[shown]))
    console.print(table.title, style="bold")
    console.print(text, "")
