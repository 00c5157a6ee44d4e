"""Each public name documents its arguments, result and errors, and the examples there run."""

import ast
import dataclasses
import doctest
import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path

import pytest

import agents
import sfv_gym
from sfv_gym.tables import Schema, infer_schema, read_table

ROOT = Path(sfv_gym.__file__).parent.parent
# What a user meets first must show how it is used.
WITH_EXAMPLE = """Agent Problem Recommendation run check_agent World Campaign run_experiment
fit_world plan_reach optimal_allocation xy_design load SegmentMixture AAT GapDesign LinTS"""
CHECKS = {
    "whole_number",
    "real_number",
    "probability",
    "one_of",
    "index",
    "indices",
    "atomic_write",
}


def exported(package):
    """The functions and classes that `package` and the packages that it lists export."""
    for name in getattr(package, "__all__", ()):
        try:
            item = getattr(package, name)
        except ImportError:  # It needs an extra that is not installed.
            continue
        if inspect.ismodule(item):
            yield from exported(item)
        elif callable(item) and is_ours(item):
            yield inspect.unwrap(item)


def is_ours(item):
    return item.__module__.partition(".")[0] in ("sfv_gym", "agents")


def methods(cls):
    """Its public methods, but for overrides that leave the documenting to their base."""
    for base in filter(is_ours, cls.__mro__):
        for name, member in vars(base).items():
            function = inspect.unwrap(getattr(member, "__func__", member))
            if inspect.isfunction(function) and not name.startswith("_"):
                overrides = any(hasattr(above, name) for above in base.__mro__[1:])
                if function.__doc__ or not overrides:
                    yield function


def public():
    items = [*exported(sfv_gym), *exported(agents), Schema, infer_schema, read_table]
    items += [method for item in items if inspect.isclass(item) for method in methods(item)]
    return {f"{item.__module__}.{item.__qualname__}": item for item in items}


def faults(item):
    text = inspect.cleandoc(item.__doc__ or "")
    if not text:
        return ["it has no docstring"]
    sections = dict(re.findall(r"^(\w+):\n((?:(?: .*)?(?:\n|$))+)", text, re.MULTILINE))
    if "Example" in sections:
        return ["Example must be Examples, or the reference shows it as a quotation"]
    is_class = inspect.isclass(item)
    function = item.__init__ if is_class else item
    if not (inspect.isfunction(function) and (is_ours(function) or dataclasses.is_dataclass(item))):
        return []
    signature = inspect.signature(function)
    wanted = {x: p for x, p in signature.parameters.items() if x not in ("self", "cls")}
    args, attributes = (
        re.findall(r"^    \**(\w+)(?: \(.*\))?:", sections.get(title, ""), re.MULTILINE)
        for title in ("Args", "Attributes")
    )
    described = args + attributes * is_class
    found = [f"Args lacks {x}" for x in wanted if x not in described and not x.startswith("_")]
    if not any(p.kind is p.VAR_KEYWORD for p in wanted.values()):
        found += [f"Args has {x}, which is no argument" for x in args if x not in wanted]
    found += [
        f"{name} is typed Any"
        for name, p in wanted.items()
        if p.annotation == "Any" and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    ]
    if signature.return_annotation == "Any":
        found.append("its result is typed Any")
    gives = not is_class and signature.return_annotation not in ("None", "NoReturn", None)
    if gives and not sections.keys() & {"Returns", "Yields"}:
        found.append("it lacks Returns")
    if raises(getattr(item, "__post_init__", function)) and "Raises" not in sections:
        found.append("it lacks Raises")
    return found


def raises(function):
    if function.__code__.co_filename.startswith("<"):  # written by `dataclass`
        return False
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    checks = any(getattr(name, "id", None) in CHECKS for name in called)
    return checks or any(isinstance(node, ast.Raise) for node in ast.walk(tree))


PUBLIC = public()


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_is_documented(name):
    found = faults(PUBLIC[name])
    assert not found, "; ".join(found)


@pytest.mark.parametrize("name", WITH_EXAMPLE.split())
def test_a_main_name_has_an_example(name):
    (item,) = [item for item in PUBLIC.values() if item.__qualname__ == name]
    assert ">>>" in item.__doc__


def test_each_gap_in_a_docstring_is_noticed():
    def halve(number: "Any", exact: bool) -> float:  # noqa: F821
        """Half of it.

        Args:
            number: Any number.
            value: Its earlier name.
        """
        raise ValueError

    halve.__module__ = "sfv_gym"
    assert faults(halve) == [
        "Args lacks exact",
        "Args has value, which is no argument",
        "number is typed Any",
        "it lacks Returns",
        "it lacks Raises",
    ]


def modules_with_examples():
    for file in sorted([*ROOT.glob("sfv_gym/**/*.py"), *ROOT.glob("agents/**/*.py")]):
        if b">>> " in file.read_bytes():
            yield ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    # With no globals, an example has to import what it uses, as its reader will.
    outcome = doctest.testmod(import_module(name), globs={}, optionflags=flags, verbose=False)
    assert outcome.attempted
    assert not outcome.failed
