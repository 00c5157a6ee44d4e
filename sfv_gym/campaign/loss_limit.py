"""Keeping the reward served so far within a share of the incumbent's (compare Wu et al., 2016).

Each view earns the right to lose that share of an incumbent's view. Settled views have lost what
the low end of their interval says. Any other that departs from the incumbent is taken to lose as
much as a random card may, or everything while that is not known.
"""

from __future__ import annotations

from dataclasses import dataclass

from sfv_gym.campaign.ledger.ledger import Counts, Ledger
from sfv_gym.campaign.review.lift import Served
from sfv_gym.campaign.settings import CampaignSettings

_VIEWS = 200_000  # the latest settled ones, over which the limit is kept
_HORIZON = 0.1  # what is in hand is spread over at least this share of the views so far
_LEAST = 0.1  # of the limit is always explored with, or a loss could never be disproved


@dataclass(frozen=True)
class Allowance:
    """The `credit` that was left when so many views and `departures` had `settled`, and the `cost`
    of a further departure. The unit is the incumbent's mean reward a view."""

    credit: float = 0.0
    cost: float = 1.0
    settled: int = 0
    departures: int = 0

    def freedom(self, counts: Counts, max_loss: float, views: int) -> float:
        """The share of the next `views` that need not go to the incumbent."""
        spare = self.credit + max_loss * (counts.views - self.settled)
        spare -= self.cost * (counts.departures - self.departures)
        rate = max_loss + spare / max(views, _HORIZON * min(counts.views, _VIEWS), 1)
        return max(min(rate / self.cost, 1), _LEAST * max_loss)


def allowance(ledger: Ledger, settings: CampaignSettings) -> Allowance:
    counts = ledger.counts
    if settings.max_loss is None or not counts.settled:
        return Allowance()
    views = ledger.settled_views(max(counts.settled - _VIEWS, 0))
    served = Served(views, views.outcomes(settings.silence))
    gain, usual = served.over_incumbent().lift(), served.incumbent_reward
    if not usual > 0:
        return Allowance()
    # No departure loses more than all of its reward.
    lost = min(-gain["low"] / usual * len(views), served.departures)
    cost = min(max(-served.random_over_incumbent().lift()["low"] / usual, settings.max_loss), 1)
    credit = settings.max_loss * len(views) - lost
    return Allowance(credit, cost, counts.settled, counts.settled_departures)
