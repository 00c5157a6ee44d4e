"""The tables that a campaign writes."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sfv_gym.campaign.files.ids import id_array
from sfv_gym.campaign.ledger.database import FILE
from sfv_gym.campaign.ledger.ledger import PIECE, Ledger
from sfv_gym.campaign.settings import VIEW_ID, CampaignSettings
from sfv_gym.core.files import PathLike, atomic_write
from sfv_gym.core.validation import whole_number
from sfv_gym.tables import as_text, csv_bytes, fold, open_engine

_OTHER_FORMATS = r"\.(xls[xm]?|ods|tsv|jsonl?|ndjson|zip|gz|bz2|xz|zst)"


def check_path(out: PathLike, folder: Path, inputs: Iterable[object] = ()) -> None:
    """Refuse a file that a command on `folder` that reads `inputs` must not replace."""
    path = Path(out).resolve()
    if path in [(folder / f"{FILE}{end}").resolve() for end in ("", "-wal", "-shm")]:
        raise ValueError(f"Cannot write {out}: it is the campaign's ledger")
    files = (one for x in inputs for one in (x if isinstance(x, list | tuple) else [x]))
    if any(isinstance(one, str | Path) and Path(one).resolve() == path for one in files):
        raise ValueError(f"Cannot write {out}: this command reads it. Choose another name")


@contextmanager
def staged(
    out: PathLike | None, folder: Path, inputs: Iterable[object] = ()
) -> Iterator[Callable[[Iterable[pd.DataFrame]], None]]:
    """A function that writes a table's pieces. `out` appears once the block ends without error."""
    if out is None:
        yield lambda pieces: None
        return
    check_path(out, folder, inputs)
    if re.fullmatch(_OTHER_FORMATS, suffix := Path(out).suffix.lower()):
        raise ValueError(f"Cannot write {out}: a campaign writes only CSV and Parquet")
    writer = _write_parquet if suffix in (".parquet", ".pq") else _write_csv
    with atomic_write(out) as draft:
        yield partial(writer, draft)


def _write_csv(draft: BinaryIO, pieces: Iterable[pd.DataFrame]) -> None:
    draft.writelines(csv_bytes(piece, header=not number) for number, piece in enumerate(pieces))
    draft.flush()  # so that a full disk shows before the ledger's changes are kept
    os.fsync(draft.fileno())


def _write_parquet(draft: BinaryIO, pieces: Iterable[pd.DataFrame]) -> None:
    with open_engine() as engine:
        latest, stored, names = "", "", []
        for piece in pieces:
            columns, cells = {}, []
            for i, (_, column) in enumerate(piece.items()):
                text = column.dtype.kind == "O"
                columns[f"c{i}"] = pd.Series(as_text(column), dtype=object) if text else column
                cells.append(f"c{i}::VARCHAR" if text else f"c{i}")
            latest = engine.register(pd.DataFrame(columns, copy=False), replacing=latest)
            query = f"SELECT {', '.join(cells)} FROM {latest}"
            if stored:
                engine.rows(f"INSERT INTO {stored} {query}")
            else:
                stored, names = engine.store(query), list(piece)
        quoted = ", ".join('"' + name.replace('"', '""') + '"' for name in names)
        options = "FORMAT parquet, USE_TMP_FILE false"
        engine.rows(f"COPY (FROM {stored} AS t({quoted})) TO ? ({options})", draft.name)


def shown_columns(settings: CampaignSettings, views: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `shown.csv`, from the ledger's with the ids as written. The position comes last."""
    columns = {
        VIEW_ID: views["id"],
        settings.user_id: views["user"],
        settings.card_id: views["card"],
        "probability": views["probability"],
    }
    return columns | {_unused("position", columns): views["position"].astype(np.int64)}


def shown_before(ledger: Ledger, settings: CampaignSettings, batch: int | None) -> pd.DataFrame:
    """What `assign` gave for that batch, or for the latest."""
    last = ledger.counts.batches
    number = whole_number("batch", batch, 1, last) if last and batch is not None else last
    if not (found := ledger.batch_by("batch", number)):
        raise ValueError("No views have been assigned yet")
    records = ledger.views(range(found.first_view, found.first_view + found.views)).records
    shown = _shown(ledger, settings, records)
    feeds = records["position"].max() > 1 or ledger.get(f"one slot in batch {number}")
    return shown if feeds else shown.iloc[:, :-1]


def _shown(ledger: Ledger, settings: CampaignSettings, records: NDArray[np.void]) -> pd.DataFrame:
    """The `shown_columns` of consecutive views."""
    numbers = records["view"].tolist()
    views = {name: records[name] for name in ("id", "probability", "position")}
    views["user"] = id_array(ledger.column("user", numbers[0], numbers[-1]) if numbers else [])
    views["card"] = ledger.cards.written(records["card"])
    return pd.DataFrame(shown_columns(settings, views))


def ledger_tables(ledger: Ledger, settings: CampaignSettings) -> Iterator[pd.DataFrame]:
    """Every view, in pieces. Ids are text, so that all pieces have the same types."""
    cards, names, step = ledger.cards, settings.users.names, 4 * PIECE
    for start in range(1, max(ledger.counts.views, 1) + 1, step):
        views = ledger.views(range(start, start + step))
        records, settled = views.records, views.records["settled"]
        rewards, *guardrails = (
            np.where(settled, views.outcomes(settings.silence, one), views.outcomes("lost", one))
            for one in (None, *range(len(settings.guardrails)))
        )
        states = [~views.seen, ~np.isnan(records["reward"]), ~settled]
        columns = {
            "reward": np.where(views.seen, rewards, np.nan),
            "state": np.select(states, ["unseen", "recorded", "pending"], "silent"),
            "settled": settled,
            "batch": records["batch"],
            "time": (records["time"] * 1e6).astype("datetime64[us]"),
            "action": records["card"],
            "allowed_cards": records["allowed"],
            "recommended": as_text(cards.written(records["best"])),
            "incumbent": as_text(cards.written(records["incumbent"])),
            "position": records["position"],
            "held_out": ledger.counts.holds_out(records["person"]),
        }
        first = _shown(ledger, settings, records).iloc[:, :-1].copy()
        for name in settings.user_id, settings.card_id:
            first[name] = as_text(first[name])
        more = {_unused(name, first): one for name, one in columns.items()}
        more |= {
            f"guardrail:{x}": one for x, one in zip(settings.guardrails, guardrails, strict=True)
        }
        context = pd.DataFrame(views.users.features, columns=[f"context:{name}" for name in names])
        yield pd.concat([first, pd.DataFrame(more), context], axis=1)


def _unused(name: str, taken: Iterable[str]) -> str:
    """`name`, with a `_` if an id column has that name."""
    return name + "_" * (name in map(fold, taken))
