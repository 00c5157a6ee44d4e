"""Where a campaign stands: its counts, its figures, and what to do next."""

from __future__ import annotations

import math
from typing import TypedDict

import numpy as np

from sfv_gym.campaign.learner import Model
from sfv_gym.campaign.ledger.ledger import WINDOW, Ledger
from sfv_gym.campaign.ledger.settling import waiting_time
from sfv_gym.campaign.review.gains import CampaignGains
from sfv_gym.campaign.review.lift import Lift
from sfv_gym.campaign.settings import CampaignSettings
from sfv_gym.pages.rendering import number

_SLIGHT = 0.05  # a gain below this share of what there is does not justify more views
_LATEST = 2_000  # views at most, which show what the incumbent chooses today


class Status(TypedDict):
    """Where a campaign stands. `views` is the sum of `recorded`, `pending` and `silent`.

    The keys about the incumbent are None if the campaign has none.

    Attributes:
        views: Views that were assigned.
        recorded: Views that were reported.
        pending: Unreported views whose waiting window is open.
        silent: Unreported views whose window has closed. They count as zero, or as lost.
        settled: Views in batches that are complete or whose window has closed.
        repeats: Reports that were ignored as repeats.
        late: Reports that came after their view had settled.
        earlier_views: Views of the log that the campaign began with.
        budget: How many views the campaign may explore with.
        batches: Calls of `assign`.
        cards: Cards in the catalogue.
        wait: The waiting window in seconds, which grows if reports take longer.
        random_reward: The mean reward of a random allowed card, once there are rewards.
        lift: The reward a view of each user's first recommendation, less `random_reward`.
        lift_over_incumbent: The same over the incumbent's choice, for users who had one.
        earned: The mean reward of the settled views as shown, less that of a random card.
        earned_over_incumbent: The same, less that of the incumbent's choice.
        guardrails: For each guardrail, its own `lift` and `lift_over_incumbent`.
        more_views_help: Whether more exploration still seems worth its views.
        advice: The findings in words, the gravest first.
    """

    views: int
    recorded: int
    pending: int
    silent: int
    settled: int
    repeats: int
    late: int
    earlier_views: int
    budget: int
    batches: int
    cards: int
    wait: float
    random_reward: float | None
    lift: Lift
    lift_over_incumbent: Lift | None
    earned: Lift
    earned_over_incumbent: Lift | None
    guardrails: dict[str, dict[str, Lift | None]]
    more_views_help: bool
    advice: str


