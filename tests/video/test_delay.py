from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from agents import Uniform
from sfv_gym import Agent, Recommendation, World, run
from sfv_gym.core.delay import late_feedback

ID = "SFVTransductive-v0"
# A view of card c lasts c + 1, which is 2 on average. The noise tells every view apart.
WORLD = World.from_table(None, np.arange(50.0)[:, None], np.tile([1.0, 2, 3], (50, 1)), noise=1e-4)
DELAYS = [7, {"kind": "random", "mean": 40}, {"kind": "view_time", "mean": 10}]


def views(delay, shown):
    """Each view's user, card and reward when nothing is late, and then its delay."""
    prompt, late = (gym.make(ID, world=WORLD, budget=len(shown), delay=x) for x in (None, delay))
    prompt.reset(seed=0), late.reset(seed=0)
    users, rewards = prompt.upcoming(len(shown))[:, 0], prompt.step_batch(shown)
    late.upcoming(len(shown))
    waits = late._dynamics.wait(late._traffic._waits[: len(shown)], rewards)
    return users, shown, rewards, waits.astype(int)


def triples(users, cards, rewards):
    return sorted(zip(np.ravel(users), cards, rewards, strict=True))


def test_each_kind_has_its_stated_waits():
    shown = np.arange(30_000) % 3
    fixed, random, by_length = (views(delay, shown)[3] for delay in DELAYS)
    assert set(fixed) == {7}
    assert np.array_equal(by_length, 5 * (shown + 1))
    assert random.mean() == pytest.approx(40, rel=0.03)
    steps = np.arange(200)
    found = np.searchsorted(np.sort(random), steps, "right") / len(random)
    assert found == pytest.approx(stats.geom(1 / 41, loc=-1).cdf(steps), abs=0.01)


@pytest.mark.parametrize("delay", DELAYS, ids=str)
def test_a_step_gives_the_feedback_that_is_due_and_no_other(delay):
    *columns, delays = views(delay, np.arange(1200) % 3)
    due = np.arange(1200) + delays
    env, envs = (f(ID, world=WORLD, budget=1200, delay=delay) for f in (gym.make, gym.make_vec))
    env.reset(seed=0), envs.reset(seed=0)
    for time in range(1200):
        expected = [column[due == time] for column in columns]
        for _, reward, _, _, info in (env.step(time % 3), envs.step([time % 3])):
            assert triples(*late_feedback(info)) == triples(*expected)
            assert abs(reward - expected[2].sum()) < 1e-9


@pytest.mark.parametrize("delay", [*DELAYS, {"kind": "random", "mean": 9000}], ids=str)
@pytest.mark.parametrize("sizes", [(0, 5, 1, 1, 9000, 3, 0, 20_000, 700), (1, 1, 50, 1, 300)])
def test_batches_and_single_steps_can_be_mixed(delay, sizes):
    *columns, delays = views(delay, np.arange(sum(sizes)) % 3)
    due = np.arange(sum(sizes)) + delays
    env = gym.make(ID, world=WORLD, budget=sum(sizes), delay=delay)
    env.reset(seed=0)
    for start, stop in pairwise(np.cumsum([0, *sizes])):
        if stop == start + 1:
            _, totals, _, _, info = env.step(columns[1][start])
            feedback = info["feedback"]
        else:
            totals, feedback = env.step_batch(columns[1][start:stop]), env.feedback
        arrived = (start <= due) & (due < stop)
        assert triples(*feedback) == triples(*(column[arrived] for column in columns))
        expected = np.bincount(due[arrived] - start, columns[2][arrived], stop - start)
        np.testing.assert_allclose(totals, expected)


@pytest.mark.parametrize("delay", DELAYS, ids=str)
@pytest.mark.parametrize(("n", "steps"), [(5, 150), (9000, 20)])
def test_each_episode_of_a_vector_gets_its_own_late_rewards(delay, n, steps):
    # A vector's views are those of one long episode, dealt out in turn.
    shown = np.random.default_rng(0).integers(3, size=n * steps)
    rewards, delays = views(delay, shown)[2:]
    time, episode = np.divmod(np.arange(n * steps), n)
    expected = np.bincount((time + delays) * n + episode, rewards, n * steps)[: n * steps]
    envs = gym.make_vec(ID, n, world=WORLD, budget=steps, delay=delay)
    envs.reset(seed=0)
    found = np.concatenate([envs.step(cards)[1] for cards in shown.reshape(steps, n)])
    np.testing.assert_allclose(found, expected)


class Listener(Agent):
    """Shows the cards in turn, and notes how many it had shown when it heard each reward."""

    def __init__(self, problem, batch_size):
        super().__init__(problem)
        self.batch_size, self.served, self.heard = batch_size, 0, []

    def act(self, users):
        cards = (self.served + np.arange(len(np.atleast_2d(users)))) % 3
        self.served += len(cards)
        return cards if np.ndim(users) == 2 else int(cards[0])

    def observe(self, users, actions, rewards, info=None):
        self.heard += [(*view, self.served) for view in triples(users, actions, rewards)]

    def recommend(self, users):
        return Recommendation.from_scores(np.zeros((len(users), 3)), self.problem)


