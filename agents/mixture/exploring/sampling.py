"""Which card each user is shown, and with what probability.

Where tastes are personal, or the aim is to earn, a user is shown one of the cards that they may
well like best, by their own mean and doubt. Otherwise a `Plan` for their kind of user decides.
"""

from __future__ import annotations

import numpy as np

from agents.mixture.advice.adviser import Adviser
from agents.mixture.cards.catalogue import Catalogue
from agents.mixture.exploring.optimism import earning_optimism, retrials, to_earn, to_learn
from agents.mixture.exploring.planning import Plan
from agents.mixture.exploring.returning import OwnLikings
from agents.mixture.model import Mixture
from agents.mixture.views import ViewHistory
from sfv_gym import Policy, Problem
from sfv_gym.stats.arrays import Floats, Ints, user_blocks

_GOLDEN = (5**0.5 - 1) / 2  # steps of this size spread draws evenly over [0, 1)
_WHOLLY = 0.8  # where tastes are this individual, no plan is made
_EVEN_SHARE = 0.02  # keeps every card in view while the aim is to learn
_LEAST_SHARE = 1e-120  # so that no probability is 0


def personal_share(model: Mixture, catalogue: Catalogue, earn: bool) -> float:
    """The share of the views that go by the user's own hopes. Those cannot help a new target."""
    if earn:
        return float(model.informed)
    return min(model.individuality / _WHOLLY, 1) * catalogue.explorable_share


class Sampler:
    """Draws cards from one model of `views`, and one plan.

    `phases` has the last draw for each of the plan's rows.
    """

    in_bulk = False  # whether many views must be chosen before the next feedback

    def __init__(
        self,
        model: Mixture,
        views: ViewHistory,
        catalogue: Catalogue,
        problem: Problem,
        earn: bool,
        plan: Plan,
        phases: Floats,
    ) -> None:
        self.plan, self.phases = plan, phases
        self._model, self._earn, self._share = model, earn, personal_share(model, catalogue, earn)
        if self._share:
            offered = catalogue.preferred if earn else catalogue.ranked
            self._offered = slice(None) if offered.all() else offered
            self._rows = catalogue.explorable[self._offered]
            self._adviser = Adviser(model, model.appeal[self._rows], problem.goal)
            # Without a budget, or past it, as many views again are expected.
            known, budget = views[: model.n_views], problem.budget or 0
            counts = np.bincount(known.shown, minlength=len(catalogue))[self._rows]
            horizon = budget if len(known) < budget else 2 * len(known)
            self._optimism = earning_optimism(counts, horizon)
            self._retrials = retrials(known, self._rows, counts, horizon) if earn else 0.0
            latest = known.contexts[len(known) * 9 // 10 :]
            self._fall = model.parts[0].levels.fall(latest) if earn else 0.0
            self._likings = OwnLikings.of(model, views) if earn else None

    def policy(self, users: Floats) -> Policy:
        if not self._share:
            return Policy(self.plan.table, self.plan.groups(self._model.audience.vectors(users)))
        adviser, share = self._adviser, self._share * (1 if self._earn else 1 - _EVEN_SHARE)
        answers = adviser.answers(users, levels=False)
        vectors, groups = answers.vectors, answers.groups
        if self._likings:
            vectors, groups = vectors[groups], np.arange(len(users))
        table = self.plan.table[self.plan.groups(vectors)]
        table *= max(1 - share, _LEAST_SHARE)
        for block in user_blocks(*table.shape):
            spreads = np.sqrt(adviser.variances(vectors[block]))
            means = (vectors[block] @ adviser.appeal.means.T).astype(spreads.dtype, copy=False)
            if self._likings:
                means += self._likings(users[block])[:, self._rows]
            if self._earn:
                chances = to_earn(means, spreads, self._optimism, self._fall, self.in_bulk)
                chances += self._retrials
            else:
                chances = to_learn(means, spreads, adviser.goal.k)
            totals = chances.sum(axis=1, keepdims=True, dtype=float)
            table[block, self._offered] += chances * (share / totals)
        return Policy(table, groups)

    def draw(self, users: Floats) -> Ints:
        """By `policy`. The draws are spread evenly, so that a batch follows it closely."""
        shown = np.empty(len(users), np.intp)
        if self._share:
            for block in user_blocks(len(users), self.plan.table.shape[1]):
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
