"""Agents that go wrong in each way that an agent can."""

import os
import re
import sys
import time
from pathlib import Path

import numpy as np

from sfv_gym import Agent, Recommendation


class Dice(Agent):
    """Draws from NumPy's global generator, prints, and stops after `patience` + seed samples."""

    batch_size = 1

    def __init__(self, problem, *, seed=None, patience=1_000):
        super().__init__(problem, seed=seed)
        self.seed, self.left = seed, patience + seed
        self.totals = np.zeros(len(problem.target_cards))
        print("Dice is ready")

    @property
    def done(self):
        return self.left <= 0

    def act(self, users):
        return np.random.randint(len(self.totals), size=np.shape(users)[:-1])  # noqa: NPY002

    def observe(self, users, actions, rewards, info=None):
        np.add.at(self.totals, actions, rewards)
        self.left -= np.size(actions)

    def recommend(self, users):
        return Recommendation.from_scores(np.tile(self.totals, (len(users), 1)), self.problem)


class Raises(Dice):
    def act(self, users):
        raise RuntimeError("=out of ideas")


class Exits(Dice):
    def act(self, users):
        sys.exit(0)


class Hangs(Dice):
    def act(self, users):
        re.match("(a*)*b", "a" * 100)  # compiled code that never lets go of the interpreter


class Crashes(Dice):
    def act(self, users):
        os._exit(7)


class Gated(Dice):
    """On seed 1, writes its process id to `waiting` and waits until the file `gate` is gone."""

    def __init__(self, problem, *, seed=None, folder="."):
        super().__init__(problem, seed=seed)
        if seed == 1 and Path(folder, "gate").exists():
            Path(folder, "pid").write_text(str(os.getpid()))
            Path(folder, "pid").replace(Path(folder, "waiting"))
            while Path(folder, "gate").exists():
                time.sleep(0.02)
