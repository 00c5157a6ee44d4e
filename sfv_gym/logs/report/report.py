"""`FitReport`: whether a fitted world can be trusted, and why."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

from sfv_gym.core.files import PathLike
from sfv_gym.logs.models.context import Influence
from sfv_gym.logs.models.selection import HeldOut
from sfv_gym.logs.reading.schema import fitted_part
from sfv_gym.logs.reading.views import Reading
from sfv_gym.logs.report import layout
from sfv_gym.logs.report.comparison import Measure, Resemblance
from sfv_gym.logs.report.findings import Findings
from sfv_gym.logs.report.profiles import Profile
from sfv_gym.video.worlds.world import World


class FitReport(Findings):
    """Whether a fitted world can be trusted, and why. `print(report)` shows it.

    `trust`, `verdict` and `caveats` are the conclusions. The attributes hold the facts behind them.

    Attributes:
        reward: The reward's column.
        model: The kind of world: `effects`, `table` or `linear`.
        link: How levels and card effects combine: `odds` for clicks, `scale` or `shift`.
        method: How the segments were found.
        reading: What became of the rows.
        n_users: The number of users in the fit.
        n_cards: The number of cards in the world.
        n_unseen: How many of those have no row in the log.
        known: The share of the variance between cards that the log settles, or of a table's cells.
        held_out: What levels, cards and tastes each explain of held-out users' rewards.
        tried: What tastes added in each segmentation that was tried.
        context: For the columns of time, position and arm, whether the fit `adjusted` for them.
        resemblance: The world beside held-out rows. None for a table or a world of format 1.
        segments: Each segment's profile, the largest first.
        columns: For `user` and `card`, what became of each column.
        scenarios: How many cards each scenario can show.
        noise: The standard deviation of a reward, in the world's unit.
        budget_called_for: The views that the noise calls for, by a rule of thumb.
        budget: The world's default number of views.
        inputs: The tables, and the options that were given.
    """

    @classmethod
    def of(cls, world: World | PathLike) -> FitReport:
        """The report that is saved in a world.

        Args:
            world: A fitted world, or its path.

        Returns:
            The report.

        Raises:
            ValueError: If the world was not fitted to a log.
        """
        saved = fitted_part(world, "report")
        saved = dict(saved) if "model" in saved else _from_format_1(saved)
        if alike := saved.get("resemblance"):
            measures = [Measure(**measure) for measure in alike["measures"]]
            saved["resemblance"] = Resemblance(measures, alike["card_means"])
        saved["reading"] = Reading(**saved["reading"])
        saved["held_out"] = HeldOut(**saved["held_out"])
        saved["context"] = {name: Influence(**x) for name, x in saved.get("context", {}).items()}
        saved["segments"] = [Profile(**segment) for segment in saved["segments"]]
        return cls(**saved)

    def next_step(self, path: PathLike = "world.npz") -> str:
        """What to run next.

        Args:
            path: Where the world is saved.

        Returns:
            A command, or advice if the world is of no use.
        """
        if self.trust == "no":
            return "sfv-gym fit, with a longer log or another --reward"
        return f"sfv-gym bench --world {shlex.quote(str(path))}"

    def to_html(self, path: PathLike = "world.npz") -> str:
        """The report as a page that needs no other file.

        Args:
            path: Where the world is saved, for the command to run next.

        Returns:
            HTML.
        """
        return layout.page(self, self.next_step(path))

    def to_text(self, path: PathLike = "world.npz") -> str:
        """The report as it is printed.

        Args:
            path: Where the world is saved, for the command to run next.

        Returns:
            Lines of plain text.
        """
        return layout.text(self, self.next_step(path))

    def __str__(self) -> str:
        return self.to_text()


def _from_format_1(old: Mapping[str, Any]) -> dict[str, Any]:
    """Those fits were all linear, had no user levels, and held notes on the rows apart."""
    reading = dict(old["reading"])
    reading["dropped"] = {**reading["dropped"], "too little total reward": old["filtered"]}
    unused = [f"These columns are not features: {', '.join(old['unused'])}."] * bool(old["unused"])
    reading["notes"] = [old["filter_note"], *reading["notes"], *unused]
    segments = [{k: v for k, v in one.items() if k != "shifted"} for one in old["segments"]]
    same = {name: old[name] for name in old.keys() & FitReport.__dataclass_fields__}
    return same | {"reading": reading, "segments": segments, "n_cards": old["n_distinct_cards"]}
