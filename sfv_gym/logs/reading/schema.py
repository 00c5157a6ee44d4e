"""`LogSchema`: what each column of a log and of its feature tables means."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from sfv_gym.core.files import PathLike
from sfv_gym.logs.options import CONTEXTS
from sfv_gym.stats.arrays import Floats
from sfv_gym.tables import Encoding, Schema, Source
from sfv_gym.tables.editable import Editable
from sfv_gym.video.worlds.world import World


@dataclass(frozen=True, kw_only=True)
class LogSchema(Editable):
    """All that is decided about a log's columns before it is fitted. It is plain data.

    `infer_log_schema` makes one. Print it, save it, edit the file, and pass it to `fit_world`.

    Attributes:
        user_id: The column that names the user, or None if each row is a user of its own.
        card_id: The column that names the card.
        reward: The column of rewards.
        propensity: The column with the probability that the card was shown, if there is one.
        event: A timestamp or an event id, with which two equal rows cannot be two views.
        time: The column with the time of each view, for which the fit adjusts.
        position: The column with each view's position in the feed, for which the fit adjusts.
        arm: The column with each view's arm of an experiment, for which the fit adjusts.
        decimal: The decimal mark of the rewards and propensities, where it is in doubt.
        users: How the users' columns become features.
        cards: How the cards' columns become features.
    """

    user_id: str | None
    card_id: str
    reward: str
    propensity: str | None = None
    event: str | None = None
    time: str | None = None
    position: str | None = None
    arm: str | None = None
    decimal: str | None = None
    users: Schema
    cards: Schema

    @classmethod
    def of(cls, world: World | PathLike) -> LogSchema:
        """The schema with which a world was fitted.

        Args:
            world: A fitted world, or its path.

        Returns:
            The schema, with which a later log gets the same features.

        Raises:
            ValueError: If the world was not fitted to a log by this release or a later one.
        """
        return cls.from_dict(fitted_part(world, "schema"))

    @property
    def context(self) -> dict[str, str]:
        """The `time`, the `position` and the `arm`, where there is a column for them."""
        return {role: name for role in CONTEXTS if (name := getattr(self, role))}

    @property
    def lenient(self) -> LogSchema:
        """The same encoding, which refuses no table for its unknown levels."""
        users, cards = (
            replace(one, features=[replace(feature, shares={}) for feature in one.features])
            for one in (self.users, self.cards)
        )
        return replace(self, users=users, cards=cards)

    @staticmethod
    def _nested(saved: Any) -> dict[str, object]:
        return {name: Schema.from_dict(saved[name]) for name in ("users", "cards")}

    def __str__(self) -> str:
        named = [f"{role}: {name}" for role, name in vars(self).items() if isinstance(name, str)]
        return "\n".join(named) + f"\n\nUser columns\n{self.users}\n\nCard columns\n{self.cards}"


def encode_users(world: World | PathLike, users: Source, *, encoding: Encoding = None) -> Floats:
    """New users' raw columns as the features of a fitted world.

    Args:
        world: A fitted world, or its path.
        users: A data frame or a path. Its columns are found by name.
        encoding: That of a text file that is not UTF-8.

    Returns:
        The features, shape (rows, user features).

    Raises:
        ValueError: If a column is missing, or the world was not fitted to a log.
    """
    return _features(world, "user").encode(users, "user table", encoding=encoding)


def encode_cards(world: World | PathLike, cards: Source, *, encoding: Encoding = None) -> Floats:
    """New cards' raw columns as the features of a fitted world.

    Args:
        world: A fitted world, or its path.
        cards: A data frame or a path. Its columns are found by name.
        encoding: That of a text file that is not UTF-8.

    Returns:
        The features, shape (rows, card features).

    Raises:
        ValueError: If a column is missing, or the world was not fitted to a log.
    """
    return _features(world, "card").encode(cards, "card table", encoding=encoding).astype(float)


def fitted_part(world: World | PathLike, name: str) -> Any:
    """What `fit_world` recorded under `name`."""
    source = _loaded(world).source
    if name not in source:
        raise ValueError(f"This world has no {name}: make one with sfv-gym fit, or fit_world")
    return source[name]


def _loaded(world: World | PathLike) -> World:
    return world if isinstance(world, World) else World.load(world)


def _features(world: World | PathLike, role: str) -> Schema:
    world = _loaded(world)
    if "encodings" not in world.source:
        return Schema.from_dict(fitted_part(world, "schema")[f"{role}s"])
    schema = Schema.from_dict(world.source["encodings"][role])  # a world of format 1
    features = [replace(f, kind="digits") if f.kind == "category" else f for f in schema.features]
    return replace(schema, features=features)
