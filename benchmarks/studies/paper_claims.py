"""The tables of docs/results.md, from the folder that `sfv-gym bench paper` wrote.

python benchmarks/studies/paper_claims.py results/paper
"""

from __future__ import annotations

import sys

import pandas as pd
from scipy.stats import t

from sfv_gym.bench import load_results

BANDITS = ["XYStatic", "LinGapE", "ALBA", "RAGE"]
METRICS = [
    *("best_card_rate", "spotlight_reward", "spotlight_auc", "set_reward", "found_in_low"),
    *("outside_high", "set_auc", "f1", "valid_share"),
]


def interval(values: pd.Series, form: str = ".3f") -> str:
    """The mean over seeds and its 95% interval."""
    margin = t.ppf(0.975, len(values) - 1) * values.sem()
    return f"{values.mean():{form}} ± {margin:{form.lstrip('+')}}"


def main(folder: str) -> None:
    # The scenarios of a seed share a world, so they are averaged before the interval is taken.
    means = load_results(folder).frame.groupby(["seed", "agent"])[METRICS].mean()
    print("| Metric | AAT | USST | Best bandit | AAT − USST | Gain on the bandit | On USST |")
    for metric in METRICS:
        table = means[metric].unstack()
        lower_is_better = metric == "outside_high"
        best = (table[BANDITS].mean() * (-1 if lower_is_better else 1)).idxmax()
        cells = [interval(table[name]) for name in ("AAT", "USST", best)]
        cells[-1] += f" ({best})"
        cells.append(interval(table.AAT - table.USST, "+.3f"))
        ideal = {"outside_high": 0, "found_in_low": 2.093}.get(metric, 1)
        for rival in (best, "USST"):
            # The paper's measure: the share of the room for improvement that is closed.
            cells.append(
                interval((table.AAT - table[rival]) / (ideal - table[rival]).mean(), "+.0%")
            )
        print(f"| `{metric}` |", " | ".join(cells), "|")


if __name__ == "__main__":
    main(sys.argv[1])
