"""What `CardAgent` gives every built-in card agent: masks, the span's refusal, and ids alone."""

import copy

import numpy as np
import pytest

import agents
from agents.base import CardAgent
from sfv_gym import Policy, Problem, Recommendation

CLASSES = [getattr(agents, name) for name in agents.__all__]
CARD_AGENTS = [cls for cls in CLASSES if isinstance(cls, type) and issubclass(cls, CardAgent)]
RNG = np.random.default_rng(0)
CARDS, USERS = RNG.normal(size=(12, 3)), RNG.normal(size=(300, 2))
PROBLEM = Problem(CARDS, CARDS, 2, k=3, eps_high=1.0, eps_low=0.5, noise=0.1)


class FirstCard(CardAgent):
    def _choose(self, users):
        return np.zeros(len(users), int)

    def _record(self, users, shown, rewards):
        pass

    def _rank(self, users, cards):
        scores = cards[None, :, 0]
        return scores, self.problem.goal.select(scores), np.zeros(len(users), int)


@pytest.mark.parametrize("shape", [(12,), (300, 12)], ids=["for all", "for each"])
@pytest.mark.parametrize("cls", CARD_AGENTS)
def test_only_allowed_cards_are_shown_and_recommended(cls, shape):
    if cls.__module__.startswith("agents.adapters") and cls.__name__ != "ScikitLearn":
        pytest.importorskip(cls.__name__.lower())
    agent, rewards = cls(PROBLEM, seed=0), CARDS @ [1, 0.5, 0]
    allowed = np.random.default_rng(1).random(shape) < 0.4
    allowed[..., rewards.argmax()], allowed[..., 5] = False, True
    masks, rows = np.broadcast_to(allowed, (300, 12)), np.arange(300)
    for _ in range(2):
        shown = agent.act(USERS, allowed=allowed)
        assert masks[rows, shown].all()
        agent.observe(USERS, shown, rewards[shown] + RNG.normal(0, 0.1, 300))
    one = agent.act(USERS[0], allowed=np.arange(12) == 7)
    assert (one, type(one)) == (7, int)
    advice = agent.recommend(USERS, allowed=allowed)
    assert (advice.best == np.where(masks, advice.scores, -np.inf).argmax(axis=1)).all()
    assert advice.sets.any(axis=1).all()
    assert not (advice.sets & ~masks).any()
    assert (agent.recommend(USERS, allowed=masks | True).sets == agent.recommend(USERS).sets).all()


def test_a_barred_card_gives_way_to_any_allowed_one_and_a_policy_keeps_its_proportions():
    class Stated(FirstCard):
        def policy(self, users):
            return Policy(np.array([[0.6, 0.3, 0.1] + [0] * 9]), np.zeros(len(users), int))

    users, allowed = np.zeros((20_000, 2)), np.isin(np.arange(12), [1, 2, 3, 4])
    for cls, expected in ((FirstCard, [0, 0.25, 0.25, 0.25, 0.25]), (Stated, [0, 0.75, 0.25])):
        shown = cls(PROBLEM, seed=0).act(users, allowed=allowed)
        assert np.bincount(shown) / len(shown) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("goal", [{}, {"eps_high": 1, "eps_low": 0.2}, {"among_top": 3}])
@pytest.mark.parametrize("level", [3, -3])
def test_a_set_among_some_cards_is_the_set_of_a_problem_with_only_those(goal, level):
    scores = RNG.normal(level, 1, (200, 12))
    problem, kept = Problem(CARDS, CARDS, 2, k=3, **goal), np.arange(12) % 3 > 0
    whole = Recommendation.from_scores(scores, problem)
    barred = whole.sets[:, ~kept].any(axis=1)
    expected = Recommendation.from_scores(scores[:, kept], problem).sets
    assert barred.any()
    assert (whole.among(kept, problem).sets[:, kept] == expected)[barred].all()


