"""Learned segments for people to read: as text, as a table and as a picture."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sfv_gym.stats.arrays import Bools, Floats
from sfv_gym.stats.trees.node import Node
from sfv_gym.video.problem import Problem

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_CHARACTER = 0.08  # inches, at the picture's font size
Box = dict[int, tuple[float, float]]


@dataclass(frozen=True)
class Segment:
    """Who is in it, and what they get. Cards are named by id where they have one, best first.

    `surviving` are the cards that may yet be near-best; the set may add some that are tolerable.
    `epoch` is None for agents without epochs.
    """

    rule: str
    share: float
    samples: int
    epoch: int | None
    surviving: list[str]
    recommended: list[str]


@dataclass(frozen=True, eq=False)
class Segments:
    """`print` it, or call `table()` or `figure()`.

    The leaves of `tree` hold positions in `segments`. `importances` gives each user feature's share
    of the impurity that the cuts remove. `agreement` is the share of explored users whom the rules
    place as the agent does; it is below 1 when the rules summarise a boundary that is not a tree.
    """

    segments: list[Segment]
    importances: dict[str, float]
    agreement: float
    tree: Node[Any]
    feature_names: Sequence[str]

    @classmethod
    def describe(
        cls,
        problem: Problem,
        tree: Node[Any],
        samples: Sequence[float],
        scores: Floats,
        sets: Bools,
        *,
        surviving: Bools | None = None,
        epochs: Sequence[int] | None = None,
        agreement: float = 1.0,
    ) -> Segments:
        """`scores`, `sets` and `surviving` have shape (segments, targets)."""
        features = range(problem.n_user_features)
        names = problem.user_feature_names or [f"feature_{i}" for i in features]
        ids = problem.target_ids or [str(i) for i in range(len(problem.target_cards))]
        boxes = list(_boxes(tree, {}))
        segments = []
        for i, count in enumerate(samples):
            rules = [_rule(box, names) for value, box in boxes if value == i]
            order = np.argsort(-scores[i], kind="stable")
            segments.append(
                Segment(
                    rule=" or ".join(f"({r})" if len(rules) > 1 else r for r in rules)
                    or "no short rule describes them",
                    share=float(count / sum(samples)) if sum(samples) else 1 / len(samples),
                    samples=round(count),
                    epoch=None if epochs is None else epochs[i],
                    surviving=[ids[c] for c in order if surviving is None or surviving[i, c]],
                    recommended=[ids[card] for card in order if sets[i, card]],
                )
            )
        importances = dict(zip(names, tree.importances(len(names)).tolist(), strict=True))
        return cls(segments, importances, agreement, tree, names)

    def records(self) -> list[dict[str, Any]]:
        return [asdict(segment) for segment in self.segments]

    def table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.records())

    def __str__(self) -> str:
        lines = []
        for number, segment in enumerate(self.segments, 1):
            lines += [
                f"Segment {number}: " + segment.rule.replace(") or (", ")\n        or ("),
                f"  {_summary(segment)}",
                f"  recommended: {', '.join(segment.recommended)}",
            ]
        ranked = sorted(self.importances.items(), key=lambda item: -item[1])
        shares = ", ".join(f"{name} {share:.0%}" for name, share in ranked if share > 0)
        lines.append(f"Feature importance: {shares or 'no feature separates the users'}")
        if self.agreement < 1:
            lines.append(
                f"These rules match the agent's boundaries for {self.agreement:.1%} of users."
            )
        return "\n".join(lines)

    def figure(self) -> Figure:
        """The tree, from its root on the left to the segments on the right."""
        from matplotlib import colormaps
        from matplotlib.figure import Figure

        leaves, depth = self.tree.leaves(), _depth(self.tree)
        labels = [_label(number, segment) for number, segment in enumerate(self.segments, 1)]
        # Widths in inches, from the longest text that each part must hold.
        used = [name for name, share in self.importances.items() if share > 0]
        level = _CHARACTER * (max(map(len, used), default=0) + 12)
        boxes = _CHARACTER * (max(map(len, "\n".join(labels).splitlines())) + 2)
        figure = Figure(figsize=(level * (depth + 0.1) + boxes, 0.55 * len(leaves) + 0.2))
        right = depth + boxes / level
        axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.1, right), ylim=(len(leaves), 0))
        axes.set_axis_off()
        plain: dict[str, Any] = {"fontsize": 9, "parse_math": False}

        def draw(node: Node[Any], x: int) -> float:
            if not node.children:
                y = leaves.index(node) + 0.5
                box = {"boxstyle": "round", "fc": colormaps["Pastel1"](node.value % 9), "lw": 0}
                axes.plot([x, depth], [y, y], color="0.6", lw=1)
                axes.text(depth + 0.05, y, labels[node.value], va="center", bbox=box, **plain)
                return y
            top, bottom = (draw(child, x + 1) for child in node.children)
            axes.plot([x + 1, x, x, x + 1], [top, top, bottom, bottom], color="0.6", lw=1)
            for y, bounds in ((top, (-math.inf, node.cut)), (bottom, (node.cut, math.inf))):
                rule = _rule({node.feature: bounds}, self.feature_names)
                axes.text(x + 0.03, y - 0.04, rule, va="bottom", **plain)
            return (top + bottom) / 2

        draw(self.tree, 0)
        return figure


def _label(number: int, segment: Segment) -> str:
    cards = ", ".join(segment.recommended[:5]) + ", …" * (len(segment.recommended) > 5)
    return f"Segment {number}: {_summary(segment)}\n{cards}"


def _summary(segment: Segment) -> str:
    epoch = "" if segment.epoch is None else f"epoch {segment.epoch}, "
    return (
        f"{segment.samples:,} samples ({segment.share:.0%}), {epoch}"
        f"{len(segment.surviving)} cards surviving"
    )


def _depth(node: Node[Any]) -> int:
    return max((1 + _depth(child) for child in node.children), default=0)


def _boxes(node: Node[Any], box: Box) -> Iterator[tuple[Any, Box]]:
    """Each leaf's value, and the range of every feature that is cut on the way to it."""
    if not node.children:
        yield node.value, box
        return
    low, high = box.get(node.feature, (-math.inf, math.inf))
    yield from _boxes(node.children[0], {**box, node.feature: (low, min(high, node.cut))})
    yield from _boxes(node.children[1], {**box, node.feature: (max(low, node.cut), high)})


def _rule(box: Box, names: Sequence[str]) -> str:
    conditions = []
    for feature, (low, high) in box.items():
        if high == math.inf:
            conditions.append(f"{names[feature]} > {_number(low)}")
        else:
            above = "" if low == -math.inf else f"{_number(low)} < "
            conditions.append(f"{above}{names[feature]} <= {_number(high)}")
    return " and ".join(conditions) or "all users"


def _number(value: float) -> str:
    """Four significant digits, or more for a large number such as a year or a timestamp."""
    return f"{value:.4g}" if abs(value) < 1_000 else f"{value:.1f}"
