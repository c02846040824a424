"""Gauss-Newton refinement of homographies on masked pixels (Lucas and Kanade 1981).

Pixels are compared in small blocks, each with its own gain and bias, so illumination may vary and an occluded block is
rejected as a whole. Updates are compositional and use the template's gradients (Baker and Matthews 2004), so one
precomputation serves any number of homographies.
"""

import copy
from typing import NamedTuple

import numpy as np

from synth.imaging.arrays import ImageArray, Mask
from synth.runtime.jit import kernel
from synth.runtime.simd import load, reduce_add, splat, store
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float32Array, Float64Array, Int32Array

BLOCK_SIZE_PX = 6
# In units of one block's weight; holds unconstrained parameters fixed.
_DAMPING = np.diag([0.1, 0.1, 0.02, 0.1, 0.1, 0.02, 0.3, 0.3])
_MEAN_DIFFERENCE_WEIGHT = 0.1  # of a block's mean, relative to its zero-mean detail
_POINTS_PER_TASK = 2**16


class BlockResiduals(NamedTuple):
    """Alignment residuals of K homographies on N blocks. All are 0 for a block that maps to unknown pixels."""

    errors: Float32Array  # (K, N): 0 for identical detail, about 1 for unrelated detail
    contrasts: Float32Array  # (K, N): pooled standard deviation of the two images
    weights: Float32Array  # (K, N): weight of the block's squared differences in the fit
    # (K, N, 2): weighted descent direction (x, y); the structure tensor times the block's displacement.
    gradients: Float32Array


class _TemplateBlocks(NamedTuple):
    """Precomputed pixel data and sums for the N blocks of a template."""

    points: Float32Array  # (n, 16): value, x gradient, y gradient and (x, y), each minus its block mean
    starts: Int32Array  # (N + 1,): index of each block's first point
    centers: Float64Array  # (N, 2), as (x, y)
    means: Float32Array  # (N, 4)
    sums: Float32Array  # (N, 6): value², value times each gradient, and gradient products xx, xy, yy


def to_pixel_vectors(image: ImageArray, known_mask: Mask) -> Float32Array:
    """Convert an image of up to four channels to `(H, W, 4)` float32, with NaN outside `known_mask`."""
    planes = np.atleast_3d(image)
    vectors = np.zeros((*known_mask.shape, 4), np.float32)
    vectors[..., : planes.shape[2]] = planes
    vectors[~known_mask] = np.nan
    return vectors


