"""Reading a campaign's tables: cards, users, exclusions, feedback and an earlier log."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sfv_gym.campaign.files.ids import CardIds, Ids, KnownIds, as_written
from sfv_gym.campaign.settings import VIEW_ID, CampaignSettings
from sfv_gym.campaign.views import NO_CARD, Exclusions
from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.tables import (
    Encoding,
    Source,
    as_numbers,
    as_text,
    canonical_ids,
    open_engine,
    read_table,
)

_CELLS = 2_000_000  # of a file in memory at a time, where each is a Python string
_SAMPLE = 150_000  # rows, from which an encoding is chosen
_MAX_REWARD = 1e15  # past this a reward is a mistake, and its square would swamp every other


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
class Blocked:
    """Excluded pairs as they were read: a row of the users' table, and a place in `card_ids`."""

    rows: Ints
    cards: Ints
    card_ids: Ids

    def numbered(self, cards: CardIds) -> Exclusions:
        """By the ledger's numbers. A card that it does not have cannot be shown anyway."""
        if not len(self.rows):
            return Exclusions()
        return Exclusions.of(self.rows, cards.meant_by(self.card_ids)[self.cards])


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
        keys = pd.Series(_keys(frame[card_id], "card table"))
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
        schema = replace(settings.users, decimal=self.decimal) if self.decimal else settings.users
        needs = [settings.user_id, *schema.columns, *filter(None, [incumbent])]
        parts = [
            (
                as_written(frame[settings.user_id]),
                _keys(frame[settings.user_id], "user table"),
                schema.encode(frame, "user table"),
                *([as_text(frame[incumbent])] if incumbent else []),
            )
            for frame in self.pieces(source, "user table", needs)
        ]
        ids, keys, features, *incumbents = map(np.concatenate, zip(*parts, strict=True))
        if not (finite := np.isfinite(features)).all():
            row, column = np.argwhere(~finite)[0]
            raise ValueError(f"{schema.names[column]} is too large for the user {keys[row]!r}")
        return Arrivals(ids, keys, features, incumbents[0] if incumbents else None)

    def exclusions(self, source: Source | None, settings: CampaignSettings, users: Ids) -> Blocked:
        """The pairs that concern these rows of `users`. Those of other users are passed over."""
        if source is None:
            return Blocked(*[np.empty(0, np.intp)] * 3)
        people, distinct = pd.factorize(users)
        known, names, parts = KnownIds(distinct), [settings.user_id, settings.card_id], []
        cards: dict[str, int] = {}
        for frame in self.pieces(source, "exclusion table", names):
            person = known.meant_by(_keys(frame[settings.user_id], "exclusion table"))
            which, ids = pd.factorize(_keys(frame[settings.card_id], "exclusion table"))
            places = np.array([cards.setdefault(one, len(cards)) for one in ids], np.intp)
            parts.append(pd.DataFrame({"person": person, "card": places[which]})[person >= 0])
        pairs = pd.concat(parts).merge(pd.DataFrame({"person": people}).reset_index(names="row"))
        return Blocked(
            pairs["row"].to_numpy(), pairs["card"].to_numpy(), np.array([*cards], object)
        )

    def feedback(self, source: Source, reward: str) -> tuple[Ints, Floats]:
        """Each row's view id, and its reward or NaN."""
        views, rewards = [], []
        for frame in self.pieces(source, "feedback", [VIEW_ID, reward]):
            keys = _keys(frame[VIEW_ID], "feedback")
            plain = [key.isascii() and key.isdigit() and len(key) < 19 for key in keys]
            views.append(np.where(plain, keys, "0").astype(np.int64))
            if not views[-1].all():
                raise ValueError(
                    f"The feedback has {VIEW_ID} {keys[views[-1].argmin()]!r}, which this campaign "
                    "has not assigned: its ids are positive whole numbers. Nothing was recorded"
                )
            rewards.append(frame[reward])
        return np.concatenate(views), self._rewards(pd.concat(rewards))

    def log(
        self,
        source: Source,
        reward: str,
        settings: CampaignSettings,
        users: Source,
        cards: CardIds,
        latest: int,
    ) -> tuple[Floats, Ints, Floats]:
        """The user's features, card and reward of the `latest` views that have all three."""
        people = self.users(users, settings, None).once_each()
        known, parts = pd.Index(people.keys), []
        for frame in self.pieces(source, "log", [settings.user_id, settings.card_id, reward]):
            person = known.get_indexer(canonical_ids(frame[settings.user_id]))
            card, value = cards.numbers(frame[settings.card_id]), self._rewards(frame[reward])
            whole = (person >= 0) & (card != NO_CARD) & ~np.isnan(value)
            parts.append((person[whole], card[whole], value[whole]))
        person, card, value = map(np.concatenate, zip(*parts, strict=True))
        if not len(card):
            raise ValueError(
                f"No row of the log has a {settings.user_id} of the user table, a "
                f"{settings.card_id} of the card table and a {reward}"
            )
        return people.features[person[-latest:]], card[-latest:], value[-latest:]

    def pieces(self, source: Source, role: str, needs: Sequence[str]) -> Iterator[pd.DataFrame]:
        """The columns `needs` of a table, which may be empty, in pieces of bounded memory."""
        needs = list(dict.fromkeys(needs))
        if isinstance(source, pd.DataFrame):
            yield read_table(source, role, needs=needs)
            return
        with open_engine() as engine:
            table = engine.open(source, role, needs=needs, encoding=self.encoding, allow_empty=True)
            columns = tuple(replace(table.column(name), name=name) for name in needs)
            cells = ", ".join(dict.fromkeys(column.raw for column in columns))
            stored = engine.store(f"SELECT {cells} FROM {table.view}")
            [(n_rows,)], step = engine.rows(f"SELECT count(*) FROM {stored}"), _CELLS // len(needs)
            for start in range(0, max(n_rows, 1), step):
                view = f"(FROM {stored} WHERE rowid BETWEEN {start} AND {start + step - 1})"
                yield engine.frame(replace(table, view=view, columns=columns))

    def _rewards(self, column: pd.Series) -> Floats:
        rewards = as_numbers(column, column.name, self.decimal)
        if (huge := np.abs(rewards) > _MAX_REWARD).any():
            raise ValueError(
                f"Column {column.name!r} holds {rewards[huge][0]:g}, and a reward can be at most "
                f"{_MAX_REWARD:g} in size"
            )
        return rewards


def _keys(column: pd.Series, role: str) -> Ids:
    keys = canonical_ids(column)
    if pd.isna(keys).any():
        raise ValueError(f"A row of the {role} has no {column.name}. Fill it in, or remove the row")
    return keys
