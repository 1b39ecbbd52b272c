"""An aligned view of one face, which matchers embed and galleries store."""

from dataclasses import dataclass

import numpy as np

from streamface.face_shape import load_face_shape
from streamface.frame import Face
from streamface.imaging.alignment import compute_alignment, crop_aligned_face
from streamface.imaging.image_buffer import ImageBuffer
from streamface.imaging.landmarks import POINT_COUNT


@dataclass
class FaceView:
    crop: np.ndarray
    """(112, 112, 3) BGR."""
    shape: np.ndarray
    """(68, 3) float32: each landmark's x, y and depth, in pixels of the crop."""
    visible: np.ndarray
    """(68,) bool."""
    normalized: np.ndarray | None = None
    """The crop after DL-IN, if it has been computed."""


def extract_view(face: Face, image: ImageBuffer | None = None) -> FaceView:
    """The view of a face with landmarks. `image` is required if `face.crop` is None."""
    assert face.landmarks is not None
    crop = face.crop
    if crop is None:
        assert image is not None
        crop = crop_aligned_face(image, face.landmarks)
    scaled_rotation, translation = compute_alignment(face.landmarks)
    crop_points = scaled_rotation * (face.landmarks @ [1, 1j]) + translation
    # `depth` and `visible` are optional for a plugin that provides landmarks.
    depth = _estimate_depth(face.landmarks) if face.depth is None else face.depth
    visible = np.ones(POINT_COUNT, bool) if face.visible is None else face.visible
    shape = np.column_stack([crop_points.real, crop_points.imag, abs(scaled_rotation) * depth])
    return FaceView(crop, shape.astype(np.float32), visible, face.normalized)


def _estimate_depth(landmarks: np.ndarray) -> np.ndarray:
    """The depths of the mean face, after a least-squares fit of its projection to `landmarks`."""
    mean_mm = load_face_shape().mean_mm
    x_axis, y_axis = np.linalg.lstsq(mean_mm, landmarks - landmarks.mean(axis=0))[0].T
    z_axis = np.cross(x_axis, y_axis)
    return mean_mm @ z_axis / np.sqrt(np.linalg.norm(z_axis))
