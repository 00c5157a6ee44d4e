"""Keeping linear algebra on one thread.

Our matrices are small, so NumPy's and SciPy's thread pools only get in each other's way. One
thread also makes results the same on any number of cores.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController


@cache
def _libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def one_thread() -> Iterator[None]:
    """A context manager, and when called a decorator."""
    # The controller's own `limit` gathers a report each time, which outlasts a small review.
    before = [(x, threads) for x in _libraries() if (threads := x.get_num_threads()) != 1]
    for library, _ in before:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, threads in before:
            library.set_num_threads(threads)
