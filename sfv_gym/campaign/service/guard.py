"""Who may call the service: whoever has the token or, without one, a program on this machine."""

import hmac
import ipaddress
import re
from dataclasses import dataclass

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send


def is_loopback(host: str) -> bool:
    """No name is looked up, since a web page's own name can be made to lead here."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class Guard:
    """Refuses a request by its headers, before its body is read."""

    app: ASGIApp
    token: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] == "http" and (refusal := self._refusal(scope)):
            status, reason = refusal
            headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
            app = JSONResponse({"detail": reason}, status, headers)
        await app(scope, receive, send)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = dict(scope["headers"])
        if not self.token:
            host = headers.get(b"host", b"")
            if not is_loopback(re.sub(rb":\d+$", b"", host).strip(b"[]").decode("latin-1")):
                return 403, "The Host must be localhost or its address, unless SFV_GYM_TOKEN is set"
            foreign = headers.get(b"sec-fetch-site", b"").endswith(b"-site")
            if foreign or headers.get(b"origin") not in (None, b"http://" + host):
                return 403, "A web page of another origin may not call this service"
        elif scope["path"] != "/healthz":
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(token, self.token.encode()):
                return 401, "Send the header Authorization: Bearer, with the service's token"
        # A browser sends this type to another origin only if that agrees, which we never do.
        kind = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
        if scope["method"] == "POST" and kind != b"application/json":
            return 415, "Send the header Content-Type: application/json"
        return None
