"""The kinds of reward: how one view's reward is drawn around its mean.

A kind makes its `draws` before the cards are chosen, so that every agent meets the same luck.
`reward` then turns a mean and a draw into a reward, for numbers and arrays alike.
"""

from __future__ import annotations

import math
import operator
from bisect import bisect_right
from typing import Any

import numpy as np
from scipy.special import ndtri

from sfv_gym.core.validation import indices, one_of, real_number
from sfv_gym.stats.arrays import Floats, Ints, as_matrix
from sfv_gym.video.worlds.model import RewardModel

# `view_time` is another name for `gaussian`.
REWARD_KINDS = ("gaussian", "clicks", "heavy_tailed", "observed", "view_time")
MAX_TAIL = 3.0  # past this, nearly all of the mean comes from views too rare for a run to meet
_FINE = 1 << 26  # steps of a draw that serves pools of any size evenly
_ROUNDING = 1e-9  # how far a mean may stray past the limits of its kind of reward


class Gaussian:
    """The mean plus noise. With `residuals`, the noise is one of them, centred and rescaled."""

    limits = (-math.inf, math.inf)
    reward = staticmethod(operator.add)

    def __init__(self, noise: float, residuals: Floats | None) -> None:
        self.noise = real_number("noise", noise)
        self.residuals = residuals
        if residuals is not None:
            if len(residuals) < 2:
                raise ValueError("residuals needs two values or more")
            centred = residuals - residuals.mean()
            self.residuals = centred * (self.noise / (centred.std() or 1.0))

    def draws(self, rng: np.random.Generator, n: int) -> Floats:
        if self.residuals is None:
            return rng.normal(0, self.noise, n)
        return self.residuals[(rng.random(n) * len(self.residuals)).astype(np.intp)]


class Clicks:
    """1 with the mean as its chance, and otherwise 0."""

    limits = (0.0, 1.0)
    noise = 0.5  # no reward in [0, 1] has a larger standard deviation or sub-Gaussian scale

    def draws(self, rng: np.random.Generator, n: int) -> Floats:
        return rng.random(n)

    @staticmethod
    def reward(mean: Any, draw: Any) -> Any:
        return (draw < mean) * 1.0


class HeavyTailed:
    """The mean times a ratio that averages 1: 0 for `zero_share` of views, else lognormal."""

    limits = (0.0, math.inf)
    noise = None  # it follows the mean, so there is no one figure to tell an agent
    reward = staticmethod(operator.mul)

    def __init__(self, zero_share: float, tail: float) -> None:
        self._zero_share = real_number("zero_share", zero_share, 0, 0.999)
        self._tail = real_number("tail", tail, 0, MAX_TAIL)

    def draws(self, rng: np.random.Generator, n: int) -> Floats:
        watched = 1 - self._zero_share
        # One uniform number a view keeps the stream the same however it is batched.
        quantile = (rng.random(n) - self._zero_share) / watched
        logs = self._tail * ndtri(quantile.clip(1e-16, 1 - 1e-16)) - self._tail**2 / 2
        return np.asarray((quantile >= 0) * np.exp(logs) / watched)


class ObservedRatios:
    """The mean times one of the `ratios` of its band. `edges` are the means between bands."""

    limits = (0.0, math.inf)
    noise = None

    def __init__(self, ratios: Floats, edges: Floats | None) -> None:
        pools = as_matrix("ratios", np.atleast_2d(ratios))
        if not pools.size or pools.min() < 0 or pools.max(axis=1).min() == 0:
            raise ValueError("ratios must not be negative, and each band needs a positive one")
        self._pools = pools / pools.mean(axis=1, keepdims=True)
        cuts = as_matrix("ratio_edges", [[] if edges is None else edges], len(pools) - 1)[0]
        if (np.diff(cuts) < 0).any():
            raise ValueError(f"ratio_edges must be in rising order, got {cuts}")
        self._edges: list[float] = cuts.tolist()

    def draws(self, rng: np.random.Generator, n: int) -> Floats:
        return rng.random(n) * len(self._pools[0])

    def reward(self, mean: Any, draw: Any) -> Any:
        if type(mean) is float:
            return mean * self._pools.item(bisect_right(self._edges, mean), math.floor(draw))
        return mean * self._pools[np.searchsorted(self._edges, mean, "right"), draw.astype(np.intp)]


