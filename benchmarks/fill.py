"""Benchmark `synth.fill` against PyPatchMatch 2.2 (`pip install pypatchmatch`), and across input types.

The `quality` and `fresh` parts require the dependencies of `metrics.py`.
"""

import numpy as np
from PIL import Image, ImageDraw

import synth
from benchmarks.measure import (
    measure_peak_megabytes,
    measure_seconds,
    measure_thread_speedup,
    parse_arguments,
    print_header,
    print_row,
)

CAMERA_SIZE_PX = (6000, 4000)


def load_cases(directory):
    """Yield (photo, hole mask) for each JPEG file in `directory`."""
    for path in sorted(directory.glob("*.jpg")):
        yield np.array(Image.open(path).convert("RGB")), np.array(Image.open(path.with_name(f"{path.stem}_mask.png")))


def fill_with_pypatchmatch(photo, hole_mask):
    import patchmatch

    return patchmatch.inpaint(photo, hole_mask, patch_size=3)


def compare_with_peer(name, cases):
    from benchmarks.metrics import compute_fill_scores

    scores_by_tool = {"synth": [], "PyPatchMatch": []}
    synth.fill(*cases[0])
    for ground_truth, hole_mask in cases:
        damaged = np.where(hole_mask[..., None], np.uint8(128), ground_truth)
        for tool, job in zip(
            scores_by_tool, (lambda *args: synth.fill(*args).image, fill_with_pypatchmatch), strict=True
        ):
            results = []
            elapsed = measure_seconds(lambda: results.append(job(damaged, hole_mask)), run_count=1)  # noqa: B023
            scores_by_tool[tool].append([*compute_fill_scores(ground_truth, hole_mask, results[0]).values(), elapsed])
    synth_means, peer_means = (np.mean(rows, axis=0) for rows in scores_by_tool.values())
    print_row(
        name,
        *(f"{a:.3g} / {b:.3g}" for a, b in zip(synth_means, peer_means, strict=True)),
        float(peer_means[2] / synth_means[2]),
    )


def compare_published(directory):
    """Print the mean scores of synth and of the published MI-GAN results in `directory`."""
    from benchmarks.metrics import compute_fill_scores

    scores = []
    for (ground_truth, hole_mask), path in zip(
        load_cases(directory), sorted(directory.glob("*_migan.webp")), strict=True
    ):
        published_image = np.where(hole_mask[..., None], np.array(Image.open(path).convert("RGB")), ground_truth)
        scores.append(
            [
                list(compute_fill_scores(ground_truth, hole_mask, image).values())
                for image in (synth.fill(ground_truth, hole_mask).image, published_image)
            ]
        )
    print_row(f"{len(scores)} of Places2", *(f"{a:.3g} / {b:.3g}" for a, b in np.mean(scores, axis=0).T))


def benchmark_quality(data_directory):
    print_header("photos (synth / PyPatchMatch)", "LPIPS", "DISTS", "seconds", "times faster")
    compare_with_peer("30 of 481x321", list(load_cases(data_directory / "holes")))
    compare_with_peer("3 of 2-11 MP", list(load_cases(data_directory / "large")))
    compare_with_peer("30 of buildings", list(load_cases(data_directory / "buildings")))
    print_header("very large holes (synth / MI-GAN, as published)", "LPIPS", "DISTS")
    compare_published(data_directory / "places")


def benchmark_held_out(data_directory):
    """Score photos and holes that were not used to tune the solver."""
    rng = np.random.default_rng(2)
    photos = [np.array(Image.open(path)) for path in sorted(data_directory.glob("scenes/library/*.jpg"))[30::61]]
    hole_masks = [make_disc_mask((256, 256), [rng.uniform(60, 196, 2)], rng.uniform(25, 48)) for _ in photos]
    print_header("photos (synth / PyPatchMatch)", "LPIPS", "DISTS", "seconds", "times faster")
    compare_with_peer(f"{len(photos)} unseen of 256x256", list(zip(photos, hole_masks, strict=True)))


