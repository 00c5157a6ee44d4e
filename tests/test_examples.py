import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def ppo_beside_aat(names):
    """Both learn something, and AAT learns more."""
    regret = {tuple(row[:2]): float(row[2]) for row in map(str.split, names["printed"][1:])}
    return regret["AAT", "4000"] < regret["PPO", "4000"] < 0.9 * regret["PPO", "0"]


def resumed_campaign(names):
    """What it learnt on earlier days outlives each save and load."""
    shares = [int(line.split()[-1].rstrip("%")) for line in names["printed"][:5]]
    return names["agent"].samples == 4 * 1800 and shares[-1] > max(70, shares[0] + 50)


# What each example is meant to show, from the names that it leaves and the lines that it printed.
CLAIMS = {
    "gymnasium_loop": lambda names: names["metrics"]["spotlight_regret"] < 0.15,
    "drift_and_delay": lambda names: names["lifts"][4999] > names["lifts"][5000] + 0.3,
    "own_agent": lambda names: names["metrics"]["valid_share"] > 0.3,
    "neural_linear": lambda names: names["metrics"]["best_card_rate"] > 0.85,
    "ppo_beside_aat": ppo_beside_aat,
    "own_world": lambda names: names["metrics"]["valid_share"] > 0.9,
    "world_from_log": lambda names: names["shares"]["AAT"] > names["shares"]["Uniform"],
    "resumed_campaign": resumed_campaign,
    "reach_plan": lambda names: names["plan"].reach > names["plan"].proportional_reach,
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example(path, tmp_path, monkeypatch, capsys):
    if path.stem in ("ppo_beside_aat", "neural_linear"):
        pytest.importorskip("stable_baselines3")
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(path), run_name="__main__")
    printed = capsys.readouterr().out
    assert CLAIMS[path.stem](names | {"printed": printed.splitlines()}), printed
    assert not list(tmp_path.iterdir())
