"""A run's history as a view log."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sfv_gym.core.validation import indices
from sfv_gym.stats.arrays import distinct_rows
from sfv_gym.video.problem import Problem

if TYPE_CHECKING:
    import pandas as pd

    from sfv_gym.core.running import History


def history_frame(history: History | None, problem: Problem) -> pd.DataFrame:
    """A run's steps as a table. Saved with `to_csv(path, index=False)`, it is a log for `fit`.

    Args:
        history: the `history` of the result of `run(..., history=True)`.
        problem: the problem of that run.

    Returns:
        One row a step: `step`, `user_id`, `card_id`, `reward`, then user and card features by name.
        Users with equal features share an id. A feature whose name is taken gets `user_` or `card_`
        in front.

    Raises:
        ValueError: if the run kept no history, or it does not fit `problem`.
    """
    import pandas as pd

    if history is None:
        raise ValueError("history is None: call run(..., history=True) to keep the steps")
    steps = len(history.rewards)
    users = problem.check_users(history.observations if steps else [])
    shown = indices("the history's actions", history.actions, len(problem.explore_cards), steps)
    columns = {
        "step": np.arange(steps),
        "user_id": distinct_rows(users)[1],
        "card_id": np.array(problem.explore_ids, object)[shown] if problem.explore_ids else shown,
        "reward": history.rewards,
    }
    for side, names, table in (
        ("user", problem.user_feature_names, users),
        ("card", problem.card_feature_names, problem.explore_cards[shown]),
    ):
        for position, values in enumerate(table.T):
            name = names[position] if names else f"{side}_feature_{position}"
            while name in columns:
                name = f"{side}_{name}"
            columns[name] = values
    return pd.DataFrame(columns)
