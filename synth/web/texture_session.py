"""The session of the Grow tab: an example image, and the latest texture with its settings."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import synth
from synth.imaging.arrays import ImageArray
from synth.imaging.files import Picture
from synth.runtime.errors import InputError
from synth.runtime.progress import ProgressCallback
from synth.runtime.validation import check_integer
from synth.web.jobs import CommitCallback, JobRequest
from synth.web.layers import Document, Overlay
from synth.web.session import Session
from synth.web.storage import FileWriter, SessionStore
from synth.web.uploaded_file import UploadedFile

if TYPE_CHECKING:
    from synth.preprocessing.resampling import View

MAX_TEXTURE_PIXELS = 8192**2
# as fractions of the image width and height
_DEFAULT_CORNERS = np.array([(0.15, 0.15), (0.85, 0.15), (0.85, 0.85), (0.15, 0.85)])


@dataclass(frozen=True)
class TextureSettings:
    """The parameters of one texture synthesis. The field names are stored in `index.json`."""

    width: int
    height: int
    seed: int
    tile: bool  # make the texture tile seamlessly
    flatten: bool  # correct uneven illumination first
    straighten: bool  # correct the perspective first
    corners: list[int]  # (x, y) of the plane's four corners, flattened; empty if the user has not moved them

    def __post_init__(self) -> None:
        """Raise `InputError` for an invalid or excessive size, or a wrong number of corner coordinates."""
        if check_integer(self.width, "the width") * check_integer(self.height, "the height") > MAX_TEXTURE_PIXELS:
            size, limit = f"{self.width}x{self.height}", f"{MAX_TEXTURE_PIXELS / 1e6:.0f} megapixels"
            raise InputError(f"{size} exceeds the page's limit of {limit}; use “synth grow” instead")
        if len(self.corners) not in (0, 8):
            raise InputError(f"corners must have 0 or 8 coordinates, got {len(self.corners)}")


class TextureSession(Session):
    """Synthesizes textures from the uploaded example and keeps the latest result."""

    kind = "texture"

    def __init__(self, upload: UploadedFile, store: SessionStore) -> None:
        super().__init__(upload, store)
        self._pending_settings: TextureSettings | None = None
        self._result: tuple[Document, TextureSettings] | None = None

    @cached_property
    def initial_plane(self) -> tuple[View, bool]:
        """The initial rectification view, and whether it is a detected plane. Slow, so read it without the lock."""
        example = self.upload.picture.pixels
        try:
            return synth.find_view(example), True
        except InputError:
            return synth.find_view(example, (_DEFAULT_CORNERS * example.shape[1::-1]).round()), False

    def request_texture(self, settings: TextureSettings) -> None:
        """Request a synthesis job with `settings`, replacing any pending request with other settings."""
        if settings != self._pending_settings:  # a duplicate request must not restart the job
            self._pending_settings = settings

    def cancel_jobs(self) -> None:
        """Withdraw the pending synthesis request."""
        self._pending_settings = None

    def get_job_requests(self) -> dict[str, JobRequest]:
        """Return the "grow" job for the pending settings, or no job if there are none."""
        settings = self._pending_settings
        return {"grow": JobRequest(settings, partial(self._synthesize, settings), self.cancel_jobs)} if settings else {}

    def _synthesize(self, settings: TextureSettings, progress: ProgressCallback) -> CommitCallback:
        """Rectify the example if requested, grow the texture, and return the callback that stores it."""
        example, shape = self.upload.picture.pixels, (settings.height, settings.width)
        if settings.straighten:
            view = synth.find_view(example, settings.corners) if settings.corners else self.initial_plane[0]
            example = view.apply(example)
        result = synth.grow(
            example, shape, seed=settings.seed, tile=settings.tile, flatten=settings.flatten, progress=progress
        )

        def commit() -> None:
            self._result, self._pending_settings = (self._create_document(result.image), settings), None

        return commit

    def _create_document(self, image: ImageArray) -> Document:
        """Wrap the synthesized `image` in a document with the example's name and its texture-related metadata."""
        return Document(self.upload.name, Picture(image, self.upload.picture.metadata.for_texture()))

    def find_document(self, document_id: int, layer_ids: list[int]) -> tuple[Document, list[Overlay]] | None:
        """Return the example or texture with `document_id` and no overlays, or None. `layer_ids` is unused."""
        documents = [self.document, self._result[0]] if self._result else [self.document]
        return next(((document, []) for document in documents if document.id == document_id), None)

    def get_result(self) -> tuple[Document, list[Overlay]]:
        """Return the latest texture and no overlays. Raise `InputError` if there is no texture yet."""
        if not self._result:
            raise InputError("no texture has been grown yet")
        return self._result[0], []

    def compute_edit_fingerprint(self) -> str:
        """Return the random ID of the latest texture as a string, or "" if there is no texture yet."""
        return str(self._result[0].id) if self._result else ""

    def to_dict(self) -> dict[str, Any]:
        """Return the session's state for the page, with the latest texture and the pending settings."""
        result = self._result and self._result[0].to_dict() | {"settings": asdict(self._result[1])}
        return super().to_dict() | {
            "result": result,
            "pendingSettings": self._pending_settings and asdict(self._pending_settings),
        }

    def _build_index(self, files: dict[str, FileWriter]) -> dict[str, Any]:
        """Return the `index.json` fields, and add the writer of the texture's .npz file to `files`.

        The stored key "grown" is the texture's ID or None, and "recipe" holds its settings.
        """
        if not self._result:
            return {"summary": "not grown", "grown": None}
        texture, settings = self._result
        files[f"{texture.id}.npz"] = lambda file: np.savez(file, texture.picture.pixels)
        summary = f"{settings.width} \N{MULTIPLICATION SIGN} {settings.height}"
        return {"summary": summary, "grown": texture.id, "recipe": asdict(settings)}

    def _restore_edits(self, index: dict[str, Any], directory: Path) -> None:
        """Load the texture and its settings from `index` and `directory`, if one was stored."""
        if index["grown"] is not None:
            document_id = int(index["grown"])
            with np.load(directory / f"{document_id}.npz") as arrays:
                self._result = (
                    replace(self._create_document(arrays["arr_0"]), id=document_id),
                    TextureSettings(**index["recipe"]),
                )
