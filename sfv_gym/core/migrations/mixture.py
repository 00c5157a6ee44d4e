"""The migration of `SegmentMixture`."""

from __future__ import annotations

import math

from sfv_gym.core.migrations.registry import Record, migration
from sfv_gym.core.migrations.trees import kept_samples


@migration("SegmentMixture")
def segment_mixture(old: Record) -> Record:
    # The old model had no place for a card's own appeal, so a new one is fitted to the samples.
    return {
        "stop_at": None if old["_stop_at"] == math.inf else old["_stop_at"],
        "max_segments": old["_max_segments"],
        "kept": kept_samples(old["_store"]),
        "next_search": 0,
        "passes": int(old["_done"]),
    }


@migration("SegmentMixture", to=2)
def named_family(old: Record) -> Record:
    # A family of rewards was known by its link and its number of parts.
    if "model" not in old:
        return old
    link, centre, scale, n_parts = old["model"]["family"]
    name = {"identity": "plain", "logit": "clicks", "log": "amounts"}[link]
    family = ["view times" if n_parts == 2 else name, centre, scale]
    return old | {"model": old["model"] | {"family": family}}
