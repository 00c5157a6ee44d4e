"""Reading and writing the ledger's tables. Cards are numbered from 0, views and batches from 1."""

from __future__ import annotations

import json
import sqlite3
import time
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sfv_gym.campaign.files.ids import CardIds
from sfv_gym.campaign.views import FOLDS, OF_BATCH, OF_VIEW, Exclusions, UserRows, Views
from sfv_gym.stats.arrays import Bools, Floats, Ints
from sfv_gym.tables import Schema

WINDOW = 1_000_000  # the latest settled views, which a rebuilt agent and the status read
PIECE = 16_384  # views whose features are compressed together
ID_STEP = 2  # ids are odd, so that one that was rounded on its way back names no view
_LOG_TYPES = ("<f4", "<i8", "<f8", "<i8")


@dataclass
class Counts:
    """Running totals, so that no command has to read the whole ledger."""

    budget: int = 0
    catalogue: int = 0  # the one in force
    batches: int = 0
    views: int = 0
    recorded: int = 0
    repeats: int = 0
    settled: int = 0
    silent: int = 0  # settled views without a report
    late: int = 0  # reports that came after their view had settled
    revised: int = 0  # rewards that a later report changed
    earlier: int = 0  # views of the log that the campaign began with
    departures: int = 0  # views that had an incumbent's card, and showed another
    settled_departures: int = 0
    reopenings: int = 0  # how often settled batches went back to waiting
    delays: dict[str, int] = field(default_factory=dict)  # overdue reports, by bin of delay
    held_out: int = -1  # the fold of people that the agent never learns from
    before_holdout: int = 0  # views from releases that held nobody out

    def holds_out(self, persons: Ints) -> Bools:
        return np.asarray(persons % FOLDS == self.held_out)


class Batch(NamedTuple):
    """The views of one `assign`."""

    first_view: int
    views: int
    first_id: int
    id_step: int
    time: float
    reported: int
    settled: int | None


