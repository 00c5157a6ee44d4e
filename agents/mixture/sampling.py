"""Which cards SegmentMixture shows: those whose next views are likeliest to change an answer.

Each target has a *stake*: what it would gain the user, per unit of variance, to know its appeal
better. A view of a card is worth the stakes times the variance that it removes, from that card and,
through the features, from all others. This is the knowledge gradient, linearised so that a whole
batch can be planned at once.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from agents.mixture.cards.catalogue import Catalogue
from agents.mixture.cards.effects import Appeal, card_forms, feature_sums, mix_forms
from agents.mixture.model import Mixture
from agents.mixture.segments.tree_gate import TreeGate
from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.stats.goal import Goal

_UNIFORM_SHARE = 0.05  # keeps every card in view, so that a new segment or a change can show itself
_LEARNABLE = 0.7  # the share of a card's variance that further views are expected to remove
# A poor card is dropped after a few views, so while there is time, long shots are cheaper to try
# than a linear gain says. This much is added to that share at the start of the budget.
_PATIENCE = 2.0
_SPOTLIGHT, _SETS = 0.05, 0.6  # what the best card and the set count for, beside the top k
_BORDER_SHARE = 0.2  # at most this share of the users is spent on placing boundaries
_BORDER_ODDS = 1e-4  # and only users whose second segment has at least these odds
_TELLING_CARDS = 8
_PLAIN_CONTRAST = 25.0  # segments that differ by five standard deviations of the noise
_TAIL = 1e-3  # the weight of a tail that is wider than the normal's
_CROWDING = 4.0
_KINDS = 3  # of blend for each segment of a gradual model


@dataclass(frozen=True, eq=False)
class Plan:
    """Probabilities of the explorable cards, with a row for each of the memberships `kinds`.

    Where `border_odds` is finite, rows follow for each pair of segments. They hold the cards that
    tell the two apart, for users whose second segment has more than these odds against their first.
    """

    table: Floats
    kinds: Floats
    border_odds: float = np.inf

    @classmethod
    def first(cls, catalogue: Catalogue) -> Plan:
        """Before any view: even, or mostly on the targets if all of them can be shown."""
        cards, targets = catalogue.explorable, catalogue.targets
        weights = np.where(np.isin(cards, targets) | ~np.isin(targets, cards).all(), 1.0, 0.05)
        return cls(weights[None] / weights.sum(), np.ones((1, 1)))

    @cached_property
    def totals(self) -> Floats:
        """Each row's cumulative probabilities."""
        totals = self.table.cumsum(axis=1)
        return np.asarray(totals / totals[:, -1:])

    def groups(self, memberships: Floats) -> Ints:
        """Each user's row."""
        nearest = _nearest(memberships, self.kinds)
        if self.border_odds == np.inf:
            return nearest
        first, second, odds = _top_two(memberships)
        low, high = np.minimum(first, second), np.maximum(first, second)
        pair = len(self.kinds) + high * (high - 1) // 2 + low
        return np.where(odds > self.border_odds, pair, nearest)


