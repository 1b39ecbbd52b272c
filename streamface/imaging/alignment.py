"""Five-point similarity alignment of a face to the 112x112 template."""

import numpy as np

from streamface.imaging.image_buffer import ImageBuffer
from streamface.imaging.landmarks import (
    LEFT_EYE,
    LEFT_MOUTH_CORNER,
    NOSE_TIP,
    POINT_COUNT,
    RIGHT_EYE,
    RIGHT_MOUTH_CORNER,
)
from streamface.imaging.oversampling import crop_oversampled

ALIGNED_CROP_PX = 112
_MAX_OVERSAMPLING = 8
# SFace's reference positions of the eyes, the nose tip and the mouth corners, as x + iy.
_TEMPLATE = np.array(
    [38.29 + 51.70j, 73.53 + 51.50j, 56.03 + 71.74j, 41.55 + 92.37j, 70.73 + 92.20j]
)
_TO_FIVE_POINTS = np.zeros((5, POINT_COUNT))
_TO_FIVE_POINTS[0, LEFT_EYE] = _TO_FIVE_POINTS[1, RIGHT_EYE] = 1 / 6
_TO_FIVE_POINTS[[2, 3, 4], [NOSE_TIP, LEFT_MOUTH_CORNER, RIGHT_MOUTH_CORNER]] = 1


def compute_alignment(landmarks: np.ndarray) -> tuple[complex, complex]:
    """Fit `crop = scaled_rotation * image + translation`, for points written as x + iy."""
    five_points = _TO_FIVE_POINTS @ landmarks @ [1, 1j]
    centred_points = five_points - five_points.mean()
    scaled_rotation = np.vdot(centred_points, _TEMPLATE) / np.vdot(centred_points, centred_points)
    return scaled_rotation, _TEMPLATE.mean() - scaled_rotation * five_points.mean()


def compute_crop_transform(landmarks: np.ndarray, side_px: int) -> np.ndarray:
    """Return the 2x3 map to the image from the aligned face, sampled at `side_px` squared."""
    scaled_rotation, translation = compute_alignment(landmarks)
    sample_spacing = ALIGNED_CROP_PX / side_px
    step = sample_spacing / scaled_rotation
    origin = ((sample_spacing - 1) / 2 * (1 + 1j) - translation) / scaled_rotation
    return np.array([[step.real, -step.imag, origin.real], [step.imag, step.real, origin.imag]])


def crop_aligned_face(image: ImageBuffer, landmarks: np.ndarray) -> np.ndarray:
    """Return the aligned BGR face. Only the crop is converted from the image's pixel format."""
    scaled_rotation, _ = compute_alignment(landmarks)
    oversampling = int(np.clip(round(1 / abs(scaled_rotation)), 1, _MAX_OVERSAMPLING))
    sample_to_image = compute_crop_transform(landmarks, ALIGNED_CROP_PX * oversampling)
    size = ALIGNED_CROP_PX, ALIGNED_CROP_PX
    return crop_oversampled(image, sample_to_image, size, oversampling)
