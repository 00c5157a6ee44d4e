"""The same pool of workers, on each machine of a Dask cluster."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sfv_gym import __version__
from sfv_gym.bench.experiment.manifest import RunRecord
from sfv_gym.bench.experiment.plan import Job
from sfv_gym.bench.experiment.snapshot import Snapshot
from sfv_gym.bench.running.pool import Backend, WorkerPool

log = logging.getLogger(__name__)
_CONNECT_SECONDS = 10


@contextmanager
def cluster_backend(snapshots: dict[str, Snapshot], address: str) -> Iterator[Backend]:
    try:
        import distributed
    except ImportError as error:
        raise ValueError(
            "A scheduler needs Dask, the extra `cluster`. In a checkout of sfv-gym, run: "
            'pip install ".[cluster]"'
        ) from error
    dask: Any = distributed
    try:
        dask.comm.get_address_host(address)
    except ValueError as error:
        raise ValueError(f"scheduler must look like tcp://HOST:8786, got {address!r}") from error

    with dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False) as client:
        if not client.nthreads():
            log.info("Waiting for a worker to join the scheduler at %s", address)
        # As a task's result the pool is rebuilt if its machine is lost, which scattered data is
        # not. Dask drops it once this client is gone, and its workers then end.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            pool = client.submit(WorkerPool, snapshots, __version__, pure=False)

        def execute(jobs: Sequence[Job]) -> Iterator[RunRecord]:
            futures = client.map(WorkerPool.run, [pool] * len(jobs), jobs, pure=False)
            waiting = dict(zip(futures, jobs, strict=True))
            for future, outcome in dask.as_completed(
                futures, loop=client.loop, with_results=True, raise_errors=False
            ):
                try:
                    yield outcome if isinstance(outcome, dict) else future.result()
                except dask.KilledWorker as error:
                    yield waiting[future].failure("Each Dask worker that ran it died", str(error))
                future.release()  # or losing its machine would run it again

        try:
            yield execute
        except dask.CancelledError as error:
            raise ConnectionError(f"The scheduler at {address} was lost: {error}") from error
