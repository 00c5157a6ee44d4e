"""What can be named in an experiment."""

from __future__ import annotations

from sfv_gym.bench.experiment.reading import presets, read_file
from sfv_gym.core.discovery import registered_agents
from sfv_gym.video.worlds.presets import PRESETS


def catalogue() -> dict[str, dict[str, str]]:
    """Everything that `sfv-gym list` shows.

    Returns:
        The `presets` and `worlds` with their descriptions, and the `agents` with their classes.

    Examples:
        >>> from sfv_gym.bench import catalogue
        >>> catalogue()["agents"]["AAT"]
        'agents:AAT'
    """
    worlds = {name: description for name, (description, _) in PRESETS.items()}
    return {
        "presets": {name: read_file(path)["description"] for name, path in presets().items()},
        "worlds": worlds | {"openml:ID": "the classification table of that number, from OpenML"},
        "agents": dict(sorted(registered_agents().items())),
    }
