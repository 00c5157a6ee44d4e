"""Whether a campaign's four intervals hold at every daily look, and how wide they are.

    python benchmarks/studies/campaign_lift.py [--campaigns 200] [--kinds feeds] [--agent quick]

Each campaign is a week of clicks or of view times. It has the trouble that its kind names, and each
other one with a chance of a quarter. Half of the campaigns have tastes that depend on age.
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Collection
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

from sfv_gym import Agent, Campaign, Policy, Recommendation

KINDS = {
    "churn": "a fifth of the cards are replaced every day",
    "incumbent": "the incumbent changes its card on the third and the sixth day",
    "heavy": "30 new visitors a day, with tastes of their own, make all the views",
    "weekend": "all rewards are 40% higher on two days",
    "late": "the longer views are reported a day late, and silence is zero",
    "sparse": "400 cards get about 20 views each in the week",
    "feeds": "feeds of four, whose last position earns a quarter of the first",
}
FIGURES = ("lift", "lift_over_incumbent", "earned", "earned_over_incumbent")
DAYS, AGES = 7, np.arange(15, 65)
POSITIONS = np.array([1, 0.6, 0.4, 0.25])


class Quick(Agent):
    """A ridge regression on age for each card. It is cheap, greedy, and easily fooled by luck."""

    def __init__(self, problem: Any, *, seed: int | None = None) -> None:
        super().__init__(problem, seed=seed)
        self.grams = np.tile(np.diag([5.0, 20.0]), (len(problem.explore_cards), 1, 1))
        self.moments = np.zeros((len(problem.explore_cards), 2))

    def act(self, users: Any) -> Any:
        return self.policy(users).sample(self.rng)

    def observe(self, users: Any, actions: Any, rewards: Any, info: Any = None) -> None:
        cells = pd.Series(rewards).groupby([info["period"], info["position"]])
        scaled = ((rewards - cells.transform("mean")) / cells.transform("std")).fillna(0)
        terms = self._terms(users)
        np.add.at(self.grams, actions, terms[:, :, None] * terms[:, None])
        np.add.at(self.moments, actions, terms * scaled.to_numpy()[:, None])

    def recommend(self, users: Any) -> Recommendation:
        scores = self._scores(users)[:, : len(self.problem.target_cards)]
        return Recommendation.from_scores(scores, self.problem)

    def policy(self, users: Any) -> Policy:
        table = np.exp(6 * (self._scores(users) + 1.5 / np.sqrt(self.grams[:, 0, 0])))
        return Policy(table / table.sum(axis=1, keepdims=True), np.arange(len(users)))

    def _scores(self, users: Any) -> np.ndarray:
        return self._terms(users) @ np.linalg.solve(self.grams, self.moments[..., None])[..., 0].T

    def _terms(self, users: Any) -> np.ndarray:
        return np.column_stack([np.ones(len(users)), (users[:, 0] - 40) / 15])


def week(seed: int, troubles: Collection[str], agent: Any, folder: str) -> list[dict[str, Any]]:
    """A row for each day and figure, with the interval and the truth."""
    rng, clicks, personal = np.random.default_rng([seed, 1]), seed % 2, seed // 2 % 2
    n_cards, slots = 400 if "sparse" in troubles else 60, 4 if "feeds" in troubles else 1
    feeds = 1_200 if "sparse" in troubles else 1_500
    appeal = rng.normal(0, 0.35, (2, 3 * n_cards))
    means = np.exp(appeal[0] + personal * 0.6 * np.outer((AGES - 40) / 15, appeal[1]))
    means = np.minimum(0.15 * means, 0.45) if clicks else 20 * means
    # The incumbent has three lists of good cards, which stay in the catalogue.
    lists = rng.permutation(np.argsort(-means[:, :n_cards].mean(axis=0))[:12]).reshape(3, 4)
    live, everyone = np.arange(n_cards), pd.DataFrame({"user": range(5_000)})
    everyone["age"] = AGES[everyone.user % len(AGES)]
    now, days, late, looks = [1.8e9], [], None, []
    with mock.patch("time.time", side_effect=lambda: now[0]):
        campaign = Campaign.start(
            folder,
            **{"cards": pd.DataFrame({"card": live}), "card_id": "card", "user_id": "user"},
            users=everyone.assign(usual=lists[0, 0]),
            **{"budget": DAYS * feeds * slots, "silence": "zero", "incumbent": "usual"},
            **{"seed": seed, "agent": agent},
        )
        for day in range(DAYS):
            if "churn" in troubles and day:
                gone = rng.choice(np.setdiff1d(live, lists), n_cards // 5, replace=False)
                live = np.append(np.setdiff1d(live, gone), live.max() + 1 + np.arange(len(gone)))
                campaign.set_cards(pd.DataFrame({"card": live}))
            usual = lists[(day + 1) // 3 if "incumbent" in troubles else 0]
            people = rng.integers(len(everyone), size=30 if "heavy" in troubles else feeds)
            who = np.arange(feeds) % len(people)
            users = everyone.loc[people[who]].assign(usual=",".join(map(str, usual)))
            shown = campaign.assign(users, slots=slots)
            # Each visitor's mean reward for each card, and what scales it in each view.
            own, who = means[people % len(AGES)], who.repeat(slots)
            own = own * rng.uniform(0.4, 1.6, own.shape) if "heavy" in troubles else own
            level = POSITIONS[shown.position - 1] * (
                1.4 if "weekend" in troubles and day in (3, 4) else 1
            )
            mean = level * own[who, shown.card]
            times = (rng.random(len(mean)) < 0.7) * rng.lognormal(-0.5, 1, len(mean)) / 0.7
            shown["reward"] = 1.0 * (rng.random(len(mean)) < mean) if clicks else mean * times
            shown["earned"] = mean - level * own[:, live].mean(axis=1)[who]
            shown["earned_over_incumbent"] = mean - level * own[who, usual[shown.position - 1]]
            days.append(shown)
            now[0] += 3_600
            long = (shown.reward > (0 if clicks else 10)) & ("late" in troubles)
            long &= rng.random(len(shown)) < 0.7
            quick = ~long & ((shown.reward > 0) | ("late" not in troubles))
            campaign.record(pd.concat([late, shown[quick]])[["view_id", "reward"]])
            late, status = shown[long], campaign.status()
            best = campaign.recommend(everyone[:500]).query("rank == 1").card.to_numpy()
            ours = means[everyone.user[:500] % len(AGES), best].mean()
            truths = {"lift": ours - means[:, live].mean()}
            truths["lift_over_incumbent"] = ours - means[:, usual[0]].mean()
            truths |= dict(pd.concat(days)[: status["settled"]][list(FIGURES[2:])].mean().fillna(0))
            look = {"seed": seed, "day": day + 1, "unit": means.mean(), "clicks": clicks}
            looks += [look | status[x] | {"figure": x, "truth": truths[x]} for x in FIGURES]
            now[0] += 23 * 3_600
    return looks


def summary(looks: pd.DataFrame) -> pd.Series:
    """The shares of campaigns in which each interval held at every look, and all four did. The
    lift's median width at the last look is in units of a random card's reward."""
    held = (looks.low <= looks.truth + 1e-9) & (looks.truth <= looks.high + 1e-9)
    always = held.groupby([looks.seed, looks.figure]).all().unstack()
    last = looks[(looks.day == DAYS) & (looks.figure == "lift")]
    figures = {"campaigns": len(always), **always.mean()[list(FIGURES)]}
    figures |= {"all four": always.all(axis=1).mean(), "bounded": np.isfinite(looks.high).mean()}
    figures |= {"width": ((last.high - last.low) / last.unit).median()}
    return pd.Series(figures | {"gain shown": (last.low > 0).mean()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--campaigns", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--agent", default="SegmentMixture", help="a name, or quick")
    parser.add_argument("--out", help="a CSV file for every look")
    args, rows = parser.parse_args(), []
    for seed in range(args.first_seed, args.first_seed + args.campaigns):
        others = np.random.default_rng([seed, 0]).random(len(KINDS)) < 0.25
        troubles = {args.kinds[seed // 4 % len(args.kinds)], *np.array([*KINDS])[others].tolist()}
        with tempfile.TemporaryDirectory() as folder:
            looks = week(seed, troubles, Quick if args.agent == "quick" else args.agent, folder)
        rows += [look | {kind: kind in troubles for kind in KINDS} for look in looks]
    table = pd.DataFrame(rows)
    if args.out:
        table.to_csv(args.out, index=False)
    parts = {"all": table, "clicks": table[table.clicks == 1], "times": table[table.clicks == 0]}
    parts |= {kind: table[table[kind]] for kind in KINDS if table[kind].any()}
    print(
        pd.DataFrame({name: summary(part) for name, part in parts.items()}).T.round(3).to_string()
    )


if __name__ == "__main__":
    main()
