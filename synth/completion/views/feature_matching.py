"""Recognition of another view of the same scene by feature matching, and estimation of its homographies."""

from itertools import islice
from typing import NamedTuple

from synth.completion.query_image import QueryImage
from synth.completion.source_image import SOURCE_FEATURE_SCALES, THUMBNAIL_SIZE_PX, SourceImage
from synth.geometry.homography import (
    iter_ransac_homographies,
    make_resize_transform,
)
from synth.geometry.registration.features import Features, detect_features, match_features
from synth.geometry.registration.spline_flow import UNIT_SHAPE, Warp
from synth.imaging.interpolation import interpolate_at, limit_shape, resize_uint8
from synth.imaging.morphology import compute_distance_transform

# For zoom ratios from 1/3 to over 2, some source scale is close to one of these photo scales.
_QUERY_FEATURE_SCALES = (*SOURCE_FEATURE_SCALES, SOURCE_FEATURE_SCALES[-1] / 2**0.5)
_MAX_DISTANCE_RATIO = 0.9  # a lenient ratio test, because repeated structures such as windows look alike
_MIN_INLIERS = 9  # unrelated scenes rarely reach 6
MIN_CONCLUSIVE_INLIERS = 20  # proves the same scene, however little detail surrounds the hole
_MAX_PLANES = 3
_FRAME_COMPARISON_SIZE_PX = 48
_MAX_SAME_FRAME_DIFFERENCE = 2.0  # mean difference in 8-bit levels, at that size
_RANSAC_TOLERANCES_PX = (6.0, 5.0, 3.0, 2.5)  # in the source thumbnail


class RegisteredView(NamedTuple):
    """A source that shows the same scene, with its homographies."""

    source_image: SourceImage
    warps: list[Warp]  # one per matched plane, starting with the plane around the hole
    inlier_count: int
    weighted_inlier_count: float  # inliers weighted by their proximity to the hole


class FeatureMatcher:
    """The features of one photo, reusable for matching any number of sources."""

    def __init__(self, query_image: QueryImage) -> None:
        gray, known_fraction = query_image.resize_gray(limit_shape(query_image.shape, THUMBNAIL_SIZE_PX))
        self._photo_to_thumbnail = make_resize_transform(query_image.shape, known_fraction.shape)
        self._distance_to_hole = compute_distance_transform(known_fraction > 0.5)
        self._shape, self._comparison_image = (
            query_image.shape,
            query_image.resize_rgb(limit_shape(query_image.shape, _FRAME_COMPARISON_SIZE_PX)),
        )
        features = detect_features(gray, _QUERY_FEATURE_SCALES)
        self._features = features.select(
            interpolate_at(self._distance_to_hole, features.points) > 0.7 * features.radii_px
        )

    def register(self, source: SourceImage, *, allow_mirror: bool = True) -> RegisteredView | None:
        """Register `source`, trying its mirror image if allowed. Return None if it shows a different scene."""
        features = source.features
        unmirrored = self._fit_homographies(source, features, False)
        if not allow_mirror or (unmirrored and unmirrored.inlier_count >= MIN_CONCLUSIVE_INLIERS):
            return unmirrored or self._match_same_frame(source)
        # A symmetric facade also matches its mirror image a little.
        views = filter(
            None, [unmirrored, self._fit_homographies(source, features.mirror(_get_feature_shape(source)[1]), True)]
        )
        return max(views, key=lambda view: view.inlier_count, default=None) or self._match_same_frame(source)

    def _match_same_frame(self, source: SourceImage) -> RegisteredView | None:
        """Match by direct pixel comparison, for a duplicate or tripod view of a scene without corners."""
        colors, known_fraction = self._comparison_image
        thumbnail = resize_uint8(source.thumbnail, known_fraction.shape)
        identity_warp = Warp(make_resize_transform(self._shape, UNIT_SHAPE))
        for warp, image in ((identity_warp, thumbnail), (identity_warp.mirror(), thumbnail[:, ::-1])):
            if (
                abs(colors - image).mean(axis=2) * known_fraction
            ).sum() < _MAX_SAME_FRAME_DIFFERENCE * known_fraction.sum():
                return RegisteredView(source, [warp], MIN_CONCLUSIVE_INLIERS, 0.0)
        return None

    def _fit_homographies(self, source: SourceImage, features: Features, is_mirrored: bool) -> RegisteredView | None:
        """Match `features` and fit one homography per plane by RANSAC. Return None if all have too few inliers.

        `is_mirrored` is whether `features` belong to the horizontally flipped `source`.
        """
        photo_points, source_points = match_features(self._features, features, _MAX_DISTANCE_RATIO)
        # Under parallax no homography fits all points, so favor the depth around the hole.
        weights = 1 / (
            1 + interpolate_at(self._distance_to_hole, photo_points) / (0.15 * max(self._distance_to_hole.shape))
        )
        planes = [
            plane
            for plane in islice(
                iter_ransac_homographies(photo_points, source_points, weights, _RANSAC_TOLERANCES_PX), _MAX_PLANES
            )
            if plane.inlier_mask.sum() >= _MIN_INLIERS
        ]
        if not planes:
            return None
        planes.sort(key=lambda plane: -weights[plane.inlier_mask].sum())
        to_normalized = make_resize_transform(_get_feature_shape(source), UNIT_SHAPE)
        warps = [Warp(to_normalized @ plane.matrix @ self._photo_to_thumbnail) for plane in planes]
        inlier_count = max(int(plane.inlier_mask.sum()) for plane in planes)
        return RegisteredView(
            source,
            [warp.mirror() if is_mirrored else warp for warp in warps],
            inlier_count,
            float(weights[planes[0].inlier_mask].sum()),
        )


def _get_feature_shape(source: SourceImage) -> tuple[int, int]:
    """Return the (height, width) of the image in which `source.features` were detected."""
    return limit_shape(source.thumbnail.shape, THUMBNAIL_SIZE_PX)
