"""The HTTP server, which listens on the loopback interface only."""

import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread

import uvicorn

from synth.runtime.errors import InputError
from synth.web.app_state import AppState
from synth.web.routes import create_app

_HOST = "127.0.0.1"


@contextmanager
def serve_in_background(app_state: AppState, port: int = 0) -> Iterator[str]:
    """Serve `app_state` from a background thread and yield the page's URL. Port 0 selects any free port."""
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]  # os.strerror has no messages for Winsock error codes
        raise InputError(f"cannot use port {port}: {cause}") from error
    # Nagle's algorithm would delay each small response by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    token = secrets.token_hex(16)
    config = uvicorn.Config(create_app(app_state, token), lifespan="off", ws="none", log_config=None, access_log=False)
    server = uvicorn.Server(config)
    thread = Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield f"http://{_HOST}:{listener.getsockname()[1]}/{token}/"
    finally:
        app_state.close()
        server.should_exit = True  # no request blocks on a job, so all pending requests complete
        thread.join()
