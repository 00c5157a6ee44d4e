"""The rules of docs/architecture.md, checked on the source."""

import ast
import graphlib
import json
import subprocess
import sys
from collections import Counter, defaultdict
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# A package may import only those after it.
ORDER = ["agents", "cli", "checking", "bench", "campaign.service", "campaign", "logs"]
ORDER += ["contract", "video", "community", "pages", "tables", "core", "stats"]
MOST_MODULES = 13
HEAVY = {"scipy", "sklearn", "pandas", "duckdb", "matplotlib", "torch", "jinja2", "agents"}


class Source:
    """The modules under `root`, and what each imports, whether at its top or in a function."""

    def __init__(self, root):
        self.nodes, self.exports = {}, {}
        packages = {}
        for file in [*root.glob("agents/**/*.py*"), *root.glob("sfv_gym/**/*.py*")]:
            if file.suffix not in (".py", ".pyi"):
                continue
            parts = file.relative_to(root).with_suffix("").parts
            name, package = ".".join(parts).removesuffix(".__init__"), ".".join(parts[:-1])
            nodes = list(ast.walk(ast.parse(file.read_bytes())))
            if file.suffix == ".py":
                self.nodes[name], packages[name] = nodes, package
            else:
                found = _imported(nodes, package)
                self.exports |= {f"{name}.{x.rpartition('.')[2]}": x for x in found}
        self.names = {name: _imported(self.nodes[name], packages[name]) for name in self.nodes}
        self.imports = {
            name: {self.home(x) for x in found} - {None, name} for name, found in self.names.items()
        }

    def home(self, name):
        """The module that defines `name`, even if a package exports it lazily."""
        while self.exports.get(name, name) != name:
            name = self.exports[name]
        while name and name not in self.nodes:
            name = name.rpartition(".")[0]
        return name or None

    def upward_imports(self):
        return sorted(
            f"{name} imports {other}"
            for name, others in self.imports.items()
            for other in others - {"sfv_gym"}  # for its version, and to register the environments
            if _level(other) < _level(name)
        )

    def cycle(self):
        try:
            graphlib.TopologicalSorter(self.imports).prepare()
        except graphlib.CycleError as error:
            return error.args[1]
        return []


def _imported(nodes, package):
    found = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            found |= {f"{module}.{alias.name}" for alias in node.names}
    return found


def _level(module):
    if module == "sfv_gym":
        return len(ORDER)
    inner = f"{module}.".removeprefix("sfv_gym.").replace("__main__", "cli")
    return min(level for level, package in enumerate(ORDER) if inner.startswith(f"{package}."))


@pytest.fixture(scope="module")
def source():
    return Source(ROOT)


def test_imports_point_down_the_order(source):
    assert source.upward_imports() == []


def test_no_modules_import_each_other(source):
    assert source.cycle() == []


@pytest.mark.parametrize(
    "line",
    [
        "import sfv_gym.video.problem",
        "from ..video import problem",
        "from sfv_gym import Problem",
        "def later():\n    from sfv_gym.video.problem import Problem",
    ],
)
def test_those_rules_notice_every_form_of_import(line, tmp_path):
    files = {
        "__init__.py": "",
        "__init__.pyi": "from .video.problem import Problem as Problem",
        "video/problem.py": "from sfv_gym.core.agent import Agent",
        "core/agent.py": line,
    }
    for name, text in files.items():
        (tmp_path / "sfv_gym" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "sfv_gym" / name).write_text(text)
    broken = Source(tmp_path)
    assert broken.upward_imports() == ["sfv_gym.core.agent imports sfv_gym.video.problem"]
    assert set(broken.cycle()) == {"sfv_gym.core.agent", "sfv_gym.video.problem"}


def test_no_private_name_is_imported(source):
    ours = [x for names in source.names.values() for x in names if source.home(x)]
    assert [name for name in ours if "._" in name and not name.endswith("__")] == []


def test_folders_are_small():
    files = [*ROOT.glob("agents/**/*.py"), *ROOT.glob("sfv_gym/**/*.py")]
    sizes = Counter(file.parent for file in files if file.stem != "__init__")
    assert {folder: size for folder, size in sizes.items() if size > MOST_MODULES} == {}
    assert len(list(ROOT.glob("sfv_gym/*.py"))) <= 4


def test_no_class_name_is_used_twice(source):
    """Saved files name a class without its module, and so do readers."""
    homes = defaultdict(list)
    for module, nodes in source.nodes.items():
        for node in nodes:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(module)
    twice = {name: modules for name, modules in homes.items() if len(modules) > 1}
    assert not twice, str(twice)


def python(code, folder):
    return subprocess.check_output([sys.executable, "-c", code], text=True, cwd=folder)


def test_importing_loads_no_heavy_library(tmp_path):
    loaded = python("import sys, sfv_gym, sfv_gym.cli; print(*sys.modules)", tmp_path).split()
    assert "sfv_gym.cli" in loaded
    assert HEAVY.isdisjoint(loaded)


def test_the_environments_work_where_another_project_owns_the_name_agents(tmp_path):
    (tmp_path / "agents.py").write_text("raise ImportError('another project')")
    code = """
import gymnasium as gym, json, sfv_gym
for name in sfv_gym.ENVIRONMENTS:
    env = gym.make(name)
    env.reset(seed=0)
    print(json.dumps(float(env.step(env.action_space.sample())[1])))
"""
    assert len([json.loads(line) for line in python(code, tmp_path).splitlines()]) == 3
