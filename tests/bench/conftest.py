import csv
import json
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest

from sfv_gym import World
from sfv_gym.bench import runner
from sfv_gym.bench.running.execution import JobRunner

AGENTS = Path(__file__).with_name("data") / "moody.py"


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """A current folder with a tiny saved world and a file of agents."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    desk = Desk(monkeypatch)
    desk.save_world()
    Path("moody.py").write_text(AGENTS.read_text())
    yield desk
    for process in desk.started:
        process.kill()
        process.wait()


@pytest.fixture
def rough_figures(monkeypatch):
    """SVG files alone, for tests that do not look at the other formats."""
    from sfv_gym.bench.report import page

    monkeypatch.setattr(page, "FIGURE_FORMATS", ("svg",))


@contextmanager
def in_this_process(snapshots, workers):
    """Stands in for the workers in tests that are not about them, which spares their imports."""
    jobs = JobRunner(snapshots, Path("scratch"))

    def record(job):
        try:
            return json.loads(json.dumps(jobs.run(job, lambda: None)))
        except RuntimeError as error:
            return job.failure(f"RuntimeError: {error}", traceback.format_exc())

    yield lambda waiting: map(record, waiting)


class Desk:
    def __init__(self, monkeypatch):
        self.started, self._monkeypatch = [], monkeypatch

    def save_world(self, scale=1.0, **options):
        rng = np.random.default_rng(0)
        cards, users = rng.normal(size=(8, 3)), rng.normal(size=(200, 2))
        theta = scale * np.where(users[:, :1] > 0, [1, 0, 0], [0, 1, 0])
        world = World.with_targets(cards, cards, users, theta, budget=60, **options)
        world.save("tiny.npz")
        return world

    def study(self, agents=("moody.py:Dice",), arguments=None, **keys):
        table = {"world": "tiny.npz", **(arguments or {})}
        return {"environments": [table], "agents": list(agents), "seeds": 2} | keys

    def bench(self, study, **options):
        """Real workers are used if `workers` is given."""
        usual = {"out": "out", "progress": False, "report": False}
        with self._monkeypatch.context() as patch:
            if "workers" not in options:
                patch.setattr(runner, "local_backend", in_this_process)
            return runner.run_experiment(study, **usual | options)

    def start(self, *words, **options):
        self.started.append(subprocess.Popen([sys.executable, *words], **options))
        return self.started[-1]

    def rows(self, folder="out"):
        """results.csv, apart from the timings."""
        with Path(folder, "results.csv").open(newline="", encoding="utf-8") as file:
            return [row | {"seconds": ""} for row in csv.DictReader(file)]

    def stored(self, folder="out"):
        return len(Path(folder, "runs.jsonl").read_text().splitlines())

    def wait_for(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def held_worker(self):
        """The process in which the agent `Gated` waits for the file `gate` to go."""
        self.wait_for(Path("waiting").exists)
        return psutil.Process(int(Path("waiting").read_text()))

    def wait_until_gone(self, process):
        def gone():
            try:
                return process.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        self.wait_for(gone)
