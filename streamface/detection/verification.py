"""Detection in a single image: the landmark network verifies and measures the proposals."""

import numpy as np

from streamface.detection.defaults import MAX_FACES, MIN_SCORE
from streamface.detection.landmark_network import (
    LandmarkMeasurement,
    estimate_rotation,
    refine_landmarks,
)
from streamface.detection.search import ProposalDetector, compute_face_roi
from streamface.face_shape import load_face_shape
from streamface.frame import Face
from streamface.imaging.landmarks import POINT_COUNT
from streamface.imaging.roi import Roi, compute_landmark_roi
from streamface.jit.decorators import jit_compile

# Proposals are in descending score, so those after this many rejections are unlikely to be faces.
_MAX_CONSECUTIVE_REJECTIONS = 8


def create_face(
    points: np.ndarray,
    visible: np.ndarray,
    score: float,
    image_shape: tuple[int, ...],
    track_id: int | None,
) -> Face:
    """Build a `Face` from (68, 3) `points`. Points outside `image_shape` become invisible."""
    height, width = image_shape[:2]
    box, landmarks, depth, visible_in_image = _compute_face_fields(points, visible, width, height)
    return Face(box, score, track_id, landmarks, depth, visible_in_image)


@jit_compile
def _compute_face_fields(
    points: np.ndarray, visible: np.ndarray, width: int, height: int
) -> tuple[tuple[float, float, float, float], np.ndarray, np.ndarray, np.ndarray]:
    landmarks, depth = np.empty((POINT_COUNT, 2), np.float32), np.empty(POINT_COUNT, np.float32)
    visible_in_image = np.empty(POINT_COUNT, np.bool_)
    left, top = right, bottom = points[0, 0], points[0, 1]
    for point in range(POINT_COUNT):
        x, y = points[point, 0], points[point, 1]
        landmarks[point, 0], landmarks[point, 1], depth[point] = x, y, points[point, 2]
        is_inside = -0.5 <= x <= width - 0.5 and -0.5 <= y <= height - 0.5
        visible_in_image[point] = visible[point] and is_inside
        left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
    return (left, top, right - left, bottom - top), landmarks, depth, visible_in_image


def compute_visibility(rotation: np.ndarray, occlusion: np.ndarray) -> np.ndarray:
    """Return a mask of the points that face the camera and whose `occlusion` is below 0.5."""
    return load_face_shape().facing(rotation) & (occlusion < 0.5)


def verify_proposals(
    gray: np.ndarray, rois: list[Roi], occupied_rois: list[Roi], min_score: float, max_faces: int
) -> tuple[list[LandmarkMeasurement], list[Roi]]:
    """Return up to `max_faces` faces outside `occupied_rois`, and the `rois` that were rejected."""
    measurements: list[LandmarkMeasurement] = []
    occupied_rois, rejected_rois, consecutive_rejections = list(occupied_rois), [], 0
    for roi in rois:
        if len(measurements) >= max_faces or consecutive_rejections >= _MAX_CONSECUTIVE_REJECTIONS:
            break
        if roi.overlaps_any(occupied_rois):
            continue
        measurement = refine_landmarks(gray, roi, min_score, occupied_rois)
        if measurement is None:
            rejected_rois.append(roi)
            consecutive_rejections += 1
        else:
            measurements.append(measurement)
            occupied_rois.append(compute_landmark_roi(measurement.points))
            consecutive_rejections = 0
    return measurements, rejected_rois


def measure_faces(
    gray: np.ndarray,
    proposals: list[Face],
    min_score: float = MIN_SCORE,
    max_faces: int = MAX_FACES,
) -> list[Face]:
    """Return the `proposals` that are verified as faces, with their landmarks."""
    rois = [compute_face_roi(proposal) for proposal in proposals]
    measurements, _ = verify_proposals(gray, rois, [], min_score, max_faces)
    faces = []
    for measurement in measurements:
        visible = compute_visibility(estimate_rotation(measurement.points), measurement.occlusion)
        faces.append(create_face(measurement.points, visible, measurement.score, gray.shape, None))
    return faces


def find_faces(gray: np.ndarray, min_face_px: int = 0) -> list[Face]:
    """Return every face in a still image, with box, score, landmarks, depth and visibility."""
    return measure_faces(gray, ProposalDetector(min_face_px).propose_faces(gray))
