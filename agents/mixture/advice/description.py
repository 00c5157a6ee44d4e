"""A model's segments for people to read. Personal tastes are summarised by favourite cards."""

from __future__ import annotations

import numpy as np

from agents.mixture.advice.adviser import Adviser, Answers
from agents.mixture.advice.summary import favourites, summarise
from sfv_gym import Problem
from sfv_gym.stats.arrays import Floats
from sfv_gym.video.segments import Segments

_RULE_USERS = 10_000  # the latest users, from whom the rules are drawn
_CELLS = 200_000  # of the latest users' appeals, from which favourites are chosen


def memberships(adviser: Adviser, seen: Floats, users: Floats) -> Floats:
    """Each of `users`' share in each segment of a model that has `seen` those others."""
    model, means = adviser.model, adviser.appeal.means
    if model.n_segments > 1 or not model.personal:
        return model.audience.vectors(users)[:, : model.n_segments]
    vectors = model.audience.vectors(seen[-max(_CELLS // len(means), 200) :])
    scores = vectors @ means.T
    variances = np.take_along_axis(adviser.variances(vectors), scores.argmax(axis=1)[:, None], 1)
    cards = favourites(scores, float(np.sqrt(variances).mean()))
    groups = (model.audience.vectors(users) @ means[cards].T).argmax(axis=1)
    return np.asarray(np.eye(len(cards))[groups])


def described(adviser: Adviser, seen: Floats, problem: Problem, samples: int) -> Segments:
    """Each segment is shown by its typical member."""
    model, users = adviser.model, seen[-_RULE_USERS:]
    shares, vectors = memberships(adviser, seen, users), model.audience.vectors(users)
    groups, n = shares.argmax(axis=1), shares.shape[1]
    counts = np.bincount(groups, minlength=n)
    typical = np.eye(n)[groups].T @ vectors / np.maximum(counts, 1)[:, None]
    if model.audience.gate.sharp or not counts.all():
        typical[:, : model.n_segments] = np.eye(model.n_segments)
    answers = Answers(typical, np.zeros(n), np.arange(n))
    scores = adviser.scores(answers)
    sets = adviser.sets(answers)
    tree, placed = summarise(users, groups)
    agreed = placed == groups
    if model.personal:
        agreed = scores.argmax(axis=1)[placed] == adviser.recommendation(users, None).best
    return Segments.describe(
        problem,
        tree,
        (counts * samples / max(len(users), 1)).tolist(),
        scores,
        sets,
        surviving=adviser.plausible(answers) | sets,
        agreement=float(agreed.mean()) if len(users) else 1.0,
    )
