"""Migrations of the community agents."""

from __future__ import annotations

from sfv_gym.core.migrations.registry import Record, migration, public


@migration("Greedy", "Proportional", "RandomVisits")
def offline(old: Record) -> Record:
    return {}  # all that they hold follows from the problem


@migration("SizeLearner")
def size_learner(old: Record) -> Record:
    return {"rounds": old["rounds"]} | public(old, "visits round_visits")


@migration("CLCB")
def clcb(old: Record) -> Record:
    return {"radius": old["radius"]} | public(old, "pairs collisions means bounds unpaired")


@migration("Recapture")
def recapture(old: Record) -> Record:
    renamed = {"optimistic_rates": old["_hopeful"], "captures": list(map(dict, old["_captures"]))}
    return renamed | public(old, "silent_rounds exposure due_exposure due_round")
