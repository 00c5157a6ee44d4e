"""What feeds, a limit on loss and the aim to earn do, on KuaiRand's videos.

    python benchmarks/studies/campaign_feeds.py feeds|limit|earn|churn --kuairand FOLDER

A view of a video is one of its logged views, drawn again. `ten` is the lift of users' top ten: 0 is
random videos, and 1 the best. A campaign is a week, and its intervals are looked at every day.

- `feeds`: 12,000 clicks or none a day, as single views and as feeds of six with strong positions.
- `limit`: view times with `max_loss=0.1` and without, against a strong and a poor incumbent.
- `earn`: view times with a third of the videos replaced daily, beside plain Thompson sampling.
- `churn`: clicks with the same churn, and the fifth-best video as the incumbent.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sfv_gym import Campaign

DAYS, N_CARDS = 7, 240
_PAIRED = 20  # campaigns that are also played with single views
POSITIONS = np.array([1, 0.7, 0.5, 0.35, 0.25, 0.2])


class Platform:
    """KuaiRand's videos with at least 50 logged views, of which `live` are in the catalogue."""

    def __init__(self, folder: Path, reward: str) -> None:
        log = pd.read_csv(folder / "log.csv").drop_duplicates()
        log = log[log.groupby("video_id").video_id.transform("size") >= 50].sort_values("video_id")
        self.rewards = log[reward].to_numpy() / (1000 if reward == "play_time_ms" else 1)
        ids, self.starts, self.sizes = np.unique(
            log.video_id, return_index=True, return_counts=True
        )
        self.means = np.add.reduceat(self.rewards, self.starts) / self.sizes
        videos = pd.read_csv(folder / "video_features_basic_pure.csv", index_col="video_id")
        self.videos = videos.loc[ids, ["tag", "video_duration"]].reset_index(drop=True)
        self.videos["video"] = self.videos.index
        users = pd.read_csv(folder / "user_features_pure.csv")
        self.users = users[["user_id", "register_days", "fans_user_num"]]

    def views(self, videos: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.rewards[self.starts[videos] + rng.integers(self.sizes[videos])]

    def catalogues(self, seed: int, churn: int = 0) -> list[np.ndarray]:
        """Each day's. The oldest videos go, and come back once all others have had their turn."""
        order = np.random.default_rng([seed, 0]).permutation(len(self.means))
        return [np.roll(order, -churn * day)[:N_CARDS] for day in range(DAYS)]


def week(
    platform: Platform,
    catalogues: list[np.ndarray],
    seed: int,
    feeds: int,
    *,
    slots: int = 1,
    usual: list[int] | None = None,
    **options: Any,
) -> dict[str, float]:
    """`usual` is the incumbent's video on each day."""
    rng, means, days, held = np.random.default_rng([seed, 1]), platform.means, [], {}
    with tempfile.TemporaryDirectory() as folder:
        campaign = Campaign.start(
            folder,
            **{"cards": platform.videos.loc[catalogues[0]], "card_id": "video", "seed": seed},
            **{"users": platform.users[:3000].assign(usual=None), "user_id": "user_id"},
            **{"budget": DAYS * feeds * slots, "silence": "zero", **options},
            incumbent="usual" if usual else None,
        )
        for day, live in enumerate(catalogues):
            campaign.set_cards(platform.videos.loc[live])
            theirs = usual[day] if usual else live[0]
            users = platform.users.sample(feeds, random_state=rng).assign(usual=theirs)
            shown = campaign.assign(users, slots=slots)
            videos, level = shown.video.to_numpy(), POSITIONS[shown.position - 1]
            rewards = platform.views(videos, rng) * (rng.random(len(shown)) < level)
            campaign.record(pd.DataFrame({"view_id": shown.view_id, "reward": rewards}))
            random = means[live].mean()
            days.append([(level * means[videos]).mean(), level.mean() * random, means[theirs]])
            top, status = campaign.recommend(users[:300]), campaign.status()
            first, (served, by_chance, by_them) = means[top.video[::10]].mean(), np.mean(days, 0)
            truths = {"lift": first - random, "earned": served - by_chance}
            if usual:
                truths["lift_over_incumbent"] = first - means[theirs]
                truths["earned_over_incumbent"] = served - by_them
            for name, truth in truths.items():
                inside = status[name]["low"] <= truth <= status[name]["high"]
                held[f"{name} held"] = held.get(f"{name} held", True) and inside
    totals = np.cumsum(days, axis=0)
    figures = {
        "ten": (means[top.video].mean() - random) / (np.sort(means[live])[-10:].mean() - random)
    }
    figures |= {"served": served, "random": by_chance, **held, "all held": all(held.values())}
    if usual:
        worst = (totals[:, 0] / totals[:, 2]).min()
        figures |= {"incumbent": by_them, "worst share": worst, "kept 90%": worst >= 0.9}
    return figures


def thompson(platform: Platform, catalogues: list[np.ndarray], seed: int, views: int) -> float:
    """The mean reward of a normal posterior for each video. It is told the true prior and noise."""
    rng, served = np.random.default_rng([seed, 2]), []
    counts, sums = np.zeros((2, len(platform.means)))
    level, spread = platform.means.mean(), platform.rewards.std()
    prior = (spread / platform.means.std()) ** 2  # in views
    for live in catalogues:
        size = counts[live] + prior
        means = (sums[live] + prior * level) / size
        draws = rng.normal(means, spread / np.sqrt(size), (views, len(live)))
        videos = live[draws.argmax(axis=1)]
        np.add.at(counts, videos, 1)
        np.add.at(sums, videos, platform.views(videos, rng))
        served.append(platform.means[videos].mean())
    return float(np.mean(served))


def trials(study: str, platform: Platform, seed: int, agent: str) -> dict[str, dict[str, float]]:
    days, means = platform.catalogues(seed, 80 * (study in ("earn", "churn"))), platform.means

    def run(feeds: int, **options: Any) -> dict[str, float]:
        return week(platform, days, seed, feeds, agent=agent, **options)

    if study == "feeds":
        found = {"feeds of six": run(2_000, slots=6)}
        return found | {"single views": run(12_000)} if seed < _PAIRED else found
    if study == "churn":
        return {"churn": run(5_000, usual=[live[np.argsort(-means[live])[4]] for live in days])}
    if study == "earn":
        found = {f"aim {aim}": run(5_000, aim=aim) for aim in ("learn", "earn")}
        return found | {"Thompson": {"served": thompson(platform, days, seed, 5_000)}}
    found = {}
    for name, times in ("strong", 2), ("poor", 0.7):
        usual = [days[0][np.abs(means[days[0]] - times * means[days[0]].mean()).argmin()]] * DAYS
        found[f"{name}, limit"] = run(5_000, usual=usual, max_loss=0.1)
    return found | {"poor, no limit": run(5_000, usual=usual)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["feeds", "limit", "earn", "churn"])
    parser.add_argument("--kuairand", type=Path, required=True)
    parser.add_argument("--campaigns", type=int, default=20)
    parser.add_argument("--agent", default="SegmentMixture")
    args = parser.parse_args()
    reward = "is_click" if args.study in ("feeds", "churn") else "play_time_ms"
    platform, rows = Platform(args.kuairand, reward), []
    for seed in range(args.campaigns):
        found = trials(args.study, platform, seed, args.agent)
        rows += [{"trial": name, **figures} for name, figures in found.items()]
    table = pd.DataFrame(rows).set_index("trial").astype(float).groupby("trial", sort=False)
    print("means", table.mean().round(3).to_string(), sep="\n")
    print("standard errors", table.sem().round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main()
