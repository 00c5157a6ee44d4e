"""The cards that may be shown, and the schema that turns their columns into features."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sfv_gym.campaign.files.ids import CardIds, as_written
from sfv_gym.campaign.ledger.ledger import Ledger
from sfv_gym.campaign.views import NO_CARD
from sfv_gym.tables import as_text


@dataclass(frozen=True)
class CatalogueChange:
    """How a catalogue differs from the one before it.

    Attributes:
        cards: How many cards it has.
        added: Cards that are new, or have come back.
        removed: Cards that are gone.
        new_features: The tags and levels that it brought.
        edited: Known cards whose features differ. Their earlier views count as views of the card
            as it is now.
    """

    cards: int
    added: int
    removed: int
    new_features: tuple[str, ...]
    edited: int = 0


def replace_catalogue(
    ledger: Ledger, catalogue: pd.DataFrame, card_id: str, decimal: str | None
) -> CatalogueChange:
    """Make these the live cards. If the ledger has them already, nothing is written."""
    ids, old = as_written(catalogue[card_id]), ledger.card_schema
    schema = replace(old, decimal=decimal).extended(catalogue, "card table")
    features, known = schema.encode(catalogue, "card table"), ledger.cards
    numbers = known.recognised(ids)
    new = numbers == NO_CARD
    ids = np.where(numbers == known.numbers(ids), ids, known.written(numbers).astype(object))
    numbers[new] = len(known) + np.arange(new.sum())
    live = ledger.live(len(known) + int(new.sum()))
    kept, new_features = int(live[numbers].sum()), tuple(schema.names[len(old.names) :])
    differ = ledger.card_features(numbers, features.shape[1]) != features
    edited = int(differ[~new, : len(old.names)].any(axis=1).sum())
    change = CatalogueChange(
        len(ids), len(ids) - kept, int(live.sum()) - kept, new_features, edited
    )
    if change.added or change.removed or new_features or differ.any():
        ledger.set_catalogue(replace(schema, decimal=old.decimal), numbers, ids.tolist(), features)
    return change


def check_incumbents(choices: pd.Series, cards: CardIds) -> None:
    """Refuse a column that names things of which none is a card: it could never be compared."""
    cells = as_text(choices)
    named = [one for one in cells if one and one.strip()]
    if named and (cards.listed(cells) == NO_CARD).all():
        raise ValueError(
            f"The incumbent's column {choices.name!r} names no card of the catalogue: it holds "
            f"values such as {named[0]!r}. It must hold card ids"
        )
