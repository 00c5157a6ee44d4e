"""Choosing the link and the segments by how well they predict users who were not fitted."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sfv_gym.logs.models.context import Context
from sfv_gym.logs.models.effects import Effects
from sfv_gym.logs.models.links import ODDS, SCALE, SHIFT, Link
from sfv_gym.logs.models.segments import Segmenter, k_means, learned, one_segment, segments_of
from sfv_gym.logs.options import Options
from sfv_gym.logs.reading.dataset import Dataset
from sfv_gym.stats.arrays import Floats

PAPER_SEGMENTS = 5
K_MEANS_TRIED = (2, 4, 8)
SWEEPS = 8  # enough to compare models
LEVEL_FOLDS = 4  # a held-out user's level is learned from all but one of these parts of the rows
# A term counts when its gain is this many standard errors, which allows for trying a few models.
CLEAR = 2.5
EVIDENT = 3  # the same for the keener test of the cards, which also feels a trace of who saw what
# In a large log any trifle is clear, so tastes must also add this share of what the cards add.
WORTHWHILE = 0.05
ALWAYS_WORTHWHILE = 0.01  # unless they add this share of the variance
WINSORISED = 0.005  # the share of the rewards at each end, when models are compared


@dataclass(frozen=True)
class HeldOut:
    """The share of the rewards' variance that is explained on users who were not fitted.

    Attributes:
        users: How many users were held out.
        rows: How many rows they have.
        pooled: The share with the `levels`, and card effects that are the same for all.
        segmented: The share with each segment's tastes as well.
        error: The standard error of what the tastes add.
        levels: The share with the users' levels alone, and any effects of the context.
        card_error: The standard error of what the cards add.
        card_evidence: What a quarter of the cards' effects adds, in standard errors. That tells
            better whether there are any, because the errors of their estimates hardly count.
    """

    users: int
    rows: int
    pooled: float
    segmented: float
    error: float
    levels: float = 0.0
    card_error: float = 0.0
    card_evidence: float = 0.0

    @property
    def cards_matter(self) -> bool:
        """Whether some cards are clearly better than others, for everybody."""
        gain = self.pooled - self.levels
        return gain > 1e-6 and (gain > CLEAR * self.card_error or self.card_evidence > EVIDENT)

    @property
    def tastes_matter(self) -> bool:
        """Whether the segments clearly differ in which cards they like."""
        worthwhile = max(min(WORTHWHILE * (self.pooled - self.levels), ALWAYS_WORTHWHILE), 1e-6)
        return self.segmented - self.pooled > max(CLEAR * self.error, worthwhile)


class TrialFit:
    """A link and a way to segment users, fitted to the training users. `method` names the way."""

    def __init__(self, data: Dataset, link: Link, method: str, segmenter: Segmenter) -> None:
        self.data, self.link, self.method, self.segmenter = data, link, method, segmenter
        self.segment = segments_of(data.training.users, segmenter)
        self.effects = Effects(data.training, self.segment, link, SWEEPS)
        self.losses = self._losses(self.effects.table)

    def beats(self, other: TrialFit) -> bool:
        """Whether it predicts better, by more than a standard error."""
        gains = other.losses - self.losses
        return bool(gains.sum() > self._standard_error(gains))

    def scores(self, single: TrialFit) -> HeldOut:
        """What each term adds. That segments watch more or less is a level, and not a taste."""
        rows = self.data.held_out
        pooled = min(single.losses, self._without_tastes, key=np.sum)
        levels = min(single._without_cards, self._without_cards, key=np.sum)
        segmented = self.losses if self.effects.tastes else pooled
        total = rows.weighted((rows.rewards - rows.mean(rows.rewards)) ** 2).sum() or np.inf

        def explained(losses: Floats) -> float:
            return float(1 - losses.sum() / total) if total < np.inf else 0.0

        return HeldOut(
            users=len(pooled),
            rows=len(rows),
            pooled=explained(pooled),
            segmented=explained(segmented),
            error=float(self._standard_error(pooled - segmented) / total),
            levels=explained(levels),
            card_error=float(self._standard_error(levels - pooled) / total),
            card_evidence=single._card_evidence,
        )

    @cached_property
    def _without_cards(self) -> Floats:
        table = self.effects.table
        return self._losses(np.broadcast_to(self._averages(table), table.shape).copy())

    @cached_property
    def _card_evidence(self) -> float:
        table = self.effects.table
        faint = table / 4 - self._averages(table / 4) + self._averages(table)
        gains = self._without_cards - self._losses(faint)
        return float(gains.sum() / (self._standard_error(gains) or np.inf))

    @cached_property
    def _without_tastes(self) -> Floats:
        table = self.effects.table
        common = (np.bincount(self.segment) @ table / len(self.segment))[None]
        return self._losses(common - self._averages(common) + self._averages(table))

    def _standard_error(self, gains: Floats) -> float:
        """That of the users' total `gains`, for their number of rows. Users are independent."""
        counts = np.unique(self.data.held_out.users, return_counts=True)[1]
        errors = gains - counts * gains.sum() / counts.sum()
        return float(np.sqrt(errors @ errors * len(gains) / max(len(gains) - 1, 1)))

    def _averages(self, table: Floats) -> Floats:
        """Each row's effect for an average view, shape (rows, 1)."""
        counts = self.data.training.card_counts
        return self.link.inverse(self.link.mean(table) @ counts / counts.sum())[:, None]

    def _losses(self, table: Floats) -> Floats:
        """Each held-out user's squared error. No row helps to find the level that predicts it."""
        rows, effects = self.data.held_out, self.effects
        fold, means = np.arange(len(rows)) % LEVEL_FOLDS, np.empty(len(rows))
        for tested in (fold == one for one in range(LEVEL_FOLDS)):
            levels = effects.levels_from(rows, ~tested, table).values
            means[tested] = self.link.mean(effects.effects(rows[tested], table, levels))
        losses = np.bincount(rows.users, rows.weighted((rows.rewards - means) ** 2))
        return np.asarray(losses[np.unique(rows.users)])


