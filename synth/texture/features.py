"""Feature vectors for texture matching: all maps of a material, reduced to a few channels of comparable weight."""

from collections.abc import Sequence

import numpy as np

from synth.imaging.arrays import ImageArray, Mask, get_white_level, has_alpha
from synth.imaging.contrast import compress_highlights, estimate_highlight_knee
from synth.imaging.filters import gaussian_blur
from synth.imaging.pyramid import downscale_local_mean
from synth.materials.normal_maps import MIRROR_BIT, TextureMap, orient_image
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float32Array, Float64Array

FEATURE_COUNT = 8
COLOR_CHANNELS, SLOPE_CHANNELS, DIRECTION_CHANNELS, ENERGY_CHANNELS = slice(0, 3), slice(3, 5), slice(5, 7), slice(7, 8)
"""Slices of a feature vector. The slope comes from the normal map if there is one, and else from the color gradient."""

_SAMPLE_COUNT = 2**14  # pixels per image used for statistics
_PIXELS_PER_STRIP = 2**16  # keeps temporary arrays in the CPU cache
_REFERENCE_SIZE_PX = 256  # the sigmas below apply to an example of this size, and scale up for larger ones
_DENOISE_SIGMA_PX = 0.5  # finer detail differs everywhere and does not predict seam visibility
_EDGE_SIGMA_PX = 0.7  # for the edges that seams preferentially follow
_SLOPE_SIGMA_PX = 1.2
_ENERGY_SIGMA_PX = 1.4  # for the channel that separates cracks and edges from flat surface
_DIRECTION_SIGMA_PX = 2.0  # for the channels that encode local orientation
_GROUP_WEIGHTS = (1.0, 0.7, 0.6, 0.5)  # color, slope, direction, energy
_MIN_FEATURE_STD = 0.01  # avoids amplifying rounding noise


