"""Intervals, paired tests, and the aggregates of Agarwal et al. (2021).

SciPy's `stats` is slow to import, so only the functions that compare agents do so.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from sfv_gym.stats.arrays import Floats

CONFIDENCE, ALPHA = 0.95, 0.05
_RESAMPLES = (200, 2_000)  # the fewest and the most: large studies need fewer, and take longer
_RESAMPLED_VALUES = 2_000_000
_SAME = 1e-12  # a relative difference that is only rounding


def mean_intervals(frame: pd.DataFrame, keys: list[str], column: str) -> pd.DataFrame:
    """`n`, `mean`, `low` and `high` of `column`, for each group of rows that agree on `keys`."""
    groups = frame.astype({column: float}).groupby(keys, sort=False)[column]
    table = groups.agg(n="count", mean="mean", error="sem").reset_index()
    margin = _margin(table.pop("error"), table["n"])
    return table.assign(low=table["mean"] - margin, high=table["mean"] + margin)


def standard_error(margin: float, n: int) -> float:
    """From half the width of the interval of a mean of `n` values."""
    return float(margin / _margin(1.0, n))


def paired_p_values(scores: Floats) -> Floats:
    """Two-sided paired t-tests between the rows of (agents, seeds), Holm-corrected over all pairs.

    A gap that is the same on every seed has no variance to test against, so it gets the sign test.
    """
    n_agents, n_seeds = scores.shape
    p = np.full((n_agents, n_agents), np.nan)
    if n_agents > 1 and n_seeds > 1:
        from scipy.stats import ttest_rel

        one, other = np.array(list(itertools.combinations(range(n_agents), 2))).T
        gaps, rounding = scores[one] - scores[other], _SAME * np.abs(scores).max()
        raw = np.where(np.abs(gaps[:, 0]) > rounding, 0.5 ** (n_seeds - 1), 1.0)
        if (varied := np.ptp(gaps, axis=1) > rounding).any():
            raw[varied] = ttest_rel(scores[one[varied]], scores[other[varied]], axis=1).pvalue
        p[one, other] = p[other, one] = holm(raw)
    return p


def holm(p_values: Floats) -> Floats:
    """Holm's (1979) adjusted p-values."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)


def shared_ranks(means: Floats, p_values: Floats) -> list[int]:
    """Ranks of agents in order, best first. Each shares the rank above unless it is shown to be
    worse than the first agent of that rank. Without a test, only equal means share a rank.
    """
    ranks, head = [], 0
    for i, mean in enumerate(means):
        p = p_values[head, i]
        if p < ALPHA or (np.isnan(p) and not np.isclose(mean, means[head], rtol=_SAME, atol=0)):
            head = i
        ranks.append(head + 1)
    return ranks


def mean_ranks(means: Floats) -> Floats:
    """Each agent's mean rank over (agents, settings), where higher is better. Ties split ranks."""
    from scipy.stats import rankdata

    return np.asarray(rankdata(-means, axis=0).mean(axis=1))


def interquartile_mean(scores: Floats) -> tuple[float, float, float]:
    """The mean of the middle half of (settings, seeds), and its stratified bootstrap interval."""
    from scipy.stats import trim_mean

    return _bootstrap(lambda *strata: trim_mean(np.concatenate(strata, -1), 0.25, -1), scores)


def probability_of_improvement(ours: Floats, theirs: Floats) -> tuple[float, float, float]:
    """The chance that a run of ours beats a run of theirs on a random setting, and its interval.

    Both have shape (settings, seeds). It is the mean of Mann and Whitney's U over the settings.
    """
    from scipy.stats import rankdata

    n_settings, n = ours.shape

    def chance(*strata: Floats) -> Floats:
        both = np.concatenate([strata[:n_settings], strata[n_settings:]], axis=-1)
        wins = rankdata(both, axis=-1)[..., :n].sum(axis=-1) - n * (n + 1) / 2
        return np.asarray(wins.mean(axis=0) / n**2)

    return _bootstrap(chance, np.vstack([ours, theirs]))


def views_to_reach(views: Floats, curve: Floats, target: float) -> float:
    """The views from which a rising `curve` stays at or above `target`; infinite if it ends below.

    It is taken to be straight between checkpoints, and is unknown before the first.
    """
    below = np.flatnonzero(curve < target - _SAME * abs(target))
    if not len(below):
        return float(views[0])
    step = slice(below[-1], below[-1] + 2)
    return float(np.interp(target, curve[step], views[step])) if step.stop <= len(curve) else np.inf


def _bootstrap(statistic: Callable[..., Floats], strata: Floats) -> tuple[float, float, float]:
    """`statistic` of the rows, and its percentile interval when the seeds are resampled in each.

    Agarwal et al. resample each setting alone. Ours may share a seed's world, which makes that too
    narrow, so the interval also covers the one from drawing the same seeds for all.
    """
    from scipy.stats import bootstrap

    value = float(statistic(*strata))
    if strata.shape[1] < 2:
        return value, np.nan, np.nan
    intervals = [
        bootstrap(
            tuple(strata),
            lambda *resampled, axis: statistic(*resampled),
            n_resamples=int(np.clip(_RESAMPLED_VALUES // strata.size, *_RESAMPLES)),
            batch=max(_RESAMPLED_VALUES // strata.size, 1),
            paired=together,
            confidence_level=CONFIDENCE,
            method="percentile",
            random_state=np.random.default_rng(0),
        ).confidence_interval
        for together in (False, True)
    ]
    return value, float(np.min(intervals)), float(np.max(intervals))


def _margin(error: Floats | float, n: Floats | int) -> Floats:
    return np.asarray(error * stdtrit(n - 1, (1 + CONFIDENCE) / 2))
