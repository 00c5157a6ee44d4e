"""How many standard errors an interval needs, so that it holds at every look at once.

The evidence changes only when a batch settles, so each batch is one look. As in a clinical trial
(Lan and DeMets, 1983), the chance of ever being wrong is shared out among the looks in advance.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from scipy import optimize, special

ONE_LOOK = 1.96  # standard errors, for 95% at a single look
_TAIL = 0.025  # the chance that one end of the interval is ever wrong
# Shares of that chance. The first is spent evenly over the planned views, and the second after
# them. The third is spent whatever the plan, in case the campaign turns out nothing like it.
_WITHIN_PLAN, _PAST_PLAN, _UNPLANNED = 0.65, 0.2, 0.15
_SMALL_CAMPAIGN = 1_000  # views, from which on the third share is spent ever more slowly
_ALL_NEW = 1 - 1e-9  # keeps a logarithm finite


@dataclass(frozen=True)
class Look:
    """The views that have `settled`, those of the `latest` batch, and those that were `planned`."""

    settled: int
    latest: int
    planned: int

    def critical_value(self, news: float) -> float:
        """For an estimate that has the share `news` of its variance from the latest batch."""
        allowance = _TAIL * (self._spent(self.settled) - self._spent(self.settled - self.latest))
        growth = -math.log1p(-min(max(news, self.latest / self.settled), _ALL_NEW))

        def excess(errors: float) -> float:
            return _first_crossing(errors, growth) - allowance

        return float(optimize.brentq(excess, ONE_LOOK, 40) if excess(ONE_LOOK) > 0 else ONE_LOOK)

    def _spent(self, views: int) -> float:
        """The share of the chance that is used up. It rises smoothly, and never reaches 1."""
        within = _WITHIN_PLAN * min(views / self.planned, 1)
        beyond = _WITHIN_PLAN * math.log(max(views / self.planned, 1))
        unplanned = 1 - math.pow(1 + views / _SMALL_CAMPAIGN, -1 / 4)
        return within + _PAST_PLAN * beyond / (_PAST_PLAN + beyond) + _UNPLANNED * unplanned


def _first_crossing(errors: float, growth: float) -> float:
    """The chance that an estimate first strays so many `errors` above the truth at a look whose
    information is e^`growth` times the last one's, by Siegmund's approximation (1985)."""
    half_step = errors * math.sqrt(growth) / 2
    below = special.ndtr(half_step)
    # Looking in steps misses the crossings that go back between two looks.
    seen = (below - 0.5) / half_step / (half_step * below + _density(half_step))
    return float(errors * _density(errors) * growth / 2 * seen)


def _density(x: float) -> float:
    return math.exp(-x * x / 2) / math.sqrt(2 * math.pi)
