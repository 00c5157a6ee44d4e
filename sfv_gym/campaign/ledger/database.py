"""The ledger's file: its connection, its write lock and its backups."""

from __future__ import annotations

import logging
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sfv_gym.campaign.files.ids import CardIds
from sfv_gym.campaign.ledger import formats
from sfv_gym.campaign.ledger.ledger import Ledger

FILE = "ledger.sqlite"
_PATIENCE = 3_600  # seconds to wait for another command to finish,
_QUIET = 2  # of which so many pass without a word
_TRY = 0.1  # seconds at a time, since SQLite does not notice Ctrl-C while it waits


class Database:
    """The ledger of the campaign in `folder`. One thread uses it at a time.

    Attributes:
        settings: The campaign's, as stored. Once known, any others are another campaign's.
    """

    def __init__(self, folder: Path, settings: object = None) -> None:
        self.path, self.settings = folder / FILE, settings
        self._db: sqlite3.Connection | None = None
        self._ledger: Ledger | None = None
        self._inode, self._lock = 0, threading.RLock()
        self._known_cards: dict[object, CardIds] = {}

    @contextmanager
    def connected(self, *, create: bool = False) -> Iterator[sqlite3.Connection]:
        """Keeps one connection for all transactions of the block, which makes them quicker."""
        if self._db:
            yield self._db
            return
        if not (create or self.path.is_file()):
            raise ValueError(
                f"{self.path.parent} holds no campaign: it has no {FILE}. Start one first"
            )
        with (
            self._explained(),
            closing(sqlite3.connect(self.path, timeout=_TRY, check_same_thread=False)) as db,
        ):
            db.isolation_level = None
            self._patiently(db, "SELECT count(*) FROM sqlite_master")
            db.execute("PRAGMA trusted_schema = OFF")
            db.execute("PRAGMA synchronous = FULL")
            outdated = not (create or formats.is_current(db, self.path))
            # With a write-ahead log, reading and learning never hold up a command that writes.
            self._patiently(db, "PRAGMA journal_mode = WAL")
            if create or outdated:
                self._patiently(db, "BEGIN IMMEDIATE")
            if create:  # the tables are committed with the block's first transaction
                formats.create(db, self.path)
            elif outdated:
                formats.upgrade(db, self.path)
                db.commit()
            self._db, self._inode = db, self.path.stat().st_ino
            try:
                yield db
            finally:
                self._db = None

    @contextmanager
    def transaction(self, *, write: bool = True, wait: bool = True) -> Iterator[Ledger]:
        """The ledger at one moment. All of the block's changes are kept, or none.

        One that may `write` waits for any other that does or, unless it may `wait`, raises
        `TimeoutError`. One within another is a part of it.
        """
        with self._lock:
            if self._ledger:
                yield self._ledger
                return
            with self.connected() as db, self._explained(), db:
                if not db.in_transaction:
                    self._patiently(db, "BEGIN IMMEDIATE" if write else "BEGIN", wait)
                ledger = Ledger(db, self._known_cards)
                settings = ledger.get("settings")
                self.settings = self.settings or settings
                if self.settings != settings or self._inode != self.path.stat().st_ino:
                    raise ValueError(
                        f"The campaign in {self.path.parent} was replaced after it had been "
                        "opened. Open it again"
                    )
                self._ledger = ledger
                try:
                    yield ledger
                finally:
                    self._ledger = None
                ledger.save_counts()

    def checkpoint(self) -> int:
        """Copy the write-ahead log into the file, as far as no reader still needs the old pages.

        The result is the log's length in pages.
        """
        with self._lock, self.connected() as db, self._explained():
            return int(db.execute("PRAGMA wal_checkpoint").fetchall()[0][1])

    def copy_to(self, path: str) -> None:
        """Write the ledger as it is at one moment to a file that needs no other."""
        with self.transaction(write=False) as ledger, closing(sqlite3.connect(path)) as copy:
            ledger.db.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")

    def _patiently(self, db: sqlite3.Connection, statement: str, wait: bool = True) -> None:
        began, told = time.monotonic(), False
        while True:
            try:
                db.execute(statement).fetchall()
                return
            except sqlite3.OperationalError as error:
                if "locked" not in str(error):
                    raise
            waited = time.monotonic() - began
            if waited > _PATIENCE or not wait:
                raise TimeoutError(f"Another command is using {self.path}. Nothing was changed")
            if waited > _QUIET and not told:
                told = True
                logging.getLogger("sfv_gym").warning("Waiting for another command on %s", self.path)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise OSError(f"Cannot use {self.path}: {error}. Nothing was changed") from error
        except (sqlite3.DatabaseError, zlib.error) as error:
            message = f"{self.path} is damaged or is not a campaign's ledger: {error}"
            raise ValueError(message) from error
