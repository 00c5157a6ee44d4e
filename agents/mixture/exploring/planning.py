"""Which cards each kind of user is shown: those whose next views are likeliest to change an answer.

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
from agents.mixture.cards.effects import Appeal
from agents.mixture.model import Mixture
from agents.mixture.users.tastes import centres, nearest
from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.stats.forms import add_kronecker_sum, block_forms, quadratic_forms, symmetric
from sfv_gym.stats.goal import Goal

_UNIFORM_SHARE = 0.05  # keeps every card in view, so that a new segment or a change can show itself
_LEARNABLE = 0.7  # the share of a card's variance that further views are expected to remove
# A poor card is dropped after a few views, so while there is time, long shots are cheaper to try
# than a linear gain says. This much is added to that share at the start of the budget.
_PATIENCE = 2.0
_SPOTLIGHT, _SETS = 0.05, 0.6  # what the best card and the set count for, beside the top k
_TAIL = 1e-3  # the weight of a tail that is wider than the normal's
_CROWDING = 4.0
_KINDS = 3  # of user for each segment, unless segments are sharp
_INDIVIDUAL = 0.2  # and users' own tastes are less than this share of what parts the cards


@dataclass(frozen=True, eq=False)
class Plan:
    """Probabilities of the explorable cards, with a row for each of the users' vectors `kinds`."""

    table: Floats
    kinds: Floats

    @classmethod
    def first(cls, catalogue: Catalogue) -> Plan:
        """Before any view: even, or mostly on the targets if all of them can be shown."""
        weights = np.where(catalogue.preferred, 1.0, 0.05)
        return cls(weights[None] / weights.sum(), np.ones((1, 1)))

    @cached_property
    def totals(self) -> Floats:
        """Each row's cumulative probabilities."""
        totals = self.table.cumsum(axis=1)
        return np.asarray(totals / totals[:, -1:])

    def groups(self, vectors: Floats) -> Ints:
        """Each user's row."""
        return nearest(vectors[:, : self.kinds.shape[1]], self.kinds)


def make_plan(
    model: Mixture, catalogue: Catalogue, users: Floats, goal: Goal, batch: int, ahead: float
) -> Plan:
    """For the next `batch` users, who will be like `users`, with the share `ahead` yet to come."""
    vectors, n = model.audience.vectors(users), model.n_segments
    kinds: Floats = np.eye(n, vectors.shape[1])
    if model.individuality > _INDIVIDUAL or (n > 1 and not model.audience.gate.sharp):
        kinds = centres(vectors, _KINDS * max(n, 4))
    sizes = np.bincount(nearest(vectors, kinds), minlength=len(kinds)) + 0.5
    sizes /= sizes.sum()
    appeal, cards = model.appeal, catalogue.explorable
    means, variances = kinds @ appeal.means.T, quadratic_forms(kinds, appeal.covariance).clip(1e-30)
    stakes = np.zeros(means.shape)
    targets = catalogue.targets
    stakes[:, targets] = sizes[:, None] * _stakes(
        model, means[:, targets], variances[:, targets], goal, ahead
    )
    precision = model.information(means)
    worth = _worth(appeal, kinds, stakes) * precision
    # Kinds that are alike use up the same doubt.
    overlap = (
        kinds @ appeal.covariance.mean(axis=0) @ kinds.T if model.personal else kinds @ kinds.T
    )
    views = batch * overlap**2 / np.outer(np.diag(overlap), np.diag(overlap)) @ sizes
    # What a card's features predict is also learned from the other cards in the batch.
    doubts = variances + _CROWDING * (variances - quadratic_forms(kinds, appeal.own)).clip(0)
    table = np.array(list(map(_allocation, worth[:, cards], (doubts * precision)[:, cards], views)))
    return Plan((1 - _UNIFORM_SHARE) * table + _UNIFORM_SHARE * Plan.first(catalogue).table, kinds)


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


def _worth(appeal: Appeal, kinds: Floats, stakes: Floats) -> Floats:
    """Σ over kinds of user and targets of stake × (covariance with a view of each card)²."""
    features, gain = appeal.features, appeal.gain
    loads = (kinds @ gain).swapaxes(0, 1)  # on what the features predict, by segment
    staked = np.flatnonzero(stakes.max(axis=0) > 1e-4 * stakes.max())
    weighted = loads[:, staked] * stakes[:, staked, None]
    covariance = appeal.coefficient_covariance
    at_stake = np.zeros_like(covariance)
    by_target = weighted.transpose(1, 2, 0) @ loads[:, staked].swapaxes(0, 1)
    add_kronecker_sum(at_stake, by_target, features[staked])
    # Only differences between a user's cards matter.
    sums = (weighted.swapaxes(1, 2) @ features[staked]).reshape(len(kinds), -1)
    at_stake -= sums.T @ (sums / (stakes.sum(axis=1, keepdims=True) + 1e-300))
    through_features = block_forms(features, covariance @ symmetric(at_stake) @ covariance)
    worth = np.einsum("cks,kcs->kc", loads.swapaxes(0, 1) @ through_features, loads).clip(0)
    whole = kinds @ appeal.covariance @ kinds.T
    shared = whole - kinds @ appeal.own @ kinds.T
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
