"""Our own agent: for any rewards, any cards, and users who may or may not differ."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from agents.base import CardAgent
from agents.mixture.advice import Adviser, Answers
from agents.mixture.cards.catalogue import Catalogue
from agents.mixture.confidence import RewardForecast, forecast, valid_shares
from agents.mixture.drift import most_useful, since_change
from agents.mixture.fitting import MixtureFit, fit_mixture, search_mixture
from agents.mixture.model import Mixture
from agents.mixture.record import model_from, model_record
from agents.mixture.sampling import Plan, make_plan
from agents.mixture.segments.summary import summarise
from sfv_gym import Policy, Problem
from sfv_gym.core.records import Record, Saved
from sfv_gym.core.validation import probability, whole_number
from sfv_gym.stats.arrays import Bools, Floats, Ints
from sfv_gym.stats.samples import Samples, SampleStore
from sfv_gym.stats.threads import one_thread
from sfv_gym.video.segments import Segments

# Segments are searched for after this share more views, or that once their number has settled.
_SEARCH_GROWTH, _SETTLED_GROWTH = 0.5, 1.0
_GROWTH, _SEGMENTED_GROWTH = 0.05, 0.22  # and the rest is refitted after this share more
_MANY_VIEWS, _LATE_GROWTH = 50_000, 0.4  # or this share, once refits are slow and change little
_BULK = 2_000  # feedback in one piece, such as a day's, that is worth a refit if it adds `_GROWTH`
_FIRST_REVIEW, _LEAST_BATCH = 100, 50
_KEPT_VIEWS = 1_000_000
_TYPICAL_USERS = 2_000  # the latest users stand in for those to come
_RULE_USERS = 40_000  # the latest users, from whom the segments' rules are drawn
_DRIFT = 0.7  # see `_drift`
_CAUTION = 1.4  # how much wider than the posterior a stop must allow for
# Rewards other than the median, such as clicks, before the noise is trusted: at all, and to stop.
_LEAST_VARIED, _VARIED_TO_STOP = 30, 200
_GOLDEN = (math.sqrt(5) - 1) / 2  # steps of this size spread draws evenly over [0, 1)


class SegmentMixture(CardAgent):
    """Learns each card's appeal, the segments of users and their tastes, from any kind of reward.

    It is the agent to try first on any data, and has nothing to tune.

    Args:
        problem: The cards and the goal.
        seed: Makes its choices repeatable.
        stop_at: Stop once, with probability 1 − δ, at least this share of users have a valid set.
            Unless it is given, the agent uses the whole budget or, if the problem has none, takes
            it to be 1 − δ.
        max_segments: The most segments that it will use, up to 32.
        aim: `"learn"` or `"earn"`.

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
    saved = Saved(
        version=2,
        options={"stop_at": "_stop_at", "max_segments": "_max_segments"},
        state={
            "next_search": "_next_search",
            "phases": "_phases",
            "passes": "_passes",
            "served": "_served",
            "forgotten": "_forgotten",
        },
        rebuilt=("_store", "_catalogue", "_model", "_latest", "_plan"),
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
        self._store = SampleStore(problem.n_user_features)
        with one_thread():
            self._catalogue = Catalogue(problem)
            # `_model` is as of the last review and steers the cards; `_latest` has seen every view.
            self._model = Mixture.blank(self._catalogue.features, problem.n_user_features)
        self._latest: Adviser | None = None
        self._follow(Plan.first(self._catalogue))
        self._served = self._forgotten = 0
        self._passes = 0  # reviews in a row that met the stopping rule
        self._next_review = self._within_budget(_FIRST_REVIEW)
        self._next_search = self._within_budget(6 * self._catalogue.features.shape[1] + 200)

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

    def forecast(self, users: ArrayLike) -> RewardForecast:
        """Forecast the mean reward of showing each of `users` their `best` card.

        Args:
            users: An (n, features) array or frame.

        Returns:
            The `value`, and a 90% interval from `low` to `high`.

        Raises:
            ValueError: There are no users, or no feedback yet.
        """
        batch = self._check_users(users)
        if not (len(batch) and self.samples):
            raise ValueError("A forecast needs at least one user, and some feedback")
        self._flush()
        with one_thread():
            return forecast(self._current(), batch, self._drift())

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
            return self._current().model.memberships(self._check_users(users))

    def policy(self, users: ArrayLike) -> Policy:
        """Give the probability with which each user would now be shown each card.

        Args:
            users: An (n, features) array or frame.

        Returns:
            The probabilities, none of which is 0.

        Raises:
            ValueError: `users` has the wrong shape or labels, or a value that is not finite.
        """
        memberships = self._model.memberships(self._check_users(users))
        return Policy(self._plan.table, self._plan.groups(memberships))

    @one_thread()
    def segments(self) -> Segments:
        """Describe each segment by a few rules.

        Returns:
            The rules and each segment's cards. Where a boundary is not a tree, they are a summary.
        """
        self._flush()
        adviser, users = self._current(), self._store.all().users[-_RULE_USERS:]
        model, memberships = adviser.model, adviser.model.memberships(users)
        pure, cells = np.eye(model.n_segments), memberships.argmax(axis=1)
        tree, agreement = summarise(model.gate, len(pure), users, cells)
        # A segment is shown by its typical member, who in a gradual model is a blend.
        typical = pure + model.gradual * pure[cells].T @ memberships
        typical /= typical.sum(axis=1, keepdims=True)
        answers = Answers(typical, np.zeros(len(pure)), np.arange(len(pure)))
        scores = adviser.scores(answers)
        sets = adviser.sets(answers, scores)
        return Segments.describe(
            self.problem,
            tree,
            (pure[cells].sum(axis=0) * self.samples / max(len(users), 1)).tolist(),
            scores,
            sets,
            surviving=np.array([adviser.plausible(mix) for mix in typical]) | sets,
            agreement=agreement,
        )

    def _choose_allowed(self, users: Floats, allowed: Bools) -> Ints:
        self._served += len(users)
        return super()._choose_allowed(users, allowed)

    def _choose_one(self, user: list[float]) -> int:
        group = 0
        if self._model.n_segments > 1:
            group = self._plan.groups(self._model.memberships(np.array([user])))[0]
        draw = self._phases[group] = (self._phases[group] + _GOLDEN) % 1
        self._served += 1
        return int(self._plan.totals[group].searchsorted(draw, "right"))

    def _choose(self, users: Floats) -> Ints:
        self._served += len(users)
        groups = self._plan.groups(self._model.memberships(users))
        shown = np.empty(len(users), np.intp)
        for group in np.unique(groups):
            rows = np.flatnonzero(groups == group)
            draws = (self._phases[group] + _GOLDEN * np.arange(1, len(rows) + 1)) % 1
            shown[rows] = np.searchsorted(self._plan.totals[group], draws, side="right")
            self._phases[group] = draws[-1]
        return shown

    def _record(self, users: Floats, shown: Ints, rewards: Floats) -> None:
        if len(shown):
            self._store.add(users, shown, rewards)
            self._latest = None
        if len(shown) >= max(_BULK, _GROWTH * min(self.samples, _KEPT_VIEWS)):
            self._next_review = self.samples

    def _review(self) -> None:
        if len(self._store.all()) > _KEPT_VIEWS:
            self._keep(most_useful(self._store.all().shown, _KEPT_VIEWS))
        segments = self._model.n_segments
        # A stop is confirmed only by a search that finds no further segment to spoil it.
        search = self.samples >= self._next_search or (self._passes == 1 and not self._done)
        fit = fit_mixture(self._model, self._views())
        if fit.model.informed:
            fit = since_change(self._searched(fit) if search else fit, self._served - self.samples)
        if first := len(self._store.all()) - len(fit.views):
            self._keep(slice(first, None))
            self._forgotten, search = self._forgotten + first, True
        self._model = fit.model
        if search and self._catalogue.embedding and fit.model.informed:
            self._catalogue.reduce(fit.model.parts[0].posterior)
            self._model = fit.model.with_features(self._catalogue.features)
        self._latest = self._adviser(self._model)
        if self._stop_at is not None:
            self._passes = (self._passes + 1) * (self._sure_share() >= self._stop_at - 1e-9)
            self._done = self._passes > 1
        self._schedule(search, 1 < self._model.n_segments <= segments)

    def _searched(self, fit: MixtureFit) -> MixtureFit:
        # Feedback in bulk skips searches, each of which would have built on the last.
        for _ in range(3 if self.samples > 2 * self._next_search else 1):
            before = fit.model.n_segments
            fit = search_mixture(fit, self.rng, self._max_segments, self.problem.noise)
            if fit.model.n_segments <= before:
                break
        return fit

    def _schedule(self, searched: bool, settled: bool) -> None:
        """Set the next review and search, and plan the views until then."""
        views = self._store.all()
        if searched:
            due = self.samples + math.ceil(
                (_SETTLED_GROWTH if settled else _SEARCH_GROWTH) * max(len(views), 400)
            )
            budget = self.problem.budget or 0
            self._next_search = budget if self.samples < budget < 1.3 * due else due
        growth = _GROWTH if self._model.n_segments == 1 else _SEGMENTED_GROWTH
        growth = _LATE_GROWTH if len(views) > _MANY_VIEWS else growth
        batch = math.ceil(max(growth * len(views), _LEAST_BATCH, len(self._catalogue) / 10))
        near = self._next_search < self.samples + 1.4 * batch
        self._next_review = self._next_search if near else self.samples + batch
        if not self._model.informed:
            self._follow(Plan.first(self._catalogue))
        else:
            users, batch = views.users[-_TYPICAL_USERS:], int(self._next_review - self.samples)
            # Without a budget, or past it, as many views again are expected.
            left = (self.problem.budget or 0) - self.samples
            ahead = left / (left + len(views)) if left > 0 else 0.5
            goal = self.problem.goal
            self._follow(make_plan(self._model, self._catalogue, users, goal, batch, ahead))

    def _follow(self, plan: Plan) -> None:
        self._plan, self._phases = plan, self.rng.random(len(plan.table))

    def _keep(self, rows: Ints | slice) -> None:
        kept, self._store = self._store.all()[rows], SampleStore(self.problem.n_user_features)
        self._store.add(kept.users, kept.shown, kept.rewards)

    def _views(self) -> Samples:
        """The stored views, with cards as rows of the catalogue."""
        views = self._store.all()
        return Samples(views.users, self._catalogue.explorable[views.shown], views.rewards)

    def _varied(self) -> int:
        rewards = self._store.all().rewards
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
        users = self._store.all().users[-_TYPICAL_USERS:]
        adviser = self._current()
        doubt = adviser.model.doubt_about_tastes(self.problem.noise)
        doubt += self._drift() ** 2 * float(adviser.appeal.means.var(axis=0).mean())
        return valid_shares(adviser, users, caution, doubt)

    def _drift(self) -> float:
        """The share of the cards' spread by which tastes that have changed may be changing still.

        It fades as the views since the change come to outnumber those before.
        """
        return _DRIFT * self._forgotten / self.samples

    def _rank(self, users: Floats, cards: Floats) -> tuple[Floats, Bools, Ints]:
        adviser = self._current()
        if cards is not self._targets:
            rows = self._catalogue.rows(cards)
            appeal = adviser.model.appeal_of(rows, self._catalogue.encode(cards[rows < 0]))
            adviser = replace(adviser, appeal=appeal)
        answers = adviser.answers(users)
        scores = adviser.scores(answers)
        return scores, adviser.sets(answers, scores), answers.groups

    def _current(self) -> Adviser:
        if self._latest is None:
            model = self._model
            if self.samples:
                model = fit_mixture(model, self._views()).model
            self._latest = self._adviser(model)
        return self._latest

    def _adviser(self, model: Mixture) -> Adviser:
        return Adviser(model, model.appeal[self._catalogue.targets], self.problem.goal)

    def _to_record(self) -> Record:
        views, embedding = self._store.all(), self._catalogue.embedding
        return super()._to_record() | {
            "kept": {"users": views.users, "shown": views.shown, "rewards": views.rewards},
            "embedding": embedding and [embedding.axes, self._catalogue.features],
            "model": model_record(self._model),
            "model_is_current": self._latest is not None and self._latest.model is self._model,
            "plan": [self._plan.table, self._plan.kinds, self._plan.border_odds],
        }

    def _from_record(self, record: Record) -> None:
        super()._from_record(record)
        self._record(**record["kept"])
        if "model" in record:
            if self._catalogue.embedding:
                self._catalogue.embedding.axes, self._catalogue.features = record["embedding"]
            with one_thread():
                self._model = model_from(record["model"], self._catalogue.features)
            self._plan = Plan(*record["plan"])
            self._latest = self._adviser(self._model) if record["model_is_current"] else None
        elif self.samples >= _FIRST_REVIEW:
            self._flush()
            self._decide()
