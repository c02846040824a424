import multiprocessing
import sys

import numpy as np
import OpenImageIO as oiio
import pytest

from synth import InputError
from synth.imaging.files import Metadata, decode_picture, encode_picture, read_picture, write_picture
from synth.imaging.io.formats import select_lossless_extension

CHANNEL_DATA = np.random.default_rng(0).random((8, 12, 16)).astype(np.float16)


def write_render(path, parts, **attributes):
    """Write an EXR with the channel names of each of `parts`. Channel n of the file is `CHANNEL_DATA[..., n]`."""
    specs = []
    for name, channels in parts.items():
        specs.append(spec := oiio.ImageSpec(12, 8, len(channels), "half"))
        spec.channelnames, spec.x, spec.y = channels, -1, -2
        for key, value in ({"name": name} if name else {}).items() | attributes.items():
            spec[key] = value
    writer, first_channel = oiio.ImageOutput.create("openexr"), 0
    assert writer.open(str(path), tuple(specs))
    for part_index, spec in enumerate(specs):
        assert not part_index or writer.open(str(path), spec, "AppendSubimage")
        assert writer.write_image(
            CHANNEL_DATA[..., first_channel : (first_channel := first_channel + spec.nchannels)].copy()
        )
    writer.close()
    return path


def make_layer_names(name, channels="RGBA"):
    return [f"{name}.{channel}" for channel in channels]


def read_spec(path):
    return oiio.ImageBuf(str(path)).spec()


AO, COMBINED, DEPTH = make_layer_names("View.AO", "RGB"), make_layer_names("View.Combined"), ["View.Depth.Z"]


@pytest.mark.parametrize(
    ("parts", "first_channel", "names"),
    [
        ({"": AO + COMBINED + DEPTH}, 3, COMBINED),
        ({"AO": AO, "Combined": COMBINED, "Depth": DEPTH}, 3, COMBINED),
        ({"diffuse": list("RGB"), "rgba": list("RGBA")}, 3, list("RGBA")),
        ({"": [*AO, *"RGBAZ"]}, 3, list("RGBA")),
        ({"": DEPTH + AO}, 1, AO),
        ({"": make_layer_names("N", "XYZ")}, 0, make_layer_names("N", "XYZ")),
        ({"": ["Z"]}, 0, ["Z"]),
    ],
)
def test_combined_pass_is_selected_and_keeps_its_channel_names(parts, first_channel, names, tmp_path):
    picture = read_picture(write_render(tmp_path / "in.exr", parts))
    np.testing.assert_array_equal(
        picture.pixels, CHANNEL_DATA[..., first_channel : first_channel + len(names)].squeeze(), strict=True
    )
    assert bool(picture.left_out) == (sum(map(len, parts.values())) > len(names))
    output_path = write_picture(tmp_path / "out.exr", picture.pixels, picture.metadata)
    assert sorted(read_spec(output_path).channelnames) == sorted(names)
    np.testing.assert_array_equal(read_picture(output_path).pixels, picture.pixels)


@pytest.mark.parametrize(
    "channels", [AO + make_layer_names("View.Diffuse"), COMBINED + make_layer_names("Other.Combined")]
)
def test_ambiguous_combined_pass_is_rejected(channels, tmp_path):
    with pytest.raises(InputError, match=r"any of its passes \(.*View.*could be the image"):
        read_picture(write_render(tmp_path / "in.exr", {"": channels}))


def test_added_alpha_channel_gets_the_layer_prefix(tmp_path):
    picture = read_picture(write_render(tmp_path / "in.exr", {"": AO}))
    output_path = write_picture(tmp_path / "out.exr", CHANNEL_DATA[..., :4], picture.metadata)
    assert list(read_spec(output_path).channelnames) == make_layer_names("View.AO")


