"""The status page: the lift, its curve, the segments and the best cards."""

from __future__ import annotations

from importlib.resources import files

import numpy as np

from sfv_gym.campaign.assignment import rank
from sfv_gym.campaign.learner import CampaignLearner
from sfv_gym.campaign.review.status import SAMPLE, Review
from sfv_gym.campaign.settings import CampaignSettings
from sfv_gym.campaign.views import Views
from sfv_gym.core.agent import Agent
from sfv_gym.core.files import PathLike, atomic_write
from sfv_gym.stats.arrays import Floats

_BEST_CARDS = 15
_TRAITS = 3  # features that stand for a segment whose rule is long


def write_page(
    path: PathLike, name: str, review: Review, settings: CampaignSettings, learner: CampaignLearner
) -> None:
    from jinja2 import Environment

    context: dict[str, object] = {"name": name, "status": review.status, "settings": settings}
    if review.evidence:
        views = review.views
        latest = views.between(len(views) - SAMPLE, len(views))
        context["chart"] = _chart(review.evidence.curve(), views)
        context["segments"] = _segments(learner.agent, latest.users, settings.users.names)
        context["cards"] = _best_cards(learner, latest, views, settings.k)
    template = files(__package__).joinpath("status.html.j2").read_text("utf-8")
    page = Environment(autoescape=True).from_string(template).render(context)
    with atomic_write(path) as file:
        file.write(page.encode(errors="replace"))


def _chart(curve: Floats, views: Views) -> dict[str, object] | None:
    """The curve's rows, the ticks and the changes of catalogue, placed in shares of each axis."""
    from matplotlib.ticker import MaxNLocator

    if not len(curve):
        return None
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values
    xs = np.array(ticks(0, curve[-1, 0]))
    ys = np.array(ticks(min(curve[:, 2].min(), 0), max(curve[:, 3].max(), 0)))
    places = np.column_stack([curve[:, 0] / xs[-1], (curve[:, 1:] - ys[0]) / np.ptp(ys)])
    changes = views.records["view"][np.flatnonzero(np.diff(views.records["catalogue"]))] / xs[-1]
    return {
        "points": zip(curve.tolist(), places.tolist(), strict=True),
        "line": places[:, :2].tolist(),
        "changes": changes[changes <= 1].tolist(),
        "xs": zip(xs.tolist(), (xs / xs[-1]).tolist(), strict=True),
        "ys": zip(ys.round(12).tolist(), ((ys - ys[0]) / np.ptp(ys)).tolist(), strict=True),
    }


def _segments(agent: Agent, users: Floats, names: list[str]) -> list[dict[str, object]]:
    """The agent's segments, if it has any, each with the features in which it stands out most."""
    if not hasattr(agent, "segments"):
        return []
    rows = [{**vars(segment), "traits": []} for segment in agent.segments().segments]
    if hasattr(agent, "memberships"):
        homes, spreads = agent.memberships(users).argmax(axis=1), users.std(axis=0) + 1e-30
        for number, row in enumerate(rows):
            if 0 < (inside := homes == number).sum() < len(users):
                own, others = users[inside].mean(axis=0), users[~inside].mean(axis=0)
                telling = np.argsort(-np.abs(own - others) / spreads)[:_TRAITS]
                row["traits"] = [(names[i], own[i], others[i]) for i in telling]
    return rows


def _best_cards(
    learner: CampaignLearner, latest: Views, views: Views, k: int
) -> list[dict[str, object]]:
    """The cards that the `latest` users are recommended most, with what `views` show of each."""
    top = rank(learner.agent, latest.users, k, latest.exclusions.renumbered(learner.targets))
    first, listed, weight = (
        np.bincount(top.cards, weights, len(learner.live)) / len(latest)
        for weights in (top.ranks == 0, None, 1 / (1 + top.ranks))
    )
    order = np.lexsort((-weight, -first))[: min(_BEST_CARDS, np.count_nonzero(listed))]
    rows = []
    for card, name in zip(order, learner.cards.written(learner.live[order]), strict=True):
        rewards = views.records["reward"][views.records["card"] == learner.live[card]]
        seen = {"views": len(rewards), "mean": rewards.mean() if len(rewards) else None}
        rows.append({"id": name, "first": first[card], "listed": listed[card], **seen})
    return rows
