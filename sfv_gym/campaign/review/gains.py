"""What the settled views say: the lift of today's recommendations, and what was earned."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from scipy import special

from sfv_gym.campaign.learner import Model
from sfv_gym.campaign.ledger.ledger import Counts
from sfv_gym.campaign.ranking import rank
from sfv_gym.campaign.review.lift import Contrast, Evidence, Lift, Served, unknown_lift
from sfv_gym.campaign.settings import CampaignSettings
from sfv_gym.campaign.views import NO_CARD, Views
from sfv_gym.stats.arrays import Floats, Ints

_FALSE_ALARM = 0.001  # the chance of naming some card for lost reports, if all lose them alike


class CampaignGains:
    """From settled `views`, today's `model`, and the incumbent's latest choices.

    The lift rests on the first position of the people who are held out. The agent has never seen
    their rewards, so a lucky card cannot flatter it.

    Attributes:
        top: The best cards today for each of those views, by the ledger's numbers.
        patchy: Cards that lose more reports than others do.
        changed: Whether the latest views disagree with earlier ones, which are then left out.
    """

    def __init__(
        self, views: Views, counts: Counts, settings: CampaignSettings, model: Model, latest: Ints
    ) -> None:
        self.views, self._silence, self._latest = views, settings.silence, latest
        self._first = (views.records["position"] == 1) & views.seen
        first, self._live = views[self._first], model.targets != NO_CARD
        self._rows = np.flatnonzero(counts.holds_out(first.records["person"]))
        self.held_out = first[self._rows]
        users, self._records = self.held_out.users.renumbered(model.targets), self.held_out.records
        self.top = model.numbers(rank(model.chooser, users, max(min(settings.k, 10), 2))[0])
        allowed = np.maximum(users.allowed(len(model.live)), 1) * self._records["probability"]
        self._random = self._live[self._records["card"]] / allowed

        rewards = views.outcomes(settings.silence)
        self.patchy, self.served = _patchy_cards(first, settings), Served(views, rewards)
        self._evidence, served = [Evidence(first, rewards[self._first])], [self.served]
        if len(self.patchy):
            # Their lost reports may have held anything, so each interval covers both extremes.
            doubted = np.isnan(rewards) & np.isin(views.records["card"], self.patchy)
            for extreme in np.nanmin(rewards), np.nanmax(rewards):
                served.append(Served(views, filled := np.where(doubted, extreme, rewards)))
                self._evidence.append(Evidence(first, filled[self._first]))
        self.earned = _spanned(one.over_random().lift() for one in served)
        self.earned_over_incumbent = _spanned(one.over_incumbent().lift() for one in served)

        best, self.changed = self.top[:, 0], False
        self.lift = self._today([self._over(one, best) for one in self._evidence])
        self.lift_over_incumbent = self._today([self._over_incumbent(x) for x in self._evidence])
        weights = np.zeros((2, len(first)))
        weights[:, self._rows] = self._random, self._weights(self._incumbents())
        self.random_reward, self.incumbent_reward = map(self._evidence[0].mean, weights)

    def guardrail(self, number: int) -> tuple[Lift, Lift]:
        """Its lifts over a random card and over the incumbent."""
        outcomes = self.views.outcomes(self._silence, number)[self._first]
        evidence = Evidence(self._evidence[0].views, outcomes)
        return self._over(evidence, self.top[:, 0]).lift(), self._over_incumbent(evidence).lift()

    def of_card(self, card: int) -> Lift:
        """Its gain over a random card, among the people who have it in their `top`."""
        cards = np.where((self.top == card).any(axis=1), card, NO_CARD)
        return _spanned(_latest(self._over(one, cards))[0] for one in self._evidence)

    def lead(self) -> Lift:
        """The gain of the first recommendations over the second."""
        return _spanned(
            self._over(x, self.top[:, 0], self.top[:, 1]).lift() for x in self._evidence
        )

    def _today(self, contrasts: list[Contrast]) -> Lift:
        lifts, changes = zip(*map(_latest, contrasts), strict=True)
        self.changed |= changes[0]
        return _spanned(lifts)

    def _over(
        self,
        evidence: Evidence,
        ours: Ints,
        theirs: Ints | None = None,
        stale: Floats | None = None,
    ) -> Contrast:
        """One card for each view against another, or against a random allowed card."""
        among = (ours != NO_CARD) & (theirs is None or theirs != NO_CARD)
        weights = self._weights(ours), self._random if theirs is None else self._weights(theirs)
        rows, differ = self._rows[among], theirs is None or (ours != theirs)[among]
        return Contrast(evidence, rows, *(w[among] for w in weights), differ=differ, stale=stale)

    def _over_incumbent(self, evidence: Evidence) -> Contrast:
        choices, periods = evidence.views.records["incumbent"], evidence.periods
        stale = [_turnover(choices[periods == one], self._latest) for one in np.unique(periods)]
        return self._over(evidence, self.top[:, 0], self._incumbents(), np.array(stale))

    def _incumbents(self) -> Ints:
        return np.where(self._live[self._records["incumbent"]], self._records["incumbent"], NO_CARD)

    def _weights(self, cards: Ints) -> Floats:
        return np.asarray((self._records["card"] == cards) / self._records["probability"])


def _latest(contrast: Contrast) -> tuple[Lift, bool]:
    """The lift, from the latest periods alone if they disagree with the rest; and if they do."""
    found, most = (contrast.lift(), False), 1.0
    for period in np.unique(contrast.periods)[1:]:
        before, since = contrast.lift(range(period)), contrast.lift(range(period, 2**31))
        margin = math.hypot(*(one["high"] - one["value"] for one in (before, since)))
        if (gap := abs(before["value"] - since["value"])) > most * margin > 0:
            found, most = (since, True), gap / margin
    return found


def _spanned(lifts: Iterable[Lift]) -> Lift:
    values, lows, highs = zip(*((x["value"], x["low"], x["high"]) for x in lifts), strict=True)
    return (
        Lift(value=values[0], low=min(lows), high=max(highs))
        if max(highs) < math.inf
        else unknown_lift()
    )


def _turnover(then: Ints, now: Ints) -> float:
    """The share of the incumbent's choices that has moved to other cards, beyond chance."""
    then, now = then[then != NO_CARD], now[now != NO_CARD]
    if not (len(then) and len(now)):
        return 0.0
    both = np.append(then, now)
    shuffled = np.split(np.random.default_rng(0).permutation(both), [len(then)])
    moved, by_chance = (
        np.abs(
            np.subtract(*(np.bincount(x, minlength=both.max() + 1) / len(x) for x in pair))
        ).sum()
        for pair in ((then, now), shuffled)
    )
    return float(max(moved - by_chance, 0) / max(2 - by_chance, 1))


def _patchy_cards(views: Views, settings: CampaignSettings) -> Ints:
    """The cards that clearly lose more reports than the others of their batches did."""
    records = views.records
    if settings.silence == "zero" or not np.isnan(records["reward"]).any():
        return np.empty(0, np.intp)
    batches = np.unique(records["batch"], return_inverse=True)[1]
    usual = (np.bincount(batches, np.isnan(records["reward"])) / np.bincount(batches))[batches]
    # One person's reports may be lost together, so a pair counts once.
    _, once = np.unique(records["person"] + records["card"], return_index=True)
    cards, lost = records["card"][once], np.isnan(records["reward"][once])
    shown, missing, expected = (np.bincount(cards, one) for one in (None, lost, usual[once]))
    chances = special.bdtrc(missing - 1, shown, expected / np.maximum(shown, 1))
    return np.flatnonzero(chances < _FALSE_ALARM / np.count_nonzero(shown))
