import csv
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from sfv_gym import World

AGENTS = Path(__file__).with_name("data") / "moody.py"


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """A current folder with a tiny saved world and a file of agents."""
    monkeypatch.chdir(tmp_path)
    desk = Desk()
    desk.save_world()
    Path("moody.py").write_text(AGENTS.read_text())
    yield desk
    for process in desk.started:
        process.kill()
        process.wait()


class Desk:
    def __init__(self):
        self.started = []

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
        from sfv_gym.bench import run_experiment

        usual = {"out": "out", "workers": 1, "progress": False, "report": False}
        return run_experiment(study, **usual | options)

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