class Observed:
    """One of a log's own `outcomes`, which come in pools.

    It is from one of the two pools whose averages lie around the mean, with the chances that keep
    that mean. The lowest and the highest outcome are pools too, so every mean between has two.
    """

    noise = None

    def __init__(self, outcomes: Floats | None, sizes: Ints | None) -> None:
        if outcomes is None:
            raise ValueError("rewards='observed' needs a world that has outcomes")
        rows = as_matrix("outcomes", np.atleast_2d(outcomes))
        if not rows.size or not np.ptp(rows):
            raise ValueError("outcomes needs two different values or more")
        self.limits = float(rows.min()), float(rows.max())
        pools, averages = (list(rows), rows.mean(1)) if sizes is None else card_pools(rows, sizes)
        pools += [np.array([end]) for end in self.limits]
        self._averages, first = np.unique(np.r_[averages, self.limits], return_index=True)
        self._outcomes = np.concatenate([pools[i] for i in first])
        self._sizes = np.array([len(pools[i]) for i in first])
        self._starts, self._gaps = self._sizes.cumsum() - self._sizes, np.diff(self._averages)
        self._edges: list[float] = self._averages[1:-1].tolist()
        self._steps = rows.shape[1] if sizes is None else _FINE

    def draws(self, rng: np.random.Generator, n: int) -> Floats:
        """The whole part of a draw chooses within a pool, and its fraction between the two."""
        return rng.random(n) * self._steps

    def reward(self, mean: Any, draw: Any) -> Any:
        if type(mean) is float:
            pool, step = bisect_right(self._edges, mean), math.floor(draw)
            pool += (draw - step) * self._gaps.item(pool) < mean - self._averages.item(pool)
            place = step * self._sizes.item(pool) // self._steps
            return self._outcomes.item(self._starts.item(pool) + place)
        pools, steps = self._averages[1:-1].searchsorted(mean, "right"), draw.astype(np.intp)
        pools += (draw - steps) * self._gaps.take(pools) < mean - self._averages.take(pools)
        places = steps * self._sizes.take(pools) // self._steps
        return self._outcomes.take(self._starts.take(pools) + places)


def card_pools(outcomes: Floats, sizes: Ints) -> tuple[list[Floats], Floats]:
    """`outcomes` cut into pools of these `sizes`, and the pools' averages.

    A mean chooses its pool, so unlike pools with one average are set apart in its last digit.
    """
    sizes = indices("pool_sizes", sizes, outcomes.size + 1, len(sizes))
    if sizes.sum() != outcomes.size or not sizes.all():
        raise ValueError(f"pool_sizes must be positive, and add up to {outcomes.size:,} outcomes")
    pools, averages = np.split(outcomes.ravel(), sizes.cumsum()[:-1]), []
    owners: dict[float, bytes] = {}
    for pool in pools:
        values, counts = np.unique(pool, return_counts=True)
        shares = counts / len(pool)
        average, distribution = math.fsum(values * shares), np.r_[values, shares].tobytes()
        while owners.setdefault(average, distribution) != distribution:
            average = math.nextafter(average, math.inf)
        averages.append(average)
    return pools, np.array(averages)


Rewards = Gaussian | Clicks | HeavyTailed | ObservedRatios | Observed


def kind_of_rewards(world: Any, name: str | None = None, noise: float | None = None) -> Rewards:
    """How a world draws its rewards, or would with another kind's `name` or another `noise`."""
    name = one_of("rewards", world.rewards if name is None else name, REWARD_KINDS)
    if name in ("gaussian", "view_time"):
        return Gaussian(world.noise if noise is None else noise, world.residuals)
    if noise is not None:
        raise ValueError(
            f"noise cannot be set with rewards={name!r}, whose noise follows the mean. "
            "Leave it out, or pass rewards='gaussian'"
        )
    if name == "clicks":
        return Clicks()
    if name == "observed":
        return Observed(world.outcomes, world.pool_sizes)
    if world.ratios is None:
        return HeavyTailed(world.zero_share, world.tail)
    return ObservedRatios(world.ratios, world.ratio_edges)


def require_suitable(model: RewardModel, name: str, kind: Rewards) -> None:
    """Refuse means that rewards of this kind cannot have."""
    (low, high), everybody = kind.limits, slice(None)
    too_low = model.limits[0] < low and model.extremes(everybody, np.min).min() < low - _ROUNDING
    too_high = model.limits[1] > high and model.extremes(everybody).max() > high + _ROUNDING
    if too_low or too_high:
        wanted = "are never negative" if high == math.inf else f"all lie in [{low:g}, {high:g}]"
        raise ValueError(f"rewards={name!r} needs a world whose mean rewards {wanted}")
