import io

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from PIL.ExifTags import IFD, Base

from synth.commands import cli
from synth.imaging.files import decode_picture, encode_picture
from synth.imaging.io.metadata import Metadata
from synth.web import routes
from synth.web.app_state import AppState
from synth.web.server import serve_in_background
from tests.imaging.io.test_hdr_jpeg import encode_jpeg, make_hdr_jpeg, read_second_image

IPTC_COPYRIGHT = b"\x1c\x02\x74\x00\x04kept"


def test_server_listens_on_loopback_with_unique_token(url):
    with serve_in_background(AppState()) as other_url:
        assert url.startswith("http://127.0.0.1:")
        assert len(url.split("/")[3]) >= 32 and url.split("/")[3] != other_url.split("/")[3]


def test_foreign_origins_and_invalid_tokens_are_rejected(client, url):
    origin = url.rsplit("/", 2)[0]
    assert client.get("get_state", headers={"Origin": origin}).status_code == 200
    for headers in ({"Host": "site.test"}, {"Host": "127.0.0.1.site.test"}, {"Origin": "http://site.test"}):
        assert client.get("get_state", headers=headers).status_code == 403
        assert client.post("undo", headers=headers).status_code == 403
    for path in ("/", "/get_state", f"/{'0' * 32}/get_state", "/é/"):
        assert client.get(origin + path).status_code == 403
    assert "default-src 'self'" in client.get("").headers["Content-Security-Policy"]


def test_only_page_files_and_samples_are_served(client):
    samples = client.get("get_config").json()["samples"]
    assert all(client.get(path).is_success for path in [*samples["photo"], *samples["texture"], "main.js"])
    assert client.get("%2e%2e/routes.py").status_code == 404


def test_oversized_upload_is_rejected_with_or_without_content_length(client, monkeypatch):
    monkeypatch.setattr(routes, "MAX_UPLOAD_BYTES", 2**20)
    for content in (bytes(2**20 + 1), iter([bytes(2**20), b"."])):
        assert "limit of 1 MB" in client.post("open_file", content=content).text


def test_invalid_requests_return_400_and_leave_image_unchanged(client, photo):
    view_query = {"document_id": client.session_state["id"], "bbox": "0,0,8,8", "downscale": 1}
    responses = {
        "notes.png": client.post_action("open_file", content=b"words", kind="photo", name="notes.png"),
        "has been deleted": client.post_action("resume_session", session_id="../photo-0-0"),
        "Nothing on the photo is painted": client.post_action("request_fill"),
        "Invalid stroke": client.post_action("add_stroke", [1]),
        "not a result": client.post_action("select_alternative", layer_id=0),
        "must consist of integers": client.post_action("undo", document_id="x"),
        "not inside": client.get("render_view", params=view_query | {"bbox": "0,0,999,8"}),
        "too large": client.get("render_view", params=view_query | {"downscale": 0}),
        "extension": client.download_result(".doc"),
        "not supported in a photo session": client.post_action("request_texture", width=9, height=9, seed=0, tile=0),
        "limit of 67 megapixels": client.post_action("request_texture", width=10**5, height=10**5, seed=0, tile=0),
    }
    for expected_text, response in responses.items():
        assert response.status_code == 400 and expected_text in response.text
    assert np.array_equal(client.download_image(), photo)


def test_stale_client_cannot_edit_or_download(client, photo):
    for change in (client.paint_rectangle, lambda: client.open_file(encode_picture(photo[1:], ".png"))):
        stale_state = client.state
        change()
        current_state, client.state = client.state, stale_state
        assert (
            client.paint_rectangle(0, 0, 9, 9).status_code
            == client.post_action("undo").status_code
            == client.download_result().status_code
            == 409
        )
        client.state = current_state


