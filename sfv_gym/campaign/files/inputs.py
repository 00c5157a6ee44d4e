"""Reading a campaign's tables: cards, users, exclusions, feedback and an earlier log."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sfv_gym.campaign.files.ids import CardIds, Ids, KnownIds, as_written
from sfv_gym.campaign.files.reports import TIME, Reports, as_rewards, read_reports, report_columns
from sfv_gym.campaign.settings import VIEW_ID, CampaignSettings
from sfv_gym.campaign.views import NO_CARD, Exclusions, UserRows, person_numbers
from sfv_gym.logs.options import Options
from sfv_gym.logs.reading.context import read_context
from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.stats.bots import usual_views
from sfv_gym.tables import (
    Encoding,
    Source,
    as_text,
    canonical_ids,
    fold,
    open_engine,
    read_table,
)
from sfv_gym.tables.schema import FEW_CELLS

log = logging.getLogger(__name__)

_CELLS = 2_000_000  # of a file in memory at a time, where each is a Python string
_SAMPLE = 150_000  # rows, from which an encoding is chosen


@dataclass(frozen=True)
class Arrivals:
    """The rows of a users' table. `keys` are the `ids` in the form in which they are compared."""

    ids: Ids
    keys: Ids
    features: Floats
    incumbents: Ids | None = None

    def once_each(self) -> Arrivals:
        """The last row of each user, without the incumbent's choices."""
        last = ~pd.Index(self.keys).duplicated(keep="last")
        return Arrivals(self.ids[last], self.keys[last], self.features[last])


