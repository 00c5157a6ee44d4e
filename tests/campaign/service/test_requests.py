"""The service's replies, in this process and without its learning."""

import asyncio
import json
import re
import sqlite3
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

pytest.importorskip("fastapi_offline")

import httpx

from sfv_gym.campaign.ledger.ledger import Ledger
from sfv_gym.campaign.service import api, groups
from sfv_gym.campaign.service.guard import Guard
from sfv_gym.campaign.session import FeedRequest

ANN = {"user": "ann", "age": 31}
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def service(start):
    """Makes a campaign, and a client of its service."""
    with ExitStack() as stack, closing(asyncio.new_event_loop()) as loop:

        def made(token="", reward="reward"):
            campaign, learning = start(), SimpleNamespace(fault=None)
            session = stack.enter_context(campaign.session())
            app = Guard(api.application(campaign.settings, session, learning, reward), token)
            http = httpx.AsyncClient(
                transport=httpx.ASGITransport(app), base_url="http://127.0.0.1:8000"
            )

            def run(*calls):
                return loop.run_until_complete(asyncio.gather(*map(loop.create_task, calls)))

            def get(path, **options):
                return run(http.get(path, **options))[0]

            def post(path, body=None, **options):
                return run(http.post(path, json=body, **options))[0]

            return SimpleNamespace(**locals())

        yield made
        loop.run_until_complete(loop.shutdown_default_executor())  # before the session closes


def test_a_cancelled_request_does_not_cost_the_others_their_replies(start):
    async def second_reply(queue):
        calls = [asyncio.create_task(queue.commit(FeedRequest(ANN, 2), 1)) for _ in range(2)]
        await asyncio.sleep(0)
        calls[0].cancel()
        return await asyncio.wait_for(calls[1], 5)

    with start().session() as session:
        views = asyncio.run(second_reply(groups.Groups(session, "reward")))
    assert [view["position"] for view in views] == [1, 2]


def test_requests_share_a_commit_and_each_gets_its_own_reply(service):
    one = service()
    first = one.post("/rank", {"user": ANN, "slots": 4}).json()["views"]
    assert [list(view) for view in first] == [["view_id", "video", "position", "probability"]] * 4
    ids, calls = [view["view_id"] for view in first], []
    for card in "abcdef":
        body = {"user": ANN, "exclude": [*{*"abcdef"} - {card}]}
        calls.append(one.http.post("/rank", json=body))
    calls.insert(3, one.http.post("/rank", json={"user": {"user": "bob", "age": "old"}}))
    for some in ([7, ids[0]], [], ids[1:]):
        events = [{"view_id": view, "reward": 1} for view in some]
        calls.insert(0, one.http.post("/events", json={"events": events}))
    replies = [reply.json() for reply in one.run(*calls)]
    receipts = [(x["recorded"], [y["index"] for y in x["refused"]]) for x in replies[:3]]
    assert receipts == [(3, []), (0, []), (1, [0])]
    assert "'old'" in replies.pop(6)["detail"]
    assert [reply["views"][0]["video"] for reply in replies[3:]] == list("abcdef")
    assert one.campaign.status()["batches"] <= 4  # the first, and the halves around the bad request


def test_bad_events_are_named_and_the_others_count(service):
    one = service(reward="seconds")
    a, b, c = one.post("/rank", {"user": ANN, "slots": 3}).json()["views"]
    events = [
        "watched",
        {"view_id": a["view_id"], "seconds": 5},
        {"view_id": a["view_id"], "seconds": 5},
        {"view_id": a["view_id"], "seconds": 9},
        {"user": "ann", "video": b["video"], "seconds": 0},
        {"view_id": c["view_id"], "seconds": None},
        {"view_id": c["view_id"], "reward": 1},
    ]
    reply = one.post("/events", {"events": events}).json()
    reasons = {refusal["index"]: refusal["reason"] for refusal in reply.pop("refused")}
    assert reply == {"recorded": 2, "repeats": 1, "blank": 1}
    assert list(reasons) == [0, 3, 6]
    assert "two different rewards" in reasons[3]
    assert "seconds" in reasons[6]


def test_bad_input_gets_a_4xx_that_names_the_cause(service):
    one = service()

    async def endless():
        while True:
            yield b" " * 65_536

    for path, body, status, words in [
        ("/rank", b"{", 422, "Invalid JSON"),
        ("/rank", b"[" * 100_000, 422, "Invalid JSON"),
        ("/rank", b'{"user": {"user": "\xff"}}', 422, "Invalid JSON"),
        ("/rank", {}, 422, "user: Field required"),
        ("/rank", {"user": {"user": "ann"}}, 422, "lacks 'age'"),
        ("/rank", {"user": {"user": {"id": 1}, "age": 3}}, 422, "A user's id is"),
        ("/rank", {"user": {"user": "u" * 501, "age": 3}}, 422, "500 characters"),
        ("/rank", {"user": ANN, "excludes": ["a"]}, 422, "excludes"),
        ("/rank", {"user": ANN, "exclude": "abc"}, 422, "exclude"),
        ("/rank", {"user": ANN, "exclude": ["a"] * 10_001}, 422, "at most 10000"),
        ("/rank", {"user": ANN, "slots": True}, 422, "slots"),
        ("/rank", {"user": ANN, "slots": 101}, 422, "100"),
        ("/rank", {"user": ANN, "slots": 7}, 422, "too few for 7 slots"),
        ("/events", {"events": [{}] * 1_001}, 422, "at most 1000"),
        ("/events", b" " * (2**20 + 1), 413, "1,048,576 bytes"),
        ("/events", endless(), 413, "1,048,576 bytes"),
    ]:
        content = json.dumps(body) if isinstance(body, dict) else body
        reply = one.post(path, content=content, headers=JSON)
        assert (reply.status_code, words in reply.json()["detail"]) == (status, True), reply.text
    assert one.campaign.views == 0


