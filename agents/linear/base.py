"""What the linear agents with a stopping rule share. docs/stopping.md explains the safeguards."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from agents.base import CardAgent
from agents.linear.gaps import LowerBounds, lower_bounds, undefeated
from agents.linear.regression import Regression, RewardLog
from sfv_gym import Problem
from sfv_gym.core.agent import Info
from sfv_gym.core.delay import late_feedback
from sfv_gym.core.records import Record, Saved, private
from sfv_gym.core.validation import one_of
from sfv_gym.stats import Design, Schedule
from sfv_gym.stats.arrays import Bools, Floats, Ints, distinct_rows
from sfv_gym.stats.design.solver import pair_design
from sfv_gym.stats.span import Constant
from sfv_gym.stats.threads import one_thread

# Every bound uses the samples that were really taken, so a design that is a few percent off costs
# a few percent of samples and no confidence.
DESIGN_TOLERANCE, DESIGN_STEPS = 0.03, 150
RESTART_SHARE = 0.01  # of δ, for all the attempts after the first
RECHECK = 0.25  # an answer is checked again each time the samples have grown by this share,
LEAST_RECHECK = 20  # and by this many
ALL_EQUAL = "all rewards so far are equal, which may be an outage or a run without clicks"
PARTIAL = "the top k is more than the set that it established"


class StoppingAgent(CardAgent):
    """Runs a stopping rule for one kind of user, and keeps checking the answer that it gives.

    A subclass sets up its rule in `_reset`, chooses its next samples in `_plan`, and reads them in
    `_step`. If later feedback contradicts the answer, the rule starts again on fresh data.

    `_log` holds the feedback of the present attempt, and `_fresh` that of the present round. The
    ranking also uses `_earlier`, which holds warm starts and abandoned attempts.
    """

    saved = Saved(
        state=private("log fresh earlier schedule answer objection restarts intercept"),
        rebuilt=("_copies", "_features", "_constant"),
        parts={"schedule": Schedule, "log": RewardLog, "fresh": RewardLog, "earlier": RewardLog},
    )
    _in_rounds = False  # whether `_fresh` gets all the feedback
    _intercept = False  # whether a constant has been added to the features

    def __init__(self, problem: Problem, *, seed: int | None = None, sets: str = "valid") -> None:
        super().__init__(problem, seed=seed)
        self._sets = one_of("sets", sets, ("valid", "top_k"))
        self._log, self._fresh, self._earlier = (self._empty_log() for _ in range(3))
        self._schedule = Schedule(np.ones(len(self._cards)), self.rng.random())
        # Targets with the same label are the same card, so their gap is known to be 0.
        self._copies = distinct_rows(self.problem.target_cards)[1]
        self._answer: Ints | None = None
        self._objection, self._restarts = "", 0
        self._reset()
        n = len(self._targets)
        # Some goals need no data: one distinct target, or any k of all the targets.
        if not self._copies.any() or problem.among_top == n:
            self._answer, self._done = np.arange(min(problem.k, n)), True
        else:
            with one_thread():
                self._plan(self._regress(self._log))

    @property
    def status(self) -> str:
        """Whether the agent is done and why, and what it has had to allow for, in sentences."""
        self._flush()
        with one_thread():
            pooled, given = self._regress(self._log), self.problem.noise
            objection = self._objection if self._answer is not None else self._object(pooled)
        notes = {
            "Done: the answer is established.": self.done,
            f"Not done: {objection or 'the answer is not yet established'}.": not self.done,
            f"The rewards do not fit noise={given}, so it uses {pooled.noise:.3g}.": (
                given is not None and pooled.noise > given
            ),
            f"Outliers capped: {len(pooled.caps)}.": pooled.caps,
            "The rewards may have an offset, so it added a constant feature.": self._intercept,
            f"Restarts on fresh data: {self._restarts}.": self._restarts,
        }
        return " ".join(note for note, applies in notes.items() if applies)

    def warm_start(
        self, users: ArrayLike, actions: ArrayLike, rewards: ArrayLike, info: Info = None
    ) -> None:
        _, shown, values = self._check_feedback(*late_feedback(info) or (users, actions, rewards))
        self._flush()
        self._earlier.add(shown, values)
        self.samples += len(shown)
        self._next_review += len(shown)

    @abstractmethod
    def _reset(self) -> None:
        """Put the rule in its first state."""

    @abstractmethod
    def _plan(self, pooled: Regression) -> None:
        """Choose the next samples, and set `_next_review`."""

    @abstractmethod
    def _step(self, pooled: Regression) -> None:
        """Read the samples. Then set `_answer` to a valid set, best card first, or plan more."""

    def _choose(self, users: Floats) -> Ints:
        return self._schedule.take(len(users))

    def _choose_one(self, user: list[float]) -> int:
        return self._schedule.next()

    def _record(self, users: Floats, shown: Ints, rewards: Floats) -> None:
        self._log.add(shown, rewards)
        if self._in_rounds:
            self._fresh.add(shown, rewards)

    def _review(self) -> None:
        pooled = self._regress(self._log)
        if not self._intercept and pooled.needs_constant():
            self._add_constant()
        elif self._answer is None:
            self._run_rule(pooled)
        else:
            objection = self._object(pooled)
            outage_ended = self._objection == ALL_EQUAL != objection
            if outage_ended or (not objection and self._contradicts(pooled)):
                self._restart()
            else:
                self._hold(objection)

    def _add_constant(self) -> None:
        self._intercept = True
        self._cards = self._coordinates(self.problem.explore_cards)
        self._targets = self._coordinates(self.problem.target_cards)
        vars(self).pop("_features", None)
        self._restart()

    def _run_rule(self, pooled: Regression) -> None:
        if pooled.noise == 0:
            # Without noise a gap is known as soon as the samples span it, however they were chosen.
            exact = lower_bounds(pooled.fit, self._targets, 0.0)
            self._judge(self._targets @ pooled.fit.theta, exact, pooled)
        if self._answer is None:
            self._step(pooled)
        if self._answer is not None and pooled.rests_on_level():
            self._add_constant()
        elif self._answer is not None:
            # Go on with all the cards, so that whatever speaks against the answer can show itself.
            even = np.ones(len(self._cards))
            weights = self._xy_design(self._targets).weights if self._partial() else even
            self._schedule = Schedule(weights, self.rng.random())
            self._hold(self._object(pooled))

    def _hold(self, objection: str) -> None:
        """Keep the answer until the next check. Without an objection, the agent is done."""
        self._objection = objection or (PARTIAL if self._partial() else "")
        self._done = not self._objection
        self._start_round(max(int(RECHECK * self._log.samples), LEAST_RECHECK))

    def _partial(self) -> bool:
        k = min(self.problem.k, len(self._targets))
        return self._sets == "top_k" and self._answer_mask().sum() < k

    def _object(self, pooled: Regression) -> str:
        """Why the data rule out a stop, whatever the bounds say; empty if they do not."""
        equal = pooled.sums.samples > 1 and not pooled.sums.spread and self.problem.noise != 0
        return ALL_EQUAL if equal and not self._restarts else ""

    def _contradicts(self, pooled: Regression) -> bool:
        """Whether the answer would be invalid if the estimates were true."""
        scores, chosen = self._targets @ pooled.fit.theta, self._answer_mask()
        goal = self.problem.goal
        # Gaps in the goal's unit, with a little to spare, so that rounding breaks no tie.
        gaps = (scores - scores.max() + 1e-6 * np.ptp(scores) * chosen) / (goal.unit(scores) or 1)
        wanted, allowed = replace(goal, relative=False).classes(gaps[None])
        counts = (x.sum() for x in (chosen, chosen & wanted, wanted, chosen & ~allowed))
        return not goal.is_valid(*counts)

    def _restart(self) -> None:
        self._earlier, self._log = self._earlier + self._log, self._empty_log()
        self._answer, self._done, self._objection = None, False, ""
        self._restarts += 1
        self._reset()
        self._plan(self._regress(self._log))

    @property
    def _delta(self) -> float:
        """The present attempt's chance of a wrong answer."""
        return self.problem.delta * (RESTART_SHARE / 2**self._restarts if self._restarts else 1)

    @property
    def _relative(self) -> bool:
        """Whether the goal has tolerances, and they are shares of a unit that must be estimated."""
        return self.problem.goal.relative and self.problem.among_top is None

    def _start_round(self, size: int) -> None:
        self._fresh, self._next_review = self._empty_log(), self.samples + size

    def _empty_log(self) -> RewardLog:
        return RewardLog.empty(len(self._cards))

    def _regress(self, log: RewardLog) -> Regression:
        return Regression.of(self._cards, log, self.problem)

    def _units(self, pooled: Regression) -> tuple[float, float]:
        """Bounds on the reward that a tolerance of 1 stands for."""
        if not self._relative:
            return 1.0, 1.0
        scores, looks = self._targets @ pooled.fit.theta, 1 + math.log1p(pooled.sums.samples)
        radius = pooled.noise * math.sqrt(2 * math.log(2 * len(scores) * looks**2 / self._delta))
        widths = radius * np.sqrt(pooled.fit.variances(self._targets))
        return self.problem.goal.unit_bounds(scores - widths, scores + widths)

    def _first_gap(self, pooled: Regression) -> float:
        """The gap that RAGE's and ALBA's rounds halve: the papers' 1, unless the noise is larger.

        Where the problem does not fix the rewards' unit, the targets' spread stands for that 1.
        """
        published = self.problem.noise is not None and not self.problem.relative
        spread = 1.0 if published else float(np.ptp(self._targets @ pooled.fit.theta))
        return max(pooled.noise, spread) or 1.0

    def _judge(
        self, scores: Floats, lower: LowerBounds, pooled: Regression, among: Ints | None = None
    ) -> None:
        """Set `_answer` if the bounds establish the goal. They cover `among`, or all targets."""
        among = np.arange(len(scores)) if among is None else among
        verdict = self.problem.goal.judge(scores, self._tied(lower, among), 0, self._units(pooled))
        if verdict.settled:
            self._answer = among[verdict.chosen]

    def _eliminate(
        self, among: Ints, scores: Floats, lower: LowerBounds, judges: Ints, pooled: Regression
    ) -> Ints:
        """The targets `among` that `judges` do not rule out. It then judges those that are left."""
        goal, unit = self.problem.goal, self._units(pooled)[1]
        kept = undefeated(goal, self._tied(lower, among), judges, len(among), unit)
        self._judge(scores[kept], lambda rows: lower(kept[rows])[:, kept], pooled, among[kept])
        return among[kept]

    def _tied(self, lower: LowerBounds, among: Ints) -> LowerBounds:
        copies = self._copies[among]
        return lambda rows: np.where(copies[rows, None] == copies, 0.0, lower(rows))

    def _xy_design(self, targets: Floats) -> Design:
        if self._relative:
            # The tolerances depend on the rewards' level, which this gap from a target measures.
            targets = np.vstack([targets, (1 - self.problem.eps_low) * targets[0]])
        return pair_design(self._cards, targets, DESIGN_TOLERANCE, None, DESIGN_STEPS)

    def _theta_norm(self, pooled: Regression) -> float:
        """An estimate of ‖θ‖ in the problem's own features, apart from any large offset."""
        theta = pooled.fit.theta - pooled.centre
        return float(np.linalg.norm(self._features @ theta))

    @cached_property
    def _features(self) -> Floats:
        """M such that Mθ is the shortest form of a whitened θ in the problem's own features."""
        span, whitener = self.problem.span, np.asarray(self._whitener)
        unseen = np.linalg.qr(span.blind / span.scale[:, None])[0]
        shortest = whitener - unseen @ (unseen.T @ whitener)
        if not self._intercept:
            return np.asarray(shortest)
        nearest, size = self._constant.theta, self._constant.size
        return np.block([[shortest, -shortest @ nearest[:, None] / size], [0 * nearest, 1 / size]])

    def _coordinates(self, cards: Floats) -> Floats:
        whitened = super()._coordinates(cards)
        return self._constant.added_to(whitened) if self._intercept else whitened

    @cached_property
    def _constant(self) -> Constant:
        return Constant.of(super()._coordinates(self.problem.explore_cards))

    def _answer_mask(self) -> Bools:
        return np.isin(np.arange(len(self._targets)), np.asarray(self._answer))

    def _rank(self, users: Floats, cards: Floats) -> tuple[Floats, Bools, Ints]:
        scores, sets = self._regress(self._log + self._earlier).ranking(cards, self._sets)
        if self._done and self._answer is not None and cards is self._targets:
            sets = self._answer_mask()[None]
            if not sets[0, scores.argmax()]:
                # The guarantee is for the rule's answer, even where the pooled fit disagrees.
                scores[0, self._answer[0]] = np.nextafter(scores.max(), np.inf)
        return scores, sets, np.zeros(len(users), np.intp)

    def _from_record(self, record: Record) -> None:
        self._intercept = record["intercept"]  # the constructor's coordinates depend on it
        super()._from_record(record)
