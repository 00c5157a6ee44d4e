import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"

# What each example is meant to show, from the names that it leaves behind.
CLAIMS = {
    "gymnasium_loop": lambda names: names["metrics"]["spotlight_regret"] < 0.15,
    "own_agent": lambda names: names["metrics"]["valid_share"] > 0.3,
    "ppo_beside_aat": lambda names: names["result"].steps == 4000,
    "own_world": lambda names: names["metrics"]["valid_share"] > 0.9,
    "world_from_log": lambda names: names["shares"]["AAT"] > names["shares"]["Uniform"],
    "resumed_campaign": lambda names: names["agent"].samples == 4 * 1800,
    "reach_plan": lambda names: names["plan"].reach > names["plan"].proportional_reach,
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example(path, tmp_path, monkeypatch):
    if "ppo" in path.stem:
        pytest.importorskip("stable_baselines3")
    monkeypatch.chdir(tmp_path)
    assert CLAIMS[path.stem](runpy.run_path(str(path), run_name="__main__"))
    assert not list(tmp_path.iterdir())