def test_tiled_mipmapped_input_is_written_at_the_new_size(tmp_path):
    image = np.random.default_rng(0).random((64, 64, 3), np.float32)
    assert oiio.ImageBufAlgo.make_texture(oiio.MakeTxTexture, oiio.ImageBuf(image), str(tmp_path / "in.exr"))
    picture = read_picture(tmp_path / "in.exr")
    assert picture.left_out == ("the mipmaps",)
    output_path = write_picture(tmp_path / "out.exr", np.tile(picture.pixels, (2, 3, 1)), picture.metadata)
    np.testing.assert_array_equal(read_picture(output_path).pixels, np.tile(image, (2, 3, 1)))


def test_attributes_and_data_window_are_filtered_by_scope(tmp_path):
    attributes = {"Copyright": "me", "cameraMake": "Acme", "screenWindowWidth": 2.0, "cryptomatte/1/manifest": "Anna"}
    picture = read_picture(write_render(tmp_path / "in.exr", {"": list("RGB")}, **attributes))
    assert select_lossless_extension(picture.pixels, picture.metadata) == ".exr"
    for image, metadata, kept_count, x in (
        (picture.pixels, picture.metadata, 3, -1),
        (picture.pixels[1:], picture.metadata, 2, 0),
        (picture.pixels, picture.metadata.for_texture(), 1, 0),
    ):
        spec = read_spec(write_picture(tmp_path / f"{kept_count}.exr", image, metadata))
        assert [name for name in attributes if spec.getattribute(name) == attributes[name]] == [*attributes][
            :kept_count
        ]
        assert spec.x == x


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("shape", [(1, 1), (16, 3, 2), (33, 70, 3), (50, 41, 4)])
def test_compressible_and_incompressible_blocks_round_trip(dtype, shape):
    image = np.ones(shape, dtype)
    image[16:] = np.frombuffer(np.random.default_rng(0).bytes(image[16:].nbytes), dtype).reshape(image[16:].shape)
    mirrored, premultiplied = image[:, ::-1], Metadata(is_premultiplied=True)
    assert decode_picture(encode_picture(mirrored, ".exr", premultiplied)).pixels.tobytes() == mirrored.tobytes()


def copy_exr(path):
    write_picture(path.with_stem("copy"), read_picture(path).pixels)


@pytest.mark.skipif(sys.platform != "linux", reason="fork is used only on Linux")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_process_reads_and_writes(tmp_path):
    path = write_picture(tmp_path / "a.exr", np.random.default_rng(0).random((200, 200, 3), np.float32))
    image = read_picture(path).pixels
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply_async(copy_exr, [path]).get(30)
    np.testing.assert_array_equal(read_picture(tmp_path / "copy.exr").pixels, image)


@pytest.mark.parametrize(("projection", "height"), [("LatLong Environment", 8), ("CubeFace Environment", 96)])
def test_edit_keeps_envmap_and_texture_drops_it(projection, height, tmp_path):
    spec = oiio.ImageSpec(16, height, 3, "half")
    spec["textureformat"], spec["openexr:levelmode"] = projection, 0
    writer = oiio.ImageOutput.create("openexr")
    assert writer.open(str(tmp_path / "in.exr"), spec)
    assert writer.write_image(np.random.default_rng(0).random((height, 16, 3), np.float32))
    writer.close()
    picture = read_picture(tmp_path / "in.exr")
    output_path = write_picture(tmp_path / "out.exr", picture.pixels, picture.metadata)
    assert read_spec(output_path)["textureformat"] == projection
    np.testing.assert_array_equal(read_picture(output_path).pixels, picture.pixels)
    assert b"envmap" not in encode_picture(picture.pixels, ".exr", picture.metadata.for_texture())


def test_descriptions_and_projection_survive_a_round_trip_through_tiff(tmp_path):
    attributes = {"ImageDescription": "Harbor", "Copyright": "CC0", "textureformat": "LatLong Environment"}
    metadata = Metadata(exr=tuple((key, "string", value) for key, value in attributes.items()))
    picture = decode_picture(encode_picture(CHANNEL_DATA[..., :3], ".tif", metadata))
    assert b"equirectangular" in picture.metadata.xmp
    spec = read_spec(write_picture(tmp_path / "out.exr", picture.pixels, picture.metadata))
    assert {key: spec[key] for key in attributes} == attributes
