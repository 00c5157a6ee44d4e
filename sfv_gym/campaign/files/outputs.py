"""The tables that a campaign writes."""

from __future__ import annotations

import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sfv_gym.campaign.files.ids import CardIds, Ids, id_array
from sfv_gym.campaign.ledger import FILE, PIECE, Ledger
from sfv_gym.campaign.settings import VIEW_ID, CampaignSettings
from sfv_gym.core.files import PathLike
from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.tables import as_text, fold, open_engine, write_csv


def check_path(out: PathLike, folder: Path, inputs: Iterable[object] = ()) -> Path:
    """The file that `out` names, if a command on `folder` that reads `inputs` may write it."""
    path = Path(out).resolve()
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise ValueError(f"Cannot write {out}: it must name a file in a folder that exists")
    if path == (folder / FILE).resolve():
        raise ValueError(f"Cannot write {out}: it is the campaign's ledger")
    if any(isinstance(one, str | Path) and Path(one).resolve() == path for one in inputs):
        raise ValueError(f"Cannot write {out}: this command reads it. Choose another name")
    return path


@contextmanager
def staged(
    out: PathLike | None, folder: Path, inputs: Iterable[object] = ()
) -> Iterator[Callable[[Iterable[pd.DataFrame]], None]]:
    """A function that writes a table's pieces. `out` appears once the block ends without error."""
    if out is None:
        yield lambda pieces: None
        return
    path = check_path(out, folder, inputs)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")

    def write(pieces: Iterable[pd.DataFrame]) -> None:
        try:
            draft.touch()
            if path.exists():  # before any content, which may be private
                shutil.copymode(path, draft)
            (_write_parquet if path.suffix.lower() == ".parquet" else write_csv)(pieces, draft)
        except OSError as error:
            raise OSError(f"Cannot write {out}: {error.strerror or error}") from error

    try:
        yield write
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _write_parquet(pieces: Iterable[pd.DataFrame], path: Path) -> None:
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
        engine.rows(f"COPY (FROM {stored} AS t({quoted})) TO ? (FORMAT parquet)", str(path))


def shown_table(
    settings: CampaignSettings, views: Ints, users: Ids, cards: Ids, chances: Floats
) -> pd.DataFrame:
    names = VIEW_ID, settings.user_id, settings.card_id, "probability"
    return pd.DataFrame(dict(zip(names, (views, users, cards, chances), strict=True)))


def user_ids(ledger: Ledger, records: NDArray[np.void]) -> Ids:
    """Those of consecutive views."""
    views = records["view"].tolist()
    return id_array(ledger.user_ids(views[0], views[-1]) if views else [])


def ledger_tables(ledger: Ledger, settings: CampaignSettings) -> Iterator[pd.DataFrame]:
    """Every view, in pieces. Ids are text, so that all pieces have the same types."""
    cards, names, step = CardIds(ledger.card_ids()), settings.users.names, 4 * PIECE
    for start in range(1, max(ledger.counts.views, 1) + 1, step):
        views = ledger.views(range(start, start + step), len(names))
        records = views.records
        unreported, waiting = np.isnan(records["reward"]), np.isnan(records["settled"])
        zero = unreported & ~waiting & (settings.silence == "zero")
        users, shown = as_text(user_ids(ledger, records)), as_text(cards.written(records["card"]))
        columns = {
            "reward": np.where(zero, 0, records["reward"]),
            "state": np.select([~unreported, waiting], ["recorded", "pending"], "silent"),
            "settled": ~waiting,
            "batch": records["batch"],
            "time": (records["time"] * 1e6).astype("datetime64[us]"),
            "action": records["card"],
            "allowed_cards": records["allowed"],
            "recommended": as_text(cards.written(records["best"])),
            "incumbent": as_text(cards.written(records["incumbent"])),
        }
        ids = ledger.counts.id_offset + records["view"]
        first = shown_table(settings, ids, users, shown, records["probability"])
        context = pd.DataFrame(views.users, columns=[f"context:{name}" for name in names])
        taken = {fold(name) for name in first}  # an id column may be called `action`
        more = pd.DataFrame({name + "_" * (name in taken): one for name, one in columns.items()})
        yield pd.concat([first, more, context], axis=1)