@pytest.mark.parametrize("delay", DELAYS, ids=str)
@pytest.mark.parametrize("way", ["single", "batches", "wrapped", "own loop"])
def test_an_agent_hears_each_reward_once_as_soon_as_it_is_due(delay, way):
    env, size = gym.make(ID, world=WORLD, budget=300, delay=delay), 20 if way == "batches" else 1
    agent = Listener(env.problem, size)
    if way == "own loop":
        user = env.reset(seed=0)[0]
        while not env.ended:
            following, reward, _, _, info = env.step(card := agent.act(user))
            agent.observe(user, card, reward, info)
            user = following
    else:
        run(gym.Wrapper(env) if way == "wrapped" else env, agent, seed=0)
    *columns, delays = views(delay, np.arange(300) % 3)
    heard_after = np.ceil((np.arange(1, 301) + delays) / size) * size
    expected = [view for view in zip(*columns, heard_after, strict=True) if view[3] <= 300]
    assert sorted(agent.heard) == sorted(expected)


@pytest.mark.parametrize("delay", DELAYS, ids=str)
@pytest.mark.parametrize("mode", ["vector_entry_point", "sync"])
@pytest.mark.parametrize("listed", [False, True])
def test_an_agent_hears_true_pairs_from_a_vector_and_its_list_of_infos(delay, mode, listed):
    envs = gym.make_vec(ID, 3, mode, world=WORLD, budget=60, delay=delay)
    envs = gym.wrappers.vector.DictInfoToList(envs) if listed else envs
    agent, total = Listener(gym.make(ID, world=WORLD).problem, 3), 0
    users, _ = envs.reset(seed=0)
    for _ in range(61):  # the last step only resets
        following, rewards, _, _, info = envs.step(cards := agent.act(users))
        agent.observe(users, cards, rewards, info)
        users, total = following, total + rewards.sum()
        if not listed and mode != "sync":
            padded = info["feedback"]
            assert np.array_equal(padded["actions"] >= 0, padded["arrived"])
            assert padded["rewards"].sum(axis=1) == pytest.approx(rewards)
        if listed:  # episode i always shows card i
            for card, (own, reward) in enumerate(zip(info, rewards, strict=True)):
                assert set(late_feedback(own)[1]) <= {card}
                assert late_feedback(own)[2].sum() == pytest.approx(reward)
    _, cards, heard, _ = np.transpose(agent.heard)
    assert heard == pytest.approx(cards + 1, abs=0.01)
    assert heard.sum() == pytest.approx(total)


@pytest.mark.parametrize("delay", DELAYS, ids=str)
def test_late_views_reach_the_agent_as_its_wrappers_showed_them(delay):
    env = gym.make(ID, world=WORLD, budget=300, delay=delay)
    plain, wrapped = Listener(env.problem, 1), Listener(env.problem, 1)
    run(env, plain, seed=0)
    env = gym.wrappers.TransformObservation(env, lambda user: user + 100, None)
    run(gym.wrappers.TransformReward(env, np.exp), wrapped, seed=0)
    expected = [(user + 100, card, np.exp(r), when) for user, card, r, when in plain.heard]
    assert sorted(wrapped.heard) == sorted(expected)


def test_a_checkpoint_within_a_batch_is_told_only_what_is_due():
    class Counting(Listener):
        def recommend(self, users):
            counts.append(len(self.heard))
            return super().recommend(users)

    env, counts = gym.make(ID, world=WORLD, budget=100, delay=7), []
    run(env, Counting(env.problem, 50), seed=0, checkpoints=[0, 10, 20, 50, 70])
    assert counts == [0, 3, 13, 43, 63, 93]


def test_a_built_in_agent_learns_the_true_pairs_in_a_loop_of_ones_own():
    env = gym.make(ID, world=WORLD, budget=200, delay=DELAYS[1])
    agent, (user, _) = Uniform(env.problem, seed=0), env.reset(seed=0)
    while not env.ended:
        following, reward, _, _, info = env.step(card := agent.act(user))
        agent.observe(user, card, reward, info)
        user = following
    assert agent.recommend(user).scores[0] == pytest.approx([1, 2, 3], abs=1e-3)


def test_a_long_batch_reports_in_the_order_of_arrival():
    shown = np.arange(70_000) % 3
    *_, rewards, delays = views(DELAYS[1], shown)
    env, due = gym.make(ID, world=WORLD, budget=70_000, delay=DELAYS[1]), np.arange(70_000) + delays
    env.reset(seed=0), env.step_batch(shown)
    order = np.argsort(due, kind="stable")
    assert np.array_equal(env.feedback[2], rewards[order][due[order] < 70_000])


def test_a_negative_reward_is_known_at_once():
    world = World.from_table(None, None, [[-5, 5]] * 2, noise=0, delay=DELAYS[2])
    env, envs = gym.make(ID, world=world), gym.make_vec(ID, 2, world=world)
    env.reset(seed=0), envs.reset(seed=0)
    assert [env.step(0)[1], env.step(1)[1]] == envs.step([0, 1])[1].tolist() == [-5, 0]


def test_a_reset_forgets_what_was_held():
    env = gym.make(ID, world=WORLD, delay=2)
    for _ in range(2):
        env.reset(seed=0)
        assert [env.step(0)[1] > 0 for _ in range(3)] == [False, False, True]


@pytest.mark.parametrize(
    ("delay", "message"),
    [
        (-1, "whole number"),
        (2.5, "whole number"),
        ("random", "a dict such as"),
        ({"kind": "randm", "mean": 3}, "Did you mean 'random'"),
    ],
)
def test_a_bad_delay_is_named(delay, message):
    with pytest.raises(ValueError, match=message):
        gym.make(ID, delay=delay)
