"""From a table of users to a table of their cards, by the agent as it now is."""

from __future__ import annotations

import numpy as np
import pandas as pd

from sfv_gym.campaign import assignment
from sfv_gym.campaign.files import outputs
from sfv_gym.campaign.files.ids import CardIds
from sfv_gym.campaign.files.inputs import Arrivals, Blocked
from sfv_gym.campaign.learner import CampaignLearner
from sfv_gym.campaign.ledger import Ledger
from sfv_gym.campaign.settings import CampaignSettings
from sfv_gym.campaign.views import NO_CARD
from sfv_gym.core.validation import whole_number

_STREAM = 0x43_41_4D  # keeps the draws of cards apart from an agent's with the same seed


def assign(
    ledger: Ledger,
    settings: CampaignSettings,
    learner: CampaignLearner,
    people: Arrivals,
    blocked: Blocked,
) -> pd.DataFrame:
    """Draw a card for each of `people`, and enter these views in the ledger as a batch."""
    excluded = blocked.numbered(learner.cards)
    barred, rows = excluded.renumbered(learner.targets), np.arange(len(people.keys))
    allowed = len(learner.live) - barred.counts(len(rows))
    if not allowed.all():
        raise ValueError(
            f"Every card is excluded for {settings.user_id} "
            f"{people.keys[allowed.argmin()]!r}. Allow one, or leave that user out"
        )
    incumbents = np.full(len(rows), NO_CARD)
    if people.incumbents is not None:
        incumbents = learner.targets[learner.cards.numbers(people.incumbents)]
        incumbents[barred.bar(rows, incumbents)] = NO_CARD
    best, counts = learner.best(people.features, barred), ledger.counts
    rng = np.random.default_rng([settings.seed, _STREAM, counts.views])
    shown, chances = assignment.draw(
        learner.agent, people.features, barred, best, incumbents, counts.budget - counts.views, rng
    )
    columns = {
        "user": people.ids,
        "card": learner.numbers(shown),
        "probability": chances,
        "allowed": allowed,
        "best": learner.numbers(best),
        "incumbent": learner.numbers(incumbents),
    }
    if len(rows) and not counts.views:
        # Campaigns differ in their ids even if they share a seed, yet a rerun gives the same ids.
        catalogue = learner.cards.canonical.tolist()
        ledger.choose_ids([settings.seed, catalogue, people.keys.tolist(), shown.tolist()])
    ids = counts.id_offset + ledger.add_batch(people.features, excluded, columns).start + rows
    cards = learner.cards.written(columns["card"])
    return outputs.shown_table(settings, ids, people.ids, cards, chances)


def shown_before(ledger: Ledger, settings: CampaignSettings, batch: int | None) -> pd.DataFrame:
    """What `assign` gave for that batch, or for the latest."""
    if not (last := ledger.counts.batches):
        raise ValueError("No views have been assigned yet")
    views = ledger.batch(last if batch is None else whole_number("batch", batch, 1, last))
    records = ledger.views(views, len(settings.users.names)).records
    users = outputs.user_ids(ledger, records)
    cards = CardIds(ledger.card_ids()).written(records["card"])
    ids = ledger.counts.id_offset + records["view"]
    return outputs.shown_table(settings, ids, users, cards, records["probability"])


def recommend(
    ledger: Ledger,
    settings: CampaignSettings,
    learner: CampaignLearner,
    people: Arrivals,
    blocked: Blocked,
) -> pd.DataFrame:
    """A row for each of the `k` best allowed cards of each of `people`."""
    barred = blocked.numbered(learner.cards).renumbered(learner.targets)
    top = assignment.rank(learner.recommender(ledger), people.features, settings.k, barred)
    columns = {
        settings.user_id: people.ids[top.rows],
        "rank": top.ranks + 1,
        settings.card_id: learner.cards.written(learner.numbers(top.cards)),
        "score": top.scores,
    }
    return pd.DataFrame(columns, copy=False)
