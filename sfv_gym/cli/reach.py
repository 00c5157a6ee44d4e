"""`sfv-gym reach`: a thin layer over `sfv_gym.community.plan_reach`."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from sfv_gym import community
from sfv_gym.cli.table_options import add_reading, number

_LISTED = 20  # communities in the terminal, so that the answer stays in sight


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, goal = parser.add_argument, parser.add_mutually_exclusive_group(required=True).add_argument
    add("log", nargs="+", metavar="VISITS", help="the visitor log, in one or more files")
    add("--community", required=True, metavar="COL", help="the column of sites, stores or groups")
    add("--member", required=True, metavar="COL", help="the column of visitor ids")
    add("--visit", metavar="COL", help="a column whose rows together are one visit, as a basket's")
    goal("--budget", type=number, metavar="N", help="the visits to split; with --costs, the money")
    goal("--target", type=number, metavar="N", help="the people to reach, for the least budget")
    add("--costs", metavar="FILE", help="a table of the community's column, cost, min and max")
    add("--out", metavar="DIR", help="write the plan as CSV files, and a page with its pictures")
    add_reading(add)
    add("--json", action="store_true", help="print the plan as JSON")


def execute(args: argparse.Namespace) -> int:
    passed = ("community", "member", "visit", "budget", "target", "costs", "encoding", "decimal")
    plan = community.plan_reach(args.log, **{name: getattr(args, name) for name in passed})
    page = args.out and community.write_plan(plan, args.out)
    print(_as_json(plan) if args.json else _as_text(plan, page))
    return 0


def _as_json(plan: community.ReachPlan) -> str:
    figures = "reach reach_interval budget spend proportional_reach upper_bound lower_bound notes"
    report = {name: getattr(plan, name) for name in figures.split()}
    read = {"rows": plan.audience.rows, "dropped": plan.audience.dropped}
    return json.dumps(report | read | {"communities": plan.to_frame().to_dict("records")}, indent=2)


def _as_text(plan: community.ReachPlan, page: Path | None) -> str:
    from rich.console import Console
    from rich.table import Column, Table

    from sfv_gym.community.report import text

    cells = text.cells(plan.to_frame()[:_LISTED])
    first, *others = cells.columns
    columns = Column(first, overflow="fold"), *(Column(x, justify="right") for x in others)
    table = Table(*columns, box=None, pad_edge=False)
    for row in cells.to_numpy():
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False, width=200)
    with console.capture() as captured:
        console.print(table)
    lines = [text.answer(plan), *text.details(plan), "", captured.get().rstrip()]
    if (unlisted := len(plan.names) - _LISTED) > 0:
        lines.append(f"... and {unlisted:,} more. --out and --json list them all.")
    if page:
        lines.append(f"\nWrote {page} and {page.with_name('plan.csv')}.")
    return "\n".join(lines)
