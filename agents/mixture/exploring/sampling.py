"""Which card each user is shown, and with what probability.

Where tastes are personal, or the aim is to earn, a user is shown one of the cards that they may
well like best, by their own mean and doubt. Otherwise a `Plan` for their kind of user decides.
"""

from __future__ import annotations

import numpy as np
from scipy.special import ndtr, ndtri

from agents.mixture.advice.adviser import Adviser
from agents.mixture.cards.catalogue import Catalogue
from agents.mixture.exploring.planning import Plan
from agents.mixture.model import Mixture
from sfv_gym import Policy
from sfv_gym.stats.arrays import Floats, Ints, blocks
from sfv_gym.stats.goal import Goal

_GOLDEN = (5**0.5 - 1) / 2  # steps of this size spread draws evenly over [0, 1)
_WHOLLY = 0.8  # where tastes are this individual, no plan is made
_EVEN_SHARE = 0.02  # keeps every card in view while the aim is to learn
# To learn: the standard deviations that a bound adds, over which chances fall e-fold behind the
# leaders, and the leaders for each card of a set.
_OPTIMISM, _SOFTNESS, _LEADERS = 2.3, 0.15, 1.5
# To earn: this share of the deviation that the luckiest card would show, and a quicker fall.
_EARNING_OPTIMISM, _EARNING_SOFTNESS = 0.85, 0.1
_BULK_SOFTNESS = 0.7
_RUNNERS_UP = 1e-3 * 0.4 ** np.arange(48)  # their least chances, which fill a feed's later slots


def personal_share(model: Mixture, catalogue: Catalogue, earn: bool) -> float:
    """The share of the views that go by the user's own hopes. Those cannot help a new target."""
    if earn:
        return float(model.informed)
    return min(model.individuality / _WHOLLY, 1) * float(
        np.isin(catalogue.targets, catalogue.explorable).mean()
    )


class Sampler:
    """Draws cards from one model and one plan. `phases` has the last draw for each of its rows.

    If feedback comes `in_bulk`, many views must be chosen before it learns again.
    """

    def __init__(
        self,
        model: Mixture,
        catalogue: Catalogue,
        goal: Goal,
        earn: bool,
        plan: Plan,
        phases: Floats,
        in_bulk: bool,
    ) -> None:
        self.plan, self.phases, self.in_bulk = plan, phases, in_bulk
        self._model, self._earn, self._share = model, earn, personal_share(model, catalogue, earn)
        if self._share:
            self._offered = np.flatnonzero(catalogue.preferred if earn else catalogue.ranked)
            self._adviser = Adviser(model, model.appeal[catalogue.explorable[self._offered]], goal)

    def policy(self, users: Floats) -> Policy:
        if not self._share:
            return Policy(self.plan.table, self.plan.groups(self._model.audience.vectors(users)))
        answers = self._adviser.answers(users, levels=False)
        share = self._share * (1 - (1e-12 if self._earn else _EVEN_SHARE))
        table = (1 - share) * self.plan.table[self.plan.groups(answers.vectors)]
        for block in blocks(*table.shape):
            table[block, self._offered] += share * self._hopeful(answers.vectors[block])
        return Policy(table, answers.groups)

    def draw(self, users: Floats) -> Ints:
        """By `policy`. The draws are spread evenly, so that a batch follows it closely."""
        shown = np.empty(len(users), np.intp)
        if self._share:
            for block in blocks(len(users), self.plan.table.shape[1]):
                policy = self.policy(users[block])
                totals = policy.table.cumsum(axis=1)[policy.groups]
                draws = self._next(0, len(policy.groups))
                shown[block] = (totals <= draws[:, None] * totals[:, -1:]).sum(axis=1)
            return shown
        groups = self.policy(users).groups
        for group in np.unique(groups):
            rows = np.flatnonzero(groups == group)
            shown[rows] = self.plan.totals[group].searchsorted(
                self._next(group, len(rows)), "right"
            )
        return shown

    def draw_one(self, user: list[float]) -> int:
        """`draw`, without NumPy's overhead where all users are alike."""
        if self._share or len(self.phases) > 1:
            return int(self.draw(np.array([user]))[0])
        draw = self.phases[0] = (self.phases[0] + _GOLDEN) % 1
        return int(self.plan.totals[0].searchsorted(draw, "right"))

    def _next(self, group: int, n: int) -> Floats:
        draws = (self.phases[group] + _GOLDEN * np.arange(1, n + 1)) % 1
        self.phases[group] = draws[-1]
        return np.asarray(draws)

    def _hopeful(self, vectors: Floats) -> Floats:
        """Even chances for the cards with the highest upper bounds, and less for those behind."""
        adviser = self._adviser
        means, spreads = vectors @ adviser.appeal.means.T, np.sqrt(adviser.variances(vectors))
        n_cards = means.shape[1]
        optimism = _OPTIMISM
        softness = _SOFTNESS
        leaders = min(int(_LEADERS * adviser.goal.k), n_cards)
        if self._earn:
            luck = ndtri(n_cards / (n_cards + 1))
            optimism, softness, leaders = _EARNING_OPTIMISM * luck, _EARNING_SOFTNESS, 1
        hopes = means + optimism * spreads
        edge = np.partition(hopes, -leaders, axis=1)[:, -leaders, None]
        chances = np.exp(((hopes - edge) / (softness * spreads)).clip(-60, 0))
        if self._earn and self.in_bulk:
            # A bound would stake a whole day on one card, so each gets about its chance to be best.
            edge = (means - 2 * spreads).max(axis=1, keepdims=True)
            chances = ndtr(((means - spreads - edge) / (_BULK_SOFTNESS * spreads)).clip(-10))
        if self._earn:
            rows, depth = np.arange(len(hopes))[:, None], min(len(_RUNNERS_UP), n_cards)
            top = np.argpartition(-hopes, depth - 1, axis=1)[:, :depth]
            chances[rows, top[rows, np.argsort(-hopes[rows, top], axis=1)]] += _RUNNERS_UP[:depth]
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))
