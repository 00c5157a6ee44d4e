"""What the short-video environment tells the benchmark about its arguments, metrics and figures."""

from __future__ import annotations

import math
from functools import partial

from sfv_gym.core.description import Arguments, Chart, Description, Metric
from sfv_gym.video.complexity import sample_floor
from sfv_gym.video.envs.dynamics import Dynamics
from sfv_gym.video.envs.settings import Settings
from sfv_gym.video.problem import Problem
from sfv_gym.video.worlds.presets import PRESETS, is_preset, preset
from sfv_gym.video.worlds.rewards import Gaussian

ARGUMENTS = Arguments(names=tuple(Settings.__dataclass_fields__), paths=("world",), presets=PRESETS)

_share = partial(Metric, higher_is_better=True, lowest=0.0, highest=1.0)
_cost = partial(Metric, higher_is_better=False, lowest=0.0)
_WANTED = "A card is wanted if its mean reward is at most eps_low below the user's best."
_LIFT = Metric(
    "Lift",
    "How good the recommendations are, from 0 for random ones to 1 for each user's best. It is "
    "the true mean reward of each held-out user's k highest-scoring cards, on that scale.",
    True,
    highest=1.0,
)
# The panels of Cao and Leng's Figures 6 and 7, the latter with the share of valid sets.
_SPOTLIGHT = {
    "best_card_rate": _share(
        "Best card rate",
        "The share of held-out users whose first recommendation is their best card. On a "
        "classification table this is the accuracy.",
    ),
    "spotlight_reward": Metric(
        "Spotlight reward", "The true mean reward of a user's first recommendation.", True
    ),
    "spotlight_regret": _cost(
        "Spotlight regret",
        "The true mean reward of a user's best card, less that of their first recommendation.",
    ),
    "spotlight_auc": _share(
        "Spotlight AUC",
        "The chance that a user's best card scores above another target. A tie counts half.",
    ),
}
_SETS = {
    "set_reward": Metric("Set reward", "The true mean reward of the cards in a user's set.", True),
    "found_in_low": Metric(
        "Found in low gap", f"The number of wanted cards in a user's set. {_WANTED}", True, 0.0
    ),
    "outside_high": _cost(
        "Outside high gap",
        "The number of cards in a user's set that are more than eps_high below their best.",
    ),
    "set_auc": _share(
        "Set AUC", f"The chance that a wanted card scores above an unwanted one. {_WANTED}"
    ),
    "f1": _share(
        "F1",
        f"The harmonic mean of a set's precision and its recall of up to k wanted cards. {_WANTED}",
    ),
    "valid_share": _share(
        "Valid share",
        "The share of held-out users whose set is valid: it has at most k cards, none more than "
        "eps_high below their best, and every card within eps_low of it (or any k of those).",
    ),
}
_EXPLORATION = {
    "samples": _cost("Samples", "The number of views that the agent used."),
    "exploration_regret": _cost(
        "Exploration regret",
        "The total expected reward given up while learning, against showing each arriving user "
        "their best explorable card.",
        per_unit=True,
    ),
}
METRICS = {"lift": _LIFT} | _SPOTLIGHT | _SETS | _EXPLORATION


def describe(dynamics: Dynamics, settings: Settings) -> Description:
    """The environment that was built with `settings`, and now has `dynamics`."""
    world, problem, built_in = dynamics.world, dynamics.problem, is_preset(settings.world)
    metrics = dict(METRICS)
    leading = ["lift", "valid_share", "spotlight_regret", "samples"]
    if problem.k == 1:
        leading = ["best_card_rate", "spotlight_regret", "samples"]
        leading = leading if _wants_best_card(problem) else ["lift", *leading]
    elif problem.k >= len(problem.target_cards):  # every agent's k best cards are the same
        del metrics["lift"]
        leading = ["spotlight_regret", "valid_share", "samples"]
    shown = {
        "world": settings.world if built_in else world.name,
        "scenario": dynamics.scenario_name,
        "world_seed": settings.world_seed,
        "noise": dynamics.rewards.noise if isinstance(dynamics.rewards, Gaussian) else None,
        "budget": dynamics.budget,
    }
    # Without a preset, the seed changes nothing but a drift.
    loaded = {"world": world} if dynamics.drift else {"world": world, "world_seed": None}
    return Description(
        metrics=metrics,
        leading=leading,
        charts=_charts(leading[0]),
        unit="view",
        length=dynamics.budget,
        spent="samples",
        moves_with_budget=bool(dynamics.drift),
        requires=("recommend",),
        shown=shown,
        about=_about(dynamics, preset(str(settings.world))[0] if built_in else world.name),
        choices={"scenario": list(world.scenarios)},
        loaded={} if built_in else loaded,
    )


def _about(dynamics: Dynamics, what: str | None) -> str:
    problem = dynamics.problem
    tolerances = f"eps_low = {problem.eps_low:.3g} and eps_high = {problem.eps_high:.3g}"
    return (
        f"The world: {what or 'a world of your own'}. An agent has {dynamics.budget:,} views of "
        f"{len(problem.explore_cards):,} cards. It then recommends up to k = {problem.k} of "
        f"{len(problem.target_cards):,} cards to each held-out user. The tolerances, in the "
        f"rewards' unit, are {tolerances}. {dynamics.world.source.get('verdict', '')}"
    ).strip()


def floor(dynamics: Dynamics) -> float | None:
    """The sample floor, where it holds: one fixed linear taste, the best card, Gaussian noise."""
    world, problem, rewards = dynamics.world, dynamics.problem, dynamics.rewards
    linear = world.theta is not None and world.model.n_kinds == 1 and not dynamics.drift
    gaussian = isinstance(rewards, Gaussian) and rewards.residuals is None
    if not (linear and gaussian and problem.noise and _wants_best_card(problem)):
        return None
    samples = sample_floor(problem, world.preferences(slice(1))[0])
    return samples if math.isfinite(samples) else None


def _wants_best_card(problem: Problem) -> bool:
    exact = problem.eps_high == 0 if problem.among_top is None else problem.among_top == 1
    return problem.k == 1 and exact


def _charts(leading: str) -> list[Chart]:
    as_in = "As in Cao and Leng's Figure {}. An arrow points the better way.".format
    learning = (
        "A copy of each agent is scored at each checkpoint, against the truth at that time. One "
        "that has stopped keeps its last score."
    )
    stop = "The views that each agent used before its own stopping rule fired."
    regret = "The expected reward given up so far, against an agent that knows the truth."
    return [
        Chart("spotlight", "bars", "The first recommendation", as_in(6), tuple(_SPOTLIGHT)),
        Chart("sets", "bars", "The recommended sets", as_in(7), tuple(_SETS)),
        Chart("learning", "curve", "Learning curves", learning, (leading,)),
        Chart("samples", "stop", "Samples to stop", stop, ("samples",)),
        Chart("regret", "curve", "Regret", regret, ("exploration_regret",)),
    ]
