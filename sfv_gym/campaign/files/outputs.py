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
from sfv_gym.campaign.ledger.database import FILE
from sfv_gym.campaign.ledger.ledger import PIECE, Ledger
from sfv_gym.campaign.settings import VIEW_ID, CampaignSettings
from sfv_gym.core.files import PathLike
from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.tables import as_text, fold, open_engine, write_csv


def check_path(out: PathLike, folder: Path, inputs: Iterable[object] = ()) -> Path:
    """The file that `out` names, if a command on `folder` that reads `inputs` may write it."""
    path = Path(out).resolve()
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise ValueError(f"Cannot write {out}: it must name a file in a folder that exists")
    if path in [(folder / f"{FILE}{end}").resolve() for end in ("", "-wal", "-shm")]:
        raise ValueError(f"Cannot write {out}: it is the campaign's ledger")
    if any(isinstance(one, str | Path) and Path(one).resolve() == path for one in inputs):
        raise ValueError(f"Cannot write {out}: this command reads it. Choose another name")
    return path


@contextmanager
def drafted(out: PathLike, folder: Path, inputs: Iterable[object] = ()) -> Iterator[Path]:
    """An empty file, which becomes `out` once the block ends without error."""
    path = check_path(out, folder, inputs)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with _named(out):
            draft.touch()
            if path.exists():  # before any content, which may be private
                shutil.copymode(path, draft)
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def staged(
    out: PathLike | None, folder: Path, inputs: Iterable[object] = ()
) -> Iterator[Callable[[Iterable[pd.DataFrame]], None]]:
    """A function that writes a table's pieces. `out` appears once the block ends without error."""
    if out is None:
        yield lambda pieces: None
        return
    writer = _write_parquet if Path(out).suffix.lower() == ".parquet" else write_csv
    with drafted(out, folder, inputs) as draft:
        yield _named(out)(lambda pieces: writer(pieces, draft))


@contextmanager
def _named(out: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(f"Cannot write {out}: {error.strerror or error}") from error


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
    settings: CampaignSettings,
    views: Ints,
    users: Ids,
    cards: Ids,
    chances: Floats,
    positions: Ints | None,
) -> pd.DataFrame:
    names = VIEW_ID, settings.user_id, settings.card_id, "probability"
    columns = dict(zip(names, (views, users, cards, chances), strict=True))
    if positions is not None:
        columns[_unused("position", columns)] = positions
    return pd.DataFrame(columns)


def user_ids(ledger: Ledger, records: NDArray[np.void]) -> Ids:
    """Those of consecutive views."""
    views = records["view"].tolist()
    return id_array(ledger.column("user", views[0], views[-1]) if views else [])


def ledger_tables(ledger: Ledger, settings: CampaignSettings) -> Iterator[pd.DataFrame]:
    """Every view, in pieces. Ids are text, so that all pieces have the same types."""
    cards, names, step = CardIds(ledger.card_ids()), settings.users.names, 4 * PIECE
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
        users, shown = as_text(user_ids(ledger, records)), as_text(cards.written(records["card"]))
        first = shown_table(settings, records["id"], users, shown, records["probability"], None)
        more = {_unused(name, first): one for name, one in columns.items()}
        more |= {
            f"guardrail:{x}": one for x, one in zip(settings.guardrails, guardrails, strict=True)
        }
        context = pd.DataFrame(views.users.features, columns=[f"context:{name}" for name in names])
        yield pd.concat([first, pd.DataFrame(more), context], axis=1)


def _unused(name: str, taken: Iterable[str]) -> str:
    """`name`, with a `_` if an id column has that name."""
    return name + "_" * (name in map(fold, taken))
