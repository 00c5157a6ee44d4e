"""Matplotlib figures in one style, drawn at the width at which they are read."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

WIDE = 7.2  # inches: a journal's page
NARROW = 3.6  # inches: a phone's screen, less the page's margins
# Okabe and Ito's palette for colour-blind readers.
BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#b0b7c0"
_STYLE: dict[Any, Any] = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "figure.constrained_layout.hspace": 0.06,
    "figure.constrained_layout.wspace": 0.04,
    "grid.color": "0.9",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4.5,
    "text.parse_math": False,  # a $ in a user's name is a dollar
    "figure.dpi": 200,
    "pdf.fonttype": 42,  # TrueType: publishers refuse the default, Type 3
    "svg.fonttype": "none",  # the browser's fonts draw the letters that Matplotlib's lack
    "svg.hashsalt": "sfv-gym",  # the same figure gives the same file
}
_COMPACT = EngFormatter(sep="")


class Picture(NamedTuple):
    """A figure as SVG for a phone and, unless that one serves both, for a wide screen."""

    narrow: bytes
    wide: bytes | None = None


def picture(draw: Callable[[float], Figure], *, wide: bool = True) -> Picture:
    """What `draw` makes of each width, in inches, so that no label shrinks on a phone.

    A figure that is not `wide` is drawn once, and may stand beside another on a wide screen.
    """
    with drawing():
        widths = (NARROW, WIDE) if wide else (NARROW,)
        return Picture(*(figure_file(draw(width), "svg") for width in widths))


@contextmanager
def drawing() -> Iterator[None]:
    """The style of every report, whatever the user's own settings of Matplotlib are."""
    with style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def figure_file(figure: Figure, suffix: str) -> bytes:
    """The figure as `"svg"`, `"pdf"` or `"png"`. Call it within `drawing()`."""
    file = io.BytesIO()
    figure.savefig(file, format=suffix, metadata={"Date": None} if suffix == "svg" else None)
    figure.set_layout_engine("none")  # another format keeps this layout, which is slow to find
    return file.getvalue()


def new_axes(width: float, x_label: str, y_label: str, height: float = 2.6) -> tuple[Figure, Axes]:
    """A figure of one panel, with few and short numbers on its axes."""
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(brief)
    return figure, axes


def brief(value: float, _place: float = 0) -> str:
    """0.25, 250 or 2.5k, so that the labels of a narrow panel do not overlap."""
    return _COMPACT(value) if abs(value) >= 1_000 else f"{round(value, 9) + 0:.9g}"


def short(name: str, limit: int) -> str:
    """`name` on one line, without its middle if it has more than `limit` characters."""
    text = "".join(c if c.isprintable() else " " for c in name)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"
