"""The base class of photo and texture sessions: an uploaded file, its edits and their persistent store."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

from synth.imaging.color import normalize_range, to_display
from synth.imaging.files import encode_picture
from synth.imaging.interpolation import limit_shape, resize_uint8
from synth.runtime.errors import InputError
from synth.web.jobs import JobRequest, format_error
from synth.web.layers import Document, Overlay
from synth.web.storage import THUMBNAIL_FILENAME, FileWriter, SessionStore, format_storage_error
from synth.web.uploaded_file import UploadedFile

_UPLOAD_FILENAME = "opened"
_THUMBNAIL_SIZE_PX = 288
_THUMBNAIL_SAMPLES_PER_AXIS = 3  # source pixels per thumbnail pixel


class Session(ABC):
    """The state of one tab. It is modified under the `AppState` lock, and declares its jobs in `get_job_requests`."""

    kind: ClassVar[str]

    def __init__(self, upload: UploadedFile, store: SessionStore) -> None:
        self.upload, self.store = upload, store
        self.document = Document(upload.name, upload.picture)
        self.edit_count = 0  # edits from a client with a different count are rejected
        self.is_resumed = False
        self.saved_fingerprint: str | None = None  # `compute_edit_fingerprint()` at the last download of the result
        self.save_error = ""  # cause of the last failed write; empty if the store is up to date
        self._stored_index: dict[str, Any] = {}

    def to_dict(self) -> dict[str, Any]:
        """Return the document's properties and the session's edit and storage status, for the page."""
        return self.document.to_dict() | {
            "editCount": self.edit_count,
            "isResumed": self.is_resumed,
            "saveError": self.save_error,
            "hasUnsavedEdits": self.compute_edit_fingerprint() not in ("", self.saved_fingerprint),
        }

    def resume_from(self, previous_store: SessionStore) -> str:
        """Restore the edits in `previous_store` and continue writing there. Return a warning, or "" on success.

        A store that is locked or damaged is only read; the session then keeps its new store.
        """
        try:
            with wrap_restore_errors(previous_store):
                is_acquired = previous_store.acquire_lock()
                index = previous_store.read_index()
                self._restore_edits(index, previous_store.path)
                if index.get("saved") is True:
                    self.saved_fingerprint = self.compute_edit_fingerprint()
        except InputError as error:
            previous_store.release_lock()
            return format_error(error)
        finally:
            self.is_resumed = bool(self.compute_edit_fingerprint())
        if not is_acquired:
            return f"{self.upload.name} is also open in another “synth paint”. Further edits are stored separately."
        self.store = previous_store
        return ""

    def save(self) -> None:
        """Write any changes to the store. On failure, set `save_error`; the next call retries."""
        files: dict[str, FileWriter] = {
            _UPLOAD_FILENAME: lambda file: file.write(self.upload.content),
            THUMBNAIL_FILENAME: self._write_thumbnail,
        }
        index = {
            "name": self.upload.name,
            "saved": self.compute_edit_fingerprint() == self.saved_fingerprint,
        } | self._build_index(files)
        try:
            if index != self._stored_index or self.save_error:
                self.store.write(index, files)
            self._stored_index, self.save_error = index, ""
        except (OSError, InputError) as error:
            self.save_error = f"cannot write to {self.store.path.parent}: {format_storage_error(error)}"

    def _write_thumbnail(self, file: BinaryIO) -> None:
        """Write a JPEG thumbnail of the unedited upload to `file`."""
        picture = self.upload.picture
        stride = max(1, max(picture.pixels.shape[:2]) // (_THUMBNAIL_SAMPLES_PER_AXIS * _THUMBNAIL_SIZE_PX))
        samples = normalize_range(picture.pixels[::stride, ::stride], self.document.display_range)
        display_image = to_display(samples, picture.metadata.icc)
        file.write(
            encode_picture(resize_uint8(display_image, limit_shape(display_image.shape, _THUMBNAIL_SIZE_PX)), ".jpg")
        )

    @abstractmethod
    def _build_index(self, files: dict[str, FileWriter]) -> dict[str, Any]:
        """Return the edits as JSON data, with a `summary` for the start screen. Add the referenced files to `files`."""

    @abstractmethod
    def _restore_edits(self, index: dict[str, Any], directory: Path) -> None:
        """Load the edits in `index` from `directory`. If a file is damaged, keep the edits loaded so far and raise."""

    @abstractmethod
    def compute_edit_fingerprint(self) -> str:
        """Return a string that identifies the current edits, or "" if there are none."""

    @abstractmethod
    def find_document(self, document_id: int, layer_ids: list[int]) -> tuple[Document, list[Overlay]] | None:
        """Return the document and overlays with these IDs, or None if the document is not in this session."""

    @abstractmethod
    def get_result(self) -> tuple[Document, list[Overlay]]:
        """Return the document and overlays to composite for a download."""

    @abstractmethod
    def get_job_requests(self) -> dict[str, JobRequest]:
        """Return the jobs that should be running, by job kind."""

    @abstractmethod
    def cancel_jobs(self) -> None:
        """Withdraw all job requests."""


def read_upload(store: SessionStore) -> UploadedFile:
    """Read the original file from `store` and verify its digest."""
    upload = UploadedFile.from_bytes(store.read_index()["name"], (store.path / _UPLOAD_FILENAME).read_bytes())
    if upload.digest != store.digest:
        raise InputError("its copy of the image is damaged")
    return upload


@contextmanager
def wrap_restore_errors(store: SessionStore) -> Iterator[None]:
    """Convert any exception except `MemoryError` to an `InputError` that names the directory of `store`."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # a damaged file can fail in any way
        cause = error if isinstance(error, InputError) else getattr(error, "strerror", None) or "it is damaged"
        raise InputError(f"cannot fully restore the session in {store.path}: {cause}") from error
