"""Migrations of the linear agents."""

from __future__ import annotations

import math

import numpy as np

from sfv_gym.core.migrations.registry import Record, migration, public


@migration("Uniform")
def uniform(old: Record) -> Record:
    return {"sets": "top_k" if old["_always_top_k"] else "valid", "log": _log(old["_tally"])}


@migration("StoppingAgent")
def stopping_agent(old: Record) -> Record:
    record = uniform(old) | {
        "earlier": _log(old["_hearsay"]),
        "schedule": dict(old["_schedule"]),
        "answer": old["_answer"],
        "intercept": False,
    }
    if old["_next_review"] == math.inf and old["_tally"]["counts"].any():
        # It had stopped deciding. Its next feedback now leads to a check of the answer.
        record["next_review"] = old["samples"] + 1
    return record | ({"fresh": _log(old["_fresh"])} if "_fresh" in old else {})


@migration("XYStatic")
def xy_static(old: Record) -> Record:
    return _renamed(old, batch="batch")


@migration("RAGE")
def rage(old: Record) -> Record:
    return _renamed(old, survivors="survivors", round="round")


@migration("ALBA")
def alba(old: Record) -> Record:
    renamed = {"step": "step", "L": "_given_norm", "at_start": "_entrants", "base_size": "_l"}
    return rage(old) | public(old, "usable weights root size") | _renamed(old, **renamed)


@migration("LinGapE")
def lingape(old: Record) -> Record:
    same = public(old, "unread updates_left norm served")
    renamed = {"S": "_given_norm", "batch_size": "_batch", "noise": "_sigma", "planned": "_plan"}
    ridge = old["_tracker"] and {
        name: value for name, value in old["_tracker"].items() if name not in ("cards", "targets")
    }
    rule = "greedy" if old["_greedy"] else "ratio"
    return same | _renamed(old, **renamed) | {"rule": rule, "ridge": ridge}


@migration("GapDesign")
def gap_design(old: Record) -> Record:
    record = public(old, "rss freedom weights aims") | {
        "unsolicited": old["unsolicited"],
        "pending": old["_receipts"]["owed"],
        "n_pending": old["_receipts"]["total"],
        "fresh": _log(old["_batch"]),
        "used": float((old["_tally"]["counts"] - old["_batch"]["counts"]).sum()),
        "batches": [dict(batch) for batch in old.get("_batches", ())],
    }
    if tests := old.get("_challenges"):
        # Its totals had the margin taken off already, and that margin was fixed.
        sums = {"totals": tests["totals"], "precisions": tests["precisions"]}
        record |= {"opponents": tests["witnesses"], "dropped": tests["dropped"]}
        record["defeats"] = sums | {"slopes": np.zeros(len(tests["totals"]))}
    return record


def _renamed(old: Record, **names: str) -> Record:
    """An agent whose goal needed no data lacks some attributes."""
    return {name: old[before] for name, before in names.items() if before in old}


def _log(tally: Record) -> Record:
    """Format 1 kept counts, sums and one sum of squares. The rest is as for Gaussian noise."""
    counts = tally["counts"]
    means, spare = tally["sums"] / np.maximum(counts, 1), np.maximum(counts - 1, 0)
    variance = max(tally["squares"] - tally["sums"] @ means, 0) / max(spare.sum(), 1)
    seen, beyond = means[counts > 0], math.sqrt(variance) * np.linspace(2, 2.3, 4)
    extremes = np.r_[seen.min() - beyond[::-1], seen.max() + beyond] if len(seen) else seen
    central = np.outer([variance, 0, 3 * variance**2], spare)
    summed = {"counts": counts, "means": means, "central": central, "extremes": extremes}
    return {"summed": summed, "shown": np.empty(0, np.intp), "rewards": np.empty(0)}
