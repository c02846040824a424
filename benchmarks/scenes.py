"""Benchmark library indexing, search over 2.3 million scenes, and scene completion.

The `quality` and `shots` parts require PyPatchMatch, OpenCV and the dependencies of `metrics.py`.
"""

import os
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

import synth
from benchmarks.measure import (
    measure_peak_megabytes,
    measure_seconds,
    measure_thread_speedup,
    parse_arguments,
    print_header,
    print_row,
)
from synth.completion.library.storage import CATALOG_FILENAME
from synth.imaging.gist import DESCRIPTOR_LENGTH
from synth.runtime.threads import get_thread_count, parallel_map, parallel_map_ranges

SCENE_COUNT = 2_300_000  # as many as Hays and Efros searched
CAMERA_SIZE_PX = (4000, 3000)


def load_cases(directory):
    """Yield (name, photo, hole mask) for each JPEG file in `directory`."""
    for path in sorted(directory.glob("*.jpg")):
        yield path.stem, np.array(Image.open(path)), np.array(Image.open(path.with_name(f"{path.stem}_mask.png")))


def benchmark_indexing(data_directory, temp_directory):
    """Time indexing against decoding alone on the same threads, with large JPEGs decoded at the smallest scale."""
    camera_directory = temp_directory / "camera"
    camera_directory.mkdir()
    for name, photo, _ in load_cases(data_directory / "large"):
        Image.fromarray(photo).resize(CAMERA_SIZE_PX).save(camera_directory / f"{name}.jpg", quality=92)
        for copy in range(31):
            os.link(camera_directory / f"{name}.jpg", camera_directory / f"{name}-{copy}.jpg")

    def decode(path):
        with Image.open(path) as image:
            if image.size == CAMERA_SIZE_PX:
                image.draft(None, (1, 1))
            image.load()

    print_header("photos", "a second", "time / decoding", "second thread", "peak MB", "rerun, ms")
    index_ids = count()
    for name, directory in (("12 MP JPEG", camera_directory), ("256 px JPEG", data_directory / "scenes" / "library")):
        paths = list(directory.iterdir())

        def build(directory=directory):
            return synth.Library.build(directory, temp_directory / f"index-{next(index_ids)}")

        index, elapsed = build().index, measure_seconds(build, 2)
        decoding = measure_seconds(lambda paths=paths: parallel_map(decode, paths), 2)
        rerun = measure_seconds(lambda directory=directory, index=index: synth.Library.build(directory, index))
        print_row(
            name,
            len(paths) / elapsed,
            elapsed / decoding,
            measure_thread_speedup(build, 1),
            measure_peak_megabytes(build),
            1000 * rerun,
        )


