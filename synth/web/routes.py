"""HTTP routes. Identifiers in requests are only looked up, and never used as file paths or URLs."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import numpy as np
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route

from synth.imaging.files import encode_picture
from synth.runtime.assets import ASSETS_DIRECTORY
from synth.runtime.errors import InputError
from synth.web.app_state import SESSION_KINDS, AppState, StaleRevisionError
from synth.web.jobs import format_error
from synth.web.photo_session.session import PhotoSession
from synth.web.security import AccessControlMiddleware, read_body
from synth.web.session import Session
from synth.web.storage import MAX_AGE_DAYS, MAX_STORAGE_BYTES
from synth.web.strokes import parse_stroke
from synth.web.texture_session import TextureSession, TextureSettings
from synth.web.uploaded_file import UploadedFile

MAX_UPLOAD_BYTES = 2**29
_MAX_BODY_BYTES = 2**22
_MAX_INTEGER_DIGITS = 18  # fits 64 bits
_PAGE_DIRECTORY = Path(__file__).parent / "page"
# Windows may guess these wrongly
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_SAMPLE_PATHS = {
    "photo": [ASSETS_DIRECTORY / "photos" / f"{name}.jpg" for name in ("sundial", "trail", "dandelions", "rocket")],
    "texture": [
        ASSETS_DIRECTORY / "textures" / f"{name}.png"
        for name in ("blossoms", "bricks", "leaves", "mosaic", "moss_rock", "pebbles")
    ],
}


class _Parameters:
    """The query parameters and the body of one request."""

    def __init__(self, request: Request, body: bytes) -> None:
        self._query, self.body = request.query_params, body

    def get_string(self, name: str) -> str:
        """Return the query parameter `name`, or "" if it is absent."""
        return self._query.get(name, "")

    def get_boolean(self, name: str) -> bool:
        """Return whether the query parameter `name` is "true"."""
        return self.get_string(name) == "true"

    def get_integer(self, name: str) -> int:
        return self.get_integers(name, 1)[0]

    def get_integers(self, name: str, count: int | None = None) -> list[int]:
        """Parse the query parameter `name` as comma-separated integers >= 0: exactly `count` of them, if given."""
        tokens = self.get_string(name).replace(",", " ").split()
        if count not in (None, len(tokens)) or not all(
            token.isdecimal() and len(token) <= _MAX_INTEGER_DIGITS for token in tokens
        ):
            raise InputError(f"parameter {name} must consist of integers >= 0 of at most {_MAX_INTEGER_DIGITS} digits")
        return [int(token) for token in tokens]

    def decode_upload(self) -> UploadedFile:
        """Decode the body as an image file, named by the query parameter `name`."""
        return UploadedFile.from_bytes(self.get_string("name"), self.body)


type _PhotoEdit = Callable[[PhotoSession, _Parameters], None]

_PHOTO_EDITS: dict[str, _PhotoEdit] = {  # by route name
    "add_stroke": lambda session, parameters: session.add_stroke(
        parse_stroke(parameters.body, session.upload.picture.pixels.shape), parameters.get_boolean("auto_fill")
    ),
    "clear": lambda session, parameters: session.clear(*parameters.get_integers("source_id")[:1]),
    "undo": lambda session, _: session.history.undo(),
    "redo": lambda session, _: session.history.redo(),
    "select_alternative": lambda session, parameters: session.history.select_alternative(
        parameters.get_integer("layer_id")
    ),
    "request_fill": lambda session, _: session.request_fill(),
    "request_alternatives": lambda session, _: session.request_alternatives(),
}


class _RequestHandler:
    """Handles one request.

    Each public method but `edit_photo` is the route of the same name. One that returns None responds with the state.
    """

    def __init__(self, app_state: AppState, parameters: _Parameters) -> None:
        self._app_state, self._parameters = app_state, parameters

    def get_state(self) -> Response:
        """Return the application state, long-polling if the parameter `since` is the current revision."""
        return JSONResponse(self._app_state.poll_state(*self._parameters.get_integers("since")[:1]))

    def get_config(self) -> Response:
        """Return the sample URLs, the upload limit and the session retention policy."""
        samples = {kind: [f"samples/{path.name}" for path in paths] for kind, paths in _SAMPLE_PATHS.items()}
        retention = {"days": MAX_AGE_DAYS, "gigabytes": MAX_STORAGE_BYTES / 2**30}
        return JSONResponse({"samples": samples, "maxUploadBytes": MAX_UPLOAD_BYTES, "retention": retention})

    def list_sessions(self) -> Response:
        """Return the summaries of all stored sessions, newest first."""
        return JSONResponse([store.to_dict() for store in self._app_state.repository.list_stores()])

    def get_thumbnail(self) -> Response:
        """Return the JPEG thumbnail of the stored session `session_id`."""
        return Response(
            self._app_state.repository.find_store(self._parameters.get_string("session_id")).read_thumbnail(),
            media_type="image/jpeg",
        )

    def render_view(self) -> Response:
        """Return the region `bbox` (left, top, right, bottom) of a document as raw RGBA bytes."""
        document, layers = self._app_state.find_document(
            self._parameters.get_integer("document_id"), self._parameters.get_integers("layer_ids")
        )
        left, top, right, bottom = self._parameters.get_integers("bbox", 4)
        return Response(
            document.render_view(layers, np.s_[top:bottom, left:right], self._parameters.get_integer("downscale"))
        )

    def download_result(self) -> Response:
        """Return the result in the format `extension`, with the encoding warnings and edit fingerprint as headers."""
        with self._lock_for_reading() as session:
            document, layers = session.get_result()
            edit_fingerprint = session.compute_edit_fingerprint()
        content, warnings = document.encode(layers, self._parameters.get_string("extension"))
        return Response(content, headers={"X-Warnings": json.dumps(warnings), "X-Edit-Digest": edit_fingerprint})

    def mark_saved(self) -> None:
        """Record a completed download.

        This is separate from `download_result`, whose response is lost if the window closes during the transfer.
        """
        self._app_state.mark_saved(self._parameters.get_integer("document_id"), self._parameters.get_string("digest"))

    def download_mask(self) -> Response:
        """Return a PNG that is white in all painted holes, filled or not."""
        with self._lock_for_reading() as session:
            mask = _require_session_type(PhotoSession, session).compute_removal_mask()
        return Response(encode_picture(mask * np.uint8(255), ".png"))

    def find_plane(self) -> Response:
        """Return the initial corners for rectification, and whether they come from a detected plane."""
        with self._app_state.lock_for_reading(self._parameters.get_integer("document_id"), None) as session:
            texture_session = _require_session_type(TextureSession, session)
        view, is_found = texture_session.initial_plane
        return JSONResponse({"corners": view.corners.ravel().tolist(), "found": is_found})

    def open_file(self) -> None:
        """Open the uploaded image in a session of `kind`, resuming its latest stored session if there is one."""
        kind = self._parameters.get_string("kind")
        if kind not in SESSION_KINDS:
            raise InputError(f"parameter kind must be {' or '.join(SESSION_KINDS)}, got {kind!r}")
        self._app_state.open_session(kind, self._parameters.decode_upload())

    def restart_session(self) -> None:
        """Reopen the current file in a new session without edits."""
        with self._lock_for_reading() as session:
            kind, upload = session.kind, session.upload
        self._app_state.open_session(kind, upload, force_new=True)

    def resume_session(self) -> None:
        """Open the stored session `session_id`."""
        self._app_state.resume_session(self._parameters.get_string("session_id"))

    def close_session(self) -> None:
        """Close the session of `document_id`, which stays on disk."""
        with self._lock_for_editing() as session:
            self._app_state.close_session(session.kind)

    def delete_session(self) -> None:
        """Delete the stored session `session_id` from disk."""
        self._app_state.repository.find_store(self._parameters.get_string("session_id")).delete()

    def add_source_file(self) -> None:
        """Add the uploaded image to the photo session, as a source to copy from."""
        source_file = self._parameters.decode_upload()  # slow, so outside the lock
        with self._lock_for_editing() as session:
            _require_session_type(PhotoSession, session).add_source_file(source_file)

    def edit_photo(self, apply_edit: _PhotoEdit) -> None:
        """Handle a route of `_PHOTO_EDITS`."""
        with self._lock_for_editing() as session:
            apply_edit(_require_session_type(PhotoSession, session), self._parameters)

    def request_texture(self) -> None:
        """Request a synthesis job with the `TextureSettings` in the query parameters."""
        width, height, seed = map(self._parameters.get_integer, ("width", "height", "seed"))
        tile, flatten, straighten = map(self._parameters.get_boolean, ("tile", "flatten", "straighten"))
        settings = TextureSettings(
            width, height, seed, tile, flatten, straighten, self._parameters.get_integers("corners")
        )
        with self._lock_for_editing() as session:
            _require_session_type(TextureSession, session).request_texture(settings)

    def cancel_jobs(self) -> None:
        """Cancel the jobs of the session of `document_id`."""
        # The edit count is not checked, so that a stale client can also cancel.
        with self._app_state.lock_for_editing(self._parameters.get_integer("document_id"), None) as session:
            session.cancel_jobs()

    def _lock_for_reading(self) -> AbstractContextManager[Session]:
        """Lock the state and yield the session of `document_id`, after checking `edit_count`."""
        return self._app_state.lock_for_reading(
            self._parameters.get_integer("document_id"), self._parameters.get_integer("edit_count")
        )

    def _lock_for_editing(self) -> AbstractContextManager[Session]:
        """Like `_lock_for_reading`, but count one edit and publish the change on exit."""
        return self._app_state.lock_for_editing(
            self._parameters.get_integer("document_id"), self._parameters.get_integer("edit_count")
        )


def _require_session_type[SessionT: (PhotoSession, TextureSession)](
    session_type: type[SessionT], session: Session
) -> SessionT:
    """Return `session`, or raise `InputError` if it is not a `session_type`."""
    if not isinstance(session, session_type):
        raise InputError(f"this action is not supported in a {session.kind} session")
    return session


_READ_ACTIONS = (
    _RequestHandler.get_state,
    _RequestHandler.get_config,
    _RequestHandler.list_sessions,
    _RequestHandler.get_thumbnail,
    _RequestHandler.render_view,
    _RequestHandler.download_result,
    _RequestHandler.download_mask,
    _RequestHandler.find_plane,
)
_UPLOAD_ACTIONS = (_RequestHandler.open_file, _RequestHandler.add_source_file)
_EDIT_ACTIONS = (
    _RequestHandler.restart_session,
    _RequestHandler.resume_session,
    _RequestHandler.close_session,
    _RequestHandler.delete_session,
    _RequestHandler.request_texture,
    _RequestHandler.cancel_jobs,
    _RequestHandler.mark_saved,
)


def create_app(app_state: AppState, token: str) -> Starlette:
    """Create the ASGI application, with all routes and static files mounted under `/token`."""

    def create_route(name: str, action: Callable[[_RequestHandler], Response | None]) -> Route:
        """Return the route `/name`, which runs `action` in a worker thread: GET for `_READ_ACTIONS`, else POST."""

        async def handle_request(request: Request) -> Response:
            body = await read_body(request, MAX_UPLOAD_BYTES if action in _UPLOAD_ACTIONS else _MAX_BODY_BYTES)
            handler = _RequestHandler(app_state, _Parameters(request, body))
            return await run_in_threadpool(lambda: action(handler) or handler.get_state())

        return Route(f"/{name}", handle_request, methods=["GET" if action in _READ_ACTIONS else "POST"])

    files = {"/": _PAGE_DIRECTORY / "index.html"} | {f"/{path.name}": path for path in _PAGE_DIRECTORY.iterdir()}
    files |= {f"/samples/{path.name}": path for paths in _SAMPLE_PATHS.values() for path in paths}
    routes = [
        *(create_route(action.__name__, action) for action in _READ_ACTIONS + _UPLOAD_ACTIONS + _EDIT_ACTIONS),
        *(
            create_route(name, partial(_RequestHandler.edit_photo, apply_edit=edit))
            for name, edit in _PHOTO_EDITS.items()
        ),
        *(Route(url_path, partial(_serve_file, path)) for url_path, path in files.items()),
    ]
    return Starlette(
        routes=[Mount(f"/{token}", routes=routes)],
        middleware=[Middleware(AccessControlMiddleware, token=token)],
        exception_handlers=dict.fromkeys(
            (InputError, MemoryError, ClientDisconnect, Exception), _create_error_response
        ),
    )


async def _serve_file(path: Path, request: Request) -> Response:
    return FileResponse(path, media_type=_MEDIA_TYPES.get(path.suffix))


def _create_error_response(request: Request, error: Exception) -> Response:
    """Map `error` to a plain-text response. Starlette also logs unexpected errors to the terminal."""
    status = 409 if isinstance(error, StaleRevisionError) else 400 if isinstance(error, InputError) else 500
    return PlainTextResponse(format_error(error), status)
