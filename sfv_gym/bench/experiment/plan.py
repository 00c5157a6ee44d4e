"""From an experiment to its runs. Whatever can be refused is refused here, before any starts."""

from __future__ import annotations

import dataclasses
import logging
from dataclasses import dataclass
from typing import Any

from sfv_gym import __version__
from sfv_gym.bench.experiment.agents import AgentSpec, agent_tables
from sfv_gym.bench.experiment.definition import Experiment
from sfv_gym.bench.experiment.labels import setting_labels
from sfv_gym.bench.experiment.manifest import Manifest, PlannedRun, RunRecord, SettingInfo
from sfv_gym.bench.experiment.recipe import experiment_file, origin
from sfv_gym.bench.experiment.settings import Setting, SettingReader, for_seed
from sfv_gym.bench.experiment.snapshot import Snapshot
from sfv_gym.bench.experiment.sweeps import MAX_RUNS, Table, as_list
from sfv_gym.core.sources import digest
from sfv_gym.core.validation import one_of

log = logging.getLogger(__name__)
Agents = dict[str, AgentSpec]


@dataclass(frozen=True)
class Job:
    """One run. `environment`, `agent` and the values of `objects` are keys of snapshots.

    `budget_from` is the key of the run, and its metric, that give this one its budget.
    """

    run: str
    env: str
    environment: str
    arguments: Table
    objects: dict[str, str]
    agent: str
    seed: int
    checkpoints: int
    time_limit: float
    budget_from: tuple[str, str] | None = None

    def record(self, **outcome: Any) -> RunRecord:
        setting = {"run": self.run, "env": self.env, "arguments": self.arguments}
        return {**setting, "seed": self.seed, **outcome}

    def failure(self, error: str, traceback: str = "") -> RunRecord:
        return self.record(error=" ".join(error.split()), traceback=traceback)


@dataclass(frozen=True)
class RunPlan:
    """`jobs` has the work behind each of the manifest's runs, and `snapshots` what they need."""

    manifest: Manifest
    jobs: dict[str, Job]
    snapshots: dict[str, Snapshot]


def make_plan(experiment: Experiment, command: str = "") -> RunPlan:
    seeds, pairings = as_list(experiment.seeds), _pairings(experiment)
    count = len(seeds) * sum(len(agents) for _, agents in pairings)
    if count > MAX_RUNS:
        raise ValueError(f"The experiment has {count:,} runs; the limit is {MAX_RUNS:,}. Split it")

    runs, jobs = [], {}
    # Seed by seed, so that an interrupted study is balanced and a seed's world is built once.
    for seed in seeds:
        for index, (setting, agents) in enumerate(pairings):
            for name, job in _jobs(experiment, setting, agents, seed).items():
                runs.append(PlannedRun(job.run, index, name, seed))
                jobs[job.run] = job

    specs = [spec for _, agents in pairings for spec in agents.values()]
    needed = [one for s, _ in pairings for one in (s.environment, *s.objects.values())]
    manifest = Manifest(
        experiment.name,
        experiment.description,
        experiment.budget_from,
        command,
        experiment_file(experiment),
        {spec.name: origin(spec.given) for spec in specs},
        {spec.name: spec.about for spec in specs},
        _infos(pairings, experiment.rank_by),
        runs,
    )
    return RunPlan(manifest, jobs, {one.key: one for one in needed + [s.snapshot for s in specs]})


def _jobs(experiment: Experiment, setting: Setting, agents: Agents, seed: int) -> dict[str, Job]:
    """One seed's job for each agent. A run's key covers version, setting, agent and seed."""
    jobs = {
        name: Job(
            digest(__version__, setting.key, spec.snapshot.key, seed, experiment.checkpoints),
            setting.env,
            setting.environment.key,
            for_seed(setting.arguments, seed),
            {argument: snapshot.key for argument, snapshot in setting.objects.items()},
            spec.snapshot.key,
            seed,
            experiment.checkpoints,
            experiment.time_limit,
        )
        for name, spec in agents.items()
    }
    if experiment.budget_from is not None:
        leader = jobs[one_of("agent for budget_from:", experiment.budget_from, jobs)]
        if (spent := setting.description.spent) is None:
            raise ValueError(
                f"budget_from needs agents that stop early, and none can in {setting.env}"
            )
        if setting.description.moves_with_budget:
            raise ValueError(
                "budget_from cannot be used under drift, whose pace follows the budget: the agents "
                "would meet different worlds. Give them all one budget"
            )
        for name, job in jobs.items():
            if job is not leader:
                run = digest(job.run, leader.run)
                jobs[name] = dataclasses.replace(job, run=run, budget_from=(leader.run, spent))
    return jobs


def _pairings(experiment: Experiment) -> list[tuple[Setting, Agents]]:
    """Each distinct setting with the agents that accept it. Every agent must accept one."""
    common, reader = _agents(experiment.agents), SettingReader(as_list(experiment.seeds)[0])
    pairings: dict[str, tuple[Setting, Agents]] = {}
    refusals: dict[str, str] = {}
    for table in experiment.environments:
        agents = _agents(table["agents"]) if "agents" in table else common
        if not agents:
            raise ValueError('There are no agents: name some, as in agents = ["Uniform", "AAT"]')
        for setting, problem in reader.sweep(table):
            accepting = pairings.setdefault(setting.key, (setting, {}))[1]
            for name, spec in agents.items():
                if reason := spec.refusal(problem, setting.description.requires):
                    where = setting_labels([setting.named_by])[0]
                    refusals.setdefault(name, f"on {setting.env} ({where}): {reason}")
                else:
                    _add(accepting, spec)
    for name, reason in refusals.items():
        if not any(name in accepting for _, accepting in pairings.values()):
            raise ValueError(f"{name} cannot run {reason}")
    for name, reason in refusals.items():
        log.warning("%s is left out %s", name, reason)
    return [(setting, accepting) for setting, accepting in pairings.values() if accepting]


def _agents(entries: object) -> Agents:
    """The agents by name. Classes that share a name are told apart by their files or modules."""
    tables = agent_tables(entries)
    specs, named = [AgentSpec.of(table) for table in tables], Agents()
    for table, spec in zip(tables, specs, strict=True):
        clash = any(other.name == spec.name and other.cls != spec.cls for other in specs)
        if clash and "name" not in table and isinstance(spec.given, str):
            spec = dataclasses.replace(spec, name=spec.given)
        _add(named, spec)
    return named


def _add(agents: Agents, spec: AgentSpec) -> None:
    if agents.setdefault(spec.name, spec).snapshot.key != spec.snapshot.key:
        raise ValueError(f"Two agents are called {spec.name!r}: give each a name of its own")


def _infos(pairings: list[tuple[Setting, Agents]], rank_by: str | None) -> list[SettingInfo]:
    infos: dict[str, SettingInfo] = {}
    labels = setting_labels([setting.named_by for setting, _ in pairings])
    for (setting, agents), label in zip(pairings, labels, strict=True):
        if label in infos:  # a default was spelt out in one table and not in another
            label = f"{label} ({len(infos) + 1})"
        options = {name: spec.options_text for name, spec in agents.items()}
        infos[label] = setting.info(label, options, rank_by)
    return list(infos.values())
