"""Segments of any shape: a gate over the users, and one regression for each segment.

`search` chooses the number of segments and the kind of gate, `experts` fits each choice, and
`shrinkage` gives the final posterior. `model` puts them together.
"""

from sfv_gym.stats.mixture.model import Mixture, fit_mixture

__all__ = ["Mixture", "fit_mixture"]
