import numpy as np
import pandas as pd
import pytest

from sfv_gym.community import plan_reach
from sfv_gym.community.planning.visits import read_visits

LOG = "site,who,basket\nb,007,1\nb,007,1\nb,007,2\nb,7,\nb,7,\na,7,1\na,,3\na,NA,4\n,7,5\n"


def pairs(audience):
    return [*zip(audience.community, audience.person, audience.visits, strict=True)]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    return tmp_path / "log.csv"


def test_ids_are_text_repeats_are_kept_and_gaps_are_counted(path):
    audience = read_visits(path, community="site", member="who")
    assert audience.names == ("a", "b")
    assert pairs(audience) == [(0, 1, 1), (1, 0, 3), (1, 1, 2)]
    assert (audience.rows, audience.dropped) == (9, {"no member id": 2, "no community": 1})


def test_rows_of_one_basket_are_one_visit_in_a_file_or_a_frame(path):
    for log in (path, pd.read_csv(path, dtype={"who": str})):
        audience = read_visits(log, community="Site", member="who", visit="basket")
        assert pairs(audience) == [(0, 1, 1), (1, 0, 2), (1, 1, 2)]


def test_unusable_logs_and_columns_are_refused(path):
    with pytest.raises(ValueError, match="different columns"):
        read_visits(path, community="site", member="who", visit="WHO")
    path.write_text("site,who\na,\n,x\n")
    with pytest.raises(ValueError, match="No row"):
        read_visits(path, community="site", member="who")


@pytest.mark.parametrize(("other", "names"), [("EU", ("EU", "NA")), ("367", ("367",))])
def test_na_is_a_community_among_names_and_a_gap_among_numbers(path, other, names):
    path.write_text(f"site,who\nNA,1\n{other},2\nNULL,3\n")
    assert read_visits(path, community="site", member="who").names == names


def test_ids_and_names_match_across_files_however_they_were_saved(tmp_path):
    monday, tuesday = tmp_path / "monday.csv", tmp_path / "tuesday.csv"
    monday.write_text("site,who\nK\u00f6ln,7\nK\u00f6ln,8\n", "utf-8")
    tuesday.write_text("site,who\nKo\u0308ln,7.0\nKo\u0308ln,\n", "utf-8")
    audience = read_visits([monday, tuesday], community="site", member="who")
    assert (audience.names, pairs(audience)) == (("K\u00f6ln",), [(0, 0, 2), (0, 1, 1)])


def test_a_community_in_another_case_is_the_same_one():
    log = pd.DataFrame({"site": ["Köln", "Köln", "b", "Köln"] * 9, "basket": np.arange(36) // 2})
    log["who"] = log.basket % 7
    columns = {"community": "site", "member": "who", "visit": "basket", "budget": 12}
    clean = plan_reach(log, costs={"Köln": 1, "b": 2}, **columns)
    log.loc[[0, 7], "site"] = "KÖLN", "köln"
    typed = plan_reach(log, costs={"köln": 1, "B": 2}, **columns)
    pd.testing.assert_frame_equal(typed.to_frame(), clean.to_frame())
    assert typed.forecast({"KÖLN": 3}) == clean.forecast({"Köln": 3})
    assert (clean.notes, "'KÖLN', 'köln'" in typed.notes[0]) == ((), True)
    with pytest.raises(ValueError, match="disagree for: 'Köln'"):
        plan_reach(log, costs={"Köln": 1, "köln": 3, "b": 2}, **columns)


@pytest.mark.parametrize("unknown", [0, 600])
def test_a_plan_names_a_member_who_may_be_a_placeholder(unknown):
    who = np.r_[np.zeros(unknown, int), np.random.default_rng(0).integers(1, 500, 1_400)]
    log = pd.DataFrame({"site": np.arange(len(who)) % 2, "who": who})
    notes = plan_reach(log, community="site", member="who", budget=100).notes
    assert any("One member made 30%" in note for note in notes) == bool(unknown)
