"""The landmark network: measures the landmarks in one ROI, and scores it as face or non-face."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from streamface.detection.geometry import CROP_PX
from streamface.face_shape import load_face_shape
from streamface.imaging.landmarks import MIRROR_INDICES, POINT_COUNT
from streamface.imaging.roi import Roi, compute_landmark_roi, crop_roi, map_crop_to_image
from streamface.jit.decorators import jit_compile
from streamface.models.files import WEIGHTS_DIRECTORY
from streamface.models.inference import Session, open_session

MODEL_PATH = WEIGHTS_DIRECTORY / "landmarks.onnx"
_EARLY_REJECTION_SCORE = 0.04
_MAX_REFINEMENT_ITERATIONS = 3
_CONVERGENCE_TOLERANCE = 0.04
# A ROI that shrinks below this fraction of its initial side has converged on background texture.
_MIN_SIDE_FRACTION = 0.55
_MIRROR_INDICES = np.array(MIRROR_INDICES)


class LandmarkMeasurement(NamedTuple):
    points: np.ndarray
    """(68, 3) in image pixels. Depth increases away from the camera."""
    error_px: np.ndarray
    """(68,) each point's expected error."""
    occlusion: np.ndarray
    """(68,) the probability that each point is occluded."""
    score: float
    """The probability that the ROI contains a face."""


@cache
def _load_session() -> Session:
    return open_session(MODEL_PATH.read_bytes())


def measure_landmarks(gray: np.ndarray, roi: Roi, is_mirrored: bool = False) -> LandmarkMeasurement:
    """Run the network once. `is_mirrored` changes its errors, so averaging both reduces them."""
    crop = crop_roi(gray, roi, CROP_PX)
    pixels = (crop[:, ::-1] if is_mirrored else crop).astype(np.float32)
    (point_outputs,), (face_logit,) = _load_session().run(None, {"pixels": pixels[None, None]})
    score = 0.5 + 0.5 * math.tanh(face_logit / 2)
    decoded_outputs = _decode_points(point_outputs, Roi._make(map(float, roi)), is_mirrored)
    return LandmarkMeasurement(*decoded_outputs, score)


@jit_compile
def _decode_points(
    point_outputs: np.ndarray, roi: Roi, is_mirrored: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Decode rows of x, y, depth, log error and occlusion logit to points, error and occlusion."""
    crop_points = np.empty((3, POINT_COUNT), np.float32)
    error_px, occlusion = np.empty(POINT_COUNT), np.empty(POINT_COUNT)
    for point in range(POINT_COUNT):
        row = _MIRROR_INDICES[point] if is_mirrored else point
        crop_points[0, point] = -point_outputs[row, 0] if is_mirrored else point_outputs[row, 0]
        crop_points[1, point], crop_points[2, point] = point_outputs[row, 1], point_outputs[row, 2]
        error_px[point] = roi.side * math.exp(point_outputs[row, 3])
        occlusion[point] = 1 / (1 + math.exp(min(-point_outputs[row, 4], 50)))
    return map_crop_to_image(crop_points, roi, 1), error_px, occlusion


def refine_landmarks(
    gray: np.ndarray, roi: Roi, min_score: float, occupied_rois: Sequence[Roi] = ()
) -> LandmarkMeasurement | None:
    """Iterate the network from an approximate `roi`, then average with a mirrored measurement.

    Returns None if the score is below `min_score`, or if the face is in `occupied_rois`.
    """
    initial_side = roi.side
    for _ in range(_MAX_REFINEMENT_ITERATIONS):
        measurement = measure_landmarks(gray, roi)
        if measurement.score < _EARLY_REJECTION_SCORE:
            return None
        previous_roi, roi = roi, compute_landmark_roi(measurement.points)
        if roi.overlaps_any(occupied_rois):
            return None
        if previous_roi.is_close(roi, _CONVERGENCE_TOLERANCE):
            break
    max_mean_score = (measurement.score + 1) / 2
    if max_mean_score < min_score or roi.side < _MIN_SIDE_FRACTION * initial_side:
        return None
    mirrored_measurement = measure_landmarks(gray, roi, is_mirrored=True)
    score = (measurement.score + mirrored_measurement.score) / 2
    if score < min_score:
        return None
    points, error_px, occlusion = (
        (direct_values + mirrored_values) / 2
        for direct_values, mirrored_values in zip(
            measurement[:3], mirrored_measurement[:3], strict=True
        )
    )
    is_duplicate = compute_landmark_roi(points).overlaps_any(occupied_rois)
    return None if is_duplicate else LandmarkMeasurement(points, error_px, occlusion, score)


def estimate_rotation(points: np.ndarray) -> np.ndarray:
    """Fit the mean face rigidly to `points`. The rotation is accurate enough for self-occlusion."""
    _, left_vectors, right_vectors = cv2.SVDecomp(points.T @ load_face_shape().mean_mm)
    return left_vectors @ right_vectors
