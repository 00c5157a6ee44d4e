"""Text and pictures of an exploration so far. They show what agents saw, never the truth."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sfv_gym.stats.least_squares import Tally
from sfv_gym.video.problem import Problem

_LISTED = 5  # cards named in the text


def frame(mode: str | None, views: Tally, problem: Problem) -> str | NDArray[np.uint8]:
    """One episode's `views`, as text if `mode` is `ansi`, and otherwise as a picture."""
    served, counts = int(views.samples), views.counts
    headline = (
        f"{served:,} of {problem.budget:,} users served, "
        f"{np.count_nonzero(counts):,} of {len(counts):,} cards shown"
    )
    if served:
        headline += f", mean reward {views.sums.sum() / served:.3g}"
    return _text(headline, views, problem) if mode == "ansi" else _picture(headline, views)


def _text(headline: str, views: Tally, problem: Problem) -> str:
    lines, counts = [headline], views.counts
    if counts.any():
        lines.append(f"{'most shown':<24}{'times':>10}{'mean reward':>14}")
    for card in np.argsort(-counts, kind="stable")[: min(_LISTED, np.count_nonzero(counts))]:
        # repr keeps control characters in an id from reaching the terminal.
        name = repr(problem.explore_ids[card]) if problem.explore_ids else f"card {card}"
        lines.append(f"{name:<24.24}{counts[card]:>10,.0f}{views.sums[card] / counts[card]:>14.3g}")
    return "\n".join(lines) + "\n"


def _picture(headline: str, views: Tally) -> NDArray[np.uint8]:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9.6, 3.6), dpi=100)
    figure.suptitle(headline)
    figure.subplots_adjust(left=0.085, right=0.98, bottom=0.15, top=0.81, wspace=0.25)
    explored, yielded = figure.subplots(1, 2)
    for axes in explored, yielded:
        axes.spines[["top", "right"]].set_visible(False)
    n_cards, shown = len(views.counts), np.flatnonzero(views.counts)
    counts = views.counts[shown]

    explored.vlines(shown, 0, counts, linewidth=max(0.8, 120 / max(n_cards, 8)))
    explored.set(title="What was explored", xlabel="card", ylabel="times shown")
    explored.set(xlim=(-0.5 - n_cards / 100, n_cards - 0.5), ylim=(0, 1.05 * counts.max(initial=1)))
    explored.locator_params(nbins=5, integer=True)

    yielded.plot(counts, views.sums[shown] / counts, "o", markersize=3.5, alpha=0.5)
    yielded.set(title="What each card yielded", xlabel="times shown", ylabel="mean reward")
    yielded.set_xlim(0.7, 1.4 * counts.max(initial=10))
    yielded.set_xscale("log")
    yielded.xaxis.set_major_formatter("{x:,.0f}")
    yielded.minorticks_off()

    canvas: Any = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3].copy()
