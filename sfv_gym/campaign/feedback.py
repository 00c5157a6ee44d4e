"""Entering feedback in the ledger: which view each report is of, and what several of one mean."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sfv_gym.campaign.files.ids import KnownIds
from sfv_gym.campaign.files.reports import Reports
from sfv_gym.campaign.ledger import settling
from sfv_gym.campaign.ledger.ledger import Ledger
from sfv_gym.campaign.ledger.view_ids import batches_of, view_numbers
from sfv_gym.campaign.settings import VIEW_ID, CampaignSettings
from sfv_gym.campaign.views import UNSEEN, person_numbers
from sfv_gym.stats.arrays import Floats, Ints, distinct_rows
from sfv_gym.tables import canonical_ids

RECORDED, REPEAT, BLANK = "recorded", "repeat", "blank"
# Made when it is first needed, since it slows down every later `assign`.
_PAIR_INDEX = "CREATE INDEX IF NOT EXISTS pairs ON views (person, card)"
_TWINS = (  # the views that have one view's user, card and batch
    "SELECT v.view FROM views one JOIN views v USING (person, card) WHERE one.view = ? AND v.view "
    "BETWEEN (SELECT max(first_view) FROM batches WHERE first_view <= one.view) AND one.view"
)
_ROUND = 8  # divides any number of 11 digits that has passed through single precision,
_MANY = 10  # and so many rows of which that holds are no accident


@dataclass(frozen=True)
class Receipt:
    """What became of the rows of some feedback.

    Attributes:
        recorded: Reports that were new.
        repeats: Rows that added nothing to what was known, and were ignored.
        late: New rewards or guardrails that came after their view had settled.
        blank: Rows with an empty reward, which count as no report.
    """

    recorded: int
    repeats: int
    late: int
    blank: int


class Recording:
    """Enters `reports`, and settles what is then due. If `strict`, a bad one raises `ValueError`.

    Attributes:
        outcomes: For each row `RECORDED`, `REPEAT`, `BLANK`, or the error that refused it.
        receipt: Their counts.
    """

    def __init__(
        self, ledger: Ledger, settings: CampaignSettings, reports: Reports, *, strict: bool
    ) -> None:
        self._ledger, self._settings = ledger, settings
        self._reports, self._strict = reports, strict
        self._good = np.ones(len(reports.ids), bool)
        self.outcomes: NDArray[Any] = np.full(len(reports.ids), BLANK, object)
        self._times = np.where(np.isnan(reports.times), time.time(), reports.times)
        self._views = view_numbers(ledger, reports.ids)
        self._check_ids()
        self._find_pairs()
        late, before = ledger.counts.late, ledger.counts.recorded
        heard = self._count(*self._enter())
        if ledger.counts.recorded > before and ledger.get("reward") != reports.reward:
            ledger.put("reward", reports.reward)
        counts = [int((self.outcomes == one).sum()) for one in (RECORDED, REPEAT, BLANK)]
        ledger.counts.repeats += counts[1]
        self.receipt = Receipt(counts[0], counts[1], ledger.counts.late - late, counts[2])
        settling.settle(ledger, settings, heard)

    def _refuse(self, rows: Ints, reason: Callable[[int], str]) -> None:
        for row in rows[self._good[rows]].tolist():
            if self._strict:
                raise ValueError(
                    f"{reason(row)}. Rows like it: {len(rows):,}. Nothing was recorded"
                )
            self.outcomes[row], self._good[row] = ValueError(reason(row)), False

    def _check_ids(self) -> None:
        """An id must be known, and any user or card beside it must be that view's."""
        reports, ids, views = self._reports, self._reports.ids, self._views
        rounded = (ids >= 10**10) & (ids % _ROUND == 0)
        unknown = (ids > 0) & (views == 0) | (len(ids) >= _MANY and rounded.all())
        causes = "Is it another campaign's?", "Was it rounded, as float32 does?"
        self._refuse(
            np.flatnonzero(unknown),
            lambda row: (
                f"The feedback has {VIEW_ID} {ids[row]}, which this campaign has not "
                f"assigned. {causes[int(rounded[row])]} Send each id as it came"
            ),
        )
        for name, column, keys in (
            (self._settings.user_id, "user", reports.users),
            (self._settings.card_id, "card", reports.cards),
        ):
            rows = np.flatnonzero((views > 0) & ~pd.isna(keys))
            if not len(rows):
                continue
            query = f"SELECT {column} FROM json_each(?) CROSS JOIN views ON view = value"
            found = self._ledger.db.execute(query, (json.dumps(views[rows].tolist()),))
            stored, shown = [one for (one,) in found], np.full(len(ids), None)
            cards = None if column == "user" else self._ledger.cards
            shown[rows] = cards.canonical[stored] if cards else canonical_ids(stored)
            rows = rows[shown[rows] != keys[rows]]
            known = cards or KnownIds(pd.unique(shown[rows]))
            self._refuse(
                rows[known.meant_by(keys[rows]) != known.meant_by(shown[rows])],
                lambda row, name=name, keys=keys, shown=shown: (  # type: ignore[misc]
                    f"{VIEW_ID} {ids[row]} was assigned with {name} {shown[row]!r}, but the "
                    f"feedback has {keys[row]!r}. Leave out views that were not shown as assigned"
                ),
            )

    def _find_pairs(self) -> None:
        """A report without an id is of its pair's latest view before its time."""
        reports, settings, run = self._reports, self._settings, self._ledger.db.execute
        if not len(rows := np.flatnonzero(reports.ids == 0)):
            return
        run(_PAIR_INDEX)
        persons = person_numbers(reports.users[rows], settings.seed).tolist()
        cards = self._ledger.cards.meant_by(reports.cards[rows]).tolist()
        times = reports.times[rows]
        # A time may have been cut to whole seconds or milliseconds.
        limits = np.where(np.isnan(times), np.inf, times + np.where(times % 1, 1e-3, 1)).tolist()
        query = (
            "SELECT max(view) FROM views WHERE person = ? AND card = ? AND (SELECT time FROM "
            "batches WHERE first_view <= view ORDER BY first_view DESC LIMIT 1) < ?"
        )
        pairs = zip(persons, cards, limits, strict=True)
        self._views[rows] = [run(query, pair).fetchone()[0] or 0 for pair in pairs]
        self._refuse(
            rows[self._views[rows] == 0],
            lambda row: (
                f"{settings.user_id} {reports.users[row]!r} was not assigned "
                f"{settings.card_id} {reports.cards[row]!r}"
                + " by that time (which is UTC unless it names a zone)"
                * bool(reports.times[row] > 0)
            ),
        )
        if settings.combine == "refuse":
            self._spread(rows[self._good[rows] & ~np.isnan(times)])

    def _spread(self, rows: Ints) -> None:
        """A view has one report, so those of a pair at other times go to its other views in the
        batch, while there are any. One whose time is on record goes to the same view again."""
        given, groups = ~np.isnan(self._reports.values), defaultdict(list)
        for row in rows[given[rows].any(axis=1)].tolist():
            groups[int(self._views[row]), int(given[row].argmax())].append(row)
        for (latest, column), group in groups.items():
            if len(twins := self._ledger.db.execute(_TWINS, (latest,)).fetchall()) > 1:
                views = np.sort(np.ravel(twins))
                values, times = self._known(views, column)
                taken, free = dict(zip(times, views, strict=True)), [*views[np.isnan(values)]]
                for row, when in zip(group, self._times[group], strict=True):
                    if when not in taken:
                        taken[when] = free.pop() if free else latest
                    self._views[row] = taken[when]

    def _enter(self) -> tuple[Ints, Ints]:
        """Write the reports. Give the views that changed, and those that got a first reward."""
        values, db = self._reports.values, self._ledger.db
        self.outcomes[self._good & ~np.isnan(values).all(axis=1)] = REPEAT
        if self._settings.combine == "sum":
            for row in np.flatnonzero(self._good & ~np.isnan(self._reports.times)):
                report = int(self._views[row]), np.append(values[row], self._times[row]).tobytes()
                insert = db.execute("INSERT OR IGNORE INTO summed VALUES (?, ?)", report)
                self._good[row] = insert.rowcount
        # A report that conflicts in one column counts in none, so combine again without it.
        good = -1
        while good != (good := self._good.sum()):
            columns = [self._combined(column) for column in range(values.shape[1])]
        for column, (views, old, new, times) in enumerate(columns):
            rows = zip(views.tolist(), new.tolist(), times.tolist(), strict=True)
            if column:
                db.executemany(f"REPLACE INTO guardrails VALUES (?, {column - 1}, ?, ?)", rows)
            else:
                db.executemany("REPLACE INTO rewards VALUES (?, ?, ?)", rows)
                first = views[np.isnan(old)]
                self._ledger.counts.revised += int((old != new).sum()) - len(first)
        changed = [views[old != new] for views, old, new, _ in columns]
        return np.unique(np.concatenate(changed)), first

    def _combined(self, column: int) -> tuple[Ints, Floats, Floats, Floats]:
        """The views to write for the reward (0) or a guardrail, their old and new values, and the
        times of their latest reports."""
        rule, all_values = self._settings.combine, self._reports.values[:, column]
        rows = np.flatnonzero(self._good & ~np.isnan(all_values))
        if rule == "last":
            rows = rows[np.argsort(self._times[rows], kind="stable")]
        views, which = np.unique(self._views[rows], return_inverse=True)
        values, (old, times) = all_values[rows], self._known(views, column)
        new, counted = np.where(old == UNSEEN, np.nan, old), values != UNSEEN
        if rule == "sum":
            new[which[counted]] = np.nan_to_num(new[which[counted]])
            np.add.at(new, which[counted], values[counted])
        elif rule == "max":
            np.fmax.at(new, which, values)
        elif rule == "last":
            counted &= np.isnan(new[which]) | (self._times[rows] >= times[which])
            new[which[counted]] = values[counted]
        else:
            first = np.flatnonzero(counted & np.isnan(new[which]))[::-1]
            new[which[first]] = values[first]
            # Programs that read and write a number again may change its last digit.
            differs = counted & (np.abs(values - new[which]) > 1e-12 * abs(values))
            name = ("rewards", *(f"values of {one}" for one in self._settings.guardrails))[column]
            self._refuse(
                rows[differs],
                lambda row: (
                    f"{self._named(row)} has two different {name}, "
                    f"{new[views.searchsorted(self._views[row])]} and {all_values[row]}. To allow "
                    "that, start a campaign with --combine"
                ),
            )
        new[np.isnan(new)] = UNSEEN
        np.maximum.at(times, which, self._times[rows])
        news = (new != old)[which]
        if rule != "sum":  # of the rows that give a view a value, only the first adds anything
            first = np.zeros(len(rows), bool)
            first[distinct_rows(np.column_stack([which, values]))[0]] = True
            news &= first & (values != old[which])
        self.outcomes[rows[news & self._good[rows]]] = RECORDED
        written = (new != old) | (rule == "last")
        return views[written], old[written], new[written], times[written]

    def _known(self, views: Ints, column: int) -> tuple[Floats, Floats]:
        """The value on record for each view or NaN, and its time."""
        value, table = ("value", "guardrails") if column else ("reward", "rewards")
        query = f"SELECT key, t.{value}, time FROM json_each(?) j CROSS JOIN {table} t"
        query += " ON view = j.value" + f" AND guardrail = {column - 1}" * bool(column)
        found = self._ledger.db.execute(query, (json.dumps(views.tolist()),))
        cells = np.fromiter(found, [("place", np.intp), ("value", float), ("time", float)])
        values, times = np.full(len(views), np.nan), np.zeros(len(views))
        values[cells["place"]], times[cells["place"]] = cells["value"], cells["time"]
        return values, times

    def _count(self, views: Ints, first: Ints) -> int:
        """Count the reports of these sorted views, of which some have their `first` reward. The
        result is that of `settling.note_delays`."""
        ledger, counts = self._ledger, self._ledger.counts
        batches = batches_of(ledger, "first_view", views)
        reports = [(batch, rows.stop - rows.start) for batch, rows in batches]
        counts.recorded += len(first)
        heard = settling.note_delays(ledger, self._settings.wait, reports)
        for batch, changed in reports:
            start, stop = first.searchsorted((batch.first_view, batch.first_view + batch.views))
            update = "UPDATE batches SET reported = reported + ? WHERE first_view = ?"
            ledger.db.execute(update, (count := int(stop - start), batch.first_view))
            if batch.settled:
                counts.late += changed
                now = ledger.batch_by("first_view", batch.first_view)  # it may have been reopened
                counts.silent -= count * bool(now and now.settled)
        return heard

    def _named(self, row: int) -> str:
        reports = self._reports
        pair = f"The view of {reports.cards[row]!r} by {reports.users[row]!r}"
        return f"{VIEW_ID} {reports.ids[row]}" if reports.ids[row] else pair