@dataclass(frozen=True)
class Choice:
    """The best `fit` and its `scores`. `tried` has what tastes added with each segmentation."""

    fit: TrialFit
    context: Context | None
    scores: HeldOut
    tried: dict[str, float]


def select(data: Dataset, options: Options) -> Choice:
    """Fit each link without tastes, look for segments in what that leaves, and take the best."""
    sample, singles, contexts = _tamed(data.sample), {}, {}
    for link in _links(data):
        singles[link] = TrialFit(sample, link, "none", one_segment)
        if sample.views.context and options.model in ("auto", "effects"):
            contexts[link] = Context(sample, singles[link].effects)
            singles[link] = TrialFit(contexts[link].adjusted(sample), link, "none", one_segment)
    single = _first_unless_beaten(*singles.values())
    tried = [TrialFit(single.data, single.link, *way) for way in _segmenters(single, options)]
    scores = {one: one.scores(single) for one in tried if one.effects.tastes}
    forced = options.segments != "auto" or options.model == "linear"
    best = single
    for candidate in sorted(scores, key=lambda candidate: len(candidate.effects.tastes)):
        if forced or (scores[candidate].tastes_matter and candidate.beats(best)):
            best = candidate
    if best is not single:
        way = best.method, best.segmenter
        fits = (best if x is single else TrialFit(x.data, x.link, *way) for x in singles.values())
        best = _first_unless_beaten(*fits)
        if contexts:
            contexts[best.link] = Context(sample, best.effects)
    gains = {
        f"{len(candidate.effects.tastes)} by {candidate.method}": own.segmented - own.pooled
        for candidate, own in scores.items()
    }
    return Choice(best, contexts.get(best.link), best.scores(single), gains)


def _tamed(data: Dataset) -> Dataset:
    """In squared errors, the few longest views would drown what all the other rows show."""
    rewards = data.views.rewards
    low, high = np.quantile(rewards, [WINSORISED, 1 - WINSORISED], method="nearest")
    cut = rewards.clip(low, high) if low < high else rewards
    return data if (cut == rewards).all() else replace(data, views=replace(data.views, rewards=cut))


def _links(data: Dataset) -> list[Link]:
    """Those that suit the rewards, the likeliest first."""
    if not np.ptp(data.training.views.rewards):
        raise ValueError("Too few users' rewards differ from the others', so nothing can be fitted")
    if all(np.isin(rows.rewards, (0, 1)).all() for rows in data.views.parts()):
        return [ODDS]
    return [SCALE, SHIFT] if data.views.rewards.min() >= 0 else [SHIFT]


def _first_unless_beaten(first: TrialFit, *others: TrialFit) -> TrialFit:
    return next((other for other in others if other.beats(first)), first)


def _segmenters(single: TrialFit, options: Options) -> Iterator[tuple[str, Segmenter]]:
    data, most, method = single.data.training, options.n_segments, options.segments
    method = "kmeans" if (method, options.model) == ("auto", "linear") else method
    if most == 1 or (data.users == data.users[0]).all():
        return
    if method != "kmeans":
        effects, link = single.effects, single.link
        means = link.mean(effects.effects(data.views, effects.table, effects.levels.values))
        residuals = (data.views.rewards - means) / np.sqrt(link.variance(means))
        yield "learning", learned(data, residuals, most, options.seed)
    counts = {"kmeans": [most or PAPER_SEGMENTS], "auto": K_MEANS_TRIED, "learned": []}[method]
    for count in dict.fromkeys(min(count, most or count) for count in counts):
        yield "k-means", k_means(data.users, count, options.seed)
