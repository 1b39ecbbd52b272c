"""Rotated square regions of interest: the input of the landmark network and the Gabor filters."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamface.imaging.landmarks import POINT_COUNT, ROI_SIDE_PER_RADIUS, ROI_WEIGHTS
from streamface.imaging.oversampling import crop_oversampled
from streamface.jit.decorators import jit_compile, jit_inline

_ROI_WEIGHTS = np.array(ROI_WEIGHTS, float)
_BORDER_GRAY_LEVEL = 64


class Roi(NamedTuple):
    """A square with centre (x, y), in image pixels. `angle_rad` is clockwise."""

    x: float
    y: float
    side: float
    angle_rad: float = 0.0

    def get_crop_transform(self, size_px: int) -> np.ndarray:
        """Return the 2x3 map to the image from a crop with a side of `size_px`."""
        cos, sin, origin_x, origin_y = compute_crop_mapping(self, size_px)
        return np.array([[cos, -sin, origin_x], [sin, cos, origin_y]])

    def get_relative_distance(self, other: Roi) -> float:
        """Return the distance between the centres, divided by the larger side."""
        return math.hypot(self.x - other.x, self.y - other.y) / max(self.side, other.side)

    def is_close(self, other: Roi, tolerance: float) -> bool:
        """Whether centre, size and angle agree to within `tolerance`, a fraction of the side."""
        rotation_rad = math.remainder(self.angle_rad - other.angle_rad, math.tau)
        log_scale = math.log(self.side / other.side)
        distance = self.get_relative_distance(other)
        return max(distance, abs(log_scale) / 1.75, abs(rotation_rad) / 3) < tolerance

    def is_same_face(self, other: Roi) -> bool:
        """Whether centre and size are similar enough for both ROIs to contain the same face."""
        return self.get_relative_distance(other) < 0.2 and 0.45 < self.side / other.side < 2.2

    def overlaps_any(self, face_rois: Iterable[Roi]) -> bool:
        """Whether this ROI contains the face of one of `face_rois`, or a part of that face."""
        return any(
            self.is_same_face(face_roi)
            or (self.side < face_roi.side / 2 and self.get_relative_distance(face_roi) < 0.3)
            for face_roi in face_rois
        )


@jit_inline
def compute_crop_mapping(roi: Roi, size_px: int) -> tuple[float, float, float, float]:
    """Return a crop's unit x vector, then its first pixel's position, in image coordinates."""
    scale, center_px = roi.side / size_px, (size_px - 1) / 2
    cos, sin = scale * math.cos(roi.angle_rad), scale * math.sin(roi.angle_rad)
    return cos, sin, roi.x - center_px * (cos - sin), roi.y - center_px * (sin + cos)


@jit_inline
def map_crop_to_image(crop_points: np.ndarray, roi: Roi, size_px: int) -> np.ndarray:
    """Convert `crop_points` (rows of x, y and depth, in crop pixels) to (68, 3) image points."""
    cos, sin, origin_x, origin_y = compute_crop_mapping(roi, size_px)
    points = np.empty((POINT_COUNT, 3))
    for point in range(POINT_COUNT):
        x, y = crop_points[0, point], crop_points[1, point]
        points[point, 0] = origin_x + cos * x - sin * y
        points[point, 1] = origin_y + sin * x + cos * y
        points[point, 2] = crop_points[2, point] * roi.side / size_px
    return points


@jit_inline
def map_image_to_crop(points: np.ndarray, roi: Roi, size_px: int, crop_points: np.ndarray) -> None:
    """Invert `map_crop_to_image`, writing the result to `crop_points`."""
    cos, sin, origin_x, origin_y = compute_crop_mapping(roi, size_px)
    scale = size_px / roi.side
    for point in range(POINT_COUNT):
        x, y = (points[point, 0] - origin_x) * scale**2, (points[point, 1] - origin_y) * scale**2
        crop_points[0, point], crop_points[1, point] = cos * x + sin * y, cos * y - sin * x
        crop_points[2, point] = points[point, 2] * scale


def compute_landmark_roi(points: np.ndarray) -> Roi:
    """Return the ROI of (68, 3) `points`. Its side is invariant to the head's rotation."""
    return Roi._make(_fit_roi(np.ascontiguousarray(points, float)))


@jit_compile
def _fit_roi(points: np.ndarray) -> tuple[float, float, float, float]:
    sums, mean_square = np.zeros((4, 3)), 0.0
    for point in range(POINT_COUNT):
        for axis in range(3):
            mean_square += points[point, axis] ** 2 / POINT_COUNT
            for row in range(4):
                sums[row, axis] += _ROI_WEIGHTS[row, point] * points[point, axis]
    radius = math.sqrt(max(mean_square - sums[0, 0] ** 2 - sums[0, 1] ** 2 - sums[0, 2] ** 2, 0.0))
    angle_rad = math.atan2(sums[2, 1] - sums[3, 0], sums[2, 0] + sums[3, 1])
    return sums[1, 0], sums[1, 1], ROI_SIDE_PER_RADIUS * radius, angle_rad


def crop_roi(gray: np.ndarray, roi: Roi, size_px: int, max_step_px: float = 1.5) -> np.ndarray:
    """Resample `roi` to `size_px` squared, oversampling 2x if a pixel spans `max_step_px`."""
    oversampling = 1 if roi.side < max_step_px * size_px else 2
    sample_to_image = roi.get_crop_transform(size_px * oversampling)
    return crop_oversampled(
        gray, sample_to_image, (size_px, size_px), oversampling, _BORDER_GRAY_LEVEL
    )