def benchmark_search(data_directory, temp_directory):
    """Time a search of `SCENE_COUNT` descriptors, made by repeating real descriptors with noise."""
    library = synth.Library.build(data_directory / "scenes" / "library", temp_directory / "search")
    queries = list(load_cases(data_directory / "scenes" / "queries"))
    hits = [m.path.name.split("_")[0] == name.split("_")[0] for name, *job in queries for m in library.search(*job)]
    file = library.index / "descriptors-0.u8"
    real = np.fromfile(file, np.uint8).reshape(-1, DESCRIPTOR_LENGTH)
    noise = np.random.default_rng(0).integers(
        -12, 13, (len(real) + SCENE_COUNT // len(real), DESCRIPTOR_LENGTH), np.int16
    )
    with file.open("ab") as descriptor_file:
        for shift, start in enumerate(range(len(real), SCENE_COUNT, len(real))):
            descriptor_file.write(
                (real + noise[shift:][: len(real)]).clip(0, 255).astype(np.uint8)[: SCENE_COUNT - start].data
            )
        os.fsync(descriptor_file.fileno())
    with closing(sqlite3.connect(library.index / CATALOG_FILENAME)) as database, database:
        rows = ((row_index, b"%07d.jpg" % row_index) for row_index in range(len(real), SCENE_COUNT))
        database.executemany("INSERT INTO photos (row, path) VALUES (?, ?)", rows)
        database.execute("UPDATE state SET rows = ?", [SCENE_COUNT])
    words = np.memmap(file, np.uint64, "r")
    serial_read_seconds = measure_seconds(words.max)
    parallel_read_seconds = measure_seconds(
        lambda: parallel_map_ranges(lambda start, stop: words[start:stop].max(), len(words), 2**22)
    )

    def run_search():
        return library.search(*queries[0][1:])

    def open_and_search():
        return synth.Library.open(library.index).search(*queries[0][1:])

    elapsed = measure_seconds(run_search, 5)
    reads = "/ one thread's read", f"/ {get_thread_count()} threads' read"
    print_header("scenes", "search, ms", *reads, "with opening, ms", "second thread", "peak MB")
    measurements = (
        elapsed / serial_read_seconds,
        elapsed / parallel_read_seconds,
        1000 * measure_seconds(open_and_search),
        measure_thread_speedup(run_search),
        measure_peak_megabytes(open_and_search),
    )
    print_row(f"{SCENE_COUNT:,}", 1000 * elapsed, *measurements)
    print(f"\nOf the nearest ten among the {len(real):,} real scenes, {np.mean(hits):.0%} are of the query's category.")


def benchmark_completion(data_directory, temp_directory):
    """Time `complete` against `fill` on the same hole."""
    library = synth.Library.build(data_directory / "scenes" / "library", temp_directory / "small")
    _, small, small_hole = next(load_cases(data_directory / "scenes" / "queries"))
    _, large, large_hole = next(load_cases(data_directory / "large"))
    coefficients = (1.02, 0.03, -60, -0.02, 1.01, 40, 3e-6, -2e-6)
    second_view = Image.fromarray(np.uint8(0.85 * large))
    second_view = second_view.transform(
        second_view.size, Image.Transform.PERSPECTIVE, coefficients, Image.Resampling.BICUBIC
    )
    photo_directory = shutil.copytree(
        data_directory / "large", temp_directory / "holiday", ignore=shutil.ignore_patterns("*.png")
    )
    photo_directory.chmod(0o755)
    second_view.save(photo_directory / "again.jpg", quality=92)
    view_library = synth.Library.build(photo_directory, temp_directory / "holiday-index")
    course = data_directory / "scenes" / "course"
    lake, lake_hole_mask = (
        np.array(Image.open(course / "input1.jpg")),
        np.array(Image.open(course / "input1_mask.jpg"))[..., 0] < 128,
    )
    coasts = synth.Library.build(course / "input1", temp_directory / "coasts")
    large[large_hole] = 128
    print_header("job", "first result", "seconds", "/ plain fill", "second thread", "peak MB")
    for name, photo, hole_mask, source, result_count in (
        ("256 px, 2,432 scenes", small, small_hole, library, 1),
        ("the same, five results", small, small_hole, library, 5),
        ("800 px, 19 scenes", lake, lake_hole_mask, coasts, 1),
        ("11 MP, a second shot", large, large_hole, view_library, 1),
    ):

        def job(photo=photo, hole_mask=hole_mask, source=source, result_count=result_count):
            return synth.complete(photo, hole_mask, source, count=result_count)

        kind, elapsed = job()[0].kind, measure_seconds(job, 2)
        fill_seconds = measure_seconds(lambda photo=photo, hole_mask=hole_mask: synth.fill(photo, hole_mask), 2)
        print_row(
            name, kind, elapsed, elapsed / fill_seconds, measure_thread_speedup(job, 1), measure_peak_megabytes(job)
        )


def benchmark_quality(data_directory, temp_directory):
    """Report perceptual distance to the ground truth, relative to that of PyPatchMatch."""
    from benchmarks.fill import fill_with_pypatchmatch
    from benchmarks.metrics import compute_fill_scores

    def compute_scores(ground_truth, hole_mask, image):
        scores = compute_fill_scores(ground_truth, hole_mask, image)
        return scores["lpips"], scores["dists"]

    library = synth.Library.build(data_directory / "scenes" / "library", temp_directory / "small")
    scene_cases, view_cases = [], []
    for _, ground_truth, hole_mask in load_cases(data_directory / "scenes" / "queries"):
        photo = np.where(hole_mask[..., None], np.uint8(128), ground_truth)
        results = synth.complete(photo, hole_mask, library, count=5)
        scored = [compute_scores(ground_truth, hole_mask, result.image) for result in results]
        best_external_scores = min(
            result_scores for result_scores, result in zip(scored, results, strict=True) if result.source
        )
        case = (
            compute_scores(ground_truth, hole_mask, fill_with_pypatchmatch(photo, hole_mask)),
            scored[0],
            best_external_scores,
        )
        (view_cases if results[0].kind == "second shot" else scene_cases).append(case)
    print_header("holes of 30%", "photos", "first result, LPIPS", "DISTS", "best borrowed of five, LPIPS", "DISTS")
    for name, cases in (
        ("all", scene_cases + view_cases),
        ("only similar scenes", scene_cases),
        ("a real second shot", view_cases),
    ):
        means = np.mean(cases, axis=0)
        print_row(name, len(cases), *(means[1:] / means[0]).ravel().tolist())


def align_and_clone(photo, hole_mask, source_image):
    """Fill with OpenCV: SIFT, a homography from the matches nearest the hole, and Poisson cloning."""
    import cv2

    sift = cv2.SIFT_create()
    (photo_keypoints, photo_descriptors), (source_keypoints, source_descriptors) = (
        sift.detectAndCompute(photo, np.uint8(~hole_mask)),
        sift.detectAndCompute(source_image, None),
    )
    matches = [
        m
        for m, n in cv2.BFMatcher().knnMatch(photo_descriptors, source_descriptors, k=2)
        if m.distance < 0.75 * n.distance
    ]
    dst_points, src_points = np.float32(
        [(photo_keypoints[m.queryIdx].pt, source_keypoints[m.trainIdx].pt) for m in matches]
    ).swapaxes(0, 1)
    distance_to_hole = cv2.distanceTransform(np.uint8(~hole_mask), cv2.DIST_L2, 3)[*dst_points.astype(int).T[::-1]]
    nearest_indices = np.argsort(distance_to_hole)[: max(60, len(distance_to_hole) // 4)]
    homography = cv2.findHomography(src_points[nearest_indices], dst_points[nearest_indices], cv2.USAC_MAGSAC, 3)[0]
    warped = cv2.warpPerspective(
        source_image, homography, photo.shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )
    dilated_mask = cv2.dilate(np.uint8(hole_mask) * 255, np.ones((9, 9), np.uint8))
    left, top, width, height = cv2.boundingRect(dilated_mask)
    cloned = cv2.seamlessClone(warped, photo, dilated_mask, (left + width // 2, top + height // 2), cv2.NORMAL_CLONE)
    return np.where(hole_mask[..., None], cloned, photo)


def benchmark_views(data_directory, temp_directory):
    """Score explicit second views against OpenCV, and real or simulated views in a library against PyPatchMatch."""
    from benchmarks.fill import fill_with_pypatchmatch
    from benchmarks.metrics import compute_fill_scores
    from synthetic.bursts import simulate_handheld_frame

    def score_tool(ground_truth, hole_mask, tool, *source_images):
        photo, start = np.where(hole_mask[..., None], np.uint8(128), ground_truth), time.perf_counter()
        image = tool(photo, hole_mask, *source_images)
        elapsed, scores = time.perf_counter() - start, compute_fill_scores(ground_truth, hole_mask, image)
        return scores["lpips"], scores["dists"], elapsed

    def complete_from_source(photo, hole_mask, source_image):
        return synth.complete(photo, hole_mask, donors=[source_image])[0].image

    def load_second_view(name):
        return np.array(Image.open(data_directory / "pairs" / "second" / f"{name}.jpg").convert("RGB"))

    real = [
        (ground_truth, hole_mask, load_second_view(name))
        for name, ground_truth, hole_mask in load_cases(data_directory / "pairs")
    ]
    simulated = [
        (ground_truth, hole_mask, simulate_handheld_frame(ground_truth, n))
        for n, (_, ground_truth, hole_mask) in enumerate(load_cases(data_directory / "holes"))
    ][::2]
    for job in real:  # compiles
        complete_from_source(*job)
    print_header("second shots", "peer", "found first", "LPIPS / peer's", "DISTS", "time")
    synth_means, peer_means = (
        np.mean([score_tool(t, h, tool, o) for t, h, o in real], axis=0)
        for tool in (complete_from_source, align_and_clone)
    )
    print_row("real, named", "OpenCV", "", *(synth_means / peer_means).tolist())
    for kind, cases in (("real", real), ("simulated", simulated)):
        directory = shutil.copytree(
            data_directory / "scenes" / "library", temp_directory / kind, copy_function=shutil.copyfile
        )
        directory.chmod(0o755)
        # Each view is named after an unrelated photo, so that no two views are adjacent in file order.
        library_paths = sorted(directory.iterdir())
        paths = [library_paths[80 * row_index].with_suffix(".jpeg") for row_index in range(len(cases))]
        for path, (_, _, source_image) in zip(paths, cases, strict=True):
            Image.fromarray(source_image).save(path, quality=92)
        library, sources = synth.Library.build(directory, temp_directory / f"{kind}-index"), []

        def complete_from_library(photo, hole_mask, library=library, sources=sources):
            (result,) = synth.complete(photo, hole_mask, library)
            sources.append(result.source)
            return result.image

        synth_means, peer_means = (
            np.mean([score_tool(t, h, tool) for t, h, _ in cases], axis=0)
            for tool in (complete_from_library, fill_with_pypatchmatch)
        )
        found_count = sum(source == path.resolve() for source, path in zip(sources, paths, strict=True))
        print_row(
            f"{kind}, in the library",
            "PyPatchMatch",
            f"{found_count} of {len(cases)}",
            *(synth_means / peer_means).tolist(),
        )


if __name__ == "__main__":
    parts = {
        "indexing": benchmark_indexing,
        "search": benchmark_search,
        "completing": benchmark_completion,
        "quality": benchmark_quality,
        "shots": benchmark_views,
    }
    options = parse_arguments(__doc__, parts)
    with tempfile.TemporaryDirectory() as temp_directory:
        for name in options.parts:
            parts[name](options.data, Path(temp_directory))
