"""`fit_world`: from a view log to a world. A schema is inferred, applied, and a model chosen."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from sfv_gym import __version__
from sfv_gym.core.files import PathLike
from sfv_gym.logs.assembly import assemble_linear_world, assemble_world
from sfv_gym.logs.models.effects import Effects
from sfv_gym.logs.models.segments import segments_of
from sfv_gym.logs.models.selection import SWEEPS, select
from sfv_gym.logs.models.truths import effects_truth, filled, is_table, linear_truth, table_truth
from sfv_gym.logs.options import CONTEXTS, Options
from sfv_gym.logs.reading.dataset import Dataset, load_dataset
from sfv_gym.logs.reading.inference import infer
from sfv_gym.logs.reading.schema import LogSchema
from sfv_gym.logs.reading.tables import LogTables
from sfv_gym.logs.reading.views import Reading
from sfv_gym.logs.report.comparison import compare
from sfv_gym.logs.report.findings import Findings
from sfv_gym.logs.report.profiles import profiles
from sfv_gym.tables import Encoding, Source, fold, open_engine
from sfv_gym.video.worlds.world import World

# The final fit passes over the rows until it settles: at most as often as this much work allows.
SWEEP_ROWS, FEWEST_SWEEPS, MOST_SWEEPS = 100_000_000, 6, 60
TIED = 0.01  # a table will not do if this share of the effect of a context is between cards
_COLUMN_OPTIONS = ("user_id", "card_id", "reward", "propensity", *CONTEXTS, "decimal")
_FEATURE_OPTIONS = ("user_features", "card_features", "kinds", "min_share")


def infer_log_schema(
    log: Source, users: Source | None = None, cards: Source | None = None, **options: Any
) -> LogSchema:
    """Decide what each column means, as `fit_world` does, without fitting anything.

    Args:
        log: One row a view.
        users: One row a user.
        cards: One row a card.
        **options: The keywords of `fit_world`. `card_id` and `reward` are needed.

    Returns:
        A schema to print, save, edit and pass to `fit_world`.

    Raises:
        ValueError: If a table cannot be read, or a column is missing or ambiguous.

    Examples:
        >>> import pandas as pd
        >>> from sfv_gym.logs import infer_log_schema
        >>> log = pd.DataFrame({"u": [1, 1, 2, 2], "c": list("abab"), "r": [3, 0, 1, 2]})
        >>> log["new"] = log.c == "a"
        >>> infer_log_schema(log, user_id="u", card_id="c", reward="r").cards.names
        ['constant', 'new']
    """
    checked = Options(**options)
    with open_engine() as engine:
        return infer(LogTables(engine, log, users, cards, checked), checked)


def fit_world(
    log: Source,
    users: Source | None = None,
    cards: Source | None = None,
    *,
    user_id: str | None = None,
    card_id: str | None = None,
    reward: str | None = None,
    propensity: str | None = None,
    time: str | None = None,
    position: str | None = None,
    arm: str | None = None,
    schema: LogSchema | PathLike | None = None,
    user_features: Sequence[str] | None = None,
    card_features: Sequence[str] | None = None,
    kinds: Mapping[str, str] | None = None,
    min_share: float | None = None,
    reward_unit: str | None = None,
    min_total: float | None = None,
    missing_reward: str = "drop",
    duplicates: str = "auto",
    wild_rewards: str = "cap",
    model: str = "auto",
    segments: str = "auto",
    n_segments: int | None = None,
    encoding: Encoding = None,
    decimal: str | None = None,
    seed: int = 0,
) -> World:
    """Fit a world to a log with one row a view. `FitReport.of(world)` says whether to trust it.

    Args:
        log: A path, a list of paths, or a data frame.
        users: One row a user. Without it, the features are columns of the log.
        cards: One row a card. Without it, the features are columns of the log.
        user_id: The column that names the user. Without it, each row is a user of its own.
        card_id: The column that names the card.
        reward: The column of rewards: view times, clicks, ratings or any other numbers.
        propensity: The column with the probability that this user was shown this card.
        time: The column with the time of each view, for which the fit adjusts. By default it is
            found by its name or its dates, and `"none"` adjusts for no time.
        position: The same for the position of each view in the feed.
        arm: The same for each view's arm of an experiment, or another category such as the surface.
        schema: A `LogSchema` or its path, in place of the names and choices of columns.
        user_features: The users' columns to use. None takes every usable one.
        card_features: The cards' columns to use. None takes every usable one.
        kinds: Overrides a column's kind: `number`, `log`, `category`, `tags` or `skip`.
        min_share: Keep every level of a category or tag that this share of users or cards has.
        reward_unit: `ms`, `s` or `min` drops users and cards with under a minute in total.
        min_total: Drop users and cards whose rewards total less than this.
        missing_reward: `drop` such rows, or count them as `zero`.
        duplicates: `drop` or `keep` exact copies of a row. `auto` drops them if the log has a
            timestamp or an event id, without which they may be honest repeats.
        wild_rewards: `cap` or `keep` the few rewards that lie far outside the range of the others.
            `cap` also thins the rows of bots, who have very many and respond unlike the others.
        model: `effects` gives each card its own effect and each user a level. `table` keeps each
            user's own ratings. `auto` is `table` where nearly everybody rated nearly every card,
            and else `effects`. `linear` is Cao and Leng's recipe.
        segments: `kmeans` on the user features, or `learned` from the rewards. `auto` tries both
            and none, and takes what predicts held-out users best.
        n_segments: How many segments, at most.
        encoding: That of text files that are not UTF-8, or `"FILE=NAME"` for one file.
        decimal: `"."` or `","`, for numbers such as 1,234 that could be read both ways.
        seed: Fixes the held-out users, the segments and the scored users.

    Returns:
        A world whose rewards are in the log's unit, unless `model` is `linear`.

    Raises:
        ValueError: If a table cannot be read, a column is missing or ambiguous, or too few rows
            are usable. The message names the cause.

    Examples:
        >>> import numpy as np, pandas as pd
        >>> from sfv_gym.logs import fit_world
        >>> rng = np.random.default_rng(0)
        >>> log = pd.DataFrame({"user": rng.integers(200, size=3000), "card": ["a", "b"] * 1500})
        >>> log["click"] = rng.random(3000) < log.card.map({"a": 0.1, "b": 0.6})
        >>> world = fit_world(log, user_id="user", card_id="card", reward="click")
        >>> world.rewards, world.card_ids, world.means(slice(None)).mean(axis=0).round(1).tolist()
        ('clicks', ('a', 'b'), [0.1, 0.6])
    """
    options = Options.of(locals())
    inputs = {"log": log, "users": users, "cards": cards, "schema": schema}
    if schema is not None:
        schema = schema if isinstance(schema, LogSchema) else LogSchema.load(schema)
        options = _with_columns_of(schema, options)
    # Sums of floats depend on the number of threads, so only the table engine gets more than one.
    with threadpool_limits(1):
        with open_engine() as engine:
            tables = LogTables(engine, log, users, cards, options)
            given, schema = schema, schema or infer(tables, options)
            # The users and cards that have views may well have other levels than most.
            data, reading = load_dataset(tables, given or schema.lenient, options)
        described = {name: _described(one) for name, one in inputs.items() if one is not None}
        for name, value in options.given.items():
            described[name] = " ".join(map(str, value)) if isinstance(value, list) else str(value)
        return _fit(data, reading, schema, options, described | {"sfv-gym": __version__})


def _fit(
    data: Dataset, reading: Reading, schema: LogSchema, options: Options, inputs: dict[str, str]
) -> World:
    choice = select(data, options)
    chosen, context, model = choice.fit, choice.context, options.model
    segment = segments_of(data.users, chosen.segmenter)
    influences = context.influences if context else []
    if model == "auto":
        biased = any(one.clear and one.tied > TIED for one in influences)
        model = "table" if is_table(data) and not biased else "effects"
    if context and model == "effects":
        data = context.adjusted(data)
    rows, known, trial = data.held_out, 1.0, None
    # The `trial` is the same kind of world, fitted without the held-out users. A table has none.
    if model == "linear":
        truth, trial = linear_truth(data, segment), linear_truth(data.training, chosen.segment)
        world, called_for = assemble_linear_world(data, truth, schema, options.seed)
    else:
        sweeps = int(np.clip(SWEEP_ROWS // len(data.views), FEWEST_SWEEPS, MOST_SWEEPS))
        effects = Effects(data, segment, chosen.link, sweeps)
        if model == "table":
            truth, known = table_truth(effects), filled(data)
        else:
            truth, known = effects_truth(effects), effects.known
            trial = effects_truth(Effects(data.training, chosen.segment, chosen.link, SWEEPS), rows)
        world, called_for = assemble_world(data, truth, schema)
    findings = Findings(
        reward=schema.reward,
        model=model,
        link=chosen.link.name,
        method=chosen.method,
        reading=reading,
        n_users=len(data.users),
        n_cards=len(world.cards),
        n_unseen=int(np.sum(data.card_counts == 0)),
        known=known,
        held_out=choice.scores,
        tried=choice.tried,
        context={schema.context[one.role]: one for one in influences if model == "effects"},
        resemblance=compare(trial, rows, options.seed) if trial else None,
        segments=profiles(data, truth.model, segment, schema.users.names),
        columns={"user": schema.users.notes, "card": schema.cards.notes},
        scenarios={name: len(scenario.explore) for name, scenario in world.scenarios.items()},
        noise=world.noise,
        budget_called_for=called_for,
        budget=world.budget,
        inputs=inputs,
    )
    world.source["report"] = json.loads(json.dumps(asdict(findings)))
    world.source["verdict"] = findings.verdict
    return world


def _with_columns_of(schema: LogSchema, options: Options) -> Options:
    """`options` with the schema's names. They may repeat those, but not contradict them."""
    own = {name: getattr(schema, name) for name in _COLUMN_OPTIONS}
    for name, value in options.given.items():
        if name in _FEATURE_OPTIONS or (name in own and fold(value) != fold(own[name])):
            raise ValueError(f"The schema already settles {name}: edit it, or leave {name} out")
    return replace(options, **{name: own[name] for name in own.keys() - schema.context.keys()})


def _described(table: object) -> str:
    if isinstance(table, list | tuple):
        return ", ".join(map(_described, table))
    if isinstance(table, str | os.PathLike):
        return f"{table} ({Path(table).stat().st_size:,} bytes)"
    return f"a data frame of {len(table):,} rows" if isinstance(table, pd.DataFrame) else "given"
