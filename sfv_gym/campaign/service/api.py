"""The service's requests and replies."""

import asyncio
import time
from typing import Any, TypeVar

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from sfv_gym import __version__
from sfv_gym.campaign.feedback import BLANK, RECORDED, REPEAT
from sfv_gym.campaign.service.groups import Groups
from sfv_gym.campaign.service.learning import Learning
from sfv_gym.campaign.serving import MAX_SLOTS
from sfv_gym.campaign.session import FeedRequest, Session
from sfv_gym.campaign.settings import CampaignSettings

MAX_BYTES, MAX_EVENTS, MAX_EXCLUDED, MAX_ID = 2**20, 1_000, 10_000, 500
_COUNTED = {"recorded": RECORDED, "repeats": REPEAT, "blank": BLANK}
_ABOUT = "A 4xx or a 503 has changed nothing, and names its cause in `detail`. Retry after a 503."
Body = TypeVar("Body", bound=BaseModel)


class RankBody(BaseModel, strict=True, extra="forbid"):
    """The user's id and columns, how many cards to show, and the ids of cards not to show."""

    user: dict[str, Any]
    slots: int = Field(1, ge=1, le=MAX_SLOTS)
    exclude: list[str | int] | None = Field(None, max_length=MAX_EXCLUDED)


class EventsBody(BaseModel, strict=True, extra="forbid"):
    """Each event names a view, by its `view_id` or its user and card, and says what came of it."""

    events: list[Any] = Field(max_length=MAX_EVENTS)


def application(
    settings: CampaignSettings, session: Session, learning: Learning, reward: str
) -> FastAPI:
    """The endpoints, and the OpenAPI page that describes them in the campaign's own columns."""
    app = FastAPIOffline(title="sfv-gym", version=__version__, description=_ABOUT, redoc_url=None)
    groups, turn, reviews = Groups(session, reward), asyncio.Lock(), dict[bool, Any]()
    user = dict.fromkeys(settings.user_columns(settings.incumbent), "")
    view = {"view_id": 10_000_000_001, settings.card_id: "v3", "position": 1, "probability": 0.02}
    feed_example = {"user": user | {settings.user_id: "u1"}, "slots": 1, "exclude": []}
    events_example = {"events": [{"view_id": view["view_id"], reward: 1}]}
    receipt = {"recorded": 1, "repeats": 0, "blank": 0, "refused": [{"index": 1, "reason": "…"}]}

    @app.exception_handler(OSError)
    async def unavailable(_: Request, error: OSError) -> Response:
        return _json({"detail": str(error)}, 503, {"Retry-After": "1"})

    @app.post("/rank", openapi_extra=_described(RankBody, feed_example, {"views": [view]}))
    async def rank(request: Request) -> Response:
        """Draw a feed of different cards. Its views are in the ledger before you get them."""
        body, n_bytes = await _read(request, RankBody)
        who = body.user.get(settings.user_id)
        if isinstance(who, dict | list) or len(str(who)) > MAX_ID:  # each view stores it
            raise HTTPException(422, f"A user's id is a number or at most {MAX_ID} characters")
        views = await groups.commit(FeedRequest(body.user, body.slots, body.exclude or ()), n_bytes)
        if isinstance(views, ValueError):
            raise HTTPException(422, str(views))
        return _json({"views": views})

    @app.post("/events", openapi_extra=_described(EventsBody, events_example, receipt))
    async def events(request: Request) -> Response:
        """Record rewards. A bad event is listed in `refused`, and the others count."""
        body, n_bytes = await _read(request, EventsBody)
        objects = [one if isinstance(one, dict) else {} for one in body.events]  # to be refused
        outcomes = await groups.commit(objects, n_bytes)
        errors = [(index, one) for index, one in enumerate(outcomes) if isinstance(one, ValueError)]
        refused = [{"index": index, "reason": str(error)} for index, error in errors]
        counts = {key: outcomes.count(outcome) for key, outcome in _COUNTED.items()}
        return _json(counts | {"refused": refused})

    async def review(page: bool) -> Any:
        """Callers share a review that began after they had asked."""
        asked = time.monotonic()
        async with turn:
            if page not in reviews or reviews[page][0] < asked:
                reviews[page] = time.monotonic(), await asyncio.to_thread(learning.review, page)
        return reviews[page][1]

    @app.get("/status")
    async def status() -> Response:
        """The counts, the lift and the advice. A bound that is not known yet is null."""
        return _json(await review(page=False))

    @app.get("/status.html", response_class=HTMLResponse)
    async def status_page() -> Response:
        """The status as a page that needs no other file."""
        return HTMLResponse(await review(page=True))

    @app.get("/healthz")
    async def health() -> Response:
        """200 while the service can read its ledger. It needs no token."""
        if learning.fault:
            raise OSError("The ledger cannot be read. The service's log says why")
        return _json({"status": "ok"})

    return app


async def _read(request: Request, model: type[Body]) -> tuple[Body, int]:
    """The body and its size. Parsing it here lets one that is too long be refused unread."""
    content, size = bytearray(), int(request.headers.get("content-length", 0))
    try:
        chunks = request.stream()
        while size <= MAX_BYTES and (chunk := await anext(chunks, None)) is not None:
            content += chunk
            size = max(size, len(content))
        if size > MAX_BYTES:
            raise HTTPException(413, f"A body has at most {MAX_BYTES:,} bytes")
        return model.model_validate_json(content), size
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"][:2])) or "The body"
        raise HTTPException(422, f"{where}: {first['msg']}") from None


def _json(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, headers, "application/json")


def _described(model: type[BaseModel], example: object, reply: object) -> dict[str, Any]:
    """An endpoint's part of the OpenAPI document."""
    body = {"schema": model.model_json_schema(), "example": example}
    return {
        "requestBody": {"required": True, "content": {"application/json": body}},
        "responses": {"200": {"content": {"application/json": {"example": reply}}}},
    }
