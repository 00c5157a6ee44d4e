"""Synthetic worlds with the statistics that Cao and Leng publish for their NetEase experiment.

The cards, users and preferences are made up. Only the counts and shares below are the paper's.
"""

from __future__ import annotations

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from sfv_gym.stats.arrays import Floats, Ints, distinct_rows, squared_distances
from sfv_gym.video.worlds.checks import PAPER_GOAL
from sfv_gym.video.worlds.preferences import Preferences
from sfv_gym.video.worlds.scenarios import N_EXPLORE, N_TARGETS, draw_scenarios
from sfv_gym.video.worlds.synthetic.people import USER_FEATURES, draw_people
from sfv_gym.video.worlds.world import World

SHARES = np.array([0.079, 0.073, 0.254, 0.284, 0.310])
PRECISION_SETS = (1, 4, 2, 1, 3)
TOLERANCE_SETS = (14, 18, 41, 16, 99)
N_SCORED = 50_809
N_ARRIVING = 100_000  # so that few of a run's 7,511 arrivals repeat
N_TOPICS, N_TRAITS = 64, 8
CARD_FEATURES = (
    "constant",
    *(f"topic_{i}" for i in range(N_TOPICS)),
    *(f"trait_{i}" for i in range(N_TRAITS)),
)
_WORLD_STREAM = 0x57_4F_52  # keeps a world's draws apart from an agent's with the same seed


def linear_world(shape: str, seed: int) -> World:
    """`shape` is `clusters`, `boxes`, `smooth` or `single`. All four share a seed's cards."""
    rng = np.random.default_rng([seed, _WORLD_STREAM])
    cards, thetas = _catalogue(rng)
    scenarios = draw_scenarios(cards, rng, targets=np.arange(N_TARGETS))
    users, closeness = _population(rng)
    if shape == "smooth":
        theta = Preferences(thetas, softmax(closeness, axis=1), np.arange(len(users)))
    elif shape == "single":
        theta = Preferences.segments(thetas[2:3], np.zeros(len(users), int))
    else:
        segments = _boxes(users) if shape == "boxes" else closeness.argmax(axis=1)
        theta = Preferences.segments(thetas, segments)
    return World(
        cards,
        users,
        theta,
        scenarios=scenarios,
        n_scored=N_SCORED,
        user_feature_names=USER_FEATURES,
        card_feature_names=CARD_FEATURES,
        card_ids=[f"card_{i}" for i in range(len(cards))],
    )


def _catalogue(rng: Generator) -> tuple[Floats, Floats]:
    """The targets, then the other cards; and five preferences that rate them all in [0, 1]."""
    popularity = rng.uniform(0.1, 0.3, N_TOPICS)

    def draw(n: int) -> Floats:
        topics = rng.random((n, N_TOPICS)) < popularity
        cards = np.column_stack([np.ones(n), topics, rng.beta(2, 2, (n, N_TRAITS))])
        return cards[np.sort(distinct_rows(cards)[0])]

    targets = draw(N_TARGETS)
    sizes = zip(PRECISION_SETS, TOLERANCE_SETS, strict=True)
    thetas = np.array([_preference(rng, targets, *pair) for pair in sizes])
    others = draw(3 * N_EXPLORE)
    rewards = others @ thetas.T
    others = others[((rewards >= 0) & (rewards <= 1)).all(axis=1)]
    return np.vstack([targets, others[:N_EXPLORE]]), thetas


def _preference(rng: Generator, targets: Floats, precise: int, tolerable: int) -> Floats:
    """A sparse preference, as a lasso would leave, under which the sets have these sizes."""
    while True:
        shape = (256, targets.shape[1])
        candidates = rng.standard_normal(shape) * (rng.random(shape) < 1 / 3)
        rewards = -np.sort(-candidates @ targets.T, axis=1)
        gaps = rewards[:, :1] - rewards
        scales = 2 * PAPER_GOAL.eps_high / (gaps[:, tolerable - 1] + gaps[:, tolerable])
        gaps *= scales[:, None]
        fits = ((gaps <= PAPER_GOAL.eps_low).sum(axis=1) == precise) & (gaps[:, -1] <= 1)
        if fits.any():
            found = fits.argmax()
            theta: Floats = candidates[found] * scales[found]
            theta[0] += 1 - rewards[found, 0] * scales[found]
            return theta


def _population(rng: Generator) -> tuple[Floats, Floats]:
    """Arriving users, then scored ones, and each one's closeness to five k-means centres.

    Users are taken from each cell by quota, which gives both groups the published shares.
    """
    sample = draw_people(rng, 2_000).astype(float)
    mean, spread = sample.mean(axis=0), sample.std(axis=0)
    centres = _k_means((sample - mean) / spread, len(SHARES))
    quotas = [np.diff(np.round(n * np.r_[0, SHARES.cumsum()])) for n in (N_ARRIVING, N_SCORED)]
    arriving, scored = np.array(quotas, int)
    users, cells = np.empty((0, len(mean)), np.float32), np.empty(0, int)
    while (np.bincount(cells, minlength=len(SHARES)) < arriving + scored).any():
        fresh = draw_people(rng, 50_000)
        nearest = squared_distances((fresh - mean) / spread, centres).argmin(axis=1)
        users, cells = np.vstack([users, fresh]), np.r_[cells, nearest]
    members = [np.flatnonzero(cells == cell) for cell in range(len(SHARES))]
    first = np.concatenate([m[:a] for m, a in zip(members, arriving, strict=True)])
    second = np.concatenate([m[-s:] for m, s in zip(members, scored, strict=True)])
    users = users[np.r_[rng.permutation(first), rng.permutation(second)]]
    return users, -squared_distances((users - mean) / spread, centres)


def _k_means(points: Floats, k: int) -> Floats:
    """Centres, ordered so that their cells' sizes rank as the published shares do."""
    from scipy.cluster.vq import kmeans2  # slow to import, and few worlds need it

    centres, cells = kmeans2(points, points[:k], iter=20, minit="matrix")
    by_size = np.argsort(np.bincount(cells, minlength=k))
    return np.asarray(centres[by_size[SHARES.argsort().argsort()]])


def _boxes(users: Floats) -> Ints:
    """Five segments that four axis-parallel cuts separate."""
    age, female, _, months, _, activity = users.T
    conditions = [(age > 28) & (activity <= 5), age > 28, female == 0, months <= 24]
    return np.select(conditions, [0, 1, 4, 2], 3)
