"""The application state shared by all browser windows. Requests and jobs access it from separate threads."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Condition, Event, Lock
from typing import TYPE_CHECKING, Any

import numpy as np

import synth
from synth.imaging.files import read_picture
from synth.runtime.assets import ASSETS_DIRECTORY
from synth.runtime.errors import InputError
from synth.runtime.progress import ProgressCallback
from synth.web.jobs import CommitCallback, JobRequest, JobRunner, format_error
from synth.web.layers import Document, Overlay
from synth.web.photo_session.session import PhotoSession
from synth.web.session import Session, read_upload, wrap_restore_errors
from synth.web.storage import SessionRepository, SessionStore
from synth.web.strokes import generate_id
from synth.web.texture_session import TextureSession
from synth.web.uploaded_file import UploadedFile

if TYPE_CHECKING:
    from synth.completion.library.search import Library

SESSION_KINDS = (PhotoSession.kind, TextureSession.kind)
# Long-poll timeouts. They are short because all windows of a browser share six connections.
_BUSY_POLL_TIMEOUT_SECONDS = 0.15
_IDLE_POLL_TIMEOUT_SECONDS = 1.0


class StaleRevisionError(InputError):
    """The request came from a client whose copy of the state is out of date."""


class AppState:
    """Thread-safe owner of the open sessions (at most one of each kind) and their background jobs."""

    def __init__(self, library: Library | None = None, repository: SessionRepository | None = None) -> None:
        self.repository = repository or SessionRepository()
        self.notification: dict[str, Any] | None = None  # cleared by the next edit
        self.client_connected = Event()  # set when a client first polls the state
        self._library = library
        self._state_changed = Condition()  # its lock is never held while a job computes
        self._open_lock = Lock()
        self._revision = 0
        self._sessions: dict[str, Session] = {}
        self._job_runner = JobRunner(self._lock_for_update, self._report_error)
        self._is_warming_up = self._is_closed = False

    def poll_state(self, known_revision: int | None = None) -> dict[str, Any]:
        """Return the state as a JSON-serializable dict.

        If `known_revision` is current, wait briefly for a change; on timeout, return only the revision and job
        progress.
        """
        self.client_connected.set()
        with self._state_changed:
            if known_revision == self._revision and not self._is_closed:
                self._state_changed.wait(
                    _BUSY_POLL_TIMEOUT_SECONDS if self._job_runner.get_progress() else _IDLE_POLL_TIMEOUT_SECONDS
                )
            state = {"revision": self._revision, "jobs": self._job_runner.get_progress()}
            if known_revision == self._revision:
                return state
            sessions = dict.fromkeys(SESSION_KINDS) | {
                kind: session.to_dict() for kind, session in self._sessions.items()
            }
            return state | sessions | {"notification": self.notification}

    @contextmanager
    def _lock_for_update(self) -> Iterator[None]:
        """Lock the state for a change.

        Unless the block raises, then save the sessions, reconcile the jobs, increment the revision and wake the polling
        clients.
        """
        with self._state_changed:
            yield
            self._job_runner.reconcile({} if self._is_closed else self._save_and_collect_jobs())
            self._revision += 1
            self._state_changed.notify_all()

    def _save_and_collect_jobs(self) -> dict[str, JobRequest]:
        """Save every session and return the jobs that should be running, by job kind."""
        requests = {"warmup": JobRequest(self, self._run_warmup, self._finish_warmup)} if self._is_warming_up else {}
        for session in self._sessions.values():
            session.save()
            requests |= session.get_job_requests()
        return requests

    def _report_error(self, error: Exception) -> None:
        """Set `error` as the notification that all windows show."""
        self.notification = {"id": generate_id(), "text": format_error(error), "error": True}

    @contextmanager
    def lock_for_reading(self, document_id: int, edit_count: int | None) -> Iterator[Session]:
        """Lock the state and yield the session of `document_id`.

        Raises `StaleRevisionError` if that session is not open, or if `edit_count` is neither None nor current.
        """
        with self._state_changed:
            session = next(
                (candidate for candidate in self._sessions.values() if candidate.document.id == document_id), None
            )
            if not session or edit_count not in (None, session.edit_count):
                raise StaleRevisionError(
                    "another window changed the session, so the request was rejected; this window is now up to date"
                )
            yield session

    @contextmanager
    def lock_for_editing(self, document_id: int, edit_count: int | None) -> Iterator[Session]:
        """Yield the session as `lock_for_reading` does, then count one edit and publish the change."""
        with self._lock_for_update(), self.lock_for_reading(document_id, edit_count) as session:
            yield session
            session.edit_count, session.is_resumed, self.notification = session.edit_count + 1, False, None

    def mark_saved(self, document_id: int, edit_fingerprint: str) -> None:
        """Record that a window downloaded the result for `edit_fingerprint`. Edits made since then remain unsaved."""
        with self._lock_for_update(), self.lock_for_reading(document_id, None) as session:
            session.saved_fingerprint = edit_fingerprint

    def find_document(self, document_id: int, layer_ids: list[int]) -> tuple[Document, list[Overlay]]:
        """Return the document and overlays with these IDs, or raise `StaleRevisionError` if it is no longer open."""
        with self._state_changed:
            for session in self._sessions.values():
                if match := session.find_document(document_id, layer_ids):
                    return match
        raise StaleRevisionError(f"document {document_id} is no longer open")

    def open_session(self, kind: str, upload: UploadedFile, *, force_new: bool = False) -> None:
        """Open `upload`, resuming its latest session unless `force_new`. The replaced session stays on disk."""
        with self._open_lock:
            current_session = self._sessions.get(kind)
            if not force_new and current_session and current_session.upload.digest == upload.digest:
                with self._lock_for_update():
                    current_session.is_resumed |= current_session.edit_count > 0
                    self.notification = None
                return
            stores = [] if force_new else self.repository.list_stores()
            self._start_session(
                kind,
                upload,
                next((store for store in stores if (store.kind, store.digest) == (kind, upload.digest)), None),
            )

    def resume_session(self, session_id: str) -> None:
        """Open the stored session whose directory is named `session_id`, unless it is already open."""
        with self._open_lock:
            store = self.repository.find_store(session_id)
            if not any(session.store.path == store.path for session in self._sessions.values()):
                with wrap_restore_errors(store):
                    upload = read_upload(store)
                self._start_session(store.kind, upload, store)

    def _start_session(self, kind: str, upload: UploadedFile, previous_store: SessionStore | None) -> None:
        """Replace the open session of `kind` with a new one, restoring the edits in `previous_store` if given."""
        new_store = self.repository.create_store(kind, upload.digest)
        session = (
            PhotoSession(upload, new_store, self._library)
            if kind == PhotoSession.kind
            else TextureSession(upload, new_store)
        )
        restore_error = session.resume_from(previous_store) if previous_store else ""
        session.save()  # outside the state lock, because writing a large file would block the clients
        omission_warning = (
            upload.picture.left_out and f"{upload.name}: leaving out {'; '.join(upload.picture.left_out)}."
        )
        with self._lock_for_update():
            self.close_session(kind)
            self._sessions[kind] = session
            if warning := restore_error or omission_warning:
                self.notification = {"id": generate_id(), "text": warning, "error": bool(restore_error)}
        self.repository.prune()

    def close_session(self, kind: str) -> None:
        """Save, unlock and remove the session of `kind`, which returns its tab to the start screen."""
        with self._lock_for_update():
            self.notification = None
            if session := self._sessions.pop(kind, None):
                session.save()
                session.store.release_lock()

    def close(self) -> None:
        """Cancel the jobs and unlock the session directories for other processes. The state remains readable."""
        with self._lock_for_update():
            self._is_closed = True
            for session in self._sessions.values():
                session.save()
                session.store.release_lock()

    def warm_up(self, timeout: float) -> None:
        """Load or compile the kernels in a background job, and wait at most `timeout` seconds for it."""
        with self._lock_for_update():
            self._is_warming_up = True
        with self._state_changed:
            self._state_changed.wait_for(lambda: not self._is_warming_up, timeout)

    def _run_warmup(self, progress: ProgressCallback) -> CommitCallback:
        """Run each operation once on a bundled photo, in the order in which a user needs them."""
        document = Document("", read_picture(ASSETS_DIRECTORY / "photos" / "sundial.jpg"))
        document.render_view([], np.s_[0:8, 0:8], 2)
        photo = document.picture.pixels
        hole_mask = np.zeros(photo.shape[:2], bool)
        hole_mask[380:460, 300:380] = True  # wide enough to be solved at several scales
        synth.fill(photo, hole_mask, progress=progress)
        if self._library is not None:
            with suppress(InputError):  # library errors are reported by the first real fill
                synth.complete(photo, hole_mask, self._library, progress=progress)
        synth.grow(photo[400:496, 200:296], (160, 160), tile=True, progress=progress)
        return self._finish_warmup

    def _finish_warmup(self) -> None:
        """Mark the warm-up as ended, after success or failure."""
        self._is_warming_up = False
