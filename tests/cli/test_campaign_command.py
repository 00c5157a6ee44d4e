import json
from pathlib import Path

import pandas as pd
import pytest

from sfv_gym.cli import main

START = "start c --cards cards.csv --card-id video --users users.csv --user-id user --budget 1e3"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("cards.csv").write_text("video\n=1+1\n<b>bold</b>\n007\n")
    Path("users.csv").write_text("user,age\n" + "".join(f"0{n},{n % 40}\n" for n in range(600)))

    def command(line, status=0):
        assert main(["campaign", *line.split()]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    command(f"{START} --silence zero --k 2 --seed 0 --agent Thompson")
    return command


def test_a_campaign_from_files(run):
    assert json.loads(run("status c --json"))["lift"] == {"value": 0, "low": None, "high": None}
    assert "not known yet" in run("status c")
    assert "order means nothing" in run("recommend c --users users.csv --out top.csv")
    Path("exclude.csv").write_text("user,video\n01,'=1+1\n")
    run("assign c --users users.csv --exclude exclude.csv --out shown.csv")
    shown = pd.read_csv("shown.csv", dtype=str)
    assert list(shown) == ["view_id", "user", "video", "probability"]
    assert shown.user.tolist() == [f"0{n}" for n in range(600)]
    assert set(shown.video) == {"'=1+1", "<b>bold</b>", "007"}
    run("shown c --out again.csv")
    assert Path("again.csv").read_bytes() == Path("shown.csv").read_bytes()

    shown["seconds"] = shown.video.map({"'=1+1": "9,5", "<b>bold</b>": "3,5", "007": "2"})
    shown.to_csv("feedback.csv", sep=";", index=False)
    assert "Recorded 600 rewards" in run("record c feedback.csv --reward seconds")
    assert "ignored 600 repeats" in run("record c feedback.csv --reward seconds")
    status = json.loads(run("status c --json"))
    assert (status["views"], status["recorded"], status["pending"]) == (600, 600, 0)
    assert status["lift"]["low"] < 9.5 - 5 < status["lift"]["high"]
    page = Path("c/status.html").read_text("utf-8")
    assert "&lt;b&gt;bold" in page
    assert "<b>" not in page
    assert "<img" in page

    assert "nothing" not in run("recommend c --users users.csv --exclude exclude.csv --out top.csv")
    top = pd.read_csv("top.csv", dtype=str)
    assert top.video[:4].tolist() == ["'=1+1", "<b>bold</b>", "<b>bold</b>", "007"]
    assert "200 of them are past the budget" in run("assign c --users users.csv --out shown.csv")
    run("budget c 2000")
    assert "past" not in run("assign c --users users.csv --out shown.csv")
    Path("cards.csv").write_text("video\n007\n8\n")
    assert "1 added, 2 removed" in run("cards c cards.csv")
    assert "1,800 views" in run("export c --out views.csv")


def test_a_campaign_of_feeds_with_a_guardrail_and_a_backup(run):
    options = "--silence zero --combine max --wait 0 --guardrail hate --aim earn"
    run(f"{START} {options}".replace(" c ", " d "))
    assert "1,200 views" in run("assign d --users users.csv --slots 2 --out shown.csv")
    shown = pd.read_csv("shown.csv", dtype=str).drop(columns="view_id")
    liked = 1 * (shown.video == "007")
    shown.assign(Click=liked, Hate=liked).to_csv("feedback.csv", index=False)
    assert "Recorded 1,200" in run("record d feedback.csv --reward click")
    Path("e").mkdir()
    run("backup d --out e/ledger.sqlite")
    status = json.loads(run("status e --json"))
    assert 0.4 < status["guardrails"]["hate"]["lift"]["low"] < 2 / 3
    assert status["advice"].startswith("The guardrail hate is clearly worse")
    assert "Do not switch" in Path("e/status.html").read_text("utf-8")


def test_a_day_may_bring_no_rows(run):
    Path("none.csv").write_text("view_id,click,user,age,video\n")
    assert "Recorded 0 rewards" in run("record c none.csv --reward click")
    assert "0 views" in run("assign c --users none.csv --out shown.csv")
    assert "600 views" in run("assign c --users users.csv --exclude none.csv --out shown.csv")
    assert "0 users" in run("recommend c --users none.csv --out top.csv")


def test_mistakes_are_named(run):
    assert "already holds a campaign" in run(f"{START} --silence lost", 2)
    assert "COL=KIND" in run(f"{START} --silence lost --kind age", 2)
    assert "Unknown column 'aeg'" in run(f"{START} --silence lost --kind aeg=log", 2)
    Path("feedback.csv").write_text("view_id;ms\n1;1.234\n")
    assert "ambiguous" in run("record c feedback.csv --reward ms", 2)
    assert "No views" in run("shown c --out shown.csv", 2)
    assert "'user'" in run("assign c --users cards.csv --out shown.csv", 2)


def test_size(run):
    line = "size --world appeal --lift 0.5 --seeds 2 --agent Thompson"
    found = json.loads(run(f"{line} --json"))
    assert f"needs about {found['views']:,} views" in run(line)
    assert "was not reached" in run(f"{line} --max-views 5")


def test_the_status_gives_a_guardrail_against_the_incumbent(run):
    Path("users.csv").write_text("user,usual\n1,007\n")
    run(f"{START} --silence zero --incumbent usual --guardrail hate".replace(" c ", " d "))
    assert "Lift in hate over the incumbent" in run("status d")


def test_an_option_for_a_table_may_be_repeated(run):
    Path("more.csv").write_text("user,age\nann,30\n")
    for name, card in ("a.csv", "007"), ("b.csv", "=1+1"):
        Path(name).write_text(f"user,video,click\nann,{card},1\n")
    tables = "--users more.csv --users users.csv --exclude a.csv --exclude b.csv"
    assert "601 users" in run(f"recommend c {tables} --out top.csv")
    assert pd.read_csv("top.csv").query("user == 'ann'").video.tolist() == ["<b>bold</b>"]
    assert "this command reads it" in run(f"assign c {tables} --out a.csv", 2)
    Path("new.csv").write_text("video\nnew\n")
    tables = "--cards new.csv --users more.csv --log a.csv --log b.csv --reward click"
    started = run(f"{START} --silence zero --agent Thompson {tables}".replace(" c ", " d "))
    assert "from 2 views" in started
    assert "with 4 cards" in started
