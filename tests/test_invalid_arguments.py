import numpy as np
import pytest

import synth

IMAGE = np.random.default_rng(0).random((32, 32, 3))
MASK = np.pad(np.ones((8, 8), bool), 12)
CALLS = {
    "fill": lambda **options: synth.fill(IMAGE, MASK, **options),
    "grow": lambda **options: synth.grow(IMAGE, **options),
    "grow like": lambda **options: synth.grow(IMAGE, like=IMAGE, **options),
    "tile": lambda **options: synth.tile(IMAGE, **options),
    "complete": lambda **options: synth.complete(IMAGE, MASK, donors=[IMAGE], **options),
    "clear": lambda **options: synth.clear(IMAGE, [IMAGE, IMAGE], **options),
    "read_material": synth.read_material,
}
PARAMETERS = {
    "fill": ["extend", "invert_mask", "progress", "seed"],
    "grow": ["shape", "method", "tile", "blend", "mirror", "progress"],
    "grow like": ["strength"],
    "tile": ["axis", "stretch", "turn"],
    "complete": ["library", "profile", "progress"],
    "clear": ["profile", "progress"],
    "read_material": ["path"],
}


@pytest.mark.parametrize("value", [np.nan, (1, (2, 3), 4, 5), IMAGE], ids=["NaN", "ragged", "array"])
@pytest.mark.parametrize(("call", "parameter"), [(call, name) for call in CALLS for name in PARAMETERS[call]])
def test_invalid_argument_is_named_in_one_line(call, parameter, value):
    with pytest.raises(synth.InputError, match=parameter) as raised:
        CALLS[call](**{parameter: value})
    assert "\n" not in str(raised.value)


def test_path_is_not_a_mask():
    with pytest.raises(synth.InputError, match="the mask must be"):
        synth.fill(IMAGE, "mask.png")
