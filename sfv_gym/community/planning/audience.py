"""Who visited which community how often: all that is kept of a visitor log."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from sfv_gym.stats.arrays import Bools, Floats, Ints

HORIZONS = np.array([20, 50, 100])  # multiples of its log that a community can be trusted for
_VISITS_EACH = 2  # a longer horizon must stay within this many visits a person
_OUTSIZED = 20  # times the visits of the next member
_ENOUGH_REPEATS = 30  # for a rate that is good to about a fifth


@dataclass(frozen=True, eq=False)
class Audience:
    """`person[j]` made `visits[j]` visits to `names[community[j]]`.

    The pairs are distinct and sorted by community, and people are numbered from 0. `rows` is how
    many rows the log had, and `dropped` how many of them were left out, by reason. `source` names
    the log, and `visit` the column whose rows together were one visit. `respelled` has the names
    that were taken for one of `names` in another letter case. `column` held the names.
    """

    names: tuple[str, ...]
    community: Ints
    person: Ints
    visits: Ints
    rows: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    source: str = "a visitor log"
    visit: str | None = None
    respelled: tuple[str, ...] = ()
    column: str = "community"

    def __deepcopy__(self, memo: dict[int, Any]) -> Audience:
        """Gymnasium copies an environment's arguments, and nothing changes an audience."""
        return self

    @cached_property
    def traffic(self) -> Ints:
        """The visits to each community."""
        return np.bincount(self.community, self.visits, len(self.names)).astype(np.int64)

    @cached_property
    def members(self) -> Ints:
        """The distinct people seen in each community."""
        return np.bincount(self.community, minlength=len(self.names))

    @cached_property
    def people(self) -> int:
        """The distinct people seen anywhere."""
        return int(self.person.max()) + 1

    @cached_property
    def frequencies(self) -> Floats:
        """Each pair's share of its community's visits."""
        return self.visits / self.traffic[self.community]

    @cached_property
    def horizon_multiples(self) -> Ints:
        """How far each community's log can be extrapolated: further where few came twice."""
        # At equal rates, n visits to d people repeat about n²/2d times. One more repeat is assumed.
        people_a_visit = self.traffic / (2 * (self.traffic - self.members + 1))
        longer = HORIZONS[1:].searchsorted(_VISITS_EACH * people_a_visit, "right")
        return np.asarray(HORIZONS[longer])

    @cached_property
    def horizons(self) -> Ints:
        """The most visits to each community for which the log supports a forecast."""
        return np.asarray(np.maximum(self.traffic - 1, 1) * self.horizon_multiples + 1)

    @cached_property
    def usual_repeat_rate(self) -> float:
        """The chance that two visits meet one person, in the communities with the least traffic."""
        order = self.traffic.argsort(kind="stable")
        repeats = self.total(self.visits * (self.visits - 1.0))[order]
        pairs = (self.traffic * (self.traffic - 1.0))[order]
        few = repeats.cumsum().searchsorted(2 * _ENOUGH_REPEATS) + 1
        known = pairs[:few] > 0
        return float(((repeats[:few][known] / pairs[:few][known]).sum() + 0.25) / (known.sum() + 1))

    @cached_property
    def lacks_repeats(self) -> bool:
        """Whether nobody came twice to a community, though those shared show that some would."""
        if self.visits.max() > 1:
            return False
        several = self.traffic > 1
        memberships = np.bincount(self.person, several[self.community])
        # By Cauchy and Schwarz, independent visits give at least about this many repeats.
        expected = memberships @ (memberships - 1) / 4 / max(several.sum(), 1)
        return bool(expected > _ENOUGH_REPEATS)

    @cached_property
    def outsized_share(self) -> float:
        """The keenest member's share of the visits, if it may be a placeholder's. Otherwise 0."""
        second, first = np.sort(np.bincount(self.person, self.visits, 2))[-2:] / self.traffic.sum()
        return float(first) if first > max(_OUTSIZED * second, 0.01) else 0.0

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """The visits as a sparse (communities, people) matrix."""
        starts = np.concatenate([[0], self.members.cumsum()])
        return sparse.csr_array((self.visits.astype(np.float32), self.person, starts))

    def total(self, values: Floats) -> Floats:
        """The sum over each community's pairs."""
        return np.add.reduceat(values, self.matrix.indptr[:-1]).astype(float)

    def elsewhere(self, values: Floats | Bools) -> Floats:
        """For each pair, the sum of `values`, one a community, over the person's other visits."""
        values = values.astype(np.float32)  # twice as quick, and precise enough to choose a split
        sums: Floats = (values @ self.matrix).take(self.person)
        sums -= values.repeat(self.members) * self.matrix.data
        return sums

    def replay_reach(self, allocation: Ints) -> float:
        """The expected number of people met when visits are drawn from the log with replacement."""
        with np.errstate(divide="ignore"):
            missed = np.log((1 - self.frequencies) ** allocation[self.community])
        return float(-np.expm1(np.bincount(self.person, missed)).sum())
