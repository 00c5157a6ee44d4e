"""LinGapE: Xu, Honda and Sugiyama (2018)."""

from __future__ import annotations

import math
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.optimize import linprog

from agents.linear.base import StoppingAgent
from agents.linear.gaps import Proposal, unit_direction
from agents.linear.regression import Regression
from agents.linear.ridge import OnlineRidge
from sfv_gym import Problem
from sfv_gym.core.records import Record, Saved, private
from sfv_gym.core.validation import one_of, real_number, whole_number
from sfv_gym.stats import Schedule
from sfv_gym.stats.arrays import Floats, Ints, blocks
from sfv_gym.stats.threads import one_thread

REFIT_EVERY = 500  # rank-one updates between two exact fits
FEW = 16  # more samples than this at once are cheaper to fit than to add one by one
LOOKAHEAD = 512  # cards planned without feedback; a larger batch repeats the plan
KEPT_RATIOS = 1_024  # the ratio rule's linear programs that are remembered
UNIT_EVERY = 10  # with relative tolerances, one sample in this many measures their unit


class LinGapE(StoppingAgent):
    """Gap-based exploration with ridge regression, for one kind of user.

    It shows every card once. From then on it finds the leader and the target that is most likely
    to beat it, and shows the card that says most about their gap.

    Args:
        problem: What the agent may know.
        seed: Fixes its random choices.
        sets: `"valid"` recommends the set that is most likely to meet the goal, and `"top_k"` the
            `k` highest scores.
        rule: `"greedy"` shows the card that most shrinks the gap's variance. `"ratio"` tracks the
            weights of the least-L1 way to write the gap in cards, a linear program for each pair.
        S: A bound on ‖θ‖. Unless it is given, it is estimated from the data.
        batch_size: The number of samples between two decisions.

    Raises:
        ValueError: An option is unknown or out of range, or the explorable cards do not span the
            targets.
    """

    saved = Saved(
        options={"sets": "_sets", "rule": "_rule", "S": "_given_norm", "batch_size": "_batch"},
        state=private("unread updates_left noise norm unit_bounds planned served"),
        rebuilt=("_ridge", "_ahead", "_ratios", "_noted"),
    )

    def __init__(
        self,
        problem: Problem,
        *,
        seed: int | None = None,
        sets: str = "valid",
        rule: str = "greedy",
        S: float | None = None,
        batch_size: int = 1,
    ) -> None:
        self._rule = one_of("rule", rule, ("greedy", "ratio"))
        self._given_norm = None if S is None else real_number("S", S)
        self._batch = whole_number("batch_size", batch_size)
        super().__init__(problem, seed=seed, sets=sets)

    def learn(self, env: gym.Env[Any, Any], steps: int | None = None) -> None:
        with one_thread():
            super().learn(env, steps)

    def _reset(self) -> None:
        self._ridge: OnlineRidge | None = None
        self._ahead: OnlineRidge | None = None  # the ridge as if the planned cards had been shown
        self._unread: list[tuple[int, float]] = []  # feedback that the ridge has yet to add
        self._noted = 0  # how much of the inbox has been through `_note`
        self._planned: list[int] = []
        self._ratios: dict[bytes, tuple[Ints, Floats]] = {}
        self._updates_left = self._served = 0
        self._noise, self._norm, self._unit_bounds = 0.0, 0.0, (1.0, 1.0)

    def _plan(self, pooled: Regression) -> None:
        """The first samples: every card once."""
        self._schedule = Schedule(np.ones(len(self._cards)), self._schedule.offset)
        self._next_review = self.samples + len(self._cards)

    def _record(self, users: Floats, shown: Ints, rewards: Floats) -> None:
        super()._record(users, shown, rewards)
        noted, self._noted = self._noted, 0
        self._note(list(zip(shown[noted:].tolist(), rewards[noted:].tolist(), strict=True)))

    def _note(self, feedback: list[tuple[int, float]]) -> None:
        """Keep `feedback` for the ridge, unless an exact fit is due."""
        self._updates_left = self._updates_left - len(feedback) if len(feedback) <= FEW else 0
        if self._updates_left > 0:
            self._unread += feedback

    def _decide(self) -> None:
        """Most decisions follow rank-one updates. Only an exact fit, in `_step`, can stop."""
        self._note([(card, reward) for _, card, reward in self._inbox[self._noted :]])
        self._noted = len(self._inbox)
        if self._ridge is not None and self._updates_left > 0 and len(self._unread) <= FEW:
            for card, reward in self._unread:
                self._ridge.add(card, reward)
            self._unread = []
            if self._go_on(self._ridge):
                return
        self._updates_left = 0
        super()._decide()

    def _step(self, pooled: Regression) -> None:
        prior = self._features.T @ self._features  # ridge 1 in the problem's own features
        ridge = OnlineRidge.of(self._cards, self._targets, prior, pooled.centre, pooled.sums)
        self._norm = self._theta_norm(pooled) if self._given_norm is None else self._given_norm
        self._noise, self._unit_bounds, self._unread = pooled.noise, self._units(pooled), []
        if self._go_on(ridge):
            self._ridge, self._updates_left = ridge, min(REFIT_EVERY, self._log.samples // 4)
        else:
            self._answer = Proposal.of(self.problem.goal, ridge.scores).answer

    def _go_on(self, ridge: OnlineRidge) -> bool:
        """Plan the next card, unless the goal is established."""
        i, j, settled = self._hardest_pair(ridge)
        if not settled:
            self._planned, self._served, self._ahead = [self._card_for(ridge, i, j)], 0, None
            self._next_review = self.samples + self._batch
        return not settled

    def _hardest_pair(self, ridge: OnlineRidge) -> tuple[int, int, bool]:
        """The leader and its challenger, and whether the goal is established."""
        problem, i = self.problem, ridge.leader
        log_term = math.log(len(self._targets) ** 2 / self._delta) + ridge.log_det / 2
        radius = self._noise * math.sqrt(2 * log_term) + self._norm
        optimism = np.sqrt(np.abs(ridge.variances))
        optimism *= radius
        optimism += ridge.scores
        optimism[i] = -np.inf
        j = int(optimism.argmax())
        ambiguous = optimism[j] - ridge.scores[i] > problem.eps_low * self._unit_bounds[0]
        if ambiguous and problem.among_top is None and self._copies[i] != self._copies[j]:
            return i, j, False
        return self._least_proved(ridge, radius)

    def _least_proved(self, ridge: OnlineRidge, radius: float) -> tuple[int, int, bool]:
        """Past the published rule: the comparison that the rest of the goal needs most."""
        scores, copies, (least_unit, most_unit) = ridge.scores, self._copies, self._unit_bounds
        proposal = Proposal.of(self.problem.goal, scores)
        needs = [(proposal.answer[:1], proposal.unwanted, self.problem.eps_low * most_unit)] + [
            (proposal.answer[block], proposal.rivals, -proposal.tolerance * least_unit)
            for block in blocks(len(proposal.answer), len(scores))
        ]
        least, i, j = math.inf, 0, 0
        for rows, others, needed in needs:
            lower = scores[rows, None] - scores - radius * np.sqrt(ridge.gap_variances(rows))
            spare = np.where(copies[rows, None] == copies, np.inf, lower - needed)[:, others]
            if spare.size and spare.min() < least:
                row, column = divmod(int(spare.argmin()), len(others))
                least, i, j = spare[row, column], int(rows[row]), int(others[column])
        return i, j, bool(least > 0)

    def _card_for(self, ridge: OnlineRidge, i: int, j: int) -> int:
        gap = self._targets[min(i, j)] - self._targets[max(i, j)]
        if self._relative and ridge.counts.sum() % UNIT_EVERY == 0:
            level = unit_direction(self._targets, ridge.scores)
            gap = level if level.any() else gap
        if self._rule == "greedy":
            gains = self._cards.dot(ridge.inverse.dot(gap))
            gains *= gains
            gains /= ridge.inflations
            return int(gains.argmax())
        support, shares = self._ratio(gap)
        return int(support[(ridge.counts[support] / shares).argmin()])

    def _ratio(self, gap: Floats) -> tuple[Ints, Floats]:
        """The cards and weights |v| of min ‖v‖₁ subject to Σ v_x x = `gap`."""
        if (key := gap.tobytes()) not in self._ratios:
            if len(self._ratios) == KEPT_RATIOS:
                del self._ratios[next(iter(self._ratios))]
            # The dual program has one unknown a feature, and its multipliers are v.
            both = np.vstack([self._cards, -self._cards])
            dual = linprog(-gap / np.abs(gap).max(), both, np.ones(len(both)), bounds=(None, None))
            weights = np.abs(dual.ineqlin.marginals).reshape(2, -1).sum(axis=0)
            support = np.flatnonzero(weights > 1e-9 * weights.max())
            self._ratios[key] = support, weights[support]
        return self._ratios[key]

    def _choose(self, users: Floats) -> Ints:
        if self._ridge is None or self._answer is not None:
            return super()._choose(users)
        return np.array([self._choose_one([]) for _ in range(len(users))])

    def _choose_one(self, user: list[float]) -> int:
        if self._ridge is None or self._answer is not None:
            return super()._choose_one(user)
        turn, self._served = self._served % LOOKAHEAD, self._served + 1
        if turn == len(self._planned):
            # No feedback has come since the last card: decide as if it had met expectations.
            unseen = self._planned[-1:] if self._ahead else self._planned
            ahead = self._ahead = self._ahead or self._ridge.copy()
            for card in unseen:
                ahead.add(card)
            self._planned.append(self._card_for(ahead, *self._hardest_pair(ahead)[:2]))
        return self._planned[turn]

    def _to_record(self) -> Record:
        self._flush()
        ridge = self._ridge and dict(list(vars(self._ridge).items())[2:])  # all but the cards
        return super()._to_record() | {"ridge": ridge}

    def _from_record(self, record: Record) -> None:
        super()._from_record(record)
        self._ridge = record["ridge"] and OnlineRidge(self._cards, self._targets, **record["ridge"])
