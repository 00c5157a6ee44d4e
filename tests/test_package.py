"""The rules of the architecture, checked on the source."""

import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def nodes(folder):
    files = sorted((ROOT / folder).rglob("*.py"))
    assert files
    return [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]


def imports(folder):
    found = set()
    for node in nodes(folder):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            found |= {f"{node.module}.{alias.name}" for alias in node.names}
    return found


def test_sfv_gym_imports_nothing_from_agents():
    assert not [name for name in imports("sfv_gym") if name.split(".")[0] == "agents"]


def test_stats_imports_nothing_else_of_ours():
    ours = [name for name in imports("sfv_gym/stats") if name.startswith("sfv_gym")]
    assert ours == [name for name in ours if name.startswith("sfv_gym.stats")]


def test_agents_import_only_public_names():
    assert not [name for name in imports("agents") if name.startswith("sfv_gym") and "._" in name]


def test_classes_that_may_be_saved_have_distinct_names():
    classes = [n for n in nodes("agents") + nodes("sfv_gym/stats") if isinstance(n, ast.ClassDef)]
    assert [name for name, count in Counter(c.name for c in classes).items() if count > 1] == []


@pytest.mark.parametrize("module", ["sfv_gym", "sfv_gym.cli"])
def test_importing_loads_no_heavy_library(module):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"scipy", "sklearn", "pandas", "duckdb", "matplotlib", "torch", "jinja2", "agents"}
    assert heavy.isdisjoint(loaded)
