import base64
import io
import struct
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from synth.imaging.files import decode_picture, encode_picture
from synth.imaging.io.formats import check_format

SECRET = b"Anna-Under-The-Hole"  # stands for a name, or for a preview's bytes
NAMESPACES = {
    "dc": "http://purl.org/dc/elements/1.1/",
    "ns1": "http://ns.adobe.com/xap/1.0/",
    "ns2": "http://ns.adobe.com/xap/1.0/g/img/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "t": "http://ns.adobe.com/tiff/1.0/",
    "faces": "http://www.metadataworkinggroup.com/schemas/regions/",
    "GCamera": "http://ns.google.com/photos/1.0/camera/",
    "GPano": "http://ns.google.com/photos/1.0/panorama/",
    "ext": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "plus": "http://ns.useplus.org/ldf/xmp/1.0/",
    "terms": "http://purl.org/dc/terms/",
    "photoshop": "urn:not-what-the-prefix-says",
}
RIGHTS = '<dc:rights><rdf:Alt><rdf:li xml:lang="x-default">Zo\u00eb &amp; Co</rdf:li></rdf:Alt></dc:rights>'


def make_xmp_packet(attributes="", elements=""):
    declared = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in NAMESPACES.items())
    return (
        (
            '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
            f"<rdf:Description {declared} {attributes}>{RIGHTS}{elements}</rdf:Description></rdf:RDF></x:xmpmeta>"
        )
        .encode()
        .replace(b"SECRET", SECRET)
    )


def make_iptc_dataset(dataset_id, content):
    return struct.pack(">BBBH", 0x1C, 2, dataset_id, len(content)) + content


def make_photoshop_resource(resource_id, content):
    return b"8BIM" + struct.pack(">HHI", resource_id, 0, len(content)) + content + bytes(len(content) % 2)


def encode_blank_image(format_name="JPEG", iptc=None, exif=None, **options):
    if iptc:
        segment = b"Photoshop 3.0\0" + make_photoshop_resource(1028, iptc)
        options["extra"] = b"\xff\xed" + (len(segment) + 2).to_bytes(2) + segment
    if exif:
        options["exif"] = Image.Exif()
        options["exif"].update(exif)
    file = io.BytesIO()
    Image.new("RGB", (12, 8)).save(file, format_name, **options)
    return file.getvalue()


def make_png_with_text(**texts):
    png_info = PngImagePlugin.PngInfo()
    for key, text in texts.items():
        png_info.add_text(key, text, zip=True)
    return encode_blank_image("PNG", pnginfo=png_info)


def make_png_with_raw_profile(profile_type, block):
    return make_png_with_text(
        **{f"Raw profile type {profile_type}": f"\n{profile_type} profile\n{len(block):8}\n{block.hex()}\n"}
    )


COPYRIGHT = make_iptc_dataset(116, b"CC0")
LEAKS = {
    "IPTC preview": encode_blank_image(iptc=COPYRIGHT + make_iptc_dataset(202, SECRET)),
    "long IPTC preview": encode_blank_image(
        iptc=b"\x1c\2\xca\x80\4" + (len(SECRET) + 5).to_bytes(4) + make_iptc_dataset(116, SECRET)
    ),
    "raw profile": make_png_with_raw_profile(
        "iptc", make_photoshop_resource(1028, COPYRIGHT) + make_photoshop_resource(1036, SECRET)
    ),
    "raw XMP": make_png_with_raw_profile("xmp", make_xmp_packet('GCamera:Any="SECRET"')),
    "PNG text": make_png_with_text(parameters=SECRET.decode()),
    "binary JPEG comment": encode_blank_image(comment=b"\1\2" + SECRET),
    "maker's notes": encode_blank_image(exif={34665: {37500: SECRET, 36867: "2020:02:02 10:00:00"}}),
    "XMP thumbnail": encode_blank_image(
        xmp=make_xmp_packet("", "<ns1:Thumbnails><ns2:image>SECRET</ns2:image></ns1:Thumbnails>")
    ),
    "XMP attribute": encode_blank_image(xmp=make_xmp_packet('GCamera:RelitInputImageData="SECRET"')),
    "XMP under a known prefix": encode_blank_image(xmp=make_xmp_packet('photoshop:Credit="SECRET"')),
    "XMP inside a known property": encode_blank_image(
        xmp=make_xmp_packet("", "<dc:creator><ns2:image>SECRET</ns2:image></dc:creator>")
    ),
    "XMP person tag": encode_blank_image(xmp=make_xmp_packet('ext:PersonInImage="SECRET"')),
    "XMP face": encode_blank_image(
        xmp=make_xmp_packet("", '<faces:Regions><rdf:Description faces:Name="SECRET"/></faces:Regions>')
    ),
    "damaged XMP": encode_blank_image(xmp=make_xmp_packet('dc:creator="SECRET"')[:-9]),
}


