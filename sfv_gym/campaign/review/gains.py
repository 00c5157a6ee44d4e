"""What the settled views say: the lift of today's recommendations, and what was earned."""

from __future__ import annotations

import math

import numpy as np

from sfv_gym.campaign.learner import Model
from sfv_gym.campaign.ledger.ledger import Counts
from sfv_gym.campaign.ranking import rank
from sfv_gym.campaign.review.lift import Contrast, Evidence, Lift, Served
from sfv_gym.campaign.settings import CampaignSettings
from sfv_gym.campaign.views import NO_CARD, Views
from sfv_gym.stats.arrays import Bools, Floats, Ints

_DUE = 50  # rewards, whose absence is no bad luck
_AT_ONCE, _ABOUT_A_DAY = 1_800, 20 * 3_600  # seconds; days that are replayed come at once


class CampaignGains:
    """From settled `views`, today's `model`, and the incumbent's latest choices.

    The lift rests on the first position of the people who are held out. The agent has never seen
    their rewards, so a lucky card cannot flatter it.

    Attributes:
        top: The best cards today for each of those views, by the ledger's numbers.
        guardrails: For each its lifts over a random card and over the incumbent.
        n_outage: The views that the lift leaves out, as their batches have no reward at all.
        changed: The lifts, in words, that leave out earlier views since the latest disagree.
    """

    def __init__(
        self, views: Views, counts: Counts, settings: CampaignSettings, model: Model, latest: Ints
    ) -> None:
        self.views, self._latest = views, latest
        rewards = views.outcomes(settings.silence)
        outage = _outage(views.records["batch"], rewards)
        on_top = (views.records["position"] == 1) & views.seen & ~outage
        first, self._live = views[on_top], model.targets != NO_CARD
        self._rows = np.flatnonzero(counts.holds_out(first.records["person"]))
        users, self._records = first.users[self._rows], first.records[self._rows]
        users = users.renumbered(model.targets)
        self.top = model.numbers(rank(model.chooser, users, max(min(settings.k, 10), 2))[0])
        allowed = np.maximum(users.allowed(len(model.live)), 1) * self._records["probability"]
        self._random = self._live[self._records["card"]] / allowed

        self.served, self.evidence = Served(views, rewards), Evidence(first, rewards[on_top])
        self.n_outage, self._cuts = int(outage.sum()), _cuts(self.evidence)
        self.earned = self.served.over_random().lift()
        self.earned_over_incumbent = self.served.over_incumbent().lift()
        self.changed: list[str] = []
        self.lift, self.lift_over_incumbent = self._lifts(self.evidence, "the lift", falls=True)
        self.guardrails = {}
        for number, name in enumerate(settings.guardrails):
            evidence = Evidence(first, views.outcomes(settings.silence, number)[on_top])
            # Harm that is missing from the latest views may only be slow to be reported.
            self.guardrails[name] = self._lifts(evidence, f"the lift in {name}", falls=False)
        weights = np.zeros((2, len(first)))
        weights[:, self._rows] = self._random, self._weights(self._incumbents())
        self.random_reward, self.incumbent_reward = map(self.evidence.mean, weights)

    def of_card(self, card: int) -> Lift:
        """Its gain over a random card, among those who get it first, or else in their `top`."""
        fans = self.top[:, 0] == card if card in self.top[:, 0] else (self.top == card).any(axis=1)
        return _latest(self._over(self.evidence, np.where(fans, card, NO_CARD)), self._cuts)[0]

    def lead(self) -> Lift:
        """The gain of the first recommendations over the second."""
        return self._over(self.evidence, self.top[:, 0], self.top[:, 1]).lift()

    def _lifts(self, evidence: Evidence, name: str, *, falls: bool) -> tuple[Lift, Lift]:
        """Those over a random card and over the incumbent."""
        contrasts = self._over(evidence, self.top[:, 0]), self._over_incumbent(evidence)
        lifts, changed = zip(*(_latest(x, self._cuts, falls) for x in contrasts), strict=True)
        self.changed += [name] * any(changed)
        return lifts[0], lifts[1]

    def _over(
        self, seen: Evidence, ours: Ints, theirs: Ints | None = None, stale: Floats | None = None
    ) -> Contrast:
        """One card for each view against another, or against a random allowed card."""
        among = (ours != NO_CARD) & (theirs is None or theirs != NO_CARD)
        weights = self._weights(ours), self._random if theirs is None else self._weights(theirs)
        rows, differ = self._rows[among], theirs is None or (ours != theirs)[among]
        return Contrast(seen, rows, *(w[among] for w in weights), differ=differ, stale=stale)

    def _over_incumbent(self, evidence: Evidence) -> Contrast:
        choices, periods = evidence.views.records["incumbent"], evidence.periods
        stale = [_turnover(choices[periods == one], self._latest) for one in np.unique(periods)]
        return self._over(evidence, self.top[:, 0], self._incumbents(), np.array(stale))

    def _incumbents(self) -> Ints:
        return np.where(self._live[self._records["incumbent"]], self._records["incumbent"], NO_CARD)

    def _weights(self, cards: Ints) -> Floats:
        return np.asarray((self._records["card"] == cards) / self._records["probability"])