class LucasKanadeTemplate:
    """The masked pixels of a reference image, to which other images are aligned.

    Images come from `to_pixel_vectors`. A homography maps the template's (x, y) to the moving image's. Detail well
    below `noise_std` has little weight. If there are more than `max_block_count` blocks, a uniform subsample is used.
    """

    def __init__(self, image: Float32Array, mask: Mask, noise_std: float, max_block_count: int = 1000) -> None:
        self._noise_variance = np.float32(noise_std**2)
        rows, columns = -(-np.array(mask.shape) // BLOCK_SIZE_PX)
        block_mask = np.zeros((rows, columns), bool)
        y, x = np.nonzero(mask)
        block_mask[y // BLOCK_SIZE_PX, x // BLOCK_SIZE_PX] = True
        corners = np.argwhere(block_mask).astype(np.int32) * BLOCK_SIZE_PX
        corners = corners[np.linspace(0, len(corners) - 1, min(max_block_count, len(corners))).astype(int)]
        count = len(corners)
        buffers = _TemplateBlocks(
            np.empty((count * BLOCK_SIZE_PX**2, 16), np.float32),
            np.zeros(count + 1, np.int32),
            np.empty((count, 2)),
            np.empty((count, 4), np.float32),
            np.empty((count, 6), np.float32),
        )
        count = _gather_blocks(image, np.ascontiguousarray(mask), corners, buffers)
        self._blocks = _TemplateBlocks(
            buffers.points,
            buffers.starts[: count + 1],
            buffers.centers[:count],
            buffers.means[:count],
            buffers.sums[:count],
        )
        self.block_centers = self._blocks.centers
        self.structure_tensors = self._blocks.sums[:, [[3, 4], [4, 5]]]  # (N, 2, 2)
        self.contrasts = np.sqrt(self._blocks.sums[:, 0] / np.diff(self._blocks.starts), dtype=np.float32)

        # Centering and scaling the coordinates gives all eight parameters a similar scale.
        centroid = self.block_centers.sum(axis=0) / max(count, 1)
        self._scale = float(np.sqrt(((self.block_centers - centroid) ** 2).sum() / max(count, 1))) + BLOCK_SIZE_PX
        self._from_unit = np.array([[self._scale, 0, centroid[0]], [0, self._scale, centroid[1]], [0, 0, 1]])
        self._to_unit = np.linalg.inv(self._from_unit)
        u, v = ((self.block_centers - centroid) / self._scale).T
        one, zero = np.ones(count), np.zeros(count)
        jacobian_x, jacobian_y = (
            [u, v, one, zero, zero, zero, -u * u, -u * v],
            [zero, zero, zero, u, v, one, -u * v, -v * v],
        )
        self._jacobians = np.ascontiguousarray(np.array([jacobian_x, jacobian_y], np.float32).transpose(2, 0, 1))

    def __len__(self) -> int:
        """Return the number of blocks."""
        return len(self.block_centers)

    def displace_blocks(self, displacements: Float64Array) -> LucasKanadeTemplate:
        """Return a copy whose blocks are moved by `(N, 2)` displacements (dx, dy), to evaluate a flow field."""
        displaced = copy.copy(self)
        displaced._blocks = self._blocks._replace(centers=np.ascontiguousarray(self.block_centers + displacements))
        return displaced

    def refine_homographies(
        self, moving: Float32Array, homographies: Float64Array, iteration_count: int, support: ImageArray | None = None
    ) -> Float64Array:
        """Return refined `(K, 3, 3)` homographies. Each input must be accurate to 1 or 2 pixels in some blocks.

        `support` holds the `(K, N)` weight of each block for each homography.
        """
        for _ in range(iteration_count):
            equations = self._compute_normal_equations(moving, homographies, support)[1].astype(float)
            updates = np.zeros((len(homographies), 9))
            updates[:, :8] = np.linalg.solve(equations[:, :8] + _DAMPING, equations[:, 8, :, None])[..., 0]
            homographies = homographies @ self._from_unit @ (np.eye(3) + updates.reshape(-1, 3, 3) / self._scale)
            homographies = homographies @ self._to_unit
        return homographies

    def compute_residuals(self, moving: Float32Array, homographies: Float64Array) -> BlockResiduals:
        """Compare the template with `moving` under each of the `(K, 3, 3)` homographies."""
        return self._compute_normal_equations(moving, homographies, None)[0]

    def _compute_normal_equations(
        self, moving: Float32Array, homographies: Float64Array, support: ImageArray | None
    ) -> tuple[BlockResiduals, Float32Array]:
        """Return the block residuals and `(K, 9, 8)` normal equations, whose last row is the right-hand side."""
        shape = len(homographies), len(self)
        errors, contrasts, weights = np.zeros((3, *shape), np.float32)
        residuals = BlockResiduals(errors, contrasts, weights, np.zeros((*shape, 2), np.float32))
        equations = np.zeros((len(homographies), 9, 8), np.float32)
        block_weights = np.ones(shape, np.float32) if support is None else np.ascontiguousarray(support, np.float32)
        problem = (
            self._blocks,
            self._jacobians,
            self._noise_variance,
            moving,
            np.ascontiguousarray(homographies, float),
            block_weights,
        )

        def process_range(start: int, stop: int) -> None:
            _accumulate_equations(*problem, residuals, equations, start, stop)

        parallel_map_ranges(
            process_range, len(homographies), 1 + _POINTS_PER_TASK // (1 + int(self._blocks.starts[-1]))
        )
        return residuals, equations


@kernel
def _gather_blocks(image: Float32Array, mask: Mask, corners: Int32Array, blocks: _TemplateBlocks) -> int:
    """Write the masked pixels with a finite gradient to `blocks`, and return the count of blocks with enough pixels."""
    height, width = mask.shape
    points, count, half = blocks.points, 0, splat(np.float32(0.5), 4)
    for corner_index in range(len(corners)):
        first = last = blocks.starts[count]
        sums = splat(np.float32(0), 16)
        for y in range(max(corners[corner_index, 0], 1), min(corners[corner_index, 0] + BLOCK_SIZE_PX, height - 1)):
            for x in range(max(corners[corner_index, 1], 1), min(corners[corner_index, 1] + BLOCK_SIZE_PX, width - 1)):
                offset = 4 * (y * width + x)
                value = load(image, offset, 4)
                grad_x = half * (load(image, offset + 4, 4) - load(image, offset - 4, 4))
                grad_y = half * (load(image, offset + 4 * width, 4) - load(image, offset - 4 * width, 4))
                if mask[y, x] and np.isfinite(reduce_add(value + grad_x + grad_y)):
                    store(points, 16 * last, value)
                    store(points, 16 * last + 4, grad_x)
                    store(points, 16 * last + 8, grad_y)
                    points[last, 12], points[last, 13], points[last, 14], points[last, 15] = x, y, 0, 0
                    sums += load(points, 16 * last, 16)
                    last += 1
        if last - first < BLOCK_SIZE_PX**2 // 4:
            continue
        mean = sums * splat(np.float32(1 / (last - first)), 16)
        x0, y0 = points[first, 12], points[first, 13]
        store(blocks.means, 4 * count, load(points, 16 * first, 4))
        squares = cross_x = cross_y = xx = xy = yy = splat(np.float32(0), 4)
        for point in range(first, last):
            store(points, 16 * point, load(points, 16 * point, 16) - mean)
            value = load(points, 16 * point, 4)
            grad_x, grad_y = load(points, 16 * point + 4, 4), load(points, 16 * point + 8, 4)
            squares, cross_x, cross_y = squares + value * value, cross_x + value * grad_x, cross_y + value * grad_y
            xx, xy, yy = xx + grad_x * grad_x, xy + grad_x * grad_y, yy + grad_y * grad_y
        store(blocks.means, 4 * count, load(blocks.means, 4 * count, 4) - load(points, 16 * first, 4))
        blocks.centers[count, 0], blocks.centers[count, 1] = x0 - points[first, 12], y0 - points[first, 13]
        blocks.sums[count, 0], blocks.sums[count, 1], blocks.sums[count, 2] = (
            reduce_add(squares),
            reduce_add(cross_x),
            reduce_add(cross_y),
        )
        blocks.sums[count, 3], blocks.sums[count, 4], blocks.sums[count, 5] = (
            reduce_add(xx),
            reduce_add(xy),
            reduce_add(yy),
        )
        count += 1
        blocks.starts[count] = last
    return count


@kernel
def _accumulate_equations(
    blocks: _TemplateBlocks,
    jacobians: Float32Array,
    noise_variance: np.float32,
    moving: Float32Array,
    homographies: Float64Array,
    support: Float32Array,
    residuals: BlockResiduals,
    equations: Float32Array,
    start: int,
    stop: int,
) -> None:
    """Write the residuals of homographies `start:stop`, their 8 normal equations, and the right-hand side as row 9."""
    height, width, _ = moving.shape
    points, sums = blocks.points, blocks.sums
    for k in range(start, stop):
        h = homographies[k]
        for block in range(len(sums)):
            x, y = blocks.centers[block, 0], blocks.centers[block, 1]
            w = h[2, 0] * x + h[2, 1] * y + h[2, 2]
            if not (w > 0 and support[k, block] > 0):
                continue
            # Within one block, the homography is approximately affine.
            u, v = (h[0, 0] * x + h[0, 1] * y + h[0, 2]) / w, (h[1, 0] * x + h[1, 1] * y + h[1, 2]) / w
            ux, uy = np.float32((h[0, 0] - u * h[2, 0]) / w), np.float32((h[0, 1] - u * h[2, 1]) / w)
            vx, vy = np.float32((h[1, 0] - v * h[2, 0]) / w), np.float32((h[1, 1] - v * h[2, 1]) / w)
            mean = load(blocks.means, 4 * block, 4)
            moving_sum = squares = products = cross_x = cross_y = splat(np.float32(0), 4)
            inside = True
            for point in range(np.uintp(blocks.starts[block]), np.uintp(blocks.starts[block + 1])):
                column = np.float32(u) + ux * points[point, 12] + uy * points[point, 13]
                row = np.float32(v) + vx * points[point, 12] + vy * points[point, 13]
                inside = 0 <= column < np.float32(width - 1) and 0 <= row < np.float32(height - 1)
                if not inside:
                    break
                left, top, offset = np.intp(column), np.intp(row), 16 * np.intp(point)
                fraction_x = splat(column - np.float32(left), 4)
                upper, lower = 4 * (top * width + left), 4 * (top * width + width + left)
                above, below = load(moving, upper, 4), load(moving, lower, 4)
                above += fraction_x * (load(moving, upper + 4, 4) - above)
                below += fraction_x * (load(moving, lower + 4, 4) - below)
                value = above + splat(row - np.float32(top), 4) * (below - above) - mean
                moving_sum, squares = moving_sum + value, squares + value * value
                products += value * load(points, offset, 4)
                cross_x, cross_y = (
                    cross_x + value * load(points, offset + 4, 4),
                    cross_y + value * load(points, offset + 8, 4),
                )
            if not (inside and np.isfinite(reduce_add(moving_sum))):
                continue
            point_count = np.float32(blocks.starts[block + 1] - blocks.starts[block])
            mean_energy, noise_floor = reduce_add(moving_sum * moving_sum) / point_count, point_count * noise_variance
            template_energy, moving_energy = sums[block, 0], max(reduce_add(squares) - mean_energy, np.float32(0))
            total_energy = template_energy + moving_energy + noise_floor
            error = (
                template_energy + moving_energy - 2 * reduce_add(products) + _MEAN_DIFFERENCE_WEIGHT * mean_energy
            ) / (total_energy + _MEAN_DIFFERENCE_WEIGHT * mean_energy)
            weight = np.float32(support[k, block] * max(1 - error, 0) ** 2 / total_energy)
            gain = np.sqrt((template_energy + noise_floor) / (moving_energy + noise_floor))
            rhs_x, rhs_y = sums[block, 1] - gain * reduce_add(cross_x), sums[block, 2] - gain * reduce_add(cross_y)
            residuals.errors[k, block], residuals.contrasts[k, block] = error, np.sqrt(total_energy / (2 * point_count))
            residuals.weights[k, block] = weight
            residuals.gradients[k, block, 0], residuals.gradients[k, block, 1] = weight * rhs_x, weight * rhs_y
            weighted_x = load(jacobians, 16 * block, 8) * splat(weight, 8)
            weighted_y = load(jacobians, 16 * block + 8, 8) * splat(weight, 8)
            for equation in range(9):
                a, b = rhs_x, rhs_y
                if equation < 8:
                    a = sums[block, 3] * jacobians[block, 0, equation] + sums[block, 4] * jacobians[block, 1, equation]
                    b = sums[block, 4] * jacobians[block, 0, equation] + sums[block, 5] * jacobians[block, 1, equation]
                equation_offset = 8 * (9 * k + equation)
                store(
                    equations,
                    equation_offset,
                    load(equations, equation_offset, 8) + splat(a, 8) * weighted_x + splat(b, 8) * weighted_y,
                )
