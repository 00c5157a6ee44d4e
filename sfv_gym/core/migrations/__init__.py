"""How what earlier releases saved becomes today's records: the one place that knows old names.

A migration is a function from plain data to plain data. It needs none of the old classes.
"""

from sfv_gym.core.migrations import base, community, linear, mixture, results, trees  # noqa: F401
from sfv_gym.core.migrations.registry import from_attributes, upgrade

__all__ = ["from_attributes", "upgrade"]
