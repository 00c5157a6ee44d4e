"""Worker processes: started when needed, reused, and replaced when an agent takes one down."""

from __future__ import annotations

import json
import os
import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from typing import Any

from sfv_gym.bench.job import Job, Supplies
from sfv_gym.bench.manifest import Record
from sfv_gym.bench.worker import REPLY, end_worker

# Takes jobs, and yields their records as they finish.
Backend = Callable[[Sequence[Job]], Iterator[Record]]

# A fresh interpreter, unlike multiprocessing, does not run the caller's script again.
_START = "import sys; sys.path[:] = sys.argv[1:]; from sfv_gym.bench.worker import serve; serve()"
_THREAD_LIMITS = ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "VECLIB_MAXIMUM", "NUMEXPR_NUM")
_ENVIRONMENT = {f"{name}_THREADS": "1" for name in _THREAD_LIMITS} | {"PYTHONHASHSEED": "0"}


class Crew:
    """Has a worker for each thread that calls `run`. They end with `dismiss`, or with the crew."""

    def __init__(self, supplies: Supplies) -> None:
        self._supplies = supplies
        self._workers: dict[int, _Worker] = {}
        self._hiring = threading.Lock()
        self.dismiss = weakref.finalize(self, _stop_all, self._workers, self._hiring)

    def __reduce__(self) -> tuple[type[Crew], tuple[Supplies]]:
        """A copy on another machine starts workers of its own."""
        return Crew, (self._supplies,)

    def run(self, job: Job) -> Record:
        """The job's record. If its worker dies it gets one more, as the cause may lie elsewhere."""
        for _ in range(2):
            worker = self._worker()
            try:
                return dict(worker.ask(job))
            except _Died as death:
                status, stack = death.args
            if stack.startswith("Timeout"):
                return job.failure(f"It ran past the time limit of {job.time_limit:g} s", stack)
        how = f"signal {-status}" if status < 0 else f"exit status {status}"
        return job.failure(f"Its worker died, with {how}", stack)

    def _worker(self) -> _Worker:
        with self._hiring:
            if not self.dismiss.alive:
                raise InterruptedError("The workers have been dismissed")
            worker = self._workers.get(threading.get_ident())
            if worker and not worker.stopped:
                return worker
            worker = self._workers[threading.get_ident()] = _Worker()
        try:
            code = worker.ask(self._supplies)
        except _Died as death:
            raise ChildProcessError(f"A worker could not start (status {death.args[0]})") from None
        if code != self._supplies.code:
            worker.stop()
            raise ValueError(
                "A worker's copy of sfv-gym differs from the one that planned the experiment: "
                "install the same one on every machine, and leave it unchanged during a run"
            )
        return worker


@contextmanager
def local_backend(supplies: Supplies, workers: int) -> Iterator[Backend]:
    crew, threads = Crew(supplies), ThreadPoolExecutor(workers)

    def execute(jobs: Sequence[Job]) -> Iterator[Record]:
        for future in as_completed([threads.submit(crew.run, job) for job in jobs]):
            yield future.result()

    try:
        yield execute
    finally:
        crew.dismiss()
        threads.shutdown(cancel_futures=True)


class _Died(Exception):
    """Its arguments are the worker's exit status and its last stack."""


class _Worker:
    def __init__(self) -> None:
        self.stopped = False
        self.process = subprocess.Popen(
            [sys.executable, "-u", "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ENVIRONMENT,
            start_new_session=True,  # Ctrl-C is for the parent, and is no failure of a run
        )

    def ask(self, request: object) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        with suppress(BrokenPipeError):
            pickle.dump(request, self.process.stdin, pickle.HIGHEST_PROTOCOL)
            self.process.stdin.flush()
        last_words = []
        for line in self.process.stdout:
            if line.startswith(REPLY) and line.endswith(b"\n"):
                return json.loads(line.removeprefix(REPLY))
            last_words.append(line.decode(errors="replace"))
        self.stop()
        raise _Died(self.process.wait(), "".join(last_words).strip())

    def stop(self) -> None:
        if not self.stopped:
            self.stopped = True
            with suppress(BrokenPipeError), self.process:
                end_worker(self.process.pid)


def _stop_all(workers: dict[int, _Worker], hiring: threading.Lock) -> None:
    with hiring:
        for worker in workers.values():
            worker.stop()
