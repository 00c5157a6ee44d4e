"""GapDesign: as few samples as a proof allows. docs/gap-design.md gives the argument."""

from __future__ import annotations

import math
from dataclasses import astuple

import numpy as np
from numpy.typing import ArrayLike

from agents.linear.base import RESTART_SHARE, StoppingAgent
from agents.linear.evidence import (
    GapEvidence,
    GapTests,
    Threshold,
    pair_evidence,
    strongest_opponents,
)
from agents.linear.gaps import HUGE, Proposal, direction_variances, unit_direction
from agents.linear.regression import Regression
from sfv_gym import Problem
from sfv_gym.core.agent import Info
from sfv_gym.core.records import Record, Saved, private
from sfv_gym.stats import Schedule, round_design
from sfv_gym.stats.arrays import Bools, Floats, Ints, blocks, earlier_repeats, squared_norms
from sfv_gym.stats.assumptions import lack_of_fit, user_effect
from sfv_gym.stats.design.solver import direction_design
from sfv_gym.stats.least_squares import TINY_RIDGE, Fit, information, inverse_root
from sfv_gym.stats.noise import noise_ceiling
from sfv_gym.stats.rewards import cap_outliers
from sfv_gym.stats.samples import SampleStore
from sfv_gym.stats.threads import one_thread

NOISE_SHARE = UNIT_SHARE = 0.1  # of δ, for a noise that is not given and for a relative goal's unit
REJECT_BELOW = 0.01  # the p-value at which an assumption fails; a false alarm only delays the stop
FEWEST_TO_TEST = 300  # views, without which the tests of the assumptions would miss too much
PRECISE = 4  # the range of the cards' means, in standard deviations, at which few views test them
# The most views, and the most values of user features, that are kept to test whether users differ.
MOST_VIEWS, MOST_CELLS = 100_000, 2_000_000

# These set the pace. The proof holds for any values.
SMALLEST = 2.5  # samples a feature in the smallest batch: fewer would round too coarsely
STRIDE = 0.5  # a batch takes this share of the samples that seem to be left,
LEAST_GROWTH, MOST_GROWTH = 0.1, 0.6  # but between these shares of the samples so far
EARLIEST = 8  # in smallest batches, the precision from which thresholds are tight
AIMS = 256  # a design serves only this many of the hardest tests
UNIT_WEIGHT = 0.25  # the length of the aim for a relative goal's unit, beside the longest other
TOLERANCE, STEPS = 0.05, 30  # of the design solver, which goes on from the last batch's design
MANY_FEATURES, FEW_STEPS = 256, 10  # past that many, a step costs more than it gains
PATIENCE = 3  # a batch that has lost cards that it needs may grow to this many times its size


