"""Tests of the `synth grow` and `synth tile` commands."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import synth
from synth.commands import cli
from synth.imaging.files import Metadata, read_picture, write_picture
from synth.runtime.assets import ASSETS_DIRECTORY
from synthetic.planes import make_surface_texture, render_plane_photo


def run_cli(command_line):
    return CliRunner().invoke(cli, command_line.split(), catch_exceptions=False)


def read_image(path):
    return read_picture(path).pixels


def list_names(directory="."):
    return sorted(path.name for path in Path(directory).iterdir())


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    write_picture("a.png", rng.integers(256, size=(24, 32, 3), dtype=np.uint8))
    write_picture("metal/metal_BaseColor.png", read_image("a.png"))
    write_picture("metal/metal_NormalDX.png", np.full((24, 32, 3), (204, 127, 230), np.uint8))
    write_picture("metal/metal_disp_1k.png", np.arange(768, dtype=np.uint16).reshape(24, 32))


def test_default_doubles_size_and_never_overwrites():
    assert "a_grown.png (64x48)" in run_cli("grow a.png").stdout
    assert "a_grown_2.png" in run_cli("grow a.png --seed 1").stdout
    np.testing.assert_array_equal(read_image("a_grown.png"), synth.grow(read_image("a.png")).image)


def test_second_run_numbers_all_outputs_consistently():
    run_cli("grow a.png --variants 2 -o out")
    first = list_names("out")
    run_cli("grow a.png --variants 3 -o out")
    assert [name for name in list_names("out") if name not in first] == [
        f"a_grown_2_{suffix}.png" for suffix in (1, 2, 3, "sheet")
    ]
    run_cli("tile a.png")
    assert "a_tiled_2_preview.png" in run_cli("tile a.png --preview").stdout


def test_options_are_passed_to_solver():
    run_cli("grow a.png -o b.png --size 40x30 --seed 3 --method efros-leung --window 5 --tile-x --mirror")
    expected = synth.grow(read_image("a.png"), (30, 40), seed=3, method="efros-leung", window=5, tile="x", mirror=True)
    np.testing.assert_array_equal(read_image("b.png"), expected.image)


@pytest.mark.parametrize("command", ["grow", "tile"])
def test_material_maps_stay_aligned_and_keep_stems_and_dtypes(command):
    write_picture("metal/preview.png", np.zeros((5, 5), np.uint8))
    assert "Leaving out metal/preview.png" in run_cli(f"{command} metal -o out --turn --save-map map.npz").stderr
    assert list_names("out") == ["metal_BaseColor.png", "metal_NormalDX.png", "metal_disp_1k.png"]
    for name in ("metal_disp_1k.png", "metal_BaseColor.png"):
        expected = synth.SourceMap.load("map.npz").apply(read_image(f"metal/{name}"))
        np.testing.assert_array_equal(read_image(f"out/{name}"), expected, strict=True)
    orientations = synth.SourceMap.load("map.npz").orientation
    directx = np.array([(204, 127, 230), (127, 51, 230), (51, 128, 230), (128, 204, 230)])
    assert orientations.any() and (read_image("out/metal_NormalDX.png") == directx[orientations]).all()


def test_explicit_map_is_neither_skipped_nor_duplicated():
    write_picture("metal/wear.png", read_image("a.png"))
    assert not run_cli("grow metal --with metal/wear.png --with metal/metal_disp_1k.png -o out").stderr
    assert len(list_names("out")) == 4


@pytest.mark.parametrize(("name", "is_reoriented"), [("paint_albedo.png", False), ("scan.png", True)])
def test_normal_map_is_selected_by_name_or_option_not_content(name, is_reoriented):
    write_picture(name, np.full((24, 32, 3), (140, 128, 254), np.uint8))
    run_cli(f"grow {name} --mirror -o out.png" + " --normals directx" * is_reoriented)
    assert (read_image("out.png") != (140, 128, 254)).any() == is_reoriented


def test_flatten_levels_height_and_preserves_other_maps():
    write_picture("metal/metal_rough.png", np.tile(np.arange(32, dtype=np.uint8), (24, 1)))
    for directory in ("with_color", "without"):
        run_cli(f"tile metal --flatten --no-stretch -o {directory}")
        assert (
            np.ptp(read_image(f"{directory}/metal_disp_1k.png")) <= 1
            and np.ptp(read_image(f"{directory}/metal_rough.png")) > 20
        )
        Path("metal/metal_BaseColor.png").unlink(missing_ok=True)
    Path("metal/metal_disp_1k.png").unlink()
    assert "metal_NormalDX.png is neither" in run_cli("tile metal --flatten").stderr


def test_no_blend_gives_exact_copies():
    run_cli("grow a.png --no-blend -o b.png")
    np.testing.assert_array_equal(read_image("b.png"), synth.grow(read_image("a.png"), blend=False).image)


def test_stretch_is_reported_once_and_can_be_disabled():
    write_picture("wall.png", make_surface_texture("bricks")[:150, :200].astype(np.uint8))
    assert run_cli("grow wall.png --size 200 --tile --variants 2").stderr.count("whole periods") == 1
    assert not run_cli("grow wall.png --size 200 --tile --no-stretch").stderr


def test_matching_variants_share_borders_and_one_mosaic_preview():
    write_picture("b.png", np.random.default_rng(1).integers(256, size=(64, 64, 3), dtype=np.uint8))
    run_cli("grow b.png --size 160 --tile --variants 2 --matching --preview -o out")
    assert list_names("out") == [f"b_grown_{suffix}.png" for suffix in (1, 2, "preview", "sheet")]
    first, second = read_image("out/b_grown_1.png"), read_image("out/b_grown_2.png")
    equal_mask = (first == second).all(axis=2)
    assert equal_mask[[0, -1]].all() and equal_mask[:, [0, -1]].all() and not equal_mask.all()
    mosaic_tiles = read_image("out/b_grown_preview.png").reshape(3, 160, 3, 160, 3).swapaxes(1, 2)
    assert sorted((mosaic_tiles == tile).all(axis=(2, 3, 4)).sum() for tile in (first, second)) == [4, 5]


def test_straighten_applies_to_maps_and_masks_and_uses_exif_focal_length():
    photo = render_plane_photo(make_surface_texture("bricks"), (0, 30, 0), focal_length_mm=70)[0]
    exif = Image.Exif()
    exif[271] = "Phone"
    exif.get_ifd(0x8769)[41989] = 70
    Image.fromarray(photo).save("wall.png", exif=exif)
    mask = np.zeros_like(photo)
    mask[100:140, 150:190] = 255
    write_picture("marks.png", mask)
    result = run_cli("grow wall.png --straighten --with marks.png --avoid marks.png --size 200 --save-map m.npz -o out")
    height, width = synth.find_view(photo, focal_length=70, avoid=mask).shape
    assert f"straightened to {width}x{height}" in result.stderr and not read_image("out/marks.png").any()
    run_cli("grow wall.png --straighten --avoid marks.png --use-map m.npz -o again.png")
    np.testing.assert_array_equal(read_image("again.png"), read_image("out/wall.png"))


@pytest.mark.parametrize("points", ["2,1 29,3 30,22 1,20", "2,1,29,3,30,22,1,20", "2 1 29 3 30 22 1 20.0"])
def test_corners_may_be_one_argument_or_several(points):
    run_cli(f"tile --corners {points} a.png -o b.png")
    expected = synth.tile(synth.straighten(read_image("a.png"), [(2, 1), (29, 3), (30, 22), (1, 20)]))
    np.testing.assert_array_equal(read_image("b.png"), expected.image)


@pytest.mark.parametrize(("command", "suffix"), [("grow", "grown"), ("tile", "tiled")])
def test_each_continues_after_failure_and_disambiguates_stems(command, suffix):
    write_picture("a.jpg", read_image("a.png"))
    Path("broken.png").write_text("no picture")
    result = run_cli(f"{command} a.png broken.png a.jpg metal --each")
    assert result.exit_code == 1 and result.stderr.splitlines()[1:] == [f"3 {suffix}, 1 failed."]
    assert list_names(suffix) == [f"a_jpg_{suffix}.png", f"a_png_{suffix}.png", f"metal_{suffix}"]
    assert list_names(f"{suffix}/metal_{suffix}") == list_names("metal")
    np.testing.assert_array_equal(
        read_image(f"{suffix}/a_png_{suffix}.png"), getattr(synth, command)(read_image("a.png")).image
    )


def test_each_expands_directory_and_skips_previous_outputs():
    write_picture("b.png", read_image("a.png"))
    for _ in range(2):
        assert run_cli("tile . --each --preview -o .").stderr == "3 tiled, 0 failed.\n"
    assert {"b_tiled.png", "b_tiled_2.png", "metal_tiled", "metal_tiled_2"} < set(list_names())


def test_saved_source_map_applies_to_larger_image():
    write_picture("large.png", read_image("a.png").repeat(4, axis=0).repeat(4, axis=1))
    run_cli("grow a.png -o draft.png --mirror --save-map map.npz")
    run_cli("grow large.png --use-map map.npz -o final.png --save-map view.png")
    np.testing.assert_array_equal(
        read_image("final.png"), synth.SourceMap.load("map.npz").apply(read_image("large.png"))
    )
    assert read_image("view.png").shape == (48, 64, 3)


def test_variants_previews_and_animations_are_all_written():
    run_cli("grow a.png -o out/b.png --tile --variants 2 --preview --animate out/b.gif")
    name_templates = ["b_{}.gif", "b_{}.png", "b_{}_preview.png"]
    assert list_names("out") == [name.format(number) for number in (1, 2) for name in name_templates] + ["b_sheet.png"]
    np.testing.assert_array_equal(read_image("out/b_2_preview.png"), np.tile(read_image("out/b_2.png"), (3, 3, 1)))
    assert not np.array_equal(read_image("out/b_1.png"), read_image("out/b_2.png"))
    with Image.open("out/b_1.gif") as animation:
        assert animation.n_frames > 5


def test_examples_are_promoted_to_common_format():
    run_cli("grow a.png metal/metal_disp_1k.png -o b.png")
    assert read_image("b.png").dtype == np.uint16 and read_image("b.png").shape == (48, 64, 3)


def test_size_mismatch_error_names_the_file():
    write_picture("odd.png", np.zeros((30, 30), np.uint8))
    run_cli("grow a.png --save-map map.npz")
    assert "cannot apply map.npz to odd.png" in run_cli("grow a.png --with odd.png --use-map map.npz").stderr
    assert "odd.png is 30x30 but a.png is 32x24" in run_cli("grow a.png --guide odd.png a.png").stderr


def test_guide_sets_output_size():
    write_picture("plan.png", np.uint8(np.tri(40, 50) * 255))
    write_picture("labels.png", np.uint8(np.tri(24, 32) * 255))
    assert "(50x40)" in run_cli("grow a.png --guide labels.png plan.png").stdout
    assert "(50x40)" in run_cli("grow a.png --like plan.png --strength 0.8").stdout


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("grow missing.png", "missing.png"),
        ("grow a.png -o a.png", "is an input"),
        ("grow metal -o metal", "is an input"),
        ("tile a.png --animate a.png", "is an input"),
        ("grow metal -o b.png", "must be a directory"),
        ("grow a.png -o b.png --save-map b.png", "both be b.png"),
        ("grow a.png --size 100000x100000", "limit"),
        ("grow metal -o -", "must be a directory"),
        ("grow a.png --tile --tile-y", "--tile cannot be combined with --tile-y"),
        ("grow a.png --window 99", "99"),
        ("grow a.png metal", "same maps"),
        ("grow a.png a.png --with a.png", "one example"),
        ("grow a.png --normals opengl", "needs a normal map"),
        ("grow a.png --use-map a.png", "not a source map"),
        ("grow a.png --use-map map.npz --tile", "--use-map cannot be combined with --tile"),
        ("grow a.png --like a.png --method efros-leung", "no guide"),
        ("grow a.png --format psd", "'psd' is not one of png"),
        ("grow a.png --format tif -o b.png", "contradicts -o b.png"),
        ("grow a.png --straighten", "with --corners"),
        ("grow a.png --corners 1,2 3,4 5,6", "is not four points"),
        ("tile a.png --corners 0,0 99,0 30,20 0,20", "a.png: the corner 99,0 is outside"),
        ("grow a.png a.png --corners 0,0 30,0 30,20 0,20", "one example"),
        ("grow a.png --matching --variants 2", "needs --tile and --variants"),
        ("grow a.png --each --save-map m.npz", "--each cannot be combined with --save-map"),
        ("grow a.png --each -o b.png", "must be a directory"),
        ("tile a.png metal", "give --each"),
        ("grow .", "recognized names"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(command_line, message):
    result = run_cli(command_line)
    assert result.exit_code and message in result.stderr and result.stderr.count("\n") == 1
    assert list_names() == ["a.png", "metal"]


def read_files(directory="."):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command_line", "expected_paths"),
    [
        ("tile metal -o out", "out/metal_BaseColor_2.png out/metal_NormalDX_2.png out/metal_disp_1k_2.png"),
        ("grow a.png -o b.png --variants 2", "b_2_1.png b_2_2.png b_2_sheet.png"),
        (
            "grow a.png --variants 2 --save-map m.npz --animate g.gif",
            "a_grown_2_1.png a_grown_2_2.png a_grown_2_sheet.png g_2_1.gif g_2_2.gif m_2_1.npz m_2_2.npz",
        ),
    ],
)
def test_one_existing_file_numbers_all_outputs_and_is_preserved(command_line, expected_paths):
    inputs = read_files()
    run_cli(command_line)
    existing_path, *other_paths = sorted(set(read_files()) - set(inputs), reverse=True)
    for path in other_paths:
        path.unlink()
    existing_path.write_text("existing")
    run_cli(command_line)
    assert sorted(set(read_files()) - set(inputs) - {existing_path}) == sorted(map(Path, expected_paths.split()))
    assert existing_path.read_text() == "existing"


def test_explicit_output_is_overwritten_but_preview_is_not():
    for name in ("b.png", "b_preview.png"):
        Path(name).write_text("old")
    run_cli("grow a.png -o b.png --preview")
    assert Path("b_preview.png").read_text() == "old"
    np.testing.assert_array_equal(read_image("b_2_preview.png"), np.tile(read_image("b.png"), (3, 3, 1)))


def test_originals_next_to_inputs_are_not_overwritten():
    for name in ("metal_BaseColor", "metal_NormalDX"):
        write_picture(f"metal/{name}.jpg", read_image(f"metal/{name}.png"))
    before = read_files()
    assert not run_cli("tile metal/metal_BaseColor.jpg --with metal/metal_NormalDX.jpg -o metal").exit_code
    assert before.items() <= read_files().items()


def test_format_applies_to_every_map_or_nothing_is_written():
    run_cli("grow metal --format TIF -o out")
    assert list_names("out") == ["metal_BaseColor.tif", "metal_NormalDX.tif", "metal_disp_1k.tif"]
    assert "cannot hold 16-bit" in run_cli("grow metal --format jpg -o lossy").stderr and not Path("lossy").exists()


def test_blue_cloth_keeps_colors_and_triggers_warning():
    checkerboard = np.indices((24, 32)).sum(axis=0)[..., None] // 4 % 2
    write_picture("cloth.png", np.where(checkerboard, np.uint8([100, 149, 237]), np.uint8([138, 120, 245])))
    assert "--normals" in run_cli("grow cloth.png --mirror --turn -o b.png").stderr
    assert len(np.unique(read_image("b.png").reshape(-1, 3), axis=0)) == 2


def test_unsupported_normal_packing_is_copied_but_not_rotated():
    write_picture("metal/metal_NormalDX.png", np.full((24, 32, 4), (255, 127, 255, 204), np.uint8))
    assert "cannot mirror or rotate metal/metal_NormalDX.png" in run_cli("grow metal --turn -o out").stderr
    assert not Path("out").exists()
    run_cli("grow metal -o out")
    assert (read_image("out/metal_NormalDX.png") == (255, 127, 255, 204)).all()


@pytest.mark.parametrize("command_line", ["grow lawn.jpg", "tile lawn.jpg", "grow a.png --with lawn.jpg"])
def test_output_keeps_copyright_and_drops_gps_and_camera_tags(command_line):
    exif = Image.Exif()
    exif.update({271: "Phone", 33432: "CC0"})
    exif.get_ifd(0x8825).update({1: "N", 2: (52.0, 31.0, 12.0)})
    Image.fromarray(read_image("a.png")).save("lawn.jpg", exif=exif)
    run_cli(f"{command_line} -o out")
    with Image.open(next(Path("out").glob("lawn*"))) as texture:
        assert dict(texture.getexif()) == {33432: "CC0"}


def test_quality_applies_to_variants_but_not_contact_sheet():
    for quality in (20, 90):
        run_cli(f"grow a.png --variants 2 --format jpg --quality {quality} -o {quality}")
    assert list_names("20") == ["a_grown_1.jpg", "a_grown_2.jpg", "a_grown_sheet.png"]
    assert Path("20/a_grown_2.jpg").stat().st_size < Path("90/a_grown_2.jpg").stat().st_size * 0.7


@pytest.mark.parametrize(
    ("stems", "job_count"),
    [
        ("sheet_metal stone_rough brick", 3),
        ("sheet_metal sheet grass", 3),
        ("sheet_metal stone_rough wood_preview", 3),
        ("rusty_metal rusty_metal_height", 1),
        ("plate_disp_1k plate_rough_1k", 1),
        ("albedo height render preview", 1),
    ],
)
def test_each_groups_only_maps_that_share_a_stem(stems, job_count):
    for stem in stems.split():
        write_picture(f"input/{stem}.png", read_image("a.png"))
    assert f"{job_count} grown, 0 failed." in run_cli("grow input --each").stderr


@pytest.fixture
def integer_tiffs():
    values = np.random.default_rng(0).integers(144, 4081, (24, 32), np.uint16)
    write_picture("s.tif", values.astype(np.float32), Metadata(integer_dtype="int16"))
    write_picture("u.tif", values)
    write_picture("mask.png", np.pad(np.full((4, 4), 255, np.uint8), [(10, 10), (14, 14)]))


@pytest.mark.parametrize(
    "command_line", ["grow s.tif u.tif", "fill u.tif mask.png --from s.tif", "clear s.tif u.tif a.png"]
)
def test_differing_integer_types_are_rejected(integer_tiffs, command_line):
    result = run_cli(command_line)
    assert result.exit_code and "s.tif (int16)" in result.stderr and "u.tif (uint16)" in result.stderr


def test_signed_samples_are_guided_and_previewed_over_their_range(integer_tiffs):
    assert run_cli("grow s.tif --like u.tif --preview -o b.tif").exit_code == 0
    assert len(np.unique(read_image("b_preview.png"))) > 50


@pytest.mark.parametrize("command_line", ["grow s.tif --like u.tif", "grow u.tif --like s.tif"])
def test_like_normalizes_signed_samples(command_line):
    ramp = np.tile(np.linspace(1000, 9000, 48, dtype=np.float32), (48, 1))
    write_picture("s.tif", ramp, Metadata(integer_dtype="int16"))
    write_picture("u.tif", ramp.astype(np.uint16))
    assert run_cli(f"{command_line} --strength 1 -o b.tif").exit_code == 0
    assert np.corrcoef(read_image("b.tif").ravel(), ramp.ravel())[0, 1] > 0.9


@pytest.mark.parametrize("command_line", ["grow photo.png --avoid", "fill photo.png --extend 4 --only"])
def test_different_photo_with_transparency_is_rejected_as_constraint_mask(command_line):
    photo, other = (read_image(ASSETS_DIRECTORY / "photos" / name)[:200, :200] for name in ("rocket.jpg", "stream.jpg"))
    write_picture("photo.png", photo)
    write_picture("other.png", np.dstack([other, np.pad(np.zeros((40, 40), np.uint8), 80, constant_values=255)]))
    result = run_cli(f"{command_line} other.png")
    assert result.exit_code and "other.png" in result.stderr
