"""Similarity fits of landmark sets, and the geometry of a training tile."""

import numpy as np

from streamface.imaging.landmarks import MIRROR_INDICES

TILE_PX = 176
TILE_ROI_PX = 120
"""The typical side of a face's region of interest in its tile."""


def subtract_centroid(points: np.ndarray) -> np.ndarray:
    return points - points.mean(-2, keepdims=True)


def compute_radius(points: np.ndarray) -> np.ndarray:
    """The RMS distance of (..., count, axes) points from their centroid."""
    return np.sqrt((subtract_centroid(points) ** 2).sum(-1).mean(-1))


def fit_rotation(shape: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The rotation matrices that best take `shape` to `points` (Kabsch)."""
    left, _, right = np.linalg.svd(subtract_centroid(points).mT @ subtract_centroid(shape))
    left[..., 2] *= np.linalg.det(left @ right)[..., None]
    return left @ right


def mirror_shape(shape: np.ndarray) -> np.ndarray:
    return shape[..., MIRROR_INDICES, :] * [-1, 1, 1]


def symmetrize_shape(shape: np.ndarray) -> np.ndarray:
    return (shape + mirror_shape(shape)) / 2
