"""The migration of `SegmentMixture`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sfv_gym.core.migrations.registry import Record, migration
from sfv_gym.core.migrations.trees import kept_samples


@migration("SegmentMixture")
def segment_mixture(old: Record) -> Record:
    # The old model had no place for a card's own appeal, so a new one is fitted to the samples.
    return {
        "stop_at": None if old["_stop_at"] == math.inf else old["_stop_at"],
        "max_segments": old["_max_segments"],
        "kept": kept_samples(old["_store"]),
        "passes": int(old["_done"]),
    }


@migration("SegmentMixture", to=3)
@migration("SegmentMixture", to=2)
def views_alone(old: Record) -> Record:
    # Earlier models knew users only by their segments, so a new one is fitted to the views.
    return {name: value for name, value in old.items() if name != "model"}


@migration("SegmentMixture", to=4)
def gate_with_units(old: Record) -> Record:
    new = dict(old)
    for name, model in _models(old).items():
        scaling, (own, columns, curves), (weights, sharp), *rest = model["audience"]
        if len(curves[-1]):  # a gate that read kernel features is found anew
            return views_alone(old) | {"next_revision": 0}
        gate = weights, sharp, weights[:0]
        new[name] = model | {"audience": [scaling, [own, columns], gate, *rest]}
    return new


@migration("SegmentMixture", to=5)
def additive_curves(old: Record) -> Record:
    """Tastes have none yet, and their block's prior starts as the linear block's."""

    def prior(guesses: Any, scales: Any, *rest: Any) -> list[Any]:
        return [np.append(guesses, guesses[2]), np.append(scales, scales[2]), *rest]

    new = dict(old)
    for name, model in _models(old).items():
        *before, tastes, stretch = model["audience"]
        audience = [*before, [*tastes, np.zeros((2, 0), int)], stretch]
        parts = [
            part | {"priors": [[prior(*one) for one in three] for three in part["priors"]]}
            for part in model["parts"]
        ]
        new[name] = model | {"audience": audience, "parts": parts}
    return new


def _models(old: Record) -> dict[str, Record]:
    """Those that will be read. Without a `model`, the views are learned again."""
    names = ("model", "latest") if "model" in old else ()
    return {name: old[name] for name in names if isinstance(old.get(name), dict)}
