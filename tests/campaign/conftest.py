import time

import numpy as np
import pandas as pd
import pytest

from sfv_gym import Campaign

VIDEOS = pd.DataFrame({"video": list("abcdef"), "tags": ["pets", "news,pets", "news"] * 2})
RATES = {"a": 0.1, "b": 0.2, "c": 0.8, "d": 0.3, "e": 0.1, "f": 0.6, "new": 0.99}


def people(n):
    return pd.DataFrame({"user": np.arange(n), "age": 18 + np.arange(n) * 7 % 50})


@pytest.fixture
def users():
    return people


@pytest.fixture
def videos():
    return VIDEOS.copy()


@pytest.fixture
def start(tmp_path):
    """Starts a campaign on six videos, by default with a quick agent."""

    def started(name="campaign", **options):
        tables = {"cards": VIDEOS, "card_id": "video", "users": people(60), "user_id": "user"}
        rest = {"budget": 100_000, "silence": "zero", "k": 2, "seed": 0, "agent": "Thompson"}
        return Campaign.start(tmp_path / name, **tables | rest | options)

    return started


@pytest.fixture
def clicks():
    """The feedback on some shown views."""
    rng = np.random.default_rng(0)

    def feedback(shown):
        clicked = rng.random(len(shown)) < shown.video.map(RATES).to_numpy(float)
        return pd.DataFrame({"view_id": shown.view_id, "reward": clicked.astype(float)})

    return feedback


@pytest.fixture
def clock(monkeypatch):
    """The clock, which a test moves on by setting `hours`."""

    class Clock:
        hours, began = 0, time.time()

        def time(self):
            return self.began + 3600 * self.hours

    clock = Clock()
    monkeypatch.setattr(time, "time", clock.time)
    return clock
