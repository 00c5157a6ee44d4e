"""`sfv-gym campaign serve` under load, over loopback, in at most three minutes.

    python benchmarks/studies/serving.py [--seconds 10] [--views 3000000] [--events 60] [--pairs]

The campaign has 10,000 cards and has learned from 20,000 views. A feed has six cards and excludes
twenty. Every view is reported, `--events` to a request, and the agent learns throughout.

The rate is that of 128 callers who each wait for their reply. For the percentiles, feeds are due
at random, 1,000 a second and then at half of that rate. A feed's time runs from when it was due.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import gc
import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import uvloop
import vowpalwabbit

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from benchmarks.cases.campaign import N_CARDS, N_TAGS, grown
from sfv_gym.campaign.ledger.database import Database

CALLERS, SLOTS, EXCLUDED, EARLIER_VIEWS = 128, 6, 20, 20_000
LONG_FEED = 30  # slots, with which the rest of the views fit in the time
LOAD_ENDS, LONGEST_REFIT = 165, 30  # seconds
EMPTY = """
import sys, fastapi, uvicorn
app = fastapi.FastAPI()
@app.post("/empty")
async def empty():
    return {}
uvicorn.run(app, port=int(sys.argv[1]), log_level="warning")
"""


class Load:
    """Callers on open connections. They write HTTP by hand, since they share the server's cores."""

    def __init__(self, port: int, users: list[dict[str, Any]], args: argparse.Namespace) -> None:
        self.port, self.rng = port, np.random.default_rng(0)
        self.events, self.pairs = args.events, args.pairs
        seen = self.rng.integers(N_CARDS, size=(len(users), EXCLUDED)).tolist()
        bodies = [json.dumps({"user": u, "exclude": s}) for u, s in zip(users, seen, strict=True)]
        self.users = itertools.cycle(zip(bodies, users, strict=True))
        appeal = np.random.default_rng(1).lognormal(2, 0.4, (2, N_CARDS))  # as in `feedback`
        self.means = appeal.cumsum(axis=0).tolist()
        self.luck = itertools.cycle(self.rng.exponential(size=100_003).tolist())
        self.idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
        self.reports: list[str] = []
        self.views = 0

    async def send(self, path: str, body: str = "{}", method: str = "POST") -> bytes:
        reader, writer = (
            self.idle.pop() if self.idle else await asyncio.open_connection("127.0.0.1", self.port)
        )
        writer.write(
            f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        head = await reader.readuntil(b"\r\n\r\n")
        reply = await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
        assert head.startswith(b"HTTP/1.1 200"), reply
        self.idle.append((reader, writer))
        return reply

    async def feed(self, slots: int = SLOTS) -> float:
        """Get a feed and report its views. Give the time at which it came."""
        body, user = next(self.users)
        reply = await self.send("/rank", f'{body[:-1]}, "slots": {slots}}}')
        came, self.views = time.perf_counter(), self.views + slots
        for view in json.loads(reply)["views"]:
            reward = self.means[user["age"] < 30][int(view["card"])] * next(self.luck)
            if self.pairs:
                name = f'"user": "{user["user"]}", "card": {view["card"]}'
            else:
                name = f'"view_id": {view["view_id"]}'
            self.reports.append(f'{{{name}, "reward": {reward:.1f}}}')
        if len(self.reports) >= self.events:
            await self.report()
        return came

    async def report(self) -> None:
        reports, self.reports = self.reports, []
        reply = await self.send("/events", f'{{"events": [{",".join(reports)}]}}')
        assert json.loads(reply)["recorded"] == len(reports), reply

    async def rate(self, call: Callable[[], Any], going: Callable[[], bool]) -> float:
        """Calls a second."""
        began, calls = time.perf_counter(), itertools.count()

        async def caller() -> None:
            while going():
                await call()
                next(calls)

        await asyncio.gather(*(caller() for _ in range(CALLERS)))
        return next(calls) / (time.perf_counter() - began)

    async def percentiles(self, rate: float, going: Callable[[], bool]) -> str:
        due, times, calls = time.perf_counter(), [], set()

        async def timed(due: float) -> None:
            times.append(1e3 * (await self.feed() - due))
            calls.remove(asyncio.current_task())

        while going():
            await asyncio.sleep(0.001)
            while due <= time.perf_counter():
                calls.add(asyncio.create_task(timed(due)))
                due += self.rng.exponential(1 / rate)
        await asyncio.gather(*calls)
        median, high, longest = np.percentile(times, [50, 99, 100])
        return f"{high:.1f} ms (median {median:.1f}, longest {longest:.0f}, {len(times):,} feeds)"


def lasting(seconds: float) -> Callable[[], bool]:
    end = time.perf_counter() + seconds
    return lambda: time.perf_counter() < end


async def refit(load: Load) -> str:
    """Have the service learn everything anew, and wait until it has adopted that model."""

    def raise_budget() -> None:  # which outdates the model. `set_budget` would refit it here.
        with Database(Path("big")).transaction() as ledger:
            ledger.counts.budget += 1

    await asyncio.to_thread(raise_budget)
    began, status = time.perf_counter(), load.send("/status", method="GET")
    try:
        await asyncio.wait_for(status, LONGEST_REFIT)
    except asyncio.TimeoutError:
        return f"had not ended after {LONGEST_REFIT} s"
    took = time.perf_counter() - began
    await asyncio.sleep(1.5)
    return f"took {took:.1f} s, with a status"


@contextlib.contextmanager
def running(*words: str) -> Iterator[tuple[int, psutil.Process]]:
    """A Python process that takes its port as its last argument."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = {"stdout": subprocess.DEVNULL, "env": os.environ | {"SFV_GYM_TOKEN": ""}}
    with subprocess.Popen([sys.executable, *words, str(port)], **options) as process:
        try:
            waiting = lasting(30)
            while waiting():
                assert process.poll() is None, "The server did not start"
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield port, psutil.Process(process.pid)
        finally:
            process.terminate()


def vowpal_wabbit() -> tuple[float, float]:
    """Milliseconds to rank 1,000 cards from their text, and if they were parsed beforehand."""
    rng = np.random.default_rng(0)
    workspace = vowpalwabbit.Workspace("--cb_explore_adf --quiet -q uc")
    tags = rng.integers(N_TAGS, size=(1_000, 2))
    cards = [f"|c card{card} t{a} t{b}" for card, (a, b) in enumerate(tags)]
    user = "shared |u age:0.3 female months:0.5 followers:0.1"
    for card in cards:
        workspace.learn([user, f"0:{-rng.random():.3f}:1 {card}"])

    def median(examples: list[Any]) -> float:
        return 1e3 * np.median(
            timeit.repeat(lambda: workspace.predict(examples), number=1, repeat=30)
        )

    from_text, parsed = median([user, *cards]), workspace.parse([user, *cards])
    beforehand = median(parsed)
    workspace.finish_example(parsed)
    return from_text, beforehand


async def measure(args: argparse.Namespace) -> None:
    allowed, users = lasting(LOAD_ENDS), grown(1, EARLIER_VIEWS)[1].to_dict("records")
    with running("-c", EMPTY) as (port, _):
        load = Load(port, users[:1], args)
        await load.send("/empty")
        empty = await load.rate(lambda: load.send("/empty"), lasting(args.seconds / 2))
    print(f"empty endpoint: {empty:,.0f} requests a second")
    print(
        "Vowpal Wabbit: {:.2f} ms ({:.2f} with its cards parsed beforehand)".format(
            *vowpal_wabbit()
        )
    )
    with running("-m", "sfv_gym", "campaign", "serve", "big", "--port") as (port, server):
        load = Load(port, users, args)
        gc.disable()  # or the callers' own pauses would count as the server's
        await load.feed()
        await load.rate(load.feed, lasting(args.seconds / 3))

        def memory() -> None:
            learner = sum(one.memory_info().rss for one in server.children())
            sizes = (
                f"server {server.memory_info().rss / 1e6:.0f} MB, learner {learner / 1e6:.0f} MB"
            )
            print(f"memory at {load.views:,} views: {sizes}")

        views, busy = load.views, sum(server.cpu_times()[:2])
        rate = await load.rate(load.feed, lasting(args.seconds))
        each = 1e3 * SLOTS * (sum(server.cpu_times()[:2]) - busy) / (load.views - views)
        print(f"rate: {rate:,.0f} feeds a second, {rate / empty:.2f} of the empty endpoint's")
        print(f"one feed under load: {each:.2f} ms of the server's CPU time, with its events")
        alone = [-time.perf_counter() + await load.feed() for _ in range(200)]
        print(f"one feed alone: {1e3 * np.median(alone):.2f} ms from request to reply")
        for pace in 1_000, rate / 2:
            steady = await load.percentiles(pace, lasting(args.seconds))
            print(f"99th percentile at {pace:,.0f} feeds a second: {steady}")
            refitting = asyncio.create_task(refit(load))
            during = await load.percentiles(pace, lambda task=refitting: not task.done())
            print(f"the same during a refit: {during}. It {refitting.result()}")
        memory()
        for goal in np.linspace(load.views, args.views, 6)[1:]:
            if load.views < goal and allowed():
                await load.rate(
                    lambda: load.feed(LONG_FEED), lambda goal=goal: load.views < goal and allowed()
                )
                memory()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=10, help="of each timing, at most 20")
    parser.add_argument("--views", type=int, default=3_000_000, help="to watch the memory over")
    parser.add_argument("--events", type=int, default=60, help="to a request")
    parser.add_argument("--pairs", action="store_true", help="events name a user and a card")
    arguments = parser.parse_args()
    arguments.seconds = min(arguments.seconds, 20)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        uvloop.run(measure(arguments))
