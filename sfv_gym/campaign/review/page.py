"""The status page: the decision, what was earned over time, and the best cards."""

from __future__ import annotations

import math
import shlex
import time
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from sfv_gym.campaign.review.status import Review
from sfv_gym.campaign.views import NO_CARD
from sfv_gym.core.files import PathLike, atomic_write
from sfv_gym.pages.drawing import BLUE, GREY, new_axes, picture, short
from sfv_gym.pages.rendering import render
from sfv_gym.stats.arrays import Floats

_BEST_CARDS = 10


def write_page(path: PathLike, folder: Path, review: Review) -> None:
    gains, served = review.gains, review.gains.served
    contrast, points = served.over_random(), []
    for period, end in enumerate(np.bincount(served.periods).cumsum()):
        if (gain := contrast.lift(range(period, period + 1)))["high"] < math.inf:
            points.append([served.views.records["view"][end - 1], *gain.values()])
    page = render(
        __package__,
        "status.html.j2",
        folder=folder,
        quoted=shlex.quote(str(folder)),
        date=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(time.time())),
        review=review,
        curve=points and picture(partial(_curve, np.array(points), review.reward)),
        cards=_best_cards(review) if review.model.chooser.informed and len(gains.top) else [],
    )
    with atomic_write(path) as file:
        file.write(page)


def _curve(points: Floats, reward: str, width: float) -> Figure:
    figure, axes = new_axes(width, "views so far", f"more {short(reward, 20)} a view")
    views, values, _, highs = points.T
    axes.axhline(0, color=GREY)
    axes.errorbar(views, values, highs - values, fmt="o-", color=BLUE, elinewidth=0.8)
    axes.set_xlim(0, 1.05 * views[-1])
    return figure


def _best_cards(review: Review) -> list[dict[str, object]]:
    """The cards that are recommended most, with the share of users who get each first."""
    top, cards = review.gains.top, review.model.cards
    rows, ranks = np.nonzero(top != NO_CARD)
    first, weight = (np.bincount(top[rows, ranks], one) for one in (ranks == 0, 1 / (1 + ranks)))
    order = np.lexsort((-weight, -first))[: min(_BEST_CARDS, np.count_nonzero(weight))]
    return [
        {"id": name, "first": first[card] / len(top), "lift": review.gains.of_card(card)}
        for card, name in zip(order, cards.written(order), strict=True)
    ]
