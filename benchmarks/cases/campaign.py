"""A campaign with 10,000 cards, beside SQLite alone taking as many rows."""

from __future__ import annotations

import contextlib
import io
import itertools
import sqlite3
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.case import Case, Timed
from sfv_gym import Campaign
from sfv_gym.campaign.session import FeedRequest
from sfv_gym.cli import main

N_CARDS, N_TAGS = 10_000, 40
ASSIGN = "assign big --users users.csv --out shown.csv"
_UNTIL_EXIT = contextlib.ExitStack()


def grown(days: int, views: int, agent: str = "SegmentMixture") -> tuple[Campaign, pd.DataFrame]:
    """The campaign `big` after `days` batches of `views`, and its users, also in `users.csv`."""
    rng = np.random.default_rng(0)
    tags = rng.integers(N_TAGS, size=(N_CARDS, 2))
    cards = pd.DataFrame({"card": range(N_CARDS), "tags": [f"t{a},t{b}" for a, b in tags]})
    users = pd.DataFrame(
        {
            "user": [f"u{number}" for number in range(views)],
            "age": rng.integers(15, 60, views),
            "gender": rng.choice(["female", "male"], views),
            "months": rng.integers(80, size=views),
            "followers": (1 / rng.random(views)).astype(int),
        }
    )
    users.to_csv("users.csv", index=False)
    tables = {"cards": cards, "card_id": "card", "users": users, "user_id": "user"}
    campaign = Campaign.start("big", **tables, budget=10**8, silence="zero", seed=0, agent=agent)
    for _ in range(days):
        campaign.record(feedback(campaign.assign(users), users))
    return campaign, users


def feedback(shown: pd.DataFrame, users: pd.DataFrame) -> pd.DataFrame:
    """View times. Each card has an appeal of its own, and another for the young."""
    appeal = np.random.default_rng(1).lognormal(2, 0.4, (2, N_CARDS))
    means = appeal[0, shown.card] + appeal[1, shown.card] * (users.age < 30).to_numpy()
    rewards = np.random.default_rng(shown.view_id[0]).exponential(means).round(1)
    return pd.DataFrame({"view_id": shown.view_id, "reward": rewards})


def command(line: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(["campaign", *line.split()]) == 0


def bare_insert(rows: int) -> None:
    with contextlib.closing(sqlite3.connect("bare.sqlite")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS views (user, card, probability)")
        db.executemany("INSERT INTO views VALUES (?, ?, ?)", itertools.repeat(("u1", 1, 0.5), rows))


def timed(subject: partial[object], rows: int) -> Timed:
    return Timed(subject, partial(bare_insert, rows), "SQLite alone", rows, "view")


def assign(days: int, views: int) -> Timed:
    grown(days, views)
    return timed(partial(command, ASSIGN), views)


def assign_personally(views: int) -> Timed:
    """Each tag's appeal also rises or falls with two of the user's features."""
    campaign, users = grown(0, views)
    rng, shown = np.random.default_rng(2), campaign.assign(users)
    tags = np.random.default_rng(0).integers(N_TAGS, size=(N_CARDS, 2))[shown.card]  # as in `grown`
    traits = (users[["age", "months"]].rank(pct=True) - 0.5).to_numpy()
    tastes = np.einsum("vf,vtf->v", traits, rng.normal(size=(N_TAGS, 2))[tags])
    campaign.record(shown.assign(reward=rng.exponential(10 * np.exp(tastes)).round(1)))
    return timed(partial(command, ASSIGN), views)


def day(days: int, views: int) -> Timed:
    """Feedback counts only once, so each repeat of `record` needs an `assign` before it."""
    _, users = grown(days, views)

    def both() -> None:
        command(ASSIGN)
        feedback(pd.read_csv("shown.csv"), users).to_csv("feedback.csv", index=False)
        command("record big feedback.csv --reward reward")

    return timed(partial(both), views)


def status(days: int, views: int) -> Timed:
    grown(days, views)
    return timed(partial(command, "status big"), views)


def one_user(days: int, views: int) -> Timed:
    campaign, users = grown(days, views)
    return timed(partial(campaign.assign, users[:1]), 1)


def feeds(days: int, views: int) -> Timed:
    _, users = grown(days, views)
    users[: views // 6].to_csv("users.csv", index=False)
    line = "assign big --users users.csv --slots 6 --out shown.csv"
    return timed(partial(command, line), views // 6 * 6)


def groups(days: int, views: int) -> Timed:
    """A server's work: fifty groups, each of twenty feeds of six and their events."""
    campaign, users = grown(days, views)
    requests = [FeedRequest(user, 6, [7, 8, 9]) for user in users[:20].to_dict("records")]
    session = _UNTIL_EXIT.enter_context(campaign.session())  # opening it learns, once for a server

    def serve() -> None:
        for _ in range(50):
            with session.together():
                shown = itertools.chain(*session.assign(requests))
                session.record([{"view_id": one["view_id"], "reward": 1} for one in shown])

    return timed(partial(serve), 50 * 20 * 6)


CASES = [
    Case(f"campaign: {name}, {size}", partial(prepare, *shape), slow=shape[0] > 1)
    for size, shape in {
        "100,000 views a day": (1, 100_000),
        "a million views a day, 10 million before": (10, 1_000_000),
    }.items()
    for name, prepare in {
        "assign": assign,
        "assign and record": day,
        "assign feeds of six": feeds,
        "serve groups of feeds": groups,
        "status": status,
        "assign one user": one_user,
    }.items()
]
CASES.append(
    Case("campaign: assign by personal tastes, 100,000 views", partial(assign_personally, 100_000))
)
