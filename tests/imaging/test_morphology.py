import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from synth.imaging.morphology import compute_distance_transform, dilate, label_components, max_pool_mask

masks = st.builds(
    lambda height, width, density, seed: np.random.default_rng(seed).random((height, width)) < density,
    st.integers(1, 40),
    st.integers(1, 40),
    st.sampled_from([0.05, 0.4, 0.98]),
    st.integers(0, 99),
)


@given(masks)
def test_distance_transform_matches_scipy(mask):
    mask[0, -1] = False
    np.testing.assert_allclose(compute_distance_transform(mask), ndimage.distance_transform_edt(mask), atol=1e-4)


@given(masks)
def test_connected_components_match_scipy(mask):
    labels, bboxes = label_components(mask)
    expected = ndimage.label(mask, np.ones((3, 3)))[0]
    assert np.array_equal(labels, expected)
    assert bboxes == ndimage.find_objects(expected)


@given(masks, st.integers(1, 9))
def test_max_pool_mask_matches_reference(mask, size):
    rows, columns = (range(0, length, size) for length in mask.shape)
    assert max_pool_mask(mask, size).tolist() == [
        [mask[y : y + size, x : x + size].any() for x in columns] for y in rows
    ]


def test_dilation_is_euclidean_across_tile_boundaries():
    mask = np.random.default_rng(0).random((300, 600)) < 2e-4
    assert np.array_equal(dilate(mask, 21), ndimage.distance_transform_edt(~mask) <= 21)
