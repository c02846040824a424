"""The result type of `grow` and `tile`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from synth.imaging.arrays import ImageArray
from synth.runtime.types import Int32Array
from synth.runtime.validation import check_integer
from synth.texture.canvas import Canvas
from synth.texture.examples import ExampleSet
from synth.texture.source_map import SourceMap
from synth.texture.stretch import Stretch


@dataclass(frozen=True, eq=False)
class Grown:
    """A synthesized or tiled texture.

    Attributes
    ----------
    image : (H, W) or (H, W, C) array
        With the example's channels and dtype.
    maps : tuple of arrays
        The additional maps, in the order given.
    source_map : SourceMap
        The source of each pixel.
    steps : (H, W) int32 array
        The synthesis step at which each pixel was written.
    notes : tuple of str
        Messages for the user that state how much the example was stretched or cropped.
    """

    image: ImageArray
    maps: tuple[ImageArray, ...]
    source_map: SourceMap
    steps: Int32Array
    notes: tuple[str, ...] = ()

    def frames(self, count: int = 60) -> Iterator[ImageArray]:
        """Yield up to `count` snapshots of the synthesis, shaped like `image`, with unwritten pixels set to zero."""
        first_step, last_step = int(self.steps.min()), int(self.steps.max())
        for step in np.unique(np.linspace(first_step, last_step, check_integer(count, "count") + 1)[1:].astype(int)):
            visible_mask = self.steps <= step
            yield np.where(visible_mask if self.image.ndim == 2 else visible_mask[..., None], self.image, 0)


def render_canvas(
    canvas: Canvas, examples: ExampleSet, stretch: Stretch | None = None, notes: Sequence[str] = ()
) -> Grown:
    """Render every map of `examples` through `canvas`. `stretch` must already have been applied to `examples`."""
    shapes = (stretch.example_shape,) if stretch else examples.shapes
    source_map = SourceMap(canvas.index, canvas.orientation, shapes, canvas.blend_radius_px, canvas.wrap, stretch)
    image, *maps = (source_map.render_maps(texture_maps) for texture_maps in zip(*examples.materials, strict=True))
    return Grown(image, tuple(maps), source_map, canvas.steps, tuple(notes))
