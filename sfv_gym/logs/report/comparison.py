"""A world beside rows of the log that it was not fitted to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sfv_gym.logs.models.truths import Truth, paired_means
from sfv_gym.logs.reading.views import LogRows
from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.video.worlds.scenarios import Scenario
from sfv_gym.video.worlds.world import World

REPLAYS = 8  # of the held-out rows in the world, which show how much a measure varies by chance
# A world is unlike its log where a measure is off by this share, and by more than chance explains.
TOLERANCE, CHANCE = 0.2, 3.5
MAX_POINTS = 300  # the most viewed cards, whose means are compared one by one


@dataclass(frozen=True)
class Measure:
    """One figure of the held-out rows, in the `log` and in the `world`, and if they are `alike`."""

    name: str
    log: float
    world: float
    alike: bool


@dataclass(frozen=True)
class Resemblance:
    """`card_means` has the world's and the log's mean for each of the most viewed cards."""

    measures: Sequence[Measure]
    card_means: Sequence[Sequence[float]]

    @property
    def correlation(self) -> float | None:
        pairs = np.array(self.card_means).reshape(-1, 2)
        varied = len(pairs) > 2 and np.ptp(pairs, axis=0).all()
        return float(np.corrcoef(pairs.T)[0, 1]) if varied else None


def compare(truth: Truth, rows: LogRows, seed: int) -> Resemblance:
    """Show the users of `rows` the same cards in the world of `truth`."""
    means, rng = paired_means(truth.model, rows), np.random.default_rng([seed, 3])
    n_users, n_cards = len(truth.model.kinds), truth.model.table.shape[1]
    world = World(
        np.ones((n_cards, 1)),
        np.ones((n_users, 1)),
        model=truth.model,
        scenarios={"any": Scenario(np.arange(1), np.arange(1))},
        **truth.noise,
    )
    real = _measures(rows)
    replays = [_measures(replace(rows, rewards=world.draw(means, rng))) for _ in range(REPLAYS)]
    deviation, measures = real["standard deviation"], []
    # What `TOLERANCE` is a share of. Any other measure is judged against the rewards' deviation.
    units = {name: max(real[name], 0.1 * deviation) for name in real if "spread" in name}
    units["share of zeros"] = 0.25
    units["99th percentile"] = max(deviation, abs(real["99th percentile"] - real["mean"]))
    for name, value in real.items():
        own = np.array([replay[name] for replay in replays])
        allowed = TOLERANCE * units.get(name, deviation) + CHANCE * own.std() * np.sqrt(2)
        alike = bool(abs(own.mean() - value) <= allowed)
        measures.append(Measure(name, value, float(own.mean()), alike))
    counts = np.bincount(rows.cards)
    shown = np.argsort(-counts, kind="stable")[: min(MAX_POINTS, np.count_nonzero(counts))]
    pairs = [np.bincount(rows.cards, one)[shown] / counts[shown] for one in (means, rows.rewards)]
    return Resemblance(measures, np.column_stack(pairs).tolist())


def _measures(rows: LogRows) -> dict[str, float]:
    rewards = rows.rewards
    return {
        "mean": float(rewards.mean()),
        "standard deviation": float(rewards.std()),
        "share of zeros": float(np.mean(rewards == 0)),
        "99th percentile": float(np.quantile(rewards, 0.99)),
        "spread of the cards' means": _spread(rows.cards, rewards),
        "spread of the users' means": _spread(rows.users, rewards),
    }


def _spread(groups: Ints, rewards: Floats) -> float:
    """The standard deviation of the groups' true means, from the products of pairs in a group."""
    centred, counts = rewards - rewards.mean(), np.bincount(groups)
    repeated = counts > 1
    products = np.bincount(groups, centred) ** 2 - np.bincount(groups, centred**2)
    total = np.sum(products[repeated] / (counts[repeated] - 1))
    return float(np.sqrt(max(total, 0) / max(counts[repeated].sum(), 1)))
