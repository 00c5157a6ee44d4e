"""`sfv-gym list`."""

from __future__ import annotations

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def execute(args: argparse.Namespace) -> int:
    from sfv_gym.bench import catalogue

    for kind, entries in catalogue().items():
        print(f"{kind.capitalize()}:")
        width = max(map(len, entries), default=0)
        for name, description in entries.items():
            print(f"  {name:{width}}  {description}")
        print()
    print("Run one with: sfv-gym bench PRESET [--world WORLD] [--agents AGENT mine.py:Class ...]")
    return 0