@pytest.mark.parametrize("case", LEAKS)
def test_private_content_is_dropped_with_a_warning(case):
    picture = decode_picture(LEAKS[case])
    assert picture.left_out
    for extension in (".png", ".jpg", ".tif", ".webp"):
        data = encode_picture(picture.pixels, extension, picture.metadata)
        assert not any(encoding in data for encoding in (SECRET, SECRET.hex().encode(), base64.b64encode(SECRET)))


def test_credit_is_kept_when_a_preview_is_dropped():
    assert [decode_picture(LEAKS[case]).metadata.iptc for case in ("IPTC preview", "raw profile")] == [COPYRIGHT] * 2
    root = ElementTree.fromstring(decode_picture(LEAKS["XMP thumbnail"]).metadata.xmp)
    (item,) = root.findall(".//dc:rights/*/*", NAMESPACES)
    assert (item.text, *item.attrib.values()) == ("Zo\u00eb & Co", "x-default")


PHOTO = encode_blank_image(
    exif={
        315: "exif-artist",
        271: "exif-camera",
        34665: {36867: "exif-date", 40962: 12, 37396: (6, 4)},
        34853: {18: "exif-position"},
    },
    iptc=make_iptc_dataset(80, b"iptc-artist") + make_iptc_dataset(90, b"iptc-position"),
    xmp=make_xmp_packet(
        'dc:creator="xmp-artist" exif:GPSLatitude="xmp-position" t:ImageWidth="12" GPano:ProjectionType="sphere"'
    ),
    dpi=(300, 300),
)
CREDIT = {b"exif-artist", b"iptc-artist", b"xmp-artist"}
CAPTURE = {b"exif-camera", b"exif-date", b"exif-position", b"iptc-position", b"xmp-position"}


@pytest.mark.parametrize("extension", [".jpg", ".tif"])
def test_edit_resized_image_and_texture_keep_metadata_of_their_scope(extension):
    photo = decode_picture(PHOTO)
    for array, metadata, expected in (
        (photo.pixels, photo.metadata, CREDIT | CAPTURE | {b"sphere"}),
        (np.tile(photo.pixels, (2, 1, 1)), photo.metadata, CREDIT | CAPTURE),
        (photo.pixels, photo.metadata.for_texture(), CREDIT),
    ):
        data = encode_picture(array, extension, metadata)
        assert {marker for marker in {*CREDIT, *CAPTURE, b"sphere", b"ImageWidth"} if marker in data} == expected
        image = Image.open(io.BytesIO(data))
        assert image.info["dpi"] == (300, 300)
        assert image.getexif().get_ifd(34665).keys() <= {36867}


def test_an_orientation_in_xmp_is_applied_once():
    picture = decode_picture(
        make_png_with_text(**{"XML:com.adobe.xmp": PngImagePlugin.iTXt(make_xmp_packet('t:Orientation="6"').decode())})
    )
    decoded = decode_picture(encode_picture(picture.pixels, ".png", picture.metadata))
    assert picture.pixels.shape == decoded.pixels.shape == (12, 8, 3)


def test_large_xmp_history_is_dropped_without_error():
    history = f"<ns1:History>{'x' * 2**21}</ns1:History>"
    picture = decode_picture(
        make_png_with_text(**{"XML:com.adobe.xmp": make_xmp_packet("", history).decode().replace("\u00eb", "e")})
    )
    assert b"Zoe" in picture.metadata.xmp
    assert len(picture.metadata.xmp) < 1000


def test_names_in_warnings_are_sanitized():
    (warning,) = decode_picture(make_png_with_text(**{f"\x1b[2J{n}": "x" for n in range(99)})).left_out
    assert warning.isprintable()
    assert warning.endswith("and 94 more)")


def test_deeply_nested_xmp_is_dropped():
    nested = "<dc:creator>" * 2000 + "</dc:creator>" * 2000
    assert b"creator" not in decode_picture(encode_blank_image(xmp=make_xmp_packet("", nested))).metadata.xmp


@given(st.binary(max_size=30), st.integers(0, 600))
def test_decoding_tolerates_xmp_and_iptc_corruption(junk, offset):
    xmp, iptc = make_xmp_packet(), COPYRIGHT * 80
    picture = decode_picture(
        encode_blank_image(xmp=xmp[:offset] + junk + xmp[offset:], iptc=iptc[:offset] + b"\x1c" + junk)
    )
    assert not decode_picture(encode_picture(picture.pixels, ".jpg", picture.metadata)).left_out


