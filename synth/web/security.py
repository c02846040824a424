"""Access control that blocks other websites and other users of this computer, and request size limits."""

import re
from hmac import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from synth.runtime.errors import InputError

_LOCAL_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # any port, as an SSH tunnel may change it
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # the URL contains the token
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # photos stay out of the browser's disk cache
}


class AccessControlMiddleware:
    """ASGI middleware that accepts only same-origin requests to a loopback host with a path under `/TOKEN`."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass an allowed request to the application, or respond with 403. Add the security headers to both."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        forbidden_response = PlainTextResponse(
            "Open the full URL that “synth paint” printed; it changes on every run.", 403
        )
        await (self._app if self._is_allowed(scope) else forbidden_response)(scope, receive, send_with_headers)

    def _is_allowed(self, scope: Scope) -> bool:
        """Return whether the Host is loopback, the Origin is absent or the same, and the path starts with the token."""
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        token = scope["path"].removeprefix("/").partition("/")[0]
        return (
            _LOCAL_HOST_PATTERN.fullmatch(host) is not None
            and headers.get("origin") in (None, f"http://{host}")
            and compare_digest(token.encode(), self._token.encode())
        )


async def read_body(request: Request, max_bytes: int) -> bytes:
    """Read the request body. Raise `InputError` as soon as its declared or received size exceeds `max_bytes`."""
    size_error = InputError(f"the upload exceeds the limit of {max_bytes >> 20} MB")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise size_error
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise size_error
    return bytes(body)
