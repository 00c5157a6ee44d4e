"""The agent, kept in step with the ledger. Its saved state is a cache that can be rebuilt."""

from __future__ import annotations

import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sfv_gym.campaign.assignment import best_cards
from sfv_gym.campaign.files.ids import CardIds
from sfv_gym.campaign.ledger import Counts, Ledger
from sfv_gym.campaign.settings import CampaignSettings
from sfv_gym.campaign.views import NO_CARD, Exclusions, Views
from sfv_gym.core.agent import Agent
from sfv_gym.core.discovery import agent_class, find_agent
from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.video.problem import Problem

CACHE = "cache"
WINDOW = 1_000_000  # the latest settled views, which a rebuilt agent and the lift read
# Serving does not stop to learn from fewer new views than this share of those learned so far,
_WORTH_LEARNING = 0.02
_FEW_VIEWS = 50  # or than this many;
_WORTH_REBUILDING = 0.0001  # nor is the agent ever rebuilt for a smaller share of late reports
_NEARLY_ALL = 0.95  # of the views, whose reports are a better guide than no settled view at all


@dataclass
class _Mark:
    """The cache's file, and the ledger's `Counts` as far as the agent in it knows them."""

    file: str = ""
    budget: int = 0
    catalogue: int = 0
    settled: int = 0
    late: int = 0
    informed: bool = False  # whether it has seen any reward


def campaign_agent(agent: str | type[Agent]) -> type[Agent]:
    """The class that `agent` names, provided that it can state its probabilities."""
    found = find_agent(agent) if isinstance(agent, str) else agent_class(agent)
    if not hasattr(found, "policy"):
        raise ValueError(
            f"{found.__name__} cannot run a campaign: it has no policy(users) that states the "
            "probability of each card. SegmentMixture has one"
        )
    return found