def make_segment(marker, content):
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def make_tga(author):
    image = encode_blank_image("TGA")[:-26]
    return image + (b"\xef\1" + author).ljust(495, b"\0") + struct.pack("<I4x", len(image)) + b"TRUEVISION-XFILE.\0"


def make_gif(xmp):
    return encode_blank_image("GIF")[:-1] + b"\x21\xff\x0bXMP DataXMP" + xmp + bytes([1, *range(255, -1, -1), 0]) + b";"


DESCRIPTIONS = {
    "EXIF caption": encode_blank_image(exif={270: "Bergen"}),
    "EXIF user comment": encode_blank_image(exif={34665: {37510: b"ASCII\0\0\0Bergen"}}),
    "Windows keywords": encode_blank_image(exif={40094: "Bergen".encode("utf-16-le")}),
    "IPTC keywords": encode_blank_image(iptc=make_iptc_dataset(25, b"fjord") + make_iptc_dataset(25, b"Bergen")),
    "IPTC title": encode_blank_image(iptc=make_iptc_dataset(5, b"Bergen")),
    "XMP hierarchical keywords": encode_blank_image(xmp=make_xmp_packet('lr:hierarchicalSubject="Norway|Bergen"')),
    "PNG title": make_png_with_text(Title="Bergen"),
    "JPEG comment": encode_blank_image(comment="Bergen"),
    "GIF comment": encode_blank_image("GIF", comment="Bergen"),
}
CREDITS = {
    "EXIF 3 photographer": encode_blank_image(exif={34665: {42039: "Bergen"}}),
    "IPTC and XMP creators": encode_blank_image(
        iptc=make_iptc_dataset(80, b"Bergen"), xmp=make_xmp_packet('dc:creator="Zoe"')
    ),
    "PLUS license": encode_blank_image(xmp=make_xmp_packet('plus:TermsAndConditionsURL="Bergen"')),
    "DCMI license": encode_blank_image(xmp=make_xmp_packet('terms:license="Bergen"')),
    "extended XMP": encode_blank_image(
        extra=make_segment(
            0xE1, b"http://ns.adobe.com/xmp/extension/\0" + bytes(40) + make_xmp_packet('dc:creator="Bergen"')
        )
    ),
    "Photoshop URL": encode_blank_image(
        extra=make_segment(0xED, b"Photoshop 3.0\0" + make_photoshop_resource(1035, b"Bergen"))
    ),
    "Save for Web": encode_blank_image(
        extra=make_segment(0xEC, b"Ducky\0\3\0\x10\0\0\0\6" + "Bergen".encode("utf-16-be"))
    ),
    "PNG license": make_png_with_text(License="Bergen"),
    "TGA author": make_tga(b"Bergen"),
    "GIF XMP": make_gif(make_xmp_packet('dc:creator="Bergen"')),
}


@pytest.mark.parametrize("extension", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("case", DESCRIPTIONS | CREDITS)
def test_edit_keeps_descriptions_and_credits_and_texture_keeps_only_credits(case, extension):
    picture = decode_picture((DESCRIPTIONS | CREDITS)[case])
    assert not picture.left_out
    assert not any(
        "cannot store" in warning for warning in check_format(Path("a" + extension), picture.pixels, picture.metadata)
    )
    encodings = (b"Bergen", b"Bergen".hex().encode(), "Bergen".encode("utf-16-le"))
    for metadata, expected in ((picture.metadata, True), (picture.metadata.for_texture(), case in CREDITS)):
        data = encode_picture(picture.pixels, extension, metadata)
        assert any(value in data for value in encodings) == expected


def test_iptc_keywords_are_merged_into_xmp_without_duplicates():
    keywords = make_iptc_dataset(25, b"fjord") + make_iptc_dataset(25, "Troms\u00f8".encode("cp1252"))
    picture = decode_picture(encode_blank_image(iptc=keywords, xmp=make_xmp_packet('dc:subject="fjord"')))
    root = ElementTree.fromstring(
        decode_picture(encode_picture(picture.pixels, ".webp", picture.metadata)).metadata.xmp
    )
    assert [item.text for item in root.findall(".//dc:subject/*/*", NAMESPACES)] == ["fjord", "Troms\u00f8"]


@pytest.mark.parametrize("description", ['{"shape": [8, 12, 3]}', "ImageJ=1.54\nimages=3"])
def test_array_layout_in_image_description_is_dropped(description):
    assert decode_picture(encode_blank_image("TIFF", description=description)).metadata.exif is None
