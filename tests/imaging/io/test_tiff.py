import io

import numpy as np
import pytest
import tifffile

import synth
from synth.imaging.arrays import has_alpha
from synth.imaging.color import convert_like, to_display
from synth.imaging.files import Metadata, decode_picture, encode_picture
from synth.imaging.io import profiles
from synth.imaging.io.formats import select_lossless_extension

HOLE = np.pad(np.ones((8, 8), bool), 12)


def make_samples(dtype, *sample_count):
    rng, shape = np.random.default_rng(0), (*HOLE.shape, *sample_count)
    if np.dtype(dtype).kind == "f":
        return rng.random(shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def decode_samples(samples, planarconfig="contig", **options):
    file = io.BytesIO()
    stored = np.moveaxis(samples, 2, 0) if planarconfig == "separate" else samples
    tifffile.imwrite(file, stored, planarconfig=planarconfig, **options)
    return decode_picture(file.getvalue())


def write_page(image, metadata):
    return tifffile.TiffFile(
        io.BytesIO(encode_picture(image, select_lossless_extension(image, metadata), metadata))
    ).pages[0]


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "uint32"])
@pytest.mark.parametrize(("photometric", "sample_count"), [("minisblack", ()), ("rgb", (3,))])
@pytest.mark.parametrize("options", [{}, {"byteorder": ">", "compression": "lzw", "predictor": True, "tile": (16, 16)}])
def test_integer_samples_keep_their_values_and_dtype(dtype, photometric, sample_count, options):
    samples = make_samples(dtype, *sample_count)
    picture = decode_samples(samples, photometric=photometric, **options)
    np.testing.assert_array_equal(picture.pixels, samples)
    assert not picture.left_out
    page = write_page(picture.pixels, picture.metadata.for_texture())
    np.testing.assert_array_equal(page.asarray(), samples, strict=True)


def test_integer_samples_are_rounded_and_clipped():
    page = write_page(np.float32([[-1e6, -1.6, 1.6, 1e6]]), Metadata(integer_dtype="int16"))
    assert page.asarray().tolist() == [[-32768, -2, 2, 32767]]


def test_filled_elevation_stays_in_range():
    elevation = make_samples("int16") // 1000 - 400
    picture = decode_samples(elevation)
    result = write_page(synth.fill(picture.pixels, HOLE).image, picture.metadata).asarray()
    np.testing.assert_array_equal(result[~HOLE], elevation[~HOLE], strict=True)
    assert abs(result[HOLE].mean() - elevation.mean()) < 15


@pytest.mark.parametrize(("dtype", "cause"), [("int64", "64-bit signed integer"), ("complex64", "complex")])
def test_unsupported_sample_type_is_refused_by_name(dtype, cause):
    with pytest.raises(synth.InputError, match=cause):
        decode_samples(np.ones((4, 4), dtype))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize(
    ("photometric", "color_count", "extra_samples"),
    [
        ("minisblack", 1, (0,)),
        ("minisblack", 1, (0, 0, 0)),
        ("minisblack", 1, (0,) * 12),
        ("rgb", 3, (0,)),
        ("rgb", 3, (0, 0)),
        ("rgb", 3, (2, 0)),
        ("rgb", 3, (1, 0)),
        ("rgb", 3, (0, 2)),
        ("separated", 4, (0,)),
        ("separated", 4, (2,)),
        ("separated", 4, (2, 0, 0)),
    ],
)
def test_extra_channels_round_trip(dtype, planarconfig, photometric, color_count, extra_samples):
    samples = make_samples(dtype, color_count + len(extra_samples))
    picture = decode_samples(samples, planarconfig, photometric=photometric, extrasamples=extra_samples)
    assert not has_alpha(picture.pixels)
    assert to_display(picture.pixels).shape == (*HOLE.shape, 3)
    page = write_page(picture.pixels, picture.metadata.for_texture())
    assert (page.photometric.name.lower(), page.extrasamples) == (photometric, extra_samples)
    np.testing.assert_allclose(page.asarray(), samples, rtol=0, atol=1e-7 * (photometric == "separated"), strict=True)


def test_extra_channel_is_filled_with_the_image():
    samples = make_samples("uint8", 4)
    samples[..., 3] = samples[..., 0]
    expected, samples[HOLE, 3] = samples.copy(), 0
    picture = decode_samples(
        samples, photometric="rgb", extrasamples=(0,), iccprofile=profiles.make_adobe_rgb_profile()
    )
    page = write_page(synth.fill(picture.pixels, HOLE).image, picture.metadata)
    result = page.asarray()
    assert page.iccprofile == profiles.make_adobe_rgb_profile()
    np.testing.assert_array_equal(result[~HOLE], expected[~HOLE])
    np.testing.assert_allclose(result[..., 3], result[..., 0], atol=2)


def test_extra_channels_are_never_dropped_or_invented():
    image = make_samples("uint8", 6)
    with pytest.raises(synth.InputError, match=r"PNG cannot hold extra channels; use \.tif"):
        encode_picture(image, ".png")
    with pytest.raises(synth.InputError, match="extra channels"):
        convert_like(image[..., :3], None, image, None)
