"""The agent, kept in step with the ledger. Its saved state is a cache that can be rebuilt.

It learns outside the ledger's write lock, and never from the people who are held out.
"""

from __future__ import annotations

import inspect
import logging
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sfv_gym.campaign import loss_limit
from sfv_gym.campaign.files.ids import CardIds
from sfv_gym.campaign.ledger.database import Database
from sfv_gym.campaign.ledger.ledger import WINDOW, Counts, Ledger
from sfv_gym.campaign.ledger.settling import settle
from sfv_gym.campaign.ranking import Chooser
from sfv_gym.campaign.settings import CampaignSettings
from sfv_gym.campaign.views import NO_CARD, Views
from sfv_gym.core.agent import Agent
from sfv_gym.core.discovery import agent_class, find_agent
from sfv_gym.stats.arrays import Bools, Floats, Ints
from sfv_gym.video.problem import Problem

CACHE = "cache"
# Serving does not stop to learn from fewer new views than this share of those learned so far,
_WORTH_LEARNING = 0.02
_FEW_VIEWS = 50  # or than this many;
_WORTH_REBUILDING = 0.0001  # nor is the agent ever rebuilt for a smaller share of late reports
_NEARLY_ALL = 0.95  # of the views, whose reports are a better guide than no settled view at all
_PRIOR_VIEWS = 10  # what a card's features and the other cards are taken to be worth
_CLEARLY = 1.5  # standard errors of a card's mean: about one of a difference between two
_REACH = 0.05  # how far past the cards that it has seen a feature's trend is believed
_TELLING_VIEWS = 3_000  # fewer seldom show which users are bots
_HOUR = 3_600

Lesson = tuple[Floats, Ints, Floats, dict[str, Any] | None]  # for `observe`, by the ledger's cards


@dataclass(frozen=True)
class Mark:
    """The cache's file, and the ledger's `Counts` as far as the agent in it knows them."""

    file: str = ""
    budget: int = 0
    catalogue: int = 0
    reopenings: int = 0
    settled: int = 0
    late: int = 0
    since: int = 0  # the period in which tastes last changed, which a new agent might not notice
    extremes: list[float] = field(default_factory=list)  # of the rewards that it has seen
    spread: float = 0.0  # the standard deviation of the latest
    allowance: dict[str, float] = field(default_factory=dict)  # a `loss_limit.Allowance`


class Model:
    """An agent, and what its cards are in the ledger. Its targets come first among those.

    Attributes:
        live: The ledger's number of each target that is in the `catalogue`.
        targets: For each card of the ledger and lastly `NO_CARD`, its place among the live ones.
        places: The same among the explorable cards.
        tallies: For each card the views that were learned from, and in a second row those that
            measure the lift.
    """

    def __init__(self, agent: Agent, cards: CardIds, mark: Mark) -> None:
        self.agent, self.cards, self.mark = agent, cards, mark
        self.tallies = np.zeros((2, len(cards)), np.int64)
        self._explorable = cards.canonical.get_indexer(agent.problem.explore_ids)
        self.places = self._inverse(self._explorable)
        self.narrow(np.ones(len(cards), bool), mark.catalogue)

    def narrow(self, live: Bools, catalogue: int) -> None:
        """Drop the targets that a later catalogue has removed."""
        targets = self._explorable[: len(self.agent.problem.target_cards)]
        self._columns = np.flatnonzero(live[targets])
        self.live, self.catalogue = self._explorable[self._columns], catalogue
        self.targets = self._inverse(self.live)
        vars(self).pop("chooser", None)

    @cached_property
    def chooser(self) -> Chooser:
        learned, measured = self.tallies[:, self.live]
        margins = _CLEARLY * self.mark.spread / np.sqrt(learned + _PRIOR_VIEWS)
        informed = len(set(self.mark.extremes)) > 1
        return Chooser(self.agent, self._columns, informed, margins, measured)

    def numbers(self, targets: Ints) -> Ints:
        """The ledger's numbers of these targets, which may be `NO_CARD`."""
        return np.where(targets == NO_CARD, NO_CARD, self.live[targets])

    def teach(self, lesson: Lesson, *, anew: bool) -> None:
        users, cards, rewards, info = lesson
        vars(self).pop("chooser", None)
        if len(cards):
            learn = getattr(self.agent, "warm_start", None) if anew else None
            learn = learn or self.agent.observe
            takes_info = len(inspect.signature(learn).parameters) > 3
            learn(users, self.places[cards], rewards, *[info] * takes_info)
            seen = [*self.mark.extremes, float(rewards.min()), float(rewards.max())]
            spread = float(rewards.std())
            self.mark = replace(self.mark, extremes=[min(seen), max(seen)], spread=spread)
            self.tallies[0] += np.bincount(cards, minlength=len(self.cards))

    def warm_up(self) -> None:
        """Do now what the agent and the ids leave for their first use, which may be a fit."""
        self.cards.meant_by(np.array(["?"], object))
        anyone = np.zeros((1, self.agent.problem.n_user_features))
        self.agent.recommend(anyone)
        self.agent.policy(anyone)  # type: ignore[attr-defined]

    def _inverse(self, cards: Ints) -> Ints:
        places = np.full(len(self.cards) + 1, NO_CARD)
        places[cards] = np.arange(len(cards))
        return places


