"""The `sfv-gym` command. Each subcommand is a thin layer over one public function.

A subcommand's module has `add_arguments(parser)` and `execute(args)`, which returns the exit
status. It is imported only when its subcommand is the one asked for.
"""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from sfv_gym import __version__
from sfv_gym.core.validation import one_of

COMMANDS = {
    "bench": "compare agents over worlds and seeds, and write a report",
    "fit": "fit a short-video world to a view log",
    "campaign": "run a live campaign: assign cards, record feedback, measure the lift",
    "reach": "plan how to split a budget, from a visitor log",
    "check": "test that an agent keeps the contract",
    "list": "show the experiments, worlds and agents",
}
_DESCRIPTION = "Find each user's best short videos, and plan how to reach the most people."
BAD_INPUT, INTERRUPTED, READER_GONE = 2, 130, 141  # the last two as a shell reports their signals


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the terminal
    try:
        try:
            return _execute(sys.argv[1:] if argv is None else argv)
        finally:
            sys.stdout.flush()  # here, where a closed pipe can still be caught
    except BrokenPipeError:  # as after `| head`. Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return READER_GONE
    except (ValueError, OSError) as error:
        print(f"sfv-gym: error: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("sfv-gym: interrupted", file=sys.stderr)
        return INTERRUPTED


def _execute(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="sfv-gym", description=_DESCRIPTION)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    parsers = {
        name: commands.add_parser(name, help=summary, description=summary)
        for name, summary in COMMANDS.items()
    }
    if command := next((word for word in words if not word.startswith("-")), None):
        module = import_module(f"{__name__}.{one_of('command', command, COMMANDS)}")
        module.add_arguments(parsers[command])
    args = parser.parse_args(words)  # exits if there is no command
    return int(module.execute(args))
