"""The code in the README and the docs runs, and their links lead somewhere.

A page's blocks run in order in an empty folder. CONTRIBUTING.md states the conventions.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from sfv_gym.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [page for page in PAGES if page.exists()]
BLOCK = re.compile(
    r"(?:^<!-- (?P<note>not tested|test adds:)(?P<extra>[^\n]*?) ?-->\n+)?"
    r'^```(?P<language>\w*)(?: title="(?P<file>[^"]+)")?\n(?P<text>.*?)^```',
    re.DOTALL | re.MULTILINE,
)


def steps(page):
    languages = ("python", "sh") if page.parent.name == "tutorials" else ("python",)
    found = BLOCK.finditer(page.read_text("utf-8"))
    return [
        x for x in found if x["note"] != "not tested" and (x["file"] or x["language"] in languages)
    ]


def run_shell(text, extra):
    """Plain `sfv-gym` commands run in this process, which spares their imports."""
    lines = [shlex.split(line, comments=True) for line in text.replace("\\\n", " ").splitlines()]
    commands = [words for words in lines if words]
    if all(words[0] == "sfv-gym" for words in commands) and not re.search(r"[$|>*;&]", text):
        for words in commands:
            assert main(words[1:] + shlex.split(extra or "")) == 0, words
    else:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        subprocess.run(["bash", "-euc", text], check=True, env=os.environ | {"PATH": path})


@pytest.mark.parametrize("page", [page for page in PAGES if steps(page)], ids=lambda p: p.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    if page.stem == "reinforcement-learning":
        pytest.importorskip("stable_baselines3")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names = {"__name__": "__main__"}
    for block in steps(page):
        if block["file"]:
            Path(block["file"]).write_text(block["text"], "utf-8")
            monkeypatch.delitem(sys.modules, Path(block["file"]).stem, raising=False)
        elif block["language"] == "python":
            exec(compile(block["text"], page.name, "exec"), names)
        else:
            run_shell(block["text"], block["extra"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
