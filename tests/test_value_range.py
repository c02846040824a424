import numpy as np
import pytest

import synth
from synth.imaging.casting import saturate_cast

IMAGE = np.random.default_rng(0).uniform(0.4, 0.6, (64, 64, 3)) * np.linspace(0.2, 1, 64)[:, None]
HOLE = np.pad(np.ones((16, 16), bool), 24)
OPERATIONS = {
    "flatten": synth.flatten,
    "level": synth.level,
    "grow": lambda image: synth.grow(image).image,
    "fill": lambda image: synth.fill(image, HOLE).image,
    "straighten": lambda image: synth.straighten(image, [(4, 4), (60, 9), (55, 60), (2, 50)]),
}


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_finite_input_gives_finite_output(dtype, operation):
    maximum = float(np.finfo(dtype).max)
    highlighted = IMAGE.copy()
    highlighted[20:22, 8:10] = maximum
    for image in (highlighted, IMAGE / IMAGE.max() * maximum):
        assert np.isfinite(OPERATIONS[operation](image.astype(dtype))).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.uint32])
def test_integers_saturate(dtype):
    limits = np.iinfo(dtype)
    assert saturate_cast(np.float32([-1e20, 1.6, 1e20]), np.dtype(dtype)).tolist() == [limits.min, 2, limits.max]
