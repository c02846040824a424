"""Per-pixel synthesis after Efros and Leung, "Texture Synthesis by Non-parametric Sampling" (1999).

The growth order depends only on which pixels are known, so it is computed first. Threads then synthesize the pixels
whose dependencies are complete, so each pixel sees the same neighbors as in a single-threaded run.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synth.materials.normal_maps import orient_image
from synth.neighbors.patches.window_scan import TemplateTaps, WindowSet, collect_near_best
from synth.neighbors.patches.windows import WindowSearch
from synth.runtime.errors import InputError
from synth.runtime.jit import inlined, kernel, subkernel
from synth.runtime.progress import ProgressCallback
from synth.runtime.rng import random_uniform
from synth.runtime.threads import get_thread_count, parallel_map
from synth.runtime.types import Float32Array, IndexArray, Int32Array
from synth.texture.canvas import Canvas
from synth.texture.examples import ExampleSet
from synth.texture.features import ColorPCA
from synth.texture.frontier import NO_PIXEL, GrowthArea, compute_growth_order, to_flat_index
from synth.texture.indexing import Shape, WrapAxes

TOLERANCE = 0.1
WINDOW_TO_SIGMA = 6.4
_SEED_SIZE_PX = 3
_MAX_HINT_COUNT = 4
_MIN_CHUNK_WIDTH_WINDOWS = 16
_TAP_BLOCKS_PER_TASK = 2**26  # about 0.1 s if no window is pruned


class Stencil(NamedTuple):
    """One tap per channel and pixel of a window, sorted by decreasing weight times channel variance."""

    pixel_indices: IndexArray  # row-major index within the window
    channel_offsets: IndexArray  # flat offset of each tap's channel plane
    taps: TemplateTaps  # `values` is a placeholder


class GrowthState(NamedTuple):
    """The per-pixel state that all threads share, as flat arrays."""

    area: GrowthArea
    rank: Int32Array  # position in the growth order
    source_index: Int32Array  # position in the window search; NO_PIXEL until synthesized
    claimed_mask: NDArray[np.bool_]


def make_gaussian_weights(window: int) -> Float32Array:
    """Return unnormalized `(window, window)` Gaussian weights."""
    gaussian = np.exp(-0.5 * ((np.arange(window) - window // 2) * WINDOW_TO_SIGMA / window) ** 2)
    return np.outer(gaussian, gaussian).astype(np.float32)


def synthesize_efros_leung(
    examples: ExampleSet, shape: Shape, wrap: WrapAxes, window: int, seed: int, progress: ProgressCallback
) -> Canvas:
    """Synthesize a canvas of `shape` from a single example, matching neighborhoods of size `window`."""
    pca, (source_mask,) = ColorPCA(examples.materials, examples.source_masks), examples.source_masks
    colors, index = pca.project_example(0), np.arange(source_mask.size, dtype=np.int32).reshape(source_mask.shape)
    # The search pads all images to one width, so a wide example is split into chunks that share no window.
    width = max(examples.min_shape[1], _MIN_CHUNK_WIDTH_WINDOWS * window)
    chunks = [
        (orientation, np.s_[:, left : left + width + window - 1])
        for orientation in examples.orientations
        for left in range(0, max(orient_image(source_mask, orientation).shape[1] - window + 1, 1), width)
    ]
    oriented_colors = {orientation: pca.orient_colors(colors, orientation) for orientation in examples.orientations}
    search = WindowSearch(
        [oriented_colors[orientation][region] for orientation, region in chunks],
        [orient_image(source_mask, orientation)[region] for orientation, region in chunks],
    )
    index_lookup, orientation_lookup = (
        np.zeros(search.source_mask.shape, np.int32),
        np.zeros(search.source_mask.shape, np.uint8),
    )
    for chunk_index, (orientation, region) in enumerate(chunks):
        index_lookup[search.get_image_bbox(chunk_index)], orientation_lookup[search.get_image_bbox(chunk_index)] = (
            orient_image(index, orientation)[region],
            orientation,
        )
    positions, steps = _grow_positions(search, shape, wrap, window, seed, progress)
    canvas = Canvas(shape, wrap)
    canvas.index, canvas.orientation, canvas.steps = (
        index_lookup.take(positions),
        orientation_lookup.take(positions),
        steps,
    )
    return canvas


def _grow_positions(
    search: WindowSearch, shape: Shape, wrap: WrapAxes, window: int, seed: int, progress: ProgressCallback
) -> tuple[Int32Array, Int32Array]:
    """Synthesize all pixels, and return each pixel's source position in `search` and its growth step."""
    windows, rng = search.get_windows((window, window)), np.random.default_rng(seed)
    corners = np.flatnonzero(windows.exclusion_costs == 0)
    if not len(corners):
        raise InputError(f"no {window}x{window} window fits in the unmasked part of the example; use a smaller window")
    center_offset = window // 2 * (search.stride + 1)
    area = GrowthArea(*shape, *wrap, window // 2)

    source = np.full(shape, NO_PIXEL, np.int32)
    rows, columns = (np.arange(size := min(_SEED_SIZE_PX, length, window)) - size // 2 for length in shape)
    seed_region = np.ix_(rows + shape[0] // 2, columns + shape[1] // 2)
    source[seed_region] = rng.choice(corners) + center_offset + np.add.outer(rows * search.stride, columns)
    rank, schedule = compute_growth_order(area, source != NO_PIXEL, int(rng.integers(2**63)), progress)
    growth = GrowthState(area, rank, source.ravel(), np.zeros(source.size, bool))

    stencil, key = _build_stencil(search, window), int(rng.integers(2**63))
    scratch = [
        (
            TemplateTaps(*map(np.empty_like, stencil.taps)),
            np.empty(window * window + _MAX_HINT_COUNT, np.int64),
            np.empty(search.source_mask.size, np.float32),
            np.empty(search.source_mask.size, np.int64),
        )
        for _ in range(get_thread_count())
    ]
    batch_size = len(scratch) * (1 + _TAP_BLOCKS_PER_TASK // (len(windows.block_starts) * len(stencil.pixel_indices)))
    for batch_start in range(0, len(schedule), batch_size):
        progress(batch_start / len(schedule))
        pixel_batch = schedule[batch_start : batch_start + batch_size]
        parallel_map(lambda buffers: _synthesize_pixels(windows, stencil, growth, pixel_batch, key, *buffers), scratch)  # noqa: B023
    return source, rank.reshape(shape)


def _build_stencil(search: WindowSearch, window: int) -> Stencil:
    """Order the taps by decreasing weight times channel variance, so that most windows are rejected early."""
    weights = make_gaussian_weights(window).ravel()
    variances = search.planes[:, search.source_mask].var(axis=1)
    channel_offsets, pixel_indices = np.divmod(
        np.argsort(-np.outer(variances, weights), axis=None, kind="stable"), len(weights)
    )
    channel_offsets *= search.source_mask.size
    offsets = channel_offsets + pixel_indices // window * search.stride + pixel_indices % window
    return Stencil(
        pixel_indices, channel_offsets, TemplateTaps(offsets, weights[pixel_indices], weights[pixel_indices])
    )


@inlined
def _compute_likelihood(distance: float, min_distance: float) -> float:
    """Return a sampling weight that decays from 1 at `min_distance` to 1/e at the tolerance limit."""
    return float(np.exp((1 - distance / min_distance) / TOLERANCE)) if distance > min_distance else 1.0


@subkernel
def sample_candidate(distances: Float32Array, count: int, uniform_sample: float) -> int:
    """Sample an index below `count` in proportion to its likelihood, given `uniform_sample` in [0, 1)."""
    min_distance, total_weight = distances[0], 0.0
    for candidate in range(count):
        min_distance = min(min_distance, distances[candidate])
    for candidate in range(count):
        total_weight += _compute_likelihood(distances[candidate], min_distance)
    remaining_weight = uniform_sample * total_weight
    for candidate in range(count - 1):
        remaining_weight -= _compute_likelihood(distances[candidate], min_distance)
        if remaining_weight < 0:
            return candidate
    return count - 1


@inlined
def _gather_neighbor_sources(growth: GrowthState, pixel: int, neighbor_sources: IndexArray) -> int:
    """Store the source of each earlier-ranked pixel of the window in `neighbor_sources`.

    Returns the first such pixel that is not yet synthesized, or `NO_PIXEL` if there is none.
    """
    radius, window_index = growth.area.window_radius, 0
    y, x = divmod(pixel, growth.area.width)
    for dy in range(-radius, radius + 1):
        for dx in range(-radius, radius + 1):
            neighbor = to_flat_index(growth.area, y + dy, x + dx)
            neighbor_sources[window_index] = NO_PIXEL
            if neighbor != NO_PIXEL and growth.rank[neighbor] < growth.rank[pixel]:
                neighbor_sources[window_index] = growth.source_index[neighbor]
                if neighbor_sources[window_index] == NO_PIXEL:
                    return neighbor
            window_index += 1
    return NO_PIXEL


@inlined
def _sample_source_pixel(
    windows: WindowSet,
    stencil: Stencil,
    radius: int,
    uniform_sample: float,
    taps: TemplateTaps,
    neighbor_sources: IndexArray,
    distances: Float32Array,
    matches: IndexArray,
) -> int:
    """Sample a window that matches the known neighborhood, and return the position of its center pixel."""
    values, exclusion_costs = windows.planes.flat, windows.exclusion_costs.flat
    stride, window = windows.exclusion_costs.shape[1], 2 * radius + 1
    hints = neighbor_sources[window * window :]
    tap_count = hint_count = 0
    for tap in range(len(stencil.pixel_indices)):
        source = neighbor_sources[stencil.pixel_indices[tap]]
        if source == NO_PIXEL:
            continue
        taps.offsets[tap_count], taps.weights[tap_count] = stencil.taps.offsets[tap], stencil.taps.weights[tap]
        taps.values[tap_count] = values[stencil.channel_offsets[tap] + source]
        # The coherent continuation of a close neighbor usually matches well, which gives an early distance bound.
        corner = stencil.channel_offsets[tap] + source - stencil.taps.offsets[tap]
        if (
            tap_count < _MAX_HINT_COUNT
            and corner >= 0
            and exclusion_costs[corner] == 0
            and not (hint_count and hints[hint_count - 1] == corner)
        ):
            hints[hint_count] = corner
            hint_count += 1
        tap_count += 1
    candidate_count = collect_near_best(windows, taps, tap_count, hints[:hint_count], TOLERANCE, distances, matches)
    return int(matches[sample_candidate(distances, candidate_count, uniform_sample)] + radius * (stride + 1))


@kernel
def _synthesize_pixels(
    windows: WindowSet,
    stencil: Stencil,
    growth: GrowthState,
    pixel_batch: Int32Array,
    key: int,
    taps: TemplateTaps,
    neighbor_sources: IndexArray,
    distances: Float32Array,
    matches: IndexArray,
) -> None:
    """Synthesize `pixel_batch` without locks. Every thread runs this on the same batch.

    A thread that depends on a pixel claimed by another thread computes it too. Both get the same value, so the race is
    benign.
    """
    for target_pixel in pixel_batch:
        if growth.claimed_mask[target_pixel]:
            continue
        growth.claimed_mask[target_pixel] = True
        pixel: Any = np.int64(target_pixel)
        while growth.source_index[target_pixel] == NO_PIXEL:
            pending_pixel = _gather_neighbor_sources(growth, pixel, neighbor_sources)
            if pending_pixel == NO_PIXEL:
                uniform_sample = random_uniform(key, pixel)
                growth.source_index[pixel] = _sample_source_pixel(
                    windows,
                    stencil,
                    growth.area.window_radius,
                    uniform_sample,
                    taps,
                    neighbor_sources,
                    distances,
                    matches,
                )
            pixel = np.int64(target_pixel) if pending_pixel == NO_PIXEL else pending_pixel
