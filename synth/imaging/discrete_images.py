"""Detection of discrete-valued images, whose pixels may be copied but not blended or resampled."""

import numpy as np

from synth.imaging.arrays import ImageArray, has_alpha
from synth.imaging.label_maps import is_label_map, sample_lines
from synth.imaging.palette import find_palette


def can_interpolate(image: ImageArray) -> bool:
    """Return False for a palette image, a label map, or a cutout with discrete alpha."""
    if not has_alpha(image):
        return not _is_discrete(np.atleast_3d(image))
    return not (_is_discrete(image[..., :-1]) or (image[..., -1].min() == 0 and _is_discrete(image[..., -1:])))


def _is_discrete(image: ImageArray) -> bool:
    """Return whether an `(H, W, C)` image is a label map, or a sample of its pixels fits in a palette."""
    values = np.nan_to_num(image[*sample_lines(*image.shape[:2])], posinf=0, neginf=0)
    return find_palette(values[None]) is not None or is_label_map(image)
