"""Benchmark `clear` on simulated bursts, against OpenCV alignment followed by a median.

Requires OpenCV. The `quality` part also requires the dependencies of `metrics.py`.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import synth
from benchmarks.measure import parse_arguments, print_header, print_row
from synthetic.bursts import draw_pedestrians, sample_pedestrians, simulate_handheld_frame

CAMERA_SIZE_PX = (6000, 4000)
MAX_MATCHING_SIZE_PX = 1500  # longer image side for OpenCV's feature detection


def align_and_median(photo, frames):
    """Align `frames` to `photo` with SIFT homographies and return the per-pixel median."""
    scale, sift = min(MAX_MATCHING_SIZE_PX / max(photo.shape), 1), cv2.SIFT_create(4000)

    def detect_features(image):
        small = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        points, descriptors = sift.detectAndCompute(small, None)
        return (np.float32([point.pt for point in points]) + 0.5) / scale - 0.5, descriptors

    (reference_points, reference_descriptors), aligned_frames = detect_features(photo), [photo]
    for frame in frames:
        frame_points, frame_descriptors = detect_features(frame)
        matches = [
            m
            for m, n in cv2.BFMatcher().knnMatch(reference_descriptors, frame_descriptors, k=2)
            if m.distance < 0.75 * n.distance
        ]
        pairs = frame_points[[m.trainIdx for m in matches]], reference_points[[m.queryIdx for m in matches]]
        homography = cv2.findHomography(*pairs, cv2.USAC_MAGSAC, 2 / scale)[0]
        aligned_frames.append(cv2.warpPerspective(frame, homography, photo.shape[1::-1], borderMode=cv2.BORDER_REFLECT))
    return np.median(aligned_frames, axis=0, overwrite_input=True).astype(np.uint8)


def benchmark_speed(data_directory, temp_directory):
    """Time whole processes, from ten 24 MP JPEG files to one PNG."""
    scene = np.array(
        Image.open(min((data_directory / "large").glob("*.jpg"))).resize(CAMERA_SIZE_PX, Image.Resampling.BICUBIC)
    )
    rng, paths = np.random.default_rng(0), [str(temp_directory / f"{index}.jpg") for index in range(10)]
    for index, path in enumerate(paths):
        Image.fromarray(simulate_handheld_frame(draw_pedestrians(scene, sample_pedestrians(rng, 6))[0], index)).save(
            path, quality=92
        )
    del scene
    output = str(temp_directory / "result.png")
    synth_command = [sys.executable, "-m", "synth", "clear", *paths, "-o", output]
    median_script = (
        "import sys, cv2; from benchmarks.clear import align_and_median; _, out, first, *others = sys.argv; "
        "cv2.imwrite(out, align_and_median(cv2.imread(first), map(cv2.imread, others)))"
    )
    _measure_process(synth_command)  # compiles
    print_header("ten shots of 24 MP", "seconds", "peak MB")
    print_row("synth clear", *_measure_process(synth_command))
    print_row("OpenCV and a median", *_measure_process([sys.executable, "-c", median_script, output, *paths]))


def _measure_process(command):
    """Run `command` and return its wall time in seconds and its peak resident megabytes."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def benchmark_quality(data_directory, temp_directory):
    """Score bursts with three pedestrians per frame. LPIPS compares the whole image with the empty scene."""
    from benchmarks.metrics import compute_lpips

    print_header("shots", "tool", "LPIPS", "pedestrian pixels left, %", "other pixels changed, %")
    for frame_count in (3, 6):
        scores = {"synth": [], "OpenCV and a median": []}
        for seed, path in enumerate(sorted((data_directory / "holes").glob("*.jpg"))[::2]):
            scene, rng = np.array(Image.open(path)), np.random.default_rng(seed)
            (photo, body_mask), *frames = (
                draw_pedestrians(scene, sample_pedestrians(rng, 3)) for _ in range(frame_count)
            )
            frames = [simulate_handheld_frame(image, 100 * seed + index) for index, (image, _) in enumerate(frames)]
            results = synth.clear(photo, frames).image, align_and_median(photo, frames)
            for samples, image in zip(scores.values(), results, strict=True):
                error_mask, changed_mask = (
                    (abs(image.astype(int) - scene).max(axis=2) > 30),
                    (image != photo).any(axis=2),
                )
                background_mask = (photo == scene).all(axis=2)
                samples.append(
                    (
                        compute_lpips(scene, image),
                        100 * error_mask[body_mask].mean(),
                        100 * changed_mask[background_mask].mean(),
                    )
                )
        for name, samples in scores.items():
            print_row(frame_count, name, *np.mean(samples, axis=0).tolist())


if __name__ == "__main__":
    parts = {"speed": benchmark_speed, "quality": benchmark_quality}
    options = parse_arguments(__doc__, parts)
    with tempfile.TemporaryDirectory() as temp_directory:
        for name in options.parts:
            parts[name](options.data, Path(temp_directory))
