"""Starting and stopping the service."""

import gc
import os
import signal
import socket
import sys
from importlib.util import find_spec
from typing import Any

from sfv_gym.campaign.campaign import Campaign
from sfv_gym.campaign.service.learning import Learning
from sfv_gym.core.validation import whole_number

_UVICORN: dict[str, Any] = {
    "log_level": "warning",
    "access_log": False,
    "ws": "none",
    "limit_concurrency": 4_096,  # connections, beyond which a request gets 503 unread
    "timeout_keep_alive": 75,  # longer than a load balancer's usual 60 s, so that it closes first
    "timeout_graceful_shutdown": 10,  # for callers who are slow to send or to read
}
_SWITCH = 0.0005  # seconds for which a thread that loads a model may keep the others waiting
_YOUNG_OBJECTS = 20_000  # more than the open requests hold, which free theirs without a collection


def serve(folder: str, *, host: str, port: int, reward: str, agent: str | None) -> None:
    """Serve the campaign in `folder` until SIGTERM or Ctrl-C. `reward` is its key in an event."""
    if not all(map(find_spec, ("fastapi", "fastapi_offline", "uvicorn"))):
        raise ValueError('Serving needs an extra. In a checkout, run: pip install ".[serve]"')
    import uvicorn

    from sfv_gym.campaign.service.api import application
    from sfv_gym.campaign.service.guard import Guard, is_loopback

    token = os.environ.get("SFV_GYM_TOKEN", "").strip()
    if not (token or is_loopback(host)):
        raise ValueError(f"{host!r} is not loopback, so set SFV_GYM_TOKEN to a long random secret")
    campaign = Campaign.open(folder, agent=agent)
    address = host, whole_number("port", port, 0, 65_535)
    family, name = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    # Uvicorn finishes the open requests, and then passes the signal on to this handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with (
        socket.create_server(address, family=family) as listener,
        campaign.session() as session,
        Learning(campaign.folder, agent, session) as learning,
    ):
        app = Guard(application(campaign.settings, session, learning, reward), token)
        (config := uvicorn.Config(app, **_UVICORN)).load()
        gc.freeze()  # or a full collection walks every imported module, while requests wait
        gc.set_threshold(_YOUNG_OBJECTS)
        sys.setswitchinterval(_SWITCH)
        print(f"Serving {folder} at http://{name}:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(config).run([listener])
