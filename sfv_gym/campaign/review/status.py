"""Where a campaign stands: its counts, its lift, and whether more views are worth it."""

from __future__ import annotations

import math
from typing import TypedDict

import numpy as np

from sfv_gym.campaign.assignment import best_cards, score_tables
from sfv_gym.campaign.learner import WINDOW, CampaignLearner
from sfv_gym.campaign.ledger import Ledger
from sfv_gym.campaign.review.lift import Lift, LiftEvidence, unknown_lift
from sfv_gym.campaign.settings import CampaignSettings
from sfv_gym.campaign.views import NO_CARD, Views

_SLIGHT = 0.05  # a gain below this share of what there is does not justify more views
_ROUGH = 2  # a gain is known only roughly while its upper end is this many times its lower
SAMPLE = 2_000  # views whose users stand in for all


class Status(TypedDict):
    """Where a campaign stands. `views` is the sum of `recorded`, `pending` and `silent`.

    Attributes:
        views: Views that were assigned.
        recorded: Views with a reported reward.
        pending: Unreported views whose waiting window is open.
        silent: Unreported views whose window has closed. They count as zero, or as lost.
        settled: Views in batches that are complete or whose window has closed.
        repeats: Reports that were ignored as repeats.
        late: Reports that came after their window had closed.
        earlier_views: Views of the log that the campaign began with.
        budget: How many views the campaign may explore with.
        batches: Calls of `assign`.
        cards: Cards in the catalogue.
        random_reward: The mean reward of a random allowed card, once there are rewards.
        lift: The reward a view of each user's first recommendation, less `random_reward`.
        lift_over_incumbent: The same over the incumbent's choice, for users who had one. It is
            None if the campaign has no incumbent.
        more_views_help: Whether more exploration still seems worth its views.
        advice: The reason, in words.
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
    random_reward: float | None
    lift: Lift
    lift_over_incumbent: Lift | None
    more_views_help: bool
    advice: str


class Review:
    """Reads the latest settled views once, for the `status` and for its page."""

    def __init__(
        self, ledger: Ledger, settings: CampaignSettings, learner: CampaignLearner
    ) -> None:
        counts, self._learner, self._wait = ledger.counts, learner, settings.wait
        settled = ledger.settled_views(max(counts.settled - WINDOW, 0), len(settings.users.names))
        self.views = views = settled.rewarded(settings.silence)
        self.evidence = evidence = _evidence(ledger, learner, views) if len(views) else None
        lift = evidence.over_random() if evidence else unknown_lift()
        over_incumbent = None
        if settings.incumbent:
            over_incumbent = evidence.over_incumbent() if evidence else unknown_lift()
        random_reward = evidence.random_reward if evidence else None
        helps, advice = self._advice(lift, over_incumbent, random_reward or 0.0)
        if counts.late:
            advice += (
                f" {counts.late:,} reports came after their waiting window. They count now, but "
                "while such reports are out, the figures understate long views."
            )
        if counts.views >= counts.budget and evidence:
            advice += " The budget is spent, so most users now get their recommended card."
            advice += " To explore further, raise it." * helps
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
            cards=len(learner.live),
            random_reward=random_reward,
            lift=lift,
            lift_over_incumbent=over_incumbent,
            more_views_help=helps,
            advice=advice,
        )

    def _advice(
        self, lift: Lift, over_incumbent: Lift | None, random_reward: float
    ) -> tuple[bool, str]:
        slight = _SLIGHT * abs(random_reward)
        if not self.evidence:
            return True, (
                "No batch has settled with rewards yet, so there is nothing to judge by. Long "
                "views report last, so a batch counts only once all its views have reported, or "
                f"{self._wait / 3_600:.3g} hours after it was assigned."
            )
        if lift["high"] == math.inf:
            return True, "More views are needed: there are too few rewards to bound the lift."
        if self.evidence.unoffered[-1]:
            return True, "More views are needed: the newest cards have not been tried yet."
        if len(self._learner.live) == 1 or lift["high"] < slight:
            return False, (
                "More views are unlikely to pay: the recommendations gain less than "
                f"{_SLIGHT:.0%} over a random card."
            )
        if lift["low"] <= 0:
            return True, "More views are needed: no gain over a random card is shown yet."
        real = "The gain over a random card is real."
        if over_incumbent and over_incumbent["low"] <= 0 and over_incumbent["high"] >= slight:
            return True, f"{real} More views are needed to compare with the incumbent."
        if (progress := self._progress()) is None:
            return True, f"{real} It is too early to say whether it is still growing."
        helps = progress >= _SLIGHT
        # Early on, the same card may lead twice running while better ones are barely tried.
        if not helps and lift["high"] > _ROUGH * lift["low"]:
            return True, f"{real} More views are still worth it: its size is known only roughly."
        return helps, (
            f"{real} More views {'are still worth it' if helps else 'would add little'}: by the "
            f"agent's own scores, the later half of the views brought {progress:.0%} of that gain."
        )

    def _progress(self) -> float | None:
        """The share of the gain in score that the cards recommended half-way through lack."""
        views, learner = self.views, self._learner
        middle = views.between(len(views) // 2, len(views) // 2 + min(SAMPLE, len(views) // 8 + 1))
        then, totals = middle.records["best"], np.zeros(2)
        if (then == NO_CARD).all():
            return None
        now = best_cards(learner.agent, middle.users, middle.exclusions.renumbered(learner.targets))
        then = learner.targets[then]
        for block, scores, groups in score_tables(learner.agent, middle.users):
            best, both = scores[groups, now[block]], np.minimum(now, then)[block] != NO_CARD
            totals[0] += both @ (best - scores[groups, then[block]])
            totals[1] += both @ (best - scores.mean(axis=1)[groups])
        return float(totals[0] / totals[1]) if totals[1] > 0 else None


def _evidence(ledger: Ledger, learner: CampaignLearner, views: Views) -> LiftEvidence:
    now = best_cards(learner.agent, views.users, views.exclusions.renumbered(learner.targets))
    catalogues, which = np.unique(views.records["catalogue"], return_inverse=True)
    offered = [ledger.live(int(one), len(learner.cards))[learner.live].mean() for one in catalogues]
    live = learner.targets != NO_CARD
    unoffered = 1 - np.array(offered)[which]
    return LiftEvidence(
        views, learner.numbers(now), live, unoffered, ledger.counts.settled, ledger.first_budget
    )