class ColorPCA:
    """Projects materials onto up to `max_components` principal components, scaled to a total variance of 1.

    Components are sorted by decreasing variance, and the rotation preserves distances. The first map has the same
    weight as all other maps combined. The x and y of a normal map are appended unmixed, because they rotate with the
    image.
    """

    def __init__(
        self, materials: Sequence[Sequence[TextureMap]], source_masks: Sequence[Mask], max_components: int | None = None
    ) -> None:
        materials = [
            [part for texture_map in material for part in texture_map.split_channels()] for material in materials
        ]
        self._materials = materials
        # One knee per map, shared by all examples so that their values stay comparable.
        self._knees = [
            max(estimate_image_knee(texture_map.image) for texture_map in group)
            for group in zip(*materials, strict=True)
        ]
        sample_coords = [np.divmod(_subsample_rows(np.flatnonzero(mask)), mask.shape[1]) for mask in source_masks]
        sample = np.concatenate(
            [self._read_values(index, (y[None], x[None]))[0] for index, (y, x) in enumerate(sample_coords)]
        )
        boundaries = np.cumsum([0, *(np.atleast_3d(texture_map.image).shape[2] for texture_map in materials[0])])
        normal_map_indices = [
            index
            for index, texture_map in enumerate(materials[0])
            if texture_map.convention and not texture_map.invalid_normals_name
        ]
        self.has_normals = bool(normal_map_indices)
        vector_channels = [boundaries[index] + axis for index in normal_map_indices for axis in range(2)]
        self._center, scales = sample.mean(axis=0, dtype=float), np.ones(boundaries[-1])
        self._center[vector_channels] = [
            materials[0][index].zero_level for index in normal_map_indices for _ in range(2)
        ]
        sample = sample - self._center
        for index, channels in enumerate(map(slice, boundaries[:-1], boundaries[1:], strict=True)):
            variance = np.square(sample[:, channels]).mean(axis=0).sum() * (len(boundaries) - 2 if index else 1)
            scales[channels] = variance**-0.5 if variance else 1
        sample *= scales
        scalar_basis = np.delete(np.eye(boundaries[-1]), vector_channels, axis=1)
        axes = (
            scalar_basis
            @ np.linalg.eigh(scalar_basis.T @ np.einsum("na,nb->ab", sample, sample) @ scalar_basis)[1][:, ::-1][
                :, :max_components
            ]
        )
        if normal_map_indices:
            y_sign = 1 if materials[0][normal_map_indices[0]].convention == "opengl" else -1
            axes = np.hstack([axes, np.eye(boundaries[-1])[:, vector_channels[:2]] * (1, y_sign)])
        self._projection = np.array(
            scales[:, None] * axes / (np.square(sample).mean(axis=0).sum() ** 0.5 or 1), np.float32
        )
        self.channel_count = self._projection.shape[1]

    def project_example(self, example_index: int) -> Float32Array:
        """Return the `(H, W, channel_count)` projection of one example.

        Accumulating channel by channel gives equal pixels bit-identical results regardless of their position.
        """
        height, width = self._materials[example_index][0].image.shape[:2]
        colors = np.empty((height, width, self.channel_count), np.float32)

        def project_rows(top: int, bottom: int) -> None:
            values, planes = (
                self._read_values(example_index, np.s_[top:bottom]),
                np.zeros((self.channel_count, bottom - top, width), np.float32),
            )
            for channel, weights in enumerate(self._projection):
                planes += weights[:, None, None] * (values[..., channel] - np.float32(self._center[channel]))
            colors[top:bottom] = np.moveaxis(planes, 0, 2)

        parallel_map_ranges(project_rows, height, 1 + _PIXELS_PER_STRIP // width)
        return colors

    def orient_colors(self, colors: Float32Array, orientation: int) -> Float32Array:
        """Mirror and rotate projected `colors` to `orientation`, including their normal components."""
        colors = orient_image(colors, orientation)
        if not (self.has_normals and orientation):
            return colors
        return np.dstack([colors[..., :-2], colors[..., -2:] @ np.float32(make_orientation_matrix(orientation).T)])

    def _read_values(self, example_index: int, region: slice | tuple[ImageArray, ImageArray]) -> Float32Array:
        """Stack the premultiplied, highlight-compressed channels of all maps of an example within `region`."""
        maps_and_knees = zip(self._materials[example_index], self._knees, strict=True)
        return np.dstack(
            [
                premultiply_and_compress(np.atleast_3d(texture_map.image)[region], knee)
                for texture_map, knee in maps_and_knees
            ]
        )


def make_orientation_matrix(orientation: int) -> Float64Array:
    """Return the 2x2 matrix that applies `orientation` to a vector with x pointing right and y pointing up."""
    rotation = np.linalg.matrix_power(np.array([[0.0, -1], [1, 0]]), orientation % 4)
    return np.asarray(rotation * (-1 if orientation & MIRROR_BIT else 1, 1), float)


def estimate_image_knee(image: ImageArray) -> float:
    """Estimate the knee for `compress_highlights` from a sample of `image`; 0 if it is not HDR."""
    if image.dtype.kind != "f":
        return 0
    step = 1 + int((image.shape[0] * image.shape[1] / _SAMPLE_COUNT) ** 0.5)
    sample = np.nan_to_num(image[::step, ::step], posinf=0, neginf=0)
    peak = float(np.abs(image).max(initial=0, where=np.isfinite(image)))
    return estimate_highlight_knee(sample, peak, get_white_level(image))


def premultiply_and_compress(image: ImageArray, knee: float) -> Float32Array:
    """Convert an `(H, W, C)` image to finite float32, compress highlights by arcsinh, and premultiply by alpha."""
    values = image.astype(np.float32, order="C")
    if image.dtype.kind == "f":
        np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    compress_highlights(values, knee)
    if has_alpha(image):
        values[..., :-1] *= values[..., -1:] / np.float32(get_white_level(image))
    return values


def compute_texture_features(pca: ColorPCA, shapes: Sequence[tuple[int, int]]) -> tuple[Float32Array, Float32Array]:
    """Compute `(N, 8)` features and `(N, 2)` edge strengths (x, y; mean 1) for the N pixels of all examples.

    The features are color, slope, local direction and gradient energy. The last two survive the downscaling of a coarse
    search.
    """
    boundaries = np.cumsum([0, *(height * width for height, width in shapes)])
    scale = max(1.0, np.diff(boundaries).min() ** 0.5 / _REFERENCE_SIZE_PX)
    features, edge_strengths = (
        np.zeros((boundaries[-1], FEATURE_COUNT), np.float32),
        np.empty((boundaries[-1], 2), np.float32),
    )
    color_count = pca.channel_count - 2 * pca.has_normals
    for example_index, (shape, span) in enumerate(
        zip(shapes, map(slice, boundaries[:-1], boundaries[1:], strict=True), strict=True)
    ):
        example_features, example_edges = features[span].reshape(*shape, -1), edge_strengths[span].reshape(*shape, -1)
        colors = gaussian_blur(pca.project_example(example_index), _DENOISE_SIGMA_PX)
        example_features[..., :color_count] = colors[..., :color_count]
        if pca.has_normals:
            example_features[..., SLOPE_CHANNELS] = colors[..., color_count:]
        # The other features are smooth, so they are computed at a lower resolution for a large example.
        colors = colors if scale < 2 else downscale_local_mean(colors, int(scale))
        _upsample_into(
            example_features,
            example_edges,
            _compute_structure_features(colors, scale / int(scale)),
            int(scale),
            pca.has_normals,
        )
    normalization = (2 * np.square(_GROUP_WEIGHTS).sum()) ** -0.5  # makes the distance between unrelated pixels about 1
    sample = np.concatenate([_subsample_rows(span) for span in np.split(features, boundaries[1:-1])])
    mean_squares = np.square(sample).mean(axis=0)  # not centered, since slopes and directions may be rotated
    mean_squares[ENERGY_CHANNELS] = sample[:, ENERGY_CHANNELS].var()
    factors = np.empty(FEATURE_COUNT, np.float32)
    for group, weight in zip(
        (COLOR_CHANNELS, SLOPE_CHANNELS, DIRECTION_CHANNELS, ENERGY_CHANNELS), _GROUP_WEIGHTS, strict=True
    ):
        factors[group] = normalization * weight / max(mean_squares[group].sum() ** 0.5, _MIN_FEATURE_STD)
    features *= factors
    edge_strengths /= edge_strengths.mean() or np.float32(1)
    return features, edge_strengths


def _compute_structure_features(colors: Float32Array, scale: float) -> Float32Array:
    """Compute `(H, W, 7)` channels: slope (2), direction (2), energy (1), and edge strength along x and y (2)."""
    colors = colors if scale == 1 else gaussian_blur(colors, _DENOISE_SIGMA_PX * scale)
    gradient_x, gradient_y = np.zeros((2, *colors.shape), np.float32)
    np.subtract(colors[:, 2:], colors[:, :-2], out=gradient_x[:, 1:-1])
    np.subtract(colors[2:], colors[:-2], out=gradient_y[1:-1])
    pairs = (gradient_x, gradient_x), (gradient_y, gradient_y), (gradient_x, gradient_y)
    xx, yy, xy = (np.einsum("yxc,yxc->yx", *pair) for pair in pairs)
    edge_strengths = gaussian_blur(np.dstack([xx, yy]), _EDGE_SIGMA_PX * scale)
    slope = gaussian_blur(np.dstack([gradient_x[..., 0], -gradient_y[..., 0]]), _SLOPE_SIGMA_PX * scale)
    # Boosts faint edges, which must also align.
    slope /= np.sqrt(np.hypot(slope[..., :1], slope[..., 1:]) + np.float32(1e-6))
    # The double-angle representation makes the opposite gradients of a stripe add up.
    direction = np.dstack([xx - yy, 2 * xy]) / np.sqrt(xx + yy + np.float32(1e-9))[..., None]
    energy = np.sqrt(edge_strengths[..., 0] + edge_strengths[..., 1])
    return np.dstack(
        [
            slope,
            gaussian_blur(direction, _DIRECTION_SIGMA_PX * scale),
            gaussian_blur(energy, _ENERGY_SIGMA_PX * scale),
            edge_strengths,
        ]
    )


def _upsample_into(
    features: Float32Array, edge_strengths: Float32Array, structure: Float32Array, factor: int, has_slope: bool
) -> None:
    """Upsample `structure` by `factor` (nearest neighbor) into `features` and `edge_strengths`.

    The slope channels are preserved if `has_slope` is set.
    """
    first_channel = SLOPE_CHANNELS.stop if has_slope else SLOPE_CHANNELS.start
    columns = np.arange(features.shape[1]) // factor

    def upsample_rows(top: int, bottom: int) -> None:
        rows = structure.take(np.arange(top, bottom) // factor, axis=0).take(columns, axis=1)
        features[top:bottom, :, first_channel:], edge_strengths[top:bottom] = (
            rows[..., first_channel - SLOPE_CHANNELS.start : -2],
            rows[..., -2:],
        )

    parallel_map_ranges(upsample_rows, len(features), 1 + _PIXELS_PER_STRIP // len(columns))


def _subsample_rows(rows: ImageArray) -> ImageArray:
    """Return a strided sample of `rows`, on the order of `_SAMPLE_COUNT`."""
    return rows[:: len(rows) // _SAMPLE_COUNT | 1]  # an odd stride avoids sampling the same few image columns
