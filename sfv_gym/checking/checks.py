"""The single checks behind `check_agent`. Each one's docstring is the rule that it reports."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from sfv_gym.core.agent import Agent
from sfv_gym.core.running import run
from sfv_gym.core.validation import index, indices, whole_number
from sfv_gym.stats.arrays import Floats
from sfv_gym.video.recommendation import Recommendation

STEPS = 200
METHODS = ("__init__", "act", "observe", "recommend", "learn", "policy", "done", "batch_size")
_LOOP_STEPS = 60  # of the one-by-one loop, which costs most
_KEEP_INPUTS = "The agent changed the users array that it was given. Work on a copy."


class ContractError(ValueError, AssertionError):
    """An agent breaks the contract. In a test it reads as a failed assertion."""


@dataclass(frozen=True)
class Trial:
    """A way to build the agent, and the environment to try it in."""

    build: Callable[..., Agent]
    env: Any

    def agent(self) -> Any:
        return self.build(self.env.unwrapped.problem, seed=0)

    def stages(self) -> Iterator[Any]:
        """The agent before any feedback, and then after a whole run."""
        agent = self.agent()
        yield agent
        run(self.env, agent, seed=0)
        yield agent

    def users(self, n: int) -> Floats:
        users: Floats = self.env.unwrapped.world.users[:n].copy()
        return users


def for_agent(cls: type[Agent], *, cards: bool) -> list[Callable[[Trial], None]]:
    """The checks that apply, in order. One with its own `learn` need not learn from `observe`."""
    if not cards:
        return [one_at_a_time, whole_run, seeding]
    checks: list[Callable[[Trial], None]] = [one_at_a_time, batches, recommending_before_data]
    checks += [whole_run, recommending_after_data, seeding]
    return [*checks, late_feedback] if cls.learn is Agent.learn else checks


def start(trial: Trial) -> None:
    """The class must be built as Agent(problem, seed=0), and act on a first observation."""
    agent = trial.agent()
    require(
        hasattr(agent, "problem"),
        "__init__ must call super().__init__(problem, seed=seed), which sets problem and rng.",
    )
    _check_action(agent.act(trial.env.reset(seed=0)[0]), trial.env.action_space)


def one_at_a_time(trial: Trial) -> None:
    """act(observation) and observe(observation, action, reward, info) must take single steps."""
    agent, env = trial.agent(), trial.env
    observation, _ = env.reset(seed=0)
    for _ in range(min(_LOOP_STEPS, env.unwrapped.horizon)):
        _check_pace(agent)
        before, action = observation.copy(), agent.act(observation)
        _check_action(action, env.action_space)
        following, reward, _, _, info = env.step(action)
        if type(agent).learn is Agent.learn:
            agent.observe(observation, action, reward, info)
        require(np.array_equal(observation, before), _KEEP_INPUTS)
        observation = following


def batches(trial: Trial) -> None:
    """act(users) must return an array of n card indices for users of shape (n, features)."""
    agent, problem = trial.agent(), trial.env.unwrapped.problem
    kept = []
    for n in (1, problem.n_user_features, STEPS, STEPS):
        users = trial.users(n)
        actions = agent.act(users)
        indices("act's result", actions, len(problem.explore_cards), n)
        require(np.array_equal(users, trial.users(n)), _KEEP_INPUTS)
        kept.append((actions, np.array(actions)))
    require(
        all(np.array_equal(*pair) for pair in kept),
        "act changed an array that it had returned earlier. Return a new array each time.",
    )


def recommending_before_data(trial: Trial) -> None:
    """recommend(users) must work before any feedback; equal scores will do."""
    _check_advice(trial, trial.agent())


def whole_run(trial: Trial) -> None:
    """sfv_gym.run must be able to play it, in batches, and copy.deepcopy it at a checkpoint."""
    agent, horizon = trial.agent(), trial.env.unwrapped.horizon
    result = run(trial.env, agent, seed=0, checkpoints=[horizon // 2])
    _check_pace(agent)
    require(
        result.steps == horizon or agent.done,
        f"learn took {result.steps} of its {horizon} steps. Take them all, or set done.",
    )


def recommending_after_data(trial: Trial) -> None:
    """recommend(users) must score every target card for each row of users."""
    agent = trial.agent()
    run(trial.env, agent, seed=0)
    _check_advice(trial, agent)


def seeding(trial: Trial) -> None:
    """Two agents with one seed must make the same run."""
    twins = trial.agent(), trial.agent()
    runs: list[Any] = [run(trial.env, twin, seed=0, history=True) for twin in twins]
    require(
        np.array_equal(runs[0].history.actions, runs[1].history.actions)
        and runs[0].metrics == runs[1].metrics,
        "Two agents with the same seed gave different runs. Draw only from self.rng, pass the "
        "seed to super().__init__, and keep no state on the class.",
    )


def late_feedback(trial: Trial) -> None:
    """observe must take feedback that is late, out of order or partly lost, in any batches."""
    bests = (1, 3, 4, 6)  # several, so that neither a lucky nor an unlucky guess decides
    missed = sum(not _finds_best(trial, best, late=True) for best in bests)
    require(
        missed < 2 or not all(_finds_best(trial, best, late=False) for best in bests),
        "It finds a clear best card from prompt feedback, but not from shuffled feedback. Learn "
        "from the users and actions passed to observe, not from what act did last.",
    )


def _finds_best(trial: Trial, best: int, *, late: bool) -> bool:
    """Play cards of which only `best` earns anything. Late play loses a third of its feedback."""
    rng, cards, ids = np.random.default_rng(best), np.eye(8), list("abcdefgh")
    problem = replace(
        trial.env.unwrapped.problem,
        explore_cards=cards,
        target_cards=cards,
        explore_ids=ids,
        target_ids=ids,
    )
    agent, users = trial.build(problem, seed=0), trial.users(20)
    for _ in range(6):
        shown = np.concatenate([np.array(agent.act(users)) for _ in range(3 if late else 1)])
        order = rng.permutation(len(shown))[:40] if late else np.arange(len(shown))
        rewards = (shown == best) + rng.normal(0, 0.1, len(shown))
        for part in np.split(order, [7, 27] if late else []):
            agent.observe(users[part % len(users)], shown[part], rewards[part])
        _check_pace(agent)
    return bool(np.mean(agent.recommend(users).best == best) > 0.9)


def require(condition: object, remedy: str) -> None:
    if not condition:
        raise ContractError(remedy)


def _check_action(action: Any, space: gym.Space[Any]) -> None:
    if isinstance(space, gym.spaces.Discrete):
        index("act's result for one observation", action, int(space.n))
    else:
        require(
            np.shape(action) == space.shape and np.all(np.abs(action) <= 1),
            f"act must return an array of shape {space.shape} within [-1, 1], got {action!r}.",
        )


def _check_pace(agent: Agent) -> None:
    require(
        isinstance(agent.done, bool | np.bool_),
        f"done must be True or False, as an attribute or a property, got {agent.done!r}.",
    )
    try:
        whole_number("batch_size", agent.batch_size)
    except ValueError as error:
        raise ContractError(f"{error}.") from None


def _check_advice(trial: Trial, agent: Agent) -> None:
    problem = trial.env.unwrapped.problem
    for n in (1, 5):
        advice = agent.recommend(trial.users(n))
        require(
            isinstance(advice, Recommendation),
            f"recommend returned a {type(advice).__name__}. Return a Recommendation, such as "
            "Recommendation.from_scores(scores, self.problem).",
        )
        shape, sizes = (n, len(problem.target_cards)), advice.sets.sum(axis=1)
        require(
            advice.scores.shape == shape,
            f"recommend gave scores of shape {advice.scores.shape}, not {shape}. Give a row for "
            "each user and a column for each of problem.target_cards.",
        )
        require(
            sizes.min() >= 1 and sizes.max() <= problem.k,
            f"recommend gave sets of sizes {sizes}. A set has 1 to k = {problem.k} cards.",
        )
