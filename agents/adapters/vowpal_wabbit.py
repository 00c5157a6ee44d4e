"""Vowpal Wabbit's contextual bandit as an agent."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agents.adapters.base import Adapter, optional_library
from agents.baselines.card_means import Units
from sfv_gym import Problem
from sfv_gym.core.validation import whole_number
from sfv_gym.stats.arrays import Bools, Floats, Ints
from sfv_gym.stats.samples import Samples

# Up to this many cards, ids are centred one-hot columns, with which each view teaches every card.
# On digits that raises the lift from 0.87 to 0.92. More cards would make it slow.
_MOST_CONTRASTS = 64


class VowpalWabbit(Adapter):
    """Vowpal Wabbit's `--cb_explore_adf`, with the cards as its actions.

    The namespace `u` holds the user's features, `c` the card's, and `i` the card's id where
    targets can be shown. Where cards have two features or fewer, the id is in `c`, so that
    `-q uc` personalises. Feedback may come late and without its probability, so every view is
    learned with weight 1, as SquareCB does. It never stops by itself.

    Args:
        problem: The cards and the goal. Cards may have ids alone.
        arguments: Vowpal Wabbit's options for exploring and learning. They replace the default.
        seed: Fixes its draws.
        candidates: How many random cards are offered for each arriving user.

    Raises:
        ModuleNotFoundError: The extra `vowpalwabbit` is not installed.
        ValueError: Vowpal Wabbit refuses `arguments`.

    Examples:
        >>> import gymnasium as gym
        >>> from agents.adapters import VowpalWabbit
        >>> problem = gym.make("SFVTransductive-v0", world="appeal").unwrapped.problem
        >>> agent = VowpalWabbit(problem, "--epsilon 0.2 -q uc", seed=0)
    """

    growth = 1.02  # it learns view by view, so small batches cost little

    def __init__(
        self,
        problem: Problem,
        arguments: str = "--squarecb -q uc",
        *,
        seed: int | None = None,
        candidates: int = 32,
    ) -> None:
        super().__init__(problem, seed=seed)
        if not isinstance(arguments, str):
            raise ValueError(f"arguments must be text, such as '--epsilon 0.2', got {arguments!r}")
        self.arguments, self.candidates = arguments, whole_number("candidates", candidates)
        self._seed = int(self.rng.integers(2**31))
        self._lines = self._card_lines(self._cards)
        self.workspace = self._open()

    def _train(self, samples: Samples) -> None:
        if not self._trained:
            self.workspace = self._open()
        new = samples[self._trained :]
        for user, card, reward in zip(new.users, new.shown, new.rewards, strict=True):
            self.workspace.learn([_user_line(user), f"0:{-reward:.6g}:1 {self._lines[card]}"])

    def _explore(self, users: Floats, allowed: Bools) -> Ints:
        picks = self._candidates(allowed, self.candidates)
        offers = [row[mask[row]] for row, mask in zip(picks, allowed, strict=True)]
        shown = []
        for offer, (chances, _) in zip(offers, self._ask(users, self._lines, offers), strict=True):
            totals = np.cumsum(chances)
            shown.append(offer[np.searchsorted(totals, self.rng.random() * totals[-1], "right")])
        return np.array(shown)

    def _score(self, users: Floats, cards: Floats) -> Floats:
        offers = [np.arange(len(cards))] * len(users)
        answers = self._ask(users, self._card_lines(cards), offers)
        costs = [[card.get_partial_prediction() for card in offer] for _, offer in answers]
        return -np.array(costs)

    def _ask(
        self, users: Floats, lines: list[str], offers: Sequence[Ints]
    ) -> Iterator[tuple[list[float], list[Any]]]:
        """Each user's probabilities, and the examples, which hold their predicted costs.

        Each card is parsed once, which is ten times faster than once for each user.
        """
        used = np.unique(np.concatenate(offers)).tolist()
        parsed = dict(zip(used, self.workspace.parse([lines[i] for i in used]), strict=True))
        for user, offer in zip(users, offers, strict=True):
            shared = self.workspace.parse(_user_line(user))
            cards = [parsed[i] for i in offer.tolist()]
            yield self.workspace.predict(shared + cards), cards
            self.workspace.finish_example(shared)
        self.workspace.finish_example(list(parsed.values()))

    def _card_lines(self, cards: Floats) -> list[str]:
        rows, features, place = self._lookup.rows(cards), self._card_units.of(cards), " |i"
        if self._by_id and len(self._cards) <= _MOST_CONTRASTS:
            ids = np.eye(len(self._cards))
            features = np.hstack([features, Units(ids).of(ids)[rows] * (rows[:, None] >= 0)])
        elif self._by_id:
            place = ""
        named = self._lookup.target_rows.max() >= 0
        return [
            f"|c {_features(card)}" + (f"{place} card{row}" if named and row >= 0 else "")
            for card, row in zip(features, rows, strict=True)
        ]

    def _open(self, *saved: str) -> Any:
        """A new workspace, unless the arguments `saved` name a model, which has its own seed."""
        library = optional_library("vowpalwabbit", "VowpalWabbit")
        fixed = ["--cb_explore_adf", "--quiet", *(saved or ("--random_seed", str(self._seed)))]
        try:
            return library.Workspace(arg_list=[*fixed, *shlex.split(self.arguments)])
        except RuntimeError as error:
            raise ValueError(f"Vowpal Wabbit refuses {self.arguments!r}: {error}") from error

    def __getstate__(self) -> dict[str, Any]:
        """A workspace can be neither copied nor pickled, but it can write its model."""
        with tempfile.TemporaryDirectory() as folder:
            self.workspace.save(Path(folder, "model"))
            return vars(self) | {"workspace": Path(folder, "model").read_bytes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model").write_bytes(state["workspace"])
            model = str(Path(folder, "model"))
            self.workspace = self._open("-i", model, "--preserve_performance_counters")


def _user_line(user: Floats) -> str:
    return f"shared |u {_features(user)}"


def _features(values: Floats) -> str:
    return " ".join(f"f{i}:{value:.6g}" for i, value in enumerate(values.tolist()) if value)
