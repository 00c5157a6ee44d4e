"""`infer_schema`: choosing an encoding for a table's columns, and saying what was chosen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from sfv_gym.core.validation import one_of
from sfv_gym.stats.arrays import MAX_FEATURES
from sfv_gym.tables.cells import refuse_formula_errors
from sfv_gym.tables.columns import fold, is_index, positions
from sfv_gym.tables.kinds import Cells, judge
from sfv_gym.tables.numbers import refuse_doubtful
from sfv_gym.tables.reading import read_table
from sfv_gym.tables.schema import MISSING, RARE_SHARE, Feature, Schema
from sfv_gym.tables.sources import Source
from sfv_gym.tables.vectors import size_of

KINDS = ("number", "log", "category", "tags", "skip")
MAX_ROWS = 150_000  # more would hardly change a choice
MIN_COVERAGE = 0.25  # where common levels cover less of a column, it is an identifier


def infer_schema(
    table: Source,
    role: str = "row",
    *,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    kinds: Mapping[str, str] | None = None,
    max_levels: int = 32,
    min_share: float | None = None,
    rescale: bool = False,
    constant: bool = False,
    decimal: str | None = None,
) -> Schema:
    """Choose how to encode each column. The order of the columns makes no difference.

    Args:
        table: A data frame, or the path of a file. Up to 150,000 of its rows are looked at.
        role: What a row is, such as `"user"`, for messages.
        columns: The columns to use. None takes every usable one.
        exclude: Columns to pass over, such as the id.
        kinds: Overrides a column's kind: `number`, `log`, `category`, `tags` or `skip`.
        max_levels: How many levels of categories and tags to keep, over all columns.
        min_share: Instead, keep every level that this share of the rows has.
        rescale: Whether numbers are put between 0 and 1, or keep their units.
        constant: Whether the first feature is 1. It is where no column is usable.
        decimal: `"."` or `","`, for numbers such as 1,234 that could be read both ways.

    Returns:
        The schema, whose `notes` say what became of each column.

    Raises:
        ValueError: If a column is missing or ambiguous, numbers stand beside a formula error, or
            there would be over 1,024 features.

    Examples:
        >>> import pandas as pd
        >>> from sfv_gym.tables import infer_schema
        >>> users = pd.DataFrame({"age": [19, 44, 31, 58], "band": ["1_12", "11_2"] * 2})
        >>> infer_schema(users, min_share=0).names
        ['age', 'band=11_2', 'band=1_12']
    """
    frame = read_table(table, f"{role} table", needs=columns or ())
    label = frame.attrs.get("label", f"the {role} table")
    forced = {fold(name): one_of("kind", kind, KINDS) for name, kind in (kinds or {}).items()}
    if len(frame) > MAX_ROWS:
        frame = frame.sample(MAX_ROWS, random_state=0)
    usable = [name for name in frame.columns if not is_index(name)] if columns is None else columns
    names = sorted({str(n) for n in usable if fold(n) not in map(fold, exclude)}, key=fold)
    n_rows = len(frame)
    least = max(2, RARE_SHARE * n_rows) if min_share is None else min_share * n_rows
    delimiters = frame.attrs.get("delimiters", "")
    notes: dict[str, str] = {}
    counts: dict[Feature, Counter[str]] = {}  # the rows at each level, before any is chosen
    for name, place in zip(names, positions(names, list(frame.columns), label), strict=True):
        column = frame.iloc[:, place]
        cells = Cells.of(name, column, decimal)
        asked = columns is not None or fold(name) in forced
        kind, why = forced.get(fold(name)), "as asked"
        if kind != "skip" and not np.isnan(cells.numbers).all():
            refuse_formula_errors(cells.texts, name)
        if kind is None:
            kind, why = judge(cells, delimiters, asked)
        if kind not in ("skip", "tags", "vector"):
            refuse_doubtful(cells.marks, f"Column {name!r} of {label}", delimiters, decimal)
        feature, levels = None, Counter[str]()
        if kind in ("category", "tags"):
            feature = Feature(name, kind)
            levels = feature.count_levels(column, decimal)
            why = _why_useless(levels, n_rows, 0 if asked else least)
        elif kind == "vector":
            feature = Feature(name, kind, [*map(str, range(size_of(cells.texts)))])
            why = "constant" * (len(cells.texts) < 2)
        elif kind != "skip":
            if not len(values := cells.values):
                raise ValueError(f"Column {name!r} of {label} holds no plain numbers")
            why, levels[MISSING] = "constant" * bool(values[0] == values[-1]), n_rows - len(values)
            feature = None if why else _numeric(Feature(name, kind), cells, rescale)
        notes[name] = f"left out: {why}"
        if feature and not why:
            counts[feature] = levels

    # With a feature for nearly every row, nothing learned of one row would carry to another.
    room = 2 * n_rows // 3 - sum(feature.numeric for feature in counts)
    most = max(min(max_levels, room), 0) if min_share is None else None
    features = _with_levels(counts, n_rows, least, most)
    notes |= {f.column: _note(f, own) for f, own in zip(features, counts.values(), strict=True)}
    features = [feature for feature in features if feature.names]
    schema = Schema(features, constant or not features, decimal, notes)
    if len(schema.names) > MAX_FEATURES:
        raise ValueError(
            f"The {role}s would have {len(schema.names):,} features, past the limit of "
            f"{MAX_FEATURES:,}. Name fewer with --{role}-features, or raise --min-share"
        )
    return schema


def _with_levels(
    counts: dict[Feature, Counter[str]], n_rows: int, least: float, most: int | None
) -> list[Feature]:
    """A level that half the rows have tells the most, and one that all or none have nothing."""
    ranked = sorted(
        (-min(count, n_rows - count), place, level)
        for place, own in enumerate(counts.values())
        for level, count in own.items()
        if min(count, n_rows - count) >= max(least, 1)
    )[:most]
    features = []
    for place, (feature, own) in enumerate(counts.items()):
        levels = sorted(level for _, owner, level in ranked if owner == place)
        shares = {one: round(own[one] / (own.total() - own[MISSING]), 4) for one in levels if one}
        features.append(replace(feature, levels=feature.levels or levels, shares=shares))
    return features


def _why_useless(counts: Counter[str], n_rows: int, least: float) -> str:
    """Why a column with these levels is left out, if it is."""
    filled = [count for level, count in counts.items() if level != MISSING]
    if set(counts.values()) == {n_rows}:
        return "constant"
    rare = sum(count for count in filled if count >= least) < MIN_COVERAGE * sum(filled)
    return "an identifier, free text, or numbers with a unit" if rare else ""


def _numeric(feature: Feature, cells: Cells, rescale: bool) -> Feature:
    values, words = cells.values, sorted(set(cells.texts[np.isnan(cells.numbers)]))
    knee = min(1.0, float(np.quantile(np.abs(values[values != 0]), 0.1)))
    feature = replace(feature, fill=float(np.median(values)), knee=knee, missing_words=words)
    low, high = map(float, feature.tamed(values[[0, -1]]))
    return replace(feature, shift=low, scale=high - low) if rescale else feature


def _note(feature: Feature, counts: Counter[str]) -> str:
    if feature.numeric:
        note = "number" if feature.kind == "number" else "log of a heavy-tailed number"
        if counts[MISSING]:
            note += f"; {counts[MISSING]:,} missing, filled with the median"
        words = (feature.missing_words or ())[:1]
        return note + "".join(f"; cells such as {word[:30]!r} count as missing" for word in words)
    kept, seen = len(feature.levels), len(counts)
    if feature.kind == "vector":
        return f"vector: {kept:,} numbers"
    if not kept:
        return f"left out: none of its {seen:,} levels divides the rows evenly enough"
    return f"{feature.kind}: {kept}{f' of {seen:,}' if kept < seen else ''} levels"
