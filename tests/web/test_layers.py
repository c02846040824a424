import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth.imaging.files import Metadata, Picture
from synth.runtime.errors import InputError
from synth.web.layers import Document, FillLayer, extract_changed_tiles
from synth.web.uploaded_file import get_display_name

ORIGINAL, CHANGED = np.random.default_rng(0).integers(0, 256, (2, 700, 600, 3), np.uint8)


def render_rgba(image, factor):
    view = Document("", Picture(image)).render_view([], np.s_[0 : image.shape[0], 0 : image.shape[1]], factor)
    return np.frombuffer(view, np.uint8).reshape(-(-image.shape[0] // factor), -1, 4)


@given(st.integers(0, 699), st.integers(0, 599), st.integers(1, 700), st.sampled_from([1, 2, 8]))
def test_composited_region_matches_crop_of_full_composite(top, left, size, stride):
    hole_mask = np.zeros((700, 600), bool)
    hole_mask[3:650, 101:140] = hole_mask[690:, 590:] = True
    expected = np.where(hole_mask[..., None], CHANGED, ORIGINAL)
    bbox = np.s_[top : min(top + size, 700), left : min(left + size, 600)]
    actual = Document("", Picture(ORIGINAL)).composite_layers(
        [FillLayer(extract_changed_tiles(expected, hole_mask))], bbox, stride
    )
    assert np.array_equal(actual, expected[bbox][::stride, ::stride])


def test_layer_memory_is_proportional_to_hole_area():
    hole_mask = np.zeros((700, 600), bool)
    hole_mask[:50, :50] = hole_mask[-50:, -50:] = True
    assert FillLayer(extract_changed_tiles(CHANGED, hole_mask)).nbytes == 2 * 50 * 50 * 3


@pytest.mark.parametrize("factor", [1, 2, 16])
@pytest.mark.parametrize(
    ("value", "dtype"),
    [(188, np.uint8), ([188] * 3, np.uint8), ([188 * 257] * 3, np.uint16), ([0.503] * 3, np.float16)],
)
def test_rendering_is_independent_of_dtype_and_scale(value, dtype, factor):
    view = render_rgba(np.full((33, 47, *np.shape(value)), value, dtype), factor)
    assert view.shape[1] == -(-47 // factor)
    assert (view == (188, 188, 188, 255)).all()


def test_transparent_pixels_add_no_color_when_downscaled():
    image = np.full((8, 8, 4), (0, 200, 0, 255), np.uint8)
    image[::2] = (255, 0, 255, 0)
    assert (render_rgba(image, 2) == (0, 200, 0, 128)).all()


def test_display_name_replaces_undecodable_bytes():
    assert get_display_name("folder/caf\udce9.jpg") == "caf?.jpg"


def test_signed_samples_are_displayed_over_their_range_and_rejected_as_jpeg():
    expected = np.arange(256).reshape(16, 16)
    document = Document("", Picture(expected.astype(np.float32) * 10 - 500, Metadata(integer_dtype="int16")))
    assert list(document.render_view([], np.s_[8:16, 0:16], 1)[::4]) == list(expected[8:].flat)
    with pytest.raises(InputError, match="int16"):
        document.encode([], ".jpg")