class Ledger:
    """The tables, within one transaction. `known_cards` keeps `cards` from one to the next."""

    def __init__(self, db: sqlite3.Connection, known_cards: dict[object, CardIds]) -> None:
        self.db, self._known_cards = db, known_cards
        self.counts = Counts(**self.get("counts") or {})
        self._saved = replace(self.counts, delays=self.counts.delays.copy())

    def save_counts(self) -> None:
        if self.counts != self._saved:
            self.put("counts", vars(self.counts))

    def get(self, name: str) -> Any:
        row = self.db.execute("SELECT json FROM entries WHERE name = ?", (name,)).fetchone()
        return row and json.loads(row[0])

    def put(self, name: str, value: object) -> None:
        self.db.execute("REPLACE INTO entries VALUES (?, ?)", (name, json.dumps(value)))

    @property
    def cards(self) -> CardIds:
        """The id of every card that there has been. They are read once for each catalogue."""
        latest = self.db.execute("SELECT max(catalogue), time FROM catalogues").fetchone()
        if latest not in self._known_cards:
            ids = [row[0] for row in self.db.execute("SELECT id FROM cards ORDER BY card")]
            self._known_cards.clear()
            self._known_cards[latest] = CardIds(ids)
        return self._known_cards[latest]

    def card_features(self, cards: Ints, width: int) -> Floats:
        """Their features. A card that left before a tag came has 0 for it."""
        features = np.zeros((len(cards), width))
        query = "SELECT key, features_float32 FROM json_each(?) JOIN cards ON card = value"
        for row, blob in self.db.execute(query, (json.dumps(cards.tolist()),)):
            features[row, : len(blob) // 4] = np.frombuffer(blob, "<f4")
        return features

    @property
    def card_schema(self) -> Schema:
        return Schema.from_dict(self.get("card_schema"))

    def set_catalogue(
        self, schema: Schema, cards: Ints, ids: Iterable[str | int], features: Floats
    ) -> None:
        """Add or update these cards, which `schema` encoded, and make them the live ones."""
        self.put("card_schema", schema.to_dict())
        blobs = map(np.ndarray.tobytes, features.astype("<f4"))
        rows = zip(cards.tolist(), ids, blobs, strict=True)
        self.db.executemany("REPLACE INTO cards VALUES (?, ?, ?)", rows)
        self.counts.catalogue += 1
        row = self.counts.catalogue, time.time(), np.packbits(np.bincount(cards) > 0).tobytes()
        self.db.execute("INSERT INTO catalogues VALUES (?, ?, ?)", row)

    def live(self, n_cards: int, since: int | None = None) -> Bools:
        """Which of the first `n_cards` cards are in the catalogue, or in any `since` that one."""
        query = "SELECT live_bits FROM catalogues WHERE catalogue >= ?"
        live = np.zeros(n_cards, bool)
        for (blob,) in self.db.execute(query, (since or self.counts.catalogue,)):
            live |= np.unpackbits(np.frombuffer(blob, np.uint8), count=n_cards).astype(bool)
        return live

    def set_earlier_log(self, users: Floats, cards: Ints, rewards: Floats, positions: Ints) -> None:
        blobs = list(map(_pack, (users, cards, rewards, positions), _LOG_TYPES))
        self.db.execute("INSERT INTO earlier_log VALUES (?, ?, ?, ?)", blobs)
        self.counts.earlier = len(cards)

    def earlier_log(self, latest: int) -> tuple[Floats, Ints, Floats, Ints]:
        """The users' features, cards, rewards and positions of the `latest` views of the log."""
        blobs = self.db.execute("SELECT * FROM earlier_log").fetchone()
        users, cards, rewards, positions = map(_unpack, blobs, _LOG_TYPES)
        users = users.reshape(len(cards), -1)
        return users[-latest:], cards[-latest:], rewards[-latest:], positions[-latest:]

    def add_batch(
        self, first_id: int, users: UserRows, columns: Mapping[str, NDArray[Any]], departures: int
    ) -> None:
        """Add an equally long feed for each user. `columns` fill the table `views`."""
        counts, run, slots = self.counts, self.db.execute, len(columns["card"]) // len(users)
        first, size = counts.views + 1, len(users) * slots
        counts.views += size
        counts.batches += 1
        counts.departures += departures
        row = first, counts.batches, size, time.time(), counts.catalogue, first_id, ID_STEP
        run("INSERT INTO batches VALUES (?, ?, ?, ?, ?, 0, NULL, ?, ?, ?)", (*row, departures))
        insert = f"INSERT INTO views (view, best, {', '.join(columns)}) VALUES (?, -1"
        for start in range(0, len(users), step := max(PIECE // slots, 1)):
            piece, rows = users[start : start + step], slice(start * slots, (start + step) * slots)
            views = range(first, first + size)[rows]
            cells = (column[rows].tolist() for column in columns.values())
            self.db.executemany(f"{insert}{', ?' * len(columns)})", zip(views, *cells, strict=True))
            used, lists = np.unique(piece.lists, return_inverse=True)
            blobs = (
                _pack(piece.features.repeat(slots, axis=0), "<f4"),
                _pack(piece.exclusions.take(used).keys, "<i8"),
                _pack(lists.repeat(slots), "<i8"),
            )
            run("INSERT INTO pieces VALUES (?, ?, ?, ?, ?)", (views[0], len(views), *blobs))

    def batch_by(self, column: str, value: int) -> Batch | None:
        """The batch whose `first_view`, `first_id` or `batch` is the greatest up to `value`."""
        query = f"SELECT {', '.join(Batch._fields)} FROM batches WHERE {column} <= ?"
        row = self.db.execute(f"{query} ORDER BY {column} DESC LIMIT 1", (value,)).fetchone()
        return Batch(*row) if row else None

    def oldest_waiting_catalogue(self) -> int:
        query = "SELECT catalogue FROM batches WHERE settled IS NULL ORDER BY first_view LIMIT 1"
        return int((self.db.execute(query).fetchone() or [self.counts.catalogue])[0])

    def settled_views(self, after: int) -> Views:
        """The views that took `counts.settled` past `after`, in whole pieces."""
        place = "settled - b.views + p.first_view + p.views - b.first_view"
        return self._read(f"settled > :after AND {place} > :after", {"after": after})

    def mostly_reported(self, share: float) -> range:
        """The most views from the first on, in whole batches, of which `share` have reported."""
        (last,) = self.db.execute(
            "SELECT coalesce(max(last), 0) FROM (SELECT first_view + views - 1 AS last, "
            "sum(reported) OVER (ORDER BY first_view) AS so_far FROM batches) "
            "WHERE so_far >= ? * last",
            (share,),
        ).fetchone()
        return range(1, last + 1)

    def views(self, numbers: range) -> Views:
        """The views of the pieces that begin among these numbers."""
        first = "SELECT max(first_view) FROM batches WHERE first_view <= :low"
        where = f"b.first_view BETWEEN ({first}) AND :high AND p.first_view BETWEEN :low AND :high"
        return self._read(where, {"low": numbers.start, "high": numbers.stop - 1})

    def column(self, name: str, first: int, last: int) -> list[Any]:
        """A column of the table `views`, for consecutive views."""
        query = f"SELECT {name} FROM views WHERE view BETWEEN ? AND ? ORDER BY view"
        return [row[0] for row in self.db.execute(query, (first, last))]

    def _read(self, where: str, values: Mapping[str, int]) -> Views:
        def inside(table: str) -> str:
            return f"BETWEEN {table}.first_view AND {table}.first_view + {table}.views - 1"

        def select(columns: str, joined: str = "") -> sqlite3.Cursor:
            # CROSS JOIN fixes the order of the loops, so that only the chosen batches are touched.
            pieces = f"batches b CROSS JOIN pieces p ON p.first_view {inside('b')}"
            return self.db.execute(f"SELECT {columns} FROM {pieces} {joined} WHERE {where}", values)

        joined = f"CROSS JOIN views ON views.view {inside('p')} LEFT JOIN rewards USING (view)"
        found = np.fromiter(select(", ".join(name for name, _ in OF_VIEW), joined), OF_VIEW)
        records = np.empty(len(found), OF_VIEW + OF_BATCH)
        records[list(found.dtype.names or ())] = found[np.argsort(found["view"], kind="stable")]
        settings, numbers = self.get("settings"), np.ascontiguousarray(records["view"])
        width = len(Schema.from_dict(settings["users"]).names)
        features, lists = np.empty((len(found), width), np.float32), np.arange(len(found))
        keys, of_batch = [Exclusions().keys], records[[name for name, _ in OF_BATCH]]
        more = "first_id - id_step * b.first_view, id_step, batch, time, settled IS NOT NULL"
        for first, size, users, excluded, shared, offset, step, *rest in select(f"p.*, {more}"):
            rows = slice(row := int(numbers.searchsorted(first)), row + size)
            features[rows] = _unpack(users, "<f4").reshape(size, width)
            of_batch[rows] = 0, *rest
            records["id"][rows] = offset + step * numbers[rows]
            if shared:
                lists[rows] = row + _unpack(shared, "<i8")
            if excluded:
                keys.append(_unpack(excluded, "<i8") + (row << 32))
        guardrails = np.full((len(found), len(settings.get("guardrails", ()))), np.nan)
        if guardrails.size:
            joined = f"CROSS JOIN guardrails ON view {inside('p')}"
            stored = select("view, guardrail, value", joined)
            cells = np.fromiter(stored, [("view", np.int64), ("column", np.intp), ("value", float)])
            guardrails[numbers.searchsorted(cells["view"]), cells["column"]] = cells["value"]
        exclusions = Exclusions(np.sort(np.concatenate(keys), kind="stable"))
        return Views(records, UserRows(features, records["person"], lists, exclusions), guardrails)


def _pack(values: NDArray[Any], dtype: str) -> bytes:
    return zlib.compress(values.astype(dtype, copy=False).tobytes(), 1) if values.size else b""


def _unpack(blob: bytes, dtype: str) -> NDArray[Any]:
    return np.frombuffer(zlib.decompress(blob), dtype)
