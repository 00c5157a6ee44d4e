"""Rewrites the tables of docs/results.md from the folders that `sfv-gym bench` wrote.

python benchmarks/studies/refresh_results.py results/rivals results/default results/paper

Each folder's tables replace what stands between `<!-- NAME -->` and `<!-- end -->`, where NAME is
its experiment's name.
"""

from __future__ import annotations

import sys
from pathlib import Path

import gymnasium as gym
import pandas as pd
from scipy.stats import t

from sfv_gym.bench import Results, load_results
from sfv_gym.bench.report.leaderboards import Leaderboards
from sfv_gym.bench.report.verdict import verdict_sections

PAGE = Path(__file__).parents[2] / "docs" / "results.md"
BANDITS = ["XYStatic", "LinGapE", "ALBA", "RAGE"]
METRICS = [
    *("best_card_rate", "spotlight_reward", "spotlight_auc", "set_reward", "found_in_low"),
    *("outside_high", "set_auc", "f1", "valid_share"),
]


def markdown(head: list[str], rows: list[list[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines).replace("\xa0", " ")


def verdict_tables(results: Results, kinds: tuple[str, ...]) -> str:
    boards = Leaderboards(results)
    (verdict,) = verdict_sections(boards)
    seeds = f"{boards.n_seeds} seed{'s' * (boards.n_seeds > 1)}"
    parts = [f"Measured on {seeds}. " + " ".join(verdict.sentences)]
    for table in verdict.tables:
        if table.name.startswith(kinds):
            rows = [[f"**{x}**" if x.bold else str(x) for x in row] for row in table.rows]
            parts += [f"**{table.title}.** {table.caption}", markdown(table.head, rows)]
    return "\n\n".join(parts)


def interval(values: pd.Series, form: str = ".3f") -> str:
    """The mean over seeds and its 95% interval."""
    margin = t.ppf(0.975, len(values) - 1) * values.sem()
    return f"{values.mean():{form}} ± {margin:{form.lstrip('+')}}".replace("-", "−")


def wanted_cards(run: pd.Series) -> float:
    """The most that `found_in_low` can be: how many cards a held-out user wants, up to k."""
    env = gym.make(run.env, world=run.world, world_seed=run.seed, scenario=run.scenario).unwrapped
    targets = env.world.scenarios[run.scenario].targets
    wanted, _ = env.problem.goal.classes(env.means(slice(env.world.n_explored, None))[:, targets])
    return wanted.sum(axis=1).clip(max=env.problem.k).mean()


def paper_table(results: Results) -> str:
    # The scenarios of a seed share a world, so they are averaged before the interval is taken.
    means, rows = results.frame.groupby(["seed", "agent"])[METRICS].mean(), []
    wanted = results.frame.query("agent == 'AAT'").apply(wanted_cards, axis=1).mean()
    perfect = dict.fromkeys(METRICS, 1) | {"outside_high": 0, "found_in_low": wanted}
    for metric in METRICS:
        table = means[metric].unstack()
        best = (table[BANDITS].mean() * (-1 if metric == "outside_high" else 1)).idxmax()
        cells = [interval(table[name]) for name in ("AAT", "USST", best)]
        cells[-1] += f" ({best})"
        cells.append(interval(table.AAT - table.USST, "+.3f"))
        for rival in (best, "USST"):
            # The paper's measure: the share of the room for improvement that is closed.
            room = (perfect[metric] - table[rival]).mean()
            cells.append(interval((table.AAT - table[rival]) / room, "+.0%"))
        rows.append([f"`{metric}`", *cells])
    head = ["Metric", "AAT", "USST", "Best bandit", "AAT − USST", "Gain on the bandit", "On USST"]
    return markdown(head, rows)


SECTIONS = {
    "rivals": lambda results: verdict_tables(results, ("verdict", "scores", "views")),
    "default": lambda results: verdict_tables(results, ("scores",)),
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