class GapDesign(StoppingAgent):
    """Finds a valid set for one kind of user, and is wrong with probability at most δ.

    After each batch it proposes the answer that the estimates suggest, and lists the tests that
    would establish it. It stops if all have passed, and otherwise aims the next batch at the rest.
    It is not `done` while its data show that users differ, or that the cards' means are not
    linear in their features. `status` then says which.

    Args:
        problem: What the agent may know.
        seed: Fixes its random choices.
        sets: `"valid"` recommends the set that is most likely to meet the goal, and `"top_k"` the
            `k` highest scores.

    Attributes:
        unsolicited: The amount of feedback on cards that it did not serve. Like a warm start, that
            steers the designs and improves the ranking, but enters no proof.

    Raises:
        ValueError: An option is unknown or out of range, or the explorable cards do not span the
            targets.

    Examples:
        >>> import gymnasium as gym
        >>> import sfv_gym
        >>> from agents import GapDesign
        >>> env = gym.make("SFVTransductive-v0", world="sphere")
        >>> agent = GapDesign(env.unwrapped.problem, seed=0)
        >>> sfv_gym.run(env, agent, seed=0).metrics["best_card_rate"]
        1.0
        >>> agent.status
        'Done: the answer is established.'
    """

    saved = Saved(
        options={"sets": "_sets"},
        state={"unsolicited": "unsolicited"}
        | private("pending n_pending used rss freedom weights aims")
        | private("opponents dropped defeats means batches"),
        rebuilt=("_smallest", "_best_only", "_to_drop", "_to_keep", "_for_unit", "_recent"),
        parts={"defeats": GapEvidence, "means": GapEvidence, "batches": Fit},
    )

    def __init__(self, problem: Problem, *, seed: int | None = None, sets: str = "valid") -> None:
        super().__init__(problem, seed=seed, sets=sets)
        self.unsolicited = self._n_pending = 0
        self._pending = np.zeros(len(self._cards), np.int64)  # showings that await their feedback
        self._recent = SampleStore(problem.n_user_features)

    def warm_start(
        self, users: ArrayLike, actions: ArrayLike, rewards: ArrayLike, info: Info = None
    ) -> None:
        super().warm_start(users, actions, rewards, info)
        # A batch must be fixed before its rewards, so one that has begun is left as it is.
        if self._answer is None and not self._fresh.samples:
            with one_thread():
                self._aim(self._regress(self._log))

    def _reset(self) -> None:
        problem, (n, d) = self.problem, self._targets.shape
        self._smallest = max(round(SMALLEST * d), 10)
        self._best_only = problem.among_top is None and problem.k == 1 and problem.eps_low == 0
        self._share_delta()
        # Each target has one test, that its opponent beats it. As its own opponent it has none.
        self._opponents: Ints = np.arange(n)
        self._dropped: Bools = np.zeros(n, bool)
        self._defeats, self._means = GapEvidence(*np.zeros((3, n))), GapEvidence(*np.zeros((3, n)))
        self._batches: list[Fit] = []
        self._rss = self._freedom = self._used = 0.0
        self._weights: Floats | None = None
        self._aims = np.empty((0, d))

    def _share_delta(self) -> None:
        """δ is shared among the only tests whose false pass could make the answer wrong."""
        problem, n, unit = self.problem, len(self._targets), EARLIEST * self._smallest
        spent = RESTART_SHARE + NOISE_SHARE * (problem.noise is None) + UNIT_SHARE * self._relative
        delta, top = self._delta * (1 - spent), problem.among_top
        each = delta if self._best_only else delta / (2 * min(problem.k, n))
        self._to_drop = Threshold(each, unit)
        self._to_keep = Threshold(delta / max(top * (n - top) if top else 2 * (n - 1), 1), unit)
        self._for_unit = Threshold(UNIT_SHARE * self._delta / (2 * n), unit)

    def _plan(self, pooled: Regression) -> None:
        """The first batch serves all the targets alike, so a sample of them can plan it."""
        distinct = np.unique(self._copies, return_index=True)[1]
        some = self._targets[self.rng.permutation(distinct)[: max(AIMS, 2 * self._cards.shape[1])]]
        self._open_batch(some - some.mean(axis=0), some.mean(axis=0))

    def _step(self, pooled: Regression) -> None:
        sums = self._fresh.sums(pooled.caps)
        batch = pooled.fit_to(sums)
        if missing := self._missing(batch, sums.counts):
            self._next_review = self.samples + missing
            return
        self._rss, self._freedom = self._rss + batch.rss, self._freedom + batch.freedom
        self._used += sums.samples
        if not self._best_only:
            self._batches.append(batch)
        if self.problem.among_top is None:
            cards = np.flatnonzero(~self._dropped)
            self._defeats.add(batch, cards, self._opposed(cards))
        if self._relative:
            self._means.add(batch, np.arange(len(self._targets)), self._targets)
        self._aim(pooled)

    def _missing(self, batch: Fit, arrived: Floats) -> int:
        """The samples still to wait for. It reads which cards have come, never their rewards."""
        planned = self._schedule.weights
        size, count = int(planned.sum()), int(arrived.sum())
        if count < size:
            return size - count
        if count >= PATIENCE * size or arrived[planned > 0].all():
            return 0
        return 1 + size // 4 if np.isinf(direction_variances(batch, self._aims)).any() else 0

    def _aim(self, pooled: Regression) -> None:
        """Stop if the best-looking answer is proved, or else plan a batch for what it lacks."""
        goal, noise, guide = self.problem.goal, self._noise(pooled), pooled.fit
        if self._earlier.samples and not self._restarts:
            guide = self._regress(self._log + self._earlier).fit
        scores = self._targets @ guide.theta
        proposal = Proposal.of(goal, scores)
        least_unit, most_unit = goal.unit_bounds(*self._for_unit.interval(self._means, noise))
        margin, defeats = goal.eps_low * (goal.k > 1), self._defeats
        totals = defeats.totals_at(margin * most_unit)
        self._dropped = self._to_drop.passed(totals, defeats.precisions, noise)
        unwanted: Ints
        if self._best_only:
            unwanted, to_keep = np.flatnonzero(self._copies != self._copies[proposal.answer]), []
        else:
            unwanted, to_keep = proposal.unwanted, self._open_pairs(proposal, least_unit, noise)
        unwanted = unwanted[~self._dropped[unwanted]]
        if not len(unwanted) and not to_keep:
            self._answer = proposal.answer
            return
        margin *= min(most_unit, 2 * float(np.max(goal.unit(scores))))  # a guess, for planning
        if goal.among_top is None:
            cards = np.flatnonzero(~self._dropped)
            picked = strongest_opponents(self._targets, cards, self._copies, guide, margin)
            self._opponents[cards] = picked
        sums = defeats.totals_at(margin)[unwanted], defeats.precisions[unwanted]
        aims = np.vstack(
            [self._to_drop.aims(GapTests(self._opposed(unwanted), margin, *sums), guide, noise)]
            + [self._to_keep.aims(tests, guide, noise) for tests in to_keep]
        )
        hardest = np.argsort(-guide.variances(aims))[:AIMS]
        self._open_batch(aims[hardest], unit_direction(self._targets, scores))

    def _noise(self, pooled: Regression) -> float:
        """The pooled bound, which suits any rewards, but no less than the proof needs."""
        noise = max(pooled.noise, 1 / HUGE)
        if self.problem.noise is None:
            noise = max(noise, noise_ceiling(self._rss, self._freedom, NOISE_SHARE * self._delta))
        return min(noise, HUGE)

    def _opposed(self, cards: Ints) -> Floats:
        """The opponent of each of `cards`, less that card."""
        return self._targets[self._opponents[cards]] - self._targets[cards]

    def _open_pairs(self, proposal: Proposal, unit: float, noise: float) -> list[GapTests]:
        """The tests yet to pass, that a card of the answer is within the tolerance of a rival.

        The strongest rivals come first, and the search ends when it has enough for a design.
        """
        answer, margin = self._targets[proposal.answer], -proposal.tolerance * unit
        rivals = proposal.rivals[~self._dropped[proposal.rivals]]
        found: list[GapTests] = []
        for block in blocks(len(rivals), 1, cells=AIMS):
            others = self._targets[rivals[block]]
            totals, precisions = pair_evidence(self._batches, answer, others, margin)
            unproved = ~self._to_keep.passed(totals, precisions, noise)
            unproved &= self._copies[proposal.answer, None] != self._copies[rivals[block]]
            if unproved.any():
                strengths = totals[unproved] / np.sqrt(1 + precisions[unproved])
                pairs = tuple(np.argwhere(unproved)[np.argsort(strengths)[:AIMS]].T)
                gaps = answer[pairs[0]] - others[pairs[1]]
                found.append(GapTests(gaps, margin, totals[pairs], precisions[pairs]))
            if sum(len(tests.gaps) for tests in found) >= AIMS:
                break
        return found

    def _open_batch(self, aims: Floats, unit: Floats) -> None:
        """Plan a batch for the rows of `Threshold.aims`, and for a relative goal's `unit`."""
        scale = np.abs(aims).max()
        self._aims = aims / scale
        if self._relative and unit.any():
            length = UNIT_WEIGHT * math.sqrt(squared_norms(self._aims).max() / (unit @ unit))
            self._aims = np.vstack([self._aims, length * unit])
        steps = STEPS if len(unit) <= MANY_FEATURES else FEW_STEPS
        design = direction_design(self._cards, self._aims, TOLERANCE, self._weights, steps)
        self._weights, left = design.weights, design.value * scale**2
        size = int(np.clip(STRIDE * left, LEAST_GROWTH * self._used, MOST_GROWTH * self._used))
        size = int(self._within_budget(self.samples + max(size, self._smallest))) - self.samples
        counts = round_for(self._cards, self._aims, design.weights, size, self.rng)
        self._schedule = Schedule(counts, self.rng.random())
        self._start_round(size)

    def _object(self, pooled: Regression) -> str:
        if objection := super()._object(pooled):
            return objection
        self._recent.trim(self._most_recent)
        recent = self._recent.all()
        users, shown = recent.users, recent.shown
        residuals = cap_outliers(recent.rewards - pooled.fitted[shown])
        p_value, features = user_effect(self._cards, users, shown, residuals)
        if p_value < REJECT_BELOW:
            names = self.problem.user_feature_names
            by = " and ".join(names[i] if names else f"feature {i}" for i in features)
            return f"users differ in the cards that they prefer, by {by}"
        if lack_of_fit(self._cards, pooled.sums, pooled.fitted, self.problem.noise) < REJECT_BELOW:
            return "the cards' mean rewards are not linear in their features"
        # So few views reveal a card's own offset only if the noise is small beside the means.
        precise = np.ptp(pooled.fitted) > PRECISE * pooled.noise
        more_cards = len(self._cards) > len(pooled.fit.theta)
        testable = (users != users[:1]).any() or (precise and more_cards)
        untested = more_cards and np.count_nonzero(pooled.sums.counts) <= len(pooled.fit.theta)
        if untested or (testable and pooled.sums.samples < FEWEST_TO_TEST):
            return "it needs more views to test that users agree and that the means are linear"
        return ""

    def _choose(self, users: Floats) -> Ints:
        return self._serve(super()._choose(users))

    def _choose_allowed(self, users: Floats, allowed: Bools) -> Ints:
        return self._serve(self._replace_barred(super()._choose(users), allowed))

    def _choose_one(self, user: list[float]) -> int:
        if len(self._inbox) > self._n_pending:
            self._flush()
        card = self._schedule.next()
        self._pending[card] += 1
        self._n_pending += 1
        return card

    def _serve(self, shown: Ints) -> Ints:
        # Feedback that is held back must not answer for a card that is served after it came.
        if len(self._inbox) > self._n_pending:
            self._flush()
        np.add.at(self._pending, shown, 1)
        self._n_pending += len(shown)
        return shown

    def _record(self, users: Floats, shown: Ints, rewards: Floats) -> None:
        super()._record(users, shown, rewards)
        own = solicited(self._pending, shown)
        self._n_pending -= int(own.sum())
        self.unsolicited += int((~own).sum())
        self._fresh.add(shown[own], rewards[own])
        self._recent.add(users[own], shown[own], rewards[own])
        if self._log.samples % self._most_recent < len(shown):
            self._recent.trim(self._most_recent)

    @property
    def _most_recent(self) -> int:
        return min(MOST_VIEWS, MOST_CELLS // self.problem.n_user_features)

    def _to_record(self) -> Record:
        return super()._to_record() | {"recent": {"blocks": [astuple(self._recent.all())]}}

    def _from_record(self, record: Record) -> None:
        super()._from_record(record)
        self._share_delta()
        for block in record["recent"]["blocks"] if "recent" in record else ():
            self._recent.add(*block)


def solicited(pending: Ints, shown: Ints) -> Bools:
    """Marks the feedback that answers `pending` showings, and takes it off those counts.

    For each card that is the earliest feedback, whatever its reward.
    """
    own = np.ones(len(shown), bool)
    np.subtract.at(pending, shown, 1)
    if (pending[shown] < 0).any():
        own = pending[shown] + earlier_repeats(shown[::-1])[::-1] >= 0
        pending[shown] = np.maximum(pending[shown], 0)
    return own


def round_for(
    cards: Floats, directions: Floats, weights: Floats, samples: int, rng: np.random.Generator
) -> Ints:
    """The better of two roundings, by the largest variance of `directions`.

    Efficient apportionment shows every card of the design, which keeps rare but needed cards.
    Systematic sampling keeps the right total on a crowd of cards that each weigh little.
    """
    edges = np.cumsum(weights)
    reached = np.minimum(edges / edges[-1] * samples + rng.random(), samples).astype(np.int64)
    systematic = np.diff(reached, prepend=0)

    def worst(counts: Ints) -> float:
        root = inverse_root(information(cards, counts.astype(float)), TINY_RIDGE)
        return float(squared_norms(directions @ root).max())

    return min(round_design(weights, samples), systematic, key=worst)
