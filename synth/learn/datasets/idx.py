"""Reader for IDX, the format of MNIST: a type code, the shape and the values, all big-endian."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synth.runtime.errors import InputError

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_AXES = 4  # items, height, width, channels


def is_idx(data: bytes) -> bool:
    """Return whether `data` begins with an IDX magic number that has a supported dtype and axis count."""
    return len(data) >= 4 and data[:2] == b"\0\0" and data[2] in _DTYPES and 1 <= data[3] <= _MAX_AXES


def parse_idx(path: Path, data: bytes) -> NDArray[Any]:
    """Parse IDX bytes into an array. The size is checked against the header before anything is allocated."""
    if not is_idx(data):
        raise InputError(f"{path} is not an IDX file")
    dtype, header_size = np.dtype(_DTYPES[data[2]]), 4 + 4 * data[3]
    shape = [int.from_bytes(data[offset : offset + 4]) for offset in range(4, header_size, 4)]
    expected_size = header_size + math.prod(shape) * dtype.itemsize
    if len(data) != expected_size:
        raise InputError(f"{path} is corrupt or truncated: got {len(data):,} bytes, expected {expected_size:,}")
    if 0 in shape:
        raise InputError(f"{path} is empty")
    values = np.frombuffer(data, dtype, offset=header_size).reshape(shape).astype(dtype.newbyteorder("="))
    if dtype.kind == "f" and not np.isfinite(values).all():
        raise InputError(f"{path}: item {np.argwhere(~np.isfinite(values))[0, 0] + 1} contains NaN or infinity")
    return values


def find_label_file(path: Path) -> Path | None:
    """Return `train-labels-idx1-ubyte[.gz]` for a `path` such as `train-images-idx3-ubyte`, or None if absent."""
    name = re.sub(r"idx\d", "idx1", path.name.removesuffix(".gz").replace("images", "labels"))
    candidates = (path.with_name(name), path.with_name(f"{name}.gz")) if "images" in path.name else ()
    return next((candidate for candidate in candidates if candidate.is_file()), None)