def make_plan(
    model: Mixture, catalogue: Catalogue, users: Floats, goal: Goal, batch: int, ahead: float
) -> Plan:
    """For the next `batch` users, who will be like `users`, with the share `ahead` yet to come."""
    memberships, n = model.memberships(users).astype(float), model.n_segments
    mixes = _kinds(memberships) if model.gradual else np.eye(n)
    sizes = np.bincount(_nearest(memberships, mixes), minlength=len(mixes)) + 0.5
    sizes /= sizes.sum()
    appeal, cards = model.appeal, catalogue.explorable
    means, variances = mixes @ appeal.means.T, mix_forms(appeal.covariance, mixes)
    stakes = np.zeros(means.shape)
    targets = catalogue.targets
    stakes[:, targets] = sizes[:, None] * _stakes(
        model, means[:, targets], variances[:, targets], goal, ahead
    )
    precision = model.information(means)
    worth = _worth(appeal, mixes, stakes) * precision
    # Kinds that are alike use up the same doubt.
    directions = mixes / np.linalg.norm(mixes, axis=1, keepdims=True)
    views = batch * (directions @ directions.T) ** 2 @ sizes
    # What a card's features predict is also learned from the other cards in the batch.
    doubts = variances + _CROWDING * (variances - mix_forms(appeal.own, mixes))
    table = np.array(list(map(_allocation, worth[:, cards], (doubts * precision)[:, cards], views)))
    border_odds = np.inf
    if _has_borders(model, (np.ptp(means, axis=0) ** 2 * precision.min(axis=0)).max()):
        odds = _top_two(memberships)[2]
        border_odds = max(float(np.quantile(odds, 1 - _BORDER_SHARE)), _BORDER_ODDS)
        table = np.vstack([table, _telling(appeal.means[cards].T)])
    floor = Plan.first(catalogue).table
    return Plan((1 - _UNIFORM_SHARE) * table + _UNIFORM_SHARE * floor, mixes, border_odds)


def _has_borders(model: Mixture, contrast: float) -> bool:
    """Whether views could place boundaries, if a card's `contrast` is at most this over its noise.

    One view tells segments apart only if its noise is small and normal, and a tree needs no help.
    A blend may be sharp segments that are not yet placed, unless the noise is too low to hide them.
    """
    if model.family.link != "identity" or isinstance(model.gate, TreeGate):
        return False
    return contrast > 1 and not (model.gradual and contrast > _PLAIN_CONTRAST)


def _telling(means: Floats) -> Floats:
    """For each pair of segments, even chances of the cards on which they differ most."""
    high, low = np.tril_indices(len(means), -1)
    cards = np.argsort(-np.abs(means[high] - means[low]))[:, :_TELLING_CARDS]
    rows = np.zeros((len(cards), means.shape[1]))
    np.put_along_axis(rows, cards, 1 / cards.shape[1], axis=1)
    return rows


def _kinds(memberships: Floats) -> Floats:
    """A few typical blends, by k-means from the first users."""
    kinds = memberships[: _KINDS * memberships.shape[1]]
    for _ in range(5):
        groups = np.unique(_nearest(memberships, kinds), return_inverse=True)[1]
        kinds = np.column_stack([np.bincount(groups, shares) for shares in memberships.T])
        kinds /= kinds.sum(axis=1, keepdims=True)
    return kinds


def _nearest(memberships: Floats, kinds: Floats) -> Ints:
    return np.asarray((memberships @ kinds.T - (kinds**2).sum(axis=1) / 2).argmax(axis=1))


