"""State shared by all stages of completing one photo."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from synth.completion.boundary_score import BoundaryScorer
from synth.completion.detection.object_presence import ObjectPresenceDetector
from synth.completion.query_image import QueryImage
from synth.completion.result import Completion, CompletionKind
from synth.completion.roi import Roi, find_rois
from synth.completion.source_image import SourceImage
from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.files import Picture
from synth.inpainting.api import Constraints, Filled, inpaint
from synth.materials.normal_maps import TextureMap
from synth.runtime.errors import InputError
from synth.runtime.progress import ProgressCallback

MIN_SOURCE_COVERAGE = 0.15  # fraction of the hole that a source must fill to be credited in a result
OBJECT_PRESENT_REASON = "it shows what is to be removed"


@dataclass
class CompletionContext:
    """The inputs of one `complete` call, and the derived data that its stages share, computed lazily."""

    image: ImageArray
    hole_mask: Mask
    original_image: ImageArray  # before any earlier removal
    profile: bytes | None
    band_width_px: int
    seed: int
    constraints: Constraints
    explicit_sources: Sequence[SourceImage]
    progress: ProgressCallback
    rejection_reasons: dict[SourceImage, str] = field(default_factory=dict)

    def check_cancelled(self) -> None:
        """Call the progress callback, which may raise to cancel."""
        self.progress(0.0)

    @cached_property
    def query_image(self) -> QueryImage:
        return QueryImage(self.image, self.hole_mask, self.profile)

    @cached_property
    def rois(self) -> list[Roi]:
        return find_rois(self.image, self.hole_mask, self.profile, self.band_width_px)

    @cached_property
    def boundary_scorers(self) -> list[BoundaryScorer]:
        return [BoundaryScorer(roi, self.seed, lambda _: self.check_cancelled()) for roi in self.rois]

    @cached_property
    def presence_detectors(self) -> list[ObjectPresenceDetector]:
        return [ObjectPresenceDetector(roi, self.original_image) for roi in self.rois]

    @cached_property
    def fallback_sources(self) -> list[ImageArray]:
        """The explicit sources as patch sources for inpainting if the entire photo is avoided, and otherwise none."""
        is_all_avoided = self.constraints.avoid is not None and (self.hole_mask | self.constraints.avoid).all()
        return [source.read_like(self.image, self.profile) for source in self.explicit_sources if is_all_avoided]

    @cached_property
    def baseline_fill(self) -> Filled:
        """The result of inpainting from the photo alone, or from `fallback_sources` if there are any."""
        return self.compute_fills(self.image, self.hole_mask)[0]

    def compute_fills(self, image: ImageArray, hole_mask: Mask, count: int = 1) -> list[Filled]:
        """Inpaint `hole_mask` with this context's seed and constraints, returning `count` alternatives."""
        return inpaint(
            [TextureMap(image)],
            hole_mask,
            self.constraints,
            count=count,
            seed=self.seed,
            sources=self.fallback_sources,
            progress=self.progress,
        )

    def read_source(self, source: SourceImage) -> Picture | None:
        """Read a source at full resolution. Return None for a missing or corrupt library file."""
        self.check_cancelled()
        try:
            return source.read()
        except InputError:
            if source.is_explicit:
                raise
            return None

    def compute_hole_coverage(self, coarse_masks: Sequence[Mask]) -> float:
        """Return the fraction of the hole covered by `coarse_masks`, which holds one coarse mask per ROI."""
        coverages = [np.mean(mask[roi.coarse_hole_mask]) for mask, roi in zip(coarse_masks, self.rois, strict=True)]
        return float(np.average(coverages, weights=[np.count_nonzero(roi.hole_mask) for roi in self.rois]))

    def build_result(
        self, kind: CompletionKind, image: ImageArray, replaced_mask: Mask, sources: Sequence[SourceImage], fits: bool
    ) -> Completion:
        """Build a `Completion` whose hole is the union of `hole_mask` and `replaced_mask`.

        `sources` lists the contributing images, the primary one first. `fits` is whether they match the photo well or,
        for a fill from the photo alone, whether any source does.
        """
        outside_count, source_ids = (
            int(np.count_nonzero(replaced_mask & ~self.hole_mask)),
            tuple(source.source_id for source in sources),
        )
        return Completion(
            image, replaced_mask | self.hole_mask, kind=kind, sources=source_ids, outside=outside_count, fits=fits
        )
