"""Lengths in the problem's own features, for rules whose constants depend on ‖θ‖."""

from __future__ import annotations

import numpy as np

from sfv_gym.stats.arrays import Floats
from sfv_gym.stats.span import Span


def feature_map(span: Span) -> Floats:
    """M such that Mθ is the shortest preference, in the given features, equal to a whitened θ."""
    unseen = np.linalg.qr(span.blind / span.scale[:, None])[0]
    return np.asarray(span.whitener - unseen @ (unseen.T @ span.whitener))