def make_disc_mask(size, centers, radius):
    mask = Image.new("L", size)
    for center in centers:
        ImageDraw.Draw(mask).circle(tuple(center), radius, 255)
    return np.array(mask) > 0


def report_fill(name, photo, hole_mask, job=synth.fill, **options):
    def run():
        job(photo, hole_mask, **options)

    print_row(
        name, measure_seconds(run, run_count=2), measure_peak_megabytes(run), measure_thread_speedup(run, run_count=1)
    )


def benchmark_input_types(data_directory):
    """Time the same hole with each pixel format and each option."""
    photo, hole_mask = list(load_cases(data_directory / "large"))[1]
    print_header("1680x1050, a 3% hole", "seconds", "peak MB", "second thread")
    report_fill("8-bit RGB", photo, hole_mask)
    report_fill("grey", photo[..., 1], hole_mask)
    report_fill("RGBA, the hole transparent", np.dstack([photo, np.uint8(255) * ~hole_mask]), None)
    report_fill("16-bit", np.uint16(photo) * 257, hole_mask)
    report_fill("float up to 16", np.float32(photo / 16), hole_mask)
    report_fill("column-major", np.asfortranarray(photo), np.asfortranarray(hole_mask))
    report_fill("expand=10", photo, hole_mask, expand=10)
    report_fill("avoid", photo, hole_mask, avoid=np.roll(hole_mask, 300, axis=1))
    report_fill("one source of the same size", photo, hole_mask, sources=[photo[:, ::-1]])
    report_fill("two maps: RGB and 16-bit grey", photo, hole_mask, maps=[photo, np.uint16(photo[..., 0])])
    report_fill("three alternatives", photo, hole_mask, synth.fill_alternatives, count=3)
    report_fill("no hole, 100 px more on each side", photo, None, extend=(100,) * 4)


def benchmark_hole_shapes(data_directory):
    """Time holes of different shapes and areas. The lower bound is one copy of the photo."""
    source_image = Image.fromarray(next(load_cases(data_directory / "large"))[0])
    photo, rng = np.array(source_image.resize(CAMERA_SIZE_PX)), np.random.default_rng(0)
    scratches = Image.new("L", CAMERA_SIZE_PX)
    for endpoints in ((0, 0, *CAMERA_SIZE_PX), (0, 3000, 6000, 2500), (4000, 0, 3500, 4000)):
        ImageDraw.Draw(scratches).line(endpoints, 255, 5)
    print_header("24 MP", "seconds", "peak MB", "second thread")
    report_fill("copying the photo", photo, None, lambda photo, _: photo.copy())
    report_fill(
        "two 50 px holes in opposite corners", photo, make_disc_mask(CAMERA_SIZE_PX, [(40, 40), (5960, 3960)], 25)
    )
    report_fill("500 dust spots", photo, make_disc_mask(CAMERA_SIZE_PX, rng.random((500, 2)) * CAMERA_SIZE_PX, 5))
    report_fill("20,000 hot pixels", photo, rng.random(CAMERA_SIZE_PX[::-1], np.float32) < 1 / 1200)
    report_fill("three scratches across it", photo, np.array(scratches) > 0)
    report_fill("a 3% hole", photo, make_disc_mask(CAMERA_SIZE_PX, [(3000, 2000)], 479))
    report_fill("a 30% hole", photo, make_disc_mask(CAMERA_SIZE_PX, [(3000, 2000)], 1514))
    photo = np.array(source_image.resize((17320, 11547), Image.Resampling.NEAREST))
    report_fill("200 MP, a 3% hole", photo, make_disc_mask((17320, 11547), [(8000, 6000)], 1382))


PARTS = {
    "quality": benchmark_quality,
    "fresh": benchmark_held_out,
    "kinds": benchmark_input_types,
    "shapes": benchmark_hole_shapes,
}

if __name__ == "__main__":
    options = parse_arguments(__doc__, PARTS)
    for part in options.parts:
        PARTS[part](options.data)