class CampaignLearner:
    """Holds the agent between transactions. The live cards are its targets and come first.

    Attributes:
        cards: The ids of all cards.
        live: The ledger's number of each target.
        targets: For each card of the ledger and lastly `NO_CARD`, its place among the targets.
    """

    agent: Agent
    cards: CardIds
    live: Ints
    targets: Ints
    _places: Ints  # as `targets`, among the explorable cards

    def __init__(self, folder: Path, settings: CampaignSettings, agent: type[Agent]) -> None:
        self._folder, self._settings, self._class = folder / CACHE, settings, agent
        self._mark = _Mark()
        self._replaced: tuple[Ledger, Path] | None = None
        self._provisional: tuple[tuple[str, int], Agent] | None = None

    def catch_up(self, ledger: Ledger, *, wholly: bool) -> None:
        """Learn what has settled. Unless `wholly`, a few views may wait for more."""
        ledger.settle(self._settings.wait)
        counts, mark = ledger.counts, _Mark(**ledger.get("cache") or {})
        learned = min(mark.settled, WINDOW)
        enough = 1 if wholly else max(_FEW_VIEWS, _WORTH_LEARNING * learned)
        # An agent cannot take back a view that it learned as a zero, nor take in a new card.
        outdated = counts.late - mark.late >= max(enough, _WORTH_REBUILDING * learned)
        outdated |= (mark.catalogue, mark.budget) != (counts.catalogue, counts.budget)
        anew = outdated or not (mark == self._mark or self._load(ledger, mark))
        if anew or counts.settled - mark.settled >= enough:
            self._mark = _Mark()  # until it is saved, the agent in memory is not the ledger's
            informed = self._learn(ledger, mark, anew=anew)
            self._save(ledger, mark, counts.late if anew else mark.late, informed)

    def tidy(self, committed: Ledger) -> None:
        """Remove the cache that this transaction replaced, if it did."""
        if self._replaced and self._replaced[0] is committed:
            with suppress(OSError):
                self._replaced[1].unlink()
        self._replaced = None

    def best(self, users: Floats, exclusions: Exclusions) -> Ints:
        """Each user's first recommendation among the targets, once the agent has seen a reward."""
        if not self._mark.informed:
            return np.full(len(users), NO_CARD)
        return best_cards(self.agent, users, exclusions)

    def recommender(self, ledger: Ledger) -> Agent:
        """The agent or, while it knows no reward, another that has nearly complete batches."""
        if self._mark.informed:
            self._provisional = None
            return self.agent
        state = self._mark.file, ledger.counts.recorded
        if not self._provisional or self._provisional[0] != state:
            numbers = ledger.mostly_reported(_NEARLY_ALL)[:WINDOW]
            views = ledger.views(numbers, len(self._settings.users.names)).rewarded("lost")
            agent, records = self.agent, views.records
            if len(views):
                agent = self._class(agent.problem, seed=self._settings.seed)
                agent.observe(views.users, self._places[records["card"]], records["reward"])
            self._provisional = state, agent
        return self._provisional[1]

    def numbers(self, targets: Ints) -> Ints:
        """The ledger's numbers of these targets, which may be `NO_CARD`."""
        return np.where(targets == NO_CARD, NO_CARD, self.live[targets])

    def _load(self, ledger: Ledger, mark: _Mark) -> bool:
        self._mark = _Mark()
        try:
            agent = self._class.load(self._path(mark))
        except (OSError, ValueError):
            return False
        self._adopt(agent, CardIds(ledger.card_ids()))
        self._mark = mark
        return True

    def _adopt(self, agent: Agent, cards: CardIds) -> None:
        self.agent, self.cards = agent, cards
        explorable = cards.canonical.get_indexer(agent.problem.explore_ids)
        self.live = explorable[: len(agent.problem.target_cards)]
        self._places = np.full(len(cards) + 1, NO_CARD)
        self._places[explorable] = np.arange(len(explorable))
        self.targets = np.where(self._places < len(self.live), self._places, NO_CARD)

    def _learn(self, ledger: Ledger, mark: _Mark, *, anew: bool) -> bool:
        """Teach the agent, or a new one, and say whether it has seen any reward."""
        counts, width = ledger.counts, len(self._settings.users.names)
        after = max(0 if anew else mark.settled, counts.settled - WINDOW)
        views = ledger.settled_views(after, width).rewarded(self._settings.silence)
        informed = self._begin(ledger, views) if anew else mark.informed
        learn = getattr(self.agent, "warm_start", None) if anew else None

        def teach(rows: slice) -> None:
            if len(records := views.records[rows]):
                feedback = views.users[rows], self._places[records["card"]], records["reward"]
                (learn or self.agent.observe)(*feedback)

        # Views that were assigned before anything was known judge no recommendation yet. They get
        # one now, from an agent that has not seen them.
        blind = (views.records["best"] == NO_CARD) & (views.records["settled"] > mark.settled)
        if blind.any():
            known = int(blind.argmax()) or (0 if informed else (len(views) + 2) // 3)
            teach(slice(known))
            blind[:known] = False
            judges = views.where(blind)
            best = best_cards(self.agent, judges.users, judges.exclusions.renumbered(self.targets))
            ledger.set_best(judges.records["view"], self.numbers(best))
            teach(slice(known, None))
        else:
            teach(slice(None))
        return informed or bool(len(views))

    def _begin(self, ledger: Ledger, views: Views) -> bool:
        """Build an agent that can learn these views, and say whether the earlier log taught it."""
        counts, cards = ledger.counts, CardIds(ledger.card_ids())
        room = min(counts.earlier, max(WINDOW - counts.settled, 0))
        users, logged, rewards = ledger.earlier_log(room)
        live = ledger.live(counts.catalogue, len(cards))
        seen = np.zeros_like(live)
        for shown in (views.records["card"], ledger.waiting_cards(), logged):
            seen[shown] = True
        explorable = np.append(np.flatnonzero(live), np.flatnonzero(seen & ~live))
        problem = self._problem(ledger, cards, explorable, int(live.sum()), room + len(views))
        self._adopt(self._class(problem, seed=self._settings.seed), cards)
        if room:
            learn = getattr(self.agent, "warm_start", self.agent.observe)
            learn(users, self._places[logged], rewards)
        return room > 0

    def _problem(
        self, ledger: Ledger, cards: CardIds, explorable: Ints, n_live: int, n_known: int
    ) -> Problem:
        names = ledger.card_schema.names
        features, ids = ledger.card_features(explorable, len(names)), cards.canonical[explorable]
        return Problem(
            features,
            features[:n_live],
            len(self._settings.users.names),
            k=min(self._settings.k, n_live),
            budget=n_known + _views_to_come(ledger.counts),
            user_feature_names=self._settings.users.names,
            card_feature_names=names,
            explore_ids=ids,
            target_ids=ids[:n_live],
        )

    def _save(self, ledger: Ledger, old: _Mark, late: int, informed: bool) -> None:
        """Write a new file, so that the old one still serves if this transaction is lost."""
        counts, file = ledger.counts, f"agent-{uuid.uuid4().hex}.npz"
        mark = _Mark(file, counts.budget, counts.catalogue, counts.settled, late, informed)
        self._folder.mkdir(exist_ok=True)
        self._replaced = ledger, self._path(old)
        for stray in {*self._folder.glob("agent-*.npz"), *self._folder.glob(".*.part")}:
            if stray != self._path(old):
                stray.unlink(missing_ok=True)
        self.agent.save(self._path(mark))
        ledger.put("cache", vars(mark))
        self._mark = mark

    def _path(self, mark: _Mark) -> Path:
        return self._folder / Path(mark.file).name


def _views_to_come(counts: Counts) -> int:
    return max(counts.budget - counts.settled, 1)
