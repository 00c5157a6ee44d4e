import collections
import dataclasses
import enum
import functools
import linecache
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from agents import Uniform
from sfv_gym.bench import Experiment, catalogue
from sfv_gym.bench.experiment.agents import AgentSpec, agent_name
from sfv_gym.bench.experiment.identity import Identity
from sfv_gym.bench.experiment.plan import make_plan
from sfv_gym.bench.experiment.snapshot import Snapshot

COMMUNITY = {"id": "CommunityAllocation-v0"}


def settings(experiment):
    return make_plan(Experiment.load(experiment)).manifest.settings


def identities(study):
    return set(make_plan(Experiment.load(study)).jobs)


def test_lists_are_swept_and_sizes_needs_a_list_of_lists(desk):
    study = desk.study(["Uniform"], {"noise": [0.1, 0.2], "budget": np.array([5, 9])})
    assert [setting.label for setting in settings(study)] == [
        f"noise={noise}, budget={budget}" for noise in (0.1, 0.2) for budget in (5, 9)
    ]
    for sizes, expected in (([2, 3], [[2, 3]]), ([[2, 3], [4]], [[2, 3], [4]])):
        found = settings({"environments": [COMMUNITY | {"sizes": sizes}], "agents": ["Greedy"]})
        assert [setting.arguments["sizes"] for setting in found] == expected


