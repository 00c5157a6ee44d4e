"""A mixed model of a log: a level for each user, an effect for each card, and segments' tastes.

    mean reward = link(level[user] + common[card] + tastes[segment[user], card] + offset[row])

The offsets are given. The others are shrunk towards what features predict, and fitted in turn by
penalised quasi-likelihood, so that a card gets no credit for the users who were shown it.
"""

from __future__ import annotations

import numpy as np

from sfv_gym.logs.models.exposure import Exposure
from sfv_gym.logs.models.links import ODDS, SCALE, SHIFT, Link
from sfv_gym.logs.models.terms import ScoreSums, Term
from sfv_gym.logs.reading.dataset import Dataset
from sfv_gym.logs.reading.views import LogRows
from sfv_gym.stats.arrays import Bools, Floats, Ints

SETTLED = 0.02  # a fit ends when its cards' effects move by this share of their standard errors
MIN_SWEEPS, NEWTON_STEPS = 5, 4
_LEAST_FREE = 0.05  # the share of a row's information that the other terms must leave
_LEAST_APART = 0.2  # a mean without its own row is at least this share of the mean with it


class Effects:
    """The model of `data`, in which user u is in `segment[u]`."""

    def __init__(self, data: Dataset, segment: Ints, link: Link, max_sweeps: int) -> None:
        self.data, self.segment, self.link = data, segment, link
        self.shares = np.bincount(segment) / len(segment)
        self._exposure = Exposure(data)
        self.levels = Term(link, self._exposure.users(data.views))
        self.common = Term(link, self._exposure.cards)
        self.tastes = [Term(link, self._exposure.cards) for share in self.shares if share < 1]
        mean = np.array(data.views.rewards.mean())
        self._base = float(link.inverse(mean))
        self.noise = float(np.sqrt(np.mean((data.sample.views.rewards - mean) ** 2)))
        self._least_noise = 1e-5 * self.noise
        self.dispersion = 1.0 if link is ODDS else self.noise**2 / float(link.variance(mean))
        for sweep in range(max_sweeps):
            moved = self._update_cards(self.levels.values)
            self._update_levels()
            if moved < SETTLED and sweep >= MIN_SWEEPS:
                break

    @property
    def table(self) -> Floats:
        """Each segment's effect for each card, shape (segments, cards)."""
        tastes = np.array([term.values for term in self.tastes] or [np.zeros(1)])
        return self._base + self.common.values + tastes

    @property
    def known(self) -> float:
        """The share of the variance between cards that is not left to their unseen own effects."""
        common, *tastes = (
            term.shrinkage.variance * (1 - term.reliability.mean())
            for term in (self.common, *self.tastes)
        )
        doubt = common + self.shares[: len(tastes)] @ tastes
        return float(1 - doubt / (self.shares @ self.table.var(axis=1) + doubt or 1))

    @property
    def level_variance(self) -> float:
        """The variance of the users' true levels, which is never quite 0."""
        return float(self.levels.varied.var() + 1e-9 * self.dispersion)

    def varied_table(self) -> Floats:
        """The table with the spread of the truth, to go with `levels.varied`."""
        if self.link is ODDS:  # beside levels that are too alike, the odds are too alike as well
            self._update_cards(self.levels.varied)
        table = self.table + self.common.varied - self.common.values
        if self.tastes:  # over all users, a card's effect stays as it was
            stretch = np.array([term.varied - term.values for term in self.tastes])
            table += stretch - self.shares @ stretch
        # Under a curved link, more spread would move the mean reward.
        rows = self.data.sample.views
        effects = self.effects(rows, table, self.levels.varied)
        return table + self.link.offset(effects, rows.mean(rows.rewards), rows.weights)

    def effects(self, rows: LogRows, table: Floats, levels: Floats) -> Floats:
        return rows.shifted(levels.take(rows.users) + table.take(self.cells(rows)))

    def levels_from(self, rows: LogRows, used: Bools | slice, table: Floats) -> Term:
        """The levels of users who were not fitted, from the `used` of their `rows`."""
        users = self._exposure.users(rows)
        levels, rows = Term(self.link, users), rows[used]
        levels.shrinkage = self.levels.shrinkage
        levels.expected[:] = levels.values[:] = levels.shrinkage.predict(users)
        for _ in range(1 if self.link is SHIFT else NEWTON_STEPS):  # a sum is solved at once
            sums = self._sums(rows, table, levels.values, by_user=True, fitted=False)[0]
            levels.update(ScoreSums(*sums), refit=False)
        return levels

    def _update_cards(self, levels: Floats) -> float:
        """Returns how far the table moved, in standard errors."""
        before, common = self.table, self.common.values.copy()
        sums = self._sums(self.data.views, before, levels, by_user=False)[0]
        sums = sums.reshape(-1, *before.shape)
        self.common.update(ScoreSums(*sums.sum(axis=1)))
        for term, own in zip(self.tastes, sums.swapaxes(0, 1), strict=False):
            term.update(ScoreSums(*own).after(self.common.values - common, self.link))
        moves, precisions = self.table - before, ScoreSums(*sums).precisions
        moves -= np.average(moves, weights=precisions)  # the levels undo what all cards share
        return float(np.sqrt(np.sum(precisions * moves**2) / np.count_nonzero(precisions)))

    def _update_levels(self) -> None:
        views, levels = self.data.views, self.levels
        sums, (squares, variances) = self._sums(views, self.table, levels.values, by_user=True)
        # A fit is closer to its own rows than the truth is.
        fitted = sum(term.reliability.sum() for term in (levels, self.common, *self.tastes))
        self.noise = max(float(np.sqrt(squares / max(len(views) - fitted, 1))), self._least_noise)
        if self.link is not ODDS:
            dispersion = self.noise**2 * len(views) / variances
            sums[-1] *= dispersion / self.dispersion
            self.dispersion = dispersion
        levels.update(ScoreSums(*sums))

    def _sums(
        self, views: LogRows, table: Floats, levels: Floats, by_user: bool, fitted: bool = True
    ) -> tuple[Floats, Floats]:
        """The parts of the `ScoreSums` on each user, or on each cell of the table.

        Also the sums of the squared errors, and of the link's variances. If the `views` were
        `fitted`, the other terms have taken a part of each.
        """
        link, totals = self.link, np.zeros(2)
        tastes = np.array([term.leverage for term in self.tastes] or [np.zeros(1)])
        leverage = self.common.leverage + tastes if by_user else self.levels.leverage
        sums = np.zeros((6, len(levels) if by_user else table.size))
        for rows in views.parts():
            users, cells = rows.users.astype(np.intp), self.cells(rows).astype(np.intp)
            own, other = (users, cells) if by_user else (cells, users)
            means = link.mean(rows.shifted(levels.take(users) + table.take(cells)))
            errors, slopes = rows.rewards - means, link.slope(means)
            variances = link.variance(means)
            totals += rows.weighted(errors) @ errors, rows.weighted(variances).sum()
            weights = rows.weighted(slopes / variances)
            left: Floats = np.ones(1)
            if fitted:
                left = np.maximum(1 - weights * slopes * leverage.take(other), _LEAST_FREE)
            if fitted and link is SCALE:
                # A long view raises its own mean, and so would lower its own weight, which evens
                # out the effects. So its weight comes from the mean that the other rows give.
                apart = np.maximum(1 - (1 / left - 1) * errors / means, _LEAST_APART)
                weights /= np.sqrt(apart)
            scores, information = weights * errors, weights * slopes
            parts: list[Floats] = [scores, information, information * left, scores**2]
            parts += [np.ones(len(rows))]
            parts += [] if rows.weights is None else [rows.weighted(parts[2])]
            if by_user:  # a user's rows are together, which makes a quicker sum
                starts = np.r_[0, 1 + np.flatnonzero(users[1:] != users[:-1])]
                own, parts = users[starts], [np.add.reduceat(part, starts) for part in parts]
            for total, part in zip(sums, parts, strict=False):
                np.add.at(total, own, part)
        sums[-1] = self.dispersion * sums[2 if views.weights is None else -1]
        return sums, totals

    def cells(self, rows: LogRows) -> Ints:
        """Each row's place in the flattened `table`."""
        if not self.tastes:
            return rows.cards
        return np.asarray(self.segment.take(rows.users) * len(self.data.cards) + rows.cards)
