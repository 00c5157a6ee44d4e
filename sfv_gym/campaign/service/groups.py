"""Group commits: the requests that arrive during one transaction share the next.

Transactions run on the event loop. A thread of their own would only compete with it for the GIL.
"""

import asyncio
import itertools
import logging
import time
from collections import deque
from typing import Any, NamedTuple

from sfv_gym.campaign.session import FeedRequest, Session

# A request's load is 1, and 1 more for each 8 kB of its body.
_LOAD_BYTES, _GROUP_LOAD, _WAITING_LOAD = 8_192, 256, 2_048
_PATIENCE = 5  # seconds that a request may wait for its transaction to begin
_TURNS = 2  # of the event loop, in which a request is read and reaches the queue


class _Waiting(NamedTuple):
    work: Any  # a `FeedRequest`, or a list of events
    load: int
    deadline: float
    reply: asyncio.Future[Any]


class Groups:
    """A bounded queue of requests, and the one writer that takes them to the ledger."""

    def __init__(self, session: Session, reward: str) -> None:
        self._session, self._reward = session, reward
        self._queue, self._load = deque[_Waiting](), 0
        self._writer: asyncio.Task[None] | None = None

    async def commit(self, work: FeedRequest | list[Any], n_bytes: int) -> Any:
        """The session's result for `work`, once it is durable. After `OSError` nothing was kept."""
        load, reply = 1 + n_bytes // _LOAD_BYTES, asyncio.get_running_loop().create_future()
        if self._load + load > _WAITING_LOAD:
            raise OSError("The service is overloaded: too many requests are waiting")
        self._queue.append(_Waiting(work, load, time.monotonic() + _PATIENCE, reply))
        self._load += load
        if not self._writer or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        if isinstance(result := await reply, OSError):
            raise result
        return result

    async def _write(self) -> None:
        while self._queue:
            before = self._load
            for _ in range(_TURNS):
                await asyncio.sleep(0)
            if before < self._load < _GROUP_LOAD:  # requests are still coming in
                continue
            for waiting, result in self._transact():
                if not waiting.reply.cancelled():
                    waiting.reply.set_result(result)

    def _take(self, due_by: float = float("inf")) -> list[_Waiting]:
        group, load = [], 0
        while self._queue and load < _GROUP_LOAD and self._queue[0].deadline <= due_by:
            group.append(self._queue.popleft())
            load += group[-1].load
        self._load -= load
        return group

    def _transact(self) -> list[tuple[_Waiting, Any]]:
        group = []
        try:
            with self._session.together(wait=False):
                group = self._take()  # only now, so that a request can give up until it is written
                feeds = [one for one in group if isinstance(one.work, FeedRequest)]
                reports = [one for one in group if isinstance(one.work, list)]
                # Events go first, as none can be of a feed that has not yet been sent.
                events = [event for one in reports for event in one.work]
                outcomes = iter(self._session.record(events, self._reward))
                results: list[Any] = self._session.assign([one.work for one in feeds])
                results += [list(itertools.islice(outcomes, len(one.work))) for one in reports]
            return list(zip(feeds + reports, results, strict=True))
        except TimeoutError:  # a command has the ledger
            busy = f"The ledger was busy for {_PATIENCE} seconds"
            return [(late, OSError(busy)) for late in group or self._take(due_by=time.monotonic())]
        except Exception as error:
            expected = isinstance(error, OSError | ValueError)
            logging.getLogger("sfv_gym").error("Nothing was kept: %s", error, exc_info=not expected)
            return [(one, OSError(str(error))) for one in group or self._take()]