@pytest.mark.parametrize(
    ("allowed", "message"),
    [
        (np.ones(12), "bool array"),
        (np.ones(11, bool), r"shape \(12,\) or \(2, 12\)"),
        (np.zeros(12, bool), "no card for any user"),
        (np.arange(24).reshape(2, 12) < 5, "no card for the user in row 1"),
    ],
)
def test_a_bad_mask_is_refused_and_changes_nothing(allowed, message):
    agent = agents.LinTS(PROBLEM, seed=0)
    twin = copy.deepcopy(agent)
    for method in (agent.act, agent.recommend):
        with pytest.raises(ValueError, match=message):
            method(USERS[:2], allowed=allowed)
    assert (agent.act(USERS) == twin.act(USERS)).all()


def test_targets_outside_the_span_are_refused_only_by_agents_that_need_it():
    class ById(FirstCard):
        needs_span = False

    problem = Problem(np.eye(4)[:3], np.eye(4), 1, card_feature_names=list("abcd"))
    with pytest.raises(ValueError, match=r"target_cards.*At fault: 'd'\."):
        FirstCard(problem)
    with pytest.raises(ValueError, match="these cards"):
        FirstCard(Problem(np.eye(4)[:3], np.eye(4)[:2], 1)).recommend([[0]], np.eye(4))
    assert ById(problem).recommend([[0]]).scores.tolist() == [[1, 0, 0, 0]]


def test_cards_that_have_only_ids_are_told_apart_or_refused(tmp_path):
    def problem(n):
        ids = [f"c{i}" for i in range(n)]
        return Problem(np.ones((n, 1)), np.ones((3, 1)), 2, explore_ids=ids, target_ids=ids[3:0:-1])

    agent, shown = agents.LinTS(problem(5), seed=0), np.arange(300) % 5
    agent.observe(USERS, shown, shown == 3)
    agent.save(tmp_path / "agent")
    assert agents.load(tmp_path / "agent").recommend(USERS).cards_for(0) == ["c3"]
    with pytest.raises(ValueError, match="needs card features"):
        agents.LinTS(problem(3327))


@pytest.mark.parametrize(("time", "wild"), [(0, 86_400.0), (70, -9_999.0), (70, 1e200)])
@pytest.mark.parametrize("cls", [agents.LinTS, agents.Thompson, agents.SuccessiveHalving])
def test_one_wild_reward_does_not_decide_the_answer(cls, time, wild, tmp_path):
    rng, means = np.random.default_rng(0), np.array([0.0, 0.2, 0.4, 1.0])
    agent = cls(Problem(np.eye(4), np.eye(4), 2), seed=0)
    shown = np.arange(300) % 4
    rewards = rng.normal(means[shown], 0.1)
    shown[time], rewards[time] = 0 if wild > 0 else 3, wild
    for part in np.split(np.arange(300), 10):
        agent.observe(USERS[part], shown[part], rewards[part])
    agent.save(tmp_path / "agent.npz")
    scores = agents.load(tmp_path / "agent.npz").recommend(np.zeros(2)).scores[0]
    assert scores == pytest.approx(means, abs=0.06)


@pytest.mark.parametrize("cls", [agents.LinTS, agents.Thompson, agents.SuccessiveHalving])
def test_an_honest_tail_counts_in_the_mean(cls):
    agent, shown = cls(Problem(np.eye(2), np.eye(2), 1), seed=0), np.arange(4000) % 2
    rewards = np.random.default_rng(0).normal(1.0 * shown, 0.1)
    rewards[::100] += 100
    for part in np.split(np.arange(4000), 40):
        agent.observe(np.zeros((100, 1)), shown[part], rewards[part])
    assert agent.recommend(np.zeros(1)).scores[0] == pytest.approx([2, 1], abs=0.06)


def test_durations_must_be_given_a_unit():
    with pytest.raises(ValueError, match=r"rewards.*such as seconds"):
        FirstCard(PROBLEM).observe(USERS[:2], [0, 1], np.array([1, 2], "timedelta64[s]"))
