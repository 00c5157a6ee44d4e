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
        with self._explained():
            db = sqlite3.connect(self.path, _TRY, isolation_level=None, check_same_thread=False)
        try:
            self._db, self._inode = db, self.path.stat().st_ino
            with self._explained():
                self._patiently(db, "SELECT count(*) FROM sqlite_master")
                db.execute("PRAGMA trusted_schema = OFF")
                db.execute("PRAGMA synchronous = FULL")
                outdated = not (create or formats.is_current(db, self.path))
                # With a write-ahead log, reading and learning never hold up a command that writes.
                self._patiently(db, "PRAGMA journal_mode = WAL")
            if create or outdated:
                with self._begun(db, "BEGIN IMMEDIATE", keep_open=create):
                    if create:
                        formats.create(db, self.path)
                    elif not formats.is_current(db, self.path):
                        formats.upgrade(db)
            yield db
        finally:
            self._db = None
            db.close()

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[Ledger]:
        """The ledger at one moment. All of the block's changes are kept, or none.

        One that may `write` waits for any other that does. One within another is a part of it.
        """
        with self._lock, self.connected() as db:
            if self._ledger:
                yield self._ledger
                return
            with self._begun(db, "BEGIN IMMEDIATE" if write else "BEGIN"):
                ledger = Ledger(db)
                self.settings = self.settings or ledger.get("settings")
                if (self._inode, self.settings) != (
                    self.path.stat().st_ino,
                    ledger.get("settings"),
                ):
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

    def copy_to(self, path: Path) -> None:
        """Write the ledger as it is at one moment to a file that needs no other."""
        with self.transaction(write=False) as ledger, closing(sqlite3.connect(path)) as copy:
            ledger.db.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")

    @contextmanager
    def _begun(self, db: sqlite3.Connection, begin: str, keep_open: bool = False) -> Iterator[None]:
        with self._explained():
            if not db.in_transaction:
                self._patiently(db, begin)
            try:
                yield
                if not keep_open:
                    db.commit()
            except BaseException:
                db.rollback()
                raise

    def _patiently(self, db: sqlite3.Connection, statement: str) -> None:
        began, told = time.monotonic(), False
        while True:
            try:
                db.execute(statement).fetchall()
                return
            except sqlite3.OperationalError as error:
                waited = time.monotonic() - began
                if "locked" not in str(error) or waited > _PATIENCE:
                    raise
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
