"""The campaign's record, in SQLite: the catalogue, each view with its probability, each reward.

The views of one `assign` are a *batch*. A batch *settles* once all its views have reported or its
waiting window has closed. Only settled views are learned from and judged.
"""

from __future__ import annotations

import hashlib
import json
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sfv_gym.campaign.views import RECORD, Exclusions, Views
from sfv_gym.stats.arrays import Bools, Floats, Ints
from sfv_gym.tables import Schema

FILE = "ledger.sqlite"
FORMAT_VERSION = 2  # format 1 has no `id_offset`
_APPLICATION_ID = 0x53465643  # "SFVC"
_PATIENCE = 3_600  # seconds to wait for another command to finish
PIECE = 16_384  # views whose features are compressed together
# A spreadsheet rounds a number of 12 digits, so view ids have 11, with room to count upwards.
_ID_OFFSETS = range(10**10, 9 * 10**10)

# A smaller batch is complete when a few views have reported, and short views report first. So it
# settles only after every batch before it.
_SMALL_BATCH = 100

_LARGE_AND_COMPLETE = f"settled IS NULL AND reported = views AND views >= {_SMALL_BATCH}"
_TABLES = f"""
CREATE TABLE entries (name TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE cards (card INTEGER PRIMARY KEY, id NOT NULL, features_float32 BLOB NOT NULL);
CREATE TABLE catalogues (
    catalogue INTEGER PRIMARY KEY, time REAL NOT NULL, live_bits BLOB NOT NULL
);
CREATE TABLE batches (
    first_view INTEGER PRIMARY KEY, batch INTEGER NOT NULL UNIQUE, views INTEGER NOT NULL,
    time REAL NOT NULL, catalogue INTEGER NOT NULL, reported INTEGER NOT NULL DEFAULT 0,
    settled INTEGER  -- the campaign's count of settled views, once this batch had joined them
);
CREATE INDEX settling_order ON batches (settled);
CREATE INDEX ready ON batches (first_view) WHERE {_LARGE_AND_COMPLETE};
CREATE TABLE views (
    view INTEGER PRIMARY KEY, user NOT NULL, card INTEGER NOT NULL, probability REAL NOT NULL,
    allowed INTEGER NOT NULL,  -- how many cards could have been shown
    best INTEGER NOT NULL,  -- the card recommended before this view was learned from, or -1
    incumbent INTEGER NOT NULL  -- or -1
);
CREATE TABLE pieces (  -- of a batch: its users' features, and their keys of `Exclusions`
    first_view INTEGER PRIMARY KEY, views INTEGER NOT NULL,
    features_zlib_float32 BLOB NOT NULL, exclusions_zlib_int64 BLOB NOT NULL
);
CREATE TABLE rewards (view INTEGER PRIMARY KEY, reward REAL NOT NULL);
CREATE TABLE earlier_log (
    users_zlib_float32 BLOB NOT NULL, cards_zlib_int64 BLOB NOT NULL,
    rewards_zlib_float64 BLOB NOT NULL
)
"""
_LOG_TYPES = ("<f4", "<i8", "<f8")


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
    earlier: int = 0  # views of the log that the campaign began with
    id_offset: int = 0  # a view's id, which users see, is this plus its number


@contextmanager
def transaction(folder: Path, *, create: bool = False) -> Iterator[Ledger]:
    """The ledger, locked against other commands. All of the block's changes are kept, or none."""
    path = folder / FILE
    if not (create or path.is_file()):
        raise ValueError(f"{folder} holds no campaign: it has no {FILE}. Start one first")
    try:
        with closing(sqlite3.connect(path, timeout=_PATIENCE, isolation_level=None)) as db:
            db.execute("PRAGMA trusted_schema = OFF")
            db.execute("BEGIN IMMEDIATE")
            (_create if create else _check_format)(db, path)
            ledger = Ledger(db)
            before = dict(vars(ledger.counts))
            yield ledger
            if vars(ledger.counts) != before:
                ledger.put("counts", vars(ledger.counts))
            db.execute("COMMIT")
    except sqlite3.OperationalError as error:
        raise OSError(f"Cannot use {path}: {error}. Nothing was changed") from error
    except (sqlite3.DatabaseError, zlib.error) as error:
        raise ValueError(f"{path} is damaged or is not a campaign's ledger: {error}") from error


def _create(db: sqlite3.Connection, path: Path) -> None:
    if db.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise ValueError(f"{path.parent} already holds a campaign. Choose another folder")
    for statement in _TABLES.split(";"):
        db.execute(statement)
    db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _check_format(db: sqlite3.Connection, path: Path) -> None:
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise ValueError(f"{path} is not a campaign's ledger. If `start` was cut short, repeat it")
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade sfv-gym"
        )


