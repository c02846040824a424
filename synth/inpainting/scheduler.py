"""Parallel execution of the hole regions of a fill."""

from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from threading import Lock

import numpy as np

from synth.imaging.arrays import ImageArray
from synth.inpainting.context import InpaintingProblem
from synth.inpainting.pipeline import InpaintingStats, inpaint_region
from synth.inpainting.regions import HoleRegion, plan_region_batches
from synth.runtime.progress import ProgressCallback
from synth.runtime.threads import parallel_map
from synth.runtime.types import Float32Array

# Only the largest regions of a batch use the exemplars; encoding them for tiny holes gains nothing.
_MAX_EXEMPLAR_REGIONS = 8


class RegionScheduler:
    """Fills the same hole repeatedly, each time penalizing the sources that earlier fills used."""

    def __init__(self, problem: InpaintingProblem, seed: int) -> None:
        self._problem, self._seed, self._run_count = problem, seed, 0
        self._batches = plan_region_batches(problem.unfilled_mask) if problem.unfilled_mask.any() else []
        self._diversity_penalties: list[list[dict[int, Float32Array]]] = [
            [{} for _ in batch] for batch in self._batches
        ]
        self._total_area_px = sum(region.area_px for batch in self._batches for region in batch)

    def run(self, images: Sequence[ImageArray], progress: ProgressCallback) -> InpaintingStats:
        """Fill the `(H, W, C)` image and maps in place, and return area-weighted statistics."""
        unfilled_mask = self._problem.unfilled_mask.copy() if len(self._batches) > 1 else self._problem.unfilled_mask
        problem, aggregator = (
            replace(self._problem, images=images, unfilled_mask=unfilled_mask),
            _ProgressAggregator(progress),
        )
        energy, source_fractions = 0.0, np.zeros(len(problem.exemplars))
        for batch_index, batch in enumerate(self._batches):
            for region, stats in zip(batch, self._run_batch(problem, batch_index, aggregator), strict=True):
                energy += stats.energy * region.area_px / self._total_area_px
                source_fractions[: len(stats.source_fractions)] += (
                    np.array(stats.source_fractions) * region.area_px / self._total_area_px
                )
                if len(self._batches) > 1:
                    unfilled_mask[region.bbox] &= ~region.write_mask
        self._run_count += 1
        progress(1.0)
        return InpaintingStats(energy, tuple(source_fractions.tolist()))

    def _run_batch(
        self, problem: InpaintingProblem, batch_index: int, aggregator: _ProgressAggregator
    ) -> list[InpaintingStats]:
        """Inpaint the regions of one batch in parallel. A failure in one region cancels the others."""

        def run_region(ranked_region: tuple[int, HoleRegion]) -> InpaintingStats:
            """Inpaint one (index in the batch, region) pair. Lower indices have larger areas."""
            rank, region = ranked_region
            rng = np.random.default_rng([self._seed, self._run_count, batch_index, rank])
            progress = aggregator.make_callback(region.area_px / self._total_area_px)
            try:
                return inpaint_region(
                    problem,
                    region,
                    rank < _MAX_EXEMPLAR_REGIONS,
                    self._diversity_penalties[batch_index][rank],
                    rng,
                    progress,
                )
            except BaseException as error:
                if isinstance(error, CancelledError) and aggregator.is_cancelled:
                    return InpaintingStats(0.0)  # the original exception propagates from another task
                aggregator.is_cancelled = True
                raise

        try:
            return parallel_map(run_region, enumerate(self._batches[batch_index]))
        except BaseException:  # KeyboardInterrupt may arrive while this thread is waiting
            aggregator.is_cancelled = True
            raise


class _ProgressAggregator:
    """Sums the progress of parallel tasks, and cancels all of them once `is_cancelled` is set."""

    def __init__(self, progress: ProgressCallback) -> None:
        self.is_cancelled = False
        self._completed, self._progress, self._lock = 0.0, progress, Lock()

    def make_callback(self, weight: float) -> ProgressCallback:
        """Return the progress callback for a task that accounts for the fraction `weight` of the total."""
        reported = 0.0

        def report_progress(fraction: float) -> None:
            nonlocal reported
            if self.is_cancelled:
                raise CancelledError
            with self._lock:
                self._completed, reported = self._completed + max(fraction - reported, 0) * weight, fraction
                self._progress(min(self._completed, 1.0))

        return report_progress
