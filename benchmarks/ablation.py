"""Compares a variant of the code with a baseline on seeded, generated cases.

Run `python -m benchmarks.ablation DATA_DIRECTORY [SUITE ...]` on the baseline, edit the code, and run it again.
The first run of a suite saves its scores in `build/ablation`; delete them to take a new baseline. A ratio above 1 means
that the variant is worse. `man_made` and `second_view` reuse photos of the quality benchmarks under other masks.
This requires the packages that `metrics.py` lists.
"""

import hashlib
import json
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import synth
from benchmarks import metrics
from benchmarks.measure import parse_arguments, print_header, print_row
from synthetic.planes import PATTERNS, make_surface_texture, measure_rectification_errors, render_plane_photo

BASELINE_DIRECTORY = Path("build/ablation")
CASE_COUNT = 240
RESAMPLE_COUNT = 4000
MAN_MADE_CATEGORIES = ("highway", "insidecity", "street", "tallbuilding")
MAX_RECTIFICATION_ERROR = 10.0  # also the error of a refusal


def read_photo(path, max_size_px):
    photo = Image.open(path).convert("RGB")
    photo.thumbnail((max_size_px, max_size_px))
    return np.array(photo)


def generate_mask(data, shape, size_range, rng):
    """Resize, flip and move a real mask. `size_range` bounds its longer side, as a fraction of `min(shape)`."""
    mask = Image.open(rng.choice(sorted(data.glob("tuning/masks/*.png")))).convert("L")
    mask = mask.crop(mask.getbbox())
    scale = rng.uniform(*size_range) * min(shape) / max(mask.size)
    mask = np.array(mask.resize([max(round(scale * size), 8) for size in mask.size])) > 127
    mask = mask[: shape[0], : shape[1]][:, :: rng.choice([-1, 1])]
    margins = np.subtract(shape, mask.shape)
    offsets = rng.integers(margins + 1)
    return np.pad(mask, np.column_stack([offsets, margins - offsets]))


def generate_border_mask(data, shape, rng):
    """A real mask, joined with a band that covers 20 to 50% of the image along one border."""
    coords = np.meshgrid(*(np.linspace(0, 1, size) for size in shape), indexing="ij")[rng.integers(2)]
    return (abs(coords - rng.integers(2)) < rng.uniform(0.2, 0.5)) | generate_mask(data, shape, (0.5, 0.9), rng)


def make_fill_case(path, truth, mask, fill):
    """Return `(photo name, run, score)`, where `score(run())` is the LPIPS on the hole's bounding box."""
    bbox, photo = metrics.compute_padded_bbox(mask, margin=8), np.where(mask[..., None], np.uint8(128), truth)
    return path.name, partial(fill, photo, mask), lambda image: metrics.compute_lpips(truth[bbox], image[bbox])


def complete_image(photo, mask, **options):
    """Without `library` or `donors`, this is a plain fill."""
    return synth.complete(photo, mask, **options)[0].image


def generate_fill_cases(data, paths, max_size_px, make_mask, fill=complete_image):
    for seed, path in enumerate(paths):
        truth = read_photo(path, max_size_px)
        yield make_fill_case(path, truth, make_mask(data, truth.shape[:2], rng=np.random.default_rng(seed)), fill)


def generate_natural_cases(data):
    paths = np.resize(sorted(data.glob("tuning/*.jpg")), CASE_COUNT)
    return generate_fill_cases(data, paths, 384, partial(generate_mask, size_range=(0.25, 0.45)))


