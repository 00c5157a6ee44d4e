import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import pytest

import sfv_gym
from agents import Uniform
from sfv_gym.bench import load_results
from sfv_gym.cli import main

GATED = ["--world", "tiny.npz", "--agents", "moody.py:Gated", "--seeds", "3", "--workers", "1"]
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def finish_gated(desk, out="out"):
    return desk.bench("default", world="tiny.npz", agents=["moody.py:Gated"], seeds=3, out=out)


def test_a_row_is_the_run_that_it_describes(desk):
    table = {"world": "circle", "world_seed": "seed", "budget": 40}
    results = desk.bench({"environments": [table], "agents": ["Uniform"], "seeds": [3, 5]})
    assert list(results.frame["world_seed"]) == [3, 5]
    for row in results.frame.to_dict("records"):
        env = gym.make(row["env"], **table | {"world_seed": row["seed"]})
        for steps, found in (
            (40, row),
            (10, results.curves.query(f"seed == {row['seed']}").iloc[0]),
        ):
            agent = Uniform(env.unwrapped.problem, seed=row["seed"])
            expected = sfv_gym.run(env, agent, seed=row["seed"], steps=steps).metrics
            assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert len(results.floors) == 2


def test_any_number_of_workers_and_any_order_give_the_same_table(desk):
    both = desk.study(["Uniform", "moody.py:Dice"], seeds=4)
    desk.bench(both, workers=2, out="whole")
    desk.bench(desk.study())
    desk.bench(both)
    assert desk.rows() == desk.rows("whole")
    assert len({row["exploration_regret"] for row in desk.rows()}) == 8
    assert desk.stored() == 8


def test_a_changed_experiment_shows_no_old_row_and_loses_none(desk):
    for budget in (20, 30, 20):
        desk.bench(desk.study(), budget=budget)
        assert [row["samples"] for row in desk.rows()] == [str(budget)] * 2
    assert desk.stored() == 4


def test_others_get_the_samples_that_the_leader_used(desk):
    leader = {"agent": "moody.py:Dice", "name": "Leader", "patience": 10}
    frame = desk.bench(desk.study(["Uniform", leader], budget_from="Leader")).frame
    assert list(frame["samples"]) == [10, 11, 10, 11]
    assert list(frame["budget"]) == [10, 11, 60, 60]
    failed = desk.bench(desk.study(["Uniform", "moody.py:Raises"], budget_from="Raises")).failures
    assert "sets its budget failed" in failed["error"][0]


def test_no_budget_is_shortened_under_drift(desk):
    world = {"world": "single", "drift": "sudden"}
    with pytest.raises(ValueError, match="under drift"):
        desk.bench({"environments": [world], "agents": ["Uniform", "AAT"], "budget_from": "AAT"})


def test_agents_that_fail_are_recorded_while_the_others_finish(desk, capsys, rough_figures):
    names = [f"moody.py:{name}" for name in ("Raises", "Exits", "Hangs", "Crashes", "Dice")]
    options = ["--world", "tiny.npz", "--seeds", "1", "--workers", "1", "--time-limit", "1"]
    assert main(["bench", *options, "--agents", *names, "--out", "out"]) == 1
    assert [(row["agent"], row["status"], row["error"]) for row in desk.rows()] == [
        ("Raises", "failed", "RuntimeError: =out of ideas"),
        ("Exits", "failed", "SystemExit: 0"),
        ("Hangs", "failed", "It ran past the time limit of 1 s"),
        ("Crashes", "failed", "Its worker died, with exit status 7"),
        ("Dice", "ok", ""),
    ]
    for stack in load_results("out").failures["traceback"][:3]:
        assert re.search(r'moody.py", line \d+,? in act', stack)
    assert "sfv_gym" not in load_results("out").failures["traceback"][0]
    assert "raise RuntimeError" in capsys.readouterr().err
    assert "raise RuntimeError" in Path("out/report.html").read_text(encoding="utf-8")


@posix
@pytest.mark.parametrize(("how", "status"), [("SIGKILL", -9), ("SIGINT", 130)])
def test_a_stopped_command_leaves_no_worker_and_resumes(desk, how, status):
    Path("gate").touch()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    command = desk.start("-m", "sfv_gym", "bench", *GATED, "--out", "out")
    signal.signal(signal.SIGINT, before)
    worker = desk.held_worker()
    desk.wait_for(lambda: len(desk.rows()) == 1)
    command.send_signal(getattr(signal, how))
    assert command.wait() == status
    desk.wait_until_gone(worker)
    Path("gate").unlink()
    finish_gated(desk)
    finish_gated(desk, "whole")
    assert desk.rows() == desk.rows("whole")
    assert desk.stored() == 3


