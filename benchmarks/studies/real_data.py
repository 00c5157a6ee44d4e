"""The comparisons on public data in docs/results.md, with the extras vowpalwabbit and mabwiser.

python benchmarks/studies/real_data.py kuairand FOLDER
    The folder `data` of KuaiRand-Pure, from https://kuairand.com. The log is `log.csv` or, if there
    is none, the standard log from 25 April 2022 on.
python benchmarks/studies/real_data.py ratings FOLDER
    `views.csv` (user_id, card_id, reward), `users.csv` and `cards.csv`. Ours are the Young People
    Survey's (kaggle.com/datasets/miroslavsabo/young-people-survey): the 60 genres and hobbies,
    rescaled to 0–1, with each card's group and seven facts about each person.
python benchmarks/studies/real_data.py labelled FOLDER
    CSV files with a column `label`. Ours are LetterRecognition, Satellite and Shuttle of the R
    package mlbench. The world `digits` is added.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from refresh_results import SECTIONS

from sfv_gym import World
from sfv_gym.bench import run_experiment

LEARNERS = ["SegmentMixture", "VowpalWabbit", "ScikitLearn", "LinTS", "LinUCB"]
BY_ID = ["SuccessiveHalving", "Thompson"]
EARNING = {"agent": "SegmentMixture", "aim": "earn"}
LONGEST_PASS = 10_000


def encoded(table):
    """A column for each level of a text, and the median in each gap."""
    numbers = pd.get_dummies(table, dtype=float)
    return numbers.fillna(numbers.median())


def at_budgets(name, world, budgets):
    return [{"name": f"{name}, {n:,} views", "world": world, "budget": n} for n in budgets]


def kuairand(folder):
    """Replays the videos that have 100 logged views or more. All users have the same tastes."""
    if (folder / "log.csv").exists():
        log = pd.read_csv(folder / "log.csv")
    else:
        log = pd.read_csv(folder / "log_standard_4_22_to_5_08_pure.csv").query("date >= 20220425")
    log = log.drop_duplicates().assign(seconds=lambda rows: rows["play_time_ms"] / 1_000)
    videos = pd.read_csv(folder / "video_features_basic_pure.csv", index_col="video_id")
    cards = encoded(videos[["upload_type"]].assign(length=np.log1p(videos["video_duration"])))
    cards = cards.join(videos["tag"].str.get_dummies(","))
    counts = ["register_days", "follow_user_num", "fans_user_num", "friend_user_num"]
    users = np.log1p(pd.read_csv(folder / "user_features_pure.csv")[counts])

    def replay(reward):
        parts = {"cards": cards, "users": users, "min_views": 100, "n_scored": 200}
        return World.from_log(log, card_id="video_id", reward=reward, **parts)

    settings = at_budgets("View times", replay("seconds"), (5_000, 20_000))
    return settings + at_budgets("Clicks", replay("is_click"), (2_500, 10_000)), LEARNERS + BY_ID


def ratings(folder):
    """A view gives that person's own rating. A third of the people are held out, and k is 5."""
    table = pd.read_csv(folder / "views.csv").pivot(index="user_id", columns="card_id")["reward"]
    table = table[table.notna().mean(axis=1) >= 0.9].sample(frac=1, random_state=0)
    users = encoded(pd.read_csv(folder / "users.csv", index_col="user_id").loc[table.index])
    cards = encoded(pd.read_csv(folder / "cards.csv", index_col="card_id").loc[table.columns])
    means, n_scored = table.fillna(table.mean()), len(table) // 3
    world = World.from_table(cards, users, means, noise=0, n_scored=n_scored)
    return [x | {"k": 5} for x in at_budgets("Ratings", world, (1_000, 4_000))], LEARNERS + BY_ID


def labelled(folder):
    """One pass over the rows that are not held out, or over a random 10,000 of them."""
    settings = [{"name": "digits", "world": "digits", "world_options": {"one_pass": True}}]
    for path in sorted(folder.glob("*.csv")):
        rows = pd.read_csv(path)
        world = World.from_labels(rows.drop(columns="label"), rows["label"], one_pass=True)
        budget = min(world.budget, LONGEST_PASS)
        settings.append(
            {"name": path.stem, "world": world, "budget": budget, "scored_users": 2_000}
        )
    return settings, [LEARNERS[0], EARNING, *LEARNERS[1:], "EpsilonGreedy", "MABWiser"]


STUDIES = {"kuairand": (kuairand, 10), "ratings": (ratings, 10), "labelled": (labelled, 5)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    build, seeds = STUDIES[args.study]
    settings, agents = build(args.folder)
    study = {"name": args.study, "environments": settings, "agents": agents, "checkpoints": 1}
    results = run_experiment(study, seeds=args.seeds or seeds, workers=args.workers)
    if len(results.failures):
        raise SystemExit(f"Some runs failed: see {results.folder / 'report.html'}")
    print(SECTIONS[args.study](results))
