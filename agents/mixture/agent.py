"""Our own agent: for any rewards, any cards, and users who may or may not differ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from agents.base import CardAgent
from agents.mixture.advice.adviser import Adviser
from agents.mixture.advice.confidence import RewardForecast, forecast, valid_shares
from agents.mixture.advice.description import described, memberships
from agents.mixture.advice.unseen import UnseenTastes
from agents.mixture.cards.catalogue import Catalogue
from agents.mixture.exploring.planning import Plan, make_plan
from agents.mixture.exploring.sampling import Sampler, personal_share
from agents.mixture.fitting import fit_mixture
from agents.mixture.learning import GROWTH, KEPT_VIEWS, caught_up, views_to_refit, views_to_revision
from agents.mixture.model import Mixture
from agents.mixture.record import model_from, model_record
from agents.mixture.views import CONTEXTS, ViewHistory, in_time_order
from sfv_gym import Policy, Problem, Recommendation
from sfv_gym.core.agent import Info
from sfv_gym.core.frames import same_rows
from sfv_gym.core.records import Record, Saved, private
from sfv_gym.core.validation import probability, whole_number
from sfv_gym.stats.arrays import Bools, Floats, Ints, user_blocks
from sfv_gym.stats.threads import one_thread
from sfv_gym.video.segments import Segments

_BULK = 2_000  # feedback in one piece, such as a day's, that is worth a refit if it adds `GROWTH`
_FIRST_REVIEW = 100
_TYPICAL_USERS = 2_000  # the latest users stand in for those to come
_CAUTION = 1.4  # how much wider than the posterior a stop must allow for
# Rewards other than the median, such as clicks, before the noise is trusted: at all, and to stop.
_LEAST_VARIED, _VARIED_TO_STOP = 30, 200


class SegmentMixture(CardAgent):
    """Learns each card's appeal to each user, whatever shape tastes have, from any reward.

    It is the agent to try first on any data, and has nothing to tune.

    Args:
        problem: The cards and the goal.
        seed: Makes its choices repeatable.
        stop_at: Stop once, with probability 1 − δ, at least this share of users have a valid set.
            Unless it is given, the agent uses the whole budget or, if the problem has none, takes
            it to be 1 − δ.
        max_segments: The most segments that it will use, up to 32.
        aim: `"learn"` shows the cards that teach most. `"earn"` gives up the least reward while
            it learns.

    Raises:
        ValueError: An argument is out of range.

    Examples:
        >>> import gymnasium as gym, sfv_gym
        >>> from agents import SegmentMixture
        >>> env = gym.make("SFVTransductive-v0", world="single", budget=600)
        >>> agent = SegmentMixture(env.unwrapped.problem, seed=0)
        >>> sfv_gym.run(env, agent, seed=0).metrics["lift"] > 0.9
        True
    """

    needs_span = False
    reads_late_feedback = True
    saved = Saved(
        version=5,
        options=private("stop_at max_segments aim"),
        state=private("next_revision passes served forgotten recorded"),
        rebuilt=("_store", "_catalogue", "_model", "_latest", "_sampler"),
    )

    def __init__(
        self,
        problem: Problem,
        *,
        seed: int | None = None,
        stop_at: float | None = None,
        max_segments: int = 32,
        aim: str = "learn",
    ) -> None:
        super().__init__(problem, seed=seed)
        if aim not in ("learn", "earn"):
            raise ValueError(f"aim must be 'learn' or 'earn', got {aim!r}")
        self._stop_at = None if problem.budget else 1 - problem.delta
        if stop_at is not None:
            self._stop_at = probability("stop_at", stop_at)
        self._max_segments = whole_number("max_segments", max_segments, 1, 32)
        self._aim, self._store = aim, [ViewHistory.empty(problem.n_user_features)]
        with one_thread():
            self._catalogue = Catalogue(problem)
            # `_model` is as of the last review and steers the cards; `_latest` has seen every view.
            self._model = Mixture.blank(self._catalogue.features, problem.n_user_features)
        self._latest: Adviser | None = None
        self._follow(Plan.first(self._catalogue), in_bulk=False)
        self._served = self._recorded = self._forgotten = self._next_revision = 0
        self._passes = 0  # reviews in a row that met the stopping rule
        self._next_review = self._within_budget(min(4 * len(self._cards) + 20, _FIRST_REVIEW))

    @property
    def expected_valid_share(self) -> float:
        """The agent's own estimate of the share of users whose set is valid. It is not a proof."""
        self._flush()
        with one_thread():
            return float(self._valid_shares(1.0).mean())

    @property
    def status(self) -> str:
        """In words, why it is or is not `done`."""
        share = f"It expects {self.expected_valid_share:.0%} of users to have a valid set."
        if self._forgotten:
            share += f" Tastes have changed, so it has set {self._forgotten:,} earlier views aside."
        if self._stop_at is None:
            return f"It is using the whole budget. {share}"
        if self._varied() < _VARIED_TO_STOP:
            return "Not done: too few rewards differ from the others to tell how noisy they are."
        if self._done:
            return f"Done: it is sure enough of at least {self._stop_at:.0%} of users. {share}"
        return f"Not done: it is not yet sure of {self._stop_at:.0%} of users. {share}"

    @property
    def changed_in(self) -> int | None:
        """The period of the earliest view that it still uses, if tastes have changed."""
        return int(self._views().contexts[0, 2]) if self._forgotten else None

    def observe(
        self, users: ArrayLike, actions: ArrayLike, rewards: ArrayLike, info: Info = None
    ) -> None:
        """Learn from feedback, in any order.

        Args:
            users: One user, or an (n, features) array.
            actions: The index of the card that each was shown.
            rewards: What each view earned.
            info: The step's `info`. It may number each view's `"period"` in time order, such as
                the hours since launch, and its `"position"` in a feed. What a period or a position
                earns is no card's merit. By default, a call is a period.

        Raises:
            ValueError: A shape, index or label is wrong, or a value is not finite. The agent then
                learns nothing from the call.
        """
        if info is not None and any(name in info for name in CONTEXTS):
            info = dict(info)  # it may be a frame
            same_rows(actions=actions, rewards=rewards, **{x: info.get(x) for x in CONTEXTS})
            if isinstance(rewards, float):
                rewards = [rewards]  # a lone view would wait for others, without its `info`
        super().observe(users, actions, rewards, info)

    def forecast(self, users: ArrayLike) -> RewardForecast:
        """Forecast the mean reward of showing each of `users` their `best` card.

        Args:
            users: An (n, features) array or frame.

        Returns:
            The `value`, and a 90% interval from `low` to `high`. It is infinite while all rewards
            have been equal.

        Raises:
            ValueError: There are no users, or no feedback yet.
        """
        batch = self._check_users(users)
        if not (len(batch) and self.samples):
            raise ValueError("A forecast needs at least one user, and some feedback")
        self._flush()
        with one_thread():
            adviser = self._current()
            if not adviser.model.informed:  # equal rewards do not show how far others may lie
                return RewardForecast(float(np.median(self._views().rewards)), -np.inf, np.inf)
            # Where all users share a few best cards, a check would only show those cards' luck.
            fit = fit_mixture(adviser.model, self._views()) if adviser.model.personal else None
            return forecast(adviser, fit, self._catalogue.targets, batch, self._drift())

    def memberships(self, users: ArrayLike) -> Floats:
        """Say how far each user belongs to each segment.

        Args:
            users: An (n, features) array or frame.

        Returns:
            An (n, segments) array whose rows sum to 1.

        Raises:
            ValueError: `users` has the wrong shape or labels, or a value that is not finite.
        """
        self._flush()
        with one_thread():
            return memberships(self._current(), self._views().users, self._check_users(users))

    def policy(self, users: ArrayLike) -> Policy:
        """Give the probability with which each user would now be shown each card.

        Args:
            users: An (n, features) array or frame.

        Returns:
            The probabilities, none of which is 0.

        Raises:
            ValueError: `users` has the wrong shape or labels, or a value that is not finite.
        """
        with one_thread():
            return self._sampler.policy(self._check_users(users))

    @one_thread()
    def segments(self) -> Segments:
        """Describe each segment by a few rules.

        Returns:
            The rules and each segment's cards. They are a summary, whose `agreement` says how
            faithful it is.
        """
        self._flush()
        return described(self._current(), self._views().users, self.problem, self.samples)

    def _choose_allowed(self, users: Floats, allowed: Bools) -> Ints:
        self._served += len(users)
        shown = np.empty(len(users), np.intp)
        for block in user_blocks(len(users), len(self._cards)):
            mask = allowed[block] if allowed.ndim == 2 else allowed
            shown[block] = self._sampler.policy(users[block]).sample(self.rng, mask)
        return shown

    def _choose_one(self, user: list[float]) -> int:
        self._served += 1
        return self._sampler.draw_one(user)

    @one_thread()
    def _choose(self, users: Floats) -> Ints:
        self._served += len(users)
        return self._sampler.draw(users)

    def _record(self, users: Floats, shown: Ints, rewards: Floats, info: Info = None) -> None:
        if n := len(shown):
            views = users.astype(float), self._catalogue.explorable[shown], rewards.copy()
            self._store.append(
                in_time_order(*views, info, self._recorded, self._store[-1].contexts)
            )
            self._latest, self._recorded = None, self._recorded + n
            self._sampler.in_bulk = info is not None and n >= _BULK / 2
        # Periods come from a live feed, where a change must not wait long to be noticed.
        enough = int(max(_BULK, GROWTH * min(self.samples, KEPT_VIEWS)))
        if n >= enough or (info and "period" in info):
            self._next_review = min(self._next_review, self.samples + enough)

    def _record_call(self, users: Floats, shown: Ints, rewards: Floats, info: Info) -> None:
        self._record(users, shown, rewards, info if isinstance(info, dict) else {})

    def _review(self) -> None:
        # A stop is confirmed only by a revision that finds no further taste to spoil it.
        revise = self.samples >= self._next_revision or (self._passes == 1 and not self._done)
        before, pending = self._model, self._served - self.samples
        self._model, views, dropped = caught_up(
            before, self._views(), self._catalogue, self._max_segments, revise, pending
        )
        self._store, self._forgotten = [views], self._forgotten + dropped
        self._latest = self._adviser(self._model)
        if self._stop_at is not None:
            self._passes = (self._passes + 1) * (self._sure_share() >= self._stop_at - 1e-9)
            self._done = self._passes > 1
        if (revise or dropped) and self._model.informed:
            due = self.samples + views_to_revision(self._model, before)
            budget = self.problem.budget or 0
            self._next_revision = budget if self.samples < budget < 1.3 * due else due
        batch = views_to_refit(self._model, self._aim == "earn")
        near = self.samples < self._next_revision < self.samples + 1.4 * batch
        self._next_review = self._next_revision if near else self.samples + batch
        self._follow(self._planned(views), self._sampler.in_bulk)

    def _planned(self, views: ViewHistory) -> Plan:
        """For the views until the next review."""
        model, catalogue = self._model, self._catalogue
        if not model.informed or personal_share(model, catalogue, self._aim == "earn") == 1:
            return Plan.first(catalogue)
        users, batch = views.users[-_TYPICAL_USERS:], int(self._next_review - self.samples)
        # Without a budget, or past it, as many views again are expected.
        left = (self.problem.budget or 0) - self.samples
        ahead = left / (left + len(views)) if left > 0 else 0.5
        plan = make_plan(model, catalogue, users, self.problem.goal, batch, ahead)
        if self._stop_at is None or not model.personal:
            return plan
        # A stop must rule out that some users like a poor card, so half of the views go evenly.
        return replace(plan, table=(plan.table + Plan.first(catalogue).table) / 2)

    def _follow(self, plan: Plan, in_bulk: bool, phases: Floats | None = None) -> None:
        phases = self.rng.random(len(plan.table)) if phases is None else phases
        earn = self._aim == "earn"
        self._sampler = Sampler(
            self._model, self._views(), self._catalogue, self.problem, earn, plan, phases
        )
        self._sampler.in_bulk = in_bulk

    def _views(self) -> ViewHistory:
        """The stored views, with cards as rows of the catalogue."""
        if len(self._store) > 1:
            self._store = [ViewHistory.joined(self._store)]
        return self._store[0]

    def _varied(self) -> int:
        rewards = self._views().rewards
        return int(np.count_nonzero(rewards != np.median(rewards))) if len(rewards) else 0

    def _sure_share(self) -> float:
        """A share of users whose sets are valid with probability 1 − δ."""
        if self._varied() < _VARIED_TO_STOP:
            return 0.0
        # The draws are too few to show a very small chance, so for that they are made wider.
        delta = self.problem.delta
        shares = self._valid_shares(_CAUTION * max(ndtri(delta) / ndtri(0.02), 1))
        return float(np.quantile(shares, delta, method="lower"))

    def _valid_shares(self, caution: float) -> Floats:
        if self._varied() < _LEAST_VARIED:
            return np.zeros(1)
        adviser, views = self._current(), self._views()
        unseen = UnseenTastes.of(adviser.model, views, self.problem.noise, self._drift())
        return valid_shares(adviser, views.users[-_TYPICAL_USERS:], caution, unseen)

    def _drift(self) -> float:
        """The share of the cards' spread by which tastes that have changed may be changing still.

        It fades as the views since the change come to outnumber those before.
        """
        return self._forgotten / self.samples

    def _recommend(self, users: Floats, cards: Floats, ids: Sequence[str] | None) -> Recommendation:
        adviser = self._current()
        if cards is not self._targets:
            rows = self._catalogue.rows(cards)
            appeal = adviser.model.appeal_of(rows, self._catalogue.encode(cards[rows < 0]))
            adviser = replace(adviser, appeal=appeal)
        return adviser.recommendation(users, ids)

    def _current(self) -> Adviser:
        if self._latest is None:
            fit = fit_mixture(self._model, self._views())
            self._latest = self._adviser(fit.model if fit else self._model)
        return self._latest

    def _adviser(self, model: Mixture) -> Adviser:
        return Adviser(model, model.appeal[self._catalogue.targets], self.problem.goal)

    def _to_record(self) -> Record:
        embedding, plan, latest = self._catalogue.embedding, self._sampler.plan, self._latest
        return super()._to_record() | {
            "views": astuple(self._views()),
            "embedding": embedding and [embedding.axes, self._catalogue.features],
            "model": model_record(self._model),
            "latest": latest and (latest.model is self._model or model_record(latest.model)),
            "plan": [plan.table, plan.kinds, self._sampler.phases, self._sampler.in_bulk],
        }

    def _from_record(self, record: Record) -> None:
        super()._from_record(record)
        if "views" in record:
            self._store = [ViewHistory(*record["views"])]
        else:
            self._record(**record["kept"])
        if "model" not in record:  # an earlier release's, whose views are learned again
            if self.samples >= _FIRST_REVIEW:
                self._decide()
            return
        if self._catalogue.embedding:
            self._catalogue.embedding.axes, self._catalogue.features = record["embedding"]
        with one_thread():
            self._model = model_from(record["model"], self._catalogue.features)
            table, kinds, phases, in_bulk = record["plan"]
            self._follow(Plan(table, kinds), in_bulk, phases)
            if latest := record["latest"]:
                features = self._catalogue.features
                self._latest = self._adviser(
                    self._model if latest is True else model_from(latest, features)
                )