def test_a_file_s_paths_start_from_its_folder(desk, monkeypatch):
    text = 'agents = ["moody.py:Dice"]\r\n[[environments]]\r\nworld = "tiny.npz"\r\n'
    Path("study.toml").write_text(text, encoding="utf-8-sig")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    (setting,) = settings("../study.toml")
    assert (setting.arguments["budget"], list(setting.agents)) == (60, ["Dice"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 3}, "Did you mean 'seeds'"),
        ({"arguments": {"noize": 1}}, "Did you mean 'noise'"),
        ({"arguments": {"scenario": "givn"}}, "Did you mean 'given'"),
        ({"arguments": {"id": "SFVTransductive-v1"}}, "Did you mean 'SFVTransductive-v0'"),
        ({"arguments": {"budget": [10, -1]}}, "budget must be a whole number"),
        ({"arguments": {"budget": []}}, "budget is an empty list"),
        ({"arguments": {"world": "absent.npz"}}, "no saved world at absent.npz"),
        ({"agents": [{"agent": "moody.py:Dice", "patiense": 3}]}, "Did you mean 'patience'"),
        ({"agents": [{"agent": "LinGapE", "rule": "gredy"}]}, "Did you mean 'greedy'"),
        ({"agents": [{"name": "AAT"}]}, "needs a key that says which"),
        ({"agents": ["AAT", {"agent": "USST", "name": "AAT"}]}, "Two agents are called 'AAT'"),
        ({"agents": ["AAT", "Greedy"]}, "Greedy cannot run on SFVTransductive-v0"),
        (
            {"agents": [{"agent": "moody.py:Dice", "patience": [3, 4]}]},
            r"sweep = { patience = \[3, 4",
        ),
        ({"agents": [{"agent": "moody.py:Dice", "sweep": [3, 4]}]}, "sweep must be a table"),
        ({"agents": [{"agent": "moody.py:Dice", "sweep": {"patiense": [3]}}]}, "mean 'patience'"),
        ({"arguments": {"wrappers": ["ClipRewrd"]}}, "Did you mean 'ClipReward'"),
        ({"arguments": {"wrappers": [{"wrapper": "ClipReward", "most": 1}]}}, "argument 'most'"),
        ({"arguments": {"wrappers": ["sfv_gym.video.wrappers:PreferenceActions"]}}, "its actions"),
        ({"environments": ["CartPole-v1"]}, "cannot be benchmarked: it has no problem"),
        ({"arguments": {"wraper": []}}, "Did you mean 'wrappers'"),
        ({"arguments": {"decay": 1}}, "Did you mean 'delay'"),
        ({"agents": [{"agent": "moody.py:Dice", "delay": 3}]}, "'delay'. Choose from"),
        ({"agents": []}, "There are no agents"),
        ({"budget_from": "Dise"}, "Did you mean 'Dice'"),
        ({"rank_by": "sample"}, "Did you mean 'samples'"),
        ({"arguments": {"seeds": 3}}, "seeds is for the whole experiment"),
        ({"budget": 3}, "budget is for an environment"),
        ({"arguments": {"name": ["a", "b"]}}, "name takes one text"),
        ({"arguments": {"wrappers": ["ClipReward"]}}, "a wrapper cannot be built"),
        ({"arguments": {"id": "Feed-v0"}}, "Choose from: SFVTransductive-v0"),
        ({"agents": [{"agent": "ScikitLearn", "regressor": ["Ridge"]}]}, "write sweep = { regr"),
        ({"seeds": [[1], 2]}, "a seed must be"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": [1, 1]}, "no repeats"),
        ({"seeds": 10**6, "arguments": {"budget": [1, 2]}}, "the limit is 1,000,000"),
        ({"time_limit": 0}, "time_limit must be above 0"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(desk, change, message):
    with pytest.raises(ValueError, match=message):
        desk.bench(desk.study(**change))
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("source", "content", "message"),
    [
        ("papre", None, "Did you mean 'paper'"),
        ("absent.toml", None, "no experiment file"),
        ("a.toml", b"seeds = = 3", "In a.toml: .*line 1"),
        ("a.toml", "seeds = 3".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_sources(desk, source, content, message):
    if content:
        Path(source).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        Experiment.load(source)


@pytest.mark.parametrize("preset", sorted(catalogue()["presets"]))
def test_every_preset_plans_each_of_its_agents(preset):
    if preset == "rl":
        pytest.importorskip("stable_baselines3")
    experiment = Experiment.load(preset).override(seeds=1, budget=64)
    tables = [table.get("agents", experiment.agents) for table in experiment.environments]
    planned = {agent for setting in settings(experiment) for agent in setting.agents}
    assert planned == {agent_name(entry) for entries in tables for entry in entries}


def test_a_new_world_keeps_the_scenarios_that_it_has(desk):
    study = Experiment(environments=[{"scenario": ["disjoint", "overlap"]}], agents=["Uniform"])
    for world, expected in (("tiny.npz", ["given"]), ("single", ["disjoint", "overlap"])):
        found = settings(study.override(world=world))
        assert [setting.arguments["scenario"] for setting in found] == expected
    assert Experiment.load("default").override(world="boxes").description == ""
    with pytest.raises(ValueError, match="has the argument world"):
        Experiment.load("communities").override(world="boxes")


def test_new_agents_keep_their_options_and_the_one_that_sets_the_budget(desk):
    (setting,) = settings(Experiment.load("paper").override(world="tiny.npz", agents=["RAGE"]))
    assert setting.agents == {"RAGE": "sets='top_k'", "AAT": ""}


def test_an_agent_that_is_given_by_its_class_keeps_its_options(desk):
    own = [{"agent": "Thompson", "top": 1}, {"agent": f"{Path.cwd()}/moody.py:Dice", "sides": 4}]
    study = Experiment(agents=["AAT", *own], budget_from="Thompson(top=1)")
    assert study.override(agents=["Thompson", "./moody.py:Dice"]).agents == own


def test_an_agent_is_left_out_only_for_the_numbers_that_it_does_not_accept(monkeypatch):
    def refusal(spec, problem, requires):
        return "too wide" if problem.explore_cards.shape[1] > 10 else None

    monkeypatch.setattr(AgentSpec, "refusal", refusal)
    table = {"world": "sphere", "world_options": {"dimension": [20, 5]}}
    assert len(settings(Experiment(environments=[table], agents=["Uniform"], seeds=1))) == 1


def test_an_agent_runs_only_where_it_can():
    experiment = Experiment.load("communities").override(agents=["Greedy", "CLCB"], budget=7)
    found = [(s.arguments["sizes_known"], list(s.agents)) for s in settings(experiment)]
    assert found == [(True, ["Greedy", "CLCB"])] * 2 + [(False, ["CLCB"])] * 4


def test_classes_of_one_name_are_told_apart_by_their_files(desk):
    Path("other.py").write_text(Path("moody.py").read_text())
    names = ["moody.py:Dice", "other.py:Dice"]
    assert list(settings(desk.study(names))[0].agents) == names


def test_whatever_can_change_a_result_changes_its_identity(desk, monkeypatch):
    Path("part.py").write_text("")
    Path("moody.py").write_text(Path("moody.py").read_text() + "\ndef later():\n    import part")
    seen = identities(desk.study())
    assert identities(desk.study(time_limit=5, name="other")) == seen
    assert identities(desk.study(seeds=3)) > seen

    def is_new(study):
        found = identities(study)
        fresh = found.isdisjoint(seen)
        seen.update(found)
        return fresh

    assert is_new(desk.study(arguments={"noise": 0.3}))
    assert is_new(desk.study([{"agent": "moody.py:Dice", "patience": 3}]))
    assert is_new(desk.study(checkpoints=2))
    desk.save_world(scale=2)
    assert is_new(desk.study())
    for file in map(Path, ("moody.py", "part.py")):
        file.write_text("# A comment\n\n" + file.read_text())
        assert not is_new(desk.study())
        file.write_text(file.read_text() + "\nLIMIT = 1")
        assert is_new(desk.study())
    monkeypatch.setattr("sfv_gym.bench.experiment.plan.__version__", "another release")
    assert is_new(desk.study())


def test_a_visitor_log_is_part_of_the_identity(desk):
    table = COMMUNITY | {"log": "visits.csv", "community": "site", "member": "who"}
    found = []
    for last in ("ann", "bob", "ann"):
        Path("visits.csv").write_text(f"site,who\na,ann\nb,bob\nb,{last}\n")
        found.append(identities({"environments": [table], "agents": ["RandomVisits"]}))
    assert found[0] == found[2] != found[1]


def test_an_agent_s_options_are_swept_and_other_lists_stay_whole(desk):
    Path("net.py").write_text(
        "from moody import Dice\n"
        "class Net(Dice):\n"
        "    def __init__(self, problem, *, seed=None, layers=(), patience=0):\n"
        "        super().__init__(problem, seed=seed, patience=patience + sum(layers))\n"
    )
    agents = [
        {"agent": "net.py:Net", "layers": [1, 2], "sweep": {"patience": [10, 20]}},
        {"agent": "net.py:Net", "name": "Deep", "sweep": {"layers": [[4], [4, 5]]}},
    ]
    frame = desk.bench(desk.study(agents, seeds=1)).frame
    assert dict(zip(frame["agent"], frame["samples"], strict=True)) == {
        "Net(layers=[1, 2], patience=10)": 13,
        "Net(layers=[1, 2], patience=20)": 23,
        "Deep(layers=[4])": 4,
        "Deep(layers=[4, 5])": 9,
    }


def test_agents_in_two_folders_each_get_their_own_helper(desk):
    for folder, patience in (("old", 3), ("new", 8)):
        Path(folder).mkdir()
        Path(folder, "moody.py").write_text(Path("moody.py").read_text())
        Path(folder, "helper.py").write_text(f"PATIENCE = {patience}")
        Path(folder, "mine.py").write_text(
            "from moody import Dice\n"
            "class Mine(Dice):\n"
            "    def __init__(self, problem, *, seed=None):\n"
            "        import helper\n"
            "        super().__init__(problem, seed=seed, patience=helper.PATIENCE)\n"
        )
    frame = desk.bench(desk.study(["old/mine.py:Mine", "new/mine.py:Mine"])).frame
    assert list(frame["samples"]) == [3, 4, 8, 9]


def test_a_class_with_no_file_counts_by_its_code(desk):
    def key(answer):
        names = {"__name__": "__main__", "Uniform": Uniform}
        exec(f"class Mine(Uniform):\n    done = property(lambda self: {answer})", names)
        return identities(desk.study([names["Mine"]]))

    assert key("self.samples > 1") == key("self.samples > 1")
    assert len({*key("self.samples > 1"), *key("self.samples > 2"), *key("self.samples < 1")}) == 6


def test_an_edit_anywhere_under_the_agent_s_folder_counts_but_not_one_in_a_venv(desk):
    seen = identities(desk.study())
    skipped = "env/lib/python3.11/site-packages/a.py", ".git/a.py", "v-1/pyvenv.cfg", "v-1/bin/a.py"
    edits = [*((name, False) for name in skipped), ("my-lib/a.py", True), ("src/net/a.py", True)]
    for name, counts in edits:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("WIDTH = 1")
        assert identities(desk.study()).isdisjoint(seen) == counts
        seen = identities(desk.study())


@pytest.mark.parametrize("file", ["not_yet_imported.py", "not_yet_imported/without_init.py"])
def test_a_module_that_a_script_s_method_imports_counts(desk, monkeypatch, file):
    def width(self):
        import not_yet_imported

        return not_yet_imported.WIDTH

    def key(value):
        Path(file).parent.mkdir(exist_ok=True)
        Path(file).write_text(f"WIDTH = {value}")
        monkeypatch.syspath_prepend(Path.cwd())
        mine = type("Mine", (Uniform,), {"__module__": "__main__", "width": width})
        return identities(desk.study([mine]))

    assert key(1) == key(1) != key(2)


def test_a_script_s_dataclasses_and_enums_count_by_their_values(desk):
    def study(level):
        local = {"__module__": "__main__"}
        Level = enum.Enum("Level", {"HIGH": level}, module="__main__")
        Options = dataclasses.dataclass(
            type("Options", (), local | {"__annotations__": {"a": None}})
        )
        return desk.study([type("Mine", (Uniform,), local | {"kinds": (Level, Options)})])

    assert identities(study(1)).isdisjoint(identities(study(2)))
    assert identities(study(1)) == identities(study(1))


def test_a_script_s_class_counts_by_its_source_and_the_values_that_it_uses(desk):
    def key(limit="5", sign=">", comment=""):
        Path("script.py").write_text(
            f"from agents import Uniform\nLIMIT = {limit}\nclass Mine(Uniform):\n"
            f"    def enough(self, n):\n        {comment}\n        return n {sign} LIMIT\n"
        )
        linecache.clearcache()
        return identities(desk.study([runpy.run_path("script.py", run_name="__main__")["Mine"]]))

    assert key() == key(comment="# Why")
    assert key() != key(limit="7")
    assert key() != key(sign="<")


@pytest.mark.parametrize(
    "option",
    [
        lambda n: np.arange(2_000) == 1_000 + n,
        lambda n: pd.DataFrame({"a": ["x", str(n)]}),
        lambda n: make_pipeline(Ridge(n)),
        lambda n: collections.deque([n]),
        lambda n: collections.OrderedDict(a=n),
        lambda n: functools.partial(np.add, n),
        lambda n: np.random.default_rng(n),
        lambda n: lambda: [n for _ in "a"],
        lambda n: [np.exp, np.log][n],
    ],
)
def test_an_option_that_is_an_object_counts_by_its_content(option):
    first, again, other = (Snapshot.of("it", option(n)).key for n in (0, 0, 1))
    assert first == again != other


def test_a_cached_function_counts_by_what_it_does():
    def key(n):
        return Identity({}).key(functools.cache(lambda: n))

    assert key(0) == key(0) != key(1)


def test_what_cannot_be_looked_into_is_never_reused():
    assert Snapshot.of("it", {"a": 1}.values()).key != Snapshot.of("it", {"a": 1}.values()).key
