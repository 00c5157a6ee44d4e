"""The process in which agents run, and in which alone they can hang or crash.

It reads pickles from its parent: the arguments of a `JobRunner`, then one `Job` at a time. It
answers each with a line of JSON that starts with `REPLY`. Any other line is the stack that Python
wrote as it went down.
"""

from __future__ import annotations

import faulthandler
import json
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from sfv_gym import __version__
from sfv_gym.bench.running.execution import JobRunner

REPLY = b"sfv-gym reply: "


def serve() -> None:
    requests, replies = _take_pipes()
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    faulthandler.enable(replies)

    def send(text: str) -> None:
        replies.write(b"\n" + REPLY + text.encode() + b"\n")
        replies.flush()

    runner = JobRunner(*inbox.get())
    send(json.dumps(__version__))
    while True:
        job = inbox.get()
        # This watchdog needs no interpreter lock, so it ends a hang in compiled code too.
        watch = partial(faulthandler.dump_traceback_later, job.time_limit, exit=True, file=replies)
        try:
            text = json.dumps(runner.run(job, watch), default=_plain)
        except BaseException as error:  # an agent may call sys.exit
            text = json.dumps(job.failure(f"{type(error).__name__}: {error}", _traceback(error)))
        faulthandler.cancel_dump_traceback_later()
        send(text)


def end_worker(pid: int) -> None:
    """End a worker at once and, where there are process groups, whatever its agents started."""
    with suppress(OSError):  # it has ended already
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


def _take_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Move the pipes out of an agent's way: it reads nothing, and prints to standard error."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if sys.platform != "win32":
        # A process that the agent forks must not keep the pipe open after this one has died.
        os.register_at_fork(after_in_child=replies.close)
    return requests, replies


def _listen(requests: BinaryIO, inbox: queue.SimpleQueue[Any]) -> None:
    """The pipe closes when the parent ends, however it ends; this process then ends at once."""
    try:
        while True:
            inbox.put(pickle.load(requests))
    except (EOFError, pickle.UnpicklingError):
        pass
    except Exception:
        traceback.print_exc()
    finally:
        end_worker(os.getpid())


def _traceback(error: BaseException) -> str:
    """From where it enters the agent's or the user's code, if it does."""
    ours, step = {"sfv_gym", *sys.stdlib_module_names}, error.__traceback__
    while step and step.tb_frame.f_globals.get("__name__", "").partition(".")[0] in ours:
        step = step.tb_next
    return "".join(traceback.format_exception(type(error), error, step or error.__traceback__))


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
