"""Text and pictures of an exploration so far. They show what agents saw, never the truth."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sfv_gym.stats.arrays import Floats, Ints
from sfv_gym.stats.least_squares import Tally
from sfv_gym.video.problem import Problem

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PERIODS = 40  # the budget is cut into this many, to show how the reward moves
_LISTED = 5  # cards named in the text
_BARS = "▁▂▃▄▅▆▇█"


class Display:
    """Totals of one episode's steps, by card and by period of the budget."""

    def __init__(self, problem: Problem, budget: int) -> None:
        self._ids, self._budget = problem.explore_ids, budget
        self._period = math.ceil(budget / _PERIODS)
        self._cards, self._periods = Tally.empty(len(problem.explore_cards)), Tally.empty(_PERIODS)
        self._steps = 0

    def add_one(self, card: int, reward: float) -> None:
        """Count the next step."""
        for tally, place in (self._cards, card), (self._periods, self._steps // self._period):
            tally.counts[place] += 1
            tally.sums[place] += reward
        self._steps += 1

    def add(self, shown: Ints, rewards: Floats) -> None:
        """Count the next steps."""
        self._cards.add(shown, rewards)
        self._periods.add((self._steps + np.arange(len(shown))) // self._period, rewards)
        self._steps += len(shown)

    def render(self, mode: str | None) -> str | NDArray[np.uint8]:
        return self._text() if mode == "ansi" else self._picture()

    def _headline(self) -> str:
        counts = self._cards.counts
        mean = f", mean reward {self._cards.sums.sum() / self._steps:.3g}" if self._steps else ""
        return (
            f"{self._steps:,} of {self._budget:,} users served, "
            f"{np.count_nonzero(counts):,} of {len(counts):,} cards shown{mean}"
        )

    def _text(self) -> str:
        if not self._steps:
            return self._headline() + "\n"
        trend = _means(self._periods)[self._periods.counts > 0]
        heights = (trend - trend.min()) / (np.ptp(trend) or 1.0) * (len(_BARS) - 1)
        bars = "".join(_BARS[round(height)] for height in heights)
        lines = [
            self._headline(),
            f"reward over time  {bars}  ({trend.min():.3g} to {trend.max():.3g})",
            f"{'most shown':<24}{'times':>10}{'mean reward':>14}",
        ]
        counts, means = self._cards.counts, _means(self._cards)
        for card in np.argsort(-counts, kind="stable")[: min(_LISTED, np.count_nonzero(counts))]:
            # repr keeps control characters in an id from reaching the terminal.
            name = repr(self._ids[card]) if self._ids else f"card {card}"
            lines.append(f"{name:<24.24}{counts[card]:>10,.0f}{means[card]:>14.3g}")
        return "\n".join(lines) + "\n"

    def _picture(self) -> NDArray[np.uint8]:
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        figure = Figure(figsize=(9.6, 3.6), dpi=100)
        canvas: Any = FigureCanvasAgg(figure)
        figure.suptitle(self._headline())
        figure.subplots_adjust(left=0.085, right=0.98, bottom=0.15, top=0.81, wspace=0.33)
        panels = (self._draw_coverage, self._draw_yield, self._draw_trend)
        for draw, axes in zip(panels, figure.subplots(1, 3), strict=True):
            axes.spines[["top", "right"]].set_visible(False)
            axes.locator_params(nbins=5)
            draw(axes)
        canvas.draw()
        return np.array(canvas.buffer_rgba())[..., :3].copy()

    def _draw_coverage(self, axes: Axes) -> None:
        counts = self._cards.counts
        shown = np.flatnonzero(counts)
        axes.vlines(shown, 0, counts[shown], linewidth=max(0.8, 120 / max(len(counts), 8)))
        axes.set(title="What was explored", xlabel="card", ylabel="times shown")
        axes.set(xlim=(-0.5, len(counts) - 0.5), ylim=(0, 1.05 * max(counts.max(), 1)))
        axes.locator_params(integer=True)

    def _draw_yield(self, axes: Axes) -> None:
        axes.plot(self._cards.counts, _means(self._cards), "o", markersize=3.5, alpha=0.5)
        axes.set(title="What each card yielded", xlabel="times shown", ylabel="mean reward")
        axes.set(xscale="log", xlim=(0.7, 1.4 * max(self._cards.counts.max(), 10)))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.minorticks_off()

    def _draw_trend(self, axes: Axes) -> None:
        ends = self._periods.counts.cumsum()
        axes.plot(ends, _means(self._periods), ".-", color="tab:orange", clip_on=False)
        axes.set(title="Reward over time", xlabel="users served", ylabel="mean reward")
        axes.set_xlim(0, self._budget)


def _means(tally: Tally) -> Floats:
    """NaN where nothing was counted."""
    return tally.sums / np.where(tally.counts > 0, tally.counts, np.nan)
