"""Result types of `complete` and `clear`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from synth.imaging.arrays import Mask
from synth.imaging.morphology import bbox_to_ltrb, compute_bbox
from synth.inpainting.api import Filled

type CompletionKind = Literal["photo", "second shot", "borrowed", "reworked"]


@dataclass
class Completion(Filled):
    """A `Filled` with provenance. Its `hole` marks every replaced pixel, including those outside the mask.

    Attributes
    ----------
    kind : {"photo", "second shot", "borrowed", "reworked"}
        How the hole was filled, respectively: by inpainting from the photo alone, from another view of the same scene,
        by pasting a similar scene, or by inpainting with the patches or layout of other images.
    sources : tuple of Path or str
        The source images that it contains, the primary one first. An array is named like "donors[0]".
    outside : int
        The number of pixels replaced outside the mask.
    fits : bool
        Whether its source matches the photo well. For a fill from the photo alone, whether any source does.
    dropped : tuple of (Path or str, str)
        The sources that were tried and rejected, each with the reason.
    """

    kind: CompletionKind = "photo"
    sources: tuple[Path | str, ...] = ()
    outside: int = 0
    fits: bool = False
    dropped: tuple[tuple[Path | str, str], ...] = ()

    @property
    def source(self) -> Path | str | None:
        """The primary source, or None if all pixels came from the photo itself."""
        return self.sources[0] if self.sources else None

    @property
    def box(self) -> tuple[int, int, int, int] | None:
        """The (left, top, right, bottom) bounding box of the replaced pixels, or None if there are none."""
        if not self.hole.any():
            return None
        return bbox_to_ltrb(compute_bbox(self.hole))

    def record(self) -> dict[str, Any]:
        """Return the provenance and the changed region as a JSON-serializable dict."""
        names = [str(source) for source in self.sources]
        provenance = {"kind": self.kind, "source": names[0] if names else None, "sources": names, "fits": self.fits}
        return {**provenance, "box": self.box and list(self.box), "outside": self.outside}


@dataclass
class Cleared(Completion):
    """The result of `clear`. Its `hole` is every pixel that was replaced.

    Attributes
    ----------
    unclear : (H, W) array of bool
        Moving objects whose background no frame shows. They are left unchanged; pass this mask to `fill`.
    """

    unclear: Mask = field(kw_only=True)
