"""Each card's chance to be shown, from the posterior means and deviations of shape (users, cards).

A user is shown one of the cards that they may well like best. The chances need not sum to 1.
"""

from __future__ import annotations

import numpy as np
from scipy.special import ndtr, ndtri

from agents.mixture.views import ViewHistory
from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.stats.rewards import cap_outliers

# To learn: the standard deviations that a bound adds, over which chances fall e-fold behind the
# leaders, and the leaders for each card of a set.
_OPTIMISM, _SOFTNESS, _LEADERS = 2.3, 0.15, 1.5
# To earn: this share of a normal quantile, and a quicker fall.
_EARNING_OPTIMISM, _EARNING_SOFTNESS, _BULK_SOFTNESS = 0.85, 0.1, 0.7
_RUNNERS_UP = 1e-3 * 0.4 ** np.arange(48)  # their least chances, which fill a feed's later slots
_CONTROLS = 0.05 * 0.7 ** np.arange(48)  # and more, after a fall as large as the cards' spread
_RETRIED = 0.25  # of an even share of all views, which bounds what one faulty reward can cost
_TAIL = 200.0  # e-folds over the range of the bounds, by which the chances of all the rest fall
_FAINT = 1e-9  # a smaller chance says less of a card than its rank does


def to_learn(means: Floats, spreads: Floats, k: int) -> Floats:
    """Even chances for enough of the highest upper bounds to fill a set of `k`."""
    leaders = min(int(_LEADERS * k), means.shape[1])
    return _behind(means + _OPTIMISM * spreads, leaders, _SOFTNESS * spreads)


def earning_optimism(views: Ints, horizon: int) -> Floats:
    """The standard deviations that each card's bound adds, given its `views` of `horizon` in all.

    As in MOSS (Audibert and Bubeck, 2009), they grow as a card falls short of an even share. So a
    card that began unluckily is tried again, and little is tried where views are few for each card.
    """
    shortfall = horizon / len(views) / (views + 1)
    return np.asarray(_EARNING_OPTIMISM * ndtri(1 - 1 / (3 + shortfall)), np.float32)


def retrials(history: ViewHistory, cards: Ints, views: Ints, horizon: int) -> Floats:
    """An even chance for each of `cards` that has few `views`, and a reward capped as wild.

    Only more views can tell a card that pays rarely but richly from a fault in the data.
    """
    lucky = np.isin(cards, history.shown[history.rewards > cap_outliers(history.rewards)])
    return np.asarray(lucky * (views < _RETRIED * horizon / len(cards)) / len(cards))


def to_earn(means: Floats, spreads: Floats, optimism: Floats, fall: float, in_bulk: bool) -> Floats:
    """Mostly the highest upper bound, unless feedback comes `in_bulk`.

    A recent `fall` of the level may be the leader's own, which only views of other cards can show.
    """
    n_cards, bounds = means.shape[1], means + optimism * spreads
    if in_bulk:
        # A bound would stake a whole day on one card, so each gets about its chance to be best.
        edge = (means - 2 * spreads).max(axis=1, keepdims=True)
        chances = ndtr(((means - spreads - edge) / (_BULK_SOFTNESS * spreads)).clip(-10))
    else:
        chances = _behind(bounds, 1, _EARNING_SOFTNESS * spreads)
    rows, depth = np.arange(len(bounds))[:, None], min(len(_RUNNERS_UP), n_cards)
    top = np.argpartition(-bounds, depth - 1, axis=1)[:, :depth]
    doubt = np.clip(fall / (means.std(axis=1, keepdims=True) + 1e-12), 0, 1) ** 2
    least = _RUNNERS_UP[:depth] + doubt * _CONTROLS[:depth]
    ranked = top[rows, np.argsort(-bounds[rows, top], axis=1)]
    # The other cards follow in their order too, for a user who is allowed none of the first.
    gaps = (bounds - bounds[rows, ranked[:, -1:]]) / (np.ptp(bounds, axis=1, keepdims=True) + 1e-12)
    floor = _RUNNERS_UP[-1] * np.exp(_TAIL * gaps.clip(max=0), dtype=float)
    floor[rows, ranked] = least
    return np.asarray(floor + chances * (chances > _FAINT))


def _behind(bounds: Floats, leaders: int, scales: Floats) -> Floats:
    """1 for the highest `bounds`, and e times less for each of its `scales` that a card trails."""
    edge = np.partition(bounds, -leaders, axis=1)[:, -leaders, None]
    return np.asarray(np.exp(((bounds - edge) / scales).clip(-60, 0)))