@pytest.mark.parametrize(("extension", "scale"), [(".jpg", np.uint8(1)), (".tif", np.uint16(257))])
def test_download_matches_fill_command_output(client, photo, tmp_path, monkeypatch, extension, scale):
    monkeypatch.chdir(tmp_path)
    content = encode_picture(photo * scale, extension, Metadata(dpi=(300, 300), iptc=IPTC_COPYRIGHT))
    client.open_file(content)
    client.paint_rectangle(auto_fill="true")
    (tmp_path / f"a{extension}").write_bytes(content)
    (tmp_path / "mask.png").write_bytes(client.get("download_mask", params=client.query).content)
    assert CliRunner().invoke(cli, ["fill", f"a{extension}", "mask.png"]).exit_code == 0
    saved_bytes = client.download_result().content
    assert saved_bytes == (tmp_path / f"a_filled{client.session_state['extension']}").read_bytes()
    assert (
        decode_picture(saved_bytes).pixels.dtype == scale.dtype and b"kept" in decode_picture(saved_bytes).metadata.iptc
    )


def test_texture_keeps_artist_and_drops_gps_and_camera_model(client, photo):
    content, exif = io.BytesIO(), Image.Exif()
    exif[Base.Artist], exif[Base.Model], exif[IFD.GPSInfo] = "its maker", "a camera", {1: "N"}
    Image.fromarray(photo).save(content, "JPEG", exif=exif)
    client.open_file(content.getvalue(), kind="texture")
    client.post_action("request_texture", width=64, height=64, seed=0)
    saved_exif = Image.open(io.BytesIO(client.download_result().content)).getexif()
    assert saved_exif[Base.Artist] == "its maker" and not {Base.Model, IFD.GPSInfo} & saved_exif.keys()


def encode_integer_tiff(samples, dtype):
    return encode_picture(samples.astype(np.float32), ".tif", Metadata(integer_dtype=dtype))


@pytest.mark.parametrize("dtype", ["int16", "uint32"])
def test_thumbnail_of_integer_tiff_spans_its_value_range(client, dtype):
    expected = np.tile(np.arange(256), (16, 1))
    client.open_file(encode_integer_tiff(expected * 10 + 500, dtype), "heights.tif")
    (session,) = (session for session in client.get("list_sessions").json() if session["name"] == "heights.tif")
    thumbnail = decode_picture(client.get("get_thumbnail", params={"session_id": session["id"]}).content).pixels
    assert np.abs(thumbnail[..., 0] - expected).max() <= 3


def test_source_file_of_another_integer_dtype_is_rejected(client, photo):
    client.open_file(encode_integer_tiff(photo, "int16"), "a.tif")
    for content in (encode_integer_tiff(photo, "int32"), encode_picture(photo, ".tif")):
        response = client.post_action("add_source_file", content=content, name="b.tif")
        assert response.status_code == 400 and "Cannot combine a.tif (int16) and b.tif" in response.text
    client.post_action("add_source_file", content=encode_integer_tiff(photo, "int16"), name="c.tif")
    assert [source_file["name"] for source_file in client.session_state["sourceFiles"]] == ["c.tif"]


def test_warmup_leaves_no_session(app_state, repository):
    app_state.warm_up(600)
    assert app_state.poll_state() | {"revision": 0} == AppState().poll_state() and not repository.root.exists()


def test_gain_map_is_inpainted_under_fill_that_changes_no_pixel(client):
    original = make_hdr_jpeg()  # its gain map has a bright square at x 48-63, y 16-31
    white_image = encode_jpeg(np.full((64, 96, 3), 255, np.uint8))
    scan_marker = b"\xff\xda"
    primary_end = original.index(b"\xff\xd9\xff\xd8") + 2
    header, scan = original[: original.index(scan_marker)], white_image[white_image.index(scan_marker) :]
    client.open_file(header + scan + original[primary_end:], "clipped.jpg")

    def read_max_gain():
        return np.max(Image.open(io.BytesIO(read_second_image(client.download_result(".jpg").content))))

    client.paint_rectangle(44, 12, 68, 36)
    assert read_max_gain() > 245
    client.post_action("request_fill")
    assert (client.download_image() == 255).all() and read_max_gain() < 230
