"""`Session`: a campaign's `assign` and `record` for a server, which takes requests in groups."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from sfv_gym.campaign import serving
from sfv_gym.campaign.feedback import Recording
from sfv_gym.campaign.files.ids import CardIds
from sfv_gym.campaign.files.inputs import Blocked, Reader
from sfv_gym.campaign.files.reports import read_reports, report_columns
from sfv_gym.campaign.learner import CampaignLearner, Model
from sfv_gym.campaign.ledger.database import Database
from sfv_gym.campaign.ledger.view_ids import IdSource
from sfv_gym.campaign.settings import VIEW_ID, CampaignSettings
from sfv_gym.core.agent import Agent
from sfv_gym.core.validation import whole_number
from sfv_gym.tables import canonical_ids, fold

Row = TypeVar("Row")
_READER = Reader(decimal=".")  # as in JSON


class FeedRequest(NamedTuple):
    """The columns of one `user`, the number of cards wanted, and the ids of cards not to show."""

    user: Mapping[str, Any]
    slots: int = 1
    exclude: Sequence[str | int] = ()


class Session:
    """Assigns and records over one open connection, and never learns. See `Campaign.session`.

    Each call is one transaction, which is durable when it returns. A bad request or event does not
    affect the others: its place in the result holds a `ValueError`.
    """

    def __init__(
        self, database: Database, settings: CampaignSettings, agent: type[Agent], model: Model
    ) -> None:
        self._database, self._settings, self._ids = database, settings, IdSource()
        self._model, self._cards = model, (model.catalogue, model.cards)
        self._reading = Database(database.path.parent, database.settings)
        self._loader = CampaignLearner(self._reading, settings, agent)

    def together(self) -> AbstractContextManager[object]:
        """A block whose calls are one transaction. None is durable until the block has ended."""
        return self._database.transaction()

    def refresh(self) -> bool:
        """Adopt the model that was saved last, and say whether it is new. Another thread may do so
        while requests are being served."""
        with self._reading.transaction(write=False) as ledger:
            if ledger.get("cache") == vars(self._model.mark):
                return False
            model = self._loader.saved(ledger)
        if model:  # what it works out on first use must not hold up a request
            model.warm_up()
            model.cards.meant_by(np.array([""], object))
            self._model = model
        return model is not None

    def assign(self, requests: Sequence[FeedRequest]) -> list[list[dict[str, Any]] | ValueError]:
        """For each request its views, each with its id, card, position and probability."""
        feeds: dict[int, list[dict[str, Any]] | ValueError] = {}
        with self.together():
            for slots in {request.slots for request in requests}:
                rows = [row for row, request in enumerate(requests) if request.slots == slots]
                found = _apart(self._assign, [requests[row] for row in rows])
                feeds.update(zip(rows, found, strict=True))
        return [feeds[row] for row in range(len(requests))]

    def record(
        self, events: Sequence[Mapping[str, Any]], reward: str = "reward"
    ) -> list[str | ValueError]:
        """For each event `"recorded"`, `"repeat"` or `"blank"`. Its keys are feedback's columns."""
        settings = self._settings
        names, measures = report_columns(settings, reward), [reward, *settings.guardrails, "seen"]

        def enter(some: Sequence[Mapping[str, Any]]) -> list[str | ValueError]:
            if any(event.keys().isdisjoint(measures) for event in some):
                raise ValueError(f"The event has none of the keys {', '.join(measures)}")
            reports = read_reports(_columns(some, names), settings, reward, _READER.decimal)
            with self._database.transaction() as ledger:
                if self._cards[0] != ledger.counts.catalogue:
                    self._cards = ledger.counts.catalogue, CardIds(ledger.card_ids())
                done = Recording(ledger, settings, lambda: self._cards[1], reports, strict=False)
            return list(done.outcomes)

        with self.together():
            return list(_apart(enter, events))

    def _assign(self, requests: Sequence[FeedRequest]) -> list[list[dict[str, Any]]]:
        settings, slots = self._settings, requests[0].slots
        slots = whole_number("slots", slots, 1, serving.MAX_SLOTS)
        names = [settings.user_id, *settings.users.columns, *filter(None, [settings.incumbent])]
        for request in requests:
            if missing := {*map(fold, names)} - {*map(fold, request.user)}:
                raise ValueError(f"The user lacks {min(missing)!r}. Send null if it is not known")
        table = _columns([request.user for request in requests], names)
        people, lists = (
            _READER.arrivals(table, settings, settings.incumbent),
            np.arange(len(requests)),
        )
        cards = [str(card) for request in requests for card in request.exclude]
        keys = canonical_ids(np.array(cards, object))
        owners = lists.repeat([len(request.exclude) for request in requests])
        blocked = Blocked(lists, owners, np.arange(len(keys)), np.where(pd.isna(keys), "", keys))
        with self._database.transaction() as ledger:
            done = serving.assign(ledger, settings, self._model, self._ids, people, blocked, slots)
        return [
            [
                {VIEW_ID: view, settings.card_id: card, "position": place, "probability": chance}
                for place, (view, card, chance) in enumerate(zip(*feed, strict=True), 1)
            ]
            for feed in zip(*(one.tolist() for one in done), strict=True)
        ]


def _apart(
    work: Callable[[Sequence[Row]], Sequence[Any]], rows: Sequence[Row]
) -> Iterator[Any | ValueError]:
    """The results of `work`, which changes nothing if it refuses. Halving finds the bad rows."""
    try:
        yield from work(rows) if rows else ()
    except ValueError as error:
        if len(rows) == 1:
            yield error
        else:
            yield from _apart(work, rows[: len(rows) // 2])
            yield from _apart(work, rows[len(rows) // 2 :])


def _columns(rows: Sequence[Mapping[str, Any]], names: Sequence[str]) -> dict[str, Any]:
    """Those of `names` that some row has, as arrays of numbers where they hold nothing else."""
    keys, columns = {key: fold(key) for row in rows for key in row}, {}
    for name in names:
        if spellings := [key for key, folded in keys.items() if folded == fold(name)]:
            cells: list[Any] = [row.get(spellings[0]) for row in rows]
            for key in spellings[1:]:
                cells = [row.get(key, cell) for row, cell in zip(rows, cells, strict=True)]
            plain = all(type(one) in (int, float) and abs(one) < 2**53 for one in cells)
            columns[name] = np.array(cells) if plain else np.fromiter(cells, object, len(cells))
    return columns
