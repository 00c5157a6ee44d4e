import itertools

import numpy as np
import pytest

import agents.rl
from sfv_gym import Agent, Policy, Recommendation, check_agent
from sfv_gym.checking.contract import ContractError


class Minimal(Agent):
    """Shows random cards and fits one ridge regression."""

    def __init__(self, problem, *, seed=None):
        super().__init__(problem, seed=seed)
        width = problem.explore_cards.shape[1]
        self.gram, self.moment = np.eye(width), np.zeros(width)

    def act(self, users):
        size = len(users) if np.ndim(users) == 2 else None
        return self.rng.integers(len(self.problem.explore_cards), size=size)

    def observe(self, users, actions, rewards, info=None):
        cards = self.problem.explore_cards[np.atleast_1d(actions)]
        self.gram += cards.T @ cards
        self.moment += np.atleast_1d(rewards) @ cards

    def recommend(self, users):
        scores = self.problem.target_cards @ np.linalg.solve(self.gram, self.moment)
        return Recommendation.from_scores(np.tile(scores, (len(users), 1)), self.problem)


class Visitor(Agent):
    def act(self, observation):
        return int(self.rng.integers(self.problem.n_communities))

    def observe(self, observation, action, reward, info=None):
        pass


class NoSuperInit(Minimal):
    def __init__(self, problem, *, seed=None):
        pass


class NoSeed(Minimal):
    def __init__(self, problem):
        super().__init__(problem)


class OutOfRange(Minimal):
    def act(self, users):
        return super().act(users) - 1


class AlwaysAnArray(Minimal):
    def act(self, users):
        return super().act(np.atleast_2d(users))


class OneCardForAll(Minimal):
    def act(self, users):
        return 0


class ReusesItsBuffer(Minimal):
    buffer = np.zeros(1000, int)

    def act(self, users):
        if np.ndim(users) == 1:
            return super().act(users)
        self.buffer[: len(users)] = super().act(users)
        return self.buffer[: len(users)]


class ScalesInPlace(Minimal):
    def act(self, users):
        users /= 2
        return super().act(users)


class IgnoresSeed(Minimal):
    seeds = itertools.count()

    def __init__(self, problem, *, seed=None):
        super().__init__(problem, seed=next(self.seeds))


class NoBatch(Minimal):
    batch_size = 0


class DoneIsAMethod(Minimal):
    def done(self):
        return False


class Exits(Minimal):
    def act(self, users):
        raise SystemExit(0)


class CannotBeCopied(Minimal):
    def __init__(self, problem, *, seed=None):
        super().__init__(problem, seed=seed)
        self.counter = (n for n in range(3))


class LearnsTooLittle(Minimal):
    def learn(self, env, steps=None):
        super().learn(env, 5)


class NeedsData(Minimal):
    def __init__(self, problem, *, seed=None):
        super().__init__(problem, seed=seed)
        self.gram *= 0


class ReturnsScores(Minimal):
    def recommend(self, users):
        return super().recommend(users).scores


class RanksExplorable(Minimal):
    def recommend(self, users):
        scores = np.zeros((len(users), len(self.problem.explore_cards)))
        return Recommendation.from_scores(scores, self.problem)


class SetsGrow(Minimal):
    def recommend(self, users):
        advice = super().recommend(users)
        return Recommendation(advice.scores, advice.sets | self.moment.any(), advice.best)


class TrustsTheOrder(Minimal):
    """Pairs each reward with the oldest card that has none yet."""

    waiting = ()

    def act(self, users):
        actions = super().act(users)
        self.waiting += tuple(np.atleast_1d(actions))
        return actions

    def observe(self, users, actions, rewards, info=None):
        n = np.size(rewards)
        super().observe(users, np.array(self.waiting[:n]), rewards)
        self.waiting = self.waiting[n:]


class ForgotRecommend(Minimal):
    recommend = Agent.recommend


class SplitsInCounts(Visitor):
    def act(self, observation):
        return np.full(self.problem.n_communities, 2.0)


class Complete(Minimal):
    """Has every optional member. It shows the young early cards, and the old late ones."""

    status = "It never stops."

    def policy(self, users):
        weights = np.arange(len(self.problem.explore_cards))
        return Policy(np.array([weights[::-1], weights]) / weights.sum(), 1 * (users[:, 0] > 30))

    def act(self, users, allowed=None):
        shown = Complete.policy(self, np.atleast_2d(users)).sample(self.rng, allowed)
        return shown if np.ndim(users) == 2 else int(shown[0])

    def recommend(self, users, allowed=None):
        advice = super().recommend(users)
        return advice if allowed is None else advice.among(allowed, self.problem)


