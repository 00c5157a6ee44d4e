"""Results, printed."""

from __future__ import annotations

import sys

from rich import box
from rich.console import Console
from rich.table import Table

from sfv_gym.bench.folder import REPORT, TABLE
from sfv_gym.bench.leaderboard import Leaderboard, leaderboards
from sfv_gym.bench.metrics import METRICS
from sfv_gym.bench.results import CONFIDENCE, Results

_MOST_TABLES = 24  # more would scroll out of sight; the report has them all
_PIPE_WIDTH = 160  # a file or a pipe has no edge at which to fold a cell


def print_results(results: Results) -> None:
    """The leaderboards on standard output, and each agent's first failure on standard error."""
    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    boards = leaderboards(results)
    for board in boards[:_MOST_TABLES]:
        console.print(board.setting.label, style="bold")
        console.print(_table(board), "")
    if len(boards) > _MOST_TABLES:
        console.print(f"The report has {len(boards) - _MOST_TABLES} more settings.")
    console.print(
        f"Means over seeds ± their {CONFIDENCE:.0%} intervals. The gap to the leader is paired by "
        f"seed.\nResults: {results.folder / TABLE}\nReport: {results.folder / REPORT}",
        soft_wrap=True,
    )
    for agent, failures in results.failures.groupby("agent", sort=False):
        first = failures.iloc[0]
        print(
            f"\n{agent} failed in {len(failures)} of its runs. On {first.setting}, seed "
            f"{first.seed}: {first.error}\n{first.traceback}".rstrip(),
            file=sys.stderr,
        )


def _table(board: Leaderboard) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("Agent", overflow="fold")
    first, *rest = (METRICS[name].title for name in board.leading)
    for title in ("Seeds", first, "Gap to leader", *rest):
        table.add_column(title, justify="right", overflow="fold")
    for standing in board.standings:
        first, *rest = (str(standing.estimates.get(name, "")) for name in board.leading)
        seeds = f"{standing.seeds}" + (f" ({standing.failed} failed)" if standing.failed else "")
        table.add_row(standing.agent, seeds, first, str(standing.gap or ""), *rest)
    return table
