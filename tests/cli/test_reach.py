import base64
import errno
import html
import json
import os
import re

import pandas as pd
import pytest

from sfv_gym.cli import main


@pytest.fixture
def reach(tmp_path, capsys):
    def run(content, *options):
        path = tmp_path / "visits.csv"
        path.write_bytes(content)
        status = main(["reach", str(path), "--community", "site", "--member", "who", *options])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


LOG = b"site,who\n" + b"a,1\na,2\na,3\n" * 9 + b"b,\nb\x1b[2J,4\n"


def test_the_answer_comes_first_and_then_what_was_left_out(reach):
    status, text = reach(LOG, "--budget", "2e1")
    assert status == 0
    assert re.match(r"Expected reach: \d+ people from 20 visits \(95% interval", text)
    assert re.search(r"^a +\d+ +27 +3 +3$", text, re.MULTILINE)
    assert "Rows left out for no member id: 1." in text
    assert "\x1b" not in text


def test_a_budget_far_beyond_the_log_is_flagged(reach):
    text = reach(LOG, "--budget", "1000")[1]
    assert text.startswith("Expected reach: at least")
    report = json.loads(reach(LOG, "--budget", "1000", "--json")[1])
    assert f"reach about {report['reach']:.0f}. A split by traffic would reach" in text
    assert report["lower_bound"]
    assert sum(row["planned_visits"] for row in report["communities"]) == 1_000


def test_a_target_with_costs_is_written_as_files_in_which_names_stay_text(reach, tmp_path):
    name, costs, out = "=<b>$x^$[red]\u4e2d", tmp_path / "costs.csv", tmp_path / "new" / "plan"
    log = "site,who\n" + "".join(f"a,{i % 30}\n{name},{i % 20}\n" for i in range(300))
    costs.write_text(f"Site;Cost;Max\na;1,5;\n{name};0,25;4\nmoon;1;\n", "utf-8")
    status, text = reach(log.encode(), "--target", "10", "--costs", str(costs), "--out", str(out))
    assert (status, name in text, "no visits to 'moon'" in text) == (0, True, True)
    plan = pd.read_csv(out / "plan.csv")
    assert plan[["community", "planned_visits", "spend"]].to_numpy().tolist() == [
        ["a", 8, 12],
        [f"'{name}", 4, 1],
    ]
    assert pd.read_csv(out / "overlaps.csv").shared_people.tolist() == [20]
    page = (out / "report.html").read_text("utf-8")
    assert (page.count("<img "), "<b>" in page, "http:" in page) == (3, False, False)
    assert text.splitlines()[0] in page


def test_an_input_is_never_overwritten(reach, tmp_path):
    costs = tmp_path / "plan.csv"
    costs.write_bytes(b"site,cost\na,1\nb\x1b[2J,1\n")
    status, text = reach(LOG, "--budget", "5", "--costs", str(costs), "--out", str(tmp_path))
    assert (status, "would overwrite" in text) == (2, True)


@pytest.mark.parametrize("name", ["plan.csv", "report.html"])
def test_only_an_earlier_plan_is_replaced(reach, tmp_path, name):
    out = tmp_path / "out"
    assert [reach(LOG, "--budget", n, "--out", str(out))[0] for n in "56"] == [0, 0]
    (out / name).write_text("my own")
    status, text = reach(LOG, "--budget", "5", "--out", str(out))
    assert (status, name in text, (out / name).read_text()) == (2, True, "my own")


def test_another_encoding_is_an_option(reach):
    content = "site;who\r\nKöln;1\r\n".encode("cp1252")
    assert "--encoding" in reach(content, "--budget", "1")[1]
    assert "Köln" in reach(content, "--budget", "1", "--encoding", "cp1252")[1]


@pytest.mark.parametrize(
    ("content", "budget", "cause"),
    [
        (b"", "5", "empty"),
        (b"site,who\n", "5", "no rows"),
        (b"site,user\na,1\n", "5", "'who'"),
        (LOG, "0", "budget"),
        (LOG, "2.5", "budget"),
    ],
)
def test_errors_are_one_line(reach, content, budget, cause):
    status, text = reach(content, "--budget", budget)
    assert (status, len(text.splitlines())) == (2, 1)
    assert cause in text


def test_a_doubtful_number_in_the_costs_can_be_settled(reach, tmp_path):
    (costs := tmp_path / "costs.csv").write_text('site,cost,min\na,1,"1,200"\n')
    options = b"site,who\na,1\na,2\n", "--budget", "100", "--costs", str(costs)
    assert "--decimal" in reach(*options)[1]
    assert "minimum visits to 'a' cost 1,200" in reach(*options, "--decimal", ".")[1]


@pytest.mark.parametrize("name", ["limit", "capacity", "Max visits", ""])
def test_a_column_of_numbers_that_is_not_understood_is_refused(reach, tmp_path, name):
    (costs := tmp_path / "costs.csv").write_text(f"site,cost,{name}\na,1,50\n")
    status, text = reach(b"site,who\na,1\na,2\n", "--budget", "100", "--costs", str(costs))
    assert (status, "is not understood" in text) == (2, True)


def test_row_numbers_and_remarks_in_the_costs_change_nothing(reach, tmp_path):
    (costs := tmp_path / "costs.csv").write_text(",site,cost,remark,max\n0,a,1,new in May,50\n")
    text = reach(b"site,who\na,1\na,2\n", "--budget", "100", "--costs", str(costs))[1]
    assert "from 50 visits" in text
    assert "were not used: 'remark'" in text


def test_a_disk_that_fills_leaves_the_earlier_plan_whole(reach, tmp_path, monkeypatch):
    out, room = tmp_path / "plan", iter(range(3))
    reach(LOG, "--budget", "5", "--out", str(out))
    before = {path.name: path.read_bytes() for path in out.iterdir()}

    def small_disk(file):
        if next(room, None) is None:  # after three of the five files
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", small_disk)
    status, text = reach(LOG, "--budget", "9", "--out", str(out))
    assert (bool(status), "No space" in text) == (True, True)
    assert {path.name: path.read_bytes() for path in out.iterdir()} == before


def test_the_page_can_be_sent_alone(reach, tmp_path):
    rows = "".join(f"a,{i % 500},{i}\n" * 2 + f"b,{i},{i}\n" for i in range(1_000))
    options = "--visit", "basket", "--budget", "500", "--out", str(tmp_path / "plan")
    reach(b"site,who,basket\n" + rows.encode(), *options)
    page = html.unescape((tmp_path / "plan" / "report.html").read_text("utf-8"))
    held = re.search(r'download="plan.csv" href="data:[^,]*,([^"]*)"', page)[1]
    assert base64.b64decode(held) == (tmp_path / "plan" / "plan.csv").read_bytes()
    assert re.search(r"Made on \d+ \w+ \d{4} from the visitor log .*visits.csv", page)
    assert "Read 3,000 rows: 2,000 visits" in page
    assert "rows with the same basket are one visit" in page
    # Every visit to b meets someone new.
    assert "20% more budget, 600 in all, would reach about 100 more" in page


def test_with_costs_the_plan_is_compared_with_a_split_by_traffic_over_cost(reach, tmp_path):
    (costs := tmp_path / "costs.csv").write_text("site,cost\na,1\nb,4\n")
    rows = "".join(f"a,{i}\nb,x{i}\n" for i in range(2_000))
    text = reach(b"site,who\n" + rows.encode(), "--budget", "800", "--costs", str(costs))[1]
    # Half of the money buys 400 visits to a, and the other half 100 to b. The plan buys 800 to a.
    assert "A split by traffic over cost would reach 500. The plan reaches 60.0% more." in text
