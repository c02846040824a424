import numpy as np
import pytest
from PIL import Image, ImageSequence

from synth import InputError
from synth.imaging.contact_sheets import make_contact_sheet, write_animation


def test_contact_sheet_contains_every_image_downscaled():
    images = [np.full((100, 400), 257 * gray, np.uint16) for gray in (60, 90, 120, 150, 180)]
    sheet = make_contact_sheet(images, ["a long caption\n" * 30] * 5, max_size_px=200)
    assert sheet.shape[1] < 4 * 200
    for gray in (60, 90, 120, 150, 180):
        assert np.count_nonzero(sheet[..., 0] == gray) == pytest.approx(50 * 200, rel=0.02)


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.PNG"])
def test_animation_copies_each_frame_of_a_reused_array(name, tmp_path):
    def generate_frames():
        canvas = np.zeros((32, 32, 3), np.uint8)
        for row_count in (0, 16, 32):
            canvas[:row_count] = 200
            yield canvas

    with Image.open(write_animation(tmp_path / name, generate_frames())) as image:
        means = [np.mean(frame.convert("RGB")) for frame in ImageSequence.Iterator(image)]
    assert means == pytest.approx([0, 100, 200], abs=3)


def test_non_animation_format_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"\.gif"):
        write_animation(tmp_path / "a.jpg", [])
