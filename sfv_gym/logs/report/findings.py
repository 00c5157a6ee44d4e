"""The facts of a fit, and the verdict and the caveats that follow from them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sfv_gym.logs.models.context import Influence
from sfv_gym.logs.models.selection import HeldOut
from sfv_gym.logs.models.truths import DENSE
from sfv_gym.logs.reading.outcomes import OF_CARD, SUSPECT
from sfv_gym.logs.reading.views import Reading
from sfv_gym.logs.report.comparison import Resemblance
from sfv_gym.logs.report.profiles import Profile

WORRYING_LOSS = 0.1  # the share of rows that may fail to join, or lack a reward, without a caveat
WELL_KNOWN = 0.5  # the log must settle this share of the variance between cards
NOTABLE_LEVELS = 0.01  # the share of the variance from which users' levels are worth a word


@dataclass(frozen=True, kw_only=True)
class Findings:
    """The facts of a fit, which are saved with its world. `FitReport` documents them."""

    reward: str
    model: str = "linear"
    link: str = "shift"
    method: str
    reading: Reading
    n_users: int
    n_cards: int
    n_unseen: int = 0
    known: float = 1.0
    held_out: HeldOut
    tried: Mapping[str, float] = field(default_factory=dict)
    context: Mapping[str, Influence] = field(default_factory=dict)
    resemblance: Resemblance | None = None
    segments: Sequence[Profile]
    columns: Mapping[str, Mapping[str, str]]
    scenarios: Mapping[str, int]
    noise: float
    budget_called_for: int
    budget: int
    inputs: Mapping[str, str] = field(default_factory=dict)

    @property
    def rows_used(self) -> int:
        """How many rows the world is fitted to."""
        return self.reading.used

    @property
    def segments_help(self) -> bool:
        """Whether the segments clearly differ in which cards they like."""
        return self.held_out.tastes_matter

    @property
    def trust(self) -> str:
        """Whether the world can be trusted: `yes`, `partly` or `no`."""
        if not (self.held_out.cards_matter or self.held_out.tastes_matter):
            return "no"
        return "partly" if self._doubts else "yes"

    @property
    def verdict(self) -> str:
        """`trust` in words, with its reasons."""
        if self.trust == "no":
            verdict = (
                f"Do not trust this world. In {self.held_out.rows:,} held-out rows, the choice of "
                f"card makes no measurable difference to {self.reward}, so the log shows nothing "
                "for agents to learn."
            )
            if self.held_out.levels > NOTABLE_LEVELS and not self.context:
                verdict += " Users differ in how much they respond, which is no taste for any card."
            return verdict
        if self.segments_help:
            found = f"Its {len(self.segments)} segments of users like different cards."
            if self.model == "table":
                found = "It keeps each user's own rewards, and their features show who likes what."
        else:
            why = "The users' features show little or nothing of who likes which"
            if not self.tried:
                why = "No segments of users were tried"
            found = (
                f"Some cards are clearly better than others. {why}, so it tests finding good "
                "cards, and not personalising."
            )
        if self._doubts:
            return " ".join(["Trust this world only in part.", *self._doubts, found])
        if self.model == "table":
            return f"This world can be trusted: it is the log's own table. {found}"
        return f"This world can be trusted: it resembles rows that it was not fitted to. {found}"

    @property
    def caveats(self) -> list[str]:
        """What else a reader should know before relying on the world."""
        reading, caveats = self.reading, []
        caveats += [
            f"The fit adjusted for {one.role} ({column}), which has {'a' if one.clear else 'no'} "
            f"clear effect on {self.reward}. Cards are rated as if shown at the average "
            f"{one.role}; see --{one.role}."
            for column, one in self.context.items()
            if one.adjusted
        ]
        if "propensity" not in self.inputs and self.model != "table":
            caveats.append(
                "The world inherits the log's exposure bias: whatever chose the cards that each "
                "user saw also shaped it."
                if self.model == "linear"
                else "User levels correct the exposure bias of showing some cards to heavy "
                "viewers. If users were also shown what suited them personally, the cards look too "
                "good: pass --propensity where the log has the probability of each view."
            )
        if self.model == "effects" and self.n_users == reading.used:
            caveats.append(
                "No user has two rows, so levels rest on the users' features alone. Cards that ran "
                "before separate audiences, as in different countries, cannot be compared."
            )
        if reading.capped:
            caveats.append(f"Wild rewards were capped: {reading.capped:,}. See Rows, below.")
        caveats += [
            f"Only {rate:.1%} of the rows join the {role} table. Ids are compared as text."
            for role, rate in reading.joined.items()
            if rate < 1 - WORRYING_LOSS
        ]
        if (unrewarded := reading.dropped["no reward"]) > WORRYING_LOSS * reading.read:
            caveats.append(
                f"{unrewarded:,} rows have no reward and were dropped. If that means that "
                "the card was not opened, use --missing-reward zero."
            )
        if reading.dropped.get("too little total reward", 0) > reading.used:
            caveats.append("The filter on total reward dropped most of the rows.")
        if self.inputs and "user_id" not in self.inputs and "user_features" not in self.inputs:
            caveats.append(
                "Each row is a user of its own, so any column may have become a user feature. "
                "If some are known only after the view, name the others with --user-features."
            )
        if all(note.startswith("left out") for note in self.columns["user"].values()):
            caveats.append("No column describes the users, so tastes cannot be found. See --users.")
        if self.n_unseen:
            caveats.append(
                f"{self.n_unseen:,} cards have no view, and are rated by their features."
            )
        if self.budget < self.budget_called_for and self.trust != "no":
            caveats.append(
                f"The noise calls for about {self.budget_called_for:,} views. The default budget "
                f"is {self.budget:,}, to keep benchmarks quick; raise it with bench --budget."
            )
        return caveats

    @property
    def _doubts(self) -> list[str]:
        if self.model == "table":
            gaps = f"The log fills only {self.known:.0%} of its table, so use --model effects."
            return [gaps] if self.known < DENSE else []
        if self.resemblance is None:
            return ["It has not been compared with its log: fit the log again."]
        doubts = []
        if unlike := [measure.name for measure in self.resemblance.measures if not measure.alike]:
            doubts.append(f"It differs from held-out rows in the {' and the '.join(unlike)}.")
        if self.known < WELL_KNOWN:
            doubts.append(
                f"Most cards have few views, so the log settles only {self.known:.0%} of the "
                "variance between them. Use it to compare agents, but not to pick single cards."
            )
        doubts += [
            f"Each card was shown at nearly one {one.role} ({column}), so its effect cannot be "
            f"told from that of its {one.role}."
            for column, one in self.context.items()
            if not one.adjusted
        ]
        taken_for = {SUSPECT: "an outcome", OF_CARD: "a count or a score of the card"}
        doubts += [
            f"{column} was taken for {taken_for[note]}. If it described the user before the view, "
            "the cards were aimed by it and their means are biased: name it in --user-features."
            for column, note in self.columns["user"].items()
            if note in taken_for
        ]
        if len(self.segments) > 1 and not self.segments_help:
            doubts.append("Its segments predict no better than one taste for everybody.")
        return doubts
