import io
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

from synth.imaging.files import decode_picture, encode_picture
from synth.imaging.io.formats import check_format

SCENE = np.repeat(np.add.outer(np.arange(64) * 2, np.arange(96)).astype(np.uint8)[..., None], 3, axis=2)
OBJECT = np.s_[16:32, 48:64]
HDRGM = 'xmlns:g="http://ns.adobe.com/hdr-gain-map/1.0/" g:Version="1.0"'
ADOBE_PARAMETERS = f'{HDRGM} g:GainMapMax="2" g:HDRCapacityMax="2"'
APPLE_PARAMETERS = 'xmlns:g="http://ns.apple.com/HDRGainMap/1.0/" g:HDRGainMapVersion="65536"'


def make_packet(attributes):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" {attributes}/></rdf:RDF></x:xmpmeta>'
    ).encode()


def encode_jpeg(image, **options):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=95, **options)
    return buffer.getvalue()


def make_hdr_jpeg(parameters=ADOBE_PARAMETERS, tags=(), mode="L"):
    """A photo of a white square. Its MPF index is empty, so the gain map must be found without offsets."""
    image, exif = SCENE.copy(), Image.Exif()
    image[OBJECT] = 255
    exif.update(tags)
    gain_map = np.array(Image.fromarray(image).reduce(2).convert(mode))
    primary = encode_jpeg(image, exif=exif, xmp=make_packet('dc:title="Harbor"'), extra=b"\xff\xe2\0\6MPF\0")
    return primary + encode_jpeg(gain_map, xmp=make_packet(f'{parameters} dc:title="secret"'), comment="secret")


def read_second_image(data):
    """Locate it by the MPF offsets, with Pillow's parser."""
    image = Image.open(io.BytesIO(data))
    primary, secondary = image._getmp()[0xB002]
    offset = data.index(b"MPF\0") + 4 + secondary["DataOffset"]
    assert (primary["Size"], offset + secondary["Size"]) == (offset, len(data))
    return data[offset:]


def orient(image, orientation):
    image = Image.fromarray(image)
    image.getexif()[274] = orientation
    return np.array(ImageOps.exif_transpose(image))


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_gain_map_is_inpainted_after_an_in_place_edit(orientation, mode):
    picture = decode_picture(make_hdr_jpeg(tags={274: orientation}, mode=mode))
    assert not picture.left_out
    expected = orient(SCENE, orientation)
    np.copyto(picture.pixels, expected, where=picture.pixels > 245)
    data = encode_picture(picture.pixels, ".jpg", picture.metadata)
    stream = read_second_image(data)
    gain_map = Image.open(io.BytesIO(stream))
    assert gain_map.mode == mode
    assert np.abs(np.array(gain_map, int) - np.array(Image.fromarray(expected).reduce(2).convert(mode))).max() <= 8
    assert f'Item:Length="{len(stream)}"'.encode() in data
    assert b"Harbor" in data
    assert b"secret" not in data
    assert imagecodecs.ultrahdr_decode(data)[..., :3].max() > 1


@pytest.mark.parametrize("multichannel", [False, True])
def test_iso_gain_map_decodes_to_the_same_hdr_image(multichannel):
    hdr_image = np.dstack([SCENE / 64, np.ones(SCENE.shape[:2])]).astype(np.float16)
    original = bytes(imagecodecs.ultrahdr_encode(hdr_image, scale=2, multichannel=multichannel))
    picture = decode_picture(original)
    data = encode_picture(picture.pixels, ".jpg", picture.metadata)
    read_second_image(data)
    np.testing.assert_allclose(*map(imagecodecs.ultrahdr_decode, (data, original)), rtol=0.05, atol=0.02)


def test_apple_maker_note_is_reduced_to_the_headroom():
    entries = struct.pack(">HHHIIHHII4x", 2, 11, 2, 8, 44, 33, 10, 1, 52)
    note = b"Apple iOS\0\0\1MM" + entries + b"secret\0\0" + struct.pack(">ii", 3, 2)
    picture = decode_picture(make_hdr_jpeg(APPLE_PARAMETERS, {34665: {37500: note}}))
    data = encode_picture(picture.pixels, ".jpg", picture.metadata)
    assert b"HDRGainMapVersion>65536" in read_second_image(data)
    expected = note[:14] + struct.pack(">HHHII4xii", 1, 33, 10, 1, 32, 3, 2)
    assert Image.open(io.BytesIO(data)).getexif().get_ifd(34665)[37500] == expected


def test_hole_is_inpainted_even_if_no_pixel_differs():
    picture, hole = decode_picture(make_hdr_jpeg()), np.zeros(SCENE.shape[:2], bool)
    hole[OBJECT] = True
    data = encode_picture(picture.pixels, ".jpg", picture.metadata.with_hole(hole))
    assert np.max(Image.open(io.BytesIO(read_second_image(data)))) < 230


def test_other_formats_report_the_loss_and_textures_have_no_gain_map():
    picture = decode_picture(make_hdr_jpeg())
    assert "gain map" in check_format(Path("out.png"), picture.pixels, picture.metadata)[0]
    assert b"MPF" not in encode_picture(picture.pixels, ".jpg", picture.metadata.for_texture())


def test_truncated_gain_map_is_reported():
    data = encode_jpeg(SCENE, xmp=make_packet(HDRGM)) + encode_jpeg(SCENE, xmp=make_packet(ADOBE_PARAMETERS))[:-300]
    picture = decode_picture(data)
    assert picture.metadata.gain_map is None
    assert picture.left_out == ("the HDR gain map, which is missing or damaged",)