def test_a_web_page_cannot_drive_the_loopback_service(service):
    one = service()
    for headers, status in [
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "text/plain; application/json"}, 415),
        ({"Host": "pages.example:8000"}, 403),
        ({"Host": "127.0.0.1.pages.example"}, 403),
        ({"Origin": "http://127.0.0.1:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Origin": "http://127.0.0.1:8000", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "LocalHost", "Content-Type": "Application/JSON; charset=utf-8"}, 200),
        ({"Host": "[::1]:8000"}, 200),
    ]:
        assert one.post("/rank", {"user": ANN}, headers=headers).status_code == status, headers
    assert one.campaign.views == 3


def test_with_a_token_only_the_health_check_is_open(service):
    one = service(token="sesame")
    for given, status in ("", 401), ("Bearer sesam", 401), ("sesame", 401), ("bearer sesame", 200):
        headers = {"Authorization": given, "Host": "feeds.example"}
        assert one.post("/rank", {"user": ANN}, headers=headers).status_code == status
    for path in "/status", "/status.html", "/docs", "/openapi.json", "/healthz/x":
        assert one.get(path).status_code == 401
    assert one.get("/healthz").status_code == 200
    assert one.campaign.views == 1


def test_a_busy_ledger_gives_503_and_keeps_nothing_of_those_requests(service, monkeypatch):
    monkeypatch.setattr(groups, "_WAITING_LOAD", 3)
    monkeypatch.setattr(groups, "_PATIENCE", 0.2)
    one = service()
    with closing(sqlite3.connect(one.campaign.folder / "ledger.sqlite")) as command:
        command.execute("BEGIN IMMEDIATE")
        calls = [one.http.post("/rank", json={"user": ANN}) for _ in range(5)]
        replies = one.run(*(asyncio.wait_for(call, 10) for call in calls))
        assert one.get("/healthz").status_code == 200
    assert {(x.status_code, x.headers["Retry-After"]) for x in replies} == {(503, "1")}
    assert ["overloaded" in x.text for x in replies] == [False] * 3 + [True] * 2
    monkeypatch.setattr(groups, "_PATIENCE", 60)
    assert one.post("/rank", {"user": ANN}).status_code == 200
    assert one.campaign.views == 1


def test_nobody_gets_a_200_from_a_commit_that_fails(service, monkeypatch):
    def full(_):
        raise sqlite3.OperationalError("database or disk is full")

    one = service()
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "save_counts", full)  # the last step before a commit
        reply = one.post("/rank", {"user": ANN})
    assert (reply.status_code, "disk is full" in reply.text) == (503, True)
    assert one.post("/rank", {"user": ANN}).status_code == 200
    assert one.campaign.views == 1
    (one.campaign.folder / "ledger.sqlite").rename(one.campaign.folder / "moved")
    assert one.post("/rank", {"user": ANN}).status_code == 503


def test_the_openapi_page_needs_no_network_and_its_example_works(service):
    one = service()
    links = re.findall(r'(?:src|href)="([^"]+)"', one.get("/docs").text)
    assert len(links) >= 2
    assert all(link.startswith("/") and one.get(link).status_code == 200 for link in links)
    body = one.get("/openapi.json").json()["paths"]["/rank"]["post"]["requestBody"]
    assert one.post("/rank", body["content"]["application/json"]["example"]).status_code == 200


def test_a_request_that_needs_the_new_catalogue_is_to_be_retried(service, videos):
    one = service()
    one.campaign.set_cards(videos.assign(video=list("uvwxyz")))
    reply = one.post("/rank", {"user": ANN})
    assert (reply.status_code, reply.headers.get("Retry-After")) == (503, "1")
    one.session.refresh()
    assert one.post("/rank", {"user": ANN}).status_code == 200
    assert one.post("/rank", {"user": ANN, "slots": 7}).status_code == 422


def test_an_event_is_never_of_a_feed_that_shares_its_commit(service):
    one, only_a = service(), {"user": ANN, "exclude": [*"bcdef"]}
    [clicked] = one.post("/rank", only_a).json()["views"]
    click = {"events": [{"user": "ann", "video": "a", "reward": 1}]}
    one.run(one.http.post("/events", json=click), one.http.post("/rank", json=only_a))
    again = one.post("/events", {"events": [{"view_id": clicked["view_id"], "reward": 1}]})
    assert again.json()["repeats"] == 1
