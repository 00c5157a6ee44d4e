"""Starting and stopping the service."""

from __future__ import annotations

import gc
import os
import signal
import socket
import sys
from importlib.util import find_spec

from sfv_gym.campaign.campaign import Campaign
from sfv_gym.campaign.service.learning import Learning
from sfv_gym.core.files import PathLike
from sfv_gym.core.validation import whole_number

_CONNECTIONS = 4_096  # beyond which a request gets 503 before it is read
_KEEP_ALIVE = 75  # seconds: longer than a load balancer's usual 60, so that it is the one to close
_GRACE = 10  # seconds that a stop waits for clients who are slow to send or to read


def serve(
    folder: PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    reward: str = "reward",
    agent: str | None = None,
) -> None:
    """Serve the campaign in `folder` until SIGTERM or Ctrl-C. `reward` is its key in an event."""
    if not all(map(find_spec, ("fastapi", "fastapi_offline", "uvicorn"))):
        raise ValueError(
            'Serving needs the extra `serve`. In a checkout of sfv-gym, run: pip install ".[serve]"'
        )
    import uvicorn

    from sfv_gym.campaign.service.api import application
    from sfv_gym.campaign.service.guard import Guard, is_loopback

    token = os.environ.get("SFV_GYM_TOKEN", "").strip()
    if not (token or is_loopback(host)):
        raise ValueError(
            f"Other machines may reach {host!r}, so set SFV_GYM_TOKEN to a long random secret"
        )
    campaign, address = (
        Campaign.open(folder, agent=agent),
        (host, whole_number("port", port, 0, 65_535)),
    )
    # Uvicorn finishes the open requests, and then passes the signal on to this handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with (
        socket.create_server(
            address, family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ) as listener,
        campaign.session() as session,
        Learning(campaign.folder, agent, session) as learning,
    ):
        config = uvicorn.Config(
            Guard(application(campaign.settings, session, learning, reward), token),
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            ws="none",
            limit_concurrency=_CONNECTIONS,
            timeout_keep_alive=_KEEP_ALIVE,
            timeout_graceful_shutdown=_GRACE,
        )
        gc.freeze()  # or a full collection walks every imported module, while requests wait
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(
            f"Serving {folder} at {url}", "(token needed)" if token else "(see /docs)", flush=True
        )
        uvicorn.Server(config).run([listener])
