"""`run_experiment`: plan the runs, carry out those that are missing, and report."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from joblib import cpu_count
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from sfv_gym.bench.experiment.definition import AgentEntry, Experiment
from sfv_gym.bench.experiment.manifest import RunRecord
from sfv_gym.bench.experiment.plan import Job, make_plan
from sfv_gym.bench.experiment.recipe import command_line
from sfv_gym.bench.report.results import Results
from sfv_gym.bench.running.cluster import cluster_backend
from sfv_gym.bench.running.pool import Backend, local_backend
from sfv_gym.bench.running.store import file_name, open_store
from sfv_gym.core.files import PathLike
from sfv_gym.core.validation import whole_number

if TYPE_CHECKING:
    from sfv_gym.video.worlds.world import World

log = logging.getLogger(__name__)
MAX_WORKERS = 1_024


def run_experiment(
    experiment: str | PathLike | Mapping[str, object] | Experiment = "default",
    *,
    world: str | PathLike | World | None = None,
    agents: Sequence[AgentEntry] | None = None,
    budget: int | None = None,
    scored_users: int | None = None,
    seeds: int | Sequence[int] | None = None,
    time_limit: float | None = None,
    out: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
    report: bool = True,
) -> Results:
    """Carry out the runs that `out` does not hold yet, and write results.csv and report.html.

    A run that fails does not stop the others: see `Results.failures`. It is tried again next time.

    Args:
        experiment: a preset's name, a TOML file, a mapping with the same keys, or an `Experiment`.
        world: replaces the experiment's worlds.
        agents: replace its agents.
        budget: replaces its budgets.
        scored_users: the most held-out users on whom an agent is scored.
        seeds: replace its seeds: how many, or a list.
        time_limit: the seconds after which a run is recorded as failed.
        out: the folder; `results/<the experiment's name>` unless given.
        workers: how many processes to use; one for each core unless given.
        scheduler: the address of a Dask scheduler, whose cluster is used instead.
        progress: whether to show a progress bar.
        report: whether to write the report, with its figures and tables.

    Returns:
        The experiment's runs, those of earlier calls included.

    Raises:
        ValueError: before any run, if the experiment is wrong or `out` holds someone else's files.

    Examples:
        >>> from sfv_gym.bench import run_experiment
        >>> study = {"environments": ["CommunityAllocation-v0"], "agents": ["Greedy"], "seeds": 2}
        >>> results = run_experiment(study, workers=1, progress=False, report=False)
        >>> results.frame["regret"].tolist()
        [0.0, 0.0]
    """
    if workers is not None and scheduler is not None:
        raise ValueError("Give workers or scheduler, not both: a cluster has its own workers")
    workers = whole_number("workers", cpu_count() if workers is None else workers, 1, MAX_WORKERS)
    changes: dict[str, Any] = {"world": world, "agents": agents, "budget": budget}
    changes |= {"scored_users": scored_users, "seeds": seeds, "time_limit": time_limit}
    study = Experiment.load(experiment).override(**changes)
    plan = make_plan(study, command_line(experiment, changes))
    folder = Path("results", file_name(study.name)) if out is None else Path(out)

    with open_store(folder, plan.manifest) as store:
        missing = [job for run, job in plan.jobs.items() if run not in store.records]
        log.info("Runs: %d stored in %s, %d to do", len(store.records), folder, len(missing))
        if missing:
            backend = (
                local_backend(plan.snapshots, workers)
                if scheduler is None
                else cluster_backend(plan.snapshots, scheduler)
            )
            with backend as execute, _progress_bar(progress) as bar:
                task = bar.add_task("Running", total=len(plan.jobs), completed=len(store.records))
                for record in _carry_out(missing, execute, store.records):
                    store.add(record)
                    bar.advance(task)
            store.rewrite_table()
        results = Results(folder, plan.manifest, store.records)
        if report:
            from sfv_gym.bench.report.page import write_report

            write_report(results)
    return results


def _carry_out(
    jobs: Sequence[Job], execute: Backend, stored: Mapping[str, RunRecord]
) -> Iterator[RunRecord]:
    """First the jobs with budgets of their own; then, once those are `stored`, the others."""
    yield from execute([job for job in jobs if job.budget_from is None])
    matched = []
    for job in jobs:
        if job.budget_from is None:
            continue
        leader, spent = job.budget_from
        if budget := stored[leader].get("metrics", {}).get(spent):
            matched.append(dataclasses.replace(job, arguments=job.arguments | {"budget": budget}))
        else:
            yield job.failure("The run that sets its budget failed or took no samples")
    yield from execute(matched)


def _progress_bar(shown: bool) -> Progress:
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        refresh_per_second=2,
        disable=not shown,
    )
