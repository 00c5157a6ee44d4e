"""The ledger's tables, and the way to them from those of earlier releases."""

from __future__ import annotations

import json
import sqlite3
import zlib
from pathlib import Path

from sfv_gym.campaign.views import FOLDS, person_numbers
from sfv_gym.tables import canonical_ids

FORMAT_VERSION = 4
SMALL_BATCH = 100  # views; `settling` says what it is for
LARGE_AND_COMPLETE = f"settled IS NULL AND reported = views AND views >= {SMALL_BATCH}"
_APPLICATION_ID = 0x53465643  # "SFVC"

_SINCE_FORMAT_1 = f"""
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
CREATE INDEX ready ON batches (first_view) WHERE {LARGE_AND_COMPLETE};
CREATE TABLE views (
    view INTEGER PRIMARY KEY, user NOT NULL, card INTEGER NOT NULL, probability REAL NOT NULL,
    allowed INTEGER NOT NULL,  -- how many cards could have been shown in its slot
    best INTEGER NOT NULL DEFAULT -1,  -- up to format 2, the card recommended at the time
    incumbent INTEGER NOT NULL  -- or -1
);
CREATE TABLE pieces (  -- of a batch: its users' features, and the keys of their `Exclusions`
    first_view INTEGER PRIMARY KEY, views INTEGER NOT NULL,
    features_zlib_float32 BLOB NOT NULL, exclusions_zlib_int64 BLOB NOT NULL
);
CREATE TABLE rewards (view INTEGER PRIMARY KEY, reward REAL NOT NULL);
CREATE TABLE earlier_log (
    users_zlib_float32 BLOB NOT NULL, cards_zlib_int64 BLOB NOT NULL,
    rewards_zlib_float64 BLOB NOT NULL
)
"""
_SINCE_FORMAT_3 = """
-- The ids that users see. A batch's go up from the first in equal steps.
ALTER TABLE batches ADD first_id INTEGER;
ALTER TABLE batches ADD id_step INTEGER NOT NULL DEFAULT 1;
CREATE UNIQUE INDEX ids ON batches (first_id);
-- How many of its views did not show the incumbent's card.
ALTER TABLE batches ADD departures INTEGER NOT NULL DEFAULT 0;
CREATE INDEX waiting ON batches (time) WHERE settled IS NULL;
ALTER TABLE views ADD position INTEGER NOT NULL DEFAULT 1;
ALTER TABLE views ADD person INTEGER;
-- Each view's list of exclusions. Where this is empty, each has its own.
ALTER TABLE pieces ADD lists_zlib_int64 BLOB;
-- When the reported event happened.
ALTER TABLE rewards ADD time REAL NOT NULL DEFAULT 0;
CREATE TABLE guardrails (
    view INTEGER, guardrail INTEGER, value REAL NOT NULL, time REAL NOT NULL,
    PRIMARY KEY (view, guardrail)
) WITHOUT ROWID;
-- The timed reports that have been added up, so that none is added twice.
CREATE TABLE summed (view INTEGER, report BLOB, PRIMARY KEY (view, report)) WITHOUT ROWID
"""
_SINCE_FORMAT_4 = "ALTER TABLE earlier_log ADD positions_zlib_int64 BLOB"


def create(db: sqlite3.Connection, path: Path) -> None:
    if db.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise ValueError(f"{path.parent} already holds a campaign. Choose another folder")
    for statement in f"{_SINCE_FORMAT_1};{_SINCE_FORMAT_3};{_SINCE_FORMAT_4}".split(";"):
        db.execute(statement)
    db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def is_current(db: sqlite3.Connection, path: Path) -> bool:
    """Whether it needs no upgrade. What is no ledger, or is of a later format, is refused."""
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise ValueError(f"{path} is not a campaign's ledger. If `start` was cut short, repeat it")
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade sfv-gym"
        )
    return bool(version == FORMAT_VERSION)


def upgrade(db: sqlite3.Connection, path: Path) -> None:
    """Bring a ledger of any earlier format to the current one."""
    if is_current(db, path):  # another command came first
        return
    if db.execute("PRAGMA user_version").fetchone()[0] < 3:
        _to_format_3(db)
    [(counts,)] = db.execute("SELECT json FROM entries WHERE name = 'counts'")
    zeros = zlib.compress(bytes(8 * json.loads(counts).get("earlier", 0)))
    db.execute(_SINCE_FORMAT_4)
    db.execute("UPDATE earlier_log SET positions_zlib_int64 = ?", (zeros,))
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _to_format_3(db: sqlite3.Connection) -> None:
    """From format 1, whose ids are the views' numbers, or 2, which adds an offset to those."""
    entries = {name: json.loads(text) for name, text in db.execute("SELECT * FROM entries")}
    counts, seed = entries["counts"], entries["settings"]["seed"]
    users = [user for (user,) in db.execute("SELECT DISTINCT user FROM views")]
    persons = dict(zip(users, person_numbers(canonical_ids(users), seed).tolist(), strict=True))
    for statement in _SINCE_FORMAT_3.split(";"):
        db.execute(statement)
    db.create_function("person_of", 1, persons.get)
    db.execute("UPDATE views SET person = person_of(user)")
    db.execute("UPDATE batches SET first_id = first_view + ?", (counts.pop("id_offset", 0),))
    if first := db.execute("SELECT person FROM views WHERE view = 1").fetchone():
        counts |= {"held_out": (first[0] + 1) % FOLDS, "before_holdout": counts["views"]}
    db.execute("UPDATE entries SET json = ? WHERE name = 'counts'", (json.dumps(counts),))
    # The saved agent has learned from the people who are now held out.
    db.execute("DELETE FROM entries WHERE name IN ('cache', 'first_budget')")
