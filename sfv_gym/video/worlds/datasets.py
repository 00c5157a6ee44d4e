"""Worlds from the classification tables that scikit-learn ships or fetches."""

from __future__ import annotations

from typing import Any

from sfv_gym.video.worlds.world import World

_DIGITS_BUDGET = 3_000  # after which the best learners still differ


def digits(seed: int = 0, right: float = 1, wrong: float = 0, one_pass: bool = False) -> World:
    """Alpaydin and Kaynak's handwritten digits. The arguments are those of `World.from_labels`."""
    from sklearn.datasets import load_digits

    options: dict[str, Any] = {"right": right, "wrong": wrong, "one_pass": one_pass}
    options["budget"] = None if one_pass else _DIGITS_BUDGET
    features, labels = load_digits(return_X_y=True, as_frame=True)
    return World.from_labels(features, labels, seed=seed, name="digits", **options)


def openml(
    number: int, seed: int = 0, right: float = 1, wrong: float = 0, one_pass: bool = False
) -> World:
    """OpenML's table of this number, through scikit-learn's cache. Gaps get the median."""
    import pandas as pd
    from sklearn.datasets import fetch_openml

    name = f"openml:{number}"
    try:
        data = fetch_openml(data_id=number, as_frame=True)
    except OSError as error:
        raise ValueError(
            f"{name} is not in scikit-learn's cache, and could not be downloaded ({error}). "
            "Run this once with a network connection, or use the world digits, which needs none"
        ) from error
    if data.target is None or pd.api.types.is_float_dtype(data.target):
        raise ValueError(f"{name} is not a classification table: its target is not a class")
    features = pd.DataFrame(data.data).dropna(axis=1, how="all")
    features = features.fillna(features.select_dtypes("number").median())
    options: dict[str, Any] = {"right": right, "wrong": wrong, "one_pass": one_pass}
    return World.from_labels(features, data.target, seed=seed, name=name, **options)