@dataclass(frozen=True)
class Reader:
    """Reads tables whose text has this `encoding` and whose numbers have this `decimal` mark."""

    encoding: Encoding = None
    decimal: str | None = None

    def cards(self, source: Source, card_id: str, columns: Sequence[str]) -> pd.DataFrame:
        """A row for each card."""
        frame = read_table(source, "card table", needs=[card_id, *columns], encoding=self.encoding)
        if frame.empty:
            raise ValueError("The card table has no rows, and a campaign needs a card to show")
        keys = pd.Series(_keys(frame[card_id], card_id, "card table"))
        again = keys.duplicated().to_numpy()
        if again.any():
            cells = pd.DataFrame({i: as_text(frame.iloc[:, i]) for i in range(frame.shape[1])})
            if (differs := again & ~cells.duplicated().to_numpy()).any():
                raise ValueError(
                    f"The card table has differing rows for {card_id} {keys[differs.argmax()]!r}. "
                    "Keep one row for each card"
                )
        return frame[~again]

    def sample(self, source: Source, role: str, needs: Sequence[str]) -> pd.DataFrame:
        """Enough rows to choose an encoding by, with all their columns."""
        if isinstance(source, pd.DataFrame):
            frame = read_table(source, role, needs=needs)
            if frame.empty:
                raise ValueError(f"The {role} has no rows")
            return frame
        with open_engine() as engine:
            table = engine.open(source, role, needs=needs, encoding=self.encoding)
            [(n_rows,)] = engine.rows(f"SELECT count(*) FROM {table.view}")
            kept = f"hash(row_number() OVER ()) % {n_rows} < {_SAMPLE}"
            return engine.frame(replace(table, view=f"(FROM {table.view} QUALIFY {kept})"))

    def users(self, source: Source, settings: CampaignSettings, incumbent: str | None) -> Arrivals:
        """Every row of `source`, with the column `incumbent` if that is named."""
        parts, empty = [], settings.users.columns
        levels = {one: Counter[str]() for one in settings.users.features if one.shares}
        for frame in self.pieces(source, "user table", settings.user_columns(incumbent)):
            parts.append(vars(self.arrivals(frame, settings, incumbent)).values())
            if len(parts) == 1 and len(frame) < FEW_CELLS:  # too few users to judge their columns
                continue
            empty = [name for name in empty if frame[name].isna().all()]
            for feature, counts in levels.items():  # one piece of a sorted file is not typical
                counts.update(feature.count_levels(frame[feature.column], self.decimal))
        columns = (one for one in zip(*parts, strict=True) if one[0] is not None)
        people = Arrivals(*map(np.concatenate, columns))
        for feature, counts in levels.items():
            feature.refuse_unknown_levels(counts, len(people.ids))
        if empty and len(people.ids) >= FEW_CELLS:
            log.warning("These features are empty for every user: %s", ", ".join(empty))
        return people

    def arrivals(
        self, table: Mapping[str, Any], settings: CampaignSettings, incumbent: str | None
    ) -> Arrivals:
        """The same from columns in memory, which go by exactly their names."""
        ids, schema = table[settings.user_id], settings.users
        keys = _keys(ids, settings.user_id, "user table")
        parts = [one.encode(table[one.column], self.decimal) for one in schema.features]
        features = np.column_stack([np.ones((len(keys), int(schema.constant)), bool), *parts])
        if not (fits := np.abs(features) <= np.finfo(np.float32).max).all():
            row, column = np.argwhere(~fits)[0]
            raise ValueError(f"{schema.names[column]} is too large for the user {keys[row]!r}")
        choices = as_text(table[incumbent]) if incumbent else None
        return Arrivals(as_written(ids), keys, features.astype(np.float32), choices)

    def allowing(
        self, people: Arrivals, exclude: Source | None, settings: CampaignSettings, cards: CardIds
    ) -> UserRows:
        """`people`, less the pairs of the table `exclude`. Unknown users and cards play no part."""
        lists, distinct = pd.factorize(people.keys)
        persons = person_numbers(people.keys, settings.seed)
        if exclude is None:
            return UserRows(people.features, persons, lists)
        known, names, parts = KnownIds(distinct), [settings.user_id, settings.card_id], []
        for frame in self.pieces(exclude, "exclusion table", names):
            owners, excluded = (_keys(frame[name], name, "exclusion table") for name in names)
            parts.append((known.meant_by(owners), cards.meant_by(excluded)))
        owners, numbers = map(np.concatenate, zip(*parts, strict=True))
        if len(numbers) and (numbers == NO_CARD).all():
            raise ValueError(
                "The exclusion table names no card that was ever in the catalogue: its "
                f"{settings.card_id} holds values such as {excluded[0]!r}. Are its columns swapped?"
            )
        if len(owners) and owners.max() < 0:
            log.warning("Nothing is excluded: the exclusion table names none of these users")
        exclusions = Exclusions.of(owners[owners >= 0], numbers[owners >= 0])
        return UserRows(people.features, persons, lists, exclusions)

    def feedback(
        self, source: Source, settings: CampaignSettings, reward: str, so_far: str | None
    ) -> Reports:
        """Every row of `source`, where the reward's column has been `so_far`."""
        names = report_columns(settings, reward, so_far)
        table = pd.concat(self.pieces(source, "feedback", [reward], names))
        if settings.combine == "sum" and TIME not in table:
            log.warning("The feedback has no column %r, so a row sent again counts twice", TIME)
        if VIEW_ID not in table and not {settings.user_id, settings.card_id} <= {*table}:
            raise ValueError(
                f"A column is missing from the feedback. It needs {VIEW_ID!r}, or else both "
                f"{settings.user_id!r} and {settings.card_id!r}"
            )
        return read_reports(table, settings, reward, so_far, self.decimal)

    def log(
        self,
        source: Source,
        reward: str,
        settings: CampaignSettings,
        users: Source,
        cards: CardIds,
        latest: int,
    ) -> tuple[Floats, Ints, Floats, Ints]:
        """The user's features, card, reward and position of the `latest` views, in time order.

        Positions are numbered from 0 down, since the campaign's own feed may be laid out otherwise.
        """
        people = self.users(users, settings, None).once_each()
        known, parts = pd.Index(people.keys), []
        for frame in self.pieces(source, "log", [settings.user_id, settings.card_id, reward]):
            person = known.get_indexer(canonical_ids(frame[settings.user_id]))
            card = cards.numbers(frame[settings.card_id])
            value = as_rewards(frame[reward], reward, self.decimal)
            parts.append((person, card, value))
        person, card, value = map(np.concatenate, zip(*parts, strict=True))
        rows = np.flatnonzero((person >= 0) & (card != NO_CARD) & ~np.isnan(value))
        if not len(rows):
            raise ValueError(
                f"No row of the log has a {settings.user_id} of the user table, a "
                f"{settings.card_id} of the card table and a {reward}"
            )
        options = Options(
            user_id=settings.user_id,
            card_id=settings.card_id,
            reward=reward,
            encoding=self.encoding,
        )
        context = read_context(source, options)
        times, positions = (context.get(role, np.zeros(len(card))) for role in ("time", "position"))
        rows = rows[np.argsort(times[rows], kind="stable")]
        rows = rows[usual_views(person[rows], card[rows], value[rows])][-latest:]
        places = -np.unique(positions[rows], return_inverse=True)[1]
        return people.features[person[rows]], card[rows], value[rows], places

    def pieces(
        self, source: Source, role: str, needs: Sequence[str], optional: Sequence[str] = ()
    ) -> Iterator[pd.DataFrame]:
        """The columns `needs`, and any `optional` ones, of a table that may be empty. They come in
        pieces of bounded memory."""
        needs = list(dict.fromkeys(needs))
        if isinstance(source, pd.DataFrame):
            frame = read_table(source, role, needs=needs)
            present = _present(optional, frame.columns)
            yield read_table(frame, role, needs=present) if present else frame
            return
        with open_engine() as engine:
            table = engine.open(source, role, needs=needs, encoding=self.encoding, allow_empty=True)
            names = [column.name for column in table.columns]
            needs = list(dict.fromkeys([*needs, *_present(optional, names)]))
            columns = tuple(replace(table.column(name), name=name) for name in needs)
            cells = ", ".join(dict.fromkeys(column.raw for column in columns))
            stored = engine.store(f"SELECT {cells} FROM {table.view}")
            [(n_rows,)], step = engine.rows(f"SELECT count(*) FROM {stored}"), _CELLS // len(needs)
            for start in range(0, max(n_rows, 1), step):
                view = f"(FROM {stored} WHERE rowid BETWEEN {start} AND {start + step - 1})"
                yield engine.frame(replace(table, view=view, columns=columns))


def _present(names: Sequence[str], columns: Sequence[str]) -> list[str]:
    return [name for name in names if fold(name) in map(fold, columns)]


def _keys(column: pd.Series, name: str, role: str) -> Ids:
    keys = canonical_ids(column)
    if pd.isna(keys).any():
        raise ValueError(f"A row of the {role} has no {name}. Fill it in, or remove the row")
    return keys
