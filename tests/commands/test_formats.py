import numpy as np
import pytest
from click.testing import CliRunner

from synth.commands import cli
from synth.imaging.files import read_picture, write_picture

SKIPPED_FILES = {"ultrahdr.jpg", "arrow.heic", "pug.heic"}  # one truncated file, and two slow ones


@pytest.mark.parametrize("command", ["fill", "grow"])
def test_sample_files_keep_dtype_alpha_and_metadata(command, shared_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    seen_signatures = set()
    for path in sorted((shared_data / "formats").glob("*/*")):
        if path.name in SKIPPED_FILES:
            continue
        original = read_picture(path)
        height, width = original.pixels.shape[:2]
        signature = (min(height, 10), original.pixels.shape[2:], original.pixels.dtype, repr(original.metadata))
        if signature in seen_signatures:  # many files differ only in their encoding
            continue
        seen_signatures.add(signature)
        hole_mask = np.zeros((height, width), bool)
        hole_mask[height // 2, width // 2 : width // 2 + 4] = True
        write_picture("mask.png", hole_mask * np.uint8(255))
        arguments = ["mask.png"] if command == "fill" else ["--size", "48x40"]
        result = CliRunner().invoke(cli, [command, str(path), *arguments], catch_exceptions=False)
        if result.exit_code and height < 10:
            assert result.stderr.splitlines()[-1].startswith("Error: ")
            continue
        assert result.exit_code == 0, result.output
        actual = read_picture(result.stdout.split()[1])
        assert (actual.pixels.dtype, actual.pixels.shape[2:]) == (original.pixels.dtype, original.pixels.shape[2:]), (
            path
        )
        expected = original.metadata if command == "fill" else original.metadata.for_texture()
        for name in ("icc", "xmp", "iptc", "png_color", "text", "blank_alpha"):
            assert getattr(actual.metadata, name) == getattr(expected, name), (path, name)
        assert bool(actual.metadata.exif) == bool(expected.exif), path
        assert actual.metadata.dpi == pytest.approx(original.metadata.dpi, abs=0.02), path
        if command == "fill":
            np.testing.assert_array_equal(actual.pixels[~hole_mask], original.pixels[~hole_mask], str(path))