class Ledger:
    """The tables, within one transaction. Cards are numbered from 0, views and batches from 1."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.counts = Counts(**self.get("counts") or {})

    def get(self, name: str) -> Any:
        row = self._db.execute("SELECT json FROM entries WHERE name = ?", (name,)).fetchone()
        return row and json.loads(row[0])

    def put(self, name: str, value: object) -> None:
        self._db.execute("REPLACE INTO entries VALUES (?, ?)", (name, json.dumps(value)))

    @property
    def first_budget(self) -> int:
        """The budget that the campaign began with."""
        return int(self.get("first_budget") or self.counts.budget)

    def set_budget(self, budget: int) -> None:
        self.put("first_budget", self.first_budget or budget)
        self.counts.budget = budget

    def card_ids(self) -> list[str | int]:
        """The id of every card that there has been."""
        return [row[0] for row in self._db.execute("SELECT id FROM cards ORDER BY card")]

    def card_features(self, cards: Ints, width: int) -> Floats:
        """Their features. A card that left before a tag came has 0 for it."""
        features = np.zeros((len(cards), width))
        query = "SELECT key, features_float32 FROM json_each(?) JOIN cards ON card = value"
        for row, blob in self._db.execute(query, (json.dumps(cards.tolist()),)):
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
        self._db.executemany("REPLACE INTO cards VALUES (?, ?, ?)", rows)
        self.counts.catalogue += 1
        row = self.counts.catalogue, time.time(), np.packbits(np.bincount(cards) > 0).tobytes()
        self._db.execute("INSERT INTO catalogues VALUES (?, ?, ?)", row)

    def live(self, catalogue: int, n_cards: int) -> Bools:
        """Which of the first `n_cards` cards were in that catalogue."""
        query = "SELECT live_bits FROM catalogues WHERE catalogue = ?"
        (blob,) = self._db.execute(query, (catalogue,)).fetchone()
        return np.unpackbits(np.frombuffer(blob, np.uint8), count=n_cards).astype(bool)

    def set_earlier_log(self, users: Floats, cards: Ints, rewards: Floats) -> None:
        blobs = list(map(_pack, (users, cards, rewards), _LOG_TYPES))
        self._db.execute("INSERT INTO earlier_log VALUES (?, ?, ?)", blobs)
        self.counts.earlier = len(cards)

    def earlier_log(self, latest: int) -> tuple[Floats, Ints, Floats]:
        """The users' features, cards and rewards of the `latest` views of the log."""
        if not latest:
            return np.empty((0, 0)), np.empty(0, np.intp), np.empty(0)
        blobs = self._db.execute("SELECT * FROM earlier_log").fetchone()
        users, cards, rewards = map(_unpack, blobs, _LOG_TYPES)
        return users.reshape(len(cards), -1)[-latest:], cards[-latest:], rewards[-latest:]

    def choose_ids(self, identity: object) -> None:
        """Before the first view, give the campaign a range of ids that follows from `identity`."""
        digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
        self.counts.id_offset = _ID_OFFSETS[int(digest, 16) % len(_ID_OFFSETS)]
        self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def add_batch(
        self, features: Floats, exclusions: Exclusions, columns: Mapping[str, NDArray[Any]]
    ) -> range:
        """Add views, and give their numbers. `columns` fill the table `views`."""
        counts, run = self.counts, self._db.execute
        views = range(counts.views + 1, counts.views + 1 + len(features))
        if not views:
            return views
        counts.views += len(views)
        counts.batches += 1
        row = views.start, counts.batches, len(views), time.time(), counts.catalogue
        run("INSERT INTO batches VALUES (?, ?, ?, ?, ?, 0, NULL)", row)
        insert = f"INSERT INTO views (view, {', '.join(columns)}) VALUES (?{', ?' * len(columns)})"
        for start in range(0, len(views), PIECE):
            piece = slice(start, start + PIECE)
            cells = (column[piece].tolist() for column in columns.values())
            self._db.executemany(insert, zip(views[piece], *cells, strict=True))
            blobs = _pack(features[piece], "<f4"), _pack(exclusions.within(piece).keys, "<i8")
            run("INSERT INTO pieces VALUES (?, ?, ?, ?)", (views[start], len(views[piece]), *blobs))
        return views

    def set_best(self, views: Ints, cards: Ints) -> None:
        rows = zip(cards.tolist(), views.tolist(), strict=True)
        self._db.executemany("UPDATE views SET best = ? WHERE view = ?", rows)

    def rewards(self, views: Ints) -> Floats:
        """The reward on record for each view, or NaN."""
        query = "SELECT key, reward FROM json_each(?) JOIN rewards ON view = value"
        rows = self._db.execute(query, (json.dumps(views.tolist()),))
        found = np.fromiter(rows, [("place", np.intp), ("reward", float)])
        rewards = np.full(len(views), np.nan)
        rewards[found["place"]] = found["reward"]
        return rewards

    def add_rewards(self, views: Ints, rewards: Floats) -> int:
        """Record rewards for sorted views that had none, and say how many were already settled."""
        rows = zip(views.tolist(), rewards.tolist(), strict=True)
        self._db.executemany("INSERT INTO rewards VALUES (?, ?)", rows)
        done = late = 0
        while done < len(views):
            first, size, settled = self._db.execute(
                "SELECT first_view, views, settled IS NOT NULL FROM batches WHERE first_view <= ? "
                "ORDER BY first_view DESC LIMIT 1",
                (int(views[done]),),
            ).fetchone()
            count = int(views.searchsorted(first + size)) - done
            update = "UPDATE batches SET reported = reported + ? WHERE first_view = ?"
            self._db.execute(update, (count, first))
            done, late = done + count, late + count * settled
        self.counts.recorded += len(views)
        self.counts.silent -= late
        self.counts.late += late
        return late

    def settle(self, wait: float) -> None:
        """Settle the batches that are complete, or were assigned more than `wait` seconds ago."""
        select = "SELECT first_view, views, reported, time FROM batches {} ORDER BY first_view"
        due, deadline = {}, time.time() - wait
        with closing(self._db.execute(select.format("WHERE settled IS NULL"))) as waiting:
            for first, views, reported, assigned in waiting:
                if reported < views and assigned > deadline:
                    break
                due[first] = views, reported
        ready = select.format(f"INDEXED BY ready WHERE {_LARGE_AND_COMPLETE}")
        due |= {row[0]: row[1:3] for row in self._db.execute(ready)}
        for first, (views, reported) in due.items():
            self.counts.settled += views
            self.counts.silent += views - reported
            update = "UPDATE batches SET settled = ? WHERE first_view = ?"
            self._db.execute(update, (self.counts.settled, first))

    def waiting_cards(self) -> Ints:
        """The cards of the views that have not settled."""
        rows = self._db.execute(
            "SELECT DISTINCT card FROM batches CROSS JOIN views "
            "ON view BETWEEN first_view AND first_view + views - 1 WHERE settled IS NULL"
        )
        return np.array([card for (card,) in rows], np.intp)

    def settled_views(self, after: int, width: int) -> Views:
        """The views that took `counts.settled` past `after`, in whole pieces."""
        place = "settled - b.views + p.first_view + p.views - b.first_view"
        return self._read(f"settled > :after AND {place} > :after", {"after": after}, width)

    def mostly_reported(self, share: float) -> range:
        """The most views from the first on, in whole batches, of which `share` have reported."""
        (last,) = self._db.execute(
            "SELECT coalesce(max(last), 0) FROM (SELECT first_view + views - 1 AS last, "
            "sum(reported) OVER (ORDER BY first_view) AS so_far FROM batches) "
            "WHERE so_far >= ? * last",
            (share,),
        ).fetchone()
        return range(1, last + 1)

    def views(self, numbers: range, width: int) -> Views:
        """The views of the pieces that begin among these numbers."""
        first = "SELECT max(first_view) FROM batches WHERE first_view <= :low"
        where = f"b.first_view BETWEEN ({first}) AND :high AND p.first_view BETWEEN :low AND :high"
        return self._read(where, {"low": numbers.start, "high": numbers.stop - 1}, width)

    def batch(self, number: int) -> range:
        """The numbers of its views."""
        query = "SELECT first_view, first_view + views FROM batches WHERE batch = ?"
        return range(*self._db.execute(query, (number,)).fetchone())

    def user_ids(self, first: int, last: int) -> list[str | int]:
        query = "SELECT user FROM views WHERE view BETWEEN ? AND ? ORDER BY view"
        return [row[0] for row in self._db.execute(query, (first, last))]

    def _read(self, where: str, values: Mapping[str, int], width: int) -> Views:
        def inside(table: str) -> str:
            return f"BETWEEN {table}.first_view AND {table}.first_view + {table}.views - 1"

        # CROSS JOIN fixes the order of the loops, so that only the chosen batches are touched.
        pieces = f"batches b CROSS JOIN pieces p ON p.first_view {inside('b')}"
        rows = self._db.execute(
            f"SELECT {', '.join(RECORD.names or ())} FROM {pieces} CROSS JOIN views "
            f"ON views.view {inside('p')} LEFT JOIN rewards USING (view) WHERE {where}",
            values,
        )
        records = np.fromiter(rows, RECORD)
        records = records[np.argsort(records["view"], kind="stable")]
        ids = np.ascontiguousarray(records["view"])
        users, keys = np.empty((len(records), width), np.float32), [Exclusions().keys]
        query = f"SELECT p.* FROM {pieces} WHERE {where}"
        for first, size, features, exclusions in self._db.execute(query, values):
            row = int(ids.searchsorted(first))
            users[row : row + size] = _unpack(features, "<f4").reshape(size, width)
            if exclusions:
                keys.append(_unpack(exclusions, "<i8") + (row << 32))
        return Views(records, users, Exclusions(np.sort(np.concatenate(keys), kind="stable")))


def _pack(values: NDArray[Any], dtype: str) -> bytes:
    return zlib.compress(values.astype(dtype, copy=False).tobytes(), 1) if values.size else b""


def _unpack(blob: bytes, dtype: str) -> NDArray[Any]:
    return np.frombuffer(zlib.decompress(blob), dtype)
