"""Migrations of worlds, of the `CardAgent` that all card agents extend, and of the simplest."""

from __future__ import annotations

import numpy as np

from sfv_gym.core.migrations.registry import Record, migration, public

# In these versions, what a record lacks means what the constructor's defaults do.
migration("World", to=2)(dict)  # it gained `one_pass` and `pool_sizes`
migration("LinTS", "SuccessiveHalving", "Thompson", to=2)(dict)  # they gained `extremes`
migration("LinTS", to=5)(dict)  # its `gram` and `factor` may be None


@migration("World")
def world(old: Record) -> Record:
    """Every world was linear, and had Gaussian noise or its own residuals."""
    return {**old, "model": None}


@migration("CardAgent")
def card_agent(old: Record) -> Record:
    # Format 1 held the whitened cards, and not the map that gave them.
    cards = old["problem"]["explore_cards"]
    scale = np.abs(cards).max(axis=0)
    scale[scale == 0] = 1.0
    whitener = np.linalg.lstsq(cards / scale, old["_cards"], rcond=1e-7)[0] / scale[:, None]
    return public(old, "next_review done inbox") | {"samples": old["samples"], "whitener": whitener}


@migration("LinTS")
def lints(old: Record) -> Record:
    kept = public(old, "origin user_gram gram moment reward_sum reward_squares mean noise_variance")
    # Format 1 held the inverse of the factor, with rows of zeros where there was no spread.
    varied = old["_root"].any(axis=1)
    factor = np.asfortranarray(np.linalg.inv(old["_root"] + np.diag(~varied)), np.float32)
    spread = 1.0 * varied[:: old["_shape"][1]]
    return kept | {"exploration": old["exploration"], "factor": factor, "spread": spread}


@migration("LinTS", to=3)
def without_constant(old: Record) -> Record:
    """Version 2 added no constant feature, and its sums cannot be given one."""
    return old | {"level": 0.0, "intercept": False}


@migration("LinTS", to=4)
def without_own_weights(old: Record) -> Record:
    """Version 3 kept no sums for each card. Own weights are 0 until the views to come say more."""
    return old | {"ratios": np.zeros(2)}
