import base64
from html.parser import HTMLParser
from pathlib import Path

import tomli_w

from sfv_gym.bench import load_results
from sfv_gym.bench.report.terminal import print_results
from sfv_gym.cli import main
from sfv_gym.video.envs.description import METRICS

NAMES = ['=1+1,"x"', "<script>alert(1)</script>", r"$\oops$ [/b] :smile:", "NA", "007", "../'模"]


class Page(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tags, self.links, self.text, self.files = set(), [], [], {}
        self.feed(Path("out/report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]
        if name := dict(attrs).get("download"):
            self.files[name] = base64.b64decode(dict(attrs)["href"].partition(",")[2])

    def handle_data(self, data):
        self.text.append(data)


def figures():
    return {path.stem for path in Path("out/figures").glob("*.svg")}


def test_names_stay_text_everywhere(desk, capsys):
    desk.save_world(user_feature_names=["<b>$\\age$", "=other"])
    agents = [{"agent": "USST", "name": name} for name in NAMES]
    study = desk.study(agents, {"budget": 200}, name=NAMES[1], checkpoints=2)
    print_results(desk.bench(study, report=True))

    page, printed = Page(), capsys.readouterr().out
    assert page.tags.isdisjoint({"script", "b", "link"})
    assert all(link.startswith(("#", "data:")) for link in page.links)
    written = {path.name: path.read_bytes() for path in Path("out").glob("*/*")}
    assert page.files.items() <= written.items()
    assert {"verdict-1.tex", "leaderboard-1.csv", "learning.png", "sets.pdf"} < page.files.keys()
    assert all(name in page.text and name in printed for name in NAMES)
    assert any(text.startswith("<b>$\\age$ ") for text in page.text)
    assert list(load_results("out").frame["agent"].unique()) == NAMES
    assert [row["agent"] for row in desk.rows()[::2]] == ["'" + NAMES[0], *NAMES[1:]]
    assert " ".join(page.text).count("gets the sign test") == 2
    # Nobody stopped, so there is no figure of the samples to stop.
    assert figures() == {"spotlight", "sets", "learning", "regret", "segments"}


def test_a_new_experiment_replaces_our_figures_and_no_others(desk, rough_figures):
    table = {"id": "CommunityAllocation-v0", "budget": [3, 6, 9], "rounds": 4}
    study = {"environments": [table], "agents": ["Greedy"], "seeds": 1, "checkpoints": 1}
    desk.bench(study, report=True)
    assert figures() == {"sweeps"}
    Path("out/figures/mine.svg").touch()
    desk.bench(desk.study(["moody.py:Raises"]), report=True)
    assert figures() == {"mine"}
    assert "(2 of 2 failed)" in Page().text
    assert "Raises: 2 failed" in Page().text


def test_an_experiment_s_name_cannot_leave_the_results_folder(desk):
    results = desk.bench(desk.study(name="../up", seeds=1), out=None)
    assert results.folder.resolve().parent == Path("results").resolve()


def test_list_shows_presets_worlds_and_agents(capsys):
    assert main(["list"]) == 0
    assert {"paper", "communities", "boxes", "soare", "AAT"} <= set(capsys.readouterr().out.split())


def test_the_page_holds_an_experiment_that_repeats_the_run(desk, rough_figures):
    agents = [{"agent": "moody.py:Dice", "name": "Inter", "patience": 9}, "Uniform"]
    clip = {"wrapper": "ClipReward", "max_reward": 1}
    study = {"agents": agents, "environments": [{"world": "tiny.npz", "wrappers": [clip]}]}
    Path("my study.toml").write_text(tomli_w.dumps(study | {"checkpoints": 1}))
    desk.bench("my study.toml", seeds=2, budget=20, report=True)
    text = Page().text
    assert "sfv-gym bench 'my study.toml' --budget 20 --seeds 2" in text
    said = " ".join(text)
    assert (
        "stops after patience + seed samples. Its options: patience=9. It is moody.py:Dice." in said
    )
    assert "up to k = 4 of 8 cards" in said
    assert "eps_low = 0.05 and eps_high = 0.25" in said
    assert METRICS["lift"].definition in text
    assert "samples" in figures()
    Path("experiment.toml").write_text(next(part for part in text if "time_limit = " in part))
    desk.bench("experiment.toml", out="again")
    assert desk.rows("again") == desk.rows()


def test_one_command_compares_by_regret_and_accuracy_on_digits(desk, rough_figures):
    agents = ["moody.py:Dice", "LinUCB"]
    desk.bench("regret", world="digits", agents=agents, budget=300, seeds=2, report=True)
    head, first, _ = Path("out/tables/leaderboard-1.csv").read_text("utf-8").splitlines()
    assert head.startswith("Agent,Rank,Exploration regret,")
    assert (
        "Best card" in Path("out/tables/leaderboard-1.tex").read_text("utf-8").split("midrule")[0]
    )
    assert first.startswith("LinUCB,1,")
    assert "regret" in figures()
