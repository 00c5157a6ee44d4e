"""Learning off the request path: a process refits and reviews, and a thread adopts its models."""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from sfv_gym.campaign.campaign import Campaign
from sfv_gym.campaign.session import Session

_PAUSE, _REFRESH = 1.0, 0.1  # seconds between looks for new views, and for a new model
# Making and loading a large model slows requests, so learning rests ten times as long as it worked.
_REST, _LONGEST_REST = 10, 10.0  # the second in seconds
_NICE = 10  # where cores are short, requests come first, and learning still goes on
_BUSY = 0.5  # of a core; while the server takes more, learning begins only on idle time
_TURN, _BREAK = 0.0005, 0.015  # seconds for which the thread that loads a model works, and rests


class Learning:
    """Keeps the model of `session` current in a `with` block, or has the `fault` that stops it."""

    def __init__(self, folder: Path, agent: str | None, session: Session) -> None:
        self.fault: str | None = None
        self._campaign, self._session = (folder, agent), session
        self._stopped, self._turn = threading.Event(), threading.Lock()
        self._busy = multiprocessing.RawValue("b")
        self._threads = [threading.Thread(target=x, daemon=True) for x in (self._tend, self._adopt)]

    def __enter__(self) -> "Learning":
        self._start()
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join()
        self._process.kill()  # which loses nothing: the ledger has all that it was learning

    def review(self, page: bool) -> Any:
        """The campaign's status as it is now, or its page. It waits for a refit to end."""
        answer = OSError("The learning process has stopped, and is starting again")
        with self._turn, suppress(EOFError, ConnectionError):
            self._pipe.send(page)
            answer = self._pipe.recv()
        if isinstance(answer, OSError):
            raise answer
        return answer

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        arguments = *self._campaign, theirs, self._busy
        self._process = context.Process(target=_learn, args=arguments, daemon=True)
        self._process.start()
        theirs.close()

    def _tend(self) -> None:
        """Note whether the server is busy, checkpoint, and keep the learning process alive."""
        began, fault = time.process_time(), None
        while not self._stopped.wait(_REFRESH):
            self._busy.value = time.process_time() - began > _BUSY * _REFRESH
            fault, began = _attempt(self._session.checkpoint, fault), time.process_time()
            if not (self.fault or self._process.is_alive() or self._stopped.is_set()):
                logging.getLogger("sfv_gym").error("The learning process stopped. Starting another")
                with self._turn:
                    self._start()
        self._busy.value = False  # so that a model that is being loaded does not delay the end

    def _adopt(self) -> None:
        while not self._stopped.wait(_REFRESH):
            with _giving_way(self._busy):
                self.fault = _attempt(self._refresh, self.fault)

    def _refresh(self) -> None:
        if self._session.refresh():
            gc.collect()  # the server seldom does, and the replaced model may refer to itself


@contextmanager
def _giving_way(busy: Any) -> Iterator[None]:
    """Have this thread take frequent breaks while the server is `busy`. The GIL has no priorities,
    so loading a model would otherwise take half of the server's time, and delay every request."""
    due = time.thread_time() + _TURN

    def between_calls(_frame: object, event: str, _result: object) -> None:
        nonlocal due
        if event == "return" and busy.value and time.thread_time() > due:
            time.sleep(_BREAK)
            due = time.thread_time() + _TURN

    sys.setprofile(between_calls)
    try:
        yield
    finally:
        sys.setprofile(None)


def _learn(folder: Path, agent: str | None, pipe: Connection, busy: Any) -> None:
    """The learning process. It learns between reviews, and ends with the server."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_server, daemon=True).start()
    with suppress(AttributeError):  # Windows has no such call
        os.nice(_NICE)
    campaign, fault = Campaign.open(folder, agent=agent), None
    with suppress(EOFError, ConnectionError):
        while True:
            began, fault = time.process_time(), _run(busy.value, _attempt, campaign.learn, fault)
            if pipe.poll(min(_PAUSE + _REST * (time.process_time() - began), _LONGEST_REST)):
                pipe.send(_run(busy.value, _review, campaign, pipe.recv()))


def _run(when_idle: bool, step: Callable[..., Any], *arguments: object) -> Any:
    """On a new thread, since one that has given up its priority cannot have it back."""
    with ThreadPoolExecutor(1, initializer=_use_idle_time if when_idle else None) as thread:
        return thread.submit(step, *arguments).result()


def _use_idle_time() -> None:
    """Linux takes this thread's core for a free one. With a low priority alone it would not, and
    would put callers from this machine on the server's core."""
    with suppress(AttributeError, OSError):  # other systems have no such policy
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def _review(campaign: Campaign, page: bool) -> object:
    path = campaign.folder / "status.html"
    try:
        status = campaign.status(page=path if page else None)
        return path.read_bytes() if page else status
    except (OSError, ValueError) as error:
        return OSError(str(error))


def _end_with_server() -> None:
    """Also after `kill -9`, and in the middle of a refit."""
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(0)


def _attempt(step: Callable[[], object], last_fault: str | None) -> str | None:
    """Take a step that will be tried again. Give its fault, which is logged if it is new."""
    try:
        step()
    except Exception as error:
        if repr(error) != last_fault:
            logging.getLogger("sfv_gym").error("The model was not updated: %r", error)
        return repr(error)
    return None
