"""From rows of users to their cards, by a model as it now is."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from sfv_gym.campaign import assignment, ranking
from sfv_gym.campaign.files import outputs
from sfv_gym.campaign.files.inputs import Arrivals
from sfv_gym.campaign.learner import Model
from sfv_gym.campaign.ledger.ledger import Ledger
from sfv_gym.campaign.ledger.view_ids import IdSource
from sfv_gym.campaign.loss_limit import Allowance
from sfv_gym.campaign.settings import CampaignSettings
from sfv_gym.campaign.views import FOLDS, NO_CARD, UserRows
from sfv_gym.stats.arrays import Ints

MAX_SLOTS = 100
_STREAM = 0x43_41_4D  # keeps the draws of cards apart from an agent's with the same seed


def assign(
    ledger: Ledger,
    settings: CampaignSettings,
    model: Model,
    ids: IdSource,
    people: Arrivals,
    stored: UserRows,
    slots: int,
) -> dict[str, Any]:
    """Draw a feed for each of `people`, and enter these views in the ledger as a batch.

    `stored` has their rows as the ledger keeps them. The result is the `outputs.shown_columns`.
    A `ValueError` comes before anything is written.
    """
    counts = ledger.counts
    if not len(stored):
        empty = dict.fromkeys(("id", "position"), np.empty(0, np.int64))
        empty |= {"user": people.ids, "card": np.empty(0, object), "probability": np.empty(0)}
        return outputs.shown_columns(settings, empty)
    if model.catalogue < counts.catalogue:
        model.narrow(ledger.live(len(model.cards)), counts.catalogue)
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
    exploring = slots * np.arange(len(users)) < counts.budget - counts.views
    rng = np.random.default_rng([settings.seed, _STREAM, counts.views])
    feeds, chances = assignment.draw(
        model.chooser, users, incumbents, held_out, exploring, rng, freedom, settings.aim
    )
    columns = {
        "user": people.ids.repeat(slots),
        "person": users.persons.repeat(slots),
        "position": np.arange(feeds.size) % slots + 1,
        "card": model.numbers(feeds.ravel()),
        "probability": chances.ravel(),
        "allowed": (allowed[:, None] - np.arange(slots)).ravel(),
        "incumbent": model.numbers(incumbents.ravel()),
    }

    def identity() -> object:
        cards = model.cards.canonical.tolist()
        return settings.seed, cards, people.keys.tolist(), feeds.tolist()

    views = ids.take(ledger, incumbents.size, identity)
    departures = int(((incumbents != NO_CARD) & (incumbents != feeds)).sum())
    ledger.add_batch(int(views[0]), stored, columns, departures)
    cards = model.cards.written(columns["card"])
    return outputs.shown_columns(settings, columns | {"id": views, "card": cards})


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


def recommend(
    settings: CampaignSettings, model: Model, people: Arrivals, stored: UserRows
) -> pd.DataFrame:
    """A row for each of the `k` best allowed cards of each of `people`."""
    users = stored.renumbered(model.targets)
    top, scores = ranking.rank(model.chooser, users, min(settings.k, len(model.live)))
    rows, ranks = np.nonzero(top != NO_CARD)
    columns = {
        settings.user_id: people.ids[rows],
        "rank": ranks + 1,
        settings.card_id: model.cards.written(model.numbers(top[rows, ranks])),
        "score": scores[rows, ranks],
    }
    return pd.DataFrame(columns, copy=False)