def _outage(batches: Ints, rewards: Floats) -> Bools:
    """The views of those runs of batches that earn nothing at all, where many rewards were due."""
    earning = np.nan_to_num(rewards) != 0
    places = np.cumsum(np.diff(batches, prepend=batches[:1]) != 0)
    alive = np.bincount(places, earning)[places] > 0
    runs = np.cumsum(alive)
    due = np.bincount(runs, ~alive & ~np.isnan(rewards)) * earning.sum() / max(len(rewards), 1)
    return np.asarray(~alive & (due[runs] > _DUE))


def _cuts(evidence: Evidence) -> Ints:
    """The periods from which on the views may stand for today. A night alone does not."""
    times, ends = evidence.views.records["time"], np.flatnonzero(np.diff(evidence.periods))
    spans = times.max(initial=0) - times[ends]
    return np.asarray(evidence.periods[ends + 1][(spans < _AT_ONCE) | (spans > _ABOUT_A_DAY)])


def _latest(
    contrast: Contrast, cuts: Ints, falls: bool = True, start: int = 0
) -> tuple[Lift, bool]:
    """The lift since it last clearly rose or `falls`, from the period `start` on; and if it did.

    The clearest change need not be the last: a crowd that comes for a day also leaves.
    """
    change, most = start, 1.0
    for period in np.intersect1d(np.unique(contrast.periods)[1:], cuts[cuts > start]).tolist():
        before, since = contrast.lift(range(start, period)), contrast.lift(range(period, 2**31))
        margin = math.hypot(*(one["high"] - one["value"] for one in (before, since)))
        rise = since["value"] - before["value"]
        if (gap := abs(rise) if falls else rise) > most * margin > 0:
            change, most = period, gap / margin
    if change > start:
        return _latest(contrast, cuts, falls, change)
    return contrast.lift(range(start, 2**31)), start > 0


def _turnover(then: Ints, now: Ints) -> float:
    """The share of the incumbent's choices that has moved to other cards, beyond chance."""
    then, now = then[then != NO_CARD], now[now != NO_CARD]
    if not (len(then) and len(now)):
        return 0.0
    cards = np.unique(np.append(then, now), return_inverse=True)[1]
    shares = np.append(np.full(len(then), 1 / len(then)), np.full(len(now), -1 / len(now)))
    shuffled = np.random.default_rng(0).permutation(cards)
    moved, by_chance = (np.abs(np.bincount(one, shares)).sum() for one in (cards, shuffled))
    return float(max(moved - by_chance, 0) / max(2 - by_chance, 1))
