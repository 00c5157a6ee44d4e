"""A plan as a folder of CSV files and one page that needs no network."""

from __future__ import annotations

from importlib import resources
from pathlib import Path

import jinja2

from sfv_gym.community.planning.plan import ReachPlan
from sfv_gym.community.report import figures, text
from sfv_gym.core.files import PathLike, written_together
from sfv_gym.tables import csv_bytes

FILES = ("plan.csv", "curve.csv", "frequency.csv", "overlaps.csv", "report.html")
_LISTED = 300  # communities on the page


def write_plan(plan: ReachPlan, folder: PathLike) -> Path:
    """Write a plan as CSV files, and as one offline page with its pictures.

    Args:
        plan: What `plan_reach` returned.
        folder: It is made if need be, and gets `plan.csv`, `curve.csv`, `frequency.csv`,
            `overlaps.csv` and `report.html`, which replace those of an earlier plan.

    Returns:
        The page's path.

    Raises:
        ValueError: If a folder has the name of one of those files.
    """
    *tables, page = (Path(folder, name) for name in FILES)
    page.parent.mkdir(parents=True, exist_ok=True)
    frame, curve, people, pairs = plan.to_frame(), plan.curve(), plan.frequency(), plan.overlaps()
    template = resources.files(__package__).joinpath("page.html.j2").read_text("utf-8")
    html = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
        plan=plan,
        answer=text.answer(plan),
        details=text.details(plan),
        reach=figures.reach(plan, curve),
        marginal_cost=figures.marginal_cost(plan, curve),
        frequency=figures.frequency(people),
        split=figures.split(frame),
        overlaps=figures.overlaps(pairs) if len(pairs) else None,
        curve=text.cells(curve.round({"reach": 0, "low": 0, "high": 0})),
        table=text.cells(frame[:_LISTED]),
    )
    contents = map(csv_bytes, (frame, curve, people.reset_index(), pairs))
    with written_together(dict(zip(tables, contents, strict=True)) | {page: html.encode()}):
        return page
