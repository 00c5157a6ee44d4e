"""A campaign on a full table, through the command line: `python campaign_table.py FOLDER [SEEDS]`.

FOLDER has `users.csv` (`user_id`), `cards.csv` (`card_id`) and `views.csv` (both, and `reward`),
with a reward for every pair. A third of the users are held out. The others arrive at random for
ten days, and a view earns the table's reward. The figure is the mean reward of each held-out user's
top five, beside that of a ridge regression for each card on as many random views.
"""

import sys
import tempfile
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from sfv_gym.cli import main

DAYS, VIEWS, K = 10, 20_000, 5


def command(*words):
    with redirect_stdout(StringIO()):
        if main(["campaign", *map(str, words)]):
            raise SystemExit(f"campaign {words[0]} failed")


def campaign(source, folder, table, known, held_out, seed):
    rng, state = np.random.default_rng([seed, 1]), folder / "campaign"
    users, out = folder / "users.csv", folder / "out.csv"

    def rewarded():
        rows = pd.read_csv(out, dtype={"card_id": str})
        return rows.assign(
            reward=table.stack()
            .loc[pd.MultiIndex.from_frame(rows[["user_id", "card_id"]])]
            .to_numpy()
        )

    known.to_csv(users)
    options = {"cards": source / "cards.csv", "card-id": "card_id", "users": users}
    options |= {"user-id": "user_id", "budget": VIEWS, "silence": "zero", "k": K, "seed": seed}
    command("start", state, *(f"--{name}={value}" for name, value in options.items()))
    for _ in range(DAYS):
        known.iloc[rng.integers(len(known), size=VIEWS // DAYS)].to_csv(users)
        command("assign", state, "--users", users, "--out", out)
        rewarded()[["view_id", "reward"]].to_csv(folder / "feedback.csv", index=False)
        command("record", state, folder / "feedback.csv", "--reward", "reward")
    held_out.to_csv(users)
    command("recommend", state, "--users", users, "--out", out)
    return rewarded().reward.mean()


def ridges(table, known, held_out, seed):
    """The best of three penalties, chosen with hindsight."""
    rng, found = np.random.default_rng([seed, 2]), []
    seen, new = ((x - known.mean()) / known.std() for x in (known, held_out))
    who, shown = rng.choice(known.index, VIEWS), rng.choice(table.columns, VIEWS)
    for penalty in (10, 100, 1_000):
        scores = [
            Ridge(penalty)
            .fit(seen.loc[who[shown == x]], table.loc[who[shown == x], x])
            .predict(new)
            for x in table.columns
        ]
        top = np.argsort(-np.transpose(scores), axis=1)[:, :K]
        found.append(np.take_along_axis(table.loc[held_out.index].to_numpy(), top, 1).mean())
    return max(found)


def study(source, seeds="8"):
    source, rows = Path(source), []
    views = pd.read_csv(source / "views.csv", dtype={"card_id": str})
    table = views.pivot(index="user_id", columns="card_id", values="reward")
    for seed in range(int(seeds)):
        users = pd.read_csv(source / "users.csv", index_col="user_id").sample(
            frac=1, random_state=seed
        )
        parts = table, users[len(users) // 3 :], users[: len(users) // 3], seed
        with tempfile.TemporaryDirectory() as folder:
            rows.append(
                {"campaign": campaign(source, Path(folder), *parts), "ridges": ridges(*parts)}
            )
    print(pd.DataFrame(rows).agg(["mean", "sem"]).round(3))


if __name__ == "__main__":
    study(*sys.argv[1:])
