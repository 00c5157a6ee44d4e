"""What a view's time, position and arm of an experiment add to its reward, whatever the card.

These are fitted together with users and cards by penalised quasi-likelihood, so their effects come
from comparing a card with itself. They then enter the other models as a known offset of each row.
A card's age, since its first view, is one part of the time.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator, cg
from scipy.stats import linregress

from sfv_gym.logs.models.effects import Effects
from sfv_gym.logs.models.links import SHIFT
from sfv_gym.logs.reading.dataset import Dataset
from sfv_gym.logs.reading.views import LogRows
from sfv_gym.stats.arrays import Floats, Ints

PERIOD_ROWS, MOST_PERIODS = 100, 1_000  # the fewest rows of an average period, and the most periods
OWN_POSITIONS = 16  # each of these has its own effect; later ones share theirs, four to a doubling
TREND_DEGREE = 4
PRIOR_ROWS = 3  # the weight with which an effect is held at 0, unless rows say very little
INSEPARABLE = 0.9  # past this share between cards, an effect that is not clear may be theirs
STEPS, SETTLED = 8, 0.01  # of Newton's method, which ends once the rows' predictors move less
_IF_NEEDED = "age", "period"
CHANCE = 0.05  # how often a trend with the date may be taken for one with age


@dataclass(frozen=True)
class Influence:
    """Whether the effect of a time, position or arm is `clear`, and its share between cards."""

    role: str
    clear: bool
    tied: float

    @property
    def adjusted(self) -> bool:
        """Whether it can be told from the effects of the cards."""
        return self.clear or self.tied <= INSEPARABLE


class Context:
    """The effects of the context in `data`, beside the terms of the model `plain`."""

    def __init__(self, data: Dataset, plain: Effects) -> None:
        rows, link = data.views, plain.link
        self._period = _period(rows.context["time"]) if "time" in rows.context else 1.0
        self._debuts = np.full(len(data.cards), np.inf)
        np.minimum.at(self._debuts, rows.cards, rows.context.get("time", 0))
        self._levels = {key: np.unique(codes) for key, codes in self._codes(rows).items()}
        parts = [_indicators(rows.users, len(data.users)), _indicators(rows.cards, len(data.cards))]
        if plain.tastes:  # or an arm or a position would get the credit for cards that suit people
            parts.append(_indicators(plain.cells(rows), plain.table.size))
        trend = self._trend()
        mixing = sparse.hstack([sparse.eye_array(len(trend)), trend], format="csr")
        keys = [key for key, levels in self._levels.items() for _ in levels]
        roles, kinds = np.array(keys + [("time", "trend")] * trend.shape[1]).T
        own = self._design(rows) @ mixing
        # Ages and periods can stand in for cards that run one after another, so each is tested.
        used = ~np.isin(kinds, _IF_NEEDED)
        effects, predictors, weights, scores = _fitted([*parts, own[:, used]], rows, plain)
        for kind in _IF_NEEDED:
            if _differ(own[:, kinds == kind], weights, scores):
                used |= kinds == kind
                effects, predictors, weights, scores = _fitted([*parts, own[:, used]], rows, plain)
        own, roles, kinds, found = own[:, used], roles[used], kinds[used], effects[-used.sum() :]
        self.influences = []
        slow = np.isin(kinds, ["age", "trend"])
        for role in rows.context:
            clear, tied = _judge(own, found, roles == role, rows, weights)
            clear |= _judge(own, found, (roles == role) & slow, rows, weights)[0]
            self.influences.append(Influence(role, clear, tied))
            found[roles == role] *= self.influences[-1].adjusted
        dated = own @ (found * np.isin(kinds, ["period", "trend"]))
        appeals = effects[len(data.users) :][: len(data.cards)]
        self._ageing = _ageing(rows.context.get("time"), dated, self._debuts, appeals)
        self._effects = mixing[:, used] @ found
        # An offset of 0 is to give the mean of showing each view in a random context.
        offsets = self._offsets(rows)
        others = predictors - offsets
        wanted = link.mean(others + np.random.default_rng(0).permutation(offsets)).mean()
        self._centre = offsets.mean() + link.offset(others + offsets.mean(), wanted)

    def adjusted(self, data: Dataset) -> Dataset:
        """`data` with an offset for each row."""
        parts = (self._offsets(rows) - self._centre for rows in data.views.parts())
        offsets = np.concatenate([part.astype(np.float32) for part in parts])
        return replace(data, views=replace(data.views, offsets=offsets))

    def _offsets(self, rows: LogRows) -> Floats:
        """The part of the trend that is ageing starts anew at each card's debut."""
        debuts = np.minimum(self._debuts[rows.cards], rows.context.get("time", 0), dtype=float)
        return np.asarray(self._design(rows) @ self._effects - self._ageing * debuts)

    def _codes(self, rows: LogRows) -> dict[tuple[str, str], Floats]:
        codes: dict[tuple[str, str], Floats] = {}
        if (days := rows.context.get("time")) is not None:
            codes["time", "period"] = np.floor(days / self._period)
            codes["time", "weekday"] = np.floor(days) % 7
            codes["time", "three hours"] = np.floor(days * 8) % 8
            ages = np.maximum(days - self._debuts[rows.cards], 0) / self._period
            codes["time", "age"] = np.floor(2 * np.log2(1 + 4 * ages))
        if (places := rows.context.get("position")) is not None:
            doublings = np.log2(np.maximum(places / OWN_POSITIONS, 1))
            own = np.minimum(places.round(), OWN_POSITIONS)
            codes["position", ""] = own + np.ceil(4 * doublings)
        if (arms := rows.context.get("arm")) is not None:
            codes["arm", ""] = arms
        return codes

    def _trend(self) -> Floats:
        """A few smooth curves over the periods, with a row for each level.

        Without them a slow drift would need many periods' effects, and pass to the cards instead.
        """
        n = len(self._levels.get(("time", "period"), ()))
        curves = legvander(np.linspace(-1, 1, n), min(TREND_DEGREE, n // 4))[:, 1:]
        return np.pad(curves, [(0, sum(map(len, self._levels.values())) - n), (0, 0)])

    def _design(self, rows: LogRows) -> sparse.csr_array:
        """A column for each level. A level that was not fitted counts as the next one."""
        pairs = zip(self._levels.values(), self._codes(rows).values(), strict=True)
        parts = [_indicators(levels[:-1].searchsorted(own), len(levels)) for levels, own in pairs]
        return sparse.hstack(parts, format="csr")


def _period(days: Floats) -> float:
    """The shortest power of two, in days, whose periods have enough rows."""
    distinct, most = np.unique(days), np.clip(len(days) // PERIOD_ROWS, 2, MOST_PERIODS)
    periods = (2.0**power for power in range(-5, 128))
    return next(one for one in periods if len(np.unique(np.floor(distinct / one))) <= most)


def _ageing(days: Floats | None, dated: Floats, debuts: Floats, appeals: Floats) -> float:
    """The daily change in the `dated` offsets that is due to the cards' age, and not to the date.

    Within a card, a steady change with either looks the same. But a fall that is taken for the
    date's, and is not, makes the `appeals` of the cards rise with the day of their debut.
    """
    seen = np.isfinite(debuts)
    if days is None or len(np.unique(debuts[seen])) < 3:
        return 0.0
    rise, trend = linregress(debuts[seen], appeals[seen]), linregress(days, dated)
    return float(np.median([0, -rise.slope, trend.slope])) if rise.pvalue < CHANCE else 0.0


def _indicators(places: Ints, width: int) -> sparse.csr_array:
    n = len(places)
    return sparse.csr_array((np.ones(n), places, np.arange(n + 1)), (n, width))


def _fitted(parts: list[sparse.csr_array], rows: LogRows, plain: Effects) -> tuple[Floats, ...]:
    """The effects of the columns, of which the users' come first, and the rows' predictors, weights
    and scores."""
    design = sparse.hstack(parts, format="csr")
    link, effects = plain.link, np.zeros(design.shape[1])
    predictors = np.full(len(rows), link.inverse(np.array(rows.rewards.mean())))
    for _ in range(1 if link is SHIFT else STEPS):
        means = link.mean(predictors)
        scaled = rows.weighted(link.slope(means) / link.variance(means)) / plain.dispersion
        weights, scores = scaled * link.slope(means), scaled * (rows.rewards - means)
        prior = np.full(len(effects), max(PRIOR_ROWS * weights.mean(), link.max_step**-2))
        prior[: len(plain.data.users)] = 1 / plain.level_variance
        step = _solve(design, weights, prior, design.T @ scores - prior * effects)
        step = step.clip(-link.max_step, link.max_step)
        moves = design @ step
        effects, predictors = effects + step, predictors + moves
        if np.sqrt(np.mean(moves**2)) < SETTLED:
            break
    return effects, predictors, weights, scores - weights * moves


def _differ(groups: sparse.csr_array, weights: Floats, scores: Floats) -> bool:
    """Whether these groups of rows have errors of their own."""
    return _is_clear(np.sum((groups.T @ scores) ** 2 / (groups.T @ weights)), groups.shape[1])


def _is_clear(statistic: float, freedom: int) -> bool:
    """Whether a χ² statistic lies three standard errors above what chance gives it."""
    return bool(statistic > freedom + 3 * np.sqrt(2 * freedom))


def _solve(design: sparse.csr_array, weights: Floats, prior: Floats, scores: Floats) -> Floats:
    """Newton's step, by conjugate gradients."""
    rooted = aslinearoperator(sparse.diags_array(np.sqrt(weights)) @ design)
    curvature = rooted.T @ rooted + aslinearoperator(sparse.diags_array(prior))
    inverse = sparse.diags_array(1 / (design.T @ weights + prior))
    return np.asarray(cg(curvature, scores, rtol=1e-4, maxiter=100, M=inverse)[0])


def _judge(
    design: Floats, effects: Floats, own: Floats, rows: LogRows, weights: Floats
) -> tuple[bool, float]:
    """Whether the `own` effects clearly differ within cards, and their share between cards."""
    offsets = design @ (effects * own)
    total = weights @ (offsets - np.average(offsets, weights=weights)) ** 2
    usual = np.bincount(rows.cards, weights * offsets) / (np.bincount(rows.cards, weights) + 1e-300)
    within = weights @ (offsets - usual[rows.cards]) ** 2
    tied = float(1 - within / total) if total > 1e-9 else 0.0
    return _is_clear(float(within), int(own.sum())), tied