def campaign_agent(agent: str | type[Agent], aim: str = "learn") -> type[Agent]:
    """The class that `agent` names, provided that it can state its probabilities."""
    found = find_agent(agent) if isinstance(agent, str) else agent_class(agent)
    if not hasattr(found, "policy"):
        raise ValueError(
            f"{found.__name__} cannot run a campaign: it has no policy(users) that states the "
            "probability of each card. SegmentMixture has one"
        )
    if aim != "learn" and "aim" not in inspect.signature(found).parameters:
        raise ValueError(f"{found.__name__} has no option aim. SegmentMixture has one")
    return found


class CampaignLearner:
    """Holds the latest model, and shares it with other processes through the cache."""

    def __init__(self, database: Database, settings: CampaignSettings, agent: type[Agent]) -> None:
        self._database, self._settings, self._class = database, settings, agent
        self._folder = database.path.parent / CACHE
        self._model: Model | None = None
        self._provisional: tuple[Mark, int, Model] | None = None

    def saved(self) -> Model | None:
        """The model that the ledger names, if its file can be read."""
        with self._database.transaction(write=False) as ledger:
            mark = Mark(**ledger.get("cache") or {})
            if self._model and self._model.mark == mark:
                return self._model
            cards, tallies = ledger.cards, np.array(ledger.get("tallies"))
        try:  # outside the transaction, which would hold up the ledger's checkpoints
            agent = self._class.load(self._folder / Path(mark.file).name)
        except (OSError, ValueError):
            return None
        self._model = Model(agent, cards, mark)
        self._model.tallies[:, : tallies.shape[1]] = tallies
        return self._model

    def learn(self, *, wholly: bool) -> Model:
        """Learn what has settled. Unless `wholly`, a few views may wait for more."""
        with self._database.transaction() as ledger:
            settle(ledger, self._settings)
        with self._database.transaction(write=False) as ledger:
            counts, old = ledger.counts, Mark(**ledger.get("cache") or {})
            learned = min(old.settled, WINDOW)
            enough = 1 if wholly else max(_FEW_VIEWS, _WORTH_LEARNING * learned)
            mark = Mark("", counts.budget, counts.catalogue, counts.reopenings, counts.settled)
            # An agent cannot take back a view that it has learned, nor take in a new card.
            outdated = counts.late - old.late >= max(enough, _WORTH_REBUILDING * learned)
            outdated |= (old.budget, old.catalogue) != (counts.budget, counts.catalogue)
            model = None if outdated or old.reopenings != mark.reopenings else self.saved()
            if model and counts.settled - old.settled < enough:
                return model
            self._model, anew = None, model is None
            views = ledger.settled_views(max(0 if anew else old.settled, counts.settled - WINDOW))
            few = len(views) < min(counts.settled, _TELLING_VIEWS)
            recent = ledger.settled_views(counts.settled - _TELLING_VIEWS) if few else None
            lessons = [_lesson(views, counts, self._settings.silence, old.since, recent)]
            if model:
                model.mark = replace(mark, late=old.late, extremes=old.extremes, spread=old.spread)
            else:
                if room := min(counts.earlier, max(WINDOW - counts.settled, 0)) * (not old.since):
                    users, cards, rewards, positions = ledger.earlier_log(room)
                    info = {"position": positions} if positions.any() else None
                    lessons.insert(0, (users, cards, rewards, info))
                model = self._untaught(ledger, replace(mark, late=counts.late), lessons)
            allowance = loss_limit.allowance(ledger, self._settings)
        measures = counts.holds_out(views.records["person"]) & (views.records["position"] == 1)
        model.tallies[1] += np.bincount(views.records["card"][measures], None, len(model.cards))
        for lesson in lessons:
            model.teach(lesson, anew=anew)
        model.warm_up()
        file = f"agent-{uuid.uuid4().hex}.npz"
        since = getattr(model.agent, "changed_in", None) or old.since
        model.mark = replace(model.mark, file=file, since=since, allowance=asdict(allowance))
        try:
            self._save(model, old)
        except OSError as error:  # the ledger has all that matters
            logging.getLogger("sfv_gym").warning("The agent was not saved: %s", error)
        self._model = model
        return model

    def recommender(self, model: Model) -> Model:
        """`model` or, while it knows no reward, another that has the nearly complete batches."""
        if model.mark.extremes:
            self._provisional = None
            return model
        with self._database.transaction(write=False) as ledger:
            mark, recorded, early = self._provisional or (None, 0, model)
            if mark != model.mark or ledger.counts.recorded > (1 + _WORTH_LEARNING) * recorded:
                views = ledger.views(ledger.mostly_reported(_NEARLY_ALL)[:WINDOW])
                lesson, early = _lesson(views, ledger.counts, "lost"), model
                if len(views):
                    early = self._untaught(ledger, model.mark, [lesson])
                    early.teach(lesson, anew=True)
                self._provisional = model.mark, ledger.counts.recorded, early
        return early

    def _untaught(self, ledger: Ledger, mark: Mark, lessons: list[Lesson]) -> Model:
        """A new agent that can learn these lessons, and the views that are still waiting."""
        counts, settings, cards = ledger.counts, self._settings, ledger.cards
        live = ledger.live(len(cards))
        seen = ledger.live(len(cards), since=ledger.oldest_waiting_catalogue())
        for lesson in lessons:
            seen[lesson[1]] = True
        explorable = np.append(np.flatnonzero(live), np.flatnonzero(seen & ~live))
        names, n_live = ledger.card_schema.names, int(live.sum())
        features = _tamed(ledger.card_features(explorable, len(names)))
        ids = cards.canonical[explorable]
        problem = Problem(
            features,
            features[:n_live],
            len(settings.users.names),
            k=min(settings.k, n_live),
            budget=sum(len(one[1]) for one in lessons) + max(counts.budget - counts.settled, 1),
            user_feature_names=settings.users.names,
            card_feature_names=names,
            explore_ids=ids,
            target_ids=ids[:n_live],
        )
        options = {} if settings.aim == "learn" else {"aim": settings.aim}
        return Model(self._class(problem, seed=settings.seed, **options), cards, mark)

    def _save(self, model: Model, old: Mark) -> None:
        """Make it the ledger's model, unless one as current has replaced the `old` one."""
        self._folder.mkdir(exist_ok=True)
        model.agent.save(path := self._folder / model.mark.file)
        abandoned, unused = path.stat().st_mtime - _HOUR, path.name
        try:
            with self._database.transaction() as ledger:
                saved = Mark(**ledger.get("cache") or {})
                if saved != old and saved.catalogue >= model.mark.catalogue:
                    return
                ledger.put("cache", vars(model.mark))
                ledger.put("tallies", model.tallies.tolist())
            unused = saved.file
        finally:  # only now, since removing a large file would keep a server from the ledger
            for file in [*self._folder.glob("agent-*.npz"), *self._folder.glob(".*")]:
                with suppress(OSError):
                    if file.name == unused or file.stat().st_mtime < abandoned:
                        file.unlink()


def _tamed(features: Floats) -> Floats:
    """The first catalogue's features run from 0 to 1. A new card's may lie far outside, where
    a trend says little, so they are drawn in. They keep their order."""
    beyond = features - features.clip(0, 1)
    return np.asarray(features - beyond + np.sign(beyond) * _REACH * np.log1p(abs(beyond) / _REACH))


def _lesson(
    views: Views, counts: Counts, silence: str, since: int = 0, recent: Views | None = None
) -> Lesson:
    """From the period `since` on. Bots are told by the `views`, or by more that are `recent`."""
    rewards, records = views.outcomes(silence), views.records
    # A period is an hour. The first batches are apart anyway, as when a week is replayed at once.
    period = (records["time"] // _HOUR * 1_000 + 4 * np.log2(records["batch"])).astype(np.int64)
    rows = views.seen & ~np.isnan(rewards) & ~counts.holds_out(records["person"])
    if (later := np.flatnonzero(period >= since)).size:  # by place, as a clock may have been ahead
        rows[: later[0]] = False
    rows &= ~np.isin(records["view"], (recent or views).of_bots(silence))
    info = {"period": period[rows], "position": records["position"][rows].astype(np.int64)}
    return views.users.features[rows], records["card"][rows], rewards[rows], info
