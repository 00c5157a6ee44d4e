"""`sfv-gym campaign`: a thin layer over `sfv_gym.Campaign` and `sfv_gym.campaign.size`."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Callable

from sfv_gym import campaign
from sfv_gym.campaign.settings import AIMS, COMBINES, SILENCES
from sfv_gym.cli.table_options import add_features, add_reading, kinds, number
from sfv_gym.pages.rendering import number as _rounded

_BAR = 40  # characters for a lift of 1
_TABLE = {"action": "append", "metavar": "FILE"}  # the files of a repeated option are one table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        run: Callable[[argparse.Namespace], str], *, folder: bool = True, reads: bool = False
    ) -> Callable[..., object]:
        summary = (run.__doc__ or "").rstrip(".")
        one = commands.add_parser(run.__name__[1:], help=summary, description=run.__doc__)
        one.set_defaults(run=run, encoding=None, decimal=None)
        if folder:
            one.add_argument("folder", metavar="DIR", help="the campaign's folder")
        add = one.add_argument_group("seldom needed").add_argument
        add("--agent", help="an installed agent, module:Class or file.py:Class")
        if reads:
            add_reading(add)
        return one.add_argument

    add = command(_start, reads=True)
    for role, rows in (("card", "the catalogue"), ("user", "typical users")):
        add(f"--{role}s", required=True, **_TABLE, help=f"{rows}, one a row")
        add(f"--{role}-id", required=True, metavar="COL", help=f"the column of {role} ids")
    add_features(add)
    add("--budget", required=True, type=number, metavar="N", help="the views to explore with")
    add("--silence", required=True, choices=SILENCES, help="what no report means")
    add("--wait", default="24h", help="how long a report may take (default: 24h)")
    add("--k", type=number, default=10, help="cards to recommend to a user (default: 10)")
    add("--seed", type=int, metavar="N", help="fixes the random draws")
    add("--incumbent", metavar="COL", help="the users' column with your present system's card")
    add("--max-loss", type=float, metavar="SHARE", help="of the incumbent's reward, such as 0.1")
    add("--aim", choices=AIMS, help="learn fastest (default), or earn most meanwhile")
    add("--guardrail", nargs="+", action="extend", metavar="COL", help="feedback to keep low")
    add("--combine", choices=COMBINES, help="several reports of one view (default: refuse)")
    add("--log", nargs="+", action="extend", metavar="FILE", help="earlier views to learn from")
    add("--reward", metavar="COL", help="the reward's column in --log")
    _serving_arguments(add := command(_assign, reads=True), "shown.csv")
    add("--slots", type=number, metavar="N", help="different cards for each row, as a feed")
    add = command(_record, reads=True)
    add("feedback", nargs="+", metavar="FEEDBACK", help="files with the view and its reward")
    add("--reward", required=True, metavar="COL", help="the reward's column")
    command(_cards, reads=True)("cards", metavar="FILE", help="every card that may now be shown")
    add = command(_status)
    add("--json", action="store_true", help="print it as JSON")
    add("--page", metavar="FILE", help="where to write the page (default: DIR/status.html)")
    _serving_arguments(command(_recommend, reads=True), "top.csv")
    add = command(_shown)
    add("--batch", type=int, metavar="N", help="which assign, from 1 (default: the latest)")
    add("--out", required=True, metavar="shown.csv", help="where to write it")
    command(_export)("--out", required=True, metavar="FILE", help="a .csv or .parquet file")
    command(_backup)("--out", required=True, metavar="FILE", help="where to write it")
    add = command(_serve)
    add("--host", default="127.0.0.1", help="any but this default needs SFV_GYM_TOKEN")
    add("--port", type=int, default=8000, help="0 takes a free one (default: 8000)")
    add("--reward", default="reward", metavar="KEY", help="its key in an event (default: reward)")
    command(_budget)("budget", type=number, metavar="N", help="the new total")
    add = command(_size, folder=False)
    add("--world", required=True, help="a preset's name or a fitted world's file")
    add("--lift", type=float, default=0.8, help="0 is random cards, 1 the best (default: 0.8)")
    add("--k", type=number, default=10, help="cards to recommend to a user (default: 10)")
    add("--seeds", type=number, default=5, metavar="N", help="campaigns to simulate (default: 5)")
    add("--max-views", type=number, default=500_000, metavar="N", help="default: 500,000")
    add("--json", action="store_true", help="print it as JSON")


def _serving_arguments(add: Callable[..., object], out: str) -> None:
    add("--users", required=True, **_TABLE, help="the user id and the feature columns")
    add("--exclude", **_TABLE, help="the user id and card id of pairs that are not allowed")
    add("--out", required=True, metavar=out, help="where to write the result")


def execute(args: argparse.Namespace) -> int:
    print(args.run(args))
    return 0


def _open(args: argparse.Namespace) -> campaign.Campaign:
    return campaign.Campaign.open(
        args.folder, agent=args.agent, encoding=args.encoding, decimal=args.decimal
    )


def _start(args: argparse.Namespace) -> str:
    """Start a campaign in a folder."""
    options = {name: value for name, value in vars(args).items() if value is not None}
    del options["run"]
    options["kinds"] = kinds(options.pop("kind"))
    started = campaign.Campaign.start(**options)
    status = started.status()
    lines = [f"Columns of the {role}:\n{schema}\n" for role, schema in started.schemas().items()]
    if args.log:
        lines.append(f"Learned from {status['earlier_views']:,} views of the earlier log.")
    return "\n".join([*lines, f"Started {args.folder} with {status['cards']:,} cards."])


def _assign(args: argparse.Namespace) -> str:
    """Choose cards for each user, and log their probabilities."""
    opened = _open(args)
    shown = opened.assign(args.users, args.exclude, slots=args.slots, out=args.out)
    text = f"Assigned {len(shown):,} views, and wrote {args.out}."
    if (past := min(len(shown), opened.views - opened.budget)) > 0:
        text += (
            f" {past:,} of them are past the budget, where most users get their recommended card "
            "once there is one. `sfv-gym campaign budget` raises it."
        )
    return text


def _record(args: argparse.Namespace) -> str:
    """Record rewards, which may be late, shuffled or repeated."""
    receipt = _open(args).record(args.feedback, args.reward)
    return (
        f"Recorded {receipt.recorded:,} rewards, and ignored {receipt.repeats:,} repeats."
        + f" {receipt.late:,} came after their view had settled, and count." * bool(receipt.late)
        + f" {receipt.blank:,} rows had no reward." * bool(receipt.blank)
    )


def _cards(args: argparse.Namespace) -> str:
    """Replace the catalogue."""
    change = _open(args).set_cards(args.cards)
    changes = f"{change.added:,} added, {change.removed:,} removed"
    features = ", ".join(change.new_features)
    text = f"The catalogue has {change.cards:,} cards: {changes}."
    if change.edited:
        text += (
            f" The features of {change.edited:,} have changed, also for their earlier views. If a "
            "change alters a card's appeal, as a sale does, give the card a new id."
        )
    return f"{text} New features: {features}." if features else text


def _status(args: argparse.Namespace) -> str:
    """Show the counts and the lift, and write a page."""
    opened = _open(args)
    page = args.page or opened.folder / "status.html"
    status = opened.status(page=page)
    if args.json:
        # JSON has no infinity, so such a bound is null.
        return json.dumps(json.loads(json.dumps(status), parse_constant=lambda _: None), indent=2)
    lines = [
        "{views:,} views of a budget of {budget:,}: {recorded:,} recorded, {pending:,} pending, "
        "{silent:,} silent. {repeats:,} repeats were ignored.".format_map(status)
    ]
    if status["random_reward"] is not None:
        lines.append(f"A random card earns {_rounded(status['random_reward'])} a view.")
    figures = {
        "Lift over a random card": status["lift"],
        "Lift over the incumbent": status["lift_over_incumbent"],
        "Earned so far over a random card": status["earned"],
        "Earned so far over the incumbent": status["earned_over_incumbent"],
    }
    for name, lifts in status["guardrails"].items():
        figures[f"Lift in {name} over a random card"] = lifts["lift"]
        figures[f"Lift in {name} over the incumbent"] = lifts["lift_over_incumbent"]
    for title, lift in figures.items():
        if lift and math.isfinite(lift["high"]):
            value, low, high = (_rounded(x) for x in (lift["value"], lift["low"], lift["high"]))
            lines.append(f"{title}: {value} a view (95% interval {low} to {high}).")
        elif lift:
            lines.append(f"{title}: not known yet.")
    return "\n".join([*lines, status["advice"], f"Page: {page}"])


def _recommend(args: argparse.Namespace) -> str:
    """Write each user's best cards."""
    top = _open(args).recommend(args.users, args.exclude, out=args.out)
    users = (top["rank"] == 1).sum()
    text = f"Wrote the best cards of {users:,} users to {args.out}."
    if len(top) > users and top["score"].nunique() == 1:
        text += " All scores are equal, so the order means nothing yet. `status` says why."
    return text


