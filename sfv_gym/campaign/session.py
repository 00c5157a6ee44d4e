"""`Session`: a campaign's `assign` and `record` for a server, which takes requests in groups."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sfv_gym.campaign import serving
from sfv_gym.campaign.feedback import Recording
from sfv_gym.campaign.files.inputs import Reader
from sfv_gym.campaign.files.reports import SEEN, read_reports, report_columns
from sfv_gym.campaign.learner import CampaignLearner
from sfv_gym.campaign.ledger.database import Database
from sfv_gym.campaign.ledger.view_ids import IdSource
from sfv_gym.campaign.settings import VIEW_ID, CampaignSettings
from sfv_gym.campaign.views import Exclusions, UserRows, person_numbers
from sfv_gym.core.agent import Agent
from sfv_gym.core.validation import whole_number
from sfv_gym.tables import canonical_ids, fold

Row = TypeVar("Row")
_READER = Reader(decimal=".")  # as in JSON
# Pages of the write-ahead log past which `checkpoint` restarts it, and past which a commit must.
_LONG_LOG, _LONGEST_LOG = 20_000, 100_000
_RETRY = 1  # millisecond between tries for the write lock. SQLite's own pauses grow to 25 and more.


class FeedRequest(NamedTuple):
    """The columns of one `user`, the number of cards wanted, and the ids of cards not to show."""

    user: Mapping[str, Any]
    slots: int = 1
    exclude: Sequence[str | int] = ()


class _TooEarlyError(OSError, ValueError):
    """Refuses one request, which may succeed if it is sent again."""


class Session:
    """Assigns and records over one open connection, and never learns. See `Campaign.session`.

    Each call is one transaction, which is durable when it returns. A bad request or event does not
    affect the others: its place in the result holds a `ValueError`.
    """

    def __init__(
        self, writing: Database, reading: Database, settings: CampaignSettings, agent: type[Agent]
    ) -> None:
        self._database, self._reading = writing, reading
        self._settings, self._ids = settings, IdSource()
        self._loader = CampaignLearner(reading, settings, agent)
        self._model = self._loader.learn(wholly=False)
        self._model.warm_up()
        with writing.transaction() as ledger:
            ledger.db.execute(f"PRAGMA wal_autocheckpoint = {_LONGEST_LOG}")
            ledger.db.execute(f"PRAGMA busy_timeout = {_RETRY}")

    def together(self, *, wait: bool = True) -> AbstractContextManager[object]:
        """A block whose calls are one transaction. None is durable until the block has ended.

        Unless it may `wait`, it raises `TimeoutError` while another process is writing.
        """
        return self._database.transaction(wait=wait)

    def checkpoint(self) -> None:
        """Keep the ledger's write-ahead log short. Call it often, from another thread."""
        if self._reading.checkpoint() > _LONG_LOG:
            # The log restarts only if nothing came meanwhile, so requests wait for its last pages.
            self._reading.checkpoint()
            self._database.checkpoint()

    def refresh(self) -> bool:
        """Adopt the model that was saved last, and say if it is new. Requests need not wait."""
        model = self._loader.saved()
        if model is None or model is self._model:
            return False
        model.warm_up()
        self._model = model
        return True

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
        settings, key = self._settings, fold(reward)
        measures = [reward, *settings.guardrails, SEEN]
        known = {*map(fold, report_columns(settings, reward, None)), "position", "probability"}

        def enter(some: Sequence[Mapping[str, Any]]) -> list[str | ValueError]:
            for event in (one for one in some if key not in one):
                if event.keys().isdisjoint(map(fold, measures)):
                    raise ValueError(f"The event has none of the keys {', '.join(measures)}")
                if odd := min(event.keys() - known, default=None):  # which may hold the reward
                    raise ValueError(f"The event has no {reward!r}, but the unknown key {odd!r}")
            with self._database.transaction() as ledger:
                so_far = ledger.get("reward")
                table = _columns(some, report_columns(settings, reward, so_far))
                reports = read_reports(table, settings, reward, so_far, _READER.decimal)
                return list(Recording(ledger, settings, reports, strict=False).outcomes)

        with self.together():
            return list(_apart(enter, [*map(_folded, events)]))

    def _assign(self, requests: Sequence[FeedRequest]) -> list[list[dict[str, Any]]]:
        settings, slots = self._settings, requests[0].slots
        slots = whole_number("slots", slots, 1, serving.MAX_SLOTS)
        users = [_folded(request.user) for request in requests]
        table = _columns(users, settings.user_columns(settings.incumbent), required=True)
        people, model = _READER.arrivals(table, settings, settings.incumbent), self._model
        cards = np.array([str(card) for request in requests for card in request.exclude], object)
        lists = np.arange(len(requests))
        owners = lists.repeat([len(request.exclude) for request in requests])
        exclusions = Exclusions.of(owners, model.cards.meant_by(canonical_ids(cards)))
        persons = person_numbers(people.keys, settings.seed)
        rows = UserRows(people.features, persons, lists, exclusions)
        with self._database.transaction() as ledger:
            try:
                shown = serving.assign(ledger, settings, model, self._ids, people, rows, slots)
            except ValueError:
                if model.mark.catalogue < ledger.counts.catalogue:
                    raise _TooEarlyError("The new catalogue is still being loaded") from None
                raise
        view_ids, _, card_ids, chances, places = (column.tolist() for column in shown.values())
        views = [
            {VIEW_ID: view, settings.card_id: card, "position": place, "probability": chance}
            for view, card, place, chance in zip(view_ids, card_ids, places, chances, strict=True)
        ]
        return [views[start : start + slots] for start in range(0, len(views), slots)]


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


def _folded(row: Mapping[str, Any]) -> dict[str, Any]:
    return {fold(key): cell for key, cell in row.items()}


def _columns(
    rows: Sequence[Mapping[str, Any]], names: Sequence[str], *, required: bool = False
) -> dict[str, Any]:
    """Those of `names` that some `_folded` row has, as arrays of numbers where all cells are."""
    columns = {}
    for name, key in zip(names, map(fold, names), strict=True):
        if required and not all(key in row for row in rows):
            raise ValueError(f"The user lacks {key!r}. Send null if it is not known")
        if any(key in row for row in rows):
            cells: list[Any] = [row.get(key) for row in rows]
            plain = all(type(one) in (int, float) and abs(one) < 2**53 for one in cells)
            columns[name] = np.array(cells) if plain else np.fromiter(cells, object, len(cells))
    return columns
