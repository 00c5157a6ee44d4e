"""What a community agent is told."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from operator import length_hint
from typing import Any

import numpy as np

from sfv_gym.community.knapsack import slack
from sfv_gym.core.validation import one_of, real_number, whole_number
from sfv_gym.stats.arrays import Bools, Floats, Ints

MAX_COMMUNITIES = 10**7  # an allocation for so many takes about a gigabyte
MAX_SIZE = 10**18  # a member's number fits a 64-bit integer
MAX_VISITS = 10**7  # a round is held in memory, and float32 counts are exact up to 2**24


@dataclass(frozen=True)
class CommunityProblem:
    """What a community agent knows: `env.unwrapped.problem`.

    Attributes:
        n_communities: The number of communities.
        budget: The visits in a round, or with `costs` the money.
        rounds: The rounds in an episode.
        feedback: With `"round"` members can be told apart only within a round. With `"full"` they
            keep their ids for the episode.
        adaptive: Whether a step is one visit, and not a whole round.
        sizes: The members of each community, or None if they are unknown.
        costs: The cost of a visit to each community, or None if every visit costs 1.

    Raises:
        ValueError: If a field is out of range, or `sizes` or `costs` has the wrong length.
    """

    n_communities: int
    budget: float
    rounds: int = 1
    feedback: str = "round"
    adaptive: bool = True
    sizes: tuple[int, ...] | None = None
    costs: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        one_of("feedback", self.feedback, ("round", "full"))
        m = whole_number("n_communities", self.n_communities, high=MAX_COMMUNITIES)
        rounds = whole_number("rounds", self.rounds, high=MAX_SIZE)
        costs, budget = priced(self.costs, self.budget, m, MAX_VISITS)
        sizes = None if self.sizes is None else as_counts("sizes", self.sizes, length=m)
        vars(self).update(n_communities=m, budget=budget, rounds=rounds)
        for name, values in ("sizes", sizes), ("costs", costs):
            vars(self)[name] = None if values is None else tuple(values.tolist())

    @cached_property
    def prices(self) -> Floats:
        """The cost of a visit to each community, as an array, also where each is 1."""
        return np.ones(self.n_communities) if self.costs is None else np.array(self.costs)

    @cached_property
    def most_visits(self) -> int:
        """The most visits that a round can have."""
        return int((self.budget + slack(self.budget)) / self.prices.min())

    def affordable(self, left: float) -> Bools:
        """Which communities can still be visited.

        Args:
            left: The budget left, as the observation's last entry gives it.

        Returns:
            A mask over the communities, judged in the observation's single precision.
        """
        return self.prices.astype(np.float32) <= np.float32(left)


def priced(costs: Any, budget: Any, length: int, most_visits: int) -> tuple[Floats | None, float]:
    """Checked `costs`, None if every visit costs 1, and a `budget` of 1 to `most_visits` visits."""
    if costs is None:
        return None, whole_number("budget", budget, high=most_visits)
    prices = np.asarray(costs)
    numbers = prices.dtype.kind in "iuf" and prices.shape == (length,)
    if not (numbers and np.isfinite(prices).all() and prices.min() > 0):
        raise ValueError(
            f"costs must list a positive number for each of {length} communities, got {costs!r}"
        )
    cheapest = float(prices.min())
    budget = real_number("budget", budget, cheapest, most_visits * cheapest)
    return (None, int(budget)) if (prices == 1).all() else (prices.astype(float), budget)


def as_counts(name: str, values: Any, *, low: int = 1, length: int | None = None) -> Ints:
    """`values` as a new 1-D array of whole numbers of at least `low`, one for each community."""
    if length_hint(values) > MAX_COMMUNITIES:
        raise ValueError(f"{name} is past the limit of {MAX_COMMUNITIES:,} communities")
    try:
        counts = np.asarray(values)
    except ValueError:
        counts = np.asarray(values, object)
    if counts.ndim != 1 or not len(counts):
        raise ValueError(f"{name} must list one whole number for each community, got {values!r}")
    if length not in (None, len(counts)):
        raise ValueError(f"{name} has {len(counts)} entries, but there are {length} communities")
    suspects: Any = range(len(counts))
    if counts.dtype.kind in "iuf":
        whole = (counts >= low) & (counts <= MAX_SIZE) & (counts == np.floor(counts))
        suspects = np.flatnonzero(~whole)
    for position in suspects:
        whole_number(f"{name}[{position}]", counts.item(position), low, MAX_SIZE)
    return counts.astype(np.int64)
