"""Score `straighten` on simulated photos with known perspective, and time each stage from photo to tile."""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import synth
from benchmarks.measure import measure_peak_megabytes, measure_seconds, parse_arguments, print_header, print_row
from synthetic.planes import PATTERNS, make_surface_texture, measure_rectification_errors, render_plane_photo

TRIAL_COUNT = 8


def benchmark_accuracy(data_directory):
    rng = np.random.default_rng(1)
    print_header(
        "up to 30 degrees, 24 to 70 mm", "found", "median degrees off", "worst", "unevenness, %", "proportions, %"
    )
    for name in PATTERNS:
        errors = []
        for _ in range(TRIAL_COUNT):
            degrees = (*rng.uniform(-30, 30, 2), rng.uniform(-5, 5))
            photo, photo_to_texture = render_plane_photo(make_surface_texture(name), degrees, rng.uniform(24, 70))
            try:
                errors.append(measure_rectification_errors(synth.find_view(photo), photo_to_texture))
            except synth.InputError:
                continue
        angle, unevenness, aspect_error = np.median(errors, axis=0)
        print_row(name, f"{len(errors)} of {TRIAL_COUNT}", angle, max(errors)[0], 100 * unevenness, 100 * aspect_error)


def benchmark_speed(data_directory):
    detail_texture = np.asarray(Image.open(data_directory / "surfaces/grass.jpg")) / 200 + 0.6
    small = Image.fromarray(render_plane_photo(make_surface_texture("bricks"), (12, 22, 3), 28, (320, 480))[0])
    print_header("snapshot", "find, s", "resample, s", "flatten, s", "grow a 2048 px tile, s", "peak MB to flatten")
    for size in ((1500, 1000), (6000, 4000)):
        detail = np.tile(detail_texture.astype(np.float32), (7, 6, 1))[: size[1], : size[0]]
        photo = (np.asarray(small.resize(size, Image.BICUBIC))[..., None] * detail).clip(0, 255).astype(np.uint8)
        view = synth.find_view(photo)
        rectified = view.apply(photo)
        stages = [partial(synth.find_view, photo), partial(view.apply, photo), partial(synth.flatten, rectified)]
        stages.append(partial(synth.grow, synth.flatten(rectified), (2048, 2048), tile=True))
        peak = measure_peak_megabytes(lambda: synth.flatten(synth.straighten(photo)))  # noqa: B023
        print_row("{}x{}".format(*size), *(measure_seconds(stage, 2) for stage in stages), peak)


if __name__ == "__main__":
    parts = {"accuracy": benchmark_accuracy, "speed": benchmark_speed}
    options = parse_arguments(__doc__, parts)
    for part in options.parts:
        parts[part](Path(options.data).resolve())