def _shown(args: argparse.Namespace) -> str:
    """Write the file of an earlier assign again."""
    return f"Wrote {len(_open(args).shown(args.batch, out=args.out)):,} views to {args.out}."


def _export(args: argparse.Namespace) -> str:
    """Write every view with its probability and reward, for off-policy tools."""
    return f"Wrote {_open(args).export(args.out):,} views to {args.out}."


def _backup(args: argparse.Namespace) -> str:
    """Copy the campaign to one file, even while other commands run."""
    _open(args).backup(args.out)
    return f"Wrote {args.out}. To restore it, put it in an empty folder as ledger.sqlite."


def _serve(args: argparse.Namespace) -> str:
    """Serve feeds and take events over HTTP, until stopped."""
    from sfv_gym.campaign.service import serve

    serve(args.folder, host=args.host, port=args.port, reward=args.reward, agent=args.agent)
    return "Stopped."


def _budget(args: argparse.Namespace) -> str:
    """Change how many views to explore with."""
    _open(args).set_budget(args.budget)
    return f"The budget is now {args.budget:,} views."


def _size(args: argparse.Namespace) -> str:
    """Simulate how many views a lift needs."""
    options = {"k": args.k, "seeds": args.seeds, "max_views": args.max_views}
    found = campaign.size(args.world, args.lift, **options, agent=args.agent or "SegmentMixture")
    if args.json:
        return json.dumps({**vars(found), "curve": found.curve.to_dict("records")}, indent=2)
    lines = [f"{'views':>9}   lift  lowest  highest"] + [
        f"{views:9,}  {lift:5.2f}   {low:5.2f}    {high:5.2f}  {'#' * round(_BAR * lift)}"
        for views, lift, low, high in found.curve.itertuples(index=False)
    ]
    if found.views is None:
        verdict = f"was not reached in {args.max_views:,} views. Lower it, or raise --max-views."
    elif found.high == found.curve["views"].iloc[0]:
        verdict = f"needs at most {found.high:,} views, the fewest that were simulated."
    else:
        high = f"{found.high:,}" if found.high else f"over {args.max_views:,}"
        verdict = (
            f"needs about {found.views:,} views: from {found.low:,} to {high} in "
            f"{args.seeds} simulated campaigns."
        )
    return "\n".join([*lines, "", f"A lift of {found.lift:g} {verdict}"])
