"""Rewrites the tables of docs/results.md from the folders that `sfv-gym bench` wrote.

python benchmarks/studies/refresh_results.py results/rivals results/regret results/paper

Each folder's tables replace what stands between `<!-- NAME -->` and `<!-- end -->`, where NAME is
its experiment's name.
"""

from __future__ import annotations

import sys
from pathlib import Path

import gymnasium as gym
import pandas as pd

from sfv_gym.bench import Results, load_results

PAGE = Path(__file__).parents[2] / "docs" / "results.md"
BANDITS = ["XYStatic", "LinGapE", "ALBA", "RAGE"]
METRICS = [
    *("best_card_rate", "spotlight_reward", "spotlight_auc", "set_reward", "found_in_low"),
    *("outside_high", "set_auc", "f1", "valid_share"),
]


def markdown(head: list[str], rows: list[list[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines).replace("\xa0", " ")


def estimate(values: pd.Series, form: str = ".3f") -> str:
    """The mean over seeds and its standard error."""
    return f"{values.mean():{form}} ± {values.sem():{form.lstrip('+')}}".replace("-", "−")


def by_setting(results: Results, metric: str, *, with_mean: bool = False) -> str:
    """A row for each agent and a column for each setting. The best mean of a column is bold."""
    runs = results.frame.assign(regret=lambda rows: rows.exploration_regret / rows.samples)
    table = runs.pivot_table(metric, ["agent", "seed"], "setting", sort=False)
    table = table.assign(Mean=table.mean(axis=1)) if with_mean else table
    best = (table.groupby("agent").mean() * (-1 if metric == "regret" else 1)).idxmax()
    rows = [
        [agent, *(f"**{estimate(own[x])}**" if best[x] == agent else estimate(own[x]) for x in own)]
        for agent, own in table.groupby("agent", sort=False)
    ]
    return markdown(["Agent", *table], rows)


def wanted_cards(run: pd.Series) -> float:
    """The most that `found_in_low` can be: how many cards a held-out user wants, up to k."""
    env = gym.make(run.env, world=run.world, world_seed=run.seed, scenario=run.scenario).unwrapped
    targets = env.world.scenarios[run.scenario].targets
    wanted, _ = env.problem.goal.classes(env.means(slice(env.world.n_explored, None))[:, targets])
    return wanted.sum(axis=1).clip(max=env.problem.k).mean()


def paper_table(results: Results) -> str:
    # The scenarios of a seed share a world, so they are averaged before the error is taken.
    means, rows = results.frame.groupby(["seed", "agent"])[METRICS].mean(), []
    wanted = results.frame.query("agent == 'AAT'").apply(wanted_cards, axis=1).mean()
    perfect = dict.fromkeys(METRICS, 1) | {"outside_high": 0, "found_in_low": wanted}
    for metric in METRICS:
        table = means[metric].unstack()
        best = (table[BANDITS].mean() * (-1 if metric == "outside_high" else 1)).idxmax()
        cells = [estimate(table[name]) for name in ("AAT", "USST", best)]
        cells[-1] += f" ({best})"
        cells.append(estimate(table.AAT - table.USST, "+.3f"))
        for rival in (best, "USST"):
            # The paper's measure: the share of the room for improvement that is closed.
            room = (perfect[metric] - table[rival]).mean()
            cells.append(estimate((table.AAT - table[rival]) / room, "+.0%"))
        rows.append([f"`{metric}`", *cells])
    head = ["Metric", "AAT", "USST", "Best bandit", "AAT − USST", "Gain on the bandit", "On USST"]
    return markdown(head, rows)


SECTIONS = {
    "rivals": lambda results: by_setting(results, "lift", with_mean=True),
    "regret": lambda results: by_setting(results, "regret"),
    "kuairand": lambda results: by_setting(results, "lift"),
    "ratings": lambda results: by_setting(results, "lift"),
    "labelled": lambda results: "\n\n".join(
        [
            "Final accuracy:",
            by_setting(results, "best_card_rate"),
            "Regret a view:",
            by_setting(results, "regret"),
        ]
    ),
    "paper": paper_table,
}


def main(folders: list[str]) -> None:
    for results in map(load_results, folders):
        name = results.manifest.name
        before, start, rest = PAGE.read_text("utf-8").partition(f"<!-- {name} -->")
        after = rest[rest.index("<!-- end -->") :]
        PAGE.write_text(f"{before}{start}\n\n{SECTIONS[name](results)}\n\n{after}", "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
