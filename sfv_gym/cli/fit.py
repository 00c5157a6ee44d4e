"""`sfv-gym fit`: a thin layer over `sfv_gym.logs.fit_world`."""

from __future__ import annotations

import argparse
from pathlib import Path

from sfv_gym import logs
from sfv_gym.cli.table_options import add_features, add_reading, kinds
from sfv_gym.core.files import written_together
from sfv_gym.logs.options import CHOICES, Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def choice(name: str, words: str) -> None:
        option, default = "--" + name.replace("_", "-"), getattr(Options, name)
        words += f" (default: {default})" if default else ""
        add(option, choices=CHOICES[name], default=default, help=words)

    add = parser.add_argument_group("tables").add_argument
    add("log", nargs="+", metavar="LOG", help="CSV, Excel, JSON Lines or Parquet, one row a view")
    for role in ("user", "card"):
        add(f"--{role}s", metavar="FILE", help=f"one row a {role} (default: columns of the log)")
    add("--user-id", metavar="COL", help="names the user (default: each row is a user of its own)")
    add("--card-id", metavar="COL", help="names the card")
    add("--reward", metavar="COL", help="view time, a ratio, a rating or a click")
    add("--propensity", metavar="COL", help="the probability that the user was shown the card")
    add("--time", metavar="COL", help="of each view, to adjust for; or none (default: found)")
    add("--position", metavar="COL", help="in the feed, to adjust for; or none (default: found)")
    add("--arm", metavar="COL", help="of an A/B test, to adjust for; or none (default: found)")
    add_reading(add)
    add("--out", required=True, type=Path, metavar="world.npz", help="where to save the world")
    add("--report", type=Path, metavar="PAGE", help="the report (default: world.report.html)")

    add = parser.add_argument_group("features").add_argument
    add_features(add)
    add("--min-share", type=float, metavar="SHARE", help="keep every level at least this common")
    add("--save-schema", type=Path, metavar="FILE", help="write what each column became, as JSON")
    add("--schema", metavar="FILE", help="use this schema, in place of the options on columns")

    add = parser.add_argument_group("rows").add_argument
    choice("reward_unit", "drop users and cards with under a minute in total")
    add("--min-total", type=float, metavar="X", help="drop users and cards with less total reward")
    choice("missing_reward", "drop such rows, or count them as 0")
    choice("duplicates", "auto drops copies of a row if the log has timestamps")
    choice("wild_rewards", "the few that lie far outside the range of the others")

    add = parser.add_argument_group("model").add_argument
    choice(
        "model", "auto is table for a full table of ratings, else effects; linear is the paper's"
    )
    choice("segments", "auto takes what predicts held-out users best")
    add("--n-segments", type=int, metavar="N", help="how many, at most")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")


def execute(args: argparse.Namespace) -> int:
    out = args.out
    page = args.report or out.parent / f"{out.stem}.report.html"
    outputs = {"--out": (out, ".npz"), "--report": (page, ".html")}
    outputs |= {"--save-schema": (args.save_schema, ".json")} if args.save_schema else {}
    taken = {Path(name).resolve() for name in (*args.log, args.users, args.cards) if name}
    for option, (path, suffix) in outputs.items():  # found now, not after minutes of work
        if path.resolve() in taken:
            raise ValueError(f"{option} {path} is an input or another output: choose another name")
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"{option} {path} must name a file in a folder that exists")
        if path.is_file() and path.suffix.lower() != suffix:
            raise ValueError(
                f"{option} {path} exists, and only a {suffix} file is replaced: choose another name"
            )
        taken.add(path.resolve())
    options = Options.of(vars(args) | {"kinds": kinds(args.kind)})
    world = logs.fit_world(args.log, args.users, args.cards, schema=args.schema, **vars(options))
    report = logs.FitReport.of(world)
    with written_together({page: report.to_html(out).encode()}):
        if args.save_schema:
            logs.LogSchema.of(world).save(args.save_schema)
        world.save(out)
    print(f"{report.to_text(out)}\n\nWrote {out} and {page}. Next: {report.next_step(out)}")
    return 0
