"""The ledger under a kill, a full disk and commands at once, and in later releases."""

import errno
import itertools
import json
import os
import shutil
import signal
import sqlite3
import sys
import threading
import traceback
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

from agents import Thompson
from sfv_gym import Campaign
from sfv_gym.campaign.ledger import database

resource = pytest.importorskip("resource", reason="these tests fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def spawn(work, *arguments):
    """The id of a child process, whose exit status is what `work` returns."""
    if child := os.fork():
        return child
    try:
        os._exit(work(*arguments) or 0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def exit_status(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def contents(folder):
    """The ledger's rows, but for the times, the ids and the cache's name."""
    queries = [f"* FROM {table}" for table in ("views", "cards", "pieces")]
    queries += ["view, reward FROM rewards"]
    queries += [
        "batch, reported, settled FROM batches",
        "* FROM entries WHERE name NOT IN ('cache', 'tallies')",
    ]
    with closing(sqlite3.connect(folder / "ledger.sqlite")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return [sorted(db.execute(f"SELECT {query}")) for query in queries]


def die_at(step):
    """Have this process killed just before that write, counting SQL statements and files."""
    steps, latest, connect = itertools.count(), [""], sqlite3.connect

    def count(action):
        if action != latest[0] and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)
        latest[0] = action

    def traced(*arguments, **options):
        db = connect(*arguments, **options)
        db.execute("PRAGMA cache_size = 1")  # so that uncommitted pages reach the file
        writes = ("INSERT", "UPDATE", "REPLACE", "COMMIT")
        db.set_trace_callback(lambda sql: sql.startswith(writes) and count(sql[:18]))
        return db

    sqlite3.connect = traced
    sys.addaudithook(lambda event, args: event in ("os.rename", "os.remove") and count(args[0]))


@pytest.fixture(params=["assign", "record", "set_cards"])
def scene(request, start, users, clicks, videos, tmp_path):
    """A function that makes a fresh copy of a campaign, a command, and the rows around it."""
    original = start()
    feedback = clicks(original.assign(users(1500)))

    def command(folder):
        campaign = Campaign.open(folder)
        if request.param == "assign":
            campaign.assign(users(1500), out=folder / "shown.csv")
        else:
            getattr(campaign, request.param)(feedback if request.param == "record" else videos[1:])

    def fresh():
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        return shutil.copytree(original.folder, tmp_path / "copy")

    command(done := fresh())
    return fresh, command, contents(original.folder), contents(done)


def test_a_kill_at_any_write_leaves_all_or_nothing(scene):
    fresh, command, before, after = scene
    outcomes = []
    for step in itertools.count():
        folder = fresh()
        status = exit_status(spawn(lambda n, where: die_at(n) or command(where), step, folder))
        if not status:
            break
        assert status == -signal.SIGKILL
        outcomes.append([before, after].index(contents(folder)))
        if not outcomes[-1]:
            assert not (folder / "shown.csv").exists()
            command(folder)
            assert contents(folder) == after
    assert outcomes.count(0) >= 4
    assert outcomes == sorted(outcomes)


def test_a_full_disk_changes_nothing(scene):
    fresh, command, before, after = scene

    def cramped(folder, room):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        try:
            command(folder)
        except OSError:
            return 2

    size, refused = (fresh() / "ledger.sqlite").stat().st_size, 0
    for room in (0, 10_000, 30_000, size, size + 8_192):
        if status := exit_status(spawn(cramped, folder := fresh(), room)):
            assert (status, contents(folder)) == (2, before)
            assert not [*folder.glob("shown.csv"), *folder.rglob("*.part")]
            command(folder)
            refused += 1
        assert contents(folder) == after
    assert refused >= 2


def test_views_are_kept_only_once_their_file_is_on_the_disk(start, users, tmp_path, monkeypatch):
    campaign, sizes = start(), []

    def full(file):
        sizes.append(os.fstat(file).st_size)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*shown\.csv"):
        campaign.assign(users(3), out=tmp_path / "shown.csv")
    assert (campaign.views, sizes[0] > 0) == (0, True)


def test_commands_at_once_lose_nothing_and_count_nothing_twice(start, users, clicks, tmp_path):
    campaign = start()
    feedback = clicks(campaign.assign(users(200)))

    def work(worker):
        mine = Campaign.open(campaign.folder)
        for turn in range(4):
            mine.record(feedback[50 * turn : 50 * turn + 50])
            shown = mine.assign(users(100), out=tmp_path / f"{worker}-{turn}.csv")
            mine.record(clicks(shown))

    assert [exit_status(child) for child in [spawn(work, n) for n in range(3)]] == [0, 0, 0]
    shown = pd.concat(map(pd.read_csv, tmp_path.glob("*.csv")))
    assert len({*shown.view_id, *feedback.view_id}) == 1400
    status = campaign.status()
    assert (status["views"], status["recorded"], status["repeats"]) == (1400, 1400, 400)
    (cache,) = (campaign.folder / "cache").iterdir()
    campaign.export(tmp_path / "views")
    assert Thompson.load(cache).samples == (~pd.read_csv(tmp_path / "views").held_out).sum()


def test_an_agent_that_cannot_be_saved_loses_nothing(start, users, clicks, monkeypatch, caplog):
    campaign = start()
    feedback = clicks(campaign.assign(users(400)))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: os.stat("no such file"))  # noqa: PTH116
        assert campaign.record(feedback).recorded == 400
    assert "not saved" in caplog.text
    for opened in campaign, Campaign.open(campaign.folder):
        assert opened.recommend(users(1)).video[0] == "c"


@pytest.mark.parametrize("reopened", [True, False])
def test_a_restored_backup_gives_no_id_again(start, users, clicks, tmp_path, reopened):
    campaign = start()
    kept = campaign.assign(users(100))
    with closing(sqlite3.connect(campaign.folder / "ledger.sqlite")) as other:
        other.execute("UPDATE views SET card = 0")  # a command that is still running
        campaign.backup(tmp_path / "backup")
    lost = campaign.assign(users(100))
    shutil.rmtree(campaign.folder)
    campaign.folder.mkdir()
    shutil.copy(tmp_path / "backup", campaign.folder / "ledger.sqlite")
    campaign = Campaign.open(campaign.folder) if reopened else campaign
    pd.testing.assert_frame_equal(campaign.shown(), kept)
    assert set(campaign.assign(users(100)).view_id).isdisjoint([*lost.view_id, *kept.view_id])
    with pytest.raises(ValueError, match="has not assigned"):
        campaign.record(clicks(lost))


def test_a_campaign_that_was_started_anew_is_not_written_by_the_old_object(start, users):
    old = start()
    shutil.rmtree(old.folder)
    new = start(silence="lost")
    with pytest.raises(ValueError, match="Open it again"):
        old.assign(users(5))
    assert new.views == 0


def test_a_command_that_waits_says_so_and_can_be_interrupted(start, users, monkeypatch, caplog):
    campaign = start()
    monkeypatch.setattr(database, "_QUIET", 0)
    monkeypatch.setattr(database, "_PATIENCE", 10)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with closing(sqlite3.connect(campaign.folder / "ledger.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            campaign.assign(users(5))
    signal.signal(signal.SIGINT, before)
    assert caplog.text.count("Waiting for another command") == 1
    assert campaign.views == 0


def test_what_is_not_a_campaign_is_refused(start, users, tmp_path):
    campaign = start()
    path = campaign.folder / "ledger.sqlite"
    with pytest.raises(ValueError, match="holds no campaign"):
        Campaign.open(tmp_path)
    with pytest.raises(ValueError, match="already holds a campaign"):
        start()
    for out, message in ((path, "is the campaign's ledger"), (tmp_path / "a/b", "that exists")):
        with pytest.raises(ValueError, match=message):
            campaign.assign(users(3), out=out)
    assert campaign.status()["views"] == 0
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 5")
    with pytest.raises(ValueError, match="format version 5"):
        Campaign.open(campaign.folder)
    path.write_text("view_id,reward\n" * 100)
    with pytest.raises(ValueError, match="is damaged"):
        Campaign.open(campaign.folder)


def test_a_campaign_of_format_1_opens_whole_and_goes_on(tmp_path):
    """Never write these files again: they stand for the campaigns that users have kept."""
    stored = shutil.copytree(Path(__file__).parent / "data" / "format-1", tmp_path / "stored")
    campaign = Campaign.open(stored)
    campaign.export(tmp_path / "now.csv")
    then, now = pd.read_csv(stored / "views.csv"), pd.read_csv(tmp_path / "now.csv")
    pd.testing.assert_frame_equal(now[list(then)], then)
    status = campaign.status()
    counts = {"views": 450, "pending": 110, "repeats": 5, "earlier_views": 20, "cards": 5}
    assert counts.items() <= status.items()
    assert -20 < status["lift"]["low"] < 9 - 4.2 < status["lift"]["high"] < 20
    user = pd.DataFrame({"user": [1], "age": [30], "town": ["Köln"], "usual": ["b"]})
    assert campaign.recommend(user).video.tolist() == ["d", "c"]
    views = [450, *campaign.assign(user).view_id]
    assert campaign.record(pd.DataFrame({"view_id": views, "reward": 1})).recorded == 2


def test_a_released_campaign_opens_with_its_default_agent_and_cache(tmp_path):
    """Never write these files again either. The young like c best, and the old like e."""
    stored = shutil.copytree(Path(__file__).parents[1] / "data/campaign-format-1", tmp_path / "c")
    campaign, then = Campaign.open(stored), json.loads((stored / "status.json").read_text())
    status = campaign.status()
    counts = {name: n for name, n in then["status"].items() if type(n) is int}
    assert counts.items() <= status.items()
    assert 0 < status["lift"]["low"] < 5 - 5 / 4 < status["lift"]["high"]
    pd.testing.assert_frame_equal(campaign.shown(), pd.read_csv(stored / "shown.csv"))
    users = pd.DataFrame({"user": [1, 2], "age": [20, 60], "usual": "b"})
    assert campaign.recommend(users).query("rank == 1").video.tolist() == ["c", "e"]
    assert campaign.record(pd.DataFrame({"view_id": range(551, 601), "reward": 3})).recorded == 50
    assert len(campaign.assign(users)) == 2
    assert campaign.status()["settled"] == 600


def test_a_campaign_of_format_3_is_rebuilt_from_its_earlier_log(tmp_path):
    """Nor this one. Only its log of 300 views shows that b is best, and 20 views are pending."""
    stored = shutil.copytree(Path(__file__).parents[1] / "data/campaign-format-3", tmp_path / "c")
    campaign, shown = Campaign.open(stored), pd.read_csv(stored / "shown.csv")
    pd.testing.assert_frame_equal(campaign.shown(), shown)
    assert campaign.recommend(pd.DataFrame({"user": [1], "age": 20})).video[0] == "b"
    assert campaign.record(shown.assign(y=1), "y").recorded == 20
    assert (campaign.status()["earlier_views"], campaign.status()["settled"]) == (300, 20)


def test_a_campaign_of_format_2_opens_whole_and_goes_on(tmp_path):
    """Nor these. The cards a to e earn 1, 3, 2, 6 and 3, and a tenth of the users exclude a."""
    stored = shutil.copytree(Path(__file__).parents[1] / "data/campaign-format-2", tmp_path / "c")
    campaign, then = Campaign.open(stored), json.loads((stored / "status.json").read_text())
    campaign.export(tmp_path / "now.csv")
    views, now = pd.read_csv(stored / "views.csv"), pd.read_csv(tmp_path / "now.csv")
    pd.testing.assert_frame_equal(now[list(views)], views)
    pd.testing.assert_frame_equal(campaign.shown(), shown := pd.read_csv(stored / "shown.csv"))
    status = campaign.status()
    assert {name: n for name, n in then.items() if type(n) is int}.items() <= status.items()
    for name, truth in (("lift", 2.95), ("lift_over_incumbent", 3)):
        assert 1.5 < status[name]["low"] < truth < status[name]["high"] < 4.5
    assert "1,200 views are from a release that learned from everyone" in status["advice"]
    with pytest.raises(ValueError, match="rounded"):
        campaign.record(pd.DataFrame({"view_id": shown.view_id[50:] // 8 * 8, "reward": 1}))
    assert campaign.record(shown[50:].drop(columns="view_id").assign(reward=3)).recorded == 50
    users = pd.DataFrame({"user": ["u1"], "age": 20, "usual": "b"})
    assert campaign.record(campaign.assign(users, slots=2).assign(reward=3)).recorded == 2
    assert campaign.status()["settled"] == 1302
