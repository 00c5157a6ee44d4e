"""What the community environments tell the benchmark about their arguments, metrics and figures."""

from __future__ import annotations

from sfv_gym.community.envs.dynamics import CommunityDynamics, CommunitySettings
from sfv_gym.core.description import Arguments, Chart, Description, Metric

ARGUMENTS = Arguments(
    names=tuple(CommunitySettings.__dataclass_fields__), lists=("sizes", "costs"), paths=("log",)
)

_REACH = "The number of distinct members met in a round, summed over the rounds."
_SHORTFALL = "The expected reach given up against {}, summed over the rounds."
_TOTALS = "Each is summed over the rounds. An arrow points the better way."
_CURVE = "The expected reach given up so far. A curve that levels off has stopped losing reach."


def describe(dynamics: CommunityDynamics) -> Description:
    """The environment that has `dynamics`."""
    problem, audience = dynamics.problem, dynamics.audience
    rival = "the greedy plan that knows the log" if audience else "Greedy, which knows the sizes"
    # Then a round has no fixed number of steps, and an agent can be luckier than its rival.
    open_ended = bool(problem.costs) and problem.adaptive
    curve = Chart("regret", "curve", "Regret", _CURVE, ("regret",))
    bars = Chart("totals", "bars", "Reach and regret", _TOTALS, ("reach", "regret"))
    regret = Metric(
        "Regret",
        _SHORTFALL.format(rival),
        higher_is_better=False,
        lowest=None if audience or open_ended else 0.0,
        per_unit=True,
    )
    shown: dict[str, object] = {
        "budget": problem.budget,
        "rounds": problem.rounds,
        "feedback": problem.feedback,
    }
    shown["sizes_known"] = known = problem.sizes is not None
    shown |= {"costs": list(problem.costs)} if problem.costs else {}
    read = dict.fromkeys(("community", "member", "visit", "encoding"))
    return Description(
        metrics={"reach": Metric("Reach", _REACH, True, 0.0, per_unit=True), "regret": regret},
        leading=("reach", "regret") if known else ("regret", "reach"),
        charts=[bars if open_ended else curve],
        unit="round",
        length=problem.rounds,
        shown=shown if audience else {"sizes": dynamics.sizes.tolist()} | shown,
        about=f"{problem.n_communities:,} communities, whose sizes the agents "
        f"{'know' if known else 'must learn'}. A round has a budget of {problem.budget:,}, "
        f"which is {'spent visit by visit' if problem.adaptive else 'split in advance'}.",
        loaded={"log": audience} | read if audience else {},
    )
