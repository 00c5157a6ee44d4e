"""How a fitted world draws its rewards: options of `World`, from a log's rows and their means."""

from __future__ import annotations

from typing import Any

import numpy as np

from sfv_gym.logs.models.links import ODDS, SHIFT, Link
from sfv_gym.logs.reading.dataset import Dataset
from sfv_gym.logs.reading.views import LogRows
from sfv_gym.stats.arrays import Floats
from sfv_gym.video.worlds.model import RewardModel

MAX_KEPT = 50_000  # errors, ratios or outcomes that a world saves
BAND_ROWS = 100  # the fewest in a band of the mean that has its own noise
RATIO_BANDS, OUTCOME_BANDS = 8, 32  # the most bands. Outcomes are not scaled, so they need more
POWERS = np.linspace(0.8, 1.5, 36)
DEAD = 0.05  # a mean below this share of the average may never give a reward
RARELY_NEGATIVE = 0.001  # added errors may take this share of rewards below zero
# Rewards have a ceiling if this share of them is at the highest, or they take this few values.
AT_CEILING, FEW_VALUES = 0.01, 10
NEARLY_EXACT = 0.1  # bands of outcomes add noise of about this share of the rewards' deviation


def reward_limits(data: Dataset, link: Link) -> tuple[float | None, float | None]:
    """The least and the greatest mean: the ends of a scale such as 1 to 5, or just 0 for a time."""
    if link is ODDS:
        return None, None
    rewards = data.sample.views.rewards
    values, counts = np.unique(rewards, return_counts=True)
    if len(values) <= FEW_VALUES or counts[-1] > max(AT_CEILING * len(rewards), 1):
        return float(values[0]), float(values[-1])
    return (0.0 if link is SHIFT and data.views.rewards.min() >= 0 else None), None


def noise_like(rows: LogRows, means: Floats, model: RewardModel, noise: float) -> dict[str, Any]:
    """The kind of reward that suits `model`. `noise` is the true standard deviation of an error."""
    if model.link == "odds":
        return {"rewards": "clicks", "noise": float(rows.rewards.std())}
    if model.high is not None and noise > NEARLY_EXACT * rows.rewards.std():
        return {"rewards": "observed", "outcomes": _outcomes(rows, means), "noise": noise}
    if model.link == "scale":
        return _ratio_noise(rows, means, noise)
    added = residual_noise(rows, means)
    negative = np.mean(np.searchsorted(added["residuals"], -means) / len(added["residuals"]))
    if model.low == 0 and negative > RARELY_NEGATIVE:
        return _ratio_noise(rows, means, noise)
    return added | {"noise": noise}


def residual_noise(rows: LogRows, means: Floats) -> dict[str, Any]:
    errors = rows.rewards - means
    return {"noise": float(errors.std()), "residuals": thinned(errors, MAX_KEPT)}


def thinned(values: Floats, size: int, weights: Floats | None = None) -> Floats:
    """At most `size` values with the distribution of `values`: the means of equal shares."""
    order = np.argsort(values, kind="stable")
    if weights is None and len(values) <= size:
        return np.asarray(values[order])
    shares = np.ones(len(values)) if weights is None else weights[order]
    shares = shares / shares.sum()
    below, totals = (np.r_[0, one.cumsum()] for one in (shares, shares * values[order]))
    return np.asarray(np.diff(np.interp(np.linspace(0, 1, size + 1), below, totals)) * size)


def _outcomes(rows: LogRows, means: Floats) -> Floats:
    """Quantiles of the rewards, from the lowest to the highest, in each band of the mean."""
    n_bands = int(np.clip(len(rows) // BAND_ROWS, 1, OUTCOME_BANDS))
    bands = np.array_split(rows.rewards[np.argsort(means, kind="stable")], n_bands)
    shares = np.linspace(0, 1, MAX_KEPT // OUTCOME_BANDS)
    return np.array([np.quantile(band, shares, method="inverted_cdf") for band in bands])


def _ratio_noise(rows: LogRows, means: Floats, noise: float) -> dict[str, Any]:
    """The rewards over their means, in bands of the mean, each with enough positive ones.

    A fit is closer to its own rows than the truth is, so a power widens them to the true `noise`.
    """
    order = np.argsort(means, kind="stable")
    rewards, means = rows.rewards[order], np.maximum(means[order], 1e-6 * means.mean())
    positive = np.flatnonzero(rewards > 0)
    n_bands = int(np.clip(len(positive) // BAND_ROWS, 1, RATIO_BANDS))
    cuts = positive[len(positive) * np.arange(1, n_bands) // n_bands]
    # Cards that nobody watches get a band of their own, so that they keep their zeros.
    dead = min(positive[0], np.count_nonzero(means < DEAD * means.mean()))
    cuts = np.r_[dead, cuts] if dead >= BAND_ROWS else cuts
    bands = np.split(means, cuts)
    size = min(MAX_KEPT // n_bands, 4 * max(map(len, bands)))
    # A small mean's large ratio is not to be lent to larger means. So a row counts by its mean,
    # and no ratio takes its band's usual mean past the log's highest reward.
    ratios = np.array(
        [
            thinned(own / band, size, band).clip(0, rewards.max() * band.sum() / (band @ band))
            for own, band in zip(np.split(rewards, cuts), bands, strict=True)
        ]
    )
    # A band without any reward must still reach its means, by rare rewards of the usual size.
    if not ratios[0].any():
        ratios[0, -1 - int(size * bands[0].max() / rewards[positive].mean()) :] = 1
    squares = np.array([band @ band for band in bands]) / len(means)

    def excess(power: float) -> float:
        powers = ratios**power
        return float(squares @ (powers.var(axis=1) / powers.mean(axis=1) ** 2) - noise**2)

    ratios **= min(POWERS, key=lambda power: abs(excess(power)))
    edges = (1 + 1e-9) * means[cuts - 1]  # just above each band's highest mean
    return {"rewards": "heavy_tailed", "ratios": ratios, "ratio_edges": edges, "noise": noise}
