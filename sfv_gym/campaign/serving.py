"""From rows of users to their cards, by a model as it now is."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from sfv_gym.campaign import assignment, ranking
from sfv_gym.campaign.files import outputs
from sfv_gym.campaign.files.ids import CardIds, Ids
from sfv_gym.campaign.files.inputs import Arrivals, Blocked
from sfv_gym.campaign.learner import Model
from sfv_gym.campaign.ledger.ledger import Ledger
from sfv_gym.campaign.ledger.view_ids import IdSource
from sfv_gym.campaign.loss_limit import Allowance
from sfv_gym.campaign.settings import CampaignSettings
from sfv_gym.campaign.views import FOLDS, NO_CARD, UserRows
from sfv_gym.core.validation import whole_number
from sfv_gym.stats.arrays import Floats, Ints

MAX_SLOTS = 100
_STREAM = 0x43_41_4D  # keeps the draws of cards apart from an agent's with the same seed


class Assigned(NamedTuple):
    """Arrays of shape (users, slots): the views' ids, the cards' ids, and their probabilities."""

    views: Ints
    cards: Ids
    chances: Floats


def assign(
    ledger: Ledger,
    settings: CampaignSettings,
    model: Model,
    ids: IdSource,
    people: Arrivals,
    blocked: Blocked,
    slots: int,
) -> Assigned:
    """Draw a feed for each of `people`, and enter these views in the ledger as a batch.

    A `ValueError` comes before anything is written.
    """
    counts, shape = ledger.counts, (len(people.keys), slots)
    if not shape[0]:
        return Assigned(np.empty(shape, np.int64), np.empty(shape, object), np.empty(shape))
    if model.catalogue < counts.catalogue:
        model.narrow(ledger.live(len(model.cards)), counts.catalogue)
    stored = blocked.user_rows(people, model.cards, settings.seed)
    users = stored.renumbered(model.targets)
    allowed = users.allowed(len(model.live))
    if allowed.min() < slots:
        who, left = f"{settings.user_id} {people.keys[allowed.argmin()]!r}", allowed.min()
        raise ValueError(
            f"Only {left:,} cards are allowed for {who}, which is too few for {slots} slots"
            if left
            else f"Every card is excluded for {who}. Allow one, or leave that user out"
        )
    incumbents, freedom = _incumbents(settings, model, people, users, slots), 1.0
    if settings.max_loss is not None:
        freedom = Allowance(**model.mark.allowance).freedom(  # type: ignore[arg-type]
            counts, settings.max_loss, incumbents.size
        )
    if not counts.views:  # so that the agent learns even if one person is all there is
        counts.held_out = int(users.persons[0] + 1) % FOLDS
    held_out = counts.holds_out(users.persons)
    exploring = slots * np.arange(shape[0]) < counts.budget - counts.views
    rng = np.random.default_rng([settings.seed, _STREAM, counts.views])
    feeds, chances = assignment.draw(
        model.chooser, users, incumbents, held_out, exploring, rng, freedom, settings.aim
    )
    columns = {
        "user": people.ids[:, None],
        "person": users.persons[:, None],
        "position": np.arange(1, slots + 1),
        "card": model.numbers(feeds),
        "probability": chances,
        "allowed": allowed[:, None] - np.arange(slots),
        "incumbent": model.numbers(incumbents),
    }

    def identity() -> object:
        cards = model.cards.canonical.tolist()
        return settings.seed, cards, people.keys.tolist(), feeds.tolist()

    views = ids.take(ledger, incumbents.size, identity)
    departures = int(((incumbents != NO_CARD) & (incumbents != feeds)).sum())
    filled = {name: np.broadcast_to(column, shape) for name, column in columns.items()}
    ledger.add_batch(int(views[0]), stored, filled, departures)
    cards = model.cards.written(columns["card"].ravel())
    return Assigned(views.reshape(shape), cards.reshape(shape), chances)


def _incumbents(
    settings: CampaignSettings, model: Model, people: Arrivals, users: UserRows, slots: int
) -> Ints:
    """The incumbent's feeds. A card that may not be shown makes room for the next on its list."""
    feeds = np.full((len(users), slots), NO_CARD)
    if people.incumbents is None:
        return feeds
    listed = model.cards.listed(people.incumbents)
    if settings.max_loss is not None and (short := (listed != NO_CARD).sum(axis=1) < slots).any():
        raise ValueError(
            f"A limit on loss needs an incumbent's card for every slot, but {settings.incumbent} "
            f"is {people.incumbents[short][0]!r} for {settings.user_id} {people.keys[short][0]!r}. "
            f"List {slots} different cards of the catalogue, with commas between them"
        )
    cards = model.targets[listed]
    usable = (cards != NO_CARD) & ~users.exclusions.bar(users.lists[:, None], cards)
    places = usable.cumsum(axis=1) - 1
    rows, columns = np.nonzero(usable & (places < slots))
    feeds[rows, places[rows, columns]] = cards[rows, columns]
    return feeds


def shown_table(
    settings: CampaignSettings, people: Arrivals, assigned: Assigned, *, positions: bool
) -> pd.DataFrame:
    n_users, slots = assigned.views.shape
    views, cards, chances = assigned.views.ravel(), assigned.cards.ravel(), assigned.chances.ravel()
    places = np.tile(np.arange(1, slots + 1), n_users) if positions else None
    return outputs.shown_table(settings, views, people.ids.repeat(slots), cards, chances, places)


def shown_before(ledger: Ledger, settings: CampaignSettings, batch: int | None) -> pd.DataFrame:
    """What `assign` gave for that batch, or for the latest."""
    last = ledger.counts.batches
    found = last and ledger.batch_by(
        "batch", last if batch is None else whole_number("batch", batch, 1, last)
    )
    if not found:
        raise ValueError("No views have been assigned yet")
    records = ledger.views(range(found.first_view, found.first_view + found.views)).records
    users = outputs.user_ids(ledger, records)
    cards = CardIds(ledger.card_ids()).written(records["card"])
    places = records["position"].astype(np.int64) if records["position"].max() > 1 else None
    return outputs.shown_table(
        settings, records["id"], users, cards, records["probability"], places
    )


def recommend(
    settings: CampaignSettings, model: Model, people: Arrivals, blocked: Blocked
) -> pd.DataFrame:
    """A row for each of the `k` best allowed cards of each of `people`."""
    users = blocked.user_rows(people, model.cards, settings.seed).renumbered(model.targets)
    top, scores = ranking.rank(model.chooser, users, min(settings.k, len(model.live)))
    rows, ranks = np.nonzero(top != NO_CARD)
    columns = {
        settings.user_id: people.ids[rows],
        "rank": ranks + 1,
        settings.card_id: model.cards.written(model.numbers(top[rows, ranks])),
        "score": scores[rows, ranks],
    }
    return pd.DataFrame(columns, copy=False)
