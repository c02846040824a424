"""Tests of the `synth clear` command."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from synth.commands import cli
from synth.runtime.assets import ASSETS_DIRECTORY
from synthetic.bursts import Pedestrian, draw_pedestrians, simulate_handheld_frame

SCENE = np.array(Image.open(ASSETS_DIRECTORY / "landscapes" / "meadow.jpg"))
FRAMES = ["a.png", "b.png", "c.png"]


@pytest.fixture(autouse=True)
def write_frames(tmp_path, monkeypatch):
    """Write three frames in which one pedestrian moves on the left and a different one occludes the right in each."""
    monkeypatch.chdir(tmp_path)
    for index, name in enumerate(FRAMES):
        image = draw_pedestrians(SCENE, [Pedestrian(0.1 + 0.18 * index, 0.8), Pedestrian(0.75, 0.8, 0.3, index + 1)])[0]
        exif = Image.Exif()
        exif[0x8298] = "Mine"
        Image.fromarray(simulate_handheld_frame(image, index) if index else image).save(name, exif=exif)


def run_clear(*args):
    return CliRunner().invoke(cli, ["clear", *map(str, args)])


def read_image(name):
    return np.array(Image.open(name))


def test_writes_cleared_frame_and_mask_usable_by_fill():
    result = run_clear(*FRAMES)
    assert "No frame shows the background" in result.stderr
    assert abs(read_image("a_cleared.png").astype(int) - SCENE)[:, :200].max() < 60
    assert np.array_equal(read_image("a_cleared.png")[:, 200:], read_image("a.png")[:, 200:])
    assert Image.open("a_cleared.png").getexif()[0x8298] == "Mine"
    assert CliRunner().invoke(cli, ["fill", "a_cleared.png", "a_cleared_mask.png"]).exit_code == 0


def test_layer_output_and_json_report():
    unrelated_path = ASSETS_DIRECTORY / "landscapes" / "coast.jpg"
    report = json.loads(run_clear(*FRAMES, unrelated_path, "--layer", "--json").stdout)
    assert (report["status"], report["left_out"], report["unclear"]) == (
        "done",
        [str(unrelated_path)],
        "a_layer_mask.png",
    )
    assert np.count_nonzero(read_image("a_layer.png")[..., 3]) == report["results"][0]["pixels"] > 0


def test_keep_mask_protects_pixels_and_no_motion_is_reported():
    Image.fromarray(np.uint8(255) * (np.indices(SCENE.shape[:2])[0] > 0.45 * len(SCENE))).save("keep.png")
    assert "No moving objects were detected" in run_clear(*FRAMES, "--keep", "keep.png").stderr
    assert np.array_equal(read_image("a_cleared.png"), read_image("a.png"))


@pytest.mark.parametrize("args", [FRAMES[:1], FRAMES[:2], ["a.png", "b.png", "./a.png"]])
def test_too_few_frames_error_suggests_fill(args):
    result = run_clear(*args)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "--from" in result.stderr
    assert not Path("a_cleared.png").exists()


def test_input_frame_is_never_overwritten():
    before = Path("b.png").read_bytes()
    assert run_clear(*FRAMES, "-o", "b.png").exit_code
    assert Path("b.png").read_bytes() == before
