"""Benchmark `grow` and `tile`. The `quality` and `exact` parts require G'MIC, OpenCV and PyTorch."""

import subprocess
import sys
import tempfile
from functools import partial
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
from synth.imaging.files import read_picture

OUTPUT_SHAPE = (512, 512)


def grow_with_gmic(example):
    import gmic

    images = gmic.ImageList([gmic.Image.from_yxc(example.astype(np.float32))])
    grown = gmic.run(f"srand 0 syntexturize_matchpatch {OUTPUT_SHAPE[1]},{OUTPUT_SHAPE[0]}", images)[0]
    return np.asarray(grown.yxc).astype(np.uint8)


def benchmark_quality(data_directory):
    from benchmarks.metrics import compute_texture_scores

    examples = [read_picture(path).pixels for path in sorted(data_directory.glob("textures/*.png"))]
    methods = {
        "synth": lambda example: synth.grow(example, OUTPUT_SHAPE).image,
        "synth, tiled and rolled by half": lambda e: np.roll(synth.grow(e, OUTPUT_SHAPE, tile=True).image, 256, (0, 1)),
        "G'MIC": grow_with_gmic,
    }
    print_header("24 examples to 512x512", "style", "seams", "copied", "seconds")
    for name, grow in methods.items():
        grow(examples[0])
        grown = []
        times = [measure_seconds(lambda: grown.append(grow(example)), 1) for example in examples]  # noqa: B023
        scores = [list(compute_texture_scores(*pair).values()) for pair in zip(examples, grown, strict=True)]
        print_row(name, *np.mean(scores, axis=0), np.mean(times))


def benchmark_efros_leung(data_directory):
    import cv2

    example = np.ascontiguousarray(read_picture(data_directory / "textures/water.png").pixels[:128, :128])
    print_header("Efros-Leung window", "us a pixel", "`matchTemplate`, us", "times faster", "thread gain")
    for window in (11, 23):
        sample, known_mask = np.float32(example), np.zeros((window, window, 3), np.float32)
        known_mask[: window // 2] = 1
        peer_seconds = measure_seconds(
            partial(cv2.matchTemplate, sample, sample[:window, :window], cv2.TM_SQDIFF, mask=known_mask), 50
        )
        job = partial(synth.grow, example, (160, 160), method="efros-leung", window=window)
        seconds_per_pixel = measure_seconds(job) / 160**2
        print_row(
            window,
            seconds_per_pixel * 1e6,
            peer_seconds * 1e6,
            peer_seconds / seconds_per_pixel,
            measure_thread_speedup(job),
        )


def make_option_jobs(color, maps, photo, output_size):
    """Return one callable per option, by name, all using the example `color`."""
    grow, gray = partial(synth.grow, shape=(output_size, output_size)), color[..., 1]
    avoid_mask, target_guide = (
        np.zeros(gray.shape, bool),
        np.hypot(*(np.indices((output_size, output_size)) - output_size / 2)) < output_size / 3,
    )
    avoid_mask[len(gray) // 4 : len(gray) // 3, len(gray) // 4 : len(gray) // 3] = True
    source_map = grow(color).source_map
    return {
        "plain": partial(grow, color),
        "grey": partial(grow, gray),
        "16-bit": partial(grow, color * np.uint16(257)),
        "float with alpha": partial(grow, np.dstack([color, gray]) / np.float32(255)),
        "no blend": partial(grow, color, blend=False),
        "tile": partial(grow, color, tile=True),
        "tile, five maps": partial(grow, color, tile=True, maps=maps),
        "mirror": partial(grow, color, mirror=True),
        "mirror and turn": partial(grow, color, mirror=True, turn=True),
        "two examples": partial(grow, [color, color[::-1]]),
        "avoid": partial(grow, color, avoid=avoid_mask),
        "flatten": partial(grow, color, flatten=True),
        "guide": partial(grow, color, guide=(np.tri(*gray.shape), target_guide)),
        "like": partial(grow, color, like=photo),
        "`synth.tile`": partial(synth.tile, color),
        "applying a source map": partial(source_map.apply, color),
    }


def benchmark_options(data_directory):
    names = ["albedo", "normal", "displacement", "roughness", "ao"]
    bark = [Image.open(data_directory / f"materials/bark/{name}.jpg") for name in names]
    photo = read_picture(min(data_directory.glob("holes/*.jpg"))).pixels
    for example_size, output_size in ((256, 512), (1024, 4096)):
        color, *maps = (
            np.array(image.resize((example_size, example_size), Image.Resampling.LANCZOS)) for image in bark
        )
        print_header(f"{example_size} px to {output_size} px", "seconds", "times plain", "peak MB", "thread gain")
        baseline_seconds = 0
        for name, job in make_option_jobs(color, maps, photo, output_size).items():
            memory, elapsed = measure_peak_megabytes(job), measure_seconds(job, 3 if output_size < 1000 else 1)
            baseline_seconds = baseline_seconds or elapsed
            print_row(
                name,
                elapsed,
                elapsed / baseline_seconds,
                memory,
                measure_thread_speedup(job, 2 if output_size < 1000 else 1),
            )


def benchmark_commands(data_directory):
    print_header("whole command", "seconds", "peak MB of the process")
    launcher_script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
    )
    launcher_script += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)"
    small, bark = data_directory / "textures/bark.png", data_directory / "materials/bark"
    for name, args in {
        "256 px to 512 px": ["grow", small],
        "the same by Efros-Leung": ["grow", small, "--method", "efros-leung"],
        "the same with four variants, previews and animations": [
            "grow",
            small,
            "--variants",
            4,
            "--preview",
            "--animate",
            "a.webp",
        ],
        "256 px to 4096 px": ["grow", small, "--size", 4096],
        "1024 px to 4096 px": ["grow", bark / "albedo.jpg", "--size", 4096],
        "1024 px to 13,000 px": ["grow", bark / "albedo.jpg", "--size", 13000],
        "five maps to a tileable 4096 px": ["grow", bark, "--size", 4096, "--tile"],
        "`tile`, 11 MP": [
            "tile",
            max(data_directory.glob("large/*.jpg"), key=lambda path: np.prod(Image.open(path).size)),
        ],
    }.items():
        with tempfile.TemporaryDirectory() as directory:
            command, peaks = [sys.executable, "-c", launcher_script, sys.executable, "-m", "synth", *map(str, args)], []
            elapsed = measure_seconds(lambda: peaks.append(float(subprocess.check_output(command, cwd=directory))), 1)  # noqa: B023
            print_row(name, elapsed, peaks[0])


if __name__ == "__main__":
    parts = {
        "quality": benchmark_quality,
        "exact": benchmark_efros_leung,
        "options": benchmark_options,
        "commands": benchmark_commands,
    }
    options = parse_arguments(__doc__, parts)
    for part in options.parts:
        parts[part](Path(options.data).resolve())
