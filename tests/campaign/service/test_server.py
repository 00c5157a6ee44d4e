"""The command itself, on a free port of loopback."""

import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import pandas as pd
import psutil
import pytest

from sfv_gym.campaign.service.learning import _run
from sfv_gym.cli import main

pytest.importorskip("fastapi_offline")
httpx = pytest.importorskip("httpx")

TUTORIAL = Path(__file__).parents[3] / "docs" / "tutorials" / "serving.md"


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("SFV_GYM_TOKEN", raising=False)


@pytest.fixture
def serve():
    """Starts a server on a campaign. Gives its process and a client."""
    with ExitStack() as stack:

        def started(campaign):
            words = [sys.executable, "-m", "sfv_gym", "campaign", "serve", campaign.folder]
            server = subprocess.Popen([*words, "--port", "0"], stdout=subprocess.PIPE, text=True)
            stack.enter_context(server)
            stack.callback(server.kill)
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
            client = httpx.Client(base_url=url, timeout=60, trust_env=False)
            return server, stack.enter_context(client)

        yield started


def eventually(holds):
    end = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < end
        time.sleep(0.05)


def rank(client, user, slots=1):
    reply = client.post("/rank", json={"user": {"user": user, "age": 30}, "slots": slots})
    return reply.raise_for_status().json()["views"]


def learner_of(server):
    return [x for x in psutil.Process(server.pid).children() if "spawn_main" in str(x.cmdline())]


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_after_kill_9_all_that_two_servers_confirmed_is_in_the_ledger_once(start, serve):
    campaign, shown, confirmed = start(combine="sum"), [], []
    servers = [serve(campaign), serve(campaign)]

    def call(number):
        client = servers[number % 2][1]
        with suppress(httpx.TransportError):
            while True:
                views = rank(client, f"u{number}", 3)
                shown.extend(view | {"user": f"u{number}"} for view in views)
                events = [{"view_id": view["view_id"], "reward": 2} for view in views]
                assert client.post("/events", json={"events": events}).json()["recorded"] == 3
                confirmed.extend(view["view_id"] for view in views)

    with ThreadPoolExecutor(12) as pool:
        callers = pool.map(call, range(12))
        try:
            eventually(lambda: len(confirmed) > 600 and len({x["user"] for x in shown}) == 12)
            learners = [one for server, _ in servers for one in learner_of(server)]
        finally:
            for server, _ in servers:
                server.kill()
        list(callers)
    campaign.export(campaign.folder / "views.csv")
    kept = pd.read_csv(campaign.folder / "views.csv", index_col="view_id")
    sent = pd.DataFrame(shown).set_index("view_id")
    assert kept.index.is_unique
    assert sent.index.is_unique
    pd.testing.assert_frame_equal(kept.loc[sent.index, sent.columns], sent, check_dtype=False)
    assert set(kept.reward[confirmed]) == {2}  # an event entered twice would make 4
    assert len(learners) == 2
    eventually(lambda: all(map(ended, learners)))


def test_it_learns_follows_the_catalogue_and_finishes_on_sigterm(start, serve, videos):
    campaign = start(budget=300)
    server, client = serve(campaign)
    learner_of(server)[0].kill()  # as for want of memory: another must take its place
    views = [view for user in range(50) for view in rank(client, user, 6)]
    events = [{"view_id": x["view_id"], "reward": int(x["video"] == "c")} for x in views]
    client.post("/events", json={"events": events})
    eventually(lambda: sum(rank(client, user)[0]["video"] == "c" for user in range(20)) >= 15)

    status = client.get("/status").json()
    assert (status["views"], status["recorded"]) == (campaign.views, 300)
    assert status.keys() == campaign.status().keys()
    rank(client, "ann")
    assert client.get("/status").json()["views"] == status["views"] + 1

    campaign.set_cards(videos.replace({"video": {"c": "new"}}))
    assert "c" not in {view["video"] for view in rank(client, "ann", 5)}
    all_six = {"user": {"user": "ann", "age": 30}, "slots": 6}
    eventually(lambda: '"new"' in client.post("/rank", json=all_six).text)

    before, [learner] = campaign.views, learner_of(server)
    with (
        ThreadPoolExecutor(1) as pool,
        closing(sqlite3.connect(campaign.folder / "ledger.sqlite", timeout=60)) as command,
    ):
        command.execute("BEGIN IMMEDIATE")
        waiting = pool.submit(rank, client, "bob", 2)
        time.sleep(0.5)
        server.send_signal(signal.SIGTERM)
        time.sleep(0.5)
    assert len(waiting.result()) == campaign.views - before == 2
    assert server.wait(60) == 0
    assert ended(learner)


def test_callers_on_new_connections_share_a_commit(start, serve):
    campaign = start()
    server, client = serve(campaign)
    rank(client, "ann")
    body, headers = '{"user": {"user": "bob", "age": 30}}', {"Content-Type": "application/json"}
    with ExitStack() as stack:
        server.send_signal(signal.SIGSTOP)  # so that all are waiting when it goes on
        callers = [HTTPConnection("127.0.0.1", client.base_url.port, 60) for _ in range(40)]
        for caller in callers:
            stack.enter_context(closing(caller)).request("POST", "/rank", body, headers)
        server.send_signal(signal.SIGCONT)
        assert [caller.getresponse().status for caller in callers] == [200] * 40
    assert campaign.status()["batches"] <= 4


def test_it_says_why_it_does_not_start(start, capsys, monkeypatch):
    def refusal(*options):
        assert main(["campaign", "serve", *map(str, options)]) == 2
        return capsys.readouterr().err

    folder = start().folder
    assert "SFV_GYM_TOKEN" in refusal(folder / "none", "--host", "0.0.0.0")
    assert "holds no campaign" in refusal(folder / "none")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in refusal(folder, "--port", taken.getsockname()[1])
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert 'pip install ".[serve]"' in refusal(folder)


def test_the_tutorial_runs(tmp_path):
    """On a free port, and with the server stopped whatever happens."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = "".join(re.findall(r"^```sh\n(.*?)^```", TUTORIAL.read_text("utf-8"), re.S | re.M))
    script = "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n" + script.replace("8000", str(port))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "text": True, "timeout": 200}
    output = subprocess.check_output(["bash", "-euc", script], **options)
    assert '"detail"' not in output
    assert float(re.search(r'"lift":\{[^}]*"low":([^,}]+)', output)[1]) > 0
    assert "cats" in (tmp_path / "status.html").read_text("utf-8")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a policy for idle time")
def test_learning_gives_up_its_priority_for_one_step_at_a_time():
    policies = [_run(busy, os.sched_getscheduler, 0) for busy in (True, False)]
    assert policies == [os.SCHED_IDLE, os.sched_getscheduler(0)]
    assert policies[1] != os.SCHED_IDLE
