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
def _controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_thread() -> Iterator[None]:
    """A context manager, and when called a decorator."""
    with _controller().limit(limits=1):
        yield
