import json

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


def test_the_report_has_sizes_a_split_and_what_was_left_out(reach):
    status, text = reach(LOG, "--budget", "2e1")
    assert status == 0
    assert text.splitlines()[1].split()[:7] == ["a", "27", "3", "3", "3", "to", "3"]
    assert "Rows left out for no member id: 1." in text
    assert "people from 20 visits" in text
    assert "\x1b" not in text


def test_a_budget_far_beyond_the_log_is_flagged(reach):
    assert "at least" in reach(LOG, "--budget", "1000")[1]
    report = json.loads(reach(LOG, "--budget", "1000", "--json")[1])
    assert report["lower_bound"]
    assert sum(row["planned_visits"] for row in report["communities"]) == 1_000
    assert [row["size_high"] for row in report["communities"]] == [3, None]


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