class Review:
    """Reads the latest settled views once, for the `status` and for its page.

    Attributes:
        warnings: Sentences on what is clearly worse than before.
        verdict: Those on the gain, and on whether more views are worth it.
        notes: Those on how far the figures can be trusted.
        proven: Whether the recommendations clearly beat what they would replace, and do no harm.
    """

    def __init__(self, ledger: Ledger, settings: CampaignSettings, model: Model) -> None:
        counts, self.settings, self.model = ledger.counts, settings, model
        self.reward, self._counts = ledger.get("reward") or "reward", counts
        views, last = ledger.settled_views(max(counts.settled - WINDOW, 0)), counts.views
        batch = ledger.batch_by("first_view", last - _LATEST // 10)
        latest = max(last - _LATEST, batch.first_view if batch else 0), last
        choices = np.array(ledger.column("iif(position = 1, incumbent, -1)", *latest), np.intp)
        self.gains = gains = CampaignGains(views, counts, settings, model, choices)
        rival = bool(settings.incumbent)
        self._wait, self._harms = waiting_time(counts, settings.wait), self._guardrail_warnings()
        self.warnings = self._harms + self._loss_warnings()
        columns = zip(settings.guardrails, views.guardrails.T, strict=True)
        self._unreported = [name for name, x in columns if len(x) and np.isnan(x).all()]
        gain = gains.lift_over_incumbent if rival else gains.lift
        self.proven = gain["low"] > 0 and not (self.warnings or self._unreported)
        (helps, self.verdict), self.notes = self._verdict(), self._notes()
        if counts.views >= counts.budget and len(views):
            self.verdict += " The budget is spent, so most users now get their recommended card."
            self.verdict += " To explore further, raise it." * helps
        self.status = Status(
            views=counts.views,
            recorded=counts.recorded,
            pending=counts.views - counts.recorded - counts.silent,
            silent=counts.silent,
            settled=counts.settled,
            repeats=counts.repeats,
            late=counts.late,
            earlier_views=counts.earlier,
            budget=counts.budget,
            batches=counts.batches,
            cards=len(model.live),
            wait=self._wait,
            random_reward=None if math.isnan(gains.random_reward) else gains.random_reward,
            lift=gains.lift,
            lift_over_incumbent=gains.lift_over_incumbent if rival else None,
            earned=gains.earned,
            earned_over_incumbent=gains.earned_over_incumbent if rival else None,
            guardrails={
                name: {"lift": lift, "lift_over_incumbent": other if rival else None}
                for name, (lift, other) in gains.guardrails.items()
            },
            more_views_help=helps,
            advice=" ".join([*self.warnings, self.verdict, *self.notes]),
        )

    def _guardrail_warnings(self) -> list[str]:
        found = []
        for name, lifts in self.gains.guardrails.items():
            lift, rival = _against(*lifts)
            if lift["low"] > 0:
                found.append(f"The guardrail {name} is clearly worse than with {rival}.")
        return found

    def _loss_warnings(self) -> list[str]:
        lift, rival = _against(self.gains.lift, self.gains.lift_over_incumbent)
        loss = f"{number(-lift['value'])} {self.reward} a view"
        return [f"The recommendations lose {loss} to {rival}."] if lift["high"] < 0 else []

    def _verdict(self) -> tuple[bool, str]:
        """Whether more views help, and why."""
        gains, more = self.gains, "More views are needed"
        lift, over = gains.lift, gains.lift_over_incumbent
        slight = _SLIGHT * abs(gains.random_reward)
        if not len(gains.views):
            return True, (
                "No batch has settled yet, so there is nothing to judge by. Long views report "
                "last, so a batch counts only once all its views have reported, or "
                f"{number(self._wait / 3_600)} hours after it was assigned."
            )
        # A few random views after the budget are no trial, but earlier views may be out of sight.
        records, last = gains.views.records, self._counts.settled - WINDOW // 2
        exploring = records["view"] <= max(self._counts.budget, last)
        tried = np.isin(self.model.live, records["card"][exploring])
        if self._harms:
            return False, "Exploring will not mend that, as the agent goes by the reward alone."
        if over["high"] < 0:
            return self.settings.max_loss is not None, "Keep the incumbent for now."
        if lift["high"] == math.inf:
            return True, f"{more}: too few people have reliably reported on today's best cards."
        if lift["high"] < 0 or (gains.changed and lift["low"] <= 0):
            return True, f"{more}: the agent has yet to find what does well today."
        if len(self.model.live) == 1 or (lift["high"] < slight and tried.all()):
            return False, (
                "More views are unlikely to pay: the recommendations gain less than "
                f"{_SLIGHT:.0%} over a random card."
            )
        if lift["low"] <= 0:
            return True, f"{more}: no gain over a random card is shown yet."
        real = "The gain over a random card is real"
        if over["low"] > 0:
            real += ", and so is that over the incumbent"
        elif self.settings.incumbent:
            real += ", but none is shown over the incumbent"
            if over["high"] >= slight:
                return True, f"{real}. {more} to compare with the incumbent."
        if self._unreported:
            return True, f"{real}. {more} to check the guardrails."
        if not tried.all():
            return True, f"{real}. {more}: some cards have not been explored yet."
        if gains.lead()["low"] < -slight:
            return True, f"{real}. More views are still worth it: another card may yet be better."
        return False, f"{real}. More views would add little."

    def _notes(self) -> list[str]:
        gains, counts = self.gains, self._counts
        patchy = self.model.cards.written(np.flatnonzero(gains.evidence.doubts)).tolist()
        listed = ", ".join(map(str, patchy[:5])) + ", …" * (len(patchy) > 5)
        named = f"{self.settings.card_id} {listed}"
        old = (gains.views.records["view"] <= counts.before_holdout).sum()
        bots = len(gains.views.of_bots(self.settings.silence)) > _SLIGHT * len(gains.views)
        notes = {
            f"The latest views disagree with the earlier ones, so {name} rests on the latest "
            "alone.": True
            for name in gains.changed
        } | {
            f"No feedback has had a value for the guardrail {', '.join(self._unreported)}. It "
            "needs a column of that name.": self._unreported,
            f"Reports go missing more often for {named} than for other cards. That may distort "
            "the scores, and it widens the intervals.": patchy,
            f"Batches of {gains.n_outage:,} views have no reward at all, as in an outage, so the "
            "lift leaves them out.": gains.n_outage,
            "A few user ids have very many views and respond unlike the others. They widen the "
            "intervals, so assign them no cards if they are bots.": bots,
            f"Reports have come late, so the wait has grown to {number(self._wait / 3_600)} "
            "hours.": self._wait > self.settings.wait,
            f"{counts.late:,} reports came after their view had settled, and count.": counts.late,
            f"{old:,} views are from a release that learned from everyone. They had a say in which "
            "cards were tried later, so they may flatter the lift a little.": old,
        }
        return [note for note, holds in notes.items() if holds]


def _against(random: Lift, incumbent: Lift) -> tuple[Lift, str]:
    """The lift that decides on a switch, and its rival: the incumbent, once that is measured."""
    measured = incumbent["high"] < math.inf
    return (incumbent, "the incumbent") if measured else (random, "a random card")
