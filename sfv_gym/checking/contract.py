"""`check_agent`: does a class keep the contract that `run`, the benchmark and live use rely on?"""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from sfv_gym.checking import checks, optional
from sfv_gym.checking.checks import ContractError, Trial
from sfv_gym.core.agent import Agent
from sfv_gym.core.discovery import agent_class
from sfv_gym.video.worlds.scenarios import Scenario
from sfv_gym.video.worlds.world import World

_COMMUNITY_HINT = "It has no recommend(users), so it was checked as a community agent."
_UNSEEN = "the best of cards that cannot be shown, noise unknown"
_UNSEEN_HINT = (
    " In this setting the cards to rank (problem.target_cards) are not the cards to show "
    "(problem.explore_cards), so one model for each shown card, as in the textbook's LinUCB, says "
    "nothing of them. Score them by their features, or give them equal scores. Or raise a "
    "ValueError in __init__ where problem.target_ids != problem.explore_ids, to skip such problems."
)


@dataclass(frozen=True)
class Outcome:
    """One check in one setting. `status` is `passed`, `failed` or `skipped`; `detail` says why."""

    setting: str
    check: str
    status: str
    detail: str = ""

    def __str__(self) -> str:
        return f"'{self.check}' ({self.setting}){': ' if self.detail else ''}{self.detail}"


def check_agent(cls: type[Agent], **options: object) -> list[Outcome]:
    """Test that a class keeps the contract that `run` and the benchmark rely on.

    A class with its own `recommend` is a card agent, and any other a community agent. The optional
    `allowed=`, `policy` and `status` are checked where the class has them.

    Args:
        cls: The agent's class.
        **options: Passed on, as in `cls(problem, seed=0, **options)`.

    Returns:
        The outcome of each check in each setting. A setting in which the agent cannot start is
        skipped, provided that there is one in which it can.

    Raises:
        ValueError: A check failed. The message says what to change.

    Examples:
        >>> import agents, sfv_gym
        >>> {outcome.status for outcome in sfv_gym.check_agent(agents.LinTS)}
        {'passed'}
    """
    outcomes = run_checks(cls, **options)
    if outcomes[-1].status == "failed":
        raise ContractError(f"{cls.__name__} fails the check {outcomes[-1]}")
    return outcomes


def run_checks(cls: type[Agent], **options: Any) -> list[Outcome]:
    """What `check_agent` finds, without raising.

    It stops at the first failure, because later checks rely on earlier ones.
    """
    cards = agent_class(cls).recommend is not Agent.recommend
    build = partial(cls, **options)
    refused: list[Outcome] = []
    outcomes: list[Outcome] = []
    for setting, env in _card_settings() if cards else _community_settings():
        trial = Trial(build, env)
        if fault := _fault(checks.start, trial):
            refused.append(Outcome(setting, "start", "skipped", fault))
            continue
        for check in [*checks.for_agent(cls, cards=cards), *optional.for_agent(trial, cards=cards)]:
            name = check.__name__.replace("_", " ")
            if fault := _fault(check, trial):
                unseen = setting == _UNSEEN and check is checks.recommending_before_data
                return [*outcomes, Outcome(setting, name, "failed", fault + _UNSEEN_HINT * unseen)]
            outcomes.append(Outcome(setting, name, "passed"))
    if not outcomes:
        reasons = " ".join(dict.fromkeys(outcome.detail for outcome in refused))
        detail = reasons if cards else f"{reasons} {_COMMUNITY_HINT}"
        return [Outcome("every setting", "start", "failed", detail)]
    return outcomes + refused


def _fault(check: Callable[[Trial], None], trial: Trial) -> str:
    """What went wrong in `check`, or nothing."""
    try:
        check(trial)
    except ContractError as error:
        return str(error)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [
            f" (in {frame.name}, {Path(frame.filename).name} line {frame.lineno})"
            for frame in frames
            if frame.name in checks.METHODS
        ]
        return f"{check.__doc__} {type(error).__name__}: {error}{''.join(places[-1:])}."
    return ""


def _card_settings() -> Iterator[tuple[str, gym.Env[Any, Any]]]:
    """Small worlds in which no two sizes are equal, so that a wrong axis shows."""
    rng = np.random.default_rng(0)
    cards, shown = rng.random((19, 4)), np.arange(12)
    users = rng.normal([30, 0, 500], [8, 1, 200], (400, 3))
    thetas = np.where(users[:, :1] > 30, [1.0, 0, 0.2, 0], [0, 1.0, 0, 0.2])
    sides = {"same": Scenario(shown, shown), "other": Scenario(shown, np.arange(12, 19))}
    ids = [f"card_{i}" for i in range(len(cards))]
    world = World(cards, users, thetas, scenarios=sides, card_ids=ids, budget=checks.STEPS)
    make = partial(gym.make, "SFVTransductive-v0", world=world)
    yield "a set of the cards that can be shown", make(k=2)
    yield _UNSEEN, make(scenario="other", k=1, eps_high=0, eps_low=0, noise_known=False)


def _community_settings() -> Iterator[tuple[str, gym.Env[Any, Any]]]:
    for name in ("CommunityExploration-v0", "CommunityAllocation-v0"):
        for known, feedback in ((True, "round"), (False, "round"), (False, "full")):
            env = gym.make(
                name, sizes=[1, 3, 6, 10], budget=9, rounds=12, sizes_known=known, feedback=feedback
            )
            yield f"{name}, sizes {'known' if known else 'unknown'}, {feedback} feedback", env