class OneMaskForAll(Complete):
    def act(self, users, allowed=None):
        return super().act(users, allowed if np.ndim(allowed) < 2 else allowed[0])


class MasksOnlyTheSets(Complete):
    def recommend(self, users, allowed=None):
        advice = super().recommend(users, allowed)
        return Recommendation(advice.scores, advice.sets, advice.scores.argmax(axis=1))


class PolicyOfOtherUsers(Complete):
    def policy(self, users):
        return super().policy(users[::-1])


class PolicyIsAnArray(Complete):
    def policy(self, users):
        return super().policy(users).probabilities()


class StatusIsAMethod(Complete):
    def status(self):
        return "fine"


def test_optional_members_are_checked_where_they_are_offered():
    extra = {x.check for x in check_agent(Complete)} - {x.check for x in check_agent(Minimal)}
    assert extra == {"allowed actions", "allowed recommendations", "policy", "status"}


@pytest.mark.parametrize("name", [name for name in agents.__all__ if name != "load"])
def test_every_built_in_agent_passes(name):
    if name in agents.rl.__all__:
        pytest.importorskip("stable_baselines3")
    outcomes = check_agent(getattr(agents, name))
    skipped = [outcome for outcome in outcomes if outcome.status != "passed"]
    assert all("unknown" in each.setting and "ValueError" in each.detail for each in skipped)


def test_a_minimal_card_agent_passes_every_check():
    assert [outcome.status for outcome in check_agent(Minimal)] == ["passed"] * 14


def test_a_community_agent_may_serve_one_environment():
    statuses = {(each.setting.split(",")[0], each.status) for each in check_agent(Visitor)}
    assert statuses == {
        ("CommunityExploration-v0", "passed"),
        ("CommunityAllocation-v0", "skipped"),
    }


@pytest.mark.parametrize(
    ("cls", "check", "remedy"),
    [
        (NoSuperInit, "start", "super().__init__"),
        (NoSeed, "start", "Agent(problem, seed=0)"),
        (AlwaysAnArray, "start", "one integer"),
        (ForgotRecommend, "start", "no recommend(users)"),
        (SplitsInCounts, "start", "within [-1, 1]"),
        (OutOfRange, "one at a time", "out of range"),
        (ScalesInPlace, "one at a time", "Work on a copy"),
        (NoBatch, "one at a time", "batch_size must be"),
        (DoneIsAMethod, "one at a time", "done must be"),
        (Exits, "start", "SystemExit"),
        (IgnoresSeed, "seeding", "self.rng"),
        (CannotBeCopied, "whole run", "deepcopy"),
        (LearnsTooLittle, "whole run", "took 5"),
        (OneCardForAll, "batches", "must have shape (1,)"),
        (ReusesItsBuffer, "batches", "new array"),
        (NeedsData, "recommending before data", "in recommend, test_contract.py"),
        (ReturnsScores, "recommending before data", "from_scores"),
        (RanksExplorable, "recommending before data", "target_cards"),
        (SetsGrow, "recommending after data", "1 to k"),
        (TrustsTheOrder, "late feedback", "passed to observe"),
        (OneMaskForAll, "allowed actions", "not allowed"),
        (MasksOnlyTheSets, "allowed recommendations", "among"),
        (PolicyOfOtherUsers, "policy", "as often as policy says"),
        (PolicyIsAnArray, "policy", "sfv_gym.Policy"),
        (StatusIsAMethod, "status", "property"),
    ],
)
def test_each_check_fails_on_an_agent_that_breaks_it(cls, check, remedy):
    with pytest.raises(ContractError, match=f"{cls.__name__} fails the check '{check}'") as raised:
        check_agent(cls)
    assert remedy in str(raised.value)


def test_only_an_agent_class_is_checked():
    with pytest.raises(ValueError, match=r"subclass of sfv_gym\.Agent"):
        check_agent(object)


def test_an_agent_with_a_model_for_each_shown_card_is_told_why_it_fails_and_may_decline():
    with pytest.raises(ContractError, match=r"are not the cards to show.*raise a ValueError"):
        check_agent(RanksExplorable)

    class Declines(RanksExplorable):
        def __init__(self, problem, *, seed=None):
            if problem.target_ids != problem.explore_ids:
                raise ValueError("It ranks only the cards that it shows")
            super().__init__(problem, seed=seed)

    assert [outcome.status for outcome in check_agent(Declines)][-2:] == ["passed", "skipped"]