def generate_man_made_cases(data):
    scenes = [path for path in sorted(data.glob("scenes/library/*.jpg")) if path.name.startswith(MAN_MADE_CATEGORIES)]
    paths = [*np.resize(sorted(data.glob("buildings/*.jpg")), CASE_COUNT // 2), *scenes[::9][: CASE_COUNT // 2]]
    return generate_fill_cases(data, paths, 480, partial(generate_mask, size_range=(0.28, 0.48)))


def generate_large_hole_cases(data):
    return generate_fill_cases(data, sorted(data.glob("tuning/*.jpg")), 160, generate_border_mask)


def generate_completion_cases(data):
    """Query a library with held-out photos. About half of the holes extend along a border."""

    def make_mask(data, shape, rng):
        is_open = rng.random() < 0.5
        return generate_border_mask(data, shape, rng) if is_open else generate_mask(data, shape, (0.5, 0.9), rng)

    paths = sorted(data.glob("scenes/library/*.jpg"))
    queries = paths[5::10][:CASE_COUNT]
    with tempfile.TemporaryDirectory() as directory:
        for path in set(paths) - set(queries):
            shutil.copyfile(path, Path(directory, path.name))
        library = synth.Library.build(directory, Path(directory, "index"))
        yield from generate_fill_cases(data, queries, 256, make_mask, partial(complete_image, library=library))


def generate_second_view_cases(data):
    for seed, path in enumerate(np.resize(sorted(data.glob("pairs/*.jpg")), CASE_COUNT // 2)):
        truth, source = read_photo(path, 480), read_photo(path.parent / "second" / path.name, 480)
        mask = generate_mask(data, truth.shape[:2], (0.28, 0.48), np.random.default_rng(seed))
        yield make_fill_case(path, truth, mask, partial(complete_image, donors=[source]))


def generate_rectification_cases(data):
    """Simulate each pattern at up to 35 degrees, with focal lengths from 24 to 70 mm."""
    surfaces = {name: make_surface_texture(name) for name in PATTERNS}
    for seed, name in enumerate(np.resize(list(surfaces), CASE_COUNT // 2)):
        rng = np.random.default_rng(seed)
        degrees = (*rng.uniform(-35, 35, 2), rng.uniform(-5, 5))
        photo, photo_to_texture = render_plane_photo(surfaces[name], degrees, rng.uniform(24, 70))
        yield f"{name}-{seed}", partial(try_find_view, photo), partial(score_view, photo_to_texture)


def try_find_view(photo):
    try:
        return synth.find_view(photo)
    except synth.InputError:
        return None


def score_view(photo_to_texture, view):
    """The sum of the angle error in degrees and the two length errors in percent, up to `MAX_RECTIFICATION_ERROR`."""
    error = np.inf if view is None else np.dot(measure_rectification_errors(view, photo_to_texture), (1, 100, 100))
    return float(min(error, MAX_RECTIFICATION_ERROR))


def score_cases(cases, baseline=None):
    """Return one record for each case. An output whose digest equals the baseline's reuses its score."""
    records = []
    for index, (photo_name, run, score) in enumerate(cases):
        if index == 0:
            run()  # loads the kernels
        start = time.process_time()
        output = run()
        record = {"photo": photo_name, "cpu_seconds": time.process_time() - start, "refused": output is None}
        array = output.corners if isinstance(output, synth.View) else output
        record["digest"] = "" if output is None else hashlib.sha256(array.tobytes()).hexdigest()
        is_unchanged = baseline and baseline[index]["digest"] == record["digest"]
        records.append(record | {"score": baseline[index]["score"] if is_unchanged else score(output)})
    return records


def compare_records(records, baseline):
    """Return the case count, changed count, score ratio, its 95% bootstrap interval, CPU ratio and refusal counts."""

    def get_column(key):
        return np.array([[record[key] for record in run_records] for run_records in (records, baseline)])

    _, photo_indices = np.unique(get_column("photo")[0], return_inverse=True)
    totals = np.array([np.bincount(photo_indices, scores) for scores in get_column("score")])
    resamples = np.random.default_rng(0).integers(totals.shape[1], size=(RESAMPLE_COUNT, totals.shape[1]))
    low, high = np.percentile(np.divide(*totals[:, resamples].sum(axis=2)), [2.5, 97.5])
    ratio, cpu_ratio = np.divide(*totals.sum(axis=1)), np.divide(*get_column("cpu_seconds").sum(axis=1))
    changed_count = np.count_nonzero(np.not_equal(*get_column("digest")))
    refusals = "{} (baseline {})".format(*get_column("refused").sum(axis=1))
    return len(records), changed_count, f"{ratio:.4f}", f"{low:.4f} to {high:.4f}", f"{cpu_ratio:.2f}", refusals


SUITES = {
    "natural": generate_natural_cases,
    "man_made": generate_man_made_cases,
    "large_holes": generate_large_hole_cases,
    "completion": generate_completion_cases,
    "second_view": generate_second_view_cases,
    "rectification": generate_rectification_cases,
}

if __name__ == "__main__":
    options = parse_arguments(__doc__, SUITES)
    synth.set_threads(1)
    torch.set_num_threads(1)
    BASELINE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    print_header("suite", "cases", "changed", "score ratio", "95% interval", "CPU ratio", "refusals")
    for suite in options.parts:
        baseline_path = BASELINE_DIRECTORY / f"{suite}.json"
        baseline = json.loads(baseline_path.read_text()) if baseline_path.exists() else None
        records = score_cases(SUITES[suite](options.data), baseline)
        if baseline is None:
            baseline_path.write_text(json.dumps(records))
        print_row(suite, *compare_records(records, baseline or records))
