import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from sfv_gym.bench import load_results

STORED = Path(__file__).with_name("data") / "format-1"


def reach(results, agent):
    return results.frame.query(f"agent == {agent!r}")["reach"].to_numpy()


@pytest.mark.parametrize("folder", ["format-1", "format-2", "format-3"])
def test_stored_results_still_open(folder):
    results = load_results(STORED.with_name(folder))
    lines = [*map(json.loads, (results.folder / "runs.jsonl").read_text().splitlines())]
    assert sorted(results.frame["reach"]) == sorted(line["metrics"]["reach"] for line in lines)
    assert list(results.frame["agent"]) == ["RandomVisits"] * 3 + ["Greedy"] * 3
    assert list(results.curves["step"]) == [5, 10] * 6


def test_a_new_experiment_in_a_folder_of_format_1_loses_no_run(desk):
    shutil.copytree(STORED, "out")
    desk.bench(desk.study())
    assert Path("out/runs.jsonl").read_bytes().startswith((STORED / "runs.jsonl").read_bytes())
    assert len(load_results("out").frame) == 2
    desk.bench(desk.study(), seeds=1)
    (kept,) = Path("out").glob("sfv-gym-*")
    assert load_results(kept).frame.equals(load_results(STORED).frame)


def test_intervals_are_student_s():
    results = load_results(STORED)
    row = results.summary().query("agent == 'Greedy' and metric == 'reach'").iloc[0]
    expected = stats.ttest_1samp(reach(results, "Greedy"), 0).confidence_interval(0.95)
    assert (row.low, row.high) == pytest.approx(tuple(expected))


def test_differences_are_paired_by_seed():
    results = load_results(STORED)
    ours, theirs = reach(results, "RandomVisits"), reach(results, "Greedy")
    row = results.differences("reach").query("agent == 'RandomVisits'").iloc[0]
    expected = stats.ttest_rel(ours, theirs).confidence_interval(0.95)
    assert (row.low, row.high) == pytest.approx(tuple(expected))
    verdict = results.verdict()
    assert list(verdict["agent"]) == ["Greedy", "RandomVisits"]
    assert list(verdict["gap"]) == pytest.approx([0, np.mean(ours - theirs)])
    assert verdict["p_value"][1] == pytest.approx(stats.ttest_rel(ours, theirs).pvalue)


def test_other_folders_are_refused(tmp_path):
    with pytest.raises(ValueError, match="holds no results"):
        load_results(tmp_path)
    manifest = shutil.copytree(STORED, tmp_path / "copy") / "manifest.json"
    for text, message in (('{"sfv_gym_results": 9}', "has version 9"), ("[", "damaged")):
        manifest.write_text(text)
        with pytest.raises(ValueError, match=message):
            load_results(manifest.parent)
