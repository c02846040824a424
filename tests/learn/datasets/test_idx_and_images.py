"""Reading of IDX files and image directories."""

import gzip
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from synth import InputError
from synth.learn import read_examples
from synth.learn.datasets.idx import parse_idx

IMAGES = np.arange(24, dtype=np.uint8).reshape(4, 2, 3)


def encode_idx(values, code=0x08):
    return struct.pack(f">2xBB{values.ndim}I", code, values.ndim, *values.shape) + values.tobytes()


@pytest.mark.parametrize(("code", "dtype"), [(8, "u1"), (9, "i1"), (11, ">i2"), (12, ">i4"), (13, ">f4"), (14, ">f8")])
def test_idx_of_each_dtype_is_read_with_its_label_file(tmp_path, code, dtype):
    (tmp_path / "a-images-idx3-ubyte").write_bytes(encode_idx(IMAGES.astype(dtype), code))
    (tmp_path / "a-labels-idx1-ubyte.gz").write_bytes(gzip.compress(encode_idx(np.uint8([3, 1, 4, 1]))))
    train, _ = read_examples(tmp_path / "a-images-idx3-ubyte")
    assert (train.rows == IMAGES.reshape(4, 6)).all()
    assert (train.labels.tolist(), train.image_shape) == (["3", "1", "4", "1"], (2, 3))


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (encode_idx(IMAGES)[:-1], None, "got 39 bytes, expected 40"),
        (encode_idx(IMAGES)[:6], None, "corrupt or truncated"),
        (b"\0\0\x08\x03" + b"\xff" * 12, None, "corrupt or truncated"),
        (encode_idx(IMAGES[:0]), None, "is empty"),
        (encode_idx(np.full((2, 2), np.nan, ">f4"), 13), None, "item 1 contains NaN"),
        (encode_idx(IMAGES), None, "specify their file with `label=`"),
        (encode_idx(IMAGES), encode_idx(np.uint8([1, 2])), "has 4 items"),
        (encode_idx(IMAGES), b"1,2,3,4", "not an IDX file"),
        (encode_idx(np.uint8([1, 2])), None, "contains labels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_idx_is_rejected(tmp_path, images, labels, message):
    (tmp_path / "x").write_bytes(images)
    (tmp_path / "y").write_bytes(labels or b"")
    with pytest.raises(InputError, match=message):
        read_examples(tmp_path / "x", label=labels and str(tmp_path / "y"))


@given(st.integers(0, 15), st.integers(0, 255), st.integers(0, 40))
def test_corrupt_idx_header_is_fully_parsed_or_rejected(byte_index, byte, length):
    data = bytearray(encode_idx(IMAGES))
    data[byte_index] = byte
    try:
        assert parse_idx("x", bytes(data[:length])).nbytes == length - 4 - 4 * data[3]
    except InputError as error:
        assert str(error).startswith("x ")


def write_image(path, color, size=(8, 6)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, color).save(path)
    return path


def test_small_images_use_raw_pixels(tmp_path):
    for name, level in (("007/a.png", 10), ("007/deeper/b.PNG", 20), ("NA/c.bmp", 200), (".hidden/d.png", 0)):
        write_image(tmp_path / "train" / name, (level,) * 3)
    train, query = read_examples(tmp_path / "train", write_image(tmp_path / "big.png", (90, 90, 90), (300, 200)))
    assert (train.image_shape, train.labels.tolist(), train.rows[:, 0].tolist()) == (
        (6, 8),
        ["007", "007", "NA"],
        [10, 20, 200],
    )
    assert (query.rows.tolist(), query.labels) == ([[90] * 48], None)


def test_corrupt_and_unlabeled_images_get_warnings(tmp_path):
    write_image(tmp_path / "red" / "a.jpg", "red", (200, 100))
    write_image(tmp_path / "blue" / "b.png", "blue", (90, 120))
    write_image(tmp_path / "loose.png", "blue")
    (tmp_path / "red" / "text.png").write_text("hello")
    train, query = read_examples(tmp_path, tmp_path)
    assert (train.labels.tolist(), query.labels.tolist()) == (["blue", "red"], ["", "blue", "red"])
    assert "loose.png" in train.notes[0] and "text.png" in train.notes[1]
    with pytest.raises(InputError, match="one per class"):
        read_examples(tmp_path / "red")
