"""The options that `fit`, `campaign` and `reach` share, on how to read a table."""

from __future__ import annotations

from collections.abc import Callable, Sequence


def add_reading(add: Callable[..., object]) -> None:
    add("--encoding", action="append", metavar="[FILE=]NAME", help="of text that is not UTF-8")
    add("--decimal", choices=(".", ","), metavar="MARK", help=". or , where 1,234 is ambiguous")


def add_features(add: Callable[..., object]) -> None:
    for role in ("user", "card"):
        about = "default: every usable column"
        add(f"--{role}-features", nargs="*", action="extend", metavar="COL", help=about)
    words = "encode a column as number, log, category or tags, or skip it"
    add("--kind", nargs="+", action="extend", default=[], metavar="COL=KIND", help=words)


def kinds(pairs: Sequence[str]) -> dict[str, str] | None:
    """What `--kind` was given."""
    if wrong := [pair for pair in pairs if "=" not in pair]:
        raise ValueError(f"--kind takes COL=KIND, as in age=number, got {wrong[0]!r}")
    return dict(pair.rsplit("=", 1) for pair in pairs) or None


def number(text: str) -> float:
    """So that 1e6 is a whole number too. Its name appears in the parser's message."""
    value = float(text)
    return int(value) if value.is_integer() else value
