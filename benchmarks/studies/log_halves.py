"""Whether a world fitted to half of KuaiRand's users predicts the other half's card means.

Run as `python benchmarks/studies/log_halves.py FOLDER`, where the folder has KuaiRand-Pure's
`log.csv` and its two feature tables. It prints the table of docs/logs.md.
"""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from sfv_gym.logs import fit_world

BANDS = {"100 or more": (100, np.inf), "10 to 30": (10, 30)}  # a video's views in the whole log


def two_way_means(log: pd.DataFrame, reward: str, prior_views: float) -> pd.Series:
    """The videos' means in an additive model, whose user levels `prior_views` shrink towards 0."""
    users, videos = (pd.factorize(log[key])[0] for key in ("user_id", "video_id"))
    rewards, levels = log[reward].to_numpy(float), np.zeros(users.max() + 1)
    for _ in range(100):
        means = np.bincount(videos, rewards - levels[users]) / np.bincount(videos)
        levels = np.bincount(users, rewards - means[videos]) / (np.bincount(users) + prior_views)
        levels -= levels[users].mean()
    return pd.Series(means, log.video_id.unique().astype(str))


def centred_means(log: pd.DataFrame, reward: str) -> pd.Series:
    """The videos' means, once each user's own mean is subtracted."""
    centred = log[reward] - log.groupby("user_id")[reward].transform("mean")
    return centred.groupby(log.video_id.astype(str)).mean() + log[reward].mean()


ADJUSTMENTS = {
    "least squares": partial(two_way_means, prior_views=0),
    "less each user's mean": centred_means,
    "levels shrunk by 1 view": partial(two_way_means, prior_views=1),
    "levels shrunk by 3 views": partial(two_way_means, prior_views=3),
    "levels shrunk by 10 views": partial(two_way_means, prior_views=10),
}


def one_split(folder: Path, log: pd.DataFrame, reward: str, seed: int) -> list[dict]:
    users = log.user_id.unique()
    first = log.user_id.isin(users[np.random.default_rng(seed).random(len(users)) < 0.5])
    tables = folder / "user_features_pure.csv", folder / "video_features_basic_pure.csv"
    names = {"user_id": "user_id", "card_id": "video_id", "reward": reward}
    world = fit_world(log[first], *tables, **names)
    fitted = pd.Series(world.means(slice(3_000)).mean(axis=0), world.card_ids)
    views, rows = log.video_id.astype(str).value_counts(), []
    for adjustment, adjusted in ADJUSTMENTS.items():
        own, other = (adjusted(half, reward) for half in (log[first], log[~first]))
        means = pd.DataFrame({"world": fitted, "own": own, "other": other, "views": views}).dropna()
        for band, limits in BANDS.items():
            some = means[means.views.between(*limits)]
            row = {"adjustment": adjustment, "reward": reward, "views": band}
            for source in ("world", "own"):
                row[f"{source} r"] = some[source].corr(some.other)
                row[f"{source} RMSE"] = np.sqrt(np.mean((some[source] - some.other) ** 2))
            rows.append(row)
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=3)
    args = parser.parse_args()
    log = pd.read_csv(args.folder / "log.csv").drop_duplicates()
    rows = [
        row
        for reward in ("is_click", "play_time_ms")
        for seed in range(args.splits)
        for row in one_split(args.folder, log, reward, seed)
    ]
    table = pd.DataFrame(rows).groupby(["adjustment", "reward", "views"]).mean()
    print(table.round(3).to_string())
