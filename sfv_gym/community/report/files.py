"""A plan as a folder of CSV files and one page that needs no network."""

from __future__ import annotations

import re
from datetime import date
from functools import partial
from pathlib import Path

from sfv_gym.community.planning.plan import ReachPlan
from sfv_gym.community.report import figures, text
from sfv_gym.core.files import PathLike, written_together
from sfv_gym.pages.drawing import picture
from sfv_gym.pages.rendering import render
from sfv_gym.tables import csv_bytes

_TABLES = ("plan.csv", "curve.csv", "frequency.csv", "overlaps.csv")
_SHOWN, _LISTED = 15, 300  # communities that the page shows at first, and in all


def write_plan(plan: ReachPlan, folder: PathLike) -> Path:
    """Write a plan as CSV files, and as one offline page with its pictures.

    Args:
        plan: What `plan_reach` returned.
        folder: It is made if need be, and gets `plan.csv`, `curve.csv`, `frequency.csv`,
            `overlaps.csv` and `report.html`, which replace those of an earlier plan.

    Returns:
        The page's path.

    Raises:
        ValueError: If anything but a plan's file has one of those names.
    """
    Path(folder).mkdir(parents=True, exist_ok=True)
    frame, curve, people, pairs = plan.to_frame(), plan.curve(), plan.frequency(), plan.overlaps()
    tables = map(csv_bytes, (frame, curve, people.reset_index(), pairs))
    files = dict(zip(_TABLES, tables, strict=True))
    files["report.html"] = render(
        __package__,
        "page.html.j2",
        plan=plan,
        files=files,
        today=date.today(),
        answer=text.answer(plan),
        more_budget=text.more_budget(plan, curve),
        details=text.details(plan),
        reach=picture(partial(figures.reach, plan, curve), wide=False),
        frequency=picture(partial(figures.frequency, people), wide=False),
        split=picture(partial(figures.split, frame), wide=False),
        curve=text.cells(curve.drop(columns="spend").round({"reach": 0, "low": 0, "high": 0})),
        overlaps=text.cells(pairs.assign(share=pairs["share"].map("{:.0%}".format))),
        table=text.cells(frame[:_LISTED]),
        first=_SHOWN,
    )
    for name, content in files.items():
        if (path := Path(folder, name)).is_file() and _mark(path.read_bytes()) != _mark(content):
            raise ValueError(
                f"The plan would overwrite {path}, which is not part of an earlier plan: move it, "
                "or choose another folder"
            )
    with written_together({Path(folder, name): content for name, content in files.items()}):
        return Path(folder, "report.html")


def _mark(content: bytes) -> list[bytes]:
    """What every release writes alike: the page's title, or a table's first two column names."""
    return re.findall(rb"<title>Reach plan</title>|\A\w+,\w+", content)[:1]
