import numpy as np

from synth.imaging.palette import find_palette, quantize_to_palette

COLORS = np.uint8([[0, 160, 0, 255], [255, 0, 255, 0], [200, 200, 200, 255]])


def test_palette_includes_rare_colors_and_excludes_the_hole():
    image, hole_mask = np.tile(COLORS[0], (300, 300, 1)), np.zeros((300, 300), bool)
    image[7, 11], image[0, 0], hole_mask[0, 0] = COLORS[1], COLORS[2], True
    assert find_palette(image, hole_mask).tolist() == COLORS[:2].tolist()


def test_photos_have_no_palette():
    rng = np.random.default_rng(0)
    assert find_palette(rng.integers(0, 256, (40, 40, 3), np.uint8)) is None
    assert find_palette(rng.integers(0, 256, (40, 40, 1), np.uint8)) is None


def test_quantization_weights_color_by_alpha():
    assert (
        quantize_to_palette(np.uint8([[0, 160, 0, 20], [180, 190, 170, 250]]), COLORS).tolist() == COLORS[1:].tolist()
    )
