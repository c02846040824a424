"""Tests of the `synth fill` command, for single photos and batches."""

import json
import threading
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, ImageCms, ImageOps

import synth
from synth.commands import cli
from synth.imaging.color import from_inks
from synth.imaging.files import Metadata, read_picture, write_picture
from synth.runtime.assets import ASSETS_DIRECTORY

HOLE = np.zeros((48, 64), bool)
HOLE[10:18, 20:28] = True
PHOTO = np.random.default_rng(0).integers(60, 120, (48, 64, 3), np.uint8)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_picture("a.png", np.where(HOLE[..., None], np.uint8(255), PHOTO))
    write_mask("mask.png")


def write_mask(path, hole=HOLE):
    write_picture(path, hole * np.uint8(255))


def run_fill(*args, status=0):
    result = CliRunner().invoke(cli, ["fill", *map(str, args)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_fill_json(*args, status=0):
    return [json.loads(line) for line in run_fill(*args, "--json", status=status).stdout.splitlines()]


def read_pixels(path):
    return read_picture(path).pixels


def list_names(directory="."):
    return sorted(path.name for path in Path(directory).iterdir() if not path.name.startswith("."))


def test_fill_changes_only_hole_and_reports_output():
    result = run_fill("a.png", "mask.png")
    assert "white part, 2.08%" in result.stderr
    assert result.stdout == "Wrote a_filled.png (64x48)\n"
    assert read_pixels("a_filled.png").max() < 160
    np.testing.assert_array_equal(read_pixels("a_filled.png")[~HOLE], PHOTO[~HOLE])


def test_only_explicit_output_name_is_overwritten():
    for existing_name in ("a_filled.png", "out.png"):
        Path(existing_name).write_text("precious")
    run_fill("a.png", "mask.png")
    run_fill("a.png", "mask.png", "-o", "out.png")
    assert Path("a_filled.png").read_text() == "precious"
    assert Path("a_filled_2.png").read_bytes() == Path("out.png").read_bytes()


def test_output_depends_on_seed_but_not_thread_count(set_threads):
    for seed, threads in ((7, 1), (7, 2), (7, 8), (8, 2)):
        run_fill("a.png", "mask.png", "--seed", seed, "--threads", threads, "-o", f"{seed}-{threads}.png")
    assert len({path.read_bytes() for path in Path().glob("7-*")}) == 1
    assert Path("7-2.png").read_bytes() != Path("8-2.png").read_bytes()


@pytest.mark.parametrize(
    ("args", "expected_message"),
    [
        ("a.png mask.png -o a.png", "is an input"),
        ("a.png mask.png -o ./mask.png", "is an input"),
        ("a.png mask.png --layer -o out.jpg", "JPEG cannot hold transparency"),
        ("a.png mask.png -o -", "not written to standard output"),
        ("a.png mask.png -o a.png/results", "cannot write a.png/results/a_filled.png: "),
        ("a.png", "no transparent pixels"),
        ("none.png mask.png", "none.png: No such file"),
        ("a.png none.png", "none.png: No such file"),
        ("mask.png a.png", "a.png looks like a photo"),
        ("a.png mask.png --band 3", "needs --library or --from"),
        ("a.png --extend 4 --invert-mask", "needs a mask"),
        ("a.png --extend 1,2,3", "TOP,RIGHT,BOTTOM,LEFT"),
        (". mask.png --quality 80", "--quality is for JPEG"),
        ("a.png mask.png --only mask.png", "cannot fill a.png"),
        ("a.png mask.png --lines mask.png", "cannot fill a.png"),
        ("a.png --extend 16:0", "ratio such as 16:9"),
        ("a.png --extend 1:1000000", "over the limit"),
        ("a.png --extend 100000", "over the limit"),
        ("a.png mask.png --with a.png --from a.png", "--with cannot be combined with --from"),
        ("a.png mask.png --with a.png", "each map keeps its name"),
        (". mask.png --with a.png", "--with cannot be combined with several photos"),
        (". mask.png -o out.png", "-o must be a directory"),
        ("a.png mask.png --expand 100", "cannot fill a.png"),
        ("a.png mask.png --threads 0", ">= 1"),
        ("a.png mask.png --seed x", "--seed"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(args, expected_message):
    result = CliRunner().invoke(cli, ["fill", *args.split()], catch_exceptions=False)
    lines = [line for line in result.stderr.splitlines() if "taking the" not in line and "Compiling" not in line]
    assert result.exit_code and len(lines) == 1 and expected_message in lines[0]
    assert list_names() == ["a.png", "mask.png"]


def test_empty_mask_warns_and_preserves_pixels():
    write_mask("mask.png", HOLE & False)
    assert "mask is empty" in run_fill("a.png", "mask.png").stderr
    np.testing.assert_array_equal(read_pixels("a_filled.png"), read_pixels("a.png"))


def test_mostly_white_mask_requires_flag():
    write_mask("inverse.png", ~HOLE)
    assert "--invert-mask" in run_fill("a.png", "inverse.png", status=1).stderr
    assert run_fill_json("a.png", "inverse.png", "--invert-mask")[0]["results"][0]["box"] == [20, 10, 28, 18]
    assert run_fill_json("a.png", "inverse.png", "--large-hole")[0]["results"][0]["pixels"] == (~HOLE).sum()


def test_antialiased_mask_leaves_no_fringe():
    coverage = np.clip(10.5 - np.hypot(*np.ogrid[-24:24, -32:32]), 0, 1)
    write_picture("b.png", np.uint8(np.round(255 * np.dstack([coverage, 1 - coverage, 0 * coverage]))))
    write_picture("soft.png", np.uint8(np.round(255 * coverage)))
    run_fill("b.png", "soft.png")
    assert read_pixels("b_filled.png")[..., 0].max() == 0


def test_transparent_hole_becomes_opaque_without_hidden_color():
    write_picture(
        "b.png", np.where(HOLE[..., None], np.uint8([255, 0, 255, 0]), np.dstack([PHOTO, HOLE | np.uint8(255)]))
    )
    run_fill("b.png")
    assert read_pixels("b_filled.png")[..., 3].min() == 255
    assert read_pixels("b_filled.png")[..., 0].max() < 160
    run_fill("b.png", "-o", "opaque.jpg")


def test_alpha_and_hidden_colors_outside_mask_are_preserved():
    photo = np.dstack([PHOTO, np.full(HOLE.shape, 200, np.uint8)])
    photo[:, 30:] = (255, 0, 255, 0)
    write_picture("b.png", photo)
    run_fill("b.png", "mask.png")
    np.testing.assert_array_equal(read_pixels("b_filled.png")[~HOLE], photo[~HOLE])
    assert "transparency" in run_fill("b.png", "mask.png", "-o", "b.jpg", status=1).stderr


@pytest.mark.parametrize(
    ("photo", "name"),
    [
        (30000 + PHOTO[..., 0].astype(np.uint16), "b.png"),
        (np.broadcast_to(np.uint16([4660, 22136, 39612]), PHOTO.shape), "b.png"),
        (PHOTO / np.float32(10), "b.tif"),
        ((PHOTO / 10).astype(np.float16), "b.exr"),
        (from_inks(PHOTO[..., [0, 1, 2, 0]]), "b.tif"),
    ],
)
def test_dtype_and_cmyk_are_preserved(photo, name):
    write_picture(name, photo)
    run_fill(name, "mask.png")
    filled = read_pixels(name.replace(".", "_filled."))
    np.testing.assert_array_equal(filled[~HOLE], photo[~HOLE], strict=True)
    np.testing.assert_allclose(filled[HOLE].mean(0, float), photo.mean((0, 1), float), atol=photo.std(dtype=float))
    assert filled[HOLE].std(dtype=float) > photo.std(dtype=float) / 4


@pytest.mark.parametrize("orientation", range(1, 9))
def test_mask_applies_after_exif_orientation(orientation):
    exif, profile = Image.Exif(), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif.update({274: orientation, 33432: "CC0"})
    stored = Image.fromarray(PHOTO if orientation < 5 else PHOTO.swapaxes(0, 1))
    stored.save("b.jpg", exif=exif, icc_profile=profile, dpi=(300, 300))
    run_fill("b.jpg", "mask.png")
    with Image.open("b.jpg") as before, Image.open("b_filled.png") as after:
        changed = np.any(np.array(ImageOps.exif_transpose(before)) != np.array(after), axis=2)
        assert changed[HOLE].any() and not changed[~HOLE].any()
        assert (dict(after.getexif()), after.info["icc_profile"]) == ({33432: "CC0"}, profile)
        assert after.info["dpi"] == pytest.approx((300, 300), abs=0.01)


def test_repeated_fills_are_lossless_outside_mask():
    write_picture(name := "b.jpg", PHOTO, Metadata())
    for _ in range(10):
        (name,) = run_fill_json(name, "mask.png")[0]["results"][0]["files"]
    np.testing.assert_array_equal(read_pixels(name)[~HOLE], read_pixels("b.jpg")[~HOLE])


@pytest.mark.parametrize("name", ["-b.png", "my \u00e9t\u00e9.PNG", "v1.2 [final].png"])
def test_unusual_file_names(name):
    Path("a.png").rename(name)
    run_fill(name, "mask.png")
    assert f"{Path(name).stem}_filled.png" in list_names()


def test_expand_extend_and_avoid_are_applied():
    assert run_fill_json("a.png", "mask.png", "--expand", 2)[0]["results"][0]["box"] == [18, 8, 30, 20]
    run_fill("a.png", "--extend", "1,2,3,4", "--avoid", "mask.png", "-o", "wide.png")
    wide = read_pixels("wide.png")
    np.testing.assert_array_equal(wide[1:-3, 4:-2], read_pixels("a.png"))
    assert np.count_nonzero(wide[..., 0] > 200) == HOLE.sum()


def test_layer_matches_fill_inside_hole():
    run_fill("a.png", "mask.png")
    run_fill("a.png", "mask.png", "--layer")
    layer = read_pixels("a_layer.png")
    np.testing.assert_array_equal(layer[..., 3] == 255, HOLE)
    np.testing.assert_array_equal(layer[HOLE, :3], read_pixels("a_filled.png")[HOLE])


def test_alternatives_are_numbered_as_set_with_contact_sheet():
    for _ in range(2):
        run_fill("a.png", "mask.png", "--alternatives", 2)
    assert set(list_names()[1:-1]) == {
        f"a_filled{run}_{suffix}.png" for run in ("", "_2") for suffix in (1, 2, "sheet")
    }
    assert (read_pixels("a_filled_1.png") != read_pixels("a_filled_2.png")).any()


def test_maps_keep_names_and_bit_depths():
    write_picture("height.tif", read_pixels("a.png")[..., 0] * np.uint16(257))
    run_fill("a.png", "mask.png", "--with", "height.tif")
    assert list_names("a_filled") == ["a.png", "height.png"]
    np.testing.assert_allclose(
        read_pixels("a_filled/height.png") / 257, read_pixels("a_filled/a.png")[..., 0], atol=1.5
    )
    assert "is an input" in run_fill("a.png", "mask.png", "--with", "height.tif", "-o", ".", status=1).stderr
    write_picture("small.png", PHOTO[:24, :32])
    assert "small.png is 32x24" in run_fill("a.png", "mask.png", "--with", "small.png", status=1).stderr


def test_source_and_changed_region_are_recorded():
    photo, mask, source = (
        ASSETS_DIRECTORY / "photos" / f"stream{suffix}" for suffix in (".jpg", "_mask.png", "_other.jpg")
    )
    run_result = run_fill(photo, mask, "--from", source)
    (result,) = json.loads(Path("stream_filled_record.json").read_text())["results"]
    assert result["source"] == str(source) and str(source) in run_result.stdout
    changed = np.any(read_pixels("stream_filled.png") != read_pixels(photo), axis=2)
    writable_mask = read_pixels(result["changed"] if result["outside"] else mask) > 0
    assert not changed[~writable_mask].any()
    assert ("outside the mask" in run_result.stderr) == bool(result["outside"])
    run_fill(photo, mask, "--from", source, "--band", 0, "-o", "tight.png")
    np.testing.assert_array_equal(
        read_pixels("tight.png")[read_pixels(mask) == 0], read_pixels(photo)[read_pixels(mask) == 0]
    )


def test_rejected_source_is_reported_with_reason():
    photo, mask = (ASSETS_DIRECTORY / "photos" / f"stream{suffix}" for suffix in (".jpg", "_mask.png"))
    write_picture("copy.png", read_pixels(photo))
    run_result = run_fill(photo, mask, "--from", "copy.png").stderr
    assert "Not using copy.png: it shows what is to be removed" in run_result and "ranked" not in run_result


def test_directory_as_source_suggests_library():
    assert "--library" in run_fill("a.png", "mask.png", "--from", ".", status=1).stderr


def test_library_is_indexed_and_never_modified(tmp_path, monkeypatch):
    monkeypatch.setattr("synth.completion.library.search.user_cache_dir", lambda name: tmp_path / ".cache")
    write_picture("library/stripes.png", np.indices((96, 128))[1].astype(np.uint8) // 8 % 2 * 255)
    Path("library/bad.jpg").write_text("no picture")
    run_result = run_fill("a.png", "mask.png", "--library", "library").stderr
    assert "bad.jpg" in run_result and "Nothing in library fits" in run_result
    assert (
        "is an input" in run_fill("a.png", "mask.png", "--library", "library", "-o", "library/bad.jpg", status=1).stderr
    )
    assert list_names("library") == ["bad.jpg", "stripes.png"]


def test_library_given_by_index_is_not_overwritten():
    write_picture("library/black.png", np.zeros((96, 128), np.uint8))
    synth.Library.build("library", "index")
    assert (
        "is an input" in run_fill("a.png", "mask.png", "--library", "index", "-o", "library/black.png", status=1).stderr
    )


def test_batch_continues_after_failure_and_resumes():
    for name in ("a.jpg", "a.png", "B.tif"):
        write_picture(f"in/{name}", PHOTO)
    Path("in/c.png").write_text("no picture")
    for name in ("a.png", "b_mask.bmp", "c.png"):
        write_mask(f"masks/{name}")

    def get_statuses(*args):
        return [report["status"] for report in run_fill_json("in", "masks", "-o", "out", *args, status=1)]

    assert get_statuses() == ["done", "failed", "done", "failed"]
    assert list_names("out") == ["B_filled.png", "a_png_filled.png"]
    write_mask("masks/a.jpg.png")
    assert get_statuses() == ["skipped", "done", "skipped", "failed"]
    Path("out/B_filled.png").unlink()
    write_mask("masks/a.png", np.roll(HOLE, 9, 0) | HOLE)
    with Path("out/.synth-fill.jsonl").open("a") as journal:
        journal.write('\n{"version": 1, "ke')
    assert get_statuses() == ["done", "skipped", "done", "failed"]
    assert get_statuses("--seed", 1) == get_statuses() == ["done", "done", "done", "failed"]
    assert list_names("out") == ["B_filled.png", "a_jpg_filled.png", "a_png_filled.png"]


def test_batch_excludes_its_mask_and_outputs():
    for status in ("done", "skipped"):
        assert [report["status"] for report in run_fill_json(".", "mask.png", "-o", ".")] == [status]


def test_batch_never_overwrites_input():
    write_picture("a_filled.png", PHOTO)
    first, second = run_fill_json("a.png", "a_filled.png", "mask.png", "-o", ".")
    assert first["results"][0]["files"] == ["a_filled_2.png"] and second["status"] == "done"
    np.testing.assert_array_equal(read_pixels("a_filled.png"), PHOTO)


def test_directory_may_contain_sidecar_masks_and_transparent_photos():
    Path("mask.png").rename("a_mask.png")
    for name in ("b.png", "c.png"):
        write_picture(name, np.dstack([PHOTO, ~HOLE * np.uint8(255)]))
    run_fill(".")
    assert list_names("filled") == ["a_filled.png", "b_filled.png", "c_filled.png"]
    assert "--no-mask" in run_fill("a.png", "b.png", "c.png", status=1).stderr
    assert len(run_fill_json("b.png", "c.png", "--no-mask")) == 2


def test_wildcard_does_not_apply_mask_of_another_photo():
    for name in ("a_mask.png", "b.png", "b_mask.png"):
        write_mask(name)
    assert "pass their directory" in run_fill("a.png", "a_mask.png", "b.png", "b_mask.png", status=1).stderr


def test_batch_outputs_can_be_inputs_of_next_batch():
    run_fill(".", "mask.png")
    for _ in range(2):
        run_fill("filled", "mask.png")
    assert list_names("filled") == ["a_filled.png", "a_filled_filled.png"]


def test_batch_preserves_unrelated_and_modified_outputs():
    for day in (1, 2):
        write_picture(f"day{day}/a.png", PHOTO + day)
        run_fill(f"day{day}", "mask.png", "-o", "v1.2")
    assert [read_pixels(f"v1.2/{name}")[0, 0, 0] - PHOTO[0, 0, 0] for name in list_names("v1.2")] == [1, 2]
    run_fill("day1", "mask.png", "-o", "out")
    write_picture("out/a_filled.png", PHOTO // 2)
    assert run_fill_json("day1", "mask.png", "-o", "out")[0]["status"] == "skipped"
    run_fill("day1", "mask.png", "-o", "out", "--seed", 1)
    np.testing.assert_array_equal(read_pixels("out/a_filled.png"), PHOTO // 2)


def test_skipped_report_uses_current_output_directory():
    args = (".", "mask.png", "--alternatives", 2, "-o")
    (report,) = run_fill_json(*args, "before")
    Path("before").rename("after")
    assert run_fill_json(*args, "after") == [
        json.loads(json.dumps(report).replace("before", "after")) | {"status": "skipped"}
    ]


def test_dark_photo_as_last_argument_is_not_used_as_mask():
    write_picture("b.png", PHOTO)
    write_picture("night.png", PHOTO * (np.arange(64) < 20)[:, None])
    assert "--no-mask" in run_fill("a.png", "b.png", "night.png", "--extend", 4, status=1).stderr
    write_picture("erased mask.png", np.dstack([PHOTO, ~HOLE * np.uint8(255)]))
    Path("mask.png").rename("dust.png")
    for mask in ("erased mask.png", "dust.png"):
        run_fill("a.png", "b.png", mask)


def test_batch_output_is_independent_of_thread_count(set_threads):
    for index in range(8):
        write_picture(f"in/{index}.png", np.roll(PHOTO, index, 0))
    Path("in/4.png").write_text("no picture")
    run_fill("a.png", "mask.png")  # the compilation notice is printed only once
    runs = []
    for threads in (1, 4):
        run_result = run_fill("in", "mask.png", "--json", "--threads", threads, status=1)
        runs.append(
            (run_result.stdout, run_result.stderr, [Path("filled", name).read_bytes() for name in list_names("filled")])
        )
        Path("filled").rename(str(threads))
    assert runs[0] == runs[1]


def test_small_photos_are_filled_in_parallel(monkeypatch, set_threads):
    for index in range(3):
        write_picture(f"in/{index}.png", PHOTO + index)
    barrier, original_fill = threading.Barrier(2), synth.fill

    def fill_after_barrier(photo, *args, **options):
        if photo[0, 0, 0] != PHOTO[0, 0, 0]:
            barrier.wait(120)
        return original_fill(photo, *args, **options)

    monkeypatch.setattr(synth, "fill", fill_after_barrier)
    run_fill("in", "mask.png", "--threads", 2)


def test_interrupted_batch_reports_every_photo_and_resumes(monkeypatch, set_threads):
    for index in range(4):
        write_picture(f"in/{index}.png", PHOTO + index)
    original_fill = synth.fill

    def interrupt(photo, *args, **options):
        if photo[0, 0, 0] == PHOTO[0, 0, 0] + 2:
            raise KeyboardInterrupt
        return original_fill(photo, *args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(synth, "fill", interrupt)
        first = run_fill_json("in", "mask.png", "--threads", 1, status=130)
        assert run_fill_json("in/2.png", "mask.png", status=130)[0]["status"] == "interrupted"
    assert [report["status"] for report in first] == ["done", "done", "interrupted", "interrupted"]
    assert [report["status"] for report in run_fill_json("in", "mask.png")] == ["skipped", "skipped", "done", "done"]


def test_failure_report_includes_mask():
    (report,) = run_fill_json("a.png", "none.png", status=1)
    assert (report["mask"], report["status"]) == ("none.png", "failed") and "No such file" in report["error"]


def test_unsupported_files_are_counted():
    for name in ("b.CR2", "c.cr2", "d.psd"):
        Path(name).touch()
    assert "2 .cr2, 1 .psd" in run_fill(".", "mask.png").stderr


def test_names_derived_from_explicit_output_are_not_overwritten():
    Path("best_sheet.png").write_text("precious")
    run_fill("a.png", "mask.png", "-o", "best.png", "--alternatives", 2)
    assert Path("best_sheet.png").read_text() == "precious"
    assert list_names()[1:-1] == ["best_2_1.png", "best_2_2.png", "best_2_sheet.png", "best_sheet.png"]
    Path("best_record.json").write_text("precious")
    (report,) = run_fill_json("a.png", "mask.png", "-o", "best.png", "--from", ASSETS_DIRECTORY / "textures/leaves.png")
    assert (report["results"][0]["files"], report["record"]) == (["best.png"], "best_2_record.json")
    assert Path("best_record.json").read_text() == "precious"


def test_map_set_shares_one_numeric_suffix():
    write_picture("height.png", PHOTO[..., 0])
    write_picture("out/height.png", master := PHOTO[..., 1] * np.uint16(257))
    run_fill("a.png", "mask.png", "--with", "height.png", "-o", "out")
    assert list_names("out") == ["a_2.png", "height.png", "height_2.png"]
    np.testing.assert_array_equal(read_pixels("out/height.png"), master)


def test_batch_overwrites_its_numbered_output():
    write_picture("out/a_filled.png", PHOTO)
    for seed in range(3):
        run_fill(".", "mask.png", "-o", "out", "--seed", seed)
    assert list_names("out") == ["a_filled.png", "a_filled_2.png"]
    np.testing.assert_array_equal(read_pixels("out/a_filled.png"), PHOTO)


@pytest.mark.parametrize(
    ("ratio", "top", "left", "shape"),
    [("16:9", 0, 10, (48, 85)), ("1:1", 8, 0, (64, 64)), ("2.39 : 1", 0, 25, (48, 115)), ("4:3", 0, 0, (48, 64))],
)
def test_aspect_ratio_extends_evenly_without_cropping(ratio, top, left, shape):
    run_fill("a.png", "--extend", ratio)
    assert read_pixels("a_filled.png").shape[:2] == shape
    np.testing.assert_array_equal(read_pixels("a_filled.png")[top : top + 48, left : left + 64], read_pixels("a.png"))


def test_batch_applies_ratio_and_format_to_each_photo():
    write_picture("b.png", PHOTO.swapaxes(0, 1))
    for extension in ("tif", "webp"):
        done_reports = run_fill_json("a.png", "b.png", "--no-mask", "--extend", "1:1", "--format", extension)
        assert [report["status"] for report in done_reports] == ["done", "done"]
        assert [read_pixels(f"filled/{name}_filled.{extension}").shape for name in "ab"] == [(64, 64, 3)] * 2


def test_batch_keeps_jpeg_tables_unless_quality_is_given():
    def read_jpeg_tables(directory):
        return [read_picture(Path(directory, name)).metadata.jpeg for name in list_names(directory)]

    for quality in (40, 80):
        write_picture(f"in/{quality}.jpg", PHOTO, quality=quality)
    run_fill("in", "mask.png", "--format", "jpg", "-o", "out")
    low, high = read_jpeg_tables("in")
    assert read_jpeg_tables("out") == [low, high] and low != high
    run_fill("in", "mask.png", "--format", "jpg", "-o", "out", "--quality", 40)
    assert read_jpeg_tables("out") == [low, low]


@pytest.mark.parametrize(
    "extra_args", ["", "--alternatives 2 --layer", "--extend 16:9", "--with a.png", "--from c.png"]
)
def test_only_combines_with_other_options(extra_args):
    region = np.broadcast_to(np.arange(64) >= 40, HOLE.shape)
    write_picture("b.png", np.where(region[..., None], np.uint8(90), PHOTO))  # flat inside, noisy outside
    write_picture("c.png", np.full_like(PHOTO, 90))
    write_mask("only.png", region)
    (report,) = run_fill_json("b.png", "mask.png", "--only", "only.png", *extra_args.split())
    filled = read_pixels(report["results"][0]["files"][0])
    hole = np.pad(HOLE, ((0, 0), (10, 11))) if "extend" in extra_args else HOLE
    assert filled[hole][:, :3].std() < PHOTO.std() / 2


def test_lines_are_applied_and_changes_trigger_rerun():
    photo = PHOTO.copy()
    photo[12:15, :20] = 250
    write_picture("in/b.png", photo)
    strokes = np.zeros_like(HOLE)
    for right in (24, 27):
        strokes[13, :right] = True
        write_mask("lines.png", strokes)
        (report,) = run_fill_json("in", "mask.png", "--lines", "lines.png", "-o", "out")
        assert report["status"] == "done"
        np.testing.assert_array_equal(read_pixels("out/b_filled.png"), synth.fill(photo, HOLE, lines=strokes).image)
    assert (read_pixels("out/b_filled.png") != synth.fill(photo, HOLE).image).any()


@pytest.mark.parametrize("args", ["a.png mask.png --with {0}", "{0} mask.png", "{0} mask.png --from {0}"])
def test_filled_normals_have_unit_length(args):
    vectors = np.random.default_rng(0).normal((0, 0, 1), 0.35, PHOTO.shape)
    vectors /= np.linalg.norm(vectors, axis=2, keepdims=True)
    write_picture("rock_normal.png", np.uint8(np.round(vectors * 127.5 + 127.5)))
    filled = read_pixels(run_fill_json(*args.format("rock_normal.png").split())[0]["results"][0]["files"][-1])
    np.testing.assert_allclose(np.linalg.norm(filled / 127.5 - 1, axis=2), 1, atol=0.01)
