import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth import InputError
from synth.web.strokes import (
    has_visible_label,
    parse_stroke,
    rasterize_strokes,
    select_constraint_strokes,
    would_change_masks,
)

IMAGE_BBOX = np.s_[0:50, 0:70]


def make_stroke(points, label="hole", shape="line", radius=4):
    return parse_stroke(json.dumps({"ink": label, "shape": shape, "radius": radius, "points": points}), (50, 70))


def compute_distance_to_path(points):
    centers = np.dstack(np.mgrid[:50, :70][::-1]) + 0.5
    distances = []
    for start, end in zip(np.array(points), np.array([*points[1:], points[-1]]), strict=True):
        fraction = np.clip((centers - start) @ (end - start) / max(np.sum((end - start) ** 2), 1e-9), 0, 1)
        distances.append(np.linalg.norm(centers - start - fraction[..., None] * (end - start), axis=2))
    return np.min(distances, axis=0)


@given(st.lists(st.tuples(st.floats(-40, 110), st.floats(-40, 90)), min_size=1, max_size=4), st.floats(0.75, 30))
def test_line_covers_pixels_within_radius(points, radius):
    mask, distance = (
        rasterize_strokes([make_stroke(points, radius=radius)], "hole", IMAGE_BBOX),
        compute_distance_to_path(points),
    )
    assert mask[distance < radius - 1.5].all()
    assert not mask[distance > radius + 2].any()


def test_minimum_radius_covers_one_pixel():
    assert rasterize_strokes([make_stroke([[10.5, 20.5]], radius=0.75)], "hole", IMAGE_BBOX)[20, 10]


def test_polygon_is_clipped_to_image():
    expected = np.zeros((50, 70), bool)
    expected[10:, :21] = True
    area = make_stroke([[-9, 10.2], [20.7, 10.2], [20.7, 99], [-9, 99]], shape="area")
    assert np.array_equal(rasterize_strokes([area], "hole", IMAGE_BBOX), expected)


def test_labels_are_independent_and_eraser_clears_all():
    strokes = [
        make_stroke([[5, 25], [65, 25]]),
        make_stroke([[20, 25], [50, 25]], "avoid"),
        make_stroke([[50, 25]], "none"),
    ]
    assert rasterize_strokes(strokes, "hole", IMAGE_BBOX)[25, [5, 20, 50]].tolist() == [True, True, False]
    assert rasterize_strokes(strokes, "avoid", IMAGE_BBOX)[25, [5, 20, 50]].tolist() == [False, True, False]


@given(st.lists(st.tuples(st.integers(-20, 30), st.sampled_from(["hole", "avoid", "none"])), min_size=1, max_size=6))
def test_bbox_predicates_agree_with_full_masks(stamps):
    *before, last = after = [make_stroke([[x, 9]], label) for x, label in stamps]
    masks = [
        [rasterize_strokes(strokes, label, IMAGE_BBOX) for label in ("hole", "avoid")] for strokes in (before, after)
    ]
    assert would_change_masks(before, last) != np.array_equal(*masks)
    assert has_visible_label(after, "hole") == masks[1][0].any()


@pytest.mark.parametrize(
    "invalid_fields",
    [{"label": "red"}, {"shape": "star"}, {"shape": "area"}, {"radius": -1}, {"radius": None}, {"points": []}]
    + [{"points": points} for points in ([[1, 2, 3]], [[1, float("nan")]], [[1e30, 0]], [["a", 1]], 7)],
)
def test_malformed_stroke_is_rejected(invalid_fields):
    with pytest.raises(InputError, match="invalid stroke"):
        make_stroke(**{"points": [[1, 2]]} | invalid_fields)


@given(st.lists(st.tuples(st.integers(0, 30), st.sampled_from(["hole", "avoid", "none"])), max_size=8))
def test_constraint_selection_drops_hole_and_preserves_avoid_mask(stamps):
    strokes = [make_stroke([[x, 9]], label) for x, label in stamps]
    assert not rasterize_strokes(select_constraint_strokes(strokes), "hole", IMAGE_BBOX).any()
    assert np.array_equal(
        rasterize_strokes(select_constraint_strokes(strokes), "avoid", IMAGE_BBOX),
        rasterize_strokes(strokes, "avoid", IMAGE_BBOX),
    )