def _stakes(model: Mixture, means: Floats, variances: Floats, goal: Goal, ahead: float) -> Floats:
    """For each kind of user and each target, the gain from learning over the variance removed."""
    family, k = model.family, min(goal.among_top or goal.k, means.shape[1] - 1)
    if k == 0:
        return np.ones(means.shape)
    rewards = family.reward(means, variances)
    slopes = family.scale * family.slope(family.mean(means))
    # What all cards have in common changes no ranking.
    own = np.maximum(variances - variances.min(axis=1, keepdims=True) / 2, 1e-30)
    spreads = np.sqrt((_LEARNABLE + _PATIENCE * ahead) * own)
    order = np.argsort(-rewards, axis=1)[:, : k + 1]
    ranked, ranked_slopes = (np.take_along_axis(x, order, axis=1) for x in (rewards, slopes))

    def gains(gaps: Floats, widths: Floats) -> Floats:
        """Of learning, where rewards that are in doubt by `widths` are `gaps` from mattering."""
        z = -np.abs(gaps) / widths
        normal = z * ndtr(z) + np.exp(-0.5 * z**2) / np.sqrt(2 * np.pi)
        # Wider than normal tails keep the plan pointed somewhere when everything seems settled.
        return np.asarray(widths * (normal + _TAIL / (1 + z**2) ** 2))

    def around(rank: int) -> Floats:
        last_in, first_out = ranked[:, rank - 1, None], ranked[:, rank, None]
        edge = ranked_slopes[:, rank - 1, None] * (1 + 1e-6)
        on_the_way = (edge - slopes) / np.log(edge / slopes)  # the logarithmic mean of the slopes
        gaps = rewards - np.where(rewards >= last_in, first_out, last_in)
        # A long shot pays only if it reaches the edge, where a view says and earns more.
        return np.asarray(gains(gaps, spreads * on_the_way) * edge / slopes)

    total = around(k) / k + _SPOTLIGHT * around(1)
    if goal.among_top is None:
        gaps, unit = ranked[:, :1] - rewards, goal.unit(rewards)
        margins = np.where(
            goal.select(rewards), goal.eps_high * unit - gaps, gaps - goal.eps_low * unit
        )
        widths, leaders = spreads * slopes, (np.arange(len(means)), order[:, 0])
        # A set with many cards in doubt is likely to be invalid whichever one is settled.
        weights = _SETS / (1 + ndtr(-np.abs(margins) / widths).sum(axis=1, keepdims=True))
        total += weights * gains(margins, widths)
        # Every margin also depends on the best card.
        total[leaders] += (weights * gains(margins, widths[leaders][:, None])).max(axis=1)
    return np.asarray(total / own)


def _worth(appeal: Appeal, mixes: Floats, stakes: Floats) -> Floats:
    """Σ over kinds of user and targets of stake × (covariance with a view of each card)²."""
    features, gain = appeal.features, appeal.gain
    loads = np.einsum("ks,cst->kct", mixes, gain)  # on what the features predict, by segment
    staked = np.flatnonzero(stakes.max(axis=0) > 1e-4 * stakes.max())
    weighted = loads[:, staked] * stakes[:, staked, None]
    at_stake = feature_sums(features[staked], np.einsum("kcs,kct->cst", weighted, loads[:, staked]))
    # Only differences between a user's cards matter.
    sums = (weighted.swapaxes(1, 2) @ features[staked]).reshape(len(mixes), -1)
    at_stake -= sums.T @ (sums / (stakes.sum(axis=1, keepdims=True) + 1e-300))
    covariance = appeal.coefficient_covariance
    through_features = gain @ card_forms(features, covariance @ at_stake @ covariance)
    worth = mix_forms(through_features @ gain.swapaxes(1, 2), mixes).clip(0)
    whole = mixes @ appeal.covariance @ mixes.T
    shared = whole - mixes @ appeal.own @ mixes.T
    return np.asarray(worth + np.einsum("kc,ckg->gc", stakes, (whole**2 - shared**2).clip(0)))


def _allocation(worth: Floats, saturation: Floats, views: float) -> Floats:
    """Shares of `views` that maximise Σ worth · n / (1 + saturation · n)."""
    if not worth.max() > 0:
        return np.full(len(worth), 1 / len(worth))
    order = np.argsort(-worth, kind="stable")
    roots, room = np.sqrt(worth[order] / worth.max()), 1 / np.maximum(saturation[order], 1e-12)
    levels = np.cumsum(roots * room) / (views + np.cumsum(room))
    counts = np.empty(len(worth))
    counts[order] = room * (roots / levels.max() - 1).clip(0) + 1e-12 * roots
    return np.asarray(counts / counts.sum())


def _top_two(memberships: Floats) -> tuple[Ints, Ints, Floats]:
    """Each user's likeliest segment, the next likeliest, and the odds of that against the first."""
    rows, rest = np.arange(len(memberships)), memberships.astype(float)
    first = rest.argmax(axis=1)
    rest[rows, first] = 0
    second = rest.argmax(axis=1)
    return first, second, rest[rows, second] / memberships[rows, first]
