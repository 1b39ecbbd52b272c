"""The quality of a view: the criteria for using it in identification, and a graded score."""

import math

import cv2
import numpy as np

from streamface.frame import Face
from streamface.illumination.normalizer import TIGHT_CROP
from streamface.imaging.landmarks import INNER

MIN_FACE_PX = 32
MAX_OFF_AXIS_ANGLE_DEG = 50
MIN_VISIBLE_FRACTION = 0.7
FULL_QUALITY_FACE_PX = 90
# The log ratio of fine to coarse detail: in a blurred 20 px face, and in a sharp portrait.
_DETAIL_RATIO_RANGE = (-1.7, -0.6)
_MIN_SHARPNESS = 0.05


def get_off_axis_angle_deg(face: Face) -> float:
    """The angle between the face's direction and the ray to the camera; 0 without a pose."""
    yaw, pitch = math.radians(face.yaw or 0), math.radians(face.pitch or 0)
    return math.degrees(math.acos(math.cos(yaw) * math.cos(pitch)))


def find_quality_issue(face: Face) -> str | None:
    """The first criterion that a face with landmarks fails, to follow "the face is"; or None."""
    if max(face.box[2:]) < MIN_FACE_PX:
        return f"smaller than {MIN_FACE_PX} px"
    if get_off_axis_angle_deg(face) > MAX_OFF_AXIS_ANGLE_DEG:
        return f"turned more than {MAX_OFF_AXIS_ANGLE_DEG} degrees from the camera"
    if face.visible is None:  # Optional for a plugin that provides landmarks.
        return None
    inner_visible = face.visible[INNER]
    if np.count_nonzero(inner_visible) < MIN_VISIBLE_FRACTION * len(inner_visible):
        return "occluded or partly outside the image"
    return None


def estimate_sharpness(crop: np.ndarray) -> float:
    """Up to 1, for an aligned BGR crop. Blur and a low resolution both reduce it."""
    gray = cv2.cvtColor(crop[TIGHT_CROP], cv2.COLOR_BGR2GRAY).astype(np.float32)
    fine_detail, coarse_detail = (
        np.std(cv2.GaussianBlur(gray, (0, 0), sigma) - cv2.GaussianBlur(gray, (0, 0), 2 * sigma))
        for sigma in (0.7, 2.8)
    )
    log_ratio = math.log((fine_detail + 1e-3) / (coarse_detail + 1e-2))
    return float(np.interp(log_ratio, _DETAIL_RATIO_RANGE, [_MIN_SHARPNESS, 1]))


def estimate_quality(face: Face) -> float:
    """For a face with a `crop`: 0 with a quality issue, and 1 if large, sharp and frontal."""
    assert face.crop is not None
    if find_quality_issue(face):
        return 0.0
    size_factor = min(max(face.box[2:]) / FULL_QUALITY_FACE_PX, 1)
    angle_factor = math.cos(math.radians(get_off_axis_angle_deg(face)))
    return math.sqrt(size_factor * estimate_sharpness(face.crop)) * angle_factor
