"""Worlds by name or by path."""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from pathlib import Path

from sfv_gym.core.files import PathLike
from sfv_gym.core.validation import one_of, real_number, whole_number
from sfv_gym.stats.threads import one_thread
from sfv_gym.video import instances
from sfv_gym.video.worlds import datasets
from sfv_gym.video.worlds.synthetic.linear import linear_world
from sfv_gym.video.worlds.synthetic.rough import rough_world
from sfv_gym.video.worlds.world import World

_OPENML = "openml:"
_LINEAR = {
    "clusters": "five k-means segments, with the statistics of Cao and Leng's experiment",
    "boxes": "five segments with axis-parallel boundaries",
    "smooth": "preferences that change gradually from user to user",
    "single": "one kind of user",
}
_ROUGH = {
    "appeal": "card appeal that features only partly show, with heavy and light viewers",
    "clicks": "the cards and users of appeal, with clicks on about 6% of views",
    "view_times": "the cards and users of appeal, with heavy-tailed times and many zeros",
    "drifting": "appeal, with tastes that move gradually to new ones",
    "sudden": "appeal, with tastes that change at once half-way through",
}
# Each preset's description, and the function that builds it. The function's arguments are the
# preset's options, and `seed` if it draws anything.
PRESETS: dict[str, tuple[str, Callable[..., World]]] = {
    **{name: (text, partial(linear_world, name)) for name, text in _LINEAR.items()},
    **{name: (text, partial(rough_world, name)) for name, text in _ROUGH.items()},
    "digits": (
        "1,797 real handwritten digits: a user is an image, a card a digit",
        datasets.digits,
    ),
    "soare": ("Soare's best-card instance: two cards that nearly tie", instances.soare),
    "transductive": (
        "Fiez's best-card instance: half of the targets cannot be shown",
        instances.transductive,
    ),
    "circle": ("the best of 200 cards on a circle", instances.circle),
    "sphere": ("the best of 50 cards on a sphere", instances.sphere),
}


def make_world(
    world: str | PathLike | World = "clusters",
    world_seed: int = 0,
    world_options: Mapping[str, float] | None = None,
) -> World:
    """The world that `gym.make` would use for these arguments.

    Args:
        world: a preset's name, a saved world's path, or a `World`, which is returned as it is.
        world_seed: which world of the preset.
        world_options: the preset's parameters, such as `{"dimension": 10, "angle": 0.1}`.

    Returns:
        The world.

    Raises:
        ValueError: if the name, an option or the file is unknown or wrong.

    Examples:
        >>> from sfv_gym.video import make_world
        >>> make_world("soare", world_options={"dimension": 3}).cards.shape
        (8, 3)
    """
    world_seed = whole_number("world_seed", world_seed, 0)
    if not isinstance(world_options, Mapping | None):
        raise ValueError(f"world_options must be a dict, got {world_options!r}")
    if is_preset(world):
        return _preset(str(world), world_seed, **_checked_options(str(world), world_options or {}))
    if not isinstance(world, str | os.PathLike | World):
        raise ValueError(f"world must be a preset's name, a path or a World, got {world!r}")
    if not isinstance(world, World):
        path = Path(world)
        if not (path.exists() or path.suffix or len(path.parts) > 1):
            one_of("world", str(world), PRESETS)
        world = World.load(path)
    if world_options:
        raise ValueError(f"world_options are for presets, and cannot change {world!r}")
    return world


def is_preset(world: object) -> bool:
    return isinstance(world, str) and (world in PRESETS or world.startswith(_OPENML))


def preset(name: str) -> tuple[str, Callable[..., World]]:
    """The description and the function of a name that `is_preset`."""
    if not name.startswith(_OPENML):
        return PRESETS[name]
    number = name.removeprefix(_OPENML)
    if not number.isdecimal():
        raise ValueError(f"Name an OpenML data set by its number, as in openml:6, got {name!r}")
    return f"OpenML's classification table {number}", partial(datasets.openml, int(number))


def _checked_options(name: str, options: Mapping[str, float]) -> Mapping[str, float]:
    known = [option for option in inspect.signature(preset(name)[1]).parameters if option != "seed"]
    if options and not known:
        raise ValueError(f"The preset {name!r} has no world_options, got {dict(options)}")
    for option, value in options.items():
        if one_of(f"option of {name}", option, known) != "one_pass":
            real_number(option, value, -math.inf)
    return options


@lru_cache(maxsize=4)
def _preset(name: str, seed: int, **options: float) -> World:
    build = preset(name)[1]
    if "seed" in inspect.signature(build).parameters:
        options["seed"] = seed
    with one_thread():
        return build(**options)