def test_a_second_command_waits_for_the_first(desk, caplog):
    Path("gate").touch()
    code = (
        "from sfv_gym.bench import run_experiment as go;"
        "go(world='tiny.npz', agents=['moody.py:Gated'], seeds=3, out='out', workers=1, report=0)"
    )
    first = desk.start("-c", code)
    desk.held_worker()
    with ThreadPoolExecutor() as background:
        second = background.submit(finish_gated, desk)
        try:
            desk.wait_for(lambda: "Waiting for another command" in caplog.text)
        finally:
            Path("gate").unlink()
    assert (first.wait(), len(second.result().frame), desk.stored()) == (0, 3, 3)


@posix
def test_a_full_disk_loses_only_the_run_in_hand(desk):
    code = (
        "import resource, sys; from sfv_gym.cli import main;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000)); sys.exit(main(sys.argv[1:]))"
    )
    words = [sys.executable, "-B", "-c", code, "bench", *GATED, "--out", "out"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 2
    assert "runs.jsonl" in done.stderr
    assert 0 < len(load_results("out").frame) < 3
    assert list(finish_gated(desk).frame["status"]) == ["ok"] * 3
    assert desk.stored() == 3


def test_a_line_cut_short_is_run_again(desk):
    desk.bench(desk.study())
    whole, journal = desk.rows(), Path("out/runs.jsonl")
    journal.write_bytes(journal.read_bytes()[:-50])
    desk.bench(desk.study())
    assert desk.rows() == whole
    assert len(load_results("out").frame) == 2


@pytest.mark.parametrize(
    "name",
    [
        "results.csv",
        "report.html",
        "manifest.json",
        "runs.jsonl",
        "figures/sets.pdf",
        "tables/verdict-1.tex",
    ],
)
def test_someone_else_s_files_are_left_alone(desk, name):
    theirs = Path("out", name)
    theirs.parent.mkdir(parents=True)
    theirs.write_text("precious")
    with pytest.raises(ValueError, match=theirs.name):
        desk.bench(desk.study())
    assert [path.read_text() for path in Path("out").rglob("*.*")] == ["precious"]


def test_a_script_s_own_class_runs_and_resumes(desk, monkeypatch):
    Path("script.py").write_text(
        "from moody import Dice\n"
        "from sfv_gym import World\n"
        "from sfv_gym.bench import run_experiment\n"
        "LIMIT = 5\n"
        "class Mine(Dice):\n"
        "    KINDS = {'ant', 'bee', 'cat', 'dog'}\n"
        "    done = property(lambda self: 1000 - self.left >= LIMIT)\n"
        "    def knows(self, kind):\n"
        "        return kind in {'ant', 'bee', 'cat', 'dog'}\n"
        "run_experiment(world=World.load('tiny.npz'), agents=[Mine], seeds=1, report=False)\n"
    )
    # The order of a set of strings depends on the process's hash seed.
    for hash_seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
        subprocess.run([sys.executable, "script.py"], check=True)
        assert [row["samples"] for row in desk.rows("results/default")] == ["5"]
        assert desk.stored("results/default") == 1


def test_a_package_s_agent_that_cannot_be_copied_is_scored_at_the_end(desk):
    Path("locking").mkdir()
    Path("locking/__init__.py").write_text("from .inner import Locked")
    Path("locking/inner.py").write_text(
        "import threading\n"
        "from moody import Dice\n"
        "class Locked(Dice):\n"
        "    def act(self, users):\n"
        "        self.lock = threading.Lock()\n"
        "        return super().act(users)\n"
    )
    results = desk.bench(desk.study(["moody.py:Dice", "locking:Locked"], seeds=1))
    assert list(results.curves["step"]) == [15, 30, 45, 60, 60]
    assert results.frame["exploration_regret"].round(6).nunique() == 1


def test_a_worker_with_another_release_is_refused(desk, monkeypatch):
    monkeypatch.setattr("sfv_gym.bench.running.pool.__version__", "0.0.1")
    with pytest.raises(ValueError, match=r"was planned with 0\.0\.1"):
        desk.bench(desk.study(), workers=1)


def test_torch_is_seeded_for_an_agent_that_imports_it_late(desk):
    pytest.importorskip("torch")
    Path("late.py").write_text(
        "from moody import Dice\n"
        "class Late(Dice):\n"
        "    def act(self, users):\n"
        "        import torch\n"
        "        return torch.randint(8, users.shape[:-1]).numpy()\n"
    )
    agents = ["late.py:Late", {"agent": "late.py:Late", "patience": 999}]
    frame = desk.bench(desk.study(agents, seeds=1), workers=1).frame
    assert frame["exploration_regret"].nunique() == 1
