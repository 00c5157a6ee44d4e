"""Applying a schema to a log: clean rows, and the features of their users and cards."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sfv_gym.logs.options import Options
from sfv_gym.logs.reading.cleaning import (
    cap_weights,
    cap_wild_rewards,
    keep_active,
    without_biased_repeats,
    without_excess_views,
)
from sfv_gym.logs.reading.schema import LogSchema
from sfv_gym.logs.reading.tables import LogTables
from sfv_gym.logs.reading.views import LogRows, Reading, read_views
from sfv_gym.stats.arrays import MAX_CARDS, MAX_CELLS, Bools, Floats, Ints, thinned
from sfv_gym.tables import fold

N_FOLDS = 10  # as in the paper. User i is in fold i % N_FOLDS
N_TRAINING_FOLDS = 7  # the users of the other folds are held out, to judge the fit
MAX_SAMPLE = 600_000  # rows on which models are compared


@dataclass(frozen=True, eq=False)
class Dataset:
    """`views` refer to rows of `users` and `cards`. Users are in a random order."""

    views: LogRows
    users: Floats
    cards: Floats
    card_ids: list[str]

    @cached_property
    def sample(self) -> Dataset:
        """The first users, with about `MAX_SAMPLE` rows in all."""
        if len(views := self.views) <= MAX_SAMPLE:
            return self
        n_users = max(int(views.users[MAX_SAMPLE]) + 1, 10 * N_FOLDS)
        rows = views[: int(np.searchsorted(views.users, np.int32(n_users)))]
        if len(rows) >= 2 * MAX_SAMPLE:  # a few users have very many
            rows = rows[thinned(len(rows), MAX_SAMPLE)]
        return replace(self, views=rows, users=self.users[:n_users])

    @cached_property
    def training(self) -> Dataset:
        """The sample without the rows of the held-out users."""
        views = self.sample.views
        return replace(self.sample, views=views[views.users % N_FOLDS < N_TRAINING_FOLDS])

    @cached_property
    def held_out(self) -> LogRows:
        views = self.sample.views
        return views[views.users % N_FOLDS >= N_TRAINING_FOLDS]

    @cached_property
    def user_counts(self) -> Ints:
        return np.diff(self.views.users.searchsorted(np.arange(len(self.users) + 1, dtype="i4")))

    @cached_property
    def card_counts(self) -> Ints:
        counts = np.zeros(len(self.cards), int)
        for part in self.views.parts():
            np.add.at(counts, part.cards, 1)
        return counts


def load_dataset(tables: LogTables, schema: LogSchema, options: Options) -> tuple[Dataset, Reading]:
    people = tables.entities("user", schema.users.columns)
    catalogue = tables.entities("card", schema.cards.columns)
    views, reading = read_views(tables, people, catalogue, schema, options)
    where = f"The reward {schema.reward!r} in {tables.log.label}"
    if not len(views):
        raise ValueError(f"{where} is always empty, so there is nothing to fit")
    if options.wild_rewards == "cap":
        cap_wild_rewards(views, reading)
    if options.model != "linear":
        if options.wild_rewards == "cap":
            views = without_excess_views(views, reading)
        views = without_biased_repeats(views, reading)
    views = keep_active(views, reading, options)
    if (lowest := views.rewards.min()) == views.rewards.max():
        raise ValueError(f"{where} is always {lowest:g}, so there is nothing to fit")

    users, cards = np.zeros(people.count, bool), np.zeros(catalogue.count, bool)
    users[views.users] = True
    if len(surplus := np.flatnonzero(users)[MAX_CELLS // len(schema.users.names) :]):
        reading.dropped["user past the limit on memory"] = int(np.sum(views.users >= surplus[0]))
        users[surplus], views = False, views[views.users < surplus[0]]
    cards[views.cards] = True
    if users.sum() < N_FOLDS or cards.sum() < 2:
        raise ValueError(
            f"Only {users.sum()} users and {cards.sum()} cards have usable rows in "
            f"{tables.log.label}, and a fit needs {N_FOLDS} users and 2 cards"
        )
    cards = _kept_cards(cards, len(schema.cards.names), reading, options)
    cap_weights(views, reading)
    if unused := _unused_columns(tables, schema):
        reading.notes.append(
            f"These columns of the log are not features: {', '.join(unused)}. A feature is known "
            "before the view, is fixed for a user or a card, and is in their table, if any."
        )

    user_numbers, card_numbers = np.cumsum(users) - 1, np.cumsum(cards) - 1
    for part in views.parts():
        part.users[:], part.cards[:] = user_numbers[part.users], card_numbers[part.cards]
    data = Dataset(
        views,
        people.encoded(schema.users, np.flatnonzero(users)),
        catalogue.encoded(schema.cards, np.flatnonzero(cards)),
        catalogue.ids(np.flatnonzero(cards)),
    )
    return data, reading


def _kept_cards(seen: Bools, n_features: int, reading: Reading, options: Options) -> Bools:
    """The cards that were `seen`, and the rest of the catalogue too where it is the lesser part."""
    n_seen, most = int(seen.sum()), min(MAX_CARDS, MAX_CELLS // n_features)
    if n_seen > most:
        raise ValueError(
            f"{n_seen:,} cards of {n_features:,} features are past the limit of {most:,}. "
            "Drop little-seen cards with --min-total, or name fewer --card-features"
        )
    filtered = options.min_total or "too little total reward" in reading.dropped
    # A world that is mostly cards of which nothing is known would say little of the log.
    if options.model in ("auto", "effects") and not filtered and len(seen) <= min(2 * n_seen, most):
        return np.ones_like(seen)
    if n_seen < len(seen):
        reading.notes.append(f"{len(seen) - n_seen:,} cards without a usable row are left out.")
    return seen


def _unused_columns(tables: LogTables, schema: LogSchema) -> list[str]:
    used = {*map(fold, schema.users.notes), *map(fold, schema.cards.notes)}
    used |= set(map(fold, schema.context.values()))
    return sorted(column.name for column in tables.free if fold(column.name) not in used)
