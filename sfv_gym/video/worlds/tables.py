"""A world's parts from tables: of means, of labelled rows, or of logged views."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sfv_gym.core.frames import by_name, column_names, only_numbers, same_rows
from sfv_gym.core.validation import optional_seed, whole_number
from sfv_gym.stats.arrays import MAX_FEATURES, Floats, Ints, as_cards, as_matrix

MAX_MEANS = 200_000_000  # users × cards in a table: 1.6 GB

Names = Sequence[str] | None


def tabulate(
    mean: Callable[[Floats, Floats], ArrayLike],
    cards: ArrayLike,
    users: ArrayLike,
    card_names: Names,
    user_names: Names,
) -> Floats:
    """`mean` of all the users, as an environment will show them, and all the cards."""
    if not callable(mean):
        raise ValueError("mean must be a function. For a table of means, use World.from_table")
    people = as_matrix("users", by_name("users", users, user_names), dtype=np.float32)
    features = as_cards("cards", by_name("cards", cards, card_names))
    shape = len(people), len(features)
    _require_room(shape)
    means = np.asarray(mean(people.astype(float), features.copy()))
    if means.shape != shape:
        raise ValueError(
            f"mean(user_features, card_features) must give a row for each user and a column "
            f"for each card, shape {shape}, got {means.shape}"
        )
    return means


def read_means(means: Any, cards: object, users: object, given_ids: Names) -> tuple[Floats, Names]:
    """A copy of `means` in the order of `users` and of the cards, and the cards' ids if known."""
    _require_room(getattr(means, "shape", ()))
    ids = row_labels(cards) if given_ids is None else list(map(str, given_ids))
    own = list(map(str, means.columns)) if hasattr(means, "columns") else None
    if own is not None:
        rows = _order("users", row_labels(means), row_labels(users))
        columns = own if given_ids is None else column_names(means, ids)
        means = np.asarray(means)[rows][:, _order("cards", columns, ids)]
    table = np.array(as_matrix("means", means), order="C")
    if given_ids is not None:
        return table, ids
    # A frame of cards with the same labels sets the order. Otherwise the table does.
    shared = own is None or (ids is not None and set(ids) == set(own))
    return table, own_ids(ids) if shared else own_ids(own) or own_ids(ids)


def read_labels(features: Any, labels: Any, seed: int | None) -> tuple[Any, Ints, list[str]]:
    """The rows in the order that `seed` gives them, each one's class, and the classes' names."""
    import pandas as pd

    same_rows(features=features, labels=labels)
    table = pd.DataFrame(features).reset_index(drop=True).infer_objects()
    if np.shape(labels) not in ((len(table),), (len(table), 1)):
        raise ValueError(f"labels must have shape ({len(table)},), got {np.shape(labels)}")
    classes, names = pd.factorize(pd.DataFrame(labels).iloc[:, 0], sort=True)
    if (classes < 0).any():
        raise ValueError(f"labels has no class in row {classes.argmin()}")
    if not 2 <= len(names) <= MAX_FEATURES:
        raise ValueError(f"labels must have from 2 to {MAX_FEATURES:,} classes, got {len(names):,}")
    for name, column in table.select_dtypes(exclude=["number", "bool"]).items():
        if column.nunique() > MAX_FEATURES:
            raise ValueError(f"The feature {name!r} has too many different texts to encode")
    table, rows = pd.get_dummies(table, dtype=float), np.arange(len(table))
    as_matrix("features", table, dtype=np.float32)  # while the rows have the caller's numbers
    if seed is not None:
        np.random.default_rng(optional_seed(seed)).shuffle(rows)
    return table.iloc[rows], classes[rows], list(map(str, names))


def read_log(
    log: Any, card_id: str, reward: str, cards: Any, min_views: int
) -> tuple[list[str], Any, Floats, Ints]:
    """The cards' ids and rows of `cards`, all rewards card by card, and how many each card has."""
    import pandas as pd

    from sfv_gym.tables import as_numbers, canonical_ids, read_table

    table = read_table(log, "log", needs=[card_id, reward])
    views = pd.Series(as_numbers(table[reward], reward), canonical_ids(table[card_id]))
    if gaps := (views.isna() | views.index.isna()).sum():
        raise ValueError(f"{gaps:,} rows of the log have no {card_id} or no {reward}")
    sizes = views.groupby(level=0, sort=False).size()
    sizes = sizes[sizes >= whole_number("min_views", min_views)]
    if len(sizes) < 2:
        raise ValueError(f"The log needs two cards or more that have {min_views:,} views or more")
    if cards is not None:
        if not isinstance(cards, pd.DataFrame):
            raise ValueError("cards must be a data frame, so that its rows have ids")
        cards = cards.set_index(card_id) if card_id in cards else cards
        cards = cards.set_axis(canonical_ids(cards.index))
        if len(absent := sizes.index.difference(cards.index)):
            raise ValueError(f"cards lacks {len(absent):,} cards of the log, such as {absent[0]!r}")
        cards = cards.loc[sizes.index]
        if len(twice := cards.index[cards.index.duplicated()]):
            raise ValueError(f"cards has more than one row for the card {twice[0]!r}")
    return list(sizes.index), cards, views.loc[sizes.index].to_numpy(), sizes.to_numpy()


def row_labels(table: object) -> list[str] | None:
    """A frame's index as text. Anything else has no labels."""
    return list(map(str, table.index)) if hasattr(table, "iloc") else None  # type: ignore[attr-defined]


def own_ids(labels: Names) -> Names:
    """`labels`, if they tell the rows apart and are more than the rows' numbers."""
    distinct = labels is not None and len(set(labels)) == len(labels)
    return labels if distinct and not only_numbers(labels) else None


def _order(side: str, have: Names, want: Names) -> list[int] | slice:
    if have is None or want is None or list(have) == list(want):
        return slice(None)
    position = {label: i for i, label in enumerate(have)}
    if len(position) == len(have) == len(want) and position.keys() == set(want):
        return [position[label] for label in want]
    if only_numbers(have) or only_numbers(want):  # one side has no labels to go by
        return slice(None)
    unmatched = sorted(position.keys() ^ set(want))
    fault = f"Only one of them has {unmatched[:5]}" if unmatched else "Some labels are repeated"
    raise ValueError(f"means and {side} must have the same labels for the {side}. {fault}")


def _require_room(shape: tuple[int, ...]) -> None:
    if np.prod(shape, dtype=float) > MAX_MEANS:
        raise ValueError(
            f"A table of shape {shape} is past the limit of {MAX_MEANS:,} means. Use fewer users, "
            "or World.from_model, which holds segments or low-rank tastes compactly"
        )
